"""A model's detector, as state format 1 saved it, in the present form.

Baselines, traffic, alerts, the versions in service and the events that waited carry over. Evidence that had
raised nothing starts from zero, since another test weighed it.

Format 1 kept tables with a key column. A key packed a label, a segment and a version. The last two were
numbers into lists of names, with 0 for the whole model and for all versions.
"""

from collections.abc import Iterator
from math import exp
from typing import Any

import numpy as np
from msgspec import convert, msgpack, to_builtins

from monitor.core.columns import Coded
from monitor.core.labels import NOTHING
from monitor.detector import rules
from monitor.detector.alerts import Alert
from monitor.detector.baseline import Proportion, Target, Volume
from monitor.detector.cusum import cusums
from monitor.detector.recall import OpenAlert, RecallTest
from monitor.detector.steps import EVENT, EXAMPLE, LONG_AGO, NEVER, PREDICTION, Clock, Events
from monitor.detector.timeline import Timeline

Saved = dict[str, Any]


def from_format_1(saved: Saved) -> Saved:
    policy, versions = saved["policy"], saved["names"]["versions"][0]
    predictions, predicted_s = saved["roster"]["totals"]
    served = {
        versions[row["version"]]: (row["last_s"], row["count"])
        for row in _rows(saved["roster"]["versions"])
        if row["retired_s"] == NEVER and row["last_s"] > LONG_AGO
    }
    labelled_s = int(saved["recall"]["traffic"]["classes"]["last_s"].max())
    # With `flowed_s` so long, no silence is taken for one between sessions.
    timeline = Timeline(served, predictions, labelled_s, labelled_s, flowed_s=NEVER, leading=None)
    entries = [
        each | {"fired": _alert(each["fired"]), "resolved": _alert(each["resolved"])}
        for each in saved["board"]
    ]
    return {
        "labels": policy["labels"],
        "relearned": [[None, label, second] for label, second in enumerate(policy["relearn_s"].tolist())],
        "tests": [np.frombuffer(msgpack.encode(_tests(saved)), np.uint8)],
        "timeline": to_builtins(timeline),
        "serving": [[name, 0] for name in served],
        "served_s": NEVER,
        "rolled_back": {},
        "is_waiting": False,
        "has_runs": False,
        "day_s": NEVER,
        "absence": _absence(saved, list(served), predicted_s),
        "ceilings": {},
        "unsettled_days": [],
        "was_unsettled": False,
        "waiting": [part.folded().dump() for part in _waiting(saved) if len(part)],
        "clock": to_builtins(Clock(LONG_AGO, labelled_s=labelled_s, predicted_s=predicted_s)),
        "alerts": {"entries": entries},
        "unreported": list(map(_alert, saved["unreported"])),
        "now_ms": saved["times"][1],
    }


def _rows(table: Saved) -> Iterator[Saved]:
    for values in zip(*(column.tolist() for column in table.values()), strict=True):
        row = dict(zip(table, values, strict=True))
        yield row | _unpacked(row["keys"])


def _unpacked(key: int) -> dict[str, int]:
    return {"label": key >> 46, "segment": key >> 23 & 2**23 - 1, "version": key & 2**23 - 1}


def _alert(saved: Saved | None) -> Saved | None:
    is_absence = saved and saved["key"]["name"] == "ClassNoLongerPredicted"
    return saved and saved | {"rule": "absence" if is_absence else saved["reference"]}


