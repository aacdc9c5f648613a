"""Reports and comparisons for the terminal. All of it passes through `Printer`, so that users' text is never
markup or a control code."""

from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from monitor.core.text import amount, counted, listed, printable
from monitor.evaluation.comparison import ClassChange, Comparison
from monitor.evaluation.report import Report
from monitor.evaluation.results import Averages, ClassScores
from monitor.present.reports import (
    OUTCOME_BADGES,
    STATUS_BADGES,
    caveats,
    class_badges,
    describe_cost,
    status_of,
    worst_changes_first,
)

MAX_CLASSES = 50  # With more, only `SHOWN_CLASSES` are printed unless all are asked for.
SHOWN_CLASSES = 20
_LONGEST_NAME = 60
_PIPE_WIDTH = 10_000  # So that a line stays one line for grep.
_ABSENT = {"exclude": "are left out", "zero": "count as 0", "one": "count as 1"}
_COLOURS = {"bad": "red", "warn": "yellow", "unknown": "yellow", "good": "green", "plain": ""}  # By tone.


class Printer:
    def __init__(self, *, stderr: bool = False) -> None:
        self._console = Console(stderr=stderr)
        if not self._console.is_terminal:
            self._console.width = _PIPE_WIDTH

    def line(self, text: str = "", style: str = "") -> None:
        self._console.print(Text(printable(text), style))

    def section(self, title: str, sentences: Iterable[str], style: str = "") -> None:
        """Nothing at all, if there are no sentences."""
        if sentences := list(sentences):
            self.line()
            self.line(title, "bold")
            for sentence in sentences:
                self.line(f"  {sentence}", style)

    def table(
        self, headers: Sequence[str], *parts: Iterable[tuple[Sequence[str], str]], names: int = 1
    ) -> None:
        """Each part is rows of cells and a style. The first `names` columns are text, the rest figures."""
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index, header in enumerate(headers):
            if index < names:
                table.add_column(Text(printable(header)), overflow="fold", max_width=_LONGEST_NAME)
            else:
                table.add_column(Text(header), justify="right", overflow="fold")
        for part in parts:
            table.add_section()
            for cells, style in part:
                table.add_row(*(Text(printable(cell)) for cell in cells), style=style)
        self.line()
        self._console.print(table)


