"""A consumer group member and a transactional producer. docs/architecture.md says why they are our own.

A worker has one answer to every `RequestFailed`: it drops what it has not committed, and starts again from
the group's offsets. So a request is retried here only while its coordinator is loading or busy.
"""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, groupby
from threading import Event
from typing import Any
from uuid import UUID, uuid4

from kafka import errors

from monitor.config.kafka import KafkaSettings
from monitor.runtime.workers.record_batches import ProducerState, record_batches
from monitor.sources.kafka import client, problems
from monitor.sources.kafka.client import Address, BrokerConnection, ClusterMetadata, EventLoop, protocol
from monitor.sources.kafka.metadata import MetadataUpdater
from monitor.sources.kafka.partitions import SavedOffset
from monitor.sources.kafka.upstream import REPORT_TIMEOUT_S
from monitor.sources.messages import Messages, Partition

log = logging.getLogger(__name__)

SESSION_TIMEOUT_S = 10  # A worker that is silent for this long loses its partitions.
TRANSACTION_TIMEOUT_S = 10  # Short, because `run` cannot read past a dead worker's open transaction.
_MAX_TRANSACTION_TIMEOUT_S = 900  # Kafka's default limit.
_REBALANCE_TIMEOUT_S = 15
_HEARTBEAT_INTERVAL_S = 1.0
_REQUEST_TIMEOUT_S = 10.0
_METADATA_TIMEOUT_S = 2.0
_RETRY_BACKOFF_S = 0.02
_ASSIGNOR = "recall-monitor"  # Kafka keeps consumers that use another out of the group.
_GROUP_COORDINATOR, _TRANSACTION_COORDINATOR = 0, 1
_COUNTS_PARTITION = 0  # One partition keeps the counts and the progress reports in order.

_RETRIABLE = {
    errors.CoordinatorLoadInProgressError,
    errors.CoordinatorNotAvailableError,
    errors.ConcurrentTransactionsError,
}
_REBALANCING = {
    errors.RebalanceInProgressError,
    errors.IllegalGenerationError,
    errors.UnknownMemberIdError,
    errors.NotCoordinatorError,
}
_FIXES = {
    errors.GroupAuthorizationFailedError: "it is not allowed; grant Read on the group",
    errors.TransactionalIdAuthorizationFailedError: (
        "it is not allowed; grant Write on the transactional ids that begin with the group's name"
    ),
    errors.TopicAuthorizationFailedError: "it is not allowed; grant Write on the counts topic",
    errors.InconsistentGroupProtocolError: "other programs use that group; choose another --group",
    errors.InvalidRecordError: "Kafka refuses them; the counts topic must not be compacted",
    errors.InvalidTimestampError: "Kafka refuses their times; raise message.timestamp.before.max.ms",
}


class RequestFailed(Exception):
    """The message is a sentence for people."""


class TryAgain(RequestFailed):
    """It should pass by itself, as a rebalance, a coordinator's move or a quota's wait does."""


