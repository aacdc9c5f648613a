"""From a model's events to steps in order of time. This file alone decides when a second is over.

Events wait until the watermark has passed their second, so their order and their batches make no difference.
One that comes after a later second was taken counts in the second after that.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from monitor.core.columns import Bools, Coded, Columnar, Ints, run_starts
from monitor.core.columns import Rows as Selection
from monitor.core.grouping import Groups
from monitor.core.label_delay import Weights
from monitor.core.outcomes import Outcomes
from monitor.core.streams import Stream
from monitor.detector import rules
from monitor.detector.alerts import ALL_VERSIONS

NEVER = 2**38  # In seconds, later than the year 9999.
LONG_AGO = -NEVER

# What a row counts as, in bits. A multi-label event has a row for each label, and is an `EVENT` in one.
EXAMPLE, PREDICTION, EVENT = 1, 2, 4

_MOST_WAITING_ROWS = 1_000_000
_MERGED_PARTS = 8

Segment = tuple[str, str] | None  # A field and its value, or the whole model.
Series = tuple[Segment, int]  # With a class.
Weigh = Callable[[Coded[Stream], Ints, Ints, Ints, Bools], Weights | None]  # `ModelCounts.weights`.


@dataclass(frozen=True)
class Events(Columnar):
    """What the detector keeps of outcomes. Equal events are one row, with the position of the last."""

    BLANKS: ClassVar = {"observations": 1}

    time_ms: Ints
    role: Ints
    truth: Ints
    prediction: Ints
    weight: Ints
    position: Ints
    version: Coded[str]
    segments: dict[str, Coded[str]] = field(default_factory=dict)
    observations: Ints | None = None  # As in `Batch`.

    @staticmethod
    def of(outcomes: Outcomes, classes: int) -> "Events":
        is_example = outcomes.is_new_label & (outcomes.truth < classes)
        role = EXAMPLE * is_example + outcomes.is_arrival * (PREDICTION + EVENT * outcomes.is_event)
        columns = outcomes.time_ms, role, outcomes.truth * is_example, outcomes.prediction, outcomes.weight
        events = Events(
            *columns, outcomes.position, outcomes.version, outcomes.segments, outcomes.observations
        )
        return events.having(EXAMPLE | PREDICTION)

    @staticmethod
    def restored(saved: dict[str, Any]) -> "Events":
        segments = {name: Coded(*column) for name, column in saved["segments"].items()}
        return replace(Events(**saved), version=Coded(*saved["version"]), segments=segments)

    def dump(self) -> dict[str, Any]:
        version, *segments = ([column.codes, list(column.values)] for column in self._coded)
        return vars(self) | {"version": version, "segments": dict(zip(self.segments, segments, strict=True))}

    def folded(self) -> "Events":
        """In order of time."""
        if (self.time_ms[1:] > self.time_ms[:-1]).all():
            return self
        codes = (column.codes for column in self._coded)
        groups = Groups(self.time_ms, self.role, self.truth, self.prediction, *codes)
        return replace(
            self[groups.first_rows],
            weight=groups.sum(self.weight),
            position=groups.max(self.position),
            observations=None if self.observations is None else groups.sum(self.observations),
        )

    def having(self, role: int) -> "Events":
        """The rows with any of these roles."""
        has_it = self.role & role > 0
        return self if has_it.all() else self[has_it]

    @property
    def second(self) -> Ints:
        return self.time_ms // 1000

    @property
    def _coded(self) -> list[Coded[str]]:
        return [self.version, *self.segments.values()]


_NONE = np.zeros(0, np.int64)
NO_EVENTS = Events(_NONE, _NONE, _NONE, _NONE, _NONE, _NONE, Coded(_NONE, []))


class Clock(Struct):
    """Names that end in `_s` are event times, and those in `_ms` are by the caller's clock."""

    first_s: int = NEVER  # Of the model's labels.
    burst_s: int = LONG_AGO  # When the latest unbroken run of labelled seconds began (rule 41).
    labelled_s: int = LONG_AGO  # The latest second of which labels were taken.
    predicted_s: int = LONG_AGO
    over_s: int = LONG_AGO
    labelled_ms: int = 1000 * NEVER  # When labels last arrived.
    batch_ms: int = 0  # When the late labels that wait will be taken, unless more come.
    batch_limit_ms: int = 0


