"""What is shown of a watched model, on the page and in a replay's file alike.

That is one window, one version or all, and perhaps one segment; and each class's state in it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monitor.core.columns import Bools, Ints
from monitor.core.completeness import ReweightedScores
from monitor.core.durations import parse_duration_s
from monitor.core.scores import Scores
from monitor.core.streams import Stream
from monitor.detector.alerts import ALL_VERSIONS, NO_LONGER_PREDICTED, Alert
from monitor.engine.snapshot import ModelSnapshot
from monitor.evaluation.findings import THIN_SUPPORT
from monitor.present.reports import Badge
from monitor.present.web.alerts import FiringAlert, firing_alerts
from monitor.present.web.tables import FEW_CLASSES, ClassRow, Confusions, ScoreSummary

_FAR_BELOW = 0.85  # Of the baseline. Healthy nights and weekends go this low.


@dataclass(frozen=True, eq=False)
class Selection:
    model: ModelSnapshot
    window: str
    stream: Stream = Stream(ALL_VERSIONS)  # noqa: RUF009

    @cached_property
    def scores(self) -> Scores:
        return self.model.scores(self.window, self.streams(self.stream))

    @cached_property
    def versions(self) -> list[str]:
        """Those that are in some window."""
        return [stream.version for stream in self.model.counts.streams if stream.segment_by is None]

    def streams(self, wanted: Stream) -> list[Stream]:
        if wanted.version != ALL_VERSIONS:
            return [wanted]
        streams = (wanted._replace(version=each.version) for each in self.model.versions)
        return [stream for stream in streams if stream in self.model.counts.numbers]

    def includes(self, alert: Alert) -> bool:
        """Whether any of the events that raised the alert are among those selected."""
        key, stream = alert.key, self.stream
        is_version = ALL_VERSIONS in (key.version, stream.version) or key.version == stream.version
        return is_version and (key.segment_by != stream.segment_by or key.segment == stream.segment)


def windows_of(model: ModelSnapshot) -> list[str]:
    return sorted(model.counts.windows, key=parse_duration_s)


def select(model: ModelSnapshot, now_ms: int, query: Mapping[str, str]) -> Selection:
    """What the query leaves open follows the most severe alert, since pooled figures would dilute it."""
    alert = next((each.alert for each in firing_alerts(model) if each.idle_s is None), None)
    stream = Stream(ALL_VERSIONS)
    if "version" in query:
        stream = Stream(query["version"])
    elif alert:
        stream = Stream(alert.key.version, alert.key.segment_by, alert.key.segment)
    if "segment_by" in query:
        stream = Stream(stream.version, query["segment_by"], query.get("segment", ""))
    if query.get("window") in model.counts.windows:
        return Selection(model, query["window"], stream)

    windows = [Selection(model, window, stream) for window in windows_of(model)]
    since_s = (now_ms - alert.began_ms) / 1000 if alert else 0
    long_enough = [each for each in windows if parse_duration_s(each.window) >= since_s] or windows[-1:]
    return next((each for each in long_enough if each.scores.counts.events), long_enough[0])


class ModelView:
    def __init__(self, selection: Selection, *, is_blind: bool = False) -> None:
        """While the monitor `is_blind`, in whole or in part, no class is shown as fine."""
        self.selection, self.model, self.scores = selection, selection.model, selection.scores
        self.labels = self.scores.counts.labels
        self.summary = ScoreSummary.of_scores(self.scores)
        self.is_reweighted = isinstance(self.scores, ReweightedScores)
        self.confusions = Confusions(self.scores.counts, lacks_labels=self.is_reweighted)
        self.firing = firing_alerts(self.model)
        self.has_baselines = selection.stream.segment_by is None  # A segment has baselines of its own.
        self.default_sort = "declared" if len(self.labels) <= FEW_CLASSES else "concern"
        self._is_blind, self._watch = is_blind, self.model.detector.classes
        self._floors = self.model.settings.per_class(self.model.settings.min_recall)
        streams = selection.streams(selection.stream)
        # The last 100 examples and the estimates of several streams do not add up.
        self.only_stream = self.model.stream(streams[0]) if len(streams) == 1 else None
        self.estimate = self.only_stream and self.only_stream.estimates.get(selection.window)

    @cached_property
    def is_watched(self) -> Bools:
        """Of each class: whether a collapse would page in good time."""
        watch = self._watch
        is_watched: Bools = watch.is_watched & ~watch.is_too_rare & ~watch.is_too_noisy
        return is_watched

    def version_summaries(self) -> dict[str, ScoreSummary]:
        stream = self.selection.stream
        return self._summaries(
            {name: stream._replace(version=name) for name in sorted(self.selection.versions)}
        )

    def segment_summaries(self, field: str) -> dict[str, ScoreSummary]:
        """Within the chosen version, the largest first."""
        values = sorted(
            {each.segment or "" for each in self.model.counts.streams if each.segment_by == field}
        )
        summaries = self._summaries(
            {value: Stream(self.selection.stream.version, field, value) for value in values}
        )
        return dict(sorted(summaries.items(), key=lambda item: -item[1].events))

    def order(self, sort: str) -> Ints:
        """The worst end of a column comes first, and undefined scores last."""
        columns = {
            "recall": self.scores.recall,
            "precision": self.scores.precision,
            "f1": self.scores.f1,
            "examples": -self.scores.counts.support,
            "share": -self.scores.prediction_share,
            "delay": -self._watch.collapse_delay_s,
        }
        if sort in columns:
            return np.argsort(columns[sort], kind="stable")
        return self._by_concern if sort == "concern" else np.arange(len(self.labels))

    def row(self, number: int) -> ClassRow:
        """Rows are built one by one, since a page shows few of a thousand."""
        scores, watch, name = self.scores, self._watch, self.labels[number]
        lower, upper = scores.recall_interval
        stream = self.only_stream
        errors = stream.estimate_error if stream else None
        return ClassRow(
            number=number,
            name=name,
            badge=self._badge(number, name),
            support=int(scores.counts.support[number]),
            recall=scores.recall[number],
            interval=(lower[number], upper[number]),
            precision=scores.precision[number],
            f1=scores.f1[number],
            baseline=watch.baseline[number] if self.has_baselines else None,
            min_recall=self._floors.get(name),
            taken_for=self.confusions.taken_for(number),
            taken_from=self.confusions.taken_from(number),
            more={
                "share": scores.prediction_share[number],
                "recent_recall": stream and stream.recent.recall[number],
                "estimate": self.estimate and self.estimate.recall[number],
                "estimate_error": None if errors is None else errors[number],
                "miss_weight": scores.miss_weight[number],
                "label_delays_s": [each[number] for each in self.model.label_delay_s or ()],
                "is_learning": watch.is_learning[number],
                "collapse_delay_s": None if self._is_blind else watch.collapse_delay_s[number],
                "smallest_drop": watch.smallest_drop[number],
            },
        )

    def _summaries(self, streams: Mapping[str, Stream]) -> dict[str, ScoreSummary]:
        selection = self.selection
        scored = (
            (name, self.model.scores(selection.window, selection.streams(s))) for name, s in streams.items()
        )
        return {name: ScoreSummary.of_scores(scores) for name, scores in scored if len(scores.counts.cells)}

    @cached_property
    def _by_concern(self) -> Ints:
        """Alerts, then the lowest upper bound: one miss of one example says less than 60 of 100."""
        rank = {name: rank for rank, name in enumerate(self._alerts)}
        ranks = np.array([rank.get(name, len(rank)) for name in self.labels])
        return np.lexsort([self.scores.recall, self.scores.recall_interval[1], ranks])

    @cached_property
    def _alerts(self) -> dict[str, FiringAlert]:
        """Each class's most severe alert among the selected events, or else elsewhere, or else its dip."""
        dips = [FiringAlert(dip, None) for dip in self.model.detector.dips if dip.is_firing]
        alerts: dict[str, FiringAlert] = {}
        for each in sorted(self.firing, key=lambda each: not self.selection.includes(each.alert)) + dips:
            alerts.setdefault(each.alert.key.class_name, each)
        return alerts

    def _badge(self, number: int, name: str) -> Badge:
        if firing := self._alerts.get(name):
            key = firing.alert.key
            if firing.alert.is_dip:
                return Badge("plain", "Dip")
            if firing.idle_s is not None:
                return Badge("plain", "Alert on a stopped version")
            if not self.selection.includes(firing.alert):
                return Badge("warn", "Alert elsewhere")
            text = "Not predicted" if key.name == NO_LONGER_PREDICTED else "Recall drop"
            is_partial = key.segment_by is not None and self.selection.stream.segment_by is None
            return Badge(firing.tone, f"{text} in a segment" if is_partial else text)
        watch, support = self._watch, self.scores.counts.support[number]
        if not support:
            return Badge("unknown", "No examples")
        if not watch.is_watched[number]:
            return Badge("plain", "Not watched")
        if self.scores.recall_lacks_labels[number]:
            return Badge("unknown", "Cannot be known")
        if self.scores.recall_is_early[number]:
            return Badge("unknown", "Not yet known")
        # The detector may rightly wait for more evidence, but such a recall must not be shown in green.
        if (
            self.has_baselines
            and self.scores.recall_interval[1][number] < _FAR_BELOW * watch.baseline[number]
        ):
            return Badge("plain", "Below its baseline")
        if not self.is_watched[number]:
            return Badge("unknown", f"Too {'noisy' if watch.is_too_noisy[number] else 'rare'} to watch")
        if self._is_blind:
            return Badge("unknown", "May go unseen")
        return Badge("unknown", "Few examples") if support < THIN_SUPPORT else Badge("good", "No alert")
