"""The monitor inside a Python service, with no broker and no thread of its own.

Single events wait in a flat list, which threads extend without a lock. Whoever fills it, or reads a figure,
takes the lock and hands the engine all that waits as one batch. Those with an id have a list of their own.
"""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from threading import Lock, RLock
from typing import TYPE_CHECKING, Any, Unpack
from uuid import UUID
from weakref import WeakSet, finalize

import numpy as np

from monitor.core.batch import DEFAULT_MODEL, DEFAULT_VERSION, NO_SEGMENT, Batch
from monitor.core.columns import Coded
from monitor.core.counts import Counts
from monitor.core.decision import UNREADABLE
from monitor.core.durations import parse_duration_s
from monitor.core.errors import ConfigError, InputError, did_you_mean
from monitor.core.text import printable
from monitor.detector.alerts import Alert
from monitor.engine.engine import Engine
from monitor.engine.snapshot import Snapshot
from monitor.evaluation.report import Report, build_report
from monitor.library.columns import (
    Column,
    ColumnReader,
    as_plain,
    labels_of,
    markers,
    name_of,
    read_column,
    text_of,
    with_python_booleans,
)
from monitor.library.options import MonitorOptions, label_names, model_settings
from monitor.runtime.accounting import MessageCounts
from monitor.runtime.scorer import Scorer

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

    from monitor.runtime.join import Join

log = logging.getLogger(__name__)

_BATCH_EVENTS = 16_384
# A value of these types is immutable and is a valid label, so it can wait, and be converted with its batch.
_PLAIN = frozenset({str, int, bool, float, type(None), np.str_, np.int64, np.int32, np.bool_})


