"""The Flink job on a real Flink, held against one process that joins the same messages itself."""

import json
import time
from contextlib import closing
from itertools import count, takewhile
from pathlib import Path
from random import Random

import pytest
from confluent_kafka import Consumer, TopicPartition

from tests.servers import wait_until
from tests.servers.flink import SLOTS, Flink, TaskManager

JOB = Path(__file__).parents[2] / "deploy/flink/join.sql"
HORIZON_MS = 1_800_000
COUNTS = "classifier_confusion", "classifier_predictions_total", "classifier_outcomes_total"
UNUSABLE = [
    b"{",
    b"\0\0\0\0\1\xff",
    {"id": "x", "predicted": "A"},
    {"id": "negative", "prediction": "A", "version": "v1", "event_count": -3},
    {"id": "text", "prediction": "A", "version": "v1", "event_count": "x"},
]
ODD_PREDICTIONS = [
    {"id": "whole", "prediction": "A", "version": "v1", "truth": "B", "event_count": 1.0},
    {"id": "blank", "prediction": "A", "version": "v1"},
]
NAN_TRUTH = b'{"id": "alone", "truth": "A", "score": NaN}'  # Flink cannot parse it, and must say so.
ODD_TRUTHS = [NAN_TRUTH, {"id": "blank", "truth": " "}, {"id": "blank", "truth": "B"}]


class Traffic:
    """Misses are labelled later than hits. Two versions serve, and records are keyed by prediction."""

    def __init__(self, kafka):
        self.topics = {name: kafka.create_topic(partitions=3) for name in ("predictions", "truths")}
        self._producer, self._random, self._ids = kafka.producer(), Random(0), count()
        self._unsent = []

    def predict(self, times_ms, *, failing=None):
        chance = self._random.random
        for time_ms in times_ms:
            event, (truth,) = next(self._ids), self._random.choices("ABC", [6, 3, 1])
            version = "v1" if event % 2 else "v2"
            is_hit = chance() < 0.85 and (version, truth) != failing
            prediction = truth if is_hit else "B" if truth == "A" else "A"
            confidence = 0.5 + chance() * (0.5 if is_hit else 0.3)
            body = {"id": event, "prediction": prediction, "version": version, "confidence": confidence}
            self._send_at(time_ms, "predictions", "ABC".index(prediction), body)
            # A few truths come before their prediction, a few past the horizon, and a few never.
            delay_ms = int(chance() * (240_000 if is_hit else 900_000)) - 10_000
            if chance() < 0.95:
                delay_ms += (HORIZON_MS + 20_000) * (chance() < 0.01)
                self._send_at(time_ms + delay_ms, "truths", event % 3, {"id": str(event), "truth": truth})

    def send_until(self, end_ms, *, at_ms=None):
        """With `at_ms`, they are all stamped with that time."""
        due = sorted((each for each in self._unsent if each[0] <= end_ms), key=lambda each: each[0])
        self._unsent = [each for each in self._unsent if each[0] > end_ms]
        for time_ms, topic, partition, value in due:
            self._producer.produce(self.topics[topic], value, partition=partition, timestamp=at_ms or time_ms)
        assert not self._producer.flush(60)

    def _send_at(self, time_ms, topic, partition, body):
        repeats = 1 + (self._random.random() < 0.02)
        self._unsent += [(time_ms, topic, partition, json.dumps(body))] * repeats


def series(monitor, *names):
    return {
        (sample.name, *sorted(sample.labels.items())): sample.value
        for sample in monitor.scrape()
        if sample.name in names and sample.labels.get("window", "24h") == "24h" and sample.value
    }


def counts_without_prediction(kafka, topic):
    """The `event_count` of each such message that has been committed. Progress reports have 0."""
    settings = {"group.id": topic, "auto.offset.reset": "earliest", "enable.partition.eof": True}
    with closing(Consumer({"bootstrap.servers": kafka.address, **settings})) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        messages = takewhile(lambda each: not each.error(), iter(lambda: consumer.poll(60), None))
        bodies = [json.loads(each.value()) for each in messages]
    return [each["event_count"] for each in bodies if "prediction" not in each and each["event_count"]]


