"""The fast ways to read and build a table give what pandas' own ways give."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from stepscope.model.columns import ints, picked
from stepscope.support.pandas_versions import TEXT, table_of, with_dtypes


@pytest.fixture
def table():
    columns = {
        "start_ns": [1, 2, 3],
        "step": pd.array([0, None, 1], "Int64"),
        "name": pd.Categorical(["a", "b", "a"]),
        "objects": pd.Series(["x", None, "z"], dtype=object),
    }
    return pd.DataFrame(columns).set_axis([5, 9, 6])


@pytest.mark.parametrize("columns", [["name", "start_ns", "step"], ["objects", "step"]])
@pytest.mark.parametrize("rows", [None, np.array([2, -3, 2]), np.array([True, False, True])])
def test_picking_gives_the_columns_and_rows_of_iloc(table, columns, rows):
    expected = table[columns] if rows is None else table[columns].iloc[rows]

    assert_frame_equal(picked(table, columns, rows), expected)


def test_casting_gives_what_astype_gives_and_leaves_the_table(table):
    dtypes, before = {"start_ns": "Int64", "step": "Int64", "name": TEXT}, table.copy()

    assert_frame_equal(with_dtypes(table, dtypes), table.astype(dtypes))
    assert_frame_equal(table, before)


def test_tables_with_the_same_labels_stay_apart():
    first, second = (table_of({"a": np.arange(2)}) for _ in range(2))

    first.columns.name = "changed"
    first["b"] = 0

    assert_frame_equal(second, pd.DataFrame({"a": np.arange(2)}))


@pytest.mark.parametrize("column", ["start_ns", "step"])
def test_a_columns_integers_have_a_number_for_null(table, column):
    assert ints(table, column, 7).tolist() == table[column].fillna(7).tolist()
