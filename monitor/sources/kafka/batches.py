"""Finds the record batches in a fetch, and keeps those that are whole, intact and committed.

No field of a batch that fails its CRC is trusted. Reading stops before such a batch, so that it comes first
in the next fetch. Only if it is damaged there is it skipped.
"""

import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from monitor.core.columns import Bools, Ints
from monitor.sources.bodies import Octets

HEADER = np.dtype(
    [
        ("base_offset", ">i8"),
        ("length", ">i4"),  # Of all that follows it.
        ("leader_epoch", ">i4"),
        ("magic", "i1"),
        ("crc", ">u4"),  # Of all that follows it.
        ("attributes", ">i2"),
        ("last_offset_delta", ">i4"),
        ("base_time_ms", ">i8"),
        ("max_time_ms", ">i8"),
        ("producer", ">i8"),
        ("producer_epoch", ">i2"),
        ("base_sequence", ">i4"),
        ("count", ">i4"),
    ]
)
CODEC, LOG_APPEND_TIME, TRANSACTIONAL, CONTROL = 0x07, 0x08, 0x10, 0x20  # Bits of `attributes`.
UP_TO_LENGTH, UP_TO_CRC = 12, 21  # Bytes of the header, up to and including those fields.
NO_EPOCH = -1
_MAGIC_AT = 16  # The format's number is at this byte in every format.

BatchHeaders = NDArray[np.void]

_LENGTH = struct.Struct(">8xi")


class RecordSet(NamedTuple):
    """What one fetch returned for one partition. The last batch may be cut short."""

    partition: int
    offset: int  # The one asked for, which may be in the middle of the first batch.
    high_watermark: int
    data: bytes | memoryview
    aborted: Sequence[tuple[int, int]] = ()  # The first offset and the producer of each aborted transaction.


class SetEnd(NamedTuple):
    """Where the next fetch of a partition begins."""

    next_offset: int
    leader_epoch: int = NO_EPOCH
    is_damaged: bool = False  # The offsets before `next_offset` cannot be read.


@dataclass(frozen=True, slots=True)
class RecordBatches:
    data: Octets
    headers: BatchHeaders
    starts: Ints  # Of each batch's records in `data`.
    ends: Ints
    sets: Ints  # Which record set each batch came from.


def find_batches(sets: Sequence[RecordSet]) -> tuple[RecordBatches, list[SetEnd]]:
    """The batches that hold records for the reader, and where each set ends."""
    own_bounds = [np.fromiter(_batch_bounds(record_set.data), np.int64) for record_set in sets]
    wholes = [
        np.frombuffer(each.data, np.uint8)[: own[-1]] for each, own in zip(sets, own_bounds, strict=True)
    ]
    data, bounds = np.concatenate(wholes), np.cumsum([0, *map(len, wholes)])
    starts = np.concatenate([own[:-1] + start for own, start in zip(own_bounds, bounds[:-1], strict=True)])
    headers = gather(data, starts, HEADER.itemsize).view(HEADER).ravel()
    ends = starts + UP_TO_LENGTH + headers["length"]
    set_of = np.searchsorted(bounds, starts, side="right") - 1

    checked = map(data.data.__getitem__, map(slice, (starts + UP_TO_CRC).tolist(), ends.tolist()))
    intact = np.fromiter(map(crc32c, checked), np.uint32, len(starts)) == headers["crc"]
    intact &= headers["magic"] == 2
    intact &= _offsets_fit(headers, sets, set_of, intact)

    wanted = np.zeros(len(starts), np.bool_)
    set_ends = []
    for record_set, (first, stop) in zip(
        sets, pairwise(np.searchsorted(starts, bounds).tolist()), strict=True
    ):
        usable, set_end = _usable(record_set, headers[first:stop], intact[first:stop])
        rows = slice(first + usable.start, first + usable.stop)
        wanted[rows] = ~_aborted(headers[rows], record_set.aborted) if record_set.aborted else True
        set_ends.append(set_end)
    wanted &= (headers["attributes"] & CONTROL == 0) & (headers["count"] != 0)
    wanted &= next_offsets(headers) > np.array([each.offset for each in sets])[set_of]
    kept = slice(None) if wanted.all() else wanted
    batches = RecordBatches(data, headers[kept], starts[kept] + HEADER.itemsize, ends[kept], set_of[kept])
    return batches, set_ends


def next_offsets(headers: BatchHeaders) -> Ints:
    """Compaction keeps a batch's last offset even when it removes the last record."""
    following: Ints = headers["base_offset"] + headers["last_offset_delta"] + 1
    return following


