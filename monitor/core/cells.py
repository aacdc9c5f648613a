"""Sparse confusion counts: an integer for each (stream, truth, prediction) that occurs.

Predictions are also counted as they arrive, with or without a truth, in cells whose truth is `ARRIVED`. A
`Cells` never changes once made, so snapshots and saved state share it without copying.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from monitor.core.columns import Bools, Coded, Ints
from monitor.core.grouping import sum_by, sum_runs
from monitor.core.labels import AGREED, ARRIVED, SET_SHAPE, UNDECLARED
from monitor.core.outcomes import Outcomes

_INDEX_BITS = 20
_INDEX_MASK = 2**_INDEX_BITS - 1
_STREAM_SHIFT = 2 * _INDEX_BITS
_RESERVED = UNDECLARED + 1 - ARRIVED  # The number of reserved indices.
_ARRIVAL, _SCORED = 1, 2  # The bits of a row's role.

Index = TypeVar("Index", int, Ints)


def cell_keys(stream: Ints | int, truth: Ints | int, prediction: Ints) -> Ints:
    """One integer a cell, which sorts as the triple does."""
    return (stream << _STREAM_SHIFT) | (truth << _INDEX_BITS) | prediction


@dataclass(frozen=True, slots=True, eq=False)
class Cells:
    """A count is never 0. It is negative only in a part of a sum, where a correction takes an event away."""

    table: Ints  # Two rows: distinct keys in ascending order, and their counts.

    @staticmethod
    def of(keys: Ints, counts: Ints) -> "Cells":
        (keys,), counts = sum_by([keys], counts)
        return Cells(np.array([keys, counts])).where(counts != 0)

    @staticmethod
    def total(parts: "Iterable[Cells]") -> "Cells":
        filled = [part for part in parts if part.table.size]
        if len(filled) < 2:
            return filled[0] if filled else NO_CELLS
        table = np.concatenate([part.table for part in filled], axis=1)
        order = table[0].argsort(kind="stable")  # This sort merges runs that are in order already.
        keys, counts = sum_runs(table[0].take(order), table[1].take(order))
        return Cells(np.array([keys, counts])).where(counts != 0)

    @property
    def keys(self) -> Ints:
        keys: Ints = self.table[0]
        return keys

    @property
    def counts(self) -> Ints:
        counts: Ints = self.table[1]
        return counts

    @property
    def stream(self) -> Ints:
        return self.keys >> _STREAM_SHIFT

    @property
    def truth(self) -> Ints:
        truth: Ints = (self.keys >> _INDEX_BITS) & _INDEX_MASK
        return truth

    @property
    def prediction(self) -> Ints:
        prediction: Ints = self.keys & _INDEX_MASK
        return prediction

    @property
    def keys_within_stream(self) -> Ints:
        keys: Ints = self.keys & 2**_STREAM_SHIFT - 1
        return keys

    def __len__(self) -> int:
        return self.table.size // 2

    def __add__(self, other: "Cells") -> "Cells":
        return Cells.total([self, other])

    def __neg__(self) -> "Cells":
        return Cells(np.array([self.keys, -self.counts]))

    def where(self, keep: Bools) -> "Cells":
        return self if keep.all() else Cells(self.table.compress(keep, axis=1))

    def positive(self) -> "Cells":
        """Without the corrections that found nothing to take away."""
        return self.where(self.counts > 0)

    def without_streams(self, streams: Sequence[int]) -> "Cells":
        return self.where(np.isin(self.stream, streams, invert=True))

    def with_streams_moved(self, moves: Mapping[int, int]) -> "Cells":
        if not np.isin(self.stream, list(moves)).any():
            return self
        shift = Coded.of_integers(self.stream).lookup(lambda stream: moves.get(stream, stream) - stream)
        return Cells.of(self.keys + (shift << _STREAM_SHIFT), self.counts)

    def of_streams(self, streams: range) -> "Cells":
        start, end = self.keys.searchsorted((streams.start << _STREAM_SHIFT, streams.stop << _STREAM_SHIFT))
        return Cells(self.table[:, start:end])

    def of_stream(self, stream: int) -> "Cells":
        """One stream's cells, renumbered as stream 0."""
        table = self.of_streams(range(stream, stream + 1)).table.copy()
        table[0] -= stream << _STREAM_SHIFT
        return Cells(table)


