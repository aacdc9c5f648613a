"""Healthy models whose labels look like a fall, and the real falls that must page all the same."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from benchmarks.detection import real
from benchmarks.detection.player import pages
from benchmarks.truth import cases
from benchmarks.truth.cases import (
    COLD_START,
    DAY,
    HOUR,
    MINUTE,
    SLOW_MISSES,
    START,
    by_outcome,
    exponential,
    fixed,
    play,
    provisional,
)
from benchmarks.truth.real import DELAYS, LateLabels
from monitor.core.columns import Coded
from monitor.core.label_delay import LabelDelays, Weights
from monitor.core.model_settings import ModelSettings
from monitor.detector.alerts import RECALL_DROP
from monitor.engine.engine import Engine
from tests.core.test_label_delay import restart_at_each_step


def changes_in(case, seed=0):
    return [each for *_, alerts in play(case, seed) for each in alerts if not each.is_dip]


FIRST_HOURS = replace(
    COLD_START,
    recall=0.7,
    settings={"baseline": {"fraud": 0.7}},
    share=0.08,
    a_day=30_000,
    length_ms=8 * HOUR,
    step_ms=8 * HOUR,
)


@pytest.mark.parametrize("share", [0, 0.02, 0.2, 0.5, 1])
@pytest.mark.parametrize("shape", [fixed, exponential])
def test_misses_that_are_corrected_hours_before_hits_page_only_for_a_broken_model(shape, share):
    case = replace(FIRST_HOURS, labelling=partial(provisional, share, shape, 6 * HOUR, 10 * MINUTE))
    assert changes_in(case, 0) == changes_in(case, 1) == []
    assert changes_in(replace(case, recall=0.1))[0].fired_ms < START + HOUR


@pytest.mark.parametrize("share", [0.5, 1])
def test_hits_that_are_corrected_hours_before_misses_page_only_for_a_broken_model(share):
    case = replace(FIRST_HOURS, labelling=partial(provisional, share, exponential, 10 * MINUTE, 6 * HOUR))
    assert changes_in(case) == []
    assert changes_in(replace(case, recall=0.1))[0].level == "page"


def test_provisional_false_positives_do_not_lower_the_ceiling_once_the_first_hits_have_come():
    labelling = partial(provisional, 0.9, fixed, 6 * HOUR, 10 * MINUTE)
    assert changes_in(replace(FIRST_HOURS, labelling=labelling, share=0.3)) == []


TIMES = {"a_day": 10_000, "share": 0.1, "length_ms": 60 * HOUR, "step_ms": 30 * HOUR}
HITS_FIRST = replace(SLOW_MISSES, **TIMES)
ERRORS_FIRST = replace(HITS_FIRST, labelling=partial(by_outcome, fixed, 6 * HOUR, 10 * MINUTE))
FALL = replace(HITS_FIRST, wave=1, new_recall=0.2, keeps_name=True)


def drops_in(case, seed=0):
    drops = (each for each in changes_in(case, seed) if each.key.name == RECALL_DROP)
    return [(each.level, each.resolution) for each in drops]


@pytest.mark.parametrize(
    "case",
    [ERRORS_FIRST, HITS_FIRST, replace(HITS_FIRST, wave=1 / 5, wave_ms=3 * DAY, length_ms=90 * HOUR)],
    ids=["a wave whose misses come first", "the end of a wave whose hits come first", "a rarer class"],
)
def test_a_change_in_prevalence_raises_a_ticket_that_ends_by_itself(case):
    assert drops_in(case) == [("ticket", None), ("ticket", "recovered")]


def test_a_fall_that_looks_the_same_pages_once_the_slow_labels_confirm_it():
    ticket, *_ = changes = [each for each in changes_in(FALL, 1) if each.key.name == RECALL_DROP]
    assert (ticket.rule, ticket.level) == ("prevalence", "ticket")
    (page,) = [each for each in changes if each.level == "page"]
    assert page.fired_ms < START + FALL.rollout_ms + 13 * HOUR
    assert ticket.resolved("escalated", page.fired_ms, page.position) in changes


@pytest.mark.parametrize(
    "case",
    [
        replace(FALL, new_recall=0.02),
        replace(FALL, keeps_name=False),
        replace(FALL, labelling=ERRORS_FIRST.labelling),
    ],
    ids=["a collapse", "a rollout", "more misses without more predictions of the class"],
)
def test_a_fall_that_prevalence_cannot_explain_pages_at_once(case):
    assert drops_in(case, 1) == [("page", None)]


def test_a_surge_of_false_positives_is_no_wave(monkeypatch):
    def events_of(case, random, usual=cases.events_of):
        events = usual(case, random)
        is_added = (events.time_ms > START + case.rollout_ms) & (random.random(len(events.truth)) < 0.3)
        return events._replace(prediction=events.prediction | (is_added & (events.truth == 0)))

    monkeypatch.setattr(cases, "events_of", events_of)
    changes = changes_in(replace(FALL, labelling=ERRORS_FIRST.labelling), 1)
    assert [each.level for each in changes if each.key.class_name == "fraud"] == ["page"]


def test_a_recall_that_stays_near_0_pages_whatever_the_prevalence_seems_to_be(monkeypatch):
    monkeypatch.setattr(Weights, "prevalence_ratio", lambda *_: 100.0)
    drops = drops_in(replace(FALL, new_recall=0.0))
    assert (drops[0], ("page", None) in drops) == (("ticket", None), True)


def test_neither_batches_nor_restarts_change_such_a_ticket_or_its_page(monkeypatch):
    expected = [(each.rule, each.changed_ms) for each in changes_in(FALL, 1)]
    restart_at_each_step(monkeypatch)
    assert [
        (each.rule, each.changed_ms) for each in changes_in(replace(FALL, step_ms=3 * HOUR), 1)
    ] == expected


def test_a_baseline_soon_forgets_the_first_hours_in_which_only_hits_came():
    case = replace(HITS_FIRST, wave=1, recall=0.6, a_day=30_000, length_ms=30 * HOUR)
    ((_, model, _),) = play(case, 0)
    assert model.detector.classes.baseline[1] == pytest.approx(0.6, abs=0.05)


def test_a_daily_cycle_of_traffic_does_not_raise_a_learned_baseline():
    labelling = partial(by_outcome, exponential, 2 * DAY, HOUR)
    times = {"busy_ms": 12 * HOUR, "length_ms": 20 * DAY, "step_ms": 20 * DAY}
    case = replace(HITS_FIRST, labelling=labelling, wave=1, recall=0.5, a_day=2_000, **times)
    ((_, model, _),) = play(case, 0)
    assert model.detector.classes.baseline[1] == pytest.approx(0.5, abs=0.1)


def first_weeks(shared, name, labels):
    stream = real.Stream(shared / f"data/streams/{name}.csv.gz")
    stream.events = stream.events[stream.events.time_ms < stream.events.time_ms[0] + 16 * 7 * DAY]
    return LateLabels(stream, real.HEALTHY[name], DELAYS[labels], is_weekly=True).play(collapses=1)


def test_weekly_versions_whose_misses_come_late_are_quiet_and_a_collapse_pages(shared):
    changes, _, (to_page_ms,) = first_weeks(shared, "hotel", "hits first")
    assert pages(changes) == []
    assert to_page_ms < 7 * DAY


def test_a_real_stream_whose_errors_come_first_is_quiet_and_a_collapse_in_it_pages(shared):
    changes, errors, (to_page_ms,) = first_weeks(shared, "flight_carrier", "errors first")
    assert pages(changes) == []
    assert abs(np.mean(errors)) < 0.07
    assert to_page_ms < 2 * DAY


def take_days(are_hits, random, events):
    """Either the hits or the errors take one to four days, and the others minutes."""
    is_slow, count = (events.truth == events.prediction) == are_hits, len(events.truth)
    delay_ms = np.where(is_slow, random.uniform(DAY, 4 * DAY, count), random.exponential(15 * MINUTE, count))
    return [(np.arange(count), events.truth, delay_ms)]


DAYS_LATE = cases.Case(
    partial(take_days, False),
    recall=0.5,
    share=0.15,
    a_day=1_500,
    length_ms=14 * DAY,
    step_ms=2 * DAY,
    horizon_ms=7 * DAY,
)
RETRAINED = replace(DAYS_LATE, retrained_ms=DAY)
RETRAINED_COLLAPSE = replace(RETRAINED, new_recall=0.0, rollout_ms=12 * DAY)


def test_a_first_start_does_not_page_when_misses_begin_to_come_after_a_day():
    case = replace(DAYS_LATE, length_ms=8 * DAY, step_ms=8 * DAY)
    assert [seed for seed in range(6) if pages(changes_in(case, seed))] == []


@pytest.mark.parametrize("are_hits", [False, True])
@pytest.mark.parametrize("settings", [{}, {"max_versions": 2}])
def test_under_daily_retraining_the_baseline_is_right_and_nothing_pages(are_hits, settings):
    played = list(play(replace(RETRAINED, labelling=partial(take_days, are_hits), settings=settings), 0))
    assert pages([each for *_, alerts in played for each in alerts]) == []
    assert played[-1][1].detector.classes.baseline[1] == pytest.approx(0.5, abs=0.07)


def test_under_daily_retraining_a_class_that_becomes_rarer_raises_only_a_ticket():
    changes = changes_in(replace(RETRAINED, wave=1 / 3, rollout_ms=12 * DAY))
    assert {each.rule for each in changes} == {"prevalence"}


def test_under_daily_retraining_neither_restarts_nor_batches_change_an_alert(monkeypatch):
    expected = changes_in(RETRAINED_COLLAPSE)
    restart_at_each_step(monkeypatch)
    assert changes_in(replace(RETRAINED_COLLAPSE, step_ms=12 * HOUR)) == expected != []


def test_under_daily_retraining_a_new_label_does_not_bias_the_baseline(monkeypatch):
    def advance(engine, watermark_ms, *rest, usual=Engine.advance, **options):
        alerts = usual(engine, watermark_ms, *rest, **options)
        if watermark_ms + 1 == START + 10 * DAY:
            saved = engine.dump()
            engine.settings = {name: ModelSettings(labels=[*cases.LABELS, "new"]) for name in saved}
            engine._models = {name: engine._new_model(name) for name in saved}
            engine.restore(saved)
        return alerts

    monkeypatch.setattr(Engine, "advance", advance)
    *_, (_, model, _) = play(RETRAINED, 0)
    assert model.detector.classes.baseline[1] == pytest.approx(0.5, abs=0.03)


def with_versions(monkeypatch, number_of):
    """`number_of` gives each prediction's version, from its day and its place in a cycle of 0 to 9."""

    def topics_of(case, seed, usual=cases.topics_of):
        predictions, *labels = usual(case, seed)
        day = (predictions.time_ms - START) // DAY
        version = Coded.of_integers(number_of(day, np.arange(len(day)) % 10)).map("v{}".format)
        return [replace(predictions, version=version), *labels]

    monkeypatch.setattr(cases, "topics_of", topics_of)


