"""From JSON messages to a column of raw values for each mapped path.

Bodies are parsed a chunk at a time, and coded and dropped while they are still in the processor's cache. One
call parses a whole chunk. If that fails, its bodies are parsed one by one, to find those at fault.
"""

import gc
import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import count, islice, repeat
from operator import attrgetter, itemgetter
from struct import Struct
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import force_setattr

from monitor.config.fields import HEADER, KEY, Steps, is_in_body, parse_path
from monitor.core.columns import Coded, Ints
from monitor.core.health import Reason
from monitor.sources.bodies import Bodies
from monitor.sources.messages import Messages
from monitor.sources.screening import JSON_STRING, MAX_DEPTH, are_self_contained, depth_of, screen
from monitor.sources.values import MISSING, Column, Fault, column_of, distinct
from monitor.sources.vocabulary import Vocabulary

Faults = dict[int, Fault]  # By row.
_BySteps = dict[Steps, Column]

JSON_ERRORS = (ValueError, msgspec.DecodeError, RecursionError)
ROW_FAULTS = ""  # The key of a table's column that holds the `Fault` of each row that could not be split.

_CHUNK = 1_000
_ROWS_A_PROJECTION = 10_000  # Making a `_Projection` takes a millisecond, so they are this many rows apart.
# All up to the next NaN outside a string, and that NaN if there is one. It never fails, so it skips nothing.
_UP_TO_NAN = re.compile(
    rb'((?:[^"NI-]++|%b|(?!NaN|-?Infinity).)*+)(NaN|-?Infinity)?' % JSON_STRING.pattern, re.DOTALL
)


class MessageParser:
    """Reads paths from a message's body, key and headers. A table's rows come with their columns made."""

    def __init__(self, paths: Collection[str], unique: Collection[str] = ()) -> None:
        """The values at `unique` paths, such as ids, times and scores, seldom repeat and are not coded."""
        self._paths, self._unique = paths, unique

    def parse(self, messages: Messages) -> tuple[dict[str, Column], Faults]:
        """A column for every path, in which what is not there is `MISSING`."""
        if messages.columns is None:
            found, faults = self._parse_json(messages)
        else:
            found = dict(messages.columns)
            broken = found[ROW_FAULTS].to_list() if ROW_FAULTS in found else ()
            faults = {row: fault for row, fault in enumerate(broken) if fault}
        nothing = Coded.constant(MISSING, len(messages))
        return {path: found.get(path) or nothing for path in self._paths}, faults

    def _parse_json(self, messages: Messages) -> tuple[dict[str, Column], Faults]:
        by_steps, faults = self._bodies.parse(messages.values)
        columns = {path: by_steps[steps] for path, steps in self._steps.items()}
        for path in self._paths:
            if not is_in_body(path):
                raw = Coded.of(key_or_header(messages, path) or ())
                columns[path] = raw.map(lambda each: MISSING if each is None else escaped_text(each))
        return columns, faults

    @cached_property
    def _steps(self) -> dict[str, Steps]:
        """Not before they are needed, since the name of a table's column need not be a valid path."""
        return {path: parse_path(path) for path in self._paths if is_in_body(path)}

    @cached_property
    def _bodies(self) -> "BodyParser":
        unique = [steps for path, steps in self._steps.items() if path in self._unique]
        return BodyParser(self._steps.values(), unique)


