import json
import os
from datetime import UTC, datetime
from pathlib import Path
from random import Random

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

START_S = 1_700_000_000


def drops(done):
    assert done.status == 0, done.err
    return [each for each in map(json.loads, done.out.splitlines()) if each["alert"] == "ClassRecallDrop"]


def test_the_upgrade_is_named_by_row_and_the_same_each_time(command, write_upgrade):
    name = write_upgrade(30_000, 3_000)
    (alert,) = drops(command("replay", name, "--json"))
    assert (alert["state"], alert["version"], alert["class"], alert["time"]) == ("firing", "v2", "C", None)
    lines = Path(name).read_text().splitlines()
    assert [json.loads(lines[row - 1])["truth"] for row in alert["miss_rows"]] == ["C"] * len(
        alert["miss_rows"]
    )
    assert 30_000 < alert["miss_rows"][-1] == alert["row"]
    assert drops(command("replay", name, "--json")) == [alert]
    assert alert["explanation"] in command("replay", name).out


@pytest.mark.parametrize(
    ("spelling", "flags"),
    [
        ("%Y-%m-%dT%H:%M:%SZ", []),
        ("%Y-%m-%d %H:%M:%S", []),
        ("%d/%m/%Y %H:%M:%S", ["--time-format", "%d/%m/%Y %H:%M:%S"]),
    ],
)
def test_rows_are_played_in_order_of_time_however_they_are_stored(
    spelling, flags, command, write, write_upgrade
):
    name = write_upgrade(30_000, 3_000)
    (by_row,) = drops(command("replay", name, "--json"))
    rows = [
        ",".join([datetime.fromtimestamp(START_S + row, UTC).strftime(spelling), *event.values()])
        for row, event in enumerate(map(json.loads, Path(name).read_text().splitlines()))
    ]
    Random(0).shuffle(rows)
    name = write("\n".join(["Timestamp,truth,prediction,model,version", *rows]))
    (alert,) = drops(command("replay", name, "--json", *flags))
    assert datetime.fromisoformat(alert["time"]).timestamp() == START_S + by_row["row"] - 1


def test_a_file_of_validation_predictions_is_a_baseline(command, write, write_upgrade):
    write_upgrade(10_000, 0, "validation.jsonl")
    config = write("models: {docs: {labels: [A, B, C], baseline: validation.jsonl}}", "config.yaml")
    (alert,) = drops(command("replay", write_upgrade(0, 3_000), "--config", config, "--json"))
    assert (alert["class"], alert["baseline"], alert["severity"]) == ("C", 0.8, "critical")


def test_truths_in_rows_of_their_own_are_joined(command, write, write_upgrade):
    events = map(json.loads, Path(write_upgrade(30_000, 3_000)).read_text().splitlines())
    halves = [
        {"id": row, "timestamp": START_S + row + later_s, side: event[side], "version": event["version"]}
        for row, event in enumerate(events)
        for side, later_s in (("prediction", 0), ("truth", 60))
    ]
    config = write("{join: {horizon: 1h}, models: {docs: {labels: [A, B, C]}}}", "config.yaml")
    name = write("\n".join(map(json.dumps, halves)), "halves.jsonl")
    assert [each["class"] for each in drops(command("replay", name, "--config", config, "--json"))] == ["C"]


def test_rows_without_times_are_joined_however_far_apart(command, write, write_upgrade):
    events = list(map(json.loads, Path(write_upgrade(6_000, 3_000)).read_text().splitlines()))
    halves = [
        {"id": row, side: event[side]} for side in ("prediction", "truth") for row, event in enumerate(events)
    ]
    config = write("{join: {horizon: 1h}, models: {docs: {labels: [A, B, C]}}}", "config.yaml")
    name = write("\n".join(map(json.dumps, halves)), "halves.jsonl")
    assert [each["class"] for each in drops(command("replay", name, "--config", config, "--json"))] == ["C"]


def test_a_time_that_could_be_read_two_ways_is_not_guessed(command, write):
    done = command("replay", write("timestamp,truth,prediction\n01/02/2024,a,a\n02/02/2024,b,a\n"))
    assert done.status == 2
    assert "--time-format" in done.err


@pytest.mark.parametrize(
    ("times_s", "left_out"),
    [
        ([1, *range(START_S, START_S + 200 * 3_600, 3_600)], "1 event"),
        (range(START_S - 120 * 40 * 86_400, START_S, 40 * 86_400), "44 events"),
    ],
    ids=["one from 1970", "thirteen years"],
)
def test_the_page_leaves_out_rows_from_long_before_the_rest(command, write, times_s, left_out):
    rows = (f"{datetime.fromtimestamp(each, UTC):%Y-%m-%dT%H:%M:%SZ},a,a\n" for each in times_s)
    done = command("replay", write("timestamp,truth,prediction\n" + "".join(rows)), "--html", "page.html")
    assert done.status == 0
    assert f"The page leaves out {left_out} from long before" in Path("page.html").read_text()


