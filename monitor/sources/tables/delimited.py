"""CSV, TSV and their kin. Every cell is read as text, so `007` and `NA` stay what they are.

The header is the row that names the wanted columns, so titles and export details above it do no harm.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from monitor.config.fields import Steps
from monitor.core.columns import Coded, Ints
from monitor.core.errors import InputError
from monitor.core.health import Reason
from monitor.core.labels import is_number, loose_form
from monitor.core.text import counted, quoted
from monitor.sources.guessing import SIDES, column_form, usual_side
from monitor.sources.messages import MAX_MESSAGE_BYTES, Messages
from monitor.sources.parsing import ROW_FAULTS, pick
from monitor.sources.tables.files import InputFile, ReadOptions
from monitor.sources.tables.sql import ColumnTable, Database, as_columns, as_seconds, literal, table_rows
from monitor.sources.tables.table import Scan, TableChunk, position_of
from monitor.sources.values import MAYBE_THOUSANDS, Column, Fault, FieldType

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_DELIMITERS = ",\t;|"
_SMALL_BYTES = 2**19  # Python reads this much in the time that DuckDB takes to start.
_HEADER_ROWS = 50
_SAMPLE_ROWS = 1_000
_MIN_VALUES_TO_GUESS = 20
_MAX_BAD_LINES = 10_000  # Lines of spaces count as bad until they are looked at.
_CHUNK_CHARACTERS = 2**20
_EVENT_TYPES = (FieldType.LABEL, FieldType.SCORES, FieldType.ID)  # A row with none of these is no event.
_BAD_QUOTE = 'has an unclosed quote; write a quote inside quotes as ""'
_NOT_UTF8 = Fault(Reason.INVALID_UTF8, "it is not UTF-8 text")
_SURROGATE = re.compile("[\udc80-\udcff]")
_WHOLE_FLOAT = re.compile(r"(\d+)\.0+")

csv.field_size_limit(max(csv.field_size_limit(), MAX_MESSAGE_BYTES))


class _Layout(NamedTuple):
    delimiter: str
    columns: list[str]  # With no header, the cells of the first row, to show the user.
    has_header: bool
    skipped_lines: int  # All that come before the data.
    is_guessed: bool  # Whether there is a header was judged from the values, and not from names.
    sample: list[list[str]]  # The first rows of data.


class _CsvRow(NamedTuple):
    lines: range  # From 0.
    cells: list[str]


class _Split(NamedTuple):
    """The table that one delimiter makes of the text."""

    delimiter: str
    rows: list[_CsvRow]  # From the header on.
    names_found: int  # Of the truth and the prediction, in the header.
    regular_rows: int  # Those of the commonest width, if that is over 1.


class Delimited(ColumnTable):
    def __init__(
        self,
        name: str,
        head: str,
        options: ReadOptions,
        preferred: Sequence[str],
        file: tuple[InputFile, Database] | None,
    ) -> None:
        """`head` is the start of the text. Without `file`, only `read_lines` can be used."""
        self._layout = layout = _find_layout(head, options, preferred, name)
        self._quotes, self._file = options.quotes, file
        self.name, self.columns, self.has_header = name, layout.columns, layout.has_header
        if layout.is_guessed:
            taken, flag = ("a header", "--no-header") if layout.has_header else ("data", "--header")
            self.notes = [f"The first row is taken as {taken}; {flag} says otherwise."]

    def _read(self, scan: Scan) -> Generator[TableChunk, None, None]:
        """A small file with nothing wrong in it is not worth starting DuckDB for."""
        assert self._file
        chunks = None
        if not self._file[0].is_larger_than(_SMALL_BYTES):
            with suppress(InputError), self._file[0].reader() as lines:
                chunks = list(self.read_lines(lines, scan))
        if chunks is None or any(ROW_FAULTS in (rows.columns or ()) for rows in chunks):
            yield from super()._read(scan)
            return
        read = 0
        for rows in chunks:
            yield TableChunk(replace(rows, offsets=np.arange(len(rows)) + read + 1, unit="row"))
            read += len(rows)

    def sample(self, path: str) -> list[Any]:
        index, steps = self._locate(path) or (None, ())
        cells = (row[index].strip() for row in self._layout.sample if index is not None)
        return [pick(cell, steps) for cell in cells if cell]

    def read_lines(self, lines: Iterable[str], scan: Scan) -> Generator[Messages, None, None]:
        """For a live source. Unlike in `read`, a bad row costs only itself, and rows go by line number."""
        located = {path: place for path in scan.types if (place := self._locate(path))}
        steps, width = {path: rest for path, (_, rest) in located.items()}, len(self.columns)
        for rows, numbers in self._split_lines(lines):
            faults = {row: self._fault(cells) for row, cells in enumerate(rows) if len(cells) != width}
            for row, fault in faults.items():
                rows[row] = ["?"] * width if fault else [*rows[row], *[""] * width]
            raw = {path: [cells[index] for cells in rows] for path, (index, _) in located.items()}
            for cells in raw.values():
                if not "".join(cells).isascii():
                    faults |= {row: _NOT_UTF8 for row, cell in enumerate(cells) if _SURROGATE.search(cell)}
                    cells[:] = [_SURROGATE.sub("?", cell) for cell in cells]
            columns, kept = self._columns(as_columns(raw, scan), steps, scan)
            if any(faults.values()):
                columns[ROW_FAULTS] = Coded.of(map(faults.get, kept.tolist()))
            if len(kept):
                yield table_rows(self.name, columns, np.array(numbers)[kept], "line")

    def _split_lines(self, lines: Iterable[str]) -> Iterator[tuple[list[list[str]], list[int]]]:
        skipped = self._layout.skipped_lines
        reader = _reader(islice(lines, skipped, None), self._layout.delimiter, self._quotes, strict=True)
        rows, numbers, size, line = [], [], 0, skipped + 1
        try:
            for cells in reader:
                rows.append(cells)
                numbers.append(line)
                line, size = skipped + reader.line_num + 1, size + len("".join(cells)) + 16
                if size > _CHUNK_CHARACTERS:
                    yield rows, numbers
                    rows, numbers, size = [], [], 0
        except csv.Error:
            raise InputError(f"{self.name}: line {line} {_BAD_QUOTE}") from None
        if rows:
            yield rows, numbers

    def _fault(self, cells: list[str]) -> Fault | None:
        """Of a row with another width than the header's. Blank cells at its end do no harm."""
        width = len(self.columns)
        if "".join(cells[width:] if len(cells) > width else cells).strip():
            text = quoted(_SURROGATE.sub("?", self._layout.delimiter.join(cells)))
            return Fault(
                Reason.WRONG_TYPE, f"{text} has {counted(len(cells), 'cell')}, and the header {width}"
            )
        return None

    def _may_nest(self, index: int) -> bool:
        return any(cells[index].startswith(("{", "[")) for cells in self._layout.sample)

    def _cell(self, index: int, steps: Steps, wanted: FieldType, scan: Scan) -> tuple[str, Steps]:
        seconds = wanted is FieldType.TIME and not steps and as_seconds(f"column_{index}", scan.time_format)
        return seconds or f"coalesce(column_{index}, '')", steps

    def _cleaned(self, columns: dict[str, Column], scan: Scan) -> tuple[dict[str, Column], Ints]:
        """Leaves out rows of blanks or totals, and the header where joining files has repeated it."""
        for path, column in columns.items():
            if type(column.values[0]) is str:  # DuckDB may have parsed times, scores and weights.
                columns[path] = Coded(column.codes, [text or None for text in map(str.strip, column.values)])
        sides = [path for path in columns if scan.types[path] in _EVENT_TYPES] or list(columns)
        names = {path: self.columns[place[0]] for path in sides if (place := self._locate(path))}
        is_header = [
            (columns[path], {name}.__contains__) for path, name in names.items() if not name.isdigit()
        ]
        blanks = {None, *scan.missing}
        is_event = np.ones(len(columns[sides[0]]), np.bool_)
        is_event[_rows_where([(columns[path], blanks.__contains__) for path in sides])] = False
        if self.has_header and is_header:
            is_event[_rows_where(is_header)] = False
        kept = np.flatnonzero(is_event)
        for path, column in columns.items():
            column = column if len(kept) == len(is_event) else column[kept]
            if scan.types[path] is FieldType.COUNT:
                column = column.map(_as_count)
            elif scan.types[path] is FieldType.ID and ".0" in "".join(filter(None, column.values)):
                column = column.map(_as_id)
            columns[path] = column
        return columns, kept

    @contextmanager
    def _open(self, scan: Scan) -> Iterator[tuple["DuckDBPyConnection", str]]:
        assert self._file
        (file, database), skipped = self._file, self._layout.skipped_lines
        # DuckDB reads a file on all cores. Text that has to be converted first reaches it through a pipe.
        in_place = self.has_header and skipped == 1 and file.is_plain_utf8 and not file.has_carriage_returns()
        columns = ", ".join(f"column_{index}: 'VARCHAR'" for index in range(len(self.columns)))
        quote = literal('"' if self._quotes else "")
        source = nullcontext(file.descriptor_path) if in_place else file.text_path(skipped)
        with source as path, database.cursor(file, len(self.columns)) as cursor:
            yield (
                cursor,
                f"""read_csv(
                    '{path}', columns = {{{columns}}}, delim = {literal(self._layout.delimiter)},
                    header = {in_place}, auto_detect = false, quote = {quote},
                    escape = {quote}, new_line = '\\n',
                    max_line_size = {MAX_MESSAGE_BYTES}, buffer_size = {2 * MAX_MESSAGE_BYTES},
                    store_rejects = true, rejects_limit = {_MAX_BAD_LINES}
                )""",
            )
            bad_lines = cursor.execute(
                "SELECT line, error_type::VARCHAR, left(csv_line, 200) FROM reject_errors ORDER BY line"
            ).fetchall()
        for line, kind, text in bad_lines:
            if text.replace(self._layout.delimiter, "").strip():
                place = f"line {line + (0 if in_place else skipped)}"
                if kind == "INVALID ENCODING":
                    raise file.wrong_encoding(place)
                raise self._explain(place, kind, text)
        if len(bad_lines) >= _MAX_BAD_LINES:
            raise InputError(f"{self.name} has too many lines of nothing but spaces; remove them")

    def _explain(self, place: str, kind: str, text: str) -> InputError:
        width = f"the {counted(len(self.columns), 'column')} of the first row"
        cause = {
            "MISSING COLUMNS": f"is ragged: it has fewer than {width}; complete or remove it",
            "TOO MANY COLUMNS": f"is ragged: it has more than {width}; put quotes round any value that holds "
            "the delimiter, or name the right one with --delimiter",
            "UNQUOTED VALUE": f"{_BAD_QUOTE}, or if quotes mean nothing in this file, give --no-quotes",
            "LINE SIZE OVER MAXIMUM": f"is over {MAX_MESSAGE_BYTES >> 20} MiB, or has an unclosed quote",
        }.get(kind, "cannot be parsed")
        first_line = text.strip("\n").partition("\n")[0]
        return InputError(f"{self.name}: {place} ({quoted(first_line)}) {cause}")


