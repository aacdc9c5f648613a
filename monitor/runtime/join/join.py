"""Batches of messages in, batches of events out. Every change goes into the store's open transaction."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from math import inf
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct, field, msgpack

from monitor.core.batch import Batch, Kind
from monitor.core.columns import Ints
from monitor.core.errors import StateError
from monitor.core.health import JoinHealth, Result
from monitor.core.model_settings import ANY_MODEL, ModelSettings
from monitor.runtime.join.entries import Entries, keys_of, predictor_of
from monitor.runtime.join.log import MOST_BYTES_AT_ONCE, Log
from monitor.runtime.join.one_truth import pair_single_truths
from monitor.runtime.join.pairing import RESULTS, Changes, pair_in_order

if TYPE_CHECKING:  # The store's migration imports this package.
    from monitor.runtime.state.store import Store

_EXPIRIES_AT_ONCE = 2**15
_NO_HORIZON_MS = 2**62
_HOUR_S, _DAY_S = 3_600, 86_400
_DELAY_BOUNDS_S = 1, 10, 60, 600, _HOUR_S, 6 * _HOUR_S, _DAY_S, 3 * _DAY_S, 7 * _DAY_S, 30 * _DAY_S, inf
_SIDES = "prediction", "truth"


class _Counters(Struct):
    """They run for the life of the state."""

    pending: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_SIDES, 0))
    expired: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_SIDES, 0))
    corrections: int = 0
    # Pairs, by bucket of `_DELAY_BOUNDS_S`.
    delays: list[int] = field(default_factory=lambda: [0] * len(_DELAY_BOUNDS_S))
    delay_sum_s: float = 0.0

    def count_matches(self, delays_ms: Ints) -> None:
        delays_s = delays_ms / 1000
        counts = np.bincount(np.searchsorted(_DELAY_BOUNDS_S, delays_s), minlength=len(self.delays))
        self.delays = (counts + self.delays).tolist()
        self.delay_sum_s += float(delays_s.sum())

    def health(self) -> JoinHealth:
        return JoinHealth(
            pending=dict(self.pending),
            expired=dict(self.expired),
            matches=sum(self.delays),
            corrections=self.corrections,
            delay_buckets=dict(zip(map(float, _DELAY_BOUNDS_S), accumulate(self.delays), strict=True)),
            delay_sum_s=self.delay_sum_s,
        )


class _Summary(Struct):
    end: int = 0  # Of the log.
    counters: _Counters = field(default_factory=_Counters)


class Join:
    """After a `StateError` it is ahead of its store: call `Store.load` and make a new one."""

    def __init__(
        self, store: "Store", horizon_s: float, models: Mapping[str, ModelSettings] | None = None
    ) -> None:
        """Predictions that an earlier run stored for other `models` than these are no longer scored."""
        self._store = store
        self._rollbacks = store.rollbacks
        self._horizon_ms = round(1000 * horizon_s)
        self._models = models
        self._has_defaults = any(each.default_truth is not None for each in (models or {}).values())
        self._summary = store.blobs("join_summary")
        with self._access("read"):
            saved = next((msgpack.decode(data, type=_Summary) for _, data in self._summary), _Summary())
            self._log = Log(store.blobs("join_blocks"), store.blobs("join_liveness"), saved.end)
        self._counters = saved.counters
        self._end_at_expiry = saved.end
        store.before_save = self._write

    def match(self, batch: Batch) -> Iterator[tuple[Batch, Mapping[Result, int]]]:
        """What the engine should count, and how many of the messages had each result.

        It comes in several parts if short messages meet long entries, so that memory stays bounded.
        """
        assert batch.id is not None
        keys = keys_of(batch.id.tolist())
        with self._access("save"):
            found = self._log.find(keys, MOST_BYTES_AT_ONCE if len(batch) > 1 else inf)
        if found is None:
            yield from self.match(batch[: len(batch) // 2])
            yield from self.match(batch[len(batch) // 2 :])
            return
        stored, addresses = found
        entries = Entries.concatenate([stored, Entries.of_messages(batch, keys)])
        changes, rest = pair_single_truths(entries, len(stored), self._horizon_ms)
        if len(rest):
            changes += pair_in_order(entries, rest, len(stored), self._horizon_ms)
        self._keep(changes, stored, addresses)
        counts = np.bincount(changes.results, minlength=len(RESULTS)).tolist()
        results = {result: count for result, count in zip(RESULTS, counts, strict=True) if count}
        yield self._events(batch, changes, len(stored)), results

    def expire(self, watermark_ms: int, count_pairs: Callable[[Batch], object] = lambda _: None) -> bool:
        """Removes entries that no message from the watermark on can meet. True if more of them are due.

        Predictions that get their model's `default_truth` go to `count_pairs`. If there are such models, none
        is left due, since the detector must have those pairs before it passes their time.
        """
        # Twice what was added since the last call, so that expiry never falls behind.
        limit = _EXPIRIES_AT_ONCE + 2 * (self._log.end - self._end_at_expiry)
        self._end_at_expiry = self._log.end
        while True:
            with self._access("save"):
                entries, is_unfinished = self._log.remove_older(watermark_ms - self._horizon_ms, limit)
            _count_waiting(self._counters.pending, entries, -1)
            if self._has_defaults:
                entries = self._give_defaults(entries, count_pairs)
            _count_waiting(self._counters.expired, entries)
            if not (is_unfinished and self._has_defaults):
                return is_unfinished

    def finish(self, watermark_ms: int, count_pairs: Callable[[Batch], object]) -> None:
        """At the end of finished files. If those have no times, each `default_truth` is due only now."""
        if self._has_defaults and not self._has_horizon:
            watermark_ms = 2 * _NO_HORIZON_MS  # Late enough for every entry.
        while self.expire(watermark_ms, count_pairs):
            pass  # Each call does a bounded amount of work.

    def lift_horizon(self) -> None:
        """For files without times, where the distance between two halves is only one of lines."""
        self._horizon_ms = _NO_HORIZON_MS

    def health(self) -> JoinHealth:
        return self._counters.health()

    @property
    def _has_horizon(self) -> bool:
        return self._horizon_ms != _NO_HORIZON_MS

    def _keep(self, changes: Changes, stored: Entries, addresses: Ints) -> None:
        with self._access("save"):
            self._log.remove(np.sort(addresses[changes.removed]))
            self._log.append(changes.added)
        _count_waiting(self._counters.pending, changes.added)
        _count_waiting(self._counters.pending, stored[changes.removed], -1)
        _count_waiting(self._counters.expired, changes.evicted)
        self._counters.count_matches(changes.delays_ms)
        self._counters.corrections += changes.corrections

    def _give_defaults(self, expired: Entries, count_pairs: Callable[[Batch], object]) -> Entries:
        """Returns the entries that get none."""
        models = self._models or {}

        def default_of(prediction: bytes) -> bytes:
            settings = prediction and (models.get(predictor_of(prediction)[0]) or models.get(ANY_MODEL))
            truth = settings.default_truth if settings else None
            return b"" if truth is None else msgpack.encode(truth)

        defaults = expired.prediction.map(default_of)
        gets_one = defaults.lookup(bool, np.bool_) & ~expired.has_truth
        if gets_one.any():
            waited_ms = self._horizon_ms if self._has_horizon else 0
            pairs = replace(expired, time_ms=expired.time_ms + waited_ms, truth=defaults)[gets_one]
            segment_fields = {name for settings in models.values() for name in settings.segments}
            events = pairs.as_events(np.full(len(pairs), Kind.PAIR.value), pairs.position, segment_fields)
            count_pairs(events if self._has_horizon else replace(events, label_delay_ms=None))
        return expired[~gets_one]

    def _events(self, batch: Batch, changes: Changes, stored: int) -> Batch:
        """New predictions and pairs, in the order of the messages that caused them."""
        order = np.argsort(changes.causes, kind="stable")
        rows = changes.causes[order] - stored
        events = changes.events[order].as_events(changes.kinds[order], batch.position[rows], batch.segments)
        events = replace(events, id=None if batch.id is None else batch.id[rows])
        if not self._has_horizon:
            events = replace(events, label_delay_ms=None)
        if self._models is None or ANY_MODEL in self._models:
            return events
        is_scored = events.model.lookup(self._models.__contains__, np.bool_)
        return events if is_scored.all() else events[is_scored]

    def _write(self) -> None:
        with self._access("save"):
            self._log.write()
            self._summary.put([(0, msgpack.encode(_Summary(self._log.end, self._counters)))])

    @contextmanager
    def _access(self, action: str) -> Iterator[None]:
        if self._store.rollbacks != self._rollbacks:
            raise StateError("the join must be read again, since its unsaved changes were undone")
        with self._store.access(action):
            yield


def _count_waiting(by_side: dict[str, int], entries: Entries, sign: int = 1) -> None:
    """Adds the entries that lack their other half."""
    if len(entries):
        by_side["prediction"] += sign * int(np.count_nonzero(~entries.has_truth))
        by_side["truth"] += sign * int(np.count_nonzero(~entries.has_prediction))
