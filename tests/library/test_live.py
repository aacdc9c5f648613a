import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random
from threading import Event, Thread
from uuid import UUID

import numpy as np
import pytest
from prometheus_client import CollectorRegistry, generate_latest

import monitor
from monitor.engine.snapshot import ModelSnapshot
from monitor.library import live
from tests.core.events import LABELS


class Clock:
    now_s = 1_800_000_000.0

    def __call__(self):
        return self.now_s


@pytest.fixture
def clock():
    return Clock()


def registry_of(*monitors):
    registry = CollectorRegistry()
    for each in monitors:
        each.register(registry)
    return registry


def support(registry, name="A", metric="classifier_support", **labels):
    defaults = {"model": "default", "version": "unversioned", "window": "5m", "class": name}
    return registry.get_sample_value(metric, defaults | labels)


def test_single_events_and_columns_give_the_offline_report(clock):
    random = Random(0)
    truth, prediction = (random.choices([*LABELS, "junk", None], k=40_000) for _ in range(2))
    watcher = monitor.Monitor(LABELS, clock=clock)
    for pair in zip(truth[:30_000], prediction[:30_000], strict=True):
        watcher.observe(*pair)
    watcher.observe_many(truth[30_000:], prediction[30_000:])
    found, expected = watcher.report("1h"), monitor.report(truth, prediction, labels=LABELS)
    assert (found.classes, found.macro, found.unlabelled) == (
        expected.classes,
        expected.macro,
        expected.unlabelled,
    )
    counted = registry_of(watcher).get_sample_value
    assert counted("recall_monitor_messages_total", {"result": "scored", "reason": ""}) == expected.events


def test_an_event_keeps_the_time_at_which_it_was_observed(clock):
    watcher = monitor.Monitor(LABELS, clock=clock)
    watcher.observe("A", "A")
    clock.now_s += 600
    assert (watcher.report("5m").events, watcher.report("1h").events) == (0, 1)


def test_threads_that_feed_and_scrape_lose_no_event(clock, monkeypatch, request):
    monkeypatch.setattr(live, "_BATCH_EVENTS", 500)
    request.addfinalizer(partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-5)
    watcher = monitor.Monitor(LABELS, segments=["region"], clock=clock)
    registry = registry_of(watcher)

    def work(label):
        seen = []
        for _ in range(5):
            for _ in range(1_000):
                watcher.observe(label, label, segments={"region": label})
            watcher.observe_many([label] * 10, [label] * 10, segments={"region": [label] * 10})
            seen.append(support(registry, label))
        return seen

    with ThreadPoolExecutor(6) as threads:
        for seen in threads.map(work, LABELS * 2):
            assert all(count >= 1_010 * turn for turn, count in enumerate(seen, 1))
    assert [each.tp for each in watcher.report("5m").classes.values()] == [10_100] * 3
    assert support(registry, "B", "classifier_segment_support", segment_by="region", segment="B") == 10_100


def test_a_new_version_that_loses_a_class_fires_its_alert_and_logs_it(clock, caplog):
    validation = monitor.count(list("AACC"), list("AACA"), labels=LABELS, event_count=[500, 500, 80, 20])
    watcher = monitor.Monitor(LABELS, baseline=validation, clock=clock)
    for version, prediction in [("v1", "C"), ("v2", "A")]:
        assert watcher.alerts() == []
        for _ in range(40):
            watcher.observe_many(["A"] * 9 + ["C"], ["A"] * 9 + [prediction], version=version)
            clock.now_s += 10
    (alert,) = watcher.alerts()
    assert (alert.key.class_name, alert.key.version, alert.key.severity) == ("C", "v2", "critical")
    assert "ClassRecallDrop firing: Recall of C" in caplog.text
    assert b'classifier_alert{alert="ClassRecallDrop",class="C"' in generate_latest(registry_of(watcher))


def test_monitors_of_several_models_share_a_registry(clock):
    first, second = monitor.Monitor(LABELS, clock=clock), monitor.Monitor([0, 1], model="other", clock=clock)
    registry = registry_of(first, second, first)
    first.observe("A", "B")
    second.observe(np.int64(1), np.True_)
    assert support(registry) == 1
    assert support(registry, "1", "classifier_recall", model="other") == 1
    assert generate_latest(registry).count(b"# TYPE classifier_support ") == 1
    with pytest.raises(monitor.ConfigError, match='model "other" already'):
        monitor.Monitor(LABELS, model="other").register(registry)


def test_a_set_of_labels_is_copied_when_it_is_observed(clock):
    watcher, labels = monitor.Monitor(LABELS, multi_label=True, clock=clock), ["A", "B"]
    watcher.observe(labels, "B|A")
    labels.clear()
    assert watcher.report("5m").exact_match == 1


