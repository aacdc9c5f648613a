"""Whether two proportions differ by more than chance, for many classes at once.

SciPy has these tests, and the test suite holds them equal to it. Importing `scipy.stats` would take longer
than the whole of a comparison.
"""

from math import erfc, sqrt

import numpy as np

from monitor.core.columns import Floats
from monitor.core.scores import ratio, wilson_interval

# Past this, the exact sum has thousands of terms, and the normal curve is as good.
_MAX_EXACT_VARIANCE = 10_000
_TOLERANCE = 1e-15
_MAX_TERM = 1e30


def fisher_p(old_hits: Floats, old_total: Floats, new_hits: Floats, new_total: Floats) -> Floats:
    """Fisher's exact test, as twice the smaller tail. NaN where either side has no examples."""
    table = np.stack([new_hits, old_total - old_hits, old_hits, new_total - new_hits])
    total, hits = old_total + new_total, old_hits + new_hits
    variance = ratio(old_total * new_total * hits * (total - hits), total * total * (total - 1))
    is_tested = (old_total > 0) & (new_total > 0)
    exact, large = is_tested & (variance <= _MAX_EXACT_VARIANCE), variance > _MAX_EXACT_VARIANCE

    p = np.full(len(total), np.nan)
    fewer, more = _tail(*table[:, exact]), _tail(*table[[2, 3, 0, 1]][:, exact])
    p[exact] = 2 * (1 + np.minimum(fewer, more)) / (1 + fewer + more)
    z = (np.abs(new_hits - ratio(new_total * hits, total))[large] - 0.5) / np.sqrt(variance[large])
    p[large] = [erfc(score / sqrt(2)) for score in z.tolist()]
    return p.clip(max=1)


def _tail(a: Floats, d: Floats, b: Floats, c: Floats) -> Floats:
    """The chance of all tables with the same margins and a smaller diagonal (a, d), over that of this one."""
    tail, term = np.zeros(len(a)), np.ones(len(a))
    rows, step = np.arange(len(a)), 0
    while len(rows):
        term *= (a[rows] - step) * (d[rows] - step) / ((b[rows] + step + 1) * (c[rows] + step + 1))
        tail[rows] += term
        goes_on = (term > _TOLERANCE * tail[rows]) & (term < _MAX_TERM)
        rows, term, step = rows[goes_on], term[goes_on], step + 1
    return tail


def holm(p: Floats) -> Floats:
    """p-values corrected for their number. A NaN is no test, and stays NaN.

    >>> holm(np.array([0.01, np.nan, 0.04, 0.03])).round(2).tolist()
    [0.03, nan, 0.06, 0.06]
    """
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    corrected = p.copy()
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1)


def change_interval(
    old_hits: Floats, old_total: Floats, new_hits: Floats, new_total: Floats
) -> tuple[Floats, Floats]:
    """Newcombe's 95% interval for the new proportion less the old."""
    old, new = ratio(old_hits, old_total), ratio(new_hits, new_total)
    old_lower, old_upper = wilson_interval(old_hits, old_total)
    new_lower, new_upper = wilson_interval(new_hits, new_total)
    return (
        new - old - np.hypot(new - new_lower, old_upper - old),
        new - old + np.hypot(new_upper - new, old - old_lower),
    )
