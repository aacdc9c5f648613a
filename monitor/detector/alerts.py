"""What the detector tells the rest of the program, and for how long it shows each alert.

All but `AlertStore` is immutable, so any thread may read it.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from monitor.core.columns import Bools, Floats
from monitor.core.labels import NOTHING, RESERVED_NAMES, UNDECLARED

AlertName = Literal["ClassRecallDrop", "ClassRecallDip", "ClassNoLongerPredicted"]
RECALL_DROP: AlertName = "ClassRecallDrop"
RECALL_DIP: AlertName = "ClassRecallDip"
NO_LONGER_PREDICTED: AlertName = "ClassNoLongerPredicted"

# The version of an alert that only the versions taken together support.
ALL_VERSIONS = "__all__"

Rule = Literal[
    "baseline", "control", "min_recall", "lasting", "floor", "prevalence", "absence", "dip", "retries"
]
Resolution = Literal["recovered", "version_retired", "reconfigured", "escalated"]

_LEVELS = {"critical": "page", "warning": "ticket", "info": "dip"}
_REFERENCES: Mapping[Rule, str] = {"min_recall": "min_recall", "floor": "floor", "control": "control"}
_REFERENCE_WORDS = {
    "baseline": "a baseline of {:.2f}",
    "min_recall": "min_recall {:.2f}",
    "floor": "a floor of {:.2f}",
    "control": "{:.2f} for the versions beside it",
}
_REASONS: Mapping[Rule, str] = {
    "baseline": "That is beyond anything in its history.",
    "control": "It is worse than they are on the same traffic.",
    "min_recall": "That is too far under it to be chance.",
    "lasting": "The fall has lasted for days.",
    "floor": "The class is almost never recognised.",
    "prevalence": "The class may just be more or less common than it was. Slower labels will tell.",
    "dip": "That is more than chance, but within what its history allows.",
    "retries": "The misses came on top of its usual traffic, so they are taken for retries.",
}
_RESOLUTIONS: Mapping[Resolution, str] = {
    "recovered": "it has recovered",
    "version_retired": "the version no longer serves",
    "reconfigured": "its settings have changed",
    "escalated": "it has become a more urgent alert",
}
_PLAIN_NAMES = {RESERVED_NAMES[NOTHING]: "no label", RESERVED_NAMES[UNDECLARED]: "undeclared labels"}

_MAX_WAIT_MS = 300_000  # A monitor that never catches up must still page.
_MIN_SHOWN_MS = 120_000
_RESOLVED_SHOWN_MS = 3_600_000
_COUNTED_MS = 86_400_000
_KEPT_DIPS = 20


@dataclass(frozen=True, slots=True)
class AlertKey:
    """The labels of an alert's series. A view holds at most one alert for each."""

    name: AlertName
    model: str
    version: str
    class_name: str
    severity: Literal["critical", "warning", "info"]
    segment_by: str | None = None
    segment: str | None = None


@dataclass(frozen=True, slots=True)
class Alert:
    """An alert and the figures that it fired on.

    For `ClassNoLongerPredicted`, `baseline` and `observed` are shares of all predictions, `examples` counts
    predictions of any class, and there are no misses.
    """

    key: AlertKey
    rule: Rule  # The one that raised it.
    baseline: float  # The value of `reference`.
    observed: float  # Recall since the drop.
    examples: int  # Examples of the class since the drop.
    began_ms: int  # An estimate.
    fired_ms: int
    position: int  # Of the last event that the latest decision, to fire or to resolve, used.
    missed_as: tuple[tuple[str, int], ...] = ()  # Where the latest misses went, most frequent first.
    miss_positions: tuple[int, ...] = ()  # Of the last ten misses, oldest first.
    resolved_ms: int | None = None
    resolution: Resolution | None = None
    is_ceiling: bool = False  # `observed` and `examples` take each prediction of the class for a hit.

    def resolved(self, resolution: Resolution, time_ms: int, position: int) -> Self:
        return replace(self, resolution=resolution, resolved_ms=time_ms, position=position)

    @property
    def is_firing(self) -> bool:
        return self.resolved_ms is None

    @property
    def is_dip(self) -> bool:
        return self.key.name == RECALL_DIP

    @property
    def level(self) -> str:
        """`page`, `ticket` or `dip`."""
        return _LEVELS[self.key.severity]

    @property
    def reference(self) -> str:
        """What the class fell below: `baseline`, `min_recall`, `floor` or `control`."""
        return _REFERENCES.get(self.rule, "baseline")

    @property
    def state(self) -> Literal["firing", "resolved"]:
        return "firing" if self.is_firing else "resolved"

    @property
    def changed_ms(self) -> int:
        return self.fired_ms if self.resolved_ms is None else self.resolved_ms

    @property
    def explanation(self) -> str:
        """For people. It holds users' names as they are, so escape it for wherever it goes."""
        key = self.key
        version = "all versions" if key.version == ALL_VERSIONS else f"version {key.version}"
        segment = "" if key.segment_by is None else f", {key.segment_by} {key.segment}"
        subject = f"{key.class_name} (model {key.model}, {version}{segment})"
        if self.resolution is not None:
            what = "dip in" if self.is_dip else "alert on"
            return f"The {what} {subject} is over: {_RESOLUTIONS[self.resolution]}."
        if key.name == NO_LONGER_PREDICTED:
            return (
                f"{subject} is no longer predicted: none of the last {self.examples:,} predictions, "
                f"against a usual {100 * self.baseline:.3g}%."
            )
        reference = _REFERENCE_WORDS[self.reference].format(self.baseline)
        misses = ", ".join(
            f"{_PLAIN_NAMES.get(name, name)} ({count:,})" for name, count in self.missed_as[:3]
        )
        seen = f"fell to {self.observed:.2f} over {self.examples:,} examples"
        if self.is_ceiling:
            seen = f"is at most {self.observed:.2f}, even if all its unlabelled predictions are right"
        went_to = f"; the latest misses went to {misses}" if misses else ""
        return f"Recall of {subject} {seen}, against {reference}{went_to}. {_REASONS[self.rule]}"


