"""What makes pandas 2 give the tables that pandas 3 gives, and ways around pandas' fixed costs.

pandas' options belong to the program that embeds the library, so none is set here.
"""

import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from functools import lru_cache
from importlib import import_module
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa

_VERSION = tuple(int(part) for part in pd.__version__.split(".")[:2])
_string_dtype: Any = pd.StringDtype

# The dtype of text, whose null is NaN. pandas 3 calls it "str". To pandas 2 that name means
# Python objects, and turns a null into the text "None" or "nan".
TEXT: Any = (
    _string_dtype("pyarrow", np.nan) if _VERSION >= (2, 3) else _string_dtype("pyarrow_numpy")
)

# pandas 3 builds a Series for each `table[column]`, where pandas 2 keeps one. This is private to
# pandas, so it is used only if it is there.
_column_at: Any = getattr(pd.DataFrame, "_get_column_array", None) if _VERSION >= (3,) else None
_unchecked_dtype: Any = getattr(pd.CategoricalDtype, "_from_fastpath", pd.CategoricalDtype)
_from_blocks: Any = (
    import_module("pandas.api.internals").create_dataframe_from_blocks if _VERSION >= (3,) else None
)
_FEW_TEXTS = 256
_KEPT_AS_THEY_ARE = (
    pd.Categorical,
    pd.arrays.IntegerArray,
    pd.arrays.FloatingArray,
    pd.arrays.BooleanArray,
    pd.arrays.ArrowStringArray,
)


