from pathlib import Path

import pytest

from monitor.config.load import load_config
from monitor.core.errors import ConfigError

KAFKA = "source: {kafka: {brokers: [one:9092], topics: [events]}}\n"
MODEL = "models: {docs: {labels: [A, B, C]}}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, **flags):
        path = tmp_path / "monitor.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, **flags)

    return load


def test_labels_stay_text(load):
    config = load("models: {docs: {labels: [no, 007, 1.0, null, ~, 1e3, 猫], min_recall: {007: 0.5}}}")
    assert config.models["docs"].labels == ["no", "007", "1.0", "null", "~", "1e3", "猫"]
    assert config.models["docs"].min_recall == {"007": 0.5}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    assert load((KAFKA + MODEL).replace("\n", "\r\n").encode(encoding)) == load(KAFKA + MODEL)


def test_flags_win_over_the_environment_and_that_over_the_file(load, monkeypatch):
    monkeypatch.setenv("RECALL_MONITOR_SOURCE__KAFKA__BROKERS", "two:9092,three:9092")
    monkeypatch.setenv("RECALL_MONITOR_SOURCE__KAFKA__TOPICS", "from-environment")
    kafka = load(KAFKA + MODEL, topics=["from-flag"]).source.kafka
    assert (kafka.brokers, kafka.topics) == (["two:9092", "three:9092"], ["from-flag"])


def test_the_file_flag_replaces_a_configured_kafka_source(load):
    source = load(KAFKA + MODEL, files=[Path("events.jsonl")]).source
    assert (source.kafka, source.topics) == (None, ["events.jsonl"])


def test_sources_of_every_kind_go_together(load):
    source = load(
        MODEL, brokers="one:9092", topics=["t"], files=[Path("a.csv")], http=True, since="30d"
    ).source
    assert (source.topics, source.since) == (["t", "a.csv", "http"], 30 * 86_400)
    both = KAFKA.replace("}}", "}, file: {path: /a.csv}, http: {token: secret}}")
    source = load(both + MODEL, files=[Path("b.csv")], http=True).source
    assert (source.topics, source.http.token.get_secret_value()) == (["events", "b.csv", "http"], "secret")
    assert load(KAFKA.replace("}}", "}, http: false}")).source.http is None


@pytest.mark.parametrize(("path", "key"), [("in/*.csv", "in/*.csv"), ("in/*.csv", "*.csv"), ("in", "in")])
def test_a_file_has_the_fields_of_the_pattern_or_folder_that_found_it(load, tmp_path, path, key):
    config = load(f'source: {{file: {{path: "{path}"}}}}\ntopic_fields: {{"{key}": {{truth: gold}}}}')
    assert config.fields_of(str(tmp_path / "in/monday.csv")).truth == "gold"
    assert config.fields_of(str(tmp_path / "other/monday.csv")).truth == "truth"


def test_paths_are_relative_to_the_file(load, tmp_path):
    config = load("source: {file: {path: a.jsonl}}\nstate: s\nmodels: {m: {labels: [A], baseline: v.csv}}")
    assert (config.source.file.path, config.state) == ([tmp_path / "a.jsonl"], tmp_path / "s")
    assert config.models["m"].baseline == tmp_path / "v.csv"


def test_a_label_or_a_field_that_is_named_like_a_path_setting_keeps_its_values(load):
    config = load(
        "fields: {only: {source_file: a.csv}}\n"
        "models: {m: {labels: [baseline, stress], aliases: {baseline: [rest]}}}"
    )
    assert config.fields.only == {"source_file": ["a.csv"]}
    assert config.models["m"].aliases == {"baseline": ["rest"]}


def test_a_join_with_nothing_after_it_is_not_quietly_off(load):
    with pytest.raises(ConfigError, match="join is empty"):
        load(KAFKA + MODEL + "join:\n")


def test_a_counts_topic_is_read_with_the_workers_models_and_the_default_mapping(load):
    config = load(KAFKA + MODEL + "fields: {truth: gold}\n", counts_topic="counts")
    assert (config.source.topics, config.fields.truth, config.reads_counts) == (["counts"], "truth", True)


def test_a_password_of_digits_comes_from_the_environment_and_is_never_shown(load, monkeypatch):
    monkeypatch.setenv("RECALL_MONITOR_SOURCE__KAFKA__SASL__PASSWORD", "0123456")
    login = KAFKA.replace("topics", "sasl: {mechanism: plain, username: me}, topics")
    config = load(login)
    assert config.source.kafka.sasl.read_password() == "0123456"
    with pytest.raises(ConfigError) as mistake:
        load(login.replace("plain", "kerberos"))
    assert "0123456" not in f"{config!r} {mistake.value}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("window: [5m]", 'unknown key "window"; did you mean "windows"?'),
        ("windows: [5 minutes]", 'windows[0]: "5 minutes" is not a duration'),
        ("windows: [60s, 1m]", "2 windows of 60 s"),
        ("models: {docs: {}}", "models.docs.labels is missing"),
        ("models: {docs: {labels: A}}", "models.docs.labels must be a list"),
        ("models: {docs: {labels: [A, A]}}", 'labels lists "A" 2 times'),
        (
            "models: {docs: {labels: [C], min_recall: {c: 0.5}}}",
            '"c", which is not a label; did you mean "C"?',
        ),
        ("models: {docs: {labels: [C], baseline: {C: 80}}}", "models.docs.baseline.C: it should be less"),
        ("fields: {truth: 'a..b'}", 'fields.truth: "a..b" is not a path'),
        ("source: {http: false}", "give kafka, file or http"),
        ("source: {http: maybe}", "source.http"),
        ("source: {http: true, kafka: {brokers: [a:1], topics: [http]}}", '"http" names two sources'),
        ("source: {kafka: {brokers: [a:1]}}", "source.kafka.topics is missing"),
        (KAFKA + "topic_fields: {event: {}}", 'did you mean "events"?'),
        (KAFKA + "fields: {prediction: null}", "need `join`"),
        (MODEL + MODEL, 'line 2: not valid YAML: the key "models" is given twice'),
        ("models: [", "not valid YAML"),
        ("a: &a [*a]", "refers to itself"),
        ("- a list", "must hold keys"),
    ],
)
def test_a_mistake_names_its_key_and_the_fix(load, text, message):
    with pytest.raises(ConfigError) as mistake:
        load(text)
    assert message in str(mistake.value)
    assert "monitor.yaml" in str(mistake.value)