class Cluster:
    """Sends one request at a time, and waits for its response."""

    def __init__(self, settings: KafkaSettings, stop: Event) -> None:
        self.stop = stop
        self.metadata = ClusterMetadata([], {})
        self._loop = EventLoop(settings)
        self._connections: dict[tuple[Address, str], BrokerConnection] = {}
        self._updater = MetadataUpdater(self._loop, partial(setattr, self, "metadata"))

    @property
    def problem(self) -> str | None:
        """Why no broker answers, or which topic is missing."""
        return self._updater.problem

    def poll(self, timeout_s: float = 0.0) -> None:
        """Keeps `metadata` and `problem` up to date."""
        self._loop.wait(timeout_s)
        self._updater.step()
        self._loop.flush()

    def wait_for_metadata(self) -> None:
        deadline = time.monotonic() + _METADATA_TIMEOUT_S
        self.poll()
        while self.problem:
            if time.monotonic() > deadline or self.stop.is_set():
                raise RequestFailed(self.problem)
            self.poll(0.1)

    def describe(self, broker: Address, topics: Sequence[str]) -> ClusterMetadata:
        metadata: ClusterMetadata = self._run(broker, partial(client.get_metadata, topics=topics))
        return metadata

    def find_coordinator(self, key_type: int, key: str) -> Address:
        request = protocol("FindCoordinatorRequest")(key=key, key_type=key_type, min_version=1, max_version=3)
        response = self.send(self._updater.broker, request, f'find the coordinator of "{key}"')
        return Address(response.host, response.port)

    def send(
        self,
        broker: Address,
        request: Any,
        action: str,
        error_codes: Callable[[Any], Iterable[int]] = lambda response: [response.error_code],
        *,
        wait_s: float = 0.0,
        channel: str = "",
    ) -> Any:
        """The response, if it holds no error.

        `wait_s` is how long the broker may hold it back. Each `channel` has a connection of its own.
        """
        deadline = time.monotonic() + _REQUEST_TIMEOUT_S
        while True:
            response = self._run(broker, lambda connection: connection.send(request), wait_s, channel)
            codes = list(error_codes(response))
            if _RETRIABLE.isdisjoint(map(errors.for_code, codes)) or time.monotonic() > deadline:
                self.check(codes, action)
                return response
            time.sleep(_RETRY_BACKOFF_S)

    def check(self, error_codes: Iterable[int], action: str) -> None:
        for error in map(errors.for_code, filter(None, error_codes)):
            self._updater.request_update()
            failure = TryAgain if error in _REBALANCING else RequestFailed
            raise failure(f"cannot {action}: {_FIXES.get(error) or error.message}")

    def close(self) -> None:
        self._updater.close()
        for connection in self._connections.values():
            connection.close()
        self._loop.close()

    def _run(self, broker: Address, task: Any, wait_s: float = 0.0, channel: str = "") -> Any:
        connection = self._connections.setdefault((broker, channel), BrokerConnection(self._loop, broker))
        results: list[Any] = []
        connection.start(task, results.append, wait_s=wait_s)
        while not results:
            self._loop.wait(0.2)
            # While the worker is stopping, a request gets one second in all, so that a commit can still end.
            timeout_s = 1.0 - wait_s if self.stop.is_set() else _REQUEST_TIMEOUT_S
            if problem := problems.failure_of(connection, self._loop.settings, timeout_s):
                self._updater.request_update()
                raise RequestFailed(problem)
        return results[0]


