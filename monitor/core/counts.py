"""The integer counts that every score is derived from. Rows are truth and columns are prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from monitor.core.cells import NO_CELLS, CellRows, Cells, Relabelling
from monitor.core.columns import Bools, Ints
from monitor.core.errors import InputError
from monitor.core.grouping import sum_by, totals
from monitor.core.labels import AGREED, ARRIVED, NOTHING, RESERVED_NAMES, SET_SHAPE, UNDECLARED
from monitor.core.outcomes import Outcomes


@dataclass(frozen=True, eq=False)
class Counts:
    """Counts over one label order. Those of separate shards add up with `+`."""

    labels: tuple[str, ...]
    cells: Cells = NO_CELLS
    multi_label: bool = False

    def __add__(self, other: "Counts") -> "Counts":
        if (self.labels, self.multi_label) != (other.labels, other.multi_label):
            raise InputError(
                "counts add up only over the same labels in the same order; pass `labels=` to both"
            )
        return Counts(self.labels, self.cells + other.cells, self.multi_label)

    def __radd__(self, zero: Literal[0]) -> "Counts":
        """For `sum`, which starts from 0."""
        return self if zero == 0 else NotImplemented

    @cached_property
    def tp(self) -> Ints:
        return self._per_class(self._truth, self.scored_cells.counts * (self._truth == self._prediction))

    @cached_property
    def support(self) -> Ints:
        return self._per_class(self._truth, self.scored_cells.counts)

    @cached_property
    def fp(self) -> Ints:
        return self._per_class(self._prediction, self.scored_cells.counts) - self.tp

    @property
    def fn(self) -> Ints:
        return self.support - self.tp

    @cached_property
    def predicted(self) -> Ints:
        """How often each class was predicted, with or without a truth."""
        arrived = self._arrived
        return self._per_class(arrived.prediction, arrived.counts)

    @cached_property
    def events(self) -> int:
        """Events that have a truth."""
        return int((self._set_shapes if self.multi_label else self.scored_cells).counts.sum())

    @cached_property
    def predictions(self) -> int:
        """Events that have a prediction, with or without a truth."""
        arrived = self._arrived
        if self.multi_label:
            arrived = arrived.where(_is_set_shape(arrived.prediction))
        return int(arrived.counts.sum())

    @cached_property
    def correct(self) -> int:
        """Events whose prediction is the truth; for label sets, exactly so."""
        if self.multi_label:
            _, _, is_exact, counts = self.set_shapes()
            return int(counts[is_exact].sum())
        return self.events - int((self.scored_cells.counts * self.is_error).sum())

    @cached_property
    def scored_cells(self) -> Cells:
        """The confusion matrix. For label sets, the cells are each label's hits, misses and false alarms."""
        truth = self.cells.truth
        return self.cells.where((truth < SET_SHAPE) | (truth > ARRIVED))

    @cached_property
    def is_error(self) -> Bools:
        """Of each scored cell. Two undeclared values are an error unless they are the same value."""
        truth, prediction = self._truth, self._prediction
        is_error: Bools = ((truth != prediction) | (truth == UNDECLARED)) & (prediction != AGREED)
        return is_error

    @property
    def has_errors_without_truth(self) -> bool:
        """Feedback has called a prediction wrong, and not said what is right."""
        return not self.multi_label and bool((self._truth == NOTHING).any())

    def confusion(self) -> tuple[Ints, Ints, Ints]:
        """Truth index, prediction index and count of each cell that occurs; `name` spells the indices.

        For label sets, a missed label is predicted as nothing, and a spurious one has nothing as its truth.
        """
        truth, prediction, counts = self._truth, self._prediction, self.scored_cells.counts
        if (agreed := prediction == AGREED).any():
            (truth, prediction), counts = sum_by([truth, np.where(agreed, UNDECLARED, prediction)], counts)
        return truth, prediction, counts

    def largest_errors(self, most: int) -> list[tuple[str, str, int]]:
        """Truth, prediction and count of the commonest mistakes. Ties go by label order."""
        largest = self.largest_error_cells(most)
        truths, predictions = (map(self.name, side.tolist()) for side in (largest.truth, largest.prediction))
        return list(zip(truths, predictions, largest.counts.tolist(), strict=True))

    def largest_error_cells(self, most: int) -> Cells:
        errors = self.scored_cells.where(self.is_error)
        if len(errors) > most > 0:
            least = np.partition(errors.counts, -most)[-most]
            errors = errors.where(errors.counts >= least)
        return Cells(errors.table[:, np.argsort(-errors.counts, kind="stable")[:most]])

    def set_shapes(self) -> tuple[Ints, Ints, Bools, Ints]:
        """For label sets: labels shared, the sum of both sizes, whether the sets are equal, and events."""
        cells = self._set_shapes
        size, is_exact = np.divmod(cells.prediction - SET_SHAPE, 2)
        return cells.truth - SET_SHAPE, size, is_exact == 1, cells.counts

    def name(self, index: int) -> str:
        return RESERVED_NAMES.get(index) or self.labels[index]

    def rolled_up(self, groups: Mapping[str, Sequence[str]]) -> "Counts":
        """Counts over groups, where a confusion inside a group is a hit. Other classes stay as they are."""
        group_of = {label: group for group, members in groups.items() for label in members}
        renamed = [group_of.get(label, label) for label in self.labels]
        names = tuple(dict.fromkeys(renamed))
        return Counts(names, Relabelling(renamed, names).of_cells(self.cells))

    @cached_property
    def _truth(self) -> Ints:
        return self.scored_cells.truth

    @cached_property
    def _prediction(self) -> Ints:
        return self.scored_cells.prediction

    @cached_property
    def _arrived(self) -> Cells:
        return self.cells.where(self.cells.truth == ARRIVED)

    @property
    def _set_shapes(self) -> Cells:
        return self.cells.where(_is_set_shape(self.cells.truth))

    def _per_class(self, index: Ints, counts: Ints) -> Ints:
        return per_class(index, counts, len(self.labels))


def per_class(index: Ints, counts: Ints, classes: int) -> Ints:
    """Reserved indices are left out."""
    return totals(np.minimum(index, classes), counts, classes + 1)[:classes]


def _is_set_shape(indices: Ints) -> Bools:
    return (indices >= SET_SHAPE) & (indices < ARRIVED)


def count_outcomes(outcomes: Outcomes, labels: Sequence[str], multi_label: bool = False) -> Counts:
    rows = CellRows.of(outcomes, stream=np.zeros(len(outcomes), np.uint8))
    return Counts(tuple(labels), rows.cells().positive(), multi_label)