class BodyParser:
    """Parses with the types that are usual in the stream. A body that they do not fit is parsed untyped."""

    def __init__(self, paths: Collection[Steps], unique: Collection[Steps] = ()) -> None:
        self._unique = set(unique)
        self._vocabulary = Vocabulary(self._unique)
        self._general = self._usual = _Projection(dict.fromkeys(paths, Any))
        self._usual_rows = 0

    def parse(self, values: Sequence[bytes | None]) -> tuple[_BySteps, Faults]:
        """The columns, and the faults by row. A row with a fault is `MISSING` in every column."""
        bodies = Bodies.of(values)
        faults = screen(bodies)
        if bodies and self._usual_rows >= _ROWS_A_PROJECTION and self._vocabulary.types != self._usual.types:
            self._follow_vocabulary(example=bodies[0] or b"")
        self._usual_rows += len(bodies)
        unusual: dict[int, Any] = {}
        columns = self._columns(self._chunks(bodies, faults, unusual))
        for path, given in self._general.columns(list(unusual.values())) if unusual else ():
            columns[path] = _with_rows(columns[path], list(unusual), self._column(path, given))
        self._vocabulary.learn(columns)
        return columns, faults

    def parse_one(self, body: bytes, path: Steps) -> Any:
        """The value at a path of a body that has passed `screen`, or `MISSING` if the body has a fault."""
        try:
            parsed = self._general.decoder.decode(body)
        except JSON_ERRORS as error:
            parsed = self._second_try(body, error)
        return MISSING if type(parsed) is Fault else self._general.pick(parsed, path)

    def _follow_vocabulary(self, example: bytes) -> None:
        self._usual = self._general
        gc.collect(1)  # Classes are cyclic, so only a collection frees the old ones, and those are rare.
        self._usual, self._usual_rows = _Projection(self._vocabulary.types, example=example), 0

    def _columns(self, chunks: Iterator[list[Any]]) -> _BySteps:
        """A row's typed fields are coded together, by one look-up."""
        usual, packed = self._usual, bytearray()
        untyped: dict[Steps, list[Any]] = {path: [] for path in usual.types if path not in usual.typed}
        code_of: defaultdict[Any, int] = defaultdict(count().__next__)
        for chunk in chunks:
            for path, column in (usual.remove_untyped if usual.typed else usual.columns)(chunk):
                untyped[path] += column
            if usual.typed:  # This takes a fifth less time than `Coded.of`.
                found = itemgetter(*chunk)(code_of) if len(chunk) > 1 else [code_of[chunk[0]]]
                packed += Struct(f"{len(chunk)}q").pack(*found)
        codes = np.frombuffer(packed, np.int64)
        columns = {path: self._column(path, given) for path, given in untyped.items()}
        for path, given in usual.columns(list(code_of)):
            if path in usual.typed:
                columns[path] = _repeated(distinct(given).map(_as_list), codes)
        return columns

    def _column(self, path: Steps, values: list[Any]) -> Column:
        return column_of(values, is_unique=path in self._unique)

    def _chunks(self, bodies: Bodies, faults: Faults, unusual: dict[int, Any]) -> Iterator[list[Any]]:
        """A body that the usual types do not fit is absent here, and goes into `faults` or `unusual`."""
        is_safe = are_self_contained(bodies)
        is_safe[list(faults)] = False
        for start in range(0, len(bodies), _CHUNK):
            chunk, parsed = bodies[start : start + _CHUNK], []
            if is_safe[start : start + _CHUNK].all():
                with suppress(*JSON_ERRORS):
                    parsed = self._usual.decoder.decode_lines(chunk.span.data)
            # No value spans two bodies, so if the numbers agree, each body is exactly one value.
            yield parsed if len(parsed) == len(chunk) else self._one_by_one(chunk, start, faults, unusual)

    def _one_by_one(self, bodies: Bodies, start: int, faults: Faults, unusual: dict[int, Any]) -> list[Any]:
        chunk: list[Any] = list(bodies)
        for row in faults.keys() & range(start, start + len(chunk)) if faults else ():
            chunk[row - start] = b""  # It has been refused, and must not reach the parser.
        parsed: list[Any] = []
        remaining = map(self._usual.decoder.decode, chunk)
        while len(parsed) < len(chunk):
            try:
                parsed.extend(remaining)  # It keeps what came before an error, and goes on after it.
            except JSON_ERRORS as error:
                if (row := start + len(parsed)) not in faults:
                    result = self._second_try(chunk[len(parsed)], error)
                    (faults if type(result) is Fault else unusual)[row] = result
                parsed.append(self._usual.absent)
        return parsed

    def _second_try(self, body: bytes, error: Exception) -> Any:
        """For bodies that are good after all: with an unusual value, NaN, or JSON inside text."""
        decode = self._general.decoder.decode
        if type(error) is msgspec.ValidationError and self._usual is not self._general:
            try:
                return decode(body)
            except JSON_ERRORS as general_error:
                error = general_error
        is_json = type(error) is msgspec.ValidationError
        if has_nan := not is_json and _may_hold_nan(body):
            with suppress(*JSON_ERRORS):
                return decode(_nan_as_null(body))
        if is_json or has_nan:
            with suppress(*JSON_ERRORS):
                return decode(msgspec.json.encode(self._general.opened(parse_json(body))))
        detail = "its brackets are never closed" if type(error) is RecursionError else str(error)
        return _fault(is_json, detail)


