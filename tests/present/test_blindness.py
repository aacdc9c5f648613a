"""The page's warnings hold by the conditions of the Prometheus rules."""

import pytest
import yaml

from generate.rules import rules_yaml
from monitor.core.health import Health, StateHealth
from monitor.present import blindness
from tests.present.web.scenes import Scene

RULES = {rule.get("alert") for group in yaml.safe_load(rules_yaml())["groups"] for rule in group["rules"]}


class Observer:
    """Looks at a healthy scene, as the server does."""

    def __init__(self, **settings):
        self.scene, self.history = Scene(**settings).healthy(), blindness.CounterHistory()
        assert self.after(0) == {}

    def after(self, seconds, **health):
        snapshot = self.scene.wait(seconds).snapshot(Health(**health))
        self.history = self.history.plus(snapshot)
        found = [
            *blindness.of_monitor(snapshot, self.history),
            *blindness.of_models(snapshot, self.history)["docs"],
        ]
        assert {each.rule for each in found} <= RULES
        return {each.rule: each.tone for each in found}

    def truth_comes(self, **health):
        self.scene.play([("A", "A")], 0)
        return self.after(0, **health)


def read(scored, rejected=0, reason="invalid_json"):
    return {"messages": {("scored", ""): scored, ("rejected", reason): rejected}}


@pytest.mark.parametrize(
    ("health", "rule"),
    [
        (read(900, 100), "RecallMonitorRejectingMessages"),
        (read(9_950, 50), None),
        (read(10, 4), None),
        (read(900, 100, "tombstone"), None),
        (read(100) | {"late_events": {"5m": 100, "24h": 60}}, "RecallMonitorLateEvents"),
        (read(100) | {"late_events": {"5m": 100, "24h": 0}}, None),
        ({"lost_records": {"retention": 1}}, "RecallMonitorLostRecords"),
        ({"state": StateHealth(0, None, "the disk is full")}, "RecallMonitorStateNotSaved"),
    ],
)
def test_trouble_in_the_input_warns_as_its_rule_would(health, rule):
    assert Observer().after(20, **health) == ({rule: "warn"} if rule else {})


def test_old_rejections_are_forgotten():
    observer = Observer()
    observer.after(20, **read(900, 100))
    observer.scene.wait(blindness.REJECTED_SPAN_S)
    assert observer.truth_comes(**read(901, 100)) == {}


def test_a_moments_backlog_is_no_news_and_a_lasting_one_is():
    observer = Observer()
    assert observer.after(1, caught_up=False, behind_s=0.2) == {}
    assert observer.after(1) == {}
    assert observer.after(10, caught_up=False) == {}
    assert observer.after(10, caught_up=False) == {"RecallMonitorFallingBehind": "warn"}


def test_a_pause_in_the_truths_is_first_unknown_and_then_a_warning_unless_it_is_usual():
    observer = Observer()
    assert observer.after(50) == {}
    assert observer.after(300) == {"ClassifierNoLabels": "unknown"}
    assert observer.after(4 * 3_600) == {"ClassifierNoLabels": "warn"}
    assert observer.truth_comes() == {}
    assert observer.after(7 * 3_600) == {}
    assert observer.after(2 * 3_600) == {"ClassifierNoLabels": "warn"}


def test_truths_from_a_backlog_did_not_arrive_just_now():
    observer = Observer()
    observer.after(1, caught_up=False)
    observer.scene.play([("A", "A")], 0)
    assert observer.after(72_000) == {"ClassifierNoLabels": "warn"}


@pytest.mark.parametrize(("events", "found"), [(200, {"ClassifierUndeclaredLabels": "warn"}), (6, {})])
def test_undeclared_labels_warn_unless_they_are_a_speck(events, found):
    observer = Observer()
    observer.scene.play([("junk", "A")] * events, 20)
    assert observer.after(0) == found


def test_versions_past_the_cap_warn():
    observer = Observer(max_versions=1)
    observer.scene.play([("A", "A")] * 10, 5, "v2")
    assert observer.after(0) == {"ClassifierTooManyVersions": "warn"}


def test_models_past_the_cap_warn():
    scene = Scene(models=["*"])
    scene.engine.max_unnamed_models = 1
    history = blindness.CounterHistory().plus(scene.healthy(model="docs").snapshot())
    snapshot = scene.healthy(model="mail").snapshot()
    found = blindness.of_models(snapshot, history.plus(snapshot))
    warned = [name for name in found for each in found[name] if each.rule == "ClassifierTooManyModels"]
    assert warned == ["__other__"]


def test_a_class_that_has_had_no_examples_for_days_warns():
    observer = Observer()
    observer.scene.wait(2 * 86_400)
    assert observer.truth_comes() == {"ClassUnseen": "warn"}
