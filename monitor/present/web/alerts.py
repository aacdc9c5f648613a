"""Alerts as people read them: one card a class on the page, and each incident from start to end in a file."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from monitor.detector.alerts import Alert, AlertKey
from monitor.detector.rules import RETIRED_S
from monitor.engine.incidents import Incident
from monitor.engine.snapshot import ModelSnapshot

TONES = {"page": "bad", "ticket": "warn", "dip": "plain"}
LEVELS = tuple(TONES)  # The most severe first.

# A version is taken to have stopped after five of its class's gaps between examples, within these bounds.
_STOPPED_GAPS, _STOPPED_AFTER_MS = 5, (10_000, 120_000)


class FiringAlert(NamedTuple):
    alert: Alert
    idle_s: float | None  # How long its version has not served, if it has stopped while others go on.

    @property
    def tone(self) -> str:
        return TONES[self.alert.level]

    @property
    def clears_in_s(self) -> float:
        return max(RETIRED_S - (self.idle_s or 0), 0)


def firing_alerts(model: ModelSnapshot) -> list[FiringAlert]:
    """The most severe first: of versions that serve, then pages, then of the whole model, then the newest."""

    def severity_rank(each: FiringAlert) -> tuple[bool, int, bool, int]:
        alert = each.alert
        return each.idle_s is not None, LEVELS.index(alert.level), bool(alert.key.segment_by), -alert.fired_ms

    firing = (FiringAlert(alert, _idle_s(model, alert)) for alert in model.detector.alerts if alert.is_firing)
    return sorted(firing, key=severity_rank)


def _idle_s(model: ModelSnapshot, alert: Alert) -> float | None:
    served_ms = model.detector.last_served_ms
    if alert.key.version not in served_ms:
        return None
    idle_ms = max(served_ms.values()) - served_ms[alert.key.version]
    gap_ms = (alert.fired_ms - alert.began_ms) / max(alert.examples, 1)
    soonest_ms, latest_ms = _STOPPED_AFTER_MS
    return idle_ms / 1000 if idle_ms >= min(max(_STOPPED_GAPS * gap_ms, soonest_ms), latest_ms) else None


def by_class(firing: Iterable[FiringAlert]) -> list[list[FiringAlert]]:
    """One collapse can raise several alerts, and is still shown once."""
    groups: dict[str, list[FiringAlert]] = {}
    for each in firing:
        groups.setdefault(each.alert.key.class_name, []).append(each)
    return list(groups.values())


def segments_of(
    group: Sequence[FiringAlert], incidents: Iterable[Incident]
) -> list[tuple[str | None, str | None]]:
    """The segments for a card's headline. A large segment alerts in a general fall too, and is not named."""
    lead = group[0].alert.key
    if lead.segment_by:
        keys = (each.alert.key for each in group if each.alert.key.name == lead.name)
        return list(dict.fromkeys((key.segment_by, key.segment) for key in keys if key.segment_by))
    found = (each.concentration for each in incidents if each.alert.is_firing and each.alert.key == lead)
    where = next(found, None)
    return [(where.segment_by, value) for value in where.values] if where else []


class IncidentSpan(NamedTuple):
    alert: Alert  # As it fired, or if that is no longer known, as it resolved.
    end: Alert | None  # None while it lasts.


def spans_of(changes: Sequence[Alert]) -> list[IncidentSpan]:
    """Pairs each firing with its end. `changes` are in order of time, and so is the result."""
    incidents: list[IncidentSpan] = []
    lasting: dict[tuple[AlertKey, str], int] = {}
    for change in changes:
        if change.is_firing:
            lasting[change.key, change.rule] = len(incidents)
            incidents.append(IncidentSpan(change, None))
        elif (index := lasting.pop((change.key, change.rule), None)) is not None:
            incidents[index] = incidents[index]._replace(end=change)
        else:
            incidents.append(IncidentSpan(change, change))
    return incidents
