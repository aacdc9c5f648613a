"""PromQL that the dashboards share, with Grafana's variables in it.

Variables go between backticks, where PromQL has no escapes. Grafana's own escaping for double quotes differs
between its versions, and by default breaks on a name that holds one.
"""

from generate.rules import HELD, RecordingRule
from monitor.present.blindness import BEHIND_S
from monitor.present.metrics import series
from monitor.present.metrics.series import Metric

_ONE_VALUE = ("model", "window")
CHOSEN = ("model", "version", "window")
ALERT_KEY = ", ".join((*series.ALERT.labels, *series.SEGMENT_LABELS))


def select(metric: Metric | RecordingRule, *variables: str, **fixed: str) -> str:
    """The series that match these variables, in the chosen namespaces and jobs."""
    matchers = [
        f"{name}=`${{{name}:raw}}`" if name in _ONE_VALUE else f"{name}=~`${{{name}:regex}}`"
        for name in ("namespace", "job", *variables)
    ]
    matchers += [f'{name}="{value}"' for name, value in fixed.items()]
    return f"{metric}{{{', '.join(matchers)}}}"


def max_by(labels: str, expr: str) -> str:
    """Replicas repeat each other, so their series are deduplicated with `max`, and never added up."""
    return f"max by ({labels}) ({expr})"


def of_version(metric: Metric) -> str:
    return max_by("version", select(metric, *CHOSEN))


def of_class(metric: Metric) -> str:
    return max_by("version, class", select(metric, *CHOSEN, "class"))


def of_all_versions(metric: Metric) -> str:
    return max_by("class", select(metric, "model", "class"))


def firing(*variables: str, **fixed: str) -> str:
    """The recorded series keeps an alert on the screen while the monitor is down."""
    sources = (series.ALERT, series.of_segment(series.ALERT), HELD)
    return max_by(ALERT_KEY, " or ".join(select(metric, *variables, **fixed) for metric in sources)) + " == 1"


def firing_count(*variables: str) -> str:
    """By model. It is 0 only for a model that is being exported: silence is not health."""
    exported = max_by("model", select(series.DEFINITION, *variables))
    return f"count by (model) ({firing(*variables)}) or 0 * {exported}"


def explained_alerts(*variables: str) -> str:
    """The time at which each alert fired, in ms, with its explanation as a label."""
    metrics = (series.ALERT_FIRED, series.of_segment(series.ALERT_FIRED))
    fired = " or ".join(f"last_over_time({select(metric, *variables)}[1d])" for metric in metrics)
    latest = f"topk by ({ALERT_KEY}) (1, {fired}) and on ({ALERT_KEY}) {firing(*variables)}"
    return "1000 * " + max_by("model, severity, rule, explanation", latest)


def source_state(*variables: str) -> str:
    """By model: 2 if a replica is up to date, 1 if behind, 0 without its source, -1 if none answers."""
    definition = select(series.DEFINITION, *variables)
    health = f"{select(series.SOURCE_UP)} * (1 + ({select(series.BEHIND)} <= bool {BEHIND_S}))"
    own_labels = ", ".join(series.DEFINITION.labels)
    return (
        max_by("model", f"{definition} * ignoring ({own_labels}) group_left () ({health})")
        + f" or -{max_by('model', f'last_over_time({definition}[$__range])')}"
    )
