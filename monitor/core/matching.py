"""From a batch's label text to outcomes. No value is dropped: one that is not declared gets a reserved index.

A multi-label event becomes a row for each declared label in either set, (c, c), (c, NOTHING) or (NOTHING, c),
and one more row for the event itself, whose indices above `SET_SHAPE` say how far the two sets agree.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from monitor.core.batch import CORRECT, INCORRECT, Batch, Kind, LabelValue
from monitor.core.columns import Bools, Coded, Ints, Rows
from monitor.core.labels import AGREED, NOTHING, SET_SHAPE, UNDECLARED, LabelSet, loose_form
from monitor.core.outcomes import Outcomes

_EVENT_SHIFT = 21  # Below it are a label index, and a last bit that is set for a prediction.
_FEEDBACK: dict[LabelValue, int] = {CORRECT: 1, INCORRECT: -1}
_EXAMPLES = 5
_EXAMPLE_LENGTH = 100
_SEARCHED_ROWS = 100  # The newest of a batch, for examples.


def has_truth(truth: LabelValue) -> bool:
    """A blank truth is no truth. An empty list of labels is one."""
    return truth is not None and (isinstance(truth, tuple) or bool(truth.strip()))


class Side(NamedTuple):
    """A batch's truths or its predictions, matched."""

    column: Coded[LabelValue]
    labels: Ints  # One a row; for label sets, one for each declared member of each row's set.
    rows: Ints | None  # For label sets, the row of each member.
    is_undeclared: Bools  # By row: is, or holds, a value that matches no label.
    is_blank: Bools
    feedback: Ints | None = None  # By row: 1 for `CORRECT`, -1 for `INCORRECT`, and otherwise 0.


class Matcher:
    def __init__(self, labels: LabelSet, *, multi_label: bool = False, separator: str = "|") -> None:
        self.labels = labels
        self.multi_label = multi_label
        self._separator = separator

    def outcomes(self, batch: Batch) -> Outcomes:
        return self.paired(batch, self.side(batch.truth), self.side(batch.prediction))

    def side(self, column: Coded[LabelValue]) -> Side:
        if len(column.values) > len(column):  # So that values which no row uses are not matched.
            column = Coded(np.arange(len(column)), column.to_list())
        if self.multi_label:
            return self._side_of_sets(column)
        labels = self.labels.indices(column.values).take(column.codes)
        is_undeclared, feedback = labels == UNDECLARED, None
        if is_undeclared.any() and not _FEEDBACK.keys().isdisjoint(column.values):
            feedback = column.lookup(lambda value: _FEEDBACK.get(value, 0))
            is_undeclared &= feedback == 0
        return Side(column, labels, None, is_undeclared, labels == NOTHING, feedback)

    def paired(self, batch: Batch, truths: Side, predictions: Side) -> Outcomes:
        if self.multi_label:
            return self._of_sets(batch, truths, predictions)
        truth, prediction, labelled = truths.labels, predictions.labels, ~truths.is_blank
        if len(both := (truths.is_undeclared & predictions.is_undeclared).nonzero()[0]):
            prediction = prediction.copy()
            prediction[both[self._agree_on_undeclared(truths, predictions, both)]] = AGREED
        if (feedback := truths.feedback) is not None:
            # Of two classes, the one that was not predicted is right. Of more, it is not known which.
            other = np.where((len(self.labels) == 2) & (prediction < 2), 1 - prediction, NOTHING)
            truth = np.select([feedback > 0, feedback < 0], [prediction, other], truth)
            prediction = np.where((feedback > 0) & predictions.is_undeclared, AGREED, prediction)
            labelled &= (feedback == 0) | ~predictions.is_blank
        return _outcomes(batch, slice(None), truth, prediction, labelled, np.ones(len(batch), np.bool_))

    def undeclared(self, value: LabelValue) -> tuple[str, ...]:
        """The spellings in this value that match no label."""
        if value in _FEEDBACK:
            return ()
        if self.multi_label:
            return tuple(text for text in self._members(value) if self.labels.index(text) == UNDECLARED)
        return (str(value),) if self.labels.index(value) == UNDECLARED else ()

    def _members(self, value: LabelValue) -> Sequence[str]:
        return value.split(self._separator) if isinstance(value, str) else value or ()

    def _agree_on_undeclared(self, truths: Side, predictions: Side, rows: Ints) -> Bools:
        sides = Coded.concatenate([truths.column[rows], predictions.column[rows]])
        forms = sides.map(lambda value: frozenset(map(loose_form, self.undeclared(value)))).compact().codes
        agree: Bools = forms[: len(rows)] == forms[len(rows) :]
        return agree

    def _side_of_sets(self, column: Coded[LabelValue]) -> Side:
        if CORRECT in column.values or INCORRECT in column.values:  # They do not say which labels were right.
            column = column.map(lambda value: None if value in _FEEDBACK else value)
        sets = list(map(self._members, column.values))
        sizes = np.fromiter(map(len, sets), np.int64, len(sets))
        members = self.labels.indices(list(chain.from_iterable(sets)))
        owners = np.arange(len(sets)).repeat(sizes)
        has_undeclared = np.bincount(owners[members == UNDECLARED], minlength=len(sets)) > 0
        declared = members < len(self.labels)
        members, sizes = members[declared], np.bincount(owners[declared], minlength=len(sets))
        is_blank = np.zeros(len(sets), np.bool_)
        for code in np.flatnonzero(sizes == 0).tolist():
            is_blank[code] = not has_truth(column.values[code])

        row_sizes = sizes[column.codes]
        shift = (sizes.cumsum() - sizes)[column.codes] - (row_sizes.cumsum() - row_sizes)
        rows = np.arange(len(column)).repeat(row_sizes)
        labels = members[np.arange(len(rows)) + shift[rows]]
        return Side(column, labels, rows, has_undeclared[column.codes], is_blank[column.codes])

    def _of_sets(self, batch: Batch, truths: Side, predictions: Side) -> Outcomes:
        assert truths.rows is not None and predictions.rows is not None  # noqa: PT018
        # One sort brings together each event's labels from both sides, and puts the event's own row last.
        pairs = np.concatenate(
            [
                truths.rows << _EVENT_SHIFT | truths.labels << 1,
                predictions.rows << _EVENT_SHIFT | predictions.labels << 1 | 1,
                np.arange(len(batch)) << _EVENT_SHIFT | SET_SHAPE << 1,
            ]
        )
        pairs.sort()
        # Each run of one event and label begins with its truth, if it has one, and ends with its prediction.
        begins = np.ones(len(pairs) + 1, np.bool_)
        np.greater(pairs[1:] ^ pairs[:-1], 1, out=begins[1:-1])
        bounds = np.flatnonzero(begins)
        firsts = pairs[bounds[:-1]]
        is_true, is_predicted = ~firsts & 1, pairs[bounds[1:] - 1] & 1
        event, label = firsts >> _EVENT_SHIFT, (firsts >> 1) & UNDECLARED
        truth, prediction = NOTHING + (label - NOTHING) * is_true, NOTHING + (label - NOTHING) * is_predicted

        is_event = label == SET_SHAPE
        ends = np.flatnonzero(is_event)
        shared = np.diff((is_true & is_predicted).cumsum()[ends], prepend=0)
        in_either = np.diff(ends, prepend=-1) - 1
        is_exact = shared == in_either
        if len(unsure := np.flatnonzero(is_exact & (truths.is_undeclared | predictions.is_undeclared))):
            is_exact[unsure] = self._agree_on_undeclared(truths, predictions, unsure)
        truth[ends] = SET_SHAPE + shared
        prediction[ends] = SET_SHAPE + 2 * (in_either + shared) + is_exact
        return _outcomes(batch, event, truth, prediction, ~truths.is_blank[event], is_event)


