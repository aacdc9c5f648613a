"""What `--html` writes: the page's views as single files, which fetch nothing."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import inf
from typing import Any

from monitor.detector.alerts import Alert
from monitor.engine.snapshot import ModelSnapshot, Snapshot
from monitor.evaluation.comparison import Comparison
from monitor.evaluation.report import Report
from monitor.evaluation.results import ClassScores
from monitor.present.blindness import of_replay
from monitor.present.reports import Badge, class_badges, worst_changes_first
from monitor.present.web.alerts import LEVELS, IncidentSpan, spans_of
from monitor.present.web.charts import Charts
from monitor.present.web.model_view import ModelView, Selection, windows_of
from monitor.present.web.status import message_status, model_status
from monitor.present.web.tables import FEW_CLASSES, ClassRow, Confusions, ScoreSummary
from monitor.present.web.templating import render
from monitor.present.web.times import RowFormat, TimeFormat

MAX_ROWS = 5_000  # Of one table. Those of most concern come first.
MAX_INCIDENT_CHARTS = 100  # Of one model. A class after that has its incidents listed without a chart.


def report_html(report: Report) -> str:
    return render(
        "report.html",
        report=report,
        summary=ScoreSummary.of_report(report),
        whole=_report_table(report),
        groups=_report_table(report.groups) if report.groups else None,
        segments={value: ScoreSummary.of_report(segment) for value, segment in report.segments.items()},
    )


def _report_table(report: Report) -> dict[str, Any]:
    def concern(name: str) -> tuple[bool, float]:
        interval = report.classes[name].recall_interval
        return name not in badges or badges[name].tone != "bad", interval[1] if interval else inf

    badges = class_badges(report)
    names = sorted(report.labels, key=concern) if len(report.labels) > FEW_CLASSES else report.labels
    confusions = _confusions(report)
    return {"report": report, "rows": _rows(report, confusions, names, badges), "confusions": confusions}


def _confusions(report: Report) -> Confusions:
    assert report.cells  # Only a report that was read from JSON has none.
    return Confusions(*report.cells)


def _rows(
    report: Report, confusions: Confusions, names: Sequence[str], badges: Mapping[str, Badge]
) -> list[ClassRow]:
    numbers = {name: number for number, name in enumerate(report.labels)}

    def row(name: str, scores: ClassScores) -> ClassRow:
        return ClassRow(
            number=numbers[name],
            name=name,
            badge=badges.get(name, None if scores.support else Badge("unknown", "No examples")),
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

    return [row(name, report.classes[name]) for name in names[:MAX_ROWS]]


def comparison_html(comparison: Comparison) -> str:
    return render(
        "comparison.html",
        comparison=comparison,
        whole=_comparison_table(comparison),
        groups=_comparison_table(comparison.groups) if comparison.groups else None,
        failed_segments={
            value: _comparison_table(comparison.segments[value]) for value in comparison.failed_segments
        },
    )


def _comparison_table(comparison: Comparison) -> dict[str, Any]:
    names = (
        worst_changes_first(comparison) if len(comparison.classes) > FEW_CLASSES else comparison.new.labels
    )
    old, new = _confusions(comparison.old), _confusions(comparison.new)
    rows = list(
        zip(_rows(comparison.old, old, names, {}), _rows(comparison.new, new, names, {}), strict=True)
    )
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
    incidents = [each for each in spans_of(changes) if not (each.end and each.end.resolution == "escalated")]
    return render(
        "replay.html",
        source=source,
        notes=notes,
        totals=Counter(each.alert.level for each in incidents),
        lasting=Counter(each.alert.level for each in incidents if each.end is None),
        models=[_replayed_model(model, incidents, snapshot, times) for model in snapshot.models],
        status=list(message_status(snapshot.health)),
        times=times,
        timed=timed,
        describe_position=snapshot.describe_position,
        now_ms=snapshot.now_ms,
        max_charts=MAX_INCIDENT_CHARTS,
    )


def _replayed_model(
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
    most_severe_first = sorted(
        by_class,
        key=lambda name: min((LEVELS.index(i.alert.level), i.end is not None) for i in by_class[name]),
    )
    return {
        "view": view,
        "blind": blind,
        "charts": Charts(view, snapshot.now_ms, times, incidents),
        "incidents": [(view.row(view.labels.index(name)), by_class[name]) for name in most_severe_first],
        "kept": {(each.alert.key, each.alert.rule, each.alert.fired_ms): each for each in model.incidents},
        "rows": list(map(view.row, view.order(view.default_sort)[:MAX_ROWS].tolist())),
        "status": list(model_status(model)),
    }
