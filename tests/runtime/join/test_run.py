"""The join through `recall-monitor run`, on files and on the real broker."""

import time
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.truth.cases import CASES, DAY, START, topics_of
from tests.runtime.state.figures import append, confusion, nonzero, results, wait_for_messages
from tests.servers import wait_until

JOIN = {"horizon": "7d"}
HOUR_MS = 3_600_000


def topics(kafka, *names):
    return {"kafka": {"brokers": kafka.address, "topics": names}}


def test_one_topic_holds_both_halves_with_repeats_and_corrections(kafka, start_monitor, configure):
    topic = kafka.create_topic()
    now_ms = time.time() * 1000
    messages = [
        {"id": 1, "prediction": "A", "version": "v1"},
        {"id": "2", "truth": "B"},
        {"id": 1, "prediction": "A", "version": "v1"},
        {"id": "1", "truth": "A", "version": "ignored"},
        {"id": 2, "prediction": "A", "version": "v1"},
        {"id": 1, "truth": "B"},
        {"id": 3, "prediction": "A", "version": "v1"},
        {"id": 4, "truth": "A"},
        {"truth": "A"},
    ]
    kafka.produce(topic, messages, times_ms=[now_ms - 30_000 * back for back in range(9, 0, -1)])
    monitor = start_monitor(*configure(topics(kafka, topic), join=JOIN))
    wait_for_messages(monitor, 9)

    assert results(monitor) == {"pending": 4, "scored": 2, "duplicate": 1, "corrected": 1, "rejected": 1}
    assert confusion(monitor, version="v1") == {"B>A": 2}
    every_truth = nonzero(monitor, "classifier_outcomes_total", "class", "outcome")
    assert every_truth == {"A>tp": 1, "A>fp": 2, "B>fn": 2}
    assert nonzero(monitor, "recall_monitor_join_pending", "side") == {"prediction": 1, "truth": 1}
    assert nonzero(monitor, "classifier_label_coverage", "class", window="24h") == {"A": pytest.approx(2 / 3)}
    assert monitor.value("recall_monitor_label_delay_seconds_sum") == 90
    assert monitor.value("recall_monitor_join_corrections_total") == 1


def test_two_topics_have_their_own_mappings_and_a_truth_finds_its_id_after_a_crash(
    kafka, start_monitor, configure
):
    served, feedback = kafka.create_topic(partitions=3), kafka.create_topic(partitions=2)
    mappings = {
        served: {"id": "@key", "prediction": "outputs[0].label", "truth": None},
        feedback: {"id": "@header.requestid", "truth": "review.label", "prediction": None},
    }
    models = {"docs": {"labels": ["A", "B"], "segments": ["region"]}, "mail": {"labels": ["A", "B"]}}
    ids = [f"r{number}".encode() for number in range(10)]
    for model, label in ("docs", "A"), ("mail", "B"):
        body = {"model": model, "region": "eu", "outputs": [{"label": label}]}
        kafka.produce(served, [body] * 10, keys=ids)
    source = topics(kafka, served, feedback)
    monitor = start_monitor(*configure(source, topic_fields=mappings, models=models, join=JOIN))
    wait_for_messages(monitor, 20)

    monitor.kill()
    reviews = [{"review": {"label": "B"}, "region": "us"}] * 4
    kafka.produce(feedback, reviews, headers=[{"requestid": each} for each in ids[:4]])
    monitor.start()
    wait_for_messages(monitor, 24)
    assert (confusion(monitor, model="docs"), confusion(monitor, model="mail")) == ({"B>A": 4}, {"B>B": 4})
    assert nonzero(monitor, "classifier_segment_support", "segment", "class", window="5m") == {"eu>B": 4}
    assert monitor.value("recall_monitor_join_pending") == 12


@pytest.mark.parametrize(("short", "long"), [("prediction", "truth"), ("truth", "prediction")])
def test_a_topic_read_far_ahead_expires_nothing_that_would_match(
    short, long, kafka, start_monitor, configure
):
    """The short topic takes one fetch and the long one very many. The backlog is a thousand horizons long."""
    pairs, first_ms = 2_000, time.time() * 1000 - 20 * HOUR_MS
    times_ms = [first_ms + 30_000 * number for number in range(pairs)]
    ahead, behind = kafka.create_topic(), kafka.create_topic()
    kafka.produce(ahead, [{"id": number, short: "A"} for number in range(pairs)], times_ms=times_ms)
    padded = [{"id": number, long: "A", "text": "x" * 30_000} for number in range(pairs)]
    kafka.produce(behind, padded, times_ms=times_ms, compression_type="none")

    monitor = start_monitor(*configure(topics(kafka, ahead, behind), join={"horizon": "1m"}))
    wait_for_messages(monitor, 2 * pairs)
    assert confusion(monitor) == {"A>A": pairs}
    assert monitor.value("recall_monitor_join_expired_total") == 0


