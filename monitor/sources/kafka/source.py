"""Reads every partition of some topics, from positions of its own.

Each leader has one request in flight. Its next fetch is sent before the last one is unpacked, so the broker
and the network work while the caller does. Responses are taken in only once all earlier records have been
handed over, which bounds memory and keeps each position in step with the messages.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from monitor.config.kafka import KafkaSettings
from monitor.core.columns import run_starts
from monitor.sources.kafka import client, problems
from monitor.sources.kafka.batches import RecordSet, find_batches, is_old_format
from monitor.sources.kafka.client import (
    Address,
    BrokerConnection,
    ClusterMetadata,
    EventLoop,
    FetchPosition,
    FetchResult,
    OffsetRange,
)
from monitor.sources.kafka.commits import OffsetCommitter
from monitor.sources.kafka.metadata import MAX_SLEEP_S, SILENCE_S, MetadataUpdater
from monitor.sources.kafka.partitions import Assignment, PartitionState, SavedOffset, StartRule
from monitor.sources.kafka.records import CHUNK_BYTES, CHUNK_RECORDS, SkippedBatch, Unpacked, Unpacker
from monitor.sources.messages import Messages, Partition, Source, SourceStatus

# For all leaders together. Much of a chunk's cost is fixed, so large records need the larger fetches.
MIN_FETCH_BYTES, MAX_FETCH_BYTES = CHUNK_BYTES // 2, CHUNK_BYTES
MIN_SHARE_BYTES = 2**20  # For one leader or one partition: Kafka's default limit on a batch.
BUSY_WAIT_S = 0.2  # While records flow, the broker gathers them for this long, or until it has a share.
IDLE_WAIT_S = 1.0  # While none do, it waits this long for the first.
SLOW_S = 2.0  # When a leader owes a response for this long, its partitions count as held up.
REQUEST_TIMEOUT_S = 30.0  # A request is given up only after this long, as tiered storage may be slow.


class KafkaSource(Source):
    live = True

    def __init__(
        self,
        settings: KafkaSettings,
        *,
        start_ms: int,
        saved: Mapping[str, Any] | None = None,
        keys: bool = False,
        headers: Sequence[str] = (),
        tail: int | None = None,
    ) -> None:
        """A partition with no `saved` position starts at `start_ms`, or `tail` offsets before its end."""
        self._loop = EventLoop(settings)
        self._assignment = Assignment(settings.topics, saved or {})
        self._fetcher = Fetcher(self._loop, self._assignment, StartRule(start_ms, tail), self._receive)
        self._committer = None
        if settings.group:
            self._committer = OffsetCommitter(
                self._loop, settings.group, lambda: self._fetcher.metadata.broker
            )
        self._unpacker = Unpacker(keys=keys, headers=headers)
        self._fetched: deque[tuple[Iterator[Unpacked], list[PartitionState]]] = deque()

    def poll(self, timeout_s: float) -> list[Messages]:
        deadline = time.monotonic() + timeout_s
        self._loop.wait(0)
        while True:
            if self._committer:
                self._committer.step()
            if not self._fetched:
                self._fetcher.step()
            if self._fetched and (messages := self._hand_over()):
                return [messages]
            left_s = deadline - time.monotonic()
            if left_s <= 0:
                return []
            self._loop.wait(0 if self._fetched else min(left_s, MAX_SLEEP_S))

    def status(self) -> SourceStatus:
        delays = self._fetcher.delays
        partitions = {key: state.status(delays.get(state.leader)) for key, state in self._assignment.items()}
        return SourceStatus(self._fetcher.problem, partitions, dict(self._assignment.lost))

    def hold(self, partitions: Collection[Partition]) -> None:
        """What has been fetched already is still handed over."""
        self._fetcher.paused = frozenset(partitions)

    def confine(self, partitions: Collection[Partition]) -> None:
        """Before the first poll: leaves all other partitions to other readers."""
        self._assignment.only = frozenset(partitions)

    def dump(self) -> dict[str, Any]:
        return self._assignment.dump()

    def commit(self, positions: Mapping[str, Any]) -> None:
        if self._committer:
            saved = map(SavedOffset._make, positions["positions"])
            offsets = {(each.topic, each.number): each.offset for each in saved if each.offset is not None}
            self._committer.commit({key: offsets[key] for key in self._assignment if key in offsets})

    def close(self) -> None:
        if self._committer:
            self._committer.close()
        self._fetcher.close()
        self._loop.close()

    def _receive(self, topic: str, sets: Sequence[RecordSet]) -> None:
        batches, ends = find_batches(sets)
        states = [self._assignment[topic, record_set.partition] for record_set in sets]
        for state, end in zip(states, ends, strict=True):
            if end.is_damaged:
                why = "their batch is damaged"
                self._assignment.lose(state, state.fetch_offset, end.next_offset, "corrupt", why)
            elif end.next_offset > state.fetch_offset:
                state.fetch_offset, state.last_fetched_epoch = end.next_offset, end.leader_epoch
        if len(batches.starts):
            record_bytes = len(batches.data) // max(1, int(batches.headers["count"].sum()))
            self._fetcher.fetch_bytes = min(
                max(CHUNK_RECORDS * record_bytes, MIN_FETCH_BYTES), MAX_FETCH_BYTES
            )
            self._fetched.append((self._unpacker.chunks(topic, sets, batches), states))
        else:
            _finish_fetch(states)

    def _hand_over(self) -> Messages | None:
        chunks, states = self._fetched[0]
        content, is_last = next(chunks)
        by_number = {state.number: state for state in states}
        messages = None
        if isinstance(content, SkippedBatch):
            state, why = by_number[content.partition], f"their batch is refused, as {content.why}"
            self._assignment.lose(state, content.first_offset, content.next_offset, "corrupt", why)
        elif len(content):
            messages = content
            lasts = np.append(run_starts(messages.partitions)[1:], len(messages)) - 1
            for number, offset in zip(
                messages.partitions[lasts].tolist(), messages.offsets[lasts].tolist(), strict=True
            ):
                by_number[number].offset = offset + 1
        if is_last:
            self._fetched.popleft()
            _finish_fetch(states)
        return messages


def _finish_fetch(states: list[PartitionState]) -> None:
    """After a fetch's last record may come transaction markers, aborted records or compacted offsets."""
    for state in states:
        state.offset = state.fetch_offset


