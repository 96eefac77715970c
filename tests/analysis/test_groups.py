"""Groups of rows by integer keys, against plain Python."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from stepscope.analysis.groups import (
    group_highest,
    group_totals,
    grouped,
    last_highest,
    positions_in,
)
from stepscope.model.columns import has_number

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


@given(st.lists(NUMBERS, max_size=6), st.lists(NUMBERS | st.none(), max_size=6))
def test_rows_with_a_wanted_number_are_found_and_a_null_has_none(wanted, values):
    table = pd.DataFrame({"step": pd.array(values, "Int64")})

    found = has_number(table, "step", np.array(wanted, np.int64))

    assert found.tolist() == [one in wanted for one in values]


def test_many_rows_of_few_groups_are_numbered_as_they_first_appear():
    random = np.random.default_rng(0)
    # New keys keep coming until the last row.
    first_key = (random.random(200_000) * np.arange(200_000) / 300).astype(np.int64) - 5
    keys = list(zip(first_key.tolist(), random.integers(0, 3, 200_000).tolist(), strict=True))
    first_row = {key: row for row, key in reversed(list(enumerate(keys)))}
    number = {key: at for at, key in enumerate(dict.fromkeys(keys))}

    group, first = grouped(*np.array(keys).T)

    assert group.tolist() == [number[key] for key in keys]
    assert first.tolist() == [first_row[key] for key in number]
