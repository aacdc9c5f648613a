"""One model's counts: its time windows, its most recent examples and its lifetime totals, by stream.

Rows are buffered, since summing many at once is cheaper. Reading or saving the counts flushes the buffer.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from monitor.core.batch import MAX_CLOCK_SKEW_MS
from monitor.core.cells import CellRows, Cells, Relabelling, cell_keys
from monitor.core.columns import Bools, Coded, Ints
from monitor.core.estimate import Confidences, ConfidencesView
from monitor.core.label_delay import DelaysView, LabelDelays, Labelled, Weights
from monitor.core.labels import ARRIVED, NOTHING
from monitor.core.model_settings import ModelSettings
from monitor.core.outcomes import Outcomes
from monitor.core.streams import UNUSED_STREAM, Stream, Streams
from monitor.core.window import Examples, Parts, Recent, Windows, WindowView, with_part

_FLUSH_AT_ROWS = 16_384
_FLUSH_AT_PARTS = 256
# Counters start again from 0 well before they could wrap round. Prometheus reads that as a restart.
_MAX_LIFETIME_COUNT = 2**61
# A clock that goes back by more than this is itself the wrong one, or not yet set.
_MAX_CLOCK_ERROR_MS = 366 * 86_400_000


@dataclass(frozen=True)
class CountsView:
    """The counts at one moment, for any thread to read."""

    streams: Mapping[Stream, int]  # Those in some time window, with their numbers.
    numbers: Mapping[Stream, int]  # The same, with those that have left every window but may yet get labels.
    windows: Mapping[str, WindowView]
    recent: Recent
    lifetime_parts: Parts
    retracted_parts: Parts
    delays: DelaysView
    confidences: ConfidencesView | None

    @cached_property
    def lifetime(self) -> Cells:
        """Each version's predictions, TP, FP and FN since it began. Corrections take nothing from it."""
        return Cells.total(self.lifetime_parts)

    @cached_property
    def retracted(self) -> Cells:
        """The pairs in `lifetime` that corrections have taken back."""
        return Cells.total(self.retracted_parts)


