"""Parquet, JSON, and folders of parts. Formats are told apart by content, since a pipe has no file name."""

import re
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np

from monitor.config.fields import Steps, is_in_body, parse_path
from monitor.core.columns import Coded
from monitor.core.errors import InputError
from monitor.core.text import counted, quoted
from monitor.sources.lines import Lines, Splitter
from monitor.sources.messages import MAX_MESSAGE_BYTES, Messages
from monitor.sources.parsing import JSON_ERRORS, joined_path, parse_json, pick
from monitor.sources.tables.delimited import Delimited
from monitor.sources.tables.files import InputFile, ReadOptions, name_of, parts_of
from monitor.sources.tables.table import (
    ColumnTable,
    Database,
    Repeats,
    Scan,
    Table,
    TableChunk,
    as_seconds,
    checked,
    fetch_chunks,
    find_column,
    literal,
    position_of,
)
from monitor.sources.values import MISSING, FieldType

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.gz)?$", re.IGNORECASE)
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_WHOLE_HEAD = 2**19
_SAMPLE_ROWS = 20_000
_SAMPLE_CHUNKS = 6  # Enough for the longest line.
_JSON_CHUNK_ROWS = 20_000
_SMALL_JSON_BYTES = 2**24  # The decoder reads this much in the time that DuckDB takes to start.
_AS_THEY_ARE = re.compile(r"boolean|varchar|u?(tiny|small|big|huge)?int(eger)?|list|array|struct|map")


def open_table(path: Path, options: ReadOptions, preferred: Sequence[str], stack: ExitStack) -> Table:
    """It is open until `stack` closes. `preferred` are names that columns may have, beside the usual ones."""
    database = Database(stack)

    def open_file(path: Path, stack: ExitStack) -> Table:
        return table_of(InputFile(path, options.encoding, stack), options, preferred, database)

    parts = parts_of(path)
    return open_file(path, stack) if parts is None else Parts(name_of(path), parts, open_file, stack)


def table_of(file: InputFile, options: ReadOptions, preferred: Sequence[str], database: Database) -> Table:
    head = "" if file.is_parquet else next(file.text(), b"").decode(errors="replace")
    if not file.is_parquet:
        if not head.strip():
            raise InputError(f"{file.name} is empty")
        if "\0" in head[:4]:
            raise file.wrong_encoding("line 1")
        if not (_JSON_START.match(head) or _JSON_NAME.search(file.name)):
            # A long head may end in the middle of a row.
            head = head[: head.rfind("\n") + 1 or None] if len(head) > _WHOLE_HEAD else head
            return Delimited(file.name, head, options, preferred, (file, database))
    flags = {
        "--delimiter": options.delimiter,
        "--no-header": options.header is False,
        "--no-quotes": not options.quotes,
    }
    flags["--encoding"] = file.is_parquet and file.encoding != "utf-8-sig"
    for flag in filter(flags.get, flags):
        raise InputError(
            f"{file.name} is {'Parquet' if file.is_parquet else 'JSON'}, and {flag} is for CSV; leave it out"
        )
    return Parquet(file, database) if file.is_parquet else JsonTable(file, head, database)


class Parquet(ColumnTable):
    """Values keep their types, and a path reaches into structs and lists."""

    def __init__(self, file: InputFile, database: Database) -> None:
        self.name, self._file, self._database = file.name, file, database
        self._table = f"read_parquet('{file.descriptor_path}', binary_as_string = true)"
        with database.cursor(file) as cursor:
            relation = cursor.sql(f"FROM {self._table}")
            self.columns, self._types = relation.columns, relation.types

    def sample(self, path: str) -> list[Any]:
        if not self.has(path):
            return []
        with closing(self.read(Scan({path: FieldType.OTHER}))) as chunks:
            columns = next((chunk.rows.columns for chunk in chunks), None)
        return columns[path].to_list() if columns else []

    def _cell(self, index: int, steps: Steps, wanted: FieldType, scan: Scan) -> tuple[str, Steps]:
        cell, kind = f"column_{index}", self._types[index]
        while steps and kind.id == ("struct" if isinstance(steps[0], str) else "list"):
            children: dict[Any, Any] = dict(kind.children)
            if isinstance(steps[0], int):
                cell, kind = f"{cell}[{steps[0] + 1}]", children["child"]
            elif steps[0] in children:
                cell = f"struct_extract_at({cell}, {list(children).index(steps[0]) + 1})"
                kind = children[steps[0]]
            else:
                return "NULL", steps
            steps = steps[1:]
        if wanted is FieldType.TIME and not steps:
            if kind.id == "date" or kind.id.startswith("timestamp"):
                return f"epoch({cell})", steps
            if seconds := as_seconds(cell, scan.time_format):
                return seconds, steps
        if kind.id in ("float", "double"):  # NaN is how a column of floats says that a value is missing.
            # By way of text, a float's 0.7 stays 0.7 and does not become 0.699999988.
            return f"nullif({cell}, 'NaN'){'::VARCHAR::DOUBLE' if kind.id == 'float' else ''}", steps
        if kind.id == "decimal":
            return f"{cell}::{'DOUBLE' if dict(kind.children)['scale'] else 'HUGEINT'}", steps
        return cell if _AS_THEY_ARE.fullmatch(kind.id) else f"{cell}::VARCHAR", steps

    def _may_nest(self, index: int) -> bool:
        return self._types[index].id in ("varchar", "list", "array", "struct", "map")

    @contextmanager
    def _open(self, scan: Scan) -> Iterator[tuple["DuckDBPyConnection", str]]:
        names = ", ".join(f"column_{index}" for index in range(len(self.columns)))
        with self._database.cursor(self._file, self._row_group_mb(scan)) as cursor:
            yield cursor, f"{self._table} AS file({names})"

    def _row_group_mb(self, scan: Scan) -> int:
        """A scan may hold a row group both compressed and not, and none of that can spill to disk."""
        with self._database.cursor(self._file) as cursor:
            ((size,),) = cursor.execute(
                f"""SELECT max(size) * current_setting('threads') FROM (
                    SELECT sum(total_compressed_size + total_uncompressed_size) AS size
                    FROM parquet_metadata('{self._file.descriptor_path}') GROUP BY row_group_id
                )"""
            ).fetchall()
        return 0 if scan.fold and len(scan.types) < 10 else 2 * int(size or 0) // 10**6 + len(scan.types)


