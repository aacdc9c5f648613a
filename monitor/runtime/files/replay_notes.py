"""What a reader must know before trusting a replay, and above all a quiet one."""

from collections.abc import Callable, Iterator
from itertools import filterfalse

import numpy as np

from monitor.core.durations import describe_duration
from monitor.core.health import Result
from monitor.core.model_settings import ANY_MODEL
from monitor.core.streams import OVERFLOW
from monitor.core.text import counted, listed, quoted
from monitor.engine.snapshot import ModelSnapshot, Snapshot
from monitor.evaluation.findings import describe_undeclared
from monitor.runtime.files.history import History
from monitor.runtime.logs import describe_uneven_coverage
from monitor.sources.decoded import Reject
from monitor.sources.guessing import column_form
from monitor.sources.messages import SourceStatus
from monitor.sources.tables.events import EventFile, Models

_TIME_NAMES = {"time", "ts", "date", "datetime", "createdat", "eventtime"}


def notes_on_file(file: EventFile, history: History, models: Models) -> Iterator[str]:
    yield from file.notes
    if file.fields.time is None:
        times = [name for name in file.table.columns if column_form(name) in _TIME_NAMES]
        hint = f" If {quoted(times[0])} holds its times, give it to --time." if times else ""
        yield f"It is played at one row a second.{hint}"
    yield from _on_reading(history, "row", lambda reject: str(file.explain(reject)).partition("\n")[0])
    for name, settings in models.items():
        for field in filterfalse(file.table.has, settings.segments):
            model = "" if name == ANY_MODEL else f" for model {name}"
            yield f"There is no column {quoted(field)} to take segments from{model}."


def notes_on_topics(history: History, status: SourceStatus) -> Iterator[str]:
    yield from _on_reading(history, "record", lambda reject: f"{reject.place}: {reject.detail}")
    for reason, records in status.lost_records.items():
        if records:
            yield f"Lost to {reason}: {counted(records, 'record')}."
    for (topic, number), each in status.partitions.items():
        if each.held_up:
            yield f"The end of {topic} partition {number} may be missing, as {each.held_up}."


def notes_on_scores(snapshot: Snapshot) -> Iterator[str]:
    health = snapshot.health
    if not (health.join.matches if health.join else health.messages.get((Result.SCORED, ""))):
        yield "No prediction has a truth, so recall was not watched; --truth or `fields.truth` names it."
    for model in snapshot.models:
        yield from _of_model(model)


def _on_reading(history: History, unit: str, explain: Callable[[Reject], str]) -> Iterator[str]:
    counts = history.counts
    for cause, rows in counts.replaced_times.items():
        if rows:
            yield f"The time is {cause} in {counted(rows, unit)}, so that of the {unit} before is used."
    if filtered := counts.results[Result.FILTERED]:
        yield f"Left out by --only or `fields.only`: {counted(filtered, unit)}."
    for reason, reject in history.first_rejects.items():
        how_many = counted(counts.rejected[reason], unit)
        yield f"Rejected as {reason}: {how_many}. The first is {explain(reject)}"


def _of_model(model: ModelSnapshot) -> Iterator[str]:
    for side, seen in model.undeclared.items():
        if seen.events:
            yield f"Model {model.name}: {describe_undeclared(side, seen, model.settings.labels)}"
    if uneven := describe_uneven_coverage(model):
        yield f"Model {model.name}: {uneven}"
    yield from _poorly_watched(model)
    for field, events in model.pooled_events.items():
        if events:
            yield f"Model {model.name}: {quoted(field)} has too many values; some are pooled as {OVERFLOW}."


def _poorly_watched(model: ModelSnapshot) -> Iterator[str]:
    watch, labels = model.detector.classes, model.settings.labels

    def with_delay(label: int) -> str:
        delay_s = watch.collapse_delay_s[label]
        delay = "too few examples" if np.isnan(delay_s) else f"a collapse takes {describe_duration(delay_s)}"
        return f"{quoted(labels[label])} ({delay})"

    for why, applies in ("rare", watch.is_too_rare), ("noisy", watch.is_too_noisy):
        if applies.any():
            classes = listed([with_delay(label) for label in np.flatnonzero(applies).tolist()], str)
            yield f"Model {model.name}: too {why} to watch: {classes}."
    if len(others := np.flatnonzero(watch.is_watched & ~watch.is_too_rare & ~watch.is_too_noisy)):
        slowest = int(others[watch.collapse_delay_s[others].argmax()])
        yield f"Model {model.name}: the watched class that is slowest to alert is {with_delay(slowest)}."
