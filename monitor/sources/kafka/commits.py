"""Commits saved positions to a consumer group, so that the usual lag tools see the monitor.

The offsets are never read back: positions are saved with the counts, in one transaction. So a commit that
fails is logged and tried again, and holds nothing up.
"""

import logging
import math
import time
from collections.abc import Callable, Mapping
from functools import partial

from monitor.sources.kafka import client
from monitor.sources.kafka.client import Address, BrokerConnection, EventLoop
from monitor.sources.kafka.problems import explain_group_code, failure_of
from monitor.sources.messages import Partition

log = logging.getLogger(__name__)

INTERVAL_S = 1.0
REPEAT_S = 600.0  # Kafka forgets an offset that is not committed again, by default after a week.
TIMEOUT_S = 10.0
CLOSE_TIMEOUT_S = 2.0


class OffsetCommitter:
    def __init__(self, loop: EventLoop, group: str, any_broker: Callable[[], Address]) -> None:
        self._loop = loop
        self._group = group
        self._any_broker = any_broker
        self._connection: BrokerConnection | None = None
        self._is_coordinator = False  # If not, the connection is to a broker that is asked for it.
        self._wanted: Mapping[Partition, int] = {}
        self._committed: Mapping[Partition, int] = {}
        self._tried_at = -math.inf
        self._problem: str | None = None

    def commit(self, offsets: Mapping[Partition, int]) -> None:
        self._wanted = offsets

    def step(self, interval_s: float = INTERVAL_S) -> None:
        if self._connection and (problem := failure_of(self._connection, self._loop.settings, TIMEOUT_S)):
            self._fail(problem)
        wait_s = REPEAT_S if self._wanted == self._committed else interval_s
        is_busy = self._connection and self._connection.is_busy
        if self._wanted and not is_busy and time.monotonic() >= self._tried_at + wait_s:
            self._send()

    def close(self) -> None:
        """Gives the last commit a moment, unless commits are failing anyway."""
        deadline = time.monotonic() + CLOSE_TIMEOUT_S
        self.step(0)
        while self._wanted != self._committed and not self._problem and time.monotonic() < deadline:
            self._loop.wait(0.05)
            self.step(0)
        self._disconnect()

    def _send(self) -> None:
        self._tried_at = time.monotonic()
        if self._connection and self._is_coordinator:
            commit = partial(client.commit_offsets, group=self._group, offsets=self._wanted)
            self._connection.start(commit, partial(self._on_commit, self._wanted))
        else:
            self._connection = BrokerConnection(self._loop, self._any_broker())
            self._connection.start(partial(client.find_coordinator, group=self._group), self._on_coordinator)
        self._loop.flush()

    def _on_coordinator(self, result: tuple[int, Address]) -> None:
        error_code, coordinator = result
        if error_code:
            self._fail(explain_group_code(error_code))
        else:
            self._disconnect()
            self._connection, self._is_coordinator = BrokerConnection(self._loop, coordinator), True
            self._send()

    def _on_commit(self, offsets: Mapping[Partition, int], error_code: int) -> None:
        if error_code:
            self._fail(explain_group_code(error_code))
            return
        if self._problem:
            log.info('offsets are committed to group "%s" again', self._group)
        self._committed, self._problem = offsets, None

    def _fail(self, problem: str | None) -> None:
        """No problem means that the coordinator is starting or moving."""
        self._disconnect()
        if problem and problem != self._problem:
            log.warning('cannot commit offsets to group "%s": %s', self._group, problem)
        self._committed, self._problem = {}, problem or self._problem

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._is_coordinator = None, False