class Monitor:
    """Windows, scores and alerts for one model. Any thread may call any method.

    >>> live = Monitor(["ok", "fraud"], model="payments")
    >>> live.observe("fraud", "ok")
    >>> live.report("5m").classes["fraud"].recall
    0.0
    """

    def __init__(
        self,
        labels: Column,
        *,
        model: str = DEFAULT_MODEL,
        version: str = DEFAULT_VERSION,
        windows: Iterable[str] = ("5m", "1h", "24h"),
        baseline: float | Mapping[Any, float] | Counts | None = None,
        horizon: str = "7d",
        missing: Any = None,
        clock: Callable[[], float] = time.time,
        **options: Unpack[MonitorOptions],
    ) -> None:
        """`version` is that of events that name none. `clock` gives epoch seconds.

        `horizon` is how long a prediction and its truth wait for each other, when they are given apart.
        """
        self.model = name_of(model, DEFAULT_MODEL)
        validation = {self.model: baseline} if isinstance(baseline, Counts) else {}
        settings = model_settings(
            label_names(labels), {**options, "baseline": None if validation else baseline}
        )
        if not isinstance(settings.baseline, float | dict | None):
            raise ConfigError(
                "baseline is a recall, a map of label to recall, or the counts that `count` made"
            )
        if any(list(counts.labels) != settings.labels for counts in validation.values()):
            raise ConfigError("the baseline's counts have other labels; pass the same `labels=` to `count`")
        self._settings, self._version, self._clock = settings, name_of(version, DEFAULT_VERSION), clock
        self._windows_s = _lengths_s(windows)
        self._horizon_s = _seconds("horizon", horizon)
        self._validation = validation
        self._reader = ColumnReader.of(settings, markers(missing))
        # The text of a set may hold indicators, and so may be refused.
        self._plain_truths = _PLAIN - {str, np.str_} if settings.multi_label else _PLAIN
        self._plain_predictions = frozenset() if settings.decision else self._plain_truths
        self._no_segments = (None,) * len(settings.segments)
        self._width = 4 + len(settings.segments)  # Time, truth, prediction, version, and the segments.
        self._full = _BATCH_EVENTS * self._width
        self._start_empty()
        with _monitors_lock:
            _monitors.add(self)

    def observe(
        self, truth: Any, prediction: Any, *, version: Any = None, segments: Mapping[str, Any] | None = None
    ) -> None:
        """One event, which happens now. A truth of None makes it unlabelled."""
        if type(truth) not in self._plain_truths:
            truth = self._reader.label(truth)
        if type(prediction) not in self._plain_predictions:
            prediction = self._predicted(prediction)
        if version is not None and type(version) is not str:
            version = text_of(version)
        event = (self._clock(), truth, prediction, version)
        waiting = self._waiting
        waiting += event + (self._segment_values(segments) if segments else self._no_segments)
        if len(waiting) >= self._full:
            self._flush()

    def observe_prediction(
        self, id: Any, prediction: Any, *, version: Any = None, segments: Mapping[str, Any] | None = None
    ) -> None:
        """A prediction whose truth is given apart, before or after it, under the same id."""
        values = self._segment_values(segments) if segments else self._no_segments
        self._observe_half(id, None, self._predicted(prediction), text_of(version), *values)

    def observe_truth(self, id: Any, truth: Any) -> None:
        """It scores every version's prediction of this id. A different truth later is a correction."""
        self._observe_half(id, self._reader.label(truth), None, None, *self._no_segments)

    def observe_many(
        self,
        truth: Column | None,
        prediction: Column,
        *,
        version: Any = None,
        segments: Mapping[str, Column] | None = None,
        event_count: Column | None = None,
    ) -> None:
        """Columns of events, which happen now. If one is refused, none is counted."""
        self._check_fields(segments or {})
        batch = self._reader.read(truth, prediction, event_count, segments)
        unknown = Coded.constant(NO_SEGMENT, len(batch))
        batch = replace(
            batch,
            version=Coded.constant(name_of(version, self._version), len(batch)),
            segments={field: batch.segments.get(field, unknown) for field in self._settings.segments},
        )
        with self._lock:
            now_ms = self._take_waiting()
            self._add(replace(batch, time_ms=np.full(len(batch), now_ms)), now_ms)
            self._advance(now_ms)

    def report(self, window: str) -> Report:
        """Every score of a window, over all versions."""
        if window not in self._windows_s:
            raise InputError(f'there is no window "{window}"; the windows are {", ".join(self._windows_s)}')
        (model,) = self.snapshot().models
        scores = model.overall(window)
        return build_report(scores.counts, self._settings, source=self.model, scores=scores)

    def alerts(self) -> list[Alert]:
        """Those that are firing."""
        (model,) = self.snapshot().models
        return [alert for alert in model.detector.alerts if alert.is_firing]

    def register(self, registry: "CollectorRegistry") -> None:
        """Exports the series that `recall-monitor run` does. Several monitors can share a registry."""
        from monitor.library.registries import register  # Only a service needs the Prometheus client.

        register(registry, self.model, self.snapshot)

    def snapshot(self) -> Snapshot:
        with self._lock:
            now_ms = self._take_waiting()
            self._advance(now_ms)
            return self._scorer.snapshot(now_ms)

    def _start_empty(self) -> None:
        engine = Engine({self.model: self._settings}, self._windows_s, self._validation, self._horizon_s)
        self._scorer = Scorer(engine, MessageCounts())
        self._waiting: list[Any] = []
        self._waiting_halves: list[Any] = []  # Predictions and truths given apart, each followed by its id.
        self._lock = Lock()
        self._observed = 0

    def _observe_half(self, id: Any, *event: Any) -> None:
        text = str(id) if isinstance(id, UUID) else text_of(id)
        if not text:
            raise InputError("the id is empty; give the text or number that a prediction and its truth share")
        waiting = self._waiting_halves
        waiting += (self._clock(), *event, text)
        if len(waiting) >= self._full:
            self._flush()

    def _predicted(self, prediction: Any) -> Any:
        if not self._reader.decider:
            return self._reader.label(prediction)
        try:
            return self._reader.decider.decide_one(as_plain(prediction))
        except UNREADABLE:
            raise InputError("the prediction does not hold a finite score for each label") from None

    def _segment_values(self, segments: Mapping[str, Any]) -> tuple[Any, ...]:
        self._check_fields(segments)
        values = map(segments.get, self._settings.segments)
        return tuple([value if type(value) is str else text_of(value) for value in values])

    def _check_fields(self, fields: Iterable[str]) -> None:
        for field in fields:
            if field not in self._settings.segments:
                hint = did_you_mean(str(field), self._settings.segments) or "; list it in Monitor(segments=)"
                raise InputError(f'"{field}" is not a segment of this monitor{hint}')

    def _flush(self) -> None:
        with self._lock:
            # Another thread may have just done so.
            if max(len(self._waiting), len(self._waiting_halves)) >= self._full:
                self._advance(self._take_waiting())

    def _take_waiting(self) -> int:
        """Gives the engine what waits. Any event that is still to come is later than the time returned."""
        events, halves = _drained(self._waiting), _drained(self._waiting_halves)
        now_ms = int(1000 * self._clock())
        if events:
            self._add(self._batch(events, self._width), now_ms)
        if halves:
            self._scorer.join = self._scorer.join or self._new_join()
            ids = np.array(halves[self._width :: self._width + 1], np.object_)
            self._add(replace(self._batch(halves, self._width + 1), id=ids), now_ms)
        return now_ms

    def _new_join(self) -> "Join":
        from monitor.runtime.files.joining import TemporaryJoin  # Seldom needed, and slow to import.

        stack = ExitStack()
        finalize(self._scorer, stack.close)
        return TemporaryJoin(self._horizon_s, stack, {self.model: self._settings})

    def _batch(self, flat: list[Any], width: int) -> Batch:
        times, truth, prediction, version, *values = (flat[i::width] for i in range(self._width))
        batch = Batch.of(
            self._reader.without_missing(read_column("truth", truth, labels_of)),
            self._reader.without_missing(read_column("prediction", prediction, labels_of)),
            (1000 * np.array(times)).astype(np.int64),
        )
        convert = partial(name_of, default=NO_SEGMENT)
        return replace(
            batch,
            version=read_column("version", version, partial(name_of, default=self._version)),
            segments={
                field: read_column(field, column, convert)
                for field, column in zip(self._settings.segments, values, strict=True)
            },
        )

    def _add(self, batch: Batch, now_ms: int) -> None:
        model = Coded.constant(self.model, len(batch))
        batch = replace(batch, model=model, position=batch.position + self._observed)
        self._scorer.add(with_python_booleans(batch, self._settings.labels), now_ms)
        self._observed += len(batch)

    def _advance(self, now_ms: int) -> None:
        for alert in self._scorer.advance(now_ms, now_ms):
            level = logging.WARNING if alert.is_firing and not alert.is_dip else logging.INFO
            log.log(level, "%s %s: %s", alert.key.name, alert.state, printable(alert.explanation))


