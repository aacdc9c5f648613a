"""A file as events, in bounded memory: batches for the file commands, and messages for a live source."""

import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np

from monitor.config.fields import Fields, paths_of
from monitor.config.schema import Config, JoinSettings
from monitor.core.errors import FLAGS, InputError
from monitor.core.health import Reason
from monitor.core.model_settings import ModelSettings
from monitor.sources.decoded import Decoded, Reject
from monitor.sources.decoder import Decoder, field_types
from monitor.sources.guessing import SIDES
from monitor.sources.messages import Messages
from monitor.sources.parsing import ROW_FAULTS
from monitor.sources.tables.delimited import Delimited
from monitor.sources.tables.files import InputFile, ReadOptions, wrong_encoding
from monitor.sources.tables.formats import open_table, table_of
from monitor.sources.tables.json_table import JsonTable
from monitor.sources.tables.mapping import FieldMapping
from monitor.sources.tables.sql import Database
from monitor.sources.tables.table import Repeats, Scan, Table
from monitor.sources.times import EARLIEST_EPOCH_MS, EPOCH_SECONDS, could_be_hours
from monitor.sources.values import FieldType

Models = Mapping[str, ModelSettings]

END_OF_TIME_MS = 2**60
_HEAD_LINES = 100
_FLAG = re.compile("[ (]--")
_ABSENT_PATH = "\0"  # The path of a segment field that a table does not have.
_LATEST_START_MS = 20_000_000  # Times that begin before this are seconds from the start of a run, not dates.


class EventFile:
    def __init__(
        self,
        path: Path,
        options: ReadOptions,
        stack: ExitStack,
        config: Config | None = None,
        sides: Collection[str] = SIDES,
    ) -> None:
        """It can be read often, until `stack` closes. Of `config`, the mapping and the join are used."""
        configured = config.fields_of(str(path)) if config else Fields.model_construct()
        if config and any(model.decision for model in config.models.values()):
            options = replace(options, has_scores=True)
        self.options = options
        self.table = open_table(path, options, _header_names(configured, options, sides), stack)
        self.name = self.table.name
        self.mapping = FieldMapping(self.table, options, configured, sides)
        self.fields = self.mapping.fields
        if "prediction" in sides and self.fields.prediction is None:
            raise self.mapping.no_column("prediction")
        self.notes = [*self.table.notes, *self.mapping.notes]
        self.join = config.join if config else None
        has_ids = self.fields.id and self.mapping.has(self.fields.id) if self.join else False
        if self.join and len(sides) == len(SIDES) and not has_ids:
            self.join = None
            self.notes.append("It has no ids to join by, so each row is taken as a whole event.")

    def folded(self, fields: Fields, models: Models) -> Generator[tuple[Decoded, Repeats], None, None]:
        """Events in any order, without times or positions, and how many rows each stands for."""
        fields = fields.model_copy(update={"time": None})
        return self._decoded(fields, models, None, END_OF_TIME_MS, fold=True)

    def in_order(
        self, fields: Fields, models: Models, now_ms: int = END_OF_TIME_MS
    ) -> Generator[Decoded, None, None]:
        """Every row, with its time, and its id if there is a join. A time far past `now_ms` is replaced."""
        earliest_ms, latest_ms, are_hours = END_OF_TIME_MS, 0, True
        with closing(self._decoded(fields, models, self.join, now_ms)) as parts:
            for decoded, _ in parts:
                if fields.time and sum(decoded.replaced_times.values()) < len(decoded.batch):
                    earliest_ms = min(earliest_ms, int(decoded.batch.time_ms.min()))
                    latest_ms = max(latest_ms, int(decoded.batch.time_ms.max()))
                    are_hours = are_hours and could_be_hours(decoded.batch.time_ms)
                yield decoded
        if latest_ms and are_hours and not fields.time_format:
            raise InputError(
                f"{self.name}: its times could be dates with hours, or epoch seconds in the future; "
                f"give --time-format %Y%m%d%H, or {EPOCH_SECONDS}"
            )
        if _LATEST_START_MS < earliest_ms <= latest_ms < EARLIEST_EPOCH_MS and not fields.time_format:
            raise InputError(
                f"{self.name}: as epoch seconds, its times are all before 1974; give their format, as in "
                f"--time-format %y%m%d, or {EPOCH_SECONDS} if they are seconds, "
                "or --by-row to ignore them\n  " + self.first_row(str(fields.time))
            )

    def explain(self, reject: Reject) -> InputError:
        place = self.table.place(reject.offset)
        if reject.reason == Reason.INVALID_UTF8:
            return wrong_encoding(place, self.options.encoding)
        fix = "; --only leaves out other kinds of row" if reject.reason == Reason.MISSING_PREDICTION else ""
        return InputError(f"{place}: {reject.detail}{fix}\n  {_shown(reject.value)}")

    def has_no_rows(self, filtered: int) -> InputError:
        cause = "none has the values chosen by --only or `fields.only`" if filtered else "it is only a header"
        return InputError(f"{self.name} has no rows to score: {cause}")

    def first_row(self, path: str) -> str:
        """The first value of a field, to show in an explanation."""
        return next(
            (f"The first is: {str(value)[:200]}" for value in self.mapping.sample(path)), "It is blank."
        )

    def _decoded(
        self, fields: Fields, models: Models, join: JoinSettings | None, now_ms: int, *, fold: bool = False
    ) -> Generator[tuple[Decoded, Repeats], None, None]:
        names = [name for settings in models.values() for name in settings.segments]
        paths = {name: self.mapping.optional(name) or _ABSENT_PATH for name in names}
        models = {
            model: settings.model_copy(update={"segments": [paths[name] for name in settings.segments]})
            for model, settings in models.items()
        }
        config = Config.model_construct(fields=fields, models=models, join=join)
        decoder, types = Decoder(config, live=False, names=FLAGS), field_types(config, fields)
        scan = Scan(types, False, fields.time_format, fields.missing, paths_of(fields.prediction))
        scan = self._folding(scan, config) if fold else scan
        with closing(self.table.read(scan)) as chunks:
            for rows, repeats in chunks:
                decoded = decoder.decode(rows, now_ms)
                batch = decoded.batch
                batch = replace(batch, segments={name: batch.segments[path] for name, path in paths.items()})
                if repeats is None:
                    yield replace(decoded, batch=batch), Repeats.unweighted(np.ones(len(batch), np.int64))
                else:
                    yield replace(decoded, batch=batch), repeats.take(batch.position - rows.offsets[0])

    def _folding(self, scan: Scan, config: Config) -> Scan:
        """The same scan, folded if its rows would repeat. `config` has one model."""
        fields, (settings,) = config.fields, config.models.values()
        scores = [path for path, kind in scan.types.items() if kind is FieldType.SCORES]
        weight = self.mapping.optional(self.options.weight)
        if any(kind.is_unique and kind is not FieldType.SCORES for kind in scan.types.values()):
            return scan
        # Folding replaces scores and weights, so nothing else may depend on their values.
        mapped = fields.truth, fields.prediction, fields.event_count, fields.correct, fields.model
        uses = Counter(chain(*map(paths_of, mapped), fields.only, settings.segments))
        if any(fields.missing or uses[path] > 1 for path in (*scores, *paths_of(weight))):
            return scan
        return replace(scan, fold=True, decision=settings.decision, weight=weight)


