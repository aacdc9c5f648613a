"""The records inside record batches, as columns, in chunks of bounded size.

A record is: length, attributes, time delta, offset delta, key, value, headers. The attributes are one byte,
and the other numbers are varints. Only a record's length says where the next one begins, so Python follows
the lengths, and NumPy then reads each field of all records at once.
"""

import mmap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from struct import Struct
from typing import Any, NamedTuple

import cramjam
import numpy as np
import zstandard

from monitor.core.columns import Bools, Ints
from monitor.sources.bodies import Bodies, Octets, cut
from monitor.sources.kafka.batches import (
    CODEC,
    LOG_APPEND_TIME,
    BatchHeaders,
    RecordBatches,
    RecordSet,
    gather,
    next_offsets,
)
from monitor.sources.messages import NO_TIME, Messages

MAX_BATCH_BYTES = 32 * 2**20  # Decompressed.
MAX_BATCH_RECORDS = 500_000
MAX_HEADERS_SEARCHED = 1_000
CHUNK_RECORDS = 40_000
CHUNK_BYTES = 12 * 2**20  # Decompressed. Only a chunk of one record is larger.

_ENOUGH_BYTES = CHUNK_BYTES - 2**20  # Decompression stops here, so that the last batch usually fits too.
_MIN_RECORD_BYTES = 7  # One for each field.
_XERIAL_MAGIC = b"\x82SNAPPY\0"
_XERIAL_HEADER_BYTES = 16
_ZSTD = zstandard.ZstdDecompressor()  # Making one takes ten times as long as decompressing a small batch.


class MalformedBatch(Exception):
    """The bytes do not follow Kafka's record format. The message says how."""


class SkippedBatch(NamedTuple):
    """A batch that has a good CRC, and yet cannot be read."""

    partition: int
    next_offset: int
    first_offset: int
    why: str


class Unpacked(NamedTuple):
    content: Messages | SkippedBatch
    is_last: bool


@dataclass(frozen=True, slots=True)
class Spans:
    """Where a field is in each record. A negative size is null."""

    starts: Ints
    sizes: Ints


@dataclass(frozen=True, slots=True)
class Records:
    batch: Ints  # Which batch each record is in.
    sizes: Ints
    offsets: Ints
    times_ms: Ints
    keys: Spans
    values: Spans
    headers: Sequence[Spans]  # One for each name asked for.


class Unpacker:
    def __init__(self, *, keys: bool = False, headers: Sequence[str] = ()) -> None:
        self._keys = keys
        self._header_names = {name: name.encode() for name in headers}
        # It takes no memory until it is written to.
        self._decompressed = memoryview(mmap.mmap(-1, _ENOUGH_BYTES + MAX_BATCH_BYTES))

    def chunks(self, topic: str, sets: Sequence[RecordSet], batches: RecordBatches) -> Iterator[Unpacked]:
        partitions = np.array([record_set.partition for record_set in sets])[batches.sets]
        asked = np.array([record_set.offset for record_set in sets])[batches.sets]
        first, total = 0, len(partitions)
        stride = total
        while first < total:
            try:
                octets, records, stop = self._read(batches, first, min(first + stride, total))
            except MalformedBatch as error:
                if stride > 1:  # Halving finds the batch at fault, and spares its neighbours.
                    stride = min(stride, total - first + 1) // 2
                    continue
                header = batches.headers[first : first + 1]
                start = int(max(asked[first], header["base_offset"][0]))
                skipped = SkippedBatch(
                    int(partitions[first]), int(next_offsets(header)[0]), start, str(error)
                )
                first += 1
                yield Unpacked(skipped, first == total)
                continue
            batch = first + records.batch
            first, stride = stop, 2 * stride
            for rows, is_last in _split_rows(records.offsets >= asked[batch], records.sizes):
                messages = self._messages(topic, octets, records, partitions[batch[rows]], rows)
                yield Unpacked(messages, is_last and first == total)

    def _read(self, batches: RecordBatches, first: int, stop: int) -> tuple[Octets, Records, int]:
        """Reads as many of these batches as make one chunk, and at least one. Also gives where it stopped."""
        counts = batches.headers["count"][first:stop]
        if counts[0] > MAX_BATCH_RECORDS:
            raise MalformedBatch(f"it has {counts[0]:,} records, and the limit is {MAX_BATCH_RECORDS:,}")
        stop = first + max(1, int(np.searchsorted(np.cumsum(counts.clip(0)), CHUNK_RECORDS, side="right")))
        octets = batches.data
        starts, ends = batches.starts[first:stop], batches.ends[first:stop]
        codecs = batches.headers["attributes"][first:stop] & CODEC
        if codecs.any():
            bounds = np.fromiter(self._decompress(octets.data, codecs, starts, ends), np.int64)
            octets, starts, ends = np.array(self._decompressed[: bounds[-1]]), bounds[:-1], bounds[1:]
            stop = first + len(starts)
        names = list(self._header_names.values())
        return octets, _read_records(octets, starts, ends, batches.headers[first:stop], names), stop

    def _decompress(self, data: memoryview, codecs: Ints, starts: Ints, ends: Ints) -> Iterator[int]:
        """Gives where each batch begins in `_decompressed`, and where the last one ends."""
        used = 0
        yield used
        for codec, start, end in zip(codecs.tolist(), starts.tolist(), ends.tolist(), strict=True):
            used += _decompress_into(codec, data[start:end], self._decompressed[used:])
            yield used
            if used >= _ENOUGH_BYTES:
                return

    def _messages(
        self, topic: str, octets: Octets, records: Records, partitions: Ints, rows: Ints | slice
    ) -> Messages:
        def column(spans: Spans) -> list[bytes | None]:
            return cut(octets, spans.starts[rows], spans.sizes[rows])

        keys = column(records.keys) if self._keys else None
        headers = dict(zip(self._header_names, map(column, records.headers), strict=True))
        # Last, since it overwrites the keys and the headers.
        values = Bodies.in_place(octets, records.values.starts[rows], records.values.sizes[rows])
        offsets, times_ms = records.offsets[rows], records.times_ms[rows]
        return Messages(topic, values, partitions, offsets, times_ms, keys, headers)