@dataclass(frozen=True, slots=True)
class ClassWatch:
    """How well each class of a model is watched, over all versions. In label order; NaN is undefined."""

    is_watched: Bools  # False for a class that is opted out.
    is_learning: Bools
    baseline: Floats
    collapse_delay_s: Floats  # How long a fall to recall 0 would take to detect, at present traffic.
    smallest_drop: Floats  # The least fall from the baseline, in recall, that would ever be detected.
    last_seen_s: Floats  # Epoch time of the latest example.
    usual_gap_s: Floats  # Between seconds that hold an example.
    is_too_rare: Bools
    is_too_noisy: Bools


@dataclass(frozen=True, slots=True)
class DetectorView:
    alerts: tuple[Alert, ...]  # Those to export as 1 (`is_firing`), and those resolved lately, as 0.
    firings: Mapping[AlertKey, int]  # A counter. A key goes a day after its alert has resolved.
    classes: ClassWatch
    dips: tuple[Alert, ...] = ()  # The latest, oldest first. They are in no series.
    last_served_ms: Mapping[str, int] = field(default_factory=dict)  # Of each version that is not retired.


@dataclass
class _Entry:
    fired: Alert
    resolved: Alert | None
    firings: int
    is_shown: bool
    since_ms: int  # When it began to wait, or to be shown, or once resolved, when it comes down.

    def is_up(self, now_ms: int) -> bool:
        return self.is_shown and (self.resolved is None or now_ms < self.since_ms)


@dataclass
class AlertStore:
    """Which alerts are shown, by the clock of those who scrape them rather than by event time.

    An alert that fires during catch-up waits for it to end, so an incident that is long over pages nobody.
    Once shown, an alert stays up long enough to be scraped, however fast the events that resolve it arrive.
    """

    entries: list[_Entry] = field(default_factory=list)
    dips: list[Alert] = field(default_factory=list)

    def post(self, changes: list[Alert], now_ms: int, *, catching_up: bool) -> None:
        entries = {(entry.fired.key, entry.fired.rule): entry for entry in self.entries} if changes else {}
        for alert in changes:
            entry = entries.get((alert.key, alert.rule))
            if alert.is_dip:
                others = [dip for dip in self.dips if not (dip.is_firing and dip.key == alert.key)]
                self.dips = [*others, alert][-_KEPT_DIPS:]
            elif alert.is_firing:
                firings, is_up = (entry.firings, entry.is_up(now_ms)) if entry else (0, False)
                entries[alert.key, alert.rule] = _Entry(alert, None, firings + 1, is_up, now_ms)
            elif entry is not None:
                entry.resolved = alert
                down_ms = max(now_ms, entry.since_ms + _MIN_SHOWN_MS)
                entry.since_ms = down_ms if entry.is_shown else alert.changed_ms

        self.entries = [
            entry
            for entry in (entries.values() if changes else self.entries)
            if entry.resolved is None or now_ms < entry.since_ms + _COUNTED_MS
        ]
        for entry in self.entries:
            entry.since_ms = min(entry.since_ms, now_ms + _MIN_SHOWN_MS)  # The clock may have been set back.
            is_waiting = entry.resolved is None and not entry.is_shown
            if is_waiting and (not catching_up or now_ms >= entry.since_ms + _MAX_WAIT_MS):
                entry.is_shown, entry.since_ms = True, now_ms

    def alerts(self, now_ms: int) -> tuple[Alert, ...]:
        """Two rules can raise alerts with one key. Then one that fires stands for both."""
        shown: dict[AlertKey, Alert] = {}
        for entry in self.entries:
            if entry.is_up(now_ms):
                shown[entry.fired.key] = entry.fired
            elif entry.resolved is not None and now_ms < entry.since_ms + _RESOLVED_SHOWN_MS:
                shown.setdefault(entry.fired.key, entry.resolved)
        return tuple(shown.values())

    @property
    def firings(self) -> dict[AlertKey, int]:
        firings: Counter[AlertKey] = Counter()
        for entry in self.entries:
            firings[entry.fired.key] += entry.firings
        return firings
