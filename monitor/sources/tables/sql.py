"""Tables that DuckDB scans. It folds equal rows on all cores, so Python sees only those that differ.

In a query, a file's column i is `column_{i}`, so no name from the file becomes SQL.
"""

import os
import re
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial
from math import inf, nextafter
from operator import itemgetter
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from monitor.config.fields import Steps, parse_path
from monitor.core.columns import Coded, Ints
from monitor.core.errors import InputError
from monitor.evaluation.report import MAX_SAMPLE_WEIGHT
from monitor.sources.label_reader import UNNAMED_COLUMN
from monitor.sources.messages import Messages
from monitor.sources.parsing import pick
from monitor.sources.tables.files import InputFile
from monitor.sources.tables.table import Repeats, Scan, Table, TableChunk, find_column, position_of
from monitor.sources.times import EPOCH_SECONDS
from monitor.sources.values import Column, FieldType, column_of

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_CHUNK_CELLS = 2**16  # Few enough that their Python objects stay in the processor's cache.
_CELL_CHARACTERS = 32
_FIRST_CHUNK_ROWS = 256
_THREADS = min(os.cpu_count() or 1, 8)
_MEMORY_MB = 200 + 32 * _THREADS  # Past this, DuckDB spills to a temporary folder.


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
        import duckdb  # Slow to import, and small files do without it.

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


def fetch_chunks(result: "DuckDBPyConnection", max_rows: int) -> Iterator[list[tuple[Any, ...]]]:
    """The first rows show how much a row holds, which sets the size of the later chunks."""
    size = _FIRST_CHUNK_ROWS
    while rows := result.fetchmany(size):
        yield rows
        eight_rows = rows[:: 1 + len(rows) // 8]
        # A long cell counts as several.
        cells = len(rows[0]) + len(repr(eight_rows)) // (8 * _CELL_CHARACTERS)
        size = min(max_rows, max(_FIRST_CHUNK_ROWS, _CHUNK_CELLS // max(4, cells)))


class ColumnTable(Table):
    """CSV or Parquet: a table with the same columns in every row."""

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

    def _read(self, scan: Scan) -> Generator[TableChunk, None, None]:
        located = {path: place for path in scan.types if (place := self._locate(path))}
        cells = {path: self._cell(*place, scan.types[path], scan) for path, place in located.items()}
        steps = {path: rest for path, (_, rest) in cells.items()}
        selected = ", ".join(f"{cell} AS cell_{number}" for number, (cell, _) in enumerate(cells.values()))
        query = (_FoldedQuery if scan.fold else _Query)(list(cells), scan)
        read = 0
        with self._open(scan) as (cursor, table):
            result = cursor.execute(query.sql(f"SELECT {selected} FROM {table}"))
            for rows in fetch_chunks(result, _CHUNK_CELLS):
                raw, repeats = query.result([list(map(itemgetter(i), rows)) for i in range(len(rows[0]))])
                columns, kept = self._columns(raw, steps, scan)
                if len(kept):
                    numbers = np.arange(len(kept)) + read + 1
                    yield TableChunk(table_rows(self.name, columns, numbers), repeats and repeats.take(kept))
                    read += len(kept)

    def _columns(
        self, columns: dict[str, Column], steps: Mapping[str, Steps], scan: Scan
    ) -> tuple[dict[str, Column], Ints]:
        """The cells of the rows that are events, and which rows those are."""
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


class _Query:
    """Reads the table's rows as they are. In `rows`, the cell of path i is `cell_{i}`."""

    def __init__(self, paths: Sequence[str], scan: Scan) -> None:
        self._paths, self._scan = paths, scan

    def sql(self, rows: str) -> str:
        return rows

    def result(self, values: list[list[Any]]) -> tuple[dict[str, Column], Repeats | None]:
        return as_columns(dict(zip(self._paths, values, strict=True)), self._scan), None


class _FoldedQuery:
    """Reads the distinct rows. It fails at a score or a weight that is not a plain number.

    Weights are summed. Of a score, a decision needs only whether it reaches a bound, so each becomes a bit.
    """

    def __init__(self, paths: Sequence[str], scan: Scan) -> None:
        self._scan, self._cells = scan, {path: f"cell_{number}" for number, path in enumerate(paths)}
        self._scores = [path for path in paths if scan.decision and scan.types[path] is FieldType.SCORES]
        self._weights = [path for path in paths if path == scan.weight]
        self._others = [path for path in paths if path not in {*self._scores, *self._weights}]

    def sql(self, rows: str) -> str:
        keys, sums = [self._cells[path] for path in self._others], ["count(*)"]
        scores, weights = ([self._cells[path] for path in each] for each in (self._scores, self._weights))
        numbers = [f"coalesce({cell}::DOUBLE, 'NaN') AS {cell}" for cell in (*scores, *weights)]
        rows = f"SELECT {', '.join(keys + numbers)} FROM ({rows})"
        if scores and (decision := self._scan.decision):
            every = ", ".join(scores)
            rows = f"SELECT *, greatest({every}) AS highest, least({every}) AS lowest FROM ({rows})"
            bound = "highest" if decision.rule == "argmax" else f"'{decision.threshold}'::DOUBLE"
            bits = ", ".join(f"if({score} >= {bound}, '1', '0')" for score in scores)
            keys.append(checked("isfinite(highest - lowest)", f"concat({bits})"))
        for weight in weights:
            sums.append(f"fsum({checked(f'{weight} BETWEEN 0 AND {MAX_SAMPLE_WEIGHT}', weight)})")
            sums.append(f"fsum({weight} * {weight})")
        return f"SELECT {', '.join(keys + sums)} FROM ({rows}) GROUP BY ALL"

    def result(self, values: list[list[Any]]) -> tuple[dict[str, Column], Repeats]:
        columns = as_columns(dict(zip(self._others, values, strict=False)), self._scan)
        rest = values[len(self._others) :]
        if self._scores and (decision := self._scan.decision):
            bits = np.frombuffer("".join(rest.pop(0)).encode(), np.uint8) - ord("0")
            # Scores that give the same decision, under either rule.
            stand_ins = [nextafter(decision.threshold, -inf), decision.threshold]
            for path, reached in zip(self._scores, bits.reshape(-1, len(self._scores)).T, strict=True):
                columns[path] = Coded(reached.astype(np.int64), stand_ins)
        rows, *sums = map(np.array, rest)
        columns |= {path: Coded.constant(1, len(rows)) for path in self._weights}
        return columns, Repeats(rows, *sums) if sums else Repeats.unweighted(rows)


def checked(condition: str, value: str = "true") -> str:
    """An expression that fails its query unless the condition holds."""
    return f"if({condition}, {value}, error('it cannot be folded'))"


def as_columns(cells: Mapping[str, Sequence[Any]], scan: Scan) -> dict[str, Column]:
    return {path: column_of(values, is_unique=scan.types[path].is_unique) for path, values in cells.items()}


def table_rows(topic: str, columns: Mapping[str, Column], numbers: Ints, unit: str = "row") -> Messages:
    return replace(Messages.of_lines(topic, [b""] * len(numbers), numbers, unit), columns=columns)


def as_seconds(cell: str, time_format: str | None) -> str | None:
    """Epoch seconds, if there is a format to apply. DuckDB is ten times as fast at it as the decoder."""
    if time_format is None or time_format == EPOCH_SECONDS:
        return None
    return f"epoch(try_strptime(trim({cell}::VARCHAR), {literal(time_format)}))"
