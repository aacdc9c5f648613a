"""What `--html` writes: the page's views as single files, which fetch nothing."""

from collections import Counter
from collections.abc import Sequence
from math import inf
from typing import Any

from monitor.detector.alerts import Alert
from monitor.engine.snapshot import ModelSnapshot, Snapshot
from monitor.evaluation.comparison import Comparison
from monitor.evaluation.report import Report
from monitor.present.blindness import of_replay
from monitor.present.terminal import describe_cost
from monitor.present.web.alerts import LEVELS, IncidentSpan, incidents_of
from monitor.present.web.charts import Charts, RowFormat, TimeFormat
from monitor.present.web.model_view import ModelView, Selection, windows_of
from monitor.present.web.status import message_status, model_status
from monitor.present.web.tables import FEW_CLASSES, Badge, ClassRow, Confusions, ScoreSummary
from monitor.present.web.templating import render

MAX_ROWS = 5_000  # Of one table. Those of most concern come first.
MAX_INCIDENT_CHARTS = 100  # Of one model. A class after that has its incidents listed without a chart.

_FINDING_BADGES = {
    "below_floor": Badge("bad", "Under its floor"),
    "never_recognised": Badge("bad", "Never recognised"),
    "lost_in_segment": Badge("bad", "Lost in a segment"),
    "never_true": Badge("warn", "Never the truth"),
    "weak": Badge("warn", "Weak"),
    "thin_support": Badge("unknown", "Few examples"),
}


def report_html(report: Report) -> str:
    return render(
        "report.html",
        report=report,
        summary=ScoreSummary.of_report(report),
        whole=_report_table(report),
        groups=_report_table(report.groups) if report.groups else None,
        segments={value: ScoreSummary.of_report(segment) for value, segment in report.segments.items()},
        badges=_FINDING_BADGES,
        describe_cost=describe_cost,
    )


def _report_table(report: Report) -> dict[str, Any]:
    def concern(number: int) -> tuple[bool, float]:
        name = report.labels[number]
        interval = report.classes[name].recall_interval
        return name not in badges or badges[name].tone != "bad", interval[1] if interval else inf

    # Findings come most serious first, and that one names the class's state.
    badges = {
        name: _FINDING_BADGES[finding.kind]
        for finding in reversed(report.findings)
        if finding.kind in _FINDING_BADGES
        for name in finding.classes
    }
    numbers = list(range(len(report.labels)))
    if len(numbers) > FEW_CLASSES:
        numbers.sort(key=concern)
    confusions = _confusions(report)
    rows = [
        _row(report, confusions, number, badges.get(report.labels[number])) for number in numbers[:MAX_ROWS]
    ]
    return {"report": report, "rows": rows, "confusions": confusions}


def _confusions(report: Report) -> Confusions:
    assert report.cells  # Only a report that was read from JSON has none.
    return Confusions(*report.cells)


def _row(report: Report, confusions: Confusions, number: int, badge: Badge | None = None) -> ClassRow:
    name = report.labels[number]
    scores = report.classes[name]
    return ClassRow(
        number=number,
        name=name,
        badge=badge or (None if scores.support else Badge("unknown", "No examples")),
        support=scores.support,
        recall=scores.recall,
        interval=scores.recall_interval,
        precision=scores.precision,
        f1=scores.f1,
        baseline=None,
        min_recall=report.min_recall.get(name),
        taken_for=confusions.taken_for(confusions.numbers[name]),
        taken_from=confusions.taken_from(confusions.numbers[name]),
        more=dict(scores),
    )


def comparison_html(comparison: Comparison) -> str:
    return render(
        "comparison.html",
        comparison=comparison,
        whole=_comparison_table(comparison),
        groups=_comparison_table(comparison.groups) if comparison.groups else None,
        failed_segments={
            value: _comparison_table(comparison.segments[value]) for value in comparison.failed_segments
        },
        describe_cost=describe_cost,
    )


def _comparison_table(comparison: Comparison) -> dict[str, Any]:
    def concern(number: int) -> tuple[bool, bool, float]:
        change = comparison.classes[comparison.new.labels[number]]
        return (
            not change.has_failed,
            change.passed,
            change.recall.interval[1] if change.recall.interval else inf,
        )

    numbers = list(range(len(comparison.classes)))
    if len(numbers) > FEW_CLASSES:
        numbers.sort(key=concern)
    old, new = _confusions(comparison.old), _confusions(comparison.new)
    rows = [(_row(comparison.old, old, n), _row(comparison.new, new, n)) for n in numbers[:MAX_ROWS]]
    return {"comparison": comparison, "rows": rows, "old": old, "new": new}


def replay_html(
    snapshot: Snapshot,
    changes: Sequence[Alert],
    *,
    source: str,
    timed: bool = True,
    notes: Sequence[str] = (),
) -> str:
    """`snapshot` is the last of the replay, and `changes` are all that fired or resolved in it, dips too."""
    times = TimeFormat() if timed else RowFormat()
    # A dip that became an alert is told as that alert.
    incidents = [
        each for each in incidents_of(changes) if not (each.end and each.end.resolution == "escalated")
    ]
    return render(
        "replay.html",
        source=source,
        notes=notes,
        totals=Counter(each.alert.level for each in incidents),
        lasting=Counter(each.alert.level for each in incidents if each.end is None),
        models=[_replayed(model, incidents, snapshot, times) for model in snapshot.models],
        status=list(message_status(snapshot.health)),
        times=times,
        timed=timed,
        describe_position=snapshot.describe_position,
        now_ms=snapshot.now_ms,
        max_charts=MAX_INCIDENT_CHARTS,
    )


def _replayed(
    model: ModelSnapshot, incidents: Sequence[IncidentSpan], snapshot: Snapshot, times: TimeFormat
) -> dict[str, Any]:
    """Over the shortest window that misses nothing that a longer one holds."""
    selection = max(
        (Selection(model, name) for name in windows_of(model)),
        key=lambda each: each.scores.counts.cells.counts.sum(),
    )
    start_ms = min(model.counts.windows[selection.window].slots, default=snapshot.now_ms)
    blind = list(of_replay(model, snapshot, start_ms))
    view = ModelView(selection, is_blind=bool(blind))
    incidents = [each for each in incidents if each.alert.key.model == model.name]
    by_class: dict[str, list[IncidentSpan]] = {}
    for each in incidents:
        by_class.setdefault(each.alert.key.class_name, []).append(each)
    gravest_first = sorted(
        by_class,
        key=lambda name: min((LEVELS.index(i.alert.level), i.end is not None) for i in by_class[name]),
    )
    return {
        "view": view,
        "blind": blind,
        "charts": Charts(view, snapshot.now_ms, times, incidents),
        "incidents": [(view.row(view.labels.index(name)), by_class[name]) for name in gravest_first],
        "kept": {(each.alert.key, each.alert.rule, each.alert.fired_ms): each for each in model.incidents},
        "rows": list(map(view.row, view.order(view.default_sort)[:MAX_ROWS].tolist())),
        "status": list(model_status(model)),
    }
