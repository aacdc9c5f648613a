"""The join's entries on disk: an append-only log, in which an entry's address is its number.

Ids are random, so a table keyed by id would rewrite a random page for each message. Here:

- `Log` appends entries in blocks, and deletes a block once none of its entries is live.
- `Liveness` has a bit for each address. Removing an entry clears its bit, and leaves its block as it is.
- `Index` finds the addresses of an id. It is in memory only, and is rebuilt from the blocks at a start.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from math import inf
from operator import attrgetter

import numpy as np
from cramjam import lz4
from msgspec import Struct, msgpack
from numpy.typing import NDArray

from monitor.core.columns import Bools, Coded, Ints, run_starts
from monitor.core.errors import StateError
from monitor.runtime.join.entries import KEY, NO_ENTRIES, Entries, Keys
from monitor.runtime.state.database import Blobs, Damage

Fingerprints = NDArray[np.uint32]

BLOCK = 32  # Entries in a block. A lookup reads a whole one.
MAX_SPAN = 2**32  # Between the lowest address in use and the highest.
MOST_BYTES_AT_ONCE = 2**24  # Of predictions and truths. Decoded, a set of labels takes ten times as much.
_NEVER_MS = np.iinfo(np.int64).max
_PAGE = 2**14  # Addresses whose bits are saved together.
_LOW_BITS = MAX_SPAN - 1
_RUN_RATIO = 6  # Each run of the index is at least so many times as long as the next.
_SLOTS_AT_ONCE = 2**18
_FINGERPRINT = np.dtype("<u4")  # The first bytes of a key.
_BLOCKS_AT_ONCE = 2**14
_BODY_BYTES_AT_ONCE = 2**19
_NUMBER_COLUMNS = {
    "time_ms": "<i8",
    "predicted_ms": "<i8",
    "truth_ms": "<i8",
    "position": "<i8",
    "weight": "<i8",
    "truth_count": "<i8",
    "confidence": "<f8",
}
_NUMBERS = np.dtype(list(_NUMBER_COLUMNS.items()))


class _Head(Struct, array_like=True, gc=False):
    """All that a restart needs of a block."""

    oldest_ms: int
    keys: bytes


class _Block(_Head):
    body: bytes  # A `_Body`, compressed with LZ4.


class _Body(Struct, array_like=True, gc=False):
    numbers: bytes  # An array of `_NUMBERS`.
    predictions: list[bytes]
    truths: list[bytes]


_encode = msgpack.Encoder().encode
_decode_head = msgpack.Decoder(_Head).decode
_decode_block = msgpack.Decoder(_Block).decode
_decode_body = msgpack.Decoder(_Body).decode


class Log:
    def __init__(self, blocks: Blobs, liveness: Blobs, end: int) -> None:
        self.end = end  # The next entry's address.
        self._blocks = blocks
        self._live = Liveness(liveness, end)
        self._index = Index()
        saved = ((number, _decode_head(data)) for number, data in blocks)
        while heads := dict(islice(saved, _BLOCKS_AT_ONCE)):
            self._add_to_index(heads)
        if len(self._index) != self._live.count:
            raise Damage("a row of join_blocks is missing")
        self._last_block = self._read(np.arange(end // BLOCK * BLOCK, end), inf)  # Until it is full.

    def find(self, keys: Keys, most_bytes: float = inf) -> tuple[Entries, Ints] | None:
        """The entries with these keys, and a few with others, and their addresses. None if too large."""
        addresses = self._index.find(_fingerprints(keys))
        addresses = addresses[self._live.of(addresses)]
        entries = self._read(addresses, most_bytes)
        return (entries, addresses) if len(entries) == len(addresses) else None

    def append(self, entries: Entries) -> None:
        if not len(entries):
            return
        addresses = np.arange(self.end, self.end + len(entries))
        self._live.add(addresses)
        if addresses[-1] - self._live.start >= MAX_SPAN:
            raise StateError(f"the join cannot hold over {MAX_SPAN:,} messages; shorten join.horizon")
        self._index.add(_fingerprints(entries.key), addresses)

        # The last block is filled up first, so that a trickle of messages takes no more room than a flood.
        first = self.end // BLOCK
        entries = Entries.concatenate([self._last_block, entries])
        self._blocks.put(enumerate(encode_blocks(entries), first))
        oldest_ms = _oldest_ms(entries)
        self._live.set_oldest(first + np.arange(len(oldest_ms)), oldest_ms)
        self._last_block = entries[np.arange(len(entries) // BLOCK * BLOCK, len(entries))]
        self.end += len(addresses)

    def remove(self, addresses: Ints) -> None:
        """`addresses` ascend."""
        if not len(addresses):
            return
        emptied = self._live.remove(addresses)
        self._blocks.delete(emptied[emptied != self.end // BLOCK].tolist())
        # Removed entries stay in the index until they are a third of it.
        if len(self._index) > 1.5 * self._live.count + 2**16:
            self._index.keep_only(self._live.of)

    def remove_older(self, time_ms: int, limit: int) -> tuple[Entries, bool]:
        """Checks up to `limit` entries. Gives those that it removed, and whether more are left to check."""
        due = self._live.blocks_older_than(time_ms)
        blocks = due[: limit // BLOCK]
        if not len(blocks):
            return NO_ENTRIES, False
        addresses = self._live.in_blocks(blocks)
        entries = self._read(addresses, MOST_BYTES_AT_ONCE)
        if len(entries) < len(addresses):
            blocks, addresses = blocks[blocks < addresses[len(entries)] // BLOCK], addresses[: len(entries)]
        is_old = entries.time_ms < time_ms
        oldest_ms = np.full(len(blocks), _NEVER_MS)
        np.minimum.at(
            oldest_ms, np.searchsorted(blocks, addresses[~is_old] // BLOCK), entries.time_ms[~is_old]
        )
        self._live.set_oldest(blocks, oldest_ms)
        self.remove(addresses[is_old])
        return entries[is_old], len(due) > len(blocks)

    def write(self) -> None:
        """Completes the open transaction. Blocks are in it already."""
        self._live.write()

    def _read(self, addresses: Ints, most_bytes: float) -> Entries:
        """`addresses` ascend. It stops at the end of a block, soon after the entries pass `most_bytes`."""
        if not len(addresses):
            return NO_ENTRIES
        numbers = _distinct(addresses // BLOCK)
        rows, parts = _rows_in(numbers, addresses), []
        for keys, bodies in _decompressed(
            self._blocks.get(numbers.tolist()), min(most_bytes, _BODY_BYTES_AT_ONCE)
        ):
            end = np.searchsorted(rows, len(keys))
            parts.append(part := _entries(keys, bodies, rows[:end]))
            rows = rows[end:] - len(keys)
            most_bytes -= part.prediction.lookup(len).sum() + part.truth.lookup(len).sum()
            if most_bytes < 0:
                break
        return Entries.concatenate(parts)

    def _add_to_index(self, heads: dict[int, _Head]) -> None:
        numbers = np.fromiter(heads, np.int64)
        keys = np.frombuffer(b"".join(head.keys for head in heads.values()), KEY)
        addresses = self._live.in_blocks(numbers)
        self._index.add(_fingerprints(keys)[_rows_in(numbers, addresses)], addresses)
        self._live.set_oldest(numbers, np.fromiter((head.oldest_ms for head in heads.values()), np.int64))


def encode_blocks(entries: Entries) -> Iterator[bytes]:
    table = np.empty(len(entries), _NUMBERS)
    for name in _NUMBER_COLUMNS:
        table[name] = getattr(entries, name)
    keys, numbers = entries.key.data, table.data
    predictions, truths = entries.prediction.to_list(), entries.truth.to_list()
    for block, oldest_ms in enumerate(_oldest_ms(entries).tolist()):
        rows = slice(block * BLOCK, (block + 1) * BLOCK)
        body = lz4.compress_block(_encode((numbers[rows], predictions[rows], truths[rows])))
        yield _encode((oldest_ms, keys[rows], memoryview(body)))


def _decompressed(blocks: Iterable[bytes], most_bytes: float) -> Iterator[tuple[Keys, list[_Body]]]:
    """The blocks' keys and bodies, in parts that end as soon as they pass `most_bytes`."""
    keys, bodies, size = [], [], 0
    for block in map(_decode_block, blocks):
        data = lz4.decompress_block(block.body)
        keys.append(block.keys)
        bodies.append(_decode_body(data))
        size += len(data)
        if size > most_bytes:
            yield np.frombuffer(b"".join(keys), KEY), bodies
            keys, bodies, size = [], [], 0
    if bodies:
        yield np.frombuffer(b"".join(keys), KEY), bodies


