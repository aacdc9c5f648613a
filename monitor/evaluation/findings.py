"""What a careful reader of the scores would point out, most serious first."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches

import numpy as np

from monitor.core.columns import Bools, Coded, Floats, Ints
from monitor.core.completeness import Completeness, Coverage
from monitor.core.counts import Counts
from monitor.core.labels import loose_form
from monitor.core.matching import Undeclared
from monitor.core.model_settings import ModelSettings
from monitor.core.scores import Scores
from monitor.core.text import amount, counted, listed, quoted
from monitor.evaluation.results import ClassScores, Finding, FindingKind

WEAK_SCORE = 0.5
THIN_SUPPORT = 30  # Under this, the interval of a middling recall is wider than a third of the scale.
MACRO_GAP = 0.1
_SEGMENT_ALPHA = 0.01  # Of missing every example in a segment, at the recall that the class has overall.

_MAX_ALIAS_LENGTH = 99  # Longer examples may have been cut short, and would then match nothing.
_MAX_SPELLCHECKED = 2_000  # Labels. Comparing spellings is slow.
_NEGATION = re.compile(r" (no|not|non|never|neither|cannot|unlikely|\w+n t|un\w+) |[不非]")


def coverage_findings(scores: Scores, settings: ModelSettings) -> Iterator[Finding]:
    """Recalls that events without a truth leave open, with the range that each may be in."""
    counts = scores.counts
    if scores.recall_lacks_labels.any():
        cause = "too many events have no truth, or only the feedback that they were wrong"
    elif counts.predictions > counts.events and not (settings.multi_label or settings.sampled):
        labelled, predicted = (
            np.append(each, 0.0)[None] for each in (counts.tp + counts.fp, counts.predicted)
        )
        coverage = Coverage.of(labelled, predicted)
        if settings.default_truth is not None or not coverage.is_thin.any():
            return
        scores = settings.scores(counts, Completeness(uneven=coverage))
        cause = (
            "some predicted classes get far fewer truths than others; set the model's `default_truth` or "
            "`sampled`, if either holds"
        )
    else:
        return
    ends = zip(counts.labels, *scores.recall_interval, scores.recall_lacks_labels, strict=True)
    if ranges := {
        name: f"{lower:.2f} to {upper:.2f} for {name}" for name, lower, upper, lacks in ends if lacks
    }:
        text = f"Recall cannot be known, and may be {listed(list(ranges.values()))}: {cause}."
        yield Finding(kind="recall_unknown", text=text, classes=list(ranges))


def class_findings(scores: Scores, counts: Counts, floors: Mapping[str, float]) -> Iterator[Finding]:
    """`counts` are of events, even where the scores are weighted."""
    recall, precision = scores.recall, scores.precision

    def finding(
        kind: FindingKind, holds: Bools, order: Floats | Ints, lead: str, detail: Callable[[int], str]
    ) -> Iterator[Finding]:
        if holds.any():
            chosen = holds.nonzero()[0]
            chosen = chosen[order[chosen].argsort(kind="stable")]
            names = Coded(chosen, counts.labels).to_list()
            described = listed(names, lambda name: f"{name} ({detail(chosen[names.index(name)])})")
            yield Finding(kind=kind, text=f"{lead}: {described}.", classes=names)

    if floors:
        floor = np.array([floors.get(label, 0.0) for label in counts.labels])
        yield from finding(
            "below_floor",
            recall < floor,
            recall,
            "Recall under its floor",
            lambda i: f"{recall[i]:.3f} < {floor[i]:g}",
        )
    yield from finding(
        "never_recognised",
        recall == 0,
        -counts.support,
        "Never recognised",
        lambda i: f"0 of {counts.support[i]:,}",
    )
    yield from finding(
        "weak",
        (recall > 0) & (np.minimum(recall, precision) < WEAK_SCORE),
        scores.f1,
        f"Recall or precision under {WEAK_SCORE}",
        lambda i: f"recall {recall[i]:.2f}, precision {precision[i]:.2f}",
    )
    yield from finding(
        "never_true",
        (counts.support == 0) & (counts.fp > 0),
        -counts.fp,
        "Predicted but never a truth, so each adds 0 to the macro scores",
        lambda i: f"{counts.fp[i]:,} predicted",
    )
    if scores.micro.f1 - scores.macro.f1 >= MACRO_GAP:
        padded = scores.absent == "zero" and scores.is_absent.any()
        cause = "absent classes count as 0" if padded else "the common classes hide weaker rare ones"
        yield Finding(
            kind="macro_below_micro",
            text=f"Macro F1 ({scores.macro.f1:.3f}) is far below micro F1 ({scores.micro.f1:.3f}): {cause}.",
        )
    yield from finding(
        "thin_support",
        (counts.support > 0) & (counts.support < THIN_SUPPORT),
        counts.support,
        f"Under {THIN_SUPPORT} examples, so the scores are rough",
        lambda i: str(counts.support[i]),
    )


def segment_findings(
    by: str, whole: Scores, segments: Mapping[str, Mapping[str, ClassScores]]
) -> Iterator[Finding]:
    """Classes that are never recognised in one segment, by more than chance, though they are elsewhere."""
    lost = [
        (-each.support, name, value)
        for value, classes in segments.items()
        for (name, each), recall in zip(classes.items(), whole.recall.tolist(), strict=True)
        if each.recall == 0 and (1 - recall) ** each.support < _SEGMENT_ALPHA
    ]
    if lost:
        lost.sort()
        places = [f"{name} where {by} is {value} (0 of {amount(-support)})" for support, name, value in lost]
        names = list(dict.fromkeys(name for _, name, _ in lost))
        yield Finding(
            kind="lost_in_segment", text=f"Never recognised in a segment: {listed(places)}.", classes=names
        )


def event_findings(
    undeclared: Mapping[str, Undeclared],
    null_predictions: int = 0,
    unlabelled: int = 0,
    labels: Sequence[str] = (),
) -> Iterator[Finding]:
    """What was odd about the events themselves. `undeclared` has the keys `truth` and `prediction`."""
    sides: dict[str, FindingKind] = {"truth": "undeclared_truth", "prediction": "undeclared_prediction"}
    for side, kind in sides.items():
        if undeclared[side].events:
            yield Finding(kind=kind, text=describe_undeclared(side, undeclared[side], labels))
    remarks: list[tuple[FindingKind, int, str]] = [
        ("null_prediction", null_predictions, "a blank prediction, which counts as a miss"),
        ("unlabelled", unlabelled, "no truth, and so no part in any score"),
    ]
    for kind, events, what in remarks:
        if events:
            yield Finding(kind=kind, text=f"{counted(events, 'event')} had {what}.")


def describe_undeclared(
    side: str, seen: Undeclared, labels: Sequence[str] = (), among: int | None = None
) -> str:
    """The sentence that reports, logs, the page and `check` all use.

    >>> describe_undeclared("truth", Undeclared(3, ("frauds",)), ["ok", "fraud"])
    '3 events had an undeclared truth, such as "frauds"; did you mean "fraud"?'
    """
    events = (
        counted(seen.events, "event") if among is None else f"{seen.events:,} of {counted(among, 'event')}"
    )
    examples = f", such as {listed(seen.examples, quoted)}" if seen.examples else ""
    meant = next(iter(suggest_aliases(seen.examples[:1], labels)), None)
    return f"{events} had an undeclared {side}{examples}" + (
        f"; did you mean {quoted(meant)}?" if meant else "."
    )


def suggest_aliases(undeclared: Iterable[str], labels: Sequence[str]) -> dict[str, list[str]]:
    """A model's `aliases`, for the values that name one label and no other, or misspell one.

    >>> suggest_aliases(["FRAUD!", "It is fraud.", "not fraud", "ok or fraud", "frad"], ["ok", "fraud"])
    {'fraud': ['FRAUD!', 'It is fraud.', 'frad']}
    """
    texts = [text for text in undeclared if len(text) <= _MAX_ALIAS_LENGTH]
    by_words = {_words(label): label for label in labels} if texts else {}
    aliases: dict[str, list[str]] = {}
    for text in texts:
        words = _words(text)
        named = [each for each in by_words if each.strip() and each in words]
        named = [each for each in named if not any(each in other != each for other in named)]
        if not named and len(by_words) <= _MAX_SPELLCHECKED and not any(map(str.isdigit, words)):
            # A prefix, as in "irrelevant", changes the meaning.
            named = get_close_matches(words, [each for each in by_words if each[1] == words[1]], 2, 0.9)
        if len(named) == 1 and _is_negated(words) == _is_negated(named[0]):
            aliases.setdefault(by_words[named[0]], []).append(text)
    return aliases


def _words(text: str) -> str:
    """With a space at both ends, so that `in` finds only whole words. Signs tell `C++` from `C`."""
    words = re.findall(r"-?\d+(?:\.\d+)?|[^\W_]+[+#]*", loose_form(text))
    return f" {' '.join(words)} "


def _is_negated(words: str) -> bool:
    return _NEGATION.search(words) is not None