def test_the_history_for_prometheus_is_valid_and_the_same_in_any_order_of_rows(command, write):
    disk = '5"" disk'
    rows = [f'{START_S + row},"5"" disk","{"b" if row % 4 else disk}"' for row in range(0, 3_000, 7)]
    texts = []
    for order in (rows, rows[::-1]):
        name = write("\n".join(["timestamp,truth,prediction", *order]))
        assert command("replay", name, "--openmetrics", "out.txt").status == 0
        texts.append(Path("out.txt").read_text())
    assert texts[0] == texts[1]
    (family,) = [
        each for each in text_string_to_metric_families(texts[0]) if each.name == "classifier_support"
    ]
    support = [s for s in family.samples if (s.labels["class"], s.labels["window"]) == ('5" disk', "1h")]
    assert len(support) == 10
    assert all(each.value == len(range(START_S, each.timestamp.sec, 7)) for each in support)


def write_config(write, paths, **more):
    source = {"file": {"path": paths, "follow": True}}
    return write(json.dumps({"source": source, "models": {"*": {"labels": list("ABC")}}, **more}), "m.yaml")


def test_with_no_file_it_plays_the_file_in_the_config(command, write, write_upgrade):
    name = write_upgrade(30_000, 3_000)
    config = write_config(write, [name])
    (given,) = drops(command("replay", name, "--config", config, "--json"))
    (configured,) = drops(command("replay", "--config", config, "--json"))
    assert {**configured, "miss_places": None} == {**given, "miss_places": None}


def test_the_files_in_the_config_are_joined_if_they_have_times(command, write):
    lines = (
        json.dumps({"id": n, "timestamp": START_S + n, "prediction": "AB"[n > 3_000]}) for n in range(4_000)
    )
    paths = [write("\n".join(lines), "p.jsonl"), "t.csv"]
    config = write_config(write, paths, join={"horizon": "1h"})
    write("id,timestamp,truth\n" + "".join(f"{n},{START_S + n + 5},A\n" for n in range(4_000)), "t.csv")
    assert [each["class"] for each in drops(command("replay", "--config", config, "--json"))] == ["A"]
    write("id,truth\n1,A\n", "t.csv")
    assert "t.csv has no times" in command("replay", "--config", config).err


def test_an_error_in_a_file_of_the_config_says_that_flags_do_not_apply(command, write):
    done = command("replay", "--config", write_config(write, [write("x,y\n1,2\n")]))
    assert (done.status, "(--prediction)" in done.err, "no such flags" in done.err) == (2, True, True)


def test_a_pipe_in_the_config_is_not_replayed_by_the_wall_clock(command, write):
    os.mkfifo("pipe")
    with Path("pipe").open("r+b", buffering=0):
        assert "give it as FILE" in command("replay", "--config", write_config(write, ["pipe"])).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to replay"),
        (["events.csv", "--topic", "t"], "either a FILE"),
        (["--brokers", "127.0.0.1:1", "--topic", "t", "--labels", "a", "--truth", "gold"], "in --config"),
        (["events.csv", "--openmetrics", "events.csv"], "would overwrite"),
        (["events.csv", "--openmetrics", "out.txt", "--by-row"], "needs times"),
        (["events.csv", "--openmetrics", "out.txt"], "over three hours ago"),
        (["events.csv", "--openmetrics", "out.txt", "--target-label", "model=m"], "--target-label takes"),
    ],
)
def test_a_replay_that_cannot_be_done_says_why(command, write, arguments, message):
    now_s = int(datetime.now(UTC).timestamp())
    write(f"timestamp,truth,prediction\n{now_s - 3_600},a,a\n{now_s},a,a\n")
    done = command("replay", *arguments)
    assert done.status == 2
    assert message in done.err


def test_a_quiet_replay_of_truths_for_only_what_was_flagged_says_so(command, write):
    name = write("truth,prediction\n" + (",ok\n" * 8 + "fraud,fraud\nok,fraud\n") * 300)
    assert "far fewer truths" in " ".join(command("replay", name).out.split())


def test_a_quiet_replay_says_how_long_a_collapse_could_go_unseen(command, write):
    done = command("replay", write("truth,pred\n" + ("a,a\n" * 99 + "b,b\n") * 30))
    assert "no alerts" in done.out
    assert 'slowest to alert is "b" (a collapse takes ' in done.out
