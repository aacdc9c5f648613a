"""A source that plays the upgrade in real time, after some minutes of healthy history."""

import time
from collections.abc import Callable
from itertools import chain, islice

import numpy as np

from monitor.demo.upgrade import AFTER, BEFORE, messages
from monitor.sources.messages import Messages, PartitionStatus, Source, SourceStatus

TOPIC = "demo"
EVENTS_PER_S = 200
_HISTORY_S = 300
_UNTIL_UPGRADE_S = 5


class DemoSource(Source):
    def __init__(self, clock_ms: Callable[[], int]) -> None:
        self._clock_ms = clock_ms
        self._first_ms = clock_ms() - 1000 * _HISTORY_S
        healthy = islice(messages(BEFORE, "v1"), (_HISTORY_S + _UNTIL_UPGRADE_S) * EVENTS_PER_S)
        self._messages = chain(healthy, messages(AFTER, "v2"))
        self._played = 0

    def poll(self, timeout_s: float) -> list[Messages]:
        if self._played:
            time.sleep(timeout_s)
        offsets = np.arange(self._played, (self._clock_ms() - self._first_ms) * EVENTS_PER_S // 1000)
        self._played += len(offsets)
        times_ms = self._first_ms + offsets * 1000 // EVENTS_PER_S
        values: list[bytes | None] = list(islice(self._messages, len(offsets)))
        return [Messages(TOPIC, values, np.zeros_like(offsets), offsets, times_ms)]

    def status(self) -> SourceStatus:
        return SourceStatus(partitions={(TOPIC, 0): PartitionStatus(caught_up=True, lag_records=0)})
