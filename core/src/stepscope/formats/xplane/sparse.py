"""Columns in which most rows are null, as those from stats are."""

import numpy as np
import pandas as pd

from stepscope.model.columns import nullable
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
