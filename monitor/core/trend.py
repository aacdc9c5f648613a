"""Whether a stream's hits and misses per prediction have moved, where one of them is labelled later.

In one window, the slow labels are of earlier predictions than the quick ones. A score of both together is
right only if nothing changed between the two periods. So each outcome's rate is estimated over each period,
as its cohorts' labels so far divided by their exposure so far: the actuaries' Cape Cod method.
"""

from typing import NamedTuple

import numpy as np

from monitor.core.chain_ladder import (
    COHORTS_AN_OCTAVE,
    EVENTS,
    LONGEST_BATCH_S,
    PREDICTIONS,
    DelayFit,
)
from monitor.core.columns import Floats, Ints
from monitor.core.completeness import HIT, MISS, TREND_Z, Rate, Trend
from monitor.core.scores import ratio
from monitor.core.time_bins import time_bins

_RECENT_HITS = 30  # A class's present prevalence is judged over the time that so many usually take.


class CohortCounts(NamedTuple):
    """Of one stream, by cohort."""

    start_s: Ints
    end_s: Ints
    predictions: Floats
    labels: Floats  # The hits and the misses so far. By outcome, class and cohort.


def trend_of(
    history: CohortCounts, fit: DelayFit, start_s: Floats | float, end_s: float, now_s: int
) -> Trend:
    """For the labels between two times. The start may be by class."""
    predictions, labels = history.predictions, history.labels
    middle_s = (history.start_s + history.end_s) / 2

    def share_by(time_s: Floats | float) -> Floats:
        return fit.share_by(np.reshape(time_s, (-1, 1)) - middle_s)

    def rate_over(period: Floats, exposure: Floats) -> Floats:
        """A period is each cohort's weight in it, by class."""
        return ratio(_summed(period, labels), _summed(period, exposure))

    def with_variance(period: Floats, exposure: Floats) -> Rate:
        variance = ratio(_summed(period**2, labels), _summed(period, exposure) ** 2)
        return Rate(rate_over(period, exposure), fit.events_a_label * variance)

    before = share_by(start_s)
    due = share_by(end_s) - before
    # An outcome with no labels due is the quick one if they have all come, and else the slow one.
    mean_s = ratio(due @ (predictions * middle_s), due @ predictions)
    mean_s = np.where(np.isnan(mean_s), np.where(before[..., -1] > 0.5, np.inf, -np.inf), mean_s)
    is_slow = mean_s < mean_s[::-1]
    earlier, later = np.where(is_slow[HIT, :, None], due, due[::-1])

    # Nothing says where in its bucket a delay lies, so the change is the least that any place gives.
    bounds = fit.share_bounds(now_s - history.end_s, now_s - history.start_s)
    changes = [rate_over(later, each) - rate_over(earlier, each) for each in predictions * bounds]
    change = np.nan_to_num(np.clip(0, np.fmin(*changes), np.fmax(*changes)))
    exposure = predictions * share_by(now_s)
    rate = with_variance(earlier, exposure)
    one, other = (each * ratio(1, _summed(each, exposure))[..., None] for each in (earlier, later))
    # Few labels have a skewed count, so their variance is the greater of that seen and that expected.
    variance = fit.events_a_label * _summed(
        (one - other) ** 2, np.fmax(labels, rate.mean[..., None] * exposure)
    )

    # Batches have all come for a period that is earlier by the slowest delay, or by the longest batch.
    longest_s = min(LONGEST_BATCH_S, (now_s - history.start_s[0]) / 2)
    back_s = fit.slowest_s[: MISS + 1].max(axis=0).clip(None, longest_s)
    due = share_by(end_s - back_s) - share_by(start_s - back_s)
    settled = with_variance(np.where(is_slow[HIT, :, None], due[HIT], due[MISS]), exposure)
    return Trend(is_slow, rate, change, change**2 > TREND_Z**2 * variance, settled, fit.events_a_label)


def prevalence_change(fit: DelayFit, since_s: int) -> Floats:
    """By class, how many times as common it is now as in the cohorts whose misses are being labelled.

    Quick hits tell that. Otherwise the chargebacks from a wave of fraud would be set against the few hits
    after it. Only hits above their usual rate count, since fewer may well mean that recall has fallen.
    Cohorts before `since_s` may be of another version, and are left out.
    """
    start_s, kind, label, _, counts = fit.cohorts.where(fit.cohorts.start_s >= since_s)
    starts_s, cohort = np.unique(start_s, return_inverse=True)
    if not (kind == PREDICTIONS).any():
        return np.ones(fit.classes + 1)
    table = np.zeros((EVENTS + 1, fit.classes + 1, len(starts_s)))
    np.add.at(table, (kind, label, cohort), counts)
    ends_s = np.add(*time_bins(starts_s, fit.fitted_s, COHORTS_AN_OCTAVE))
    history = CohortCounts(starts_s, ends_s, table[PREDICTIONS].sum(axis=0), table[: MISS + 1])
    hits = table[HIT].sum(axis=1)
    span_s = (fit.fitted_s - starts_s[0]) * _RECENT_HITS / hits.clip(_RECENT_HITS)
    trend = trend_of(history, fit, fit.fitted_s - span_s, fit.fitted_s, fit.fitted_s)
    rates, earlier = table[HIT] / history.predictions.clip(1), trend.earlier.mean[HIT]
    usual = np.quantile(rates, 0.5, axis=1, weights=history.predictions, method="inverted_cdf")
    change = ratio(np.maximum(earlier + trend.change[HIT], usual), np.maximum(earlier, usual))
    return np.where(trend.is_slow[MISS] & (hits > 2 * _RECENT_HITS) & (change > 0), change, 1.0)


def _summed(weights: Floats, values: Floats) -> Floats:
    """Over the cohorts."""
    total: Floats = np.einsum("...c,...c", weights, values)
    return total
