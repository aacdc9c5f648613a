"""Scores over time as SVG: one small chart a class, so that no line has to be told from another by colour.

leather lays a chart out, and the stylesheet colours it for light and dark.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import inf, isnan
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import leather
import numpy as np
from markupsafe import Markup

from monitor.core.scores import Scores
from monitor.core.streams import Stream
from monitor.core.text import printable
from monitor.core.window import SLOTS
from monitor.detector.alerts import ALL_VERSIONS, Alert
from monitor.present.web.alerts import TONES, IncidentSpan
from monitor.present.web.model_view import ModelView, Selection
from monitor.present.web.tables import ClassRow
from monitor.present.web.times import TimeFormat

_WIDTH, _HEIGHT = 300, 160
_MAX_NAME_LENGTH = 15
_NARROWEST_SPAN = 3  # So that a minute's incident shows in a year's chart.
_DIP_HEIGHT = 6  # Dips can be many, and must not hide the line.
CHARTED_CLASSES = 7  # With the chart of the whole model, that fills two rows.
_MIN_EXAMPLES = 5  # With fewer, a class's line only jumps between 0 and 1, so its slots are pooled.
_POOLINGS = (1, 3, 10)
_MAX_DEPLOYS = 3

Slots = Mapping[tuple[int, int], Scores]  # By start and end.


class ChartPoint(NamedTuple):
    """A score over a stretch of time. Where there was no evidence there is no point, and so a gap."""

    start_ms: int
    end_ms: int
    score: float
    lower: float
    upper: float
    tip: str


@dataclass(frozen=True, slots=True)
class TimeAxis:
    """What the charts of one view share."""

    start_ms: int
    end_ms: int
    times: TimeFormat
    deploys: Mapping[str, int]  # When each version first appears, if that is inside the axis.


def chart(
    axis: TimeAxis,
    description: str,
    lines: Mapping[str, Sequence[ChartPoint]],
    level: float | None = None,
    incidents: Sequence[tuple[Alert, int]] = (),
) -> Markup:
    """`lines` are by CSS class. `level` is drawn across the chart if it is known."""
    plot = leather.Chart()
    plot.set_x_scale(_LinearScale(axis.start_ms, axis.end_ms))
    plot.set_y_scale(_LinearScale(0, 1))
    ticks = axis.times.ticks(axis.start_ms, axis.end_ms)
    plot.add_x_axis(list(ticks), lambda time_ms, *_: ticks[time_ms])
    plot.add_y_axis([0, 0.5, 1], lambda score, *_: f"{score:g}")
    corners = leather.Series([(axis.start_ms, 0), (axis.end_ms, 1)])
    plot.add_series(corners, _Marks(lines, level, axis.deploys, incidents))
    svg = Element("svg", {"viewBox": f"0 0 {_WIDTH} {_HEIGHT}", "role": "img"})
    svg.set("aria-label", printable(description))
    svg.append(plot.to_svg_group(_WIDTH, _HEIGHT))
    return Markup(tostring(svg, encoding="unicode"))


@dataclass(frozen=True)
class _LinearScale(leather.Scale):  # type: ignore[misc]
    """leather's own linear scale widens its range to round numbers, which means nothing for epoch times."""

    low: float
    high: float

    def contains(self, value: float) -> bool:
        return self.low <= value <= self.high

    def project(self, value: float, start: float, end: float) -> float:
        share = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return round(start + share * (end - start), 1)


