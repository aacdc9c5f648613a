"""The life of a ticket for a fall that a change in prevalence would explain (rule 33)."""

import numpy as np
import pytest

from benchmarks.detection.player import drops
from monitor.core.label_delay import Weights
from tests.detector.stories import DAY, Story

BY_REGION = {"segments": ["region"]}


def weigh(_streams, second, *_):
    ones = np.ones(len(second))
    return Weights(ones, ones, ones > 0, ones < 0, ones < 0, ones < 0, [])


@pytest.fixture(autouse=True)
def prevalence_explains_any_fall(monkeypatch):
    monkeypatch.setattr(Weights, "prevalence_ratio", lambda *_: 100.0)


def fall(steps=300, **how):
    return Story().healthy(**how).play(steps, "hmmm", **how)


def test_a_segment_raises_none_beside_that_of_the_whole_model():
    changes = fall(region="eu").changes(weigh=weigh, **BY_REGION)
    assert [(each.rule, each.key.segment) for each in drops(changes)] == [("prevalence", None)]


def test_it_ends_when_its_version_is_retired():
    changes = fall().healthy(2_000, version="v2", label="A").changes(weigh=weigh)
    assert [each.resolution for each in changes if each.rule == "prevalence"] == [None, "version_retired"]


def test_the_baseline_learns_nothing_meanwhile():
    story = fall(100).play(3_000, "hhmhm")
    assert story.raised(weigh=weigh) == ["prevalence"]
    assert story.watch(weigh=weigh).baseline[1] == pytest.approx(0.8, abs=0.01)


def test_no_ticket_for_a_lasting_fall_joins_it():
    assert fall(1_000, gap=DAY // 100).raised(weigh=weigh) == ["prevalence"]


def test_a_class_that_is_almost_never_recognised_is_reported_as_such():
    assert Story().healthy(label="A").collapse(1_000).raised(weigh=weigh) == ["floor"]


def test_its_fall_can_be_accepted_as_the_new_normal():
    story = fall()
    (last_ms,) = story.events.time_ms[-1:]
    alerts = {"relearn": f"{np.datetime64(int(last_ms), 'ms')}Z"}
    assert story.watch(weigh=weigh, alerts=alerts).baseline[1] == pytest.approx(0.25, abs=0.02)


def test_a_fall_of_the_version_in_service_alone_raises_one_too():
    story = Story().healthy().healthy(2_000, version="v2", label="A").play(1_500, "hmmm", version="v2")
    story.play(1_500, "h", examples=10, beside=True).as_late_truths()
    assert story.raised(weigh=weigh)[0] == "prevalence"
