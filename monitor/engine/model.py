"""One model: matches its events once, and gives the same outcomes to its counts and its detector."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monitor.core.batch import Batch
from monitor.core.counts import Counts
from monitor.core.matching import UnmatchedLabels
from monitor.core.model_counts import ModelCounts
from monitor.core.model_settings import ModelSettings
from monitor.core.outcomes import Outcomes
from monitor.detector.alerts import Alert
from monitor.detector.detector import Detector
from monitor.engine.incidents import IncidentLog
from monitor.engine.snapshot import ModelSnapshot


class WatchedModel:
    def __init__(
        self,
        name: str,
        settings: ModelSettings,
        windows_s: Mapping[str, int],
        validation: Counts | None,
        horizon_s: int,
    ) -> None:
        self.name = name
        self.settings = settings
        self._matcher = settings.matcher()
        self._counts = ModelCounts(settings, windows_s, horizon_s)
        self._detector = Detector(
            name,
            self._matcher.labels,
            settings.alerts,
            baselines=_given_baselines(settings, validation),
            min_recall=settings.per_class(settings.min_recall),
            segments=settings.segments,
            max_segment_values=settings.max_segment_values,
            weigh=self._counts.weights if horizon_s or settings.sampled else None,
        )
        self._incidents = IncidentLog(self._matcher.labels, settings.is_shadow)
        self._unmatched = UnmatchedLabels(self._matcher)
        self._last_labelled_ms: int | None = None

    def add(self, batch: Batch, now_ms: int) -> None:
        batch = self._counts.streams.admit(batch)
        sides = self._matcher.side(batch.truth), self._matcher.side(batch.prediction)
        self._unmatched.observe(batch, *sides)
        outcomes = self._matcher.paired(batch, *sides)
        self._counts.add(outcomes, now_ms)
        self._detect(outcomes)
        if outcomes.is_new_label.any():
            self._incidents.observe(outcomes)
            latest_ms = int(outcomes.time_ms.compress(outcomes.is_new_label).max())
            self._last_labelled_ms = max(latest_ms, self._last_labelled_ms or latest_ms)

    def advance(self, watermark_ms: int, now_ms: int, *, catching_up: bool) -> list[Alert]:
        self._counts.expire(now_ms, watermark_ms)
        changes = self._detector.advance(watermark_ms, now_ms, catching_up=catching_up)
        self._incidents.record(changes, now_ms, self.pending_rows)
        self._counts.learn_delays(min(watermark_ms, now_ms, self._detector.pending_from_ms))
        return changes

    def finish(self) -> list[Alert]:
        changes = self._detector.finish()
        self._incidents.record(changes, 0, self.pending_rows)
        return changes

    @property
    def pending_rows(self) -> int:
        return self._detector.pending_rows

    @property
    def is_idle(self) -> bool:
        """Has left every window, and has no alert firing."""
        return self._counts.is_empty and not any(alert.is_firing for alert in self._detector.view(0).alerts)

    def snapshot(self, now_ms: int) -> ModelSnapshot:
        return ModelSnapshot(
            name=self.name,
            settings=self.settings,
            counts=self._counts.view(now_ms),
            detector=self._detector.view(now_ms),
            undeclared=dict(self._unmatched.undeclared),
            null_predictions=self._unmatched.null_predictions,
            pooled_events=self._counts.streams.pooled_events,
            last_labelled_ms=self._last_labelled_ms,
            incidents=self._incidents.incidents,
            latest_misses=self._incidents.latest_misses(),
        )

    def dump(self) -> dict[str, Any]:
        return {
            "task": self.settings.task,
            "counts": self._counts.dump(),
            "detector": self._detector.dump(),
            "incidents": self._incidents.dump(),
            "unmatched": self._unmatched.dump(),
            "last_labelled_ms": self._last_labelled_ms,
        }

    def restore(self, saved: Mapping[str, Any]) -> list[str]:
        if saved["task"] != self.settings.task:
            return [f"it was {saved['task']} and is now {self.settings.task}, so it starts afresh"]
        self._unmatched.restore(saved["unmatched"])
        self._last_labelled_ms = saved["last_labelled_ms"]
        notes = self._counts.restore(saved["counts"]) + self._detector.restore(saved["detector"])
        if "incidents" in saved:
            self._incidents.restore(saved["incidents"])
        else:  # Format 1 kept none, so its alerts begin the record.
            self._incidents.record(self._detector.view(0).alerts, 0, self.pending_rows)
        return notes

    def _detect(self, outcomes: Outcomes) -> None:
        """A shadow version serves nobody, so the detector does not see it."""
        if any(map(self.settings.is_shadow, outcomes.version.values)):
            outcomes = outcomes[outcomes.version.lookup(self.settings.is_shadow) == 0]
        if len(outcomes):
            self._detector.observe(outcomes)


def _given_baselines(
    settings: ModelSettings, validation: Counts | None
) -> Mapping[str, float | tuple[int, int]]:
    if validation is not None:
        per_class = zip(validation.labels, validation.tp.tolist(), validation.support.tolist(), strict=True)
        return {label: (hits, examples) for label, hits, examples in per_class if examples}
    if settings.baseline is None or isinstance(settings.baseline, Path):
        return {}
    return settings.per_class(settings.baseline)
