"""The three Grafana dashboards: fleet (every model), model (one in depth) and health (the monitor itself).

Scores are drawn for each version. Only counts are ever added across versions, and replicas never are.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from grafana_foundation_sdk.builders import dashboard, stat, table, timeseries
from grafana_foundation_sdk.builders.dashboard import AnnotationQuery, Dashboard, Row
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import VisibilityMode

from generate import panels
from generate.panels import DATASOURCE, GREY, RATIO, TableColumn, graph, properties, rows, tiles
from generate.queries import CHOSEN, firing, max_by, of_all_versions, of_class, of_version, select
from monitor.core.health import Result
from monitor.core.window import RECENT_WINDOW
from monitor.detector.alerts import ALL_VERSIONS
from monitor.present.metrics import series
from monitor.present.metrics.series import Metric

_TAG = "recall-monitor"


def _dashboard(name: str, about: str) -> Dashboard:
    others = dashboard.DashboardLink("recall-monitor").type(model.DashboardLinkType.DASHBOARDS).tags([_TAG])
    return (
        Dashboard(f"recall-monitor: {name}")
        .uid(f"recall-monitor-{name}")
        .description(f"{about} Written by `python -m generate`.")
        .tags([_TAG])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.keep_time(True).include_vars(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(any_of("namespace", str(series.SOURCE_UP)))
        .with_variable(any_of("job", str(series.SOURCE_UP)))
    )


def _with_rows(builder: Dashboard, sections: Mapping[str, Iterable[Any]]) -> Dashboard:
    for title, row in sections.items():
        builder.with_row(Row(title))
        for panel in row:
            builder.with_panel(panel)
    return builder


def one_of(label: str, selector: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(DATASOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
    )


def any_of(label: str, selector: str) -> dashboard.QueryVariable:
    """All is a wildcard, so it matches a series without the label, and stays short at 1,000 classes."""
    everything = model.VariableOption(selected=True, text="All", value="$__all")
    return one_of(label, selector).multi(True).include_all(True).all_value(".*").current(everything)


def window_variable(*variables: str) -> dashboard.QueryVariable:
    hour = model.VariableOption(selected=True, text="1h", value="1h")  # Without it, Grafana takes the first.
    return one_of("window", select(series.LABELLED_EVENTS, *variables)).current(hour)


def dashboard_json(builder: Dashboard) -> str:
    document = json.loads(JSONEncoder().encode(builder.build()))
    for each in (*document["links"], *document.get("annotations", {}).get("list", ())):
        # The SDK sets `inControlsMenu`, which some Grafana 12 builds show nowhere.
        each.pop("placement", None)
    for number, panel in enumerate(document["panels"], 1):
        panel["id"] = number
    return json.dumps(document | {"id": None}, indent=2, sort_keys=True, ensure_ascii=False) + "\n"


_TO_MODEL = (
    "/d/recall-monitor-model?var-model=${__value.raw:percentencode}&${__url_time_range}"
    "&${datasource:queryparam}&${namespace:queryparam}&${job:queryparam}&${window:queryparam}"
)


# The fleet dashboard.


def fleet_dashboard() -> Dashboard:
    return (
        _dashboard("fleet", "Every model, its worst class, its alerts, and whether the monitor can see it.")
        .with_variable(window_variable())
        .with_panel(panels.source_tiles().height(6))
        .with_panel(panels.alert_tiles().height(6))
        .with_panel(_linked(panels.alert_rows()).height(7))
        .with_panel(_linked(_models()).height(14))
    )


def _models() -> table.Panel:
    def by_version(metric: Metric) -> str:
        return max_by("model, version", select(metric, "window"))

    def by_class(metric: Metric) -> str:
        return max_by("model, version, class", select(metric, "window"))

    worst = f"bottomk by (model, version) (1, {by_class(series.RECALL_UPPER)})"
    recall = TableColumn("Its recall", f"({by_class(series.RECALL)} and {worst}) or NaN * {worst}", RATIO)
    return rows(
        "Models",
        "The worst class has the lowest upper bound on recall, which one unlucky example does not give.",
        {"model": "Model", "version": "Version", "class": "Worst class"},
        [
            recall,
            TableColumn("Its examples", f"{by_class(series.SUPPORT)} and {worst}"),
            TableColumn("Macro F1", by_version(series.MACRO_F1), RATIO),
            TableColumn("Micro F1", by_version(series.MICRO_F1), RATIO),
            TableColumn("Classes averaged", by_version(series.MACRO_CLASSES)),
            TableColumn("Labelled", by_version(series.LABELLED_EVENTS)),
            TableColumn("Predictions", by_version(series.PREDICTED_EVENTS)),
        ],
        sort_by=recall,
    )


def _linked(panel: table.Panel) -> table.Panel:
    return panel.override_by_name("Model", properties({"links": [{"title": "Open", "url": _TO_MODEL}]}))


# The model dashboard.


def model_dashboard() -> Dashboard:
    built = (
        _dashboard("model", "One model: its averages, classes, confusions, versions and segments.")
        .with_variable(one_of("model", select(series.DEFINITION)))
        .with_variable(any_of("version", select(series.LABELLED_EVENTS, "model")))
        .with_variable(window_variable("model"))
        .with_variable(any_of("class", select(series.CLASS_ORDER, "model")))
        .annotation(_deploys())
        .annotation(_alerts("Alerts", "critical", "red"))
        .annotation(_alerts("Tickets", "warning", "orange"))
        .with_panel(panels.source_tiles("model").height(3))
        .with_panel(panels.alert_tiles("model").height(3))
        .with_panel(panels.alert_rows("model"))
    )
    sections: dict[str, Iterable[Any]] = {
        "Over time": _graphs(),
        "Classes": [_classes().height(12), _matrix().span(15), _confusions().span(9)],
        "Versions and segments": [
            _versions().height(6),
            _segments().span(10),
            _segment_classes().span(14),
        ],
    }
    return _with_rows(built, sections)


def _deploys() -> AnnotationQuery:
    events = select(series.PREDICTED_EVENTS, "model")
    before = f"max_over_time({events}[1h] offset $__interval)"
    expr = f"({max_by('version', events)} > 0 unless {max_by('version', before)} > 0) and on () {before}"
    return _annotation("Deploys", expr, "blue").title_format("New version").tag_keys("version")


def _alerts(name: str, severity: str, colour: str) -> AnnotationQuery:
    alerts = select(series.ALERT, "model", "class", severity=severity)
    expr = max_by("alert, version, class", f"max_over_time({alerts}[$__interval])")
    return _annotation(name, f"{expr} == 1", colour).title_format("{{alert}}").tag_keys("class,version")


def _annotation(name: str, expr: str, colour: str) -> AnnotationQuery:
    """Users' names go in the tags, which Grafana shows as plain text."""
    return AnnotationQuery().name(name).datasource(panels.DATASOURCE).icon_color(colour).expr(expr).step("1m")


