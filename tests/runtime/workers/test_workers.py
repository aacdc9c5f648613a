"""Workers on the real broker, held against one process that reads the events themselves."""

import json
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from random import Random
from threading import Event

import pytest
from confluent_kafka import Consumer, TopicPartition

from monitor.config.kafka import KafkaSettings
from monitor.config.load import load_config
from monitor.demo.upgrade import AFTER, BEFORE, messages
from monitor.runtime.workers import clients
from monitor.runtime.workers import worker as worker_module
from monitor.sources.kafka import upstream
from tests.runtime.state.figures import nonzero, results
from tests.servers import Monitor, wait_until

PARTITIONS = 6


@pytest.fixture
def farm(kafka, start_monitor, tmp_path):
    class Farm:
        def __init__(self, **model):
            self.topic, self.counts = kafka.create_topic(partitions=PARTITIONS), kafka.create_topic()
            config = {
                "source": {"kafka": {"brokers": kafka.address, "topics": self.topic}},
                "models": {"docs": {"labels": ["A", "B", "C"], **model}},
                "windows": ["24h"],
            }
            self.path, self.group = tmp_path / "config.yaml", uuid.uuid4().hex
            self.path.write_text(json.dumps(config))
            self._config = "--config", self.path

        def worker(self):
            return start_monitor(
                "worker", *self._config, "--counts-topic", self.counts, "--group", self.group
            )

        def pooled(self):
            return start_monitor("run", *self._config, "--counts-topic", self.counts)

        def single(self):
            return start_monitor("run", *self._config)

    return Farm


def figures(monitor):
    """All that follows from counts. The detector's own series depend on when it last took a step."""
    return {
        (sample.name, *sorted(sample.labels.items())): sample.value
        for sample in monitor.scrape()
        if sample.labels.get("window") == "24h"
        or sample.name.endswith(("outcomes_total", "predictions_total", "undeclared_total"))
    }


def events_seen(monitor):
    return monitor.value("classifier_predicted_events", window="24h")


def partitions_of(worker):
    return sum(sample.name == "recall_monitor_lag_records" for sample in worker.scrape())


def varied(random, count):
    for _ in range(count):
        yield {
            "truth": random.choice(["A", "A", "B", "c", "junk", None]),
            "prediction": random.choice(["A", "A", "B", "C", "other", None]),
            "version": random.choice(["v1", "v2"]),
            "user": {"region": random.choice(["eu", "us", None])},
            "event_count": random.choice([1, 1, 1, 3]),
        }


def test_workers_that_come_and_go_under_load_give_the_figures_of_one_process(kafka, farm):
    farm, random, sent = farm(segments=["user.region"]), Random(0), []

    def under_load_until(condition):
        def feed():
            events = list(varied(random, 1_000))
            kafka.produce(farm.topic, events)
            sent.extend(event["event_count"] for event in events)
            return condition()

        wait_until(feed, timeout_s=90)

    def shared_by(*workers):
        shares = [partitions_of(worker) for worker in workers]
        return all(shares) and sum(shares) == PARTITIONS and all(map(results, workers))

    pooled, single = farm.pooled(), farm.single()
    first, second, third = (farm.worker() for _ in range(3))
    under_load_until(lambda: shared_by(first, second, third))
    first.kill()
    with second.frozen():
        under_load_until(lambda: shared_by(third))
    fourth = farm.worker()
    under_load_until(lambda: shared_by(second, third, fourth))
    assert third.stop() == 0
    under_load_until(lambda: shared_by(second, fourth))

    wait_until(lambda: events_seen(single) == sum(sent) and events_seen(pooled) >= sum(sent))
    wait_until(lambda: not any(each.value("recall_monitor_lag_records") for each in (second, fourth, pooled)))
    assert figures(pooled) == figures(single)
    assert pooled.value("classifier_segment_support", segment="eu") > 0
    assert pooled.value("classifier_undeclared_total", side="truth") > 0


def test_a_collapse_that_is_thin_in_every_partition_is_caught_after_a_backlog(kafka, farm):
    farm = farm()
    events = [*islice(messages(BEFORE, "v1"), 30_000), *islice(messages(AFTER, "v2"), 2_000)]
    now_ms = int(1000 * time.time())
    kafka.produce(farm.topic, events, times_ms=range(now_ms - 1000 * len(events), now_ms, 1000))
    pooled = farm.pooled()
    for _ in range(3):
        farm.worker()
    wait_until(lambda: events_seen(pooled) == len(events))
    wait_until(lambda: pooled.value("classifier_alert", alert="ClassRecallDrop"))
    assert nonzero(pooled, "classifier_alert", "version", "class", alert="ClassRecallDrop") == {"v2>C": 1}


def test_label_sets_survive_the_fold_and_a_worker_counts_its_own_rejections(kafka, farm):
    farm, random = farm(multi_label=True), Random(1)
    events = [
        {"truth": random.sample("ABCX", random.randrange(3)), "prediction": "|".join(random.sample("ABC", 2))}
        for _ in range(2_000)
    ]
    kafka.produce(farm.topic, [*events, b"{"])
    pooled, single, worker = farm.pooled(), farm.single(), farm.worker()
    wait_until(lambda: events_seen(pooled) == events_seen(single) == len(events))
    assert figures(pooled) == figures(single)
    wait_until(lambda: results(worker) == results(single))
    assert results(worker)["rejected"] == 1
    assert pooled.value("recall_monitor_messages_total") < len(events) / 2


