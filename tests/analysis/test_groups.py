"""Groups of rows by integer keys, against plain Python."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stepscope.analysis.groups import (
    group_highest,
    group_totals,
    grouped,
    is_among,
    last_highest,
    positions_in,
)

NUMBERS = st.sampled_from([-(2**63), -1, 0, 1, 2, 3, 2**63 - 1])
ROWS = st.lists(st.tuples(NUMBERS, NUMBERS, st.integers(-9, 9)), max_size=12)


def columns_of(rows):
    return np.array(rows, np.int64).reshape(-1, 3).T


@given(ROWS)
def test_groups_are_numbered_as_they_first_appear(rows):
    first_key, second_key, values = columns_of(rows)
    keys = [row[:2] for row in rows]
    distinct = list(dict.fromkeys(keys))
    members = [[row[2] for row in rows if row[:2] == key] for key in distinct]

    group, first = grouped(first_key, second_key)

    assert group.tolist() == [distinct.index(key) for key in keys]
    assert first.tolist() == [keys.index(key) for key in distinct]
    assert group_highest(values, group, first).tolist() == list(map(max, members))
    totals = [sum(members[distinct.index(key)]) for key in keys]
    assert group_totals(values, first_key, second_key).tolist() == totals


@given(ROWS.filter(bool))
def test_the_last_of_the_highest_rows_wins(rows):
    assert last_highest(*columns_of(rows)) == max(range(len(rows)), key=lambda at: (rows[at], at))


@given(st.lists(NUMBERS, max_size=6), st.lists(NUMBERS, max_size=6))
def test_a_value_is_found_at_its_first_position(known, values):
    arrays = np.array(known, np.int64), np.array(values, np.int64)

    assert positions_in(*arrays).tolist() == [
        known.index(one) if one in known else -1 for one in values
    ]
    assert is_among(*reversed(arrays)).tolist() == [one in known for one in values]
