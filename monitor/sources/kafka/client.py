"""Connections to brokers, and the requests that a consumer sends on them.

This is the one file that imports from below kafka-python's public clients, and it depends on version 3.0. The
workers build their own requests from the classes that `protocol` gives, so check those too on an upgrade.

`KafkaConsumer` makes an object of every record, and hides what a monitor must report: refused logins, missing
topics, error codes and topic ids. One level down, the library still does sockets, TLS, SASL, version
negotiation and the wire format, and a fetch gives its records as bytes.

The event loop runs on the caller's thread, inside `EventLoop.wait`. Between calls, responses collect in the
sockets, so the broker and the network work while the caller does.
"""

import logging
import math
import socket
import ssl
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, partial
from io import BytesIO
from threading import Thread
from types import FunctionType
from typing import Any, NamedTuple, TypeVar
from uuid import UUID
from weakref import WeakSet

import kafka
import numpy as np
from kafka import errors

from monitor.config.kafka import KafkaSettings
from monitor.core.errors import ConfigError, MonitorError
from monitor.sources.kafka.batches import RecordSet
from monitor.sources.kafka.problems import ClosedByBroker
from monitor.sources.kafka.security import Credentials
from monitor.sources.messages import Partition

if not kafka.__version__.startswith("3.0."):
    raise MonitorError(
        f"kafka-python {kafka.__version__} is installed, and only 3.0 is known to work; "
        "run: pip install 'kafka-python~=3.0.13'"
    )

from kafka.net.connection import KafkaConnection
from kafka.net.inet import create_connection
from kafka.net.sasl import register_sasl_mechanism
from kafka.net.sasl.msk import AwsMskIamClient, SaslMechanismAwsMskIam
from kafka.net.sasl.oauth import AbstractTokenProvider
from kafka.net.selector import NetworkSelector
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport
from kafka.protocol import admin, consumer, metadata, producer
from kafka.protocol.consumer import FetchRequest, IsolationLevel, ListOffsetsRequest, OffsetSpec
from kafka.protocol.metadata import MetadataRequest
from kafka.protocol.parser import KafkaProtocol

# It logs every failed attempt, and at debug level every byte, passwords included.
logging.getLogger("kafka").setLevel(logging.CRITICAL + 1)

T = TypeVar("T")

MAX_RESPONSE_BYTES = 100 * 2**20
CREDENTIALS_TIMEOUT_S = 4.0
OFFSET_OUT_OF_RANGE: int = errors.OffsetOutOfRangeError.errno
_FETCH_BY_ID = 13  # From this version a fetch names a topic by its id, so a re-created one is not mistaken.
_UNATTENDED_BYTES = 16 * 2**20  # More than a fetch asks for.
_SIZE_BYTES = 4  # A response begins with its size.
_UUID_BYTES = 16
_MAX_HEADER_BYTES = 1024  # Only so much of a response is copied to read its header.
_NO_TIMEOUT_MS = 86_400_000  # Callers time out on `silent_s`, which spares a large response on a slow line.


# Connections


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class EventLoop:
    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self._credentials = Credentials(settings)
        self._options: Future[dict[str, Any]] | None = None
        self.selector = NetworkSelector(slow_task_threshold_secs=0)
        self.transports: WeakSet[_PlainTransport] = WeakSet()
        self.has_result = False  # A task has ended since the last wait.

    def wait(self, timeout_s: float) -> None:
        """Runs until some connection's task ends, or the time is up."""
        deadline = time.monotonic() + timeout_s
        self._set_low_water_marks(1)
        self._run_once(0)
        while not self.has_result and (left_s := deadline - time.monotonic()) > 0:
            self._run_once(left_s)
        self.has_result = False
        # Linux delays its acknowledgements once unread bytes pass the mark, and that stalls the broker.
        # With a high mark, a whole response arrives while the caller works on the last one.
        self._set_low_water_marks(_UNATTENDED_BYTES)

    def flush(self) -> None:
        """Sends new requests: one pass queues them, and the next finds the socket writable."""
        self._run_once(0)
        self._run_once(0)

    async def connection_options(self) -> dict[str, Any]:
        """Getting credentials may block, so a thread does it, once for all the connections that wait."""
        if self._options is None or self._options.done():
            self._options = Future()
            Thread(target=self._get_options, args=[self._options], daemon=True).start()
        options, deadline = self._options, time.monotonic() + CREDENTIALS_TIMEOUT_S
        while not options.done():
            if time.monotonic() > deadline:
                raise ConfigError(f"no credentials for Kafka came within {CREDENTIALS_TIMEOUT_S:g} s")
            await self.selector.sleep(0.005)
        return options.result()

    def close(self) -> None:
        self.selector.close()

    def _get_options(self, result: Future[dict[str, Any]]) -> None:
        try:
            result.set_result(self._credentials.options())
        except Exception as error:
            result.set_exception(error)

    def _set_low_water_marks(self, size_bytes: int) -> None:
        for transport in self.transports:
            transport.set_low_water_mark(size_bytes)

    def _run_once(self, timeout_s: float) -> None:
        self.selector.poll(timeout_ms=1000 * timeout_s)
        self.selector.drain()


