"""A whole file or topic, decoded and put aside, so that it can be played in order of time.

All of it is read first, so each part's watermark is exact: it is the earliest time in the later parts.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from monitor.core.batch import Batch
from monitor.core.health import Reason
from monitor.runtime.accounting import MessageCounts
from monitor.runtime.files.spool import Spool
from monitor.runtime.scorer import MAX_BATCH_SIZE, size_of
from monitor.sources.decoded import Decoded, Reject

MAX_OUTLIER_SHARE = 0.01  # Up to this share of the times may be far off, and be taken for mistakes.
_PART_ROWS = 100_000  # The engine's cost is mostly by the batch.


class Part(NamedTuple):
    batch: Batch
    clock_ms: int  # The newest time so far.
    watermark_ms: int


class History:
    def __init__(self, decoded: Iterable[Decoded], stack: ExitStack, on_read: Callable[[int], None]) -> None:
        """`on_read` is told how many rows have been read so far."""
        self._parts = Spool[Batch](stack)
        self._earliest_ms: list[int] = []
        self._latest_ms: list[int] = []
        self.rows = 0
        self.counts = MessageCounts()  # Of the messages that gave no event.
        self.first_rejects: dict[Reason, Reject] = {}
        gathered: list[Batch] = []
        size = 0
        for each in decoded:
            self._count(each)
            on_read(self.rows)
            gathered += [each.batch] if len(each.batch) else []
            size += int(size_of(each.batch, with_ids=True).sum())
            if sum(map(len, gathered)) >= _PART_ROWS or size >= MAX_BATCH_SIZE:
                self._keep(gathered)
                gathered, size = [], 0
        if gathered:
            self._keep(gathered)

    @property
    def end_ms(self) -> int:
        return max(self._latest_ms)

    def span_without_outliers(self, longest_ms: int) -> tuple[int, int]:
        """The time from the first row to the last, and how many rows are left out as being far earlier.

        Outliers, such as a time of 0, are the few rows before a gap longer than all the time after it.
        """
        earliest_ms = np.empty(0, np.int64)
        too_old = 0
        for batch in self._parts:
            earliest_ms = np.sort(np.append(earliest_ms, batch.time_ms))[
                : int(MAX_OUTLIER_SHARE * self.rows) + 1
            ]
            too_old += int((batch.time_ms < self.end_ms - longest_ms).sum())
        gaps = np.flatnonzero(np.diff(earliest_ms) > self.end_ms - earliest_ms[1:])
        outliers = int(gaps[-1]) + 1 if len(gaps) else 0
        return min(self.end_ms - int(earliest_ms[outliers]), longest_ms), max(outliers, too_old)

    def __iter__(self) -> Iterator[Part]:
        to_come_ms = list(accumulate(reversed(self._earliest_ms[1:]), min, initial=self.end_ms))
        clocks_ms = list(accumulate(self._latest_ms, max))
        return map(Part, self._parts, clocks_ms, map(min, reversed(to_come_ms), clocks_ms))

    def in_steps(self, times_ms: range) -> Iterator[tuple[Batch, int]]:
        """For each of these times, the events since the one before, and the time."""
        waiting: list[Batch] = []
        for batch, _, watermark_ms in self:
            waiting.append(batch)
            due_ms = range(times_ms.start, min(times_ms.stop, watermark_ms + 1), times_ms.step)
            if not due_ms:
                continue
            rows = Batch.concatenate(waiting)
            rows, start = rows[np.argsort(rows.time_ms, kind="stable")], 0
            for time_ms, end in zip(due_ms, rows.time_ms.searchsorted(due_ms).tolist(), strict=True):
                yield rows[start:end], time_ms
                start = end
            waiting, times_ms = [rows[start:]], times_ms[len(due_ms) :]

    def _count(self, decoded: Decoded) -> None:
        self.rows += len(decoded.batch)
        self.counts.add_decoded(decoded)
        for reject in decoded.rejects:
            self.first_rejects.setdefault(reject.reason, reject)

    def _keep(self, gathered: list[Batch]) -> None:
        batch = Batch.concatenate(gathered)
        self._parts.add(batch)
        self._earliest_ms.append(int(batch.time_ms.min()))
        self._latest_ms.append(int(batch.time_ms.max()))
