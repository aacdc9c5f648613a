import gzip
import io
import json
import os
import subprocess
from contextlib import ExitStack
from importlib.metadata import version
from random import Random

import duckdb
import pandas as pd
import pytest

from monitor.core.model_settings import ModelSettings
from monitor.sources.tables.events import EventFile
from monitor.sources.tables.files import ReadOptions
from tests.servers import find_program

PAIRS = [("cat", "cat"), ("cat", "dog"), ("dog", "dog"), ("dog", "dog"), ("猫", "dog"), ("NA", "NA")]
CLEAN = "truth,prediction\n" + "".join(f"{truth},{prediction}\n" for truth, prediction in PAIRS)
COUNTS = {"cat": (1, 0, 1), "dog": (2, 2, 0), "猫": (0, 0, 1), "NA": (1, 0, 0)}
JSON_LINES = "".join(json.dumps({"gold": truth, "pred": prediction}) + "\n" for truth, prediction in PAIRS)
SAVED = {
    "clean": (CLEAN,),
    "semicolons": (CLEAN.replace(",", ";"),),
    "tabs": (CLEAN.replace(",", "\t"),),
    "BOM and CRLF": ("\ufeff" + CLEAN.replace("\n", "\r\n"),),
    "spaces after commas": (CLEAN.replace(",", ", "),),
    "quotes after spaces": (CLEAN.replace(",", ', "').replace("\n", '"\n'),),
    "a comma at the end of each row": (CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),),
    "blank rows": (CLEAN.replace("\n", "\n\n,\n"),),
    "a title": ("Export of 1 March\n\n" + CLEAN,),
    "two files joined": (CLEAN.replace("dog,dog\n", "dog,dog\ntruth,prediction\n", 1),),
    "a pandas index": (pd.DataFrame(PAIRS, columns=["y_true", "y_pred"]).to_csv(),),
    "usual names": (CLEAN.replace("truth,prediction", "Actual,Predicted"),),
    "Chinese names": (CLEAN.replace("truth,prediction", "真实标签,预测标签"),),
    "own names": (CLEAN.replace("truth,prediction", "a,b"), "--truth", "a", "--prediction", "b"),
    "no header": (CLEAN.partition("\n")[2], "--truth", 1, "--prediction", 2),
    "UTF-16": (CLEAN.encode("utf-16"), "--encoding", "utf-16"),
    "GB18030": (CLEAN.encode("gb18030"), "--encoding", "gb18030"),
    "gzip": (gzip.compress(CLEAN.encode()),),
    "JSON Lines": (JSON_LINES,),
}


def counts(report):
    return {name: (each["tp"], each["fp"], each["fn"]) for name, each in report["classes"].items()}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(way, command, write, any_size):
    content, *flags = SAVED[way]
    report = command("report", write(content), "--json", *flags).json
    assert (counts(report), report["rows"]) == (COUNTS, len(PAIRS))


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        ('{"t": "b", "o": [{"it\'s": "b", "score": 0.1}], "id": 1}', (1, 0, 0)),
        ('{"t": "b", "o": [{"it\'s": null}]}', (0, 0, 1)),
        ('{"t": "b", "o": [{"it\'s": NaN}]}', (0, 0, 1)),
        ('{"t": "b", "o": "[{\\"it\'s\\": \\"b\\"}]"}', (1, 0, 0)),
        ('{"t": "a", "t": "b", "o": [{"it\'s": "b"}]}', (1, 0, 0)),
        ('{"T": "b", "o": [{"it\'s": "a"}]}', (0, 0, 0)),
        ('{"t": "b", "o": [{"IT\'S": "b"}]}', "line 3: it has no"),
        ('{"t": "b", "o": []}', "line 3: it has no"),
        ('{"t": "b", "o": [{"it\'s": ["b"]}]}', "line 3: "),
        ('{"t": "b", "o": [{"it\'s": "b"', "line 3: "),
    ],
)
def test_json_means_the_same_in_a_file_of_any_size(line, outcome, command, write, any_size):
    name = write('{"t": "a", "o": [{"it\'s": "a"}]}\n' * 2 + line)
    done = command("report", name, "--truth", "t", "--prediction", "o[0].it's", "--labels", "a,b", "--json")
    if isinstance(outcome, str):
        assert (done.status, outcome in done.err) == (2, True)
    else:
        assert (done.json["classes"]["a"]["tp"], counts(done.json)["b"]) == (2, outcome)