def _split_rows(wanted: Bools, sizes: Ints) -> Iterator[tuple[Ints | slice, bool]]:
    """The wanted rows, a chunk at a time, and whether it is the last. There is one, even if it is empty."""
    rows = np.flatnonzero(wanted)
    is_all = len(rows) == len(wanted)
    bytes_before = np.append(0, np.cumsum(sizes if is_all else sizes[rows]))
    start = 0
    while start < max(len(rows), 1):
        fitting = int(np.searchsorted(bytes_before, bytes_before[start] + CHUNK_BYTES, side="right")) - 1
        stop = min(max(fitting, start + 1), start + CHUNK_RECORDS)
        yield slice(start, stop) if is_all else rows[start:stop], stop >= len(rows)
        start = stop


# The record format


def _read_records(
    octets: Octets, starts: Ints, ends: Ints, headers: BatchHeaders, header_names: Sequence[bytes]
) -> Records:
    """`starts` and `ends` say where the records of each batch are in `octets`, uncompressed."""
    counts = headers["count"].astype(np.int64)
    if ((counts < 1) | (counts * _MIN_RECORD_BYTES > ends - starts)).any():
        raise MalformedBatch("it cannot hold as many records as it claims")
    batch = np.repeat(np.arange(len(counts)), counts)
    lasts = np.cumsum(counts) - 1
    firsts = lasts - counts + 1
    is_later = np.ones(len(batch), np.bool_)
    is_later[firsts] = False

    steps = np.zeros(len(batch), np.int64)
    several = counts > 1
    try:
        sizes = _follow_lengths(octets.data, starts[several].tolist(), counts[several].tolist())
    except IndexError:
        raise MalformedBatch("its records run past its end") from None
    steps[is_later] = np.frombuffer(Struct(f"{len(sizes)}q").pack(*sizes), np.int64)
    at = steps.cumsum()
    at += np.repeat(starts - at[firsts], counts)

    lengths, at = _read_varints(octets, at)
    record_ends = at + lengths
    if (record_ends[lasts] != ends).any():
        raise MalformedBatch("its records do not end where it does")
    time_deltas, at = _read_varints(octets, at + 1)
    offset_deltas, at = _read_varints(octets, at)
    keys, at = _read_spans(octets, at, record_ends)
    values, at = _read_spans(octets, at, record_ends)
    if (at >= record_ends).any():
        raise MalformedBatch("a record is shorter than its fields")

    in_order = (offset_deltas[1:] > offset_deltas[:-1]) | ~is_later[1:]
    if (
        not in_order.all()
        or offset_deltas.min() < 0
        or (offset_deltas[lasts] > headers["last_offset_delta"]).any()
    ):
        raise MalformedBatch("its offsets are out of order")
    offsets = offset_deltas + np.repeat(headers["base_offset"].astype(np.int64), counts)
    wanted_headers = _find_headers(octets, at, record_ends, header_names) if header_names else []
    times_ms = _times_ms(headers, counts, time_deltas)
    return Records(batch, lengths, offsets, times_ms, keys, values, wanted_headers)


def _size(first: int, second: int) -> int:
    """The size of a record that begins with these two bytes, or 0 if its length takes more."""
    if first & 1 or (first > 127 and second > 127):
        return 0
    return 1 + (first >> 1) if first < 128 else 2 + (first - 128 + (second << 7) >> 1)


_SIZES = [
    [_size(first, second) for second in range(256)] if first > 127 else [_size(first, 0)] * 256
    for first in range(256)
]


def _follow_lengths(buffer: memoryview, starts: list[int], counts: list[int]) -> list[int]:
    """The size of each record but the last of its batch. This is the only loop over records."""
    by_two_bytes, shifted, sizes = _SIZES, buffer[1:], []
    for at, count in zip(starts, counts, strict=True):
        for _ in repeat(None, count - 1):
            size = by_two_bytes[buffer[at]][shifted[at]] or _long_size(buffer, at)
            sizes.append(size)
            at += size
    return sizes


