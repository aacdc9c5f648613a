from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.core.batch import Batch
from monitor.core.columns import Coded
from monitor.core.streams import OVERFLOW, Cap, Stream
from tests.core.events import HOUR, MINUTE, START, Event, feed, new_engine, streams_of


def admitted(cap, sightings):
    names, times = zip(*sightings, strict=True)
    column = Coded.of(names)
    return cap.admit(column, Batch.of(column, column, np.array(times))).to_list()


@given(
    st.lists(st.tuples(st.sampled_from("abcde"), st.integers(0, 30)), min_size=1), st.sets(st.integers(1, 20))
)
def test_places_do_not_depend_on_the_batches(sightings, cuts):
    singly, in_batches = Cap(2, idle_ms=10), Cap(2, idle_ms=10)
    bounds = [0, *sorted(cut for cut in cuts if cut < len(sightings)), len(sightings)]
    found = [name for start, end in pairwise(bounds) for name in admitted(in_batches, sightings[start:end])]
    assert found == [name for sighting in sightings for name in admitted(singly, [sighting])]
    assert in_batches.pooled_events == found.count(OVERFLOW)
    assert len(in_batches.last_seen_ms) <= 2


def test_a_name_holds_its_place_until_it_has_been_unseen_for_the_retention():
    sightings = [("a", 0), ("b", 10), ("b", 11), ("a", 12)]
    assert admitted(Cap(1, idle_ms=10), sightings) == ["a", OVERFLOW, "b", OVERFLOW]


def test_under_a_lowered_cap_the_names_seen_last_keep_their_places():
    before, after = Cap(3, idle_ms=10), Cap(1, idle_ms=10)
    admitted(before, [("a", 1), ("b", 3), ("c", 2)])
    after.restore(before.dump())
    assert admitted(after, [("a", 4), ("b", 4)]) == [OVERFLOW, "b"]


@pytest.mark.parametrize("at_once", [False, True])
def test_a_canary_has_its_own_name_after_a_day_of_retired_versions_and_no_event_is_lost(at_once):
    events = [Event("A", "B", START + hour * HOUR, f"v{hour}") for hour in range(20)]
    events.append(Event("A", "A", now_ms := START + 20 * HOUR, "canary"))
    engine = new_engine(windows=["24h"], segments=["region"])
    for batch in [events] if at_once else [[event] for event in events]:
        feed(engine, batch, batch[-1].time_ms)
    streams = streams_of(engine, now_ms)
    for segment in (), ("region", "north"):
        assert Stream("v0", *segment) not in streams
        assert streams[Stream("canary", *segment)].windows["24h"].counts.tp.tolist() == [1, 0, 0]
        assert streams[Stream(OVERFLOW, *segment)].windows["24h"].counts.fn.tolist() == [1, 0, 0]
    assert not streams[Stream(OVERFLOW)].lifetime.support.any()
    (model,) = engine.snapshot(now_ms).models
    assert (model.overall("24h").counts.events, model.pooled_events["version"]) == (21, 0)


@pytest.mark.parametrize(("idle_ms", "pooled"), [(15 * MINUTE, 1), (15 * MINUTE + 1, 0)])
def test_a_version_holds_its_place_for_15_minutes_and_a_segment_value_for_longer(idle_ms, pooled):
    engine = new_engine(segments=["region"], max_versions=1, max_segment_values=1)
    feed(engine, [Event("A", "A"), Event("A", "A", START + idle_ms, "v2", "south")], START + idle_ms)
    assert engine.snapshot(START).models[0].pooled_events == {"version": pooled, "region": 1}
