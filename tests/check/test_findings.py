import re

import pytest

from monitor.config.load import validate_config
from monitor.core.errors import MonitorError
from monitor.present.metrics.cardinality import estimate_series

GOOD = {"truth": "fraud", "prediction": "ok"}
MODEL = {"labels": ["ok", "fraud"]}
JOIN = {"join": {"horizon": "1d"}}

CASES = {
    "a few bad messages": ([GOOD, GOOD, "{oops"], {}, 0, "invalid_json 1 events.jsonl line 3"),
    "mostly bad messages": (
        [GOOD, "{oops", "[]"],
        {},
        1,
        "2 of 3 messages of events.jsonl would be rejected",
    ),
    "a stray label": (
        [GOOD, GOOD, GOOD | {"truth": "frauds"}],
        {},
        0,
        'model "risk": 1 of 3 events had an undeclared truth, such as "frauds"; did you mean "fraud"?',
    ),
    "indices for labels": (
        [GOOD | {"prediction": 1}],
        {},
        1,
        'model "risk": 1 of 1 event had an undeclared prediction, such as "1"',
    ),
    "no truth yet": ([GOOD | {"truth": None}], {}, 0, "no sampled message has a truth"),
    "no truth field": ([{"prediction": "ok"}], {}, 1, "no sampled message has a truth"),
    "null predictions": ([GOOD | {"prediction": None}], {}, 1, "no sampled message has a prediction"),
    "all filtered": ([GOOD | {"op": "u"}], {"fields": {"only": {"op": "c"}}}, 1, "fields.only leaves out"),
    "an empty file": ([], {}, 1, "there is no message to check"),
    "another model": ([GOOD | {"model": "risks"}], {}, 1, 'is not configured; did you mean "risk"?'),
    "a silent model": (
        [GOOD | {"model": "risk"}],
        {"models": {"risk": MODEL, "spam": MODEL}},
        0,
        'no sampled message is of model "spam"',
    ),
    "a misspelt segment": (
        [GOOD | {"country": "DE"}],
        {"models": {"risk": MODEL | {"segments": ["county"]}}},
        0,
        'has "county"; did you mean "country"?',
    ),
    "too many segments": (
        [GOOD | {"user": number} for number in range(60)],
        {"models": {"risk": MODEL | {"segments": ["user"]}}},
        0,
        '10 more values of "user" than models.risk.max_segment_values',
    ),
    "a bad time": ([GOOD | {"at": "soon"}], {"fields": {"time": "at"}}, 0, "missing or unreadable in 1 of 1"),
    "no id": ([GOOD], JOIN, 1, '"@key" or "@header.NAME"'),
    "ids of two kinds": (
        [{"id": "req-7", "prediction": "ok"}, {"id": 7, "truth": "ok"}],
        JOIN,
        0,
        'ids such as "7", "req-7" are of one kind',
    ),
    "a truth belongs to the model that predicted its id": (
        [{"id": 7, "prediction": "ok", "model": "spam"}, {"id": 7, "truth": "junk"}],
        JOIN | {"models": {"risk": MODEL, "spam": MODEL}},
        1,
        'model "spam": 1 of 1 event had an undeclared truth, such as "junk"',
    ),
    "a stray member of a set": (
        [{"truth": ["ok", "junk"], "prediction": []}, *[{"truth": "ok|fraud", "prediction": ["ok"]}] * 2],
        {"models": {"risk": MODEL | {"multi_label": True}}},
        0,
        'model "risk": 1 of 3 events had an undeclared truth, such as "junk"',
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_what_is_amiss_is_named_and_only_a_fault_fails(check, case):
    events, settings, status, text = CASES[case]
    outcome = check(events_jsonl=events, **{"models": {"risk": MODEL}} | settings)
    assert outcome.says(text), outcome.output
    assert outcome.status == status


def test_series_are_counted_at_the_versions_and_segments_of_the_sample(check):
    settings = {"models": {"risk": MODEL | {"segments": ["country"]}}}
    events = [GOOD | {"version": version, "country": country} for version in "12" for country in "abc"]
    config = validate_config(settings, "the test")
    series = estimate_series(
        config.models["risk"], config.windows_s, versions=2, segment_values={"country": 3}
    )
    assert check(events_jsonl=events, **settings).says(f"About {series:,} series")


def test_text_from_messages_stays_text(check):
    odd = "[red]\x1b[2J"
    outcome = check(events_jsonl=[{"prediction": odd, "version": odd, f"true{odd}": odd, "": 1, 'a."b': 2}])
    assert "\x1b" not in outcome.output
    assert outcome.says("[red]")


@pytest.mark.parametrize(
    "settings",
    [
        {"models": {"risk": MODEL | {"baseline": "missing.csv"}}},
        {"models": {"risk": MODEL}, "server": {"token_file": "missing.txt"}},
        {"models": {"risk": MODEL}, "server": {"tls": {"cert_file": "missing.pem"}}},
    ],
)
def test_a_file_that_run_would_need_is_checked_too(check, settings):
    with pytest.raises(MonitorError, match="missing"):
        check(events_jsonl=[GOOD], **settings)


def test_more_series_than_a_scrape_holds_is_a_fault(check):
    settings = {"events_jsonl": [GOOD], "models": {"risk": MODEL}}
    assert check(**settings).output.endswith("Passed.\n")
    outcome = check(**settings, server={"max_series": 10})
    assert outcome.says("a scrape holds at most 10 (server.max_series)")
    assert outcome.status == 1


def test_every_model_that_run_would_score_is_checked_and_has_its_series_counted(check):
    def sampled(models, **last):
        events = [GOOD | {"model": f"m{number:03}"} for number in range(models)]
        return check(events_jsonl=[*events[:-1], events[-1] | last], models={"*": MODEL})

    config = validate_config({"models": {"*": MODEL}}, "the test")
    outcome = sampled(30, truth="junk")
    assert outcome.says(f"About {30 * estimate_series(config.models['*'], config.windows_s):,} series")
    assert outcome.says('fault: model "m029": 1 of 1 event had an undeclared truth')
    assert sampled(101).says("101 models are not configured by name, and those past 100 are pooled")


def test_models_that_the_memory_limit_would_pool_get_a_warning_and_no_series(check, monkeypatch):
    models = {"*": {"labels": [*MODEL["labels"], *range(98)], "segments": ["a", "b", "c"]}}
    events = [GOOD | dict.fromkeys(["model", "a", "b", "c"], name) for name in "vwxyz"]
    monkeypatch.setattr("monitor.runtime.memory._limit_bytes", lambda: 2 * 2**30)
    outcome, without_pool = (check(events_jsonl=each, models=models) for each in (events, events[:3]))
    assert outcome.says(
        "warning: 5 models are not configured by name, and those past 3 are pooled as "
        '"__other__", as the memory limit has room for no more'
    )
    assert outcome.status == 0
    assert not without_pool.says("pooled")
    assert outcome.says(re.search(r"About \S+ series", without_pool.output)[0])


def test_settings_that_run_would_refuse_for_their_memory_are_refused(check, monkeypatch):
    monkeypatch.setattr("monitor.runtime.memory._limit_bytes", lambda: 2**20)
    with pytest.raises(MonitorError, match="GiB of memory"):
        check(events_jsonl=[GOOD], models={"risk": MODEL})


def test_feedback_that_only_says_right_or_wrong_is_no_undeclared_truth(check):
    events = [{"prediction": label, "up": up} for label in MODEL["labels"] for up in (True, False)] * 20
    outcome = check(events_jsonl=events, models={"risk": MODEL}, fields={"correct": "up"})
    assert not outcome.says("undeclared")
    assert outcome.status == 0


def test_posting_from_other_machines_needs_a_token_here_too(check):
    outcome = check("--http", models={"risk": MODEL})
    assert outcome.says("http has no messages")
    assert outcome.status == 0
    with pytest.raises(MonitorError, match="needs a token"):
        check("--http", models={"risk": MODEL}, server={"listen": "0.0.0.0:9464"})


@pytest.mark.parametrize("joined", [False, True])
def test_truths_for_one_predicted_class_alone_leave_recall_unknown(check, joined):
    events = [{"truth": "fraud", "prediction": "fraud"}] * 50 + [{"prediction": "ok"}] * 400
    if joined:
        events = [{"id": number, side: each[side]} for number, each in enumerate(events) for side in each]

    def warns(**model):
        outcome = check(events_jsonl=events, models={"risk": MODEL | model}, **(JOIN if joined else {}))
        return outcome.says("Recall cannot be known, and may be 0.09 to 1.00 for fraud")

    assert warns()
    assert not joined or not warns(default_truth="ok")