class ModelCounts:
    def __init__(self, settings: ModelSettings, windows_s: Mapping[str, int], horizon_s: int = 0) -> None:
        """`horizon_s` is the join's."""
        self._horizon_ms = 1000 * horizon_s
        self._delays = LabelDelays(settings, horizon_s)
        self._confidences = Confidences(len(settings.labels), windows_s, horizon_s)
        self._multi_label = settings.multi_label
        self._labels = tuple(settings.labels)
        self._windows = Windows.of(windows_s)
        self.streams = Streams(settings, 1000 * max(windows_s.values()))
        self._recent = Recent()
        self._lifetime: Parts = ()
        self._retracted: Parts = ()
        self._buffer: list[CellRows] = []
        self._buffered_rows = 0
        self._now_ms = 0
        self._forgotten_before_ms: int | None = None

    def add(self, outcomes: Outcomes, now_ms: int) -> None:
        self._set_clock(now_ms)
        self._delays.add(outcomes)
        for segment_by in (None, *outcomes.segments):
            stream = self.streams.number_rows(outcomes, segment_by)
            if segment_by is None and not self._multi_label:
                self._confidences.add(outcomes, stream, now_ms)
            self._delays.add_volumes(outcomes, stream)
            self._buffer.append(CellRows.of(outcomes, stream))
            self._buffered_rows += len(stream)
            # Checked for each segment field, or memory would grow with rows times fields.
            if self._buffered_rows >= _FLUSH_AT_ROWS or len(self._buffer) >= _FLUSH_AT_PARTS:
                self._flush()
        self._pool_displaced()

    def expire(self, now_ms: int, watermark_ms: int) -> None:
        """Windows slide by the clock. Streams go by the watermark, so that an outage resets no counter.

        Under a join they stay for the horizon too, since their labels may yet come.
        """
        self._set_clock(now_ms)
        self._windows.expire(now_ms)
        self._confidences.expire(now_ms)
        oldest_ms = self._windows.oldest_ms(min(now_ms, watermark_ms) - self._horizon_ms)
        if oldest_ms != self._forgotten_before_ms:
            self._forgotten_before_ms = oldest_ms
            self._forget(self.streams.unseen_since(oldest_ms))

    def weights(
        self, streams: Coded[Stream], second: Ints, truth: Ints, prediction: Ints, is_true: Bools
    ) -> Weights | None:
        """For the detector; see `LabelDelays.weights`."""
        numbers = streams.lookup(lambda stream: self.streams.numbers.get(stream, UNUSED_STREAM))
        return self._delays.weights(Labelled(numbers, second, truth, prediction, is_true))

    def learn_delays(self, time_ms: int) -> None:
        """All events up to this time have been added, and the detector has taken them."""
        self._delays.advance(time_ms)

    @property
    def is_empty(self) -> bool:
        return not self.streams.numbers

    def view(self, now_ms: int) -> CountsView:
        self._flush()
        return CountsView(
            streams=self.streams.seen_since(self._windows.oldest_ms(now_ms)),
            numbers=dict(self.streams.numbers),
            windows=self._windows.view(now_ms),
            recent=self._recent,
            lifetime_parts=self._lifetime,
            retracted_parts=self._retracted,
            delays=self._delays.view(now_ms),
            confidences=self._confidences.view(now_ms),
        )

    def dump(self) -> dict[str, Any]:
        self._flush()
        return {
            "labels": list(self._labels),
            "now_ms": self._now_ms,
            "streams": self.streams.dump(),
            "windows": self._windows.dump(),
            "recent": [part.table for part in self._recent.parts],
            "lifetime": [part.table for part in self._lifetime],
            "retracted": [part.table for part in self._retracted],
            "delays": self._delays.dump(),
            "confidences": self._confidences.dump(),
        }

    def restore(self, saved: Mapping[str, Any]) -> list[str]:
        """Keeps all that still applies, by label name, and says what did not."""
        self._now_ms = saved["now_ms"]
        unwanted = self.streams.restore(saved["streams"])
        self._recent = Recent(tuple(map(Examples, saved["recent"])))
        self._lifetime, self._retracted = (tuple(map(Cells, saved[key])) for key in ("lifetime", "retracted"))
        notes = self._windows.restore(saved["windows"])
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
            self._recent = self._recent.with_times_capped(now_ms)
            for window in self._windows.values():
                window.cap_times(now_ms)
        self._now_ms = now_ms

    def _flush(self) -> None:
        if not self._buffer:
            return
        rows = CellRows.concatenate(self._buffer)
        self._buffer, self._buffered_rows = [], 0
        span, times_ms = self._windows.spans(rows.time_ms, self._now_ms)
        span, keys, counts = rows.cells_by(span)
        self._windows.add(times_ms, span, keys, counts, self._now_ms)
        self._recent = self._recent.plus(rows.where(rows.is_scored & (rows.truth < len(self._labels))))

        self._lifetime = _plus_margins(self._lifetime, Cells.of(keys, counts))
        if rows.weight.min() < 0:  # A counter never falls, so what is taken back has a counter of its own.
            taken_back = -rows.where(rows.weight < 0).cells()
            self._retracted = _plus_margins(self._retracted, taken_back)
            self._lifetime = _plus_margins(self._lifetime, taken_back)
        if sum(int(part.counts.max(initial=0)) for part in self._lifetime) > _MAX_LIFETIME_COUNT:
            self._lifetime = self._retracted = ()

    def _forget(self, streams: Sequence[Stream]) -> None:
        if gone := self.streams.forget(streams):
            self._end_streams(gone, lambda cells: cells.without_streams(gone))

    def _pool_displaced(self) -> None:
        """Windows keep a displaced version's events, so that totals stay exact."""
        if pools := self.streams.pool_displaced():
            self._end_streams(list(pools), lambda cells: cells.with_streams_moved(pools))

    def _end_streams(self, gone: Sequence[int], change_windows: Callable[[Cells], Cells]) -> None:
        self._flush()
        self._recent = self._recent.without_streams(gone)
        self._confidences.forget(gone)
        self._change_counters(lambda cells: cells.without_streams(gone))
        self._windows.change(change_windows)
        self._delays.change_streams(change_windows)

    def _change_counters(self, change: Callable[[Cells], Cells]) -> None:
        self._lifetime = tuple(map(change, self._lifetime))
        self._retracted = tuple(map(change, self._retracted))

    def _relabel(self, old_labels: Sequence[str], relabelling: Relabelling) -> list[str]:
        self._windows.change(relabelling.of_cells)
        self._change_counters(relabelling.of_cells)
        self._recent = self._recent.relabelled(relabelling.moved, len(self._labels))
        removed, added = set(old_labels) - set(self._labels), set(self._labels) - set(old_labels)
        notes = {
            "past events of these removed labels now count as undeclared": removed,
            "these added labels start from zero": added,
        }
        return [f"{what}: {sorted(names)[:20]}" for what, names in notes.items() if names]


def _plus_margins(parts: Parts, cells: Cells) -> Parts:
    """Adds each version's TP, FP and FN. Without the confusions, a total stays linear in the classes."""
    cells = cells.where(Streams.are_versions(cells.stream))
    stream, truth, prediction, counts = cells.stream, cells.truth, cells.prediction, cells.counts
    is_error = (truth != prediction) & (truth != ARRIVED)
    as_misses = cell_keys(stream, truth, np.where(is_error, NOTHING, prediction))
    as_false_positives = cell_keys(stream, NOTHING, prediction).compress(is_error)
    counts = np.concatenate([counts, counts.compress(is_error)])
    return with_part(parts, Cells.of(np.concatenate([as_misses, as_false_positives]), counts), Cells.total)
