"""What a running monitor logs: alerts, rejected messages and changes in health. A healthy one is silent."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from monitor.core.durations import describe_duration, parse_duration_s
from monitor.core.health import Health, Reason
from monitor.core.streams import OVERFLOW
from monitor.core.text import counted, utc
from monitor.detector.alerts import Alert
from monitor.engine.snapshot import ModelSnapshot, Snapshot
from monitor.evaluation.findings import coverage_findings, describe_undeclared
from monitor.sources.decoded import Reject
from monitor.sources.places import Places

log = logging.getLogger(__name__)

_FAR_BEHIND_S = 300
_PROGRESS_EVERY_MS = 10_000
_COVERAGE_EVERY_MS = 60_000  # Not more often, since it sums the longest window.
_FIRST_REJECTS = 3
_REJECT_EVERY_MS = 60_000


def log_alerts(changes: Iterable[Alert], places: Places, *, timed: bool = True) -> None:
    for alert in (each for each in changes if not each.is_dip):
        if not alert.is_firing:
            log.info("%s resolved: %s", alert.key.name, alert.explanation)
            continue
        when = f" It began at about {utc(alert.began_ms):%Y-%m-%d %H:%M:%S} UTC." if timed else ""
        misses = "; ".join(map(places.describe, alert.miss_positions))
        where = f" The last misses are at {misses}." if misses else ""
        log.warning("%s firing: %s%s%s", alert.key.name, alert.explanation, when, where)


def describe_uneven_coverage(model: ModelSnapshot) -> str | None:
    """The sentence of `report`, if some predicted classes get so few truths that recall is unknown."""
    if not model.uneven_coverage:
        return None
    scores = model.overall(max(model.counts.windows, key=parse_duration_s))
    plain = model.settings.scores(scores.counts)
    return next((finding.text for finding in coverage_findings(plain, model.settings)), None)


class RejectLog:
    """Logs the first few rejects of each reason, and then one a minute with a count."""

    def __init__(self) -> None:
        self._logged: Counter[Reason] = Counter()
        self._skipped: Counter[Reason] = Counter()
        self._logged_ms: dict[Reason, int] = {}

    def note(self, rejects: Sequence[Reject], now_ms: int) -> None:
        for reason, count in Counter(reject.reason for reject in rejects).items():
            is_due = abs(now_ms - self._logged_ms.get(reason, now_ms)) >= _REJECT_EVERY_MS
            lines = max(_FIRST_REJECTS - self._logged[reason], int(is_due))
            shown = list(islice((reject for reject in rejects if reject.reason == reason), lines))
            for reject in shown:
                self._log(reject, now_ms)
            self._skipped[reason] += count - len(shown)

    def _log(self, reject: Reject, now_ms: int) -> None:
        skipped = self._skipped.pop(reject.reason, 0)
        also = f" (and {skipped:,} more since the last such line)" if skipped else ""
        log.warning("rejected %s as %s: %s%s", reject.place, reject.reason, reject.detail, also)
        self._logged[reject.reason] += 1
        self._logged_ms[reject.reason] = now_ms


class HealthLog:
    def __init__(self) -> None:
        self._problems: dict[str, str] = {}
        self._logged_once: set[tuple[object, ...]] = set()
        self._progress_ms: int | None = None
        self._coverage_ms = 0

    def note(self, snapshot: Snapshot) -> None:
        """A problem is logged when it begins, changes or ends. What is odd in the data is logged once."""
        problems = dict(_problems(snapshot.health))
        for subject, problem in problems.items():
            if problem != self._problems.get(subject):
                log.warning("%s: %s", subject, problem)
        for subject in self._problems.keys() - problems.keys():
            log.info("%s: working again", subject)
        self._problems = problems

        self._note_progress(snapshot)
        if snapshot.health.caught_up and self._is_first_time("caught up"):
            log.info("caught up with the source; messages so far: %d", sum(snapshot.health.messages.values()))
        for cause, events in snapshot.health.replaced_times.items():
            if events and self._is_first_time("times", cause):
                log.warning("some events have %s times, which are replaced; check fields.time", cause)
        late = [window for window, events in snapshot.health.late_events.items() if events]
        if late and self._is_first_time("late", len(late)):
            log.warning(
                "events arrive too old to count in these windows: %s; check the producer's clock and "
                "fields.time",
                ", ".join(late),
            )
        for model in snapshot.models:
            self._note_labels_and_limits(model)
        if snapshot.health.caught_up and abs(snapshot.now_ms - self._coverage_ms) >= _COVERAGE_EVERY_MS:
            self._coverage_ms = snapshot.now_ms
            for model in snapshot.models:
                text = describe_uneven_coverage(model)
                if text and self._is_first_time("coverage", model.name):
                    log.warning('model "%s": %s', model.name, text)

    def _note_progress(self, snapshot: Snapshot) -> None:
        health = snapshot.health
        if not health.source_up or health.caught_up or health.behind_s < _FAR_BEHIND_S:
            self._progress_ms = None
        elif self._progress_ms is None or abs(snapshot.now_ms - self._progress_ms) >= _PROGRESS_EVERY_MS:
            self._progress_ms = snapshot.now_ms
            if not any(each.is_stalled for each in health.partitions):
                lag = sum(each.lag_records or 0 for each in health.partitions)
                to_go = f", with {counted(lag, 'record')} to go" if lag else ""
                log.info("catching up: %s behind%s", describe_duration(health.behind_s), to_go)

    def _note_labels_and_limits(self, model: ModelSnapshot) -> None:
        for side, undeclared in model.undeclared.items():
            if undeclared.examples and self._is_first_time("undeclared", model.name, side):
                seen = describe_undeclared(side, undeclared, model.settings.labels)
                log.warning('model "%s": %s', model.name, seen)
        for field, events in model.pooled_events.items():
            if events and self._is_first_time("pooled", model.name, field):
                log.warning(
                    'model "%s" has too many values of "%s", so the rest are pooled as %s; '
                    "raise max_versions or max_segment_values to tell them apart",
                    *(model.name, field, OVERFLOW),
                )

    def _is_first_time(self, *subject: object) -> bool:
        is_first = subject not in self._logged_once
        self._logged_once.add(subject)
        return is_first


def _problems(health: Health) -> Iterator[tuple[str, str]]:
    if health.source_problem:
        yield "source", health.source_problem
    if health.config_problem:
        yield "configuration", f"not reloaded, so the old settings stay: {health.config_problem}"
    if health.state and health.state.problem:
        yield "state", health.state.problem
    for each in health.partitions if health.source_up else ():
        if each.is_stalled:
            why = f", as {each.held_up}" if each.held_up else ""
            alerts = "go on without it"
            if each.holds_alerts:
                alerts = "wait for it, as the rest would give a wrong recall"
            partition = f"{each.topic} partition {each.partition}"
            yield partition, f"no progress for a minute{why}; alerts {alerts}"
    if health.ended:
        yield "input", "it has ended, so nothing more will be counted"
