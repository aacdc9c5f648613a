"""The two kinds of window: one of time, and one of each class's latest 100 examples.

A time window has 60 equal slots, aligned to the epoch, and holds the current slot and the 59 before. An event
goes to the slot of its own time. One older than the window is not in it; one a little ahead of the clock
waits in its slot until the clock gets there.

The latest examples are kept in whole seconds, newest first, until there are at least 100. So neither kind
depends on the order in which events arrive.

Both keep a sum as a few parts that never change, as a log-structured merge tree does. Adding then costs only
what is added, snapshots share the parts, and a save writes only the new ones.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, pairwise
from typing import Any, TypeVar

import numpy as np

from monitor.core.cells import NO_CELLS, CellRows, Cells
from monitor.core.columns import Bools, Coded, Ints, run_starts
from monitor.core.grouping import sum_by, totals

SLOTS = 60
RECENT_WINDOW = "last_100"
_EXAMPLES = 100
_KEPT_EXAMPLES = 120  # The spare ones move up when a corrected truth takes an example away.
_STREAMS_A_BLOCK = 256
_CLASSES_A_BLOCK = 8_192  # Over all the streams of a block of `Recent`, which then holds about 30 MB.
_SMALL_PART = 512  # Merging this few rows costs no more than keeping them apart.

Time = TypeVar("Time", int, Ints)
Part = TypeVar("Part", bound=Sized)
Parts = tuple[Cells, ...]


def with_part(
    parts: tuple[Part, ...], new: Part, merge: Callable[[Sequence[Part]], Part]
) -> tuple[Part, ...]:
    """Adds a part, merging the last ones so that each is at least twice the size of the next."""
    kept, size = len(parts), len(new)
    while kept and len(parts[kept - 1]) < max(2 * size, _SMALL_PART):
        kept -= 1
        size += len(parts[kept])
    return (*parts[:kept], new if kept == len(parts) else merge([*parts[kept:], new]))


def _block_of(stream: int, size: int = _STREAMS_A_BLOCK) -> range:
    """The streams that are added up together. A scrape of a wide model reads only a few of its blocks."""
    start = stream - stream % size
    return range(start, start + size)


class RunningSums:
    """Caches a window's total for each block of streams, and updates it by the parts that have changed since.

    Any thread may call it: an entry is replaced whole, and a stale one only costs time.
    """

    def __init__(self) -> None:
        self._last: dict[range, tuple[frozenset[Cells], Cells]] = {}

    def of(self, parts: frozenset[Cells], block: range) -> Cells:
        held, total = self._last.get(block, (frozenset(), NO_CELLS))
        if _size(parts ^ held) >= _size(parts & held):
            held, total = frozenset(), NO_CELLS
        added = [part.of_streams(block) for part in parts - held]
        total = Cells.total([total, *added, *(-part.of_streams(block) for part in held - parts)])
        self._last[block] = parts, total
        return total

    def drop_stale(self, parts: Iterable[Cells]) -> None:
        """A block that is no longer read would otherwise hold on to old parts."""
        present = set(parts)
        self._last = {block: last for block, last in self._last.copy().items() if present & last[0]}


def _size(parts: Iterable[Cells]) -> int:
    return sum(map(len, parts))


@dataclass(frozen=True, slots=True)
class WindowView:
    slots: Mapping[int, Parts]  # By start time in ms, ascending.
    start_ms: int
    slot_ms: float
    _running_sums: RunningSums
    _totals: dict[range, Cells] = field(default_factory=dict)

    def of_stream(self, stream: int) -> Cells:
        """Its total over the window, as in `Cells.of_stream`."""
        if (block := _block_of(stream)) not in self._totals:
            parts = frozenset(chain(*self.slots.values()))
            self._totals[block] = self._running_sums.of(parts, block).positive()
        return self._totals[block].of_stream(stream)

    def of_slots(self, starts_ms: Iterable[int], streams: Collection[int]) -> Cells:
        """The total of these slots, for these streams and those numbered between them."""
        wanted = range(min(streams, default=0), max(streams, default=0) + 1)
        parts = (part.of_streams(wanted) for start_ms in starts_ms for part in self.slots[start_ms])
        return Cells.total(parts).positive()


@dataclass(slots=True)
class Window:
    length_s: int
    slots: dict[int, Parts] = field(default_factory=dict)
    _running_sums: RunningSums = field(default_factory=RunningSums)
    _expired_at_slot: int | None = None

    def slot_of(self, time_ms: Time) -> Time:
        return time_ms * SLOTS // (self.length_s * 1000)

    def start_ms(self, slot: Time) -> Time:
        """The first millisecond of a slot."""
        return -(-slot * self.length_s * 1000 // SLOTS)

    def oldest_ms(self, now_ms: int) -> int:
        """The first millisecond that is in the window."""
        return self.start_ms(self.slot_of(now_ms) - SLOTS + 1)

    def add(self, parts: Iterable[tuple[int, Cells]], now_ms: int) -> None:
        """Each part comes with its time, in ascending order."""
        oldest = self.slot_of(now_ms) - SLOTS + 1
        for slot, in_slot in groupby(parts, lambda part: self.slot_of(part[0])):
            if slot >= oldest and (cells := Cells.total(cells for _, cells in in_slot)):
                self.put(slot, cells)

    def put(self, slot: int, cells: Cells) -> None:
        self.slots[slot] = with_part(self.slots.get(slot, ()), cells, Cells.total)

    def expire(self, now_ms: int) -> None:
        """Also merges the parts of the slots that are over."""
        current = self.slot_of(now_ms)
        if current != self._expired_at_slot:
            self._expired_at_slot = current
            self.slots = {
                slot: parts if len(parts) == 1 or slot >= current else (Cells.total(parts),)
                for slot, parts in self.slots.items()
                if slot > current - SLOTS
            }
            self._running_sums.drop_stale(chain(*self.slots.values()))

    def cap_times(self, time_ms: int) -> None:
        """Moves what is later than this time to it."""
        last = self.slot_of(time_ms)
        for part in [part for slot in list(self.slots) if slot > last for part in self.slots.pop(slot)]:
            self.put(last, part)

    def view(self, now_ms: int) -> WindowView:
        current = self.slot_of(now_ms)
        inside = sorted(slot for slot in self.slots if current - SLOTS < slot <= current)
        slots = {self.start_ms(slot): self.slots[slot] for slot in inside}
        return WindowView(slots, self.oldest_ms(now_ms), 1000 * self.length_s / SLOTS, self._running_sums)

    def change(self, change: Callable[[Cells], Cells]) -> None:
        self.slots = {slot: tuple(map(change, parts)) for slot, parts in self.slots.items()}

    def dump(self) -> dict[str, Any]:
        slots = [[slot, [part.table for part in parts]] for slot, parts in self.slots.items()]
        return {"length_s": self.length_s, "slots": slots}

    @staticmethod
    def restored(saved: Mapping[str, Any]) -> "Window":
        return Window(saved["length_s"], {slot: tuple(map(Cells, tables)) for slot, tables in saved["slots"]})


class Windows(dict[str, Window]):
    """Windows that count the same events, by name.

    A span is the time from the start of one slot, of any window, to the next. There are few, so rows are
    summed once, by span, and the windows share those sums.
    """

    @staticmethod
    def of(lengths_s: Mapping[str, int]) -> "Windows":
        return Windows({name: Window(length_s) for name, length_s in lengths_s.items()})

    def copy(self) -> "Windows":
        return Windows({name: replace(window, slots=dict(window.slots)) for name, window in self.items()})

    def oldest_ms(self, now_ms: int) -> int:
        return min(window.oldest_ms(now_ms) for window in self.values())

    def spans(self, time_ms: Ints, now_ms: int) -> tuple[Ints, list[int]]:
        """The number of each row's span, and a time within each span.

        Slots that have left their window do not count, nor do those ahead of the clock that hold no row.
        """
        first_ms, last_ms = int(time_ms.min()), int(time_ms.max())
        ahead_ms = time_ms.compress(time_ms > now_ms) if last_ms > now_ms else None
        starts_ms: set[int] = set()
        for window in self.values():
            first = max(window.slot_of(first_ms) + 1, window.slot_of(now_ms) - SLOTS + 1)
            starts_ms.update(map(window.start_ms, range(first, window.slot_of(min(last_ms, now_ms)) + 1)))
            if ahead_ms is not None:
                starts_ms.update(map(window.start_ms, Coded.of_integers(window.slot_of(ahead_ms)).values))
        later_ms = sorted(start_ms for start_ms in starts_ms if start_ms > first_ms)
        return np.array(later_ms, np.int64).searchsorted(time_ms, "right"), [first_ms, *later_ms]

    def add(self, times_ms: Sequence[int], span: Ints, keys: Ints, counts: Ints, now_ms: int) -> None:
        """`times_ms` is from `spans`. The rows are distinct, and in order of span and key."""
        table = np.array([keys, counts]).compress(counts != 0, axis=1)
        bounds = pairwise(span.compress(counts != 0).searchsorted(np.arange(len(times_ms) + 1)).tolist())
        parts = [
            (time_ms, Cells(table[:, start:end].copy()))
            for time_ms, (start, end) in zip(times_ms, bounds, strict=True)
            if start < end
        ]
        for window in self.values():
            window.add(parts, now_ms)

    def expire(self, now_ms: int) -> None:
        for window in self.values():
            window.expire(now_ms)

    def change(self, change: Callable[[Cells], Cells]) -> None:
        for window in self.values():
            window.change(change)

    def view(self, now_ms: int) -> dict[str, WindowView]:
        return {name: window.view(now_ms) for name, window in self.items()}

    def dump(self) -> list[dict[str, Any]]:
        return [window.dump() for window in self.values()]

    def fill_from(self, old: Collection[Window]) -> list[str]:
        """Fills each window from the longest old one whose slots fit its own, and says what has changed."""
        notes = []
        for name, window in self.items():
            fitting = [finer for finer in old if window.length_s % finer.length_s == 0]
            source = max(fitting, key=lambda finer: finer.length_s, default=Window(0))
            for slot, parts in source.slots.items():
                for part in parts:
                    window.put(window.slot_of(source.start_ms(slot)), part)
            if source.length_s != window.length_s:
                start = f"with the last {source.length_s} s of counts" if fitting else "empty"
                notes.append(f"the {name} window is new, and starts {start}")
        kept_s = {window.length_s for window in self.values()}
        return notes + [
            f"the {each.length_s} s window is dropped" for each in old if each.length_s not in kept_s
        ]


@dataclass(frozen=True, slots=True, eq=False)
class Examples:
    """Counts of hits and of misses, by stream, class and second."""

    # Four rows: stream, class, moment and count, sorted by the first three. A moment is twice the second,
    # plus 1 for hits, so that one column holds both.
    table: Ints

    @staticmethod
    def of(stream: Ints, label: Ints, moment: Ints, counts: Ints) -> "Examples":
        columns, counts = sum_by([stream, label, moment], counts)
        return Examples(np.array([*columns, counts])).where(counts != 0).newest(_KEPT_EXAMPLES)

    @staticmethod
    def total(parts: "Sequence[Examples]") -> "Examples":
        return Examples.of(*np.concatenate([part.table for part in parts], axis=1))

    def __len__(self) -> int:
        return self.table.size // 4

    def where(self, keep: Bools) -> "Examples":
        return self if keep.all() else Examples(self.table.compress(keep, axis=1))

    def of_streams(self, streams: range) -> "Examples":
        start, end = self.table[0].searchsorted((streams.start, streams.stop))
        return Examples(self.table[:, start:end])

    def newest(self, examples: int) -> "Examples":
        """Keeps each second whose class has fewer than `examples` in later seconds."""
        stream, label, moment, counts = self.table
        running = np.maximum(counts, 0).cumsum()
        series = stream << 20 | label
        later = _at_run_end(running, series) - running
        # The hits of a second follow its misses in the table, but are not later in time.
        shares_second = (moment[:-1] ^ moment[1:] == 1) & (series[:-1] == series[1:])
        later[:-1] -= np.maximum(counts[1:], 0) * shares_second
        return self.where(later < examples)


@dataclass(frozen=True, eq=False)
class Recent:
    """The window `last_100` of every stream. It never changes, like `Cells`.

    Merging or saving a part takes several times its memory, so each block of streams has its own parts.
    """

    classes: int
    blocks: Mapping[range, tuple[Examples, ...]] = field(default_factory=dict)
    _totals: dict[range, Examples] = field(default_factory=dict)

    @staticmethod
    def of(classes: int, parts: Iterable[Examples]) -> "Recent":
        blocks: dict[range, tuple[Examples, ...]] = {}
        for block, part in chain.from_iterable(map(Recent(classes)._split, parts)):
            blocks[block] = (*blocks.get(block, ()), part)
        return Recent(classes, blocks)

    @property
    def parts(self) -> Iterable[Examples]:
        return chain.from_iterable(self.blocks.values())

    def plus(self, rows: CellRows) -> "Recent":
        """Every row is an example of a class."""
        if not len(rows.weight):
            return self
        moment = rows.time_ms // 1000 * 2 + (rows.truth == rows.prediction)
        blocks = dict(self.blocks)
        for block, new in self._split(Examples.of(rows.stream, rows.truth, moment, rows.weight)):
            blocks[block] = with_part(blocks.get(block, ()), new, Examples.total)
        return Recent(self.classes, blocks)

    def without_streams(self, streams: Sequence[int]) -> "Recent":
        kept = (part.where(np.isin(part.table[0], streams, invert=True)) for part in self.parts)
        return Recent.of(self.classes, kept)

    def with_times_capped(self, time_ms: int) -> "Recent":
        def capped(stream: Ints, label: Ints, moment: Ints, counts: Ints) -> Examples:
            return Examples.of(stream, label, np.minimum(moment, time_ms // 1000 * 2 + (moment & 1)), counts)

        return Recent.of(self.classes, (capped(*part.table) for part in self.parts))

    def relabelled(self, moved: Ints, classes: int) -> "Recent":
        """`moved` has the new index of each class. Those that are not under `classes` are dropped."""
        kept = (part.where(moved[part.table[1]] < classes).table for part in self.parts)
        return Recent.of(classes, (Examples.of(stream, moved[label], *rest) for stream, label, *rest in kept))

    def hits_and_support(self, stream: int, classes: int) -> tuple[Ints, Ints]:
        _, label, moment, counts = self._of_stream(stream).table
        return totals(label, counts * (moment & 1), classes), totals(label, counts, classes)

    def first_ms(self, stream: int, classes: int) -> Ints:
        """Where the window begins, for each class. That is 0 until it has all its examples."""
        _, label, moment, counts = self._of_stream(stream).table
        first_ms, starts = np.zeros(classes, np.int64), run_starts(label)
        first_ms[label[starts]] = moment[starts] // 2 * 1000
        return first_ms * (totals(label, counts, classes) >= _EXAMPLES)

    def _of_stream(self, stream: int) -> Examples:
        if (block := self._block_of(stream)) not in self._totals:
            parts = self.blocks.get(block, ())
            whole = parts[0] if len(parts) == 1 else Examples.total([_NO_EXAMPLES, *parts])
            self._totals[block] = whole.where(whole.table[3] > 0).newest(_EXAMPLES)
        return self._totals[block].of_streams(range(stream, stream + 1))

    def _block_of(self, stream: int) -> range:
        return _block_of(stream, min(max(_CLASSES_A_BLOCK // self.classes, 1), _STREAMS_A_BLOCK))

    def _split(self, part: Examples) -> Iterator[tuple[range, Examples]]:
        """A piece is a copy, as a view would keep the whole part in memory."""
        start = 0
        while start < len(part):
            piece = part.of_streams(block := self._block_of(int(part.table[0, start])))
            yield block, part if len(piece) == len(part) else Examples(piece.table.copy())
            start += len(piece)


def _at_run_end(values: Ints, keys: Ints) -> Ints:
    """For each row, the value at the last row with the same key."""
    bounds = np.append(run_starts(keys), len(keys))
    return np.repeat(values[bounds[1:] - 1], np.diff(bounds))


_NO_EXAMPLES = Examples(np.zeros((4, 0), np.int64))
