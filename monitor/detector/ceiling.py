"""The highest recall that a version can have, before its hits are labelled (rule 32).

Each hit is a prediction of its class, so the hits are at most those predictions. Counted from a version's
first prediction, that holds whatever the delays are. A prediction that is labelled wrong still counts, since
a provisional label may yet be corrected to a hit.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from monitor.core.columns import Ints
from monitor.core.grouping import Groups, totals
from monitor.detector import rules
from monitor.detector.steps import NEVER, Events
from monitor.detector.timeline import Ceiling, Mark, MarkKind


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
        for version in sorted({*groups[0], *groups[1]}):
            own = (table[rows.get(version, slice(0))] for table, rows in zip(tables, groups, strict=True))
            yield from self._take(version, *own)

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

    def _take(self, version: str, examples: Events, predictions: Events, early: Events) -> Iterator[Mark]:
        before = self._counts.get(version, self._no_counts())
        increments = self._increments(examples, predictions)
        added = np.array([totals(each.label, each.amount, self._classes + 1) for each in increments])
        self._counts[version] = before + added
        self._last_s[version] = int(np.append(examples.second[-1:], predictions.second[-1:]).max())
        if not len(early):
            return
        moments = Groups(early.truth, early.second)
        label, second = early.truth[moments.first_rows], early.second[moments.first_rows]
        so_far = before[:, label] + [each.until(label, second) for each in increments]
        hits, predicted, misses, seconds = so_far
        rows = np.column_stack([second, moments.max(early.position), label, predicted, misses, seconds])
        for at_s, position, *ceiling in rows[hits <= rules.EARLY_SHARE * predicted].tolist():
            yield Mark(at_s, MarkKind.EARLY_MISS, version, position, Ceiling(*ceiling))

    def _increments(self, examples: Events, predictions: Events) -> list[_Increments]:
        """Of the labelled hits, the predictions, the misses and the seconds with misses."""
        is_hit = examples.truth == examples.prediction
        misses = examples[~is_hit]
        firsts = Groups(misses.truth, misses.second).first_rows
        return [
            _Increments(examples.truth, examples.second, examples.weight * is_hit),
            _Increments(
                predictions.prediction.clip(max=self._classes), predictions.second, predictions.weight
            ),
            _Increments(misses.truth, misses.second, misses.weight),
            _Increments(misses.truth[firsts], misses.second[firsts], np.ones(len(firsts), np.int64)),
        ]

    def _no_counts(self) -> Ints:
        """The last column is for predictions that are no class."""
        return np.zeros((4, self._classes + 1), np.int64)
