"""What the terminal and the pages both say of a report or a comparison. Each of them only lays it out."""

from collections.abc import Iterator, Mapping
from math import inf
from typing import NamedTuple

from monitor.core.text import amount
from monitor.evaluation.comparison import ClassChange, Comparison
from monitor.evaluation.report import Report


class Badge(NamedTuple):
    """`tone` is `bad`, `warn`, `good`, `plain` or `unknown`. On a page, each has a shape and a colour."""

    tone: str
    text: str


FINDING_BADGES = {
    "recall_unknown": Badge("warn", "Cannot be known"),
    "below_floor": Badge("bad", "Under its floor"),
    "never_recognised": Badge("bad", "Never recognised"),
    "lost_in_segment": Badge("bad", "Lost in a segment"),
    "never_true": Badge("warn", "Never the truth"),
    "weak": Badge("warn", "Weak"),
    "thin_support": Badge("unknown", "Few examples"),
}
OUTCOME_BADGES = {
    "pass": Badge("good", "Passed"),
    "fail": Badge("bad", "Failed"),
    "undecided": Badge("unknown", "Undecided"),
}
STATUS_BADGES = {
    "worse": Badge("bad", "Worse"),
    "under floor": Badge("bad", "Under its floor"),
    "undecided": Badge("unknown", "Undecided"),
    "better": Badge("good", "Better"),
    "unchanged": Badge("plain", "No change shown"),
    "untested": Badge("unknown", "Not compared"),
}


def class_badges(report: Report) -> dict[str, Badge]:
    """Of each class that has a finding, for the most serious one."""
    findings = (each for each in reversed(report.findings) if each.kind in FINDING_BADGES)
    return {name: FINDING_BADGES[finding.kind] for finding in findings for name in finding.classes}


def status_of(change: ClassChange) -> str:
    """A key of `STATUS_BADGES`."""
    if change.is_below_floor and change.status != "worse":
        return "under floor"
    return "undecided" if change.is_undecided else change.status


def worst_changes_first(comparison: Comparison) -> list[str]:
    """The classes that fail, then the undecided, and then those whose recall has most surely fallen."""

    def rank(name: str) -> tuple[bool, bool, float]:
        change = comparison.classes[name]
        interval = change.recall.interval
        return not change.has_failed, change.passed, interval[1] if interval else inf

    return sorted(comparison.classes, key=rank)


def caveats(report: Report) -> Iterator[str]:
    if report.is_estimated:
        yield "Scores are estimated from partial truth. The counts are as they were seen."
    if report.total_weight is not None:
        total = amount(report.total_weight)
        yield f"Counts are sums of sample weights, {total} in all; ranges allow for that."


def describe_cost(name: str, cost: float | Mapping[str, float]) -> str:
    if isinstance(cost, Mapping):
        return ", ".join(f"{each:g} for {name} taken as {predicted}" for predicted, each in cost.items())
    return f"{cost:g} for a missed {name}"
