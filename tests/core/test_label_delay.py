"""Labels whose delay depends on the outcome. The long form is `python -m benchmarks.truth`."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from benchmarks.truth.cases import (
    CASES,
    COLD_START,
    DAY,
    DEFECTS,
    GIVEN,
    HOUR,
    LABELS,
    MINUTE,
    SHAPES,
    START,
    Case,
    any_outcome_alike,
    batched,
    by_outcome,
    events_of,
    exponential,
    fixed,
    joined,
    lognormal,
    play,
    reviews,
    reviews_and_chargebacks,
    slow_misses,
    topics_of,
    trial,
    uniform,
)
from monitor.core.batch import DEFAULT_MODEL
from monitor.core.model_settings import ModelSettings
from monitor.core.scores import Scores, ratio
from monitor.core.streams import Stream
from monitor.core.time_bins import time_bins
from monitor.detector.alerts import RECALL_DROP
from monitor.engine.engine import Engine

QUICK_DEFECTS = replace(DEFECTS, a_day=20_000, share=0.2, rollout_ms=40 * HOUR, step_ms=2 * HOUR)


def assert_as_counted(scores):
    def all_of(each):
        return [*each.recall, *each.precision, *each.f1, each.accuracy, each.macro.f1, each.weighted.recall]

    np.testing.assert_array_equal(all_of(scores), all_of(Scores(scores.counts)))


def last_of(case, seed=0, **options):
    *_, (_, model, _) = play(case, seed, **options)
    return model


def readings_of(case, seeds=1):
    return np.concatenate([trial(case, seed)[0] for seed in range(seeds)]).view(np.recarray)


def share_held(readings):
    return np.mean((readings.lower <= readings.true) & (readings.true <= readings.upper))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.step_ms == DAY])
def test_intervals_hold_the_true_scores_of_the_fraud_model(name):
    assert share_held(readings_of(replace(CASES[name], step_ms=5 * DAY))) >= 0.9


def test_a_rollout_shows_no_gap_between_equal_versions_that_their_counts_show():
    case = replace(QUICK_DEFECTS, length_ms=44 * HOUR, window="6h", window_ms=6 * HOUR)
    new, old = (each.windows["6h"] for each in last_of(case).streams)
    assert Scores(new.counts).recall[1] < 0.8 < 0.93 < Scores(old.counts).recall[1]
    np.testing.assert_allclose([new.recall[1], old.recall[1]], 0.9, atol=0.05)
    np.testing.assert_allclose([new.accuracy, old.accuracy], 0.976, atol=0.008)
    assert new.miss_weight[1] < 0.5


def test_a_broken_version_shows_its_true_recall_long_before_its_chargebacks_are_in():
    case = replace(CASES["broken"], length_ms=80 * DAY, step_ms=5 * DAY, share=0.03)
    model = last_of(case)
    new, old = (each.windows["7d"] for each in model.streams)
    assert Scores(new.counts).recall[1] > 0.3
    assert new.recall[1] == pytest.approx(0.11, abs=0.04)
    assert old.counts.tp[1] == 0
    assert old.recall[1] == pytest.approx(0.74, abs=0.05)
    assert np.isnan([old.precision[1], old.f1[1], old.accuracy]).all()
    hits_s, misses_s = model.label_delay_s
    assert (hits_s[1], misses_s[1]) == pytest.approx((2.1 * 3_600, 24.5 * 86_400), rel=0.2)


@pytest.mark.parametrize("name", ["healthy", "ok unless flagged"])
def test_recall_is_not_known_while_the_slowest_labels_may_not_have_been_seen(name):
    case = replace(CASES[name], length_ms=30 * DAY, step_ms=10 * DAY)
    scores = last_of(case).overall("7d")
    assert np.isnan([scores.recall[1], scores.f1[1], scores.macro.f1]).all()
    assert scores.recall_is_early[1]


def test_a_precision_of_0_from_labels_that_are_yet_to_be_corrected_has_a_wide_interval():
    readings = readings_of(replace(CASES["ok for all, healthy"], length_ms=20 * DAY, step_ms=2 * DAY))
    assert share_held(readings[readings.score == "precision"]) == 1


def test_labels_that_will_be_corrected_count_for_less():
    case = replace(
        CASES["ok for all"], recall=0.8, length_ms=100 * DAY, step_ms=20 * DAY, share=0.03, a_day=1_000
    )
    scores, true = last_of(case).overall("7d"), 0.024 / (0.024 + 0.97 * 0.005)
    assert Scores(scores.counts).precision[1] < 0.5
    lower, upper = (end[1] for end in scores.precision_interval)
    assert 0.6 < lower < true < upper


@pytest.mark.parametrize("seed", range(3))
def test_a_collapse_under_delays_that_are_alike_changes_no_score(seed):
    case = Case(any_outcome_alike, new_recall=0.1, rollout_ms=6 * DAY, length_ms=12 * DAY, share=0.1)
    for time_ms, model, _ in play(case, seed):
        for each in model.streams:
            assert_as_counted(each.windows["7d"])
            assert type(each.windows["7d"]) is Scores or time_ms <= 3 * DAY


def test_a_collapse_under_labels_that_come_in_one_batch_changes_no_score():
    def at_once(_, events):
        return [(np.arange(len(events.truth)), events.truth, START + 2 * DAY - events.time_ms)]

    def until_then(random, events):
        ((rows, truth, delay_ms),) = at_once(random, events)
        return [(rows[delay_ms > 0], truth[delay_ms > 0], delay_ms[delay_ms > 0])]

    case = Case(until_then, new_recall=0.0, rollout_ms=DAY, length_ms=6 * DAY, share=0.3)
    for _, model, _ in play(case, 0):
        assert_as_counted(model.overall("7d"))
        assert not (model.counts.delays.fit and model.counts.delays.fit.depends_on_outcome)


@pytest.mark.parametrize("shape", SHAPES)
def test_from_a_cold_start_delays_that_are_alike_change_no_score_and_withhold_none(shape):
    case = replace(COLD_START, labelling=partial(by_outcome, shape, 3 * HOUR, 3 * HOUR))
    for _, model, _ in play(case, 0):
        (stream,) = model.streams
        assert_as_counted(stream.windows["24h"])
        np.testing.assert_array_equal(stream.recent.recall, ratio(stream.recent.hits, stream.recent.support))


@pytest.mark.parametrize("name", [name for name in CASES if "cold start" in name])
def test_intervals_hold_from_the_first_reading(name):
    readings = readings_of(replace(CASES[name], length_ms=8 * HOUR), seeds=3)
    assert share_held(readings[readings.score == "recall"]) >= 0.85
    assert share_held(readings) >= 0.9


def test_a_recall_is_withheld_while_only_errors_have_been_labelled():
    scores = last_of(replace(CASES["cold start, slow hits, fixed"], length_ms=3 * HOUR)).overall("24h")
    assert scores.counts.fn[1] > 0 == scores.counts.tp[1]
    assert np.isnan([scores.recall[1], scores.accuracy]).all()
    assert scores.recall_is_early[1]


def test_a_recall_is_shown_once_few_predictions_can_still_bring_a_hit():
    scores = last_of(replace(COLD_START, labelling=DEFECTS.labelling, length_ms=12 * HOUR)).overall("24h")
    assert scores.recall[1] == pytest.approx(0.9, abs=0.05)


def test_an_interval_allows_for_a_dependence_that_is_only_suspected():
    case = replace(COLD_START, labelling=partial(by_outcome, fixed, 6 * HOUR, 2 * HOUR), length_ms=10 * HOUR)
    assert share_held(readings_of(case, seeds=2)) >= 0.95
    case = replace(case, labelling=partial(by_outcome, lognormal, 6 * HOUR, 2 * HOUR), a_day=40_000)
    assert share_held(readings_of(case, seeds=3)) >= 0.9


@pytest.mark.parametrize("shape", [fixed, exponential])
def test_errors_that_come_before_any_hit_raise_no_alert_against_a_given_baseline(shape):
    labelling = partial(by_outcome, shape, 6 * HOUR, 10 * MINUTE)
    case = replace(COLD_START, labelling=labelling, a_day=300_000, share=0.3, length_ms=10 * HOUR)
    assert trial(case, 0)[1] == []


@pytest.mark.parametrize("settings", [{}, GIVEN], ids=["learned", "given"])
def test_misses_between_nightly_batches_of_hits_page_only_when_they_are_too_many(settings):
    labelling = partial(by_outcome, batched, 12 * HOUR, 10 * MINUTE)
    times = {"rollout_ms": 8 * DAY + 5 * HOUR, "length_ms": 13 * DAY, "step_ms": DAY}
    case = replace(
        COLD_START, labelling=labelling, settings=settings, new_recall=0.2, keeps_name=True, **times
    )
    pages_ms = [time_ms for time_ms, level in trial(case, 0)[1] if level == "page"]
    assert min(pages_ms) > case.rollout_ms


def test_a_poor_recall_pages_as_soon_in_a_backlog_as_live_if_hits_and_misses_come_as_corrections():
    case = replace(CASES["ok for all"], a_day=5_000, length_ms=14 * DAY)
    live, backlog = (trial(replace(case, step_ms=each), 2)[1] for each in (6 * HOUR, 14 * DAY))
    assert [level for _, level in live] == ["page"]
    assert backlog == live


def test_a_daily_cycle_hides_no_poor_recall_if_hits_and_misses_take_equally_long():
    case = replace(CASES["ok for all"], recall=0.3, busy_ms=6 * HOUR, length_ms=36 * DAY, step_ms=12 * DAY)
    assert "page" in [level for _, level in trial(case, 0)[1]]


WAVE = replace(CASES["a wave of fraud"], a_day=1_000, share=0.03, rollout_ms=50 * DAY, length_ms=85 * DAY)


def test_the_chargebacks_from_a_wave_of_fraud_raise_no_alert():
    assert not trial(replace(WAVE, step_ms=17 * DAY), 0)[1]


def test_a_loss_of_hits_is_not_put_down_to_less_fraud():
    case = replace(WAVE, wave=1, new_recall=0.11, keeps_name=True, length_ms=54 * DAY, step_ms=27 * DAY)
    assert [time_ms > case.rollout_ms for time_ms, level in trial(case, 0)[1] if level == "page"] == [True]


def test_an_interval_is_as_wide_during_a_wave_as_its_few_misses_make_it():
    scores = last_of(replace(WAVE, wave=10, length_ms=56 * DAY, step_ms=28 * DAY), 2).overall("7d")
    assert scores.counts.tp[1] > 15 * scores.counts.fn[1]
    assert scores.recall_interval[0][1] < WAVE.recall


SLOW_MISSES = replace(
    COLD_START, settings={}, labelling=partial(slow_misses, uniform, 10 * MINUTE, 8 * HOUR), share=0.2
)
FALL = {"keeps_name": True, "rollout_ms": 30 * HOUR, "length_ms": 54 * HOUR, "step_ms": 2 * HOUR}
FALL |= {"window": "3h", "window_ms": 3 * HOUR}


@pytest.mark.parametrize(
    "labelling", [SLOW_MISSES.labelling, partial(by_outcome, uniform, 8 * HOUR, 10 * MINUTE)]
)
def test_a_fall_within_a_version_is_withheld_until_the_slow_labels_show_it(labelling):
    readings = readings_of(replace(SLOW_MISSES, labelling=labelling, new_recall=0.4, **FALL))
    assert share_held(readings[readings.time_ms > 30 * HOUR]) >= 0.9
    recalls = readings[readings.score == "recall"]
    shown = dict(zip(recalls.time_ms // HOUR, recalls.shown, strict=True))
    np.testing.assert_allclose([shown[30], shown[34], shown[54]], [0.9, np.nan, 0.4], atol=0.06)


def with_more_frauds(monkeypatch, *, flagged):
    """From the rollout on, a fifth of the other payments become frauds, with this recall."""

    def changed(case, random):
        events = events_of(case, random)
        is_added = (events.time_ms > START + case.rollout_ms) & (random.random(len(events.truth)) < 0.2)
        prediction = np.where(
            is_added & (events.truth == 0), random.random(len(is_added)) < flagged, events.prediction
        )
        return events._replace(truth=events.truth | is_added, prediction=prediction)

    monkeypatch.setattr("benchmarks.truth.cases.events_of", changed)


def test_a_class_that_becomes_more_common_does_not_seem_to_gain_recall(monkeypatch):
    with_more_frauds(monkeypatch, flagged=0.6)
    scores = last_of(replace(SLOW_MISSES, recall=0.6, **FALL | {"length_ms": 34 * HOUR})).overall("3h")
    assert Scores(scores.counts).recall[1] > 0.7
    assert np.isnan(scores.recall[1])
    assert scores.recall_interval[0][1] < 0.6


def test_a_new_kind_of_miss_withholds_recall_from_its_first_labels(monkeypatch):
    with_more_frauds(monkeypatch, flagged=0)
    labelling = partial(slow_misses, exponential, 10 * MINUTE, 4 * HOUR)
    case = replace(SLOW_MISSES, labelling=labelling, **FALL | {"length_ms": 34 * HOUR})
    scores = last_of(case).overall("3h")
    assert np.isnan(scores.recall[1])
    assert scores.recall_interval[0][1] < 0.55 < Scores(scores.counts).recall[1]


def test_a_window_between_two_batches_of_misses_does_not_show_a_perfect_recall():
    labelling = partial(slow_misses, batched, 10 * MINUTE, 12 * HOUR)
    case = replace(SLOW_MISSES, labelling=labelling, **FALL | {"length_ms": 90 * HOUR, "step_ms": 6 * HOUR})
    scores = last_of(case).overall("3h")
    assert scores.counts.fn[1] == 0
    assert np.isnan(scores.recall[1])
    assert scores.recall_interval[0][1] < 0.9


@pytest.mark.parametrize("labelled", [{"settings": {"sampled": True}}, {"unflagged_count": 50}])
def test_a_baseline_learned_from_sampled_labels_is_the_true_recall_and_a_fall_from_it_pages(labelled):
    case = Case(
        reviews, new_recall=0.11, a_day=10_000, share=0.1, rollout_ms=12 * DAY, length_ms=16 * DAY, **labelled
    )
    *_, (_, healthy, _) = play(replace(case, length_ms=12 * DAY), 0)
    assert healthy.detector.classes.baseline[1] == pytest.approx(0.74, abs=0.08)
    first, *_ = (each for *_, alerts in play(case, 0) for each in alerts if each.key.name == RECALL_DROP)
    assert (first.level, first.fired_ms > START + case.rollout_ms) == ("page", True)


@pytest.mark.parametrize("name", ["broken", "ok for all", "reviews only, event_count"])
def test_the_benchmark_pairs_labels_as_the_join_does(name):
    case = replace(CASES[name], a_day=200, share=0.1, step_ms=17 * DAY)
    expected, found = (figures(last_of(case, through_join=each)) for each in (slice(None), None))
    np.testing.assert_allclose(found, expected)


def test_an_event_count_that_is_a_sampling_weight_does_not_narrow_the_interval():
    scores = last_of(replace(CASES["reviews only, event_count"], length_ms=10 * DAY)).overall("7d")
    assert np.ptp(np.array(scores.recall_interval)[:, 1]) > 0.6


SMALL_FRAUD = Case(
    reviews_and_chargebacks,
    {"default_truth": "ok"},
    new_recall=0.5,
    length_ms=80 * DAY,
    a_day=300,
    share=0.05,
)


def figures(model):
    return [
        [*each.windows["7d"].recall_interval, each.windows["7d"].counts.support, *each.recent]
        for each in model.streams
    ]


def restart_at_each_step(monkeypatch):
    advance = Engine.advance

    def advance_and_restart(engine, *times, **options):
        alerts, saved = advance(engine, *times, **options), engine.dump()
        engine._models = {name: engine._new_model(name) for name in saved}
        assert engine.restore(saved) == []
        return alerts

    monkeypatch.setattr(Engine, "advance", advance_and_restart)


def test_restarts_change_no_alert_of_reweighted_labels(monkeypatch):
    def alerts():
        case = replace(QUICK_DEFECTS, new_recall=0.0, a_day=5_000)
        return [(each.key, each.fired_ms) for *_, changes in play(case, 0) for each in changes]

    expected = alerts()
    restart_at_each_step(monkeypatch)
    assert alerts() == expected != []


def test_neither_batches_nor_the_order_of_topics_nor_restarts_change_a_figure(monkeypatch):
    expected = figures(last_of(replace(SMALL_FRAUD, step_ms=40 * DAY)))
    restart_at_each_step(monkeypatch)
    found = figures(last_of(replace(SMALL_FRAUD, step_ms=2 * DAY), through_join=slice(None, None, -1)))
    np.testing.assert_allclose(found, expected)


def test_a_retired_version_keeps_its_recall_when_the_labels_are_reordered():
    case = replace(SMALL_FRAUD, share=0.2)
    now_ms, (read_ms, events) = START + case.length_ms, joined(case, *topics_of(case, 0))
    before, after = (
        Engine(
            {DEFAULT_MODEL: ModelSettings(labels=labels, **case.settings)},
            {"7d": 7 * 86_400},
            horizon_s=45 * 86_400,
        )
        for labels in (LABELS, LABELS[::-1])
    )
    before.add(events[read_ms < now_ms], now_ms)
    before.advance(now_ms, now_ms)
    after.restore(before.dump())
    expected, found = (
        each.snapshot(now_ms).models[0].scores("7d", [Stream("old")]).recall for each in (before, after)
    )
    assert expected[1] == pytest.approx(0.74, abs=0.08)
    np.testing.assert_allclose(found[::-1], expected)


def test_bins_only_merge_as_they_age():
    times = np.random.default_rng(0).integers(0, 10**6, 5_000)
    starts, widths = time_bins(times, 10**6, 8)
    assert (
        (starts <= times) & (times < starts + widths) & (widths <= np.maximum((10**6 - times) / 8, 1))
    ).all()
    for earlier in 0, 500_000, 999_999:
        np.testing.assert_array_equal(time_bins(time_bins(times, earlier, 8)[0], 10**6, 8), (starts, widths))


def test_the_stream_of_a_retired_version_waits_for_its_labels():
    case = replace(SMALL_FRAUD, a_day=30, window="1h", window_ms=HOUR, step_ms=10 * DAY)
    assert Stream("old") in last_of(case).versions


def test_the_estimate_learns_only_from_predictions_whose_slow_labels_are_in(monkeypatch):
    def with_confidence(case, seed):
        predictions, *truths = topics_of(case, seed)
        return [replace(predictions, confidence=np.full(len(predictions), 0.9)), *truths]

    monkeypatch.setattr("benchmarks.truth.cases.topics_of", with_confidence)
    case = replace(SMALL_FRAUD, new_recall=None, share=0.2, step_ms=20 * DAY)
    estimates = [model.streams[0].estimates["7d"].recall[1] for _, model, _ in play(case, 0)]
    np.testing.assert_allclose(estimates, [np.nan, np.nan, 0.74, 0.74], atol=0.04)


def test_misses_that_come_hours_before_any_hit_is_due_are_not_taken_for_retries():
    def hits_last(random, events):
        rows, is_hit = np.arange(len(events.truth)), events.truth == events.prediction
        delay_ms = (
            np.where(is_hit, random.uniform(5, 7, len(rows)), random.exponential(1 / 6, len(rows))) * HOUR
        )
        return [(rows, events.truth, delay_ms)]

    times = {"rollout_ms": 27 * HOUR, "length_ms": 39 * HOUR, "step_ms": 13 * HOUR}
    case = replace(DEFECTS, labelling=hits_last, a_day=10_000, share=0.09, new_recall=0.05, **times)
    rules = {alert.rule for *_, alerts in play(case, 7) for alert in alerts}
    assert "baseline" in rules
    assert "retries" not in rules