class GroupMember:
    """Speaks Kafka's classic group protocol, so that Kafka's own tools show the members and their lag."""

    def __init__(self, cluster: Cluster, group_id: str, topics: Sequence[str]) -> None:
        self.group_id = group_id
        self.coordinator = Address("", 0)
        self._cluster = cluster
        self._topics = topics
        self._member_id = ""
        self._generation_id = -1
        self._assigned_as_leader: set[Partition] | None = None
        self._heartbeat_due = 0.0
        self._must_rejoin = True

    @property
    def identity(self) -> dict[str, Any]:
        return {"group_id": self.group_id, "generation_id": self._generation_id, "member_id": self._member_id}

    def join(self) -> list[Partition]:
        """Waits for the other members, and gives this one's partitions."""
        self.coordinator = self._cluster.find_coordinator(_GROUP_COORDINATOR, self.group_id)
        joined = self._join()
        self._generation_id, self._assigned_as_leader = joined.generation_id, None
        assignments = self._assign(joined.members) if joined.leader == self._member_id else []
        request = protocol("SyncGroupRequest")(**self.identity, assignments=assignments, max_version=4)
        assignment = self._send(request, "join", wait_s=_REBALANCE_TIMEOUT_S).assignment
        self._must_rejoin = False
        return list(map(tuple, protocol("ConsumerProtocolAssignment").decode(assignment).partitions()))

    def committed(self, partitions: Collection[Partition]) -> list[SavedOffset]:
        """If their last owner left a transaction open, this waits a while for its outcome."""
        request_type = protocol("OffsetFetchRequest")
        topics = [
            request_type.OffsetFetchRequestTopic(name=topic, partition_indexes=numbers)
            for topic, numbers in client.by_topic(partitions).items()
        ]
        request = request_type(group_id=self.group_id, topics=topics, require_stable=True, version=7)
        deadline = time.monotonic() + _REQUEST_TIMEOUT_S
        while True:
            response = self._send(request, "read offsets in")
            offsets = [(topic.name, each) for topic in response.topics for each in topic.partitions]
            codes = [each.error_code for _, each in offsets]
            if errors.UnstableOffsetCommitError.errno not in codes:
                # An error comes with no offset, which must not pass for a first start.
                self._cluster.check(codes, f'read offsets in group "{self.group_id}"')
                return [_saved_offset(topic, each) for topic, each in offsets if each.committed_offset >= 0]
            if time.monotonic() > deadline:
                raise TryAgain(
                    f'an open transaction holds offsets of group "{self.group_id}"; '
                    "if it stays, find it with kafka-transactions.sh find-hanging "
                    "--topic __consumer_offsets --max-transaction-timeout 1"
                )
            self._cluster.poll(0.2)
            if not self.heartbeat() or self._cluster.stop.is_set():
                raise TryAgain(f'group "{self.group_id}" keeps rebalancing')

    def heartbeat(self) -> bool:
        """Call it often. False once this member must commit and join again."""
        if time.monotonic() >= self._heartbeat_due:
            self._heartbeat_due = time.monotonic() + _HEARTBEAT_INTERVAL_S
            request = protocol("HeartbeatRequest")(**self.identity)
            is_rebalancing = self._send(request, "stay in", errors.RebalanceInProgressError).error_code != 0
            # Only the leader's rejoining makes the others rejoin, so it is the one to notice new partitions.
            partitions = _partitions(self._cluster.metadata, self._topics)
            self._must_rejoin |= is_rebalancing or self._assigned_as_leader not in (None, partitions)
        return not self._must_rejoin

    def leave(self) -> None:
        """Without this, the group would wait for this member's session to time out."""
        if self._member_id:
            request = protocol("LeaveGroupRequest")(
                group_id=self.group_id, member_id=self._member_id, max_version=2
            )
            with suppress(RequestFailed):
                self._send(request, "leave")

    def _join(self) -> Any:
        request_type = protocol("JoinGroupRequest")
        topics = protocol("ConsumerProtocolSubscription")(version=0, topics=list(self._topics), user_data=b"")
        while True:
            request = request_type(
                group_id=self.group_id,
                session_timeout_ms=1000 * SESSION_TIMEOUT_S,
                rebalance_timeout_ms=1000 * _REBALANCE_TIMEOUT_S,
                member_id=self._member_id,
                protocol_type="consumer",
                protocols=[request_type.JoinGroupRequestProtocol(name=_ASSIGNOR, metadata=topics.encode())],
            )
            expected = errors.MemberIdRequiredError, errors.UnknownMemberIdError
            response = self._send(request, "join", *expected, wait_s=_REBALANCE_TIMEOUT_S)
            is_evicted = response.error_code == errors.UnknownMemberIdError.errno
            self._member_id = "" if is_evicted else response.member_id
            if not response.error_code:
                return response

    def _assign(self, members: Iterable[Any]) -> list[Any]:
        """Members may subscribe to different topics while a new configuration is rolled out."""
        decode = protocol("ConsumerProtocolSubscription").decode
        subscriptions = {member.member_id: decode(member.metadata).topics for member in members}
        topics = sorted(set(chain.from_iterable(subscriptions.values())))
        metadata = self._cluster.describe(self.coordinator, topics)
        self._assigned_as_leader = _partitions(metadata, self._topics)
        entry = protocol("SyncGroupRequest").SyncGroupRequestAssignment
        assignment = partial(protocol("ConsumerProtocolAssignment"), version=0, user_data=b"")
        return [
            entry(
                member_id=member_id,
                assignment=assignment(assigned_partitions=list(client.by_topic(own).items())).encode(),
            )
            for member_id, own in assign(_partitions(metadata, topics), subscriptions).items()
        ]

    def _send(self, request: Any, verb: str, *expected: Any, wait_s: float = 0.0) -> Any:
        allowed = {error.errno for error in expected}
        return self._cluster.send(
            self.coordinator,
            request,
            f'{verb} group "{self.group_id}"',
            lambda response: {response.error_code} - allowed,
            wait_s=wait_s,
        )


