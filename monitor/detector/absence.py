"""`ClassNoLongerPredicted`, which needs no truths (rules 44 to 47).

Each version counts its own predictions, and a *run* is the count since it last predicted a class. The limits
of runs are learned from all versions together. They are renewed when the model's count has grown by a
quarter, and daily, so that between two renewals all runs can be measured at once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import convert, to_builtins

from monitor.core.columns import Bools, Floats, Ints, run_starts
from monitor.core.grouping import Groups, totals
from monitor.core.labels import LabelSet
from monitor.core.scores import wilson_interval
from monitor.detector import rules
from monitor.detector.alerts import NO_LONGER_PREDICTED, Alert, AlertKey
from monitor.detector.steps import EVENT, Events
from monitor.detector.timeline import Mark, MarkKind

_GROWTH = 1.25
_FEWEST_FOR_RENEWAL = 200  # Predictions. On thinner traffic, daily renewals would take most of the time.


class Shares(NamedTuple):
    """By class."""

    predicted: Floats
    steps: Floats  # Seconds in which it was predicted.
    record: Floats
    share: Floats  # As of the last renewal, like `limit`.
    limit: Floats


@dataclass
class VersionRuns:
    """A point in a version's life is its predictions so far, its seconds with any, and the time."""

    now: Ints
    began: Ints  # A column for each class: the point at which its present run began.


