"""How well each class is watched: what its test could detect, and how soon, at present traffic (rule 48)."""

from collections.abc import Sequence
from math import ceil, inf, log, nan

import numpy as np

from monitor.core.columns import Bools
from monitor.detector import rules
from monitor.detector.alerts import ClassWatch
from monitor.detector.cusum import Cusums, cusums, set_bars, set_records
from monitor.detector.recall import RecallTest
from monitor.detector.steps import LONG_AGO

Outlook = tuple[float, ...]


def class_watch(outlooks: Sequence[Outlook], is_watched: Bools, wait_s: int) -> ClassWatch:
    """`wait_s` is how long pages still wait for a session of labels."""
    last_s, is_learning, baseline, gap_s, smallest_drop, delay_s, chance_delay_s = np.array(outlooks).T
    is_too_rare = is_watched & ~(chance_delay_s < rules.SLOWEST_S)
    is_slowed = delay_s >= np.minimum(rules.SLOWEST_S, rules.MOST_SLOWDOWN * chance_delay_s)
    return ClassWatch(
        is_watched=is_watched,
        is_learning=is_watched & (is_learning > 0),
        baseline=baseline,
        collapse_delay_s=np.where(np.isfinite(delay_s), np.maximum(delay_s, wait_s), np.nan),
        smallest_drop=smallest_drop,
        last_seen_s=np.where(last_s > LONG_AGO, last_s, np.nan),
        usual_gap_s=gap_s,
        is_too_rare=is_too_rare,
        is_too_noisy=is_watched & ~is_too_rare & is_slowed,
    )


def outlook(test: RecallTest) -> Outlook:
    """The columns of `class_watch`. Pending steps count, as they will by the next miss."""
    baseline, target = test.baseline, test.target
    recent, pending = baseline.recent, baseline.pending
    learned = baseline.trailing if test.level else baseline.trailing + pending
    recall = (target.given or learned).recall
    known = test.last_s, not target.given and test.lasting.is_learning(test.last_s), recall
    if (steps := recent.steps + pending.steps) <= 1:
        return *known, nan, nan, nan, nan
    misses, gap_s = (recent.examples + pending.examples) / steps, baseline.gap_s
    chance_bar = target.chance_bar(gap_s)
    lowest_bar = chance_bar * test.thin_history_factor(learned)

    def seconds(tests: Cusums, bars: list[float]) -> float:
        """Until a collapse takes one of these tests to its bar."""
        gains = zip((min(misses * each.per_miss, rules.STEP_NATS) for each in tests), bars, strict=False)
        return gap_s * min((ceil(bar / gain) for gain, bar in gains if gain > 0), default=inf)

    falls = cusums(rules.FALLS, max(target.page_null(learned), test.lowest_null))
    set_records(falls, [each.record for each in test.falls])
    set_bars(falls, lowest_bar, test.record_weight)
    minimum_s = seconds(test.minimum, [chance_bar + log(len(rules.MINIMUM_FALLS))])
    fixed = learned if test.lasting.is_learning(test.last_s) else test.lasting.fixed
    mildest = cusums(rules.LASTING_FALLS[-1:], target.null(fixed)) + falls + test.minimum
    return (
        *known,
        gap_s,
        max(recall - max(each.break_even for each in mildest), 0),
        min(seconds(falls, [each.bar for each in falls]), minimum_s),
        min(seconds(falls, [lowest_bar]), minimum_s),
    )