class JsonFields:
    """The fields that a sample of parsed messages has."""

    def __init__(self, name: str, sample: Sequence[Any]) -> None:
        self.name, self._messages = name, sample
        self.columns: Sequence[str] = list(
            dict.fromkeys(key for each in sample if isinstance(each, dict) for key in each)
        )

    def has(self, name: str) -> bool:
        path = self.path(name)
        return path is not None and next(self._values(path), MISSING) is not MISSING

    def sample(self, path: str) -> list[Any]:
        return list(self._values(path))

    def _values(self, path: str) -> Iterator[Any]:
        with suppress(ValueError):
            steps = parse_path(path)
            yield from (value for each in self._messages if (value := pick(each, steps)) is not MISSING)

    def path(self, name: str) -> str | None:
        index = position_of(name)
        if index is None:
            index = find_column(self.columns, name, self.name)
        if index is not None and index < len(self.columns):
            name = joined_path("", self.columns[index])
        elif index is not None and not self.columns:  # Each message is a list.
            name = f"[{index}]"
        with suppress(ValueError):
            parse_path(name)
            return name
        return None


class JsonTable(JsonFields, Table):
    """JSON Lines, one array of records, or objects that each span several lines. Its rows are messages."""

    def __init__(self, file: InputFile, head: str, database: Database) -> None:
        self._file, self._database = file, database
        first_line, _, rest = head.strip().partition("\n")
        is_array = first_line.startswith("[") and not (rest and first_line.rstrip().endswith("]"))
        self._document = "array" if is_array else "unstructured" if first_line.strip() == "{" else None
        sample = []
        with closing(self._lines()) as chunks:
            lines = (line for lines, _ in islice(chunks, _SAMPLE_CHUNKS) for line in lines)
            first = list(islice(lines, _SAMPLE_ROWS))
        for line in first:
            with suppress(*JSON_ERRORS):
                sample.append(parse_json(line))
        if not sample and len(first) > 1:
            raise InputError(f"{file.name}: no line is JSON; the first is {quoted(first_line)}")
        super().__init__(file.name, sample)

    def _read(self, scan: Scan) -> Generator[TableChunk, None, None]:
        folds = scan.fold and not (scan.decision or scan.weight) and self.columns
        chunks: Generator[tuple[Sequence[bytes], Repeats | None], None, None]
        if folds and self._file.is_larger_than(_SMALL_JSON_BYTES):
            chunks = self._folded(scan)
        else:
            chunks = ((lines, None) for lines, _ in self._lines())
        read = 0
        with closing(chunks):
            for lines, repeats in chunks:
                if lines:
                    numbers = np.arange(len(lines)) + read + 1
                    yield TableChunk(Messages.of_lines(self.name, lines, numbers, "row"), repeats)
                    read += len(lines)

    def place(self, row: int) -> str:
        if self._document:
            return f"{self.name}: record {row}"
        for _, numbers in self._lines():
            if row <= len(numbers):
                break
            row -= len(numbers)
        return f"{self.name}: line {numbers[row - 1]}"

    def _lines(self) -> Generator[Lines, None, None]:
        if not self._document:
            splitter = Splitter()
            yield from map(splitter.split, self._file.text())
            yield splitter.flush()
            return
        with self._open() as (cursor, path):
            query = f"SELECT encode(json) FROM read_json_objects('{path}', format = '{self._document}')"
            for rows in fetch_chunks(cursor.execute(query), _JSON_CHUNK_ROWS):
                yield [row[0] for row in rows], np.arange(0)

    def _folded(self, scan: Scan) -> Generator[tuple[Sequence[bytes], Repeats], None, None]:
        """The distinct messages once all but the wanted fields are dropped, and how often each occurs.

        DuckDB reads an absent field as null, so it is made to fail at a null where that matters.
        """
        paths = {path: parse_path(path) for path in scan.types if is_in_body(path)}
        columns = ", ".join(
            f"{literal(name)}: {literal(of)}" for name, of in _fields_on(paths.values()).items()
        )
        cells = ("record" + "".join(map(_subscript, paths[path])) for path in scan.required if path in paths)
        checks = [checked(f"{cell} IS NOT NULL") for cell in cells]
        with self._open() as (cursor, path):
            query = f"""SELECT encode(to_json(record)), repeats FROM (
                SELECT record, count(*) AS repeats FROM read_json(
                    '{path}', format = '{self._document or "newline_delimited"}', records = true,
                    columns = {{{columns}}}, maximum_object_size = {MAX_MESSAGE_BYTES}
                ) AS record WHERE {" AND ".join(checks) or "true"} GROUP BY ALL
            )"""
            for rows in fetch_chunks(cursor.execute(query), _JSON_CHUNK_ROWS):
                lines, repeats = zip(*rows, strict=True)
                yield lines, Repeats.unweighted(np.array(repeats))

    @contextmanager
    def _open(self) -> Iterator[tuple["DuckDBPyConnection", str]]:
        file = self._file
        in_place = file.is_plain_utf8 and not self._document
        source = nullcontext(file.descriptor_path) if in_place else file.text_path()
        with source as path, self._database.cursor(file) as cursor:
            yield cursor, path