def _entries(keys: Keys, bodies: list[_Body], rows: Ints) -> Entries:
    def values(name: str) -> Coded[bytes]:
        column = list(chain.from_iterable(map(attrgetter(name), bodies)))
        return Coded.of(Coded(rows, column).to_list())

    numbers = np.frombuffer(b"".join(body.numbers for body in bodies), _NUMBERS).take(rows)
    return Entries(
        key=keys[rows],
        prediction=values("predictions"),
        truth=values("truths"),
        **{name: numbers[name] for name in _NUMBER_COLUMNS},
    )


def _rows_in(blocks: Ints, addresses: Ints) -> Ints:
    """Where the addresses are if these blocks are put end to end."""
    return np.searchsorted(blocks, addresses // BLOCK) * BLOCK + addresses % BLOCK


def _oldest_ms(entries: Entries) -> Ints:
    return np.minimum.reduceat(entries.time_ms, np.arange(0, len(entries), BLOCK))


class Liveness:
    """Which addresses are live, and the time of each block's oldest live entry.

    The arrays cover whole pages, and drop them as the oldest entries go. Methods take ascending addresses.
    """

    def __init__(self, pages: Blobs, end: int) -> None:
        self._pages = pages
        self._changed_pages: set[int] = set()
        saved = dict(pages)
        self.start = min(saved, default=end // _PAGE) * _PAGE
        self._is_live = np.zeros((end // _PAGE + 1) * _PAGE - self.start, np.bool_)
        for page, bits in saved.items():
            self._page(page)[:] = np.unpackbits(np.frombuffer(bits, np.uint8))
        self._oldest_ms = np.full(len(self._is_live) // BLOCK, _NEVER_MS)
        self.count = int(np.count_nonzero(self._is_live))

    def of(self, addresses: Ints) -> Bools:
        """Whether each address is live. Here the addresses may come in any order."""
        return (addresses >= self.start) & self._is_live.take(addresses - self.start, mode="clip")

    def in_blocks(self, blocks: Ints) -> Ints:
        """The live addresses."""
        addresses = (blocks[:, np.newaxis] * BLOCK + np.arange(BLOCK)).ravel()
        return addresses[self.of(addresses)]

    def add(self, addresses: Ints) -> None:
        if addresses[-1] >= self.start + len(self._is_live):
            self._slide(int(addresses[0]), int(addresses[-1]))
        self._set(addresses, True)
        self.count += len(addresses)

    def remove(self, addresses: Ints) -> Ints:
        """Gives the blocks that this empties."""
        self._set(addresses, False)
        self.count -= len(addresses)
        blocks = _distinct(addresses // BLOCK)
        emptied = blocks[~self._is_live.reshape(-1, BLOCK)[blocks - self.start // BLOCK].any(axis=1)]
        self.set_oldest(emptied, _NEVER_MS)
        return emptied

    def set_oldest(self, blocks: Ints, time_ms: Ints | int) -> None:
        """No live entry of the block may be older. Too early a time only costs a needless read."""
        self._oldest_ms[blocks - self.start // BLOCK] = time_ms

    def blocks_older_than(self, time_ms: int) -> Ints:
        return np.flatnonzero(self._oldest_ms < time_ms) + self.start // BLOCK

    def write(self) -> None:
        in_use = {
            page for page in self._changed_pages if page * _PAGE >= self.start and self._page(page).any()
        }
        self._pages.delete(self._changed_pages - in_use)
        self._pages.put((page, np.packbits(self._page(page)).tobytes()) for page in sorted(in_use))
        self._changed_pages.clear()

    def _set(self, addresses: Ints, is_live: bool) -> None:
        self._is_live[addresses - self.start] = is_live
        self._changed_pages.update(_distinct(addresses // _PAGE).tolist())

    def _page(self, page: int) -> Bools:
        return self._is_live[page * _PAGE - self.start :][:_PAGE]

    def _slide(self, first_new: int, last_new: int) -> None:
        """Drops the pages below the lowest live address, and makes room with a quarter to spare."""
        lowest = self.start + int(self._is_live.argmax()) if self.count else first_new
        start = lowest // _PAGE * _PAGE
        dropped, self.start = start - self.start, start
        room = ((last_new - start) * 5 // 4 // _PAGE + 1) * _PAGE - len(self._is_live[dropped:])
        self._is_live = np.concatenate([self._is_live[dropped:], np.zeros(max(room, 0), np.bool_)])
        self._oldest_ms = np.concatenate(
            [self._oldest_ms[dropped // BLOCK :], np.full(max(room, 0) // BLOCK, _NEVER_MS)]
        )


def _distinct(ascending: Ints) -> Ints:
    return ascending[run_starts(ascending)]


class Index:
    """From a key's fingerprint to the addresses of its entries, in 8 bytes of memory an entry.

    A slot is a 32-bit fingerprint above the low 32 bits of an address. Slots lie in a few sorted runs, as in
    a log-structured merge tree, so that adding and finding both work on whole arrays.
    """

    def __init__(self) -> None:
        self._runs: list[Ints] = []
        self._highest = 0

    def __len__(self) -> int:
        return sum(map(len, self._runs))

    def add(self, fingerprints: Fingerprints, addresses: Ints) -> None:
        """Addresses ascend, within a call and from one to the next."""
        if not len(addresses):
            return
        self._highest = int(addresses[-1])
        run = np.sort(_lowest_slots(fingerprints) | addresses & _LOW_BITS)
        while self._runs and len(self._runs[-1]) < _RUN_RATIO * len(run):
            run = np.concatenate([self._runs.pop(), run])
            run.sort(kind="stable")  # It notices the two sorted halves, and merges them in linear time.
        self._runs.append(run)

    def find(self, fingerprints: Fingerprints) -> Ints:
        """Every address that was added with one of these fingerprints, in ascending order."""
        wanted = np.sort(_lowest_slots(fingerprints))  # In order, the searches share the processor's cache.
        wanted = wanted[run_starts(wanted)]
        found = [np.zeros(0, np.int64)]
        for run in self._runs:
            starts = np.searchsorted(run, wanted)
            is_there = run.take(starts, mode="clip") & ~_LOW_BITS == wanted
            starts = starts[is_there]
            sizes = np.searchsorted(run, wanted[is_there] | _LOW_BITS, side="right") - starts
            # Each of the ranges from `starts` on, end to end.
            found.append(run[np.repeat(starts + sizes - np.cumsum(sizes), sizes) + np.arange(sizes.sum())])
        return np.sort(self._addresses(np.concatenate(found)))

    def keep_only(self, is_wanted: Callable[[Ints], Bools]) -> None:
        for number, run in enumerate(self._runs):
            parts = np.split(run, range(_SLOTS_AT_ONCE, len(run), _SLOTS_AT_ONCE))
            self._runs[number] = run[np.concatenate([is_wanted(self._addresses(part)) for part in parts])]
        self._runs = [run for run in self._runs if len(run)]

    def _addresses(self, slots: Ints) -> Ints:
        """Restores the high bits, which is possible since all are within `MAX_SPAN` of the highest."""
        return self._highest - (self._highest - (slots & _LOW_BITS) & _LOW_BITS)


def _lowest_slots(fingerprints: Fingerprints) -> Ints:
    return fingerprints.astype(np.int64) << 32


def _fingerprints(keys: Keys) -> Fingerprints:
    return keys.view(_FINGERPRINT)[:: KEY.itemsize // _FINGERPRINT.itemsize]