class AbsenceTest:
    def __init__(self, model: str, labels: LabelSet, is_watched: Bools, budget_s: float) -> None:
        self._model, self._labels = model, labels
        self._is_watched, self._budget_s = is_watched, budget_s
        self._shares = Shares(*np.zeros((5, len(labels))))
        self._shares.limit[:] = np.inf
        self._versions: dict[str, VersionRuns] = {}
        self._firing: dict[tuple[str, int], tuple[Alert, int]] = {}  # With the class's returns in a row.
        self._count = self._renewed_count = self._renewed_s = self._age_s = 0
        self._volumes = [2**40] * 3  # The predictions of the latest three seconds that had any.

    def take(self, predictions: Events, marks: list[Mark]) -> list[Alert]:
        if not len(predictions):
            return []
        if predictions.observations is not None:  # A sampling weight would make a short run look long.
            predictions = replace(predictions, weight=predictions.observations)
        bounds = np.append(run_starts(predictions.time_ms), len(predictions))
        seconds = predictions.time_ms[bounds[:-1]] // 1000
        weight = self._without_bursts(predictions, bounds)
        counts = self._count + (weight * (predictions.role & EVENT > 0)).cumsum()[bounds[1:] - 1]
        retirements = [mark for mark in marks if mark.kind == MarkKind.VERSION_RETIRES]

        before = np.append(self._count, counts)  # The model's count before each second.

        def next_renewal() -> int:
            count = self._renewed_count
            grown, enough = before.searchsorted([_GROWTH * count, count + _FEWEST_FOR_RENEWAL])
            return int(min(grown, max(enough, seconds.searchsorted(self._renewed_s + rules.DAY_S))))

        changes: list[Alert] = []
        first = 0
        while first < len(seconds):
            second = int(seconds[first])
            while retirements and retirements[0].second <= second:
                changes += self._retire(retirements.pop(0))
            if next_renewal() <= first:
                self._renew(second)
            retirement = int(seconds.searchsorted(retirements[0].second)) if retirements else len(seconds)
            stop = max(min(next_renewal(), retirement), first + 1)
            rows = slice(bounds[first], bounds[stop])
            changes += self._take(predictions[rows], weight[rows])
            self._count, first = int(counts[stop - 1]), stop
        return changes

    def set_back(self, now_s: int) -> None:
        self._renewed_s = min(self._renewed_s, now_s)

    def dump(self) -> dict[str, Any]:
        return {
            "shares": np.array(self._shares),
            "versions": {name: [runs.now.tolist(), runs.began] for name, runs in self._versions.items()},
            "firing": to_builtins([[*key, *firing] for key, firing in self._firing.items()]),
            "totals": [self._count, self._renewed_count, self._renewed_s, self._age_s, self._volumes],
        }

    def restore(self, saved: dict[str, Any], kept: dict[int, int]) -> list[Alert]:
        """`kept` has the present index of each class that keeps its history. Gives the others' alerts."""
        old, new = list(kept), list(kept.values())
        for column, values in zip(self._shares, saved["shares"], strict=True):
            column[new] = values[old]
        self._count, self._renewed_count, self._renewed_s, self._age_s, self._volumes = saved["totals"]
        for name, (now, began) in saved["versions"].items():
            self._versions[name] = self._new_runs(np.array(now))
            self._versions[name].began[:, new] = began[:, old]
        firing = convert(saved["firing"], list[tuple[str, int, Alert, int]])
        self._firing = {(name, kept[label]): (alert, n) for name, label, alert, n in firing if label in kept}
        return [alert for _, label, alert, _ in firing if label not in kept]

    def _without_bursts(self, predictions: Events, bounds: Ints) -> Ints:
        """Rule 46: the weights."""
        volume = np.add.reduceat(predictions.weight * (predictions.role & EVENT > 0), bounds[:-1]).clip(1)
        volumes = np.concatenate([self._volumes, volume])
        self._volumes = volumes[-3:].tolist()
        most = 10 * np.minimum.reduce([volumes[:-3], volumes[1:-2], volumes[2:-1]])
        if (volume <= most).all():
            return predictions.weight
        kept: Floats = (most / volume).clip(max=1).repeat(np.diff(bounds))
        return np.ceil(predictions.weight * kept).astype(np.int64)

    def _renew(self, second: int) -> None:
        """Rules 44 and 45. A run of n has the chance (1 - share)**n, and each step begins one."""
        elapsed_s = max(second - self._renewed_s, 0) if self._count else 0
        self._age_s += elapsed_s
        self._renewed_count, self._renewed_s = self._count, second
        predicted, steps, record, share, limit = self._shares
        record *= 0.5 ** (elapsed_s / rules.RECORD_HALF_LIFE_S)
        hits, count = predicted.clip(max=self._count), max(self._count, 1)
        share[:] = hits / count
        null = (rules.SHARE_NULL * wilson_interval(hits, count, rules.Z_99)[0]).clip(1e-15)
        bar = np.log(self._budget_s * (steps + 1) / (self._age_s + 1)).clip(rules.LOWEST_BAR)
        is_known = (predicted >= rules.SHARE_PREDICTIONS) & self._is_watched
        longest = np.maximum(bar / -np.log1p(-null), rules.BAR_OVER_RECORD * record)
        limit[:] = np.where(is_known, np.ceil(longest), np.inf)

    def _new_runs(self, now: Ints) -> VersionRuns:
        return VersionRuns(now, now[:, None].repeat(len(self._labels), axis=1))

    def _take(self, predictions: Events, weight: Ints) -> list[Alert]:
        classes = len(self._labels)
        label = predictions.prediction.clip(max=classes)
        self._shares.predicted[:] += totals(label, weight, classes + 1)[:classes]
        changes: list[Alert] = []
        for version, rows in predictions.version.groups():
            changes += self._measure(version, predictions[rows], label[rows], weight[rows])
        return changes

    def _measure(self, version: str, predictions: Events, label: Ints, weight: Ints) -> Iterator[Alert]:
        """Measures the runs of one version: each class's run so far, and one from each of its steps."""
        classes, shares = len(self._labels), self._shares
        starts = run_starts(predictions.time_ms)
        seconds = predictions.time_ms[starts] // 1000
        runs = self._versions.get(version) or self._new_runs(np.array([0, 0, seconds[0]]))
        counts = runs.now[0] + np.add.reduceat(weight * (predictions.role & EVENT > 0), starts).cumsum()
        points = np.column_stack([runs.now, [counts, runs.now[1] + 1 + np.arange(len(starts)), seconds]])

        moment = np.arange(1, len(starts) + 1).repeat(np.diff(starts, append=len(label)))
        label, moment = np.append(np.arange(classes), label), np.append(np.zeros(classes, np.int64), moment)
        rows = Groups(label, moment).first_rows
        rows = rows[: label[rows].searchsorted(classes)]
        label, moment = label[rows], moment[rows]
        is_open = np.roll(moment == 0, -1)
        began = points.take(moment, axis=1)
        began[:, moment == 0] = runs.began
        last = np.where(is_open, len(starts), np.roll(moment, -1) - 1)  # The last point without the class.
        length = points[0][last] - began[0]
        self._versions[version] = VersionRuns(points[:, -1], began[:, is_open])

        shares.steps[:] += np.bincount(label, minlength=classes) - 1
        limit = shares.limit[label]
        # A run that raised a ticket may have been an incident. One in the first week is taken as normal.
        taught = length if self._age_s < 7 * rules.DAY_S else np.minimum(length, limit)
        np.maximum.at(shares.record, label, (taught * ~is_open).astype(np.float64))

        is_long = (length >= limit) & (points[1][last] - began[1] >= rules.RUN_SECONDS) & (last > moment)
        suspects = [*label[is_long], *(each for name, each in self._firing if name == version)]
        positions = np.maximum.reduceat(predictions.position, starts) if suspects else starts
        for run in np.flatnonzero(np.isin(label, suspects)).tolist() if suspects else ():
            key = version, int(label[run])
            if is_long[run] and key not in self._firing:
                at = max(
                    points[0].searchsorted(began[0, run] + limit[run]),
                    points[1].searchsorted(began[1, run] + rules.RUN_SECONDS),
                    1,
                )
                self._firing[key] = self._alert(key, began[:, run], points[:, at], int(positions[at - 1])), 0
                yield self._firing[key][0]
            if key in self._firing and not is_open[run]:  # Rule 47.
                alert, returns = self._firing.pop(key)
                returns = returns + 1 if length[run] * rules.SHORT_GAPS_IN_RUN <= alert.examples else 0
                if returns < rules.RETURNS:
                    self._firing[key] = alert, returns
                else:
                    at = last[run]
                    yield alert.resolved("recovered", 1000 * int(seconds[at]), int(positions[at]))

    def _alert(self, key: tuple[str, int], began: Ints, now: Ints, position: int) -> Alert:
        version, label = key
        return Alert(
            AlertKey(NO_LONGER_PREDICTED, self._model, version, self._labels.name(label), "warning"),
            "absence",
            baseline=float(self._shares.share[label]),
            observed=0.0,
            examples=int(now[0] - began[0]),
            began_ms=1000 * int(began[2]),
            fired_ms=1000 * int(now[2]),
            position=position,
        )

    def _retire(self, mark: Mark) -> Iterator[Alert]:
        self._versions.pop(mark.version, None)
        for key in [key for key in self._firing if key[0] == mark.version]:
            yield self._firing.pop(key)[0].resolved("version_retired", 1000 * mark.second, mark.position)
