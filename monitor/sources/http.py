"""Events that clients post. A request is answered only once its events are saved.

All of a request is handed over in one poll, so a save holds the whole of it or none. Its `Idempotency-Key` is
saved in the same transaction. So whenever the monitor is killed, a retry with that key counts exactly once.
"""

import re
from bisect import bisect_left
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from gzip import GzipFile
from http import HTTPStatus
from io import BytesIO
from itertools import chain, groupby
from queue import Empty, SimpleQueue
from typing import Any
from zlib import error as ZlibError

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from monitor.config.fields import is_in_body, parse_path, paths_of
from monitor.config.schema import HTTP_TOPIC, Config
from monitor.core.columns import Ints
from monitor.core.errors import InputError
from monitor.sources.decoded import Decoded, Reject
from monitor.sources.lines import Splitter
from monitor.sources.messages import Messages, PartitionStatus, Source, SourceStatus
from monitor.sources.parsing import parse_json
from monitor.sources.places import offsets_of

MAX_BODY_BYTES = 16 * 2**20  # Also once it is decompressed.
MAX_MESSAGES = 500_000
REMEMBERED_KEYS = 1_000_000
JSON, JSON_LINES, CSV = "application/json", "application/x-ndjson", "text/csv"

_POLL_BYTES = 4 * 2**20
_GZIP = b"\x1f\x8b"
_SHOWN_REJECTS = 100
_MAX_RUN_KEYS = 2**16
_BETWEEN_LINES = re.compile(rb"\}\s*\n\s*\{")  # No single JSON document has this.


class RequestError(Exception):
    """A refusal, with its status and reason. Nothing of a refused post is counted."""

    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(slots=True)
class Receipt:
    accepted: int = 0  # Events.
    rejected: int = 0  # Messages, as is `filtered`.
    filtered: int = 0
    duplicate: bool = False  # The request was counted before, and these were its figures.
    errors: list[dict[str, Any]] = field(default_factory=list)  # The first few.


@dataclass(slots=True)
class Request:
    body: bytes
    media_type: str = JSON
    is_gzipped: bool = False
    key: str | None = None
    answer: Future[Receipt] = field(default_factory=Future)


# From the server's thread to the reader's. It outlives a source, which is made anew after a failed save.
Requests = SimpleQueue[Request]


@dataclass(slots=True)
class _PendingRequest:
    answer: Future[Receipt]
    start: int  # Its line N has the offset `start + N`.
    end: int
    receipt: Receipt
    hashes: tuple[int, int] | None = None  # Of its idempotency key, if that is new, and of its body.
    is_retry: bool = False


