"""A model's settings for files, whose labels may be undeclared.

Such files are read under a placeholder label, and the real labels are then inferred from the values read.
Scores and indicators cannot be read that way. For them the labels come first: from the names of their
columns, from the length of their lists, or from the truths.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain
from typing import Any

from monitor.core.batch import CORRECT, INCORRECT, Batch, LabelValue
from monitor.core.decision import indicator_width, labels_of_columns
from monitor.core.errors import FLAGS, ConfigError, InputError
from monitor.core.labels import MAX_LABELS, loose_form
from monitor.core.matching import has_truth
from monitor.core.model_settings import ANY_MODEL, ModelSettings, validated_settings
from monitor.core.text import counted, listed, quoted
from monitor.evaluation.inference import InferredLabels, infer_labels
from monitor.sources.label_reader import UNNAMED_COLUMN, column_name
from monitor.sources.tables.events import EventFile
from monitor.sources.values import Fault, read_label, read_list

_READING_KEYS = ("multi_label", "separator", "segments")
_PLACEHOLDER = "\0"
_NEGATIVE_THEN_POSITIVE = [
    ("0", "1"),
    ("-1", "1"),
    ("false", "true"),
    ("no", "yes"),
    ("negative", "positive"),
]
_SCORE_WORD = "(?:p|prob|proba|probability|score)"
_SCORE_OF = re.compile(rf"{_SCORE_WORD}[_ .:](.+)|(.+)[_ .]{_SCORE_WORD}|(\D.*)", re.IGNORECASE | re.DOTALL)
_COLLECTION = re.compile(r"\[.*,.*\]|\[[-+.e\d]+( +[-+.e\d]+)+ *\]|\{.*:.*\}")


class Spellings:
    """The distinct truths and predictions of one input."""

    def __init__(self, source: str, reading: ModelSettings) -> None:
        self.source, self._reading = source, reading
        self.sides: tuple[set[LabelValue], set[LabelValue]] = set(), set()

    def observe(self, batch: Batch) -> None:
        for seen, column in zip(self.sides, (batch.truth, batch.prediction), strict=True):
            values = [value for value in column.compact().values if value not in (CORRECT, INCORRECT)]
            seen.update(self._members(values) if self._reading.multi_label else values)
            if len(seen) > 2 * MAX_LABELS:
                _infer([self], self._reading)  # It raises, before memory fills with them.

    def _members(self, sets: Sequence[LabelValue]) -> list[LabelValue]:
        separator = self._reading.separator
        members = chain.from_iterable(
            each.split(separator) if isinstance(each, str) else each or () for each in sets
        )
        return [(member,) for member in set(members)]


class Labelling:
    def __init__(self, given: Mapping[str, Any], files: Sequence[EventFile]) -> None:
        """`given` has the keys of `models.NAME` in the configuration, perhaps without `labels`."""
        self._given = dict(given)
        self._notes: list[str] = []
        self._take_columns(files)
        self._take_indicators(files)
        if self.is_declared:
            self.reading = validated_settings(self._given)
            _check_positive(files, self.reading)
            return
        basics = {key: given[key] for key in _READING_KEYS if key in given}
        self.reading = validated_settings(basics | {"labels": [_PLACEHOLDER]})
        if given.get("decision"):
            labels = self._labels_for_scores(files)
            self.reading = validated_settings(basics | {"labels": labels, "decision": given["decision"]})
            _check_positive(files, self.reading)

    @property
    def is_declared(self) -> bool:
        return "labels" in self._given

    def settle(self, inputs: Sequence[Spellings]) -> tuple[ModelSettings, list[str]]:
        """The settings, and notes on where their labels came from."""
        if self.is_declared:
            return self.reading, self._notes
        if any(_PLACEHOLDER in each.sides[1] or (_PLACEHOLDER,) in each.sides[1] for each in inputs):
            raise InputError(f"{inputs[0].source}: its scores name no labels; give --labels in their order")
        labels, notes = _infer(inputs, self.reading)
        return validated_settings(self._given | {"labels": labels}), notes

    def _take_columns(self, files: Sequence[EventFile]) -> None:
        """Where a side has a column for each label."""
        given, is_sets = self._given, self._given.get("multi_label")
        if files[0].options.scores:
            if len(files[0].options.scores) == 1 and not is_sets:
                raise ConfigError(
                    "--scores takes a column for each label; for one, use --prediction and --threshold"
                )
            given["decision"] = given.get("decision") or ({"threshold": 0.5} if is_sets else "argmax")
        for side, columns in _sides(files):
            if not isinstance(columns, tuple):
                continue
            flag = "--scores" if side == "prediction" and files[0].options.scores else f"--{side}"
            if "labels" not in given:
                if any(path.startswith(UNNAMED_COLUMN) for path in columns):
                    raise ConfigError(
                        f"the columns in {flag} have no names to take labels from; give --labels"
                    )
                names = list(map(column_name, columns))
                given["labels"] = names if _are_truths(names, files) else labels_of_columns(names)
                self._notes.append(f"The labels are taken from the names in {flag}; --labels declares them.")
            if len(given["labels"]) != len(columns):
                raise ConfigError(
                    f"{flag} names {counted(len(columns), 'column')} for "
                    f"{counted(len(given['labels']), 'label')}; give one for each"
                )

    def _take_indicators(self, files: Sequence[EventFile]) -> None:
        """Where a side's cells are lists of 0 and 1. One cell may be ambiguous, but a column is not."""
        given = self._given
        if not (given.get("multi_label") or given.get("decision")) or len(given.get("labels", "01")) != 2:
            return
        sides = ["truth"] if given.get("decision") else ["truth", "prediction"]
        paths = [(file, getattr(file.fields, side)) for file in files for side in sides]
        cells = (cell for file, path in paths if isinstance(path, str) for cell in file.mapping.sample(path))
        width = indicator_width(list(map(_as_list, cells)), given.get("separator", "|"))
        if given.get("indicators") is None:
            given["indicators"] = width is not None
        if width and "labels" not in given:
            given["labels"] = list(map(str, range(width)))
            self._notes.append("Lists of 0 and 1 mark labels that are numbered from 0; --labels names them.")

    def _labels_for_scores(self, files: Sequence[EventFile]) -> list[str]:
        """A bare vector can only be trusted to follow the labels 0, 1, 2 and so on."""
        files = [file for file in files if file.fields.truth] or files
        labels = _infer([_truths(file, self.reading) for file in files], self.reading).labels
        decision = self._given["decision"]
        if decision == "argmax" or self.reading.multi_label:
            is_numbered = list(map(loose_form, labels)) == [loose_form(str(i)) for i in range(len(labels))]
            return labels if is_numbered else [_PLACEHOLDER]
        found = listed(labels, quoted)
        if len(labels) != 2:
            raise InputError(
                f"{files[0].name}: a threshold decides between 2 labels, and the truths are {found}; "
                "give --labels, or --argmax for several classes"
            )
        if not decision.get("positive") and tuple(map(loose_form, labels)) not in _NEGATIVE_THEN_POSITIVE:
            raise InputError(f"{files[0].name}: the score could be for either of {found}; give --positive")
        return labels


