"""From messages, or the rows of a table, to a batch of events, by the configured field mapping.

A value becomes a label in three steps. `parsing` finds it, or a table brings it. `label_reader` makes it
text, by `core.decision` if it is scores or indicators. Later, `core.matching` finds that among the labels.

An event is rejected for the first fault found in it, so the order of the checks in `decode` matters.
"""

from collections import Counter
from dataclasses import replace
from functools import partial
from types import NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.config.fields import HEADER, KEY, Fields, paths_of
from monitor.config.schema import Config
from monitor.core.batch import CORRECT, DEFAULT_MODEL, DEFAULT_VERSION, INCORRECT, NO_SEGMENT, Batch, Kind
from monitor.core.columns import Bools, Coded, Ints
from monitor.core.errors import CONFIG_KEYS, OptionNames, did_you_mean
from monitor.core.health import Reason
from monitor.core.labels import LabelSet, missing_test
from monitor.core.matching import has_truth
from monitor.core.model_settings import ANY_MODEL
from monitor.sources.decoded import Decoded
from monitor.sources.label_reader import LabelReader
from monitor.sources.messages import Messages
from monitor.sources.miss_ids import MissIds
from monitor.sources.parsing import MessageParser, paths_in
from monitor.sources.places import Places
from monitor.sources.raw_events import RawEvents
from monitor.sources.stamps import Stamps
from monitor.sources.times import EARLIEST_EPOCH_MS, EPOCH_SECONDS, read_times
from monitor.sources.values import (
    MISSING,
    Column,
    Fault,
    FieldType,
    Missing,
    holds,
    is_given,
    read_confidences,
    read_correct,
    read_event_count,
    read_ids,
    read_name,
    replaced,
    rows_of,
    unless_missing,
)

LABEL_DELAY = "label_delay_ms"  # In a count: its truths came so long after predictions counted earlier.
_MOST_HINTS = 10  # A hint is slow to find, and a field of ids may be mapped as the model by mistake.


def field_types(config: Config, fields: Fields, *, has_record_times: bool = False) -> dict[str, FieldType]:
    """Every path that the decoder reads under this mapping."""
    has_scores = not config.reads_counts and any(model.decision for model in config.models.values())
    names = [fields.model, fields.version, *fields.only, *config.segment_fields]
    types: dict[str | None, FieldType] = dict.fromkeys(names, FieldType.NAME) | {
        fields.id if config.joins else None: FieldType.ID,
        LABEL_DELAY if config.reads_counts else None: FieldType.COUNT,
        fields.confidence: FieldType.OTHER,
        fields.correct: FieldType.LABEL,
        fields.each: FieldType.OTHER,
        fields.time_path(has_record_times=has_record_times): FieldType.TIME,
        fields.event_count: FieldType.COUNT,
    }
    for side, is_scores in ((fields.truth, False), (fields.prediction, has_scores)):
        types |= dict.fromkeys(paths_of(side), FieldType.SCORES if is_scores else FieldType.LABEL)
    return {path: kind for path, kind in types.items() if path}


