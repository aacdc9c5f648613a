"""The manual as a whole. Each page's own examples are run beside the code that they show."""

import re
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel
from typer.main import get_command

from monitor.cli.app import make_app
from monitor.config.load import load_config
from monitor.config.schema import Config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)


def keys(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield name
            yield from keys(field.annotation)
    for inner in get_args(annotation):
        yield from keys(inner)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_setting_is_in_the_manual():
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", MANUAL, re.DOTALL))
    assert set(keys(Config)) - set(re.findall(r"\w+", code)) == set()


def test_every_flag_is_in_the_manual():
    commands = get_command(make_app()).commands.values()
    flags = {flag for command in commands for each in command.params for flag in each.opts if "--" in flag}
    assert flags - set(re.findall(r"--[\w-]+", MANUAL)) == set()


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@pytest.mark.parametrize("name", ["README.md", "docs/configuration.md"])
def test_the_example_configuration_loads(name, tmp_path):
    (example,) = re.findall(r"```yaml\n(.*?)```", (ROOT / name).read_text(), re.DOTALL)
    (tmp_path / "config.yaml").write_text(example)
    assert load_config(tmp_path / "config.yaml").required_source().topics == ["predictions"]
