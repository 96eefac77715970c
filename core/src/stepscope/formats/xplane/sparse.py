"""Columns in which most rows are null, or most categories unused, as those from stats are."""

import numpy as np
import pandas as pd

from stepscope.model.columns import categorical, nullable
from stepscope.spans.sets import Ints, Mask
from stepscope.support.memory import sparse_zeros


def only_in(rows: Ints, numbers: Ints, size: int) -> "pd.Series[int]":
    """Return a column with these numbers in these rows, and null in the others."""
    values, missing = sparse_zeros(size, np.int64), np.ones(size, bool)
    values[rows], missing[rows] = numbers, False
    return nullable(values, missing)


def holds(test: "pd.Series[bool]") -> Mask:
    """Return where a test of a nullable column is true. It is false for null."""
    return test.to_numpy(bool, na_value=False)


def without_unused(texts: "pd.Series") -> "pd.Series":
    """Return `texts.cat.remove_unused_categories()`, which itself sorts the whole column."""
    known, own = texts.cat.categories, texts.cat.codes.to_numpy()
    is_used = np.zeros(len(known) + 1, bool)
    is_used[own] = True
    new_code = np.append(np.cumsum(is_used[:-1]) - 1, -1).astype(own.dtype)
    return categorical(new_code[own], known[is_used[:-1]]).set_axis(texts.index)
