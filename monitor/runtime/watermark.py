"""The watermark: the event time up to which the input is complete.

Partitions are read far apart in time on catch-up, and one can be held up while the others flow. The detector
and the join wait for the watermark, so that they see the same as if all had been read in step.

1. A partition that has been read to its end is complete up to the present.
2. One with a backlog, or that is held up, is complete up to the time of its latest events.
3. One that has made no progress for a minute is stalled. The join still waits for it, since the other half of
   a pair may be there. The detector goes on without it, so that one bad partition does not hide a collapse.
4. But the detector does wait if nothing else flows, or if that partition is skewed, as when records are keyed
   by prediction. It would see the misses of a class and not its hits.
5. After an outage, producers send what they have held, one partition at a time. So for as long again, up to
   half a minute, rule 2 goes on applying.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median_low
from typing import Any

import numpy as np

from monitor.core.batch import Batch
from monitor.core.columns import Ints
from monitor.runtime.skew import PartitionSkew
from monitor.sources.messages import Partition, SourceStatus

STALLED_AFTER_MS = 60_000
_LONGEST_FLUSH_MS = 30_000
_ARRIVAL_MS = 1_000  # An event takes a moment to get from its producer to here.
_BEGINNING_MS = 0
_LATEST_TIMES = 9
_IDLE_AFTER_MS = 2_000


@dataclass(slots=True)
class _Progress:
    reached_ms: int = _BEGINNING_MS  # In event time.
    moved_ms: int | None = None  # By the clock: when it last made progress.
    cut_off_ms: int | None = None  # By the clock: since when it is held up, or the source is down.
    flushed_ms: int = _BEGINNING_MS  # By the clock: until when rule 5 applies.
    latest_ms: list[int] = field(default_factory=list)  # Of its latest events, while it has a backlog.
    has_events: bool = False  # In this run.


class Watermark:
    def __init__(self, *, live: bool) -> None:
        self._live = live
        self._progress: dict[Partition, _Progress] = {}
        self._status = SourceStatus()
        self._newest_ms = self._now_ms = self._last_read_ms = _BEGINNING_MS
        self._down_ms: int | None = None
        self._incomplete: set[Partition] = set()
        self._idle: set[Partition] = set()  # Incomplete, and without progress for a moment.
        self._skew = PartitionSkew()
        self.stalled: set[Partition] = set()
        self.holding_alerts: set[Partition] = set()  # Stalled, and waited for by rule 4.

    @property
    def clock_ms(self) -> int:
        """The time that windows slide by. Finished files have their own: that of their newest event."""
        return self._now_ms if self._live else self._newest_ms

    def tick(self, now_ms: int) -> None:
        if self._live and now_ms < self._now_ms:  # The clock was ahead, and has been corrected.
            self._newest_ms = min(self._newest_ms, now_ms)
            self._last_read_ms = min(self._last_read_ms, now_ms)
            for progress in self._progress.values():
                progress.reached_ms, progress.moved_ms = min(progress.reached_ms, now_ms), None
                progress.flushed_ms = _BEGINNING_MS
        self._now_ms = now_ms

    def note_outage(self, began_ms: int) -> None:
        """The source has been down since then."""
        self._down_ms = self._down_ms or began_ms

    def read(self, batch: Batch, partitions: Sequence[Partition], starts: Ints, status: SourceStatus) -> None:
        """Takes note of a batch, in which the events of each of these partitions begin at these rows."""
        self._last_read_ms = self._now_ms
        newest_ms = np.maximum.reduceat(batch.time_ms, starts).tolist()
        self._newest_ms = max(self._newest_ms, *newest_ms)
        lasts = np.append(starts[1:], len(batch)) - 1
        runs = zip(partitions, starts.tolist(), lasts.tolist(), newest_ms, strict=True)
        for partition, first, last, time_ms in runs:
            progress = self._progress_of(partition)
            if partition in status.partitions and status.partitions[partition].caught_up:
                progress.reached_ms, progress.latest_ms = time_ms, []
            else:  # The median, so that one event stamped today does not make a backlog count as read.
                times_ms = batch.time_ms[first : last + 1][-_LATEST_TIMES:].tolist()
                progress.latest_ms = (progress.latest_ms + times_ms)[-_LATEST_TIMES:]
                progress.reached_ms = median_low(progress.latest_ms)
            progress.has_events = True
        if len(status.partitions) > 1:
            self._skew.add(batch, partitions, starts, self._idle.difference(partitions))

    def observe(self, status: SourceStatus, moved: Collection[Partition]) -> None:
        """After each poll. `moved` are the partitions that gave messages, good or bad, or are paused."""
        if not status.up:
            self.note_outage(self._now_ms)
        has_recovered = status.up and not self._status.up  # An outage is not one partition's fault.
        self._status, self._incomplete, self._idle, self.stalled = status, set(), set(), set()
        present_ms = self._present_ms()
        for partition, each in status.partitions.items():
            progress = self._progress_of(partition)
            if each.is_complete or has_recovered or partition in moved or progress.moved_ms is None:
                progress.moved_ms = self._now_ms
            progress.cut_off_ms = (
                progress.cut_off_ms or self._down_ms or (self._now_ms if each.held_up else None)
            )
            if progress.cut_off_ms and status.up and not each.held_up:
                flushed_ms = self._now_ms + min(self._now_ms - progress.cut_off_ms, _LONGEST_FLUSH_MS)
                progress.cut_off_ms, progress.flushed_ms = None, max(progress.flushed_ms, flushed_ms)
            if not each.is_complete or self._now_ms < progress.flushed_ms:
                self._incomplete.add(partition)
                if self._now_ms - progress.moved_ms >= _IDLE_AFTER_MS:
                    self._idle.add(partition)
                if self._now_ms - progress.moved_ms >= STALLED_AFTER_MS:
                    self.stalled.add(partition)
            elif status.up and self._live:
                progress.reached_ms = present_ms
        if status.up and status.partitions:
            self._down_ms = None
        if status.caught_up and len(self._progress) > len(status.partitions):  # Files that are done with.
            self._progress = {partition: self._progress[partition] for partition in status.partitions}
        flowing = (self._progress[each].has_events for each in status.partitions if each not in self.stalled)
        self.holding_alerts = self.stalled & self._skew.skewed if any(flowing) else self.stalled

    def for_detector_ms(self) -> int:
        if not self._status.partitions:
            return _BEGINNING_MS
        return self._earliest_ms(self._awaited, self._present_ms())

    def for_join_ms(self) -> int:
        return self._earliest_ms(self._incomplete, self._present_ms()) if self._status.up else _BEGINNING_MS

    def reached_ms(self) -> dict[Partition, int]:
        """The detector's watermark for each partition alone."""
        present_ms, awaited = self._present_ms(), self._awaited
        return {each: self._earliest_ms({each} & awaited, present_ms) for each in self._status.partitions}

    def behind_ms(self, *, awaited_only: bool = False) -> int:
        """How far the slowest partition trails the clock. One of which nothing is read yet does not count."""
        partitions = self._awaited if awaited_only else self._incomplete
        known = [each for each in partitions if self._progress[each].reached_ms != _BEGINNING_MS]
        return max(0, self.clock_ms - self._earliest_ms(known, self._status.upstream_ms or self.clock_ms))

    def far_ahead(self) -> set[Partition]:
        """Of the partitions with a backlog, those in the later half of their spread in time."""
        times_ms = {
            partition: self._progress[partition].reached_ms
            for partition in self._incomplete - self.stalled
            if not self._status.partitions[partition].caught_up
        }
        middle_ms = (min(times_ms.values(), default=0) + max(times_ms.values(), default=0)) // 2
        return {partition for partition, time_ms in times_ms.items() if time_ms > middle_ms}

    def dump(self) -> dict[str, Any]:
        partitions = [
            [*partition, progress.reached_ms, partition in self._skew.skewed]
            for partition, progress in self._progress.items()
        ]
        return {"newest_ms": self._newest_ms, "partitions": partitions}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self._newest_ms = saved["newest_ms"]
        for topic, number, reached_ms, is_skewed in saved["partitions"]:
            self._progress_of((topic, number)).reached_ms = reached_ms
            if is_skewed:
                self._skew.skewed.add((topic, number))

    @property
    def _awaited(self) -> set[Partition]:
        return self._incomplete - self.stalled | self.holding_alerts

    def _progress_of(self, partition: Partition) -> _Progress:
        return self._progress.get(partition) or self._progress.setdefault(partition, _Progress())

    def _earliest_ms(self, partitions: Iterable[Partition], limit_ms: int) -> int:
        return min([limit_ms, *(self._progress[partition].reached_ms for partition in partitions)])

    def _present_ms(self) -> int:
        """The time that a partition has reached once it is read to its end."""
        limits_ms = [self.clock_ms - _ARRIVAL_MS]
        # While events flow, their own times lead: they may trail the clock, as a backfill's do.
        if self._now_ms - self._last_read_ms < _ARRIVAL_MS:
            limits_ms.append(self._newest_ms)
        if self._status.upstream_ms is not None:
            limits_ms.append(self._status.upstream_ms)
        return min(limits_ms)