class HttpSource(Source):
    def __init__(self, config: Config, requests: Requests, saved: Mapping[str, Any] | None = None) -> None:
        self._requests = requests
        self._offset: int = saved["offset"] if saved else 0
        self._dumped_offset = self._offset
        self._keys = _IdempotencyKeys(saved["keys"] if saved else ())
        self._unsaved: deque[_PendingRequest] = deque()
        self._polled: list[_PendingRequest] = []
        self._new_keys: dict[int, _PendingRequest] = {}
        self.reconfigure(config)

    def reconfigure(self, config: Config) -> None:
        self._config = config
        # An array is many messages, unless the mapping looks for the prediction in one.
        paths = map(parse_path, filter(is_in_body, paths_of(config.fields_of(HTTP_TOPIC).prediction)))
        self._array_is_one_message = any(not steps or isinstance(steps[0], int) for steps in paths)

    def poll(self, timeout_s: float) -> list[Messages]:
        self._polled, polled, size = [], [], 0
        while size < _POLL_BYTES:
            try:
                request = self._requests.get(timeout=0 if size else timeout_s)
            except Empty:
                break
            try:
                is_gzipped = request.is_gzipped or request.body.startswith(_GZIP)
                body = _decompressed(request.body) if is_gzipped else request.body
                size += len(body) + 1
                polled += self._take(request, body)
            except RequestError as error:
                size += 1
                request.answer.set_exception(error)
        self._unsaved += self._polled
        return _merged(polled)

    def on_decoded(self, topic: str, decoded: Decoded) -> None:
        if topic != HTTP_TOPIC:
            return
        ends = [each.end for each in self._polled]
        offsets = offsets_of(decoded.batch.position)
        accepted = np.bincount(np.searchsorted(ends, offsets), minlength=len(ends)).tolist()
        answered = np.unique(np.append(offsets, [each.offset for each in decoded.rejects]))
        unfiltered = np.bincount(np.searchsorted(ends, answered), minlength=len(ends)).tolist()
        for each, events, messages in zip(self._polled, accepted, unfiltered, strict=True):
            each.receipt.accepted += events
            each.receipt.filtered -= messages
        for reject in decoded.rejects:
            _add_reject(self._polled[bisect_left(ends, reject.offset)], reject)

    def status(self) -> SourceStatus:
        partitions = {(HTTP_TOPIC, 0): PartitionStatus(caught_up=True)}
        return SourceStatus(partitions=partitions, awaits_commit=self._offset > self._dumped_offset)

    def dump(self) -> dict[str, Any]:
        self._keys.add(self._new_keys.values())
        self._new_keys, self._dumped_offset = {}, self._offset
        return {"offset": self._offset, "keys": list(self._keys.runs)}

    def commit(self, positions: Mapping[str, Any]) -> None:
        while self._unsaved and self._unsaved[0].end <= positions["offset"]:
            each = self._unsaved.popleft()
            each.answer.set_result(replace(each.receipt, duplicate=each.is_retry))

    def close(self) -> None:
        while self._unsaved:
            error = RequestError(HTTPStatus.SERVICE_UNAVAILABLE, "the events could not be saved; try again")
            self._unsaved.popleft().answer.set_exception(error)

    def _take(self, request: Request, body: bytes) -> list[Messages]:
        start = self._offset
        hashes = None if request.key is None else (_hash(request.key.encode()), _hash(body))
        if hashes and (first := self._first_receipt(*hashes)):
            self._offset += 1  # Makes it wait for a save, since the first try may not be saved yet.
            self._polled.append(_PendingRequest(request.answer, start, self._offset, first, is_retry=True))
            return []
        parts = self._messages(request.media_type, body)
        self._offset += int(parts[-1].offsets[-1]) if parts else 1
        # `on_decoded` takes away those that were not filtered.
        receipt = Receipt(filtered=sum(map(len, parts)))
        self._polled.append(_PendingRequest(request.answer, start, self._offset, receipt, hashes))
        if hashes:
            self._new_keys[hashes[0]] = self._polled[-1]
        return [replace(part, offsets=part.offsets + start) for part in parts]

    def _first_receipt(self, key: int, body: int) -> Receipt | None:
        new = self._new_keys.get(key)
        found = (new.hashes[1], new.receipt) if new and new.hashes else self._keys.find(key)
        if found and found[0] != body:
            raise RequestError(HTTPStatus.CONFLICT, "this Idempotency-Key was used for another body")
        return found[1] if found else None

    def _messages(self, media_type: str, body: bytes) -> list[Messages]:
        if not body or body.isspace():
            raise RequestError(HTTPStatus.BAD_REQUEST, "the body is empty")
        text = body.removeprefix(BOM_UTF8).strip()
        is_lines = media_type != JSON or _BETWEEN_LINES.search(text)
        if is_lines:
            _check_count(text.count(b"\n") + (media_type != CSV))
        if media_type == CSV:
            return self._rows(body)
        if is_lines:
            values, numbers = Splitter().split(body + b"\n")
        else:
            values = _items(text) if text.startswith(b"[") and not self._array_is_one_message else [text]
            numbers = np.arange(1, len(values) + 1)
        return [Messages.of_lines(HTTP_TOPIC, values, numbers)] if values else []

    def _rows(self, body: bytes) -> list[Messages]:
        from monitor.sources.tables.events import csv_messages  # Slow to import, and seldom needed.

        try:
            return list(filter(len, csv_messages(body, HTTP_TOPIC, self._config)))
        except InputError as error:
            raise RequestError(HTTPStatus.BAD_REQUEST, str(error)) from None


