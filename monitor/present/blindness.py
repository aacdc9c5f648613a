"""When a collapse could go unseen, and why: the conditions behind /readyz and the page's warnings.

Each has the name of the Prometheus rule for the same condition, and generate/rules.py takes its thresholds
from here. The rules wait a few minutes more before they fire.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from monitor.core.durations import describe_duration, parse_duration_s
from monitor.core.health import Health, Reason, Result
from monitor.core.streams import OVERFLOW
from monitor.core.text import counted, listed
from monitor.engine.snapshot import ModelSnapshot, Snapshot
from monitor.engine.verdict import VersionVerdict
from monitor.evaluation.findings import describe_undeclared

BEHIND_S = 60
MIN_EVENTS = 5  # No share is reported on fewer.
REJECTED_SHARE, REJECTED_SPAN_S = 0.01, 900
LATE_SHARE, LATE_SPANS_S = 0.5, (120, 3_600)  # The longer span is for thin traffic.
UNDECLARED_SHARE = 0.001
HOUR_S = 3_600
LABEL_PAUSES, LABEL_PAUSE_MEMORY_S = 2, 8 * 86_400
UNSEEN_GAPS, UNSEEN_S = 20, 86_400

_SAMPLE_EVERY_MS = 10_000
_BRIEF_BACKLOG_MS = 10_000  # A live source has a backlog now and then, which is normal.
_BRIEF_PAUSE_S = 60
_UNLABELLED_END = 0.1  # The share of a replay's time, at its end, that may have no truths.

Counters = Counter[tuple[str, ...]]


class Blindness(NamedTuple):
    rule: str
    tone: str  # `bad` if its rule pages, `warn` if that raises a ticket, and `unknown` if none fires yet.
    headline: str
    cause: str


class LabelArrivals(NamedTuple):
    """When a model's truths came. That is by the clock, since event time may trail it in a healthy stream."""

    last_labelled_ms: int | None
    arrived_ms: int
    longest_pause_ms: int = 0
    pause_ended_ms: int = 0

    def after(self, last_labelled_ms: int | None, now_ms: int) -> "LabelArrivals":
        if last_labelled_ms == self.last_labelled_ms:
            return self
        pause_ms = now_ms - self.arrived_ms
        if pause_ms >= self.longest_pause_ms or now_ms - self.pause_ended_ms > 1000 * LABEL_PAUSE_MEMORY_S:
            return LabelArrivals(last_labelled_ms, now_ms, pause_ms, now_ms)
        return self._replace(last_labelled_ms=last_labelled_ms, arrived_ms=now_ms)


@dataclass(frozen=True)
class CounterHistory:
    """What Prometheus would remember of earlier snapshots. It never changes, so any thread may read it."""

    samples: tuple[tuple[int, Counters], ...] = ()  # With their times, for the last hour.
    arrivals: Mapping[str, LabelArrivals] = field(default_factory=dict)  # By model.
    backlog_since_ms: int | None = None

    def plus(self, snapshot: Snapshot) -> "CounterHistory":
        now_ms, samples = snapshot.now_ms, self.samples
        if not samples or abs(now_ms - samples[-1][0]) >= _SAMPLE_EVERY_MS:
            kept = (sample for sample in samples if 0 < now_ms - sample[0] <= 1000 * HOUR_S)
            samples = (*kept, (now_ms, _counters(snapshot)))
        is_live = snapshot.health.caught_up and self.backlog_since_ms is None
        arrivals = {model.name: self._arrivals(model, now_ms, is_live) for model in snapshot.models}
        return CounterHistory(
            samples, arrivals, None if snapshot.health.caught_up else self.backlog_since_ms or now_ms
        )

    def increase(self, snapshot: Snapshot, span_s: int) -> Counters:
        since_ms = snapshot.now_ms - 1000 * span_s
        first = next((counters for time_ms, counters in self.samples if time_ms >= since_ms), None)
        return Counter() if first is None else _counters(snapshot) - first

    def _arrivals(self, model: ModelSnapshot, now_ms: int, is_live: bool) -> LabelArrivals:
        latest_ms, known = model.last_labelled_ms, self.arrivals.get(model.name)
        if known and (is_live or known.last_labelled_ms == latest_ms):
            return known.after(latest_ms, now_ms)
        # A truth from a backlog or from saved state did not arrive just now, so its own time stands in.
        known = known or LabelArrivals(None, now_ms)
        return known._replace(last_labelled_ms=latest_ms, arrived_ms=min(latest_ms or now_ms, now_ms))