def _rows_where(tests: Sequence[tuple[Column, Callable[[Any], bool]]]) -> Ints:
    """The rows that pass the test of every column. The column with the fewest values goes first."""
    (column, test), *others = sorted(tests, key=lambda each: len(each[0].values))
    rows = np.flatnonzero(column.lookup(test, np.bool_))
    for column, test in others:
        rows = rows[np.fromiter(map(test, column[rows].to_list()), np.bool_, len(rows))]
    return rows


def _as_count(text: str | None) -> Any:
    """`2.000` may mean two or two thousand, so it stays text and is rejected."""
    return float(text) if text and is_number(text) and not MAYBE_THOUSANDS.fullmatch(text) else text


def _as_id(text: str | None) -> str | None:
    """A column of whole numbers with a blank in it is written as floats."""
    return whole[1] if text and (whole := _WHOLE_FLOAT.fullmatch(text)) else text


def _reader(lines: Iterable[str], delimiter: str, quotes: bool, *, strict: bool = False) -> Any:
    quote = '"' if quotes else None
    return csv.reader(
        lines, delimiter=delimiter, skipinitialspace=delimiter != " ", quotechar=quote, strict=strict
    )


def _find_layout(head: str, options: ReadOptions, preferred: Sequence[str], source: str) -> _Layout:
    """`preferred` are further names that the header may hold."""
    given = [name for side in (options.truth, options.prediction) if side for name in side.split(",")]
    given += options.scores
    own = {column_form(name) for name in (*given, *preferred) if position_of(name) is None}
    positions = [position for position in map(position_of, given) if position is not None]
    is_by_position = bool(given) and len(positions) == len(given)
    # A class may be called "gold" or "true", so one usual name alone is no proof of a header.
    min_names = 3 if options.header is False else 2 if is_by_position and len(given) > 1 else 1
    splits = []
    for each in [options.delimiter] if options.delimiter else _DELIMITERS:
        splits.append(_split(_rows(head, each, options.quotes), each, own, min_names))
        if splits[-1].names_found == len(SIDES):
            break
    delimiter, rows, names_found, _ = max(splits, key=lambda each: (each.names_found, each.regular_rows))
    if not rows:
        raise InputError(f"{source} is empty")

    is_guessed = options.header is None and is_by_position and not names_found
    has_header = _is_header(rows, positions, source) if is_guessed else options.header is not False
    columns = [cell.strip() for cell in rows[0].cells]
    while has_header and len(rows) > 1 and len(columns) > len(rows[1].cells) and not columns[-1]:
        columns.pop()
    skipped_lines = rows[0].lines.stop if has_header else rows[0].lines.start
    sample = [row.cells for row in rows[has_header:] if len(row.cells) >= len(columns)]
    return _Layout(delimiter, columns, has_header, skipped_lines, is_guessed, sample)


