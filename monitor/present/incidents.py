"""An incident as JSON and in sentences. The command, the API and the page all show these."""

from collections.abc import Callable, Iterable, Iterator
from math import inf
from typing import Any

from monitor.core.durations import describe_duration, parse_duration_s
from monitor.core.text import counted, iso_time, listed
from monitor.detector.alerts import ALL_VERSIONS
from monitor.engine.incidents import Incident, MissedEvent

DescribePosition = Callable[[int], str]

ENDINGS = {
    "recovered": "it recovered",
    "version_retired": "the version was taken out of service",
    "reconfigured": "its settings changed",
}
_IN_WORDS = {"__none__": "no label", "__undeclared__": "undeclared labels"}


def start_of(since: str | None, now_ms: int) -> float:
    """`since` is a duration, as the user wrote it."""
    return -inf if since is None else now_ms - 1000 * parse_duration_s(since)


def newest_first(incidents: Iterable[Incident], since_ms: float = -inf) -> list[Incident]:
    """Those that lasted until `since_ms` or later."""
    kept = (each for each in incidents if each.alert.is_firing or each.alert.changed_ms >= since_ms)
    return sorted(kept, key=lambda each: -each.alert.fired_ms)


def as_json(incident: Incident, describe: DescribePosition, *, with_ids: bool) -> dict[str, Any]:
    alert, key, where = incident.alert, incident.alert.key, incident.concentration
    return {
        "alert": key.name,
        "severity": key.severity,
        "rule": alert.rule,
        "model": key.model,
        "version": key.version,
        "class": key.class_name,
        "segment_by": key.segment_by,
        "segment": key.segment,
        "state": alert.state,
        "began": iso_time(alert.began_ms),
        "fired": iso_time(alert.fired_ms),
        "ended": None if alert.resolved_ms is None else iso_time(alert.resolved_ms),
        "resolution": alert.resolution,
        "baseline": alert.baseline,
        "lowest_recall": incident.lowest_recall,
        "hits": incident.hits,
        "examples": incident.examples,
        "missed_as": incident.missed_as or dict(alert.missed_as),
        "concentration": where and {"general": not where.values, **where._asdict()},
        "summary": " ".join(sentences(incident)),
        "misses": [miss_as_json(miss, describe, with_ids=with_ids) for miss in incident.misses],
    }


def miss_as_json(miss: MissedEvent, describe: DescribePosition, *, with_ids: bool) -> dict[str, Any]:
    return {
        **({"id": miss.id} if with_ids else {}),
        "time": iso_time(miss.time_ms),
        "version": miss.version,
        "prediction": miss.prediction,
        "confidence": miss.confidence,
        "position": describe(miss.position),
    }


def sentences(incident: Incident) -> Iterator[str]:
    """They hold users' names as they are."""
    alert, key = incident.alert, incident.alert.key
    version = "all versions" if key.version == ALL_VERSIONS else f"version {key.version}"
    subject = f"{key.class_name} (model {key.model}, {version})"
    if incident.lowest_recall is None:
        usual = f"a usual share of {100 * alert.baseline:.3g}%"
        yield f"{subject} was not predicted {alert.examples:,} times in a row, against {usual}."
    else:
        yield (
            f"Recall of {subject} fell as low as {incident.lowest_recall:.2f}, against {alert.baseline:.2f}; "
            f"in all, {incident.hits:,} of {counted(incident.examples, 'example')} were recognised."
        )
    if missed_as := incident.missed_as or dict(alert.missed_as):
        places = [f"{_IN_WORDS.get(name, name)} ({count:,})" for name, count in missed_as.items()]
        yield f"The misses went to {listed(places, most=3)}."
    if where := where_it_fell(incident):
        yield where
    if alert.resolved_ms is not None:
        length = describe_duration((alert.resolved_ms - alert.began_ms) / 1000)
        yield f"It ended after {length}: {ENDINGS.get(str(alert.resolution), alert.resolution)}."


def where_it_fell(incident: Incident) -> str | None:
    where = incident.concentration
    if where is None:
        return "There are too few examples to say in which segment." if incident.segments else None
    if not where.values:
        return "The fall is general, and in no one segment."
    place = f"The fall is concentrated where {where.segment_by} is {' or '.join(where.values)}"
    if where.recall is None:
        return f"{place}."
    return f"{place}: recall is {where.recall:.2f} there, and {where.recall_elsewhere:.2f} elsewhere."