_SHOWN = 10
_LINE = "{{class}} {{version}}"
_WEAKEST = f"At most {_SHOWN} of the chosen classes: those with an alert, then the weakest."


def _at_end(metric: Metric) -> str:
    """The last value in the time range. Ranking by it picks the same lines at every step of a graph."""
    return max_by("version, class", f"last_over_time({select(metric, *CHOSEN, 'class')}[$__range] @ end())")


def _weakness() -> str:
    """Lowest for a class with an alert, then by upper bound on recall, and without truths, by share."""
    upper = _at_end(series.RECALL_UPPER)
    alerts = f"max_over_time({select(series.ALERT, 'model')}[$__range] @ end()) == 1"
    return f"({upper} - 1 and on (class) {alerts}) or {upper} or 3 - {_at_end(series.SHARE)}"


def _graphs() -> list[timeseries.Panel]:
    def weakest(title: str, metric: Metric, about: str = "", unit: str = RATIO) -> timeseries.Panel:
        expr = f"{of_class(metric)} and on (class) bottomk({_SHOWN}, min by (class) ({_weakness()}))"
        return graph(title, f"{about} {_WEAKEST}".strip(), {_LINE: expr}, unit)

    averages = {
        "macro {{version}}": of_version(series.MACRO_F1),
        "micro {{version}}": of_version(series.MICRO_F1),
    }
    counted = {
        "averaged {{version}}": of_version(series.MACRO_CLASSES),
        "declared": f"max({select(series.CLASS_ORDER, 'model')})",
    }
    averaged = graph("Classes in the macro average", "Macro F1 jumps when this changes.", counted, "short")
    return [
        graph("Macro and micro F1", "Macro falls while micro holds when a rare class is lost.", averages),
        weakest("Recall", series.RECALL, "A gap means no example, or too few labels to know."),
        _interval(),
        weakest("Support", series.SUPPORT, "Examples in the window.", "short"),
        weakest("Precision", series.PRECISION),
        weakest("F1", series.F1),
        weakest(
            "Estimated recall", series.ESTIMATE, "From confidences, once labels have checked the estimate."
        ),
        weakest("Prediction share", series.SHARE, "It needs no truths."),
        weakest("Label coverage", series.COVERAGE, "Truths that came, over predictions of the class."),
        averaged.decimals(0),
    ]


