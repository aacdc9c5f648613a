"""A scenario for each numbered rule. It must hold with the rule, and must not with the rule switched off."""

import re
from dataclasses import replace
from functools import partial
from inspect import getsource
from math import inf

import numpy as np
import pytest

from benchmarks.detection.player import Player, absences, dips, pages
from benchmarks.detection.streams import merged, unlabelled
from benchmarks.truth import cases
from benchmarks.truth.cases import CASES, START, play
from monitor.core.columns import Coded
from monitor.core.label_delay import LabelDelays
from monitor.core.labels import LabelSet
from monitor.detector import rules
from monitor.detector.detector import Detector
from monitor.detector.recall import Context, RecallTest
from monitor.detector.successor import SuccessorTest
from tests.detector.stories import DAY, HOUR, LABELS, MINUTE, Story
from tests.detector.test_late_labels import HITS_FIRST, RETRAINED_COLLAPSE, drops_in

SCENARIOS = []
GIVEN = {"baselines": {"C": 0.8}}
BY_REGION = {"segments": ["region"]}


def rule(number, *patch, **constants):
    """The rule is off with these constants, or with this attribute of a class replaced."""

    def register(scenario):
        patches = [(rules, *each) for each in constants.items()] + [patch] * bool(patch)
        SCENARIOS.append(pytest.param(number, scenario, patches, id=f"{number} {scenario.__name__}"))

    return register


@rule(1, FALLS=(0.02, 0.02, 0.02))
def a_fall_to_half_pages():
    return Story().healthy().play(200, "hmhmm").raised() == ["baseline"]


@rule(2, Z_99=0)
def a_baseline_of_few_examples_is_not_taken_at_its_word():
    return Story().play(300, "hm").raised(baselines={"C": (9, 10)}, alerts={"tolerance": 0.001}) == []


@rule(3, HIGHEST_NULL=0.999)
def a_nearly_perfect_class_may_have_a_bad_night():
    return Story().play(1_000, "h").play(3_000, "hhhm").raised() == []


@rule(4, LOWEST_BAR=0)
def three_misses_do_not_page_however_rare_the_class():
    return Story().play(3, "h", gap=100 * DAY).collapse(3, gap=100 * DAY).raised(**GIVEN) == []


