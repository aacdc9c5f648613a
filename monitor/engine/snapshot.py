"""One consistent moment of the engine. It never changes, so any thread may read it.

Taking one is cheap, as it shares the engine's immutable cells. The adding up is left to whoever reads it.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from monitor.core.batch import DEFAULT_VERSION
from monitor.core.cells import Cells, cell_keys
from monitor.core.columns import Floats, Ints
from monitor.core.completeness import HIT, MISS, Completeness, Coverage, Exposure, ReweightedScores
from monitor.core.counts import Counts
from monitor.core.estimate import EstimatedRecall
from monitor.core.health import Health
from monitor.core.labels import ARRIVED, NOTHING
from monitor.core.matching import Undeclared
from monitor.core.model_counts import CountsView
from monitor.core.model_settings import ModelSettings
from monitor.core.scores import Scores, ratio, wilson_interval
from monitor.core.streams import UNUSED_STREAM, Stream
from monitor.core.window import WindowView
from monitor.detector.alerts import DetectorView
from monitor.engine.incidents import Incident, MissedEvent
from monitor.engine.verdict import VersionVerdict, verdicts_of

_FEW_PREDICTIONS = 30  # A class with fewer in the longest window has its coverage judged over its lifetime.


class RecentRecall(NamedTuple):
    """Of each class's most recent examples: the window `last_100`."""

    hits: Ints
    support: Ints
    recall: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True, slots=True)
class StreamSnapshot:
    stream: Stream
    windows: Mapping[str, Scores]
    recent: RecentRecall
    lifetime: Counts | None  # Only `tp`, `fp`, `fn` and `predicted` mean anything. None for a segment.
    retracted: Counts | None  # The part of `lifetime` that corrections have taken back.
    # Without labels, by window, and its mean absolute error so far. Only for a version with confidences.
    estimates: Mapping[str, EstimatedRecall] = field(default_factory=dict)
    estimate_error: Floats | None = None


