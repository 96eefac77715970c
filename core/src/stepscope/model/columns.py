"""The event table: its columns, fast access to them as arrays, and taking and joining rows.

| Column | Holds |
|---|---|
| start_ns, end_ns | int64 nanoseconds from the trace's base time |
| name, category | categorical text from the file |
| line, device | the line's id; the device's number, null on the host |
| role, type, family, precision | the classification, null where nothing is known |
| parent, launch | the row of the enclosing event and of the launching call, or NO_LINK |
| step | the step's number, null outside every step |
| level | depth on a derived timeline, 0 for recorded events |
| record | the event's place in the arg store, or NO_LINK |

Each event field adds a column: nullable integers, or categorical text. So does a reader whose
format tells more; docs/reference/xplane.md lists those.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import Enum
from itertools import groupby
from typing import Any, cast

import numpy as np
import pandas as pd

from stepscope.model.vocabulary import EventType, Family, Precision, Role
from stepscope.spans.nesting import follow, nearest
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.pandas_versions import TEXT, array_of, table_of

CLASSIFICATION: dict[str, type[Enum]] = {
    "role": Role,
    "type": EventType,
    "family": Family,
    "precision": Precision,
}
DTYPES = {
    column: pd.CategoricalDtype([member.value for member in vocabulary])
    for column, vocabulary in CLASSIFICATION.items()
}
_VALUES = {column: dtype.categories.astype(object) for column, dtype in DTYPES.items()}
# Every trace shares the categories of `DTYPES`, so these are found by their identity.
_SHARED = {id(dtype.categories): dtype for dtype in DTYPES.values()}
_LISTS = {key: dtype.categories.tolist() for key, dtype in _SHARED.items()}
LINKS = ("parent", "launch", "flow")
_FEW_CATEGORIES, _FEW_RUNS = 200, 12

Columns = dict[Hashable, "pd.Series"]
_Dtype = np.dtype | pd.api.extensions.ExtensionDtype


def spans_of(table: pd.DataFrame) -> Spans:
    return Spans(ints(table, "start_ns"), ints(table, "end_ns"))


def ints(table: pd.DataFrame, column: str, null: int = NO_LINK) -> Ints:
    """Return an integer column as an array, with `null` for missing values."""
    values = array_of(table, column)
    if isinstance(values, np.ndarray) and values.dtype.kind == "i":
        return values.astype(np.int64, copy=False)
    if isinstance(values, pd.Categorical):
        by_code: Ints = np.r_[values.categories.to_numpy(np.int64), null]
        return cast(Ints, by_code[values.codes])
    if isinstance(values, pd.arrays.IntegerArray):
        return cast(Ints, values.to_numpy(np.int64, copy=True, na_value=null))
    return table[column].to_numpy(np.int64, na_value=null)


def codes(table: pd.DataFrame, column: str) -> Ints:
    """Return a categorical column's codes, which are -1 for null."""
    return _array(table, column).codes


def _array(table: pd.DataFrame, column: str) -> "pd.Categorical":
    return cast("pd.Categorical", array_of(table, column))


def among(table: pd.DataFrame, column: str, values: Iterable[object]) -> Mask:
    """Return which rows of a categorical column hold one of the values."""
    array, wanted = _array(table, column), set(values)
    known = array.categories
    own: Ints = array.codes
    if len(known) > _FEW_CATEGORIES:
        chosen = np.flatnonzero(known.isin(wanted)).tolist()
    else:
        listed = _LISTS.get(id(known)) or known.tolist()
        chosen = [code for code, value in enumerate(listed) if value in wanted]
    if len(chosen) > _FEW_CATEGORIES or len(runs := _runs(chosen)) > _FEW_RUNS:
        by_code = np.zeros(len(known) + 1, bool)
        by_code[chosen] = True
        return by_code[own]
    # Comparing small integers is many times faster than indexing by them.
    found = np.zeros(len(own), bool)
    for first, last in runs:
        found |= own == first if first == last else (own >= first) & (own <= last)
    return found


def _runs(rising: list[int]) -> list[tuple[int, int]]:
    """Return the first and the last of each run of consecutive numbers."""
    numbers = set(rising)
    firsts, lasts = ([one for one in rising if one + side not in numbers] for side in (-1, 1))
    return list(zip(firsts, lasts, strict=True))


def matching(table: pd.DataFrame, column: str, pattern: str | re.Pattern[str]) -> Mask:
    """Return in which rows of a categorical column the pattern is found."""
    search = re.compile(pattern).search
    texts = _array(table, column).categories.tolist()
    return among(table, column, (text for text in texts if search(text)))


