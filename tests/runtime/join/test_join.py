import math
import random
import sqlite3
from contextlib import closing
from itertools import count

import pytest

from monitor.core.batch import NO_SEGMENT, Kind
from monitor.core.errors import StateError
from monitor.core.model_settings import ModelSettings
from monitor.runtime.join import Join
from monitor.runtime.join.log import BLOCK
from monitor.runtime.state.database import FILE_NAME
from monitor.runtime.state.store import Store
from tests.runtime.state.messages import Message, Row, batch_of, expire, match, rows_of


def predictions(numbers, second=0):
    return [Message(str(number), second, "A") for number in numbers]


def truths(numbers, second=0):
    return [Message(str(number), second, truth="A") for number in numbers]


def saved_with(folder, messages):
    with Store(folder) as store:
        match(Join(store, 60), *messages)
        store.save({}, now_ms=0)


def test_only_saved_entries_and_counters_survive(tmp_path):
    with Store(tmp_path) as store:
        join = Join(store, 60)
        match(join, *predictions(range(100)), *truths(range(10)))
        store.save({}, now_ms=0)
        saved = join.health()
        match(join, *predictions(range(100, 200)), *truths(range(10, 50)))
    with Store(tmp_path) as store:
        join = Join(store, 60)
        assert join.health() == saved
        assert match(join, *truths(range(200)))[1] == {"duplicate": 10, "scored": 90, "pending": 100}


def test_a_pair_has_the_position_of_the_message_that_completed_it_and_rows_keep_their_order():
    with Store(None) as store:
        messages = [*truths([1]), *predictions([2, 1, 3]), *truths([2])]
        ((batch, _),) = Join(store, 60).match(batch_of(messages, offsets=count()))
    assert list(zip(batch.position, batch.kind, strict=True)) == [
        *((1, Kind.EVENT), (2, Kind.EVENT), (2, Kind.PAIR), (3, Kind.EVENT), (4, Kind.PAIR))
    ]


def test_a_pair_carries_its_label_delay():
    with Store(None) as store:
        ((batch, _),) = Join(store, 60).match(
            batch_of([*truths([1], 2), *predictions([1, 2], 5), *truths([2], 9)])
        )
    assert batch.label_delay_ms[batch.kind == Kind.PAIR].tolist() == [0, 4000]


def test_entries_expire_one_horizon_after_their_own_time():
    with Store(None) as store:
        join = Join(store, 60)
        match(join, *truths([0], 5), *predictions([1], 0), *predictions([2], 9), Message("pair", 0, "A", "A"))
        expired = []
        for second in 60, 61, 65, 66, 70:
            expire(join, second)
            expired.append(tuple(join.health().expired.values()))
    assert expired == [(0, 0), (1, 0), (1, 0), (1, 1), (2, 1)]


def test_a_backlog_of_expiries_is_worked_off_in_steps():
    with Store(None) as store:
        join = Join(store, 60)
        match(join, *predictions(range(50_000)))
        assert not join.expire(0)
        assert join.expire(61_000)
        assert 0 < join.health().pending["prediction"] < 50_000
        assert not join.expire(61_000)
        assert join.health().expired["prediction"] == 50_000


def test_delays_run_from_prediction_to_truth_and_are_never_negative():
    with Store(None) as store:
        join = Join(store, 86_400)
        match(join, *predictions(range(3), 100), *truths([0], 40), *truths([1], 160), *truths([2], 161))
    health = join.health()
    assert [health.delay_buckets[bound] for bound in (1, 10, 60, 600, math.inf)] == [1, 1, 2, 3, 3]
    assert (health.matches, health.delay_sum_s) == (3, 121)


def test_stored_predictions_follow_a_change_of_segments_models_and_horizon(tmp_path):
    saved_with(tmp_path, [Message("x", 0, "A"), Message("x", 0, "A", model="retired")])
    with Store(tmp_path) as store:
        rows, _ = match(
            Join(store, 600, models={"docs": ModelSettings(labels=["A"])}),
            Message("x", 300, truth="A"),
            segment="device",
        )
    assert [(row.model, row.region) for row in rows] == [("docs", NO_SEGMENT)]


