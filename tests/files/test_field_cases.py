"""Inputs of the kinds that other tools have been reported to score wrongly, through every way in."""

import csv
import gzip
import io
import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, precision_recall_fscore_support

import monitor
from monitor.config.load import validate_config
from monitor.core.batch import Batch
from monitor.evaluation.report import report_of_events
from monitor.sources.decoder import Decoder
from monitor.sources.messages import Messages
from monitor.sources.tables.events import csv_messages, table_messages

FORMATS = ["csv", "jsonl", "json", "parquet"]
NOW_MS = 1_800_000_000_000
MARCH_MS = 1_772_323_200_000  # 1 March 2026.


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, dict.fromkeys(key for row in rows for key in row))
    writer.writeheader()
    writer.writerows({k: json.dumps(v) if "{" in str(v) else v for k, v in row.items()} for row in rows)
    return text.getvalue()


def save(rows, name):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        with duckdb.connect() as connection:
            connection.from_df(pd.DataFrame(rows)).write_parquet(name)
    else:
        lines = "\n".join(map(json.dumps, rows))
        path.write_text(
            {".csv": as_csv(rows), ".jsonl": lines, ".json": json.dumps(rows, indent=1)}[path.suffix]
        )
    return name


def table(header, *rows):
    return [dict(zip(header.split(), row, strict=True)) for row in rows]


def streamed(rows, way, fields, model):
    """The events that `run` makes of them."""
    config = validate_config({"fields": fields, "models": {"m": model}}, "the test")
    if way == "messages":
        polls = [Messages.of_lines("t", [json.dumps(row).encode() for row in rows], np.arange(len(rows)))]
    elif way == "posted":
        polls = csv_messages(as_csv(rows).encode(), "t", config)
    else:
        polls = list(table_messages(Path(save(rows, f"source.{way}")), "t", config))
    decoded = [Decoder(config).decode(messages, NOW_MS) for messages in polls]
    assert [reject.detail for each in decoded for reject in each.rejects] == []
    return Batch.concatenate([each.batch for each in decoded]), config.models["m"]


def capture(label):
    return {"endpointOutput": {"data": json.dumps({"predictions": [{"predicted_label": label}]})}}