class _IdempotencyKeys:
    """The latest idempotency keys, each with the hash of its body and its receipt's figures.

    As in a log-structured merge tree, they are kept in sorted runs that never change, and only small runs are
    merged. So a save writes little more than the new keys.
    """

    def __init__(self, runs: Iterable[Ints]) -> None:
        self.runs = list(runs)  # Oldest first. Each has a column for each key.

    def find(self, key: int) -> tuple[int, Receipt] | None:
        for run in self.runs:
            if (column := run[0].searchsorted(key)) < run.shape[1] and run[0, column] == key:
                _, body, *figures = run[:, column].tolist()
                return body, Receipt(*figures)
        return None

    def add(self, requests: Iterable[_PendingRequest]) -> None:
        columns = [
            (*(each.hashes or ()), each.receipt.accepted, each.receipt.rejected, each.receipt.filtered)
            for each in requests
        ]
        if not columns:
            return
        run = np.array(columns, np.int64).T
        while self.runs and self.runs[-1].shape[1] <= min(2 * run.shape[1], _MAX_RUN_KEYS // 2):
            run = np.hstack([self.runs.pop(), run])
        self.runs.append(np.ascontiguousarray(run[:, run[0].argsort()]))
        while sum(each.shape[1] for each in self.runs[1:]) >= REMEMBERED_KEYS:
            del self.runs[0]


def _hash(data: bytes) -> int:
    return xxh3_64_intdigest(data) - 2**63


def _decompressed(body: bytes) -> bytes:
    try:
        plain = GzipFile(fileobj=BytesIO(body)).read(MAX_BODY_BYTES + 1)
    except (OSError, EOFError, ZlibError) as error:
        raise RequestError(HTTPStatus.BAD_REQUEST, f"the body is not valid gzip: {error}") from None
    check_size(len(plain), ", once decompressed")
    return plain


def check_size(size: int, when: str = "") -> None:
    if size > MAX_BODY_BYTES:
        raise _too_large(f"{MAX_BODY_BYTES // 2**20} MiB{when}")


def _check_count(messages: int) -> None:
    if messages > MAX_MESSAGES:
        raise _too_large(f"{MAX_MESSAGES:,} messages")


def _too_large(limit: str) -> RequestError:
    return RequestError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"a request holds at most {limit}; split it")


def _items(array: bytes) -> list[bytes]:
    try:
        try:
            items: list[Any] = msgspec.json.decode(array, type=list[msgspec.Raw])
        except msgspec.DecodeError:  # It may hold NaN, which only the slower way reads.
            items = parse_json(array)
        _check_count(len(items))
        return list(map(msgspec.json.encode, items))
    except (ValueError, RecursionError) as error:
        raise RequestError(HTTPStatus.BAD_REQUEST, f"the body is not valid JSON: {error}") from None


def _merged(parts: list[Messages]) -> list[Messages]:
    """Decoding costs mostly by the call, so the JSON of many requests is decoded together."""
    merged = []
    for is_json, group in groupby(parts, lambda part: part.columns is None):
        alike = list(group)
        if is_json and len(alike) > 1:
            values: list[Any] = list(chain.from_iterable(part.values for part in alike))
            alike = [Messages.of_lines(HTTP_TOPIC, values, np.concatenate([part.offsets for part in alike]))]
        merged += alike
    return merged


def _add_reject(request: _PendingRequest, reject: Reject) -> None:
    request.receipt.rejected += 1
    if len(request.receipt.errors) < _SHOWN_REJECTS:
        line = reject.offset - request.start
        request.receipt.errors.append({"line": line, "reason": reject.reason, "detail": reject.detail})
