"""The whole state of the monitor, as values in and values out. One thread owns it; others read its snapshots.

Two times come in as arguments. `now_ms` is the clock that the windows slide by. `watermark_ms` is the event
time that the whole source has passed, up to which the detector may take its steps in order.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from monitor.core.batch import DEFAULT_MODEL, Batch
from monitor.core.counts import Counts
from monitor.core.health import Health
from monitor.core.model_settings import ANY_MODEL, ModelSettings
from monitor.core.streams import OVERFLOW
from monitor.detector.alerts import Alert
from monitor.engine.model import WatchedModel
from monitor.engine.snapshot import Snapshot

MAX_UNNAMED_MODELS = 100


class Engine:
    def __init__(
        self,
        models: Mapping[str, ModelSettings],
        windows_s: Mapping[str, int],
        validation: Mapping[str, Counts] | None = None,
        horizon_s: int = 0,
        max_unnamed_models: int = MAX_UNNAMED_MODELS,
    ) -> None:
        """`validation` has the counts of each model's baseline file, if any. `horizon_s` is the join's."""
        self._horizon_s = horizon_s
        self.settings = models
        self.max_unnamed_models = max_unnamed_models
        self._windows_s = windows_s
        self._validation = validation or {}
        self._models = {name: self._new_model(name) for name in models if name != ANY_MODEL}

    def add(self, batch: Batch, now_ms: int) -> None:
        """Every model in the batch must have settings, its own or those of `ANY_MODEL`."""
        if not batch.weight.all():
            batch = batch[batch.weight != 0]
        if not len(batch):
            return
        names = batch.model.compact()
        self._admit(names.values, self.max_unnamed_models)
        rows_of = dict(names.map(lambda name: self._models.get(name) or self._models[OVERFLOW]).groups())
        for model, own in zip(rows_of, batch.split(list(rows_of.values())), strict=True):
            model.add(own, now_ms)

    def advance(self, watermark_ms: int, now_ms: int, *, catching_up: bool = False) -> list[Alert]:
        """Lets time pass, and gives the alerts that fired or resolved."""
        models = self._models.values()
        return _in_order(model.advance(watermark_ms, now_ms, catching_up=catching_up) for model in models)

    def finish(self) -> list[Alert]:
        """At the end of a finished file, takes the steps that are still open."""
        return _in_order(model.finish() for model in self._models.values())

    def snapshot(self, now_ms: int, health: Health | None = None) -> Snapshot:
        # Until the first event names a model, the default one shows the labels, with a support of 0.
        models = self._models.values() or [self._new_model(DEFAULT_MODEL)]
        return Snapshot(now_ms, tuple(model.snapshot(now_ms) for model in models), health or Health())

    @property
    def pending_rows(self) -> int:
        """The rows that the detectors hold until the watermark passes them."""
        return sum(model.pending_rows for model in self._models.values())

    @property
    def pools_models(self) -> bool:
        return OVERFLOW in self._models

    def dump(self) -> dict[str, Any]:
        """Plain values and arrays that never change afterwards, so a store writes each array only once."""
        return {name: model.dump() for name, model in self._models.items()}

    def restore(self, saved: Mapping[str, Any]) -> list[str]:
        """Keeps all that still applies under the present settings, and says what does not."""
        if ANY_MODEL in self.settings:
            # A lower cap costs no model its state. The pool comes last, so that it takes no place.
            self._admit(sorted(saved, key=lambda name: name == OVERFLOW), MAX_UNNAMED_MODELS)
        notes = []
        for name, model in saved.items():
            if name in self._models:
                notes += [f'model "{name}": {note}' for note in self._models[name].restore(model)]
            else:
                notes.append(f'model "{name}" is no longer configured, so its counts and alerts are dropped')
        return notes

    def _admit(self, names: Sequence[str], places: int) -> None:
        """Starts as many of these models as there is room for. The rest share the model `OVERFLOW`.

        A model that is not configured by name stays, with its baselines, until it is idle and room is short.
        """
        new = [name for name in names if name not in self._models]
        if not new:
            return
        unnamed = [name for name in self._models if name not in self.settings and name != OVERFLOW]
        room, wanted = places - len(unnamed), set(names)
        idle = (name for name in unnamed if name not in wanted and self._models[name].is_idle)
        for name in islice(idle, max(len(new) - room, 0)):
            del self._models[name]
            room += 1
        if len(new) > room:
            new = [*new[: max(room, 0)], OVERFLOW]
        self._models |= {name: self._new_model(name) for name in new if name not in self._models}

    def _new_model(self, name: str) -> WatchedModel:
        key = name if name in self.settings else ANY_MODEL
        return WatchedModel(
            name, self.settings[key], self._windows_s, self._validation.get(key), self._horizon_s
        )


def _in_order(changes: Iterable[list[Alert]]) -> list[Alert]:
    return sorted(chain.from_iterable(changes), key=lambda change: change.changed_ms)
