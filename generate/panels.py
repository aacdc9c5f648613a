"""The kinds of Grafana panel in use. Missing evidence is grey words or a gap, never a zero or a green."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from generate import queries

DATASOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
RATIO = "percentunit"
GREY = "#8e8e8e"
NO_EVIDENCE = "no evidence"

States = Mapping[int, tuple[str, str]]  # By value: the words, and their colour.


@dataclass(frozen=True, slots=True)
class TableColumn:
    title: str
    expr: str
    unit: str = "locale"
    states: States | None = None


def query(expr: str, number: int = 0) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(DATASOURCE).expr(expr).ref_id(ascii_uppercase[number])


def graph(
    title: str, about: str, lines: Mapping[str, str], unit: str = RATIO, empty: str = NO_EVIDENCE
) -> timeseries.Panel:
    """`lines` has a query for each legend."""
    panel = timeseries.Panel().title(title).description(about).datasource(DATASOURCE).span(8).height(8)
    for number, (legend, expr) in enumerate(lines.items()):
        panel.with_target(query(expr, number).range().legend_format(legend))
    if unit == RATIO:
        panel.axis_soft_max(1)
    return (
        panel.unit(unit)
        .min(0)
        .no_value(empty)
        .line_width(2)
        .span_nulls(False)
        .legend(common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
    )


def tiles(
    title: str, about: str, expr: str, name: str, states: States, other: str = "red", empty: str = NO_EVIDENCE
) -> stat.Panel:
    """A tile for each series, coloured by `states`, or else `other`."""
    return (
        stat.Panel()
        .title(title)
        .description(about)
        .datasource(DATASOURCE)
        .span(12)
        .height(4)
        .with_target(query(expr).instant().legend_format(name))
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .text_mode(options.BigValueTextMode.VALUE_AND_NAME)
        .color_mode(options.BigValueColorMode.BACKGROUND)
        .graph_mode(options.BigValueGraphMode.NONE)
        .no_value(empty)
        .mappings(_mappings(states, empty))
        # An empty panel takes the base colour.
        .thresholds(_steps(model.Threshold(None, GREY), model.Threshold(1, other)))
    )


def rows(
    title: str,
    about: str,
    labels: Mapping[str, str],
    columns: Sequence[TableColumn],
    sort_by: TableColumn,
    *,
    descending: bool = False,
    empty: str = NO_EVIDENCE,
) -> table.Panel:
    """A row for each series of the first column. `labels` are those to show, with their headings."""
    panel = _table(title, about, [column.expr for column in columns]).no_value(empty)
    values = [f"Value #{letter}" for letter in ascii_uppercase[: len(columns)]] if columns[1:] else ["Value"]
    headings = {**labels, **{value: column.title for value, column in zip(values, columns, strict=True)}}
    organize = {
        "excludeByName": {"Time": True},
        "indexByName": {name: index for index, name in enumerate(headings)},
        "renameByName": headings,
    }
    panel.with_transformation(_transformation("merge"))
    panel.with_transformation(_transformation("organize", **organize))
    panel.with_transformation(_sort(sort_by.title, descending))
    for column in columns:
        style = {"unit": column.unit, "mappings": _mappings(column.states or {}, NO_EVIDENCE)}
        panel.override_by_name(
            column.title, properties(style | {"custom.cellOptions": {"type": "color-text"}})
        )
    return panel.filterable(True).color_scheme(_fixed("text"))


def matrix(title: str, about: str, shares: str, ranks: str) -> table.Panel:
    """Grafana lays out rows and columns as they first appear, so the cells are sorted by `ranks` first."""
    pivot = {"rowField": "truth", "columnField": "prediction", "valueField": "Value #A", "emptyValue": "null"}
    shading = {
        "unit": RATIO,
        "min": 0,
        "max": 1,
        "color": {"mode": "continuous-blues"},
        "custom.cellOptions": {"type": "color-background", "mode": "basic"},
        "mappings": _mappings({}, "·", colour="transparent"),
    }
    return (
        _table(title, about, [shares, ranks])
        .no_value(NO_EVIDENCE)
        .min_width(70)
        .with_transformation(_transformation("merge"))
        .with_transformation(_sort("Value #B"))
        .with_transformation(_transformation("groupingToMatrix", **pivot))
        .override_by_field_type("number", properties(shading))
    )


def source_tiles(*variables: str) -> stat.Panel:
    states = {
        2: ("watching", "green"),
        1: ("behind", "orange"),
        0: ("no source", "red"),
        -1: ("silent", "red"),
    }
    about = "Silent: no monitor exports the model now, though one did in this time range."
    return tiles("Can the monitor see?", about, queries.source_state(*variables), "{{model}}", states)


def alert_tiles(*variables: str) -> stat.Panel:
    about = (
        "Pages and tickets of the detector, over all versions and segments. Dips are on the monitor's page."
    )
    return tiles(
        "Firing alerts", about, queries.firing_count(*variables), "{{model}}", {0: ("none", "green")}
    )


def alert_rows(*variables: str) -> table.Panel:
    fired = TableColumn("Fired", queries.explained_alerts(*variables), "dateTimeFromNow")
    labels = {"model": "Model", "severity": "Severity", "rule": "Rule", "explanation": "What happened"}
    panel = rows(
        "Alerts",
        "With the figures that each fired on.",
        labels,
        [fired],
        fired,
        descending=True,
        empty="none known",
    )
    for narrow in ("Model", "Severity", "Rule", "Fired"):
        panel.override_by_name(narrow, properties({"custom.width": 140}))
    return panel.height(5)


def properties(values: Mapping[str, object]) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(name, value) for name, value in values.items()]


def _table(title: str, about: str, exprs: Sequence[str]) -> table.Panel:
    panel = table.Panel().title(title).description(about).datasource(DATASOURCE).span(24).height(9)
    for number, expr in enumerate(exprs):
        panel.with_target(query(expr, number).instant().format(PromQueryFormat.TABLE))
    return panel.min_width(90)


def _transformation(name: str, **settings: Any) -> model.DataTransformerConfig:
    return model.DataTransformerConfig(name, options=settings)


def _sort(field: str, descending: bool = False) -> model.DataTransformerConfig:
    return _transformation("sortBy", sort=[{"field": field, "desc": descending}])


def _steps(*steps: model.Threshold) -> dashboard.ThresholdsConfig:
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(list(steps))


def _fixed(colour: str) -> dashboard.FieldColor:
    return dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color(colour)


def _mappings(states: States, missing: str, colour: str = GREY) -> list[model.ValueMapping]:
    named = {str(value): model.ValueMappingResult(*state) for value, state in states.items()}
    undefined = model.DashboardSpecialValueMapOptions(
        model.SpecialValueMatch.NULL_AND_NAN, model.ValueMappingResult(missing, colour)
    )
    return [model.ValueMap(named), model.SpecialValueMap(undefined)]