def script(kafka, topics):
    """With the lines that a user edits edited, and with quicker checkpoints."""
    text = JOB.read_text().replace("kafka:9092", kafka.address).replace("7 * 86400", str(HORIZON_MS // 1000))
    text = text.replace("predictions;truths", "{predictions};{truths}".format(**topics))
    for name, topic in topics.items():
        text = text.replace(f"'topic' = '{name}'", f"'topic' = '{topic}'")
    return text.replace("interval' = '10 s'", "interval' = '3 s'").replace("'15 s'", "'8 s'")


def test_through_a_restart_from_a_checkpoint_it_gives_the_figures_of_one_process(
    kafka, start_server, start_monitor, tmp_path
):
    traffic, counts, now_ms = Traffic(kafka), kafka.create_topic(), int(1000 * time.time())
    traffic.predict(range(now_ms - 6 * 3_600_000, now_ms - 3_600_000, 1000))
    traffic.predict(range(now_ms - 3_600_000, now_ms, 1000), failing=("v2", "C"))
    traffic.send_until(now_ms)
    kafka.produce(traffic.topics["predictions"], [*UNUSABLE, *ODD_PREDICTIONS])
    kafka.produce(traffic.topics["truths"], ODD_TRUTHS)
    config = {
        "source": {"kafka": {"brokers": kafka.address, "topics": list(traffic.topics.values())}},
        "fields": {"confidence": "confidence"},
        "join": {"horizon": f"{HORIZON_MS // 1000}s"},
        "models": {"docs": {"labels": ["A", "B", "C"]}},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    (tmp_path / "join.sql").write_text(script(kafka, traffic.topics | {"counts": counts}))

    flink = start_server(Flink)
    task_manager = start_server(TaskManager, flink)
    job = f"/jobs/{flink.submit(tmp_path / 'join.sql')}"
    single = start_monitor("run", "--config", tmp_path / "config.yaml")
    pooled = start_monitor("run", "--config", tmp_path / "config.yaml", "--counts-topic", counts)

    def agree():
        return all(each.value("recall_monitor_caught_up") for each in (single, pooled)) and (
            series(pooled, *COUNTS) == series(single, *COUNTS)
        )

    wait_until(agree, timeout_s=300, interval_s=1)
    before = pooled.value("classifier_confusion", window="24h")

    # Truths for predictions that only the checkpoint remembers: some just before the kill, and some after.
    traffic.send_until(now_ms + 60_000, at_ms=int(1000 * time.time()))
    time.sleep(1.5)
    task_manager.kill()
    traffic.send_until(now_ms + 120_000, at_ms=int(1000 * time.time()))
    task_manager.start()
    wait_until(lambda: single.value("classifier_confusion", window="24h") > before + 50)
    wait_until(agree, timeout_s=300, interval_s=1)
    # With no more messages, the reports still bring the detector up to the present.
    ended_s = time.time()
    wait_until(
        lambda: pooled.value("recall_monitor_behind_seconds") < time.time() - ended_s,
        timeout_s=300,
        interval_s=1,
    )

    assert flink.ask(f"{job}/checkpoints")["counts"]["restored"] >= 1
    assert flink.ask(f"{job}/checkpoints/config")["externalization"] == {
        "enabled": True,
        "delete_on_cancellation": False,
    }
    vertices = flink.ask(job)["vertices"]
    stateful = [each for each in vertices if each["name"].startswith(("Join", "Deduplicate"))]
    assert [each["parallelism"] for each in stateful] == [SLOTS] * 3
    assert series(pooled, *COUNTS) == series(single, *COUNTS)
    for name in "classifier_recall", "classifier_estimated_recall":
        assert series(single, name)
        assert series(pooled, name) == pytest.approx(series(single, name), abs=0.01)
    alerts = series(pooled, "classifier_alert", "classifier_alert_firings_total")
    assert alerts == series(single, "classifier_alert", "classifier_alert_firings_total")
    assert pooled.value("classifier_alert", alert="ClassRecallDrop", class_="C")
    assert pooled.value("recall_monitor_source_up") == 1
    unusable = counts_without_prediction(kafka, counts)
    assert sum(unusable) == len([*UNUSABLE, NAN_TRUTH])
    assert pooled.value("recall_monitor_messages_total", reason="missing_prediction") == len(unusable)