def is_old_format(data: bytes | memoryview) -> bool:
    """Whether a record set begins with an intact message of Kafka 0.10 or earlier, which has another CRC."""
    if len(data) <= _MAGIC_AT or data[_MAGIC_AT] > 1:
        return False
    end = UP_TO_LENGTH + _LENGTH.unpack_from(data)[0]
    return end > _MAGIC_AT and zlib.crc32(data[_MAGIC_AT:end]) == int.from_bytes(data[UP_TO_LENGTH:_MAGIC_AT])


def lacks_times(data: bytes | memoryview) -> bool:
    """Whether a record set begins with a batch in which no record has a time."""
    header = np.frombuffer(bytes(data[: HEADER.itemsize]).ljust(HEADER.itemsize, b"\0"), HEADER)[0]
    return bool(header["magic"] == 2 and header["max_time_ms"] < 0)


def _batch_bounds(data: bytes | memoryview) -> Iterator[int]:
    """Where each whole batch begins, and where the last of them ends."""
    read_length, shortest = _LENGTH.unpack_from, HEADER.itemsize - UP_TO_LENGTH
    start, end = 0, len(data)
    last_start = end - HEADER.itemsize
    yield start
    while start <= last_start:
        (length,) = read_length(data, start)
        start += UP_TO_LENGTH + length
        if length < shortest or start > end:
            return
        yield start


def _offsets_fit(headers: BatchHeaders, sets: Sequence[RecordSet], set_of: Ints, intact: Bools) -> Bools:
    """The CRC does not cover the base offset, and a wrong one would move the position.

    The broker notes the high watermark before it reads the log, so a good batch may end past it. Such a batch
    begins at that watermark, or where the batch before it ends.
    """
    bases, nexts = headers["base_offset"], next_offsets(headers)
    asked, high_watermarks = np.array([(each.offset, each.high_watermark) for each in sets])[set_of].T
    is_first = np.diff(set_of, prepend=-1) != 0
    follows_on = np.where(is_first, (bases <= asked) | (bases == high_watermarks), bases == np.roll(nexts, 1))
    fits: Bools = (bases >= 0) & (bases < nexts) & ((nexts <= high_watermarks) | follows_on)
    fits[1:] &= (bases[1:] >= nexts[:-1]) | is_first[1:] | ~(intact & fits)[:-1]
    return fits


def _usable(record_set: RecordSet, headers: BatchHeaders, intact: Bools) -> tuple[slice, SetEnd]:
    """The first run of intact batches, unless damage lies between it and the offset asked for."""
    offset, first, stop = record_set.offset, 0, len(headers)
    if not stop:
        return slice(0, 0), SetEnd(offset)
    if not intact.all():
        first = int(intact.argmax())
        resume = int(headers["base_offset"][first]) if intact[first] else _past_damage(record_set, headers)
        if not intact[0] and resume > offset:
            return slice(0, 0), SetEnd(resume, is_damaged=True)
        stop = first + int(np.append(intact[first:], False).argmin())
    last = headers[stop - 1]
    next_offset = int(last["base_offset"]) + int(last["last_offset_delta"]) + 1
    return slice(first, stop), SetEnd(max(offset, next_offset), int(last["leader_epoch"]))


def _past_damage(record_set: RecordSet, headers: BatchHeaders) -> int:
    """With no intact batch after it, a damaged one is skipped only as far as two of its fields agree."""
    base, count, last_delta = (
        int(headers[0][name]) for name in ("base_offset", "count", "last_offset_delta")
    )
    claimed_end = base + min(count, last_delta + 1)
    is_credible = base <= record_set.offset < claimed_end <= record_set.high_watermark
    return claimed_end if is_credible else record_set.offset + 1


def _aborted(headers: BatchHeaders, transactions: Sequence[tuple[int, int]]) -> Bools:
    """A producer has one transaction open at a time, so its next marker ends the aborted one."""
    upcoming = sorted(transactions, reverse=True)
    aborting: set[int] = set()
    aborted = np.zeros(len(headers), np.bool_)
    columns = (headers["producer"], headers["attributes"], next_offsets(headers))
    for row, (producer, attributes, next_offset) in enumerate(
        zip(*(c.tolist() for c in columns), strict=True)
    ):
        while upcoming and upcoming[-1][0] < next_offset:
            aborting.add(upcoming.pop()[1])
        if attributes & CONTROL:
            aborting.discard(producer)
        elif attributes & TRANSACTIONAL and producer in aborting:
            aborted[row] = True
    return aborted


def gather(octets: Octets, at: Ints, width: int) -> Octets:
    """A row of `width` bytes from each place."""
    if not len(at):
        return np.empty((0, width), np.uint8)
    return np.lib.stride_tricks.sliding_window_view(octets, width)[at]