def _tests(saved: Saved) -> list[RecallTest]:
    recall, segments = saved["recall"], saved["names"]["segments"][0]
    traffic = list(_rows(recall["traffic"]["classes"]))
    tests = {}
    for row in _rows(recall["baselines"]):
        label, segment = row["label"], segments[row["segment"]]
        _, pages, tolerance, min_recall, given_null = saved["policy"]["terms"][label].tolist()
        if segment:
            given_null = min_recall = 0.0
        given = Proportion.certain(given_null / (1 - tolerance)) if given_null else None
        target = Target(given, tolerance, min_recall, "critical" if pages else "warning", 0)
        test = RecallTest(segment and tuple(segment), label, target, target.minimum_tests())
        test.baseline.trailing, test.lasting.fixed = Proportion(*row["joined"]), Proportion(*row["joined"])
        test.last_s, test.lasting.first_s = traffic[label]["last_s"], row["first_s"]
        test.lasting.days = min(max(test.last_s - row["first_s"], 0) // rules.DAY_S, rules.FIRST_JUDGED_DAY)
        steps, seconds, examples = traffic[label]["sums"]
        if steps and not segment:
            hits = examples * np.nan_to_num((given or test.baseline.trailing).recall).item()
            test.baseline.recent = Volume(hits, examples, steps, seconds, examples * steps / seconds)
        test.baseline.pending.steps = test.baseline.pending.seconds = 1e-9  # So the next miss sets the bars.
        tests[label, row["segment"]] = test

    series = {row["keys"]: row for row in _rows(recall["series"])}
    for key, alert in saved["firing"][0]:
        row, alert = series[key], convert(_alert(alert), Alert)
        ratio, miss_ratio = exp(row["per_hit"]), exp(row["per_miss"])
        (recovery,) = cusums([ratio], (1 - miss_ratio) / (ratio - miss_ratio))
        test = tests[row["label"], row["segment"]]
        seen = Proportion(alert.observed * alert.examples, alert.examples)
        if alert.key.severity == test.target.severity or alert.rule == "floor":
            test.pages[alert.key.version] = OpenAlert(alert, recovery, [0.0] * len(rules.FALLS), seen)
        else:  # A page that was lowered to a warning goes on as a ticket, so that a collapse still pages.
            test.ticket = OpenAlert(alert, recovery, [0.0] * len(rules.LASTING_FALLS), seen)
    return list(tests.values())


def _absence(saved: Saved, serving: list[str], predicted_s: int) -> Saved:
    absence, versions = saved["absence"], saved["names"]["versions"][0]
    first_s, seconds, _, count = absence["shares"]["totals"]
    shares = np.zeros((5, len(saved["policy"]["labels"])))
    for row in _rows(absence["shares"]["classes"]):
        predicted = row["share"] * count
        shares[:, row["label"]] = predicted, min(predicted, seconds), row["longest"], row["share"], row["run"]
    counts = {versions[row["version"]]: row["count"] for row in _rows(absence["counts"])}
    began = {name: np.zeros((3, shares.shape[1]), np.int64) for name in serving if name in counts}
    for row in _rows(absence["series"]):
        if (name := versions[row["version"]]) in began:
            began[name][:, row["label"]] = row["count"], 0, row["last_s"]
    return {
        "shares": shares,
        "versions": {name: [[counts[name], 0, predicted_s], each] for name, each in began.items()},
        "firing": [
            [alert["key"]["version"], key >> 46, _alert(alert), 0] for key, alert in saved["firing"][1]
        ],
        "totals": [count, 0, max(predicted_s, 0), max(predicted_s - first_s, 0), [2**40] * 3],
    }


def _waiting(saved: Saved) -> Iterator[Events]:
    """Format 1 kept a segment's examples apart from the whole model's, and only the latter carry over."""
    versions = [name or "" for name in saved["names"]["versions"][0]]

    def events(rows: Saved, role: int, truth: Any, prediction: Any, weight: Any) -> Events:
        second, zeros = rows["second"], np.zeros_like(rows["second"])
        prediction = np.where(prediction < 0, NOTHING, prediction)
        columns = 1000 * second, zeros + role, zeros + truth, prediction, weight, rows["position"]
        return Events(*columns, Coded(rows["version"], versions))

    for rows in [*saved["examples"]["parts"], saved["batches"]["held"]]:
        yield events(rows, EXAMPLE, rows["label"], rows["prediction"], rows["weight"])[rows["segment"] == 0]
    for rows in saved["predictions"]["parts"]:
        yield events(rows, PREDICTION, 0, rows["label"], rows["predicted"])
        yield events(rows, PREDICTION | EVENT, 0, -np.ones_like(rows["label"]), rows["events"])
