"""Sampled labels, uneven coverage and plain feedback, with no delay."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, precision_recall_fscore_support

from monitor.core.batch import CORRECT, INCORRECT
from monitor.core.scores import Scores, wilson_interval
from monitor.core.streams import Stream
from tests.core.events import LABELS, START, Event, feed, new_engine, scores_of, streams_of


def events(**cells):
    """`AB=3` is three events of truth A and prediction B. `_B` has no truth."""
    return [Event(None if key[0] == "_" else key[0], key[1], weight=count) for key, count in cells.items()]


def model_of(engine):
    return engine.snapshot(START).models[0]


REVIEWED = {
    "AA": 190,
    "BA": 6,
    "CA": 4,
    "_A": 9_800,
    "BB": 80,
    "AB": 15,
    "CB": 5,
    "CC": 30,
    "BC": 20,
    "_C": 50,
}
WEIGHT = {"A": 50, "B": 1, "C": 2}


def test_sampled_scores_are_scikit_learns_with_each_column_weighed_by_its_coverage():
    scores = scores_of(feed(new_engine(sampled=True, groups={"BC": ["B", "C"]}), events(**REVIEWED)))
    cells = [(*key, count * WEIGHT[key[1]]) for key, count in REVIEWED.items() if key[0] != "_"]
    truth, prediction, weight = map(np.array, zip(*cells, strict=True))

    def expected(truth=truth, prediction=prediction, **options):
        return precision_recall_fscore_support(truth, prediction, sample_weight=weight, **options)[:3]

    np.testing.assert_allclose([scores.precision, scores.recall, scores.f1], expected())
    for name in "macro", "micro", "weighted":
        average = getattr(scores, name)
        np.testing.assert_allclose([average.precision, average.recall, average.f1], expected(average=name))
    assert scores.accuracy == pytest.approx(accuracy_score(truth, prediction, sample_weight=weight))
    costs = np.where(truth == "B", 10, 1) * (truth != prediction)
    assert scores.cost_per_event({"B": 10}) == pytest.approx(np.average(costs, weights=weight))
    grouped = scores.rolled_up({"BC": ["B", "C"]})
    np.testing.assert_allclose(grouped.recall, expected(truth != "A", prediction != "A")[1])
    assert grouped.accuracy == pytest.approx(
        np.average((truth == "A") == (prediction == "A"), weights=weight)
    )
    assert scores.counts.support.tolist() == [205, 106, 39]
    assert scores.miss_weight[1] == pytest.approx(340 / 26)


def test_sampled_intervals_rest_on_the_real_labels():
    random, held = np.random.default_rng(0), []
    for _ in range(200):
        hits, misses = random.poisson([74, 26 * 0.02])
        cells = events(BB=hits, AB=60, BA=misses, AA=400 - misses, _A=19_600)
        lower, upper = scores_of(feed(new_engine(sampled=True), cells)).recall_interval
        held.append(lower[1] <= 0.74 <= upper[1])
    assert np.mean(held) >= 0.95


def test_last_100_is_weighed_too():
    cells = events(BB=60, BA=30, AA=470, _A=250)
    recent = streams_of(feed(new_engine(sampled=True), cells))[Stream("unversioned")].recent
    assert recent.recall[1] == pytest.approx(60 / (60 + 45))


def test_a_sampled_class_with_no_label_yet_leaves_the_others_recall_open():
    scores = scores_of(feed(new_engine(sampled=True), events(BB=50, _A=1_000)))
    assert np.isnan(scores.recall[1])
    assert scores.recall_interval[0][1] <= 50 / 1_050


def test_under_very_uneven_coverage_recall_is_withheld_and_its_range_given():
    engine = feed(new_engine(), events(**REVIEWED))
    scores, (stream,) = scores_of(engine), streams_of(engine).values()
    assert model_of(engine).uneven_coverage.is_thin[:-1].tolist() == [True, False, False]
    assert scores.recall_lacks_labels.all()
    assert np.isnan(
        [*scores.recall, *scores.f1, *stream.recent.recall, scores.macro.f1, scores.accuracy]
    ).all()
    for lower, upper in scores.recall_interval, (stream.recent.lower, stream.recent.upper):
        assert lower[1] <= 80 / (106 + 9_800)
        assert 80 / 106 <= upper[1] < 0.85
    np.testing.assert_array_equal(scores.precision, [np.nan, 0.8, 0.6])


def test_a_small_class_without_labels_withholds_only_what_it_could_change():
    scores = scores_of(feed(new_engine(), events(AA=9_000, BA=10, BB=40, _C=100)))
    assert np.isnan(scores.recall).tolist() == [False, True, True]
    assert scores.accuracy == pytest.approx(9_040 / 9_050)


@pytest.mark.parametrize(
    "cells",
    [
        events(AA=90, BA=10, _A=9_900, BB=3, _B=297),
        events(AA=900, BA=100, _A=1_000, BB=100),
        events(AA=10, _A=990, BB=2),
        [*events(AA=990, BA=10, BB=10), Event(None, "B", version="unlabelled", weight=1_000)],
    ],
    ids=["low but even", "a little uneven", "too few to tell", "another version has no labels"],
)
def test_other_partial_coverage_changes_nothing(cells):
    engine = feed(new_engine(), cells)
    assert model_of(engine).uneven_coverage is None
    assert type(scores_of(engine)) is Scores


def test_right_means_the_prediction_and_of_two_classes_wrong_means_the_other():
    feedback = [
        (CORRECT, "A"),
        (CORRECT, "A"),
        (INCORRECT, "A"),
        (INCORRECT, "B"),
        (CORRECT, "junk"),
        (CORRECT, None),
    ]
    engine = feed(new_engine(["A", "B"]), feedback)
    scores = scores_of(engine)
    np.testing.assert_array_equal(scores.recall, [2 / 3, 0])
    assert (scores.counts.events, scores.accuracy) == (5, 3 / 5)
    assert model_of(engine).undeclared["truth"].events == 0


def test_of_more_classes_wrong_is_an_error_of_the_prediction_that_leaves_the_others_recall_open():
    cells = [Event(CORRECT, label, weight=1_000) for label in LABELS] + [Event(INCORRECT, "A", weight=250)]
    scores = scores_of(feed(new_engine(), cells))
    np.testing.assert_array_equal([scores.precision, scores.recall], [[0.8, 1, 1], [1, np.nan, np.nan]])
    assert scores.accuracy == pytest.approx(3_000 / 3_250)
    np.testing.assert_allclose(np.array(scores.recall_interval)[:, 1], [wilson_interval(1_000, 1_250)[0], 1])


def test_feedback_is_no_truth_for_label_sets():
    engine = feed(new_engine(multi_label=True), [(CORRECT, ("A",)), (INCORRECT, ("A",))])
    assert scores_of(engine).counts.events == 0
