"""From Python values, sequences, arrays and dataframe columns to a batch of events."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, TypeGuard, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from monitor.core.batch import MAX_EVENT_COUNT, NO_SEGMENT, Batch, LabelValue
from monitor.core.columns import Coded, Ints
from monitor.core.decision import (
    Decider,
    from_indicator_list,
    from_indicator_matrix,
    in_label_order,
    indicator_width,
    joined_indicators,
    labels_of_columns,
)
from monitor.core.errors import InputError
from monitor.core.labels import MAX_NAME_LENGTH, UNDECLARED, LabelSet, as_text, is_number, missing_test
from monitor.core.model_settings import ModelSettings

Column = Iterable[Any] | ArrayLike
_Values = Sequence[Any] | NDArray[Any]
T = TypeVar("T")

_SAMPLE_ROWS = 1_000
COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)
_SAME_IN_PYTHON: Mapping[LabelValue, str] = {"false": "0", "true": "1", "0": "false", "1": "true"}


@dataclass(frozen=True)
class ColumnReader:
    settings: ModelSettings | None  # None while the labels are still to be inferred.
    multi_label: bool
    decider: Decider | None = None
    missing: Sequence[str] = ()  # Values that stand for None.

    @staticmethod
    def of(settings: ModelSettings, missing: Sequence[str] = ()) -> "ColumnReader":
        return ColumnReader(settings, settings.multi_label, settings.decider(), missing)

    def read(
        self,
        truth: Column | None,
        prediction: Column,
        event_count: Column | None = None,
        segments: Mapping[str, Column] | None = None,
    ) -> Batch:
        """No `truth` makes every event unlabelled."""
        check_order(
            {"prediction": prediction, "truth": truth, "event_count": event_count, **(segments or {})}
        )
        predictions = (
            self._scores(prediction, self.decider) if self.decider else self._labels("prediction", prediction)
        )
        truths = Coded.constant(None, len(predictions)) if truth is None else self._labels("truth", truth)
        weight = np.ones(len(truths), np.int64) if event_count is None else _read_event_counts(event_count)
        convert = partial(name_of, default=NO_SEGMENT)
        split = {name: read_column(name, column, convert) for name, column in (segments or {}).items()}
        others: list[tuple[str, Sized]] = [("truth", truths), ("event_count", weight), *split.items()]
        for name, rows in others:
            check_length(name, rows, predictions)
        return replace(Batch.of(truths, predictions, 0), weight=weight, segments=split)

    def _labels(self, name: str, column: Column) -> Coded[LabelValue]:
        rows = _rows(name, column)
        takes_lists = self.multi_label or (name == "truth" and self.settings is not None)
        if takes_lists and _is_matrix(rows) and (self.multi_label or rows.shape[1] > 1):
            return self._of_matrix(name, column, rows)
        return self.without_missing(read_column(name, rows, self.label if takes_lists else text_of))

    def without_missing(self, labels: Coded[LabelValue]) -> Coded[LabelValue]:
        return labels.map(partial(_unless_missing, missing_test(self.missing))) if self.missing else labels

    def label(self, value: Any) -> LabelValue:
        """Of one value, which may be a set of labels or a list of indicators."""
        label = labels_of(value)
        if isinstance(label, str) and self.multi_label and (settings := self.settings):
            label = joined_indicators(label, settings.separator, self._label_set, settings.indicators)
        if isinstance(label, tuple) and not isinstance(value, Set):
            indicators = self.settings.indicators if self.settings else None
            label = from_indicator_list(
                label, self._label_set, multi_label=self.multi_label, indicators=indicators
            )
        return text_of(value) if isinstance(label, tuple) and not self.multi_label else label

    def _of_matrix(self, name: str, column: Column, rows: NDArray[Any]) -> Coded[LabelValue]:
        is_set = rows == 1
        is_missing = np.isin(rows, [float(each) for each in self.missing if is_number(each)]) | (rows != rows)
        is_unlabelled = is_missing.all(axis=1, keepdims=True) if is_missing.any() else False
        if rows.ndim > 2 or not (is_set | (rows == 0) | is_unlabelled).all():
            raise InputError(
                f"{name} is not a matrix of 0 and 1; for scores, pass `decision={{'threshold': 0.5}}`, "
                "and for rows of labels, its `tolist()`"
            )
        if self.settings is None or len(self.settings.labels) != rows.shape[1]:
            raise InputError(f"{name} has {rows.shape[1]} columns; pass `labels=` with a label for each")
        is_set = self._in_label_order(column, is_set)
        labels, has_several = from_indicator_matrix(
            is_set, self.settings.labels, multi_label=self.multi_label
        )
        if has_several.any():
            raise InputError(f"{name}[{has_several.argmax()}] marks several labels; pass `multi_label=True`")
        return Coded(np.where(is_missing[:, 0], len(labels.values), labels.codes), [*labels.values, None])

    def _scores(self, column: Column, decider: Decider) -> Coded[LabelValue]:
        rows = _rows("prediction", column)
        if isinstance(rows, np.ndarray):
            rows = self._in_label_order(column, rows)
            if (
                rows.dtype.kind in "iuf"
                and not self.missing
                and (decided := decider.decide_array(rows)) is not None
            ):
                return decided
        scores = [as_plain(row) for row in rows]
        if self.missing:
            is_missing = missing_test(self.missing)
            scores = [
                None if isinstance(row, str | int | float) and is_missing(as_text(row)) else row
                for row in scores
            ]
        decided, unreadable = decider.decide(scores)
        if unreadable.any():
            raise InputError(f"prediction[{unreadable.argmax()}] does not hold a finite score for each label")
        return decided.map(labels_of)

    def _in_label_order(self, frame: Column, matrix: NDArray[Any]) -> NDArray[Any]:
        names = column_names(frame)
        is_named = names is not None and len(names) == len(self._label_set)
        return matrix[:, in_label_order(names, self._label_set)] if names and is_named else matrix

    @cached_property
    def _label_set(self) -> LabelSet:
        return self.settings.label_set() if self.settings else LabelSet(())


def markers(missing: Any) -> list[str]:
    """The keyword `missing`, which is one value or several, as text."""
    values = missing if isinstance(missing, COLLECTIONS) else [missing]
    return list(filter(None, map(text_of, values)))


def column_names(frame: Any) -> list[str] | None:
    """Those of a dataframe, unless they are only the numbers that pandas gives to unnamed columns."""
    columns = getattr(frame, "columns", None)
    return None if columns is None or hasattr(columns, "step") else [text_of(name) or "" for name in columns]


def indicator_labels(column: Column, separator: str) -> list[str] | None:
    """If every row is a list of 0 and 1 of one length, a label for each place in those lists."""
    rows = _rows("a column of labels", column)
    if _is_matrix(rows):
        width = rows.shape[1] if rows.shape[1] > 1 else None
    else:
        sample = (
            None if isinstance(row, Mapping) else "" if isinstance(row, Set) else row
            for row in rows[:_SAMPLE_ROWS]
        )
        width = indicator_width([labels_of(row) for row in sample], separator)
    names = column_names(column)
    return None if width is None else labels_of_columns(names) if names else list(map(str, range(width)))


def check_order(columns: Mapping[str, Any]) -> None:
    """Rows go by position. Two pandas objects with the same index in two orders may not have meant that."""
    indexed = [(name, column.index) for name, column in columns.items() if hasattr(column, "iloc")]
    for (name, index), (other, other_index) in pairwise(indexed):
        if not index.equals(other_index) and len(index) == len(other_index) and index.isin(other_index).all():
            raise InputError(
                f"{name} and {other} have the same index in different orders; to pair them by index, "
                "`sort_index()` both, and to pair them by position, pass `to_numpy()` of each"
            )


def check_length(name: str, rows: Sized, predictions: Sized) -> None:
    if len(rows) != len(predictions):
        raise InputError(
            f"{name} has {len(rows):,} values and prediction has {len(predictions):,}; "
            "each needs one for every event"
        )


def _is_matrix(rows: _Values) -> TypeGuard[NDArray[Any]]:
    return isinstance(rows, np.ndarray) and rows.ndim > 1 and rows.dtype.kind in "biuf"


def _unless_missing(is_missing: Callable[[str], bool], label: LabelValue) -> LabelValue:
    if isinstance(label, tuple):
        kept = tuple(member for member in label if not is_missing(member))
        return kept if kept or not label else None
    return None if label is None or is_missing(label) else label


def with_python_booleans(batch: Batch, labels: Sequence[str]) -> Batch:
    """In Python True is 1, and `scores > 0.5` is often scored against truths of 0 and 1."""
    if len(labels) > 2:
        return batch
    index = LabelSet(labels).index

    def alias(value: LabelValue) -> LabelValue:
        same = _SAME_IN_PYTHON.get(value)
        return same if same and index(value) == UNDECLARED != index(same) else value

    return replace(batch, truth=batch.truth.map(alias), prediction=batch.prediction.map(alias))


def read_column(name: str, column: Column, convert: Callable[[Any], T]) -> Coded[T]:
    rows = _rows(name, column)
    if isinstance(rows, np.ndarray) and rows.shape[1:] == (1,):
        rows = rows[:, 0]
    coded, converted = _distinct(rows), []
    for code, value in enumerate(coded.values):
        try:
            converted.append(convert(value))
        except InputError as error:
            raise InputError(f"{name}[{(coded.codes == code).argmax()}]: {error}") from None
    return Coded(coded.codes, converted)


def _read_event_counts(column: Column) -> Ints:
    counts = read_amounts("event_count", column, MAX_EVENT_COUNT)
    if (wrong := counts != np.floor(counts)).any():
        row = wrong.argmax()
        raise InputError(
            f"event_count[{row}] is {counts[row]}, not a whole number; `sample_weight=` takes fractions"
        )
    return counts.astype(np.int64)


def read_amounts(name: str, column: Column, most: float) -> NDArray[Any]:
    amounts = np.asarray(_rows(name, column))
    if amounts.ndim != 1 or amounts.dtype.kind not in "iuf":
        raise InputError(f"{name} must be one column of numbers")
    if (wrong := ~((amounts >= 0) & (amounts <= most))).any():
        raise InputError(
            f"{name}[{wrong.argmax()}] is {amounts[wrong.argmax()]}, not a number from 0 to {most:g}"
        )
    return amounts


def as_plain(scores: Any) -> Any:
    """Arrays, tensors and their scalars as lists and floats."""
    return scores.tolist() if hasattr(scores, "tolist") else scores


def _rows(name: str, column: Any) -> _Values:
    if hasattr(column, "__array__"):
        is_masked = hasattr(column, "filled") and np.ma.is_masked(column)
        column = column.astype(object).filled(np.nan) if is_masked else np.asarray(column)
        if column.ndim:
            return column  # type: ignore[no-any-return]
    elif hasattr(column, "toarray"):  # A sparse matrix.
        return _rows(name, column.toarray())
    elif isinstance(column, Iterable) and not isinstance(column, str | bytes | Mapping | Set):
        return column if isinstance(column, list | tuple) else list(column)
    raise InputError(f"{name} must be a sequence with one value for each event, not {type(column).__name__}")


def _distinct(rows: _Values) -> Coded[Any]:
    if isinstance(rows, np.ndarray):
        if rows.ndim == 1 and rows.dtype.kind == "b":
            return Coded.of_integers(rows.astype(np.int64)).map(bool)
        if rows.ndim == 1 and rows.dtype.kind in "iuf":
            with np.errstate(invalid="ignore"):
                whole = rows.astype(np.int64, copy=False)
            if np.can_cast(rows.dtype, np.int64) or (whole == rows).all():
                return Coded.of_integers(whole)
            values, codes = np.unique(rows, return_inverse=True)
            return Coded(codes, values.tolist())
        listed: Sequence[Any] = rows.tolist()
    else:
        listed = rows
    with suppress(TypeError):
        return Coded.of(listed)
    with suppress(TypeError):
        return Coded.of(list(map(_hashable, listed)))
    return Coded(np.arange(len(listed)), listed)


def _hashable(row: Any) -> Any:
    return (
        frozenset(row) if isinstance(row, set) else tuple(row) if isinstance(row, list | np.ndarray) else row
    )


def text_of(value: Any) -> str | None:
    """A scalar as text, or None for a missing one.

    >>> [text_of(value) for value in ("a", 4.0, np.int8(4), True, float("nan"))]
    ['a', '4', '4', 'true', None]
    """
    if type(value) is str:
        # A lone surrogate would break every later scrape.
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if type(value) is int:
        return str(value)
    if isinstance(value, Enum):
        return text_of(value.value)
    if hasattr(value, "tolist"):  # Of NumPy, or a tensor.
        return text_of(value.tolist())
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, (*COLLECTIONS, Mapping)):
        raise InputError(
            "several values are not one label; pass `multi_label=True` for sets of labels, "
            'or `decision="argmax"` for scores'
        )
    if value is None or (value == value) is not True:  # NaN, and the NA and NaT of pandas.
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return text_of(str.__str__(value) if isinstance(value, str) else as_text(value))


def labels_of(value: Any) -> LabelValue:
    """A collection of labels, or their joined text."""
    if not isinstance(value, COLLECTIONS):
        return text_of(value)
    return tuple(text for member in value if (text := text_of(member)) is not None)


def name_of(value: Any, default: str) -> str:
    """A version or a segment."""
    text = (text_of(value) or "")[:MAX_NAME_LENGTH]
    return text if text.strip() else default
