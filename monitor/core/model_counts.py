"""One model's counts: its time windows, its most recent examples and its lifetime totals, by stream.

Summing rows costs about half a millisecond however few they are, so they wait in a buffer. A save writes a
small buffer as it is, like a log, and a snapshot leaves the summing of it to whoever reads the counts.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from monitor.core.batch import MAX_CLOCK_SKEW_MS
from monitor.core.cells import CellRows, Cells, Relabelling, cell_keys
from monitor.core.columns import Bools, Coded, Ints
from monitor.core.estimate import Confidences, ConfidencesView
from monitor.core.label_delay import DelaysView, LabelDelays, Labelled, Versions, Weights
from monitor.core.labels import ARRIVED, NOTHING
from monitor.core.model_settings import ModelSettings
from monitor.core.outcomes import Outcomes
from monitor.core.streams import OVERFLOW, UNUSED_STREAM, Stream, Streams
from monitor.core.window import Examples, Parts, Recent, Window, Windows, WindowView, with_part

_FLUSH_AT_ROWS = 16_384
_FLUSH_AT_PARTS = 256
# A save or a snapshot flushes a buffer that is larger or older than this.
_MOST_SAVED_ROWS, _MOST_SAVED_MS = 2_048, 10_000
# Counters start again from 0 well before they could wrap round. Prometheus reads that as a restart.
_MAX_LIFETIME_COUNT = 2**61
# A clock that goes back by more than this is itself the wrong one, or not yet set.
_MAX_CLOCK_ERROR_MS = 366 * 86_400_000


@dataclass
class _Sums:
    """What rows are summed into."""

    windows: Windows
    recent: Recent
    lifetime: Parts = ()
    retracted: Parts = ()

    def copy(self) -> "_Sums":
        return replace(self, windows=self.windows.copy())

    def add(self, parts: Sequence[CellRows], now_ms: int) -> None:
        if not parts:
            return
        rows = CellRows.concatenate(parts)
        span, times_ms = self.windows.spans(rows.time_ms, now_ms)
        span, keys, counts = rows.cells_by(span)
        self.windows.add(times_ms, span, keys, counts, now_ms)
        self.recent = self.recent.plus(rows.where(rows.is_scored & (rows.truth < self.recent.classes)))

        self.lifetime = _plus_margins(self.lifetime, Cells.of(keys, counts))
        if rows.weight.min() < 0:  # A counter never falls, so what is taken back has a counter of its own.
            taken_back = -rows.where(rows.weight < 0).cells()
            self.retracted = _plus_margins(self.retracted, taken_back)
            self.lifetime = _plus_margins(self.lifetime, taken_back)
        if sum(int(part.counts.max(initial=0)) for part in self.lifetime) > _MAX_LIFETIME_COUNT:
            self.lifetime = self.retracted = ()

    def change_counters(self, change: Callable[[Cells], Cells]) -> None:
        self.lifetime = tuple(map(change, self.lifetime))
        self.retracted = tuple(map(change, self.retracted))


@dataclass(frozen=True)
class CountsView:
    """The counts at one moment, for any thread to read."""

    streams: Mapping[Stream, int]  # Those in some time window, with their numbers.
    numbers: Mapping[Stream, int]  # The same, with those that have left every window but may yet get labels.
    delays: DelaysView
    confidences: ConfidencesView | None
    _flushed: _Sums
    _buffer: Sequence[Ints]
    _now_ms: int

    @cached_property
    def windows(self) -> Mapping[str, WindowView]:
        return self._sums.windows.view(self._now_ms)

    @property
    def recent(self) -> Recent:
        return self._sums.recent

    @cached_property
    def lifetime(self) -> Cells:
        """Each version's predictions, TP, FP and FN since it began. Corrections take nothing from it."""
        return Cells.total(self._sums.lifetime)

    @cached_property
    def retracted(self) -> Cells:
        """The pairs in `lifetime` that corrections have taken back."""
        return Cells.total(self._sums.retracted)

    @cached_property
    def _sums(self) -> _Sums:
        sums = self._flushed.copy()  # Two threads may be here at once.
        sums.add(_as_rows(self._buffer), self._now_ms)
        return sums


