from collections import Counter
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.core.batch import OFFSET_BITS, Kind
from monitor.runtime.join import Join
from monitor.runtime.join.entries import keys_of
from monitor.runtime.join.pairing import MAX_ENTRIES_PER_ID, MAX_TRUTHS_PER_ENTRY
from monitor.runtime.state.store import Store
from tests.runtime.state.messages import Message, Row, expire, match

HORIZON_S = 10
EVENT, PAIR, CORRECTION = Kind


@pytest.fixture
def join():
    with Store(None) as store:
        yield Join(store, HORIZON_S)


@pytest.mark.parametrize("order", [1, -1])
def test_either_half_may_come_first_and_the_prediction_is_credited(join, order):
    credit = {"model": "mail", "version": "v7", "weight": 3, "region": "us"}
    first, second = [Message("x", 1, "A", **credit), Message("x", 4, truth="C", weight=9)][::order]
    (early, pending), (late, scored) = match(join, first), match(join, second)
    assert early + late == [Row(EVENT, 1, "A", None, **credit), Row(PAIR, 4, "A", "C", **credit)]
    assert (pending, scored) == ({"pending": 1}, {"scored": 1})


def test_one_truth_scores_every_model_and_version_before_or_after_it(join):
    rows, _ = match(
        join,
        Message("x", 0, "A"),
        Message("x", 0, "B", version="shadow"),
        Message("x", 2, truth="A"),
        Message("x", 3, "C", model="mail"),
    )
    assert [(row.model, row.version, row.second) for row in rows if row.kind == PAIR] == [
        ("docs", "v1", 2),
        ("docs", "shadow", 2),
        ("mail", "v1", 3),
    ]


def test_a_change_data_stream_counts_its_row_once(join):
    updates = [(None, None), ("A", None), ("A", None), ("A", "A"), ("A", "A"), ("A", "C"), ("A", None)]
    answers = [match(join, Message("7", second, *update)) for second, update in enumerate(updates)]
    assert [result for _, results in answers for result in results] == [
        *("unlabelled", "pending", "duplicate", "scored", "duplicate", "corrected", "duplicate")
    ]
    assert [row for rows, _ in answers for row in rows] == [
        Row(EVENT, 1, "A", None),
        Row(PAIR, 3, "A", "A"),
        Row(PAIR, 5, "A", "C"),
        Row(CORRECTION, 3, "A", "A", weight=-1),
    ]


def test_a_redelivered_truth_does_not_undo_its_correction(join):
    match(join, Message("x", 0, "A"), Message("x", 1, truth="A"), Message("x", 2, truth="B"))
    assert match(join, Message("x", 1, truth="A")) == ([], {"duplicate": 1})


def net(rows):
    """What the rows add up to, kind by kind."""
    total = Counter()
    for row in rows:
        total[row._replace(weight=1)] += row.weight
    return {row: weight for row, weight in total.items() if weight}


def standing(rows):
    """The truths that are left once corrections have taken theirs back."""
    return [row.truth for row in net(row._replace(kind=PAIR) for row in rows if row.kind != EVENT)]


@pytest.mark.parametrize(
    ("earlier_s", "partition", "winner"),
    [(0, 0, "A"), (2, 0, "A"), (300, 0, "A"), (301, 0, "B"), (2, 1, "B")],
    ids=["the same stamp", "clocks differ", "the most they may", "an old label", "another partition"],
)
def test_a_correction_stamped_before_the_first_truth_goes_by_its_offset(earlier_s, partition, winner):
    with Store(None) as store:
        rows, results = match(
            Join(store, 3600),
            Message("x", 0, "A"),
            Message("x", 400, truth="B", position=7),
            Message("x", 400 - earlier_s, truth="A", position=partition << OFFSET_BITS | 8),
        )
    assert standing(rows) == [winner]
    assert results == {"pending": 1, "scored": 1, "corrected": 1}


def test_a_row_whose_updates_all_bear_one_time_may_change_back(join):
    rows, _ = match(join, *(Message("x", 0, "A", truth) for truth in "ABA"))
    assert standing(rows) == ["A"]