def _interval() -> timeseries.Panel:
    worst = f"bottomk(1, {_weakness()})"
    lines = {
        _LINE: f"{of_class(series.RECALL)} and {worst}",
        "upper": f"{of_class(series.RECALL_UPPER)} and {worst}",
        "lower": f"{of_class(series.RECALL_LOWER)} and {worst}",
        "baseline": f"{of_all_versions(series.BASELINE)} and on (class) {worst}",
    }
    grey = {"color": {"mode": "fixed", "fixedColor": GREY}}
    edge = grey | {"custom.lineWidth": 0, "custom.showPoints": "never"}
    about = "The weakest of the chosen classes and versions, with its 95% interval and its baseline."
    return (
        graph("Recall with its interval", about, lines)
        .override_by_name(
            "upper", properties(edge | {"custom.fillBelowTo": "lower", "custom.fillOpacity": 25})
        )
        .override_by_name("lower", properties(edge))
        .override_by_name(
            "baseline", properties(grey | {"custom.lineStyle": {"fill": "dash", "dash": [8, 8]}})
        )
    )


_STATES = {
    7: ("PAGE", "red"),
    6: ("ticket", "orange"),
    5: ("opted out", GREY),
    4: ("recall withheld", GREY),
    3: ("no examples", GREY),
    2: ("too noisy to watch", GREY),
    1: ("too rare to watch", GREY),
    0: ("watched", "green"),
}
_VERDICTS = {1: ("pass", "green"), 0: ("undecided", GREY), -1: ("FAIL", "red")}
_SEGMENT = {"segment_by": "Field", "segment": "Segment", "version": "Version"}


def _classes() -> table.Panel:
    support = of_class(series.SUPPORT)

    # Every column has every row, NaN where undefined: Grafana's merge is quadratic if one comes back empty.
    def filled(expr: str) -> str:
        return f"{expr} or NaN * {support}"

    def spread(metric: Metric) -> str:
        return filled(f"0 * {support} + on (class) group_left () {of_all_versions(metric)}")

    order = TableColumn("#", spread(series.CLASS_ORDER), "none")
    recent = max_by(
        "version, class", select(series.RECALL, "model", "version", "class", window=RECENT_WINDOW)
    )
    return rows(
        "Classes",
        "In the declared order. Time to detect is for a fall to recall 0, at the class's present traffic.",
        {"class": "Class", "version": "Version"},
        [
            order,
            TableColumn("State", _class_state(support), states=_STATES),
            TableColumn("Support", support),
            TableColumn("Recall", filled(of_class(series.RECALL)), RATIO),
            TableColumn("Lower", filled(of_class(series.RECALL_LOWER)), RATIO),
            TableColumn("Upper", filled(of_class(series.RECALL_UPPER)), RATIO),
            TableColumn("Last 100", filled(recent), RATIO),
            TableColumn("Baseline", spread(series.BASELINE), RATIO),
            TableColumn("Precision", filled(of_class(series.PRECISION)), RATIO),
            TableColumn("F1", filled(of_class(series.F1)), RATIO),
            TableColumn("Time to detect", spread(series.DETECTION_DELAY), "s"),
        ],
        sort_by=order,
    )