@dataclass(frozen=True)
class _Marks(leather.Shape):  # type: ignore[misc]
    lines: Mapping[str, Sequence[ChartPoint]]
    level: float | None
    deploys: Mapping[str, int]
    incidents: Sequence[tuple[Alert, int]]  # Each with the time of its end.

    def validate_series(self, _: Any) -> None:
        """The series only gives the corners."""

    def to_svg(
        self, width: float, height: float, x_scale: _LinearScale, y_scale: _LinearScale, *_: Any
    ) -> Element:
        def x(time_ms: int) -> float:
            return x_scale.project(time_ms, 0, width)

        def path(corners: Iterable[tuple[int, float]]) -> str:
            return "M" + " ".join(f"{x(at):g},{y_scale.project(score, height, 0):g}" for at, score in corners)

        marks = Element("g")
        # A page covers a ticket, and dips go on top of both.
        for alert, end_ms in sorted(
            self.incidents, key=lambda each: (each[0].is_dip, each[0].level == "page")
        ):
            if end_ms >= x_scale.low:
                left = min(x(alert.began_ms), width - _NARROWEST_SPAN)
                area = {"x": f"{left:g}", "width": f"{max(x(end_ms) - left, _NARROWEST_SPAN):.1f}"}
                bar_height = _DIP_HEIGHT if alert.is_dip else height
                area |= {"y": f"{height - bar_height:g}", "height": f"{bar_height:g}"}
                SubElement(marks, "rect", {"class": f"incident {TONES[alert.level]}", **area})
        for name, points in self.lines.items():
            runs = list(_runs(points))
            bands = (path([*_edge(run, "upper"), *reversed(_edge(run, "lower"))]) for run in runs)
            group = SubElement(marks, "g", {"class": name})
            SubElement(group, "path", {"class": "band", "d": "".join(bands)})
            known = _runs([point for point in points if not isnan(point.score)])  # The rest have only a band.
            SubElement(group, "path", {"class": "line", "d": "".join(path(_edge(r, "score")) for r in known)})
        if self.level is not None and not isnan(self.level):
            across = path([(int(x_scale.low), self.level), (int(x_scale.high), self.level)])
            SubElement(marks, "path", {"class": "level", "d": across})
        for version, time_ms in self.deploys.items():
            SubElement(marks, "path", {"class": "deploy", "d": path([(time_ms, 0), (time_ms, 1)])})
            label = SubElement(marks, "text", {"class": "deploy", "x": f"{x(time_ms):g}", "y": "-5"})
            label.set("text-anchor", "end" if x(time_ms) > width / 2 else "start")
            label.text = printable(_shortened(version))
            SubElement(label, "title").text = printable(version)
        for (start_ms, end_ms), tips in self._tips().items():
            area = {"x": f"{x(start_ms):g}", "width": f"{x(end_ms) - x(start_ms):.1f}", "height": f"{height}"}
            SubElement(SubElement(marks, "rect", {"class": "tip", **area}), "title").text = "\n".join(tips)
        return marks

    def _tips(self) -> dict[tuple[int, int], list[str]]:
        tips: dict[tuple[int, int], list[str]] = {}
        for points in self.lines.values():
            for point in points:
                tips.setdefault(point[:2], []).append(printable(point.tip))
        return tips


def _shortened(name: str) -> str:
    """Keeps both ends, since the names of versions often differ only at one."""
    half = _MAX_NAME_LENGTH // 2
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[:half]}…{name[-half:]}"


def _runs(points: Sequence[ChartPoint]) -> Iterator[list[ChartPoint]]:
    """Points that follow one another without a gap."""
    run: list[ChartPoint] = []
    for point in points:
        if run and run[-1].end_ms != point.start_ms:
            yield run
            run = []
        run.append(point)
    if run:
        yield run


