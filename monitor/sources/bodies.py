"""The bodies of many messages in one buffer, so that they are parsed with no object made for each."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from monitor.core.columns import Ints

Octets = NDArray[np.uint8]
NULL_SIZE = -1

_FOUR_DIGITS = (np.arange(10_000)[:, None] // [1000, 100, 10, 1] % 10 + ord("0")).astype(np.uint8)
_DIGIT_GROUPS = _FOUR_DIGITS.view(np.uint32).ravel()


@dataclass(frozen=True, slots=True, eq=False)
class Bodies(Sequence[bytes | None]):
    """Bodies in order in `text`. Between one and the next is only white space, with a line break in it."""

    text: Octets
    starts: Ints
    sizes: Ints  # Negative for a tombstone.

    @staticmethod
    def of(values: Sequence[bytes | None]) -> "Bodies":
        if isinstance(values, Bodies):
            return values
        present: Any = values
        try:
            text, tombstones = b"\n".join(present), []
        except TypeError:
            present = [value or b"" for value in values]
            text, tombstones = b"\n".join(present), [row for row, each in enumerate(values) if each is None]
        sizes = np.fromiter(map(len, present), np.int64, len(present))
        starts = np.cumsum(sizes + 1) - sizes - 1
        sizes[tombstones] = NULL_SIZE
        return Bodies(np.frombuffer(text, np.uint8), starts, sizes)

    @staticmethod
    def in_place(text: Octets, starts: Ints, sizes: Ints) -> "Bodies":
        """Overwrites what lies between the bodies, which must be at least a byte, with line breaks."""
        bodies = Bodies(text, starts, sizes)
        _fill_with_line_breaks(text, bodies.ends[:-1], starts[1:])
        return bodies

    @property
    def ends(self) -> Ints:
        return self.starts + np.maximum(self.sizes, 0)

    @property
    def span(self) -> Octets:
        """The text from the first body to the last. There must be one."""
        return self.text[self.starts.item(0) : self.starts.item(-1) + max(self.sizes.item(-1), 0)]

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[bytes | None]:
        return iter(cut(self.text, self.starts, self.sizes))

    @overload
    def __getitem__(self, rows: int) -> bytes | None: ...
    @overload
    def __getitem__(self, rows: slice) -> "Bodies": ...
    def __getitem__(self, rows: int | slice) -> "bytes | Bodies | None":
        if isinstance(rows, slice):
            assert rows.step is None
            return Bodies(self.text, self.starts[rows], self.sizes[rows])
        start, size = self.starts.item(rows), self.sizes.item(rows)
        return None if size < 0 else self.text[start : start + size].tobytes()


def take(values: Sequence[bytes | None], rows: Ints) -> list[bytes | None]:
    """The values of these rows, which may repeat."""
    if isinstance(values, Bodies) and (rows[1:] > rows[:-1]).all():
        return cut(values.text, values.starts[rows], values.sizes[rows])
    return list(map((values if isinstance(values, list) else list(values)).__getitem__, rows.tolist()))


def cut(text: Octets, starts: Ints, sizes: Ints) -> list[bytes | None]:
    """Slices that are in order and do not overlap. One `struct` format makes them all, with no Python loop.

    >>> cut(np.frombuffer(b"abcdefgh", np.uint8), np.array([1, 4, 5]), np.array([2, NULL_SIZE, 3]))
    [b'bc', None, b'fgh']
    """
    filled, gaps = np.maximum(sizes, 0), starts.copy()
    gaps[1:] -= starts[:-1] + filled[:-1]
    skip, keep = _decimal(gaps[1:]), _decimal(filled)
    layout = np.empty(
        len(starts),
        [("keep", np.uint32, keep.shape[1:]), ("s", "S1"), ("skip", np.uint32, skip.shape[1:]), ("x", "S1")],
    )
    layout["keep"], layout["s"], layout["x"] = keep, b"s", b"x"
    layout["skip"][:-1], layout["skip"][-1:] = skip, _DIGIT_GROUPS[0]
    slices = list(struct.Struct(layout.tobytes()).unpack_from(text.data, int(gaps[:1].sum())))
    for row in np.flatnonzero(sizes < 0).tolist():
        slices[row] = None
    return slices


def _decimal(numbers: Ints) -> NDArray[np.uint32]:
    """Each number as text of one width, in groups of four digits."""
    if numbers.max(initial=0) < 10_000:
        return _DIGIT_GROUPS[numbers][:, None]
    return np.column_stack([_decimal(numbers // 10_000), _DIGIT_GROUPS[numbers % 10_000]])


def _fill_with_line_breaks(text: Octets, starts: Ints, ends: Ints) -> None:
    """NumPy writes blocks of one width at a time. One from each end covers a gap up to twice as wide."""
    while len(starts):
        sizes = ends - starts
        width = int(sizes.min())
        blocks: NDArray[np.void] = np.ndarray(len(text) - width + 1, f"V{width}", text, strides=(1,))
        blocks[starts] = blocks[ends[sizes > width] - width] = np.void(b"\n" * width)
        is_wider = sizes > 2 * width
        starts, ends = starts[is_wider], ends[is_wider]