CAPTURED = "captureData.endpointOutput.data.predictions[0].predicted_label"
NAMED_SCORES = [("ok", 0.9, 0.1), ("ok", 0.8, 0.2), ("bad", 0.6, 0.4), ("bad", 0.3, 0.7)]
INDICATORS = [([1, 0], [1, 0]), ([0, 1], [0, 1]), ([1, 0], [0, 1]), ([0, 1], [1, 0])]
ONE_HOT = [([1, 0, 0], [0.7, 0.2, 0.1]), ([0, 1, 0], [0.1, 0.2, 0.7]), ([0, 0, 1], [0.1, 0.1, 0.8])]
IGNORED = [(0, 0), (1, 1), (-100, 0), (1, 0), (-100, 1)]
BIRDS = [(1, 1, 0, 0), (0, 0, 1, 1), (1, 1, 1, 0), (0, 0, 0, 0)]
# Each has its rows, its flags, the same as `fields` and a model's settings, and its accuracy.
CASES = {
    "scores go by name": (
        table("truth ok bad", *NAMED_SCORES),
        "--scores ok,bad --argmax --labels bad,ok",
        {"prediction": ["ok", "bad"]},
        {"labels": ["bad", "ok"], "decision": "argmax"},
        0.75,
    ),
    "scores go by name behind a prefix": (
        table("truth p_ok p_bad", *NAMED_SCORES),
        "--scores p_ok,p_bad --labels bad,ok --threshold 0.5",
        {"prediction": ["p_ok", "p_bad"]},
        {"labels": ["bad", "ok"], "decision": {"threshold": 0.5}},
        0.75,
    ),
    "scores named by digits": (
        table("truth 1 0", *[(int(truth == "ok"), *scores) for truth, *scores in NAMED_SCORES]),
        "--scores 1,0 --labels 0,1",
        {"prediction": ['["1"]', '["0"]']},
        {"labels": [0, 1], "decision": "argmax"},
        0.75,
    ),
    "one score has a label's name": (
        table("truth ok other", *NAMED_SCORES),
        "--scores ok,other --labels bad,ok",
        {"prediction": ["ok", "other"]},
        {"labels": ["bad", "ok"], "decision": "argmax"},
        0.75,
    ),
    "indicators": (
        table("truth prediction", *INDICATORS),
        "--multi-label",
        {},
        {"labels": [0, 1], "multi_label": True, "indicators": True},
        0.5,
    ),
    "indicators of named labels, as text": (
        table("truth prediction", ("[1 0 1]", "[1.0, 0.0, 1.0]"), ("[True, False, False]", "[0. 1. 0.]")),
        "--multi-label --labels a,b,c",
        {},
        {"labels": ["a", "b", "c"], "multi_label": True},
        0.5,
    ),
    "joined indicators": (
        table("truth prediction", ("1|0|1", "1|0|1"), ("0|1|1", "1|1|0")),
        "--multi-label",
        {},
        {"labels": [0, 1, 2], "multi_label": True},
        0.5,
    ),
    "indicators beside an empty list": (
        table("truth prediction", *INDICATORS[:3], ([0, 1], [])),
        "--multi-label",
        {},
        {"labels": ["a", "b"], "multi_label": True},
        0.5,
    ),
    "lists that are read in step": (
        table("truth prediction", ([0, 1, -100, 1], [0, 1, 1, 0])),
        "--each prediction --missing -100",
        {"each": "prediction", "missing": -100},
        {"labels": [0, 1]},
        2 / 3,
    ),
    "sets of the labels 0 and 1": (
        table("truth prediction", ([0, 1], [1, 0]), ([1], [0])),
        "--multi-label --labels 0,1",
        {},
        {"labels": [0, 1], "multi_label": True, "indicators": False},
        0.5,
    ),
    "a marker of missing truths": (
        table("truth prediction", *IGNORED),
        "--missing -100",
        {"missing": -100},
        {"labels": [0, 1]},
        2 / 3,
    ),
    "a marker that has been through floats": (
        table("truth prediction", *[(float(truth), prediction) for truth, prediction in IGNORED]),
        "--missing -100",
        {"missing": -100},
        {"labels": [0, 1]},
        2 / 3,
    ),
    "NaN as Python writes it": (
        table(
            "truth prediction age",
            ("bad", "ok", np.nan),
            ("bad", "bad", -np.inf),
            ("NaN", "NaN", 1.0),
            (None, "ok", 1.0),
        ),
        "",
        {},
        {"labels": ["ok", "bad", "NaN"]},
        2 / 3,
    ),
    "JSON inside text": (
        table("truth captureData", ("ok", capture("ok")), ("bad", capture("ok"))),
        f"--prediction {CAPTURED}",
        {"prediction": CAPTURED},
        {"labels": ["ok", "bad"]},
        0.5,
    ),
    "one-hot truths": (
        table("truth prediction", *ONE_HOT),
        "--argmax",
        {},
        {"labels": ["a", "b", "c"], "decision": "argmax"},
        2 / 3,
    ),
    "one-hot truths in columns": (
        table("a b c p_c p_b p_a", *[(*truth, *scores[::-1]) for truth, scores in ONE_HOT]),
        "--truth a,b,c --scores p_c,p_b,p_a",
        {"truth": ["a", "b", "c"], "prediction": ["p_c", "p_b", "p_a"]},
        {"labels": ["a", "b", "c"], "decision": "argmax"},
        2 / 3,
    ),
    "a column for each label on both sides": (
        table("x_true x_pred y_true y_pred", *BIRDS),
        "--multi-label --truth x_true,y_true --prediction y_pred,x_pred",
        {"truth": ["x_true", "y_true"], "prediction": ["y_pred", "x_pred"]},
        {"labels": ["x", "y"], "multi_label": True},
        0.75,
    ),
    "a list of events": (
        [
            {"truth": "a", "results": [{"intent": "a"}, {"intent": "b"}]},
            {"truth": "b", "results": [{"intent": "b"}]},
        ],
        "--each results --prediction intent",
        {"each": "results", "prediction": "intent"},
        {"labels": ["a", "b"]},
        2 / 3,
    ),
}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", [*FORMATS, "large.csv", "large.jsonl", "large.json"])
@pytest.mark.parametrize("case", CASES)
def test_a_file_is_scored_rightly_in_every_format(case, kind, command, monkeypatch):
    if kind.startswith("large"):
        monkeypatch.setattr("monitor.sources.tables.delimited._SMALL_BYTES", 0)
        monkeypatch.setattr("monitor.sources.tables.json_table._SMALL_BYTES", 0)
    rows, flags, *_, accuracy = CASES[case]
    report = command("report", save(rows, f"events.{kind}"), "--json", *flags.split()).json
    assert report["accuracy"] == pytest.approx(accuracy)


