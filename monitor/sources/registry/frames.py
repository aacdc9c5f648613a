"""Finds each message's schema id, and swaps its payload for JSON.

A schema id is the byte 0 and a 4-byte number, or the byte 1 and a 16-byte GUID. It is in a header, or else at
the start of the value. JSON never begins with either byte, so plain messages may share the topic.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from importlib.util import find_spec
from itertools import compress, groupby
from typing import Any
from uuid import UUID

import numpy as np

from monitor.config.registry import RegistrySettings
from monitor.core.errors import ConfigError
from monitor.core.health import Reason
from monitor.sources.decoded import Reject
from monitor.sources.messages import Messages
from monitor.sources.registry.client import BadPayload, RegistryClient, UnusableSchema

ID_HEADER = "__value_schema_id"
_LIBRARIES = {"AVRO": "fastavro", "PROTOBUF": "google.protobuf"}
_ID_BYTES = {0: 5, 1: 17}  # By the first byte.

CHUNK_BYTES = 6 * 2**20
MAX_SCHEMAS = 1_000
MAX_FAILURES_A_MINUTE = 60
MINUTE_S = 60.0

SchemaId = int | UUID
ToJson = Callable[[bytes], bytes]
_Key = tuple[str, SchemaId]  # With the subject: two topics may mean different schemas by one id.


class Registry:
    header_names = (ID_HEADER,)

    def __init__(self, settings: RegistrySettings, clock: Callable[[], float] = time.monotonic) -> None:
        self._client = RegistryClient(settings)
        self._schemas = SchemaCache(self._client, clock)

    def ping(self) -> None:
        """Raises `RegistryDown` unless the registry answers and accepts the login."""
        self._client.ping()

    def unwrap_chunks(self, messages: Messages) -> Iterator[tuple[Messages, list[Reject]]]:
        """The messages as JSON, less the rejected. JSON may be far larger than what was sent, hence chunks.

        Only this call raises `RegistryDown`, never the iteration. Then call again with the same messages.
        """
        runs, framed = _split_frames(messages)
        counts: Counter[bytes] = Counter()
        for frame, length in runs:
            if frame:
                counts[frame] += length
        if not counts:
            return iter([(messages, [])])
        ids = {frame: _parse_id(frame) for frame in counts}
        wanted = {name: counts[frame] for frame, name in ids.items() if name}
        known = self._schemas.readers(f"{messages.topic}-value", wanted)
        readers = {
            frame: known[name] if name else f"0x{frame[:20].hex()} is not a schema id"
            for frame, name in ids.items()
        }
        return _convert(messages, runs, framed, readers)


class SchemaCache:
    """Also remembers failures, so that garbage that looks like schema ids does not flood the registry."""

    def __init__(self, client: RegistryClient, clock: Callable[[], float] = time.monotonic) -> None:
        if not any(map(_is_installed, _LIBRARIES)):
            raise ConfigError(
                "schema_registry needs an extra: recall-monitor[avro] or recall-monitor[protobuf]"
            )
        self._client = client
        self._clock = clock
        self._readers: dict[_Key, ToJson] = {}
        self._failures: dict[_Key, str] = {}
        self._failure_times: deque[tuple[float, _Key]] = deque()

    def readers(self, subject: str, messages_of: Mapping[SchemaId, int]) -> dict[SchemaId, ToJson | str]:
        """For each id, how to read its messages or why they cannot be read.

        After `MAX_FAILURES_A_MINUTE`, each call stops asking at its first failure. The likeliest ids go first
        (most messages, then lowest, as registries count up), so a new schema gets through a flood of garbage.
        """
        while self._failure_times and self._failure_times[0][0] <= self._clock() - MINUTE_S:
            del self._failures[self._failure_times.popleft()[1]]
        found: dict[SchemaId, ToJson | str] = {}
        may_ask = True
        for name in sorted(messages_of, key=lambda name: (-messages_of[name], int(name))):
            key = subject, name
            if known := self._readers.get(key) or self._failures.get(key):
                found[name] = known
            elif not may_ask:
                found[name] = f"schema {name} was not looked up, after too many unknown ids"
            else:
                try:
                    found[name] = self._load(subject, name)
                except UnusableSchema as why:
                    found[name] = self._failures[key] = f"schema {name} {why}"
                    self._failure_times.append((self._clock(), key))
                    may_ask = len(self._failures) < MAX_FAILURES_A_MINUTE
        return found

    def _load(self, subject: str, name: SchemaId) -> ToJson:
        reader = _make_reader(self._client, subject, name)
        if len(self._readers) == MAX_SCHEMAS:
            del self._readers[next(iter(self._readers))]
        self._readers[subject, name] = reader
        return reader


def _make_reader(client: RegistryClient, subject: str, name: SchemaId) -> ToJson:
    schema = client.schema(name, subject)
    kind = schema.type or "AVRO"
    if kind == "JSON":
        return bytes
    if kind not in _LIBRARIES:
        raise UnusableSchema(f"is {kind[:20]}; only Avro, Protobuf and JSON are read")
    if not _is_installed(kind):
        raise UnusableSchema(f"is {kind}, which needs the extra recall-monitor[{kind.lower()}]")
    dependencies = client.dependencies(schema)
    if kind == "AVRO":
        from monitor.sources.registry.avro import AvroReader

        return AvroReader([*(each.text for _, each in dependencies), schema.text]).to_json
    from monitor.sources.registry.protobuf import ProtobufReader

    # Older registries serialize a schema only when it is asked for by its id.
    imports = {
        file: client.schema(each.id, each.subject or "", serialized=True).text for file, each in dependencies
    }
    return ProtobufReader(imports, client.schema(name, subject, serialized=True).text).to_json


def _is_installed(kind: str) -> bool:
    try:
        return find_spec(_LIBRARIES[kind]) is not None
    except ModuleNotFoundError:  # Of the parent package.
        return False


def _split_frames(messages: Messages) -> tuple[list[tuple[bytes | None, int]], list[Any]]:
    """Each run of messages with one schema id, or none, as that id and its length. Also the values."""
    framed = list(messages.values)
    frames = [value[:length] if value and (length := _ID_BYTES.get(value[0])) else None for value in framed]
    headers = messages.headers.get(ID_HEADER, [])
    for row in compress(range(len(framed)), headers):
        if (header := headers[row]) and (value := framed[row]) is not None:
            # A header holds what would otherwise begin the value, Protobuf's message indexes included.
            frames[row], framed[row] = header[: _ID_BYTES.get(header[0])], header + value
    return [(frame, len(list(run))) for frame, run in groupby(frames)], framed


def _convert(
    messages: Messages,
    runs: list[tuple[bytes | None, int]],
    framed: list[Any],
    readers: Mapping[bytes, ToJson | str],
) -> Iterator[tuple[Messages, list[Reject]]]:
    start = stop = size = 0
    values: list[bytes | None] = []
    faults: dict[int, tuple[Reason, str]] = {}
    for frame, length in runs:
        first, stop = stop, stop + length
        if frame is None:
            values += framed[first:stop]
            continue
        if isinstance(to_json := readers[frame], str):
            values += framed[first:stop]
            faults |= dict.fromkeys(range(first, stop), (Reason.INVALID_AVRO, to_json))
            continue
        skip = len(frame)
        for value in framed[first:stop]:
            try:
                value = to_json(value[skip:])
                size += len(value)
            except BadPayload as fault:
                faults[start + len(values)] = fault.reason, f"schema {_parse_id(frame)}: {fault}"
            values.append(value)
            if size >= CHUNK_BYTES:
                yield _chunk(messages, start, values, faults)
                start, size, values, faults = start + len(values), 0, [], {}
    if values:
        yield _chunk(messages, start, values, faults)


def _parse_id(frame: bytes) -> SchemaId | None:
    length = _ID_BYTES.get(frame[0])
    if length is None or len(frame) < length:
        return None
    if frame[0] == 1:
        return UUID(bytes=frame[1:length])
    number = int.from_bytes(frame[1:length], signed=True)
    return number if number > 0 else None


def _reject(messages: Messages, row: int, reason: Reason, detail: str) -> Reject:
    partition, offset = int(messages.partitions[row]), int(messages.offsets[row])
    return Reject(reason, detail, messages.topic, partition, offset, messages.values[row])


def _chunk(
    messages: Messages, start: int, values: list[bytes | None], faults: Mapping[int, tuple[Reason, str]]
) -> tuple[Messages, list[Reject]]:
    """The messages from `start` on with these values, less those with a fault."""
    rows, kept = slice(start, start + len(values)), np.ones(len(values), np.bool_)
    kept[[row - start for row in faults]] = False

    def select(column: list[bytes | None]) -> list[bytes | None]:
        return list(compress(column, kept)) if faults else column

    chunk = replace(
        messages,
        values=select(values),
        partitions=messages.partitions[rows][kept],
        offsets=messages.offsets[rows][kept],
        times_ms=messages.times_ms[rows][kept],
        keys=messages.keys and select(messages.keys[rows]),
        headers={name: select(column[rows]) for name, column in messages.headers.items()},
    )
    return chunk, [_reject(messages, row, *fault) for row, fault in faults.items()]