class Decoder:
    def __init__(
        self, config: Config, *, live: bool = True, names: OptionNames = CONFIG_KEYS, miss_ids: bool = False
    ) -> None:
        """`live` is False for finished files, whose events have no arrival time.

        With `miss_ids`, events that may be misses have their ids even without a join.
        """
        self._config, self._live, self._names = config, live, names
        self._parsers: dict[tuple[tuple[str, FieldType], ...], MessageParser] = {}
        self._readers = {
            name: LabelReader(settings, names, decide=not config.reads_counts)
            for name, settings in config.models.items()
        }
        self._plain_reader = LabelReader(None, names)
        is_one_model = len(config.models) == 1 and ANY_MODEL not in config.models
        self._default_model = next(iter(config.models)) if is_one_model else DEFAULT_MODEL
        self.places = Places()
        self.stamps = Stamps(live=live)

        mappings = [config.fields, *map(config.fields_of, config.topic_fields)]
        self._has_confidence = any(fields.confidence for fields in mappings)
        paths = {path for fields in mappings for path in field_types(config, fields)}
        takes_miss_ids = miss_ids and not (config.joins or config.reads_counts)
        self._miss_ids = {each.id: MissIds(each.id) for each in mappings if each.id and takes_miss_ids}
        paths.update(self._miss_ids)
        self.needs_keys = KEY in paths
        self.header_names = sorted(path.removeprefix(HEADER) for path in paths if path.startswith(HEADER))

    def decode(self, messages: Messages, now_ms: int) -> Decoded:
        fields, rows = self.read_fields(messages)
        columns = rows.columns
        for path, wanted in fields.only.items():
            rows.filter_out(~_is_among(wanted, columns[path]))

        model = self._models(fields.model, columns[fields.model])
        entry = model.map(self._entry_of).compact()
        truth, prediction = self._truths_and_predictions(fields, entry, rows)
        version = columns[fields.version].map(partial(read_name, fields.version, DEFAULT_VERSION))
        weight = columns[fields.event_count].map(partial(read_event_count, fields.event_count))

        # Under `join`, a truth alone takes its model, version and segments from the predictions it meets.
        is_predicted = ~rows_of(prediction, NoneType) if self._config.joins else True
        rows.reject_faults(model, among=is_predicted)
        rows.reject_faults(version, among=is_predicted)
        for field, labels in ((fields.truth, truth), (fields.prediction, prediction)):
            rows.reject_faults(labels)
            self._reject_unexpected_sets(str(field), labels, entry, is_predicted, rows)
        if fields.correct:
            self._reject_feedback_on_sets(fields.correct, truth, entry, rows)
        rows.reject_faults(weight)
        segments = {
            path: self._segment(path, entry, is_predicted, rows) for path in self._config.segment_fields
        }
        ids = self._ids(fields.id, rows) if self._config.joins else None
        kind, label_delay_ms = self._label_delays(rows)
        time_ms, replaced_times = self._times(fields, rows, now_ms)

        batch = Batch(
            time_ms=time_ms,
            model=replaced(model, Fault, ""),
            version=replaced(version, Fault, DEFAULT_VERSION),
            truth=replaced(truth, Fault, None),
            prediction=replaced(prediction, Fault, None),
            weight=replaced(weight, Fault, 0).lookup(int),
            kind=kind,
            position=self.places.positions(rows.messages),
            segments=segments,
            id=ids,
            label_delay_ms=label_delay_ms,
            confidence=read_confidences(columns[fields.confidence]) if self._has_confidence else None,
        )
        if fields.id in self._miss_ids and messages.columns is None and not fields.each:
            batch = replace(batch, id=self._miss_ids[fields.id].read(messages, batch, rows.accepted))
        batch = batch if rows.accepted.all() else batch[rows.accepted]
        return Decoded(batch, rows.rejects(), rows.filtered, +replaced_times)

    def read_fields(self, messages: Messages) -> tuple[Fields, RawEvents]:
        """The messages' mapping, and the raw value of each mapped path in each of their events."""
        fields = self._config.fields_of(messages.topic)
        types = field_types(self._config, fields, has_record_times=messages.has_record_times)
        key = tuple(types.items())  # Not the topic, since a folder brings new files for ever.
        if key not in self._parsers:
            unique = [path for path, kind in key if kind.is_unique]
            self._parsers[key] = MessageParser(types, unique)
        rows = RawEvents(messages, self._parsers[key])
        if fields.each:
            rows.expand(fields.each, types)
        if fields.missing:
            blanked = partial(unless_missing, missing_test(fields.missing))
            rows.columns = {path: column.map(blanked) for path, column in rows.columns.items()}
        return fields, rows

    def _models(self, path: str | None, column: Column) -> Column:
        """Each row's model, or a `Fault`."""

        def configured(name: str | Fault) -> str | Fault:
            if isinstance(name, Fault) or self._entry_of(name) in self._readers:
                return name
            if name == DEFAULT_MODEL:
                detail = f'it has no "{path}" to choose among the configured models'
                return Fault(Reason.UNKNOWN_MODEL, detail)
            hint = len(column.values) <= _MOST_HINTS and did_you_mean(name, self._readers)
            fix = hint or f"; add it to `models`, or leave it out with {self._names.only}"
            return Fault(Reason.UNKNOWN_MODEL, f'model "{name[:100]}" is not configured{fix}')

        return column.map(partial(read_name, path, self._default_model)).map(configured)

    def _entry_of(self, model: Any) -> str:
        """The entry of `models` that has a model's settings."""
        return model if model in self._readers else ANY_MODEL

    def _truths_and_predictions(
        self, fields: Fields, entry: Coded[str], rows: RawEvents
    ) -> tuple[Column, Column]:
        """Each row's label or labels on either side, or None, or a `Fault`."""
        truth = self._labels("truth", fields.truth, entry, rows)
        prediction = self._labels("prediction", fields.prediction, entry, rows)
        if path := fields.correct:
            truth = _or_feedback(truth, rows.columns[path].map(partial(read_correct, path)))
        self._reject_unmapped(fields, truth, prediction, rows)
        return replaced(truth, Missing, None), replaced(prediction, Missing, None)

    def _labels(
        self, side: str, field: str | tuple[str, ...] | None, entry: Coded[str], rows: RawEvents
    ) -> Column:
        """Each row's label or labels, read by its model's settings. Or None, `MISSING` or a `Fault`."""
        if field is None or not entry:
            return rows.columns[None]
        parts, done = [], 0
        order = np.empty(len(entry), np.int64)  # Where each row is once the parts are put end to end.
        for name, group in entry.groups():
            reader = self._readers.get(name, self._plain_reader)
            if side == "truth" and name == ANY_MODEL and self._config.joins and len(self._readers) > 1:
                reader = self._plain_reader  # The truth may be that of any model.
            part = reader.read(
                side, field, [_selected(rows.columns[path], group) for path in paths_of(field)]
            )
            if len(part) == len(entry):
                return part
            parts.append(part)
            order[group] = np.arange(done, done + len(part))
            done += len(part)
        return Coded.concatenate(parts)[order]

    def _reject_unmapped(self, fields: Fields, truth: Column, prediction: Column, rows: RawEvents) -> None:
        """A renamed prediction field must not read as a collapse, nor as a quiet stream."""
        unmapped = rows_of(prediction, Missing) & rows.accepted
        wanted = {"prediction": fields.prediction}
        if self._config.joins:
            unmapped &= rows_of(truth, Missing)
            wanted |= {"truth": fields.truth, "correct": fields.correct}
        if not unmapped.any():
            return
        option = self._names.field.format
        absent = (f'"{paths_of(field)[0]}" ({option(side)})' for side, field in wanted.items() if field)
        present = paths_in(rows.values(unmapped.nonzero()[0][:1])[0])
        detail = (
            f"it has no {' and no '.join(absent)}; the fields of such a message are: "
            f"{', '.join(present) or 'none'}"
        )
        if not fields.each and any("[0]." in path for path in present):
            detail += f"; {option('each')} names a list of events"
        rows.reject_where(unmapped, Reason.MISSING_PREDICTION, detail)

    def _reject_unexpected_sets(
        self, path: str, labels: Column, entry: Coded[str], among: Bools | bool, rows: RawEvents
    ) -> None:
        if holds(labels, tuple):
            names, is_set = self._names, rows_of(labels, tuple)
            detail = f'"{path}" is a list; map "{path}[0]", or give {names.multi_label}, or {names.decision}'
            rows.reject_where(is_set & among & ~self._takes_sets(entry), Reason.WRONG_TYPE, detail)

    def _reject_feedback_on_sets(self, path: str, truth: Column, entry: Coded[str], rows: RawEvents) -> None:
        is_feedback = truth.lookup((CORRECT, INCORRECT).__contains__, np.bool_)
        detail = (
            f'"{path}" cannot say which labels of a set were wrong; give a `multi_label` model its truths'
        )
        rows.reject_where(is_feedback & self._takes_sets(entry), Reason.WRONG_TYPE, detail)

    def _takes_sets(self, entry: Coded[str]) -> Bools:
        models = self._config.models
        return entry.lookup(lambda name: name in models and models[name].multi_label, np.bool_)

    def _segment(self, path: str, entry: Coded[str], among: Bools | bool, rows: RawEvents) -> Coded[str]:
        models = self._config.models
        column = rows.columns[path].map(partial(read_name, path, NO_SEGMENT))
        is_split = entry.lookup(lambda name: name in models and path in models[name].segments, np.bool_)
        rows.reject_faults(column, among=among & is_split)
        return replaced(column, Fault, NO_SEGMENT)

    def _ids(self, path: str | None, rows: RawEvents) -> NDArray[np.object_]:
        ids = read_ids(rows.columns[path])
        if not all(ids):
            option = self._names.field.format("id")
            detail = f'it has no text or number in "{path}" ({option}) to be joined by'
            rows.reject_where(np.array([not each for each in ids]), Reason.MISSING_ID, detail)
        return np.fromiter(ids, np.object_, len(ids))

    def _label_delays(self, rows: RawEvents) -> tuple[Ints, Ints | None]:
        """Each row's `Kind` and, for counts from a join upstream, its label delay."""
        kind, join = np.full(len(rows.accepted), Kind.EVENT.value), self._config.join
        if not self._config.reads_counts:
            return kind, None
        delays = rows.columns[LABEL_DELAY].map(partial(_read_label_delay, 1000 * join.horizon if join else 0))
        rows.reject_faults(delays)
        if not join:
            return kind, None
        kind[rows_of(delays, int)] = Kind.PAIR.value
        return kind, delays.lookup(lambda delay_ms: delay_ms if type(delay_ms) is int else 0)

    def _times(self, fields: Fields, rows: RawEvents, now_ms: int) -> tuple[Ints, Counter[str]]:
        messages = rows.messages
        column = rows.columns[fields.time_path(has_record_times=messages.has_record_times)]
        if not fields.time and all(value is MISSING for value in column.values):
            expected = rows.accepted & messages.has_record_times
            return self.stamps.settle(messages, messages.times_ms, expected, now_ms)
        # History may count its seconds from 0. In a live stream such a number is a mistake.
        earliest_ms = EARLIEST_EPOCH_MS if self._live and now_ms > 10 * EARLIEST_EPOCH_MS else 0
        values, time_format = replaced(column, Missing, None).values, fields.time_format
        if time_format and messages.columns and holds(column, float):
            time_format = EPOCH_SECONDS  # The table has applied the format.
        given_ms = read_times(values, time_format, earliest_ms)
        return self.stamps.settle(messages, given_ms[column.codes], rows.accepted, now_ms)


