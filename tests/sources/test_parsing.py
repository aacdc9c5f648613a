import json
from math import inf, nan

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.sources.parsing import BodyParser, parse_json
from monitor.sources.screening import MAX_DEPTH
from monitor.sources.values import MISSING
from tests.sources.test_decoder import GOOD, decode, nested


def test_the_limit_on_nesting_holds_wherever_a_message_lies_in_its_poll():
    for padding in range(64):
        values = [{**GOOD, "padding": "[" * padding}, nested(MAX_DEPTH + 1), nested(MAX_DEPTH)]
        assert [(each.offset, each.reason) for each in decode(values).rejects] == [(1, "too_deep")]
    late = decode([GOOD] * 2500 + [nested(MAX_DEPTH + 1), None, b"\xff"]).rejects
    assert [(each.offset, each.reason) for each in late] == [
        (2500, "too_deep"),
        (2501, "tombstone"),
        (2502, "invalid_utf8"),
    ]


@pytest.mark.parametrize(
    "pieces",
    [
        [b'{"a": 1} {"a": 2}', b'{"a":', b'{"b": 3}}'],
        [b'{"a": 1} {"a": 2}', b'{"b": {}', b', "a": 3}'],
        [b'{"a": 1} {"a": 2}', b'{"b": [{}', b"{}]}"],
        [b'{"a": 1} {"a": 2}', b'{"b": "}', b'{"}'],
        [b'{"a": 1} {"a": 2}', b" "],
        [b'{"a": 1}{"a": 2}'],
    ],
)
def test_broken_bodies_do_not_pass_even_if_together_they_make_as_many_values(pieces):
    columns, faults = BodyParser([("a",)]).parse([b'{"a": 0}', *pieces])
    assert list(faults) == list(range(1, len(pieces) + 1))
    assert columns["a",].to_list() == [0] + [MISSING] * len(pieces)


def test_a_deep_body_is_found_across_the_pieces_that_are_scanned():
    before = [{**GOOD, "padding": "x" * 2**18}, {**GOOD, "padding": "x" * (2**18 - 350)}]
    assert [each.offset for each in decode([*before, nested(MAX_DEPTH + 1)]).rejects] == [2]


LEAVES = st.sampled_from([nan, inf, -inf, -1, 1e-9, "NaN", 'say "NaN', "\\", "-Infinity", "N", None])


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text('NaI"'), inner)))
def test_nan_and_infinity_are_null_wherever_they_are_not_text(value):
    text = json.dumps(value)
    assert parse_json(text.encode()) == json.loads(text, parse_constant=lambda _: None)
