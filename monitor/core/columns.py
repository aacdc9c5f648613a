"""The column types that everything else is built on."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count, pairwise
from operator import length_hint
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Rows = Ints | Bools | slice

T = TypeVar("T", covariant=True)
U = TypeVar("U")


@dataclass(frozen=True, slots=True)
class Coded(Generic[T]):
    """A column whose row i is `values[codes[i]]`, so that Python touches each distinct value once.

    `values` may hold repeats, and values that no row uses.
    """

    codes: Ints
    values: Sequence[T]

    @staticmethod
    def of(column: Iterable[U]) -> "Coded[U]":
        code_of: defaultdict[U, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(code_of.__getitem__, column), np.int64, length_hint(column) or -1)
        return Coded(codes, list(code_of))

    @staticmethod
    def of_integers(column: Ints) -> "Coded[int]":
        """Compact, with the values ascending."""
        lowest, highest = (int(column.min()), int(column.max())) if len(column) else (0, 0)
        if highest - lowest > 4 * len(column):
            values, codes = np.unique(column, return_inverse=True)
            return Coded(codes, values.tolist())
        codes = column - lowest if lowest else column
        is_used = np.bincount(codes) > 0
        if not is_used.all():
            codes = (is_used.cumsum() - 1).take(codes)
        return Coded(codes, (np.flatnonzero(is_used) + lowest).tolist())

    @staticmethod
    def constant(value: U, rows: int) -> "Coded[U]":
        return Coded(np.zeros(rows, np.int64), [value])

    @staticmethod
    def concatenate(parts: "Sequence[Coded[U]]") -> "Coded[U]":
        """Compact."""
        values = list(chain.from_iterable(part.values for part in parts))
        rows = sum(map(len, parts))
        if rows and all(value == values[0] for value in values):
            return Coded.constant(values[0], rows)
        codes = np.concatenate([part.codes for part in parts], dtype=np.int64)
        start = shift = 0
        for part in parts:
            codes[start : start + len(part)] += shift
            start, shift = start + len(part), shift + len(part.values)
        return Coded(codes, values).compact()

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Rows) -> "Coded[T]":
        return Coded(self.codes[rows], self.values)

    def map(self, function: Callable[[T], U]) -> "Coded[U]":
        return Coded(self.codes, [function(value) for value in self.values])

    def lookup(self, function: Callable[[T], Hashable], dtype: type = np.int64) -> NDArray[Any]:
        """`function` of every row, as an array."""
        table: NDArray[Any] = np.fromiter(map(function, self.values), dtype, len(self.values))
        return table.take(self.codes)

    def compact(self) -> "Coded[T]":
        """The same column with no repeated and no unused values."""
        if len(self.values) == 1 and len(self):
            return self
        used = np.flatnonzero(np.bincount(self.codes, minlength=len(self.values)))
        if len(used) == len(self.values) == len(set(self.values)):
            return self
        distinct = Coded.of(list(map(self.values.__getitem__, used.tolist())))
        recoded = np.zeros(len(self.values), np.int64)
        recoded[used] = distinct.codes
        return Coded(recoded.take(self.codes), distinct.values)

    def paired(self, other: "Coded[U]") -> "Coded[tuple[T, U]]":
        """Row by row, with only the pairs that occur."""
        width = len(other.values)
        pairs = Coded.of_integers(self.codes * width + other.codes)
        return pairs.map(lambda code: (self.values[code // width], other.values[code % width]))

    def groups(self) -> "Iterator[tuple[T, Ints | slice]]":
        """Each value that occurs, with its rows in their order."""
        column = self.compact()
        if len(column.values) == 1:
            yield column.values[0], slice(None)
            return
        order, sizes = _in_order(column.codes)
        for value, (start, end) in zip(column.values, pairwise([0, *sizes.cumsum().tolist()]), strict=True):
            yield value, order[start:end]

    def to_list(self) -> list[T]:
        return list(map(self.values.__getitem__, self.codes.tolist()))


@dataclass(frozen=True)
class Columnar:
    """A base for dataclasses whose fields are columns of one length, or dicts of columns, or None."""

    # The value in each optional column that stands for none.
    BLANKS: ClassVar[Mapping[str, Any]] = {}

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The parts have the same columns, but for those in `BLANKS`."""
        if len(parts) == 1:
            return parts[0]
        fields = {name: [vars(part)[name] for part in parts] for name in vars(parts[0])}
        for name, blank in cls.BLANKS.items():
            if any(column is not None for column in fields[name]):
                fields[name] = [
                    np.full(len(part), blank) if column is None else column
                    for part, column in zip(parts, fields[name], strict=True)
                ]
        return cls(**{name: _concatenate(columns) for name, columns in fields.items()})

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Rows) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == np.bool_:
            rows = rows.nonzero()[0]  # Indexing by a mask would do this again for each column.
        return self.split([rows])[0]

    def split(self, selections: Sequence[Rows]) -> list[Self]:
        """A table for each selection. It goes column by column, so that each is read from memory once."""
        parts = ([_select(field, rows) for rows in selections] for field in vars(self).values())
        return [type(self)(*each) for each in zip(*parts, strict=True)]


def _concatenate(fields: Sequence[Any]) -> Any:
    first = fields[0]
    if isinstance(first, dict):
        return {name: _concatenate([field[name] for field in fields]) for name in first}
    if isinstance(first, Coded):
        return Coded.concatenate(fields)
    return None if first is None else np.concatenate(fields)


def _select(field: Any, rows: Rows) -> Any:
    if isinstance(field, dict):
        return {name: column[rows] for name, column in field.items()}
    return None if field is None else field[rows]


def distinct_rows(matrix: NDArray[Any]) -> tuple[Ints, Ints]:
    """A code for each row, and a row for each code. `np.unique` would sort the rows, which is slower."""
    rows = Coded.of(
        np.ascontiguousarray(matrix).view(f"V{matrix.shape[1] * matrix.itemsize}").ravel().tolist()
    )
    examples = np.zeros(len(rows.values), np.int64)
    examples[rows.codes] = np.arange(len(rows))
    return rows.codes, examples


def run_starts(sorted_keys: NDArray[Any]) -> Ints:
    """Where each run of equal keys begins."""
    begins = np.ones(len(sorted_keys), np.bool_)
    np.not_equal(sorted_keys[1:], sorted_keys[:-1], out=begins[1:])
    return begins.nonzero()[0]


def last_of_each(codes: Ints, most: int) -> Ints:
    """The last rows of each code, in their order."""
    order, sizes = _in_order(codes)
    kept = np.minimum(sizes, most)
    dropped_so_far = (sizes - kept).cumsum().repeat(kept)
    return np.sort(order.take(np.arange(len(dropped_so_far)) + dropped_so_far))


def _in_order(codes: Ints) -> tuple[Ints, Ints]:
    """The rows in a stable order of their codes, and the number of rows with each code."""
    sizes = np.bincount(codes)
    # NumPy sorts narrow integers by radix, in linear time.
    return codes.astype(np.min_scalar_type(len(sizes))).argsort(kind="stable"), sizes


def maxima(codes: Ints, column: Ints, size: int) -> list[int]:
    """The largest value in `column` for each code, all of which must occur."""
    if size == 1:
        return [int(column.max())]
    largest = np.full(size, np.iinfo(np.int64).min)
    np.maximum.at(largest, codes, column)
    return list(largest.tolist())
