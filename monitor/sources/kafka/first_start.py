"""Chooses how far back a first start reads: as far as it can within a budget of records.

Every partition starts at the same time, not at the same count from its end. Otherwise, with records
partitioned by prediction, the oldest history would hold a class's misses and none of its hits.
"""

import logging
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

from monitor.core.durations import describe_duration
from monitor.core.text import counted
from monitor.sources.messages import Messages, Partition, Source, SourceStatus

log = logging.getLogger(__name__)

MAX_RECORDS = 20_000_000
_MAX_WAIT_S = 20.0  # For a partition that does not say how many records it has.


class FirstStart(Source):
    """Opens the source, sees its lag, and opens it again at a later time for as long as that is too much."""

    def __init__(self, open_source: Callable[[int], Source], wanted_s: int, min_s: int) -> None:
        """`open_source` opens the source so many seconds back. `min_s` are read whatever the budget."""
        self._open_source, self._lookback_s, self._min_s = open_source, wanted_s, min_s
        self._source = open_source(wanted_s)
        self._no_positions = self._source.dump()
        self._buffered: list[Messages] | None = []  # Polled before the choice. None once it is made.
        self._deadline_s: float | None = None

    def poll(self, timeout_s: float) -> list[Messages]:
        if self._buffered is None:
            return self._source.poll(timeout_s)
        self._buffered += self._source.poll(timeout_s)
        self._source.hold({partition for messages in self._buffered for partition in messages.origins})
        records = self._records(self._buffered)
        if records is None:
            return []
        if records > MAX_RECORDS and self._lookback_s > self._min_s:
            self._lookback_s = max(self._min_s, int(0.9 * self._lookback_s * MAX_RECORDS / records))
            self._source.close()
            self._source, self._buffered, self._deadline_s = self._open_source(self._lookback_s), [], None
            return []
        how_much = describe_duration(self._lookback_s), counted(records, "record")
        log.info("a first start reads the last %s: %s; --since changes that", *how_much)
        self._source.hold(())
        polled, self._buffered = self._buffered, None
        return polled

    def status(self) -> SourceStatus:
        status = self._source.status()
        return status if self._buffered is None else status.blocked(status.problem)

    def hold(self, partitions: Collection[Partition]) -> None:
        self._source.hold(partitions)

    def dump(self) -> dict[str, Any]:
        return self._source.dump() if self._buffered is None else self._no_positions

    def commit(self, positions: Mapping[str, Any]) -> None:
        self._source.commit(positions)

    def close(self) -> None:
        self._source.close()

    def _records(self, buffered: list[Messages]) -> int | None:
        """How many there are to read. None until the lag of each partition is known, or the wait is over."""
        status = self._source.status()
        lags = [each.lag_records for each in status.partitions.values() if each.lag_records is not None]
        if not lags:
            return None
        self._deadline_s = self._deadline_s or time.monotonic() + _MAX_WAIT_S
        if len(lags) < len(status.partitions) and time.monotonic() < self._deadline_s:
            return None
        return sum(lags) + sum(map(len, buffered))
