"""A model's record of when its predictions were made and how long their labels took, for `chain_ladder`.

Predictions and labels are counted by cohort, which is the time of the prediction, in bins that merge as they
age. Fits are made at fixed times from the events before them, so they depend neither on the order in which
events are read nor on their batches.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from monitor.core.cells import Cells
from monitor.core.chain_ladder import (
    COHORTS_AN_OCTAVE,
    EVENTS,
    PREDICTIONS,
    RETRACTED,
    Cohorts,
    DelayFit,
    bucket_edges,
)
from monitor.core.columns import Bools, Coded, Floats, Ints
from monitor.core.completeness import FALSE_POSITIVE, HIT, MISS, Exposure, Pending, Trend, largest_of_others
from monitor.core.grouping import Groups, sum_by, sum_rows
from monitor.core.labels import AGREED, NOTHING, SET_SHAPE, UNDECLARED
from monitor.core.model_settings import ModelSettings
from monitor.core.outcomes import Outcomes
from monitor.core.prevalence import ClassVolumes, prevalence_ratio
from monitor.core.scores import ratio
from monitor.core.time_bins import time_bins
from monitor.core.trend import CohortCounts, prevalence_change, trend_of
from monitor.core.volumes import TIDY_S, Volumes, cumulative, with_streams_changed
from monitor.core.window import with_part

_KEPT_HORIZONS, _KEPT_S = 3, 7 * 86_400  # Cohorts are kept for the longer of these.
_REFIT_S = 2**6, 2**15  # Between fits: a sixteenth of the history so far, within these bounds.
_LEAST_ODDS = 1e-3  # Below this, nothing is known of a label's worth.
# Between two batches of hits only misses come. Labels are scaled so that a healthy run counts as so many.
_LONGEST_RUN = 2.5
_POOLING_SHARE = 0.75  # Brief versions must have made this share of the recent predictions.
_WHOLE_MODEL = -2  # In place of a stream's number.
_AT_ONCE = 4_096  # Labels whose odds are worked out together, which bounds the memory.


class Labelled(NamedTuple):
    """Labels as the detector takes them."""

    stream: Ints
    second: Ints
    truth: Ints
    prediction: Ints
    is_given: Bools  # It is held to a given recall, rather than to one learned from labels like it.


class Versions(NamedTuple):
    """The numbers of the streams that the detector sees, without those of segments."""

    streams: list[int]
    overflow: int  # The stream of `__other__`, or `UNUSED_STREAM`.


class _Period(NamedTuple):
    """What was known when some labels were weighed, from `start_s` on."""

    start_s: int
    fit: DelayFit
    by_class: Volumes
    pools_versions: Bools  # By class.


class Weights(NamedTuple):
    """Each array has a place for each label."""

    # The side that is more complete is scaled down to the other, so a healthy model shows its own recall.
    weight: Floats
    odds: Floats  # How many times as complete its class's hits are as its misses, at least.
    is_uneven: Bools  # Its class's labels do not come at the rate of the traffic, even if the odds are 1.
    is_unsettled: Bools  # See `DelayFit.is_settled`.
    has_final_false_positives: Bools  # Of its class; see `DelayFit`.
    is_pooled: Bools  # Its class's versions are judged as one, so its odds are the whole model's.
    periods: list[_Period]

    def lacks_slowest(self, second: int) -> bool:
        """At the time of one of these labels, one outcome was slower and its labels still got slower."""
        period = self._dependent_period(second)
        return period is not None and period.fit.longest_delay_s == np.inf

    def prevalence_ratio(self, label: int, rollout_s: int, start_s: int, end_s: int) -> float:
        """See `prevalence`. The span ends with the second of one of these labels."""
        if (period := self._dependent_period(end_s)) is None:
            return 1.0
        _, fit, by_class, pools_versions = period
        now_s, rollout_s = end_s + 1, fit.first_s if pools_versions[label] else rollout_s
        cells = by_class.before(now_s, now_s)
        numbers = 0, 1 + label, 1 + fit.classes + label
        volumes = ClassVolumes(*(cumulative(cells.of_stream(n), fit.first_s, now_s, now_s) for n in numbers))
        return prevalence_ratio(fit, volumes, label, rollout_s, start_s, now_s)

    def _dependent_period(self, second: int) -> _Period | None:
        """The period of this second, if delay then depended on the outcome."""
        place = bisect_right(self.periods, second, key=itemgetter(0)) - 1
        return self.periods[place] if place >= 0 and self.periods[place].fit.depends_on_outcome else None


class LabelDelays:
    def __init__(self, settings: ModelSettings, horizon_s: int) -> None:
        """Without a join, `horizon_s` is 0."""
        self._settings, self._classes, self._horizon_s = settings, len(settings.labels), horizon_s
        self._edges_s = bucket_edges(horizon_s)
        self.clear()

    def clear(self) -> None:
        self._first_s: int | None = None
        self._has_older_pairs = False  # Of predictions from before the tables began.
        self._fitted_s = 0
        self._fit: DelayFit | None = None
        self._prevalence_changes: dict[int, Floats] = {}  # Of that fit, by the first row of its cohorts.
        self._first_hit_s: int | None = None
        self._cohorts = np.zeros((0, len(Cohorts._fields)), np.int64)
        # Rows of `Cohorts` with a first column more: the time of the fit that is to take the row in.
        self._unfitted: tuple[Ints, ...] = ()
        self._volumes = Volumes()
        # Its streams are all events, then each class's predictions, and then each class's false positives.
        self._by_class = Volumes()
        self._by_stream: tuple[Ints, ...] = ()  # Rows of `_StreamLabels`.

    def add(self, outcomes: Outcomes) -> None:
        if not self._needs(outcomes):
            return
        arrived = np.flatnonzero(outcomes.is_arrival & outcomes.is_event)
        self._first_s = _earliest_s(self._first_s, outcomes.time_ms[arrived])
        hits = outcomes.is_new_label & (outcomes.truth == outcomes.prediction)
        self._first_hit_s = _earliest_s(self._first_hit_s, outcomes.time_ms[hits])
        if outcomes.label_delay_ms is not None:
            self._add_by_class(outcomes, arrived)
        if self._first_s is None:
            self._has_older_pairs = True
        elif len(rows := self._rows(outcomes, arrived, self._first_s)):
            self._unfitted = with_part(self._unfitted, rows, sum_rows)

    def add_volumes(self, outcomes: Outcomes, stream: Ints) -> None:
        """For each kind of stream, with each row's number."""
        if self._needs(outcomes) and len(arrived := np.flatnonzero(outcomes.is_arrival & outcomes.is_event)):
            time_s = outcomes.time_ms[arrived] // 1000
            self._volumes = self._volumes.plus(time_s, stream[arrived], outcomes.weight[arrived])
        if outcomes.label_delay_ms is not None:
            rows = np.flatnonzero(outcomes.is_new_label & (outcomes.truth < self._classes))
            time_ms, truth = outcomes.time_ms[rows], outcomes.truth[rows]
            cohort_s = time_bins(
                (time_ms - outcomes.label_delay_ms[rows]) // 1000, time_ms // 1000, COHORTS_AN_OCTAVE
            )[0]
            outcome = np.where(truth == outcomes.prediction[rows], HIT, MISS)
            labels = np.column_stack(
                _StreamLabels(stream[rows], cohort_s, outcome, truth, outcomes.weight[rows])
            )
            if len(labels):
                self._by_stream = with_part(self._by_stream, sum_rows([labels]), self._merged)

    def advance(self, time_ms: int) -> None:
        """All events up to this time have been added, and nobody will ask for weights before it."""
        if self._first_s is None:
            return
        self._volumes = self._volumes.tidied(time_ms // 1000)
        self._by_class = self._by_class.tidied(time_ms // 1000)
        fitted_s = int(self._periods(np.array([time_ms // 1000]), self._first_s)[0][0])
        if fitted_s <= max(self._fitted_s, self._first_s):
            return
        unfitted = sum_rows(self._unfitted or [np.zeros((0, 1 + len(Cohorts._fields)), np.int64)])
        is_taken = unfitted[:, 0] <= fitted_s
        cohorts = Cohorts(*np.concatenate([self._cohorts, unfitted[is_taken, 1:]]).T)
        start_s, widths_s = time_bins(cohorts.start_s, fitted_s, COHORTS_AN_OCTAVE)
        kept = cohorts._replace(start_s=start_s).where(start_s + widths_s > fitted_s - self._kept_s)
        self._cohorts, self._unfitted = sum_rows([np.column_stack(kept)]), (unfitted[~is_taken],)
        self._fitted_s = fitted_s
        self._refit()

    def weights(self, examples: Labelled, versions: Versions) -> Weights | None:
        """For the detector. None if there is nothing to allow for. Times must not go back between calls."""
        if self._first_s is None:
            return None
        second = examples.second
        # Sampled labels have no weight until a fit tells their coverage.
        weight = np.full(len(second), float(not self._settings.sampled))
        is_uneven, is_unsettled, are_final, is_pooled = np.zeros((4, len(second)), np.bool_)
        found = Weights(weight, np.ones(len(second)), is_uneven, is_unsettled, are_final, is_pooled, [])
        starts_s = np.maximum(self._periods(second, self._first_s)[0], second // TIDY_S * TIDY_S)
        for start_s, rows in sorted(Coded.of_integers(starts_s).groups(), key=itemgetter(0)):
            self.advance(1000 * start_s)
            if fit := self._fit:
                own = Labelled._make(column[rows] for column in examples)
                period = _Period(start_s, fit, self._by_class, self._pools_versions(fit, start_s, versions))
                is_pooled[rows] = period.pools_versions[own.truth]
                own = own._replace(stream=np.where(is_pooled[rows], _WHOLE_MODEL, own.stream))
                weight[rows], found.odds[rows] = self._weights(fit, start_s, own, versions)
                found.periods.append(period)
                is_uneven[rows] = fit.depends_on_outcome
                is_unsettled[rows] = not fit.is_settled
                are_final[rows] = fit.has_final_false_positives[own.truth]
        is_uneven |= found.odds != 1
        is_uneven &= weight > 0
        return found if (is_unsettled | is_uneven | (weight < 1)).any() else None

    def view(self, now_ms: int) -> "DelaysView":
        return DelaysView(self._fit, self._volumes, self._unfitted, self._by_stream, now_ms // 1000 + 1)

    def change_streams(self, change: Callable[[Cells], Cells]) -> None:
        self._volumes = self._volumes.changed(change)
        self._by_stream = tuple(with_streams_changed(part, 0, change) for part in self._by_stream)

    def dump(self) -> dict[str, Any]:
        return {
            "horizon_s": self._horizon_s,
            "scalars": [self._first_s, self._has_older_pairs, self._fitted_s, self._first_hit_s],
            "cohorts": self._cohorts,
            "unfitted": list(self._unfitted),
            "volumes": self._volumes.dump(),
            "by_class": self._by_class.dump(),
            "by_stream": list(self._by_stream),
        }

    def restore(self, saved: Mapping[str, Any], moved: Ints | None) -> None:
        """`moved` has the new index of each saved class, if the labels have changed."""
        self._first_s, self._has_older_pairs, self._fitted_s, self._first_hit_s = saved["scalars"]
        self._cohorts, self._unfitted = saved["cohorts"], tuple(saved["unfitted"])
        self._volumes = Volumes.restored(saved["volumes"])
        self._by_class = Volumes.restored(saved["by_class"]) if moved is None else Volumes()
        self._by_stream = tuple(saved["by_stream"])
        if moved is not None or saved["horizon_s"] != self._horizon_s:
            labels = np.arange(self._classes) if moved is None else np.minimum(moved, self._classes)
            labels, edges_s = np.append(labels, self._classes), bucket_edges(saved["horizon_s"])
            buckets = self._buckets((edges_s[:-1] + edges_s[1:]) / 2)

            def renumbered(rows: Ints) -> Ints:
                *keys, label, bucket, counts = rows.T
                return sum_rows([np.column_stack([*keys, labels[label], buckets[bucket], counts])])

            def relabelled(rows: Ints) -> Ints:
                *keys, label, counts = rows.T
                return sum_rows([np.column_stack([*keys, labels[label], counts])])

            self._cohorts, self._unfitted = renumbered(self._cohorts), tuple(map(renumbered, self._unfitted))
            self._by_stream = tuple(map(relabelled, self._by_stream))
        self._refit()

    @property
    def _kept_s(self) -> int:
        return max(_KEPT_HORIZONS * self._horizon_s, _KEPT_S)

    def _add_by_class(self, outcomes: Outcomes, arrived: Ints) -> None:
        prediction = outcomes.prediction
        is_class = prediction < self._classes
        predicted = np.flatnonzero(outcomes.is_arrival & is_class)
        wrong = np.flatnonzero(outcomes.is_new_label & is_class & (outcomes.truth != prediction))
        if len(rows := np.concatenate([arrived, predicted, wrong])):
            numbers = 0 * arrived, 1 + prediction[predicted], 1 + self._classes + prediction[wrong]
            time_s = outcomes.time_ms[rows] // 1000
            self._by_class = self._by_class.plus(time_s, np.concatenate(numbers), outcomes.weight[rows])

    def _merged(self, parts: Sequence[Ints]) -> Ints:
        """Of `_StreamLabels`, whose cohorts merge and are dropped as those of the fit are."""
        labels = _StreamLabels(*np.concatenate(parts).T)
        start_s, widths_s = time_bins(labels.start_s, self._fitted_s, COHORTS_AN_OCTAVE)
        rows = np.column_stack(labels._replace(start_s=start_s))
        return sum_rows([rows[start_s + widths_s > self._fitted_s - self._kept_s]])

    def _pools_versions(self, fit: DelayFit, start_s: int, versions: Versions) -> Bools:
        """By class: most recent predictions are of versions that served for less than its median delay.

        That is the delay of its slower outcome. Such a version hardly shows its hits and its misses at one
        time, so it has no odds of its own. Predictions are recent for twice that delay.
        """
        unpooled = np.zeros(self._classes + 1, np.bool_)
        is_one_version = len(versions.streams) < 2 and versions.overflow not in versions.streams
        if is_one_version or not fit.depends_on_outcome:
            return unpooled
        cells = self._volumes.before(start_s, start_s // TIDY_S * TIDY_S)
        if not len(cells := cells.where(np.isin(cells.stream, versions.streams))):
            return unpooled
        streams, times_s = Groups(cells.stream), cells.keys_within_stream
        first_s, last_s = -streams.max(-times_s), streams.max(times_s)
        delay_s = np.fmax(*fit.median_delay_s[: MISS + 1])[:, None]
        # At a first start every version is young, so a brief one must also span under half the history.
        is_brief = last_s - first_s < np.minimum(delay_s, (last_s.max() - first_s.min()) / 2)
        is_overflow = cells.stream[streams.first_rows] == versions.overflow
        is_brief |= is_overflow
        recent = cells.counts * (times_s >= last_s.max() - 2 * delay_s)
        of_brief = (recent * is_brief[:, streams.of_rows()]).sum(axis=1)
        is_frequent = (is_brief.sum(axis=1) > 1) | is_overflow.any()  # One alone is an ordinary rollout.
        pools: Bools = is_frequent & (of_brief > _POOLING_SHARE * recent.sum(axis=1))
        return pools & ~fit.dependence.is_alike

    def _weights(
        self, fit: DelayFit, start_s: int, examples: Labelled, versions: Versions
    ) -> tuple[Floats, Floats]:
        _, second, label, prediction, is_given = examples
        is_hit, prediction = label == prediction, np.minimum(prediction, self._classes)
        odds = np.ones(len(second))
        if fit.depends_on_outcome:
            odds = self._delay_odds(fit, start_s, examples, versions)
        odds[is_given & fit.may_be_overdue[HIT, label]] = 0
        if fit.is_too_early and fit.has_labels:
            odds[is_given | fit.lacks_hits] = 0
        elif fit.is_too_early:
            odds[second < (self._first_hit_s or np.inf)] = 0

        weights, stands_for = np.ones(len(second)), fit.event_count
        if fit.depends_on_outcome:
            usual = fit.misses_a_batch[label]
            weights /= np.maximum((usual + 3 * np.sqrt(usual)) / _LONGEST_RUN, 1)
        if stands_for is not None:  # The detector counts events, and each label is one observation.
            weights /= stands_for[prediction]
        if self._settings.sampled:
            sampled = fit.coverage.predictions_a_label if fit.coverage else np.zeros(self._classes + 1)
            stands_for = sampled if stands_for is None else sampled * stands_for
        elif fit.coverage:  # A steady difference in coverage is in a learned recall too.
            odds[is_given & fit.coverage.is_thin[label]] = 0
        if stands_for is not None:
            heaviest_miss = largest_of_others(stands_for)[label]
            odds *= np.nan_to_num(ratio(heaviest_miss, stands_for[label]), nan=1) * (heaviest_miss > 0)
            weights *= np.where(is_hit, 1, np.nan_to_num(ratio(stands_for[prediction], heaviest_miss)))

        is_known, odds = odds > _LEAST_ODDS, odds.clip(_LEAST_ODDS, 1 / _LEAST_ODDS)
        weights *= np.minimum(np.where(is_hit, 1 / odds, odds), 1) * is_known
        return weights, np.where(is_known, odds, 1)

    def _delay_odds(self, fit: DelayFit, start_s: int, examples: Labelled, versions: Versions) -> Floats:
        stream, second, label, prediction, is_given = examples
        # Hits are many, and a minute's difference to their weight does no harm.
        time_s = np.where(label == prediction, np.maximum(second // 60 * 60, start_s), second + 1)
        end_s, binned_s = int(time_s.max()), start_s // TIDY_S * TIDY_S
        volumes, odds = self._volumes.before(end_s, binned_s), np.ones(len(second))
        for number, rows in Coded.of_integers(stream).groups():
            numbers = versions.streams if number == _WHOLE_MODEL else [number]
            own = Cells.total(map(volumes.of_stream, numbers))
            predictions = cumulative(own, fit.first_s, end_s, binned_s)
            alike = Groups(time_s[rows], label[rows])
            cuts = range(_AT_ONCE, len(alike), _AT_ONCE)
            columns = (np.split(column[rows][alike.first_rows], cuts) for column in (time_s, label, is_given))
            lowest = np.concatenate(list(map(partial(fit.lowest_odds, predictions), *columns)))
            change = self._prevalence_change(fit, int(own.keys.min(initial=end_s)))
            odds[rows] = lowest[alike.of_rows()] * change[label[rows]]
        return odds

    def _prevalence_change(self, fit: DelayFit, since_s: int) -> Floats:
        """Streams that began in the same cohort share it, until the next fit."""
        row = int(fit.cohorts.start_s.searchsorted(since_s))
        if row not in self._prevalence_changes:
            self._prevalence_changes[row] = prevalence_change(fit, since_s)
        return self._prevalence_changes[row]

    def _needs(self, outcomes: Outcomes) -> bool:
        return outcomes.label_delay_ms is not None or self._settings.sampled

    def _refit(self) -> None:
        self._fit, self._prevalence_changes, cohorts = None, {}, Cohorts(*self._cohorts.T)
        if self._first_s is not None and (cohorts.kind == EVENTS).any():
            self._fit = DelayFit(
                self._settings,
                self._horizon_s,
                cohorts,
                self._first_s,
                self._fitted_s,
                self._has_older_pairs,
            )

    def _rows(self, outcomes: Outcomes, arrived: Ints, first_s: int) -> Ints:
        """For `_unfitted`."""
        classes = self._classes
        delay_ms = outcomes.label_delay_ms if outcomes.label_delay_ms is not None else 0 * outcomes.time_ms
        predicted_s, weight = (outcomes.time_ms - delay_ms) // 1000, outcomes.weight
        times = weight if outcomes.observations is None else outcomes.observations
        is_scored, is_retracted = outcomes.is_scored, ~outcomes.is_new_label & ~outcomes.is_arrival
        if (predicted_s < first_s).any():
            self._has_older_pairs, is_scored = True, is_scored & (predicted_s >= first_s)

        truth, prediction = outcomes.truth, outcomes.prediction
        is_pair = is_scored & ((truth < SET_SHAPE) | (truth >= AGREED))
        is_hit = (truth == prediction) & (truth != UNDECLARED) | (prediction == AGREED)
        hits, errors = np.flatnonzero(is_pair & is_hit), np.flatnonzero(is_pair & ~is_hit)
        misses, false_positives = errors[truth[errors] != NOTHING], errors
        if self._settings.multi_label:  # Of label sets, a missed label is nobody's false positive.
            false_positives = errors[prediction[errors] != NOTHING]
        outcome_rows = (
            (HIT, hits, truth),
            (MISS, misses, truth),
            (FALSE_POSITIVE, false_positives, prediction),
        )
        parts = [
            (
                rows,
                kind + RETRACTED * is_retracted[rows],
                label[rows],
                times[rows] * (1 - 2 * is_retracted[rows]),
            )
            for kind, rows, label in outcome_rows
        ] + [
            (arrived, np.full(len(arrived), kind), prediction[arrived], counts[arrived])
            for kind, counts in ((PREDICTIONS, times), (EVENTS, weight))
        ]
        rows, kind, label, counts = map(np.concatenate, zip(*parts, strict=True))
        keys = [outcomes.time_ms[rows] // 1000, predicted_s[rows], kind, np.minimum(label, classes)]
        (label_s, cohort_s, *rest), counts = sum_by([*keys, self._buckets(delay_ms / 1000)[rows]], counts)
        fit_s = np.add(*self._periods(label_s, first_s))
        return sum_rows(
            [np.column_stack([fit_s, time_bins(cohort_s, fit_s, COHORTS_AN_OCTAVE)[0], *rest, counts])]
        )

    def _buckets(self, delay_s: Floats) -> Ints:
        return self._edges_s[1:-1].searchsorted(delay_s, side="right")

    @staticmethod
    def _periods(time_s: Ints, first_s: int) -> tuple[Ints, Ints]:
        """The start and the length of the time from one fit to the next. They are `time_bins`, mirrored."""
        widths_s = time_bins(-time_s - 1, -first_s, 16)[1].clip(*_REFIT_S)
        return time_s // widths_s * widths_s, widths_s


@dataclass(frozen=True, eq=False)
class DelaysView:
    """One moment, for any thread to read."""

    fit: DelayFit | None
    volumes: Volumes
    unfitted: tuple[Ints, ...]
    by_stream: tuple[Ints, ...]
    now_s: int

    @cached_property
    def pending(self) -> Pending | None:
        return self.fit.pending(self._unfitted) if self.fit else None

    def exposure(self, streams: Collection[int], start_ms: int, end_ms: int) -> Exposure | None:
        """Of these streams together, for the labels between two times. None if delay makes no difference."""
        if not (self.fit and self.fit.depends_on_outcome):
            return None
        predictions = cumulative(self._volumes_of(streams), self.fit.first_s, self.now_s, self.now_s)
        exposure = self.fit.exposure(predictions.due_between(start_ms / 1000, min(end_ms / 1000, self.now_s)))
        return self.fit.less_corrections(exposure, self._unfitted, start_ms // 1000)

    def exposure_since(self, stream: int, starts_ms: Ints) -> Exposure | None:
        """Where each class has a span of its own. Like spans are rounded to one, which bounds the work."""
        if not (self.fit and self.fit.depends_on_outcome):
            return None
        steps = np.round(4 * np.log2((self.now_s - starts_ms / 1000).clip(1)))
        exposure = np.zeros((3, 3, len(steps)))
        for step in np.unique(steps):
            each = self.exposure([stream], 1000 * round(self.now_s - 2 ** (step / 4)), 1000 * self.now_s)
            exposure[..., steps == step] = np.array(each)[..., steps == step]
        return Exposure(*exposure)

    def trend(self, streams: Collection[int], start_ms: Ints | int, end_ms: int) -> Trend | None:
        """As `exposure`. The start may be by class."""
        if not (self.fit and self.fit.depends_on_outcome and len(volumes := self._volumes_of(streams))):
            return None
        bins = time_bins(volumes.keys, self.now_s, COHORTS_AN_OCTAVE)
        (start_s, widths_s), predictions = sum_by(bins, volumes.counts)
        labels = np.zeros((2, self.fit.classes + 1, len(start_s)))
        for part, stream in product(self.by_stream, streams):
            own = _StreamLabels(
                *part[slice(*_StreamLabels(*part.T).stream.searchsorted([stream, stream + 1]))].T
            )
            cohort = start_s.searchsorted(own.start_s, "right") - 1
            np.add.at(labels, (own.outcome, own.label, cohort), own.counts * (cohort >= 0))
        first_s, end_s = start_s.clip(self.fit.first_s), (start_s + widths_s).clip(None, self.now_s)
        is_kept = first_s >= self.fit.cohorts.start_s[0]  # Older labels have been dropped, unlike volumes.
        history = CohortCounts(first_s, end_s, 1.0 * predictions * is_kept, labels * is_kept)
        return trend_of(history, self.fit, start_ms / 1000, min(end_ms / 1000, self.now_s), self.now_s)

    def _volumes_of(self, streams: Collection[int]) -> Cells:
        return Cells.total(map(self._volumes_now.of_stream, streams))

    @cached_property
    def _volumes_now(self) -> Cells:
        return self.volumes.before(self.now_s, self.now_s)

    @cached_property
    def _unfitted(self) -> Cohorts:
        rows = np.concatenate([np.zeros((0, 1 + len(Cohorts._fields)), np.int64), *self.unfitted])
        return Cohorts(*rows[:, 1:].T)


class _StreamLabels(NamedTuple):
    """The hits and the misses of each stream's cohorts so far, as sparse columns in this order."""

    stream: Ints
    start_s: Ints
    outcome: Ints
    label: Ints
    counts: Ints


def _earliest_s(so_far_s: int | None, times_ms: Ints) -> int | None:
    if not len(times_ms):
        return so_far_s
    earliest_s = int(times_ms.min()) // 1000
    return earliest_s if so_far_s is None else min(earliest_s, so_far_s)