@pytest.mark.parametrize("way", ["messages", "posted", "csv", "json", "parquet"])
@pytest.mark.parametrize("case", CASES)
def test_a_stream_is_scored_rightly_from_every_source(case, way):
    rows, _, fields, model, accuracy = CASES[case]
    assert report_of_events(*streamed(rows, way, fields, model)).accuracy == pytest.approx(accuracy)


SCORES = pd.DataFrame(NAMED_SCORES, columns=["truth", "ok", "bad"])
BIRD_FRAME = pd.DataFrame(BIRDS, columns=["x_true", "x_pred", "y_true", "y_pred"])


@pytest.mark.parametrize(
    ("truth", "prediction", "options", "accuracy"),
    [
        (SCORES.truth, SCORES[["ok", "bad"]], {"decision": "argmax", "labels": ["bad", "ok"]}, 0.75),
        (SCORES.truth, SCORES[["ok", "bad"]], {"decision": "argmax"}, 0.75),
        ([1, 0], pd.DataFrame(np.eye(2)), {"decision": "argmax", "labels": [1, 0]}, 1),
        (*zip(*INDICATORS, strict=True), {"multi_label": True}, 0.5),
        (*zip(*INDICATORS, strict=True), {"multi_label": True, "labels": [0, 1]}, 0.5),
        (*zip(*INDICATORS, strict=True), {"multi_label": True, "labels": ["a", "b"]}, 0.5),
        (["1|0|1", "0|1|1"], ["1|0|1", "1|1|0"], {"multi_label": True}, 0.5),
        (["0|1", "2"], ["1|0", "0"], {"multi_label": True}, 0.5),
        ([{0, 1}], [{1, 0}], {"multi_label": True}, 1),
        (*zip(*IGNORED, strict=True), {"missing": -100}, 2 / 3),
        (*np.array(IGNORED, float).T, {"missing": [-100, -1]}, 2 / 3),
        (*zip(*ONE_HOT, strict=True), {"decision": "argmax"}, 2 / 3),
        (*map(np.array, zip(*ONE_HOT, strict=True)), {"decision": "argmax"}, 2 / 3),
        (*map(np.array, zip(*ONE_HOT, strict=True)), {"decision": "argmax", "labels": list("abc")}, 2 / 3),
        (pd.get_dummies(SCORES.truth), SCORES[["ok", "bad"]], {"decision": "argmax"}, 0.75),
        (BIRD_FRAME[["x_true", "y_true"]], BIRD_FRAME[["y_pred", "x_pred"]], {"multi_label": True}, 0.75),
        (["a", "b"], ["A!", "a"], {"labels": ["a", "b"], "aliases": {"a": ["A!"]}}, 0.5),
    ],
)
def test_the_library_scores_them_alike(truth, prediction, options, accuracy):
    assert monitor.report(truth, prediction, **options).accuracy == pytest.approx(accuracy)


