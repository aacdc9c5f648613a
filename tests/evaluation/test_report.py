import json

import pytest

import monitor
from monitor.core.batch import Batch
from monitor.core.model_settings import ModelSettings
from monitor.evaluation.findings import suggest_aliases
from monitor.evaluation.report import MAX_MATRIX_CLASSES, Report, report_of_events
from tests.core.events import LABELS, Event, batch_of


def test_json_has_null_for_what_is_undefined_and_reads_back():
    report = monitor.report(["A", "B"], ["A", "A"], labels=["A", "B", "C"], groups={"rare": ["B", "C"]})
    written = json.loads(report.model_dump_json())
    assert written["classes"]["B"]["precision"] is None
    assert written["classes"]["C"]["recall_interval"] is None
    assert (written["macro"]["classes"], written["macro"]["excluded"]) == (2, ["C"])
    assert Report.model_validate(written) == report


def test_findings_point_out_what_a_careful_reader_would():
    rows = [("A", "A", 900), ("B", "A", 70), ("B", "B", 30), ("C", "junk", 4), ("C", None, 1), (None, "A", 2)]
    truth, prediction, event_count = zip(*rows, strict=True)
    report = monitor.report(
        truth, prediction, labels=list("ABC"), event_count=event_count, min_recall={"B": 0.4}
    )
    assert [finding.text for finding in report.findings] == [
        "Recall under its floor: B (0.300 < 0.4).",
        "Never recognised: C (0 of 5).",
        "Recall or precision under 0.5: B (recall 0.30, precision 1.00).",
        "Macro F1 (0.475) is far below micro F1 (0.928): the common classes hide weaker rare ones.",
        "Under 30 examples, so the scores are rough: C (5).",
        '4 events had an undeclared prediction, such as "junk".',
        "1 event had a blank prediction, which counts as a miss.",
        "2 events had no truth, and so no part in any score.",
    ]
    assert (report.rows, report.events, report.unlabelled) == (6, 1_005, 2)


def test_a_confusion_inside_a_group_is_a_hit_for_the_group():
    report = monitor.report(["cat", "dog", "car"], ["dog", "car", "car"], groups={"pet": ["cat", "dog"]})
    assert {name: (each.tp, each.fn) for name, each in report.groups.classes.items()} == {
        "car": (1, 0),
        "pet": (1, 1),
    }


def test_the_matrix_shows_undeclared_and_blank_values_after_the_classes():
    matrix = monitor.report(["A", "A", "x", "x"], ["y", None, "A", "x"], labels=["A"]).confusion
    assert (matrix.truths, matrix.predictions) == (
        ["A", "__undeclared__"],
        ["A", "__none__", "__undeclared__"],
    )
    assert matrix.counts == [[0, 1, 1], [1, 0, 1]]


def test_a_large_matrix_keeps_the_most_confused_classes():
    matrix = monitor.report([*range(200), 150, 150], [*range(200), 199, 199]).confusion
    assert (matrix.is_complete, len(matrix.truths)) == (False, MAX_MATRIX_CLASSES)
    assert matrix.counts[matrix.truths.index("150")][matrix.predictions.index("199")] == 2


def test_batches_add_up_to_the_report_of_all_their_events():
    events = [Event("A", "junk"), Event("B", "B", region="south"), Event("A", "junk"), Event("C", "A")]
    batches = Batch.concatenate([batch_of([event]) for event in events])
    reports = [
        report_of_events(given, ModelSettings(labels=LABELS), by="region")
        for given in (batches, batch_of(events))
    ]
    assert reports[0] == reports[1]
    assert reports[0].segments["north"].undeclared["prediction"].events == 2


def test_a_class_lost_in_one_segment_is_a_finding_unless_it_could_be_chance():
    def findings(missed):
        rows = [("A", "A", "north", 800), ("A", "B", "north", 200), ("B", "B", "south", 5000)]
        truth, prediction, by, events = zip(*rows, ("A", "B", "south", missed), strict=True)
        return [each.text for each in monitor.report(truth, prediction, by=by, event_count=events).findings]

    assert findings(92) == ["Never recognised in a segment: A where segment is south (0 of 92)."]
    assert findings(1) == []


def test_the_definitions_state_costs_and_the_members_of_groups(capsys):
    monitor.show(monitor.report(["a", "b", "c"], ["a", "b", "c"], costs={"a": 9}, groups={"g": ["b", "c"]}))
    out = capsys.readouterr().out
    assert "Group g is b and c." in out
    assert "Costs: 9 for a missed a; other errors cost 1." in out


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("FRAUD!", "fraud"),
        ("The answer is: fraud.", "fraud"),
        ("frauds", "fraud"),
        ("Not spam.", "not_spam"),
        ("spam!", "spam"),
        ("This isn't fraud", None),
        ("unlikely to be fraud", None),
        ("nonfraud", None),
        ("spam or fraud", None),
        ("C#", None),
        ("irrelevant", None),
        ("class 12", None),
    ],
)
def test_an_alias_is_suggested_only_for_a_value_that_can_mean_one_label(text, label):
    labels = ["fraud", "spam", "not_spam", "C", "class 1", "relevant"]
    assert suggest_aliases([text], labels) == ({label: [text]} if label else {})


def test_classes_with_equal_counts_keep_their_own_intervals():
    truth = ["even", "even", "uneven", "uneven", "twin", "twin"]
    classes = monitor.report(truth, truth, sample_weight=[2, 2, 1, 3, 2, 2]).classes
    assert classes["even"] == classes["twin"]
    assert classes["even"].tp == classes["uneven"].tp == 4
    assert classes["even"].recall_interval[0] > classes["uneven"].recall_interval[0]