def score(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def change(value: float | None) -> str:
    return "-" if value is None else f"{value:+.3f}"


def print_report(report: Report, *, all_classes: bool = False) -> None:
    out = Printer()
    out.line(describe_input(report), "bold")
    _print_classes(out, report, "class", all_classes)
    out.line()
    out.line("   ".join(_headlines(report)))
    _print_confusions(out, report)
    if report.groups:
        _print_classes(out, report.groups, "group", all_classes)
    _print_segments(out, report, all_classes)
    out.section("Worth a look", (finding.text for finding in report.findings))
    out.section("Definitions", [*definitions(report), *report.notes], "dim")


def describe_input(report: Report) -> str:
    events = f", {counted(report.events, 'event')} scored" if report.events != report.rows else ""
    return f"{report.source}: {counted(report.rows, 'row')}{events}, {counted(len(report.labels), 'class')}"


def definitions(report: Report) -> Iterator[str]:
    excluded = f": {listed(report.macro.excluded)}" if report.macro.excluded else ""
    yield (
        f"Macro scores average {counted(report.macro.classes, 'class')}. "
        f"Classes with no truth and no prediction {_ABSENT[report.absent]}{excluded}."
    )
    yield from caveats(report)
    for name, members in report.group_members.items():
        yield f"Group {name} is {listed(members, most=20)}."
    if costs := report.costs:
        stated = listed([describe_cost(*each) for each in costs.items()], most=20)
        yield f"Costs: {stated}; other errors cost 1."
    yield f"Decision rule: {report.decision_rule}. Label fingerprint: {report.label_fingerprint}."


def _print_classes(out: Printer, report: Report, noun: str, all_classes: bool) -> None:
    def scores(of: ClassScores | Averages) -> list[str]:
        return [score(of.f1), *([score(of.f_beta)] if report.beta else [])]

    def row(name: str, of: ClassScores) -> list[str]:
        interval = "{:.2f}-{:.2f}".format(*of.recall_interval) if of.recall_interval else "-"
        counts = map(amount, (of.support, of.fn, of.fp))
        return [name, score(of.precision), score(of.recall), interval, *scores(of), *counts]

    def average(name: str, of: Averages) -> list[str]:
        return [name, score(of.precision), score(of.recall), "", *scores(of)]

    styles = {name: _COLOURS[tone] for name, (tone, _) in class_badges(report).items() if tone != "unknown"}
    names = report.labels
    is_cut = len(names) > MAX_CLASSES and not all_classes
    if is_cut:
        names = _weakest_first(report)[:SHOWN_CLASSES]
    beta = [f"F{report.beta:g}"] if report.beta else []
    out.table(
        [noun, "precision", "recall", "95% range", "F1", *beta, "support", "FN", "FP"],
        [(row(name, report.classes[name]), styles.get(name, "")) for name in names],
        [(average(name, getattr(report, name)), "bold") for name in ("macro", "micro", "weighted")],
    )
    if is_cut:
        out.line(
            f"These are the {len(names)} lowest by F1 of {len(report.labels):,}; --all prints all.", "dim"
        )


def _weakest_first(report: Report) -> list[str]:
    present = {name: (each.f1, -each.support) for name, each in report.classes.items() if each.f1 is not None}
    return sorted(present, key=present.__getitem__)


def _headlines(report: Report) -> Iterator[str]:
    if report.task == "multi_label":
        yield f"exact match {score(report.exact_match)}"
        yield f"samples F1 {score(report.samples_f1)}"
    else:
        yield f"accuracy {score(report.accuracy)}"
    if report.costs:
        yield f"cost per event {score(report.cost_per_event)}"


def _print_confusions(out: Printer, report: Report) -> None:
    def share(truth: str, count: float) -> str:
        return f"{count / report.classes[truth].support:.1%}" if truth in report.classes else ""

    if report.largest_confusions:
        out.table(
            ["truth", "predicted as", "events", "of the class"],
            [
                ([each.truth, each.prediction, amount(each.count), share(each.truth, each.count)], "")
                for each in report.largest_confusions
            ],
            names=2,
        )


def _print_segments(out: Printer, report: Report, all_classes: bool) -> None:
    def row(value: str, of: Report) -> list[str]:
        lowest = "-" if (name := of.weakest) is None else f"{name} {score(of.classes[name].recall)}"
        scores = map(score, (of.accuracy, of.macro.f1, of.weighted.f1))
        return [value, f"{of.events:,}", *scores, str(of.macro.classes), lowest]

    if report.by is None:
        return
    out.table(
        [report.by, "events", "accuracy", "macro F1", "weighted F1", "classes", "lowest recall"],
        [(row(value, each), "") for value, each in report.segments.items()],
    )
    if not all_classes:
        out.line("--all prints the classes of each.", "dim")
    for value, each in report.segments.items() if all_classes else ():
        out.line()
        out.line(f"{report.by} = {value}", "bold")
        _print_classes(out, each, "class", all_classes)


def print_comparison(comparison: Comparison, *, all_classes: bool = False) -> None:
    out, old, new = Printer(), comparison.old, comparison.new
    out.line(f"old  {describe_input(old)}", "bold")
    out.line(f"new  {describe_input(new)}", "bold")
    _print_changes(out, comparison, "class", all_classes)
    if comparison.groups:
        _print_changes(out, comparison.groups, "group", all_classes)
    for value in comparison.failed_segments[: None if all_classes else SHOWN_CLASSES]:
        out.line()
        out.line(f"{new.by} = {value}, tested at {comparison.segments[value].tested_at:.3g}", "bold")
        _print_changes(out, comparison.segments[value], "class", all_classes)
    headlines = {
        "exact match" if new.task == "multi_label" else "accuracy": comparison.accuracy,
        "macro F1": comparison.macro_f1,
        "micro F1": comparison.micro_f1,
        "weighted F1": comparison.weighted_f1,
        **({"cost per event": comparison.cost_per_event} if new.costs else {}),
    }
    out.table(
        ["", "old", "new", "change"],
        [([name, score(of.old), score(of.new), change(of.change)], "") for name, of in headlines.items()],
    )
    test = (
        f"Changes in recall and precision are tested at {comparison.tested_at:g}, corrected for their number."
    )
    out.section("Definitions", [test, *definitions(new), *dict.fromkeys([*old.notes, *new.notes])], "dim")
    out.section("Not judged", comparison.notes)
    out.line()
    tone, word = OUTCOME_BADGES[comparison.outcome]
    out.line(f"{word.upper()}: {comparison.verdict}", f"bold {_COLOURS[tone]}")


def _print_changes(out: Printer, comparison: Comparison, noun: str, all_classes: bool) -> None:
    classes = comparison.classes
    is_cut = len(classes) > MAX_CLASSES and not all_classes
    names = worst_changes_first(comparison)[:SHOWN_CLASSES] if is_cut else list(classes)
    rows = [_change_row(name, classes[name]) for name in names]
    out.table([noun, "status", "recall", "change, 95%", "precision", "support"], rows, names=2)
    if is_cut:
        out.line(f"These are the {len(names)} worst changes of {len(classes):,}; --all prints all.", "dim")


def _change_row(name: str, of: ClassChange) -> tuple[list[str], str]:
    cells = [
        name,
        status_of(of),
        f"{score(of.recall.old)} → {score(of.recall.new)}",
        "{:+.2f} {:+.2f}".format(*of.recall.interval) if of.recall.interval else "-",
        f"{score(of.precision.old)} → {score(of.precision.new)}",
        f"{of.old_support:,} → {of.new_support:,}",
    ]
    return cells, _COLOURS[STATUS_BADGES[status_of(of)].tone]
