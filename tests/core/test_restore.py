"""Restarts, with the settings that were saved and with others."""

import numpy as np
import pytest

from monitor.core.model_settings import ModelSettings
from monitor.core.streams import Stream
from monitor.engine.engine import Engine
from tests.core.events import HOUR, MINUTE, START, Event, feed, new_engine, scores_of, streams_of
from tests.core.oracle import assert_same_as_sklearn

EVENTS = [Event(*pair) for pair in ["AA", "AB", "BB", "BC", "CC", "CA", "CB", "AA"]]


def restarted(engine, **settings):
    after = new_engine(**settings)
    return after, "\n".join(after.restore(engine.dump()))


def test_events_before_a_restart_count_once():
    engine, notes = restarted(feed(new_engine(), EVENTS))
    assert notes == ""
    assert_same_as_sklearn(scores_of(feed(engine, EVENTS[:3])), EVENTS + EVENTS[:3])


def test_counts_follow_label_names_and_a_removed_label_becomes_undeclared():
    engine, notes = restarted(feed(new_engine(), EVENTS), labels=["D", "C", "A"])
    assert "removed labels now count as undeclared: ['B']" in notes
    assert "added labels start from zero: ['D']" in notes
    assert_same_as_sklearn(scores_of(engine), EVENTS)
    (stream,) = streams_of(engine).values()
    assert (stream.recent.hits.tolist(), stream.recent.support.tolist()) == ([0, 1, 2], [0, 3, 3])
    assert (stream.lifetime.tp.tolist(), stream.lifetime.fn.tolist()) == ([0, 1, 2], [0, 2, 1])


def test_label_sets_follow_label_names_too():
    events = [Event(("A", "B"), ("B",)), Event(("C",), ("A", "C"))]
    engine, _ = restarted(
        feed(new_engine(multi_label=True), events), labels=["C", "B", "A"], multi_label=True
    )
    assert_same_as_sklearn(scores_of(engine), events)


def test_a_new_window_starts_with_what_a_shorter_one_held():
    events = [Event("A", "A", START - 30 * MINUTE), Event("A", "A")]
    engine, notes = restarted(feed(new_engine(), events), windows=["60m", "10m", "7m"])
    counted = {name: scores_of(engine, window=name).counts.events for name in ("60m", "10m", "7m")}
    assert counted == {"60m": 2, "10m": 1, "7m": 0}
    assert "the 10m window is new, and starts with the last 300 s of counts" in notes
    assert "the 7m window is new, and starts empty" in notes
    assert "the 300 s window is dropped" in notes
    assert "60m" not in notes


def test_a_segment_field_that_is_gone_takes_only_its_own_counts():
    engine, notes = restarted(feed(new_engine(segments=["region"]), EVENTS))
    assert 'counts by "region" are dropped' in notes
    assert list(streams_of(engine)) == [Stream("unversioned")]
    assert_same_as_sklearn(scores_of(engine), EVENTS)


def test_a_changed_task_starts_afresh():
    engine, notes = restarted(feed(new_engine(), EVENTS), multi_label=True)
    assert "starts afresh" in notes
    assert scores_of(engine).counts.events == 0


def test_a_model_that_is_no_longer_configured_is_dropped_with_a_note():
    engine = Engine({"other": ModelSettings(labels=["A"])}, {"5m": 300})
    (note,) = engine.restore(feed(new_engine(), EVENTS).dump())
    assert 'model "default" is no longer configured' in note


def arrays_in(saved):
    if isinstance(saved, dict | list):
        return [
            array
            for part in (saved.values() if isinstance(saved, dict) else saved)
            for array in arrays_in(part)
        ]
    return [saved] if isinstance(saved, np.ndarray) else []


def test_a_dump_shares_its_arrays_with_the_last_and_they_never_change():
    engine = feed(new_engine(), EVENTS)
    first = arrays_in(engine.dump()["default"]["counts"])
    copies = [array.copy() for array in first]
    assert list(map(id, arrays_in(engine.dump()["default"]["counts"]))) == list(map(id, first))
    streams_of(feed(feed(engine, EVENTS), EVENTS, START + 2 * HOUR))
    assert all(map(np.array_equal, first, copies))


def test_rows_that_were_saved_unsummed_count_as_the_others_do_under_new_settings():
    events = [("A", "A"), ("C", "C"), ("C", "A")]
    engine = feed(new_engine(), events)
    engine.dump()
    saved = feed(engine, events).dump()
    assert len(saved["default"]["counts"]["buffer"]) == 1
    after = new_engine(["C", "A"], windows=["5m", "7s"])
    after.restore(saved)
    (stream,) = streams_of(after).values()
    assert stream.windows["5m"].counts.support.tolist() == stream.recent.support.tolist() == [4, 2]
    assert stream.lifetime.tp.tolist() == [2, 2]
    assert stream.windows["7s"].counts.events == 0


@pytest.mark.parametrize(("rows", "later_ms"), [(3_000, 0), (1, 11_000)], ids=["large", "old"])
def test_a_save_sums_a_buffer_that_is_large_or_old(rows, later_ms):
    engine = new_engine()
    feed(engine, [("A", "A")]).dump()
    assert feed(engine, [("A", "A")] * rows, START + later_ms).dump()["default"]["counts"]["buffer"] == []