def _class_state(support: str) -> str:
    """The first of `_STATES` that holds."""

    def where(state: int, labels: str, condition: str) -> str:
        return f"(0 * {support} + {state} and on ({labels}) {condition})"

    states = []
    for state, severity in ((7, "critical"), (6, "warning")):
        states.append(where(state, "version, class", firing("model", severity=severity)))
        states.append(where(state, "class", firing("model", severity=severity, version=ALL_VERSIONS)))
    withheld = f"({of_class(series.RECALL_UPPER)} unless {of_class(series.RECALL)})"
    states += [
        where(5, "class", f"{of_all_versions(series.WATCHED)} == 0"),
        where(4, "version, class", withheld),
        f"({support} == 0) + 3",
    ]
    for state, reason in ((2, "noisy"), (1, "rare")):
        states.append(where(state, "class", select(series.UNWATCHABLE, "model", reason=reason)))
    return " or ".join([*states, f"0 * {support}"])


def _cells() -> str:
    return max_by("version, truth, prediction", select(series.CONFUSION, *CHOSEN))


def _renamed(expr: str, label: str) -> str:
    """With `class` as `label`, to match the cells by."""
    return f'label_replace({expr}, "{label}", "$1", "class", "(?s)(.*)")'


def _matrix() -> table.Panel:
    cells = f"sum by (truth, prediction) ({_cells()})"
    support = f"sum by (class) ({max_by('version, class', select(series.SUPPORT, *CHOSEN))})"
    totals = f"{_renamed(support, 'truth')} or on (truth) sum by (truth) ({cells})"
    order = max_by("class", select(series.CLASS_ORDER, "model"))
    ranks = (
        f"0 * {cells} + on (truth) group_left () 1e6 * {_renamed(order, 'truth')}"
        f" + on (prediction) group_left () {_renamed(order, 'prediction')}"
    )
    return panels.matrix(
        "Confusion matrix",
        "Rows are truth, columns are prediction, and each cell is its share of the row, as counted: it does "
        "not allow for missing labels. Past 20 classes only "
        "each version's largest errors are exported, so choose one version for exact shares.",
        f"{cells} / on (truth) group_left () ({totals})",
        f"{ranks} or 0 * {cells} + 1e12",  # Undeclared and null come last.
    )


def _confusions() -> table.Panel:
    hits = _renamed(_renamed(max_by("class", select(series.CLASS_ORDER, "model")), "truth"), "prediction")
    events = TableColumn("Events", f"topk(20, {_cells()} > 0 unless on (truth, prediction) {hits})")
    labels = {"truth": "Truth", "prediction": "Predicted", "version": "Version"}
    return rows(
        "Largest errors",
        "The 20 commonest in the window.",
        labels,
        [events],
        events,
        descending=True,
        empty="none known",
    )


