"""Labels from numbers: from a model's scores, by the rule declared for it, and from indicators of 0 and 1."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, pairwise, takewhile
from math import isfinite
from typing import Any, Literal, TypeGuard

import numpy as np
from pydantic import FiniteFloat, model_validator

from monitor.core.batch import LabelValue
from monitor.core.columns import Bools, Coded, Floats, Ints, distinct_rows
from monitor.core.errors import InputError
from monitor.core.labels import NOTHING, UNDECLARED, LabelSet, as_text, is_number
from monitor.core.settings import Settings

UNREADABLE = (TypeError, ValueError, KeyError, OverflowError)
_MIN_INDICATOR_SHARE = 0.75
_BITS = {"0": False, "0.0": False, "0.": False, "false": False, "False": False}
_BITS |= {"1": True, "1.0": True, "1.": True, "true": True, "True": True}


class Decision(Settings):
    """`argmax`, or `{threshold: 0.5}` for a model with two classes or with label sets."""

    rule: Literal["argmax", "threshold"] = "argmax"
    threshold: FiniteFloat = 0.5  # A score that reaches it counts.
    positive: str | None = None  # Of two classes, the one that the score is for. The second by default.

    @model_validator(mode="before")
    @classmethod
    def _expand_short_forms(cls, given: Any) -> Any:
        if isinstance(given, str):
            return {"rule": given}
        if isinstance(given, dict) and given.keys() & {"threshold", "positive"}:
            if given.get("rule") == "argmax":
                raise ValueError("argmax takes no threshold and no positive class; remove them, or the rule")
            return {"rule": "threshold", **given}
        return given

    def __str__(self) -> str:
        return "argmax" if self.rule == "argmax" else f"{self.positive or 'score'} >= {self.threshold}"


class Decider:
    """Reads a vector in label order, a map of label to score, a list of pairs, or one probability."""

    def __init__(self, decision: Decision, labels: LabelSet, *, multi_label: bool = False) -> None:
        self._decision = decision
        self._labels = labels
        self._multi_label = multi_label
        self._binary = decision.rule == "threshold" and not multi_label
        self._positive = labels.index(decision.positive) if decision.positive else len(labels) - 1

    def decide(self, column: Sequence[Any]) -> tuple[Coded[LabelValue], Bools]:
        """The predictions, and the rows that do not hold scores. A null stays a null prediction."""
        unreadable = np.zeros(len(column), np.bool_)
        with suppress(*UNREADABLE):
            if (all_at_once := self.decide_array(_as_array(column))) is not None:
                return all_at_once, unreadable
        decided: list[LabelValue] = [None] * len(column)
        for row, scores in enumerate(column):
            try:
                decided[row] = self.decide_one(scores)
            except UNREADABLE:
                unreadable[row] = True
        return Coded.of(decided), unreadable

    def decide_one(self, scores: Any) -> LabelValue:
        """Raises one of `UNREADABLE` for what does not hold scores."""
        return None if scores is None else self._of_named(self._named(scores))

    def decide_array(self, matrix: Floats) -> Coded[LabelValue] | None:
        """All rows at once, if they are all full vectors or all single probabilities, and finite."""
        names = self._labels.names
        if self._binary and matrix.shape[1:] in ((), (1,)):
            matrix = np.broadcast_to(matrix.reshape(-1, 1), (len(matrix), 2))
        if matrix.shape[1:] != (len(names),) or not np.isfinite(matrix).all():
            return None
        if self._decision.rule == "argmax":
            return Coded(matrix.argmax(axis=1), names)
        reached = matrix >= self._decision.threshold
        if self._binary:
            return Coded(np.where(reached[:, self._positive], self._positive, 1 - self._positive), names)
        return label_sets(reached, names)

    def _named(self, scores: Any) -> dict[str, float]:
        names = self._labels.names
        pairs: Any
        if isinstance(scores, dict):
            pairs = (
                [(scores["label"], scores["score"])]
                if scores.keys() == {"label", "score"}
                else scores.items()
            )
        elif not isinstance(scores, list | tuple):
            pairs = (
                [(names[self._positive], scores)] if self._binary and not isinstance(scores, bool) else None
            )
        elif scores and isinstance(scores[0], dict):
            pairs = [(pair["label"], pair["score"]) for pair in scores]
        elif not scores or isinstance(scores[0], list | tuple):
            pairs = scores
        else:
            pairs = zip(
                [names[self._positive]] if self._binary and len(scores) == 1 else names, scores, strict=True
            )
        named = {as_text(label): float(score) for label, score in pairs}
        if not all(map(isfinite, named.values())):
            raise ValueError("a score is not finite")
        return named

    def _of_named(self, named: dict[str, float]) -> LabelValue:
        index, threshold = self._labels.index, self._decision.threshold
        if self._decision.rule == "argmax":
            # A tie goes to the first in label order, as it does for a vector.
            return min(named, key=lambda label: (-named[label], index(label)), default=None)
        if self._multi_label:
            return tuple(label for label, score in named.items() if score >= threshold)
        by_index = {index(label): score for label, score in named.items()}
        if by_index.keys() & {UNDECLARED, NOTHING}:
            return max(named, key=named.__getitem__)
        # A pipeline that reports only its best label may give the score of the other class alone.
        score = by_index[self._positive] if self._positive in by_index else 1 - by_index[1 - self._positive]
        return self._labels.names[self._positive if score >= threshold else 1 - self._positive]


def label_sets(indicators: Bools, names: Sequence[str]) -> Coded[LabelValue]:
    """The names of the columns that are set in each row."""
    codes, example_rows = distinct_rows(np.packbits(indicators, axis=1))
    rows, columns = np.divmod(np.flatnonzero(indicators[example_rows]), len(names))
    members = tuple(Coded(columns, names).to_list())
    bounds = rows.searchsorted(np.arange(len(example_rows) + 1)).tolist()
    return Coded(codes, [members[start:end] for start, end in pairwise(bounds)])


def from_indicator_matrix(
    indicators: Bools, names: Sequence[str], *, multi_label: bool
) -> tuple[Coded[LabelValue], Bools]:
    """Each row's labels, and the rows that mark several where one was expected."""
    if multi_label:
        return label_sets(indicators, names), np.zeros(len(indicators), np.bool_)
    marks = indicators.sum(axis=1)
    return Coded(np.where(marks, indicators.argmax(axis=1), len(names)), [*names, None]), marks > 1