def test_a_change_data_stream_counts_each_row_once(start_monitor, configure, tmp_path):
    rows = [{"id": 7, "pred": "A", "label": label} for label in (None, None, "A", "A", "B", "B")]
    append(
        tmp_path / "changes.jsonl", [*({"op": "u", "after": row} for row in rows), {"op": "d", "after": None}]
    )
    fields = {
        "id": "after.id",
        "prediction": "after.pred",
        "truth": "after.label",
        "only": {"op": ["c", "u"]},
    }
    monitor = start_monitor(*configure({"file": {"path": "changes.jsonl"}}, fields=fields, join=JOIN))
    wait_for_messages(monitor, 7)
    assert confusion(monitor) == {"B>A": 1}
    assert results(monitor) == {"pending": 1, "scored": 1, "corrected": 1, "duplicate": 3, "filtered": 1}


def test_what_waits_past_the_horizon_expires_in_silence_and_is_counted(start_monitor, configure, tmp_path):
    events = tmp_path / "events.jsonl"
    append(events, [{"id": 1, "prediction": "A"}, {"id": 2, "prediction": "A"}, {"id": 3, "truth": "A"}])
    monitor = start_monitor(
        *configure({"file": {"path": events.name, "follow": True}}, join={"horizon": "1s"})
    )
    wait_until(lambda: monitor.value("recall_monitor_join_expired_total") == 3)
    assert monitor.value("recall_monitor_join_pending") == 0
    append(events, [{"id": 1, "truth": "A"}])
    wait_until(lambda: monitor.value("recall_monitor_join_expired_total", side="truth") == 2)
    assert confusion(monitor) == {}


@pytest.mark.parametrize("stamp", [{}, {"timestamp": "2026-03-01"}])
def test_files_without_times_have_no_horizon(stamp, start_monitor, configure, tmp_path):
    append(tmp_path / "served.jsonl", ({"id": number, "prediction": "A", **stamp} for number in range(100)))
    append(tmp_path / "labels.jsonl", ({"id": number, "truth": "B"} for number in reversed(range(100))))
    source = {"file": {"path": ["served.jsonl", "labels.jsonl"]}}
    monitor = start_monitor(*configure(source, join={"horizon": "10s"}))
    wait_for_messages(monitor, 200)
    assert confusion(monitor) == {"B>A": 100}


def test_files_without_times_give_the_default_truth_at_their_end(start_monitor, configure, tmp_path):
    served = [{"id": number, "prediction": "A"} for number in range(3)]
    append(tmp_path / "events.jsonl", [*served, {"id": 1, "truth": "B"}])
    models = {"docs": {"labels": ["A", "B"], "default_truth": "A"}}
    monitor = start_monitor(*configure({"file": {"path": "events.jsonl"}}, models=models, join=JOIN))
    wait_until(lambda: confusion(monitor) == {"A>A": 2, "B>A": 1})
    assert monitor.value("recall_monitor_join_pending") == 0


def test_a_list_as_the_truth_of_a_single_label_model_is_undeclared(start_monitor, configure, tmp_path):
    """A truth alone names no model, so this cannot be known when it is read."""
    append(tmp_path / "events.jsonl", [{"id": 1, "truth": ["A", "B"]}, {"id": 1, "prediction": "A"}])
    monitor = start_monitor(*configure({"file": {"path": "events.jsonl"}}, join=JOIN))
    wait_for_messages(monitor, 2)
    assert nonzero(monitor, "classifier_outcomes_total", "class", "outcome") == {"A>fp": 1}
    assert monitor.value("classifier_undeclared_total", side="truth") == 1


def test_the_fraud_recipe_of_the_docs_gives_the_true_recall_and_a_page_for_a_broken_version(
    kafka, start_monitor, tmp_path
):
    """A first start reads 75 days. In the last 12, a version with a recall of 0.11 has served."""
    recipe = (Path(__file__).parents[3] / "docs/labels.md").read_text().split("```yaml")[1].split("```")[0]
    recipe = recipe.replace("localhost:9092", kafka.address)
    case = replace(CASES["broken"], a_day=400, share=0.1, rollout_ms=62 * DAY, length_ms=74 * DAY)
    shift_ms, sent = int(time.time() * 1000) - START - case.length_ms, 0
    for name, batch in zip(["payments", "reviews", "chargebacks"], topics_of(case, seed=0), strict=True):
        batch = batch[batch.time_ms < START + case.length_ms]
        columns = batch.id, batch.version.to_list(), batch.prediction.to_list(), batch.truth.to_list()
        keys = "id", "version", "prediction", "truth"
        messages = [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]
        topic = kafka.create_topic(config={"retention.ms": "-1"})
        kafka.produce(topic, messages, times_ms=(batch.time_ms + shift_ms).tolist())
        recipe, sent = recipe.replace(name, topic), sent + len(messages)
    (tmp_path / "fraud.yaml").write_text(recipe)

    monitor = start_monitor("run", "--config", tmp_path / "fraud.yaml")
    wait_for_messages(monitor, sent)
    fraud = {"class_": "fraud", "window": "30d"}
    wait_until(lambda: monitor.value("classifier_alert", alert="ClassRecallDrop", severity="critical"))
    wait_until(lambda: monitor.value("classifier_recall", version="new", **fraud))
    assert monitor.value("classifier_recall", version="new", **fraud) == pytest.approx(0.11, abs=0.05)
    assert monitor.value("classifier_recall", version="old", **fraud) == pytest.approx(0.74, abs=0.05)
    assert nonzero(monitor, "classifier_alert", "class", severity="critical") == {"fraud": 1}
