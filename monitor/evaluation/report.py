"""From counts to a report: every score, with the definitions that make it repeatable."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import frexp
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import PrivateAttr

from monitor.core.batch import Batch
from monitor.core.columns import Bools, Coded, Floats, Ints, Rows, distinct_rows
from monitor.core.completeness import Completeness, ReweightedScores
from monitor.core.counts import Counts, count_outcomes, per_class
from monitor.core.labels import NOTHING, UNDECLARED, fingerprint
from monitor.core.matching import Undeclared, UnmatchedLabels
from monitor.core.model_settings import ModelSettings
from monitor.core.outcomes import Outcomes
from monitor.core.scores import AbsentPolicy, Average, Scores, ratio, wilson_interval
from monitor.evaluation.findings import class_findings, coverage_findings, event_findings, segment_findings
from monitor.evaluation.results import (
    Averages,
    ClassScores,
    Confusion,
    ConfusionMatrix,
    Finding,
    FindingKind,
    FrozenModel,
    MacroAverages,
    Score,
    UndeclaredValues,
)

LARGEST_CONFUSIONS = 10
MAX_MATRIX_CLASSES = 40
MAX_SEGMENTS = 1_000
MAX_SAMPLE_WEIGHT = 1e30
_FIXED_POINT_BITS = 46  # Of all weights together. The rest of 63 leave room for sums over 100,000 labels.


@dataclass(frozen=True)
class _Matrix:
    """Left out of comparisons, so that a report equals its copy read from JSON."""

    cells: tuple[Counts, float] | None = field(default=None, compare=False)


class Report(FrozenModel):
    source: str | None  # The name of the input.
    rows: int  # Of the input. A row may stand for several events.
    events: int  # Those with a truth, which are the ones scored.
    unlabelled: int
    total_weight: float | None = None  # Of `events`, if they have sample weights.
    is_estimated: bool = False  # The scores allow for truths that are missing, so they are not plain ratios.

    labels: list[str]
    label_fingerprint: str
    task: str  # `single_label` or `multi_label`.
    absent: AbsentPolicy
    decision_rule: str
    beta: float | None
    costs: dict[str, float | dict[str, float]]
    min_recall: dict[str, float]

    accuracy: Score  # For label sets, the share of exact matches.
    macro: MacroAverages
    micro: Averages
    weighted: Averages
    samples_f1: Score  # This and `exact_match` are for label sets only.
    exact_match: Score
    cost_per_event: Score  # Only when costs are set.
    classes: dict[str, ClassScores]

    largest_confusions: list[Confusion]
    confusion: ConfusionMatrix | None  # Label sets have none.
    undeclared: dict[str, UndeclaredValues]  # For `truth` and for `prediction`.
    null_predictions: int
    findings: list[Finding]
    notes: list[str]  # How the input was read.

    groups: "Report | None"  # The same events over class groups, when there are any.
    group_members: dict[str, list[str]] = {}
    by: str | None  # The column that `segments` splits by.
    segments: "dict[str, Report]"

    _matrix: _Matrix = PrivateAttr(_Matrix())

    @property
    def cells(self) -> tuple[Counts, float] | None:
        """The whole confusion matrix, and the weight of one count. A report read from JSON has none."""
        return self._matrix.cells

    @property
    def weakest(self) -> str | None:
        """The class with the lowest recall."""
        recalls = {name: each.recall for name, each in self.classes.items() if each.recall is not None}
        return min(recalls, key=recalls.__getitem__, default=None)

    def __repr_args__(self) -> list[tuple[str, object]]:
        """The headlines, since a notebook shows the value of every cell."""
        shown = {"events": self.events, "accuracy": self.accuracy, "macro": self.macro}
        return [*shown.items(), ("findings", [finding.text for finding in self.findings])]


class WeightedBatch(NamedTuple):
    """Events, with the sum of the sample weights of each row's events, and of their squares."""

    batch: Batch
    sums: Floats
    squares: Floats

    def folded(self) -> "WeightedBatch":
        fixed = [_in_fixed_point(self.batch, amounts) for amounts in (self.sums, self.squares)]
        sums, squares = (each.folded().weight.astype(np.float64) * unit for each, unit in fixed)
        return WeightedBatch(self.batch.folded(), sums, squares)

    @staticmethod
    def concatenate(parts: Iterable["WeightedBatch"]) -> "WeightedBatch":
        batches, sums, squares = zip(*parts, strict=True)
        return WeightedBatch(Batch.concatenate(batches), np.concatenate(sums), np.concatenate(squares))


