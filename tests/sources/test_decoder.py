import json
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.config.load import validate_config
from monitor.core.batch import CORRECT, INCORRECT
from monitor.sources.decoder import Decoder
from monitor.sources.messages import MAX_MESSAGE_BYTES, NO_TIME, Messages
from monitor.sources.raw_events import MAX_ITEMS
from monitor.sources.screening import MAX_DEPTH

NOW_MS = 1_800_000_000_000
GOOD = {"truth": "A", "prediction": "B"}


def decode(values, *, model=None, record_ms=NOW_MS - 7, keys=None, headers=None, **settings):
    source = {"kafka": {"brokers": "localhost:9092", "topics": "events"}}
    models = {"docs": {"labels": ["A", "B", "C"], **(model or {})}}
    decoder = Decoder(validate_config({"source": source, "models": models, **settings}, "the test"))
    values = [v if v is None or isinstance(v, bytes) else json.dumps(v).encode() for v in values]
    offsets = np.arange(len(values))
    messages = Messages(
        "events", values, 0 * offsets + 3, offsets, 0 * offsets + record_ms, keys, headers or {}
    )
    return decoder.decode(messages, NOW_MS)


def pairs(decoded):
    return list(zip(decoded.batch.truth.to_list(), decoded.batch.prediction.to_list(), strict=True))


def nested(depth):
    return b'{"prediction": "B", "truth": "A", "extra": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


def test_an_event_needs_only_truth_and_prediction():
    batch = decode([GOOD]).batch
    assert (batch.model.to_list(), batch.version.to_list()) == (["docs"], ["unversioned"])
    assert (batch.weight.tolist(), batch.time_ms.tolist()) == ([1], [NOW_MS - 7])


BAD = {
    "tombstone": [None],
    "invalid_json": [
        b"",
        b"{",
        b'{"truth": "A", "prediction": "B"} x',
        b'{"prediction": "\\ud800 B"}',
        b"NaN",
    ],
    "invalid_utf8": [b'{"prediction": "\xff"}', b'{"prediction": "B", "unused": "\xed\xa0\x80"}'],
    "wrong_type": [
        b"[1]",
        b"null",
        b'{"prediction": 1e999}',
        {"prediction": {"label": "B"}},
        {"prediction": ["B"]},
        {"prediction": "B", "truth": [["A"]]},
        {"prediction": "B", "version": {"major": 1}},
        {"prediction": "B", "model": ["docs"]},
    ],
    "missing_prediction": [{}, {"truth": "A", "predicted": "B"}],
    "bad_event_count": [
        {**GOOD, "event_count": count} for count in (-1, 1.5, 10**13, 10**30, "2", True, [1])
    ],
    "unknown_model": [{**GOOD, "model": "other"}],
    "too_deep": [nested(MAX_DEPTH + 1), b"[" * 100_000],
    "too_large": [{**GOOD, "padding": "x" * MAX_MESSAGE_BYTES}],
}