@lru_cache(maxsize=64)
def _fault(is_json: bool, detail: str) -> Fault:
    """A producer that has gone wrong repeats itself."""
    return Fault(Reason.WRONG_TYPE if is_json else Reason.INVALID_JSON, detail)


def _as_list(value: Any) -> Any:
    """A typed list is parsed as a tuple, which has a hash."""
    return list(value) if type(value) is tuple else value


def _repeated(column: Column, rows: Ints) -> Column:
    is_constant = len(column.values) == 1
    return Coded(np.zeros_like(rows) if is_constant else column.codes.take(rows), column.values)


def _with_rows(column: Column, rows: list[int], other: Column) -> Column:
    codes = column.codes.copy()
    codes[rows] = other.codes + len(column.values)
    return Coded(codes, [*column.values, *other.values])


class _Projection:
    """A msgspec type with only the fields on the mapped paths, so that the parser skips all others.

    There is one for each place in a body that paths pass through or end at.
    """

    def __init__(self, types: Mapping[Steps, Any], here: Steps = (), example: bytes = b"") -> None:
        """`types` are of the values at which paths end.

        Fields are declared in the order that `example` has them, which is the order that msgspec tries.
        """
        self.types = {path: kind for path, kind in types.items() if path[: len(here)] == here}
        self._here = here
        steps: set[Any] = {path[len(here)] for path in self.types if path != here}
        is_list = all(isinstance(step, int) for step in steps)
        is_object = all(isinstance(step, str) and _needs_no_escape(step) for step in steps)

        # `Raw` skips the items of a list that come before a wanted one.
        self.type: Any = Any if steps else self.types.get(here, msgspec.Raw if here else Any)
        self.absent: Any = MISSING
        self.typed = set() if self.type is Any else set(self.types)  # The paths whose values have a hash.
        self._children: dict[str, _Projection] = {}
        if here in types or is_list == is_object:  # No one type describes it, so it is parsed whole.
            return
        keys: Sequence[Any] = (
            range(1 + max(steps))
            if is_list
            else sorted(steps, key=lambda key: (len(example.partition(f'"{key}"'.encode())[0]), key))
        )
        names = {f"field_{number}": key for number, key in enumerate(keys)}
        self._children = {name: _Projection(types, (*here, key), example) for name, key in names.items()}
        self.type = msgspec.defstruct(
            "Message",
            [(name, child._or_null, child.absent) for name, child in self._children.items()],
            rename=None if is_list else names,
            array_like=is_list,
            frozen=True,
            gc=False,
        )
        self.absent = self.type()
        self.typed = {path for child in self._children.values() for path in child.typed}

    @cached_property
    def decoder(self) -> msgspec.json.Decoder[Any]:
        return msgspec.json.Decoder(self.type)

    def columns(self, values: list[Any]) -> Iterator[tuple[Steps, list[Any]]]:
        if not self._children:
            for path in self.types:
                steps = path[len(self._here) :]
                yield path, [pick(value, steps) for value in values] if steps else values
            return
        values = self._without_nulls(values)
        for name, child in self._children.items():
            yield from child.columns(list(map(attrgetter(name), values)))

    def pick(self, value: Any, path: Steps) -> Any:
        for name, child in self._children.items():
            if path in child.types:
                return child.pick(getattr(value or self.absent, name), path)
        return pick(value, path[len(self._here) :])

    def remove_untyped(self, values: list[Any]) -> Iterator[tuple[Steps, list[Any]]]:
        """The columns of the paths that have no type. The values lose them, so that they have a hash."""
        for name, child in self._children.items():
            if not child._is_hashable:
                owners = self._without_nulls(values)
                inner = list(map(attrgetter(name), owners))
                if child.typed:
                    yield from child.remove_untyped(inner)
                else:
                    yield from child.columns(inner)
                    deque(map(force_setattr, owners, repeat(name), repeat(child.absent)), maxlen=0)

    def opened(self, value: Any) -> Any:
        """A parsed body, with the JSON text that paths pass through parsed as well."""
        value = opened(value) if self._children else value
        for child in self._children.values():
            with suppress(LookupError, TypeError):
                value[child._here[-1]] = child.opened(value[child._here[-1]])
        return value

    @cached_property
    def _is_hashable(self) -> bool:
        return bool(self.typed) and all(child._is_hashable for child in self._children.values())

    @property
    def _or_null(self) -> Any:
        return self.type | None if self._children else self.type

    def _without_nulls(self, values: list[Any]) -> list[Any]:
        """Null may stand in place of an object or a list."""
        return [value or self.absent for value in values] if self._here else values


