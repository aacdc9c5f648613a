"""Labels from the spellings that occur, for when none are declared.

Spellings that differ only in spacing, width or Unicode composition, or as `True` and `true` do, are one
class. So are `1` and `1.0`, unless some label has a real fraction. Other near spellings are one class unless
the data tells them apart: `C` and `c`, or `07` and `7`, by sharing a column, and `Cardigan` and `cardigan` by
both being truths and both being predictions.

Columns that could be scored as labels only by mistake, such as scores, are refused. Declared labels settle
each doubt.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import chain
from typing import NamedTuple

from monitor.core.batch import LabelValue
from monitor.core.errors import FLAGS, InputError, OptionNames
from monitor.core.labels import MAX_LABELS, MAX_NAME_LENGTH, RESERVED_NAMES, is_number, loose_form
from monitor.core.text import counted, listed, quoted

_Texts = Collection[str]  # The spellings in one column, without blanks.

_FEW_CLASSES = 10
_NARROWED = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # Full-width letters and digits.
_USUAL_SEPARATORS = "|,;"
_PUNCTUATION = re.compile(r"""[\s\0_.,;:!?'"`*()\[\]。,、]|(?<=\w)-(?=\w)""")
_NULL_WORDS = {"nan", "na", "n/a", "#n/a", "<na>", "null", "none"}


class InferredLabels(NamedTuple):
    labels: list[str]  # Numbers by value, then text. As declared labels, they match every spelling given.
    notes: list[str]


def infer_labels(
    tables: Sequence[tuple[Iterable[LabelValue], Iterable[LabelValue]]],
    *,
    multi_label: bool = False,
    separator: str = "|",
    options: OptionNames = FLAGS,
) -> InferredLabels:
    """Each table is the distinct truths and the distinct predictions of one input.

    >>> infer_labels([(["1", "2", "10"], ["1.0", "2.0", None])]).labels
    ['1', '2', '10']
    """
    pairs = [[_texts(values, separator if multi_label else None) for values in table] for table in tables]
    columns = [pair[side] for side in (0, 1) for pair in pairs]  # Truths first, as they name the classes.
    form_of = {text: loose_form(text) for text in dict.fromkeys(chain(*columns))}
    spelling = dict(zip(form_of.values(), form_of, strict=True))  # One for each form.
    numbers = sorted(filter(is_number, spelling), key=Decimal)
    forms = numbers + sorted(spelling.keys() - numbers)
    fractions = {form for form in numbers if ("." in form or "-" in form) and not float(form).is_integer()}
    for truths, predictions in pairs:
        _refuse_unsplit_sets(truths, predictions, separator, multi_label, options)
        _refuse_if_not_labels(truths, predictions, form_of, fractions, options)

    several = _several_spellings(form_of, columns) if len(form_of) > len(spelling) else {}
    spelling |= {form: texts[0] for form, texts in several.items()}
    apart = _forms_kept_apart(several, columns, has_fractions=bool(fractions))
    labels = []
    for form in forms:
        if form not in several:
            labels.append(spelling[form].strip())
        else:
            labels += sorted(several[form]) if form in apart else [_name(form, several[form])]
    _check(labels, options)

    def together(form: str) -> str:
        return " = ".join(map(quoted, several[form][:4]))

    def separately(form: str) -> str:
        return " / ".join(map(quoted, several[form][:4]))

    notes = [f"{counted(len(labels), 'label')} inferred from the data; {options.labels} declares them."]
    if merged := [form for form in forms if form in several and form not in apart]:
        notes.append(f"Spellings taken as one class: {listed(merged, together)}.")
    if apart:
        notes.append(
            f"Spellings kept as separate classes: {listed(sorted(apart), separately)}. "
            f"To merge them, give {options.labels} with one spelling of each."
        )
    if alike := describe_look_alikes([spelling[form] for form in forms]):
        notes.append(f"{alike} If they are one, mend the data, or give {options.labels} and `aliases`.")
    if null_words := [spelling[form] for form in sorted(_NULL_WORDS & spelling.keys())]:
        notes.append(f"Counted as a class, not as a missing value: {listed(null_words, quoted)}.")
    return InferredLabels(labels, notes)


def _texts(values: Iterable[LabelValue], separator: str | None) -> _Texts:
    texts: list[str] = []
    for value in values:
        if isinstance(value, str):
            texts += value.split(separator) if separator else (value,)
        elif value is not None:
            texts += value
    return dict.fromkeys(filter(str.strip, texts))


def _several_spellings(form_of: Mapping[str, str], columns: Sequence[_Texts]) -> dict[str, list[str]]:
    """The forms that are spelled in more than one way, each with the spelling of most columns first."""

    def rank(text: str) -> tuple[int, int, str]:
        is_in = [text in column for column in columns]
        return -sum(is_in), is_in.index(True), text

    spellings = defaultdict(list)
    for text, form in form_of.items():
        spellings[form].append(text)
    return {form: sorted(texts, key=rank) for form, texts in spellings.items() if len(texts) > 1}


def _forms_kept_apart(
    several: Mapping[str, Sequence[str]], columns: Sequence[_Texts], *, has_fractions: bool
) -> set[str]:
    def tidy(text: str, form: str) -> str:
        if form in ("true", "false"):
            return form
        text = unicodedata.normalize("NFC", text.translate(_NARROWED)).strip()
        return re.sub(r"\.0*$", "", text) if is_number(form) and not has_fractions else text

    def differ(form: str, texts: Iterable[str]) -> bool:
        return len({tidy(text, form) for text in texts}) > 1

    def is_told_apart(form: str) -> bool:
        holds_both = [differ(form, filter(column.__contains__, several[form])) for column in columns]
        sides = any(holds_both[: len(columns) // 2]), any(holds_both[len(columns) // 2 :])
        return any(sides) if is_number(form) or len(form) == 1 else all(sides)

    doubtful = [form for form, texts in several.items() if differ(form, texts)]
    # Numbers and words are judged apart: `C` beside `c` says nothing about `07` and `7`.
    told_apart = {is_number(form) for form in doubtful if is_told_apart(form)}
    return {form for form in doubtful if is_number(form) in told_apart}


def _name(form: str, texts: Sequence[str]) -> str:
    """The truth's spelling, except that `1` wins over the `1.0` of a column that has been through floats."""
    name = texts[0].strip()
    whole = name.partition(".")[0]
    if whole != name and is_number(form) and whole in map(str.strip, texts) and loose_form(whole) == form:
        return whole
    return name


def _check(labels: Sequence[str], options: OptionNames) -> None:
    if not labels:
        raise InputError("there are no labels to score: every truth and every prediction is blank")
    if len(labels) > MAX_LABELS:
        raise InputError(
            f"there are {len(labels):,} different values, and a model has at most {MAX_LABELS:,} labels; "
            "is one of the columns an id or free text?"
        )
    reserved = set(RESERVED_NAMES.values())
    for label in labels:
        if len(label) > MAX_NAME_LENGTH or label in reserved:
            raise InputError(
                f"{quoted(label)} cannot be a label: it is reserved, or over {MAX_NAME_LENGTH:,} characters; "
                f"give {options.labels}, and {options.count_undeclared} to count it as undeclared"
            )


def _refuse_if_not_labels(
    truths: _Texts, predictions: _Texts, form_of: Mapping[str, str], fractions: set[str], options: OptionNames
) -> None:
    true_forms, predicted_forms = (set(map(form_of.__getitem__, side)) for side in (truths, predictions))
    if side := _continuous_side(true_forms, predicted_forms, fractions):
        column, fix = truths, "are the columns swapped?"
        if side == "predictions":
            column, fix = (
                predictions,
                f"give the predicted labels, or {options.decision} to turn scores into labels",
            )
        examples = listed(sorted(text for text in column if form_of[text] in fractions)[:3], quoted)
        raise InputError(
            f"the {side} look like continuous scores ({examples}), not labels; {fix} "
            f"(if they are labels, declare them with {options.labels})"
        )
    if truths and predictions and true_forms.isdisjoint(predicted_forms):
        raise InputError(
            f"the truths ({listed(sorted(truths), quoted)}) and the predictions "
            f"({listed(sorted(predictions), quoted)}) share no label; are these the right columns, and do "
            f"both use the same names? If every prediction really is wrong, give {options.labels}"
        )


def _refuse_unsplit_sets(
    truths: _Texts, predictions: _Texts, separator: str, multi_label: bool, options: OptionNames
) -> None:
    """A value is taken for a set if one of its parts occurs alone, and the others occur elsewhere too."""
    all_text = "".join(chain(truths, predictions))
    for each in filter(all_text.__contains__, dict.fromkeys([separator, *_USUAL_SEPARATORS])):
        texts = sorted(truths) + sorted(predictions)
        forms = set(map(loose_form, texts))
        sets = {text: set(map(loose_form, text.split(each))) for text in texts if each in text}
        uses = Counter(part for parts in sets.values() for part in parts)
        for text, parts in sets.items():
            if parts & forms and all(part in forms or uses[part] > 1 for part in parts):
                fixes = [options.multi_label] * (not multi_label)
                fixes += [options.separator.format(each)] * (each != separator)
                raise InputError(
                    f"{quoted(text)} looks like a set of labels; give {' '.join(fixes)}, "
                    f"or if it is one class, {options.labels}"
                )


def describe_look_alikes(labels: Sequence[str]) -> str | None:
    """Labels that may be slips of the pen for one another. Signs, as in `A+` and `C#`, are meant."""
    groups = defaultdict(list)
    for label in labels:
        if not (label.isdigit() or is_number(label)) and (bare := _PUNCTUATION.sub("", label.casefold())):
            groups[bare].append(label)
    alike = [" / ".join(map(quoted, group)) for group in groups.values() if len(group) > 1]
    return (
        f"These are scored as separate classes, though they look alike: {listed(alike)}." if alike else None
    )


def _continuous_side(truths: set[str], predictions: set[str], fractions: set[str]) -> str | None:
    """Fractions can be labels, as in star ratings. Then both columns have them, and mostly the same ones."""
    true_fractions, predicted_fractions = fractions & truths, fractions & predictions
    if predicted_fractions and not true_fractions and all(map(is_number, predictions)):
        return "predictions"
    if len(predicted_fractions - truths) > max(_FEW_CLASSES, len(predictions) / 2):
        return "predictions"
    return "truths" if len(true_fractions) > _FEW_CLASSES and not predicted_fractions else None