def indicator_width(values: Sequence[LabelValue], separator: str) -> int | None:
    """The length of a column's lists of 0 and 1, if they are indicators and not sets of the labels 0 and 1.

    They are if most of the column has one length, or if one of them repeats a digit, which no set does.
    """
    given = [
        split_indicators(each, separator) or each if isinstance(each, str) else each
        for each in values
        if each
    ]
    lists = [each for each in given if _is_bits(each) and len(each) > 1]
    for width, times in Counter(map(len, lists)).most_common(1):
        has_repeats = any(len(set(each)) < width == len(each) for each in lists)
        if times >= _MIN_INDICATOR_SHARE * len(given) or (has_repeats and 2 * times > len(given)):
            return width
    return None


def split_indicators(text: str, separator: str) -> tuple[str, ...] | None:
    """The members of a text such as `1|0|1`, and None for any other text."""
    members = tuple(map(str.strip, text.split(separator))) if text[:1] in "01" else ()
    return members if len(members) > 1 and _is_bits(members) else None


def joined_indicators(text: str, separator: str, labels: LabelSet, indicators: bool | None) -> LabelValue:
    """Text such as `1|0|1` as a list. Text that can be a set of labels stays, unless `indicators` is set."""
    members = None if indicators is False else split_indicators(text, separator)
    if members is None:
        return text
    can_be_set = len(set(members)) == len(members) and all(
        labels.index(each) < len(labels) for each in members
    )
    return text if can_be_set and not indicators else members


