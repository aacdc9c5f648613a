"""From a field's raw value to what it stands for in an event, or to the `Fault` that rejects the message.

Each reading is a function of one value, which the decoder applies once to each distinct value of a column.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum, auto
from hashlib import blake2b
from math import isfinite, nan
from typing import Any, NamedTuple

import msgspec
import numpy as np

from monitor.core.batch import CORRECT, INCORRECT, MAX_EVENT_COUNT, LabelValue
from monitor.core.columns import Bools, Coded, Floats
from monitor.core.errors import OptionNames
from monitor.core.health import Reason
from monitor.core.labels import MAX_NAME_LENGTH, as_text

Column = Coded[Any]

MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")

_NUMBER_TYPES = {bool, int, float}
_COLLECTIONS = (list, tuple, dict)
_WORDS = {"true": 1.0, "yes": 1.0, "up": 1.0, "false": 0.0, "no": 0.0, "down": 0.0}
# A member of a list as Python, NumPy or Spark prints it: in quotes, a number, or bare up to a comma.
_MEMBER = re.compile(r"""'([^']*)'|"([^"]*)"|([-+.\deE]+)(?![^\s,])|([^\s,][^,]*)""")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")


class Missing(Enum):
    MISSING = "\0missing"  # The message has no such field, which is not the same as null.

    __hash__ = object.__hash__  # An enum's own is written in Python, and this one is hashed for each message.


MISSING = Missing.MISSING


class FieldType(Enum):
    """What a field is read as. A table needs to know, since its cells may all be text."""

    NAME = auto()
    LABEL = auto()
    SCORES = auto()  # Or indicators, where a side has a field for each label.
    COUNT = auto()
    ID = auto()
    TIME = auto()
    OTHER = auto()

    @property
    def is_unique(self) -> bool:
        """Whether values seldom repeat, so that dictionary coding would not pay."""
        return self not in (FieldType.NAME, FieldType.LABEL, FieldType.COUNT)


class Fault(NamedTuple):
    reason: Reason
    detail: str


def distinct(column: Sequence[Any]) -> Coded[Any]:
    """Dictionary coding that takes lists too, and keeps apart 1, 1.0 and true, which Python finds equal."""
    first = column[0] if column else None
    if (
        (first is MISSING or type(first) is str)
        and column[-1] == first
        and column.count(first) == len(column)
    ):
        return Coded.constant(first, len(column))
    with suppress(TypeError):
        coded = Coded.of(column)
        has_numbers = not _NUMBER_TYPES.isdisjoint(map(type, coded.values))
        if not has_numbers or len(_NUMBER_TYPES.intersection(map(type, column))) == 1:
            return coded
    spellings = Coded.of(list(map(msgspec.json.encode, column)))
    example_rows = np.zeros(len(spellings.values), np.int64)
    example_rows[spellings.codes] = np.arange(len(column))
    return Coded(spellings.codes, [column[row] for row in example_rows.tolist()])


def column_of(values: Sequence[Any], *, is_unique: bool) -> Column:
    return Coded(np.arange(len(values)), values) if is_unique else distinct(values)


def holds(column: Column, kind: type) -> bool:
    return kind in set(map(type, column.values))


def rows_of(column: Column, kind: type) -> Bools:
    """Which rows hold a value of this type."""
    if not holds(column, kind):
        return np.zeros(len(column), np.bool_)
    return column.lookup(lambda value: type(value) is kind, np.bool_)


def replaced(column: Column, kind: type, placeholder: object) -> Column:
    """With the placeholder for each value of this type."""
    if not holds(column, kind):
        return column
    return column.map(lambda value: placeholder if type(value) is kind else value)


def is_given(value: object) -> bool:
    return value is not None and value is not MISSING and value == value


def unless_missing(is_missing: Callable[[str], bool], value: Any) -> Any:
    """None for a marker of a missing value. A list loses such members, and is None if it had no others."""
    if type(value) is list:
        kept = [member for member in value if unless_missing(is_missing, member) is not None]
        return kept if kept or not value else None
    return None if type(value) in (str, int, float, bool) and is_missing(as_text(value)) else value


def read_label(path: str | None, names: OptionNames, value: Any) -> LabelValue | Fault:
    if type(value) is str:
        return value
    if not is_given(value):
        return None
    if not isinstance(value, _COLLECTIONS):
        return as_text(value)
    if isinstance(value, dict) or any(isinstance(member, _COLLECTIONS) for member in value):
        what = "an object" if isinstance(value, dict) else "a nested list"
        return Fault(
            Reason.WRONG_TYPE, f'"{path}" is {what}; map a label inside it, or give {names.decision}'
        )
    return tuple([member if type(member) is str else as_text(member) for member in value if is_given(member)])


