import json
import sys
from itertools import islice
from typing import NamedTuple

import pytest

from monitor.cli.app import main
from monitor.demo.upgrade import AFTER, BEFORE, messages


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status in (0, 1), self.err
        return json.loads(self.out)


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs the command line in this process, in a folder of its own."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["recall-monitor", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Done(stop.value.code or 0, *capfd.readouterr())

    return run


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    """DuckDB reads only large files, and must agree with the readers of small ones."""
    if request.param == "large":
        monkeypatch.setattr("monitor.sources.tables.delimited._SMALL_BYTES", 0)
        monkeypatch.setattr("monitor.sources.tables.json_table._SMALL_BYTES", 0)


@pytest.fixture
def write(tmp_path):
    def write(content, name="events.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


@pytest.fixture
def write_upgrade(write):
    def write_upgrade(healthy, broken, name="events.jsonl"):
        events = [*islice(messages(BEFORE, "v1"), healthy), *islice(messages(AFTER, "v2"), broken)]
        return write(b"\n".join(events), name)

    return write_upgrade
