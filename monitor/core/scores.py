"""Every score, as a pure function of counts. Live gauges, reports and the library all read them here.

A ratio with a zero denominator is NaN, which the outputs turn into null or into no series at all.

With late or sampled labels, `completeness.ReweightedScores` takes over. It weighs and withholds whatever is
derived from `_outcomes`. A new score that reads `counts` itself needs an override there.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from monitor.core.columns import Bools, Floats
from monitor.core.counts import Counts

AbsentPolicy = Literal["exclude", "zero", "one"]
# By true class: the cost of any miss, or of a miss by predicted class. Other errors cost 1.
Costs = Mapping[str, float | Mapping[str, float]]

Z_95 = 1.959963984540054
PRECISION, RECALL, F1, F_BETA = range(4)  # The scores of a class, in the order of `Average`.


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Floats:
    quotient: Floats = np.divide(numerator, np.where(np.greater(denominator, 0), denominator, np.nan))
    return quotient


def wilson_interval(hits: ArrayLike, total: ArrayLike, z: float = Z_95) -> tuple[Floats, Floats]:
    hits, total = np.asarray(hits, np.float64), np.asarray(total, np.float64)
    centre = hits + z * z / 2
    reach = z * np.sqrt(ratio(hits * (total - hits), total) + z * z / 4)
    lower, upper = (centre - reach) / (total + z * z), (centre + reach) / (total + z * z)
    # Rounding must not leave a score of 0 or 1 outside its own interval.
    return lower * (hits > 0), np.maximum(upper, hits == total)


def f_score(tp: Any, fp: Any, fn: Any, beta: float = 1.0) -> Floats:
    weight = float(beta) ** 2
    return ratio((1 + weight) * tp, (1 + weight) * tp + weight * fn + fp)


@dataclass(frozen=True, slots=True)
class Average:
    precision: float
    recall: float
    f1: float
    f_beta: float


@dataclass(frozen=True, eq=False)
class Scores:
    counts: Counts
    absent: AbsentPolicy = "exclude"
    beta: float = 1.0

    @property
    def precision(self) -> Floats:
        return self._shown(PRECISION)

    @property
    def recall(self) -> Floats:
        return self._shown(RECALL)

    @property
    def f1(self) -> Floats:
        return self._shown(F1)

    @property
    def f_beta(self) -> Floats:
        return self._shown(F_BETA)

    @cached_property
    def recall_interval(self) -> tuple[Floats, Floats]:
        return wilson_interval(self.counts.tp, self.counts.support)

    @cached_property
    def precision_interval(self) -> tuple[Floats, Floats]:
        return wilson_interval(self.counts.tp, self.counts.tp + self.counts.fp)

    @property
    def recall_lacks_labels(self) -> Bools:
        """Withheld, as too many events have no truth and may get none. See `completeness` for these three."""
        return np.zeros(len(self.counts.labels), np.bool_)

    @property
    def recall_is_early(self) -> Bools:
        """Withheld, as too many labels are still to come."""
        return np.zeros(len(self.counts.labels), np.bool_)

    @property
    def miss_weight(self) -> Floats:
        """How many times as complete a class's hits are as its misses."""
        return np.ones(len(self.counts.labels))

    @cached_property
    def prediction_share(self) -> Floats:
        return ratio(self.counts.predicted, self.counts.predictions)

    @cached_property
    def is_absent(self) -> Bools:
        """Classes that were neither a truth nor a prediction."""
        is_absent: Bools = self.counts.support + self.counts.fp == 0
        return is_absent

    @cached_property
    def in_macro(self) -> Bools:
        """Classes in the macro average. With no events there is nothing to average, whatever the policy."""
        if self.absent == "exclude" or not self.counts.events:
            return ~self.is_absent
        return np.ones_like(self.is_absent)

    @property
    def macro_classes(self) -> int:
        return int(self.in_macro.sum())

    @property
    def excluded(self) -> list[str]:
        return [self.counts.labels[index] for index in np.flatnonzero(~self.in_macro)]

    @cached_property
    def macro(self) -> Average:
        return self._average(self.in_macro.astype(np.float64))

    @cached_property
    def weighted(self) -> Average:
        tp, _, fn = self._outcomes
        return self._average((tp + fn).astype(np.float64))

    @cached_property
    def micro(self) -> Average:
        return Average(*map(float, self._scores_of(*(float(column.sum()) for column in self._outcomes))))

    @property
    def accuracy(self) -> float:
        """For label sets, this is the exact match ratio."""
        return float(ratio(self.counts.correct, self.counts.events))

    @property
    def samples_f1(self) -> float:
        """For label sets, the mean F1 of single events. Two empty sets score 0, as in scikit-learn."""
        shared, size, _, events = self.counts.set_shapes()
        return float(ratio(np.nansum(ratio(2 * shared, size) * events), events.sum()))

    def cost_per_event(self, costs: Costs) -> float:
        return float(ratio(self._cell_costs(costs) @ self.counts.scored_cells.counts, self.counts.events))

    def rolled_up(self, groups: Mapping[str, Sequence[str]]) -> "Scores":
        return replace(self, counts=self.counts.rolled_up(groups))

    @property
    def _outcomes(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        return self.counts.tp, self.counts.fp, self.counts.fn

    @cached_property
    def _by_class(self) -> tuple[Floats, ...]:
        return self._scores_of(*self._outcomes)

    def _scores_of(self, tp: Any, fp: Any, fn: Any) -> tuple[Floats, ...]:
        """In the order of `Average`."""
        f1 = f_score(tp, fp, fn)
        return (
            ratio(tp, tp + fp),
            ratio(tp, tp + fn),
            f1,
            f1 if self.beta == 1 else f_score(tp, fp, fn, self.beta),
        )

    def _shown(self, score: int) -> Floats:
        return self._by_class[score]

    def _cell_costs(self, costs: Costs) -> Floats:
        cells = self.counts.scored_cells
        truth, prediction = cells.truth, cells.prediction
        cell_costs = self.counts.is_error.astype(np.float64)
        index_of = {label: index for index, label in enumerate(self.counts.labels)}
        for label, cost in costs.items():
            row = slice(*np.searchsorted(truth, [index_of[label], index_of[label] + 1]))
            if isinstance(cost, Mapping):
                for predicted, cell_cost in cost.items():
                    cell_costs[row][prediction[row] == index_of[predicted]] = cell_cost
            else:
                cell_costs[row] *= cost
        return cell_costs

    @cached_property
    def _addends(self) -> Floats:
        """A present class adds 0 where its score is undefined; an absent one adds what the policy says."""
        per_class: Floats = np.fmax(self._by_class, 0)
        per_class[:, self.is_absent] = self.absent == "one"
        return per_class

    def _average(self, weights: Floats) -> Average:
        return Average(*ratio((self._addends * weights).sum(axis=1), weights.sum()).tolist())
