"""Opens a file as the table of its format, which is told by content, since a pipe has no file name.

Parquet and folders of parts are here. CSV and JSON each have a module.
"""

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np

from monitor.config.fields import Steps
from monitor.core.columns import Coded
from monitor.core.errors import InputError
from monitor.core.text import counted, quoted
from monitor.sources.parsing import JSON_ERRORS, parse_json
from monitor.sources.tables.delimited import Delimited
from monitor.sources.tables.files import InputFile, ReadOptions, name_of, parts_of
from monitor.sources.tables.json_table import JsonTable
from monitor.sources.tables.sql import ColumnTable, Database, as_seconds
from monitor.sources.tables.table import Scan, Table, TableChunk
from monitor.sources.values import FieldType

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.gz)?$", re.IGNORECASE)
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_OBJECT_UNDER_COMMENTS = re.compile(r'(?:\s*(?:#|//).*\n)++\s*(\{\s*".*)')
_WHOLE_HEAD = 2**19
_UNCONVERTED_TYPES = re.compile(r"boolean|varchar|u?(tiny|small|big|huge)?int(eger)?|list|array|struct|map")


def open_table(path: Path, options: ReadOptions, preferred: Sequence[str], stack: ExitStack) -> Table:
    """It is open until `stack` closes. `preferred` are names that columns may have, beside the usual ones."""
    database = Database(stack)

    def open_file(path: Path, stack: ExitStack) -> Table:
        return table_of(InputFile(path, options.encoding, stack), options, preferred, database)

    parts = parts_of(path)
    return open_file(path, stack) if parts is None else Parts(name_of(path), parts, open_file, stack)


def table_of(file: InputFile, options: ReadOptions, preferred: Sequence[str], database: Database) -> Table:
    if file.is_parquet:
        _refuse_csv_flags(file, "Parquet", options)
        return Parquet(file, database)
    head = next(file.text(), b"").decode(errors="replace")
    if not head.strip():
        raise InputError(f"{file.name} is empty")
    if "\0" in head[:4]:
        raise file.wrong_encoding("line 1")
    if _JSON_START.match(head) or _is_json_under_comments(head) or _JSON_NAME.search(file.name):
        _refuse_csv_flags(file, "JSON", options)
        return JsonTable(file, head, database)
    if len(head) > _WHOLE_HEAD:  # It may end in the middle of a row.
        head = head[: head.rfind("\n") + 1] or head
    return Delimited(file.name, head, options, preferred, (file, database))


def _is_json_under_comments(head: str) -> bool:
    """The JSON reader then reports the comment. The line is parsed, as a table's row can begin like it."""
    if found := _OBJECT_UNDER_COMMENTS.match(head):
        with suppress(*JSON_ERRORS):
            return bool(parse_json(found[1].encode()))
    return False


def _refuse_csv_flags(file: InputFile, kind: str, options: ReadOptions) -> None:
    for flag, is_given in (
        ("--delimiter", options.delimiter),
        ("--no-header", options.header is False),
        ("--no-quotes", not options.quotes),
        ("--encoding", file.is_parquet and file.encoding != "utf-8-sig"),
    ):
        if is_given:
            raise InputError(f"{file.name} is {kind}, and {flag} is for CSV; leave it out")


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
        return cell if _UNCONVERTED_TYPES.fullmatch(kind.id) else f"{cell}::VARCHAR", steps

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