def _counters(snapshot: Snapshot) -> Counters:
    health = snapshot.health
    counters: Counters = Counter({("messages", *key): count for key, count in health.messages.items()})
    counters["messages",] = sum(health.messages.values())
    counters.update({("lost", reason): count for reason, count in health.lost_records.items()})
    counters["late",] = min(health.late_events.values(), default=0)  # Too old even for the longest window.
    for model in snapshot.models:
        counters.update({("undeclared", model.name, side): s.events for side, s in model.undeclared.items()})
        counters["overflow", model.name] = model.pooled_events.get("version", 0)
        if model.name == OVERFLOW:
            lifetimes = filter(None, (each.lifetime for each in model.streams))
            counters["pooled", model.name] = sum(int(each.predicted.sum()) for each in lifetimes)
    return +counters


def of_source(health: Health) -> Iterator[Blindness]:
    """Why the source cannot be read to its end. Any of these fails /readyz."""
    if health.source_problem:
        yield Blindness("RecallMonitorSourceDown", "bad", "The source is down", health.source_problem)
    elif stalled := [each for each in health.partitions if each.is_stalled]:
        names = listed([f"{each.topic} partition {each.partition}" for each in stalled])
        causes = "; ".join(dict.fromkeys(each.held_up or "its backlog does not move" for each in stalled))
        if any(each.holds_alerts for each in stalled):
            headline = "Alerts are waiting for a stalled partition"
            yield Blindness("RecallMonitorAlertsHeld", "bad", headline, f"{names}: {causes}")
        else:
            headline = "A partition is stalled"
            yield Blindness("RecallMonitorPartitionStalled", "warn", headline, f"{names}: {causes}")
    elif health.ended:
        yield Blindness("ClassifierNoLabels", "warn", "The input has ended", "nothing writes to it any more")


def current_verdicts(model: ModelSnapshot, snapshot: Snapshot) -> dict[str, VersionVerdict]:
    """A pass may be out of date while the monitor is blind or has had no truth for an hour. A fail stands."""
    health, quiet_ms = snapshot.health, snapshot.now_ms - (model.last_labelled_ms or 0)
    is_blind = any(of_source(health)) or health.behind_s > BEHIND_S or quiet_ms > 1000 * HOUR_S
    return {
        version: replace(each, verdict="undecided") if is_blind and each.verdict == "pass" else each
        for version, each in model.verdicts.items()
    }


def of_monitor(snapshot: Snapshot, history: CounterHistory) -> Iterator[Blindness]:
    health = snapshot.health
    yield from (causes := list(of_source(health)))
    backlog_ms = snapshot.now_ms - (history.backlog_since_ms or snapshot.now_ms)
    if not causes and (health.behind_s > BEHIND_S or backlog_ms >= _BRIEF_BACKLOG_MS):
        behind = f"are {describe_duration(health.behind_s)} behind" if health.behind_s >= 1 else "trail"
        yield Blindness(
            "RecallMonitorFallingBehind", "warn", "Catching up", f"the figures {behind} the source"
        )
    if health.state and health.state.problem:
        yield Blindness("RecallMonitorStateNotSaved", "warn", "The state is not saved", health.state.problem)

    recent = history.increase(snapshot, REJECTED_SPAN_S)
    for reason in Reason:
        count, total = recent["messages", Result.REJECTED, reason], recent["messages",]
        if reason != Reason.TOMBSTONE and _exceeds(count, total, REJECTED_SHARE):
            cause = (
                f"{count:,} of {counted(total, 'message')} in the last {describe_duration(REJECTED_SPAN_S)}, "
                f"for {reason}; `recall-monitor rejects` shows them"
            )
            yield Blindness("RecallMonitorRejectingMessages", "warn", "Messages are being rejected", cause)
    spans = (history.increase(snapshot, span_s) for span_s in LATE_SPANS_S)
    if any(_exceeds(each["late",], each["messages",], LATE_SHARE) for each in spans):
        cause = "they are in no score below; a producer's clock or the time field may be wrong"
        yield Blindness("RecallMonitorLateEvents", "warn", "Most events are too old for every window", cause)
    for (kind, *why), count in history.increase(snapshot, HOUR_S).items():
        if kind == "lost":
            cause = f"{counted(count, 'record')} in the last hour, for {why[0]}"
            yield Blindness("RecallMonitorLostRecords", "warn", "Records were lost", cause)


