from collections import Counter
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from monitor.runtime.join import Join
from monitor.runtime.join.entries import KEY, Entries, keys_of
from monitor.runtime.join.one_truth import pair_single_truths
from monitor.runtime.join.pairing import pair_in_order
from monitor.runtime.state.store import Store
from tests.runtime.state.messages import Message, batch_of, match

HORIZON_MS = 10_000
messages = st.lists(
    st.builds(
        Message,
        st.sampled_from("uvwxyz"),
        st.integers(0, 12),
        st.sampled_from([None, "A", "B"]),
        st.sampled_from([None, None, None, "A", ("A", "B")]),
        st.sampled_from(["docs", "mail"]),
        st.sampled_from(["v1", "v2"]),
        st.integers(1, 3),
        st.sampled_from(["eu", "us"]),
        st.none(),
    ),
    min_size=1,
    max_size=12,
)


def entries_of(messages):
    batch = replace(batch_of(messages), confidence=np.linspace(0, 1, len(messages)))
    return Entries.of_messages(batch, keys_of(batch.id))


def as_plain(changes):
    def rows(entries):
        """A truth that waits alone has no use for the other columns."""
        return [
            (each.key, each.time_ms, each.truths)
            + ((each.predicted_ms, each.prediction, each.weight, each.confidence) if each.prediction else ())
            for each in entries.to_list()
        ]

    events = changes.events.as_events(changes.kinds, changes.causes, ["region"])
    columns = [getattr(events, name).tolist() for name in ("kind", "position", "time_ms", "label_delay_ms")]
    columns += [each.to_list() for each in (events.truth, changes.events.prediction)]
    return {
        "results": changes.results.tolist(),
        "events": Counter(zip(*columns, events.weight.tolist(), changes.events.confidence, strict=True)),
        "delays": sorted(changes.delays_ms),
        "removed": sorted(changes.removed),
        "added": Counter(rows(changes.added)),
    }


@given(messages, st.sampled_from([0, HORIZON_MS, 2 * HORIZON_MS]), messages)
def test_it_gives_what_the_rules_give_message_by_message(earlier, earlier_horizon_ms, later):
    stored = pair_in_order(entries_of(earlier), np.arange(len(earlier)), 0, earlier_horizon_ms).added
    entries = Entries.concatenate([stored, entries_of(later)])
    changes, rest = pair_single_truths(entries, len(stored), HORIZON_MS)
    taken = np.setdiff1d(np.arange(len(entries)), rest)
    assert as_plain(changes) == as_plain(pair_in_order(entries, taken, len(stored), HORIZON_MS))


def test_it_takes_the_usual_ids_and_leaves_corrected_ones():
    halves = [Message("x", 0, "A"), Message("x", 0, "B", version="shadow"), Message("x", 1, truth="A")]
    corrected = [Message("y", 0, "A", "A"), Message("y", 1, truth="B")]
    assert pair_single_truths(entries_of(halves + corrected), 0, HORIZON_MS)[1].tolist() == [3, 4]


def test_ids_whose_keys_differ_only_in_the_last_bit_do_not_meet(monkeypatch):
    keys = {"x": bytes(16), "y": bytes(15) + b"\1"}
    monkeypatch.setattr("monitor.runtime.join.join.keys_of", lambda ids: np.array([*map(keys.get, ids)], KEY))
    with Store(None) as store:
        assert match(Join(store, 60), Message("x", 0, "A"), Message("y", 0, truth="A"))[1] == {"pending": 2}