class _WeightedCounts(NamedTuple):
    """Counts are whole numbers, so weights are counted in a tiny `unit`, which cancels in every score."""

    sums: Counts
    unit: float
    squares: Ints  # By class: a row for what is predicted as it, and a row for what truly is it.
    square_unit: float

    def effective_sizes(self, counts: Counts) -> Floats:
        """Kish's, behind each precision and each recall: so many events of equal weight would say as much."""
        sums, events = (np.array([each.tp + each.fp, each.support]) for each in (self.sums, counts))
        sizes: Floats = np.fmin(ratio((sums * self.unit) ** 2, self.squares * self.square_unit), events)
        return sizes

    def rolled_up(self, groups: Mapping[str, Sequence[str]]) -> "_WeightedCounts":
        sums = self.sums.rolled_up(groups)
        index = {name: index for index, name in enumerate(sums.labels)}
        index |= {label: index[group] for group, members in groups.items() for label in members}
        places = np.array([index[label] for label in self.sums.labels])
        squares = [per_class(places, row, len(sums.labels)) for row in self.squares]
        return self._replace(sums=sums, squares=np.array(squares))


def _margins(outcomes: Outcomes, classes: int) -> Ints:
    weight = outcomes.weight * outcomes.is_scored
    return np.array([per_class(side, weight, classes) for side in (outcomes.prediction, outcomes.truth)])


def _in_fixed_point(batch: Batch, amounts: Floats) -> tuple[Batch, float]:
    unit = 2.0 ** (frexp(np.abs(amounts).sum())[1] - _FIXED_POINT_BITS)
    return replace(batch, weight=np.rint(amounts / unit).astype(np.int64)), unit


def build_report(
    counts: Counts,
    settings: ModelSettings,
    *,
    source: str | None = None,
    rows: int | None = None,
    notes: Iterable[str] = (),
    undeclared: Mapping[str, Undeclared] | None = None,
    by: str | None = None,
    segments: Mapping[str, Report] | None = None,
    weights: _WeightedCounts | None = None,
    scores: Scores | None = None,
) -> Report:
    """Without `undeclared` there are no examples of such values, and for label sets no count of them.

    `scores` are those of a caller that knows more than the counts do, such as how late labels are.
    """
    shown, unit = (weights.sums, weights.unit) if weights else (counts, 1)
    # Sample weights stand in place of those that `sampled` would work out.
    scores = scores or settings.scores(shown, Completeness() if weights else None)
    has_beta, is_sets = settings.beta is not None, counts.multi_label
    floors = settings.per_class(settings.min_recall)
    unlabelled = max(counts.predictions - counts.events, 0)
    undeclared = undeclared or _undeclared_in(counts)
    segments = dict(segments or {})
    _, prediction, events = counts.confusion()
    null_predictions = 0 if is_sets else int(events @ (prediction == NOTHING))
    findings = [
        *coverage_findings(scores, settings),
        *class_findings(scores, counts, floors),
        *segment_findings(str(by), scores, {value: each.classes for value, each in segments.items()}),
        *event_findings(undeclared, null_predictions, unlabelled, counts.labels),
    ]
    report = Report(
        source=source,
        rows=counts.events + unlabelled if rows is None else rows,
        events=counts.events,
        unlabelled=unlabelled,
        total_weight=_rounded(shown.events * unit) if weights else None,
        is_estimated=isinstance(scores, ReweightedScores),
        labels=list(counts.labels),
        label_fingerprint=fingerprint(counts.labels),
        task=settings.task,
        absent=settings.absent,
        decision_rule=settings.decision_rule,
        beta=settings.beta,
        costs=settings.costs,
        min_recall=floors,
        accuracy=scores.accuracy,
        macro=MacroAverages(
            **_averages(scores.macro, has_beta), classes=scores.macro_classes, excluded=scores.excluded
        ),
        micro=Averages(**_averages(scores.micro, has_beta)),
        weighted=Averages(**_averages(scores.weighted, has_beta)),
        samples_f1=scores.samples_f1 if is_sets else None,
        exact_match=scores.accuracy if is_sets else None,
        cost_per_event=scores.cost_per_event(settings.costs) if settings.costs else None,
        classes=_classes(scores, has_beta, counts, weights),
        largest_confusions=[
            Confusion(truth=truth, prediction=predicted, count=_rounded(count * unit))
            for truth, predicted, count in shown.largest_errors(LARGEST_CONFUSIONS)
        ],
        confusion=None if is_sets else confusion_matrix(shown, unit),
        undeclared={
            side: UndeclaredValues(events=seen.events, examples=list(seen.examples))
            for side, seen in undeclared.items()
        },
        null_predictions=null_predictions,
        findings=sorted(findings, key=lambda finding: get_args(FindingKind).index(finding.kind)),
        notes=list(notes),
        groups=_of_groups(counts, scores, settings, weights) if settings.groups else None,
        group_members=settings.groups,
        by=by,
        segments=segments,
    )
    report._matrix = _Matrix((shown, unit))
    return report