class BrokerConnection:
    """Connects when needed, and runs one task at a time. A task is a coroutine that sends requests."""

    def __init__(self, loop: EventLoop, address: Address) -> None:
        self.address = address
        self._loop = loop
        self._transport: Any = None
        self._connection: Any = None
        self._task: Any = None
        self._callback: Callable[[], None] | None = None  # A task ends with one of these two.
        self._error: Exception | None = None
        self._wait_s = 0.0
        self._started_at = self._muted_until = 0.0  # By `time.monotonic`. A quota mutes the connection.
        self._renew_at = math.inf  # When the login is about to expire.
        self.is_throttled = False  # The last response said that a quota is exceeded.

    @property
    def is_busy(self) -> bool:
        return self._task is not None

    @property
    def silent_s(self) -> float:
        """For how long a response has been due without a byte arriving."""
        if self._task is None or self._task.is_done:
            return 0.0
        due_at = max(self._started_at, self._muted_until) + self._wait_s
        return time.monotonic() - max(due_at, self._transport.last_read if self._transport else 0.0)

    def start(
        self,
        task: "Callable[[BrokerConnection], Awaitable[T]]",
        on_result: Callable[[T], None],
        *,
        wait_s: float = 0.0,
    ) -> None:
        """`collect` will call `on_result`. `wait_s` is how long the broker is asked to wait."""

        async def run() -> None:
            try:
                self._callback = partial(on_result, await task(self))
            except Exception as error:  # The library raises more kinds than its own.
                self._error = error
            self._loop.has_result = True

        self._started_at, self._wait_s = time.monotonic(), wait_s
        self._task = self._loop.selector.call_soon(run)

    def collect(self) -> Exception | None:
        """Passes on the result of a task that has ended. If it failed, disconnects and gives the error."""
        if self._task is None or not self._task.is_done:
            return None
        callback, error = self._callback, self._error
        self._task = self._callback = self._error = None
        if callback:
            callback()
        else:
            self.close()
        return error

    async def send(self, request: Any) -> Any:
        if self._connection is None or self._connection.closed or time.monotonic() >= self._renew_at:
            await self._connect()
        while self._connection.paused:  # By a quota.
            await self._loop.selector.sleep(0.05)
        response = await self._connection.send_request(request)
        throttle_s = getattr(response, "throttle_time_ms", 0) / 1000
        self.is_throttled, self._muted_until = throttle_s > 0, time.monotonic() + throttle_s
        return response

    def close(self) -> None:
        if self._transport:
            self._transport.abort()
        if self._task:
            self._loop.selector.cancel(self._task)
        self._transport = self._connection = self._task = self._callback = self._error = None
        self.is_throttled, self._muted_until = False, 0.0

    async def _connect(self) -> None:
        selector, host = self._loop.selector, self.address.host
        if self._transport:
            self._transport.abort()
        options = await self._loop.connection_options()
        sock = await create_connection(selector, *self.address, [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)])
        if "ssl_context" in options:
            self._transport = _TlsTransport(selector, sock, host, **options)
        else:
            self._transport = _PlainTransport(selector, sock, host)
        await self._transport.handshake()
        self._loop.transports.add(self._transport)
        self._connection = KafkaConnection(
            selector,
            request_timeout_ms=_NO_TIMEOUT_MS,
            sasl_oauth_token_provider=_Login(options["login"]),
            **options,
        )
        self._connection.connection_made(self._transport)
        self._connection.parser = _ResponseParser(client_id=options["client_id"])
        await self._connection.initialize()
        await self._connection
        # A login may expire. The library would repeat it with the old credentials, so connect anew instead.
        session = self._connection._reauth
        session.cancel()
        self._renew_at = time.monotonic() + 0.75 * (session.session_lifetime_ms / 1000 or math.inf)