def test_a_long_run_with_truths_in_random_order_keeps_exact_counts_and_a_flat_size(tmp_path):
    shuffle, sizes = random.Random(0).sample, []
    for day in range(8):
        with Store(tmp_path) as store:
            join = Join(store, 3)
            for second in range(10 * day, 10 * day + 10):
                _, results = match(
                    join,
                    *predictions(range(2000 * second, 2000 * (second + 1)), second),
                    *truths(shuffle(range(2000 * (second - 2), 2000 * (second - 1)), 1500), second),
                )
                assert results["scored"] == (1500 if second >= 2 else 0)
                expire(join, second)
                store.save({}, now_ms=0)
        sizes.append(store.health().size_bytes)
    assert join.health().expired == {"prediction": 500 * 76, "truth": 3000}
    assert max(sizes) <= 1.1 * sizes[1]


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM join_blocks WHERE number = 1",
        "UPDATE join_blocks SET data = zeroblob(100) WHERE number = 1",
        "UPDATE join_liveness SET data = zeroblob(2048)",
    ],
)
def test_damaged_entries_are_found_at_start(tmp_path, damage):
    saved_with(tmp_path, predictions(range(100)))
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as connection, connection:
        connection.execute(damage)
    with Store(tmp_path) as store, pytest.raises(StateError, match="is damaged"):
        Join(store, 60)


def test_long_entries_are_read_a_bounded_amount_at_a_time(monkeypatch):
    for module in "join", "log":
        monkeypatch.setattr(f"monitor.runtime.join.{module}.MOST_BYTES_AT_ONCE", 100_000)
    with Store(None) as store:
        join = Join(store, 60)
        match(join, *(Message(str(number), 0, f"{number:04000}") for number in range(400)))
        parts = [events for events, _ in join.match(batch_of(truths(range(200))))]
        assert max(map(len, parts)) <= 2 * BLOCK
        assert [int(label) for part in parts for label in part.prediction.to_list()] == list(range(200))

        assert join.expire(61_000)
        assert join.health().expired["prediction"] <= 2 * BLOCK
        expire(join, 61)
        assert join.health().expired["prediction"] == 200


def test_a_prediction_takes_its_models_default_truth_when_the_horizon_passes_in_silence():
    models = {
        "docs": ModelSettings(labels=["A", "B"], default_truth="B", segments=["region"]),
        "tags": ModelSettings(labels=["A"], multi_label=True, default_truth=[]),
        "mail": ModelSettings(labels=["A"]),
    }
    with Store(None) as store:
        join, batches = Join(store, 60, models), []
        match(join, *(Message("x", 1, "A", model=name, weight=2, position=7) for name in models))
        match(join, Message("labelled", 1, "A", "A"), Message("orphan", 1, truth="A"))
        join.expire(61_000, batches.append)
        assert batches == []
        join.expire(62_000, batches.append)
    (batch,) = batches
    assert rows_of(batch) == [
        Row(Kind.PAIR, 61, "A", "B", weight=2),
        Row(Kind.PAIR, 61, "A", (), "tags", weight=2),
    ]
    assert (batch.label_delay_ms.tolist(), batch.position.tolist()) == ([60_000] * 2, [7] * 2)
    assert join.health().expired == {"prediction": 1, "truth": 1}


def test_no_default_truth_is_left_for_later():
    with Store(None) as store:
        join, batches = Join(store, 60, {"*": ModelSettings(labels=["A"], default_truth="A")}), []
        match(join, *predictions(range(50_000)))
        join.expire(0)
        assert not join.expire(61_000, batches.append)
    assert sum(map(len, batches)) == 50_000


def test_lines_are_no_measure_of_label_delay():
    with Store(None) as store:
        join = Join(store, 60)
        join.lift_horizon()
        ((batch, _),) = join.match(batch_of([*predictions([1]), *truths([1], 900)]))
    assert (len(batch), batch.label_delay_ms) == (2, None)


def test_without_a_horizon_the_default_truth_comes_at_the_end_with_no_label_delay():
    with Store(None) as store:
        join, batches = Join(store, 60, {"*": ModelSettings(labels=["A"], default_truth="A")}), []
        join.lift_horizon()
        match(join, *predictions([1], 5))
        join.expire(900_000, batches.append)
        assert batches == []
        join.finish(900_000, batches.append)
    (batch,) = batches
    assert (batch.time_ms.tolist(), batch.truth.to_list(), batch.label_delay_ms) == ([5_000], ["A"], None)