def _long_size(buffer: memoryview, at: int) -> int:
    zigzag = 0
    for place in range(5):
        zigzag |= (buffer[at + place] & 127) << 7 * place
        if buffer[at + place] < 128 and not zigzag & 1:
            return place + 1 + (zigzag >> 1)
    raise MalformedBatch("a record has an impossible length")


def _read_spans(octets: Octets, at: Ints, record_ends: Ints) -> tuple[Spans, Ints]:
    """A field of bytes that follow their size, and the place after it."""
    sizes, starts = _read_varints(octets, at)
    filled = np.maximum(sizes, 0)
    if (filled > record_ends - starts).any():
        raise MalformedBatch("a record is shorter than its fields")
    return Spans(starts, sizes), starts + filled


def _times_ms(headers: BatchHeaders, counts: Ints, deltas: Ints) -> Ints:
    times_ms = deltas + np.repeat(headers["base_time_ms"].astype(np.int64), counts)
    by_broker = headers["attributes"] & LOG_APPEND_TIME != 0
    if by_broker.any():
        times_ms[np.repeat(by_broker, counts)] = np.repeat(
            headers["max_time_ms"][by_broker], counts[by_broker]
        )
    return np.maximum(times_ms, NO_TIME)


def _find_headers(octets: Octets, at: Ints, record_ends: Ints, names: Sequence[bytes]) -> list[Spans]:
    """Reads the first header of all records, then the second, and so on. The last of a name wins."""
    found = [Spans(at.copy(), np.full(len(at), -1)) for _ in names]
    counts, at = _read_varints(octets, at)
    rows = np.arange(len(at))
    for number in range(min(int(counts.max()), MAX_HEADERS_SEARCHED)):
        has_more = counts[rows] > number
        rows = rows[has_more]
        keys, at = _read_spans(octets, at[has_more], record_ends[rows])
        values, at = _read_spans(octets, at, record_ends[rows])
        for name, spans in zip(names, found, strict=True):
            alike = np.flatnonzero(keys.sizes == len(name))
            same = alike[(gather(octets, keys.starts[alike], len(name)) == list(name)).all(axis=1)]
            spans.starts[rows[same]], spans.sizes[rows[same]] = values.starts[same], values.sizes[same]
    return found


def _read_varints(octets: Octets, at: Ints) -> tuple[Ints, Ints]:
    r"""The zigzag varint at each place, and the place after it. The caller checks that those are in bounds.

    >>> _read_varints(np.frombuffer(b"\x01\xac\x02", np.uint8), np.array([0, 1]))
    (array([ -1, 150]), array([1, 3]))
    """
    octet = octets.take(at, mode="clip")
    zigzag: Any = octet & 127
    sizes = np.ones(len(at), np.uint8)
    for shift in range(7, 71, 7):
        continues = octet >> 7
        if not continues.any():
            signed = f"i{zigzag.itemsize}"
            return ((zigzag >> 1).view(signed) ^ -(zigzag & 1).view(signed)).astype(np.int64), at + sizes
        # Narrow integers are quicker to work on.
        octet = octets[min(shift // 7, len(octets) - 1) :].take(at, mode="clip") * continues
        zigzag = zigzag | (octet & 127).astype(np.min_scalar_type(127 << min(shift, 56))) << shift
        sizes += continues
    raise MalformedBatch("a number is longer than ten bytes")


# Compression. Each codec writes into a buffer of fixed size, which stops a decompression bomb.


def _copy(body: memoryview, output: memoryview) -> int:
    output[: len(body)] = body
    return len(body)


def _snappy(body: memoryview, output: memoryview) -> int:
    """librdkafka writes one raw block, and Java a header and then blocks that follow their sizes."""
    if body[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
        return cramjam.snappy.decompress_raw_into(body, output)
    at, size = _XERIAL_HEADER_BYTES, 0
    while at < len(body):
        end = at + 4 + int.from_bytes(body[at : at + 4])
        size += cramjam.snappy.decompress_raw_into(body[at + 4 : end], output[size:])
        at = end
    return size


def _zstd(body: memoryview, output: memoryview) -> int:
    reader = _ZSTD.stream_reader(body, read_across_frames=True)
    size: int = reader.readinto(output)
    if size == len(output) and reader.read(1):
        raise ValueError("there is more")
    return size


_CODECS: dict[int, Callable[[memoryview, memoryview], int]] = {
    0: _copy,
    1: cramjam.gzip.decompress_into,
    2: _snappy,
    3: cramjam.lz4.decompress_into,
    4: _zstd,
}


def _decompress_into(codec: int, body: memoryview, output: memoryview) -> int:
    """Gives the number of bytes written."""
    try:
        return _CODECS[codec](body, output[:MAX_BATCH_BYTES])
    except KeyError:
        raise MalformedBatch(f"it names codec {codec}, which Kafka does not have") from None
    except (cramjam.DecompressionError, zstandard.ZstdError, ValueError) as error:
        raise MalformedBatch(
            f"it does not decompress to {MAX_BATCH_BYTES >> 20} MiB or less ({error})"
        ) from None