def report_of_events(
    events: Batch | WeightedBatch,
    settings: ModelSettings,
    *,
    source: str | None = None,
    rows: int | None = None,
    notes: Iterable[str] = (),
    by: str | None = None,
) -> Report:
    """`by` names one of the segment columns. Each of its values gets a report, the largest first."""
    matcher = settings.matcher()
    batch = events if isinstance(events, Batch) else events.batch

    def report(chosen: Rows, **details: Any) -> Report:
        part, unmatched = batch[chosen], UnmatchedLabels(matcher)
        sides = matcher.side(part.truth), matcher.side(part.prediction)
        unmatched.observe(part, *sides)

        def count(batch: Batch) -> Counts:
            return count_outcomes(matcher.paired(batch, *sides), settings.labels, settings.multi_label)

        weights = None
        if isinstance(events, WeightedBatch):
            (sums, unit), (squares, square_unit) = (
                _in_fixed_point(part, each[chosen]) for each in events[1:]
            )
            margins = _margins(matcher.paired(squares, *sides), len(settings.labels))
            weights = _WeightedCounts(count(sums), unit, margins, square_unit)
        return build_report(
            count(part), settings, undeclared=unmatched.undeclared, weights=weights, **details
        )

    parts = [
        (value, report(chosen)) for value, chosen in (batch.segments[by].groups() if by is not None else ())
    ]
    segments = dict(sorted(parts, key=lambda part: (-part[1].events, part[0])))
    return report(slice(None), source=source, rows=rows, notes=notes, by=by, segments=segments)


def _undeclared_in(counts: Counts) -> dict[str, Undeclared]:
    truth, prediction, events = counts.confusion()
    sides = {"truth": truth, "prediction": prediction}
    return {name: Undeclared(int(events[side == UNDECLARED].sum())) for name, side in sides.items()}


def _of_groups(
    counts: Counts, scores: Scores, settings: ModelSettings, weights: _WeightedCounts | None
) -> Report:
    groups = settings.groups
    counts = counts.rolled_up(groups)
    weights = weights and weights.rolled_up(groups)
    of_groups = {"labels": counts.labels, "groups": {}, "costs": {}, "min_recall": {}, "aliases": {}}
    return build_report(
        counts, settings.model_copy(update=of_groups), weights=weights, scores=scores.rolled_up(groups)
    )


def _averages(average: Average, has_beta: bool) -> dict[str, float | None]:
    f_beta = average.f_beta if has_beta else None
    return {"precision": average.precision, "recall": average.recall, "f1": average.f1, "f_beta": f_beta}