def without_needless_decision(file: EventFile, settings: ModelSettings) -> ModelSettings:
    """A model that serves scores is often validated in a file that holds the labels decided from them."""
    if settings.decision is None or isinstance(file.fields.prediction, tuple):
        return settings
    plain = settings.model_copy(update={"decision": None})
    with closing(file.in_order(file.fields, {ANY_MODEL: plain})) as parts:
        first = next(parts, None)
    if first is None or first.rejects:
        return settings
    given = list(filter(has_truth, first.batch.prediction.compact().values))
    undeclared = "".join(map(str, filter(plain.matcher().undeclared, given)))
    return plain if given and not any(map(str.isdigit, undeclared)) else settings


def _truths(file: EventFile, reading: ModelSettings) -> Spellings:
    spellings = Spellings(file.name, reading)
    fields = file.fields.model_copy(update={"prediction": file.fields.truth})
    with closing(file.folded(fields, {ANY_MODEL: reading})) as parts:
        for decoded, _ in parts if fields.truth else ():
            spellings.observe(decoded.batch)
    if not any(map(has_truth, spellings.sides[0])):
        raise InputError(f"{file.name} has no truths to take the labels from; give --labels or --truth")
    return spellings


def _check_positive(files: Sequence[EventFile], settings: ModelSettings) -> None:
    """A column `p_ok` that is taken for the other class's score would turn every prediction round."""
    decision, labels = settings.decision, settings.label_set()
    if decision is None or decision.rule != "threshold" or settings.multi_label:
        return
    positive = labels.index(decision.positive) if decision.positive else 1
    for file in files:
        path = file.fields.prediction
        named = _SCORE_OF.fullmatch(column_name(path)) if isinstance(path, str) else None
        if named and labels.index(named[1] or named[2] or named[3]) == 1 - positive:
            raise InputError(
                f"{file.name}: {quoted(str(path))} looks like the score of "
                f"{quoted(labels.names[1 - positive])}, but the positive class is "
                f"{quoted(labels.names[positive])}; give --positive, or the other column"
            )


def _are_truths(names: Sequence[str], files: Sequence[EventFile]) -> bool:
    """Whether the first truths are spelled as these whole names, such as `class_1`, and not as `1`."""
    paths = [(file, file.fields.truth) for file in files if isinstance(file.fields.truth, str)]
    truths = {loose_form(str(cell)) for file, path in paths for cell in file.mapping.sample(path)}
    return not truths.isdisjoint(map(loose_form, names))


def _sides(files: Sequence[EventFile]) -> Iterator[tuple[str, object]]:
    yield from (("truth", file.fields.truth) for file in files)
    yield from (("prediction", file.fields.prediction) for file in files)


def _as_list(cell: Any) -> LabelValue:
    members = read_list(cell) if isinstance(cell, str) else None
    label = read_label(None, FLAGS, cell if members is None else members)
    return "" if isinstance(label, Fault) else label


def _infer(inputs: Sequence[Spellings], reading: ModelSettings) -> InferredLabels:
    """One set of labels for all the inputs."""
    try:
        values = (value for each in inputs for side in each.sides for value in side)
        for text in sorted(value for value in values if isinstance(value, str)):
            if _COLLECTION.fullmatch(text[:-1][:200] + text[-1:]):  # Shortened, to bound the search.
                raise InputError(
                    f"{quoted(text)} looks like a list; give --multi-label for a set of labels, --argmax for "
                    "scores, or if it is one class, --labels"
                )
        sides = [each.sides for each in inputs]
        return infer_labels(sides, multi_label=reading.multi_label, separator=reading.separator)
    except InputError as error:
        sources = " and ".join(dict.fromkeys(each.source for each in inputs))
        raise InputError(f"{sources}: {error}") from None
