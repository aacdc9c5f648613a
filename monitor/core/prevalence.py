"""Whether a class has become more or less common in a way that looks like a fall in recall.

The hits and the misses that are labelled in one span are of different predictions, if one outcome is slower.
When fraud becomes a third as common, its quick hits fall at once while the old chargebacks still come. When
it becomes four times as common, quick misses rise long before the hits do.

Predictions need no label, so they tell at once: a class's hits are its predictions less its false positives.
"""

from typing import NamedTuple

import numpy as np

from monitor.core.chain_ladder import DelayFit
from monitor.core.columns import Floats
from monitor.core.completeness import FALSE_POSITIVE, HIT, MISS
from monitor.core.time_bins import Cumulative

_USUAL_HITS = 60  # Since the latest rollout. With fewer, a class has no usual rate to have changed from.
_COLLAPSE = 1 / 8  # A class whose hits fall under this share of their usual rate has not just become rarer.


class ClassVolumes(NamedTuple):
    events: Cumulative  # Of all classes.
    predictions: Cumulative
    false_positives: Cumulative  # By the time of the label.


def prevalence_ratio(
    fit: DelayFit, volumes: ClassVolumes, label: int, rollout_s: int, start_s: int, end_s: int
) -> float:
    """How many times as common the class was where the misses of this span come from, as where its hits do.

    It is 1 if that cannot be told, or if the hits have collapsed. Only predictions since `rollout_s` count.
    """
    times_s = np.unique(volumes.events.times_s)
    times_s = times_s[times_s >= rollout_s]
    if len(times_s) < 2:
        return 1.0
    events, hits = np.interp(times_s, *volumes.events), _hits(fit, volumes, label, times_s, end_s)
    if np.interp(start_s, times_s, hits) - hits[0] < _USUAL_HITS:
        return 1.0
    due_hits, due_events = (
        fit.exposure(Cumulative(times_s, each).due_between(start_s, end_s)).middle[: MISS + 1, label]
        for each in (hits, events)
    )
    if not (due_events > 0).all():
        return 1.0
    rates, weights = due_hits / due_events, np.diff(events)
    usual = np.quantile(np.diff(hits) / weights.clip(1), 0.5, weights=weights, method="inverted_cdf")
    return float(rates[MISS] / rates[HIT]) if rates[HIT] > max(_COLLAPSE * usual, 0) else 1.0


def _hits(fit: DelayFit, volumes: ClassVolumes, label: int, times_s: Floats, now_s: int) -> Floats:
    """Of the predictions before each time. False positives not yet due are taken at their mean rate."""
    hits: Floats = np.interp(times_s, *volumes.predictions)
    delay_s, labelled = fit.median_delay_s[FALSE_POSITIVE, label], fit.labelled_share[label]
    if not (fit.has_final_false_positives[label] and labelled > 0 and np.isfinite(delay_s)):
        return hits
    events, events_due = np.interp(times_s, *volumes.events), np.interp(now_s - delay_s, *volumes.events)
    seen = np.interp(times_s + delay_s, *volumes.false_positives)
    to_come = (events - events_due).clip(0) * volumes.false_positives.totals[-1] / max(events_due, 1)
    hits -= (seen + to_come) / labelled
    return hits
