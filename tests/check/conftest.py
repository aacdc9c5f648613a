import json
from typing import NamedTuple

import pytest
import yaml
from typer.testing import CliRunner

from monitor.cli.app import make_app


class Outcome(NamedTuple):
    status: int
    output: str

    @property
    def suggestion(self):
        after = self.output.partition("adding this to the config:")[2]
        return yaml.safe_load(after.rpartition("\n\n")[0]) or {}

    def says(self, text):
        return text in " ".join(self.output.split())


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Runs the command with these settings. Each keyword that ends in `_jsonl` is a file of messages."""
    monkeypatch.chdir(tmp_path)

    def run(*flags, **settings):
        for name in [key for key in settings if key.endswith("_jsonl")]:
            lines = [each if isinstance(each, str) else json.dumps(each) for each in settings.pop(name)]
            file = tmp_path / name.replace("_", ".")
            file.write_text("".join(f"{line}\n" for line in lines))
            flags += ("--file", file.name)
        (tmp_path / "monitor.yaml").write_text(yaml.safe_dump(settings))
        arguments = ["check", "--config", "monitor.yaml", *flags]
        result = CliRunner().invoke(make_app(), arguments, env={"COLUMNS": "200"}, catch_exceptions=False)
        return Outcome(result.exit_code, result.output)

    return run