SHADOWED = {"shadow_versions": ["v99"]}


@pytest.mark.parametrize(("tenths", "settings"), [(1, {}), (5, SHADOWED)], ids=["holdout", "shadow"])
def test_under_daily_retraining_a_long_lived_version_does_not_hide_a_collapse(monkeypatch, tenths, settings):
    def spare_the_long_lived(random, events):
        is_daily = np.arange(len(events.truth)) % 10 >= tenths
        events.prediction[is_daily & (events.time_ms >= START + 12 * DAY)] = 0
        return take_days(False, random, events)

    with_versions(monkeypatch, lambda day, place: np.where(place < tenths, 99, day))
    (page,) = pages(changes_in(replace(DAYS_LATE, labelling=spare_the_long_lived, settings=settings)))
    assert page.fired_ms > START + 12 * DAY


def test_under_daily_retraining_a_shadow_version_that_starts_does_not_page(monkeypatch):
    with_versions(monkeypatch, lambda day, place: np.where((day >= 12) & (place < 7), 99, day))
    assert pages(changes_in(replace(DAYS_LATE, a_day=3_000, settings=SHADOWED))) == []


def test_under_daily_retraining_a_broken_version_pages_before_its_hits_are_due():
    first, *_ = pages(changes_in(replace(RETRAINED_COLLAPSE, labelling=partial(take_days, True))))
    assert (first.key.version, first.is_ceiling) == ("v12", True)


def test_one_rollout_is_not_pooled_although_traffic_grows_tenfold(monkeypatch):
    with_versions(monkeypatch, lambda day, place: np.where(day >= 12, 1, np.where(place, 99, 0)))
    case = replace(DAYS_LATE, a_day=3_000, settings=SHADOWED)
    seen = []

    def pools_versions(*arguments, usual=LabelDelays._pools_versions):
        seen.append(usual(*arguments))
        return seen[-1]

    monkeypatch.setattr(LabelDelays, "_pools_versions", pools_versions)
    changes_in(case)
    assert seen
    assert not np.any(seen)