def _classes(
    scores: Scores, has_beta: bool, counts: Counts, weights: _WeightedCounts | None
) -> dict[str, ClassScores]:
    """Classes with equal figures share one object, since a long tail has few different figures."""
    amounts = np.array([scores.counts.tp, scores.counts.fp, scores.counts.fn, scores.counts.support])
    ratios = np.array([scores.precision, scores.recall, scores.f1, scores.f_beta])
    if weights:
        sizes = weights.effective_sizes(counts)
        ends = np.stack(wilson_interval(ratios[:2] * sizes, sizes), axis=1)
    else:
        ends = np.array([scores.precision_interval, scores.recall_interval])
    figures = np.concatenate([ratios, *ends])
    codes, distinct = distinct_rows(np.concatenate([amounts, figures.view(np.int64)]).T)
    rows = zip(
        *_amounts(amounts[:, distinct], weights.unit if weights else 1).tolist(),
        *_with_none_for_nan(figures[:, distinct]).tolist(),
        strict=True,
    )
    shared = [
        ClassScores(
            tp=tp,
            fp=fp,
            fn=fn,
            support=support,
            precision=precision,
            recall=recall,
            f1=f1,
            f_beta=f_beta if has_beta else None,
            precision_interval=None if p_lower is None else (p_lower, p_upper),
            recall_interval=None if r_lower is None else (r_lower, r_upper),
        )
        for tp, fp, fn, support, precision, recall, f1, f_beta, p_lower, p_upper, r_lower, r_upper in rows
    ]
    return dict(zip(counts.labels, Coded(codes, shared).to_list(), strict=True))


def _with_none_for_nan(figures: Floats) -> NDArray[np.object_]:
    objects = figures.astype(object)
    objects[np.isnan(figures)] = None
    return objects


def _amounts(counts: Ints, unit: float) -> NDArray[Any]:
    """Counts of events as they are, and counts of a unit of weight as weights."""
    if isinstance(unit, int):
        return counts
    weights = Coded.of((counts * unit).ravel().tolist())
    return weights.lookup(_rounded, np.float64).reshape(counts.shape)


def _rounded(amount: float) -> float:
    """Without the noise that fixed point leaves in the last digits of a weight."""
    return amount if isinstance(amount, int) else float(f"{amount:.10g}")


def confusion_matrix(counts: Counts, unit: float = 1) -> ConfusionMatrix:
    """Whole if it is small, and otherwise of the most confused classes."""
    truth, prediction, events = counts.confusion()
    classes = len(counts.labels)
    is_complete = classes <= MAX_MATRIX_CLASSES
    shown = range(classes) if is_complete else _most_confused(counts)
    rows, columns = (sorted({*shown, *side[side >= classes].tolist()}) for side in (truth, prediction))
    (row, in_rows), (column, in_columns) = _places(rows, truth), _places(columns, prediction)
    inside = in_rows & in_columns
    matrix = np.zeros((len(rows), len(columns)), type(unit))
    matrix[row[inside], column[inside]] = _amounts(events[inside], unit)
    return ConfusionMatrix(
        truths=list(map(counts.name, rows)),
        predictions=list(map(counts.name, columns)),
        counts=matrix.tolist(),
        is_complete=is_complete,
    )


def _places(axis: list[int], indices: Ints) -> tuple[Ints, Bools]:
    """Where each index is on a sorted axis, and whether it is on it at all."""
    sorted_axis = np.array(axis)
    places = np.minimum(sorted_axis.searchsorted(indices), len(axis) - 1)
    return places, sorted_axis[places] == indices


def _most_confused(counts: Counts) -> list[int]:
    """Both sides of the largest errors; if those are too few, the commonest classes too."""
    errors = counts.largest_error_cells(MAX_MATRIX_CLASSES**2)
    confused = np.column_stack([errors.truth, errors.prediction]).ravel()
    commonest = np.argsort(-counts.support, kind="stable")[:MAX_MATRIX_CLASSES]
    candidates = confused[confused < len(counts.labels)].tolist() + commonest.tolist()
    return list(dict.fromkeys(candidates))[:MAX_MATRIX_CLASSES]