def test_parquet_and_a_pipe_give_it_too(command):
    duckdb.from_df(pd.read_csv(io.StringIO(CLEAN), dtype=object, na_filter=False)).write_parquet("a.parquet")
    assert counts(command("report", "a.parquet", "--json").json) == COUNTS
    piped = subprocess.check_output(
        [find_program("recall-monitor"), "report", "-", "--json"], input=CLEAN.encode()
    )
    assert counts(json.loads(piped)) == COUNTS


@pytest.mark.parametrize("rows", ["1,1.0\n0,0.0\n", "True,true\nFalse,false\n"])
def test_two_spellings_of_one_class_are_one_class(rows, command, write):
    report = command("report", write("truth,prediction\n" + rows), "--json").json
    assert (len(report["labels"]), report["accuracy"]) == (2, 1)


@pytest.mark.parametrize(
    ("content", "flags", "complaint"),
    [
        ("", [], "is empty"),
        ("truth,prediction\n", [], "no "),
        ("a,b\nx,y\n", [], "--truth"),
        ("label,gold,pred\nx,x,x\n", [], "could each be the truth"),
        (CLEAN + "cat\n", [], "line 8"),
        (CLEAN + "cat,dog,dog\n", [], "ragged"),
        ("truth,prediction\ncafé,café\n".encode("cp1252"), [], "--encoding"),
        (CLEAN, ["--labels", "cat,dog,NA"], "row 5"),
        (CLEAN, ["--labels", "cat,cat"], '"cat" 2 times'),
        ("truth,prediction\n" + "".join(f"{n % 2},0.{n}7\n" for n in range(99)), [], "--threshold"),
        ("truth,prediction\ncat,0\ndog,1\n", [], "share no label"),
        (b"PK\x03\x04", [], "Excel"),
    ],
)
def test_what_cannot_be_scored_is_explained(content, flags, complaint, command, write, any_size):
    done = command("report", write(content), *flags)
    assert (done.status, done.out) == (2, "")
    assert complaint in done.err


def test_undeclared_labels_can_be_counted_as_errors(command, write):
    report = command("report", write(CLEAN), "--labels", "cat,dog", "--unknown", "count", "--json").json
    assert counts(report) == {"cat": (1, 0, 1), "dog": (2, 2, 0)}


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (
            "truth,p\nno,0.2\nyes,0.7\nyes,0.4\n",
            ["--prediction", "p", "--threshold", 0.5, "--positive", "yes"],
        ),
        ("truth,no,yes\nno,0.8,0.2\nyes,0.3,0.7\nyes,0.6,0.4\n", ["--scores", "no,yes"]),
        ('truth,pred\nno,"[0.8, 0.2]"\nyes,[0.3 0.7]\nyes,"[0.6,0.4]"\n', ["--argmax", "--labels", "no,yes"]),
    ],
)
def test_scores_are_decided_by_the_declared_rule(content, flags, command, write, any_size):
    report = command("report", write(content), "--json", *flags).json
    assert counts(report) == {"no": (1, 1, 0), "yes": (1, 0, 1)}
    assert report["decision_rule"] != "given"


def test_columns_of_scores_keep_their_whole_names_if_the_truths_have_them(command, write):
    name = write("truth,class_0,class_1\nclass_0,0.8,0.2\nclass_1,0.3,0.7\n")
    report = command("report", name, "--scores", "class_0,class_1", "--json").json
    assert (report["labels"], report["accuracy"]) == (["class_0", "class_1"], 1)


