"""Grouping rows by integer key columns. Nearly all of the time spent counting is spent here.

`sum_by` gives one sum for each distinct key. `Groups` gives the order of the rows, for anything else. Both
pack a row's keys into one integer where they fit, since NumPy sorts values several times faster than indices.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from monitor.core.columns import Ints, run_starts

_KEY_BITS = 63


def sum_by(columns: Sequence[Ints], weights: Ints) -> tuple[list[Ints], Ints]:
    """The distinct rows of `columns` in lexical order, each with the exact sum of its weights."""
    if not len(weights):
        return list(columns), weights
    packing = _Packing(columns)
    lightest = int(weights.min())
    weight_bits = (int(weights.max()) - lightest).bit_length()
    if lightest > 0 and 2**packing.bits <= 2 * len(weights):  # Few keys, and no sum can be 0: a bincount.
        sums = totals(packing.keys(), weights, 2**packing.bits)
        keys = (sums != 0).nonzero()[0]
        sums = sums.take(keys)
    elif packing.bits + weight_bits <= _KEY_BITS:
        keys, sums = sum_runs(*_sort_together(packing, weights, lightest, weight_bits))
    else:
        groups = Groups(*columns)
        return [column[groups.first_rows] for column in columns], groups.sum(weights)
    return packing.columns(keys), sums


def sum_rows(parts: Sequence[Ints]) -> Ints:
    """Tables whose last column is a count, as one with distinct rows in ascending order."""
    *keys, counts = np.concatenate(parts).T
    keys, counts = sum_by(keys, counts)
    table: Ints = np.column_stack([*keys, counts])[counts != 0]
    return table


def totals(index: Ints, weights: Ints, size: int) -> Ints:
    """`np.bincount` with exact integer weights."""
    sums = np.zeros(size, np.int64)
    np.add.at(sums, index, weights)
    return sums


def sum_runs(sorted_keys: Ints, weights: Ints) -> tuple[Ints, Ints]:
    """`sum_by` for one column that is in order already."""
    is_last = np.ones(len(sorted_keys), np.bool_)
    np.not_equal(sorted_keys[1:], sorted_keys[:-1], out=is_last[:-1])
    ends = is_last.nonzero()[0]
    sums = weights.cumsum().take(ends)  # Its differences are exact even where it has wrapped round.
    sums[1:] -= sums[:-1].copy()
    return sorted_keys.take(ends), sums


class Groups:
    """The rows that agree in all `columns`. Groups are in lexical order, and the sort is stable.

    `order` lists the rows group by group, and `starts` says where in it each group begins.
    """

    def __init__(self, *columns: Ints) -> None:
        self.order, self.starts = _stable_order(columns)
        self.first_rows: Ints = self.order.take(self.starts)

    def __len__(self) -> int:
        return len(self.starts)

    def sum(self, column: Ints) -> Ints:
        """`reduceat` would take twice as long over many small groups."""
        sums = np.zeros(len(self), np.result_type(column, np.int64))
        np.add.at(sums, self._numbers, column)
        return sums

    def max(self, column: Ints) -> Ints:
        largest = column.take(self.first_rows)
        np.maximum.at(largest, self._numbers, column)
        return largest

    def sizes(self) -> Ints:
        return np.diff(self.starts, append=len(self.order))

    def of_rows(self) -> Ints:
        """The number of each row's group."""
        return self._numbers

    @cached_property
    def _numbers(self) -> Ints:
        numbers, begins = np.empty(len(self.order), np.int64), np.zeros(len(self.order), np.int64)
        begins[self.starts[1:]] = 1
        numbers[self.order] = begins.cumsum()
        return numbers


class _Packing:
    """Each row as one integer that sorts as the row does. It takes `bits`, which may be too many."""

    def __init__(self, columns: Sequence[Ints]) -> None:
        self._columns = columns
        self._lows = [int(np.minimum.reduce(column)) for column in columns]
        self._widths = [
            (int(np.maximum.reduce(column)) - low).bit_length()
            for column, low in zip(columns, self._lows, strict=True)
        ]
        self.bits = sum(self._widths)

    def keys(self) -> Ints:
        keys = np.zeros(len(self._columns[0]), np.int64)
        for column, low, width in zip(self._columns, self._lows, self._widths, strict=True):
            if width:
                keys <<= width
                keys += column
                if low:
                    keys -= low
        return keys

    def columns(self, keys: Ints) -> list[Ints]:
        """Overwrites `keys`."""
        columns = []
        for low, width in zip(self._lows[::-1], self._widths[::-1], strict=True):
            column = keys & (2**width - 1)
            if low:
                column += low
            if width:
                keys >>= width
            columns.append(column)
        return columns[::-1]


def _stable_order(columns: Sequence[Ints]) -> tuple[Ints, Ints]:
    rows = len(columns[0])
    if not rows:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    packing = _Packing(columns)
    if packing.bits + rows.bit_length() <= _KEY_BITS:
        keys, order = _sort_together(packing, np.arange(rows), 0, rows.bit_length())
        return order, run_starts(keys)
    order = np.lexsort([packing.keys()] if packing.bits <= _KEY_BITS else columns[::-1])
    return order, np.unique(np.concatenate([run_starts(column[order]) for column in columns]))


def _sort_together(packing: _Packing, values: Ints, lowest: int, value_bits: int) -> tuple[Ints, Ints]:
    """The keys and values, sorted by key and then by value. Each value is sorted in its key's low bits."""
    keys = packing.keys()
    keys <<= value_bits
    keys += values
    keys -= lowest
    if (keys[1:] < keys[:-1]).any():
        narrow = keys.astype(np.int32 if packing.bits + value_bits < 32 else np.int64, copy=False)
        narrow.sort()  # Twice as fast at half the width.
        keys[:] = narrow
    values = keys & (2**value_bits - 1)
    values += lowest
    keys >>= value_bits
    return keys, values
