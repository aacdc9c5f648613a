"""What the file formats have in common: fields that can be found by name, and rows for the decoder."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from math import inf, nextafter
from operator import itemgetter
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from monitor.config.fields import Steps, parse_path
from monitor.core.columns import Coded, Floats, Ints
from monitor.core.decision import Decision
from monitor.core.errors import InputError
from monitor.core.labels import is_number
from monitor.core.text import listed, quoted
from monitor.evaluation.report import MAX_SAMPLE_WEIGHT
from monitor.sources.guessing import column_form
from monitor.sources.label_reader import UNNAMED_COLUMN
from monitor.sources.messages import Messages
from monitor.sources.parsing import pick
from monitor.sources.tables.files import InputFile
from monitor.sources.times import EPOCH_SECONDS
from monitor.sources.values import Column, FieldType, distinct

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_CHUNK_CELLS = 2**18
_FIRST_CHUNK_ROWS = 256
_THREADS = min(os.cpu_count() or 1, 8)
_MEMORY_MB = 200 + 32 * _THREADS  # Past this, DuckDB spills to a temporary folder.


@dataclass(frozen=True, slots=True)
class Scan:
    """What is wanted of a table."""

    types: Mapping[str, FieldType]  # By path.
    fold: bool = False  # Equal rows may come as one, and rows in any order.
    time_format: str | None = None
    missing: Sequence[str] = ()
    required: Sequence[str] = ()  # The paths at which an absent field does not mean the same as null.
    # Numbers seldom repeat, so rows fold only if these say what is needed of them.
    decision: Decision | None = None  # The rule for the paths of type `SCORES`.
    weight: str | None = None  # The path of the sample weights.


class Repeats(NamedTuple):
    """For each folded row, how many rows it stands for, and the sums of their weights and of the squares.

    Weights that have been summed here are 1 in the row's own cell. Any other is left in its cell.
    """

    rows: Ints
    weights: Floats
    squares: Floats

    @staticmethod
    def unweighted(rows: Ints) -> "Repeats":
        return Repeats(rows, *[rows.astype(np.float64)] * 2)

    def take(self, chosen: Ints) -> "Repeats":
        return Repeats(self.rows[chosen], self.weights[chosen], self.squares[chosen])


class TableChunk(NamedTuple):
    rows: Messages  # Their offsets count from 1, without the header and blank rows.
    repeats: Repeats | None = None  # If they are folded.


class Table(ABC):
    name: str
    columns: Sequence[str]
    has_header = True
    notes: Sequence[str] = ()  # What was assumed in reading it.

    @abstractmethod
    def path(self, name: str) -> str | None:
        """The one path for a name, path or position, however it was spelled. None if no row can have it."""

    @abstractmethod
    def read(self, scan: Scan) -> Generator[TableChunk, None, None]: ...

    @abstractmethod
    def sample(self, path: str) -> list[Any]:
        """The values in the first rows."""

    def has(self, name: str) -> bool:
        """Whether it is known to be there."""
        return self.path(name) is not None

    def can_fold_numbers(self, path: str) -> bool:
        """Whether a scan's `decision` or `weight` would make this path's values repeat."""
        return False

    def place(self, row: int) -> str:
        return f"{self.name}: row {row}"


def position_of(name: str) -> int | None:
    """From 0. Digits are a position, since the first row of a file with no header may hold digits too."""
    found = re.fullmatch(f"{UNNAMED_COLUMN}?([1-9][0-9]{{0,5}})", name)
    return found and int(found[1]) - 1


def find_column(columns: Sequence[str], name: str, source: str) -> int | None:
    """By its exact name, or else by one that differs only in case, spaces and punctuation."""
    found = [index for index, column in enumerate(columns) if column == name]
    if not found:
        form = column_form(name)
        found = [index for index, column in enumerate(columns) if column_form(column) == form]
    if len(found) > 1:
        positions = listed([str(index + 1) for index in found])
        raise InputError(
            f"{source}: columns {positions} are all named {quoted(name)}; choose one by its position"
        )
    return found[0] if found else None


class Database:
    """One DuckDB for all the scans of an input, started when it is first needed."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack

    @contextmanager
    def cursor(self, file: InputFile, more_memory_mb: int = 0) -> Iterator["DuckDBPyConnection"]:
        import duckdb

        try:
            with self._connection.cursor() as cursor:
                cursor.execute(
                    f"SET enable_progress_bar = false; SET memory_limit = '{_MEMORY_MB + more_memory_mb}MB'"
                )
                yield cursor
        except duckdb.Error as error:
            cause = re.sub(r"/dev/fd/\d+", lambda _: file.name, str(error).partition("\n")[0])
            raise InputError(f"cannot read {file.name}: {cause}") from None

    @cached_property
    def _connection(self) -> "DuckDBPyConnection":
        import duckdb  # Slow to import, and JSON Lines does without it.

        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,  # It goes by name, and one `/dev/fd/N` names many files.
            "temp_directory": self._stack.enter_context(TemporaryDirectory(prefix="recall-monitor-")),
            "threads": _THREADS,
        }
        return self._stack.enter_context(duckdb.connect(config=settings))


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def fetch_chunks(result: "DuckDBPyConnection", most_rows: int) -> Iterator[list[tuple[Any, ...]]]:
    """The first rows show how much a row holds, which sets the size of the later chunks."""
    size = _FIRST_CHUNK_ROWS
    while rows := result.fetchmany(size):
        yield rows
        cells = len(rows[0]) + len(repr(rows[:: 1 + len(rows) // 8])) // 256
        size = min(most_rows, max(_FIRST_CHUNK_ROWS, _CHUNK_CELLS // max(4, cells)))


class ColumnTable(Table):
    """A table that DuckDB scans. It folds equal rows on all cores, so Python sees only those that differ.

    In a query, column i is `column_{i}`, so no name from the file ever becomes SQL.
    """

    def path(self, name: str) -> str | None:
        if (place := self._locate(name)) is None:
            return None
        index, steps = place
        if steps:
            return name
        column = self.columns[index]
        if not self.has_header or self.columns.count(column) > 1 or not column:
            return f"{UNNAMED_COLUMN}{index + 1}"
        return column if position_of(column) is None else f'["{column}"]'

    def can_fold_numbers(self, path: str) -> bool:
        is_whole_cell = (place := self._locate(path)) and not place[1]
        return bool(is_whole_cell) and all(is_number(str(each)) for each in self.sample(path) if each)

    def read(self, scan: Scan) -> Generator[TableChunk, None, None]:
        located = {path: place for path in scan.types if (place := self._locate(path))}
        cells = {path: self._cell(*place, scan.types[path], scan) for path, place in located.items()}
        keys = {path: f"key_{number}" for number, path in enumerate(cells)}
        selected = ", ".join(f"{cell} AS {keys[path]}" for path, (cell, _) in cells.items())
        read = 0
        with self._open(scan) as (cursor, table):
            query = f"SELECT {selected} FROM {table}"
            result = cursor.execute(_folding(query, keys, scan) if scan.fold else query)
            for rows in fetch_chunks(result, _CHUNK_CELLS):
                values = [list(map(itemgetter(number), rows)) for number in range(len(rows[0]))]
                raw = dict(zip(cells, values, strict=False))
                columns, kept = self._columns(raw, {path: steps for path, (_, steps) in cells.items()}, scan)
                if len(kept):
                    numbers = np.arange(len(kept)) + read + 1
                    sums = [np.array(column)[kept] for column in values[len(cells) :]]
                    repeats = None if not sums else Repeats(*sums) if sums[1:] else Repeats.unweighted(*sums)
                    yield TableChunk(table_rows(self.name, columns, numbers), repeats)
                    read += len(kept)

    def _columns(
        self, raw: Mapping[str, Sequence[Any]], steps: Mapping[str, Steps], scan: Scan
    ) -> tuple[dict[str, Column], Ints]:
        """The cells of the rows that are events, and which rows those are."""
        columns = {
            path: Coded(np.arange(len(values)), values) if scan.types[path].is_unique else distinct(values)
            for path, values in raw.items()
        }
        columns, kept = self._cleaned(columns, scan)
        for path, column in columns.items():
            if steps[path]:
                columns[path] = column.map(partial(pick, steps=steps[path]))
        return columns, kept

    @cached_property
    def _locate(self) -> Callable[[str], tuple[int, Steps] | None]:
        return cache(self._search)

    def _search(self, name: str) -> tuple[int, Steps] | None:
        """A column, and the rest of a path that goes on into its cells."""
        position = position_of(name)
        if position is not None or not self.has_header:
            return (position, ()) if position is not None and position < len(self.columns) else None
        if (index := find_column(self.columns, name, self.name)) is not None:
            return index, ()
        try:
            first, *steps = parse_path(name)
        except ValueError:
            return None
        index = find_column(self.columns, str(first), self.name)
        return (index, tuple(steps)) if index is not None and (not steps or self._may_nest(index)) else None

    @abstractmethod
    def _cell(self, index: int, steps: Steps, wanted: FieldType, scan: Scan) -> tuple[str, Steps]:
        """An expression, and the steps that are left to take in its values."""

    def _cleaned(self, columns: dict[str, Column], scan: Scan) -> tuple[dict[str, Column], Ints]:
        return columns, np.arange(len(next(iter(columns.values()))))

    def _may_nest(self, index: int) -> bool:
        return True

    @abstractmethod
    def _open(self, scan: Scan) -> AbstractContextManager[tuple["DuckDBPyConnection", str]]:
        """A cursor, and the table to select from."""


def _folding(query: str, keys: Mapping[str, str], scan: Scan) -> str:
    """A query for the distinct rows of another, each followed by its `Repeats`. `keys` names its columns.

    A cell that is not a plain number stays as it is, for the decoder to read or reject.
    """
    cells, sums = {key: key for key in keys.values()}, ["count(*)"]
    if key := keys.get(scan.weight or ""):
        query = f"SELECT *, {_as_number(key)} AS weight FROM ({query})"
        is_plain = f"weight BETWEEN 0 AND {MAX_SAMPLE_WEIGHT}"
        cells[key] = f"if({is_plain}, '1', {key}::VARCHAR)"
        sums += [f"fsum(if({is_plain}, {term}, 1))" for term in ("weight", "weight * weight")]
    if scan.decision and (scores := [keys[path] for path in keys if scan.types[path] is FieldType.SCORES]):
        # A decision asks of a score only whether it reaches a bound, so two values can stand for all.
        numbers = ", ".join(f"{key}_number" for key in scores)
        parsed = ", ".join(f"{_as_number(key)} AS {key}_number" for key in scores)
        query = f"""SELECT *, greatest({numbers}) AS highest, isfinite(highest - least({numbers})) AS is_plain
            FROM (SELECT *, {parsed} FROM ({query}))"""
        high = scan.decision.threshold
        bound = "highest" if scan.decision.rule == "argmax" else f"'{high}'::DOUBLE"
        for key in scores:
            reached = f"if({key}_number >= {bound}, '{high}', '{nextafter(high, -inf)}')"
            cells[key] = f"if(is_plain, {reached}, {key}::VARCHAR)"
    return f"SELECT {', '.join([*cells.values(), *sums])} FROM ({query}) GROUP BY ALL"


def _as_number(cell: str) -> str:
    return f"coalesce(try_cast({cell} AS DOUBLE), 'NaN')"


def table_rows(topic: str, columns: Mapping[str, Column], numbers: Ints, unit: str = "row") -> Messages:
    return replace(Messages.of_lines(topic, [b""] * len(numbers), numbers, unit), columns=columns)


def as_seconds(cell: str, time_format: str | None) -> str | None:
    """Epoch seconds, if there is a format to apply. DuckDB is ten times as fast at it as the decoder."""
    if time_format is None or time_format == EPOCH_SECONDS:
        return None
    return f"epoch(try_strptime(trim({cell}::VARCHAR), {literal(time_format)}))"
