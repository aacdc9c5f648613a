"""Reports of whole files, for `report` and `compare`. A file may be larger than memory."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from monitor.config.fields import Fields, paths_of
from monitor.config.schema import Config
from monitor.core.batch import DEFAULT_MODEL, DEFAULT_VERSION, NO_SEGMENT, Batch, LabelValue
from monitor.core.columns import Coded, Floats
from monitor.core.errors import ConfigError, InputError, did_you_mean
from monitor.core.matching import has_truth
from monitor.core.model_settings import ANY_MODEL, ModelSettings
from monitor.core.text import counted, listed, quoted
from monitor.evaluation.report import MAX_SAMPLE_WEIGHT, MAX_SEGMENTS, Report, WeightedBatch, report_of_events
from monitor.runtime.files.spool import Spool
from monitor.runtime.files.truths import TruthFile
from monitor.sources.decoded import Decoded
from monitor.sources.tables.events import END_OF_TIME_MS, EventFile
from monitor.sources.tables.files import ReadOptions
from monitor.sources.tables.labelling import Labelling, Spellings, without_needless_decision
from monitor.sources.tables.table import Repeats
from monitor.sources.values import MAYBE_THOUSANDS, read_numbers

_LIVE_ONLY_KEYS = ("segments", "baseline", "alerts")
_MAX_EVENTS = 1e18  # Sums of counts stay well inside 64 bits.


@dataclass(frozen=True, slots=True)
class ScoreOptions:
    config: Config | None = None
    model: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)  # Of the model's settings in `config`.
    by: str | None = None
    count_unknown: bool = False


def reports_of(inputs: Sequence[tuple[Path, ReadOptions]], options: ScoreOptions) -> list[Report]:
    """One for each input, all on one set of labels."""
    with ExitStack() as stack:
        files = [EventFile(path, reading, stack, options.config) for path, reading in inputs]
        reports = _reports(files, None, options, stack)
    if len({file.name for file in files}) < len({file.fields.prediction for file in files}):
        names = (f"{file.name}, column {file.fields.prediction}" for file in files)
        return [
            report.model_copy(update={"source": name}) for report, name in zip(reports, names, strict=True)
        ]
    return reports


def joined_report(predictions: Path, truths: Path, reading: ReadOptions, options: ScoreOptions) -> Report:
    with ExitStack() as stack:
        file, truth_file = TruthFile.open_both(predictions, truths, reading, options.config, stack)
        return _reports([file], truth_file, options, stack)[0]


def _reports(
    files: Sequence[EventFile], truths: TruthFile | None, options: ScoreOptions, stack: ExitStack
) -> list[Report]:
    model, configured = _configured_model(options)
    given = {key: value for key, value in configured or () if key not in _LIVE_ONLY_KEYS}
    labelling = Labelling({**given, **options.overrides}, [*files, truths.file] if truths else files)
    inputs = []
    for file in files:
        reading = labelling.reading
        if "decision" not in options.overrides:
            reading = without_needless_decision(file, reading)
        inputs.append(
            FoldedFile(file, reading, stack, by=options.by, truths=truths, infer=not labelling.is_declared)
        )
        inputs[-1].read(model, is_required=options.model is not None)
    settings, notes = labelling.settle([each.spellings for each in inputs])
    reports = [each.report(settings, notes) for each in inputs]
    for each, report in zip(inputs, reports, strict=True):
        if not options.count_unknown and any(side.events for side in report.undeclared.values()):
            raise each.undeclared_error(settings)
    return reports


def _configured_model(options: ScoreOptions) -> tuple[str | None, ModelSettings | None]:
    models = options.config.models if options.config else {}
    name = options.model
    if len(models) == 1 and name in (None, ANY_MODEL):
        ((only_name, settings),) = models.items()
        return name or only_name, settings
    if not models or name in models or (name and ANY_MODEL in models):
        return name, models.get(name or ANY_MODEL) or models.get(ANY_MODEL)
    known = listed(list(models), quoted)
    if name is None:
        raise ConfigError(f"the config has several models ({known}); choose one with --model")
    raise ConfigError(
        f"the config has no model {quoted(name)}{did_you_mean(name, models) or f', only {known}'}"
    )


class FoldedFile:
    """One model's events in one file, with equal events folded together: all that scores need of it."""

    def __init__(
        self,
        file: EventFile,
        reading: ModelSettings,
        stack: ExitStack,
        *,
        by: str | None = None,
        truths: TruthFile | None = None,
        infer: bool = False,
    ) -> None:
        """The labels of `reading` may be provisional. With `infer`, it gathers the spellings."""
        if not (file.fields.truth or file.fields.correct or truths):
            raise file.mapping.no_column("truth")
        self._file, self._truths, self._stack, self._infer = file, truths, stack, infer
        self._by, self._weight = by, file.options.weight
        for flag, name in (("by", by), ("weight", self._weight)):
            if name and not (truths and truths.file.mapping.has(name)):
                file.mapping.required(name, flag)
        # The weight travels as a segment, and so stays with its event through a join.
        self._reading = reading.model_copy(update={"segments": [name for name in (by, self._weight) if name]})
        self._notes = list(file.notes)

    def read(self, model: str | None, *, is_required: bool = False) -> None:
        """Takes the rows of `model`. Unless it is required, a file of one other model will do as well."""
        fields = self._file.fields
        is_split_by_model = self._by is not None and self._file.mapping.optional(self._by) == fields.model
        wanted = model if model != ANY_MODEL and (is_required or not is_split_by_model) else None
        if wanted and fields.model:
            self._read(fields.model_copy(update={"only": {fields.model: [wanted, ""], **fields.only}}))
        if not (wanted and fields.model and self._is_labelled):
            self._read(fields)
            if wanted and is_required and self._models and wanted not in self._models:
                raise self._several_models(f"none is {quoted(wanted)}")
            is_pooled = is_required and model == ANY_MODEL
            if len(self._models) > 1 and not (is_split_by_model or is_pooled):
                raise self._several_models("choose one with --model, or split them with --by")
        self._check_has_events()
        if self._truths:
            self._notes += self._truths.notes()
        if self._filtered:
            self._notes.append("Only the rows of the chosen model or values are scored.")
        if len(self._versions) > 1 and self._by is None:
            self._notes.append(f"It holds {counted(len(self._versions), 'version')}; --by can split them.")

    def batches(self) -> Iterator[Batch]:
        return (each if isinstance(each, Batch) else each.batch for each in self._folded)

    def report(self, settings: ModelSettings, notes: Sequence[str]) -> Report:
        weighted = (each for each in self._folded if isinstance(each, WeightedBatch))
        report = report_of_events(
            WeightedBatch.concatenate(weighted) if self._weight else Batch.concatenate(list(self.batches())),
            settings.model_copy(update={"decision": self._reading.decision}),
            source=self._file.name + (f" and {self._truths.file.name}" if self._truths else ""),
            rows=self._rows,
            notes=[*notes, *self._notes],
            by=self._by,
        )
        mapping = self._file.mapping
        if self._by and list(report.segments) == [NO_SEGMENT] and not mapping.has(self._by):
            raise mapping.not_found(self._by, "by")
        if report.total_weight == 0:
            raise InputError(f"{self._file.name}: every event with a truth has a weight of 0")
        return report

    def undeclared_error(self, settings: ModelSettings) -> InputError:
        matcher = settings.matcher()
        place, side, value = self._first(matcher.undeclared)
        label = matcher.undeclared(value)[0]
        return InputError(
            f"{place}: the {side} {quoted(label)} is not among the labels ({listed(settings.labels)})"
            f"{did_you_mean(label, settings.labels) or '.'}\nAdd it to the labels, "
            "or give --unknown count: an undeclared prediction is then a miss, "
            "and an undeclared truth a false positive."
        )

    def _read(self, fields: Fields) -> None:
        self._fields = fields
        self._folded = Spool[Batch | WeightedBatch](self._stack)
        self.spellings = Spellings(self._file.name, self._reading)
        self._rows = self._filtered = 0
        self._is_labelled = False
        self._models: set[str] = set()
        self._versions: set[str] = set()
        segments: set[str] = set()
        events = 0.0
        with closing(self._parts(fold=True)) as parts:
            for decoded, batch, repeats in parts:
                weights = self._weights(batch)
                if decoded.rejects or np.isnan(weights).any():
                    parts.close()
                    raise self._first_bad_row()
                self._filtered += decoded.filtered
                self._rows += len(decoded.batch) if self._file.join else int(repeats.rows.sum())
                if not len(batch):
                    continue
                for seen, column in ((self._models, batch.model), (self._versions, batch.version)):
                    seen.update(column.compact().values if len(seen) <= MAX_SEGMENTS else ())
                events += float(batch.weight @ repeats.rows.astype(np.float64))
                segments.update(batch.segments[self._by].compact().values if self._by else ())
                self._check_size(events, len(segments))
                batch = self._keep(batch, repeats, weights)
                self._is_labelled |= any(map(has_truth, batch.truth.values))
                if self._infer:
                    self.spellings.observe(batch)
        self._models.discard(DEFAULT_MODEL)

    def _keep(self, batch: Batch, repeats: Repeats, weights: Floats) -> Batch:
        kept = replace(
            batch,
            weight=batch.weight * repeats.rows,
            time_ms=np.zeros_like(batch.time_ms),
            model=Coded.constant(DEFAULT_MODEL, len(batch)),
            version=Coded.constant(DEFAULT_VERSION, len(batch)),
            segments={self._by: batch.segments[self._by]} if self._by else {},
        )
        if not self._weight:
            self._folded.add(kept := kept.folded())
            return kept
        sums, squares = batch.weight * weights * repeats.weights, batch.weight * weights**2 * repeats.squares
        self._folded.add(weighted := WeightedBatch(kept, sums, squares).folded())
        return weighted.batch

    def _weights(self, batch: Batch) -> Floats:
        """NaN for one that cannot be used. An event with no truth is in no score, and needs no weight."""
        if not self._weight:
            return np.ones(len(batch))
        numbers = read_numbers(_without_ambiguous(batch.segments[self._weight]))
        numbers[(numbers < 0) | (numbers > MAX_SAMPLE_WEIGHT)] = np.nan
        return np.where(batch.truth.lookup(has_truth, np.bool_), numbers, 0)

    def _parts(self, *, fold: bool = False) -> Generator[tuple[Decoded, Batch, Repeats], None, None]:
        """What was decoded, the events that it makes, and how many rows each of those stands for."""
        file, models = self._file, {ANY_MODEL: self._reading}
        with ExitStack() as stack:
            if fold and not file.join:
                folded = stack.enter_context(closing(file.folded(self._fields, models)))
                yield from ((decoded, decoded.batch, repeats) for decoded, repeats in folded)
                return
            is_timed = file.join and not self._truths
            fields = self._fields if is_timed else self._fields.model_copy(update={"time": None})
            parts = stack.enter_context(closing(file.in_order(fields, models)))
            if self._truths:
                pair = self._truths.pairing(self._reading, file)
                paired: Iterator[tuple[Decoded, Batch]] = ((each, pair(each.batch)) for each in parts)
            else:
                paired = self._joined(parts, stack) if file.join else ((each, each.batch) for each in parts)
            for decoded, batch in paired:
                yield decoded, batch, Repeats.unweighted(np.ones(len(batch), np.int64))

    def _joined(self, parts: Iterator[Decoded], stack: ExitStack) -> Iterator[tuple[Decoded, Batch]]:
        """Through the join of `run`. Without times, the horizon passes only after the last row."""
        from monitor.runtime.files.joining import TemporaryJoin  # Seldom needed, and slow to import.

        assert self._file.join
        join = TemporaryJoin(self._file.join.horizon, stack, {ANY_MODEL: self._reading})
        end_ms, decoded = 0 if self._fields.time else END_OF_TIME_MS, None
        for decoded in parts:
            batch = decoded.batch
            if len(batch):
                batch = batch if self._fields.time else replace(batch, time_ms=np.zeros_like(batch.time_ms))
                end_ms = max(end_ms, int(batch.time_ms.max()))
                batch = Batch.concatenate([events for events, _ in join.match(batch)])
                join.expire(0)
            yield decoded, batch
        if decoded and self._reading.default_truth is not None:
            defaults = Spool[Batch](stack)
            join.expire(end_ms, defaults.add)
            yield from ((Decoded(decoded.batch[:0], (), 0, {}), batch) for batch in defaults)

    def _first_bad_row(self) -> InputError:
        """Rows are numbered only now, since that takes a slower scan."""
        with closing(self._parts()) as parts:
            for decoded, batch, _ in parts:
                if len(bad := batch[np.isnan(self._weights(batch))]) or decoded.rejects:
                    break
            else:
                return InputError(f"{self._file.name} changed while it was read")
        if decoded.rejects:
            return self._file.explain(decoded.rejects[0])
        text = bad.segments[str(self._weight)].to_list()[0]
        return InputError(
            f"{self._file.table.place(int(bad.position[0]))}: the weight in {quoted(str(self._weight))} is "
            f"{'blank' if text == NO_SEGMENT else quoted(text)}, "
            f"not a plain number from 0 to {MAX_SAMPLE_WEIGHT:g}"
        )

    def _first(self, is_sought: Callable[[LabelValue], object]) -> tuple[str, str, LabelValue]:
        """The place, the side and the value of the first such truth or prediction. There must be one."""
        with closing(self._parts()) as parts:
            for _, batch, _ in parts:
                sides = {"truth": batch.truth, "prediction": batch.prediction}
                found = np.stack([column.lookup(is_sought, np.bool_) for column in sides.values()], axis=1)
                if found.any():
                    row, side = divmod(int(found.argmax()), 2)
                    name, column = list(sides.items())[side]
                    break
            else:
                raise InputError(f"{self._file.name} changed while it was read")
        place = self._file.table.place(int(batch.position[row]))
        if self._truths and name == "truth" and batch.id is not None:
            place = f"{self._truths.file.name}: id {quoted(batch.id[row])}"
        return place, name, column.values[column.codes[row]]

    def _several_models(self, fix: str) -> InputError:
        names = listed(sorted(self._models), quoted)
        pooling = "; --model '*' scores them as one" if len(self._models) > 1 else ""
        return InputError(
            f"{self._file.name} holds {counted(len(self._models), 'model')} ({names}); {fix}{pooling}"
        )

    def _check_size(self, events: float, segments: int) -> None:
        if events > _MAX_EVENTS:
            raise InputError(f"{self._file.name}: its event counts add up to over {_MAX_EVENTS:.0e}")
        if segments > MAX_SEGMENTS:
            raise InputError(
                f"{self._file.name}: {quoted(str(self._by))} has over {MAX_SEGMENTS:,} values, "
                "too many for --by"
            )

    def _check_has_events(self) -> None:
        file = self._file
        if not self._rows:
            raise file.has_no_rows(self._filtered)
        if self._is_labelled:
            return
        if self._truths:
            raise self._truths.no_match()
        if all(map(file.mapping.has, paths_of(file.fields.truth))):
            raise InputError(f"{file.name}: no prediction has a truth; is --truth the right column?")
        given = file.options.truth
        raise file.mapping.not_found(given, "truth") if given else file.mapping.no_column("truth")


def _without_ambiguous(numbers: Coded[str]) -> Coded[str | None]:
    """In a column with commas, the mark in `1,200` or `1.200` may be for decimals or for thousands."""
    if "," not in "".join(numbers.values):
        return numbers
    return numbers.map(lambda number: None if MAYBE_THOUSANDS.fullmatch(number) else number)
