"""What fires and what stays quiet: short forms of `benchmarks.detection`."""

import numpy as np
import pytest
from numpy.random import default_rng

from benchmarks.detection import healthy, real, recorded, upgrade
from benchmarks.detection.player import Player, drops, pages

SEEDS = range(9)


@pytest.mark.parametrize("rollout", upgrade.ROLLOUTS)
def test_a_collapse_is_caught_within_about_twelve_examples(rollout):
    runs = [upgrade.ROLLOUTS[rollout](default_rng(seed)) for seed in SEEDS]
    delays = [upgrade.delay(broken, upgrade.pages_ms(events)) for events, broken in runs]
    assert np.median(delays) <= 12
    assert max(delays) <= 20


@pytest.mark.parametrize("classes", [3, 1_000])
@pytest.mark.parametrize("rate", [1 / 60, 10_000])
def test_false_alarms_keep_to_the_promise_even_at_the_edge_of_the_tolerance(classes, rate):
    assert max(healthy.false_alarms(default_rng(1), classes, rate, rows=100_000)) <= healthy.INTERVALS


@pytest.mark.parametrize("upset", healthy.UPSETS)
@pytest.mark.parametrize("rate", [1, 10_000])
def test_an_ordinary_upset_raises_nothing(upset, rate):
    assert healthy.alerts_on(healthy.UPSETS[upset](default_rng(1), rate)) == 0


def test_a_slow_decay_is_not_absorbed_into_the_baseline():
    assert healthy.day_of_ticket(healthy.decay_days(default_rng(1), 1)) <= 25


@pytest.mark.parametrize("when", healthy.BAD_TIMES)
def test_nights_and_weekends_that_are_15_percent_lower_do_not_page(when):
    assert healthy.pages_on(healthy.BAD_TIMES[when](default_rng(1), 1 / 4, days=9)) == 0


@pytest.mark.parametrize("rate", [1, 300])
def test_retries_do_not_page_and_a_collapse_with_tripled_traffic_does(rate):
    assert [pages(Player().play(healthy.with_retries(default_rng(seed), rate))) for seed in range(3)] == [
        []
    ] * 3
    assert healthy.seconds_to_page(default_rng(1), rate, times=3) < 1_000 / rate + 20


def test_at_10000_events_a_second_a_collapse_pages_within_ten_seconds():
    assert healthy.seconds_to_page(default_rng(1), 10_000, times=1) <= 10


@pytest.mark.parametrize(("name", "rare"), real.HEALTHY.items())
def test_a_real_stream_is_quiet_and_a_collapse_in_it_pages(name, rare, shared):
    stream = real.Stream(shared / f"data/streams/{name}.csv.gz")
    for events in stream.events, stream.shuffled(default_rng(0)):
        assert max(stream.per_90_days(events)) <= 1
    assert np.median(list(stream.delays(default_rng(0), rare, fall=0, runs=9))) <= 20


@pytest.mark.parametrize(("days", "delay_days"), [(1, 0), (7, 3)])
@pytest.mark.parametrize("name", ["hotel", "bike"])
def test_a_real_stream_stays_quiet_under_routine_retraining(name, days, delay_days, shared):
    stream = real.Stream(shared / f"data/streams/{name}.csv.gz")
    assert max(stream.per_90_days(stream.retrained(default_rng(0), days, delay_days))) <= 1


@pytest.mark.parametrize("name", real.DRIFTING)
def test_a_real_drift_raises_something(name, shared):
    stream = real.Stream(shared / f"data/streams/{name}.csv.gz")
    assert drops(Player(stream.labels).play(stream.events))


def test_a_class_that_is_no_longer_predicted_warns_without_labels_and_one_that_halves_does_not():
    for seed in SEEDS:
        assert 0 < upgrade.predictions_until_warning(default_rng(seed), "v2") <= 2_000
        assert upgrade.warnings_when_shares_halve(default_rng(seed)) == 0


def test_the_collapses_in_kdd_1999_fire_and_the_one_that_ends_resolves(shared):
    changes = recorded.changes_in(recorded.kdd(shared / "data"))
    assert 0 <= recorded.rows_of("ipsweep", changes)[0] - recorded.COLLAPSES["ipsweep"] <= 15
    fired, resolved, *_ = recorded.rows_of("neptune", changes)
    assert recorded.COLLAPSES["neptune"] <= fired < 380_314 < resolved


def test_shuffled_imagenet_raises_nothing(shared):
    assert recorded.changes_in(recorded.shuffled_imagenet(shared / "data", default_rng(1))) == []