@pytest.mark.parametrize("truths", ["AB" * 50, "A" + "B" * 99])
def test_an_entry_holds_a_bounded_number_of_truths_and_the_last_still_stands(truths):
    with Store(None) as store:
        join = Join(store, 3600)
        rows, _ = match(
            join, *(Message("x", second, "A", truth) for second, truth in enumerate(truths + "C"))
        )
        (entry,) = join._log.find(keys_of(["x"]))[0].to_list()
    assert standing(rows) == ["C"]
    assert len(entry.truths) <= MAX_TRUTHS_PER_ENTRY


def test_a_blank_truth_is_not_known_yet_but_an_empty_set_is_known(join):
    match(join, Message("x", 0, ("A", "B")))
    assert match(join, Message("x", 1, truth=" ")) == ([], {"unlabelled": 1})
    assert match(join, Message("x", 2, truth=())) == ([Row(PAIR, 2, ("A", "B"), ())], {"scored": 1})


@pytest.mark.parametrize("direction", [1, -1])
def test_halves_meet_up_to_the_horizon_and_no_further(join, direction):
    match(join, Message("near", 20, "A"), Message("far", 20, "A"))
    assert match(join, Message("near", 20 + direction * HORIZON_S, truth="A"))[1] == {"scored": 1}
    assert match(join, Message("far", 20 + direction * (HORIZON_S + 1), truth="A"))[1] == {"pending": 1}


@pytest.mark.parametrize("truth_s", [0, 200])
def test_a_pair_stands_and_can_be_corrected_after_the_horizon_is_shortened(truth_s):
    with Store(None) as store:
        rows, _ = match(Join(store, 3600), Message("x", 100, "A"), Message("x", truth_s, truth="A"))
        later, results = match(restarted(store), Message("x", truth_s + 1, truth="B"))
    assert (standing(rows + later), results) == (["B"], {"corrected": 1})


def test_halves_that_were_too_far_apart_meet_at_the_next_message_once_the_horizon_is_longer():
    with Store(None) as store:
        match(Join(store, 1), Message("x", 0, "A"), Message("x", 5, truth="A"))
        rows, _ = match(restarted(store), Message("x", 6, "B", version="v2"))
    assert sorted(row.version for row in rows if row.kind == PAIR) == ["v1", "v2"]


def test_corrections_go_on_when_the_cap_has_dropped_every_truth_within_the_horizon_of_the_prediction():
    with Store(None) as store:
        truths = [Message("x", second, truth=label) for second, label in enumerate("AB" * 10 + "C", 100)]
        rows, _ = match(Join(store, 100), Message("x", 0, "A"), *truths)
    assert standing(rows) == ["C"]


def test_an_id_holds_a_bounded_number_of_entries(join):
    match(join, *(Message("x", 0, "A", version=f"v{n}") for n in range(MAX_ENTRIES_PER_ID + 5)))
    assert join.health().pending["prediction"] == MAX_ENTRIES_PER_ID
    assert join.health().expired["prediction"] == 5


def by_the_rules(messages):
    """The rows of messages that lie within one horizon, each in a partition of its own."""
    rows, predictions = [], {}
    for message in messages:
        if message.prediction is not None:
            predictions.setdefault((message.id, message.model, message.version), message)
    for prediction in predictions.values():
        rows.append(Row(EVENT, *prediction[1:-1])._replace(truth=None))
        truths = [each for each in messages if each.id == prediction.id and each.truth is not None]
        last = None
        for each in sorted(truths, key=lambda each: (each.second, repr(each.truth))):
            if last is None or last.truth != each.truth:
                rows += [last._replace(kind=CORRECTION, weight=-last.weight)] if last else []
                last = Row(PAIR, max(prediction.second, each.second), *prediction[2:-1])._replace(
                    truth=each.truth
                )
                rows.append(last)
    return rows


def waiting(messages):
    predicted = {(each.id, each.model, each.version) for each in messages if each.prediction is not None}
    labelled = {each.id for each in messages if each.truth is not None}
    return {
        "prediction": sum(id not in labelled for id, *_ in predicted),
        "truth": len(labelled - {id for id, *_ in predicted}),
    }


