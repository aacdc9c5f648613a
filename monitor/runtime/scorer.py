"""From batches of events to alerts and snapshots: the join, then the engine, with each event counted once.

`run`, `replay` and the library's `Monitor` differ only in where their batches and their times come from.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from monitor.core.batch import Batch, LabelValue
from monitor.core.columns import Ints, run_starts
from monitor.core.health import Health
from monitor.detector.alerts import Alert
from monitor.engine.engine import Engine
from monitor.engine.snapshot import Snapshot
from monitor.runtime.accounting import MessageCounts

if TYPE_CHECKING:
    from monitor.runtime.join import Join

MAX_BATCH_SIZE = 2**22  # By `size_of`.


class Scorer:
    def __init__(self, engine: Engine, counts: MessageCounts, join: "Join | None" = None) -> None:
        self._engine, self._counts, self.join = engine, counts, join
        self._has_label_sets = any(model.multi_label for model in engine.settings.values())

    def add(self, batch: Batch, now_ms: int) -> None:
        if self.join and batch.id is not None:
            for events, results in self.join.match(batch):
                self._counts.results.update(results)
                self._count(events, now_ms)
        else:
            self._counts.add_paired(batch)
            self._count(batch, now_ms)

    def _count(self, batch: Batch, now_ms: int) -> None:
        for piece in _pieces(batch) if self._has_label_sets else [batch]:
            self._engine.add(piece, now_ms)

    def advance(
        self, watermark_ms: int, now_ms: int, *, join_ms: int | None = None, catching_up: bool = False
    ) -> list[Alert]:
        """Lets time pass, and gives the alerts that changed. `join_ms` is the join's own watermark."""
        if self.join:
            self.join.expire(
                watermark_ms if join_ms is None else join_ms, partial(self._count, now_ms=now_ms)
            )
        return self._engine.advance(watermark_ms, now_ms, catching_up=catching_up)

    def finish(self, watermark_ms: int) -> list[Alert]:
        """At the end of finished files."""
        if self.join:
            self.join.finish(watermark_ms, partial(self._count, now_ms=watermark_ms))
        return self._engine.finish()

    def snapshot(self, now_ms: int, health: Health | None = None) -> Snapshot:
        health = replace(health or self._counts.health(), join=self.join.health() if self.join else None)
        return self._engine.snapshot(now_ms, health)


def size_of(batch: Batch, *, with_ids: bool = False) -> Ints:
    """For each event, the characters in its labels, and for a join in its id.

    Memory follows this and not the number of events, as each label of a set is scored in a row of its own.
    """
    sizes: Ints = batch.truth.lookup(_characters) + batch.prediction.lookup(_characters)
    if with_ids and batch.id is not None:
        sizes += np.fromiter(map(len, batch.id.tolist()), np.int64, len(batch))
    return sizes


def _characters(value: LabelValue) -> int:
    return len(value) + sum(map(len, value)) if isinstance(value, tuple) else len(value or "")


def _pieces(batch: Batch) -> Iterator[Batch]:
    """Of about `MAX_BATCH_SIZE` each. Only label sets grow when they are scored, so only they need this."""
    sizes = size_of(batch)
    if sizes.sum() <= 2 * MAX_BATCH_SIZE:  # A batch that is only a little over is not worth cutting.
        yield batch
        return
    starts = run_starts(sizes.cumsum() // MAX_BATCH_SIZE).tolist()
    yield from (batch[start:end] for start, end in pairwise([*starts, len(batch)]))
