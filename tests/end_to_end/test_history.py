"""A topic with 30 days of history, in which the recall of C fell from 0.9 to 0.4 four days ago."""

import json
import subprocess
import time
from random import Random

import pytest

from tests.servers import Prometheus, find_program, wait_until

DAY_S, EVENTS = 86_400, 130_000


@pytest.fixture(scope="module")
def month(kafka):
    """The topic's flags, the present time, and each event with its time."""
    now_s, random, events = int(time.time()), Random(0), []
    for number in range(EVENTS):
        time_s = now_s - 29.9 * DAY_S * (1 - number / EVENTS)
        (truth,) = random.choices("ABC", [80, 15, 5])
        is_hit = random.random() < (0.4 if truth == "C" and time_s > now_s - 4 * DAY_S else 0.9)
        events.append(
            (time_s, {"truth": truth, "prediction": truth if is_hit else "B" if truth == "A" else "A"})
        )
    topic = kafka.create_topic(partitions=3, config={"retention.ms": "-1"})
    kafka.produce(topic, [event for _, event in events], times_ms=[int(1000 * at) for at, _ in events])
    return ["--brokers", kafka.address, "--topic", topic, "--labels", "A,B,C"], now_s, events


def replay(*arguments):
    command = [find_program("recall-monitor"), "replay", "--json", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=600)
    return list(map(json.loads, done.stdout.splitlines())), done.stderr


def test_a_first_start_learns_the_baseline_from_before_the_fall_and_pages(month, start_monitor):
    monitor = start_monitor("run", *month[0])
    wait_until(lambda: "caught up with the source" in monitor.log(), timeout_s=180)
    assert "a first start reads the last 30 days: 130,000 records" in monitor.log()
    assert monitor.value("classifier_baseline_recall", class_="C") == pytest.approx(0.9, abs=0.02)
    wait_until(
        lambda: monitor.value("classifier_alert", alert="ClassRecallDrop", class_="C", severity="critical")
    )
    assert monitor.value("classifier_alert") == 1


def test_a_replay_of_the_topic_says_when_it_would_have_paged(month, tmp_path):
    flags, _, events = month
    alerts, summary = replay(*flags, "--html", tmp_path / "out.html")
    (page,) = [each for each in alerts if each["level"] == "page"]
    assert (page["class"], "130,000 events" in summary) == ("C", True)
    assert f" offset {page['row']}." in (tmp_path / "out.html").read_text()
    for place in page["miss_places"]:
        *_, partition, _, offset = place.split()
        time_s, event = events[3 * int(offset) + int(partition)]
        assert event == {"truth": "C", "prediction": "A"}
        assert abs(time_s - (month[1] - 4 * DAY_S)) < DAY_S / 2


def test_a_replay_joins_a_topic_with_every_configured_file(kafka, tmp_path):
    topic, config = kafka.create_topic(), tmp_path / "monitor.yaml"
    kafka.produce(topic, [{"id": name, "prediction": "A"} for name in "abc"])
    for name in "abc":
        (tmp_path / f"{name}.csv").write_text(f"id,truth\n{name},A\n")
    source = {
        "kafka": {"brokers": kafka.address, "topics": topic},
        "file": {"path": ["a.csv", "b.csv", "c.csv"]},
    }
    config.write_text(json.dumps({"source": source, "join": {}, "models": {"m": {"labels": ["A"]}}}))
    assert "6 events" in replay("--config", config)[1]


def test_prometheus_answers_for_last_week_after_a_backfill(month, tmp_path):
    flags, now_s, events = month
    replay(*flags, "--since", "200h", "--openmetrics", tmp_path / "history.txt", "--target-label", "env=test")
    prometheus = Prometheus(tmp_path / "prometheus")
    backfill = "tsdb create-blocks-from openmetrics --max-block-duration=72h history.txt prometheus/data"
    subprocess.run(
        [find_program("promtool"), *backfill.split()], cwd=tmp_path, check=True, capture_output=True
    )
    with prometheus:
        for days, is_firing in (7, False), (2, True):
            at_s = (now_s - days * DAY_S) // 7_200 * 7_200  # The edge of a slot of every window.
            of_c = [each for time_s, each in events if at_s - DAY_S <= time_s < at_s and each["truth"] == "C"]
            query = 'classifier_recall{class="C", window="24h", job="recall-monitor", env="test"}'
            ((_, recall),) = prometheus.query(query, time=at_s + 299)
            assert recall == sum(each["prediction"] == "C" for each in of_c) / len(of_c)
            assert (
                bool(prometheus.query('classifier_alert{severity="critical"} == 1', time=at_s)) == is_firing
            )