def assign(
    partitions: Iterable[Partition], subscriptions: Mapping[str, Collection[str]]
) -> dict[str, list[Partition]]:
    """Each partition goes to the member that has fewest, among those that subscribe to its topic.

    >>> assign([("t", 0), ("t", 1), ("u", 0)], {"a": ["t", "u"], "b": ["t"]})
    {'a': [('t', 0), ('u', 0)], 'b': [('t', 1)]}
    """
    assigned: dict[str, list[Partition]] = {member: [] for member in sorted(subscriptions)}
    for topic, number in sorted(partitions):
        candidates = (own for member, own in assigned.items() if topic in subscriptions[member])
        min(candidates, key=len).append((topic, number))
    return assigned


def _partitions(metadata: ClusterMetadata, topics: Iterable[str]) -> set[Partition]:
    return {(topic, number) for topic in topics for number in metadata.topics[topic].leaders}


def _saved_offset(topic: str, offset: Any) -> SavedOffset:
    """An offset's metadata is the topic's id, unless another program committed it."""
    try:
        topic_id = str(UUID(offset.metadata or ""))
    except ValueError:
        topic_id = None
    return SavedOffset(
        topic, offset.partition_index, topic_id, offset.committed_offset, offset.committed_leader_epoch
    )


class TransactionalProducer:
    """Writes counts and the offsets that they came from in one transaction, so that each event counts once.

    Kafka accepts offsets only from a member of the group's current generation, so a worker that was frozen
    and evicted cannot commit what another has counted since. Requests keep to the versions of Kafka 2.5 to
    3.9, whose transactions the later brokers also run.
    """

    def __init__(self, cluster: Cluster, member: GroupMember) -> None:
        self._cluster = cluster
        self._member = member
        self._transactional_id = f"{member.group_id}-{uuid4().hex}"
        self._coordinator = Address("", 0)
        self._state = ProducerState(-1, -1, 0)
        self._timeout_s = TRANSACTION_TIMEOUT_S
        self._throttled_until = 0.0
        self._is_open = False
        self.problem: str | None = None  # Set while a quota keeps it from writing for over a minute.

    @property
    def is_throttled(self) -> bool:
        """A produce quota has been exceeded, and the broker takes no records for now."""
        return time.monotonic() < self._throttled_until

    def init_transactions(self) -> None:
        """Kafka first settles any transaction that a failure has left open or in doubt."""
        self._coordinator = self._cluster.find_coordinator(_TRANSACTION_COORDINATOR, self._transactional_id)
        request = protocol("InitProducerIdRequest")(
            transactional_id=self._transactional_id,
            transaction_timeout_ms=1000 * self._timeout_s,
            max_version=2,
        )
        response = self._cluster.send(self._coordinator, request, "begin transactions")
        self._state = ProducerState(response.producer_id, response.producer_epoch, 0)
        self._is_open = False

    def commit(
        self, parts: Sequence[Messages], positions: Sequence[SavedOffset], *, can_shrink: bool
    ) -> None:
        """Gives up at once if a quota would make the transaction time out.

        `can_shrink` says that the caller will then try fewer records. If not, the timeout is raised.
        """
        deadline = time.monotonic() + self._timeout_s / 2
        self._is_open = True
        # Offsets go first, so that an evicted worker finds out before it makes `run` wait.
        self._send_offsets(positions)
        topic = parts[0].topic
        self._add_partition(topic)
        for batch, records in record_batches(parts, self._state):
            if self.is_throttled and self._throttled_until > deadline:
                if not can_shrink:
                    self._timeout_s = min(4 * self._timeout_s, _MAX_TRANSACTION_TIMEOUT_S)
                raise TryAgain(_over_quota(topic))
            while self.is_throttled:
                if self._cluster.stop.wait(0.05):
                    raise TryAgain("the worker is stopping")
                self._member.heartbeat()
            self._produce(topic, batch)
            self._state = self._state.after(records)
        request = protocol("EndTxnRequest")(**self._identity, committed=True, max_version=3)
        self._cluster.send(self._coordinator, request, "commit counts")
        self._is_open = False

    def abort(self) -> None:
        """Without this, `run` would wait for an open transaction to time out."""
        if self._is_open:
            with suppress(RequestFailed):
                self.init_transactions()

    @property
    def _identity(self) -> dict[str, Any]:
        return {
            "transactional_id": self._transactional_id,
            "producer_id": self._state.id,
            "producer_epoch": self._state.epoch,
        }

    def _send_offsets(self, positions: Sequence[SavedOffset]) -> None:
        group_id = self._member.group_id
        action = f'commit offsets for group "{group_id}"'
        request = protocol("AddOffsetsToTxnRequest")(**self._identity, group_id=group_id, max_version=3)
        self._cluster.send(self._coordinator, request, action)

        request_type = protocol("TxnOffsetCommitRequest")
        topic_type = request_type.TxnOffsetCommitRequestTopic

        def offset(position: SavedOffset) -> Any:
            return topic_type.TxnOffsetCommitRequestPartition(
                partition_index=position.number,
                committed_offset=position.offset,
                committed_leader_epoch=position.leader_epoch,
                committed_metadata=position.topic_id,
            )

        by_topic = groupby(sorted(positions), lambda position: position.topic)
        topics = [topic_type(name=name, partitions=list(map(offset, own))) for name, own in by_topic]
        self._cluster.send(
            self._member.coordinator,
            request_type(**self._identity, **self._member.identity, topics=topics, version=3),
            action,
            lambda response: [each.error_code for topic in response.topics for each in topic.partitions],
        )

    def _add_partition(self, topic: str) -> None:
        request_type = protocol("AddPartitionsToTxnRequest")
        topics = [request_type.AddPartitionsToTxnTopic(name=topic, partitions=[_COUNTS_PARTITION])]
        fields = {f"v3_and_below_{name}": value for name, value in self._identity.items()}
        self._cluster.send(
            self._coordinator,
            request_type(**fields, v3_and_below_topics=topics, max_version=3),
            f'write counts to "{topic}"',
            lambda response: [
                response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
            ],
        )

    def _produce(self, topic: str, batch: bytes) -> None:
        def result(response: Any) -> Any:
            return response.responses[0].partition_responses[0]

        action = f'write counts to "{topic}"'
        leader = self._cluster.metadata.topics[topic].leaders.get(_COUNTS_PARTITION)
        if leader is None:
            raise RequestFailed(self._cluster.problem or f"cannot {action}: it has no leader")
        request_type = protocol("ProduceRequest")
        data = request_type.TopicProduceData.PartitionProduceData(index=_COUNTS_PARTITION, records=batch)
        request = request_type(
            transactional_id=self._transactional_id,
            acks=-1,
            timeout_ms=round(1000 * _REQUEST_TIMEOUT_S),
            topic_data=[request_type.TopicProduceData(name=topic, partition_data=[data])],
            max_version=9,
        )
        # A quota mutes this connection. The commit and the heartbeats must not wait behind it.
        response = self._cluster.send(
            leader, request, action, lambda response: [result(response).error_code], channel="produce"
        )
        if result(response).log_append_time_ms >= 0:
            raise RequestFailed(
                f"cannot {action}: Kafka replaces their times; set message.timestamp.type=CreateTime on it"
            )
        if response.throttle_time_ms:
            if not self._throttled_until:
                log.warning('a quota slows writing to "%s"; raise producer_byte_rate if lag grows', topic)
            self._throttled_until = time.monotonic() + response.throttle_time_ms / 1000
        is_outage = response.throttle_time_ms > 1000 * REPORT_TIMEOUT_S
        self.problem = _over_quota(topic) if is_outage else None


def _over_quota(topic: str) -> str:
    return f'cannot write counts to "{topic}": a quota is exceeded; raise producer_byte_rate'
