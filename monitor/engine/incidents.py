"""One model's incidents, each whole from start to end, and each class's latest misses.

An incident is a page or a ticket. It is kept whether or not anybody was told, so one that came and went
during a catch-up is here too. Its figures are of the labels as they came, with no allowance for missing ones.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, islice
from math import isnan
from typing import Any, NamedTuple

import numpy as np
from msgspec import convert, msgpack
from numpy.typing import NDArray

from monitor.core.batch import MAX_ID_LENGTH, UnreadId
from monitor.core.columns import Bools, Coded, Ints, last_of_each
from monitor.core.grouping import totals
from monitor.core.labels import LabelSet
from monitor.core.outcomes import Outcomes
from monitor.core.scores import wilson_interval
from monitor.detector.alerts import ALL_VERSIONS, NO_LONGER_PREDICTED, Alert, AlertKey

KEPT_DAYS = 90
MAX_INCIDENTS = 1_000  # Of one model. Past that, the oldest that are over go first.
LATEST_MISSES = 10  # Of each class.
INCIDENT_MISSES = 20  # The first of each incident.

_MOST_SEGMENTS = 3  # A fall that takes more values than this to explain is not concentrated.
_CONCENTRATED = 0.7  # The share of the misses beyond the baseline that those values must hold.
_MOST_PARTS, _MOST_ROWS = 16, 20_000  # Past either, outcomes that the detector is done with are cut down.

_Key = tuple[AlertKey, str, int]  # An alert's key, its rule, and when it fired.


class MissedEvent(NamedTuple):
    time_ms: int
    version: str
    prediction: str
    position: int
    confidence: float | None
    id: str | None  # It may be personal.


class Concentration(NamedTuple):
    """Where a fall is. With no `values`, it is general."""

    segment_by: str | None
    values: tuple[str, ...] = ()
    recall: float | None = None  # In those values together.
    recall_elsewhere: float | None = None


@dataclass(frozen=True)
class Incident:
    alert: Alert  # As it fired, with its resolution once it has one.
    hits: int
    examples: int
    lowest_recall: float | None  # The lowest that `hits / examples` has been since the alert fired.
    missed_as: dict[str, int] = field(default_factory=dict)
    misses: tuple[MissedEvent, ...] = ()
    segments: dict[str, dict[str, tuple[int, int]]] = field(default_factory=dict)  # Hits and examples.
    concentration: Concentration | None = None  # None without segments, or with too few examples to say.

    @staticmethod
    def of(alert: Alert) -> "Incident":
        key = alert.key
        where = Concentration(key.segment_by, (key.segment or "",)) if key.segment_by else None
        if key.name == NO_LONGER_PREDICTED:
            return Incident(alert, 0, 0, None, concentration=where)
        hits = round(alert.observed * alert.examples)
        return Incident(alert, hits, alert.examples, alert.observed, concentration=where)


class IncidentLog:
    def __init__(self, labels: LabelSet, is_shadow: Callable[[str], bool]) -> None:
        self._labels, self._is_shadow = labels, is_shadow
        self._incidents: dict[_Key, Incident] = {}
        self._encoded: dict[_Key, NDArray[np.uint8]] = {}
        self._firing: set[_Key] = set()
        self._expires_ms = 0
        # An alert comes some time after its first misses, so examples are kept: the latest outcomes whole,
        # and before those each class's last few.
        self._whole: list[Outcomes] = []
        self._earlier: list[Outcomes] = []
        self._kept_per_class = min(max(_MOST_ROWS // len(labels), 10), 100)
        self._uncounted: list[Outcomes] = []  # Those that the firing incidents have yet to count.
        self._latest_misses: dict[str, tuple[MissedEvent, ...]] = {}
        self._newer_misses: list[Outcomes] = []  # They stay in columns until they are asked for.

    @property
    def incidents(self) -> tuple[Incident, ...]:
        return tuple(self._incidents.values())

    def latest_misses(self) -> Mapping[str, tuple[MissedEvent, ...]]:
        """By class, oldest first."""
        for rows in _last_of_each_class(self._newer_misses, self._is_miss, LATEST_MISSES):
            latest = self._latest_misses = dict(self._latest_misses)  # Snapshots share the old one.
            for label, miss in zip(rows.truth.tolist(), self._as_events(rows), strict=True):
                name = self._labels.names[label]
                latest[name] = (*latest.get(name, ())[1 - LATEST_MISSES :], miss)
        self._newer_misses = []
        return self._latest_misses

    def observe(self, outcomes: Outcomes) -> None:
        outcomes = replace(outcomes, label_delay_ms=None, observations=None)  # Only some batches have them.
        for parts in self._whole, self._uncounted, self._newer_misses:
            parts.append(outcomes)

    def record(self, changes: Iterable[Alert], now_ms: int, pending_rows: int) -> None:
        """`changes` are the detector's, and `pending_rows` is how many of the latest rows it still holds."""
        known = set(self._firing)
        for alert in changes:
            if not alert.is_dip:
                key = _key_of(alert)
                incident = self._incidents.get(key) or Incident.of(alert)
                self._set(key, replace(incident, alert=replace(alert, position=incident.alert.position)))
                self._firing.add(key)
        self._count(known, self._uncounted)
        self._count(self._firing - known, [*self._earlier, *self._whole])
        self._firing = {key for key in self._firing if self._incidents[key].alert.is_firing}
        self._uncounted = []
        self._trim(pending_rows)
        if now_ms >= self._expires_ms or len(self._incidents) > MAX_INCIDENTS:
            self._expire(now_ms)

    def dump(self) -> dict[str, Any]:
        """Each incident is an array of bytes, which the store writes only when it has changed."""
        for key in self._incidents.keys() - self._encoded.keys():
            self._encoded[key] = np.frombuffer(msgpack.encode(self._incidents[key]), np.uint8)
        return {
            "incidents": [self._encoded[key] for key in self._incidents],
            "latest_misses": self.latest_misses(),
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        for encoded, incident in zip(saved["incidents"], incidents_in(saved), strict=True):
            key = _key_of(incident.alert)
            self._incidents[key], self._encoded[key] = incident, encoded
            if incident.alert.is_firing:
                self._firing.add(key)
        misses = convert(saved["latest_misses"], dict[str, tuple[MissedEvent, ...]])
        self._latest_misses = {name: misses[name] for name in self._labels.names if name in misses}

    def _set(self, key: _Key, incident: Incident) -> None:
        self._incidents[key] = incident
        self._encoded.pop(key, None)

    def _is_example(self, rows: Outcomes) -> Bools:
        return rows.is_new_label & (rows.truth < len(self._labels))

    def _is_miss(self, rows: Outcomes) -> Bools:
        is_miss: Bools = self._is_example(rows) & (rows.truth != rows.prediction)
        return is_miss

    def _count(self, keys: Collection[_Key], parts: Sequence[Outcomes]) -> None:
        """Adds to each of these incidents its examples among these outcomes."""
        labels = {
            key: self._labels.index(key[0].class_name) for key in keys if key[0].name != NO_LONGER_PREDICTED
        }
        if not (labels and parts):
            return
        wanted = list(set(labels.values()))
        rows = Outcomes.concatenate(
            [part[self._is_example(part) & np.isin(part.truth, wanted)] for part in parts]
        )
        rows_of = dict(Coded.of_integers(rows.truth).groups())
        by_label = dict(zip(rows_of, rows.split(list(rows_of.values())), strict=True))
        for key, label in labels.items():
            incident = self._incidents[key]
            if label in by_label and len(own := self._within(incident.alert, by_label[label])):
                self._set(key, self._extended(incident, own))

    def _within(self, alert: Alert, examples: Outcomes) -> Outcomes:
        """Those of its class's examples that an alert is about, in order of time."""
        key, time_ms = alert.key, examples.time_ms

        def is_alerted(version: str) -> bool:
            return not self._is_shadow(version) if key.version == ALL_VERSIONS else version == key.version

        is_within = (time_ms >= alert.began_ms) & (time_ms <= (alert.resolved_ms or np.inf))
        is_within &= examples.version.lookup(is_alerted, np.bool_)
        if key.segment_by in examples.segments:
            is_within &= examples.segments[key.segment_by].lookup(
                lambda value: value == key.segment, np.bool_
            )
        rows = is_within.nonzero()[0]
        return examples[rows[time_ms[rows].argsort(kind="stable")]]

    def _extended(self, incident: Incident, rows: Outcomes) -> Incident:
        alert, is_hit = incident.alert, rows.truth == rows.prediction
        weight_of_hits = rows.weight * is_hit
        is_later = rows.time_ms // 1000 > alert.fired_ms // 1000  # The alert's figures hold the rest.
        hits = np.append(incident.hits, weight_of_hits[is_later]).cumsum()
        examples = np.append(incident.examples, rows.weight[is_later]).cumsum()

        misses = (~is_hit).nonzero()[0]
        missed_as = Counter(incident.missed_as)
        predicted = Coded.of_integers(rows.prediction[misses]).map(self._labels.name)
        missed_as.update(dict(_totals(predicted, rows.weight[misses])))
        first_misses = incident.misses
        if room := INCIDENT_MISSES - len(first_misses):
            # In a flood of misses, only some have an id. Those are chosen.
            with_id = list(islice(compress(misses, () if rows.id is None else rows.id[misses]), room))
            first_misses += tuple(self._as_events(rows[np.array(with_id) if with_id else misses[:room]]))

        segments = {name: dict(counts) for name, counts in incident.segments.items()}
        for name, column in () if alert.key.segment_by else rows.segments.items():
            counts, new_hits = segments.setdefault(name, {}), dict(_totals(column, weight_of_hits))
            for value, new_examples in _totals(column, rows.weight):
                old_hits, old_examples = counts.get(value, (0, 0))
                counts[value] = old_hits + new_hits[value], old_examples + new_examples
        return replace(
            incident,
            hits=int(hits[-1]),
            examples=int(examples[-1]),
            lowest_recall=min(float((hits / examples.clip(1)).min()), incident.lowest_recall or 0),
            missed_as=dict(missed_as.most_common()),
            misses=first_misses,
            segments=segments,
            # Recovery blurs the picture, so the last clear one stays.
            concentration=concentration(segments, alert.baseline) or incident.concentration,
        )

    def _as_events(self, misses: Outcomes) -> Iterable[MissedEvent]:
        blank = [None] * len(misses)
        return map(
            MissedEvent,
            misses.time_ms.tolist(),
            misses.version.to_list(),
            map(self._labels.name, misses.prediction.tolist()),
            misses.position.tolist(),
            blank if misses.confidence is None else map(_unless_nan, misses.confidence.tolist()),
            blank if misses.id is None else map(_shown_id, misses.id),
        )

    def _trim(self, pending_rows: int) -> None:
        """Cuts the outcomes that the detector is done with down to each class's last few examples."""
        decided_rows = sum(map(len, self._whole)) - pending_rows
        if decided_rows <= _MOST_ROWS and len(self._whole) <= _MOST_PARTS:
            return
        self._newer_misses = _last_of_each_class(self._newer_misses, self._is_miss, LATEST_MISSES)
        decided = []
        while self._whole and (decided_rows := decided_rows - len(self._whole[0])) >= 0:
            decided.append(self._whole.pop(0))
        if decided:
            parts = [*self._earlier, *decided]
            self._earlier = _last_of_each_class(parts, self._is_example, self._kept_per_class)

    def _expire(self, now_ms: int) -> None:
        self._expires_ms = now_ms + 3_600_000
        ended = sorted(
            (each.alert.resolved_ms, n, key)
            for n, (key, each) in enumerate(self._incidents.items())
            if each.alert.resolved_ms is not None
        )
        for ended_ms, _, key in ended:
            if ended_ms >= now_ms - KEPT_DAYS * 86_400_000 and len(self._incidents) <= MAX_INCIDENTS:
                break
            del self._incidents[key]
            self._encoded.pop(key, None)


def incidents_in(saved: Mapping[str, Any]) -> list[Incident]:
    """Of what `IncidentLog.dump` gave."""
    return [msgpack.decode(each.tobytes(), type=Incident) for each in saved["incidents"]]


def concentration(
    segments: Mapping[str, Mapping[str, tuple[int, int]]], baseline: float
) -> Concentration | None:
    """A fall is concentrated in a few values that hold most of it, if the rest do clearly better.

    It is general if, for every field, the rest have clearly fallen too, and at least half as far.
    """
    found, is_general = [], bool(segments)
    for name, counts in segments.items():
        values = sorted(counts, key=lambda value: counts[value][0] - baseline * counts[value][1])
        hits, examples = np.array([counts[value] for value in values], np.float64).T
        excess = (baseline * examples - hits).clip(0).cumsum()
        needed = int(excess.searchsorted(_CONCENTRATED * excess[-1])) + 1
        worst = min(needed, _MOST_SEGMENTS, len(values) - 1)
        if not worst:
            continue  # One value tells nothing.
        # From here on, entry 0 is the worst values together, and entry 1 is the rest.
        hits, examples = np.add.reduceat([hits, examples], [0, worst], axis=1)
        recall, (lower, upper) = hits / examples, wilson_interval(hits, examples)
        has_rest_fallen = baseline - recall[1] >= (baseline - recall[0]) / 2
        is_general &= bool(has_rest_fallen and upper[1] < baseline)
        if needed == worst and upper[0] < lower[1] and not has_rest_fallen:
            found.append(Concentration(name, tuple(values[:worst]), *recall.tolist()))
    if found:
        return min(found, key=lambda each: (each.recall or 0) - (each.recall_elsewhere or 0))
    return Concentration(None) if is_general and any(len(each) > 1 for each in segments.values()) else None


def _key_of(alert: Alert) -> _Key:
    return alert.key, alert.rule, alert.fired_ms


def _last_of_each_class(
    parts: Sequence[Outcomes], is_wanted: Callable[[Outcomes], Bools], most: int
) -> list[Outcomes]:
    """The last few wanted rows of each class, as one part, or as none if there are none."""
    if not parts:
        return []
    wanted = [is_wanted(part).nonzero()[0] for part in parts]
    labels = np.concatenate([part.truth.take(rows) for part, rows in zip(parts, wanted, strict=True)])
    last, start, kept = last_of_each(labels, most), 0, []
    for part, rows in zip(parts, wanted, strict=True):
        first, end = last.searchsorted([start, start + len(rows)])
        if first < end:
            kept.append(part[rows.take(last[first:end] - start)])
        start += len(rows)
    return [_with_ids_read(Outcomes.concatenate(kept))] if kept else []


def _with_ids_read(rows: Outcomes) -> Outcomes:
    """Rows that are kept for long must not keep their messages."""
    if rows.id is None:
        return rows
    ids = [str(each) if type(each) is UnreadId else each for each in rows.id.tolist()]
    return replace(rows, id=np.fromiter(ids, np.object_, len(ids)))


def _totals(column: Coded[str], weight: Ints) -> Iterable[tuple[str, int]]:
    column = column.compact()
    return zip(column.values, totals(column.codes, weight, len(column.values)).tolist(), strict=True)


def _unless_nan(number: float) -> float | None:
    return None if isnan(number) else number


def _shown_id(given: object) -> str | None:
    return str(given)[:MAX_ID_LENGTH] or None if isinstance(given, str | int | float | UnreadId) else None
