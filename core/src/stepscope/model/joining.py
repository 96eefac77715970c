"""Joins tables of events end to end, where their columns and categories may differ."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from stepscope.model.columns import LINKS, coded, with_common_categories
from stepscope.spans.sets import NO_LINK, Ints, in_parts
from stepscope.support.memory import sparse_zeros
from stepscope.support.pandas_versions import table_of, unmasked, unwrapped

# Each value is a Series or its array.
Columns = dict[Hashable, Any]
_Dtype = np.dtype | pd.api.extensions.ExtensionDtype


def concatenate(tables: list[Columns]) -> pd.DataFrame:
    """Join tables, emptying them column by column so that the memory does not double.

    A column takes its dtype from the first table that has it, and is empty where a table lacks it.
    """
    lengths = [len(table["start_ns"]) for table in tables]
    joined = {}
    for name in list(dict.fromkeys(name for table in tables for name in table)):
        parts = [unwrapped(table.pop(name)) if name in table else None for table in tables]
        empty = NO_LINK if name in (*LINKS, "record") else 0 if name == "level" else None
        joined[name] = _joined(parts, lengths, empty)
    return table_of(joined)


def _joined(parts: list[Any], lengths: list[int], empty: int | None) -> Any:
    """Join arrays. A part that is None is filled with `empty`, or if that is None with null."""
    given = [part for part in parts if part is not None]
    dtype, pairs = given[0].dtype, zip(parts, lengths, strict=True)
    if isinstance(dtype, pd.CategoricalDtype):
        known, own = with_common_categories(given)
        own.reverse()
        positions = [np.full(n, -1, np.int8) if part is None else own.pop() for part, n in pairs]
        return coded(np.concatenate(positions), known)
    pieces = [_gap(given[0], n, empty) if part is None else _cast(part, dtype) for part, n in pairs]
    if isinstance(pieces[0], pd.arrays.IntegerArray):
        return _joined_integers(pieces)
    if not isinstance(dtype, np.dtype):
        return pieces[0]._concat_same_type(pieces)  # noqa: SLF001
    if dtype.kind in "iufb" and all(piece.dtype == dtype for piece in pieces):
        return _joined_levels(pieces) if empty == 0 else np.concatenate(pieces)
    # NumPy's integers cannot hold a null, and a table would make text of an array of objects.
    return pd.concat([pd.Series(piece, dtype=piece.dtype) for piece in pieces], ignore_index=True)


def _joined_integers(pieces: list[Any]) -> pd.arrays.IntegerArray:
    """Join nullable integers. If many are null, write only the others: long gaps are then free."""
    missing = np.concatenate([piece.isna() for piece in pieces])
    parts = [*map(unmasked, pieces)]
    if 4 * np.count_nonzero(missing) < len(missing):
        return pd.arrays.IntegerArray(np.concatenate(parts), missing)
    values, first = sparse_zeros(len(missing), parts[0].dtype), 0
    for part in parts:
        own = slice(first, first := first + len(part))
        for some in in_parts(len(part)):
            rows = np.flatnonzero(~missing[own][some])
            values[own][some][rows] = part[some].take(rows)
    return pd.arrays.IntegerArray(values, missing)


def _joined_levels(pieces: list[Ints]) -> Ints:
    """Join levels. Those of recorded events are all 0, so they need not be written."""
    levels, first = sparse_zeros(sum(map(len, pieces)), pieces[0].dtype), 0
    for piece in pieces:
        if piece.any():
            levels[first : first + len(piece)] = piece
        first += len(piece)
    return levels


def _gap(like: Any, length: int, empty: int | None) -> Any:
    if isinstance(like, pd.arrays.IntegerArray) and empty is None:
        return pd.arrays.IntegerArray(np.zeros(length, like.dtype.type), np.ones(length, bool))
    if isinstance(like, np.ndarray) and empty is not None:
        return np.full(length, empty, like.dtype)
    return unwrapped(pd.Series(empty, range(length), like.dtype))


def _cast(values: Any, dtype: _Dtype) -> Any:
    if values.dtype == dtype:
        return values
    return unwrapped(pd.Series(values, dtype=values.dtype, copy=False).astype(dtype))