def named(table: pd.DataFrame, is_wanted: Callable[[str], object]) -> Mask:
    """Return the rows with a wanted name. Unlike `matching`, it tries only these rows' names."""
    return among(table, "name", (name for name in table["name"].unique() if is_wanted(name)))


def present(table: pd.DataFrame, column: str) -> Mask:
    """Return which rows have a value in the column. If the column is missing, none has."""
    if column not in table:
        return np.zeros(len(table), bool)
    return ~np.asarray(pd.isna(array_of(table, column)))


def weights(events: pd.DataFrame) -> Ints:
    """Return how many events each row stands for, which is 1 unless the trace is aggregated."""
    return (
        ints(events, "occurrences", 1) if "occurrences" in events else np.ones(len(events), np.int8)
    )


def has_role(events: pd.DataFrame, *roles: Role) -> Mask:
    return among(events, "role", roles)


def on_device(events: pd.DataFrame, device: int | None) -> Mask:
    """Return which events lie on a device, or on the host for None."""
    if device is None:
        return ~present(events, "device")
    found = array_of(events, "device") == device
    return cast(
        Mask, found if isinstance(found, np.ndarray) else found.to_numpy(bool, na_value=False)
    )


def with_value(events: pd.DataFrame, column: str, rows: Mask | Ints, value: Enum) -> pd.DataFrame:
    """Return the events with a classification set on some rows."""
    changed = codes(events, column).copy()
    changed[rows] = list(CLASSIFICATION[column]).index(value)
    return with_codes(events, column, changed)


def codes_for(column: str, values: "pd.Series") -> Ints:
    """Return the codes of a classification's values, which are -1 for null or unknown."""
    return _VALUES[column].get_indexer(pd.Index(values.to_numpy(object), dtype=object))


def with_codes(events: pd.DataFrame, column: str, changed: Ints) -> pd.DataFrame:
    values = pd.Categorical.from_codes(changed, dtype=DTYPES[column], validate=False)
    old = array_of(events, column) if column in events else None
    if (
        isinstance(old, pd.Categorical)
        and old.dtype is values.dtype
        and np.array_equal(old.codes, values.codes)
    ):
        return events
    return events.assign(**{column: values})


def categorical(positions: Ints, values: pd.Index) -> "pd.Series":
    """Return `values[positions]` as a categorical, null for -1. The values must be distinct."""
    dtype = _SHARED.get(id(values)) or pd.CategoricalDtype(values)
    return pd.Series(pd.Categorical.from_codes(positions, dtype=dtype, validate=False), copy=False)


def texts_at(positions: Ints, texts: Iterable[str | None]) -> "pd.Series":
    """Return `texts[positions]` as a categorical, null for -1. The texts may repeat or be None."""
    code, distinct = pd.array([*texts, None], TEXT).factorize()
    return categorical(code.astype(np.int32)[positions], pd.Index(distinct))


def texts_of(table: pd.DataFrame, column: str, rows: Ints) -> "pd.Categorical":
    """Return a categorical column's values in these rows, null for NO_LINK."""
    return pd.Categorical(table[column].array.take(rows, allow_fill=True))


def mapped(texts: "pd.Series", change: Callable[[str], str | None]) -> "pd.Series":
    """Return a categorical with `change` applied, once for each distinct text."""
    changed = map(change, texts.cat.categories)
    return texts_at(texts.cat.codes.to_numpy(), changed).set_axis(texts.index)


def mapped_pairs(
    first: "pd.Series",
    second: "pd.Series",
    look_up: Callable[[Any, Any], Sequence[str | None]],
    columns: Sequence[str],
) -> pd.DataFrame:
    """Return `look_up(first, second)` by row as categoricals, calling it once per distinct pair."""
    pairs = pd.DataFrame({"first": first, "second": second}).dropna()
    found = [look_up(*pair) for pair in pairs.drop_duplicates().to_numpy()]
    table = pd.DataFrame(found, columns=list(columns), dtype=TEXT).astype("category")
    pair = pairs.groupby(["first", "second"], sort=False, observed=True).ngroup().to_numpy()
    return table.take(pair).set_axis(pairs.index).reindex(first.index)