def _split(rows: list[_CsvRow], delimiter: str, own: set[str], min_names: int) -> _Split:
    if not rows:
        return _Split(delimiter, rows, 0, 0)
    ((width, regular_rows),) = Counter(len(row.cells) for row in rows).most_common(1)
    found = []
    for row in rows[:_HEADER_ROWS]:
        sides = {usual_side(cell) for cell in row.cells if column_form(cell) not in own} - {None}
        found.append(min(len(sides) + len(own.intersection(map(column_form, row.cells))), len(SIDES)))
        if found[-1] == len(SIDES):
            break
    names_found = max(found) if max(found) >= min_names else 0
    is_title = [len(row.cells) == 1 < width for row in rows]
    start = found.index(names_found) if names_found else is_title.index(False)
    return _Split(delimiter, rows[start:], names_found, regular_rows * (width > 1))


def _rows(head: str, delimiter: str, quotes: bool) -> list[_CsvRow]:
    reader = _reader(io.StringIO(head), delimiter, quotes)
    rows: list[_CsvRow] = []
    start = 0
    with suppress(csv.Error):  # A very long cell ends the sample, and no more than that.
        for cells in reader:
            if any(map(str.strip, cells)):
                rows.append(_CsvRow(range(start, reader.line_num), cells))
            start = reader.line_num
            if len(rows) == _SAMPLE_ROWS:
                break
    return rows


def _is_header(rows: Sequence[_CsvRow], positions: Sequence[int], source: str) -> bool:
    """A header holds values that its columns never hold again, in columns that do repeat their values."""
    first = rows[0].cells
    if first == ["", *map(str, range(len(first) - 1))]:  # What pandas writes for unnamed columns.
        return True
    top, *others = ([loose_form(row.cells[i]) for i in positions if i < len(row.cells)] for row in rows)
    below = [value for values in others for value in values if value]
    if len(set(top)) < max(2, len(top)) and len(positions) > 1:
        return False
    if set(top) & set(below) or all(map(is_number, top)):
        return False
    if below and (all(map(is_number, below)) or len(below) >= max(_MIN_VALUES_TO_GUESS, 2 * len(set(below)))):
        return True
    raise InputError(
        f"{source}: line {rows[0].lines.start + 1} ({', '.join(map(quoted, first[:5]))}) "
        "could be a header or data; say which with --header or --no-header"
    )