def array_of(table: pd.DataFrame, column: Hashable) -> Any:
    """Return `table[column].values`, the column's NumPy or pandas array, only to be read."""
    if _column_at is None or not isinstance(at := table.columns.get_loc(column), int):
        return table[column].values
    if isinstance(array := _column_at(table, at), np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array


def arrays_of(table: pd.DataFrame) -> dict[Hashable, Any]:
    """Return each column's array, only to be read. It is NumPy's if the dtype is."""
    if _column_at is None:
        return {name: unwrapped(values) for name, values in table.items()}
    return {name: unwrapped(array_of(table, name)) for name in table.columns.tolist()}


def unmasked(values: pd.arrays.IntegerArray) -> Any:
    """Return the numbers without the copy that the public accessors make. A null's is arbitrary."""
    return values._data  # type: ignore[attr-defined]  # noqa: SLF001


def nulls_of(values: pd.arrays.IntegerArray) -> Any:
    """Return `values.isna()` without its copy, only to be read."""
    return values._mask  # type: ignore[attr-defined]  # noqa: SLF001


def unwrapped(values: Any) -> Any:
    """Return the array that holds a Series' or an array's values. It is NumPy's if the dtype is."""
    if isinstance(values.dtype, np.dtype):
        return np.asarray(values)
    return values.array if isinstance(values, pd.Series | pd.Index) else values


def text_array(texts: Any) -> Any:
    """Return `pd.array(texts, TEXT)` for a list of text and None, or Arrow's large strings."""
    is_arrow = isinstance(texts, pa.Array | pa.ChunkedArray)
    return TEXT.__from_arrow__(texts if is_arrow else pa.array(texts, pa.large_string()))


def equals_text(texts: Any, text: str) -> Any:
    """Return `texts == text` as a mask. Arrow takes longer to compare a few texts than Python."""
    if len(texts) > _FEW_TEXTS:
        return np.asarray(texts == text)
    return np.asarray(texts, object) == text


def dtype_of_distinct(values: pd.Index) -> pd.CategoricalDtype:
    """Return `pd.CategoricalDtype(values)`, without checking them for repeats and nulls."""
    dtype: pd.CategoricalDtype = _unchecked_dtype(values, ordered=False)
    return dtype


def table_of(columns: Mapping[Any, Any], index: pd.Index | None = None) -> pd.DataFrame:
    """Return `pd.DataFrame(columns, index, copy=False)`. Arrays are much faster than Series."""
    arrays, labels = list(columns.values()), _labels(tuple(columns)).view()
    if _from_blocks and arrays and all(map(_is_kept_as_it_is, arrays)):
        rows = pd.RangeIndex(len(arrays[0])) if index is None else index.view()
        if all(len(one) == len(rows) for one in arrays):
            blocks = [one[None] if isinstance(one, np.ndarray) else one for one in arrays]
            places = np.arange(len(blocks))[:, None]
            return cast(pd.DataFrame, _from_blocks(zip(blocks, places, strict=True), rows, labels))
    table = pd.DataFrame(dict(enumerate(arrays)), index, copy=False)
    table.columns = labels
    return table


def table_of_objects(
    values: Any, names: Iterable[str], index: pd.Index | None = None
) -> pd.DataFrame:
    """Return a table of this matrix of objects, of which pandas would make text where it can."""
    return pd.DataFrame(values, index, _labels(tuple(names)).view(), object, copy=False)


def with_arrays(table: pd.DataFrame, **arrays: Any) -> pd.DataFrame:
    """Return `table.assign(**arrays)` without copying an array. Use `table` no further."""
    if _column_at is not None and table.columns.is_unique:
        own = {name: _column_at(table, at) for at, name in enumerate(table.columns.tolist())}
        if all(map(_is_kept_as_it_is, own.values())):
            return table_of(own | arrays, table.index)
    return table.assign(**arrays)


def _is_kept_as_it_is(values: Any) -> bool:
    if type(values) is np.ndarray:
        return values.ndim == 1 and values.dtype.kind in "iufb"
    return isinstance(values, _KEPT_AS_THEY_ARE)


@lru_cache(1024)
def _labels(names: tuple[Hashable, ...]) -> Any:
    return pd.Index(names, tupleize_cols=False)


def with_dtypes(table: pd.DataFrame, dtypes: Mapping[str, Any]) -> pd.DataFrame:
    """Return `table.astype(dtypes)`, which itself takes apart and rebuilds every column."""
    if _VERSION < (3,):  # without copy-on-write, the result must share no column
        return table.astype(dtypes)
    changed = table.copy(deep=False)
    for column, dtype in dtypes.items():
        if array_of(table, column).dtype != pd.api.types.pandas_dtype(dtype):
            changed[column] = table[column].astype(dtype)
    return changed


def with_text_inferred(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with `TEXT` for each column of objects that are all text or null."""
    if _VERSION >= (3,):
        return table
    texts = [
        name
        for name, values in table.items()
        if values.dtype == object and pd.api.types.infer_dtype(values) == "string"
    ]
    return table.astype(dict.fromkeys(texts, TEXT)) if texts else table


def concatenated(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Return the tables' rows, numbered anew. Use it where a column's dtype may differ among them.

    In choosing the common dtype, pandas 2 would leave out the parts that are empty or all null.
    """
    tables = list(tables)
    if _VERSION < (3,) and (common := _common_dtypes(tables)):
        tables = [one.astype({key: common[key] for key in one if key in common}) for one in tables]
    return pd.concat(tables, ignore_index=True)


def _common_dtypes(tables: list[pd.DataFrame]) -> dict[Hashable, Any]:
    """Return the common dtype of each column that has more than one."""
    found: defaultdict[Hashable, set[Any]] = defaultdict(set)
    for table in tables:
        for name, dtype in table.dtypes.items():
            found[name].add(dtype)
    return {
        name: pd.concat([pd.Series(dtype=dtype) for dtype in dtypes]).dtype
        for name, dtypes in found.items()
        if len(dtypes) > 1
    }


def lent(table: pd.DataFrame) -> pd.DataFrame:
    """Return a copy for our caller's caller, who may change it and leave `table` as it is.

    Without copy-on-write that takes a full copy. The core is spared it: it asks for a trace's
    events hundreds of times, and changes no values in place.
    """
    if _VERSION >= (3,) or pd.get_option("mode.copy_on_write") is True:
        return table.copy(deep=False)
    caller = sys._getframe(2).f_globals.get("__name__")  # noqa: SLF001
    return table.copy(deep=not str(caller).startswith("stepscope."))