@rule(5, MOST_THIN_FACTOR=1)
def a_young_baseline_allows_for_runs_that_it_has_not_seen():
    return Story().healthy(50, gap=HOUR // 2).collapse(12, gap=HOUR // 2).raised() == []


@rule(6, BAR_OVER_RECORD=0, BAR_OVER_MILD_RECORD=0)
def a_spell_not_far_beyond_the_usual_ones_does_not_page():
    story = Story().spells(8).collapse(16).healthy(100)
    return story.raised() == [] and story.collapse(400).delay() < 400


@rule(6, RECORD_HALF_LIFE_S=inf)
def an_old_record_fades():
    story = Story().spells(8, gap=HOUR // 2).healthy(1_000, gap=DAY)
    return story.collapse(gap=DAY).delay() < 8 * DAY


@rule(6, RUNS_SIGMAS=-1e9)
def one_unlucky_run_among_independent_errors_does_not_slow_a_page():
    return Story().play(3_000).collapse(8).play(3_000).collapse().delay() <= 12


@rule(7, MOST_YOUNG_FACTOR=1)
def a_young_record_counts_for_more():
    return Story().spells(8).collapse(30).healthy(100).raised() == []


@rule(8, RecallTest, "_heal", lambda test, second, context: healed_by_v1(test, second, context))
def a_fall_that_was_rolled_back_sets_no_record():
    story = Story().spells(4).collapse(20, version="v2").healthy(2_000)
    return story.collapse().delay() <= Story().spells(4).healthy(2_020).collapse().delay() + 3


def healed_by_v1(test, second, context, heal=RecallTest._heal):
    test.peak_version = "v1"
    heal(test, second, context)


def daily_versions(bad_days=(), misses=0, usual="hhhhm"):
    """A version a day, which has 200 examples. On the bad days it ends in so many misses."""
    story = Story()
    for day in range(30):
        how = {"version": f"day {day}", "gap": DAY // 200}
        story.play(200, usual, **how)
        if day in bad_days:
            story.collapse(misses, **how)
    return story


@rule(8, ROUTINE_SHARE=inf)
def a_bad_stretch_sets_a_record_although_its_version_is_replaced_that_night():
    stories = (daily_versions(bad_days, 10, "hhhh" * 4 + "m" * 4) for bad_days in ([], [5]))
    before, after = (story.collapse(300, version="next", gap=DAY // 200).delay() for story in stories)
    return before < after


@pytest.mark.parametrize(
    ("serving", "is_routine"),
    [
        ({"v2": 0, "v3": 90}, True),
        ({"v2": 60, "v1": 90}, False),  # It was rolled back.
        ({"v0": -500, "v2": 0}, False),  # It was a canary.
    ],
)
def test_a_retirement_is_routine_unless_the_version_is_withdrawn(serving, is_routine):
    context = Context("docs", LabelSet(LABELS), serving, served_s=100)
    assert context.retire("v2", 100) == is_routine


@rule(9, FIRST_PAGE_RECORD=1)
def an_incident_under_the_same_version_name_hardly_slows_the_next_page():
    def delay_after(incident, pattern="m"):
        story = Story().spells(4, times=200, gap=HOUR - 1).play(incident, pattern, gap=HOUR - 1)
        return story.spells(4, gap=HOUR - 1).collapse(gap=HOUR - 1).delay()

    return max(delay_after(50), delay_after(100, "mmmmh")) <= 1.25 * delay_after(0)


@rule(9, RecallTest, "_heal_page", lambda *_: None)
def a_spell_that_keeps_coming_back_stops_paging():
    story = Story()
    for _ in range(6):
        story.healthy().collapse(25)
    return len(story.raised()) == 2


@pytest.mark.parametrize("every", [1, 4])
def test_each_broken_nightly_version_pages_as_soon_as_the_first(every):
    broken_days = range(5, 30, every)
    first, *later = pages(daily_versions(broken_days, 40).changes())
    assert len(later) == len(broken_days) - 1
    assert max(each.examples for each in later) <= first.examples + 1


@rule(10, "monitor.detector.cusum.add_step.__defaults__", (None, inf))
def a_glitch_of_a_second_counts_once_even_in_the_first_seconds():
    story = Story().play(5, examples=10_000).collapse(1, examples=10_000).play(30, examples=10_000)
    return story.raised() == story.raised(**GIVEN) == []


@rule(10, "monitor.detector.cusum.add_step.__defaults__", (None, inf))
def retries_in_one_of_the_quarter_hourly_batches_count_once():
    story = Story().play(5, gap=15 * MINUTE, examples=9).collapse(1, examples=30, gap=15 * MINUTE)
    return story.play(9, gap=15 * MINUTE, examples=9).raised(**GIVEN) == []


@rule(11, MINIMUM_FALLS=(1.0,))
def recall_under_the_minimum_pages_though_it_always_was():
    return Story().play(2_000, "hhhmm").raised(min_recall={"C": 0.7}) == ["min_recall"]


@rule(12, FLOOR=0.0)
def a_class_that_never_worked_raises_a_ticket():
    return [(each.rule, each.level) for each in Story().collapse(400).changes()] == [("floor", "ticket")]


@rule(13, RecallTest, "_begin_dip", lambda *_: None)
def a_spell_beyond_chance_is_a_dip():
    return [each.rule for each in dips(Story().spells(8).collapse(16).healthy(100).changes())] == ["dip"]


@rule(14, SHARE_TO_BLAME=0)
def a_fall_in_two_versions_alike_names_neither():
    story = Story().healthy().collapse(gap=2).collapse(gap=2, version="v2", beside=True)
    return [each.key.version for each in pages(story.changes())] == ["__all__"]


@rule(15, RecallTest, "_is_inhibited", lambda *_: False)
def a_collapse_everywhere_pages_once():
    story = Story().healthy(region="eu").healthy(region="us", beside=True)
    story.collapse(region="eu").collapse(region="us", beside=True).healthy(region="eu")
    return [
        each.key.segment for each in pages(story.healthy(region="us", beside=True).changes(**BY_REGION))
    ] == [None]


@rule(16, RECOVERED_S=0)
def a_good_minute_does_not_resolve_a_page():
    return Story().healthy().collapse().healthy(60).collapse().raised() == ["baseline"]


@rule(16, RECOVERED_NATS=0.1)
def nor_do_three_hits():
    story = Story().healthy(gap=HOUR // 2).collapse(20, gap=HOUR // 2).play(3, "h", gap=HOUR // 2)
    return [each.state for each in story.changes() if each.level == "page"] == ["firing"]


@rule(17, BASELINE_HALF_LIFE_S=inf)
def the_baseline_follows_the_last_weeks():
    story = Story().play(3_000, 0.6, gap=30 * MINUTE).play(3_000, 0.9, gap=30 * MINUTE)
    return story.watch().baseline[1] > 0.85


@rule(17, BASELINE_EXAMPLES=1)
def a_rare_class_does_not_forget_its_baseline():
    return Story().healthy(300, gap=7 * DAY).collapse(gap=7 * DAY).delay() < 8 * 7 * DAY


@rule(18, HELD_STEPS=(0, 0))
def a_fall_is_not_learned():
    return Story().healthy(200).play(400, "hm").raised() == ["baseline"]


@rule(18, HELD_STEPS=(inf, inf))
def a_lucky_start_does_not_lock_itself_in():
    return Story().play(40, "h").play(3_000, "hmhhm").raised() == []


@rule(19, HEAVIEST_STEP=10**13)
def one_event_with_a_huge_count_does_not_move_the_baseline():
    story = Story().healthy().play(1, "h", examples=10**12).healthy(100)
    as_the_first = Story().play(1, "h", examples=10**12).healthy(5_000)
    return [each.watch().baseline[1] for each in (story, as_the_first)] == pytest.approx([0.8, 0.8], abs=0.01)


@rule(20, LONGEST_GAPS=10**9)
def an_outage_does_not_make_a_class_rare():
    return Story().healthy().pause(30 * DAY).healthy(10).watch().collapse_delay_s[1] < MINUTE


@rule(21, RELEARNING_SHARE=0)
def a_class_that_learns_anew_is_still_watched():
    return Story().healthy().collapse(40).raised(alerts={"relearn": {"C": "1970-01-01T00:16:40Z"}}) == [
        "baseline"
    ]


def with_retries(seconds):
    return Story().healthy().healthy(3_000).collapse(seconds, examples=2, beside=True)


@rule(22, RETRIES_NATS=0, USUAL_TRAFFIC=1e9)
def ten_minutes_of_retries_are_a_dip():
    return [each.rule for each in with_retries(600).changes() if each.is_firing] == ["retries"]


@rule(22, RETRIES_S=10**9)
def retries_that_never_end_page_after_all():
    return 15 * MINUTE < with_retries(3_000).delay() < 16 * MINUTE


@rule(23, FEWEST_HITS=0)
def a_collapse_with_tripled_traffic_pages():
    return Story().healthy().collapse(examples=3).delay() < 40


@rule(24, RecallTest, "_surplus_of_others_s", lambda *_: 0)
def a_fall_to_half_while_all_traffic_doubles_pages():
    story = Story().play(1_000, examples=10).play(1_000, examples=100, label="A", beside=True)
    return story.play(300, 0.4, examples=20).play(300, examples=200, label="A", beside=True).delay() < 20


def with_canary(pattern):
    story = Story().spells(8, gap=9).healthy(900, gap=9)
    return story.play(100, pattern, gap=81, version="v2", beside=True)


@rule(25, CONTROL_NATS=inf)
def a_broken_canary_pages_however_noisy_the_class():
    return [(each.rule, each.key.version) for each in pages(with_canary("m").changes())] == [
        ("control", "v2")
    ]


@rule(25, "monitor.detector.control._nats_apart", lambda *_: inf)
def a_spell_that_hits_both_versions_pages_for_neither():
    return Story().spells(8).collapse(8).collapse(8, version="v2", beside=True).healthy(100).raised() == []


@rule(26, ROLLOUT_RISK=1e-30)
def a_canary_that_is_broken_from_its_start_pages_within_five_examples():
    return with_canary("m").delay() <= 5 * 81


def days_of(story, days, pattern):
    return story.play(48 * days, pattern, gap=30 * MINUTE, examples=20)


@rule(27, LASTING_FALLS=(0.02, 0.02))
def a_fall_of_a_fifth_raises_a_ticket_and_a_collapse_during_it_still_pages():
    return days_of(days_of(Story(), 10, 0.8), 8, 0.64).collapse(gap=MINUTE).raised() == [
        "lasting",
        "baseline",
    ]


@rule(27, LASTING_DAYS=1, LASTING_DAYS_IN_RUNS=1)
def a_bad_weekend_raises_none():
    return days_of(days_of(days_of(Story(), 10, 0.8), 2, 0.68), 3, 0.8).raised() == []


@rule(27, LASTING_DAYS_IN_RUNS=3)
def nor_do_four_bad_days_where_errors_come_in_runs():
    story = Story().spells(3, times=60, gap=30 * MINUTE)
    return days_of(days_of(story.pause(-story.now % DAY), 4, 0.64), 3, 0.8).raised() == []


@rule(28, LEARNING_S=10**9)
def slow_decay_is_not_absorbed():
    story = days_of(Story(), 30, 0.8)
    for day in range(200):
        story.play(2, 0.8 - 0.12 * day / 200, gap=DAY // 2, examples=1_000)
    return story.raised() == ["lasting"]


@rule(28, FIRST_JUDGED_DAY=0)
def one_good_first_day_is_no_baseline():
    return days_of(days_of(Story(), 1, 0.9), 20, 0.75).raised() == []


@rule(28, FIRST_JUDGED_EXAMPLES=0)
def a_lucky_first_week_does_not_become_the_fixed_baseline():
    story = Story().play(80, "h" * 15 + "m", gap=DAY // 10)
    return story.play(900, "hhhmhhhmhm", gap=DAY // 10).raised() == []


@rule(29, RISE=inf)
def decay_from_a_later_and_better_level_raises_a_ticket():
    story = Story()
    for recall in [0.7] * 32 + [0.95] * 70 + [0.95 - day / 200 for day in range(45)]:
        story.play(2, recall, gap=DAY // 2, examples=1_000)
    return story.raised() == ["lasting"]


def raised_in(case, seed=0):
    """The time of each page and ticket."""
    alerts = (alert for *_, alerts in play(case, seed) for alert in alerts)
    return [each.fired_ms - START for each in alerts if each.is_firing and not each.is_dip]


SMALL_FRAUD = replace(CASES["healthy"], a_day=500, share=0.1, length_ms=60_000 * DAY, step_ms=10_000 * DAY)
UNWEIGHED = "monitor.core.label_delay.LabelDelays.weights", lambda *_: None


@rule(30, *UNWEIGHED)
def a_replaced_version_with_only_its_slow_misses_left_does_not_page():
    def misses_last(random, events):
        longest_ms = np.where(events.truth == events.prediction, 4_000 * MINUTE, 15_000 * MINUTE)
        return [(np.arange(len(longest_ms)), events.truth, random.uniform(0, longest_ms))]

    times = {"rollout_ms": 5_000 * HOUR, "length_ms": 6_000 * HOUR, "horizon_ms": 30_000 * MINUTE}
    return raised_in(replace(CASES["errors first"], labelling=misses_last, share=0.5, **times)) == []


@rule(30, *UNWEIGHED)
def a_broken_version_pages_before_most_of_its_misses_are_known():
    case = replace(
        SMALL_FRAUD, new_recall=0.11, rollout_ms=55_000 * DAY, length_ms=65_000 * DAY, step_ms=5_000 * DAY
    )
    return 0 < min(raised_in(case), default=inf) - case.rollout_ms < 9_000 * DAY


@rule(30, *UNWEIGHED)
def a_given_baseline_allows_for_sampled_labels():
    settings = {"sampled": True, "baseline": {"ok": 0.995, "fraud": 0.74}}
    case = replace(
        CASES["reviews only"], settings=settings, length_ms=20_000 * DAY, step_ms=10_000 * DAY, a_day=5_000
    )
    return raised_in(case) == [] and raised_in(replace(case, recall=0.1, share=0.02)) != []


@rule(31, RecallTest, "discount_baseline", lambda _: None)
def a_first_horizon_in_which_misses_come_ever_later_raises_nothing():
    return raised_in(SMALL_FRAUD) == []


LATE_HITS = replace(
    CASES["errors first, fixed delays"],
    a_day=20_000,
    share=0.04,
    rollout_ms=20_000 * HOUR,
    length_ms=30_000 * HOUR,
)


@rule(32, EARLY_SHARE=0)
def a_collapse_at_a_rollout_pages_before_any_hit_is_due():
    case = replace(LATE_HITS, new_recall=0.05)
    changes = [alert for *_, alerts in play(case, 0) for alert in alerts if not alert.is_dip]
    return [(each.key.version, each.missed_as[0][0], "at most" in each.explanation) for each in changes] == [
        ("new", "ok", True)
    ] and 0 < changes[0].fired_ms - START - case.rollout_ms < 2_000 * HOUR


def test_false_positives_do_not_hide_such_a_collapse(monkeypatch):
    monkeypatch.setattr(cases, "FALSE_POSITIVES", 0.2)
    case = replace(LATE_HITS, new_recall=0.05, length_ms=23_000 * HOUR)
    assert 0 < min(raised_in(case), default=inf) - case.rollout_ms < 3_000 * HOUR


def test_a_nightly_batch_of_hits_counts_in_full():
    labelling = partial(cases.by_outcome, cases.batched, 12_000 * HOUR, 10_000 * MINUTE)
    times = {"length_ms": 11_000 * DAY, "step_ms": 11_000 * DAY}
    assert raised_in(replace(cases.COLD_START, labelling=labelling, **times)) == []


def test_a_healthy_rollout_whose_hits_are_late_raises_nothing():
    assert raised_in(LATE_HITS) == []


@pytest.mark.parametrize("settings", [{}, {"baseline": {"fraud": 0.7}}], ids=["learned", "given"])
def test_provisional_labels_that_are_yet_to_be_corrected_to_hits_raise_nothing(settings):
    def ok_at_first(_, events):
        rows, frauds = np.arange(len(events.truth)), np.flatnonzero(events.truth)
        delays_ms = np.where(events.prediction[frauds], 6_000 * HOUR, 10_000 * MINUTE)
        return [(rows, 0 * rows, np.full(len(rows), 1_000)), (frauds, events.truth[frauds], delays_ms)]

    times = {"rollout_ms": 40_000 * HOUR, "length_ms": 47_000 * HOUR, "step_ms": 47_000 * HOUR}
    case = replace(LATE_HITS, labelling=ok_at_first, settings=settings, recall=0.7, new_recall=0.7, **times)
    assert raised_in(case) == []


def hits_are_sampled(random, events):
    rows = np.flatnonzero((events.prediction == 0) | (random.random(len(events.truth)) < 0.2))
    return [(rows, events.truth[rows], np.full(len(rows), 1_000))]


SAMPLED_HITS = {"labelling": hits_are_sampled, "settings": {"sampled": True, "min_recall": {"fraud": 0.8}}}


@pytest.mark.parametrize(
    ("options", "away_h", "resolution"),
    [({}, (24, 40), "version_retired"), (SAMPLED_HITS, (0, 0), "recovered")],
    ids=["rolled back and deployed again", "mended while its misses are always early"],
)
def test_the_early_misses_of_a_collapse_are_not_held_against_the_mended_version(
    monkeypatch, options, away_h, resolution
):
    def events_of(case, random, healthy=cases.events_of):
        events = healthy(case, random)
        hour = (events.time_ms - START) / (1_000 * HOUR)
        is_away = (away_h[0] <= hour) & (hour < away_h[1])
        is_missed = (hour >= 20) & (hour < 24) & (random.random(len(hour)) < 0.95)
        return events._replace(is_new=events.is_new & ~is_away, prediction=events.prediction * ~is_missed)

    monkeypatch.setattr(cases, "events_of", events_of)
    case = replace(LATE_HITS, length_ms=48_000 * HOUR, step_ms=12_000 * HOUR, **options)
    changes = [alert for *_, alerts in play(case, 0) for alert in alerts if alert.level == "page"]
    assert [each.resolution for each in changes] == [None, resolution]


def test_a_page_on_early_misses_does_not_depend_on_batches():
    case = replace(LATE_HITS, new_recall=0.05, rollout_ms=15_000 * HOUR, length_ms=18_000 * HOUR)
    small, large = (
        [alert for *_, alerts in play(replace(case, step_ms=ms), 0) for alert in alerts]
        for ms in (5_000 * MINUTE, 6_000 * HOUR)
    )
    assert small == large
    assert [each.is_ceiling for each in small if not each.is_dip] == [True]


def test_a_sampling_weight_does_not_lengthen_a_run_without_a_class():
    times = {"length_ms": 3_000 * DAY, "step_ms": 1_000 * DAY}
    case = replace(CASES["reviews only, event_count"], a_day=10_000, share=0.1, **times)
    assert not any(raised_in(case, seed) for seed in range(4))


def resolutions(story):
    return [each.resolution for each in story.changes() if each.level == "page" and each.resolution]


@rule(33, CONFIRMED_SHARE=-inf)
def a_class_that_becomes_rarer_raises_only_a_ticket():
    return {level for level, _ in drops_in(replace(HITS_FIRST, wave=1 / 5), 2)} == {"ticket"}


@rule(34, LabelDelays, "_pools_versions", lambda *_: np.zeros(3, np.bool_))
def a_collapse_pages_under_daily_retraining_with_misses_that_take_days():
    return 0 < min(raised_in(RETRAINED_COLLAPSE), default=inf) - RETRAINED_COLLAPSE.rollout_ms < 1_000 * DAY


@rule(35, RETIRED_S=10**9)
def a_rollback_resolves_the_page():
    return resolutions(Story().healthy().collapse(version="v2").healthy()) == ["version_retired"]


@rule(35, RETIRED_PREDICTIONS=0)
def a_version_on_thin_traffic_stays_in_service():
    return resolutions(Story().healthy().collapse(version="v2").healthy(50, gap=MINUTE)) == []


@rule(36, ROLLED_BACK_S=0)
def late_truths_for_a_version_that_was_rolled_back_do_not_page_again():
    story = Story().healthy().collapse(version="v2").healthy(2_000, gap=MINUTE)
    return story.collapse(version="v2", gap=MINUTE).as_late_truths().raised() == ["baseline"]


def beside_late_hits(steps, pattern, **how):
    """v2 has replaced v1, whose truths still come."""
    story = (
        Story().healthy().healthy(2_000, version="v2", label="A").play(steps, pattern, version="v2", **how)
    )
    return story.play(steps, "h", examples=10, beside=True).as_late_truths()


def test_late_hits_of_a_retired_version_do_not_hide_a_breach_of_min_recall():
    settings = {"min_recall": {"C": 0.75}, "baselines": {"C": 0.6}}
    assert beside_late_hits(1_500, "hmhmh").raised(**settings) == ["min_recall"]


@rule(37, RETRIES_S=1)
def ten_minutes_of_retries_do_not_page_beside_such_hits():
    story = beside_late_hits(1_500, "hhhhm")
    return story.collapse(600, examples=2, version="v2", beside=True).raised() == []


@rule(37, SuccessorTest, "is_suspect", False)
def the_baseline_does_not_learn_a_fall_that_such_hits_hide():
    story = Story().healthy(200).healthy(2_000, version="v2", label="A").collapse(1_200, version="v2")
    (page,) = pages(story.play(1_200, "h", examples=2, beside=True).as_late_truths().changes())
    return page.baseline > 0.75


def test_a_stretch_that_such_hits_hide_sets_a_record():
    def delay(misses):
        story = Story().spells(4).healthy(2_000, version="v2", label="A")
        story.play(300, "h" * 100 + "m" * misses + "h" * 200, version="v2", gap=1_000)
        story.play(300, "h", examples=3, gap=1_000, beside=True).as_late_truths()
        return story.healthy(version="v2").collapse(version="v2").delay()

    assert delay(10) > delay(1)


@rule(37, RecallTest, "_judge_successor", lambda *_: None)
def late_hits_of_a_retired_version_do_not_hide_the_collapse_of_the_next():
    story = Story().healthy().healthy(2_000, version="v2", label="A").collapse(120, version="v2", gap=10)
    story.healthy(1_200, beside=True).as_late_truths()
    return [each.key.version for each in pages(story.changes())] == ["v2"]


def sessions(story, count):
    for _ in range(count):
        story.play(100, "hmmm", gap=10).play(400, "h", gap=10).pause(DAY - 5_000)
    return story


@rule(38, LONGEST_WAIT_S=1)
def sessions_that_take_the_errors_first_do_not_page():
    return sessions(Story(), 30).raised() == []


@rule(38, "monitor.detector.timeline.Timeline._wait_ends", lambda *_: ())
def a_collapse_pages_when_the_wait_is_over():
    return sessions(Story(), 1).collapse(500, gap=10).delay() <= 10_000


@rule(38, SILENCE_S=1_000)
def a_pause_in_steady_traffic_holds_nothing_back():
    outage, pause = Story().healthy().pause(4 * HOUR), Story().spells(4, times=50).pause(3_700)
    return outage.collapse(5_000).delay() <= 12 and pause.collapse(5_000).delay() < 60


@rule(39, LEADING_MISSES=10**4)
def a_first_session_that_takes_the_errors_first_does_not_page():
    story = Story().collapse(100).collapse(100, label="A", beside=True).play(400, "h")
    return story.play(400, "h", label="A", beside=True).raised(baselines=dict.fromkeys(LABELS, 0.8)) == []


@rule(40, FORGOTTEN_DAYS=inf)
def state_does_not_grow_with_segments_that_are_gone():
    def saved_bytes(days):
        story, player = Story(), Player(LABELS, **BY_REGION)
        for day in range(days):
            story.healthy(2, gap=DAY // 2, region=f"region {day}")
        player.play(story.events)
        return sum(map(len, player.detector.dump()["tests"]))

    return saved_bytes(90) < 1.2 * saved_bytes(30)


@rule(41, LOADED_LABELS=inf)
def a_file_that_is_produced_at_once_pages():
    events = Story().healthy(1_500).collapse(50).events
    return len(pages(Player(LABELS).play(replace(events, time_ms=events.time_ms // 1000)))) == 1


@rule(42, LATE_S=10**9)
def a_late_batch_is_put_in_order_before_it_is_judged():
    player, events = Player(LABELS), Story().healthy(2_000, gap=MINUTE).events
    changes = player.feed(events[:1_000])
    now_ms, late = 3_000 * MINUTE * 1000, events[1_000:]
    changes += player.detector.advance(now_ms, now_ms)
    is_miss = late.prediction.lookup("A".__eq__, np.bool_)
    for part in late[is_miss], late[~is_miss], late[:0], late[:0]:
        player.observe(part)
        now_ms += 40_000
        changes += player.detector.advance(now_ms, now_ms)
    return player.detector.pending_rows == 0 and pages(changes) == []


def after_a_leap(seconds):
    """The clock is so far ahead for 30 s. Then it is set right, and the class collapses."""
    player, events = Player(LABELS), Story().healthy(1_030).collapse(20).events
    ahead = replace(events[1_000:1_030], time_ms=events.time_ms[1_000:1_030] + 1000 * seconds)
    parts = events[:1_000], ahead, *(events[row : row + 1] for row in range(1_030, len(events)))
    return [change for part in parts for change in player.feed(part)]


@rule(43, Detector, "_set_back", lambda *_: None)
def a_clock_that_was_ahead_does_not_blind_the_detector():
    return [
        page.fired_ms < 1_050_000 for leap in (2 * HOUR, 30 * DAY) for page in pages(after_a_leap(leap))
    ] == [True] * 2


def without_truths(*patterns, examples=None):
    """The alerts on one prediction a second, where each letter is a predicted class."""
    predictions = Coded.of("".join(patterns))
    story = Story().play(len(predictions), "h").events
    weight = story.weight if examples is None else examples
    return Player(LABELS).play(unlabelled(merged(replace(story, prediction=predictions, weight=weight))))


USUAL = "AAAAAAAAAC" * 200


@rule(44, SHARE_PREDICTIONS=inf)
def a_class_that_is_no_longer_predicted_raises_a_ticket():
    return [each.level for each in absences(without_truths(USUAL, "A" * 500))] == ["ticket"]


@rule(44, SHARE_NULL=1)
def a_run_that_half_the_share_would_explain_does_not():
    return without_truths(USUAL, "A" * 250, USUAL) == []


@rule(45, BAR_OVER_RECORD=0)
def a_class_that_comes_in_spells_raises_one_ticket_and_no_more():
    return len(absences(without_truths((USUAL + "A" * 600) * 5))) == 1


@rule(46, RUN_SECONDS=0)
def two_seconds_without_the_class_are_a_glitch():
    pattern = "AC" * 200 + "AA" + "CA" * 10
    return without_truths(pattern, examples=np.full(len(pattern), 1_000)) == []


@rule(46, "monitor.detector.absence.AbsenceTest._without_bursts", lambda _, events, bounds: events.weight)
def a_burst_of_one_prediction_makes_no_long_run():
    return without_truths(USUAL, examples=np.where(np.arange(len(USUAL)) == 1_502, 5_000, 1)) == []


@rule(47, RETURNS=1, SHORT_GAPS_IN_RUN=0)
def one_stray_prediction_does_not_resolve_that_ticket():
    changes = without_truths(USUAL, "A" * 500, "C", "A" * 500, USUAL)
    return [(each.state, each.position > 3_001) for each in changes] == [
        ("firing", False),
        ("resolved", True),
    ]


@rule(48, SLOWEST_S=inf)
def a_class_with_an_example_a_week_says_that_it_is_too_rare():
    return Story().healthy(200, gap=7 * DAY).watch().is_too_rare[1]


@rule(48, MOST_SLOWDOWN=inf)
def one_with_long_spells_says_that_it_is_too_noisy():
    story = Story().spells(8).spells(30).spells(100).healthy(1_000)
    watch = story.watch()
    return watch.is_too_noisy[1] and watch.collapse_delay_s[1] == pytest.approx(
        story.collapse(5_000).delay(), rel=0.1
    )


@pytest.mark.parametrize(("number", "scenario", "patches"), SCENARIOS)
def test_a_scenario_holds_only_with_its_rule(number, scenario, patches, monkeypatch):
    assert scenario()
    for patch in patches:
        monkeypatch.setattr(*patch)
    assert not scenario()


def test_every_rule_has_a_scenario():
    numbers = list(map(int, re.findall(r"^# (\d+)\. ", getsource(rules), re.MULTILINE)))
    assert numbers == list(range(1, len(numbers) + 1)) == sorted({each.values[0] for each in SCENARIOS})