@pytest.mark.parametrize(
    "flags",
    [
        "--scores a,b",
        "--scores b,a --weight w --count n --by site",
        "--scores a,b --multi-label --threshold 0.3",
        "--prediction b --threshold 0.3 --positive b",
        "--prediction b --threshold 0.3 --positive b --missing 0.9",
        "--prediction b --threshold 0.3 --positive b --by b",
        "--prediction b --threshold 0.3 --positive b --only b=0.9",
        "--prediction site --weight n --count n",
        "--prediction site --weight w --by w",
    ],
)
@pytest.mark.parametrize("odd", [[], ["0,75", "1"]])
def test_folding_scores_and_weights_changes_no_result(odd, flags, command, write, monkeypatch):
    random = Random(0)

    def rows(numbers):
        columns = "ab", numbers, numbers, numbers, "12", "ab"
        return "".join(";".join(map(random.choice, columns)) + "\n" for _ in range(1_000))

    plain = ["0", "0.25", "0.3", "3e-1", "0.9", "2"]
    name = write("truth;a;b;w;n;site\n" + rows(plain) + rows(odd or plain))
    small = command("report", name, "--json", *flags.split()).json
    monkeypatch.setattr("monitor.sources.tables.delimited._SMALL_BYTES", 0)
    large = command("report", name, "--json", *flags.split()).json
    assert (counts(large), large["segments"].keys()) == (counts(small), small["segments"].keys())
    assert large["classes"]["a"]["recall_interval"] == pytest.approx(small["classes"]["a"]["recall_interval"])


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("a,inf,0,1", "finite score"),
        ("a,-inf,0,1", "finite score"),
        ("a,1,0,-1", '"-1"'),
        ("a,1,0,", "blank"),
    ],
)
def test_a_bad_number_among_folded_rows_is_named_with_its_row(row, complaint, command, write, any_size):
    name = write("truth,a,b,w\n" + "a,0.9,0.1,0.5\n" * 1_000 + row)
    done = command("report", name, "--scores", "a,b", "--weight", "w")
    assert (done.status, "row 1001" in done.err, complaint in done.err) == (2, True, True)


@pytest.mark.parametrize(
    ("content", "options", "model"),
    [
        ('{"truth": "a", "record": [{"p": "a", "id": N}]}', {"prediction": "record[0].p"}, {}),
        ("a,0.N,1", {"scores": ["a", "b"]}, {"decision": "argmax"}),
        ("a,0.N,0", {"prediction": "b", "weight": "a"}, {"segments": ["a"]}),
    ],
)
def test_rows_that_differ_only_where_it_does_not_matter_are_folded(content, options, model, tmp_path):
    header = "" if "{" in content else "truth,a,b\n"
    padded = "".join(content.replace("N", str(number)) + " " * 20_000 + "\n" for number in range(1_000))
    (path := tmp_path / "events").write_text(header + padded)
    with ExitStack() as stack:
        file = EventFile(path, ReadOptions(**options), stack)
        ((_, repeats),) = file.folded(file.fields, {"*": ModelSettings(labels=["a", "b"], **model)})
    assert repeats.rows.tolist() == [1_000]


def test_a_weight_whose_point_may_mark_thousands_is_refused(command, write, any_size):
    done = command("report", write("truth;pred;w\na;a;0,5\na;b;1.500\n"), "--weight", "w")
    assert (done.status, 'row 2: the weight in "w" is "1.500"' in done.err) == (2, True)
    done = command("report", write("truth;pred;w\na;a;0.5\na;b;1.500\n"), "--weight", "w", "--json")
    assert done.json["accuracy"] == 0.25


def test_a_file_may_have_a_column_of_scores_for_each_of_1000_classes(command, write):
    names = [f"c{number}x" for number in range(1_000)]
    name = write(f"truth,{','.join(names)}\n" + ("c0x,0.5" + ",0.0005" * 999 + "\n") * 3_000)
    assert command("report", name, "--scores", ",".join(names), "--json").json["accuracy"] == 1


def test_rows_can_be_weighted_filtered_and_split(command, write, any_size):
    name = write("truth,pred,n,site,kept\na,a,5,x,y\na,b,2,y,y\nb,b,1,y,y\nb,a,9,x,n\n")
    report = command("report", name, "--count", "n", "--only", "kept=y", "--by", "site", "--json").json
    assert counts(report) == {"a": (5, 0, 2), "b": (1, 2, 0)}
    assert {site: each["accuracy"] for site, each in report["segments"].items()} == {"x": 1, "y": 1 / 3}