@dataclass(frozen=True, eq=False)
class ModelSnapshot:
    name: str
    settings: ModelSettings
    counts: CountsView
    detector: DetectorView
    undeclared: Mapping[str, Undeclared]  # For `truth` and for `prediction`.
    null_predictions: int
    pooled_events: Mapping[str, int]  # Past a cap: for `version`, and for each segment field.
    last_labelled_ms: int | None
    incidents: tuple[Incident, ...]
    latest_misses: Mapping[str, tuple[MissedEvent, ...]]

    @cached_property
    def streams(self) -> tuple[StreamSnapshot, ...]:
        """Versions, then segments. A silent model has one empty stream, so that it reports a support of 0."""
        streams = self.counts.streams or [Stream(DEFAULT_VERSION)]
        ordered = sorted(
            streams, key=lambda stream: (stream.segment_by or "", stream.version, stream.segment)
        )
        return tuple(map(self.stream, ordered))

    def stream(self, stream: Stream) -> StreamSnapshot:
        number = self.counts.streams.get(stream, UNUSED_STREAM)
        windows = {window: self.scores(window, [stream]) for window in self.counts.windows}
        lifetime, retracted = (
            None if stream.segment_by else Counts(self._labels, cells.of_stream(number))
            for cells in (self.counts.lifetime, self.counts.retracted)
        )
        recent = self._recent(number, windows[self._longest_window])
        estimates = self._estimates(number, lifetime) if lifetime else ({}, None)
        return StreamSnapshot(stream, windows, recent, lifetime, retracted, *estimates)

    def overall(self, window: str) -> Scores:
        """All versions together."""
        return self.scores(window, self.versions)

    @cached_property
    def versions(self) -> list[Stream]:
        """With those that have left every window, since the labels of the others may be due to them."""
        return [stream for stream in self.counts.numbers if stream.segment_by is None]

    def scores(self, window: str, streams: Iterable[Stream]) -> Scores:
        """Of these streams together."""
        start_ms, end_ms = self.counts.windows[window].start_ms, 1000 * self.counts.delays.now_s
        return self._scores(self.counts.windows[window], self._numbers(streams), start_ms, end_ms)

    def scores_between(self, window: str, streams: Iterable[Stream], start_ms: int, end_ms: int) -> Scores:
        """The same for the slots that start in this span."""
        view, numbers = self.counts.windows[window], self._numbers(streams)
        cells = view.of_slots([at_ms for at_ms in view.slots if start_ms <= at_ms < end_ms], numbers)
        end_ms = min(end_ms, 1000 * self.counts.delays.now_s)
        return self._scores(cells, numbers, start_ms, end_ms)

    @cached_property
    def verdicts(self) -> Mapping[str, VersionVerdict]:
        """By version."""
        return verdicts_of(self)

    def slot_scores(
        self, window: str, streams: Iterable[Stream], pooled: int = 1
    ) -> dict[tuple[int, int], Scores]:
        """The same for every `pooled` slots in which they have labels, by start and end in ms."""
        view, numbers, scores = self.counts.windows[window], self._numbers(streams), {}
        for _, group in groupby(view.slots, lambda start_ms: round(start_ms / view.slot_ms) // pooled):
            starts_ms = list(group)
            cells = view.of_slots(starts_ms, numbers)
            span_ms = starts_ms[0], starts_ms[-1] + round(view.slot_ms)
            if (each := self._scores(cells, numbers, *span_ms)).counts.events:
                scores[span_ms] = each
        return scores

    @cached_property
    def uneven_coverage(self) -> Coverage | None:
        """Set if some predicted classes get far fewer labels than others, and no setting says why."""
        settings, fit = self.settings, self.counts.delays.fit
        if settings.sampled or settings.default_truth is not None or settings.multi_label:
            return None
        coverage = fit.coverage if fit and fit.tells_coverage else self._coverage_in_window()
        return coverage if coverage and coverage.is_thin.any() else None

    @property
    def label_delay_s(self) -> tuple[Floats, Floats] | None:
        """The median delay of each class's hits, and of its misses. None without a join, or at its start."""
        fit = self.counts.delays.fit
        return (
            (fit.median_delay_s[HIT, :-1], fit.median_delay_s[MISS, :-1]) if fit and fit.horizon_s else None
        )

    @cached_property
    def _longest_window(self) -> str:
        return max(self.counts.windows, key=lambda name: self.counts.windows[name].slot_ms)

    @cached_property
    def _labels(self) -> tuple[str, ...]:
        return tuple(self.settings.labels)

    @cached_property
    def _completeness(self) -> Completeness:
        """What all streams and spans have in common."""
        fit = self.counts.delays.fit
        return Completeness(
            pending=self.counts.delays.pending,
            sampled=self.settings.sampled,
            uneven=self.uneven_coverage,
            awaits_default=self.settings.default_truth is not None and not (fit and fit.is_mature),
            event_count=fit.event_count if fit else None,
        )

    def _numbers(self, streams: Iterable[Stream]) -> list[int]:
        return [self.counts.numbers.get(stream, UNUSED_STREAM) for stream in streams]

    def _scores(
        self, cells: Cells | WindowView, numbers: Collection[int], start_ms: int, end_ms: int
    ) -> Scores:
        counts = Counts(self._labels, Cells.total(map(cells.of_stream, numbers)), self.settings.multi_label)
        delays, completeness = self.counts.delays, self._completeness
        if exposure := delays.exposure(numbers, start_ms, end_ms):
            completeness = replace(
                completeness,
                exposure=exposure,
                trend=delays.trend(numbers, start_ms, end_ms),
                is_one_of_several=set(numbers) != set(self._numbers(self.versions)),
            )
        return self.settings.scores(counts, completeness)

    def _recent(self, number: int, longest: Scores) -> RecentRecall:
        """The examples' predictions are not kept, so what depends on them comes from the longest window."""
        classes, delays = len(self._labels), self.counts.delays
        hits, support = self.counts.recent.hits_and_support(number, classes)
        if not isinstance(longest, ReweightedScores):
            return RecentRecall(hits, support, ratio(hits, support), *wilson_interval(hits, support))

        label = np.arange(classes)
        keys = np.append(cell_keys(0, label, label), cell_keys(0, label, np.full(classes, NOTHING)))
        counts = Counts(self._labels, Cells.of(keys, np.append(hits, support - hits)))
        event_count = self._completeness.event_count
        if event_count is not None:
            event_count = np.append(event_count[:-1], event_count.max())
        exposure, trend = np.ones((3, 3, classes + 1)), None
        starts_ms = np.append(self.counts.recent.first_ms(number, classes), 0)
        if self.settings.sampled:
            exposure[:, [HIT, MISS], :-1] = ratio(1, longest.reweighted.mean_weights)
        elif by_class := delays.exposure_since(number, starts_ms):
            exposure, trend = np.array(by_class), delays.trend([number], starts_ms, 1000 * delays.now_s)
        completeness = Completeness(
            Exposure(*exposure), trend, is_one_of_several=True, event_count=event_count
        )
        scores = self.settings.scores(counts, completeness)

        in_window, (lower, upper) = longest.reweighted.recall, scores.recall_interval
        is_withheld = longest.reweighted.may_lack_labels | (in_window.is_early & self.settings.sampled)
        is_open = is_withheld
        if pending := delays.pending:
            is_open = is_open | pending.is_open[MISS, :-1]
            is_withheld = is_withheld | (is_open & in_window.is_early)
        lower = np.where(is_open, np.minimum(lower, np.nan_to_num(in_window.lower, nan=0)), lower)
        upper = np.where(is_open, np.maximum(upper, np.nan_to_num(in_window.upper, nan=1)), upper)
        return RecentRecall(hits, support, np.where(is_withheld, np.nan, scores.recall), lower, upper)

    def _estimates(self, number: int, lifetime: Counts) -> tuple[dict[str, EstimatedRecall], Floats | None]:
        """They are learned only from labels that tell the true recall."""
        if not (confidences := self.counts.confidences):
            return {}, None
        delays, completeness = self.counts.delays, self._completeness
        until_s, weights = np.inf, np.ones(len(self._labels) + 1)
        if completeness.uneven or completeness.awaits_default:
            until_s = -np.inf
        elif delays.fit and delays.fit.depends_on_outcome:
            until_s = delays.now_s - delays.fit.longest_delay_s
        if completeness.sampled:
            weights[:-1] = lifetime.predicted / np.maximum(lifetime.tp + lifetime.fp, 1)
        return confidences.estimates(number, until_s, weights)

    def _coverage_in_window(self) -> Coverage | None:
        """By version, for a model that has no fit to tell it. None if every prediction has its truth."""
        window, numbers = self.counts.windows[self._longest_window], self._numbers(self.versions)
        cells = Cells.total(map(window.of_stream, numbers))
        if cells.counts @ np.where(cells.truth == ARRIVED, 1, -1) <= 0:
            return None
        tables = np.zeros((2, 2, len(numbers), len(self._labels) + 1))
        for cells_of, table in zip((window.of_stream, self.counts.lifetime.of_stream), tables, strict=True):
            for row, number in enumerate(numbers):
                counts = Counts(self._labels, cells_of(number))
                table[:, row, :-1] = counts.tp + counts.fp, counts.predicted
        return Coverage.of(*np.where(tables[0, 1].sum(axis=0) < _FEW_PREDICTIONS, tables[1], tables[0]))


@dataclass(frozen=True, slots=True)
class Snapshot:
    now_ms: int
    models: tuple[ModelSnapshot, ...]
    health: Health = field(default_factory=Health)
    describe_position: Callable[[int], str] = "row {:,}".format
