"""Healthy models whose labels look like a fall, and the real falls that must page all the same."""

from dataclasses import replace
from functools import partial

import pytest

from benchmarks.truth.cases import (
    COLD_START,
    HOUR,
    MINUTE,
    START,
    exponential,
    fixed,
    play,
    provisional,
)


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