def first_present(first: "pd.Series", *others: "pd.Series") -> "pd.Series":
    """Return in each row the first of these categorical texts that is not null."""
    known, chosen = first.cat.categories, first.cat.codes.to_numpy(np.int32)
    for other in others:
        known = known.append(other.cat.categories.difference(known))
        chosen = np.where(chosen < 0, _codes_in(other, known), chosen)
    return categorical(chosen, known.astype(TEXT)).set_axis(first.index)


def nullable(values: Ints, missing: Mask) -> "pd.Series[int]":
    return pd.Series(pd.arrays.IntegerArray(values, missing), copy=False)


def picked(
    table: pd.DataFrame, columns: Iterable[Hashable], rows: Mask | Ints | None = None
) -> pd.DataFrame:
    """Return `table[columns].iloc[rows]`, without pandas' slow search for a list of labels."""
    if rows is None:
        return table.take(np.array([*map(table.columns.get_loc, columns)], np.intp), axis=1)
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows
    arrays = {column: array_of(table, column) for column in columns}
    if any(array.dtype == object for array in arrays.values()):  # a new table would infer text
        return picked(table, arrays).take(rows)
    return table_of({key: one.take(rows) for key, one in arrays.items()}, table.index.take(rows))


def take(events: pd.DataFrame, rows: Ints) -> pd.DataFrame:
    """Return these rows, renumbered. A parent that is dropped gives way to its nearest kept one."""
    new_row = np.full(len(events), NO_LINK, np.int32)
    new_row[rows] = np.arange(len(rows))
    links = {column: ints(events, column)[rows] for column in LINKS if column in events}
    links["parent"] = follow(nearest(ints(events, "parent"), new_row != NO_LINK), links["parent"])
    renumbered = {column: follow(new_row, old) for column, old in links.items()}
    return events.iloc[rows].reset_index(drop=True).assign(**renumbered)


def concatenate(tables: list[Columns]) -> pd.DataFrame:
    """Join tables, emptying them column by column so that the memory does not double.

    A column takes its dtype from the first table that has it, and is empty where a table lacks it.
    """
    lengths = [len(table["start_ns"]) for table in tables]
    joined = {}
    for name in list(dict.fromkeys(name for table in tables for name in table)):
        parts = [table.pop(name, None) for table in tables]
        dtype = _common_type([part for part in parts if part is not None])
        empty = NO_LINK if name in (*LINKS, "record") else 0 if name == "level" else None
        joined[name] = _joined(parts, lengths, dtype, empty)
    return table_of(joined)


def _joined(
    parts: "list[pd.Series | None]", lengths: list[int], dtype: _Dtype, empty: int | None
) -> "pd.Series":
    pairs = list(zip(parts, lengths, strict=True))
    if isinstance(dtype, pd.CategoricalDtype):
        positions = [
            np.full(length, -1, np.int8) if part is None else _codes_in(part, dtype.categories)
            for part, length in pairs
        ]
        return categorical(np.concatenate(positions), dtype.categories)
    # In a small trace, most of the time goes into making pieces. So gaps in a row make one.
    pieces = []
    for is_missing, run in groupby(pairs, key=lambda pair: pair[0] is None):
        if is_missing:
            pieces.append(pd.Series(empty, range(sum(length for _, length in run)), dtype))
        else:
            given = (part for part, _ in run if part is not None)
            pieces += [part if part.dtype == dtype else part.astype(dtype) for part in given]
    if any(piece.dtype != dtype for piece in pieces):  # NumPy's integers cannot hold a null
        return pd.concat(pieces, ignore_index=True)
    arrays: list[Any] = [piece.array for piece in pieces]
    return pd.Series(arrays[0]._concat_same_type(arrays), dtype=dtype, copy=False)  # noqa: SLF001


def _codes_in(texts: "pd.Series", known: pd.Index) -> Ints:
    own = _as_categorical(texts)
    if own.categories is known:
        return own.codes
    new_code = np.append(known.get_indexer(own.categories), -1)
    found: Ints = new_code.astype(np.min_scalar_type(-len(known) - 1))[own.codes]
    return found


def _as_categorical(values: "pd.Series") -> "pd.Categorical":
    array = values.array
    return array if isinstance(array, pd.Categorical) else pd.Categorical(values)


def _common_type(parts: "list[pd.Series]") -> _Dtype:
    first, *others = parts
    if not isinstance(first.dtype, pd.CategoricalDtype) or not others:
        return first.dtype
    known = first.dtype.categories
    for other in others:
        own = _as_categorical(other).categories
        if not own.equals(known) and len(new := own.difference(known)):
            known = known.append(new) if len(known) else new
    return pd.CategoricalDtype(known)