def _versions() -> table.Panel:
    predictions = TableColumn("Predictions", of_version(series.PREDICTED_EVENTS))
    passes, fails = (select(series.VERDICT, "model", "version", verdict=each) for each in ("pass", "fail"))
    verdict = f"min by (version) ({passes} - ignoring (verdict) {fails})"
    columns = [
        predictions,
        TableColumn("Verdict", f"{verdict} or NaN * {predictions.expr}", states=_VERDICTS),
        TableColumn("Labelled", of_version(series.LABELLED_EVENTS)),
        TableColumn("Accuracy", of_version(series.ACCURACY), RATIO),
        TableColumn("Micro F1", of_version(series.MICRO_F1), RATIO),
        TableColumn("Weighted F1", of_version(series.WEIGHTED_F1), RATIO),
        TableColumn("Macro F1", of_version(series.MACRO_F1), RATIO),
        TableColumn("Classes averaged", of_version(series.MACRO_CLASSES)),
        TableColumn("Cost per event", of_version(series.COST), "none"),
    ]
    return rows(
        "Versions",
        "Side by side, in the window. The verdict is against the version's champion.",
        {"version": "Version"},
        columns,
        predictions,
        descending=True,
    )


def _segments() -> table.Panel:
    def score(metric: Metric) -> str:
        return max_by(", ".join(_SEGMENT), select(series.of_segment(metric), *CHOSEN))

    macro = TableColumn("Macro F1", score(series.MACRO_F1), RATIO)
    columns = [
        macro,
        TableColumn("Micro F1", score(series.MICRO_F1), RATIO),
        TableColumn("Classes averaged", score(series.MACRO_CLASSES)),
    ]
    return rows("Segments", "Empty unless the model sets `segments`.", _SEGMENT, columns, macro)


def _segment_classes() -> table.Panel:
    labels = _SEGMENT | {"class": "Class"}

    def score(metric: Metric) -> str:
        return max_by(", ".join(labels), select(series.of_segment(metric), *CHOSEN, "class"))

    worst = f"bottomk(20, {score(series.RECALL_UPPER)})"
    upper = TableColumn("Upper", worst, RATIO)
    columns = [
        TableColumn("Recall", f"{score(series.RECALL)} and {worst}", RATIO),
        upper,
        TableColumn("Support", f"{score(series.SUPPORT)} and {worst}"),
    ]
    return rows(
        "Weakest classes in segments", "The 20 lowest upper bounds on recall.", labels, columns, upper
    )


# The health dashboard. Each replica or worker has lines of its own.

_INSTANCE = "{{instance}}"
_PER_SECOND = "cps"


def health_dashboard() -> Dashboard:
    built = _dashboard("health", "Whether the monitor reads everything, keeps up, and saves its state.")
    built.with_variable(any_of("instance", select(series.SOURCE_UP)))
    return _with_rows(built, {"Source": _source(), "Bad input": _input(), "Join": _join(), "State": _state()})


def _gauge(metric: Metric) -> str:
    return select(metric, "instance")


def _rate(metric: Metric, by: str = "", **fixed: str) -> str:
    labels = ", ".join(filter(None, ["instance", by]))
    return f"sum by ({labels}) (rate({select(metric, 'instance', **fixed)}[$__rate_interval]))"


def _nonzero(rate: str) -> str:
    """Leaves out the lines that would lie at 0."""
    return f"{rate} > 0"


def _source() -> list[stat.Panel | timeseries.Panel]:
    up = _gauge(series.SOURCE_UP)
    state = f"{max_by('instance', up)} or {max_by('instance', f'last_over_time({up}[$__range])')} * 0 - 1"
    states = {1: ("reading", "green"), 0: ("no source", "red"), -1: ("silent", "red")}
    stalled = f"sum by (instance) ({_gauge(series.STALLED)})"
    lag = f"sum by (instance, topic) ({_gauge(series.LAG)})"
    return [
        tiles(
            "Source", "Silent: it answered in this time range, and does not now.", state, _INSTANCE, states
        ).span(8),
        tiles(
            "Stalled partitions",
            "With a backlog that does not move.",
            stalled,
            _INSTANCE,
            {0: ("none", "green")},
        ).span(8),
        tiles(
            "Exported scores",
            "Cut: the models past the budget of series, whose panels lack data. Their alerts are whole.",
            f"sum by (instance) ({_gauge(series.DETAIL_CUT)})",
            _INSTANCE,
            {0: ("whole", "green")},
            other="orange",
        ).span(8),
        graph(
            "Messages read",
            "By what became of them.",
            {"{{result}} {{instance}}": _nonzero(_rate(series.MESSAGES, "result"))},
            _PER_SECOND,
            empty="none",
        ),
        graph("Lag", "Records not yet read. A gap means unknown.", {"{{topic}} {{instance}}": lag}, "short"),
        graph("Time behind", "Of the slowest partition.", {_INSTANCE: _gauge(series.BEHIND)}, "s"),
    ]


