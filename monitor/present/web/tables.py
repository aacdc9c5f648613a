"""The tables that the page and the files share: classes, confusions, and versions or segments side by side.

Text stays raw here. The templates escape it.
"""

from collections.abc import Mapping
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np

from monitor.core.columns import Ints
from monitor.core.counts import Counts
from monitor.core.scores import Scores
from monitor.evaluation.report import LARGEST_CONFUSIONS, Report, confusion_matrix
from monitor.present.reports import Badge

FEW_CLASSES = 20  # Up to here the eye takes in a whole table, and the declared order is the most familiar.
_NAMED_CONFUSIONS = 8  # In each direction, for one class.
_SHADES = 6


class Mistake(NamedTuple):
    name: str  # Of the other class.
    events: float
    share: float


class ClassMistakes(NamedTuple):
    """The commonest mistakes of a class in one direction, and the rest together."""

    commonest: list[Mistake]
    rest: Mistake | None


class ClassRow(NamedTuple):
    number: int  # Among the declared labels, from 0.
    name: str
    badge: Badge | None
    support: float
    recall: float | None
    interval: tuple[float, float] | None
    precision: float | None
    f1: float | None
    baseline: float | None
    min_recall: float | None
    taken_for: ClassMistakes  # Shares of its examples.
    taken_from: ClassMistakes  # Shares of its labelled predictions.
    more: Mapping[str, object]  # For the columns that only some tables have.


class HeatCell(NamedTuple):
    events: float
    share: float  # Of its row, so that a rare class is as easy to see as a common one.
    shade: str  # A CSS class.


_EMPTY_CELL = HeatCell(0, 0, "s0")


class HeatRow(NamedTuple):
    truth: str
    cells: list[HeatCell]  # Empty for a class without examples.
    undrawn: HeatCell | None  # The predictions that have no column.
    undrawn_main: str | None  # The class's main confusion, if it is among those.


class HeatMap(NamedTuple):
    predictions: list[str]
    rows: list[HeatRow]
    is_complete: bool


class Confusions:
    """Every mistake of every class, to look up from either side."""

    def __init__(self, counts: Counts, unit: float = 1, *, lacks_labels: bool = False) -> None:
        """With sample weights, `unit` is the weight that a count of 1 stands for."""
        self.counts, self._unit, self.lacks_labels = counts, unit, lacks_labels
        self.support = dict(zip(counts.labels, (unit * counts.support).tolist(), strict=True))
        self.numbers = {name: number for number, name in enumerate(counts.labels)}
        truth, prediction, events = counts.confusion()
        is_error = truth != prediction
        truth, prediction, events = truth[is_error], prediction[is_error], events[is_error]
        self._by_truth, self._by_prediction = (
            _sorted(truth, prediction, events),
            _sorted(prediction, truth, events),
        )

    def taken_for(self, number: int) -> ClassMistakes:
        return self._mistakes(number, self.counts.support[number], *self._by_truth)

    def taken_from(self, number: int) -> ClassMistakes:
        return self._mistakes(number, self.counts.tp[number] + self.counts.fp[number], *self._by_prediction)

    @property
    def largest(self) -> list[tuple[str, str, float]]:
        errors = self.counts.largest_errors(LARGEST_CONFUSIONS)
        return [(truth, prediction, self._unit * count) for truth, prediction, count in errors]

    def heat_map(self) -> HeatMap:
        matrix = confusion_matrix(self.counts, self._unit)
        numbers = self.numbers
        rows = []
        for truth, events in zip(matrix.truths, matrix.counts, strict=True):
            if not (total := self.support.get(truth, sum(events))):
                rows.append(HeatRow(truth, [], None, None))
                continue
            hit = truth if truth in numbers else None
            cells = [_cell(n, total, name == hit) for name, n in zip(matrix.predictions, events, strict=True)]
            mistakes = self.taken_for(numbers[truth]).commonest if hit else []
            main = mistakes[0].name if mistakes and mistakes[0].name not in matrix.predictions else None
            rows.append(HeatRow(truth, cells, _cell(max(total - sum(events), 0), total, False), main))
        return HeatMap(matrix.predictions, rows, matrix.is_complete)

    def _mistakes(self, number: int, total: float, own: Ints, other: Ints, events: Ints) -> ClassMistakes:
        start, end = own.searchsorted([number, number + 1]).tolist()
        cut = min(start + _NAMED_CONFUSIONS, end)
        pairs = zip(other[start:cut].tolist(), events[start:cut].tolist(), strict=True)
        rest = events[cut:end].sum().item()
        return ClassMistakes(
            [Mistake(self.counts.name(index), self._unit * count, count / total) for index, count in pairs],
            Mistake(f"{end - cut:,} more", self._unit * rest, rest / total) if rest else None,
        )


def _sorted(own: Ints, other: Ints, events: Ints) -> tuple[Ints, Ints, Ints]:
    """By class, and within one the largest first."""
    order = np.lexsort([-events, own])
    return own[order], other[order], events[order]


def _cell(events: float, total: float, is_hit: bool) -> HeatCell:
    """Errors are small shares as a rule, so their shades are stretched at the low end."""
    if not (events or is_hit):
        return _EMPTY_CELL
    share = min(events / total, 1)
    return HeatCell(
        events, share, f"hit s{ceil(_SHADES * share)}" if is_hit else f"s{ceil(_SHADES * sqrt(share))}"
    )


class ScoreSummary(NamedTuple):
    events: float
    accuracy: float | None
    macro_f1: float | None
    weakest: str | None = None  # The class with the lowest recall.
    weakest_recall: float | None = None
    weakest_support: float = 0

    @staticmethod
    def of_report(report: Report) -> "ScoreSummary":
        overall = report.events, report.accuracy, report.macro.f1
        if (name := report.weakest) is None:
            return ScoreSummary(*overall)
        return ScoreSummary(*overall, name, report.classes[name].recall, report.classes[name].support)

    @staticmethod
    def of_scores(scores: Scores) -> "ScoreSummary":
        counts = scores.counts
        overall = counts.events, scores.accuracy, scores.macro.f1
        # A class whose recall is withheld may be the weakest, so it stands at the least that it may be.
        least = np.where(np.isnan(scores.recall), scores.recall_interval[0], scores.recall)
        if np.isnan(least).all():
            return ScoreSummary(*overall)
        index = int(np.nanargmin(least))
        return ScoreSummary(*overall, counts.labels[index], scores.recall[index], int(counts.support[index]))
