"""One step of `run`: read, score, save, show. It has no thread and no clock: the caller says what time it is.

A snapshot is published only after the state behind it is saved, so a crash never takes back a figure that
Prometheus has seen. A join keeps its entries in the store alone, so under one a failed write raises
`StateError`, and the caller builds a new pipeline from what was saved.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from monitor.config.schema import Config
from monitor.core.batch import Batch
from monitor.core.counts import Counts
from monitor.core.errors import ConfigError, StateError
from monitor.detector.alerts import Alert
from monitor.engine.engine import Engine
from monitor.engine.snapshot import Snapshot
from monitor.runtime.join import Join
from monitor.runtime.memory import describe_pooling, max_unnamed_models
from monitor.runtime.reader import Reader
from monitor.runtime.scorer import MAX_BATCH_SIZE, Scorer, size_of
from monitor.runtime.state.store import Store
from monitor.sources.http import Requests
from monitor.sources.messages import Source
from monitor.sources.opening import open_source
from monitor.sources.places import Places

log = logging.getLogger(__name__)

_BATCH_ROWS = 100_000  # The engine's cost is mostly by the batch, so polls are gathered up to this.
_MOST_PENDING_ROWS = 50_000  # With more waiting for the watermark, partitions that are ahead are paused.
_CATCHING_UP_MS = 60_000
_IDLE_SAVE_MS = 60_000


class Pipeline:
    def __init__(
        self,
        config: Config,
        now_ms: int,
        *,
        store: Store | None = None,
        validation: Mapping[str, Counts] | None = None,
        source: Source | None = None,
        requests: Requests | None = None,
    ) -> None:
        """A join needs a `store`. `source` stands in for the configured one. `requests` are posted events."""
        saved = store.load() if store else None
        if saved and saved["reads_counts"] not in (None, config.reads_counts):
            raise ConfigError(
                f"the state was counted from {'counts' if saved['reads_counts'] else 'events'}, and the same "
                "events would now count again in the other form; give another folder with --state"
            )
        self._store, self._reads_counts = store, config.reads_counts
        source = source or open_source(config, now_ms, saved and saved["source"], requests=requests)
        self._reader = Reader(config, source, miss_ids=True)
        if saved:
            self._reader.restore(saved)
        # By the length of a window: the time from which it lacks no events.
        self._complete_ms: dict[int, int] = dict(saved["windows"]) if saved else _complete_ms(config, now_ms)
        self._start_engine(config, validation, saved and saved["engine"], now_ms)

        self._unscored: list[Batch] = []
        self._unscored_size = 0
        self._unpublished: list[Alert] = []
        self.has_news = False  # Messages were read that no snapshot shows yet.
        self.is_awaited = False  # A client waits for the next save.
        self._save_due_ms = now_ms

    @property
    def places(self) -> Places:
        return self._reader.decoder.places

    @property
    def is_timed(self) -> bool:
        """False for finished files that hold no times."""
        return self._reader.source.live or bool(self._reader.decoder.stamps.last_good_ms)

    @property
    def is_caught_up(self) -> bool:
        return self._reader.is_caught_up

    @property
    def finished(self) -> bool:
        return self._reader.status.finished

    def poll(self, timeout_s: float) -> None:
        self._reader.poll(timeout_s)

    def take(self, now_ms: int) -> None:
        """Takes in what was polled."""
        for part in self._reader.take(now_ms):
            self.has_news = True
            if self._store and part.rejects:
                self._store.keep_rejects(part.rejects, now_ms)
            if len(part.batch):
                self._unscored.append(part.batch)
                self._unscored_size += int(size_of(part.batch, with_ids=bool(self._join)).sum())
        self.is_awaited |= self._reader.status.awaits_commit
        if sum(map(len, self._unscored)) >= _BATCH_ROWS or self._unscored_size >= MAX_BATCH_SIZE:
            self._score(now_ms)
        # After every poll, or a partition would stay paused once those that it waits for have run dry.
        is_uneven = self._engine.pending_rows > _MOST_PENDING_ROWS
        self._reader.pause(self._reader.watermark.far_ahead() if is_uneven else set())

    def publish(self, now_ms: int) -> tuple[Snapshot, list[Alert]]:
        """The present figures, and the alerts that have changed since the last call."""
        self._score(now_ms)
        changes, self._unpublished = self._unpublished, []
        if self.has_news or self.is_awaited or changes or not 0 < self._save_due_ms - now_ms <= _IDLE_SAVE_MS:
            self._save(now_ms)
        self.has_news = self.is_awaited = False
        clock_ms = self._reader.watermark.clock_ms
        complete_ms = {name: self._complete_ms[length_s] for name, length_s in self._windows_s.items()}
        health = replace(
            self._reader.health(now_ms),
            incomplete_windows={name: time_ms for name, time_ms in complete_ms.items() if time_ms > clock_ms},
            state=self._store.health() if self._store else None,
        )
        return replace(
            self._scorer.snapshot(clock_ms, health), describe_position=self.places.describe
        ), changes

    def reconfigure(
        self, config: Config, now_ms: int, validation: Mapping[str, Counts] | None = None
    ) -> None:
        """Keeps what a restart would. `source`, and whether there is a join, must be the same."""
        self._score(now_ms)
        self._save(now_ms)  # The new join reads what the old one saved.
        self._reader.reconfigure(config)
        self._start_engine(config, validation, self._engine.dump(), now_ms)
        self.has_news = True

    def close(self) -> None:
        self._reader.close()

    def _start_engine(
        self,
        config: Config,
        validation: Mapping[str, Counts] | None,
        saved: Mapping[str, Any] | None,
        now_ms: int,
    ) -> None:
        horizon_s, store = config.join.horizon if config.join else 0, self._store
        unnamed = max_unnamed_models(config.models)
        self._engine = Engine(config.models, config.windows_s, validation, horizon_s, unnamed)
        self._join = Join(store, horizon_s, models=config.models) if config.joins and store else None
        self._scorer = Scorer(self._engine, self._reader.counts, self._join)
        for note in self._engine.restore(saved) if saved else ():
            log.warning("the configuration has changed: %s", note)
        self._reader.watermark.tick(now_ms)
        self._windows_s, clock_ms = config.windows_s, self._reader.watermark.clock_ms
        self._complete_ms = {
            length_s: self._complete_ms.get(length_s, clock_ms + 1000 * length_s if saved else 0)
            for length_s in self._windows_s.values()
        }

    def _score(self, now_ms: int) -> None:
        watermark, live = self._reader.watermark, self._reader.source.live
        watermark.tick(now_ms)
        if self._unscored:
            timed = self._reader.decoder.stamps.last_good_ms.keys()
            if self._join and not live and self.places.topics - timed:
                self._join.lift_horizon()  # A line's number is no measure of how long its truth took.
            was_pooling = self._engine.pools_models
            self._scorer.add(Batch.concatenate(self._unscored), watermark.clock_ms)
            if self._engine.pools_models and not was_pooling:
                pooling = describe_pooling(self._engine.max_unnamed_models)
                log.warning("many models are not configured by name, and %s", pooling)
            self._unscored, self._unscored_size = [], 0
        is_behind = watermark.behind_ms(awaited_only=True) > _CATCHING_UP_MS if live else not self.finished
        self._unpublished += self._scorer.advance(
            watermark.for_detector_ms(),
            watermark.clock_ms,
            join_ms=watermark.for_join_ms(),
            catching_up=is_behind,
        )
        if self.finished and not live:
            self._unpublished += self._scorer.finish(watermark.for_join_ms())

    def _save(self, now_ms: int) -> None:
        if not self._store:
            return
        state = {
            **self._reader.dump(),
            "reads_counts": self._reads_counts,
            "windows": list(self._complete_ms.items()),
            "engine": self._engine.dump(),
        }
        try:
            self._store.save(state, now_ms)
        except StateError:
            self._save_due_ms = now_ms
            if self._join:  # Otherwise counting goes on in memory: a full disk must not hide a collapse.
                raise
        else:
            self._save_due_ms = now_ms + _IDLE_SAVE_MS
            self._reader.source.commit(state["source"])


def _complete_ms(config: Config, now_ms: int) -> dict[int, int]:
    """At a first start, which `since` may keep from going as far back as a window does."""
    since_s = config.required_source().since
    return {each: now_ms + 1000 * (each - since_s) for each in config.windows_s.values()} if since_s else {}