def test_a_list_that_could_be_a_set_or_indicators_is_rejected_in_a_stream():
    with pytest.raises(AssertionError, match="could be both labels"):
        streamed(
            table("truth prediction", *INDICATORS), "messages", {}, {"labels": [0, 1], "multi_label": True}
        )


def test_one_index_in_two_orders_is_not_paired_by_position():
    truth = pd.Series(list("aabcd"))
    with pytest.raises(monitor.InputError, match="same index in different orders"):
        monitor.report(truth, truth[::-1])
    with pytest.raises(monitor.InputError, match="sample_weight have the same index"):
        monitor.report(truth, truth, sample_weight=pd.Series(range(5))[::-1])
    assert monitor.report(truth.set_axis([9, 7, 8, 6, 5]), truth).accuracy == 1


@pytest.mark.parametrize("way", ["messages", "posted", "parquet"])
@pytest.mark.parametrize(
    ("time", "fields", "expected_ms"),
    [
        ("20260301060000.000", {}, MARCH_MS + 6 * 3_600_000),
        (20260301060000.5, {}, MARCH_MS + 6 * 3_600_000 + 500),
        (202603010600, {}, MARCH_MS + 6 * 3_600_000),
        (20260301, {}, MARCH_MS),
        (260301, {"time_format": "%y%m%d"}, MARCH_MS),
        ("01/03/2026", {"time_format": "%d/%m/%Y"}, MARCH_MS),
        (20261301060000, {}, NOW_MS),
        (46082.25, {}, NOW_MS),
    ],
)
def test_no_number_is_taken_for_an_absurd_time(time, fields, expected_ms, way):
    batch, _ = streamed(table("truth prediction timestamp", ("a", "a", time)), way, fields, {"labels": ["a"]})
    assert batch.time_ms.tolist() == [expected_ms]


@pytest.mark.parametrize("kind", FORMATS)
def test_replay_asks_what_small_numbers_mean_unless_they_count_from_zero(kind, command, any_size):
    def replay(times, *flags):
        rows = table("truth prediction timestamp", *[("a", "a", time) for time in times])
        return command("replay", save(rows, f"events.{kind}"), *flags)

    assert "--time-format" in replay([260301, 260302]).err
    assert replay([260301, 260302], "--time-format", "%y%m%d").status == 0
    assert replay([260301, 260302], "--time-format", "%s").status == 0
    assert replay([0, 260302]).status == 0


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_parquet_timestamps_need_no_format(zone):
    time = pd.Timestamp(MARCH_MS, unit="ms", tz=zone)
    rows = table("truth prediction timestamp", ("a", "a", time), ("a", "a", None))
    for fields in ({}, {"time_format": "%d/%m/%Y"}):
        assert streamed(rows, "parquet", fields, {"labels": ["a"]})[0].time_ms.tolist() == [MARCH_MS, NOW_MS]


WEKA = table(
    "inst# actual predicted error prediction", (1, "1:ok", "1:ok", "", 0.9), (2, "2:bad", "1:ok", "+", 1)
)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_confidence_called_prediction_is_not_taken_for_it(kind, command):
    report = command("report", save(WEKA, f"events.{kind}"), "--json").json
    assert (report["labels"], report["accuracy"]) == (["1:ok", "2:bad"], 0.5)
    assert report_of_events(*streamed(WEKA, "posted", {}, {"labels": ["1:ok", "2:bad"]})).accuracy == 0.5


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("separator", [",", ", ", ";"])
def test_joined_labels_are_not_taken_for_a_class(kind, separator, command):
    both = f"a{separator}b"
    name = save(table("actual predicted", ("a", both), (both, both), ("b", ""), ("c", "c")), f"events.{kind}")
    assert f'give --multi-label --separator "{separator[0]}"' in command("report", name).err
    assert command("report", name, "--separator", separator[0], "--json").json["labels"] == ["a", "b", "c"]
    with pytest.raises(monitor.InputError, match="multi_label=True"):
        monitor.report(["a", both], ["b", both])


