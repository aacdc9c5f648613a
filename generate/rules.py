"""deploy/prometheus/rules.yml: recording rules, the detector's alerts, and alerts for a blind monitor.

Within a group, each rule sees what the rules before it have just recorded.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from inspect import cleandoc

import yaml

from monitor.core.health import Reason, Result
from monitor.detector.alerts import NO_LONGER_PREDICTED, RECALL_DROP
from monitor.present import blindness
from monitor.present.blindness import BEHIND_S
from monitor.present.metrics import series
from monitor.present.metrics.series import Metric

# Targets that agree on these labels are replicas of one deployment. Rules keep these and drop every other
# target label, so an HA pair is one alert, and staging is not production.
DEPLOYMENT_LABELS = ("cluster", "env", "namespace", "job", "service")
DEPLOYMENT = ", ".join(DEPLOYMENT_LABELS)
MODEL = f"{DEPLOYMENT}, model"
CLASS = f"{MODEL}, class"


@dataclass(frozen=True)
class RecordingRule:
    name: str
    meaning: str
    expr: str

    def __str__(self) -> str:
        return self.name

    def document(self) -> dict[str, object]:
        return {"record": self.name, "expr": cleandoc(self.expr)}


@dataclass(frozen=True)
class AlertingRule:
    name: str
    expr: str
    summary: str
    description: str
    page_url: str
    severity: str | None = "warning"  # None keeps that of the series.
    pending: str | None = None
    keep_firing: str | None = "5m"  # A monitor that has just restarted may not know yet what is wrong.

    def document(self) -> dict[str, object]:
        fields = {
            "alert": self.name,
            "expr": cleandoc(self.expr),
            "for": self.pending,
            "keep_firing_for": self.keep_firing,
            "labels": self.severity and {"severity": self.severity},
            "annotations": {
                "summary": self.summary,
                "description": self.description,
                "page_url": self.page_url,
                "runbook_url": f"docs/runbook.md#{self.name.lower()}",
            },
        }
        return {key: value for key, value in fields.items() if value}


def latest(metric: Metric) -> str:
    """A missed scrape ends a series at once, which would resolve its alert or restart its `for`."""
    return f"last_over_time({metric}[2m])"


def _span(seconds: int) -> str:
    """As PromQL spells it, in the largest unit that fits."""
    units = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
    return next(f"{seconds // length_s}{unit}" for unit, length_s in units.items() if seconds % length_s == 0)


def with_series(query: str, labels: Sequence[str], body: str, otherwise: str = "") -> str:
    """A template that gives `body` for the highest series of `query`, where `...` matches the alert's labels.

    Go's `%q` quotes as PromQL does, so any name is safe. A tie goes by `instance`, so the text holds still.
    """
    matchers = ",".join(f"{label}=%q" for label in labels)
    values = " ".join(f"$labels.{label}" for label in labels)
    return (
        f"{{{{ $series := printf `{query.replace('...', matchers)}` {values} }}}}"
        '{{ with printf "%s == scalar(max(%[1]s))" $series | query }}'
        + ('{{ with sortByLabel "instance" . | first }}' + body + "{{ end }}")
        + (otherwise and "{{ else }}" + otherwise)
        + "{{ end }}"
    )


def page_link(query: str, labels: Sequence[str]) -> str:
    """The page of the replica that `query` finds: at its `page_url` label, or where it is scraped."""
    address = '{{ or .Labels.page_url (print "http://" .Labels.instance) }}'
    return with_series(query, labels, address + "/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}")


_TARGET_UP, _HELD = "instance:recall_monitor:up", "deployment:classifier_alert:held"
_LABELS_ARRIVED = "model:classifier_labels_arrived:timestamp_seconds"

TARGET_UP = RecordingRule(
    _TARGET_UP,
    "`up` of each monitor: the job `recall-monitor`, and any other target that has answered as one.",
    f"""
    up{{job="recall-monitor"}}
    or (up and ({series.SOURCE_UP} or last_over_time({_TARGET_UP}[1h])))
    """,
)
WORKER = RecordingRule(
    "instance:recall_monitor:worker",
    "1 for a worker that shares a deployment with a monitor. Alone, it watches nothing.",
    f"{latest(series.WORKER)} == 1 and on ({DEPLOYMENT}) last_over_time({series.WORKER}[7d]) == 0",
)
BLIND = RecordingRule(
    "deployment:recall_monitor:blind",
    "1 while a replica is down, without its source or catching up, and for a day after all are gone; else 0.",
    f"""
    group by ({DEPLOYMENT}) ({TARGET_UP} == 0 or {series.SOURCE_UP} == 0 or {series.BEHIND} > {BEHIND_S})
    or 0 * group by ({DEPLOYMENT}) ({TARGET_UP})
    or group by ({DEPLOYMENT}) (last_over_time({TARGET_UP}[1d]))
    """,
)
HELD = RecordingRule(
    _HELD,
    "Each alert, segments' too, once for all replicas. One that fired stays 1 while the monitor is blind.",
    f"""
    max by ({CLASS}, version, segment_by, segment, severity, alert) (
      {latest(series.ALERT)} or {latest(series.of_segment(series.ALERT))}
    )
    or (last_over_time({_HELD}[10m]) == 1 and on ({DEPLOYMENT}) {BLIND} == 1)
    """,
)

# By the clock, not by event time, which may trail it by days in a healthy stream.
LABELS_ARRIVED = RecordingRule(
    _LABELS_ARRIVED,
    "When a truth last came, or if none has, when the model was first scraped.",
    f"""
    time() * group by ({MODEL}) (changes({series.LAST_LABELLED}[5m]) > 0)
    or (last_over_time({_LABELS_ARRIVED}[1h]) and on ({MODEL}) {latest(series.DEFINITION)})
    or time() * group by ({MODEL}) ({series.DEFINITION})
    """,
)
LABEL_PAUSE = RecordingRule(
    "model:classifier_label_pause:seconds",
    "The length of a pause in the truths that has just ended, unless the monitor was blind.",
    f"""
    {LABELS_ARRIVED} - {LABELS_ARRIVED} offset 2m
    unless on ({DEPLOYMENT}) max_over_time({BLIND}[10m]) == 1
    """,
)


def outcomes(span: str) -> RecordingRule:
    # Replicas' counters differ, so it is their increases that are compared.
    return RecordingRule(
        f"class:classifier_outcomes:increase{span}",
        f"TP, FP and FN of each class over {span}, all versions together, as corrected truths left them.",
        f"""
        sum without (version) (
          max by ({CLASS}, version, outcome) (
            increase({series.OUTCOMES}[{span}]) - increase({series.RETRACTED}[{span}])
            or increase({series.OUTCOMES}[{span}])
          )
        )
        """,
    )


def predictions(span: str) -> RecordingRule:
    return RecordingRule(
        f"class:classifier_predictions:increase{span}",
        f"Predictions of each class over {span}, all versions together.",
        f"""
        sum without (version) (
          max by ({CLASS}, version) (increase({series.PREDICTIONS}[{span}]))
        )
        """,
    )


def recall(span: str) -> RecordingRule:
    hits, misses = (f'sum without (outcome) ({outcomes(span)}{{outcome="{each}"}})' for each in ("tp", "fn"))
    longest = f'{{window="{series.LONGEST_WINDOW}"}}'
    return RecordingRule(
        f"class:classifier_recall:ratio{span}",
        f"Recall of each class over {span}, from those counts. None without examples, or if withheld.",
        f"""
        {hits}
        / (
          {hits}
          + (
            {misses} * max by ({CLASS}) ({series.MISS_WEIGHT}{longest})
            or {misses}
          ) > 0
        )
        unless on ({CLASS}) {series.WITHHELD_LOWER}{longest}
        """,
    )


LONG_RANGES = tuple(record(span) for span in ("1d", "7d") for record in (outcomes, predictions, recall))


_KEY = (*DEPLOYMENT_LABELS, *series.ALERT.labels, *series.SEGMENT_LABELS)
_SUBJECT = (
    "{{ $labels.class }} ({{ $labels.model }} {{ $labels.version }}"
    "{{ with $labels.segment_by }}, {{ . }} {{ $labels.segment }}{{ end }})"
)


def _of_alert(metric: Metric) -> str:
    """Looks a day back, so that an alert keeps its explanation while the monitor is down."""
    return f'last_over_time({{__name__=~"{metric}|{series.of_segment(metric)}",...}}[1d])'


def _class_alert(name: str, summary: str) -> AlertingRule:
    fired = _of_alert(series.ALERT_FIRED)
    silent = "The monitor has been silent for over a day, and this alert was firing when it last answered."
    began = " It began at about {{ humanizeTimestamp .Value }}."
    return AlertingRule(
        name,
        # One that vanishes without turning 0 gets ten minutes for a restarted monitor to find it again.
        f'last_over_time({HELD}{{alert="{name}"}}[10m]) == 1',
        summary,
        with_series(
            fired, _KEY, "{{ .Labels.explanation }}{{ with .Labels.rule }} Rule: {{ . }}.{{ end }}", silent
        )
        + with_series(f"floor({_of_alert(series.ALERT_START)})", _KEY, began),
        page_link(fired, _KEY),
        severity=None,
        keep_firing=None,
    )


# The detector has done the deciding, so these add no delay and no threshold.
CLASS_ALERTS = (
    _class_alert(RECALL_DROP, f"Recall of {_SUBJECT} has dropped"),
    _class_alert(NO_LONGER_PREDICTED, f"{_SUBJECT} is no longer predicted"),
)


# Alerts for when a collapse could go unseen. They page only when no replica can see at all.
_alert = partial(AlertingRule, page_url=page_link(f"{TARGET_UP}{{...}}", DEPLOYMENT_LABELS))
_JOB = "{{ $labels.job }}{{ with $labels.namespace }} in {{ . }}{{ end }}"
# Compacted and change-data topics hold tombstones in health.
_REJECTED = f'{series.MESSAGES}{{result="{Result.REJECTED}",reason!="{Reason.TOMBSTONE}"}}'


def _late_share(span_s: int) -> str:
    """The least increase among the windows is that of the longest."""
    return f"""max by ({DEPLOYMENT}) (
  (min without (window) (increase({series.LATE}[{_span(span_s)}])) >= {blindness.MIN_EVENTS})
  / sum without (result, reason) (increase({series.MESSAGES}[{_span(span_s)}]))
) > {blindness.LATE_SHARE}"""


MONITOR_ALERTS = (
    _alert(
        "RecallMonitorDown",
        f"{BLIND} == 1 unless on ({DEPLOYMENT}) ({TARGET_UP} == 1 unless {WORKER})",
        f"No replica of {_JOB} answers",
        "No class is being watched. Alerts that were firing stay so until the monitor is back.",
        severity="critical",
        pending="5m",
    ),
    _alert(
        "RecallMonitorSourceDown",
        f"max by ({DEPLOYMENT}) ({latest(series.SOURCE_UP)} unless {WORKER}) == 0",
        f"{_JOB} cannot read its source",
        "No class is being watched. The monitor's page and log give the cause.",
        severity="critical",
        pending="5m",
    ),
    _alert(
        "RecallMonitorAlertsHeld",
        f"""
        min by ({DEPLOYMENT}) (
          max without (topic, partition) ({latest(series.HOLDS_ALERTS)}) unless {WORKER}
        ) == 1
        """,
        f"{_JOB} judges nothing while a partition is stalled",
        "Records are partitioned by predicted class, so the others would mislead. /readyz gives the cause.",
        severity="critical",
        pending="5m",
    ),
    _alert(
        "RecallMonitorReplicaBlind",
        f"""
        count by ({DEPLOYMENT}) ({TARGET_UP} == 0 or {series.SOURCE_UP} == 0)
        and on ({DEPLOYMENT}) ({latest(series.SOURCE_UP)} == 1 unless {WORKER})
        """,
        f"A replica of {_JOB} is down or cannot read its source",
        "Replicas that cannot see: {{ $value }}. Another still can.",
        pending="15m",
    ),
    _alert(
        "RecallMonitorFallingBehind",
        f"max by ({DEPLOYMENT}) ({latest(series.BEHIND)}) > 300",
        f"{_JOB} is behind its source",
        "It is {{ humanizeDuration $value }} behind, so scores and alerts are that late.",
        pending="15m",
    ),
    _alert(
        "RecallMonitorPartitionStalled",
        f"max by ({DEPLOYMENT}, topic, partition) ({latest(series.STALLED)}) == 1",
        f"{_JOB} is stuck on {{{{ $labels.topic }}}} partition {{{{ $labels.partition }}}}",
        "Its records are missing from the scores until it moves. /readyz gives the cause.",
        pending="5m",
    ),
    _alert(
        "RecallMonitorRejectingMessages",
        f"""
        max by ({DEPLOYMENT}, reason) (
          (increase({_REJECTED}[{_span(blindness.REJECTED_SPAN_S)}]) >= {blindness.MIN_EVENTS})
          / ignoring (result, reason) group_left ()
          sum without (result, reason) (increase({series.MESSAGES}[{_span(blindness.REJECTED_SPAN_S)}]))
        ) > {blindness.REJECTED_SHARE}
        """,
        f"{_JOB} is rejecting messages: {{{{ $labels.reason }}}}",
        "{{ humanizePercentage $value }} of the messages of the last 15 minutes are not in the scores.",
        pending="5m",
    ),
    _alert(
        "RecallMonitorLateEvents",
        "\nor ".join(map(_late_share, blindness.LATE_SPANS_S)),
        f"Most events reach {_JOB} too old for every window",
        "They are in no score. A producer's clock or the time field may be wrong.",
    ),
    _alert(
        "RecallMonitorDetailCut",
        f"count by ({DEPLOYMENT}) (max by ({MODEL}) ({latest(series.DETAIL_CUT)}) == 1)",
        f"{_JOB} has more series than its budget",
        "Models whose scores are not all exported: {{ $value }}. Every class is still watched.",
        pending="15m",
    ),
    _alert(
        "RecallMonitorLostRecords",
        f"max by ({DEPLOYMENT}, reason) (increase({series.LOST}[1h])) > 0",
        f"{_JOB} has lost records: {{{{ $labels.reason }}}}",
        'About {{ printf "%.0f" $value }} records of the last hour are missing from the scores.',
    ),
    _alert(
        "RecallMonitorReloadFailed",
        f"min by ({DEPLOYMENT}) ({latest(series.RELOADED)}) == 0",
        f"{_JOB} has refused its new configuration",
        "It goes on with the old settings, but would not start again. Its page and log give the mistake.",
        pending="5m",
    ),
    _alert(
        "RecallMonitorStateNotSaved",
        f"min by ({DEPLOYMENT}) ({latest(series.STATE_UP)}) == 0",
        f"{_JOB} cannot save its state",
        "A restart would go back to the last save, and a join reads nothing until saving works.",
        pending="5m",
    ),
)

_UNEVEN = f'window="{series.LONGEST_WINDOW}",reason="uneven"'

MODEL_ALERTS = (
    _alert(
        "ClassifierNoLabels",
        f"""
        time() - {LABELS_ARRIVED} > {blindness.HOUR_S}
        unless time() - {LABELS_ARRIVED}
        < {blindness.LABEL_PAUSES} * max_over_time({LABEL_PAUSE}[{_span(blindness.LABEL_PAUSE_MEMORY_S)}])
        """,
        "No truth is arriving for {{ $labels.model }}",
        "None has come for {{ humanizeDuration $value }}, so a drop in recall cannot be seen.",
    ),
    # Against the model's latest truth rather than the clock, so that a pause in all truths is one alert.
    _alert(
        "ClassUnseen",
        f"""
        max by ({MODEL}) ({latest(series.LAST_LABELLED)})
        - on ({MODEL}) group_right ()
        max by ({CLASS}) ({latest(series.LAST_EXAMPLE)} and {latest(series.WATCHED)} == 1)
        > clamp_min(
          {blindness.UNSEEN_GAPS} * max by ({CLASS}) ({latest(series.EXAMPLE_GAP)}), {blindness.UNSEEN_S}
        )
        """,
        "{{ $labels.class }} ({{ $labels.model }}) has had no examples for far longer than usual",
        "Truths have come for {{ humanizeDuration $value }} without one, so its recall is unknown.",
        pending="1h",
    ),
    _alert(
        "ClassifierUnevenCoverage",
        f"min by ({CLASS}) (last_over_time({series.WITHHELD_LOWER}{{{_UNEVEN}}}[2m]))",
        "Recall of {{ $labels.class }} ({{ $labels.model }}) cannot be known",
        'Some predicted classes get far fewer labels than others. It is at least {{ printf "%.2f" $value }}'
        + with_series(
            f"{series.WITHHELD_UPPER}{{{_UNEVEN},...}}",
            (*DEPLOYMENT_LABELS, "model", "class"),
            ' and at most {{ printf "%.2f" .Value }}',
        )
        + ". Set default_truth or sampled, if either holds.",
        pending="15m",
    ),
    _alert(
        "ClassifierTooManyVersions",
        f'max by ({MODEL}) (increase({series.OVERFLOWED}{{field="version"}}[1h])) > 0',
        "{{ $labels.model }} has more versions in service than max_versions",
        "Those past it are judged together as __other__, where a bad one can hide among good ones.",
    ),
    _alert(
        "ClassifierTooManyModels",
        f'max by ({MODEL}) (increase({series.PREDICTIONS}{{model="__other__"}}[1h])) > 0',
        "There are more models than the catch-all * has room for",
        "The rest are judged together as __other__, where a bad one can hide among good ones.",
    ),
    _alert(
        "ClassifierUndeclaredLabels",
        f"""
        max by ({MODEL}, side) (increase({series.UNDECLARED}[1h])) >= {blindness.MIN_EVENTS}
        unless max by ({MODEL}, side) (increase({series.UNDECLARED}[1h]))
        < on ({MODEL}) group_left ()
        {blindness.UNDECLARED_SHARE}
        * max by ({MODEL}) (sum without (version, class) (increase({series.PREDICTIONS}[1h])))
        """,
        "{{ $labels.model }} is getting a {{ $labels.side }} that is not a declared label",
        'About {{ printf "%.0f" $value }} events of the last hour had one. The page shows the values.',
        pending="5m",
    ),
)


def _coverage_fall(labels: str) -> str:
    """Truths of the last day, over those that its predictions would have got at the week's coverage."""
    labelled = {span: f'sum by ({labels}) ({outcomes(span)}{{outcome=~"tp|fp"}})' for span in ("1d", "7d")}
    predicted = {span: f"sum by ({labels}) ({predictions(span)})" for span in ("1d", "7d")}
    return f"""(
          {labelled["1d"]}
          / (
            {predicted["1d"]}
            * {labelled["7d"]}
            / {predicted["7d"]}
            >= 50
          ) < 0.5
        )"""