class ModelCounts:
    def __init__(self, settings: ModelSettings, windows_s: Mapping[str, int], horizon_s: int = 0) -> None:
        """`horizon_s` is the join's."""
        self._horizon_ms = 1000 * horizon_s
        self._delays = LabelDelays(settings, horizon_s)
        self._confidences = Confidences(len(settings.labels), windows_s, horizon_s)
        self._multi_label, self._is_shadow = settings.multi_label, settings.is_shadow
        self._labels = tuple(settings.labels)
        self.streams = Streams(settings, 1000 * max(windows_s.values()))
        self._sums = _Sums(Windows.of(windows_s), Recent(len(self._labels)))
        # Each entry has the columns of `CellRows`, as one array that a store can write.
        self._buffer: list[Ints] = []
        self._buffered_rows = 0
        self._now_ms = self._flushed_ms = 0
        self._forgotten_before_ms: int | None = None

    def add(self, outcomes: Outcomes, now_ms: int) -> None:
        self._set_clock(now_ms)
        self._delays.add(outcomes)
        for segment_by in (None, *outcomes.segments):
            stream = self.streams.number_rows(outcomes, segment_by)
            if segment_by is None and not self._multi_label:
                self._confidences.add(outcomes, stream, now_ms)
            self._delays.add_volumes(outcomes, stream)
            self._add_rows(CellRows.of(outcomes, stream))
        self._pool_displaced()

    def expire(self, now_ms: int, watermark_ms: int) -> None:
        """Windows slide by the clock. Streams go by the watermark, so that an outage resets no counter.

        Under a join they stay for the horizon too, since their labels may yet come.
        """
        self._set_clock(now_ms)
        self._sums.windows.expire(now_ms)
        self._confidences.expire(now_ms)
        oldest_ms = self._sums.windows.oldest_ms(min(now_ms, watermark_ms) - self._horizon_ms)
        if oldest_ms != self._forgotten_before_ms:
            self._forgotten_before_ms = oldest_ms
            self._forget(self.streams.unseen_since(oldest_ms))

    def weights(
        self, streams: Coded[Stream], second: Ints, truth: Ints, prediction: Ints, is_true: Bools
    ) -> Weights | None:
        """For the detector; see `LabelDelays.weights`."""
        numbers = streams.lookup(lambda stream: self.streams.numbers.get(stream, UNUSED_STREAM))
        by_version = {each.version: n for each, n in self.streams.numbers.items() if each.segment_by is None}
        serving = [number for version, number in by_version.items() if not self._is_shadow(version)]
        versions = Versions(serving, by_version.get(OVERFLOW, UNUSED_STREAM))
        return self._delays.weights(Labelled(numbers, second, truth, prediction, is_true), versions)

    def learn_delays(self, time_ms: int) -> None:
        """All events up to this time have been added, and the detector has taken them."""
        self._delays.advance(time_ms)

    @property
    def is_empty(self) -> bool:
        return not self.streams.numbers

    def view(self, now_ms: int) -> CountsView:
        self._flush_if_due(now_ms)
        return CountsView(
            streams=self.streams.seen_since(self._sums.windows.oldest_ms(now_ms)),
            numbers=dict(self.streams.numbers),
            delays=self._delays.view(now_ms),
            confidences=self._confidences.view(now_ms),
            _flushed=self._sums.copy(),
            _buffer=tuple(self._buffer),
            _now_ms=now_ms,
        )

    def dump(self) -> dict[str, Any]:
        self._flush_if_due(self._now_ms)
        return {
            "labels": list(self._labels),
            "now_ms": self._now_ms,
            "streams": self.streams.dump(),
            "buffer": list(self._buffer),
            "windows": self._sums.windows.dump(),
            "recent": [part.table for part in self._sums.recent.parts],
            "lifetime": [part.table for part in self._sums.lifetime],
            "retracted": [part.table for part in self._sums.retracted],
            "delays": self._delays.dump(),
            "confidences": self._confidences.dump(),
        }

    def restore(self, saved: Mapping[str, Any]) -> list[str]:
        """Keeps all that still applies, by label name, and says what did not."""
        self._now_ms = saved["now_ms"]
        unwanted = self.streams.restore(saved["streams"])
        old = _Sums(
            Windows({str(each["length_s"]): Window.restored(each) for each in saved["windows"]}),
            Recent.of(len(saved["labels"]), map(Examples, saved["recent"])),
            tuple(map(Cells, saved["lifetime"])),
            tuple(map(Cells, saved["retracted"])),
        )
        old.add(_as_rows(saved["buffer"]), self._now_ms)
        notes = self._sums.windows.fill_from(old.windows.values())
        self._sums = replace(old, windows=self._sums.windows)
        relabelling = Relabelling(saved["labels"], self._labels)
        is_relabelled = tuple(saved["labels"]) != self._labels
        if saved["delays"]:
            self._delays.restore(saved["delays"], relabelling.moved if is_relabelled else None)
        if saved["confidences"] and not is_relabelled:
            self._confidences.restore(saved["confidences"])
        elif saved["confidences"]:
            notes.append("recall is estimated afresh, since the labels have changed")
        if is_relabelled:
            notes += self._relabel(saved["labels"], relabelling)
        self._forget(unwanted)
        self._pool_displaced()
        fields = dict.fromkeys(stream.segment_by for stream in unwanted)
        return notes + [f'counts by "{name}" are dropped' for name in fields]

    def _set_clock(self, now_ms: int) -> None:
        """When a clock that was ahead is put right, what it counted would otherwise lie in the future."""
        if MAX_CLOCK_SKEW_MS < self._now_ms - now_ms < _MAX_CLOCK_ERROR_MS:
            self._flush()
            self._delays.clear()
            self._sums.recent = self._sums.recent.with_times_capped(now_ms)
            for window in self._sums.windows.values():
                window.cap_times(now_ms)
        self._now_ms = now_ms

    def _add_rows(self, rows: CellRows) -> None:
        self._buffered_rows += len(rows.weight)
        if self._buffered_rows < _FLUSH_AT_ROWS and len(self._buffer) < _FLUSH_AT_PARTS:
            self._buffer.append(np.array(rows))
        else:
            self._flush(rows)

    def _flush_if_due(self, now_ms: int) -> None:
        if self._buffered_rows > _MOST_SAVED_ROWS or abs(now_ms - self._flushed_ms) > _MOST_SAVED_MS:
            self._flush()

    def _flush(self, *more: CellRows) -> None:
        self._sums.add([*_as_rows(self._buffer), *more], self._now_ms)
        self._buffer, self._buffered_rows, self._flushed_ms = [], 0, self._now_ms

    def _forget(self, streams: Sequence[Stream]) -> None:
        if gone := self.streams.forget(streams):
            self._end_streams(gone, lambda cells: cells.without_streams(gone))

    def _pool_displaced(self) -> None:
        """Windows keep a displaced version's events, so that totals stay exact."""
        if pools := self.streams.pool_displaced():
            self._end_streams(list(pools), lambda cells: cells.with_streams_moved(pools))

    def _end_streams(self, gone: Sequence[int], change_windows: Callable[[Cells], Cells]) -> None:
        self._flush()
        self._sums.recent = self._sums.recent.without_streams(gone)
        self._confidences.forget(gone)
        self._sums.change_counters(lambda cells: cells.without_streams(gone))
        self._sums.windows.change(change_windows)
        self._delays.change_streams(change_windows)

    def _relabel(self, old_labels: Sequence[str], relabelling: Relabelling) -> list[str]:
        self._sums.windows.change(relabelling.of_cells)
        self._sums.change_counters(relabelling.of_cells)
        self._sums.recent = self._sums.recent.relabelled(relabelling.moved, len(self._labels))
        removed, added = set(old_labels) - set(self._labels), set(self._labels) - set(old_labels)
        notes = {
            "past events of these removed labels now count as undeclared": removed,
            "these added labels start from zero": added,
        }
        return [f"{what}: {sorted(names)[:20]}" for what, names in notes.items() if names]


def _as_rows(buffer: Sequence[Ints]) -> list[CellRows]:
    return [CellRows(*np.concatenate(buffer, axis=1))] if buffer else []


def _plus_margins(parts: Parts, cells: Cells) -> Parts:
    """Adds each version's TP, FP and FN. Without the confusions, a total stays linear in the classes."""
    cells = cells.where(Streams.are_versions(cells.stream))
    stream, truth, prediction, counts = cells.stream, cells.truth, cells.prediction, cells.counts
    is_error = (truth != prediction) & (truth != ARRIVED)
    as_misses = cell_keys(stream, truth, np.where(is_error, NOTHING, prediction))
    as_false_positives = cell_keys(stream, NOTHING, prediction).compress(is_error)
    counts = np.concatenate([counts, counts.compress(is_error)])
    return with_part(parts, Cells.of(np.concatenate([as_misses, as_false_positives]), counts), Cells.total)