class _Login(AbstractTokenProvider):  # type: ignore[misc]
    """Carries a bearer token or AWS keys to the library's SASL mechanism."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def token(self) -> Any:
        return self.value.token

    def extensions(self) -> Any:
        return self.value.extensions


class _MskIamMechanism(SaslMechanismAwsMskIam):  # type: ignore[misc]
    """The library's own looks for keys at each login, and blocks the event loop meanwhile."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._keys = options["sasl_oauth_token_provider"].value

    def _build_client(self) -> Any:
        return AwsMskIamClient(self.host, *self._keys)


register_sasl_mechanism("AWS_MSK_IAM", _MskIamMechanism, overwrite=True)


class _PlainTransport(KafkaTCPTransport):  # type: ignore[misc]
    """Receives each response into one reused buffer, where `_ResponseParser` parses it.

    The library's own transport reads 4 KiB at a time and copies a response seven times. For large messages
    that costs more than all the rest of the monitor.
    """

    _buffer = memoryview(b"")
    _filled = 0

    def set_low_water_mark(self, size_bytes: int) -> None:
        """The socket counts as readable only once it holds so many bytes."""
        if not self.is_closing():
            with suppress(OSError):  # Some systems refuse a high one, and lose only speed.
                self._sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size_bytes)

    def _sock_recv(self) -> tuple[bytes | memoryview, Exception | None]:
        """A whole response, or nothing yet. Only one request is in flight, so nothing follows it."""
        try:
            self._fill(_SIZE_BYTES)
            end = _SIZE_BYTES + int.from_bytes(self._buffer[:_SIZE_BYTES])
            if end > MAX_RESPONSE_BYTES:
                return b"", errors.InvalidReceiveError()
            self._fill(end)
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return b"", None
        except OSError:
            return b"", ClosedByBroker()
        self._filled = 0
        return self._buffer[_SIZE_BYTES:end], None

    def _fill(self, end: int) -> None:
        if end > len(self._buffer):
            larger = np.empty(end + end // 4, np.uint8).data  # It takes no memory until it is written to.
            larger[: self._filled] = self._buffer[: self._filled]
            self._buffer = larger
        while self._filled < end:
            received = self._sock.recv_into(self._buffer[self._filled : end])
            if not received:
                raise ConnectionResetError
            self._filled += received


class _TlsTransport(_PlainTransport, KafkaSSLTransport):  # type: ignore[misc]
    pass


class _ResponseParser(KafkaProtocol):  # type: ignore[misc]
    def receive_bytes(self, response: memoryview) -> list[tuple[int, Any]]:
        """Its correlation id, which the connection checks, and its content."""
        if not response:
            return []
        try:
            kind = self.in_flight_requests.popleft().get_response_class()
            header = BytesIO(response[:_MAX_HEADER_BYTES])
            return [(kind.parse_header(header).correlation_id, _decoder(kind)(response[header.tell() :]))]
        except Exception as error:  # Garbled bytes raise all kinds, and only this one ends the connection.
            raise errors.InvalidReceiveError from error


@cache
def _decoder(kind: Any) -> Callable[[memoryview], Any]:
    """The library's own, except that a fetch's records stay in the transport's buffer.

    Its generated code copies them by calling `bytes`, so a copy of that code is given another `bytes`. That
    one still copies what is as short as a topic id, since `UUID` takes no view.
    """
    if kind.API_KEY != FetchRequest.API_KEY:
        return lambda response: kind.decode(response)
    version = kind._class_version
    is_flexible = kind.flexible_version_q(version)
    copying = kind._struct.compiled_decode_from(version, is_flexible, is_flexible, kind[None])
    uncopied = {"bytes": lambda view: view if len(view) > _UUID_BYTES else bytes(view)}
    decode = FunctionType(copying.__code__, copying.__globals__ | uncopied)
    return lambda response: decode(response, 0)[0]


# Requests


class TopicMetadata(NamedTuple):
    error_code: int
    id: UUID | None  # None before Kafka 2.8.
    leaders: Mapping[int, Address | None]
    leader_epochs: Mapping[int, int]  # Each rises with every election. -1 before Kafka 2.1.


class ClusterMetadata(NamedTuple):
    brokers: list[Address]
    topics: dict[str, TopicMetadata]
    id: str | None = None
    given_by: Address | None = None


class OffsetRange(NamedTuple):
    error_code: int
    log_start: int
    high_watermark: int
    last_stable: int  # Where the oldest open transaction begins, or else the high watermark.


class FetchPosition(NamedTuple):
    topic_id: UUID | None
    offset: int
    last_fetched_epoch: int  # By this the broker tells whether its log has been truncated.


class FetchResult(NamedTuple):
    error_code: int
    records: RecordSet
    last_stable: int
    truncated_to: int | None


async def get_metadata(connection: BrokerConnection, topics: Sequence[str]) -> ClusterMetadata:
    request = MetadataRequest(
        topics=[MetadataRequest.MetadataRequestTopic(name=topic) for topic in topics],
        allow_auto_topic_creation=False,
        min_version=4,  # Earlier versions always create the topic.
    )
    response = await connection.send(request)
    brokers = {broker.node_id: Address(broker.host, broker.port) for broker in response.brokers}
    described = {
        topic.name: TopicMetadata(
            topic.error_code,
            topic.topic_id,
            {each.partition_index: brokers.get(each.leader_id) for each in topic.partitions},
            {each.partition_index: each.leader_epoch for each in topic.partitions},
        )
        for topic in response.topics
    }
    return ClusterMetadata(sorted(brokers.values()), described, response.cluster_id, connection.address)


async def get_offset_ranges(
    connection: BrokerConnection, partitions: Sequence[Partition]
) -> dict[Partition, OffsetRange]:
    # In this order, a record that arrives meanwhile does not look like an open transaction.
    starts = await _list_offsets(connection, partitions, OffsetSpec.EARLIEST)
    ends = await _list_offsets(connection, partitions, OffsetSpec.LATEST, IsolationLevel.READ_UNCOMMITTED)
    stable = await _list_offsets(connection, partitions, OffsetSpec.LATEST)
    return {
        key: OffsetRange(
            error_code=starts[key].error_code or ends[key].error_code or stable[key].error_code,
            log_start=starts[key].offset,
            high_watermark=ends[key].offset,
            last_stable=stable[key].offset,
        )
        for key in partitions
    }


async def get_offsets_for_time(
    connection: BrokerConnection, partitions: Sequence[Partition], time_ms: int
) -> dict[Partition, tuple[int, int | None]]:
    """An error code, and the offset of the first record at or after the time, if there is one."""
    answers = await _list_offsets(connection, partitions, time_ms)
    return {
        key: (each.error_code, each.offset if each.offset >= 0 else None) for key, each in answers.items()
    }


async def fetch(
    connection: BrokerConnection,
    positions: Mapping[Partition, FetchPosition],
    *,
    wait_s: float,
    min_bytes: int,
    max_bytes: int,
    partition_max_bytes: int,
) -> dict[Partition, FetchResult]:
    """The broker fills `max_bytes` in the order of `positions`. The next response overwrites the records."""
    topics: list[Any] = []
    for (topic, number), position in positions.items():
        if not topics or topics[-1].topic != topic:  # A topic may come several times, which keeps the order.
            topics.append(FetchRequest.FetchTopic(topic=topic, topic_id=position.topic_id, partitions=[]))
        topics[-1].partitions.append(
            FetchRequest.FetchTopic.FetchPartition(
                partition=number,
                fetch_offset=position.offset,
                last_fetched_epoch=position.last_fetched_epoch,
                partition_max_bytes=partition_max_bytes,
            )
        )
    name_by_id = {topic.topic_id: topic.topic for topic in topics}
    has_ids = None not in name_by_id
    request = FetchRequest(
        max_wait_ms=round(1000 * wait_s),
        min_bytes=min_bytes,
        max_bytes=max_bytes,
        isolation_level=IsolationLevel.READ_COMMITTED,
        topics=topics,
        forgotten_topics_data=[],
        min_version=4,
        max_version=_FETCH_BY_ID if has_ids else _FETCH_BY_ID - 1,
    )
    response = await connection.send(request)
    if response.error_code:
        raise errors.for_code(response.error_code)()
    answers = {
        (topic.topic or name_by_id[topic.topic_id], answer.partition_index): answer
        for topic in response.responses
        for answer in topic.partitions
    }
    return {key: _fetch_result(answer, positions[key].offset) for key, answer in answers.items()}


def _fetch_result(answer: Any, offset: int) -> FetchResult:
    aborted = [(each.first_offset, each.producer_id) for each in answer.aborted_transactions or ()]
    records = RecordSet(answer.partition_index, offset, answer.high_watermark, answer.records or b"", aborted)
    diverging = answer.diverging_epoch
    truncated_to = diverging.end_offset if diverging and diverging.end_offset >= 0 else None
    return FetchResult(answer.error_code, records, answer.last_stable_offset, truncated_to)


async def _list_offsets(
    connection: BrokerConnection,
    partitions: Iterable[Partition],
    time_ms: int,
    isolation: int = IsolationLevel.READ_COMMITTED,
) -> dict[Partition, Any]:
    """`time_ms` may also be an `OffsetSpec`, which Kafka writes as a negative time."""
    topic_type = ListOffsetsRequest.ListOffsetsTopic
    asked = partial(topic_type.ListOffsetsPartition, timestamp=time_ms)
    topics = [
        topic_type(name=topic, partitions=[asked(partition_index=number) for number in numbers])
        for topic, numbers in by_topic(partitions).items()
    ]
    # Version 10 adds a timeout for tiered storage; before it, the broker uses its own.
    response = await connection.send(
        ListOffsetsRequest(isolation_level=isolation, topics=topics, min_version=2, max_version=9)
    )
    return {
        (topic.name, each.partition_index): each for topic in response.topics for each in topic.partitions
    }


async def find_coordinator(connection: BrokerConnection, group: str) -> tuple[int, Address]:
    """An error code, and the broker that keeps the group's offsets."""
    request = metadata.FindCoordinatorRequest(
        key=group, key_type=metadata.CoordinatorType.GROUP, max_version=3
    )
    response = await connection.send(request)
    return response.error_code, Address(response.host, response.port)


async def commit_offsets(connection: BrokerConnection, group: str, offsets: Mapping[Partition, int]) -> int:
    """Commits without being a member, which Kafka allows while a group has none. Gives an error code."""
    topic_type = consumer.OffsetCommitRequest.OffsetCommitRequestTopic
    entry = partial(topic_type.OffsetCommitRequestPartition, committed_metadata="")
    topics = [
        topic_type(
            name=topic,
            partitions=[
                entry(partition_index=each, committed_offset=offsets[topic, each]) for each in numbers
            ],
        )
        for topic, numbers in by_topic(offsets).items()
    ]
    request = consumer.OffsetCommitRequest(
        group_id=group, member_id="", topics=topics, min_version=2, max_version=8
    )
    response = await connection.send(request)
    return next((p.error_code for topic in response.topics for p in topic.partitions if p.error_code), 0)


def protocol(name: str) -> Any:
    """A message class by its name in Kafka's protocol, such as "JoinGroupRequest"."""
    return next(getattr(each, name) for each in (consumer, producer, metadata, admin) if hasattr(each, name))


def by_topic(partitions: Iterable[Partition]) -> dict[str, list[int]]:
    numbers = defaultdict(list)
    for topic, number in partitions:
        numbers[topic].append(number)
    return numbers