def of_models(snapshot: Snapshot, history: CounterHistory) -> dict[str, list[Blindness]]:
    hour = history.increase(snapshot, HOUR_S)
    return {
        model.name: list(_of_model(model, history.arrivals.get(model.name), hour, snapshot.now_ms))
        for model in snapshot.models
    }


def _of_model(
    model: ModelSnapshot, arrivals: LabelArrivals | None, hour: Counters, now_ms: int
) -> Iterator[Blindness]:
    if arrivals:
        quiet_s = (now_ms - arrivals.arrived_ms) / 1000
        if quiet_s > max(LABEL_PAUSES * arrivals.longest_pause_ms / 1000, _BRIEF_PAUSE_S):
            cause = f"none has come for {describe_duration(quiet_s)}, so a drop in recall cannot be seen"
            tone = "warn" if quiet_s > HOUR_S else "unknown"
            yield Blindness("ClassifierNoLabels", tone, "No truth is arriving", cause)

    for side, seen in model.undeclared.items():
        events = hour["undeclared", model.name, side]
        if events and _exceeds(events, _predictions_in_an_hour(model), UNDECLARED_SHARE):
            sentence = describe_undeclared(side, replace(seen, events=events), model.settings.labels)
            headline = "Some labels are not declared"
            yield Blindness("ClassifierUndeclaredLabels", "warn", headline, f"in the last hour, {sentence}")
    if events := hour["overflow", model.name]:
        cause = (
            f"{counted(events, 'event')} of the last hour came from versions past `max_versions`, "
            "which are judged together"
        )
        yield Blindness("ClassifierTooManyVersions", "warn", "There are too many versions", cause)
    if predictions := hour["pooled", model.name]:
        cause = (
            f"{counted(predictions, 'prediction')} of the last hour came from models that `*` has no room "
            "for, which are judged together"
        )
        yield Blindness("ClassifierTooManyModels", "warn", "There are too many models", cause)

    if model.uneven_coverage:
        scores = model.overall(max(model.counts.windows, key=parse_duration_s))
        ends = zip(model.settings.labels, *scores.recall_interval, scores.recall_lacks_labels, strict=True)
        if ranges := [
            f"{lower:.2f} to {upper:.2f} for {name}" for name, lower, upper, lacks in ends if lacks
        ]:
            cause = (
                f"some predicted classes get far fewer labels than others, so it may be {listed(ranges)}. "
                "Set `default_truth` or `sampled`, if either holds"
            )
            yield Blindness("ClassifierUnevenCoverage", "warn", "Recall cannot be known", cause)

    watch = model.detector.classes
    unseen_s = (model.last_labelled_ms or 0) / 1000 - watch.last_seen_s
    is_unseen = watch.is_watched & (unseen_s > np.maximum(UNSEEN_GAPS * watch.usual_gap_s, UNSEEN_S))
    if names := [model.settings.labels[index] for index in np.flatnonzero(is_unseen)]:
        cause = f"truths keep coming, but for far longer than usual none was {listed(names)}"
        yield Blindness("ClassUnseen", "warn", "A class has had no examples", cause)


def of_replay(model: ModelSnapshot, snapshot: Snapshot, start_ms: int) -> Iterator[Blindness]:
    """A replay has no history of counters, so it is judged on its totals and on how it ends."""
    now_ms = snapshot.now_ms
    quiet = (now_ms - (model.last_labelled_ms or now_ms)) / max(now_ms - start_ms, 1)
    if quiet > _UNLABELLED_END:
        cause = f"the last {quiet:.0%} of the input has none, so a drop there could not be seen"
        yield Blindness("ClassifierNoLabels", "warn", "The truths stop", cause)
    messages = sum(snapshot.health.messages.values())
    for side, seen in model.undeclared.items():
        if _exceeds(seen.events, messages, UNDECLARED_SHARE):
            sentence = describe_undeclared(side, seen, model.settings.labels)
            yield Blindness("ClassifierUndeclaredLabels", "warn", "Some labels are not declared", sentence)


def _exceeds(count: int, total: float, share: float) -> bool:
    return count >= MIN_EVENTS and count > share * total


def _predictions_in_an_hour(model: ModelSnapshot) -> int:
    """Near enough: in the window whose length is closest to that."""
    window = min(model.counts.windows, key=lambda name: abs(parse_duration_s(name) - HOUR_S))
    return model.overall(window).counts.predictions
