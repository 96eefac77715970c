"""Helpers that sort, type and finish the tables, so that they all look alike."""

from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stepscope.model.columns import picked
from stepscope.model.trace import Trace
from stepscope.support.pandas_versions import TEXT, array_of, table_of, text_array, with_dtypes


def largest_first(*columns: str) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """Return a `combine` that sorts by these columns, descending. Absent columns are ignored."""

    def combine(table: pd.DataFrame) -> pd.DataFrame:
        by = [column for column in columns if column in table]
        return table.sort_values(by, ascending=False, kind="stable") if by else table

    return combine


def finished(table: pd.DataFrame, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Return the columns with rows numbered from 0, and plain text in place of categories."""
    table = table if columns is None else picked(table, columns)
    table = table.reset_index(drop=True)
    for column, dtype in table.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            table[column] = plain_text(array_of(table, column))
    return table


def table_from(rows: Sequence[Sequence[Any]], dtypes: Mapping[str, Any]) -> pd.DataFrame:
    """Return a table of these rows. Giving each column its dtype at once is cheaper than a cast."""
    return table_of(
        {
            name: array_from([row[at] for row in rows], dtype)
            for at, (name, dtype) in enumerate(dtypes.items())
        }
    )


def array_from(values: list[Any], dtype: Any) -> Any:
    """Return the array that a column of this dtype holds. pandas is slow to find None's places."""
    named = dtype if isinstance(dtype, str) else None
    if named == "Int64" and {int, NoneType}.issuperset(map(type, values)):
        numbers = np.array([one or 0 for one in values], np.int64)
        return pd.arrays.IntegerArray(numbers, np.array([one is None for one in values], bool))
    if dtype is TEXT and {str, NoneType}.issuperset(map(type, values)):
        return text_array(values)
    is_numpys = named in ("int64", "float64", "bool")
    return np.array(values, dtype) if is_numpys else pd.array(values, dtype)


def plain_text(values: pd.Categorical) -> Any:
    """Return `values.astype(TEXT)`, without pandas' way through Python objects."""
    texts, own = pd.array(values.categories.array, TEXT, copy=False), values.codes
    return text_array(texts.__arrow_array__().take(pa.array(own, mask=own < 0)))


def with_device_times(table: pd.DataFrame, columns: list[str], trace: Trace) -> pd.DataFrame:
    """Return the table with these columns as nullable integers, null if there is no device."""
    table = table if trace.devices else table.assign(**dict.fromkeys(columns))
    return with_dtypes(table, dict.fromkeys(columns, "Int64"))


def percentile(groups: "pd.api.typing.SeriesGroupBy[Any, Any]", share: float) -> "pd.Series[int]":
    """Return each group's quantile `share`, interpolated linearly and rounded to an integer."""
    return groups.quantile(share).round().astype("Int64")