def _input() -> list[stat.Panel | timeseries.Panel]:
    def faults(title: str, about: str, lines: dict[str, str]) -> timeseries.Panel:
        shown = {f"{legend} {_INSTANCE}": _nonzero(rate) for legend, rate in lines.items()}
        return (
            graph(title, about, shown, _PER_SECOND, empty="none").span(6).show_points(VisibilityMode.ALWAYS)
        )

    rejected = _rate(series.MESSAGES, "reason", result=Result.REJECTED)
    return [
        faults("Rejected messages", "`recall-monitor rejects` lists them.", {"{{reason}}": rejected}),
        faults(
            "Lost records", "Gone or corrupt in the source.", {"{{reason}}": _rate(series.LOST, "reason")}
        ),
        faults(
            "Undeclared labels",
            "They count as errors. The monitor's page shows the values.",
            {
                "{{model}} {{side}}": _rate(series.UNDECLARED, "model, side"),
                "{{model}} null": _rate(series.NULL_PREDICTIONS, "model"),
            },
        ),
        faults(
            "Counted, but altered",
            "Times replaced by arrival time, events too old for a window, and values pooled past their cap.",
            {
                "{{reason}} time": _rate(series.REPLACED_TIMES, "reason"),
                "too old for {{window}}": _rate(series.LATE, "window"),
                "{{model}} {{field}} pooled": _rate(series.OVERFLOWED, "model, field"),
            },
        ),
    ]


def _join() -> list[stat.Panel | timeseries.Panel]:
    buckets = _rate(replace(series.LABEL_DELAY, name=f"{series.LABEL_DELAY}_bucket"), "le")
    outcomes = {
        "matched {{instance}}": _rate(series.MATCHES),
        "corrected {{instance}}": _rate(series.CORRECTIONS),
        "expired {{side}} {{instance}}": _rate(series.EXPIRED, "side"),
    }
    delays = {
        f"{name} {_INSTANCE}": f"histogram_quantile({quantile}, {buckets})"
        for name, quantile in (("median", 0.5), ("90%", 0.9))
    }
    pending = {"{{side}} {{instance}}": _gauge(series.PENDING)}
    return [
        graph("Join backlog", "Entries that wait for their other half.", pending, "short", "no join"),
        graph(
            "Pairs and expiries", "An expired truth is lost to the scores.", outcomes, _PER_SECOND, "no join"
        ),
        graph("Label delay", "From prediction to truth, estimated from wide buckets.", delays, "s"),
    ]


def _state() -> list[stat.Panel | timeseries.Panel]:
    states = {1: ("saved", "green"), 0: ("failing", "red")}
    age = f"timestamp({_gauge(series.STATE_SAVED)}) - {_gauge(series.STATE_SAVED)}"
    saving = tiles("Saving", "The latest save.", _gauge(series.STATE_UP), _INSTANCE, states, empty="no state")
    return [
        saving.span(8).height(8),
        graph("Size", "On disk.", {_INSTANCE: _gauge(series.STATE_SIZE)}, "bytes", "no state"),
        graph(
            "Age of the last save", "An idle monitor saves once a minute.", {_INSTANCE: age}, "s", "no state"
        ),
    ]
