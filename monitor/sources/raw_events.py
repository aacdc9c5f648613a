"""The raw values of one poll's events, and which of them have been rejected or filtered.

A bad event is rejected alone, for the first fault found in it. It keeps its row until the end, so that all
columns stay the same length.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from monitor.config.fields import is_in_body, parse_path
from monitor.core.columns import Bools, Coded, Ints
from monitor.core.health import Reason
from monitor.sources.bodies import take
from monitor.sources.decoded import Reject
from monitor.sources.messages import Messages
from monitor.sources.parsing import MessageParser, opened, pick
from monitor.sources.values import MISSING, Column, Fault, FieldType, column_of, holds, is_given, rows_of

MAX_ITEMS = 100_000  # Of one message's `each`.


class RawEvents:
    def __init__(self, messages: Messages, parser: MessageParser) -> None:
        self.messages = messages  # One a row.
        columns, self._faults = parser.parse(messages)
        # By path. That of None, a field that is not mapped, is all `MISSING`.
        self.columns: dict[str | None, Column] = {None: Coded.constant(MISSING, len(messages))}
        self.columns.update(columns.items())
        self.accepted = np.ones(len(messages), np.bool_)
        self.accepted[list(self._faults)] = False
        self.filtered = 0
        self._item_numbers: Ints | None = None  # From 1 in each message's list, or 0 if it has none.

    def expand(self, each: str, types: Mapping[str, FieldType]) -> None:
        """Makes a row of each item in the lists at `each`. A message with an empty list is filtered."""
        lists = [_items(opened(value)) for value in self.columns[each].to_list()]
        sizes = np.fromiter(map(len, lists), np.int64, len(lists))
        self.reject_where(sizes > MAX_ITEMS, Reason.TOO_LARGE, f'"{each}" has over {MAX_ITEMS:,} items')
        for row in self._faults:
            lists[row], sizes[row] = [MISSING], 1
        self.filtered += int((sizes == 0).sum())

        items, starts = list(chain.from_iterable(lists)), sizes.cumsum() - sizes
        owners = np.arange(len(lists)).repeat(sizes)
        self.messages, self.accepted = self.messages[owners], self.accepted[owners]
        self._faults = {int(starts[row]): fault for row, fault in self._faults.items()}
        is_item = np.fromiter((item is not MISSING for item in items), np.bool_, len(items))
        places = np.arange(len(items)) - starts[owners]
        self._item_numbers = (places + 1) * is_item
        # An item that is no object has no fields of its own, so lists as long as its own hold those.
        is_bare = is_item & np.fromiter((type(item) is not dict for item in items), np.bool_, len(items))
        bare_rows = np.flatnonzero(is_bare).tolist()
        for path, column in self.columns.items():
            self.columns[path] = column = (column.map(opened) if bare_rows else column)[owners]
            own = _in_items(items, path) if path else None
            has_lists = bool(bare_rows) and holds(column, list)
            if not (path and (own or has_lists)):
                continue
            values = column.to_list()
            for row in bare_rows if has_lists else ():
                if type(values[row]) is list and len(values[row]) == sizes[owners[row]]:
                    values[row] = values[row][places[row]]
            if own:
                values = [
                    outer if inner is MISSING else inner for inner, outer in zip(own, values, strict=True)
                ]
            self.columns[path] = column_of(values, is_unique=types[path].is_unique)

    def reject_where(self, rows: Bools, reason: Reason, detail: str) -> None:
        self._reject(zip(np.flatnonzero(rows & self.accepted).tolist(), repeat(Fault(reason, detail))))

    def reject_faults(self, column: Column, among: Bools | bool = True) -> None:
        """Rejects the rows whose value is a `Fault`."""
        if holds(column, Fault):
            rows = np.flatnonzero(rows_of(column, Fault) & among & self.accepted)
            self._reject(zip(rows.tolist(), column[rows].to_list(), strict=True))

    def filter_out(self, rows: Bools) -> None:
        self.filtered += int((rows & self.accepted).sum())
        self.accepted &= ~rows

    def rejects(self) -> list[Reject]:
        if not self._faults:
            return []
        messages, rows = self.messages, np.sort(np.fromiter(self._faults, np.int64, len(self._faults)))
        faults = list(map(self._faults.__getitem__, rows.tolist()))
        details: Iterable[str] = map(itemgetter(1), faults)
        if self._item_numbers is not None:
            numbered = zip(self._item_numbers[rows].tolist(), details, strict=True)
            details = [f"item {number}: {detail}" if number else detail for number, detail in numbered]
        place = repeat(messages.topic), messages.partitions[rows].tolist(), messages.offsets[rows].tolist()
        fields = map(itemgetter(0), faults), details, *place, self.values(rows), repeat(messages.unit)
        return list(map(Reject._make, zip(*fields, strict=False)))

    def values(self, rows: Ints) -> list[bytes | None]:
        """The messages, or for a table the mapped cells of each row, to show to the user."""
        if self.messages.columns is None:
            return take(self.messages.values, rows)
        by_row = zip(*(column[rows].to_list() for column in self.columns.values()), strict=True)
        named = (zip(self.columns, cells, strict=True) for cells in by_row)
        return [
            msgspec.json.encode({path: cell for path, cell in each if cell is not MISSING}) for each in named
        ]

    def _reject(self, faults: Iterable[tuple[int, Fault]]) -> None:
        found = dict(faults)
        self._faults.update(found)
        self.accepted[list(found)] = False


def _items(value: Any) -> Sequence[Any]:
    """A message without the list is one event, with no item of its own."""
    return value if isinstance(value, list | tuple) else [value if is_given(value) else MISSING]


def _in_items(items: Sequence[Any], path: str) -> list[Any] | None:
    """None if no item has the path."""
    try:
        steps = parse_path(path) if is_in_body(path) else None
    except ValueError:  # It names a table's column.
        return None
    if steps is None:
        return None
    values = [pick(item, steps) for item in items]
    return values if values.count(MISSING) < len(values) else None