def test_names_that_share_a_part_are_still_classes():
    names = ["Paris, TX", "Paris, FR", "Lyon, FR", "Austin, TX"]
    assert len(monitor.report(names, names).labels) == 4


def test_a_stray_full_stop_is_named():
    truth = ["ok", "bad"] * 40
    report = monitor.report(truth, ["ok.", *truth[1:]])
    assert '"ok" / "ok."' in " ".join(report.notes)
    assert [each.classes for each in report.findings if each.kind == "never_true"] == [["ok."]]
    assert '"ok" / "ok."' in " ".join(monitor.report(["ok.", *truth[1:]], truth).notes)
    assert len(monitor.report(["A+", "A-", "C#", "C"], ["A+"] * 4).notes) == 1


@pytest.mark.parametrize("way", [*FORMATS, "library"])
def test_sample_weights_give_the_scores_of_scikit_learn(way, command):
    random = np.random.default_rng(0)
    truth, prediction, site = random.integers(0, 3, (3, 700)).tolist()
    weights = random.lognormal(size=700).tolist()
    if way == "library":
        report = monitor.report(truth, prediction, sample_weight=weights, by=site).model_dump()
    else:
        name = save(
            table("truth pred w site", *zip(truth, prediction, weights, site, strict=True)), f"a.{way}"
        )
        report = command("report", name, "--weight", "w", "--by", "site", "--json").json
    found = [
        [each[key] for each in report["classes"].values()] for key in ("precision", "recall", "f1", "support")
    ]
    assert np.allclose(
        found, precision_recall_fscore_support(truth, prediction, sample_weight=weights), rtol=1e-9
    )
    in_site = np.array(weights) * np.equal(site, 1)
    assert report["segments"]["1"]["accuracy"] == pytest.approx(
        accuracy_score(truth, prediction, sample_weight=in_site)
    )
    assert report["events"] == 700


def test_ranges_rest_on_the_events_and_not_on_the_size_of_their_weights():
    def interval(weights):
        return monitor.report([1] * 10, [1] * 8 + [0] * 2, sample_weight=weights).classes["1"].recall_interval

    assert interval([1e6] * 10) + interval([1e-6] * 10) == pytest.approx(interval(None) * 2)
    assert interval([100] + [1] * 9)[0] < interval(None)[0]
    weighted = monitor.report([1], [1], sample_weight=[0.5])
    with pytest.raises(monitor.InputError, match="sample weights"):
        monitor.compare(weighted, weighted)


@pytest.mark.parametrize("weight", ["-1", "", "heavy", "inf", '"1,200"'])
def test_a_bad_weight_is_named_with_its_row(weight, command, write):
    done = command("report", write(f"truth,pred,w\na,a,1\na,a,{weight}\n"), "--weight", "w")
    assert 'row 2: the weight in "w" is' in done.err


PARTS = table("truth prediction", ("a", "a"), ("b", "a")), table("prediction truth", ("b", "b"), ("a", "a"))


@pytest.mark.parametrize("kind", FORMATS)
def test_a_folder_or_a_pattern_is_read_as_one(kind, command):
    for number, rows in enumerate(PARTS):
        save(rows, f"out/part-{number}.{kind}")
    for marker in ("_SUCCESS", ".part-0.crc", "README.md", f"part-2.{kind}"):
        Path("out", marker).write_text("" if marker.startswith("part") else "junk")
    save(PARTS[0], f"out/_temporary/0/part-0.{kind}")
    Path(f"out/part-0.{kind}~").write_text("junk")
    for name in ("out", f"out/**/*.{kind}", "out/part*"):
        report = command("report", name, "--json").json
        assert (report["rows"], report["accuracy"]) == (4, 0.75)
    assert f"part-0.{kind}: " in command("report", "out", "--labels", "a").err
    assert "No such file" in command("report", "absent/*.csv").err
    assert "no file with data" in command("report", "out/*.nothing").err


