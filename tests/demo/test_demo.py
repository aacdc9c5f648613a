import json

from rich.console import Console

from monitor.config.load import validate_config
from monitor.demo.screen import screen
from monitor.demo.traffic import TOPIC, DemoSource
from monitor.demo.upgrade import AFTER, BEFORE, LABELS, MODEL
from monitor.runtime.pipeline import Pipeline

START_MS = 1_800_000_000_000


def test_the_upgrade_is_the_known_one(shared):
    known = json.loads((shared / "known-answers.json").read_text())
    assert list(map(list, BEFORE)) == known["before_upgrade"]["confusion"]
    assert list(map(list, AFTER)) == known["after_upgrade"]["confusion"]


def test_within_25_seconds_accuracy_rises_and_the_alert_on_c_fires():
    given = {"source": {"file": {"path": TOPIC, "follow": True}}, "models": {MODEL: {"labels": LABELS}}}
    now_ms = START_MS
    pipeline = Pipeline(validate_config(given, "the test"), now_ms, source=DemoSource(lambda: now_ms))
    for now_ms in range(START_MS, START_MS + 25_000, 500):
        pipeline.poll(0)
        pipeline.take(now_ms)
        snapshot, _ = pipeline.publish(now_ms)
    (model,) = snapshot.models
    old, new = (each.windows["5m"].accuracy for each in model.streams)
    assert new > old + 0.03
    assert {alert.key.class_name for alert in model.detector.alerts if alert.is_firing} == {"C"}
    console = Console(record=True, width=200)
    console.print(screen(snapshot))
    assert "FIRING ClassRecallDrop Recall of C (model docs, version v2) fell to 0.00" in console.export_text()
