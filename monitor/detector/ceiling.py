"""The highest recall that a version can have, before its hits are labelled (rule 32).

Each hit is a prediction of its class, so the hits are at most those predictions less the ones that are known
to be wrong. Counted from a version's first prediction, that holds whatever the delays are.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from monitor.core.columns import Ints
from monitor.core.grouping import Groups, totals
from monitor.detector import rules
from monitor.detector.steps import NEVER, Events
from monitor.detector.timeline import Ceiling, Mark, MarkKind


class _Additions(NamedTuple):
    """To one count that is kept by class."""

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
        self._counts: dict[
            str, Ints
        ] = {}  # By version. Rows are as in `_additions`, and columns are classes.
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
        before, additions = (
            self._counts.get(version, self._no_counts()),
            self._additions(examples, predictions),
        )
        self._counts[version] = before + np.array(
            [totals(each.label, each.amount, self._classes + 1) for each in additions]
        )
        self._last_s[version] = int(np.append(examples.second[-1:], predictions.second[-1:]).max())
        if not len(early):
            return
        moments = Groups(early.truth, early.second)
        label, second = early.truth[moments.first_rows], early.second[moments.first_rows]
        labelled, *counts = before[:, label] + [each.until(label, second) for each in additions]
        rows = np.array([second, moments.max(early.position), label, *counts]).T
        for at_s, position, *ceiling in rows[labelled <= rules.EARLY_SHARE * counts[0].clip(0)].tolist():
            yield Mark(at_s, MarkKind.EARLY_MISS, version, position, Ceiling(*ceiling))

    def _additions(self, examples: Events, predictions: Events) -> list[_Additions]:
        """To the labelled hits, and then to each count of `Ceiling`."""
        is_hit = examples.truth == examples.prediction
        errors = examples[~is_hit]
        firsts = Groups(errors.truth, errors.second).first_rows
        return [
            _Additions(examples.truth, examples.second, examples.weight * is_hit),
            _Additions(
                np.append(predictions.prediction, errors.prediction).clip(max=self._classes),
                np.append(predictions.second, errors.second),
                np.append(predictions.weight, -errors.weight),
            ),
            _Additions(errors.truth, errors.second, errors.weight),
            _Additions(errors.truth[firsts], errors.second[firsts], np.ones(len(firsts), np.int64)),
        ]

    def _no_counts(self) -> Ints:
        """The last column is for predictions that are no class."""
        return np.zeros((4, self._classes + 1), np.int64)