def _read_label_delay(horizon_ms: int, value: Any) -> int | Fault | None:
    if not is_given(value):
        return None
    if horizon_ms and type(value) in (int, float) and 0 <= value <= horizon_ms:
        return int(value)
    return Fault(
        Reason.WRONG_TYPE,
        f'"{LABEL_DELAY}" must be from 0 to `join.horizon`; set that to the horizon of the job that joins',
    )


def _or_feedback(truth: Column, feedback: Column) -> Column:
    """A label wins over a thumbs-up."""

    def chosen(pair: tuple[Any, Any]) -> Any:
        label, correct = pair
        return label if correct is MISSING or (label is not MISSING and has_truth(label)) else correct

    return truth.paired(feedback).map(chosen)


def _selected(column: Column, rows: Ints | slice) -> Column:
    """With only the values of these rows, so that each model reads no more than its own."""
    if isinstance(rows, slice):
        return column
    return Coded.of_integers(column.codes[rows]).map(column.values.__getitem__)


def _is_among(wanted: list[str], column: Column) -> Bools:
    """Values match as labels do, so that `true` and `1.0` in the config find what a message means by them."""
    labels = LabelSet(wanted)
    names = column.map(partial(read_name, None, ""))
    return names.lookup(lambda name: isinstance(name, str) and labels.index(name) < len(labels), np.bool_)
