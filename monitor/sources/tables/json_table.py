"""JSON Lines, one array of records, or objects that each span several lines. Its rows are messages."""

from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from monitor.config.fields import Steps, is_in_body, parse_path
from monitor.core.errors import InputError
from monitor.core.text import quoted
from monitor.sources.lines import Lines, Splitter
from monitor.sources.messages import MAX_MESSAGE_BYTES, Messages
from monitor.sources.parsing import JSON_ERRORS, joined_path, parse_json, pick
from monitor.sources.tables.files import InputFile
from monitor.sources.tables.sql import Database, checked, fetch_chunks, literal
from monitor.sources.tables.table import Repeats, Scan, Table, TableChunk, find_column, position_of
from monitor.sources.values import MISSING, distinct

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_SAMPLE_ROWS = 20_000
_SAMPLE_CHUNKS = 6  # Enough for the longest line.
_CHUNK_ROWS = 20_000
_SMALL_BYTES = 2**24  # The decoder reads this much in the time that DuckDB takes to start.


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
    def __init__(self, file: InputFile, head: str, database: Database) -> None:
        self._file, self._database = file, database
        first_line, _, rest = head.strip().partition("\n")
        is_array = first_line.startswith("[") and not (rest and first_line.rstrip().endswith("]"))
        # DuckDB's name for the layout, unless it is JSON Lines.
        self._layout = "array" if is_array else "unstructured" if first_line.strip() == "{" else None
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
        chunks: Generator[tuple[Sequence[bytes], Repeats | None], None, None]
        if scan.fold and self._folding_pays(scan):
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
        if self._layout:
            return f"{self.name}: record {row}"
        for _, numbers in self._lines():
            if row <= len(numbers):
                break
            row -= len(numbers)
        return f"{self.name}: line {numbers[row - 1]}"

    def _lines(self) -> Generator[Lines, None, None]:
        if not self._layout:
            splitter = Splitter()
            yield from map(splitter.split, self._file.text())
            yield splitter.flush()
            return
        with self._open() as (cursor, path):
            query = f"SELECT encode(json) FROM read_json_objects('{path}', format = '{self._layout}')"
            for rows in fetch_chunks(cursor.execute(query), _CHUNK_ROWS):
                yield [row[0] for row in rows], np.arange(0)

    def _folding_pays(self, scan: Scan) -> bool:
        """Not in a small file, nor where rows seldom repeat, as with numbers or free text."""
        if scan.decision or scan.weight or not self._file.is_larger_than(_SMALL_BYTES):
            return False
        return all(len(distinct(self.sample(path)).values) < _SAMPLE_ROWS // 2 for path in scan.required)

    def _folded(self, scan: Scan) -> Generator[tuple[Sequence[bytes], Repeats], None, None]:
        """The distinct messages once all but the wanted fields are dropped, and how often each occurs.

        DuckDB reads an absent field as null, so it is made to fail at a null where that matters.
        """
        paths = {path: parse_path(path) for path in scan.types if is_in_body(path)}
        cells = ("record" + "".join(map(_subscript, paths[path])) for path in scan.required if path in paths)
        checks = [checked(f"{cell} IS NOT NULL") for cell in cells]
        with self._open() as (cursor, path):
            query = f"""SELECT encode(to_json(record)), repeats FROM (
                SELECT record, count(*) AS repeats FROM read_json(
                    '{path}', format = '{self._layout or "newline_delimited"}', records = false,
                    columns = {{record: {literal(_type_of(paths.values()))}}},
                    maximum_object_size = {MAX_MESSAGE_BYTES}
                ) WHERE {" AND ".join(checks) or "true"} GROUP BY ALL
            )"""
            for rows in fetch_chunks(cursor.execute(query), _CHUNK_ROWS):
                lines, repeats = zip(*rows, strict=True)
                yield lines, Repeats.unweighted(np.array(repeats))

    @contextmanager
    def _open(self) -> Iterator[tuple["DuckDBPyConnection", str]]:
        file = self._file
        in_place = file.is_plain_utf8 and not self._layout
        source = nullcontext(file.descriptor_path) if in_place else file.text_path()
        with source as path, self._database.cursor(file) as cursor:
            yield cursor, path


def _type_of(paths: Collection[Steps]) -> str:
    """DuckDB's type for a value, with only the fields that are on these paths into it.

    >>> _type_of([("truth",), ("outputs", 0, "label")])
    'STRUCT("outputs" STRUCT("label" JSON)[], "truth" JSON)'
    """
    if all(path and isinstance(path[0], int) for path in paths):
        return _type_of([path[1:] for path in paths]) + "[]"
    if not all(path and isinstance(path[0], str) for path in paths):
        return "JSON"
    fields = (
        '"{}" {}'.format(name.replace('"', '""'), _type_of([path[1:] for path in paths if path[0] == name]))
        for name in sorted({str(path[0]) for path in paths})
    )
    return f"STRUCT({', '.join(fields)})"


def _subscript(step: str | int) -> str:
    return f"[{literal(step) if isinstance(step, str) else step + 1}]"
