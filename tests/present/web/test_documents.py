"""The `--html` files, in Chromium."""

import json
import subprocess
from itertools import islice

import pytest
from playwright.sync_api import expect

from monitor.demo.upgrade import AFTER, BEFORE, LABELS, messages
from tests.present.web.browser import cut_names, overflows_on_paper
from tests.present.web.scenes import AWKWARD, LONG, pairs_of, wide_pairs
from tests.servers import find_program


@pytest.fixture
def open_file(page, tmp_path):
    """Writes each list of rows as a CSV file, runs the command, and opens its page."""

    def run(*arguments, header="truth,prediction", **files):
        for name, rows in files.items():
            (tmp_path / name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
        subprocess.run([find_program("recall-monitor"), *arguments, "--html", "out.html"], cwd=tmp_path)
        page.goto((tmp_path / "out.html").as_uri())

    return run


@pytest.mark.parametrize("arguments", [["report", "new"], ["compare", "old", "new"], ["replay", "both"]])
def test_a_file_stands_alone_and_its_names_stay_text(arguments, page, tmp_path):
    old, new = (
        b"\n".join(islice(messages(*each), 10_000)).decode() for each in ((BEFORE, "v1"), (AFTER, "v2"))
    )
    for name, text in {"old": old, "new": new, "both": f"{old}\n{new}"}.items():
        for label, awkward in zip(LABELS, AWKWARD, strict=True):
            text = text.replace(f'"{label}"', json.dumps(awkward))
        (tmp_path / name).write_text(text)
    subprocess.run([find_program("recall-monitor"), *arguments, "--html", "out.html"], cwd=tmp_path)
    page.goto((tmp_path / "out.html").as_uri())
    for name in AWKWARD:
        expect(page.locator("main")).to_contain_text(name)
    assert page.locator("img, main script, script[src]").count() == 0
    assert page.locator("script").count() == 1  # The one that sorts and filters.


def test_any_class_can_be_found_and_has_its_own_mistakes(open_file, page):
    labels = [f"c{number:03}" for number in range(300)]
    rare = [("c299", "c299")] * 50 + [("c299", "c123")] * 7 + [("c200", "c299")] * 9
    open_file("report", "rows", rows=wide_pairs(labels[:299], 30_000) + rare)
    rows = page.locator(".classes tbody tr")
    expect(rows).to_have_count(25)
    page.get_by_label("Find a class").fill("C299")
    expect(rows.locator(".main-mistake")).to_have_text(["c123 (12.3%)"])
    rows.get_by_role("link").click()
    taken_for, taken_from = page.locator(".class-view:visible tbody").all()
    expect(taken_for).to_have_text("c123712.3%")
    expect(taken_from).to_have_text("c200915.3%")
    page.get_by_role("link", name="Close").click()
    expect(page.locator(".class-view:visible")).to_have_count(0)

    page.get_by_label("Find a class").fill("")
    page.get_by_role("button", name="Show all").click()
    for descending in (True, False):
        page.get_by_role("button", name="Examples").click()
        examples = [int(cell) for cell in rows.locator("td:nth-child(6)").all_text_contents()]
        assert (len(examples), examples) == (300, sorted(examples, reverse=descending))
    assert overflows_on_paper(page) == []


def test_a_map_of_some_classes_names_a_main_confusion_that_it_leaves_out(open_file, page):
    pairs = [(f"c{n}", f"c{n + 1}") for n in range(0, 40, 2) for _ in range(9)]
    open_file("report", "rows", rows=pairs + [("c1", "c0")] * 2 + [("c1", "outside")] * 5)
    expect(page.locator(".heat .undrawn", has_text="most often")).to_have_text(["most often outside"])


def test_label_sets_are_missed_or_wrongly_added(open_file, page):
    open_file("report", "rows", "--multi-label", rows=[("a|b", "a")] * 3 + [("a", "a|b")])
    expect(page.locator(".errors tbody td.text")).to_have_text(["missed", "wrongly added"])
    for raw in ("__none__", "multi_label", "given"):
        assert raw not in page.locator("main").text_content()


def test_a_report_states_costs_and_groups_and_finds_a_class_lost_in_a_segment(open_file, page):
    rows = [(*pair, "us") for pair in pairs_of(BEFORE, times=9)] + [
        (*p, "eu") for p in pairs_of(AFTER, times=9)
    ]
    flags = ["--by", "region", "--cost", "C=100", "--group", "common=A,B"]
    open_file("report", "rows", *flags, header="truth,prediction,region", rows=rows)
    for words in (
        "100 for a missed C",
        "Group commonA, B",
        "C where region is eu (0 of 90)",
        "Lost in a segment",
    ):
        expect(page.locator("main")).to_contain_text(words)


def test_twenty_long_names_are_all_in_sight_on_a_phone_and_on_paper(open_file, page):
    labels = [f"{LONG[0]}_{number}" for number in range(19)] + LONG[2:]
    page.set_viewport_size({"width": 360, "height": 740})
    open_file("report", "rows", rows=wide_pairs(labels, 3_000))
    expect(page.locator(".classes tbody tr")).to_have_count(20)
    assert page.evaluate(
        "[...document.querySelectorAll('.scroll')].every(e => e.scrollHeight <= e.clientHeight + 1)"
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert cut_names(page) == []
    assert overflows_on_paper(page) == []


def test_a_gate_that_fails_in_one_segment_shows_that_segment_and_the_level_in_use(open_file, page):
    common = [(*pair, "us") for pair in pairs_of(BEFORE, times=60)]
    old, new = (common + [(*p, "eu") for p in pairs_of(each, times=2)] for each in (BEFORE, AFTER))
    flags = ["--by", "region", "--group", "rest=B,C"]
    open_file("compare", "old", "new", *flags, header="truth,prediction,region", old=old, new=new)
    expect(page.locator("#verdict h2")).to_have_text("1 segment fails the gate")
    expect(page.locator("#segment-1 h2")).to_have_text("Classes where region is eu")
    expect(page.locator("#segment-1 tr.bad")).to_contain_text("0.800 → 0.000")
    expect(page.locator("#segment-1")).to_contain_text("p ≤ 0.0125")
    expect(page.locator("#class")).to_contain_text("p ≤ 0.025")
    expect(page.locator("#group tbody th")).to_have_text(["rest"])  # A class in no group is tested only once.
    expect(page.locator("#group-0 tbody").first.locator("th")).to_have_text(["A"])
    assert overflows_on_paper(page) == []


def test_a_class_that_is_worse_by_precision_has_its_precision_marked(open_file, page):
    old, new = (pairs_of(each, ["a", "b"]) for each in ([[900, 10], [10, 90]], [[700, 210], [10, 90]]))
    open_file("compare", "old", "new", old=old, new=new)
    row = page.locator("#class tbody tr").nth(1)
    expect(row).to_contain_text("Worse by precision")
    expect(row.locator(".strong")).to_have_text(["0.300"])


def test_a_replay_tells_each_incident_from_start_to_end_on_its_chart(open_file, page):
    labels = [f"c{number}" for number in range(12)]
    healthy = wide_pairs(labels, 20_000)
    rows = healthy + wide_pairs(labels, 2_000, lost=7) + healthy + wide_pairs(labels, 2_000, lost=9)
    open_file("replay", "rows", rows=rows)
    expect(page.locator("#alerts")).to_contain_text("2 pages")
    lasting, over = (page.locator(".class-incidents", has_text=f"Class c{number}") for number in (9, 7))
    expect(lasting.locator(".incidents .bad")).to_have_text(["Page · lasts to the end"])
    expect(over).to_contain_text("it recovered")
    expect(over.locator(".incidents .bad")).to_have_count(0)
    for card, (start, end) in ((over, (20_000, 22_000)), (lasting, (42_000, 44_000))):
        plot, mark = (
            card.locator("path.level").bounding_box(),
            card.locator("rect.incident.bad").bounding_box(),
        )
        edges = [44_000 * (mark["x"] + offset - plot["x"]) / plot["width"] for offset in (0, mark["width"])]
        assert edges == pytest.approx([start, end], abs=800)
    assert overflows_on_paper(page) == []


def test_sample_weights_are_in_each_classs_mistakes(open_file, page):
    rows = [("a", "a", 1.5), ("a", "b", 0.5), ("b", "b", 3)]
    open_file("report", "rows", "--weight", "w", header="truth,prediction,w", rows=rows)
    expect(page.locator("main")).to_contain_text("Counts are sums of sample weights, 5 in all")
    page.get_by_role("link", name="a", exact=True).click()
    expect(page.locator(".class-view:visible tbody :is(th, td)")).to_have_text(["b", "0.5", "25.0%"])


def test_a_floor_that_could_not_be_checked_is_not_green(open_file, page):
    old = [("a", "a"), ("b", "b")] * 50
    open_file("compare", "old", "new", "--min-recall", "b=0.5", old=old, new=old[::2])
    expect(page.locator("#verdict")).to_contain_text("1 class cannot be judged")
    expect(page.locator("#class tbody .badge").last).to_have_text("Undecided")
    expect(page.locator("main .good")).to_have_count(0)


@pytest.mark.parametrize(("end", "words"), [(("", "A"), "The truths stop"), (("x", "x"), "not declared")])
def test_a_replay_that_ends_blind_is_not_green(end, words, open_file, page):
    open_file("replay", "rows", "--labels", "A,B,C", rows=pairs_of(BEFORE, times=3) + [end] * 3_000)
    expect(page.locator(".notice.warn").first).to_contain_text(words)
    expect(page.locator("#alerts .good, .classes .good")).to_have_count(0)
