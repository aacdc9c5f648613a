import json
import os

import pytest

from monitor.config.schema import Config
from monitor.runtime.state.location import default_folder
from monitor.runtime.state.store import Store
from tests.runtime.state.figures import confusion, wait_for_messages

RELEASED_NAME = "events-e44ba2802fe9"  # What 0.1.0 calls the folder of a:9092 and `events`.


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Gives the folder that a run uses, when the brokers answer with this cluster id."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    def run(brokers, cluster, topics=("events",), claim=True):
        monkeypatch.setattr("monitor.sources.kafka.metadata.cluster_id", lambda *_: cluster)
        kafka = {"brokers": [f"{name}:9092" for name in brokers], "topics": list(topics)}
        folder = default_folder(Config(source={"kafka": kafka}), claim=claim)
        if claim:
            Store(folder).close()
        return folder

    return run


@pytest.mark.parametrize("brokers", ["ab", "xy"])
def test_one_cluster_has_one_folder_whatever_its_brokers(start, brokers, caplog):
    assert start("a", "one") == start(brokers, "one")
    assert caplog.messages == []


@pytest.mark.parametrize("other", [("a", "two"), ("a", "one", ["events", "more"]), ("x", None)])
def test_another_cluster_or_other_topics_start_afresh_and_say_so(start, other, caplog):
    first = start("a", "one")
    second = start(*other)
    assert second != first
    assert f"fresh state and baselines; {first} has state" in caplog.text
    assert (start("a", "one"), start(*other)) == (first, second)


def test_while_no_broker_answers_one_in_common_is_enough_and_the_cluster_is_remembered(start):
    assert start("ab", "one") == start("bc", None) == start("x", "one")


def test_a_first_start_with_no_broker_up_is_found_again(start):
    assert start("a", None) == start("ab", "one") == start("x", "one")


@pytest.mark.parametrize("brokers", ["a", "abc"])
def test_a_folder_of_the_first_release_is_found_even_with_more_brokers(start, brokers, tmp_path):
    released = tmp_path / "recall-monitor" / RELEASED_NAME
    Store(released).close()
    assert start(brokers, "one") == released == start("x", "one")


def test_of_two_folders_for_one_cluster_the_one_saved_last_is_used(start):
    older, newer = start("a", "one"), start("x", None)
    os.utime(older / "state.db", (0, 0))
    assert start("ax", "one") == newer


def test_looking_for_a_folder_makes_none(start, tmp_path):
    start("a", "one", claim=False)
    assert list(tmp_path.iterdir()) == []


def test_posted_events_have_a_folder_for_each_port(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    for port in 9001, 9002, 9001:
        config = Config(source={"http": True}, server={"listen": f"127.0.0.1:{port}"})
        folder = default_folder(config, claim=True)
        Store(folder).close()
        assert folder == tmp_path / "recall-monitor" / f"http-{port}"
    assert caplog.messages == []


def test_a_run_goes_on_from_its_state_under_another_name_for_the_broker(kafka, start_monitor, tmp_path):
    topic = kafka.create_topic()
    kafka.produce(topic, [{"truth": "A", "prediction": "A"}])
    for address in kafka.address, kafka.address.replace("127.0.0.1", "localhost"):
        monitor = start_monitor(
            "run",
            "--brokers",
            address,
            "--topic",
            topic,
            "--labels",
            "A,B",
            env={"XDG_STATE_HOME": str(tmp_path)},
        )
        wait_for_messages(monitor, 1)
        assert confusion(monitor) == {"A>A": 1}
        monitor.kill()
    (record,) = tmp_path.rglob("source.json")
    assert json.loads(record.read_text())["cluster_id"]