def _fields_on(paths: Collection[Steps]) -> dict[str, str]:
    """DuckDB's types for the fields that these paths begin with. They hold only what is on the paths."""
    return {
        name: _type_of([path[1:] for path in paths if path[0] == name])
        for name in {path[0] for path in paths}
        if isinstance(name, str)
    }


def _type_of(paths: Collection[Steps]) -> str:
    if all(path and isinstance(path[0], int) for path in paths):
        return _type_of([path[1:] for path in paths]) + "[]"
    if all(path and isinstance(path[0], str) for path in paths):
        fields = ('"' + name.replace('"', '""') + f'" {kind}' for name, kind in _fields_on(paths).items())
        return f"STRUCT({', '.join(fields)})"
    return "JSON"


def _subscript(step: str | int) -> str:
    return f"[{literal(step) if isinstance(step, str) else step + 1}]"


class Parts(Table):
    """Several files of one format, read as one. Each has its own header, and only one at a time is open.

    A folder named `key=value`, as Hive and Spark write them, gives the tables in it one more column.
    """

    def __init__(
        self,
        name: str,
        paths: Sequence[Path],
        open_file: Callable[[Path, ExitStack], Table],
        stack: ExitStack,
    ) -> None:
        self.name, self._paths, self._open_file = name, paths, open_file
        self._first = open_file(paths[0], stack)
        self._keys = list(partition_values(paths[0])) if isinstance(self._first, ColumnTable) else []
        self.columns, self.has_header = [*self._first.columns, *self._keys], self._first.has_header
        self.notes = [*self._first.notes, f"The rows are those of {counted(len(paths), 'file')}."]
        self._rows_before: list[int] = []  # For each part that the last scan reached.

    def path(self, name: str) -> str | None:
        return self._first.path(name) or (name if name in self._keys else None)

    def has(self, name: str) -> bool:
        return self._first.has(name) or name in self._keys

    def sample(self, path: str) -> list[Any]:
        return self._first.sample(path)

    def _read(self, scan: Scan) -> Generator[TableChunk, None, None]:
        self._rows_before, read = [], 0
        for path in self._paths:
            self._rows_before.append(before := read)
            values = {key: value for key, value in partition_values(path).items() if key in scan.types}
            with ExitStack() as stack:
                part = self._open_file(path, stack)
                self._check_alike(part, scan)
                for rows, repeats in stack.enter_context(closing(part.read(scan))):
                    constants = {key: Coded.constant(value, len(rows)) for key, value in values.items()}
                    columns = rows.columns and {**constants, **rows.columns}
                    yield TableChunk(
                        replace(rows, topic=self.name, offsets=rows.offsets + before, columns=columns),
                        repeats,
                    )
                    read += len(rows)

    def place(self, row: int) -> str:
        number = int(np.searchsorted(self._rows_before, row)) - 1
        with ExitStack() as stack:
            return self._open_file(self._paths[number], stack).place(row - self._rows_before[number])

    def _check_alike(self, part: Table, scan: Scan) -> None:
        if isinstance(part, ColumnTable) != isinstance(self._first, ColumnTable):
            raise InputError(
                f"{part.name} and {self._first.name} differ in format; choose the files with a pattern"
            )
        for path, kind in scan.types.items():
            is_needed = isinstance(part, ColumnTable) and kind not in (FieldType.NAME, FieldType.OTHER)
            if is_needed and self._first.has(path) and not part.has(path):
                raise InputError(f"{part.name} has no column {quoted(path)}, though {self._first.name} has")


def partition_values(path: Path) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in path.parent.parts if "=" in folder)
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}