def test_a_worker_refuses_a_join(tmp_path):
    (tmp_path / "config.yaml").write_text("{join: {horizon: 1d}, models: {docs: {labels: [A]}}}")
    source = "--brokers", "127.0.0.1:1", "--topic", "t", "--counts-topic", "c", "--group", "g"
    command = Monitor(tmp_path, "worker", "--config", tmp_path / "config.yaml", *source).command
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert "a worker cannot `join`" in done.stderr


def test_counts_in_a_compacted_topic_are_refused_by_the_worker_and_by_run(kafka, farm):
    farm = farm(segments=["@key"])
    farm.counts = kafka.create_topic(config={"cleanup.policy": "compact"})
    kafka.produce(farm.topic, [{"truth": "A", "prediction": "A"}] * 200, keys=[b"eu"] * 200)
    worker, pooled = farm.worker(), farm.pooled()
    wait_until(lambda: "must not be compacted" in worker.log() and "is compacted" in pooled.log())
    assert worker.value("recall_monitor_source_up") == pooled.value("recall_monitor_source_up") == 0
    assert not events_seen(pooled)


def test_under_a_produce_quota_a_worker_commits_smaller_transactions(kafka, farm):
    farm, random = farm(segments=["user"], max_segment_values=5), Random(2)
    # They neither fold nor compress, and together they take the quota a minute.
    events = [{"truth": "A", "prediction": "A", "user": random.randbytes(48).hex()} for _ in range(240_000)]
    kafka.produce(farm.topic, events)
    pooled = farm.pooled()
    with kafka.quota(producer_byte_rate=250_000):
        worker = farm.worker()
        wait_until(lambda: "a quota slows writing" in worker.log(), timeout_s=180)
        # More than the quota's first burst, so that transactions have committed while it was throttled.
        wait_until(lambda: (events_seen(pooled) or 0) > len(events) / 4, timeout_s=300, interval_s=0.5)
        assert worker.value("recall_monitor_source_up") == 1
    wait_until(lambda: events_seen(pooled) >= len(events), timeout_s=180)
    assert events_seen(pooled) == len(events)


def test_idle_workers_keep_reporting_and_dead_ones_are_missed(kafka, farm, monkeypatch):
    farm = farm()
    worker = farm.worker()
    settings = KafkaSettings(brokers=kafka.address, topics=farm.counts)
    with closing(upstream.CountsSource(settings, start_ms=0)) as source:

        def status():
            assert source.poll(0.1) == []
            return source.status()

        first_ms = wait_until(lambda: status().upstream_ms)
        wait_until(lambda: status().upstream_ms > first_ms + 1_000)
        assert status().up
        worker.kill()
        killed_ms = 1000 * time.time()
        monkeypatch.setattr(upstream, "REPORT_TIMEOUT_S", 2)
        assert "no worker has reported" in wait_until(lambda: status().problem)
        assert status().upstream_ms < killed_ms


def test_a_hanging_transaction_is_named_by_the_worker_and_by_run(kafka, farm, monkeypatch):
    monkeypatch.setattr(clients, "_REQUEST_TIMEOUT_S", 3)
    monkeypatch.setattr(worker_module, "_MAX_SILENT_RETRYING_MS", 0)
    monkeypatch.setattr(upstream, "REPORT_TIMEOUT_S", 1)
    farm, stop = farm(), Event()
    kafka.produce(farm.topic, [{"truth": "A", "prediction": "A"}] * 60)
    hanging = kafka.producer(transactional_id=farm.group, transaction_timeout_ms=300_000)
    hanging.init_transactions(30)
    hanging.begin_transaction()
    hanging.produce(farm.counts, b'{"truth": "A", "prediction": "A", "event_count": 10}')
    with closing(Consumer(kafka.client_config(group_id=farm.group))) as member:
        offsets = [TopicPartition(farm.topic, 0, 10)]
        hanging.send_offsets_to_transaction(offsets, member.consumer_group_metadata(), 30)
    hanging.flush(30)

    worker = worker_module.Worker(load_config(farm.path), farm.counts, farm.group, stop)
    settings = KafkaSettings(brokers=kafka.address, topics=farm.counts)
    with ThreadPoolExecutor() as pool, closing(upstream.CountsSource(settings, start_ms=0)) as source:
        pool.submit(worker.run)
        try:
            wait_until(lambda: "find-hanging --topic" in (worker.snapshot.health.source_problem or ""))
            wait_until(lambda: not source.poll(0.1) and "is open" in (source.status().problem or ""))
            hanging.abort_transaction(30)
            pooled = farm.pooled()
            wait_until(lambda: events_seen(pooled) == 60 and worker.snapshot.health.source_up)
        finally:
            stop.set()


def test_a_worker_that_a_quota_stops_for_minutes_says_so_and_still_stops_at_once(kafka, farm):
    farm, random = farm(segments=["user"]), Random(3)
    events = [{"truth": "A", "prediction": "A", "user": random.randbytes(48).hex()} for _ in range(2_000)]
    kafka.produce(farm.topic, events)
    with kafka.quota(producer_byte_rate=100):
        worker = farm.worker()
        wait_until(lambda: "a quota is exceeded" in worker.log())
        assert worker.value("recall_monitor_source_up") == 0
        assert worker.stop() == 0