def _drained(waiting: list[Any]) -> list[Any]:
    """Other threads may extend the list meanwhile."""
    taken = waiting[:]
    del waiting[: len(taken)]
    return taken


def _lengths_s(windows: Iterable[str]) -> dict[str, int]:
    names = [windows] if isinstance(windows, str) else list(windows)
    if not names:
        raise ConfigError('windows is empty; give at least one, such as "1h"')
    return {name: _seconds("windows", name) for name in names}


def _seconds(keyword: str, duration: str) -> int:
    try:
        return parse_duration_s(duration)
    except ValueError as error:
        raise ConfigError(f"{keyword}: {error}") from None


# A fork copies locks, but not the threads that would release them. So it waits until no monitor is in use.
_monitors: WeakSet[Monitor] = WeakSet()
_monitors_lock = Lock()
_held_for_fork = ExitStack()


def _before_fork() -> None:
    _monitors_lock.acquire()
    for each in _monitors:
        _held_for_fork.enter_context(each._lock)


def _after_fork() -> None:
    _held_for_fork.close()
    _monitors_lock.release()


def _after_fork_in_child() -> None:
    """The child starts with no events, or the sum over processes would count the parent's again."""
    _after_fork()
    for each in _monitors:
        each._start_empty()
    if sys.version_info < (3, 12):  # Until then, each cached property has a lock that a reader may hold.
        modules = [module for name, module in list(sys.modules.items()) if name.startswith("monitor.")]
        classes = [each for module in modules for each in vars(module).values() if isinstance(each, type)]
        for member in (each for cls in classes for each in vars(cls).values()):
            if isinstance(member, cached_property):
                vars(member)["lock"] = RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
