from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.core.columns import last_of_each
from monitor.core.grouping import Groups, sum_by


@given(
    st.data(),
    st.sampled_from([1, 3, 2**9, 2**10, 2**20, 2**40]),
    st.sampled_from([(1, 1), (-3, 3), (0, 2**55)]),
)
def test_sums_are_exact_however_wide_the_keys_and_weights(data, width, weights):
    key = st.sampled_from([-1, 0, width // 2, width])
    rows = data.draw(st.lists(st.tuples(key, key, key, st.integers(*weights)), max_size=60))
    expected = Counter()
    for *columns, weight in rows:
        expected[tuple(columns)] += weight
    *columns, weight = np.array(rows, np.int64).reshape(-1, 4).T
    distinct, sums = sum_by(columns, weight)
    assert list(zip(zip(*distinct, strict=True), sums, strict=True)) == sorted(expected.items())


@pytest.mark.parametrize(
    "span", [1, 5, 2**28, 2**62], ids=["one group", "packed", "packed alone", "too wide"]
)
@pytest.mark.parametrize("rows", [0, 1, 300])
def test_groups_are_those_of_a_stable_sort(rows, span):
    random = np.random.default_rng(rows)
    a, b = (random.choice(random.integers(-span // 2, span // 2 + span % 2, 6), rows) for _ in "ab")
    values = random.integers(0, 9, rows)
    groups = Groups(a, b)
    keys = list(zip(a.tolist(), b.tolist(), strict=True))
    distinct = sorted(set(keys))
    assert groups.order.tolist() == sorted(range(rows), key=keys.__getitem__)
    assert [keys[row] for row in groups.first_rows] == distinct
    assert [distinct[number] for number in groups.of_rows()] == keys
    members = [values[groups.of_rows() == number] for number in range(len(groups))]
    assert groups.sum(values).tolist() == list(map(sum, members))
    assert groups.max(values).tolist() == list(map(max, members))


@given(st.lists(st.sampled_from([0, 1, 5, 300])), st.integers(1, 4))
def test_the_last_rows_of_each_code_keep_their_order(codes, most):
    expected = [row for row, code in enumerate(codes) if codes[row:].count(code) <= most]
    assert last_of_each(np.array(codes, np.int64), most).tolist() == expected
