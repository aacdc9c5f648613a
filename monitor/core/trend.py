"""Whether a stream's hits and misses per prediction have moved, where one of them is labelled later.

In one window, the slow labels are of earlier predictions than the quick ones. A score of both together is
right only if nothing changed between the two periods. So each outcome's rate is estimated over each period,
as its cohorts' labels so far divided by their exposure so far: the actuaries' Cape Cod method.
"""

from typing import NamedTuple

import numpy as np

from monitor.core.chain_ladder import DelayFit
from monitor.core.columns import Floats, Ints
from monitor.core.completeness import HIT, MISS, TREND_Z, Rate, Trend
from monitor.core.scores import ratio

_LONGEST_BATCH_S = 86_400


class History(NamedTuple):
    """Of one stream, by cohort."""

    start_s: Ints
    end_s: Ints
    predictions: Floats
    labels: Floats  # The hits and the misses so far. By outcome, class and cohort.


def trend_of(history: History, fit: DelayFit, start_s: Floats | float, end_s: float, now_s: int) -> Trend:
    """For the labels between two times. The start may be by class."""
    predictions, labels = history.predictions, history.labels
    middle_s = (history.start_s + history.end_s) / 2

    def share_by(time_s: Floats | float) -> Floats:
        return fit.share_by(np.reshape(time_s, (-1, 1)) - middle_s)

    def weights_of(period: Floats, exposure: Floats) -> Floats:
        """Times the labels, they add up to the rate. A period is each cohort's part in it."""
        return np.nan_to_num(ratio(period, (period * exposure).sum(axis=2, keepdims=True)))

    def rate_of(weights: Floats) -> Rate:
        mean = np.where(weights.any(axis=2), (weights * labels).sum(axis=2), np.nan)
        return Rate(mean, fit.events_a_label * (weights**2 * labels).sum(axis=2))

    before = share_by(start_s)
    due = share_by(end_s) - before
    # An outcome with no labels due is the quick one if they have all come, and else the slow one.
    mean_s = ratio(due @ (predictions * middle_s), due @ predictions)
    mean_s = np.where(np.isnan(mean_s), np.where(before[..., -1] > 0.5, np.inf, -np.inf), mean_s)
    is_slow = mean_s < mean_s[::-1]
    earlier, later = np.where(is_slow[HIT, :, None], due, due[::-1])

    # Nothing says where in its bucket a delay lies, so the change is the least that any place gives.
    least, most = (
        rate_of(weights_of(later, predictions * each)).mean
        - rate_of(weights_of(earlier, predictions * each)).mean
        for each in fit.share_bounds(now_s - history.end_s, now_s - history.start_s)
    )
    change = np.nan_to_num(np.clip(0, np.fmin(least, most), np.fmax(least, most)))
    exposure = predictions * share_by(now_s)
    rate = rate_of(weights := weights_of(earlier, exposure))
    # Few labels have a skewed count, so their variance is the greater of that expected and that seen.
    variances = fit.events_a_label * np.fmax(labels, rate.mean[..., None] * exposure)
    variance = ((weights_of(later, exposure) - weights) ** 2 * variances).sum(axis=2)

    longest_s = min(_LONGEST_BATCH_S, (now_s - history.start_s[0]) / 2)
    back_s = fit.slowest_s[: MISS + 1].max(axis=0).clip(None, longest_s)
    due = share_by(end_s - back_s) - share_by(start_s - back_s)
    settled = rate_of(weights_of(np.where(is_slow[HIT, :, None], due[HIT], due[MISS]), exposure))
    return Trend(is_slow, rate, change, change**2 > TREND_Z**2 * variance, settled, fit.events_a_label)
