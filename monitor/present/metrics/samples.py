"""The samples that a snapshot exports. What has left the snapshot has no series.

They come in two parts. The summary (alerts, health, and a few series a model) is always whole. The detail
grows as classes x versions x segments, so it has a budget, and the summary says when that has cut it.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import compress, product
from math import inf, nan

import numpy as np
from numpy.typing import ArrayLike

from monitor.config.server import MAX_SERIES
from monitor.core.batch import DEFAULT_VERSION
from monitor.core.completeness import ReweightedScores
from monitor.core.counts import Counts
from monitor.core.durations import parse_duration_s
from monitor.core.health import Health, JoinHealth
from monitor.core.labels import fingerprint
from monitor.core.model_settings import ModelSettings
from monitor.core.scores import Scores, ratio
from monitor.core.streams import Stream
from monitor.core.window import RECENT_WINDOW
from monitor.detector.alerts import RECALL_DROP, Alert, AlertKey
from monitor.engine.snapshot import ModelSnapshot, Snapshot, StreamSnapshot
from monitor.engine.verdict import VERDICTS
from monitor.present.blindness import current_verdicts
from monitor.present.metrics import series
from monitor.present.metrics.series import Metric
from monitor.present.metrics.vectors import LabelRows, Labels, Vector

MAX_FULL_MATRIX_CLASSES = 20
LARGEST_ERRORS = 50
LARGEST_SEGMENT_ERRORS = 10

_SCORES: Mapping[Metric, Callable[[Scores], ArrayLike]] = {
    series.RECALL: lambda scores: scores.recall,
    series.RECALL_LOWER: lambda scores: scores.recall_interval[0],
    series.RECALL_UPPER: lambda scores: scores.recall_interval[1],
    series.SUPPORT: lambda scores: scores.counts.support,
    series.PRECISION: lambda scores: scores.precision,
    series.PRECISION_LOWER: lambda scores: scores.precision_interval[0],
    series.PRECISION_UPPER: lambda scores: scores.precision_interval[1],
    series.F1: lambda scores: scores.f1,
    series.TP: lambda scores: scores.counts.tp,
    series.FP: lambda scores: scores.counts.fp,
    series.FN: lambda scores: scores.counts.fn,
    series.SHARE: lambda scores: scores.prediction_share,
    series.COVERAGE: lambda scores: ratio(scores.counts.tp + scores.counts.fp, scores.counts.predicted),
    series.EXCLUDED: lambda scores: np.where(scores.in_macro, np.nan, 1),
    series.ACCURACY: lambda scores: scores.accuracy,
    series.MACRO_CLASSES: lambda scores: scores.macro_classes,
    series.MACRO_F1: lambda scores: scores.macro.f1,
    series.MACRO_PRECISION: lambda scores: scores.macro.precision,
    series.MACRO_RECALL: lambda scores: scores.macro.recall,
    series.MICRO_F1: lambda scores: scores.micro.f1,
    series.MICRO_PRECISION: lambda scores: scores.micro.precision,
    series.MICRO_RECALL: lambda scores: scores.micro.recall,
    series.WEIGHTED_F1: lambda scores: scores.weighted.f1,
    series.WEIGHTED_PRECISION: lambda scores: scores.weighted.precision,
    series.WEIGHTED_RECALL: lambda scores: scores.weighted.recall,
    series.LABELLED_EVENTS: lambda scores: scores.counts.events,
    series.PREDICTED_EVENTS: lambda scores: scores.counts.predictions,
}


@dataclass(frozen=True, slots=True)
class DetailCut:
    """Which snapshot the detail is of, and what it lacks."""

    now_ms: int | None  # None if there is no detail at all.
    models: set[str] = field(default_factory=set)  # Those whose detail is not whole.

    @staticmethod
    def of_everything(snapshot: Snapshot) -> "DetailCut":
        return DetailCut(None, {model.name for model in snapshot.models})


def snapshot_vectors(snapshot: Snapshot, max_series: int = MAX_SERIES) -> list[Vector]:
    detail, cut = detail_vectors(snapshot, max_series)
    return [*detail, *summary_vectors(snapshot, cut)]


def summary_vectors(snapshot: Snapshot, cut: DetailCut) -> Iterator[Vector]:
    for model in snapshot.models:
        yield from _model_summary(model)
        yield from _alerts(model)
        yield Vector(series.DETAIL_CUT, model.name in cut.models, Labels(model=model.name))
    yield Vector(series.WORKER, not snapshot.models)
    yield from _health(snapshot.health)
    if snapshot.models and cut.now_ms is not None:
        yield Vector(series.DETAIL_AGE, (snapshot.now_ms - cut.now_ms) / 1000)


def detail_vectors(snapshot: Snapshot, max_series: int) -> tuple[list[Vector], DetailCut]:
    """Fills the budget with verdicts, classes, versions and then segments, round robin by model.

    A model is scored no further than its first part that does not fit, so the budget bounds the time too.
    """
    kept: list[Vector] = []
    room, cut = max_series, DetailCut(snapshot.now_ms)
    for parts_of in (partial(_verdicts, snapshot), _classes, _versions, _segments):
        turns = deque((m.name, parts_of(m)) for m in snapshot.models if m.name not in cut.models)
        while turns:
            name, parts = turns.popleft()
            if (part := next(parts, None)) is None:
                continue
            if (size := sum(map(budgeted_size, part))) > room:
                cut.models.add(name)
                continue
            kept += part
            room -= size
            turns.append((name, parts))
    return kept, cut


def budgeted_size(vector: Vector) -> int:
    """Undefined series count too, so that the cut does not come and go with the traffic.

    `macro_excluded` is free: a class has it only while its recall, which is counted, has no series.
    """
    return 0 if vector.metric is series.EXCLUDED else len(vector.varying.rows)


def _model_summary(model: ModelSnapshot) -> Iterator[Vector]:
    settings, labels = model.settings, Labels(model=model.name)
    definition = labels.plus(
        fingerprint=fingerprint(settings.labels),
        task=settings.task,
        absent_policy=settings.absent,
        decision_rule=settings.decision_rule,
    )
    yield Vector(series.DEFINITION, 1, definition)
    yield Vector(series.LAST_LABELLED, model.last_labelled_ms and model.last_labelled_ms / 1000, labels)
    undeclared = {side: seen.events for side, seen in model.undeclared.items()}
    yield Vector.by(series.UNDECLARED, "side", undeclared, labels)
    yield Vector(series.NULL_PREDICTIONS, model.null_predictions, labels)
    yield Vector.by(series.OVERFLOWED, "field", model.pooled_events, labels)


def _verdicts(snapshot: Snapshot, model: ModelSnapshot) -> Iterator[list[Vector]]:
    part = []
    for version, found in current_verdicts(model, snapshot).items():
        labels = Labels(model=model.name, version=version)
        part.append(
            Vector.by(series.VERDICT, "verdict", {each: each == found.verdict for each in VERDICTS}, labels)
        )
        part.append(Vector(series.VERDICT_WAIT, found.wait_s, labels))
    yield part


def _classes(model: ModelSnapshot) -> Iterator[list[Vector]]:
    watch, settings, labels = model.detector.classes, model.settings, Labels(model=model.name)
    columns = {
        series.WATCHED: watch.is_watched,
        series.BASELINE: watch.baseline,
        series.LEARNING: watch.is_learning,
        series.DETECTION_DELAY: watch.collapse_delay_s,
        series.SMALLEST_DROP: watch.smallest_drop,
        series.LAST_EXAMPLE: watch.last_seen_s,
        series.EXAMPLE_GAP: watch.usual_gap_s,
        series.CLASS_ORDER: np.arange(1, len(settings.labels) + 1),
    }
    classes = _class_rows(settings)
    part = [Vector(metric, values, labels, classes) for metric, values in columns.items()]
    for reason, applies in {"rare": watch.is_too_rare, "noisy": watch.is_too_noisy}.items():
        ones = dict.fromkeys(compress(settings.labels, applies), 1)
        part.append(Vector.by(series.UNWATCHABLE, "class", ones, labels.plus(reason=reason)))
    part.append(Vector.by(series.MIN_RECALL, "class", settings.per_class(settings.min_recall), labels))
    yield [*part, *_completeness(model, labels, classes)]


def _completeness(model: ModelSnapshot, labels: Labels, classes: LabelRows) -> Iterator[Vector]:
    """What a query needs to get a fair recall from counts. With whole and prompt labels there is nothing."""
    if delays_s := model.label_delay_s:
        for outcome, values in zip(("hit", "miss"), delays_s, strict=True):
            yield Vector(series.CLASS_LABEL_DELAY, values, labels.plus(outcome=outcome), classes)
    windows = {window: model.overall(window) for window in model.counts.windows}
    windows[series.LONGEST_WINDOW] = windows[max(windows, key=parse_duration_s)]
    for window, scores in windows.items():
        if not isinstance(scores, ReweightedScores):
            continue
        here = labels.plus(window=window)
        # Over a long range the delays even out, and only sampling is left to allow for.
        if window != series.LONGEST_WINDOW or model.settings.sampled:
            weights = np.where(scores.miss_weight == 1, nan, scores.miss_weight)
            yield Vector(series.MISS_WEIGHT, weights, here, classes)
        reasons = {
            "uneven" if model.uneven_coverage else "unlabelled": scores.recall_lacks_labels,
            "early": scores.recall_is_early & ~scores.recall_lacks_labels,
        }
        lower, upper = scores.recall_interval
        for reason, is_withheld in reasons.items():
            if is_withheld.any():
                why = here.plus(reason=reason)
                yield Vector(series.WITHHELD_LOWER, np.where(is_withheld, lower, nan), why, classes)
                yield Vector(series.WITHHELD_UPPER, np.where(is_withheld, upper, nan), why, classes)


def _versions(model: ModelSnapshot) -> Iterator[list[Vector]]:
    """The newest version first: its counters, and then each window."""
    settings, classes = model.settings, _class_rows(model.settings)
    streams = [stream for stream in model.counts.streams if stream.segment_by is None]
    for stream in streams[::-1] or [Stream(DEFAULT_VERSION)]:
        version, labels = model.stream(stream), Labels(model=model.name, version=stream.version)
        yield list(_counters(version, labels, classes))
        for window, scores in version.windows.items():
            here = labels.plus(window=window)
            part = list(_version_scores(scores, settings, here, classes))
            if estimate := version.estimates.get(window):
                metrics = series.ESTIMATE, series.ESTIMATE_LOWER, series.ESTIMATE_UPPER
                part += [Vector(*each, here, classes) for each in zip(metrics, estimate, strict=True)]
            yield part
        labels = labels.plus(window=RECENT_WINDOW)
        yield [Vector(metric, values, labels, classes) for metric, values in _recent(version).items()]


def _counters(version: StreamSnapshot, labels: Labels, classes: LabelRows) -> Iterator[Vector]:
    if version.lifetime:
        yield Vector(series.PREDICTIONS, version.lifetime.predicted, labels, classes)
    for metric, counts in {series.OUTCOMES: version.lifetime, series.RETRACTED: version.retracted}.items():
        if counts and (metric is series.OUTCOMES or len(counts.cells)):
            for outcome, values in {"tp": counts.tp, "fp": counts.fp, "fn": counts.fn}.items():
                yield Vector(metric, values, labels.plus(outcome=outcome), classes)
    if version.estimate_error is not None:
        yield Vector(series.ESTIMATE_ERROR, version.estimate_error, labels, classes)


def _segments(model: ModelSnapshot) -> Iterator[list[Vector]]:
    """Those of the newest version first, in the order in which `segments` lists their fields."""
    settings, classes, streams = model.settings, _class_rows(model.settings), model.counts.streams
    age = {stream.version: -n for n, stream in enumerate(streams) if stream.segment_by is None}
    segments = [stream for stream in streams if stream.segment_by is not None]
    segments.sort(key=lambda each: (age.get(each.version, 1), settings.segments.index(each.segment_by or "")))
    for stream in segments:
        labels = Labels(model=model.name, version=stream.version)
        labels = labels.plus(segment_by=stream.segment_by or "", segment=stream.segment or "")
        yield list(_segment(model.stream(stream), settings, labels, classes))


def _class_rows(settings: ModelSettings) -> LabelRows:
    return LabelRows.along("class", tuple(settings.labels))


def _version_scores(
    scores: Scores, settings: ModelSettings, labels: Labels, classes: LabelRows
) -> Iterator[Vector]:
    values = {metric: read(scores) for metric, read in _SCORES.items()}
    if settings.beta:
        values[series.F_BETA] = scores.f_beta
        values[series.MACRO_F_BETA] = scores.macro.f_beta
        values[series.MICRO_F_BETA] = scores.micro.f_beta
        values[series.WEIGHTED_F_BETA] = scores.weighted.f_beta
    if settings.multi_label:
        values[series.SAMPLES_F1] = scores.samples_f1
    if settings.costs:
        values[series.COST] = scores.cost_per_event(settings.costs)
    for metric, value in values.items():
        yield _score_vector(metric, value, labels, classes)
    yield from _confusion(series.CONFUSION, scores.counts, labels)
    if settings.groups:
        yield from _groups(scores.rolled_up(settings.groups), labels)


def _segment(
    segment: StreamSnapshot, settings: ModelSettings, labels: Labels, classes: LabelRows
) -> Iterator[Vector]:
    for window, scores in segment.windows.items():
        here, values = labels.plus(window=window), _main_scores(scores)
        if settings.costs:
            values[series.COST] = scores.cost_per_event(settings.costs)
        for metric, value in values.items():
            yield _score_vector(series.of_segment(metric), value, here, classes)
        errors = scores.counts.largest_errors(LARGEST_SEGMENT_ERRORS)
        yield _cells(series.of_segment(series.CONFUSION), errors, here)
    for metric, value in _recent(segment).items():
        yield Vector(series.of_segment(metric), value, labels.plus(window=RECENT_WINDOW), classes)


def _groups(scores: Scores, labels: Labels) -> Iterator[Vector]:
    groups = LabelRows.along("class", scores.counts.labels)
    for metric, value in _main_scores(scores).items():
        yield _score_vector(series.of_group(metric), value, labels, groups)
    yield from _confusion(series.of_group(series.CONFUSION), scores.counts, labels)


def _main_scores(scores: Scores) -> dict[Metric, ArrayLike]:
    return {metric: _SCORES[metric](scores) for metric in series.MAIN_SCORES if metric in _SCORES}


def _recent(stream: StreamSnapshot) -> dict[Metric, ArrayLike]:
    return {
        series.RECALL: stream.recent.recall,
        series.RECALL_LOWER: stream.recent.lower,
        series.RECALL_UPPER: stream.recent.upper,
        series.SUPPORT: stream.recent.support,
    }


def _score_vector(metric: Metric, value: ArrayLike, labels: Labels, classes: LabelRows) -> Vector:
    if "class" in metric.labels:
        return Vector(metric, value, labels, classes)
    return Vector(metric, value, labels)


def _confusion(metric: Metric, counts: Counts, labels: Labels) -> Iterator[Vector]:
    size = len(counts.labels)
    if size > MAX_FULL_MATRIX_CLASSES:
        yield _cells(metric, counts.largest_errors(LARGEST_ERRORS), labels)
        return
    truth, prediction, events = counts.confusion()
    is_declared = (truth < size) & (prediction < size)
    matrix = np.zeros((size, size), events.dtype)  # Zeros keep a matrix panel square.
    matrix[truth[is_declared], prediction[is_declared]] = events[is_declared]
    values = matrix.diagonal() if counts.multi_label else matrix.ravel()
    yield Vector(metric, values, labels, _matrix_rows(counts.labels, counts.multi_label))
    others = zip(*(column[~is_declared].tolist() for column in (truth, prediction, events)), strict=True)
    yield _cells(metric, [(counts.name(row), counts.name(column), n) for row, column, n in others], labels)


def _cells(metric: Metric, cells: Sequence[tuple[str, str, int]], labels: Labels) -> Vector:
    return Vector(metric, [cell[2] for cell in cells], labels, _cell_rows(tuple(cell[:2] for cell in cells)))


@lru_cache(maxsize=64)
def _matrix_rows(names: tuple[str, ...], multi_label: bool) -> LabelRows:
    """Label sets have no cells between two labels, only hits and misses."""
    return _cell_rows(tuple(zip(names, names, strict=True) if multi_label else product(names, names)))


@lru_cache(maxsize=64)
def _cell_rows(cells: tuple[tuple[str, str], ...]) -> LabelRows:
    return LabelRows(("truth", "prediction"), cells)


def _alerts(model: ModelSnapshot) -> Iterator[Vector]:
    for alert in model.detector.alerts:
        yield Vector(_alert_metric(alert.key, series.ALERT), alert.is_firing, _alert_labels(alert.key))
        if alert.is_firing:
            yield from _explanation(alert)
    for key, firings in model.detector.firings.items():
        yield Vector(_alert_metric(key, series.ALERT_FIRINGS), firings, _alert_labels(key))


def _explanation(alert: Alert) -> Iterator[Vector]:
    key, labels = alert.key, _alert_labels(alert.key)
    for metric, value in {
        series.ALERT_BASELINE: alert.baseline,
        series.ALERT_RECALL: alert.observed if key.name == RECALL_DROP else None,
        series.ALERT_EXAMPLES: alert.examples,
        series.ALERT_START: alert.began_ms / 1000,
    }.items():
        yield Vector(_alert_metric(key, metric), value, labels)
    # The sentence is fixed when the alert fires, so it costs one series a firing.
    yield Vector.by(
        _alert_metric(key, series.ALERT_FIRED),
        "explanation",
        {alert.explanation: alert.fired_ms / 1000},
        labels.plus(rule=alert.rule),
    )
    yield Vector.by(_alert_metric(key, series.ALERT_CONFUSIONS), "prediction", dict(alert.missed_as), labels)


def _alert_metric(key: AlertKey, metric: Metric) -> Metric:
    return metric if key.segment_by is None else series.of_segment(metric)


def _alert_labels(key: AlertKey) -> Labels:
    labels = Labels(model=key.model, version=key.version)
    labels |= {"class": key.class_name, "severity": key.severity, "alert": key.name}
    if key.segment_by is not None:
        labels |= {"segment_by": key.segment_by, "segment": key.segment or ""}
    return labels


def _health(health: Health) -> Iterator[Vector]:
    yield Vector(series.SOURCE_UP, health.source_up)
    yield Vector(series.RELOADED, health.config_problem is None)
    complete_s = {window: time_ms / 1000 for window, time_ms in health.incomplete_windows.items()}
    yield Vector.by(series.WINDOW_COMPLETE, "window", complete_s)
    yield Vector(series.CAUGHT_UP, health.caught_up)
    yield Vector(series.BEHIND, health.behind_s)

    partitions = LabelRows(
        series.LAG.labels, [(each.topic, str(each.partition)) for each in health.partitions]
    )
    lags = [nan if each.lag_records is None else each.lag_records for each in health.partitions]
    yield Vector(series.LAG, lags, varying=partitions)
    yield Vector(series.STALLED, [each.is_stalled for each in health.partitions], varying=partitions)
    holding = [each.holds_alerts for each in health.partitions]
    yield Vector(series.HOLDS_ALERTS, holding, varying=partitions)

    results = LabelRows(series.MESSAGES.labels, health.messages)
    yield Vector(series.MESSAGES, list(health.messages.values()), varying=results)
    yield Vector.by(series.LOST, "reason", health.lost_records)
    yield Vector.by(series.REPLACED_TIMES, "reason", health.replaced_times)
    yield Vector.by(series.LATE, "window", health.late_events)

    if health.join:
        yield from _join(health.join)
    if state := health.state:
        yield Vector(series.STATE_UP, state.problem is None)
        yield Vector(series.STATE_SIZE, state.size_bytes)
        yield Vector(series.STATE_SAVED, state.saved_ms and state.saved_ms / 1000)


def _join(join: JoinHealth) -> Iterator[Vector]:
    yield Vector.by(series.PENDING, "side", join.pending)
    yield Vector.by(series.EXPIRED, "side", join.expired)
    yield Vector(series.MATCHES, join.matches)
    yield Vector(series.CORRECTIONS, join.corrections)

    bounds = LabelRows.along(
        "le", tuple("+Inf" if bound == inf else str(float(bound)) for bound in join.delay_buckets)
    )
    yield Vector(series.LABEL_DELAY, list(join.delay_buckets.values()), varying=bounds, suffix="_bucket")
    yield Vector(series.LABEL_DELAY, join.delay_buckets[inf], suffix="_count")
    yield Vector(series.LABEL_DELAY, join.delay_sum_s, suffix="_sum")