def _edge(run: Sequence[ChartPoint], which: str) -> list[tuple[int, float]]:
    """Through the middle of each point's time, and level at both ends, so that a lone point shows too."""
    middles = [((point.start_ms + point.end_ms) // 2, getattr(point, which)) for point in run]
    return [(run[0].start_ms, middles[0][1]), *middles, (run[-1].end_ms, middles[-1][1])]


class Charts:
    """The chosen version is drawn in full and the others faintly, which shows what an upgrade changed."""

    def __init__(
        self, view: ModelView, now_ms: int, times: TimeFormat, incidents: Sequence[IncidentSpan]
    ) -> None:
        self._view, selection = view, view.selection
        # An alert outlasts its version for a while, but is drawn only until the version stopped.
        served_ms = view.model.detector.last_served_ms
        stopped_ms = {
            f.alert.key: served_ms[f.alert.key.version] for f in view.firing if f.idle_s is not None
        }
        self._incidents = [
            (alert, end.changed_ms if end else stopped_ms.get(alert.key, now_ms))
            for alert, end in incidents
            if selection.includes(alert)
        ]
        own = selection.streams(selection.stream)
        others = set(selection.streams(selection.stream._replace(version=ALL_VERSIONS))) - set(own)
        self._slots = cache(
            lambda pooled: [
                view.model.slot_scores(selection.window, each, pooled) if each else {}
                for each in (own, others)
            ]
        )
        self._own, self._others = self._slots(1)
        slots = view.model.counts.windows[selection.window].slots
        self.has_others, self.has_incidents = bool(self._others), bool(self._incidents)
        start_ms = min(slots, default=now_ms)
        deploys = dict(_deploys(selection))
        self.axis = TimeAxis(start_ms, max(now_ms, start_ms + 1000), times, deploys)

    def overall(self) -> Markup:
        lines = {
            "others": list(self._score_points(self._others, "accuracy", "other versions: ")),
            "others macro": list(self._score_points(self._others, "macro F1", "other versions: ")),
            "own": list(self._score_points(self._own, "accuracy")),
            "own macro": list(self._score_points(self._own, "macro F1")),
        }
        return chart(self.axis, "Accuracy and macro F1 over time", lines)

    def of_most_concern(self, excluded: Collection[str] = ()) -> list[ClassRow]:
        view = self._view
        numbers = [number for number in view.order("concern").tolist() if view.labels[number] not in excluded]
        if len(numbers) <= CHARTED_CLASSES:  # All are drawn, so they keep their declared order.
            numbers.sort()
        return list(map(view.row, numbers[:CHARTED_CLASSES]))

    def of_class(self, row: ClassRow) -> Markup:
        slots = [*self._own.items(), *self._others.items()]
        examples = sum(int(scores.counts.support[row.number]) for _, scores in slots)
        per_slot = examples / max(len(dict(slots)), 1)
        pooling = next((each for each in _POOLINGS if each * per_slot >= _MIN_EXAMPLES), _POOLINGS[-1])
        own, others = self._slots(pooling)
        lines = {
            "others": list(self._recall_points(others, row.number, "other versions: ")),
            "own": list(self._recall_points(own, row.number)),
        }
        incidents = [each for each in self._incidents if each[0].key.class_name == row.name]
        return chart(self.axis, f"Recall of {row.name} over time", lines, row.baseline, incidents)

    def _score_points(self, slots: Slots, name: str, whose: str = "") -> Iterator[ChartPoint]:
        for span, scores in slots.items():
            score = scores.accuracy if name == "accuracy" else scores.macro.f1
            if not isnan(score):
                yield self._point(span, (score, score, score), f"{whose}{name} {score:.3f}")

    def _recall_points(self, slots: Slots, number: int, whose: str = "") -> Iterator[ChartPoint]:
        for span, scores in slots.items():
            if support := scores.counts.support[number]:
                recall, lower, upper = (each[number] for each in (scores.recall, *scores.recall_interval))
                value = f"between {lower:.2f} and {upper:.2f}" if isnan(recall) else f"{recall:.3f}"
                tip = f"{whose}recall {value} ({scores.counts.tp[number]:,} of {support:,})"
                if not isnan(lower):
                    yield self._point(span, (recall, lower, upper), tip)

    def _point(self, span: tuple[int, int], scores: tuple[float, float, float], tip: str) -> ChartPoint:
        return ChartPoint(*span, *scores, f"{self.axis.times.moment(span[0])}, {tip}")


def _deploys(selection: Selection) -> Iterator[tuple[str, int]]:
    """The latest versions to appear after the first slot, far enough apart for their names to be read."""
    counts = selection.model.counts
    window = counts.windows[selection.window]
    first_ms: dict[int, int] = {}
    for start_ms, parts in reversed(list(window.slots.items())):
        first_ms |= {number: start_ms for part in parts for number in np.unique(part.stream).tolist()}
    numbers = {version: counts.streams[Stream(version)] for version in selection.versions}
    appeared = [(first_ms[number], version) for version, number in numbers.items() if number in first_ms]
    before_ms = inf
    for start_ms, version in sorted(appeared, reverse=True):
        if min(window.slots) < start_ms <= before_ms:
            yield version, start_ms
            before_ms = start_ms - window.slot_ms * SLOTS / _MAX_DEPLOYS