class Buffer:
    """Events that wait until their second is over."""

    def __init__(self) -> None:
        self.parts: list[Events] = []
        self.clock = Clock()
        self._arrived_s = LONG_AGO  # The newest label since the last tick.

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def add(self, events: Events) -> None:
        clock, second, is_example = self.clock, events.second, events.role & EXAMPLE > 0
        clock.first_s = int(second.min(where=is_example, initial=clock.first_s))
        self._arrived_s = int(second.max(where=is_example, initial=self._arrived_s))
        if len(events):  # Rule 41 may need the milliseconds of the first labels.
            is_young = is_example & (second < clock.first_s + rules.YOUNG_S)
            time_ms = np.where(is_young, events.time_ms, 1000 * second)
            self.parts.append(replace(events, time_ms=time_ms).folded())
        if len(self.parts) > 2 * _MERGED_PARTS:  # The watermark is held up.
            self.parts.sort(key=len, reverse=True)
            self.parts[-_MERGED_PARTS:] = [Events.concatenate(self.parts[-_MERGED_PARTS:]).folded()]

    def tick(self, watermark_ms: int, now_ms: int) -> int:
        """Gives the last second that is over."""
        clock = self.clock
        if self._arrived_s > LONG_AGO:  # Rule 42.
            if self._arrived_s >= clock.over_s - rules.LATE_S:
                clock.batch_limit_ms = 0
            elif now_ms >= clock.batch_ms:
                clock.batch_limit_ms = now_ms + min(now_ms - clock.labelled_ms, 1000 * rules.SILENCE_S)
            clock.batch_ms = min(now_ms + 1000 * rules.LATE_S, clock.batch_limit_ms)
            clock.labelled_ms, self._arrived_s = now_ms, LONG_AGO
        clock.over_s = min(watermark_ms // 1000 - 1, NEVER - 1)
        return LONG_AGO if now_ms < clock.batch_ms and len(self) < _MOST_WAITING_ROWS else clock.over_s

    def set_back(self, now_s: int) -> None:
        clock = self.clock
        self.clock = Clock(min(clock.first_s, now_s), labelled_s=now_s - 1, predicted_s=now_s - 1)
        self.parts = [replace(part, time_ms=part.time_ms.clip(max=1000 * now_s)) for part in self.parts]

    def take(self, until_s: int) -> tuple[Events, Events] | None:
        """The examples and the predictions up to a second, each in order of time."""
        is_due = [int(part.time_ms[0]) // 1000 <= until_s for part in self.parts]
        if not any(is_due):
            return None
        events = Events.concatenate([part for part, due in zip(self.parts, is_due, strict=True) if due])
        events = events.folded()
        self.parts = [part for part, due in zip(self.parts, is_due, strict=True) if not due]
        loaded, until_s = self._loaded(events, until_s)
        second = events.second
        due = int(second.searchsorted(until_s, "right"))
        if due < len(events):
            self.parts.append(events[due:])
        events = replace(events, time_ms=np.where(loaded, events.time_ms, 1000 * second))[:due]

        clock = self.clock
        examples = _after(events.having(EXAMPLE), clock.labelled_s)
        predictions = _after(events.having(PREDICTION), clock.predicted_s)
        clock.labelled_s = int(examples.second[-1:].max(initial=clock.labelled_s))
        clock.predicted_s = int(predictions.second[-1:].max(initial=clock.predicted_s))
        return examples, predictions

    def _loaded(self, events: Events, until_s: int) -> tuple[Bools, int]:
        """Rule 41: the rows that keep their milliseconds. A burst that may go on is not over yet."""
        clock, second = self.clock, events.second
        loaded = np.zeros(len(events), np.bool_)
        if second[0] >= clock.first_s + rules.YOUNG_S:
            return loaded, until_s
        is_example = events.role & EXAMPLE > 0
        young = second[is_example & (second <= min(until_s, clock.first_s + rules.YOUNG_S - 1))]
        young = young[run_starts(young)]
        for burst in np.split(young, np.flatnonzero(np.diff(young) > 1) + 1) if len(young) else ():
            if burst[0] > clock.labelled_s + 1:
                clock.burst_s = int(burst[0])
            if burst[-1] - clock.burst_s >= rules.LOADING_S - 1:
                continue
            if burst[-1] == until_s:
                return loaded, int(burst[0]) - 1
            rows = is_example & (burst[0] <= second) & (second <= burst[-1])
            loaded |= rows & (events.weight[rows].sum() >= rules.LOADED_LABELS)
        return loaded, until_s


def _after(events: Events, taken_s: int) -> Events:
    return replace(events, time_ms=events.time_ms.clip(1000 * (taken_s + 1)))


class Step(NamedTuple):
    """One second's examples of one class in one segment, or several seconds that hold no miss."""

    second: int  # The last.
    steps: int
    seconds: int  # Since the step before the first.
    rates: float  # See `Volume`.
    hits: float
    misses: float
    position: int
    version: str | None  # None if there are several.
    row: int  # In its `Steps`.
    odds: float | None  # Rule 30, if it applies. `hits` and `misses` are weighted already.


_new_step = partial(tuple.__new__, Step)  # As `Step._make`, without a Python call.


class Miss(Struct, array_like=True, frozen=True, order=True, gc=False):
    second: int
    position: int
    version: str
    prediction: int
    examples: int
    weight: float  # What they count for, under rule 30.


class EarlyMisses(NamedTuple):
    """Those that come before most of their class's hits (rule 32)."""

    events: Events
    has_final_false_positives: Bools  # Of the class of each.


NO_EARLY_MISSES = EarlyMisses(NO_EVENTS, np.zeros(0, np.bool_))


class Steps:
    """Examples, once for the whole model and once for each segment field, as a step for each second."""

    def __init__(self, examples: Events, weigh: Weigh | None, has_given_target: Bools) -> None:
        """`has_given_target` is by class: it has a given baseline or a `min_recall`."""
        scopes: list[Coded[Segment]] = [Coded.constant(None, len(examples))]
        scopes += [column.map(lambda value: (name, value)) for name, column in examples.segments.items()]  # noqa: B023
        segment = Coded.concatenate(scopes)
        events = Events.concatenate([replace(examples, segments={})] * len(scopes))
        version = events.version.compact()
        self._is_segment = segment.lookup(bool, np.bool_)
        weight: NDArray[Any] = events.weight.astype(np.float64)
        self.unsettled_days: set[int] = set()
        self.early_misses, weighed = NO_EARLY_MISSES, None
        if weigh:  # Rule 30.
            streams = version.paired(segment).map(lambda pair: Stream(pair[0], *pair[1] or ()))
            is_given = has_given_target[events.truth] & ~self._is_segment
            if weighed := weigh(streams, events.second, events.truth, events.prediction, is_given):
                weight = weight * weighed.weight
                is_early = weighed.odds * (weighed.weight > 0) < rules.EARLY_SHARE
                is_early = (is_early | weighed.is_pooled)[: len(examples)]  # Rule 34.
                rows = np.flatnonzero(is_early & (examples.truth != examples.prediction))
                self.early_misses = EarlyMisses(examples[rows], weighed.has_final_false_positives[rows])
                if weighed.is_pooled.any():
                    codes = np.where(weighed.is_pooled, len(version.values), version.codes)
                    version = Coded(codes, [*version.values, ALL_VERSIONS])
                    events = replace(events, version=version)
                days = events.second[weighed.is_unsettled] // rules.DAY_S
                self.unsettled_days = set(np.unique(days).tolist())
        self._weight, self.weighed = weight, weighed
        groups = Groups(segment.codes, events.truth, events.time_ms)
        self._events, self._groups, self._version = events, groups, version
        first = groups.first_rows
        code, label = segment.codes[first], events.truth[first]
        self._second = events.second[first]
        # The join takes back a label that it has replaced, by a negative weight.
        self._hits = groups.sum(weight * (events.truth == events.prediction)).clip(0)
        self._misses = groups.sum(weight * (events.truth != events.prediction)).clip(0)
        self._odds: NDArray[Any] = np.full(len(first), None)
        if weighed:  # A step whose examples differ in their odds goes by their weights alone.
            odds = weighed.odds[groups.order]
            least, most = (each.reduceat(odds, groups.starts) for each in (np.minimum, np.maximum))
            applies = (groups.sum(1 * weighed.is_uneven) > 0) & (self._hits + self._misses > 0)
            self._odds[applies] = np.where(least == most, least, 1.0)[applies]
        self._position = groups.max(events.position)
        highest, lowest = groups.max(version.codes), -groups.max(-version.codes)
        self._sole_version = np.where(highest == lowest, highest, -1)

        self._starts = run_starts(code << 20 | label)
        self._series = np.arange(len(self._starts)).repeat(np.diff(self._starts, append=len(first)))
        self._is_segment = self._is_segment[first]
        segments = Coded(code[self._starts], segment.values).to_list()
        series = zip(segments, label[self._starts].tolist(), strict=True)
        self.series = {each: number for number, each in enumerate(series)}
        self._bounds = np.append(groups.starts, len(events))

    def in_order(
        self, last_s: list[int], breaks_s: list[int], *, merge: bool
    ) -> list[Iterator[tuple[Series, Step]]]:
        """The steps before each break, and after the last. `last_s` is the latest second of each series.

        With `merge`, seconds without a miss are one step until a break.
        """
        second, examples = self._second, self._hits + self._misses
        before_s = np.roll(second, 1)
        before_s[self._starts] = np.where(np.array(last_s) > LONG_AGO, last_s, second[self._starts])
        self._gap_s = (second - before_s).clip(1)
        self._rate = examples / self._gap_s

        is_usual = (examples <= rules.HEAVIEST_STEP) & (self._gap_s <= rules.PAUSE_S)
        stands_alone = ~(is_usual & (self._misses == 0) & (self._sole_version >= 0) & merge)
        begins = stands_alone | np.roll(stands_alone, 1)
        stretch = np.searchsorted(breaks_s, second, "right")
        for column in self._series, self._sole_version, self._odds, stretch:
            begins[1:] |= column[1:] != column[:-1]
        begins[0] = True
        starts = np.flatnonzero(begins)
        order = Groups(second[starts], self._is_segment[starts]).order
        firsts = starts[order]
        series = Coded(self._series[firsts], list(self.series)).to_list()
        steps = zip(series, self._steps(starts, len(second), order), strict=True)
        sizes = np.diff(second[firsts].searchsorted(breaks_s), prepend=0, append=len(firsts))
        return [islice(steps, size) for size in sizes.tolist()]

    def each_second(self, step: Step) -> Iterator[Step]:
        return self._steps(np.arange(step.row + 1 - step.steps, step.row + 1), step.row + 1, slice(None))

    def by_version(self, step: Step) -> dict[str, tuple[float, float]]:
        """Hits and misses."""
        if step.version is not None:
            return {step.version: (step.hits, step.misses)}
        bounds, counts = self._versions_counts
        return dict(counts[bounds[step.row] : bounds[step.row + 1]])

    def misses(self, series: Series, from_s: int, until_s: int) -> list[Miss]:
        """One for each second, version and prediction, oldest first."""
        if (number := self.series.get(series)) is None:
            return []
        first, stop = self._series.searchsorted([number, number + 1])
        first, stop = first + self._second[first:stop].searchsorted([from_s, until_s + 1])
        rows = self._groups.order[self._bounds[first] : self._bounds[stop]]
        rows = rows[self._events.truth[rows] != self._events.prediction[rows]]
        events = self._events[rows]
        numbers = events.second, events.position, events.prediction, events.weight, self._weight[rows]
        found: dict[tuple[int, str, int], Miss] = {}
        for version, second, position, prediction, examples, weight in zip(
            events.version.to_list(), *(each.tolist() for each in numbers), strict=True
        ):
            if same := found.get((second, version, prediction)):
                position = max(position, same.position)
                examples += same.examples
                weight += same.weight
            found[second, version, prediction] = Miss(second, position, version, prediction, examples, weight)
        return sorted(miss for miss in found.values() if miss.examples > 0)

    @cached_property
    def _versions_counts(self) -> tuple[list[int], list[tuple[str, tuple[int, int]]]]:
        events, step = self._events, self._groups.of_rows()
        groups, is_hit = Groups(step, self._version.codes), events.truth == events.prediction
        hits, misses = (groups.sum(self._weight * each).clip(0).tolist() for each in (is_hit, ~is_hit))
        bounds = step[groups.first_rows].searchsorted(np.arange(len(self._second) + 1))
        versions = self._version[groups.first_rows].to_list()
        return bounds.tolist(), list(zip(versions, zip(hits, misses, strict=True), strict=True))

    def _steps(self, starts: Ints, stop: int, order: Selection) -> Iterator[Step]:
        lasts = np.append(starts[1:], stop)[order] - 1
        span = slice(starts[0], stop)
        gap_s, rates, hits, misses = (
            np.add.reduceat(column[span], starts - starts[0])[order].tolist()
            for column in (self._gap_s, self._rate, self._hits, self._misses)
        )
        versions = Coded(self._sole_version[lasts], [*self._version.values, None]).to_list()
        second, steps = self._second[lasts].tolist(), (lasts + 1 - starts[order]).tolist()
        columns = second, steps, gap_s, rates, hits, misses, self._position[lasts].tolist(), versions
        return map(_new_step, zip(*columns, lasts.tolist(), self._odds[lasts].tolist(), strict=True))
