"""What the file formats have in common: fields that can be found by name, and rows for the decoder."""

import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from monitor.core.columns import Floats, Ints
from monitor.core.decision import Decision
from monitor.core.errors import InputError
from monitor.core.text import listed, quoted
from monitor.sources.guessing import column_form
from monitor.sources.label_reader import UNNAMED_COLUMN
from monitor.sources.messages import Messages
from monitor.sources.values import FieldType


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

    Where the weights have been summed, the row's own weight is 1.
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

    def read(self, scan: Scan) -> Generator[TableChunk, None, None]:
        """A file that cannot be folded is read row by row, so that the decoder judges what is odd in it."""
        with closing(self._read(scan)) as chunks:
            try:
                first = list(islice(chunks, 1))
            except InputError:
                if not scan.fold:
                    raise
                yield from self._read(replace(scan, fold=False))
            else:
                yield from chain(first, chunks)

    @abstractmethod
    def _read(self, scan: Scan) -> Generator[TableChunk, None, None]: ...

    @abstractmethod
    def sample(self, path: str) -> list[Any]:
        """The values in the first rows."""

    def has(self, name: str) -> bool:
        """Whether it is known to be there."""
        return self.path(name) is not None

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