def test_partition_folders_are_columns_and_a_part_may_not_lack_one(command):
    for site, rows in zip("xy", PARTS, strict=True):
        save(rows, f"out/site={site}/part.parquet")
    segments = command("report", "out", "--by", "site", "--json").json["segments"]
    assert {site: each["accuracy"] for site, each in segments.items()} == {"x": 0.5, "y": 1}
    save([{"prediction": "a"}], "out/site=z/part.parquet")
    assert 'site=z/part.parquet has no column "truth"' in command("report", "out").err
    Path("out/_delta_log").mkdir()
    assert "Delta" in command("report", "out").err


PREDICTED = table("id prediction", (1, "a"), (2, "a"), (3, "b"), (4, "b"))
TRUE = table("id truth site", (9, "a", "x"), (3, "b", "x"), (2, "b", "y"), (1, "a", "x"), (1, "a", "x"))


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_padded_ids_match_between_csv_and_other_formats(kind, command):
    predictions = save(table("id prediction", ("r1  ", "a"), (" r2", "a"), ("r3", "b")), f"p.{kind}")
    truths = save(table("id truth", ("r1  ", "a"), (" r2", "b"), ("r3", "b")), "t.csv")
    assert command("report", predictions, truths, "--json").json["events"] == 3


@pytest.mark.parametrize(("first", "second"), [("csv", "csv"), ("jsonl", "parquet"), ("parquet", "json")])
def test_two_files_are_joined_by_id_and_unmatched_rows_are_said(first, second, command):
    names = save(PREDICTED, f"p.{first}"), save(TRUE, f"t.{second}")
    report = command("report", *names, "--by", "site", "--json").json
    assert (report["events"], report["unlabelled"], report["accuracy"]) == (3, 1, pytest.approx(2 / 3))
    assert (report["segments"]["x"]["accuracy"], report["segments"]["y"]["accuracy"]) == (1, 0)
    assert all(said in " ".join(report["notes"]) for said in ("1 prediction with no", "1 truth with no"))
    assert command("report", *names, "--only", "site=y", "--json").json["events"] == 1


@pytest.mark.parametrize(
    ("predictions", "truths", "flags"),
    [
        ("PassengerId,Survived\n1,1\n2,0\n", "PassengerId,Survived\n2.0,1\n1.0,1\n", []),
        ("key,label\nk1,a\nk2,\n", "Export\n\nlabel;key\na;k2\na;k1\n", ["--id", "key"]),
        ("id,p\n1,0.9\n2,0.8\n", "id,y\n2,0\n1,1\n", ["--prediction", "p", "--threshold", "0.5"]),
    ],
)
def test_each_of_two_files_may_name_its_columns_as_it_likes(predictions, truths, flags, command, write):
    report = command("report", write(predictions, "p.csv"), write(truths, "t.csv"), "--json", *flags).json
    assert (report["events"], report["accuracy"]) == (2, 0.5)


