import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from monitor.sources.bodies import Bodies, take

VALUES = st.none() | st.binary(max_size=5) | st.just(b"x" * 10_001)


@given(st.lists(VALUES, min_size=1, max_size=6), st.data())
def test_bodies_read_as_the_list_that_they_were_made_of(values, data):
    bodies = Bodies.of(values)
    assert list(bodies) == [bodies[row] for row in range(len(values))] == values
    assert list(bodies[1:3]) == values[1:3]
    rows = np.array(data.draw(st.lists(st.integers(0, len(values) - 1))), np.int64)
    for chosen in (rows, np.unique(rows)):
        assert take(bodies, chosen) == take(values, chosen) == [values[row] for row in chosen]


@given(st.lists(st.tuples(st.integers(1, 70), VALUES), min_size=1, max_size=6))
def test_in_place_blanks_all_that_lies_between_bodies_and_nothing_else(records):
    gaps, values = zip(*records, strict=True)
    sizes = np.array([-1 if value is None else len(value) for value in values])
    text = bytearray().join(b"?" * gap + (value or b"") for gap, value in records) + b"?"
    Bodies.in_place(np.frombuffer(text, np.uint8), np.cumsum(gaps + sizes.clip(0)) - sizes.clip(0), sizes)
    between = b"".join(b"\n" * gap + (value or b"") for gap, value in records[1:])
    assert text == b"?" * gaps[0] + (values[0] or b"") + between + b"?"