class Fetcher:
    """Keeps one request in flight to each leader. After an error, a partition waits for new metadata."""

    def __init__(
        self,
        loop: EventLoop,
        assignment: Assignment,
        start: StartRule,
        on_records: Callable[[str, Sequence[RecordSet]], None],
    ) -> None:
        """`on_records` is given one topic's record sets, and moves each `fetch_offset` past them."""
        self.paused: frozenset[Partition] = frozenset()
        self.fetch_bytes = MIN_FETCH_BYTES
        self.delays: dict[Address | None, str | None] = {}  # Why each leader may have more than it gives.
        self._loop = loop
        self._assignment = assignment
        self._start = start
        self._on_records = on_records
        self.metadata = MetadataUpdater(loop, self._on_metadata)
        self._connections: dict[Address, BrokerConnection] = {}
        self._idle: set[Address] = set()  # Their last fetch was empty.
        self._awaiting_metadata: set[PartitionState] = set()
        self._served = count(1)
        self._received: list[tuple[Address, PartitionState, RecordSet]] = []

    @property
    def problem(self) -> str | None:
        each = (state.problem for state in self._assignment.values())
        return self.metadata.problem or next(filter(None, each), None)

    def step(self) -> None:
        self.metadata.step()
        for connection in self._connections.values():
            self._collect(connection)
        self._pass_on_records()
        self.delays = {address: _delay(connection) for address, connection in self._connections.items()}
        for connection in self._connections.values():
            if not connection.is_busy:
                self._send_next(connection)
        self._loop.flush()

    def close(self) -> None:
        self.metadata.close()
        for connection in self._connections.values():
            connection.close()

    def _led_by(self, connection: BrokerConnection) -> list[PartitionState]:
        return [state for state in self._assignment.values() if state.leader == connection.address]

    def _on_metadata(self, metadata: ClusterMetadata) -> None:
        for name in metadata.topics:
            self._assignment.update_topic(name, metadata)
        self._awaiting_metadata.clear()
        for partition in self.paused & self._assignment.keys():
            self._assignment[partition].needs_offset_range = True  # No fetch keeps its lag up to date.
        leaders = {state.leader for state in self._assignment.values() if state.leader}
        for address in self._connections.keys() - leaders:
            self._connections.pop(address).close()
        for address in leaders - self._connections.keys():
            self._connections[address] = BrokerConnection(self._loop, address)
        if any(state.leader is None for state in self._assignment.values()):
            self.metadata.request_update()

    def _collect(self, connection: BrokerConnection) -> None:
        if error := connection.collect():
            problem = problems.explain(error, connection.address, self._loop.settings)
        elif connection.silent_s > SILENCE_S:
            problem = problems.explain_silence(connection.address)
            if connection.silent_s > REQUEST_TIMEOUT_S:
                connection.close()
        else:
            return
        for state in self._led_by(connection):
            self._back_off(state, problem)

    def _back_off(self, state: PartitionState, problem: str) -> None:
        state.problem = problem
        self._awaiting_metadata.add(state)
        self.metadata.request_update()

    def _send_next(self, connection: BrokerConnection) -> None:
        led = self._led_by(connection)
        ready = [state for state in led if state not in self._awaiting_metadata]
        if new := [state for state in ready if state.offset is None]:
            find = partial(self._start.find, partitions=[state.partition for state in new])
            connection.start(find, partial(self._on_starts, connection.address, new))
        elif stale := [state for state in ready if state.needs_offset_range]:
            get = partial(client.get_offset_ranges, partitions=[state.partition for state in stale])
            connection.start(get, partial(self._on_offset_ranges, connection.address, stale))
        elif wanted := [state for state in ready if state.partition not in self.paused]:
            wanted.sort(key=lambda state: state.last_served)
            self._fetch(connection, wanted, may_idle=len(wanted) == len(led))

    def _fetch(self, connection: BrokerConnection, states: list[PartitionState], *, may_idle: bool) -> None:
        behind = sum(
            s.last_stable is None or s.fetch_offset < s.last_stable or bool(s.problem) for s in states
        )
        max_bytes = max(MIN_SHARE_BYTES, self.fetch_bytes // len(self._connections))
        if any(state.problem or state.last_stable is None for state in states):
            wait_s, min_bytes = 0.0, 1  # The status waits for this response.
        elif behind:
            wait_s, min_bytes = BUSY_WAIT_S, 1
        elif may_idle and connection.address in self._idle:
            wait_s, min_bytes = IDLE_WAIT_S, 1
        else:
            wait_s, min_bytes = BUSY_WAIT_S, MIN_SHARE_BYTES
        fetch = partial(
            client.fetch,
            positions={
                s.partition: FetchPosition(s.topic_id, s.fetch_offset, s.last_fetched_epoch) for s in states
            },
            wait_s=wait_s,
            min_bytes=min_bytes,
            max_bytes=max_bytes,
            partition_max_bytes=max(MIN_SHARE_BYTES, max_bytes // max(behind, 1)),
        )
        connection.start(fetch, partial(self._on_fetch, connection.address, states), wait_s=wait_s)

    def _still_led(self, leader: Address, states: list[PartitionState]) -> list[PartitionState]:
        """While a request was in flight, the leader may have changed, or the topic been re-created."""
        return [state for state in states if state.leader == leader and self._assignment.is_current(state)]

    def _on_starts(
        self,
        leader: Address,
        states: list[PartitionState],
        results: Mapping[Partition, tuple[OffsetRange, int]],
    ) -> None:
        for state in self._still_led(leader, states):
            offsets, start = results[state.partition]
            if offsets.error_code:
                self._back_off(state, problems.explain_code(offsets.error_code, *state.partition))
            else:
                state.seek(start)
                state.update_end(offsets.last_stable, offsets.high_watermark)

    def _on_offset_ranges(
        self, leader: Address, states: list[PartitionState], results: Mapping[Partition, OffsetRange]
    ) -> None:
        for state in self._still_led(leader, states):
            if error_code := results[state.partition].error_code:
                self._back_off(state, problems.explain_code(error_code, *state.partition))
            else:
                self._assignment.update_range(state, results[state.partition])

    def _on_fetch(
        self, leader: Address, states: list[PartitionState], results: Mapping[Partition, FetchResult]
    ) -> None:
        self._idle.add(leader)
        for state in self._still_led(leader, states):
            result = results.get(state.partition)
            if result is None:  # A throttled response is empty, so it does not even give the lag.
                state.needs_offset_range = True
                continue
            if state.fetch_offset != result.records.offset:
                continue
            if result.error_code == client.OFFSET_OUT_OF_RANGE:
                state.needs_offset_range, state.last_stable = True, None
            elif result.error_code:
                self._back_off(state, problems.explain_code(result.error_code, *state.partition))
            elif result.truncated_to is not None:
                state.truncate(result.truncated_to)
            elif is_old_format(result.records.data):
                why = "records in the format of Kafka 0.10 or earlier, which is not read"
                self._back_off(state, f"at offset {state.fetch_offset}, {state} has {why}")
            else:
                state.update_end(result.last_stable, result.records.high_watermark)
                if result.records.data:
                    self._idle.discard(leader)
                    state.last_served = next(self._served)
                    self._received.append((leader, state, result.records))

    def _pass_on_records(self) -> None:
        received, self._received = self._received, []
        by_topic = defaultdict(list)
        for _, state, record_set in received:
            by_topic[state.topic].append(record_set)
        for topic, sets in by_topic.items():
            self._on_records(topic, sets)
        # Kafka puts at least one whole batch in a response. If no partition moved, the log is unreadable.
        moved = {leader for leader, state, record_set in received if state.fetch_offset > record_set.offset}
        for leader, state, record_set in received:
            if leader not in moved:
                self._back_off(state, f"{state} has no readable batch at offset {record_set.offset}")


def _delay(connection: BrokerConnection) -> str | None:
    if connection.is_throttled:
        return f"a quota on Kafka at {connection.address} limits how fast the monitor may read"
    return f"Kafka at {connection.address} is slow to answer" if connection.silent_s > SLOW_S else None
