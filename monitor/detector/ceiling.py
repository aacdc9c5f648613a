"""The highest recall that a version can have, before its hits are labelled (rule 32).

Each hit is a prediction of its class, so the hits are at most those predictions, less the false positives.
Counted from a version's first prediction, that holds whatever the delays are.

A false positive may be a provisional label, yet to be corrected to a hit. Where that happens, a class
gets more labels than predictions. So they are subtracted only once a class has had hits without that excess.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from monitor.core.columns import Ints
from monitor.core.grouping import Groups, totals
from monitor.detector import rules
from monitor.detector.steps import NEVER, Events
from monitor.detector.timeline import Ceiling, Mark, MarkKind

_ENOUGH_HITS = 30
_FEW_CORRECTED = 0.1  # The share of hits that may have been false positives at first.


class _Increments(NamedTuple):
    """Of one count that is kept by class."""

    label: Ints
    second: Ints
    amount: Ints

    def until(self, label: Ints, second: Ints) -> Ints:
        """For each of these classes, the sum up to the end of its second."""
        keys = self.label * NEVER + self.second
        order = keys.argsort()
        sums = np.append(0, self.amount[order].cumsum())
        first, stop = keys[order].searchsorted([label * NEVER, label * NEVER + second + 1])
        within: Ints = sums[stop] - sums[first]
        return within


_RunningCounts = tuple[Ints, list[_Increments]]  # The counts before the events in hand, and what those add.


class Ceilings:
    def __init__(self, classes: int) -> None:
        self._classes = classes
        # By version. Rows are as in `_increments`, and columns are classes.
        self._counts: dict[str, Ints] = {}
        self._last_s: dict[str, int] = {}

    def take(self, examples: Events, predictions: Events, early_misses: Events) -> Iterator[Mark]:
        """Gives a mark for each of the `early_misses` that the rule applies to."""
        tables = examples, predictions, early_misses
        groups = [dict(table.version.groups()) for table in tables]
        if len(early_misses):
            of_model = sum(self._counts.values(), self._no_counts()), self._increments(examples, predictions)
        for version in sorted({*groups[0], *groups[1]}):
            labels, made, early = (
                table[rows.get(version, slice(0))] for table, rows in zip(tables, groups, strict=True)
            )
            before, increments = self._counts.get(version, self._no_counts()), self._increments(labels, made)
            added = np.array([totals(each.label, each.amount, self._classes + 1) for each in increments])
            self._counts[version] = before + added
            self._last_s[version] = int(np.append(labels.second[-1:], made.second[-1:]).max())
            if len(early):
                yield from _marks(version, early, (before, increments), of_model)

    def forget(self, before_s: int) -> None:
        """Drops the versions that have had no event since then."""
        for version in [name for name, last_s in self._last_s.items() if last_s < before_s]:
            del self._counts[version], self._last_s[version]

    def dump(self) -> dict[str, Any]:
        return {version: [self._last_s[version], counts] for version, counts in self._counts.items()}

    def restore(self, saved: dict[str, Any], moved: dict[int, int]) -> None:
        """`moved` has the present index of each saved class."""
        for version, (last_s, counts) in saved.items():
            self._last_s[version], self._counts[version] = last_s, self._no_counts()
            self._counts[version][:, list(moved.values())] = counts[:, list(moved)]

    def _increments(self, examples: Events, predictions: Events) -> list[_Increments]:
        """Of the predictions, the hits, the false positives, the misses and the seconds with misses."""
        is_hit = examples.truth == examples.prediction
        errors = examples[~is_hit]
        firsts = Groups(errors.truth, errors.second).first_rows
        predicted, mistaken_for = (each.prediction.clip(max=self._classes) for each in (predictions, errors))
        return [
            _Increments(predicted, predictions.second, predictions.weight),
            _Increments(examples.truth, examples.second, examples.weight * is_hit),
            _Increments(mistaken_for, errors.second, errors.weight),
            _Increments(errors.truth, errors.second, errors.weight),
            _Increments(errors.truth[firsts], errors.second[firsts], np.ones(len(firsts), np.int64)),
        ]

    def _no_counts(self) -> Ints:
        """The last column is for predictions that are no class."""
        return np.zeros((5, self._classes + 1), np.int64)


def _marks(
    version: str, early: Events, of_version: _RunningCounts, of_model: _RunningCounts
) -> Iterator[Mark]:
    moments = Groups(early.truth, early.second)
    label, second = early.truth[moments.first_rows], early.second[moments.first_rows]

    def so_far(before: Ints, increments: list[_Increments]) -> Ints:
        counts: Ints = before[:, label] + np.array([each.until(label, second) for each in increments])
        return counts

    predicted, hits, false_positives, _, _ = so_far(*of_model)
    are_final = (hits >= _ENOUGH_HITS) & (false_positives + (1 - _FEW_CORRECTED) * hits <= predicted)
    predicted, hits, false_positives, misses, seconds = so_far(*of_version)
    most_hits = (predicted - false_positives * are_final).clip(0)
    rows = np.column_stack([second, moments.max(early.position), label, most_hits, misses, seconds])
    for at_s, position, *ceiling in rows[hits <= rules.EARLY_SHARE * most_hits].tolist():
        yield Mark(at_s, MarkKind.EARLY_MISS, version, position, Ceiling(*ceiling))
