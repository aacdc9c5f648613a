"""How long each outcome takes to be labelled, and so how much of it a span of time can have seen.

Windows count a pair when its label comes. If misses are labelled later than hits, a new version shows its
hits first, and a retired one shows only its misses. To allow for that:

1. Each outcome's labels per prediction are learned in buckets of delay, from the predictions that are old
   enough to have reached each bucket. That is the actuaries' chain ladder, in its additive form.
2. A stream's *exposure* in a span is the number of its predictions whose label, if they have this outcome,
   is due in that span. A count divided by its exposure is free of the delay.
3. That count is still of older predictions for the slower outcome. See `trend`.

None of this applies until `dependence` shows that delay depends on the outcome. For the time before it
could, see `is_too_early`.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, log2
from typing import NamedTuple

import numpy as np

from monitor.core.columns import Bools, Floats, Ints
from monitor.core.completeness import FALSE_POSITIVE, HIT, MISS, Coverage, Exposure, Pending
from monitor.core.dependence import Dependence
from monitor.core.grouping import Groups, sum_by
from monitor.core.model_settings import ModelSettings
from monitor.core.scores import ratio
from monitor.core.time_bins import Cumulative, Due, time_bins

_PROMPT_S = 60  # Shorter delays are all one bucket. Each later bucket ends √2 times as late as it begins.
COHORTS_AN_OCTAVE, VOLUMES_AN_OCTAVE = 4, 8  # Bins of time merge as they age; see `time_bins`.
_LEAST_REACHED = 0.02  # The share of predictions that must have reached a bucket for it to be fitted.
_FEW_LABELS = 5  # Of an outcome. They tell nothing of its delay.
# Unlabelled predictions may be one slow outcome of a class if they are under this share of all predictions,
# and under so many times the class's own. Any more are taken for partial coverage.
_FEW_UNLABELLED, _MOST_OVERDUE = 0.1, 3
_FEW_CORRECTIONS = 0.02
_ENOUGH_HITS = 30  # Of a class, to tell how slow they are and how many of them come as corrections.
_FEW_PROVISIONAL = 0.1  # If a smaller share of an outcome comes as corrections, first labels count as final.
_LATE_IN_HORIZON = 1 / 6  # After this share of it, no hit can be many times slower than those so far.
LONGEST_BATCH_S = 86_400  # Labels that come in batches are taken to come at least this often.
_Z = 1.645  # For each bound of an exposure.
# The odds at a moment are those of the span of a stream's latest quarter of predictions, within these bounds.
_ODDS_PREDICTIONS = 5, 200
_PAUSE_GAPS = 5  # A stream has paused once it has been silent for so many of its usual gaps.

# The kinds of count in `Cohorts`: an outcome, that outcome plus `RETRACTED`, or one of the last two. All but
# `EVENTS` count observations; see `Batch`.
RETRACTED, PREDICTIONS, EVENTS = 3, 6, 7


class Cohorts(NamedTuple):
    """The run-off triangle, as sparse columns. A cohort is the predictions of one bin of time."""

    start_s: Ints
    kind: Ints
    label: Ints  # A miss has its true class, and the rest their predicted one.
    bucket: Ints
    counts: Ints

    def where(self, keep: Bools) -> "Cohorts":
        return Cohorts._make(column[keep] for column in self)

    def totals(self, classes: int) -> Floats:
        """By kind and class, with one more for the values that are no class."""
        shape = EVENTS + 1, classes + 1
        sums = np.bincount(self.kind * shape[1] + self.label, self.counts, shape[0] * shape[1])
        return sums.reshape(shape).astype(np.float64)


class _Distribution(NamedTuple):
    """Of the delay, by outcome and class."""

    shares: Floats  # By fitted bucket.
    variances: Floats  # Of the shares.
    labels: Floats  # That it rests on.
    spread: Floats  # By fitted bucket, the part of its share that lies evenly across it.


@dataclass(frozen=True, eq=False)
class DelayFit:
    """What the cohorts show as of `fitted_s`. Arrays by class have a last place for all classes together."""

    settings: ModelSettings
    horizon_s: int
    cohorts: Cohorts
    first_s: int
    fitted_s: int
    has_older_pairs: bool  # Of predictions from before `first_s`.

    @property
    def classes(self) -> int:
        return len(self.settings.labels)

    @property
    def is_mature(self) -> bool:
        """No first label can be slower than those that have been seen."""
        return self._age_s > self.horizon_s + 1

    @property
    def depends_on_outcome(self) -> bool:
        if self.has_older_pairs and not self.is_mature:  # Their volume, and so any exposure, is not known.
            return False
        return self._has_defaults or self.dependence.is_shown

    @cached_property
    def dependence(self) -> Dependence:
        return Dependence.of(self.classes, *self.cohorts.where(self.cohorts.kind < RETRACTED))

    @cached_property
    def is_too_early(self) -> bool:
        """Most predictions lack a label, and theirs may yet come.

        The labels so far may then be of any one outcome, and no test could tell.
        """
        if not self._is_young:
            return False
        totals = self._totals if self.lacks_hits else self._oldest
        return _unlabelled(totals).sum() > totals[PREDICTIONS].sum() / 2 and (
            self.lacks_hits or self._get_slower
        )

    @property
    def has_labels(self) -> bool:
        return bool(len(self._buckets))

    @cached_property
    def lacks_hits(self) -> bool:
        """There have been next to none, or most errors are of cohorts that have had none."""
        start_s, kind, _, _, counts = self.cohorts
        has_hits = np.isin(start_s, start_s[kind == HIT])
        with_hits, without = (counts[(kind == MISS) & each].sum() for each in (has_hits, ~has_hits))
        return bool(self._labels[HIT, -1].sum() < _FEW_LABELS or without > with_hits + _FEW_LABELS)

    @cached_property
    def may_be_overdue(self) -> Bools:
        """By outcome and class: its delay is not known, and old predictions may still bring its labels."""
        older = self._older.totals(self.classes)
        # A retraction has the time of the label it takes back, so may be fitted before the new label is.
        older[RETRACTED:PREDICTIONS] = 0
        overdue, predictions = _unlabelled(older).sum(), older[PREDICTIONS]
        most = np.minimum(_FEW_UNLABELLED * predictions.sum(), _MOST_OVERDUE * predictions)
        is_overdue: Bools = (self._labels.sum(axis=2) < _FEW_LABELS) & (overdue > 0) & (overdue < most)
        is_overdue[HIT] |= self._may_have_slower_hits(older)
        is_overdue &= self._is_young
        return is_overdue

    @cached_property
    def has_final_false_positives(self) -> Bools:
        """By class: its hits have had time to come, and few of them were false positives at first."""
        older = self._older.totals(self.classes)
        are_few = older[RETRACTED + FALSE_POSITIVE] <= _FEW_PROVISIONAL * older[HIT]
        are_final: Bools = are_few & self._knows_delay_of_hits
        return are_final

    @property
    def is_settled(self) -> bool:
        """Slower labels than those so far would not change the recall that is being counted."""
        if self.is_too_early or (self.settings.default_truth is not None and not self.is_mature):
            return False
        return not self.depends_on_outcome or self.longest_delay_s < np.inf

    @property
    def tells_coverage(self) -> bool:
        return bool(len(self._older.counts))

    @cached_property
    def coverage(self) -> Coverage | None:
        """Of the older cohorts. None if it is even enough, or `default_truth` will make it so."""
        if self.settings.default_truth is not None or self.settings.multi_label or not self.tells_coverage:
            return None
        start_s, kind, label, _, counts = self._older
        cohort = Groups(start_s).of_rows()
        labelled, predicted = np.zeros((2, cohort.max() + 1, self.classes + 1))
        np.add.at(labelled, (cohort, label), counts * np.isin(kind, [HIT, FALSE_POSITIVE]))
        np.add.at(predicted, (cohort, label), counts * (kind == PREDICTIONS))
        coverage = Coverage.of(labelled, predicted)
        return coverage if self.settings.sampled or coverage.is_thin.any() else None

    @cached_property
    def labelled_share(self) -> Floats:
        """Of the older cohorts' predictions of each class."""
        return 1 - self._unlabelled_share(self._older.totals(self.classes))

    @cached_property
    def event_count(self) -> Floats | None:
        """By predicted class, where it differs so much between them that it must be a sampling weight."""
        means = ratio(self._totals[EVENTS], self._totals[PREDICTIONS])
        return np.fmax(means, 1) if np.fmax.reduce(means) >= 2 * np.fmin.reduce(means) else None

    @cached_property
    def events_a_label(self) -> float:
        """At most."""
        return float(np.fmax.reduce(ratio(self._totals[EVENTS], self._totals[PREDICTIONS]), initial=1))

    @cached_property
    def median_delay_s(self) -> Floats:
        """By outcome and class. NaN where there has been no such label."""
        cumulative = self._cdf
        above = (cumulative >= 0.5).argmax(axis=2, keepdims=True)
        low, high = (np.take_along_axis(cumulative, each, 2) for each in (above - 1, above))
        low_s, high_s = self._edges_s[above - 1], self._edges_s[above]
        median_s = low_s + (high_s - low_s) * ratio(0.5 - low, high - low)
        return np.where(self._labels.any(axis=2), median_s[..., 0], np.nan)

    @cached_property
    def slowest_s(self) -> Floats:
        """By outcome and class, the delay by which nearly all of its labels so far have come."""
        slowest_s: Floats = self._edges_s[(self._cdf >= 0.98).argmax(axis=2)]
        return slowest_s

    @cached_property
    def longest_delay_s(self) -> float:
        """After which every outcome has nearly all its labels. Infinite while that is not known."""
        is_seen = self._labels.any(axis=2)
        return np.inf if (self._tail[is_seen] > 0.1).any() else float(self.slowest_s[is_seen].max(initial=0))

    def pending(self, unfitted: Cohorts) -> Pending | None:
        """The scores that labels still to come could change, although no exposure allows for them."""
        if not self._is_young:
            return None
        totals = self._totals + unfitted.totals(self.classes)
        share = self._unlabelled_share(totals)
        lacks_errors = self._labels[MISS, -1].sum() < _FEW_LABELS and self._get_slower
        is_suspected = not self.depends_on_outcome and self.dependence.is_suspected
        is_suspected &= self._age_s < 4 * self.slowest_s.max()  # Later, the start makes no difference.
        is_open = self.may_be_overdue | self.may_be_overdue[HIT]
        if self.is_too_early or lacks_errors or is_suspected:
            is_open[:] = True
        else:
            share = np.minimum(share, 1 - self.labelled_share)
        # Before the first correction, the only sign of provisional labels is that all have the same value.
        is_a_truth = self._labels[: MISS + 1].sum(axis=(0, 2)) > 0
        may_be_corrected = (
            self._labels[FALSE_POSITIVE].any(axis=1) & ~is_a_truth & (is_a_truth[:-1].sum() == 1)
        )
        may_be_corrected |= self._has_provisional_labels & ~self._knows_delay_of_hits
        share, is_open = np.where(may_be_corrected, 1.0, share), is_open | may_be_corrected
        if not (is_open.any() and share.any()):
            return None
        has_only_errors = self.is_too_early and totals[MISS].sum() > 2 * totals[HIT].sum() + 2
        return Pending(share, is_open, is_biased=self.depends_on_outcome or has_only_errors)

    def exposure(self, due: Due) -> Exposure:
        low, middle, high = _exposure(due(self._delays_s), *self._distribution)
        return Exposure(low / (1 + self._tail), middle, high)

    def less_corrections(self, exposure: Exposure, unfitted: Cohorts, start_s: int) -> Exposure:
        """Some labels that stand now will be corrected, so they count for less."""
        final, error = self._finally_retracted
        if final.max() < _FEW_CORRECTIONS:
            return exposure
        since = self.cohorts.where(self._cohort_ends_s > start_s)
        standing = 1 - _retracted_share(since.totals(self.classes) + unfitted.totals(self.classes))[0]
        excess = [(standing / (1 - (final + z * error).clip(0, 0.99))).clip(1) for z in (-_Z, 0, _Z)]
        return Exposure(*map(np.multiply, exposure, excess))

    def share_by(self, delay_s: Floats) -> Floats:
        """Of each class's hits and misses, the share that has come by these delays, which are by class."""
        place = np.interp(delay_s, self._edges_s, np.arange(len(self._edges_s)))
        bucket = place.astype(np.int64).clip(None, len(self._edges_s) - 2)
        cdf = self._cdf[: MISS + 1].reshape(2, -1)
        index = bucket + len(self._edges_s) * np.arange(self.classes + 1)[:, None]
        low, high = cdf.take(index, axis=1), cdf.take(index + 1, axis=1)
        share: Floats = low + (high - low) * (place - bucket)
        return share

    def share_bounds(self, shortest_s: Ints, longest_s: Ints) -> Floats:
        """Of `share_by` between these delays, wherever in their buckets the labels lie."""
        first, last = (self._edges_s[1:-1].searchsorted(each) for each in (shortest_s, longest_s))
        return np.array([self._cdf[: MISS + 1].take(edge, axis=2) for edge in (first, last + 1)])

    @cached_property
    def misses_a_batch(self) -> Floats:
        """By class, the misses that are labelled from one batch of hits to the next. 0 if hits come steadily.

        Batches show as young cohorts with far fewer hits than their age would give, or far more.
        """
        cohort = Groups(-self.cohorts.start_s)
        start_s, kind, _, _, counts = self.cohorts
        hits, predictions = (cohort.sum(counts * (kind == each)) for each in (HIT, PREDICTIONS))
        ages_s = (self.fitted_s - each[cohort.first_rows] for each in (self._cohort_ends_s, start_s))
        developed = (self._labels / self._reached[self._buckets]).sum(axis=2)
        expected = (
            self.share_bounds(*ages_s)[:, HIT, -1] * predictions * developed[HIT, -1] / predictions.sum()
        )
        # The square root of a count has a standard deviation of a half.
        (least, most), so_far = np.sqrt(expected.cumsum(axis=1)), np.sqrt(hits.cumsum().clip(0))
        if not ((so_far < least / 2 - 1) | (so_far > 1.25 * most + 2)).any():
            return np.zeros(self.classes + 1)
        misses = developed[MISS] / self._age_s * min(self.slowest_s[HIT, -1], LONGEST_BATCH_S)
        return np.where(self.dependence.is_alike, 0.0, misses)

    def lowest_odds(self, predictions: Cumulative, time_s: Ints, label: Ints, is_given: Bools) -> Floats:
        """How many times as complete the hits of a class are as its misses, at least, at each of these times.

        Labels that are slower than any so far are missing from a learned recall too. So they matter only
        where `is_given` says that the odds are for a given one, and only if the misses have none such.
        """
        so_far = np.interp(time_s, *predictions)
        latest = (so_far / 4).clip(*_ODDS_PREDICTIONS)
        first_s, last_s = np.interp([(so_far - latest).clip(0.25), so_far - 0.5], *predictions[::-1])
        span_s, idle_s = last_s - first_s, time_s - last_s
        # Once its predictions pause, the span covers a part of the pause alone. That part grows, so that one
        # burst is not lost between two delays.
        has_paused = idle_s > _PAUSE_GAPS * span_s / latest
        start_s = time_s - np.where(has_paused, idle_s / 4, span_s).clip(_PROMPT_S)
        due = predictions.due_between(start_s[:, None, None], time_s[:, None, None])(self._delays_s)
        low, _, high = _exposure(due, *(each[: MISS + 1, label] for each in self._distribution))
        tail = np.where(is_given & np.isfinite(self._tail[MISS, label]), self._tail[HIT, label], 0)
        return np.where(self.dependence.is_alike[label], 1.0, low[HIT] / high[MISS].clip(1e-9) / (1 + tail))

    @cached_property
    def _edges_s(self) -> Floats:
        return bucket_edges(self.horizon_s)

    @cached_property
    def _totals(self) -> Floats:
        return self.cohorts.totals(self.classes)

    @cached_property
    def _predictions(self) -> Cumulative:
        events = self.cohorts.where(self.cohorts.kind == EVENTS)
        (start_s,), counts = sum_by([events.start_s], events.counts)
        bins = time_bins(start_s, self.fitted_s, COHORTS_AN_OCTAVE)
        return Cumulative.of(*bins, counts, self.first_s, self.fitted_s)

    @cached_property
    def _age_s(self) -> float:
        """The longest delay that the predictions so far can tell of."""
        times_s, totals = self._predictions
        return self.fitted_s - float(np.interp(_LEAST_REACHED * totals[-1], totals, times_s))

    @property
    def _is_young(self) -> bool:
        """Past the first minute, and within the first horizon."""
        return self._age_s > _PROMPT_S and not (self.is_mature or self.has_older_pairs)

    @cached_property
    def _has_defaults(self) -> bool:
        return self.settings.default_truth is not None and self.horizon_s in self._edges_s[self._buckets]

    @cached_property
    def _cohort_ends_s(self) -> Ints:
        return np.add(*time_bins(self.cohorts.start_s, self.fitted_s, COHORTS_AN_OCTAVE))

    @cached_property
    def _older(self) -> Cohorts:
        """The cohorts that have had the horizon, or half of all the time so far, to be labelled in."""
        return self.cohorts.where(self._cohort_ends_s <= self.fitted_s - min(self.horizon_s, self._age_s / 2))

    @cached_property
    def _oldest(self) -> Floats:
        """The totals of the cohorts that began in the first tenth of the time so far."""
        return self.cohorts.where(self.cohorts.start_s <= self.fitted_s - 0.9 * self._age_s).totals(
            self.classes
        )

    @cached_property
    def _finally_retracted(self) -> tuple[Floats, Floats]:
        return _retracted_share(self._older.totals(self.classes))

    @cached_property
    def _reached(self) -> Floats:
        """For each bucket, the share of predictions that have been through it."""
        delays_s = _points_within(self._edges_s[:-1], self._edges_s[1:])[:, 1:-1]
        reached: Floats = np.interp(self.fitted_s - delays_s, *self._predictions).mean(axis=1)
        return reached / float(self._predictions.totals[-1])

    @cached_property
    def _buckets(self) -> Ints:
        """Those that are fitted."""
        used = np.unique(self.cohorts.bucket[self.cohorts.kind < RETRACTED])
        return used[self._reached[used] >= _LEAST_REACHED]

    @cached_property
    def _delays_s(self) -> Floats:
        return _points_within(self._edges_s[self._buckets], self._edges_s[self._buckets + 1])

    @cached_property
    def _labels(self) -> Floats:
        """By outcome, class and fitted bucket."""
        rows = self.cohorts.where(
            (self.cohorts.kind < RETRACTED) & np.isin(self.cohorts.bucket, self._buckets)
        )
        labels = np.zeros((3, self.classes + 1, len(self._buckets)))
        np.add.at(labels, (rows.kind, rows.label, self._buckets.searchsorted(rows.bucket)), rows.counts)
        labels[:, -1] = labels.sum(axis=1)
        return labels.clip(0)

    @cached_property
    def _distribution(self) -> _Distribution:
        labels, reached = self._labels, self._reached[self._buckets]
        # An outcome that a class has not had yet is taken to be like that of all classes, or else like any.
        pooled = np.where(
            labels[:, -1:].any(axis=2, keepdims=True), labels[:, -1:], labels[:, -1:].sum(axis=0)
        )
        developed = np.where(labels.any(axis=2, keepdims=True), labels, pooled) / reached
        ultimate = developed.sum(axis=2, keepdims=True).clip(1e-12)
        shares, variances = developed / ultimate, labels / (reached * ultimate) ** 2
        # A fixed delay may lie anywhere in its bucket. Delays that fill both its neighbours fill it too.
        padded = np.zeros((3, self.classes + 1, len(self._edges_s) + 1))
        padded[..., self._buckets + 1] = shares
        beside = np.sqrt(padded[..., self._buckets] * padded[..., self._buckets + 2])
        spread = (beside / shares.clip(1e-12)).clip(0, 1)
        return _Distribution(shares, variances, labels.sum(axis=2), spread)

    @cached_property
    def _cdf(self) -> Floats:
        """By outcome and class, the share of its labels that have come by each edge of the buckets."""
        shares = np.zeros((3, self.classes + 1, len(self._edges_s)))
        shares[..., self._buckets + 1] = self._distribution.shares
        return shares.cumsum(axis=2)

    @cached_property
    def _tail(self) -> Floats:
        """By outcome and class, the most labels that may be slower than any so far, for each one that is not.

        It is infinite if nothing bounds them.
        """
        shares = self._distribution.shares
        if self.is_mature:
            return np.zeros(shares.shape[:2])
        tail = self._geometric_tail(shares)
        if self.settings.multi_label or self._totals[RETRACTED:PREDICTIONS].any():
            return tail
        # Unless labels get corrected, only unlabelled predictions can bring more, and no greater share of
        # them will take so long than of the oldest.
        share = (_unlabelled(self._oldest) + 1) / (self._oldest[PREDICTIONS] + 1)
        own = np.minimum(share * self._totals[PREDICTIONS], _unlabelled(self._totals))
        most = np.array([own, own.sum() - own, own])
        most[:, -1] = own.sum()
        bound = most / (self._labels / self._reached[self._buckets]).sum(axis=2).clip(1e-9)
        return np.minimum(tail, np.where(bound < 1 / 3, bound, np.inf))

    @cached_property
    def _get_slower(self) -> bool:
        """The labels of all outcomes together show no sign yet of an end to their delays."""
        developed = (self._labels[:, -1] / self._reached[self._buckets]).sum(axis=0)
        return self._age_s < 4 * _PROMPT_S or bool(np.isinf(self._geometric_tail(developed)))

    @cached_property
    def _knows_delay_of_hits(self) -> Bools:
        knows: Bools = (self._labels[HIT].sum(axis=1) >= _ENOUGH_HITS) & np.isfinite(self._tail[HIT])
        return knows

    @cached_property
    def _has_provisional_labels(self) -> Bools:
        """By class: its misses come as corrections, so its false positives may yet be corrected to hits."""
        _, misses, false_positives = self._labels.sum(axis=2)
        are_corrections = self._totals[RETRACTED + HIT].sum() > _FEW_PROVISIONAL * misses
        has: Bools = are_corrections & (misses > 0) & (false_positives > 0)
        return has

    def _may_have_slower_hits(self, older: Floats) -> Bools:
        """By class: its hits are too few to tell their delay, and its old predictions lack a final label.

        If its misses take as long as other labels do, missing labels are taken for partial coverage.
        """
        is_unknown = ~self._knows_delay_of_hits
        if self._age_s > _LATE_IN_HORIZON * self.horizon_s:
            is_unknown = ~self._labels[HIT].any(axis=1)
        slower = self.median_delay_s[MISS] / self.median_delay_s[HIT, -1]
        lacks_labels = (_unlabelled(older) > older[PREDICTIONS] / 2) & ((slower > 2) | (slower < 1 / 2))
        may_have: Bools = is_unknown & (lacks_labels | self._has_provisional_labels)
        return may_have

    def _unlabelled_share(self, totals: Floats) -> Floats:
        """By predicted class. A label set is no prediction of any one class, so then they are pooled."""
        unlabelled, predictions = _unlabelled(totals), totals[PREDICTIONS]
        if self.settings.multi_label:
            unlabelled[:], predictions = unlabelled.sum(), predictions.sum()
        return np.nan_to_num(ratio(unlabelled, predictions))

    def _geometric_tail(self, by_bucket: Floats) -> Floats:
        """If the last doubling of the delay brought well under the one before, it bounds all the rest."""
        octave = np.ceil(np.log2(self._age_s / self._delays_s[:, 1:-1].mean(axis=1)).clip(0.5))
        last, before = (by_bucket[..., octave == each].sum(axis=-1) for each in (1, 2))
        return np.where(last <= 0.7 * before + 1e-4 * by_bucket.sum(axis=-1), last, np.inf)