@pytest.mark.parametrize(
    ("reason", "bad"),
    [(reason, bad) for reason, values in BAD.items() for bad in values],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_message_is_rejected_alone_with_its_reason_and_place(reason, bad):
    decoded = decode([GOOD, bad, GOOD])
    assert pairs(decoded) == [("A", "B")] * 2
    (reject,) = decoded.rejects
    assert (reject.reason, reject.topic, reject.partition, reject.offset) == (reason, "events", 3, 1)


def test_nesting_up_to_the_limit_and_brackets_in_text_are_read():
    assert pairs(decode([nested(MAX_DEPTH), {**GOOD, "text": '\\"[{' * 1000}])) == [("A", "B")] * 2


def test_two_broken_messages_do_not_pass_as_one():
    assert len(decode([b'{"truth": "A",', b'"prediction": "B"}']).rejects) == 2


def test_a_mapping_that_matches_nothing_says_which_fields_there_are():
    (reject,) = decode([{"result": {"class": "B"}, "outputs": [{"score": 1}]}]).rejects
    assert "fields.prediction" in reject.detail
    assert "result.class, outputs[0].score" in reject.detail


def test_null_is_a_prediction_of_nothing_and_a_missing_truth_is_none():
    assert pairs(decode([{"truth": "A", "prediction": None}, {"prediction": "None"}])) == [
        ("A", None),
        (None, "None"),
    ]


def test_values_that_python_finds_equal_keep_their_spellings():
    decoded = decode([GOOD] * 999 + [{"prediction": value} for value in (1, True, 1.0, "1", 0, False)])
    assert decoded.batch.prediction.to_list()[999:] == ["1", "true", "1.0", "1", "0", "false"]


@pytest.mark.parametrize(
    ("fields", "body"),
    [
        ({"truth": "a.b", "prediction": "a.c"}, {"a": {"b": "A", "c": "B", "d": {}}}),
        ({"truth": "a[2]", "prediction": "a[0].b"}, {"a": [{"b": "B"}, {"other": [1]}, "A", 7]}),
        ({"truth": "[1]", "prediction": "[0].label"}, [{"label": "B"}, "A"]),
        ({"truth": '["a.b"]', "prediction": "猫"}, {"a.b": "A", "猫": "B"}),
        ({"truth": "a\\b", "prediction": 'say"so'}, {"a\\b": "A", 'say"so': "B"}),
    ],
)
def test_fields_are_found_by_path(fields, body):
    assert pairs(decode([body], fields=fields)) == [("A", "B")]


def test_a_null_or_short_container_holds_nothing():
    bodies = [{"prediction": "B", "feedback": feedback} for feedback in (None, [], [None], [{}])]
    assert pairs(decode(bodies, fields={"truth": "feedback[0].label"})) == [(None, "B")] * 4


def test_fields_may_be_in_the_key_or_a_header():
    decoded = decode(
        [GOOD, GOOD],
        keys=[b"\xff1", b"\xfe1"],
        headers={"tag": [b"v2", None]},
        fields={"id": "@key", "version": "@header.tag"},
        join={},
    )
    assert len(set(decoded.batch.id.tolist())) == 2
    assert decoded.batch.version.to_list() == ["v2", "unversioned"]


def test_only_leaves_other_messages_out_without_rejecting_them():
    decoded = decode([{**GOOD, "op": "c"}, {"op": "d"}, GOOD, None], fields={"only": {"op": ["c", "u"]}})
    assert (len(decoded.batch), decoded.filtered, len(decoded.rejects)) == (1, 2, 1)


def test_each_model_reads_predictions_by_its_own_rule():
    models = {
        "plain": {"labels": ["A", "B"]},
        "scored": {"labels": ["A", "B"], "decision": "argmax"},
        "tags": {"labels": ["A", "B"], "multi_label": True},
    }
    given = [("scored", [0.1, 0.9]), ("plain", "A"), ("tags", ["B", "A"]), ("scored", "A"), ("scored", None)]
    bodies = [{"model": model, "prediction": prediction} for model, prediction in given]
    decoded = decode([*bodies, {"model": "scored"}, {"prediction": "A"}], models=models)
    assert decoded.batch.prediction.to_list() == ["B", "A", ("B", "A"), None]
    assert [reject.reason for reject in decoded.rejects] == [
        "bad_scores",
        "missing_prediction",
        "unknown_model",
    ]


def test_an_event_without_its_segment_is_in_the_reserved_one():
    decoded = decode([{**GOOD, "user": {"tier": 2}}, GOOD], model={"segments": ["user.tier"]})
    assert decoded.batch.segments["user.tier"].to_list() == ["2", "__none__"]


def test_under_join_either_half_is_enough_but_an_id_is_needed():
    bodies = [{"id": 7, "truth": "A", "model": "?"}, {"id": 7.0, "prediction": "B"}, GOOD, {"id": "8"}]
    decoded = decode(bodies, join={})
    assert (pairs(decoded), decoded.batch.id.tolist()) == ([("A", None), (None, "B")], ["7", "7"])
    assert [reject.reason for reject in decoded.rejects] == ["missing_id", "missing_prediction"]


def test_a_record_without_a_time_is_counted_at_arrival():
    decoded = decode([GOOD], record_ms=NO_TIME)
    assert (decoded.batch.time_ms.tolist(), decoded.replaced_times) == ([NOW_MS], {"unreadable": 1})


def test_the_time_field_wins_over_the_record_time():
    decoded = decode([{**GOOD, "at": "1970-01-01T00:00:05Z"}, GOOD], fields={"time": "at"})
    assert (decoded.batch.time_ms.tolist(), decoded.replaced_times) == ([5000, NOW_MS], {"unreadable": 1})


scalars = st.sampled_from([None, True, False, 0, 1, 1.0, 0.5, -1, "", " ", "A", "docs", "other"])
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("k"), inner)
)
bodies = st.dictionaries(
    st.sampled_from(["truth", "prediction", "model", "version", "event_count", "id", "at", "tier"]), values
)


