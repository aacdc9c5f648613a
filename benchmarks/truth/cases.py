"""A fraud model and a defect model whose true recall is known, labelled in the ways that such models are."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from monitor.core.batch import DEFAULT_MODEL, OFFSET_BITS, Batch, Kind
from monitor.core.columns import Coded
from monitor.core.model_settings import ModelSettings
from monitor.engine.engine import Engine
from monitor.runtime.accounting import MessageCounts
from monitor.runtime.files.joining import TemporaryJoin
from monitor.runtime.scorer import Scorer

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
START = 20_000 * DAY
LABELS = ["ok", "fraud"]
HEALTHY = 0.74
FALSE_POSITIVES = 0.005
REVIEWED = 0.02


class Events(NamedTuple):
    time_ms: np.ndarray
    is_new: np.ndarray  # Of the version that is rolled out.
    recall: np.ndarray  # The chance that a fraud at this time is flagged.
    truth: np.ndarray
    prediction: np.ndarray


def reviews(random, events):
    """Flagged payments and 2% of the rest, within hours."""
    rows = np.flatnonzero((events.prediction == 1) | (random.random(len(events.truth)) < REVIEWED))
    return [(rows, events.truth[rows], random.exponential(3 * HOUR, len(rows)))]


def chargebacks(random, events, among):
    rows = np.flatnonzero(among & (events.truth == 1))
    return [(rows, events.truth[rows], random.uniform(5 * DAY, 45 * DAY, len(rows)))]


def reviews_and_chargebacks(random, events):
    (reviewed,) = reviews(random, events)
    return [reviewed, *chargebacks(random, events, ~np.isin(np.arange(len(events.truth)), reviewed[0]))]


def chargebacks_only(random, events):
    return chargebacks(random, events, True)


def ok_for_all(random, events):
    """At once, and then chargebacks for every fraud."""
    rows = np.arange(len(events.truth))
    return [(rows, 0 * rows, random.uniform(0, MINUTE, len(rows))), *chargebacks(random, events, True)]


def ok_unless_flagged(random, events):
    """As `ok_for_all`, but flagged payments are reviewed."""
    rows, is_flagged = np.arange(len(events.truth)), events.prediction == 1
    first = rows, events.truth * is_flagged, random.exponential(np.where(is_flagged, 3 * HOUR, MINUTE))
    return [first, *chargebacks(random, events, ~is_flagged)]


# Shapes of delay. Each gives the delays of predictions at these times, with about these means.
def fixed(_random, _time_ms, mean_ms):
    return mean_ms


def uniform(random, _, mean_ms):
    return random.uniform(0.5 * mean_ms, 1.5 * mean_ms)


def exponential(random, _, mean_ms):
    return random.exponential(mean_ms)


def lognormal(random, _, mean_ms):
    return mean_ms * random.lognormal(-0.5, 1, len(mean_ms))


def batched(_, time_ms, mean_ms):
    """At the next run of a job, so that a mean of 12 hours is a daily batch."""
    return -time_ms % (2 * mean_ms)


def by_outcome(shape, hits_ms, errors_ms, random, events):
    mean_ms = np.where(events.truth == events.prediction, hits_ms, errors_ms)
    return [(np.arange(len(mean_ms)), events.truth, shape(random, events.time_ms, mean_ms))]


def slow_misses(shape, others_ms, misses_ms, random, events):
    mean_ms = np.where(events.truth > events.prediction, misses_ms, others_ms)
    return [(np.arange(len(mean_ms)), events.truth, shape(random, events.time_ms, mean_ms))]


def provisional(share, shape, hits_ms, misses_ms, random, events):
    """This share of the predictions is labelled `ok` at once. Every fraud is labelled later."""
    rows, frauds = np.flatnonzero(random.random(len(events.truth)) < share), np.flatnonzero(events.truth)
    mean_ms = np.where(events.prediction[frauds], hits_ms, misses_ms)
    later = frauds, events.truth[frauds], 2_000 + shape(random, events.time_ms[frauds], mean_ms)
    return [(rows, 0 * rows, np.full(len(rows), 1_000)), later]


def any_outcome_alike(random, events):
    return [(np.arange(len(events.truth)), events.truth, random.exponential(2 * DAY, len(events.truth)))]


@dataclass(frozen=True)
class Case:
    labelling: Callable  # Gives, for each topic of truths: rows, their labels and their delays.
    settings: dict = field(default_factory=dict)
    recall: float = HEALTHY
    new_recall: float | None = None  # Of the version that takes over at `rollout_ms`, if any does.
    rollout_ms: int = 65 * DAY
    keeps_name: bool = False  # The recall changes within one version.
    retrained_ms: int | None = None  # If given, there is a new version this often instead.
    length_ms: int = 85 * DAY
    step_ms: int = DAY
    a_day: int = 2_500
    busy_ms: int = DAY  # Of each day. The rest has no traffic.
    share: float = 0.005
    wave: float = 1  # The share is so many times as high for `wave_ms` from `rollout_ms`.
    wave_ms: int = 7 * DAY
    horizon_ms: int = 45 * DAY
    window: str = "7d"
    window_ms: int = 7 * DAY
    unflagged_count: int = 1  # Above 1, only the reviewed ones are sent, each with this `event_count`.

    @property
    def bad_from_ms(self):
        """From when a page is right."""
        if self.recall < HEALTHY:
            return 0
        return self.length_ms if self.new_recall in (None, self.recall) else self.rollout_ms


BY_DEFAULT = {"default_truth": "ok"}
DEFECTS = Case(
    partial(by_outcome, exponential, 6 * HOUR, 10 * MINUTE),
    recall=0.9,
    new_recall=0.9,
    rollout_ms=36 * HOUR,
    length_ms=48 * HOUR,
    step_ms=HOUR,
    a_day=86_400,
    share=0.01,
    horizon_ms=7 * DAY,
    window="24h",
    window_ms=DAY,
)
FIXED_DELAYS = replace(DEFECTS, labelling=partial(by_outcome, fixed, 6 * HOUR, 10 * MINUTE))
GIVEN = {"baseline": {"ok": 1 - FALSE_POSITIVES, "fraud": DEFECTS.recall}}
FALL = Case(reviews_and_chargebacks, BY_DEFAULT, new_recall=0.3, keeps_name=True, length_ms=125 * DAY)
COLD_START = replace(DEFECTS, settings=GIVEN, new_recall=None, length_ms=24 * HOUR, a_day=20_000, share=0.05)
WAVE = Case(reviews_and_chargebacks, BY_DEFAULT, wave=5, length_ms=125 * DAY)
DEFECT_WAVE = replace(DEFECTS, recall=HEALTHY, new_recall=None, wave=4, wave_ms=18 * HOUR, length_ms=3 * DAY)
SLOW_MISSES = replace(DEFECT_WAVE, labelling=partial(slow_misses, uniform, 10 * MINUTE, 8 * HOUR))
SHAPES = fixed, uniform, exponential, lognormal, batched
CASES = {
    "healthy": Case(reviews_and_chargebacks, BY_DEFAULT),
    "renamed": Case(reviews_and_chargebacks, BY_DEFAULT, new_recall=HEALTHY),
    "renamed, no setting": Case(reviews_and_chargebacks, new_recall=HEALTHY),
    "broken": Case(reviews_and_chargebacks, BY_DEFAULT, new_recall=0.11),
    "broken, no setting": Case(reviews_and_chargebacks, new_recall=0.11),
    "falls within a version": FALL,
    "breaks within a version": replace(FALL, new_recall=0.11),
    "a wave of fraud": WAVE,
    "a third as much fraud": replace(WAVE, wave=1 / 3, wave_ms=60 * DAY),
    "collapses within a version": replace(FALL, new_recall=0.0, length_ms=85 * DAY),
    "chargebacks only, renamed": Case(chargebacks_only, BY_DEFAULT, new_recall=HEALTHY, length_ms=105 * DAY),
    "chargebacks only, broken": Case(chargebacks_only, BY_DEFAULT, new_recall=0.11, length_ms=105 * DAY),
    "ok for all, healthy": Case(ok_for_all, {"baseline": {"fraud": HEALTHY}}),
    "ok for all": Case(ok_for_all, {"baseline": {"fraud": HEALTHY}}, recall=0.135),
    "ok unless flagged": Case(ok_unless_flagged, {"baseline": {"fraud": HEALTHY}}, recall=0.135),
    "reviews only": Case(reviews, {"sampled": True}),
    "reviews only, broken": Case(reviews, {"sampled": True}, new_recall=0.11, length_ms=125 * DAY),
    "reviews only, no setting": Case(reviews),
    "reviews only, event_count": Case(reviews, unflagged_count=50),
    "errors first": DEFECTS,
    "errors first, collapse": replace(DEFECTS, new_recall=0.0),
    "errors first, fixed delays": FIXED_DELAYS,
    "errors first, fixed delays, collapse": replace(FIXED_DELAYS, new_recall=0.0),
    "errors first, fixed delays, given baseline": replace(FIXED_DELAYS, settings=GIVEN),
    "errors first, fixed delays, given baseline, collapse": replace(
        FIXED_DELAYS, settings=GIVEN, new_recall=0.0
    ),
    "errors first, falls within a version": replace(
        DEFECTS, new_recall=0.4, keeps_name=True, length_ms=3 * DAY
    ),
    "errors first, collapses within a version": replace(DEFECTS, new_recall=0.0, keeps_name=True),
    "errors first, four times as common": DEFECT_WAVE,
    "hits first, four times as common": SLOW_MISSES,
    "hits first, a fifth as common": replace(SLOW_MISSES, wave=1 / 5),
    "hits first, falls within a version": replace(SLOW_MISSES, wave=1, new_recall=0.3, keeps_name=True),
    "cold start, ok for some": replace(
        COLD_START, labelling=partial(provisional, 0.5, fixed, 6 * HOUR, 10 * MINUTE)
    ),
    **{
        f"cold start, {name}, {shape.__name__}": replace(
            COLD_START, labelling=partial(slow, shape, *means_ms)
        )
        for name, slow, means_ms in (
            ("slow hits", by_outcome, (4 * HOUR, 10 * MINUTE)),
            ("slow misses", slow_misses, (10 * MINUTE, 4 * HOUR)),
        )
        for shape in SHAPES
    },
}


def share_at(case, time_ms):
    since_ms = time_ms - START - case.rollout_ms
    return case.share * np.where((since_ms >= 0) & (since_ms < case.wave_ms), case.wave, 1)


def events_of(case, random):
    count = random.poisson(case.a_day * case.length_ms / DAY)
    time_ms = START + np.sort(random.integers(0, case.length_ms, count))
    time_ms -= time_ms % DAY * (DAY - case.busy_ms) // DAY
    has_changed = (time_ms >= START + case.rollout_ms) & (case.new_recall is not None)
    truth = random.random(count) < share_at(case, time_ms)
    recall = np.where(has_changed, case.new_recall or 0, case.recall)
    prediction = random.random(count) < np.where(truth, recall, FALSE_POSITIVES)
    is_new = has_changed & (not case.keeps_name)
    return Events(time_ms, is_new, recall, truth.astype(np.int64), prediction.astype(np.int64))


def topics_of(case, seed):
    """The predictions, and then each topic of truths. Each is in order of time. Ids are numbers."""
    random = np.random.default_rng(seed)
    events = events_of(case, random)
    truths = case.labelling(random, events)
    sent = truths[0][0] if case.unflagged_count > 1 else np.arange(len(events.truth))

    def topic(number, rows, time_ms, **columns):
        nothing = Coded.constant(None, len(rows))
        batch = replace(Batch.of(nothing, nothing, time_ms), id=rows.astype(object), **columns)
        batch = batch[np.argsort(time_ms, kind="stable")]
        return replace(batch, position=number << OFFSET_BITS | np.arange(len(rows)))

    version = Coded(events.is_new[sent].astype(np.int64), ["old", "new"])
    if case.retrained_ms:
        version = Coded.of_integers((events.time_ms[sent] - START) // case.retrained_ms).map("v{}".format)
    predictions = topic(
        0,
        sent,
        events.time_ms[sent],
        prediction=Coded(events.prediction[sent], LABELS),
        version=version,
        weight=np.where(events.prediction[sent] == 1, 1, case.unflagged_count),
    )
    return [predictions] + [
        topic(number, rows, events.time_ms[rows] + delay_ms.astype(np.int64), truth=Coded(labels, LABELS))
        for number, (rows, labels, delay_ms) in enumerate(truths, 1)
    ]


def joined(case, predictions, *truths):
    """What the join makes of these topics, at a small part of its cost. An id has two truths at most."""
    truths = Batch.concatenate(truths)
    truths = truths[np.argsort(truths.time_ms, kind="stable")]
    ids = predictions.id.astype(np.int64)
    rows, labels = ids.searchsorted(truths.id.astype(np.int64)), truths.truth.lookup(LABELS.index)
    delays_ms = truths.time_ms - predictions.time_ms[rows]

    def counted(kind, rows, truth, delay_ms, sign=1):
        own, ones = replace(predictions, id=None)[rows], np.ones(len(rows), np.int64)
        columns = {
            "time_ms": own.time_ms + delay_ms,
            "weight": sign * own.weight,
            "observations": sign * ones,
        }
        return replace(own, kind=kind * ones, truth=truth, label_delay_ms=delay_ms * ones, **columns)

    every, first = np.arange(len(predictions)), np.full(len(predictions), -1)
    labelled, places = np.unique(rows, return_index=True)
    first[labelled] = np.where(delays_ms[places] <= case.horizon_ms, places, -1)
    is_correction = (first[rows] >= 0) & (labels != labels[first[rows]])
    new, old = np.append(first[first >= 0], np.flatnonzero(is_correction)), first[rows[is_correction]]
    parts = [
        counted(Kind.EVENT, every, Coded.constant(None, len(every)), 0),
        counted(Kind.PAIR, rows[new], truths.truth[new], delays_ms[new]),
        counted(Kind.CORRECTION, rows[old], truths.truth[old], delays_ms[old], -1),
    ]
    # A correction takes back a pair at that pair's own time, but is read when the new label comes.
    reads_ms = [parts[0].time_ms, parts[1].time_ms, truths.time_ms[is_correction]]
    if default := case.settings.get("default_truth"):
        silent = every[first < 0]
        parts.append(counted(Kind.PAIR, silent, Coded.constant(default, len(silent)), case.horizon_ms))
        reads_ms.append(parts[-1].time_ms + 1)
    order = np.argsort(read_ms := np.concatenate(reads_ms), kind="stable")
    return read_ms[order], Batch.concatenate(parts)[order]


def play(case, seed, through_join=None):
    """After each step: the time since the start, the model's snapshot, and the alerts that changed.

    `through_join` has the real join read the topics, in the order of this slice.
    """
    models = {DEFAULT_MODEL: ModelSettings(labels=LABELS, **case.settings)}
    engine = Engine(models, {case.window: case.window_ms // 1000}, horizon_s=case.horizon_ms // 1000)
    topics = topics_of(case, seed)
    with ExitStack() as stack:
        if through_join:
            inputs = [(each.time_ms, replace(each, id=each.id.astype(str).astype(object))) for each in topics]
            inputs, join = inputs[through_join], TemporaryJoin(case.horizon_ms / 1000, stack, models)
        else:
            inputs, join = [joined(case, *topics)], None
        scorer = Scorer(engine, MessageCounts(), join)
        for now_ms in range(START + case.step_ms, START + case.length_ms + 1, case.step_ms):
            for read_ms, events in inputs:
                if len(batch := events[slice(*read_ms.searchsorted([now_ms - case.step_ms, now_ms]))]):
                    scorer.add(batch, now_ms)
            alerts = scorer.advance(now_ms - 1, now_ms)
            yield now_ms - START, scorer.snapshot(now_ms).models[0], alerts


def trial(case, seed):
    """Each reading of `fraud` that has an interval, and the time and level of each alert.

    A window's true score is that of the version's predictions in it, or else of its last one.
    """
    events, readings, alerts = events_of(case, np.random.default_rng(seed)), [], []
    frauds = Events(*(column[events.truth == 1] for column in events))
    for time_ms, model, changes in play(case, seed):
        alerts += [
            (each.fired_ms - START, each.level) for each in changes if each.is_firing and not each.is_dip
        ]
        for each in model.streams:
            is_new, ages_ms = each.stream.version == "new", START + time_ms - frauds.time_ms
            is_own = (frauds.is_new == is_new) & (ages_ms > 0)
            recalls = frauds.recall[is_own] if is_own.any() else events.recall[[-is_new]]
            recall = recalls[-max((ages_ms[is_own] < case.window_ms).sum(), 1) :].mean()
            share = share_at(case, START + time_ms - np.linspace(0, case.window_ms)).mean()
            precision = 1 - 1 / (1 + recall * share / (FALSE_POSITIVES * (1 - share)))
            scores = each.windows[case.window]
            for score, true, columns in (
                ("recall", recall, (scores.recall, *scores.recall_interval)),
                ("precision", precision, (scores.precision, *scores.precision_interval)),
                ("last_100", recalls[-100:].mean(), each.recent[2:]),
            ):
                readings.append((time_ms, is_new, score, true, *(column[1] for column in columns)))
    readings = np.rec.fromrecords(readings, names="time_ms,is_new,score,true,shown,lower,upper")
    return readings[~np.isnan(readings.lower)], alerts
