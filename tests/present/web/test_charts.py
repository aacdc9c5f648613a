from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.present.web.charts import Charts
from monitor.present.web.model_view import ModelView, Selection
from monitor.present.web.times import RowFormat, TimeFormat
from tests.present.web.scenes import Scene

DAY_MS = 86_400_000


@settings(derandomize=True, max_examples=500)
@given(st.integers(0, 2 * 10**12), st.floats(3.7, 11.5))
def test_an_axis_has_several_ticks_and_each_names_what_begins_there(start_ms, digits):
    end_ms = start_ms + int(10**digits)
    ticks = TimeFormat().ticks(start_ms, end_ms)
    assert 2 <= len(ticks) <= 5
    for time_ms, name in ticks.items():
        moment = datetime.fromtimestamp(time_ms / 1000, UTC)
        assert start_ms <= time_ms <= end_ms
        if ":" not in name:
            assert time_ms % DAY_MS == 0
            assert name == f"{moment:%b %d}" or (name, moment.day) == (f"{moment:%b %Y}", 1)
    if end_ms - start_ms >= DAY_MS:
        assert any(":" not in name for name in ticks.values())


def test_rows_are_counted_from_one():
    assert RowFormat().ticks(0, 349_000) == {99_000: "100", 199_000: "200", 299_000: "300"}


@pytest.mark.parametrize("events", [10, 1_000])
def test_the_last_slot_is_drawn_however_empty_it_is(events):
    scene = Scene().healthy().wait(1).play([("A", "B")] * events, 1)
    view = ModelView(Selection(scene.snapshot().models[0], "5m"))
    assert f"(0 of {events:,})" in Charts(view, scene.now_ms, TimeFormat(), []).of_class(view.row(0))
