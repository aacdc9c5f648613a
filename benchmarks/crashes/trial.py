"""Runs the monitor over a backlog, undisturbed or with kills, and compares what it ends up with."""

import json
import random
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.crashes.traffic import HORIZON_S, LABELS, counts_in
from tests.servers import Monitor, wait_until

PARTITIONS = 3
_LONGEST_LIFE_S = 0.6  # After a save. It is longer than the time to the next, so a kill can land anywhere.
_DETECTOR_SERIES = ("classifier_alert", "classifier_segment_alert", "classifier_baseline")


def in_files(traffic, folder):
    paths = {topic: folder / f"{topic}.jsonl" for topic in _topics(traffic)}
    for topic, path in paths.items():
        path.write_bytes(
            b"".join(record.value + b"\n" for record in traffic.records if record.topic == topic)
        )
    return {"file": {"path": list(map(str, paths.values())), "follow": True}}


def in_kafka(traffic, kafka):
    topics = {topic: kafka.create_topic(partitions=PARTITIONS) for topic in _topics(traffic)}
    producer = kafka.producer()
    for row, (time_ms, topic, event, value) in enumerate(traffic.records):
        producer.produce(topics[topic], value, partition=event % PARTITIONS, timestamp=time_ms)
        if row % 50_000 == 0:
            producer.flush()
    producer.flush()
    return {"kafka": {"brokers": kafka.address, "topics": list(topics.values())}}


def _topics(traffic):
    return ["predictions", "truths"] if traffic.join else ["predictions"]


class Trial:
    """Raises `AssertionError` at the first figure that is wrong."""

    def __init__(self, traffic, source, folder):
        self._traffic, self._folder = traffic, folder
        self._random, self._longest_life_s = random.Random(0), _LONGEST_LIFE_S
        self._config = folder / "config.yaml"
        model = {"labels": LABELS, "segments": ["region"]}
        join = {"join": {"horizon": f"{HORIZON_S}s"}} if traffic.join else {}
        self._config.write_text(json.dumps({"source": source, "models": {"docs": model}, **join}))
        self.alerts = self._run(kills=0)[1]

    def survive(self, kills):
        """Drains the backlog afresh until there have been so many kills. Gives the number of drains."""
        drains = 0
        while kills:
            landed, alerts = self._run(kills)
            if not landed:  # The faster the machine, the sooner a kill must come.
                self._longest_life_s /= 4
                assert self._longest_life_s > 0.002, (
                    "the backlog is read before it can be disturbed; use more events"
                )
            assert alerts == self.alerts, f"alerts differ: {sorted(alerts.items() ^ self.alerts.items())}"
            kills, drains = kills - landed, drains + 1
        return drains

    def _run(self, kills):
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            arguments = "run", "--config", self._config, "--state", Path(folder, "state")
            with Monitor(folder, *arguments) as monitor:
                landed = self._disturb(monitor, kills)
                return landed, self._finish(monitor)

    def _disturb(self, monitor, kills):
        """Only a kill between a save and the end of the backlog counts. Those during start-up are extra."""
        shown = 0
        for landed in range(kills):
            shown = self._wait_for_progress(monitor, shown)
            time.sleep(self._random.uniform(0, self._longest_life_s))
            if _messages(monitor) >= len(self._traffic.records):
                return landed
            monitor.kill()
            if self._random.random() < 0.2:
                with suppress(subprocess.TimeoutExpired):  # It ends the child with SIGKILL.
                    subprocess.run(
                        monitor.command, capture_output=True, timeout=self._random.uniform(0.2, 1.5)
                    )
            monitor.start()
        return kills

    def _wait_for_progress(self, monitor, shown):
        def progress():
            now = _messages(monitor)
            assert not 0 < now < shown, f"a crash took back {shown - now} messages that had been shown"
            return now > shown and now

        return wait_until(progress, timeout_s=300)

    def _finish(self, monitor):
        expected, total = self._traffic.counts, len(self._traffic.records)
        wait_until(lambda: _messages(monitor) >= total, timeout_s=600, interval_s=0.2)
        wait_until(lambda: monitor.value("recall_monitor_caught_up"))
        wait_until(lambda: not monitor.value("recall_monitor_join_pending"))
        assert _messages(monitor) == total, f"{_messages(monitor)} messages were counted, of {total}"
        samples = monitor.scrape()
        found = counts_in(samples)
        assert found == expected, f"counted too often: {found - expected}; too seldom: {expected - found}"
        return {
            (name, *sorted(labels.items())): value
            for name, labels, value, *_ in samples
            if name.startswith(_DETECTOR_SERIES)
        }


def _messages(monitor):
    return monitor.value("recall_monitor_messages_total") or 0
