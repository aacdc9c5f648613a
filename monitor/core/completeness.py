"""Estimates from a confusion matrix whose cells have been seen to different degrees.

The counts stay exact. Each is weighed by one over its completeness, for one or both of two reasons:

- *Delay.* Labels of one outcome take longer than those of another; see `chain_ladder`.
- *Sampling.* Under `sampled`, each predicted class has its own share of labels (Begg and Greenes, 1983).

Intervals rest on the real number of labels. They also cover every label that unlabelled events could have,
where those are no random sample, and any trend that the slow labels cannot show yet. A score that is too
uncertain is withheld.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from math import isnan, nan
from typing import NamedTuple

import numpy as np

from monitor.core.cells import Cells, cell_keys
from monitor.core.columns import Bools, Floats, Ints
from monitor.core.counts import Counts
from monitor.core.labels import NOTHING
from monitor.core.scores import F1, PRECISION, AbsentPolicy, Average, Costs, Scores, ratio, wilson_interval

HIT, MISS, FALSE_POSITIVE = range(3)

# A class is thinly labelled when another's coverage is this many times its own, beyond all chance.
_UNEVEN, _UNEVEN_Z = 3, 4.0

# A score is withheld if its range, beside that of chance, is over
_MOST_BIAS = 0.05  # this, from missing labels, from a significant trend, or from an exposure with no bound;
_MOST_DELAY_RANGE = 0.2  # or this, from the uncertainty of the exposures.
_UNBOUNDED = 1_000  # The ratio of two exposures that counts as no bound.
# It is also withheld if one exposure may be twice the other, and its interval is wider than 0.5.
_UNEQUAL, _WIDEST_UNEQUAL = 2, 0.5

TREND_Z = 3  # Of a significant change.
_MOST_WITHHELD = 0.02  # An average is withheld if withheld classes have more of its weight.
_NEGLIGIBLE = 0.03  # A smaller difference in exposure leaves a score as counted.
_RETIRED = 0.25  # A stream has stopped if its quick labels have under this share of the slow ones' exposure.


class Exposure(NamedTuple):
    """In proportion to how complete each count is. By outcome and class, with one more for other values."""

    low: Floats
    middle: Floats
    high: Floats


class Rate(NamedTuple):
    """Labels per prediction. NaN for a period with no predictions."""

    mean: Floats
    variance: Floats


class Trend(NamedTuple):
    """In one span, slow labels are of earlier predictions than quick ones. By hit or miss, and class."""

    is_slow: Bools
    earlier: Rate
    change: Floats  # In that rate, by the later period.
    is_significant: Bools
    settled: Rate  # Of a period so much earlier that no batch of its labels is still awaited.
    events_a_label: float


class Pending(NamedTuple):
    """Labels that have not come yet, while it is not known whether they are like those that have."""

    share: Floats  # Of the predictions of each class.
    is_open: Bools  # By outcome and class: they may be mostly of that outcome.
    is_biased: bool  # They are known not to be like the others.


class Coverage(NamedTuple):
    """By predicted class, with one more for the values that are no class."""

    share: Floats  # Of its predictions, those that get a label.
    best: float  # The share of the class that is most surely well covered.
    worst: float  # And of the one that is most surely not, among those with labels.
    is_thin: Bools

    @staticmethod
    def of(labelled: Floats, predicted: Floats) -> "Coverage":
        """Rows are strata, such as versions. A class is compared only with the others of the same stratum."""
        relative = ratio(labelled.sum(axis=1), predicted.sum(axis=1)) * ratio(predicted.sum(), labelled.sum())
        labelled, predicted = labelled.sum(axis=0), np.nan_to_num(relative) @ predicted
        seen = np.minimum(labelled, predicted)
        share = np.where(predicted > 0, seen / predicted.clip(1e-9), np.nan)
        # Among a thousand classes, some rare one has a label or two by luck.
        at_least = np.nan_to_num(wilson_interval((seen - 2).clip(0), predicted, _UNEVEN_Z)[0])
        at_most = wilson_interval(seen, predicted, _UNEVEN_Z)[1]
        best, worst = share[at_least.argmax()], share[np.where(seen > 0, at_most, np.inf).argmin()]
        return Coverage(share, float(best), float(worst), _UNEVEN * at_most < at_least.max())

    @property
    def predictions_a_label(self) -> Floats:
        """0 for a class with no label. No rare class has more than `worst` gives, which chance could do."""
        return np.where(self.share > 0, ratio(1, np.maximum(self.share, self.worst)), 0.0)


@dataclass(frozen=True)
class Completeness:
    """What is known of how some counts were labelled."""

    exposure: Exposure | None = None
    trend: Trend | None = None
    pending: Pending | None = None
    is_one_of_several: bool = False  # Of the model's streams, so it may have been retired.
    sampled: bool = False
    uneven: Coverage | None = None  # Very uneven, with no setting that explains it.
    awaits_default: bool = False  # No prediction is yet old enough for `default_truth`.
    event_count: Floats | None = None  # By predicted class, the events that one label stands for.

    def scores(self, counts: Counts, absent: AbsentPolicy, beta: float) -> Scores:
        """Those of the counts as they are, unless there is something to allow for."""
        is_weighed = self.exposure or self.sampled or self.event_count is not None
        if (
            is_weighed
            or self.pending
            or self.uneven
            or self.awaits_default
            or counts.has_errors_without_truth
        ):
            return ReweightedScores(counts, absent, beta, reweighted=ReweightedCounts(counts, self))
        return Scores(counts, absent, beta)


class ScoreInterval(NamedTuple):
    """Of one score, by class."""

    lower: Floats
    upper: Floats
    lacks_labels: Bools  # Withheld, as too many events have no label and may get none.
    is_early: Bools  # Withheld, as too many labels are still to come.

    @property
    def is_withheld(self) -> Bools:
        return self.lacks_labels | self.is_early


class _Sum(NamedTuple):
    """Of weighed labels, by class."""

    total: Floats
    variance: Floats
    heaviest: Floats  # The most that one more label could weigh.


class ReweightedCounts:
    """The counts that complete labels would have given, in proportion.

    With `groups`, which has the group of each class, it is by group.
    """

    def __init__(self, counts: Counts, completeness: Completeness, groups: Ints | None = None) -> None:
        self._counts, self._completeness, classes = counts, completeness, len(counts.labels)
        self._group = np.arange(classes + 1) if groups is None else np.append(groups, groups.max() + 1)
        cells = counts.scored_cells
        self._truth, self._prediction = (
            np.minimum(cells.truth, classes),
            np.minimum(cells.prediction, classes),
        )
        self._n = cells.counts.astype(np.float64)
        self._has_no_truth = (cells.truth == NOTHING) & (not counts.multi_label)
        self._labelled = self._by_column(self._n)
        self._predicted = np.append(counts.predicted, counts.predictions - counts.predicted.sum()).clip(0)

        low, middle, high = completeness.exposure or [np.ones((3, classes + 1))] * 3
        # Where nothing was due, the bounds must still lie far apart.
        low, middle, high = low.clip(1e-9), middle.clip(1e-6), high.clip(1e-3)
        middle = np.where(np.abs(middle / middle[HIT] - 1) < _NEGLIGIBLE, middle[HIT], middle)
        self._weights = self._weights_at(middle)
        self._exposure = middle
        is_hit = np.arange(3)[:, None] == HIT
        self._middle, self._worst, self._best = (
            self._sums(weights)
            for weights in (
                self._weights,
                self._weights_at(np.where(is_hit, high, low)),
                self._weights_at(np.where(is_hit, low, high)),
            )
        )
        self._is_replaced = np.zeros((2, classes + 1), np.bool_)  # By hit or miss, and class.
        may_be_retired = completeness.is_one_of_several and groups is None and not completeness.sampled
        if (trend := completeness.trend) and may_be_retired:
            low, high = self._use_earlier_labels(trend, low, high)
        self._exposure_ratio = np.maximum(high[HIT] / low, high / low[HIT])  # At most, either way round.
        self.tp, self.fn, self.fp = (each.total for each in self._middle)

    @cached_property
    def cell_counts(self) -> Floats:
        """Of `Counts.scored_cells`."""
        return self._n * self._cell_weights(self._weights)[0]

    @cached_property
    def recall(self) -> ScoreInterval:
        return self._interval(MISS)

    @property
    def may_lack_labels(self) -> Bools:
        """The classes whose recall is left open by events without a truth, or would be if it had examples."""
        more_misses, _ = self._more_errors_and_hits(MISS, self._missing)
        return self.recall.lacks_labels | (more_misses > _MOST_BIAS * (self.tp + self.fn))

    @cached_property
    def precision(self) -> ScoreInterval:
        return self._interval(FALSE_POSITIVE)

    @property
    def is_retired(self) -> bool:
        """Some counts are from before the span, so `cell_counts` do not add up to them."""
        return bool(self._is_replaced.any())

    def counts_of(self, cells: Cells) -> Floats:
        """`cell_counts`, added up into these cells of the groups."""
        own, classes = self._counts.scored_cells, len(self._counts.labels)
        truth, prediction = (
            np.where(side < classes, self._group[side.clip(max=classes)], side)
            for side in (own.truth, own.prediction)
        )
        place = cell_keys(0, cells.truth, cells.prediction).searchsorted(cell_keys(0, truth, prediction))
        return _float_totals(place, self.cell_counts, len(cells))

    def regrouped(self, groups: Ints) -> "ReweightedCounts":
        return ReweightedCounts(self._counts, self._completeness, groups)

    @property
    def mean_weights(self) -> tuple[Floats, Floats]:
        """Of a hit and of a miss, by class."""
        hit, miss = (
            np.where(counted > 0, ratio(each.total, counted), each.heaviest)
            for each, counted in zip(self._middle, (self._counts.tp, self._counts.fn), strict=False)
        )
        return hit, miss

    def _interval(self, error: int) -> ScoreInterval:
        """Of the share of hits among hits and these errors."""
        hits, errors = self._middle[HIT].total, self._middle[error].total
        worst, best = (self._worst[HIT], self._worst[error]), (self._best[HIT], self._best[error])

        def bounds(missing: Floats) -> Floats:
            more_errors, more_hits = self._more_errors_and_hits(error, missing)
            return np.array([_lower_bound(*worst, more_errors), 1 - _lower_bound(*best[::-1], more_hits)])

        def is_left_open(missing: Floats) -> Bools:
            more_errors, more_hits = self._more_errors_and_hits(error, missing)
            most = ratio(hits + more_hits, hits + more_hits + errors)
            return (most - ratio(hits, hits + errors + more_errors) > _MOST_BIAS) & (hits + errors > 0)

        interval, lacks_labels = bounds(self._missing), is_left_open(self._missing)
        is_unequal, is_unbounded = (
            self._any_in_group(self._exposure_ratio[error] > each) for each in (_UNEQUAL, _UNBOUNDED)
        )
        at_worst, at_best = (ratio(one.total, one.total + other.total) for one, other in (worst, best))
        is_early = at_best - at_worst > np.where(is_unbounded, _MOST_BIAS, _MOST_DELAY_RANGE)
        is_early |= is_unequal & (interval[1] - interval[0] > _WIDEST_UNEQUAL) & (hits + errors > 0)

        if pending := self._completeness.pending:
            is_open, share = self._any_in_group(pending.is_open[error]), pending.share.clip(None, 0.999)
            to_come = np.maximum(self._predicted, self._labelled / (1 - share)) * share * self._weights[HIT]
            missing = np.maximum(to_come, self._missing)
            interval = np.where(is_open, bounds(missing), interval)
            is_early |= is_open & is_left_open(missing) & pending.is_biased
        if trend := self._completeness.trend:
            totals, is_significant = map(np.array, zip(*self._alternatives(trend), strict=True))
            scores = ratio(totals[:, HIT], totals[:, HIT] + totals[:, error])
            counted = ratio(hits, hits + errors)
            shifts = np.nan_to_num(scores - counted)
            # An interval is wider in the middle than near 0 or 1, so it is also moved in log odds.
            odds = ratio(scores * (1 - counted), counted * (1 - scores))
            odds, ends = np.where(odds > 0, odds, 1), interval[:, None]
            moved = np.concatenate([ends, ends + shifts, ends * odds / (ends * odds + 1 - ends)], axis=1)
            interval = np.array([moved[0].min(axis=0), moved[1].max(axis=0)])
            is_early |= (is_significant & (np.abs(shifts) > _MOST_BIAS)).any(axis=0)
        if self._completeness.awaits_default:
            lacks_labels, is_early = np.zeros_like(is_early), is_early | lacks_labels
        lower, upper = np.where(hits + errors > 0, interval.clip(0, 1), np.nan)
        return ScoreInterval(lower, upper, lacks_labels, is_early & ~lacks_labels)

    def _alternatives(self, trend: Trend) -> Iterator[tuple[Floats, Bools]]:
        """What the totals by outcome may be in the quick labels' period, each with whether it is significant.

        Fewer hits may mean a lower recall, or a rarer class. Only the slow labels can tell which.
        """
        weights = self._weights[: MISS + 1]
        # Under `sampled`, a label stands for several predictions.
        scale = weights * self._exposure[: MISS + 1]
        rate, change, settled = scale * [trend.earlier.mean, trend.change, trend.settled.mean]
        by_cell = self.cell_counts * [~self._counts.is_error, self._counts.is_error]
        counted = np.array([_float_totals(self._truth, each, len(self._group)) for each in by_cell])
        variance = (
            trend.settled.variance * scale**2 + np.fmax(counted, settled) * weights * trend.events_a_label
        )
        z = np.abs(ratio(settled - counted, np.sqrt(variance)))
        z[z[::-1] > 2] = 0  # If the quick labels differ too, it is the stream that has changed.

        # Changes to the slow outcome. Reversed rows are those of the other one, which is quick.
        own, quick = trend.is_significant, trend.is_significant[::-1]
        at_same_prevalence = -change[::-1], quick
        at_same_recall = rate * ratio(change, rate)[::-1] * quick, quick
        as_its_first_labels_show = change * own, own
        without_batches = (settled - counted) * (z > TREND_Z / 2), z > TREND_Z

        share_of_row = np.nan_to_num(ratio(by_cell[MISS], counted[MISS, self._truth]))
        is_slow = trend.is_slow & ~self._is_replaced.any(axis=0)
        for changes, is_significant in (
            at_same_prevalence,
            at_same_recall,
            as_its_first_labels_show,
            without_batches,
        ):
            hit, miss = np.nan_to_num(changes) * is_slow
            by_outcome = hit, miss, self._by_column(share_of_row * miss[self._truth])
            totals = np.array([self.tp, self.fn, self.fp]) + list(map(self._by_group, by_outcome))
            yield totals.clip(0), self._any_in_group(np.logical_or(*is_significant & is_slow))

    def _use_earlier_labels(self, trend: Trend, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """A retired stream has only slow labels left. It is scored with the same cohorts' quick ones.

        Gives the bounds of the exposure, as they then are.
        """
        own = self._exposure[: MISS + 1]
        self._is_replaced = trend.is_slow[::-1] & (own < _RETIRED * own[::-1]) & (trend.earlier.mean > 0)
        mean, variance = trend.earlier
        earlier = np.array([mean, variance, ratio(variance, mean)])[..., :-1]
        for sums in self._middle, self._worst, self._best:
            for outcome in HIT, MISS:
                sums[outcome] = _Sum(
                    *np.where(self._is_replaced[outcome, :-1], earlier[:, outcome], sums[outcome])
                )
        low, high = low.copy(), high.copy()
        for each in low, high:
            each[: MISS + 1] = np.where(self._is_replaced, own[::-1], each[: MISS + 1])
        return low, high

    def _more_errors_and_hits(self, error: int, missing: Floats) -> tuple[Floats, Floats]:
        """At most, by class. `missing` is as `_missing`."""
        own = self._by_group(missing)
        if error == FALSE_POSITIVE:
            return own, own
        # An event without a truth may be a miss of any class but the one that was predicted.
        unknown = missing + self._by_column(self._n * self._has_no_truth) * self._weights[FALSE_POSITIVE]
        return unknown.sum() - self._by_group(unknown), own

    @cached_property
    def _missing(self) -> Floats:
        """By predicted class, the weight of the events that may be anything."""
        completeness, labelled, predicted = self._completeness, self._labelled, self._predicted
        if completeness.sampled:
            if predicted.sum() < labelled.sum() / 2:  # Late labels of a version that no longer serves.
                return np.full(len(labelled), 1e3 * labelled.sum())
            return np.where(labelled > 0, 0.0, predicted)
        if completeness.awaits_default:
            events = self._counts.predictions - self._counts.events
            missing = np.full(len(labelled), events) if self._counts.multi_label else predicted - labelled
        elif uneven := completeness.uneven:
            in_proportion = np.nan_to_num(labelled * ratio(uneven.best, uneven.share))
            missing = (np.maximum(predicted * uneven.best, in_proportion) - labelled) * uneven.is_thin
        else:
            return np.zeros(len(labelled))
        return missing.clip(0) * self._weights[HIT]  # type: ignore[no-any-return]

    def _weights_at(self, exposure: Floats) -> Floats:
        """By outcome and class. Under `sampled`, each column is scaled to the predictions of its class."""
        weights = 1 / exposure
        if self._completeness.sampled:
            column = self._by_column(self._n * self._cell_weights(weights)[1])
            weights = np.where(
                column > 0, weights * ratio(np.maximum(self._predicted, self._labelled), column), 1.0
            )
            weights[MISS] = largest_of_others(weights[FALSE_POSITIVE])
        return weights

    def _cell_weights(self, weights: Floats) -> tuple[Floats, Floats]:
        """In its row, and in its column."""
        is_error = self._counts.is_error
        in_column = weights[np.where(is_error, FALSE_POSITIVE, HIT), self._prediction]
        if self._completeness.sampled:
            return in_column, in_column
        return np.where(is_error & ~self._has_no_truth, weights[MISS, self._truth], in_column), in_column

    def _sums(self, weights: Floats) -> list[_Sum]:
        """By outcome."""
        size, event_count = int(self._group[-1]), self._completeness.event_count
        if event_count is None:
            event_count = np.ones(len(self._group))
        truth, prediction = self._group[self._truth], self._group[self._prediction]
        in_row, in_column = self._cell_weights(weights)
        one_label = weights * [event_count, largest_of_others(event_count), event_count]

        def of(outcome: int, group: Ints, weight: Floats) -> _Sum:
            total, variance = self._n * weight, self._n * weight**2 * event_count[self._prediction]
            heaviest = np.zeros(size + 1)
            np.maximum.at(heaviest, self._group, one_label[outcome])
            total, variance = (_float_totals(group, each, size + 1)[:size] for each in (total, variance))
            return _Sum(total, variance, heaviest[:size])

        is_hit = truth == prediction
        return [
            of(HIT, truth, in_row * is_hit),
            of(MISS, truth, in_row * ~is_hit),
            of(FALSE_POSITIVE, prediction, in_column * ~is_hit),
        ]

    def _by_column(self, values: Floats) -> Floats:
        return _float_totals(self._prediction, values, len(self._group))

    def _by_group(self, values: Floats) -> Floats:
        return _float_totals(self._group, values, 0)[:-1]

    def _any_in_group(self, flags: Bools) -> Bools:
        return self._by_group(flags.astype(np.float64)) > 0


@dataclass(frozen=True, eq=False)
class ReweightedScores(Scores):
    """`counts` are still the exact ones. A score that is withheld is NaN, and keeps its interval."""

    reweighted: ReweightedCounts = field(kw_only=True)

    @cached_property
    def recall_interval(self) -> tuple[Floats, Floats]:
        return self.reweighted.recall[:2]

    @cached_property
    def precision_interval(self) -> tuple[Floats, Floats]:
        return self.reweighted.precision[:2]

    @property
    def recall_lacks_labels(self) -> Bools:
        return self.reweighted.recall.lacks_labels

    @property
    def recall_is_early(self) -> Bools:
        return self.reweighted.recall.is_early

    @property
    def miss_weight(self) -> Floats:
        return ratio(*self.reweighted.mean_weights[::-1])

    @property
    def micro(self) -> Average:
        return self._unless_withheld(super().micro, self._sizes)

    @property
    def accuracy(self) -> float:
        if self.counts.multi_label:
            return self._unweighted(super().accuracy)
        return self._mean(~self.counts.is_error)

    @property
    def samples_f1(self) -> float:
        return self._unweighted(super().samples_f1)

    def cost_per_event(self, costs: Costs) -> float:
        if self.counts.multi_label:
            return self._unweighted(super().cost_per_event(costs))
        return self._mean(self._cell_costs(costs)) if not self._withheld[F1].any() else nan

    def rolled_up(self, groups: Mapping[str, Sequence[str]]) -> Scores:
        counts = self.counts.rolled_up(groups)
        place = {name: index for index, name in enumerate(counts.labels)}
        place |= {label: place[group] for group, members in groups.items() for label in members}
        reweighted = self.reweighted.regrouped(np.array([place[label] for label in self.counts.labels]))
        return replace(self, counts=counts, reweighted=reweighted)

    @property
    def _outcomes(self) -> tuple[Floats, Floats, Floats]:
        return self.reweighted.tp, self.reweighted.fp, self.reweighted.fn

    def _shown(self, score: int) -> Floats:
        return np.where(self._withheld[score], np.nan, self._by_class[score])

    @cached_property
    def _withheld(self) -> Bools:
        """A row for each field of `Average`."""
        precision, recall = self.reweighted.precision.is_withheld, self.reweighted.recall.is_withheld
        return np.array([precision, recall, precision | recall, precision | recall])

    @property
    def _sizes(self) -> Floats:
        """Each class's part in a figure of all events."""
        sizes: Floats = self.counts.support + self.counts.fp + self.counts.predicted + 0.0
        return sizes

    def _unweighted(self, figure: float) -> float:
        """Whole label sets have no weights, so a figure of them is withheld unless weights change little."""
        return figure if abs(Scores(self.counts).micro.f1 - self.micro.f1) < _MOST_WITHHELD else nan

    def _mean(self, of_cells: Floats | Bools) -> float:
        if self.reweighted.is_retired or (isnan(self.micro.precision) and self._withheld[PRECISION].any()):
            return nan
        counts = self.reweighted.counts_of(self.counts.scored_cells)
        return float(ratio(counts @ of_cells, counts.sum()))

    def _average(self, weights: Floats) -> Average:
        return self._unless_withheld(super()._average(weights), weights)

    def _unless_withheld(self, average: Average, weights: Floats) -> Average:
        is_withheld = self._withheld @ weights > _MOST_WITHHELD * weights.sum()
        return Average(*np.where(is_withheld, np.nan, astuple(average)).tolist())


def _lower_bound(one: _Sum, other: _Sum, more_others: Floats) -> Floats:
    """Of `one / (one + other)`, at 95%: Wilson's, on the effective number of labels of each (Kish, 1965).

    Where their weights differ, half a label is moved to the other, or one heavy label would seem too sure.
    """
    moved = 0.5 * (one.heaviest != other.heaviest)
    more = more_others + moved * other.heaviest
    total, variance = other.total + more, other.variance + more * other.heaviest
    own_unit, other_unit = (
        ratio(one.variance, one.total),
        np.where(total > 0, ratio(variance, total), other.heaviest),
    )
    labels = np.nan_to_num(one.total / own_unit - moved).clip(0)
    share = wilson_interval(labels, labels + total / other_unit)[0]
    return np.where(labels > 0, ratio(share * own_unit, share * own_unit + (1 - share) * other_unit), 0.0)


def _float_totals(index: Ints, values: Floats, size: int) -> Floats:
    return np.asarray(np.bincount(index, values, size), np.float64)


def largest_of_others(values: Floats) -> Floats:
    second, first = np.partition(values, -2)[-2:]
    largest: Floats = np.where(values == first, second, first)
    return largest