def _outcomes(
    batch: Batch, rows: Rows, truth: Ints, prediction: Ints, labelled: Bools, is_event: Bools
) -> Outcomes:
    return Outcomes(
        time_ms=batch.time_ms[rows],
        version=batch.version[rows],
        segments={name: column[rows] for name, column in batch.segments.items()},
        truth=truth,
        prediction=prediction,
        weight=batch.weight[rows],
        position=batch.position[rows],
        is_new_label=labelled & (batch.kind != Kind.CORRECTION.value)[rows],
        is_arrival=(batch.kind == Kind.EVENT.value)[rows],
        is_event=is_event,
        label_delay_ms=None if batch.label_delay_ms is None else batch.label_delay_ms[rows],
        observations=None if batch.observations is None else batch.observations[rows],
        confidence=None if batch.confidence is None else batch.confidence[rows],
        id=None if batch.id is None else batch.id[rows],
    )


@dataclass(frozen=True, slots=True)
class Undeclared:
    events: int = 0
    examples: tuple[str, ...] = ()


class UnmatchedLabels:
    """Counts the values that match no label, with examples, so that a renamed class is easy to spot."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self.undeclared = {"truth": Undeclared(), "prediction": Undeclared()}
        self.null_predictions = 0

    def observe(self, batch: Batch, truths: Side, predictions: Side) -> None:
        is_arrival = batch.kind == Kind.EVENT.value
        if truths.is_undeclared.any():
            self._observe("truth", truths, batch, batch.kind != Kind.CORRECTION.value)
        if predictions.is_undeclared.any():
            self._observe("prediction", predictions, batch, is_arrival)
        if predictions.is_blank.any():
            self.null_predictions += int(batch.weight @ (predictions.is_blank & is_arrival))

    def dump(self) -> dict[str, Any]:
        undeclared = {side: [seen.events, list(seen.examples)] for side, seen in self.undeclared.items()}
        return {"undeclared": undeclared, "null_predictions": self.null_predictions}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.null_predictions = saved["null_predictions"]
        for side, (events, examples) in saved["undeclared"].items():
            self.undeclared[side] = Undeclared(events, tuple(filter(self._matcher.undeclared, examples)))

    def _observe(self, name: str, side: Side, batch: Batch, is_counted: Bools) -> None:
        rows = np.flatnonzero(side.is_undeclared & is_counted & (batch.weight > 0))
        values = dict.fromkeys(side.column[rows[::-1][:_SEARCHED_ROWS]].to_list())
        newest = [text[:_EXAMPLE_LENGTH] for value in values for text in self._matcher.undeclared(value)]
        before = self.undeclared[name]
        examples = tuple(dict.fromkeys([*newest, *before.examples]))[:_EXAMPLES]
        self.undeclared[name] = Undeclared(before.events + int(batch.weight[rows].sum()), examples)
