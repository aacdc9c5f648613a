"""From the page to the missed ids, and the same incident in the JSON and from the command."""

import json
import re
import subprocess
import time

import pytest
from playwright.sync_api import expect

from monitor.config.server import ServerSettings
from monitor.present.web.access import Access
from tests.core.test_incidents import REGIONS, Traffic
from tests.present.web.test_server import ask
from tests.servers import find_program, wait_until


def events(start_s, seconds, version, *, is_broken=False):
    for number in range(10 * seconds):
        truth, name = "AAC"[number % 3], f"{version}-{start_s}-{number}"
        prediction = "B" if number % 31 == 0 or (is_broken and truth == "C") else truth
        common = {"id": name, "timestamp": start_s + number / 10}
        yield common | {"prediction": prediction, "version": version, "score": 0.6}, common | {"truth": truth}


@pytest.mark.parametrize("join", [False, True])
def test_last_weeks_incident_is_found_at_the_start_and_after_a_restart(join, page, start_monitor, tmp_path):
    start_s = int(time.time()) - 7 * 86_400
    history = [
        *events(start_s, 600, "v1"),
        *events(start_s + 600, 60, "v2", is_broken=True),
        *events(start_s + 660, 1_200, "v1"),
        *events(int(time.time()) - 60, 30, "v1"),
    ]
    lines = [half for pair in history for half in pair] if join else [one | other for one, other in history]
    (file := tmp_path / "events.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    config = {"models": {"docs": {"labels": ["A", "B", "C"]}}, "fields": {"confidence": "score"}}
    (tmp_path / "config.yaml").write_text(json.dumps(config | ({"join": {"horizon": "1h"}} if join else {})))
    state = ["--state", tmp_path / "state"]
    arguments = ["run", "-c", tmp_path / "config.yaml", "--file", file, "--follow", *state]

    def pages(monitor):
        monitor.get("/metrics")  # This waits for the first figures.
        found = json.loads(monitor.get("/api/incidents"))["incidents"]
        return [each for each in found if each["severity"] == "critical" and each["ended"]]

    monitor = start_monitor(*arguments)
    (incident,) = wait_until(lambda: pages(monitor))
    assert (incident["class"], incident["version"], incident["resolution"]) == ("C", "v2", "version_retired")
    miss = incident["misses"][0]
    line = lines[int(miss["position"].rpartition(" ")[2]) - 1]
    assert (line["id"], line["truth"], miss["prediction"], miss["confidence"]) == (miss["id"], "C", "B", 0.6)
    assert miss["id"] not in monitor.get("/metrics")
    monitor.stop()
    monitor = start_monitor(*arguments)
    assert wait_until(lambda: pages(monitor)) == [incident]

    def command(*flags):
        program = [find_program("recall-monitor"), "incidents", *state, *flags]
        return subprocess.run(program, capture_output=True, text=True, check=True).stdout

    assert incident in map(json.loads, command("--json", "--since", "8d").splitlines())
    assert incident["summary"] in command()
    assert miss["id"] not in command("--since", "1d")

    page.goto(monitor.url)
    page.get_by_text("past incident").click()
    told = page.locator("#resolved li", has_text="Page")
    expect(told).to_contain_text(incident["summary"])
    told.get_by_role("link", name="See its misses").click()
    page.get_by_text("Its first 20 misses").click()
    expect(page.locator("#class-incidents .misses tbody th").first).to_have_text(miss["id"])


@pytest.fixture(scope="module")
def snapshot():
    traffic = Traffic().play(3_600).play(60, broken=REGIONS)
    return traffic.engine.snapshot(traffic.now_ms)


def test_a_firing_alert_says_where_the_fall_is_and_leads_to_its_misses(snapshot, page, start_site):
    page.goto(start_site(snapshot).url)
    expect(page.locator(".alert .where")).to_have_text("The fall is general, and in no one segment.")
    page.get_by_role("link", name="See the misses").click()
    expect(page.locator("#latest-misses tbody th").first).to_have_text(
        snapshot.models[0].latest_misses.get("C", ())[-1].id
    )


@pytest.mark.parametrize("path", ["/?class=C", "/api/incidents", "/api/misses?class=C"])
def test_ids_are_left_out_behind_a_proxy_without_a_token(path, snapshot, start_site):
    (model,) = snapshot.models
    ids = [
        miss.id.encode()
        for misses in (model.latest_misses.get("C", ()), *(i.misses for i in model.incidents))
        for miss in misses
    ]
    proxied = {"allowed_hosts": ["monitor.example.com"]}
    for settings, is_shown in (({}, True), (proxied, False), (proxied | {"token": "t"}, True)):
        status, body = ask(start_site(snapshot, **settings), path, Authorization="Bearer t")
        assert (status, any(each + end in body for each in ids for end in (b"<", b'"'))) == (200, is_shown)
    assert ask(start_site(snapshot, token="t"), path)[0] == 401


def test_ids_are_left_out_off_loopback_without_a_token():
    assert not Access(ServerSettings(), is_loopback=False).shows_ids


@pytest.mark.parametrize(
    ("path", "status"), [("incidents?since=soon", 400), ("incidents?model=x", 404), ("misses?class=x", 404)]
)
def test_a_bad_query_is_refused(path, status, snapshot, start_site):
    assert ask(start_site(snapshot), f"/api/{path}")[0] == status


@pytest.mark.parametrize(("broken", "place"), [(REGIONS, ""), (["eu"], " where region is eu")])
def test_a_headline_names_a_segment_only_if_the_fall_is_in_it(broken, place, page, start_site):
    traffic = Traffic(min_recall={"C": 0.8}).play(3_600).play(900, 30, broken=broken)
    page.goto(start_site(traffic.engine.snapshot(traffic.now_ms)).url)
    expect(page.locator(".alert h2").first).to_have_text(re.compile(f"(recall|floor){place}$"))