def table_messages(path: Path, topic: str, config: Config) -> Generator[Messages, None, None]:
    """A CSV, Parquet or JSON file as messages for `Decoder(config)`, in order, and alike on every reading."""
    fields, options = config.fields_of(topic), ReadOptions()
    with ExitStack() as stack, without_flags():
        file = InputFile(path, options.encoding, stack)
        table = table_of(file, options, _header_names(fields, options), Database(stack))
        if isinstance(table, JsonTable):
            yield from (replace(chunk.rows, topic=topic) for chunk in table.read(Scan({})))
        elif isinstance(table, Delimited):
            lines = stack.enter_context(file.reader())
            yield from _as_configured(table, partial(table.read_lines, lines), topic, config)
        else:
            yield from _as_configured(
                table, lambda scan: (each.rows for each in table.read(scan)), topic, config
            )


def csv_messages(body: bytes, topic: str, config: Config) -> list[Messages]:
    """As `table_messages`, for the body of a request."""
    text = io.TextIOWrapper(io.BytesIO(body), "utf-8-sig", errors="surrogateescape").read()
    options = ReadOptions()
    with without_flags():
        if "\0" in text[:4]:
            raise wrong_encoding(f"{topic}: line 1", options.encoding)
        head = "".join(islice(io.StringIO(text), _HEAD_LINES)).encode(errors="replace").decode()
        table = Delimited(topic, head, options, _header_names(config.fields_of(topic), options), None)
        return list(_as_configured(table, partial(table.read_lines, io.StringIO(text)), topic, config))


@contextmanager
def without_flags(prefix: str = "") -> Iterator[None]:
    """For a file that is read with no command line. Its errors may name flags that the user cannot give."""
    try:
        yield
    except InputError as error:
        hint = "There are no such flags here: use UTF-8, and a header with the usual or the configured names."
        raise InputError(f"{prefix}{error}" + (f"\n{hint}" if _FLAG.search(str(error)) else "")) from None


def _as_configured(
    table: Table, read: Callable[[Scan], Iterable[Messages]], topic: str, config: Config
) -> Iterator[Messages]:
    """A table's rows, with its columns under the paths that the configuration has for them."""
    fields = config.fields_of(topic)
    types = field_types(config, fields)
    found = {path: own for path in types if (own := table.path(path))}
    # Nobody reads a live source's notes, so only a side that has its default name is guessed.
    guessed = [side for side in SIDES if getattr(fields, side) == side]
    options = ReadOptions(has_scores=any(model.decision for model in config.models.values()))
    mapping = FieldMapping(table, options, fields)
    others = {own for path, own in found.items() if path not in guessed}
    found |= {side: own for side in guessed if (own := getattr(mapping.fields, side)) and own not in others}

    needed = [fields.prediction, *([fields.truth, fields.correct] if config.join else [])]
    names = [path for field in (*needed, fields.each) for path in paths_of(field)]
    if found.keys().isdisjoint(names):
        raise mapping.not_found(names[0], "prediction" if fields.prediction else "truth")
    scan = Scan({own: types[path] for path, own in found.items()}, False, fields.time_format, fields.missing)
    found[ROW_FAULTS] = ROW_FAULTS
    for rows in read(scan):
        columns = rows.columns or {}
        yield replace(
            rows, topic=topic, columns={path: columns[own] for path, own in found.items() if own in columns}
        )


def _header_names(fields: Fields, options: ReadOptions, sides: Collection[str] = SIDES) -> list[str]:
    """Names that show which row is the header."""
    names = [*paths_of(fields.truth), *paths_of(fields.prediction)]
    return names if len(sides) == len(SIDES) else [*names, *paths_of(options.id or fields.id)]


def _shown(message: bytes | None) -> str:
    return (message or b"")[:400].decode(errors="replace")[:200]
