import gc
import json
from weakref import WeakSet

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.sources.parsing import BodyParser

PATHS = [("truth",), ("outputs", 0, "label"), ("score",)]
LABELS = ["A", 1, True, ["A", "B"], [0, 1], None]
VALUES = st.sampled_from([*LABELS, "B", "new", "", 0, 1.0, False, [True], [1.0], [], [["A"]], {"A": 1}])


@pytest.fixture(autouse=True, scope="module")
def _learning_at_every_poll():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("monitor.sources.parsing._ROWS_A_PROJECTION", 1)
        yield


def body(truth, label, **others):
    return json.dumps({"truth": truth, "outputs": [{"label": label}], **others}).encode()


BODIES = st.one_of(
    st.sampled_from([None, b"", b"[]", b'{"truth": "new", ', b'{"truth": "\\u0041", "outputs": 1}']),
    st.builds(body, VALUES, VALUES),
    st.builds(body, VALUES, VALUES, score=VALUES),
)


def parsed(parser, bodies):
    columns, faults = parser.parse(bodies)
    return {path: repr(column.to_list()) for path, column in columns.items()}, faults


def new_parser():
    return BodyParser(PATHS, unique=[("score",)])


@given(
    st.sampled_from(LABELS),
    st.sampled_from([{}, {"score": 0.5}]),
    st.lists(st.lists(BODIES, max_size=6), max_size=3),
)
def test_a_parser_that_has_learned_the_usual_values_reads_anything_as_a_new_one_does(label, score, polls):
    settled, usual = new_parser(), [body(label, "B", **score)] * 3
    for _ in range(3):
        settled.parse(usual)
    assert settled._usual.typed == set(PATHS) - {tuple(score)}
    for odd in polls:
        assert parsed(settled, usual + odd) == parsed(new_parser(), usual + odd)


def test_one_odd_value_is_forgotten_in_time(monkeypatch):
    monkeypatch.setattr("monitor.sources.vocabulary._REMEMBERED_POLLS", 4)
    parser, is_typed = new_parser(), []
    for label in [0.5, *"AAAA"]:
        parser.parse([body(label, "B")])
        is_typed.append(("truth",) in parser._usual.typed)
    assert is_typed == [False, False, False, False, True]


def test_the_types_of_an_old_vocabulary_are_freed_even_if_garbage_is_rarely_collected():
    parser, classes = new_parser(), WeakSet()
    gc.disable()
    try:
        for number in range(20):
            parser.parse([body(f"word {number // 2}", "B")])
            classes.add(parser._usual.type)
        assert len(classes) == 2  # The general one, and the latest.
    finally:
        gc.enable()