def test_scores_are_decided_one_event_at_a_time(clock):
    watcher = monitor.Monitor(LABELS, decision="argmax", clock=clock)
    watcher.observe("B", np.array([0.1, 0.7, 0.2], np.float32))
    watcher.observe("C", {"C": 0.9, "A": 0.1})
    with pytest.raises(monitor.InputError, match="a finite score for each label"):
        watcher.observe("A", [0.5, 0.5])
    assert (watcher.report("5m").accuracy, watcher.report("5m").events) == (1, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda watcher: watcher.observe("A", ["A"]), "not one label"),
        (lambda watcher: watcher.observe("A", "A", version={}), "not one label"),
        (lambda watcher: watcher.observe("A", "A", segments={"regoin": 1}), 'did you mean "region"'),
        (lambda watcher: watcher.observe_many(["A"], ["A"], segments={"tier": [1]}), "not a segment"),
        (lambda watcher: watcher.observe_many(["A", "A"], ["A", {}]), r"prediction\[1\]"),
        (lambda watcher: watcher.observe_truth(None, "A"), "the id is empty"),
        (lambda watcher: watcher.observe_prediction(1, ["A"]), "not one label"),
        (lambda watcher: watcher.report("2h"), "the windows are 5m, 1h, 24h"),
    ],
)
def test_a_refused_call_costs_other_events_nothing(clock, call, message):
    watcher = monitor.Monitor(LABELS, segments=["region"], clock=clock)
    watcher.observe("A", "A")
    with pytest.raises(monitor.InputError, match=message):
        call(watcher)
    watcher.observe("A", "A")
    assert watcher.report("5m").events == 2


def test_text_that_cannot_be_encoded_does_not_break_the_scrape(clock):
    watcher = monitor.Monitor(LABELS, segments=["region"], clock=clock)
    watcher.observe("A", "\ud800", version="\udfff", segments={"region": "x" * 10**5})
    registry = registry_of(watcher)
    assert support(registry, version="\\udfff") == 1
    assert b"x" * 1_001 not in generate_latest(registry)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"windows": ["5 minutes"]}, "windows: .* is not a duration"),
        ({"horizon": "a week"}, "horizon: .* is not a duration"),
        ({"windows": []}, "windows is empty"),
        ({"baseline": "validation.csv"}, "the counts that `count` made"),
        ({"baseline": monitor.Counts(("A",))}, "other labels"),
        ({"alerts": {"ignore": ["D"]}}, 'alerts.ignore names "D"'),
    ],
)
def test_a_wrong_setting_is_refused_at_once(options, message):
    with pytest.raises(monitor.ConfigError, match=message):
        monitor.Monitor(LABELS, **options)


def test_a_truth_meets_its_predictions_by_id_whichever_comes_first(clock):
    watcher = monitor.Monitor(LABELS, segments=["region"], clock=clock)
    watcher.observe_truth(UUID(int=1), "C")
    for version, prediction in [("v1", "A"), ("v2", "B")]:
        watcher.observe_prediction(7, prediction, version=version, segments={"region": "eu"})
    assert watcher.report("5m").events == 0
    clock.now_s += 3_600
    watcher.observe_prediction(str(UUID(int=1)), "C")
    watcher.observe_truth("7", "A")
    watcher.observe_truth(7.0, "A")
    watcher.observe("B", "B")
    registry = registry_of(watcher, monitor.Monitor(LABELS, model="other", clock=clock))
    assert [support(registry, "A", "classifier_recall", version=each) for each in ("v1", "v2")] == [1, 0]
    assert [each.support for each in watcher.report("5m").classes.values()] == [2, 1, 1]
    in_region = {"segment_by": "region", "segment": "eu", "version": "v2"}
    assert support(registry, "A", "classifier_segment_support", **in_region) == 1
    assert registry.get_sample_value("recall_monitor_join_matches_total") == 3


def test_a_prediction_waits_for_its_truth_only_as_long_as_the_horizon(clock):
    watcher = monitor.Monitor(LABELS, horizon="1h", clock=clock)
    watcher.observe_prediction(1, "A")
    clock.now_s += 3_700
    assert watcher.snapshot().health.join.expired["prediction"] == 1
    watcher.observe_truth(1, "A")
    assert watcher.report("24h").events == 0


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("busy_with", ["counting", "reading"])
def test_a_fork_while_another_thread_is_busy_gives_a_working_and_empty_monitor(monkeypatch, busy_with):
    watcher, is_busy, parent = monitor.Monitor(LABELS), Event(), os.getpid()
    watcher.observe("A", "A")
    watcher.observe_prediction(1, "A")
    owner, name = (live.Scorer, "advance") if busy_with == "counting" else (ModelSnapshot, "_scores")
    original = getattr(owner, name)

    def slowly(*given):
        if os.getpid() == parent and not is_busy.is_set():
            is_busy.set()
            Event().wait(0.2)
        return original(*given)

    monkeypatch.setattr(owner, name, slowly)
    registry = registry_of(watcher)
    (thread := Thread(target=generate_latest, args=[registry])).start()
    assert is_busy.wait(10)
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(10)
            watcher.observe("B", "B")
            watcher.observe_truth(1, "A")
            os._exit(0 if (support(registry, "A"), support(registry, "B")) == (0, 1) else 1)
        finally:
            os._exit(2)
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
    watcher.observe_truth(1, "A")
    assert support(registry, "A") == 2


def test_one_event_may_give_its_sets_as_the_text_of_indicators():
    live = monitor.Monitor(["a", "b", "c"], multi_label=True)
    live.observe("1|0|1", "0|0|1")
    with pytest.raises(monitor.InputError, match="there are not 4 declared labels"):
        live.observe("1|0|1|1", "a")
    assert [(each.tp, each.fn) for each in live.report("5m").classes.values()] == [(0, 1), (0, 0), (1, 0)]