def result_of(message, before):
    def state(messages):
        own = [each for each in messages if each.id == message.id]
        truths = sorted((each.second, repr(each.truth)) for each in own if each.truth is not None)
        labels = [label for label, _ in groupby(label for _, label in truths)]
        return len({(each.model, each.version) for each in own if each.prediction is not None}), labels

    (had_predictions, had_labels), (predictions, labels) = state(before), state([*before, message])
    if predictions * bool(labels) > had_predictions * bool(had_labels):
        return "scored"
    if had_labels and labels != had_labels:
        return "corrected"
    if (predictions, labels) != (had_predictions, had_labels):
        return "pending"
    return "unlabelled" if message.prediction is None and message.truth is None else "duplicate"


def batches(seconds):
    labels = st.sampled_from([None, None, "A", "B", ("A", "B")])
    message = st.builds(
        Message,
        st.sampled_from(["x", "y", "猫"]),
        st.integers(0, seconds),
        labels,
        labels,
        st.sampled_from(["docs", "mail"]),
        st.sampled_from(["v1", "v2"]),
        st.integers(1, 3),
        st.sampled_from(["eu", "us"]),
        st.none(),
    )
    return st.lists(st.lists(message, max_size=12), max_size=12)


def restarted(store):
    store.save({}, now_ms=0)
    store.load()
    return Join(store, HORIZON_S)


@given(batches(HORIZON_S))
def test_the_join_agrees_with_the_rules(batches):
    read, rows = [], []
    with Store(None) as store:
        join = Join(store, HORIZON_S)
        for batch in batches:
            expected, start = Counter(), len(read)
            for message in batch[: MAX_TRUTHS_PER_ENTRY - start]:
                expected[result_of(message, read)] += 1
                read.append(message._replace(position=len(read) << OFFSET_BITS))
            new_rows, results = match(join, *read[start:])
            rows += new_rows
            assert net(rows) == net(by_the_rules(read))
            assert results == expected
            assert join.health().pending == waiting(read)
            join = restarted(store) if len(batch) % 2 else join
        expire(join, 2 * HORIZON_S + 1)
        assert join.health().expired == waiting(read)
        assert join.health().pending == {"prediction": 0, "truth": 0}


@given(batches(4 * HORIZON_S), st.randoms())
def test_the_order_in_which_partitions_are_read_changes_nothing(batches, random):
    """One partition has the predictions, each of them once, and the others have truths."""
    messages = [message for batch in batches for message in batch][:MAX_TRUTHS_PER_ENTRY]
    once = {(each.id, each.model, each.version): each._replace(truth=None) for each in messages}
    truths = [each._replace(prediction=None) for each in messages]
    partitions = [list(once.values()), truths[::3], truths[1::3], truths[2::3]]
    answers = []
    for _ in range(2):
        numbers = random.sample(range(4), 4)  # As the source gives them: in the order first read.
        unread = [
            [each._replace(position=number << OFFSET_BITS | offset) for offset, each in enumerate(partition)]
            for number, partition in zip(numbers, partitions, strict=True)
        ]
        turns = [partition for partition in unread for _ in partition]
        random.shuffle(turns)
        with Store(None) as store:
            join = Join(store, HORIZON_S)
            rows, _ = match(join, *[partition.pop(0) for partition in turns])
            answers.append((net(rows), join.health().pending))
    assert answers[0] == answers[1]


@given(batches(4 * HORIZON_S), st.booleans())
def test_batching_expiry_and_restarts_change_nothing_even_when_ids_are_used_again(batches, in_order):
    messages = [message for batch in batches for message in batch]
    if in_order:
        messages.sort(key=lambda message: message.second)
    with Store(None) as plain_store, Store(None) as store:
        plain, join = Join(plain_store, HORIZON_S), Join(store, HORIZON_S)
        for size in map(len, batches):
            batch, messages = messages[:size], messages[size:]
            expected = [match(plain, message) for message in batch]
            rows, results = match(join, *batch)
            assert Counter(rows) == Counter(row for rows, _ in expected for row in rows)
            assert results == sum((results for _, results in expected), Counter())
            expire(join, min((message.second for message in messages), default=0))
            join = restarted(store) if size % 2 else join
        for each in plain, join:
            expire(each, 10 * HORIZON_S)
        assert join.health() == plain.health()
