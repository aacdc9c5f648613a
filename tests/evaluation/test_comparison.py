import numpy as np
import pytest

import monitor
from monitor.core.errors import InputError
from monitor.evaluation.comparison import compare_reports


def report_of(cells, labels="AB", **options):
    """`cells` is a confusion matrix."""
    truth, prediction = (np.array(list(labels))[side.ravel()] for side in np.indices(np.shape(cells)))
    return monitor.report(truth, prediction, labels=list(labels), event_count=np.ravel(cells), **options)


def test_samples_of_one_model_fail_no_more_often_than_alpha():
    random, labels = np.random.default_rng(0), [f"c{i}" for i in range(20)]
    chances = (np.eye(20) * 60 + 1) / 1600

    def sample():
        return report_of(random.multinomial(4_000, chances.ravel()).reshape(20, 20), labels)

    assert np.mean([not compare_reports(sample(), sample()).passed for _ in range(100)]) <= 0.05


def test_a_fall_counts_only_past_the_tolerance():
    old, new = report_of([[90_000, 10_000], [0, 10**6]]), report_of([[89_000, 11_000], [0, 10**6]])
    assert compare_reports(old, new).worse == ["A", "B"]
    assert compare_reports(new, old).better == ["A", "B"]
    assert compare_reports(old, new, tolerance=0.02).passed


def test_precision_given_up_for_a_better_f1_is_no_regression():
    comparison = compare_reports(report_of([[200, 800], [0, 10**6]]), report_of([[900, 100], [300, 10**6]]))
    assert comparison.classes["A"].precision.p_value < 0.001
    assert comparison.classes["A"].status == "better"


def test_a_flood_of_false_positives_makes_a_class_worse():
    comparison = compare_reports(report_of([[90, 10], [0, 10**6]]), report_of([[90, 10], [500, 10**6]]))
    assert "A (precision 1.000 to 0.153)" in comparison.verdict
    assert "A" in comparison.worse


def test_a_class_under_its_floor_fails_though_nothing_changed():
    same = report_of([[4, 6], [0, 10]])
    comparison = compare_reports(same, same, min_recall={"A": 0.5})
    assert (comparison.passed, comparison.below_floor, comparison.worse) == (False, ["A"], [])
    assert "A (recall 0.400 < 0.5) is under its floor" in comparison.verdict


def test_a_class_lost_in_one_segment_fails_though_the_whole_hides_it():
    def by_region(*rows):
        truth, prediction, region, events = zip(*rows, ("B", "B", "north", 10**4), strict=True)
        return monitor.report(truth, prediction, by=region, event_count=events)

    north = ("A", "A", "north", 8_000), ("A", "B", "north", 2_000)
    old = by_region(*north, ("A", "A", "south", 20))
    comparison = compare_reports(old, by_region(*north, ("A", "B", "south", 20), ("A", "A", "west", 1)))
    assert (comparison.passed, comparison.failed, comparison.failed_segments) == (False, [], ["south"])
    assert comparison.verdict.startswith("Classes are significantly worse where segment is south (A).")
    assert comparison.notes == ["Not compared, for want of events on one side: segment west."]
    assert comparison.alpha == 2 * sum(segment.alpha for segment in comparison.segments.values())
    assert compare_reports(old, old).passed


def test_what_could_not_be_judged_is_said():
    old = report_of([[50, 0, 0], [0, 2, 0], [0, 0, 3]], "ABC")
    comparison = compare_reports(old, report_of([[50, 0, 0], [2, 0, 0], [0, 0, 0]], "ABC"), allow_absent=True)
    assert comparison.passed
    assert comparison.notes == [
        "Recall fell to 0, on too few examples to rule out chance: B (from 1.00, on 2 examples).",
        "Not compared, for want of examples on one side or both: C.",
    ]


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        ({"labels": "BA"}, {}, "differ in `labels`"),
        ({"absent": "zero"}, {}, "differ in `absent`"),
        ({"cells": [[0, 0], [0, 0]]}, {}, "the new report has no event"),
        ({}, {"alpha": 1}, "alpha is 1"),
        ({}, {"tolerance": -1}, "tolerance is -1"),
        ({}, {"min_recall": {"a": 0.5}}, 'did you mean "A"'),
    ],
)
def test_what_cannot_be_compared_is_refused(new, options, message):
    cells = [[1, 0], [0, 1]]
    with pytest.raises(InputError, match=message):
        compare_reports(report_of(cells), report_of(**{"cells": cells, **new}), **options)


def test_a_class_that_only_the_old_side_has_does_not_pass():
    both, one = report_of([[50, 0], [0, 5]]), report_of([[50, 0], [0, 0]])
    comparison = monitor.compare(both, one)
    assert (comparison.outcome, comparison.passed, comparison.undecided) == ("undecided", False, ["B"])
    assert comparison.verdict.startswith("More examples are needed of B (5 examples before, and none now).")
    assert monitor.compare(both, one, allow_absent=True).passed
    assert monitor.compare(one, both).passed
    assert monitor.compare(one, one).passed


def test_a_floor_that_could_not_be_checked_does_not_pass():
    old, new = report_of([[50, 0], [0, 5]]), report_of([[50, 0], [0, 0]])
    comparison = compare_reports(old, new, min_recall={"B": 0.5})
    assert (comparison.outcome, comparison.passed, comparison.undecided) == ("undecided", False, ["B"])
    assert comparison.verdict.startswith(
        "More examples are needed of B (no examples to check its floor of 0.5)."
    )
    assert compare_reports(old, new, min_recall={"B": 0.5}, allow_absent=True).outcome == "undecided"
    assert compare_reports(old, new, min_recall={"A": 0.5}, allow_absent=True).outcome == "pass"
    assert compare_reports(old, report_of([[0, 50], [0, 0]]), min_recall={"B": 0.5}).outcome == "fail"


@pytest.mark.parametrize(("times", "outcome"), [(1, "undecided"), (100, "pass")])
def test_with_a_margin_a_pass_must_be_shown(times, outcome):
    same = report_of([[900, 100], [2 * times, 8 * times]])
    assert compare_reports(same, same, margin=0.1).outcome == outcome
