"""The fast ways to read and build a table give what pandas' own ways give."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from stepscope.model.columns import (
    DTYPES,
    among,
    coded_texts,
    first_present,
    has_role,
    ints,
    ints_at,
    named,
    picked,
    sorted_distinct,
)
from stepscope.model.joining import concatenate
from stepscope.model.vocabulary import Role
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


@pytest.mark.parametrize("rows", [np.array([1, -1, 0]), np.array([False, True, True])])
@pytest.mark.parametrize("dtype", ["Int8", "Int64"])
def test_some_rows_of_a_column_are_widened_to_64_bits(table, dtype, rows):
    found = ints_at(table.astype({"step": dtype}), "step", rows, 1000)

    assert found.dtype == np.int64
    assert found.tolist() == np.array([0, 1000, 1])[rows].tolist()


@pytest.mark.parametrize(("rows", "kinds"), [(50, 20), (20_000, 127), (20_000, 2000)])
@pytest.mark.parametrize("wanted", [slice(0), slice(5), slice(-3, None), slice(0, None, 2)])
def test_rows_are_found_by_value_in_tables_of_any_size(rows, kinds, wanted):
    names = [f"name {number}" for number in range(kinds)]
    positions = np.random.default_rng(0).integers(-1, kinds, rows)
    table = pd.DataFrame({"name": pd.Categorical.from_codes(positions, pd.Index(names, TEXT))})
    expected = table["name"].isin(names[wanted]).tolist()

    assert among(table, "name", names[wanted]).tolist() == expected
    assert named(table, set(names[wanted]).__contains__).tolist() == expected


@pytest.mark.parametrize("rows", [0, 1, 500, 20_000])
def test_rows_are_found_by_role_in_tables_of_any_size(rows):
    positions = np.random.default_rng(0).integers(-1, len(Role), 2 * rows)
    table = pd.DataFrame({"role": pd.Categorical.from_codes(positions, dtype=DTYPES["role"])})[::2]
    wanted = [Role.KERNEL, Role.OPERATOR, list(Role)[-1]]

    assert has_role(table, *wanted).tolist() == [one in wanted for one in table["role"]]


@pytest.mark.parametrize("size", [0, 30, 3000])
def test_texts_are_coded_and_sorted_as_pandas_does(size):
    texts = [f"{'zé😀ﬁA'[at % 5]}{at % 700}" for at in range(size)]
    with_nulls = [None if at % 7 == 0 else one for at, one in enumerate(texts)]

    found = coded_texts(np.arange(-1, size), with_nulls)
    code, distinct = sorted_distinct(texts)

    expected = pd.array([None, *with_nulls], TEXT).factorize()
    assert (found.codes.tolist(), found.categories.tolist()) == tuple(map(list, expected))
    assert (distinct.tolist(), distinct[code].tolist()) == (sorted(set(texts)), texts)
    assert found.categories.dtype == distinct.dtype == TEXT


def test_a_table_of_arrays_is_the_one_that_pandas_makes():
    columns = {
        "ints": np.arange(2, dtype=np.int32),
        "masked": pd.array([1, None], "Int64"),
        "text": pd.array(["a", None], TEXT),
        "kind": pd.Categorical(["x", "y"]),
    }

    assert_frame_equal(table_of(columns, pd.Index([4, 2])), pd.DataFrame(columns, [4, 2]))
    with pytest.raises(ValueError, match="length"):
        table_of(columns | {"short": np.arange(1)})


def test_joined_tables_have_the_first_ones_dtypes_and_gaps_where_a_column_lacks(table):
    later = {"start_ns": np.array([4, 5], np.int8), "name": pd.Series(["d", "c"])}

    joined = concatenate([dict(table.items()), later | {"parent": np.array([0, 1], np.int32)}])

    assert joined["start_ns"].dtype == np.int64
    assert joined["objects"].dtype == object
    assert joined["step"].fillna(7).tolist() == [0, 7, 1, 7, 7]
    assert joined["parent"].tolist() == [-1, -1, -1, 0, 1]
    assert joined["name"].tolist() == ["a", "b", "a", "d", "c"]
    assert joined["name"].cat.categories.tolist() == ["a", "b", "c", "d"]


def test_a_long_column_of_mostly_nulls_is_joined_and_can_be_written():
    values = pd.array(np.arange(600_000), "Int64")
    values[5:-2] = None
    first = {"start_ns": np.arange(len(values)), "bytes": values}

    joined = concatenate([first, {"start_ns": np.arange(1), "bytes": pd.array([7], "Int64")}])
    joined.loc[9, "bytes"] = 9

    assert joined["bytes"].dropna().tolist() == [0, 1, 2, 3, 4, 9, 599_998, 599_999, 7]


def test_texts_that_follow_an_empty_column_keep_their_order():
    empty = pd.Series(pd.Categorical([None, None], pd.Index([], dtype=TEXT)))
    texts = pd.Series(pd.Categorical(["a", "z"], pd.Index(["z", "a"], dtype=TEXT)))

    assert first_present(empty, texts).cat.categories.tolist() == ["z", "a"]


def test_the_first_text_that_is_present_counts():
    texts = (["z", None, None], ["a", "b", None])

    found = first_present(*(pd.Series(one, dtype=TEXT).astype("category") for one in texts))

    assert found.astype(TEXT).fillna("null").tolist() == ["z", "b", "null"]