def test_a_name_is_printed_as_text(command, write):
    out = command("report", write("truth,pred\n[red]a,[red]a\n\x1b[2Jb,\x1b[2Jb\n")).out
    assert "[red]a" in out
    assert "\x1b" not in out


@pytest.mark.parametrize(
    ("name", "flags", "accuracy", "macro_f1", "weighted_f1"),
    [
        ("tweeteval_emoji.csv", [], 0.460180, 0.315524, 0.431632),
        ("imagenet_val.csv", [], 0.727320, 0.720482, 0.720482),
        ("audioset_multilabel.csv", ["--multi-label"], 0.034166, 0.220968, 0.342802),
        ("drift_kdd99.csv.gz", [], 0.940506, 0.508410, 0.950616),
        ("headlines.jsonl", ["--only", "arm=student"], 0.854, 0.839950, 0.850412),
        ("headlines.jsonl", ["--only", "arm=regex"], 0.342, 0.337205, 0.349175),
    ],
)
def test_real_predictions_get_the_scores_of_scikit_learn(
    name, flags, accuracy, macro_f1, weighted_f1, command, shared
):
    report = command("report", shared / "data" / name, "--json", *flags).json
    found = report["accuracy"], report["macro"]["f1"], report["weighted"]["f1"]
    assert found == pytest.approx((accuracy, macro_f1, weighted_f1), abs=5e-7)


@pytest.mark.parametrize(
    ("files", "events"),
    [
        (["id,prediction,truth\n1,ok,\n2,ok,\n3,bad,\n1,,bad\n"], 3),
        (["id,prediction,truth,timestamp\n1,ok,,0\n2,ok,,0\n1,,bad,9\n3,bad,,9000\n"], 2),
        (["id,prediction\n1,ok\n2,ok\n3,bad\n", "id,truth\n1,bad\n"], 3),
    ],
)
def test_a_prediction_that_is_past_waiting_gets_the_default_truth(files, events, command, write):
    config = write("{join: {horizon: 1h}, models: {m: {labels: [ok, bad], default_truth: ok}}}", "c.yaml")
    names = [write(content, f"{number}.csv") for number, content in enumerate(files)]
    report = command("report", *names, "-c", config, "--json").json
    assert (report["events"], counts(report)["ok"]) == (events, (1, 1, events - 2))


def test_feedback_gives_precision_but_leaves_recall_open_and_cannot_gate(command, write):
    config = write("{fields: {correct: up}, models: {m: {labels: [a, b, c]}}}", "c.yaml")
    name = write("prediction,up\n" + "a,true\na,false\nb,true\nc,true\n" * 50)
    report = command("report", name, "-c", config, "--json").json
    assert (report["classes"]["a"]["precision"], report["classes"]["b"]["recall"]) == (0.5, None)
    assert (report["findings"][0]["kind"], report["findings"][0]["classes"]) == ("recall_unknown", ["b", "c"])
    assert "estimated from partial truth" in command("compare", name, name, "-c", config).err


def test_sampled_truths_are_weighed_by_their_coverage_also_in_groups(command, write):
    config = write("models: {m: {labels: [ok, bad], sampled: true, groups: {g: [bad]}}}", "c.yaml")
    name = write("truth,pred,event_count\nbad,bad,100\nbad,ok,10\nok,ok,90\n,ok,900\n")
    report = command("report", name, "-c", config, "--json").json
    assert (report["classes"]["bad"]["recall"], report["groups"]["classes"]["g"]["recall"]) == pytest.approx(
        (0.5, 0.5)
    )
    assert report["classes"]["bad"]["recall_interval"][1] < 0.8


def test_a_name_that_the_terminal_cannot_encode_is_spelled_out():
    arguments = [find_program("recall-monitor"), "report", "-"]
    out = subprocess.check_output(
        arguments, input=CLEAN.encode(), env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert rb"\u732b" in out


def test_the_version_is_that_of_the_installed_package(command):
    assert command("--version") == (0, version("recall-monitor") + "\n", "")
