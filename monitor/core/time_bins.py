"""Counts of predictions in bins of time that widen with age, so that a long history stays small."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from monitor.core.columns import Floats, Ints

Due = Callable[[Floats], Floats]  # For each delay, the predictions whose labels it would bring in some span.


def time_bins(time_s: Ints, now_s: Ints | int, an_octave: int) -> tuple[Ints, Ints]:
    """The start and width of each time's bin: a power of 2, and at most its age divided by `an_octave`.

    A later `now_s` only merges whole bins, so the result does not depend on how often it is applied.
    """
    widths_s = 1 << np.frexp(np.maximum((now_s - time_s) // an_octave, 1))[1].astype(np.int64) - 1
    is_too_wide = now_s - (time_s // widths_s + 1) * widths_s < an_octave * widths_s
    widths_s = np.maximum(widths_s >> is_too_wide, 1)
    return time_s // widths_s * widths_s, widths_s


class Cumulative(NamedTuple):
    """The number of predictions before each time, for `np.interp`."""

    times_s: Floats
    totals: Floats

    @staticmethod
    def of(starts_s: Ints, widths_s: Ints, counts: Ints, first_s: int, now_s: int) -> "Cumulative":
        """Each count is spread evenly over its bin."""
        times_s = np.column_stack([starts_s, starts_s + widths_s]).ravel()
        totals = np.column_stack([np.zeros(len(counts)), counts]).ravel().cumsum()
        times_s = times_s.clip(first_s, max(now_s, first_s + 1))
        return Cumulative(np.append(float(first_s), times_s), np.append(0.0, totals))

    def due_between(self, start_s: Floats | Ints | float, end_s: Floats | Ints | float) -> Due:
        return lambda delay_s: np.interp(end_s - delay_s, *self) - np.interp(start_s - delay_s, *self)