@given(
    st.lists(bodies | values | st.binary(max_size=8), max_size=12),
    st.sampled_from([{}, {"decision": "argmax"}, {"multi_label": True}, {"segments": ["tier"]}]),
    st.sampled_from(
        [
            {},
            {"join": {}},
            {"fields": {"time": "at", "only": {"tier": "A"}}},
            {"fields": {"correct": "at", "missing": -1}},
        ]
    ),
)
def test_every_message_has_one_fate_whatever_its_neighbours(messages, model, settings):
    def fates(some):
        decoded = decode(some, model=model, **settings)
        assert len(decoded.batch) + len(decoded.rejects) + decoded.filtered == len(some)
        batch = decoded.batch
        rows = zip(pairs(decoded), batch.version.to_list(), batch.weight, batch.time_ms, strict=True)
        return list(rows), [reject.reason for reject in decoded.rejects]

    alone = [fates([message]) for message in messages]
    with patch.multiple("monitor.sources.parsing", _CHUNK=3):
        together = fates(messages)
    assert (
        together == fates(messages) == tuple([each for one in alone for each in one[part]] for part in (0, 1))
    )


def test_each_item_is_an_event_and_takes_from_its_message_what_it_lacks():
    items = [{"prediction": "A"}, {"prediction": "B", "truth": "B", "version": "v2"}, {"other": 1}]
    bodies = [{"truth": "C", "version": "v1", "results": items}, b"{", {"results": []}, GOOD]
    decoded = decode(bodies, fields={"each": "results"})
    assert pairs(decoded) == [("C", "A"), ("B", "B"), ("A", "B")]
    assert decoded.batch.version.to_list() == ["v1", "v2", "unversioned"]
    assert (decoded.batch.position.tolist(), decoded.filtered) == ([0, 0, 3], 1)
    assert [(each.offset, each.detail[:7]) for each in decoded.rejects] == [(0, "item 3:"), (1, "Input d")]


@pytest.mark.parametrize(
    ("fields", "body"),
    [
        ({"each": "$"}, [GOOD, GOOD]),
        ({"each": "p", "prediction": "p", "truth": "t"}, {"p": ["B", "B"], "t": ["A", "A"]}),
        ({"each": "p", "prediction": "$"}, {"p": ["B", "B"], "truth": "A"}),
        ({"each": "a.b"}, {"a": json.dumps({"b": [GOOD, GOOD]})}),
    ],
)
def test_a_list_of_events_may_have_any_shape(fields, body):
    assert pairs(decode([body], fields=fields)) == [("A", "B")] * 2


def test_a_list_of_events_has_a_limit():
    fields = {"each": "p", "prediction": "p"}
    decoded = decode([{"p": [1] * (MAX_ITEMS + 1)}, {"p": [1] * MAX_ITEMS}], fields=fields)
    assert ([each.reason for each in decoded.rejects], len(decoded.batch)) == (["too_large"], MAX_ITEMS)


def test_nan_is_null_but_stays_text_inside_quotes():
    bodies = [{"truth": float("nan"), "prediction": "NaN"}, {**GOOD, "age": -float("inf")}]
    assert pairs(decode(bodies)) == [(None, "NaN"), ("A", "B")]


@pytest.mark.parametrize("model", [{}, {"multi_label": True}, {"decision": "argmax"}])
def test_a_very_long_value_is_cut_and_still_equals_only_itself(model):
    texts = ["x" * 100_000 + end for end in "112"]
    values = [{text: 1} for text in texts] if "decision" in model else texts
    cut = decode([{"prediction": value} for value in values], model=model).batch.prediction.to_list()
    assert cut[0] == cut[1] != cut[2]
    assert max(map(len, map(str, cut))) < 1_100


def test_a_long_set_of_labels_and_a_padded_label_lose_nothing():
    assert pairs(decode([{"prediction": "A|" * 999 + "B"}], model={"multi_label": True}))[0][1][-1] == "B"
    assert pairs(decode([{"prediction": " " * 2_000 + "B"}])) == [(None, "B")]


def test_a_confidence_is_a_probability_or_nothing():
    bodies = [GOOD, *({**GOOD, "score": score} for score in (0.9, "0.5", 1.5, "high", [], None))]
    bodies += [{**GOOD, "score": each} for each in ([0.2, 0.8], {"A": 0.8}, [{"label": "A", "score": 0.8}])]
    confidence = decode(bodies, fields={"confidence": "score"}).batch.confidence
    assert np.array_equal(confidence, [np.nan, 0.9, 0.5, *[np.nan] * 4, 0.8, 0.8, 0.8], equal_nan=True)
    assert decode(bodies).batch.confidence is None


def test_feedback_stands_in_for_a_truth_that_is_not_there():
    bodies = [{"prediction": "B", "up": up} for up in (True, "down", None, "maybe")]
    decoded = decode([*bodies, {**GOOD, "up": True}], fields={"correct": "up"})
    assert decoded.batch.truth.to_list() == [CORRECT, INCORRECT, None, "A"]
    assert [each.offset for each in decoded.rejects] == [3]
    assert len(decode(bodies[:1], fields={"correct": "up"}, model={"multi_label": True}).rejects) == 1