def from_indicator_list(
    members: tuple[str, ...], labels: LabelSet, *, multi_label: bool, indicators: bool | None
) -> LabelValue:
    """A list of 0 and 1, one for each label, stands for the labels that it marks. Any other list is returned.

    >>> from_indicator_list(("0", "1", "1"), LabelSet("abc"), multi_label=True, indicators=None)
    ('b', 'c')
    """
    if indicators and multi_label and members and not (len(members) == len(labels) and _is_bits(members)):
        raise InputError(
            f"it is not a row of {len(labels)} indicators, as the others are; for sets, "
            "set `indicators: false`"
        )
    if indicators is False or len(members) < 2 or not _is_bits(members):
        return members
    if len(members) != len(labels):
        if multi_label and len(members) > 2:
            raise InputError(
                f"it looks like a row of indicators, but there are not {len(members)} declared labels"
            )
        return members
    marked = tuple(name for name, member in zip(labels.names, members, strict=True) if _BITS[member])
    if not multi_label:
        return marked[0] if len(marked) == 1 else members
    if indicators is None and sorted(map(labels.index, members)) == [0, 1]:
        raise InputError("it could be both labels, or a row of indicators; set the model's `indicators`")
    return marked


def labels_of_columns(columns: Sequence[str]) -> list[str]:
    """Their names, less the words that all of them begin or end with.

    >>> labels_of_columns(["p_cat", "p_cow"]), labels_of_columns(["x_true", "y_true"])
    (['cat', 'cow'], ['x', 'y'])
    """
    start, end = _shared_ends(columns)
    return _without(columns, re.sub(r"[^_ .:]*$", "", start), re.sub(r"^[^_ .:]*", "", end))


def in_label_order(columns: Sequence[str], labels: LabelSet) -> Ints:
    """For each label, its column. One that bears a label's name is that label's; the rest keep their order.

    >>> in_label_order(["p_ok", "p_bad"], LabelSet(["bad", "ok"])).tolist()
    [1, 0]
    """
    for names in _namings(columns):
        if sorted(indices := labels.indices(names)) == list(range(len(labels))):
            return np.argsort(indices)
    # A number alone is no proof, since columns may count from 1 and labels from 0.
    named = {
        labels.index(name): column
        for names in (labels_of_columns(columns), columns)
        for column, name in enumerate(names)
        if labels.index(name) < len(labels) and not is_number(name)
    }
    taken = set(named.values())
    others = (column for column in range(len(columns)) if column not in taken)
    return np.array([named[index] if index in named else next(others) for index in range(len(labels))])


def _namings(columns: Sequence[str]) -> Iterator[Sequence[str]]:
    yield columns
    yield labels_of_columns(columns)
    yield _without(columns, *_shared_ends(columns))


def _shared_ends(names: Sequence[str]) -> tuple[str, str]:
    def shared_start(texts: Sequence[str]) -> str:
        agreeing = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
        return "".join(letters[0] for letters in agreeing)

    return shared_start(names), shared_start([name[::-1] for name in names])[::-1]


def _without(names: Sequence[str], start: str, end: str) -> list[str]:
    return [name.removeprefix(start).removesuffix(end) for name in names]


def _is_bits(value: LabelValue) -> TypeGuard[tuple[str, ...]]:
    return isinstance(value, tuple) and all(map(_BITS.__contains__, value))


def _as_array(column: Sequence[Any]) -> Floats:
    types = set(map(type, column))
    if types <= {float, int}:
        return np.array(column, np.float64)
    if types <= {list, tuple} and len(set(map(len, column))) == 1:
        return np.fromiter(chain.from_iterable(column), np.float64).reshape(len(column), -1)
    raise TypeError("the rows differ in shape")