COVERAGE_FALLING = _alert(
    "ClassifierCoverageFalling",
    f"""
        {_coverage_fall(MODEL)}
        or on ({MODEL}) {_coverage_fall(CLASS)}
    """,
    "Fewer predictions{{ with $labels.class }} of {{ . }}{{ end }} by {{ $labels.model }} get a truth",
    "The last day's coverage is {{ humanizePercentage $value }} of the week's. Recall may be biased.",
    pending="1h",
)


_HEADER = """\
# Written by `python -m generate` from generate/rules.py. Needs Prometheus 2.42 or later.
# docs/runbook.md explains each alert, and docs/metrics.md each recorded series.
"""

# By name: the interval, where Prometheus's own would be wastefully short, and the rules.
GROUPS: dict[str, tuple[str | None, tuple[RecordingRule | AlertingRule, ...]]] = {
    "recall-monitor": (
        None,
        (TARGET_UP, WORKER, BLIND, HELD, *CLASS_ALERTS, *MONITOR_ALERTS),
    ),
    "recall-monitor-labels": ("1m", (LABELS_ARRIVED, LABEL_PAUSE, *MODEL_ALERTS)),
    # Under the five minutes for which a query looks back.
    "recall-monitor-long-ranges": ("4m", (*LONG_RANGES, COVERAGE_FALLING)),
}


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, style="|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def rules_yaml() -> str:
    groups = [
        {"name": name, **({"interval": every} if every else {}), "rules": [rule.document() for rule in rules]}
        for name, (every, rules) in GROUPS.items()
    ]
    return _HEADER + yaml.dump({"groups": groups}, Dumper=_Dumper, sort_keys=False, width=110)
