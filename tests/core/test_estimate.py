"""Recall from confidences. `python -m benchmarks.truth.estimate` measures it on real streams."""

from dataclasses import replace

import numpy as np
import pytest

from monitor.core.batch import CORRECT, INCORRECT, Batch
from monitor.core.columns import Coded
from monitor.core.streams import Stream
from tests.core.events import DAY, HOUR, START, new_engine, streams_of

EVENTS = 20_000


def calibrated(day, sure=(0.7, 1.0), seed=0, version="v1", length_days=1):
    """Half of the predictions are A and half B. Each is right as often as its confidence says."""
    random = np.random.default_rng([seed, day])
    prediction, confidence = random.integers(0, 2, EVENTS), random.uniform(*sure, EVENTS)
    truth = prediction ^ (random.random(EVENTS) > confidence)
    time_ms = START + day * DAY + np.sort(random.integers(0, length_days * DAY, EVENTS))
    batch = Batch.of(Coded(truth, ["A", "B"]), Coded(prediction, ["A", "B"]), time_ms, version=version)
    return replace(batch, confidence=confidence)


def unlabelled(batch, among=True):
    return replace(batch, truth=Coded(np.where(among, 2, batch.truth.codes), [*batch.truth.values, None]))


def after(*batches, labels=("A", "B"), restart=False, **settings):
    engine = new_engine(list(labels), ["24h"], alerts={"enabled": False}, **settings)
    for batch in batches:
        now_ms = int(batch.time_ms.max())
        engine.add(batch, now_ms)
        engine.advance(now_ms, now_ms)
        if restart:
            saved, engine = engine.dump(), new_engine(list(labels), ["24h"], **settings)
            engine.restore(saved)
    return streams_of(engine, now_ms)[Stream(batch.version.values[0])]


@pytest.mark.parametrize("restart", [False, True])
def test_a_fall_in_confidence_shows_as_a_fall_in_recall_before_any_label(restart):
    stream = after(calibrated(0, (0.5, 1)), unlabelled(calibrated(1, (0.5, 0.7))), restart=restart)
    recall, lower, upper = stream.estimates["24h"]
    np.testing.assert_allclose(recall, 0.6, atol=0.015)
    assert ((lower < 0.6) & (upper > 0.6) & (upper - lower < 0.08)).all()
    assert (stream.estimate_error < 0.03).all()


def test_confidence_that_has_stopped_meaning_what_it_did_shows_in_the_error_and_the_interval():
    wrong = replace(calibrated(1, (0.5, 0.6)), confidence=calibrated(1).confidence)
    stream = after(calibrated(0), wrong)
    assert (stream.estimate_error > 0.08).all()
    assert (np.ptp(stream.estimates["24h"], axis=0) > 0.3).all()


def test_the_interval_allows_for_one_bad_day_among_many_good_ones():
    bad_day = replace(calibrated(7, (0.6, 0.7)), confidence=calibrated(7).confidence)
    lower = after(*(bad_day if day == 7 else calibrated(day) for day in range(12))).estimates["24h"].lower
    assert (lower < 0.7).all()


def test_a_version_that_has_not_been_checked_has_no_estimate():
    new = calibrated(1, version="v2", length_days=1)
    for labels in 0, 50:
        stream = after(calibrated(0), unlabelled(new, np.arange(EVENTS) >= labels))
        assert np.isnan([*stream.estimates["24h"], stream.estimate_error]).all()


def test_without_confidences_there_is_none():
    for confidence in None, np.full(EVENTS, np.nan):
        stream = after(replace(calibrated(0), confidence=confidence))
        assert (stream.estimates, stream.estimate_error) == ({}, None)


@pytest.mark.parametrize("sampled", [False, True])
def test_unevenly_labelled_classes_give_an_estimate_only_if_they_are_sampled(sampled):
    batch = calibrated(0)
    stream = after(
        unlabelled(batch, (batch.prediction.codes == 0) & (np.arange(EVENTS) % 5 > 0)), sampled=sampled
    )
    np.testing.assert_allclose(stream.estimates["24h"].recall, 0.85 if sampled else np.nan, atol=0.02)


def test_errors_whose_truth_is_not_known_give_none():
    batch = calibrated(0)
    feedback = Coded((batch.truth.codes == batch.prediction.codes).astype(np.int64), [INCORRECT, CORRECT])
    assert np.isnan(after(replace(batch, truth=feedback), labels="ABC").estimates["24h"].recall).all()


def test_neither_batches_nor_folding_change_it():
    batch = calibrated(0, length_days=200)
    whole = after(batch)
    pieces = after(*(batch[start : start + 1_000].folded() for start in range(0, EVENTS, 1_000)))
    assert not np.isnan(whole.estimate_error).any()
    np.testing.assert_allclose(
        [*pieces.estimates["24h"], pieces.estimate_error], [*whole.estimates["24h"], whole.estimate_error]
    )


def test_a_stream_number_that_is_used_again_brings_no_calibration():
    later = unlabelled(calibrated(3, version="v2"))
    stream = after(
        calibrated(0),
        later[:1],
        later[later.time_ms > START + 3 * DAY + HOUR],
        replace(later[-1:], version=Coded.constant("v3", 1)),
    )
    assert np.isnan(stream.estimate_error).all()
