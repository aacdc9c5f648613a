"""An upper bound on a version's recall, while its misses are labelled and its hits are not (rule 32).

A hit needs a prediction of its class. So a version that has predicted `fraud` 10 times has at most 10 hits of
`fraud`, however late their labels come. With 40 misses, its recall is then at most 10 in 50.

Predictions that are known to be wrong lower the bound. They are subtracted only where such labels are final,
since a provisional `ok` on a flagged payment may still be corrected to a hit.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from monitor.core.columns import Bools, Ints
from monitor.core.grouping import Groups, totals
from monitor.detector import rules
from monitor.detector.steps import NEVER, EarlyMisses, Events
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

    def take(self, examples: Events, predictions: Events, early: EarlyMisses) -> Iterator[Mark]:
        """Gives a mark for each of the early misses that the rule applies to."""
        groups = [dict(table.version.groups()) for table in (examples, predictions, early.events)]
        for version in sorted({*groups[0], *groups[1]}):
            labelled, predicted, missed = (rows.get(version, slice(0)) for rows in groups)
            labels, made, misses = examples[labelled], predictions[predicted], early.events[missed]
            before, increments = self._counts.get(version, self._no_counts()), self._increments(labels, made)
            added = np.array([totals(each.label, each.amount, self._classes + 1) for each in increments])
            self._counts[version] = before + added
            self._last_s[version] = int(np.append(labels.second[-1:], made.second[-1:]).max())
            if len(misses):
                yield from _marks(
                    version, misses, early.has_final_false_positives[missed], before, increments
                )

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
    version: str, early: Events, are_final: Bools, before: Ints, increments: list[_Increments]
) -> Iterator[Mark]:
    """`before` has the version's counts before the events in hand, and `increments` what those add."""
    moments = Groups(early.truth, early.second)
    label, second = early.truth[moments.first_rows], early.second[moments.first_rows]
    so_far = before[:, label] + np.array([each.until(label, second) for each in increments])
    predicted, hits, false_positives, misses, seconds = so_far
    most_hits = (predicted - false_positives * are_final[moments.first_rows]).clip(0)
    rows = np.column_stack([second, moments.max(early.position), label, most_hits, misses, seconds])
    for at_s, position, *ceiling in rows[hits <= rules.EARLY_SHARE * most_hits].tolist():
        yield Mark(at_s, MarkKind.EARLY_MISS, version, position, Ceiling(*ceiling))
