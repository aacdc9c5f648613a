"""The version in service, judged alone while the labels of a retired one still come (rule 37)."""

from dataclasses import replace

import pytest

from benchmarks.detection.player import Player, drops
from benchmarks.truth import cases
from benchmarks.truth.cases import HOUR, START
from tests.detector.stories import LABELS, Story
from tests.detector.test_late_labels import FALL, HITS_FIRST, changes_in, drops_in


def test_batches_do_not_decide_whether_a_fall_healed_while_it_could_be_retries():
    story = Story().spells(4).healthy(2_000, version="v2", label="A").collapse(10, version="v2")
    story.play(10, "h", examples=8, beside=True).as_late_truths()
    story.play(2_000, "h", version="v2").healthy(200, version="v2").collapse(version="v2")
    assert Player(LABELS).play(story.events) == Player(LABELS).play(story.events, chunk=50) != []


@pytest.fixture
def renamed_in_hour_28(monkeypatch):
    def events_of(case, random, usual=cases.events_of):
        events = usual(case, random)
        return events._replace(is_new=events.time_ms > START + 28 * HOUR)

    monkeypatch.setattr(cases, "events_of", events_of)


def test_a_class_that_becomes_rarer_hours_after_a_rollout_raises_only_a_ticket(renamed_in_hour_28):
    assert drops_in(replace(HITS_FIRST, wave=1 / 5), 2) == [("ticket", None), ("ticket", "recovered")]


def test_a_fall_hours_after_a_rollout_pages_once_the_slow_labels_confirm_it(renamed_in_hour_28):
    ticket, page = drops(changes_in(FALL))
    assert (ticket.rule, page.level) == ("prevalence", "page")
    assert ticket.fired_ms < page.fired_ms < START + FALL.rollout_ms + 13 * HOUR


def test_a_collapse_hours_after_a_rollout_pages_at_once(renamed_in_hour_28):
    assert drops_in(replace(FALL, new_recall=0.0)) == [("page", None)]
