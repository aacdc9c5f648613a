"""The one definition of every series, for the exporter, the rules, the dashboards and the reference."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Literal


@dataclass(frozen=True, slots=True, eq=False)
class Metric:
    name: str
    labels: tuple[str, ...]
    help: str
    kind: Literal["gauge", "counter", "histogram"] = "gauge"

    def __str__(self) -> str:
        return self.name


LONGEST_WINDOW = "longest"  # Lets a rule name that window, whatever it is called.

SECTIONS: dict[str, list[Metric]] = {}


class _Section:
    """Defines the metrics under one heading of the reference, which share a prefix and some labels."""

    def __init__(self, title: str, prefix: str, *labels: str) -> None:
        self._metrics = SECTIONS.setdefault(title, [])
        self._prefix, self._labels = prefix, labels

    def __call__(self, name: str, help: str, *labels: str, is_histogram: bool = False) -> Metric:
        metric = Metric(f"{self._prefix}_{name}", (*self._labels, *labels), help)
        if is_histogram or name.endswith("_total"):
            metric = replace(metric, kind="histogram" if is_histogram else "counter")
        self._metrics.append(metric)
        return metric


_add = _Section("Each class in a window", "classifier", "model", "version", "window", "class")
RECALL = _add(
    "recall", "Share of the class's examples that were predicted as it, allowing for missing labels."
)
RECALL_LOWER = _add("recall_lower", "Lower end of the 95% interval of recall.")
RECALL_UPPER = _add("recall_upper", "Upper end of the 95% interval of recall.")
SUPPORT = _add("support", "Examples of the class, which are the events that have it as their truth.")
PRECISION = _add("precision", "Share of the class's labelled predictions that were right.")
PRECISION_LOWER = _add("precision_lower", "Lower end of the 95% interval of precision.")
PRECISION_UPPER = _add("precision_upper", "Upper end of the 95% interval of precision.")
F1 = _add("f1", "2TP / (2TP + FP + FN).")
F_BETA = _add("f_beta", "F-beta, if the model sets `beta`.")
TP = _add("true_positives", "Examples of the class that were predicted as it.")
FP = _add("false_positives", "Predictions of the class whose truth was something else.")
FN = _add("false_negatives", "Examples of the class that were missed.")
SHARE = _add("prediction_share", "Share of all predictions, labelled or not, that named the class.")
COVERAGE = _add("label_coverage", "Truths that came for predictions of the class, over those predictions.")
EXCLUDED = _add("macro_excluded", "1 for a class that is absent and so left out of the macro averages.")
ESTIMATE = _add("estimated_recall", "Recall estimated from confidences, without labels. It never alerts.")
ESTIMATE_LOWER = _add("estimated_recall_lower", "Lower end of the estimate's interval.")
ESTIMATE_UPPER = _add("estimated_recall_upper", "Upper end of the estimate's interval.")

_add = _Section("All classes in a window", "classifier", "model", "version", "window")
ACCURACY = _add("accuracy", "Share of labelled events that were right; for label sets, the exact match.")
MACRO_CLASSES = _add("macro_classes", "Classes in the macro averages.")
MACRO_F1 = _add("macro_f1", "Mean F1 of the classes.")
MACRO_PRECISION = _add("macro_precision", "Mean precision of the classes.")
MACRO_RECALL = _add("macro_recall", "Mean recall of the classes.")
MACRO_F_BETA = _add("macro_f_beta", "Mean F-beta of the classes, if the model sets `beta`.")
MICRO_F1 = _add("micro_f1", "F1 of the counts of all classes together.")
MICRO_PRECISION = _add("micro_precision", "Precision of the counts of all classes together.")
MICRO_RECALL = _add("micro_recall", "Recall of the counts of all classes together.")
MICRO_F_BETA = _add("micro_f_beta", "F-beta of the counts of all classes together, if the model sets `beta`.")
WEIGHTED_F1 = _add("weighted_f1", "Mean F1 of the classes, by support.")
WEIGHTED_PRECISION = _add("weighted_precision", "Mean precision of the classes, by support.")
WEIGHTED_RECALL = _add("weighted_recall", "Mean recall of the classes, by support.")
WEIGHTED_F_BETA = _add("weighted_f_beta", "Mean F-beta of the classes, by support, if the model sets `beta`.")
SAMPLES_F1 = _add("samples_f1", "Mean F1 of single events, for a multi-label model.")
COST = _add("cost_per_event", "Mean cost of a labelled event, if the model sets `costs`.")
LABELLED_EVENTS = _add("labelled_events", "Events that have a truth.")
PREDICTED_EVENTS = _add("predicted_events", "Events that have a prediction, with or without a truth.")
CONFUSION = _add(
    "confusion",
    "Events in a cell: every cell up to 20 classes, else the largest errors.",
    "truth",
    "prediction",
)

_add = _Section("Partial and late labels", "classifier", "model", "class")
MISS_WEIGHT = _add(
    "miss_weight", "What a counted miss stands for, beside a hit, if not 1. All versions.", "window"
)
WITHHELD_LOWER = _add(
    "withheld_recall_lower", "The least that a withheld recall may be. All versions.", "window", "reason"
)
WITHHELD_UPPER = _add("withheld_recall_upper", "The most that it may be.", "window", "reason")
CLASS_LABEL_DELAY = _add(
    "label_delay_median_seconds", "How long a `hit` or a `miss` waits for its label.", "outcome"
)
ESTIMATE_ERROR = _add("estimate_error", "Mean distance of the estimate from the labels that came.", "version")

_add = _Section("Counters", "classifier", "model")
OUTCOMES = _add("outcomes_total", "Truths scored, by outcome: tp, fp or fn.", "version", "class", "outcome")
RETRACTED = _add(
    "outcomes_retracted_total", "Those that a corrected truth has replaced.", "version", "class", "outcome"
)
PREDICTIONS = _add("predictions_total", "Predictions of the class, labelled or not.", "version", "class")
UNDECLARED = _add("undeclared_total", "Events whose truth or prediction matched no declared label.", "side")
NULL_PREDICTIONS = _add("null_predictions_total", "Events whose prediction was null or blank.")
OVERFLOWED = _add("overflow_events_total", "Events pooled by the cap on versions or segment values.", "field")

_add = _Section("Alerts", "classifier", "model", "version", "class", "severity", "alert")
ALERT = _add("alert", "1 while a page or a ticket fires, and 0 for an hour after. Dips have no series.")
ALERT_FIRINGS = _add("alert_firings_total", "Times that the alert has fired.")
ALERT_BASELINE = _add("alert_baseline", "What the class fell below: a recall, or a share of predictions.")
ALERT_RECALL = _add("alert_recall", "Recall from the drop until the alert fired.")
ALERT_EXAMPLES = _add("alert_examples", "Examples, or predictions, from the drop until the alert fired.")
ALERT_START = _add("alert_start_timestamp_seconds", "About when the drop began.")
ALERT_FIRED = _add(
    "alert_fired_timestamp_seconds",
    "When the alert fired, by which rule, and why in words.",
    "rule",
    "explanation",
)
ALERT_CONFUSIONS = _add("alert_confusions", "The latest misses, by what was predicted instead.", "prediction")

_add = _Section("How well each class is watched", "classifier", "model", "class")
WATCHED = _add("watched", "1, or 0 for a class that is opted out of alerts.")
UNWATCHABLE = _add("unwatchable", "1 for a class that is too `rare` or too `noisy` to watch.", "reason")
BASELINE = _add("baseline_recall", "The recall that every version is judged against.")
LEARNING = _add("baseline_learning", "1 while the baseline is still being learned.")
MIN_RECALL = _add("min_recall", "The class's `min_recall`, if it has one.")
DETECTION_DELAY = _add("detection_delay_seconds", "Time to detect a fall to recall 0, at present traffic.")
SMALLEST_DROP = _add("smallest_detectable_drop", "The least fall in recall that would ever be detected.")
LAST_EXAMPLE = _add("last_example_timestamp_seconds", "Event time of the class's latest example.")
EXAMPLE_GAP = _add("example_gap_seconds", "The usual time between seconds that hold an example of the class.")

_add = _Section("Rollouts", "classifier", "model", "version")
VERDICT = _add(
    "verdict", "1 for the one of pass, fail and undecided that holds, and 0 for the others.", "verdict"
)
VERDICT_WAIT = _add(
    "verdict_wait_seconds", "About how long until an undecided version passes, if that can be told."
)

_add = _Section("Each model", "classifier", "model")
DEFINITION = _add(
    "definition_info",
    "1. Scores are comparable only while these labels stay the same.",
    "fingerprint",
    "task",
    "absent_policy",
    "decision_rule",
)
CLASS_ORDER = _add("class_order", "The class's place among the declared labels, from 1.", "class")
LAST_LABELLED = _add("last_labelled_timestamp_seconds", "Event time of the latest event with a truth.")
DETAIL_CUT = _add("detail_cut", "1 while scrapes lack some of the model's scores, for want of room or time.")

_add = _Section("The process", "recall_monitor")
WORKER = _add("worker", "1 for a worker, and 0 for a monitor.")
RELOADED = _add(
    "config_last_reload_successful", "1, or 0 while the file is refused and the old settings stay."
)
WINDOW_COMPLETE = _add(
    "window_complete_timestamp_seconds", "When a window that lacks its oldest events will be whole.", "window"
)
DETAIL_AGE = _add("detail_age_seconds", "How much older the scores in this scrape are than its alerts.")

_add = _Section("The source", "recall_monitor")
SOURCE_UP = _add("source_up", "1 while the source can be read. /readyz says why it cannot.")
CAUGHT_UP = _add("caught_up", "1 while no partition has a backlog.")
BEHIND = _add("behind_seconds", "How far the slowest partition with a backlog trails the clock.")
LAG = _add(
    "lag_records", "Records not yet read. There is no series while it is unknown.", "topic", "partition"
)
STALLED = _add("partition_stalled", "1 for a backlog that has not moved for a minute.", "topic", "partition")
HOLDS_ALERTS = _add(
    "partition_holds_alerts", "1 for a stalled partition that the detector waits for.", "topic", "partition"
)
MESSAGES = _add(
    "messages_total", "Messages read. Each has one result; rejections have a reason.", "result", "reason"
)
LOST = _add("lost_records_total", "Records that could never be read.", "reason")
REPLACED_TIMES = _add("replaced_times_total", "Event times that were replaced by arrival time.", "reason")
LATE = _add("late_events_total", "Events that were already too old for the window on arrival.", "window")

_add = _Section("The join", "recall_monitor")
PENDING = _add("join_pending", "Predictions or truths that wait for their other half.", "side")
EXPIRED = _add("join_expired_total", "Predictions or truths that reached the horizon alone.", "side")
MATCHES = _add("join_matches_total", "Pairs made.")
CORRECTIONS = _add("join_corrections_total", "Pairs that were moved by a corrected truth.")
LABEL_DELAY = _add("label_delay_seconds", "Time from a prediction to its truth.", is_histogram=True)

_add = _Section("Saved state", "recall_monitor_state")
STATE_UP = _add("up", "1, or 0 if the latest save failed.")
STATE_SIZE = _add("size_bytes", "Size of the state on disk.")
STATE_SAVED = _add("saved_timestamp_seconds", "When the state was last saved.")

# Segments and groups have names of their own, so that a sum over `classifier_support` counts no event twice.
# Segments multiply the number of series, so both get only these scores.
MAIN_SCORES = (
    *(RECALL, RECALL_LOWER, RECALL_UPPER, SUPPORT, PRECISION, F1),
    *(ACCURACY, MACRO_CLASSES, MACRO_F1, MICRO_F1, WEIGHTED_F1, COST, CONFUSION),
)
SEGMENT_LABELS = ("segment_by", "segment")


@cache
def of_segment(metric: Metric) -> Metric:
    return _variant(metric, "segment", SEGMENT_LABELS)


@cache
def of_group(metric: Metric) -> Metric:
    return _variant(metric, "group", ())


def _variant(metric: Metric, infix: str, labels: tuple[str, ...]) -> Metric:
    name = metric.name.replace("_", f"_{infix}_", 1)
    return Metric(name, (*metric.labels, *labels), f"As {metric}, by {infix}.", metric.kind)


SECTIONS["Segments"] = [of_segment(metric) for metric in (*MAIN_SCORES, *SECTIONS["Alerts"])]
SECTIONS["Groups"] = [of_group(metric) for metric in MAIN_SCORES if metric is not COST]
METRICS = tuple(metric for section in SECTIONS.values() for metric in section)
