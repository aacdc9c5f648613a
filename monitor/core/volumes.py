"""When each stream made its predictions, in bins of time that merge as they age."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from monitor.core.cells import NO_CELLS, Cells, cell_keys
from monitor.core.chain_ladder import VOLUMES_AN_OCTAVE
from monitor.core.columns import Ints
from monitor.core.grouping import sum_rows
from monitor.core.time_bins import Cumulative, time_bins
from monitor.core.window import with_part

TIDY_S = 2**13  # Volumes are put in bins at fixed times, unless that leaves too many rows waiting.
_MOST_NEW_VOLUMES = 200_000


@dataclass(frozen=True)
class Volumes:
    """Predictions by stream and time. In `Cells`, the second is in place of truth and prediction."""

    old: Cells = NO_CELLS  # In bins.
    new: tuple[Ints, ...] = ()  # By second. The columns are second, stream and count.

    @staticmethod
    def restored(saved: Sequence[Ints]) -> "Volumes":
        return Volumes(Cells(saved[0]), tuple(saved[1:]))

    def dump(self) -> list[Ints]:
        return [self.old.table, *self.new]

    def plus(self, time_s: Ints, stream: Ints, counts: Ints) -> "Volumes":
        return Volumes(
            self.old, with_part(self.new, sum_rows([np.column_stack([time_s, stream, counts])]), sum_rows)
        )

    def before(self, time_s: int, binned_s: int) -> Cells:
        """In the bins of `binned_s`."""
        old = np.column_stack([self.old.keys_within_stream, self.old.stream, self.old.counts])
        second, stream, counts = np.concatenate(
            [old, *(p[: p[:, 0].searchsorted(time_s)] for p in self.new)]
        ).T
        return Cells.of(cell_keys(stream, 0, time_bins(second, binned_s, VOLUMES_AN_OCTAVE)[0]), counts)

    def tidied(self, time_s: int) -> "Volumes":
        """Moves what is before this time into bins, once that is worth rewriting them for."""
        if sum(map(len, self.new)) < _MOST_NEW_VOLUMES:
            time_s -= time_s % TIDY_S
        cuts = [int(part[:, 0].searchsorted(time_s)) for part in self.new]
        if sum(cuts) < max(len(self.old) // 2, 512):
            return self
        rest = (part[cut:] for part, cut in zip(self.new, cuts, strict=True) if cut < len(part))
        return Volumes(self.before(time_s, time_s), tuple(rest))

    def changed(self, change: Callable[[Cells], Cells]) -> "Volumes":
        return Volumes(change(self.old), tuple(with_streams_changed(part, 1, change) for part in self.new))


def with_streams_changed(rows: Ints, column: int, change: Callable[[Cells], Cells]) -> Ints:
    """Does to a table with a column of streams what `change` does to `Cells`."""
    cells = change(Cells.of(cell_keys(rows[:, column], 0, np.arange(len(rows))), rows[:, -1]))
    rows = rows[cells.keys_within_stream]
    rows[:, column] = cells.stream
    return sum_rows([rows])


def cumulative(volumes: Cells, first_s: int, now_s: int, binned_s: int) -> Cumulative:
    return Cumulative.of(
        *time_bins(volumes.keys, binned_s, VOLUMES_AN_OCTAVE), volumes.counts, first_s, now_s
    )