NO_CELLS = Cells(np.zeros((2, 0), np.int64))


class Relabelling:
    """Moves indices from one label order to another, by name. A name that is gone becomes undeclared."""

    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        new_index = {name: index for index, name in enumerate(new)}
        self.moved = np.array([new_index.get(name, UNDECLARED) for name in old], np.int64)

    def _of_indices(self, indices: Ints) -> Ints:
        is_label = indices < len(self.moved)
        moved = indices.copy()
        moved[is_label] = self.moved[indices[is_label]]
        return moved

    def of_cells(self, cells: Cells) -> Cells:
        truth, prediction = self._of_indices(cells.truth), self._of_indices(cells.prediction)
        was_hit = (cells.truth == cells.prediction) & (cells.truth < len(self.moved))
        prediction[was_hit & (truth == UNDECLARED)] = AGREED
        return Cells.of(cell_keys(cells.stream, truth, prediction), cells.counts)


class CellRows(NamedTuple):
    """The columns of outcomes that cells are summed from.

    A prediction that arrives with its truth counts in two cells: its pair's, and that of its arrival. It
    stays one row until equal rows have been summed, which halves the work.
    """

    time_ms: Ints
    stream: Ints
    role: NDArray[Any]
    truth: Ints
    prediction: Ints
    weight: Ints

    @staticmethod
    def of(outcomes: Outcomes, stream: Ints) -> "CellRows":
        role = outcomes.is_scored.view(np.uint8) * _SCORED + outcomes.is_arrival.view(np.uint8)
        return CellRows(outcomes.time_ms, stream, role, outcomes.truth, outcomes.prediction, outcomes.weight)

    @staticmethod
    def concatenate(parts: "Sequence[CellRows]") -> "CellRows":
        return parts[0] if len(parts) == 1 else CellRows(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def is_scored(self) -> Bools:
        is_scored: Bools = self.role >= _SCORED
        return is_scored

    def where(self, keep: Bools) -> "CellRows":
        if keep.all():
            return self
        rows = keep.nonzero()[0]
        return CellRows(*(column.take(rows) for column in self))

    def cells(self) -> Cells:
        _, keys, counts = self.cells_by(np.zeros(len(self.weight), np.uint8))
        return Cells(np.array([keys, counts])).where(counts != 0)

    def cells_by(self, group: Ints) -> tuple[Ints, Ints, Ints]:
        """The group, key and count of each cell that occurs in a group of rows, in that order."""
        indices = _DenseIndices(self.truth, self.prediction)
        columns = [group, self.stream, self.role, indices.dense(self.truth), indices.dense(self.prediction)]
        (group, stream, role, truth, prediction), weight = sum_by(columns, self.weight)
        scored, arrived = (role >= _SCORED).nonzero()[0], (role & _ARRIVAL).nonzero()[0]
        rows = np.concatenate([scored, arrived])
        truth = truth.take(rows)
        truth[len(scored) :] = indices.dense(ARRIVED)
        columns = [group.take(rows), stream.take(rows), truth, prediction.take(rows)]
        (group, stream, truth, prediction), counts = sum_by(columns, weight.take(rows))
        return group, cell_keys(stream, indices.sparse(truth), indices.sparse(prediction)), counts


class _DenseIndices:
    """Closes the gaps between label indices, set shapes and reserved indices, so that rows pack tightly.

    With `_RESERVED` added, each of the three ranges begins at a multiple of `SET_SHAPE`. Order is kept.
    """

    def __init__(self, *columns: Ints) -> None:
        self._width = _RESERVED + 1
        for column in columns:
            within_range = column + _RESERVED
            within_range &= SET_SHAPE - 1
            self._width = max(self._width, int(within_range.max(initial=0)) + 1)
        self._gap = SET_SHAPE - self._width

    def dense(self, indices: Index) -> Index:
        dense = indices + _RESERVED  # The rest is in place, as a fresh array costs more than the arithmetic.
        dense >>= _INDEX_BITS - 1
        dense *= -self._gap
        dense += indices
        return dense

    def sparse(self, dense: Ints) -> Ints:
        return dense + (dense + _RESERVED) // self._width * self._gap