def bounded(label: str) -> str:
    """Text too long to be a label is cut, and ends in its digest: it still equals only itself."""
    if len(label) <= MAX_NAME_LENGTH or len(label := label.strip()) <= MAX_NAME_LENGTH:
        return label
    return label[:MAX_NAME_LENGTH] + blake2b(label.encode(), digest_size=8).hexdigest()


def read_list(text: str) -> list[Any] | None:
    """The list that a text holds, as JSON, Python, NumPy or Spark writes it.

    >>> read_list("['a b' 'c']"), read_list("[0.5 1.]"), read_list("[a b, c]"), read_list("a")
    (['a b', 'c'], ['0.5', '1.'], ['a b', 'c'], None)
    """
    text = text.strip()
    if text[:1] + text[-1:] != "[]":
        return None
    try:
        return msgspec.json.decode(text, type=list)
    except (msgspec.DecodeError, RecursionError):
        found = _MEMBER.findall(_NUMPY_SCALAR.sub(r"\1", text[1:-1]))
        return [single or double or number or bare.strip() for single, double, number, bare in found]


def read_scores(value: Any) -> Any:
    """Scores that come as text: a number, a list, or a map as JSON or Python writes it."""
    if type(value) is not str:
        return value
    if not value.lstrip().startswith(("[", "{")):
        return _number(value) if value.strip() else None
    text = _NUMPY_SCALAR.sub(r"\1", value) if "np." in value else value
    for spelling in (text, text.replace("'", '"')):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(spelling)
    return read_list(text) or value


def read_numbers(column: Column) -> Floats:
    """NaN for what is not a finite number. A decimal comma is read, and so are true and false."""
    try:
        numbers = np.fromiter(column.values, np.float64, len(column.values))
    except (TypeError, ValueError, OverflowError):
        numbers = np.fromiter(map(_number, column.values), np.float64, len(column.values))
    numbers[np.isinf(numbers)] = nan
    return numbers[column.codes]


def read_confidences(column: Column) -> Floats:
    """NaN for what is not a probability. Of a list or a map of scores, it is the highest."""
    numbers = read_numbers(column)
    if len(rows := np.flatnonzero(np.isnan(numbers))):
        numbers[rows] = list(map(_highest, column[rows].to_list()))
    return np.where((numbers >= 0) & (numbers <= 1), numbers, nan)


def _highest(value: Any) -> float:
    scores = read_scores(value)
    scores = scores.values() if isinstance(scores, dict) else scores if isinstance(scores, list) else ()
    numbers = (_number(each.get("score") if isinstance(each, dict) else each) for each in scores)
    return max((number for number in numbers if number == number), default=nan)


def read_correct(path: str, value: Any) -> Any:
    """The truth that feedback on a prediction stands for."""
    if not is_given(value) or value == "":
        return value if value is MISSING else None
    truth = {1.0: CORRECT, 0.0: INCORRECT}.get(_number(value))
    return truth or Fault(Reason.WRONG_TYPE, f'"{path}" is not true or false, 1 or 0, yes or no, up or down')


def _number(value: Any) -> float:
    try:
        number = float(value.replace(",", ".") if type(value) is str else value)
    except (TypeError, ValueError, OverflowError):
        return _WORDS.get(value.strip().lower(), nan) if type(value) is str else nan
    return number if isfinite(number) else nan


def read_name(path: str | None, default: str, value: Any) -> str | Fault:
    """A model, a version or a segment."""
    if type(value) is str:
        return value[:MAX_NAME_LENGTH] if value.strip() else default
    if isinstance(value, _COLLECTIONS):
        return Fault(Reason.WRONG_TYPE, f'"{path}" is an object or a list, not a name')
    return as_text(value)[:MAX_NAME_LENGTH] if is_given(value) else default


def read_event_count(path: str | None, value: Any) -> int | Fault:
    if not is_given(value):
        return 1
    if type(value) in (int, float) and 0 <= value <= MAX_EVENT_COUNT and value == int(value):
        return int(value)
    return Fault(Reason.BAD_EVENT_COUNT, f'"{path}" is not a whole number in plain digits, from 0 to 10¹²')


def read_ids(column: Column) -> list[str]:
    values = column.to_list()
    kinds = set(map(type, values))
    return values if kinds == {str} else list(map(str if kinds <= {str, int} else read_id, values))


def read_id(value: Any) -> str:
    """Empty if there is none. The number 7 is the same id as 7.0 and "7"."""
    if type(value) is float and value.is_integer():
        return str(int(value))
    return str(value) if type(value) in (str, int, float) else ""