@pytest.mark.parametrize(
    ("predictions", "truths", "flags", "complaint"),
    [
        ("id,pred\n1,a\n", "id,truth\n1,a\n1,b\n", [], 'the id "1" has the truths "a" and "b"'),
        (
            "id,pred\nr1,a\n",
            "id,truth\n1,a\n",
            [],
            'such as "r1", has a truth in t.csv, whose first id is "1"',
        ),
        ("id,truth\n1,a\n", "id,pred\n1,a\n", [], "name the predictions first"),
        ("k,pred\n1,a\n", "j,truth\n1,a\n", [], "give --id"),
        ("id,truth,pred\n1,a,a\n", "id,truth,pred\n1,a,b\n", [], "each hold both sides"),
        ("id,pred\n1,a\n", "id,truth\n1,b\n", ["--labels", "a"], 't.csv: id "1": the truth "b"'),
        ("id,pred\n1,a\n,a\n", "id,truth\n1,a\n", [], "p.csv: row 2"),
    ],
)
def test_a_join_that_could_mislead_is_refused(predictions, truths, flags, complaint, command, write):
    assert complaint in command("report", write(predictions, "p.csv"), write(truths, "t.csv"), *flags).err


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_may_be_gzipped_and_its_bad_record_is_named(indent, command, write):
    rows = [{"truth": "a", "pred": "a", "note": '],["'}] * 300
    name = write(gzip.compress(b"\xef\xbb\xbf" + json.dumps(rows, indent=indent).encode()), "events")
    assert command("report", name, "--json").json["events"] == 300
    assert (
        "record 301" in command("report", write(json.dumps([*rows, {"truth": "a"}], indent=indent), "b")).err
    )


def test_records_under_a_key_are_pointed_out(command, write):
    name = write(json.dumps({"data": [{"truth": "a", "pred": "a"}] * 2}, indent=2), "events.json")
    assert "--each" in command("report", name).err
    assert 'did you mean "data"' in command("report", name, "--each", "date").err
    assert command("report", name, "--each", "data", "--json").json["events"] == 2


@pytest.mark.parametrize("flags", [[], ["--truth", "truth", "--prediction", "prediction"]])
@pytest.mark.parametrize("delimiter", [" ", ":", "^"])
def test_a_file_that_cannot_be_split_names_the_flag(delimiter, flags, command, write):
    name = write("truth,prediction\na,a\nb,a\n".replace(",", delimiter))
    assert "--delimiter" in command("report", name, *flags).err
    assert command("report", name, "--delimiter", delimiter, "--json", *flags).json["accuracy"] == 0.5


@pytest.mark.parametrize("comment", ["# exported today", "// one\r\n\r\n// two"])
def test_piped_json_lines_under_a_comment_get_the_error_of_a_named_file(comment, command, write, monkeypatch):
    name = write(f'{comment}\n{{"truth": "a", "prediction": "a"}}\r\n', "events.jsonl")
    named = command("report", name).err
    assert "line 1: JSON is malformed" in named
    with Path(name).open() as pipe:
        monkeypatch.setattr("sys.stdin", pipe)
        assert command("report", "-").err == named.replace(name, "standard input")


@pytest.mark.parametrize("delimiter", "\t;|")
def test_a_table_with_a_hash_in_its_header_and_json_in_its_cells_stays_a_table(delimiter, command, write):
    text = '#input;truth;prediction;output\n{"n": 1};a;a;{"n": 2}\n'
    name = write(text.replace(";", delimiter), "events.txt")
    assert command("report", name, "--json").json["accuracy"] == 1


@pytest.mark.parametrize("flag", [["--delimiter", ";"], ["--no-header"], ["--no-quotes"]])
@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_a_flag_that_cannot_apply_is_not_ignored(flag, kind, command):
    assert f"{flag[0]} is for CSV" in command("report", save(PARTS[0], f"a.{kind}"), *flag).err


def test_a_wide_parquet_file_of_scores_is_not_stopped_by_the_memory_cap(command, monkeypatch):
    monkeypatch.setattr("monitor.sources.tables.sql._MEMORY_MB", 16)
    names = [f"c{number}" for number in range(100)]
    frame = pd.DataFrame(np.random.default_rng(0).random((20_000, 100)), columns=names)
    save(frame.assign(truth=frame.idxmax(axis=1)), "wide.parquet")
    assert command("report", "wide.parquet", "--scores", ",".join(names), "--json").json["accuracy"] == 1


