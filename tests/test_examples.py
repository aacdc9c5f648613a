"""The manual's examples, run as they are written. Those of the library are doctests."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest

from monitor.config.load import load_config
from monitor.demo.upgrade import AFTER, BEFORE, messages
from tests.runtime.state.figures import confusion, results, wait_for_messages
from tests.servers import find_program, wait_until

ROOT = Path(__file__).parents[1]
RECIPES = {
    name: (records, config)
    for name, records, config in re.findall(
        r"### ([^\n]+)\n[^`]*```text\n(.*?)```\s+```yaml\n(.*?)```",
        (ROOT / "docs/messages.md").read_text(),
        re.S,
    )
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


# The backfill needs Prometheus, and is tested with it.
FILE_COMMANDS = "".join(
    each for each in blocks(ROOT / "docs/files.md", "sh") if "promtool" not in each
).splitlines()


@pytest.mark.parametrize(
    "page",
    [page for page in sorted(ROOT.glob("docs/*.md")) if blocks(page, "yaml")],
    ids=lambda page: page.name,
)
def test_every_configuration_is_valid(page, tmp_path):
    for block in blocks(page, "yaml"):
        (tmp_path / "config.yaml").write_text(block)
        assert load_config(tmp_path / "config.yaml").model_fields_set


def test_the_readme_shows_what_the_demo_prints(start_monitor):
    def without_figures(text):
        """They depend on the moment at which the demo starts."""
        return " ".join(re.sub(r"\d[\d,]*|─+", "#", text).split())

    (shown,) = blocks(ROOT / "README.md", "console")
    demo = start_monitor("demo")
    wait_until(lambda: "FIRING ClassRecallDrop" in demo.log())
    for paragraph in shown.removeprefix("$ make demo\n").split("\n\n"):
        assert without_figures(paragraph) in without_figures(demo.log())


def test_prometheus_accepts_the_scrape_configuration(tmp_path):
    (example,) = blocks(ROOT / "docs/deployment.md", "yml")
    (tmp_path / "prometheus.yml").write_text(example)
    shutil.copy(ROOT / "deploy/prometheus/rules.yml", tmp_path)
    command = [find_program("promtool"), "check", "config", tmp_path / "prometheus.yml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "rules found" in done.stdout


@pytest.mark.parametrize("name", RECIPES)
def test_each_recipe_gives_its_one_event(name, kafka, start_monitor, tmp_path):
    lines, config = RECIPES[name]
    records = re.findall(r"(\w+) (?:(\w+)=(\w+) )?(.*)\n", lines)
    topics = {name: kafka.create_topic() for name, *_ in records}
    for topic, header, value, body in records:
        kafka.produce(topics[topic], [body.encode()], headers=[{header: value}] if header else None)
        config = config.replace(f"  {topic}:", f"  {topics[topic]}:")
    (tmp_path / "config.yaml").write_text(config)
    source = "--brokers", kafka.address, "--topic", ",".join(topics.values())
    monitor = start_monitor("run", "--config", tmp_path / "config.yaml", *source)
    wait_for_messages(monitor, len(records))
    (model,) = load_config(tmp_path / "config.yaml").models.values()
    assert confusion(monitor) == {">".join(reversed(model.labels)): 1}
    assert "rejected" not in results(monitor)


def test_the_commands_on_files_do_what_the_page_says(tmp_path):
    def write(name, *parts):
        events = [json.loads(each) for part, count in parts for each in islice(part, count)]
        rows = [events[0].keys(), *(event.values() for event in events)]
        (tmp_path / name).write_text("".join(",".join(row) + "\n" for row in rows))

    write("old.csv", (messages(BEFORE, "v1"), 1_000))
    write("new.csv", (messages(AFTER, "v2"), 1_000))
    write("history.csv", (messages(BEFORE, "v1"), 30_000), (messages(AFTER, "v2"), 3_000))
    (tmp_path / "predictions.csv").write_text("order,prediction\n1,A\n2,B\n")
    (tmp_path / "truths.csv").write_text("order,truth\n2,B\n1,C\n")
    commands = [command for command in FILE_COMMANDS if "--brokers" not in command]
    for command in commands:
        program, *arguments = shlex.split(command, comments=True)
        done = subprocess.run(
            [find_program(program), *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == ("Exits with 1" in command), done.stderr
        assert ("ClassRecallDrop" if "replay" in command else "recall") in done.stdout
    assert len(commands) >= 3


def test_the_replay_of_a_topic_runs_as_the_page_has_it(kafka):
    topic = kafka.create_topic()
    kafka.produce(topic, list(islice(messages(BEFORE, "v1"), 100)))
    (command,) = [command for command in FILE_COMMANDS if "--brokers" in command]
    program, *arguments = shlex.split(command)
    for flag, value in (("--brokers", kafka.address), ("--topic", topic)):
        arguments[arguments.index(flag) + 1] = value
    done = subprocess.run([find_program(program), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "no alerts" in done.stdout


def test_the_scikit_learn_example_loses_its_eights(kafka, start_monitor):
    kafka.create_topic("digits")
    labels = ",".join("0123456789")
    monitor = start_monitor("run", "--brokers", kafka.address, "--topic", "digits", "--labels", labels)
    with subprocess.Popen([sys.executable, ROOT / "examples/digits.py", kafka.address, "3"]) as example:
        try:
            wait_until(lambda: monitor.value("classifier_alert", class_="8", alert="ClassRecallDrop"))
        finally:
            example.kill()
    assert monitor.value("classifier_recall", class_="8", version="v1", window="5m") > 0.9
    assert monitor.value("classifier_recall", class_="8", version="v2", window="5m") == 0
