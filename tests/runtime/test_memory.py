import json
import resource
import subprocess
import sys

import pytest

from monitor.config.schema import Config
from monitor.core.errors import ConfigError
from monitor.core.model_settings import ModelSettings
from monitor.runtime.memory import check_memory, max_unnamed_models
from monitor.runtime.reloading import _check_reloadable
from monitor.runtime.state.store import Store
from tests.runtime.rig import Rig

LIMIT = 2 * 2**30
SEGMENTS = [f"field{number}" for number in range(16)]


def model(classes=2, **settings):
    return ModelSettings(labels=list(range(classes)), **settings)


@pytest.fixture
def limit(tmp_path, monkeypatch):
    path = tmp_path / "memory.max"
    path.write_text(f"{LIMIT}\n")
    monkeypatch.setattr("monitor.runtime.memory._CGROUP_LIMITS", [tmp_path / "missing", path])
    return path


@pytest.mark.usefixtures("limit")
def test_each_maximum_by_itself_fits_a_container_of_2_gib():
    check_memory(dict.fromkeys(map(str, range(1_000)), model(100)))
    for each in model(100_000), model(max_versions=200), model(50, segments=SEGMENTS):
        check_memory({"docs": each})
    check_memory({"docs": model(50, segments=["region"], max_segment_values=1_000)})


@pytest.mark.usefixtures("limit")
@pytest.mark.parametrize("name", ["docs", "*"])
@pytest.mark.parametrize(
    ("classes", "fields", "values"),
    [(20, 16, 50), (100, 8, 50), (100, 16, 10), (1_000, 1, 50), (1_000, 5, 10)],
)
def test_ordinary_settings_are_not_refused(name, classes, fields, values):
    check_memory({name: model(classes, segments=SEGMENTS[:fields], max_segment_values=values)})


@pytest.mark.usefixtures("limit")
@pytest.mark.parametrize(("fields", "values"), [(16, 50), (1, 1_000)])
def test_segments_whose_counts_would_fill_the_limit_in_time_are_refused(fields, values):
    wide = model(100, segments=SEGMENTS[:fields], max_segment_values=values)
    with pytest.raises(ConfigError, match="lower its max_segment_values to the number of values"):
        check_memory({"docs": wide})


@pytest.mark.usefixtures("limit")
@pytest.mark.parametrize("named", [{}, {"docs": model(1_000, segments=["region"])}])
def test_the_catch_all_stands_for_as_many_models_as_would_be_accepted_by_name(named):
    each = model(100, segments=["region"])
    with_pool = max_unnamed_models(named | {"*": each}) + 1
    check_memory(named | dict.fromkeys(map(str, range(with_pool)), each))
    with pytest.raises(ConfigError):
        check_memory(named | dict.fromkeys(map(str, range(with_pool + 1)), each))


def test_the_catch_all_keeps_its_100_models_if_they_fit_and_always_has_one(limit):
    wide = {"*": model(1_000, segments=["region"])}
    assert (max_unnamed_models({"*": model(1_000)}), max_unnamed_models(wide)) == (100, 1)
    limit.write_text("max\n")
    assert max_unnamed_models(wide) == 100


def test_models_past_the_limit_are_pooled_and_saved_ones_keep_their_state(limit, tmp_path, caplog):
    def send(rig, *names):
        rig.send(*({"model": name, "truth": "0", "prediction": "0"} for name in names))
        return {each.name: each.overall("5m").counts.events for each in rig.drain().models}

    with Store(tmp_path) as store:
        rig = Rig(store=store, models={"*": {"labels": list(range(100)), "segments": SEGMENTS[:3]}})
        assert send(rig, *"abcde") == {"a": 1, "b": 1, "c": 1, "__other__": 2}
        send(rig, "e")
        assert caplog.text.count('past 3 are pooled as "__other__", as the memory limit has room') == 1
        limit.write_text(f"{LIMIT // 2}\n")
        rig.restart()
        assert send(rig, *"cfghi") == {"a": 1, "b": 1, "c": 2, "__other__": 7}


@pytest.mark.parametrize(
    "settings",
    [{"classes": 1_000}, {"max_versions": 200, "max_segment_values": 1_000}],
    ids=["classes", "streams"],
)
def test_maxima_that_multiply_are_refused_only_under_a_limit(limit, settings):
    models = {"small": model(), "wide": model(segments=SEGMENTS, **settings)}
    with pytest.raises(ConfigError, match=r'limited to 2.0 GiB. Model "wide" needs most'):
        check_memory(models)
    limit.write_text("max\n")
    check_memory(models)


def test_run_refuses_at_start_under_ulimit(tmp_path):
    wide = {"labels": list(range(1_000)), "segments": SEGMENTS}
    (tmp_path / "events.jsonl").touch()
    (tmp_path / "config.yaml").write_text(json.dumps({"models": {"docs": wide}}))
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "monitor",
            "run",
            "--config",
            tmp_path / "config.yaml",
            "--file",
            tmp_path / "events.jsonl",
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (LIMIT, LIMIT)),
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 2
    assert "lower its max_segment_values" in done.stderr


@pytest.mark.usefixtures("limit")
def test_a_reload_cannot_pass_the_limit():
    old, new = (
        Config(source={"file": {"path": "events.jsonl"}}, models={"docs": model(1_000, segments=segments)})
        for segments in ([], SEGMENTS)
    )
    with pytest.raises(ConfigError, match="GiB"):
        _check_reloadable(old, new)