def test_in_a_live_source_a_bad_row_costs_only_itself():
    config = validate_config({"models": {"m": {"labels": ["a"]}}}, "the test")
    body = b'Export\n\nActual;Predicted\r\na;a\na\n"a\n";a;;\n;\n\xff;a\na;a;a\nActual;Predicted\na;a'
    (messages,) = csv_messages(body, "http", config)
    decoded = Decoder(config).decode(messages, NOW_MS)
    assert decoded.batch.position.tolist() == [4, 6, 12]
    assert [(each.offset, each.reason) for each in decoded.rejects] == [
        (5, "wrong_type"),
        (9, "invalid_utf8"),
        (10, "wrong_type"),
    ]
    with pytest.raises(monitor.InputError, match="line 2 has an unclosed quote"):
        csv_messages(b'truth,prediction\n"a,a\na,a\n', "http", config)


def test_a_live_source_guesses_no_side_that_is_configured_or_has_another_use():
    def truths(fields, **model):
        rows = table("prediction target", ("a", "a"))
        return streamed(rows, "posted", fields, {"labels": ["a"], **model})[0].truth.to_list()

    assert (truths({}), truths({"truth": "verdict"}), truths({}, segments=["target"])) == (
        ["a"],
        [None],
        [None],
    )
    with pytest.raises(monitor.InputError, match='no column "output"'):
        truths({"prediction": "output"})


def test_a_monitor_reads_single_events_alike():
    live = monitor.Monitor([0, 1], missing=-100)
    for truth, prediction in [*IGNORED, ([0, 1], 1)]:
        live.observe(truth, prediction)
    tags = monitor.Monitor([0, 1], multi_label=True, indicators=True)
    for truth, prediction in [*INDICATORS, ([1, 1], [0, 1])]:
        tags.observe(truth, prediction)
    assert (live.report("5m").accuracy, tags.report("5m").accuracy) == (0.75, 0.4)


def test_a_set_after_many_rows_of_indicators_is_not_misread(command, write):
    name = write("truth,pred\n" + '"[0, 1]","[0, 1]"\n' * 1_000 + '[1],"[0, 1]"\n')
    assert "row 1001" in command("report", name, "--multi-label").err


def test_a_slip_in_a_label_is_warned_of_and_an_ambiguous_count_is_refused(command, write):
    name = write("truth,pred,n\nok,ok,1\nok.,ok,2.000\n")
    assert 'look alike: "ok" / "ok."' in command("report", name, "--json").err
    assert command("report", name, "--labels", "ok,ok.").err == ""
    assert 'row 2: "n" is not a whole number' in command("report", name, "--count", "n").err


@pytest.mark.parametrize(
    ("content", "flags", "said"),
    [
        (
            "truth,p_ok\nok,.9\nbad,.2\n",
            "--prediction p_ok --threshold .5 --positive bad",
            'the score of "ok"',
        ),
        ("truth,prob_0\n0,.9\n1,.2\n", "--prediction prob_0 --threshold .5", 'the score of "0"'),
        ("label,pred,prediction\na,a,b\nb,b,a\n", "", 'The prediction is "prediction", and not "pred"'),
        (
            '{"r": [{"t": 1, "p": 1}, {"t": 0, "p": 1}]}',
            "--truth r[0].t --prediction r[0].p",
            "so does the truth",
        ),
        ('{"truth": 1, "r": [1, 0]}', "--prediction r[0]", "reads one of up to 2 items"),
        (
            "truth,pred\n" + '"[1, 0, 1]","[1, 1, 0]"\n' * 2 + '"[1, 0]","[1, 1, 0]"\n',
            "--multi-label",
            "row 3",
        ),
    ],
)
def test_a_choice_that_could_be_wrong_is_not_made_in_silence(content, flags, said, command, write):
    done = command("report", write(content), *flags.split())
    assert said in done.out + done.err


def test_hours_written_as_digits_are_not_played_as_epoch_seconds(command, write):
    name = write("truth,pred,timestamp\n" + "".join(f"a,a,20260301{hour:02}\n" for hour in range(24)))
    assert "--time-format %Y%m%d%H" in command("replay", name).err
    assert command("replay", name, "--time-format", "%Y%m%d%H").status == 0
