"""Without a join, only the ids of some misses are parsed."""

import json
from dataclasses import replace

import numpy as np
import pytest

from monitor.config.schema import Config
from monitor.core.batch import MAX_ID_LENGTH, Batch, UnreadId
from monitor.sources.decoder import Decoder
from monitor.sources.messages import Messages

NOW_MS = 1_800_000_000_000


def decoded(events, keys=None, **fields):
    config = Config.model_validate({"models": {"docs": {"labels": ["A", "B"]}}, "fields": fields})
    messages = Messages.of_lines("t", [json.dumps(each).encode() for each in events], np.arange(len(events)))
    decoder = Decoder(config, miss_ids=True)
    assert decoder.needs_keys == bool(keys)
    return decoder.decode(replace(messages, keys=keys), NOW_MS).batch


def ids_in(batch):
    return [None if each is None else str(each) for each in batch.id]


def event(truth, name=None):
    return {"truth": truth, "prediction": "A", **({} if name is None else {"id": name})}


def test_misses_have_their_ids_and_a_missing_or_odd_one_rejects_nothing():
    events = [event("A", "hit"), event("B", 7), event(None, "unlabelled"), event("B"), event("B", {"a": 1})]
    assert ids_in(decoded(events)) == [None, "7", None, "", ""]
    assert ids_in(decoded([event("B")], [b"key"], id="@key")) == ["key"]
    assert decoded([event("B", "x")], id=None).id is None


def test_of_a_flood_only_the_latest_of_each_second_are_parsed():
    ids = decoded([event("B", f"e{number}") for number in range(100)]).id
    assert [str(each) for each in ids if each] == [f"e{number}" for number in range(80, 100)]


def test_polls_with_and_without_ids_go_together():
    batch = Batch.concatenate([decoded([event("A")]), decoded([event("B", "x")])])
    assert ids_in(batch) == [None, "x"]


@pytest.mark.parametrize("inner", [{"id": "x" * 300, "age": float("nan")}, json.dumps({"id": "x" * 300})])
def test_an_id_is_found_as_any_other_field_is_and_is_cut(inner):
    assert ids_in(decoded([event("B") | {"meta": inner}], id="meta.id")) == ["x" * MAX_ID_LENGTH]


@pytest.mark.parametrize(("hits", "size", "kind"), [(9, 1_000, UnreadId), (1, 1_000, str), (99, 20_000, str)])
def test_messages_are_kept_for_their_ids_only_if_they_take_little_memory(hits, size, kind):
    batch = decoded([event("A")] * hits + [event("B", "x") | {"padding": " " * size}])
    assert (type(batch.id[-1]), ids_in(batch)[-1]) == (kind, "x")
