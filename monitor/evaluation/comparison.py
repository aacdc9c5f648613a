"""The release gate: did any class get worse by more than chance, or fall under its floor?

Recall and precision are tested for every class. Precision alone makes a class worse only if its F1 fell too,
since giving up some precision for more recall is a choice and not a regression.

The outcome is `fail` if a class is worse or under its floor. Otherwise it is `undecided` if the new side
lacks a class that the old one has or that has a floor, or if a class is not shown to be within the margin.
Otherwise it is `pass`.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from monitor.core.columns import Floats
from monitor.core.errors import InputError, did_you_mean
from monitor.core.scores import ratio
from monitor.core.text import counted, listed
from monitor.evaluation.report import Report
from monitor.evaluation.results import FrozenModel, Interval, Score
from monitor.evaluation.significance import change_interval, fisher_p, holm

DEFAULT_ALPHA = 0.05


class ScoreChange(FrozenModel):
    old: float | None
    new: float | None
    change: float | None  # New less old.

    @staticmethod
    def between(old: float | None, new: float | None) -> "ScoreChange":
        return ScoreChange(old=old, new=new, change=None if old is None or new is None else new - old)


class RatioChange(ScoreChange):
    """A change in recall or precision, with how sure it is."""

    interval: Interval | None  # Of `change`, for this class alone.
    p_value: Score  # Two-sided, and corrected for all the tests of the comparison.


# `unchanged` means that no change was shown; `untested`, that one side has no examples of the class.
Status = Literal["worse", "better", "unchanged", "untested"]


class ClassChange(FrozenModel):
    status: Status
    old_support: int
    new_support: int
    recall: RatioChange
    precision: RatioChange
    f1: ScoreChange
    min_recall: float | None
    is_below_floor: bool
    is_undecided: bool  # It has not failed, but has too few examples to pass.

    @property
    def passed(self) -> bool:
        return not (self.has_failed or self.is_undecided)

    @property
    def has_failed(self) -> bool:
        return self.status == "worse" or self.is_below_floor


class Comparison(FrozenModel):
    outcome: Literal["pass", "fail", "undecided"]
    passed: bool
    verdict: str  # A few sentences, which hold users' names as they are.
    failed: list[str]  # Classes that are worse or under their floor, by their fall in recall.
    undecided: list[str]
    worse: list[str]
    below_floor: list[str]
    better: list[str]
    notes: list[str]  # What the comparison could not judge.

    alpha: float
    tested_at: float  # The part of `alpha` for these classes. Segments have the rest.
    tolerance: float
    margin: float | None

    accuracy: ScoreChange
    macro_f1: ScoreChange
    micro_f1: ScoreChange
    weighted_f1: ScoreChange
    cost_per_event: ScoreChange
    classes: dict[str, ClassChange]

    # When both reports are split by one column. The lists and changes above are those of the whole.
    segments: "dict[str, Comparison]" = {}
    failed_segments: list[str] = []

    groups: "Comparison | None" = None  # Of the class groups. It is shown, and is no part of the outcome.

    old: Report
    new: Report

    def __repr_args__(self) -> list[tuple[str, object]]:
        return [("outcome", self.outcome), ("verdict", self.verdict)]


class _Criteria(NamedTuple):
    alpha: float
    tolerance: float
    floors: Mapping[str, float] = {}
    margin: float | None = None
    allow_absent: bool = True


def compare_reports(
    old: Report,
    new: Report,
    *,
    min_recall: float | Mapping[str, float] | None = None,
    alpha: float = DEFAULT_ALPHA,
    tolerance: float = 0.0,
    margin: float | None = None,
    allow_absent: bool = False,
) -> Comparison:
    """Between two samples of one model, the chance that any class is called worse or better is under `alpha`.

    The floors are by default those of the new report. A change no larger than `tolerance` counts as none.
    With a `margin`, a pass also needs each recall to be shown to have fallen by less than that.
    `allow_absent` lets a class that has no floor be absent from the new report.
    """
    _check(old, new, alpha, tolerance)
    if margin is not None and not 0 < margin < 1:
        raise InputError(f"margin is {margin}; give a fall in recall between 0 and 1, such as 0.1")
    criteria = _Criteria(alpha, tolerance, _floors(new, min_recall), margin, allow_absent)
    values = [value for value in new.segments if all(_has_events(side, value) for side in (old, new))]
    if not values:
        return _compare(old, new, criteria)

    # Half of alpha is for the whole. A segment may be small, so it is only tested for a significant fall.
    whole = _compare(old, new, criteria._replace(alpha=alpha / 2))
    of_segments = _Criteria(alpha / 2 / len(values), tolerance)
    segments = {value: _compare(old.segments[value], new.segments[value], of_segments) for value in values}
    failed = {value: segment.failed for value, segment in segments.items() if not segment.passed}
    one_sided = [value for value in old.segments | new.segments if value not in segments]
    return whole.model_copy(
        update={
            "outcome": "fail" if failed else whole.outcome,
            "passed": whole.passed and not failed,
            "verdict": _with_segments(whole.verdict, not whole.failed, str(new.by), failed),
            "notes": [*whole.notes, *_segment_caveats(str(new.by), one_sided)],
            "alpha": alpha,
            "segments": segments,
            "failed_segments": list(failed),
        }
    )


def _has_events(report: Report, segment: str) -> bool:
    return segment in report.segments and report.segments[segment].events > 0


def _compare(old: Report, new: Report, criteria: _Criteria) -> Comparison:
    alpha, tolerance, floors, margin, allow_absent = criteria
    recalls, precisions = _ratio_changes(old, new)
    classes = {}
    for label, recall, precision in zip(new.labels, recalls, precisions, strict=True):
        before, after = old.classes[label], new.classes[label]
        f1 = ScoreChange.between(before.f1, after.f1)
        status = _status(recall, precision, f1, alpha, tolerance)
        is_below_floor = after.recall is not None and after.recall < floors.get(label, 0)
        is_needed = label in floors or (before.support > 0 and not allow_absent)
        is_unchecked = is_needed and after.recall is None
        if margin is not None and before.support:
            is_unchecked |= recall.interval is None or recall.interval[0] <= -margin
        classes[label] = ClassChange(
            status=status,
            old_support=int(before.support),
            new_support=int(after.support),
            recall=recall,
            precision=precision,
            f1=f1,
            min_recall=floors.get(label),
            is_below_floor=is_below_floor,
            is_undecided=is_unchecked and status != "worse" and not is_below_floor,
        )
    by_fall = dict(sorted(classes.items(), key=lambda item: item[1].recall.change or 0))
    failed = [label for label, change in by_fall.items() if change.has_failed]
    undecided = [label for label, change in by_fall.items() if change.is_undecided]
    return Comparison(
        outcome="fail" if failed else "undecided" if undecided else "pass",
        passed=not (failed or undecided),
        verdict=_summary(old, new, by_fall, alpha, margin),
        undecided=undecided,
        failed=failed,
        worse=[label for label in failed if classes[label].status == "worse"],
        below_floor=[label for label in failed if classes[label].is_below_floor],
        better=[label for label in reversed(by_fall) if classes[label].status == "better"],
        notes=list(_caveats(by_fall)),
        alpha=alpha,
        tested_at=alpha,
        tolerance=tolerance,
        margin=margin,
        groups=_compare_groups(old, new, alpha, tolerance),
        accuracy=ScoreChange.between(old.accuracy, new.accuracy),
        macro_f1=ScoreChange.between(old.macro.f1, new.macro.f1),
        micro_f1=ScoreChange.between(old.micro.f1, new.micro.f1),
        weighted_f1=ScoreChange.between(old.weighted.f1, new.weighted.f1),
        cost_per_event=ScoreChange.between(old.cost_per_event, new.cost_per_event),
        classes=classes,
        old=old,
        new=new,
    )


def _compare_groups(old: Report, new: Report, alpha: float, tolerance: float) -> Comparison | None:
    """A class in no group is left out. Tested a second time, it could get a second answer."""

    def named_groups(report: Report) -> Report:
        classes = {name: report.classes[name] for name in new.group_members if name in report.classes}
        return report.model_copy(update={"labels": list(classes), "classes": classes})

    if not (old.groups and new.groups and any(new.group_members.values())):
        return None
    return _compare(named_groups(old.groups), named_groups(new.groups), _Criteria(alpha, tolerance))


def _check(old: Report, new: Report, alpha: float, tolerance: float) -> None:
    if not 0 < alpha < 1:
        raise InputError(f"alpha is {alpha}; give a chance between 0 and 1, such as {DEFAULT_ALPHA}")
    if not 0 <= tolerance < 1:
        raise InputError(f"tolerance is {tolerance}; give a change in recall from 0 to under 1, such as 0.01")
    for name in ("labels", "task", "absent", "costs", "by", "group_members"):
        if getattr(old, name) != getattr(new, name):
            raise InputError(f"the two reports differ in `{name}`; make both with the same settings")
    for side, report in (("old", old), ("new", new)):
        if report.total_weight is not None:
            raise InputError(f"the {side} report has sample weights, and the tests need counts of events")
        if report.is_estimated:
            raise InputError(
                f"the scores of {report.source or f'the {side} report'} are estimated from partial truth "
                "(`sampled` or `fields.correct`), and the tests need a truth for each event"
            )
        if not report.events:
            raise InputError(f"{report.source or f'the {side} report'} has no event with a truth to compare")


def _floors(report: Report, min_recall: float | Mapping[str, float] | None) -> Mapping[str, float]:
    if min_recall is None:
        return report.min_recall
    floors = min_recall if isinstance(min_recall, Mapping) else dict.fromkeys(report.labels, min_recall)
    for name, floor in floors.items():
        if name not in report.classes:
            raise InputError(
                f'min_recall names "{name}", which is not a label{did_you_mean(name, report.labels)}'
            )
        if not 0 < floor <= 1:
            raise InputError(f"min_recall is {floor}; give a recall above 0 and at most 1")
    return floors


def _ratio_changes(old: Report, new: Report) -> tuple[list[RatioChange], list[RatioChange]]:
    """Those of recall and those of precision, corrected as one family of tests."""
    sides = (*_hits_and_totals(old), *_hits_and_totals(new))
    before, after = ratio(*sides[:2]), ratio(*sides[2:])
    table = np.stack(
        [before, after, after - before, holm(fisher_p(*sides)), *change_interval(*sides)], axis=1
    )
    changes = [
        RatioChange(
            old=was, new=now, change=change, p_value=p, interval=None if p is None else (lower, upper)
        )
        for was, now, change, p, lower, upper in np.where(np.isnan(table), None, table).tolist()  # type: ignore[call-overload]
    ]
    return changes[: len(new.labels)], changes[len(new.labels) :]


def _hits_and_totals(report: Report) -> tuple[Floats, Floats]:
    tp, fp, fn = np.array([(each.tp, each.fp, each.fn) for each in report.classes.values()], np.float64).T
    return np.concatenate([tp, tp]), np.concatenate([tp + fn, tp + fp])


def _status(
    recall: RatioChange, precision: RatioChange, f1: ScoreChange, alpha: float, tolerance: float
) -> Status:
    def shown(score: RatioChange) -> float:
        is_shown = score.p_value is not None and score.p_value <= alpha and abs(score.change or 0) > tolerance
        return (score.change or 0) if is_shown else 0

    if recall.change is None:
        return "untested"
    change = shown(precision) if shown(precision) * (f1.change or 0) > 0 else 0
    if shown(recall) < 0 or change < 0:
        return "worse"
    return "better" if shown(recall) > 0 or change > 0 else "unchanged"


def _summary(
    old: Report, new: Report, classes: Mapping[str, ClassChange], alpha: float, margin: float | None
) -> str:
    def fall(name: str) -> str:
        recall, precision = classes[name].recall, classes[name].precision
        by_recall = (recall.change or 0) < 0 and (recall.p_value or 0) <= alpha
        score, change = ("recall", recall) if by_recall else ("precision", precision)
        return f"{name} ({score} {change.old:.3f} to {change.new:.3f})"

    def shortfall(name: str) -> str:
        return f"{name} (recall {classes[name].recall.new:.3f} < {classes[name].min_recall:g})"

    def lack(name: str) -> str:
        change = classes[name]
        if change.min_recall and not change.new_support:
            return f"{name} (no examples to check its floor of {change.min_recall:g})"
        if not change.new_support:
            return f"{name} ({counted(change.old_support, 'example')} before, and none now)"
        return f"{name} ({counted(change.new_support, 'example')}; not shown to be within {margin:g})"

    undecided = [name for name, change in classes.items() if change.is_undecided]
    worse = [name for name, change in classes.items() if change.status == "worse"]
    lost = [name for name in worse if classes[name].recall.new == 0]
    weaker = [name for name in worse if classes[name].recall.new != 0]
    below = [name for name, change in classes.items() if change.is_below_floor]
    faults = [
        f"{listed(names, describe)} {singular if len(names) == 1 else plural}"
        for names, describe, singular, plural in (
            (lost, fall, "was lost", "were lost"),
            (weaker, fall, "is significantly worse", "are significantly worse"),
            (below, shortfall, "is under its floor", "are under their floors"),
        )
        if names
    ]
    sentences = [f"Accuracy {_moved(old.accuracy, new.accuracy)}"]
    if faults:
        improved = (new.accuracy or 0) > (old.accuracy or 0)
        sentences[0] += f", {'but' if improved else 'and'} {'; '.join(faults)}"
    else:
        has_floors = any(change.min_recall for change in classes.values()) and not undecided
        sentences.insert(0, f"No class is significantly worse{' or under its floor' if has_floors else ''}")
    if undecided:
        sentences.insert(
            len(sentences) if faults else 0, f"More examples are needed of {listed(undecided, lack)}"
        )
    sentences.append(f"Macro F1 {_moved(old.macro.f1, new.macro.f1)}")
    if new.costs:
        sentences.append(f"Cost per event {_moved(old.cost_per_event, new.cost_per_event)}")
    return ". ".join(sentences) + "."


def _caveats(classes: Mapping[str, ClassChange]) -> Iterator[str]:
    def examples(name: str) -> str:
        change = classes[name]
        return f"{name} (from {change.recall.old:.2f}, on {counted(change.new_support, 'example')})"

    unsure = [
        name
        for name, change in classes.items()
        if change.status != "worse" and change.recall.old and change.recall.new == 0
    ]
    if unsure:
        yield f"Recall fell to 0, on too few examples to rule out chance: {listed(unsure, examples)}."
    untested = [name for name, change in classes.items() if change.status == "untested"]
    if untested:
        yield f"Not compared, for want of examples on one side or both: {listed(untested)}."


def _with_segments(of_whole: str, whole_passed: bool, by: str, failed: Mapping[str, Sequence[str]]) -> str:
    """`failed` has the classes that are worse in each segment."""
    if not failed:
        return of_whole
    where = listed(list(failed), lambda value: f"{value} ({listed(failed[value])})")
    fault = f"Classes are significantly worse where {by} is {where}."
    return f"{fault} Over all events: {of_whole}" if whole_passed else f"{of_whole} {fault}"


def _segment_caveats(by: str, one_sided: Sequence[str]) -> Iterator[str]:
    if one_sided:
        yield f"Not compared, for want of events on one side: {by} {listed(one_sided)}."


def _moved(old: float | None, new: float | None) -> str:
    if old is None or new is None:
        return "is undefined"
    if f"{old:.3f}" == f"{new:.3f}":
        return f"stayed at {new:.3f}"
    return f"{'rose' if new > old else 'fell'} from {old:.3f} to {new:.3f}"