def _needs_no_escape(key: str) -> bool:
    return key.isprintable() and '"' not in key and "\\" not in key


def parse_json(text: bytes) -> Any:
    """Also as Python's `json` writes it: NaN and Infinity are read as null."""
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return msgspec.json.decode(_nan_as_null(text))


def _may_hold_nan(text: bytes) -> bool:
    """A single byte is found ten times as fast as a word."""
    return (b"N"[0] in text and text.find(b"NaN") >= 0) or (b"I"[0] in text and text.find(b"Infinity") >= 0)


def _nan_as_null(text: bytes) -> bytes:
    if not _may_hold_nan(text):
        return text
    return b"".join([before + b"null" if nan else before for before, nan in _UP_TO_NAN.findall(text)])


def opened(value: Any) -> Any:
    """The object or list that a text holds as JSON, or else the value as it is."""
    if type(value) is str and value.lstrip()[:1] in ("{", "["):
        with suppress(*JSON_ERRORS):
            text = value.encode()
            if len(text) <= MAX_DEPTH or depth_of(text) <= MAX_DEPTH:
                return parse_json(text)
    return value


def pick(value: Any, steps: Steps) -> Any:
    """What a path leads to in a parsed value, or `MISSING`."""
    for step in steps:
        if type(value) is str:
            value = opened(value)
        if isinstance(step, str):
            value = value.get(step, MISSING) if isinstance(value, dict) else MISSING
        else:
            value = value[step] if isinstance(value, list | tuple) and step < len(value) else MISSING
    return value


def joined_path(path: str, key: str) -> str:
    is_plain = set(key).isdisjoint(".[]") and (path or not key.startswith(("$", "@")))
    return f"{path}.{key}".removeprefix(".") if is_plain else f'{path}["{key}"]'


def paths_in(body: bytes | None, most: int = 30) -> list[str]:
    """The fields that a message has, spelled as a mapping would spell them.

    >>> paths_in(b'{"outputs": [{"label": "A"}], "top.1": 1}')
    ['outputs[0].label', '["top.1"]']
    """
    try:
        return paths_of_value(parse_json(body or b""), most)
    except JSON_ERRORS:
        return []


def paths_of_value(value: Any, most: int) -> list[str]:
    return list(islice(_leaves(value, ""), most))


def _leaves(value: Any, path: str) -> Iterator[str]:
    value = opened(value)
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from _leaves(inner, joined_path(path, key[:100]))
    elif isinstance(value, list) and value and isinstance(value[0], dict | list):
        yield from _leaves(value[0], path + "[0]")
    else:
        yield path or "$"


def key_or_header(messages: Messages, path: str) -> Sequence[bytes | None] | None:
    return messages.keys if path == KEY else messages.headers.get(path.removeprefix(HEADER))


def escaped_text(raw: bytes) -> str:
    """Escapes keep binary keys distinct, where replacement characters would not."""
    return raw.decode(errors="backslashreplace")