def _unlabelled(totals: Floats) -> Floats:
    """By predicted class, from `Cohorts.totals`."""
    standing = totals[:RETRACTED] - totals[RETRACTED:PREDICTIONS]
    unlabelled: Floats = (totals[PREDICTIONS] - standing[HIT] - standing[FALSE_POSITIVE]).clip(0)
    return unlabelled


def _retracted_share(totals: Floats) -> tuple[Floats, Floats]:
    """Of the labels in these `Cohorts.totals`, by outcome and class, and its standard error."""
    made = totals[:RETRACTED].clip(1)
    share = (totals[RETRACTED:PREDICTIONS] / made).clip(0, 0.99)
    return share, np.sqrt(share * (1 - share) / made)


def _exposure(due: Floats, shares: Floats, variance: Floats, labels: Floats, spread: Floats) -> Exposure:
    """The last axes of `due` are bucket and `_points_within` it. The rest is a `_Distribution`."""

    def summed(weights: Floats, values: Floats) -> Floats:
        total: Floats = np.einsum("...b,...b", weights, values)
        return total

    def with_error(due: Floats, extreme: Floats) -> tuple[Floats, Floats]:
        """The mean, and how far chance in the fit may have moved it. The last term is for few labels."""
        mean = summed(shares, due)
        spread = summed(variance, due**2) - 2 * mean * summed(variance, due) + mean**2 * variance.sum(axis=-1)
        return mean, _Z * np.sqrt(spread.clip(0)) + np.abs(extreme - mean) / (labels + 1)

    least, even, most = due.min(axis=-1), due[..., 1:-1].mean(axis=-1), due.max(axis=-1)
    floor, ceiling = least.min(axis=-1), most.max(axis=-1)
    least, most = (each + spread * (even - each) for each in (least, most))
    return Exposure(
        np.maximum(np.subtract(*with_error(least, floor)), floor),
        summed(shares, even),
        np.minimum(np.add(*with_error(most, ceiling)), ceiling),
    )


def bucket_edges(horizon_s: int) -> Floats:
    """The horizon has a bucket of its own, for default truths. Corrections may take twice as long."""
    if not horizon_s:
        return np.array([0.0, 1.0])
    steps = np.arange(-max(ceil(2 * log2(horizon_s / _PROMPT_S)) - 1, 0), 3)
    return np.unique([0, horizon_s + 0.001, *(horizon_s * 2 ** (steps / 2))])


def _points_within(low_s: Floats, high_s: Floats) -> Floats:
    """Four delays spread over each bucket, and one beyond each end, as a volume's bin blurs times."""
    inside = low_s[:, None] + (high_s - low_s)[:, None] * np.arange(0.125, 1, 0.25)
    return np.column_stack(
        [low_s * (1 - 1 / VOLUMES_AN_OCTAVE), inside, high_s * (1 + 1 / VOLUMES_AN_OCTAVE)]
    )
