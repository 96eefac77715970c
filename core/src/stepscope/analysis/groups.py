"""Groups of rows with equal integer keys.

pandas' `groupby` costs a millisecond however few the rows, and a job pays that for each rank.
"""

import numpy as np
import pandas as pd

from stepscope.spans.nesting import sum_by
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.pandas_versions import array_of

# NumPy compares with this many values one by one, which takes less memory than its table.
_FEW = 32
_WIDEST_KEY, _MOST_COMBINED = 2**31, 2**62


def grouped(first_key: Ints, *keys: Ints) -> tuple[Ints, Ints]:
    """Return each row's group and each group's first row. Groups are in the order of those rows."""
    combined, size = _from_zero(first_key)
    for key in keys:
        code, values = _from_zero(key)
        if size * values > _MOST_COMBINED:
            combined, distinct = pd.factorize(combined)
            size = len(distinct)
        combined *= values
        combined += code
        size *= values
    group, distinct = pd.factorize(combined)
    # The highest number so far rises by one at each group's first row.
    return group, np.maximum.accumulate(group).searchsorted(np.arange(len(distinct)))


def _from_zero(key: Ints) -> tuple[Ints, int]:
    """Return numbers from 0 that are equal where the key is, and how many there may be."""
    lowest, highest = int(key.min(initial=0)), int(key.max(initial=0))
    if highest - lowest < _WIDEST_KEY:
        return np.subtract(key, lowest, dtype=np.int64), highest - lowest + 1
    code, distinct = pd.factorize(key)
    return code, len(distinct)


def group_totals(values: Ints, *keys: Ints) -> Ints:
    """Return for each row the sum of the values in its group."""
    group, first = grouped(*keys)
    return sum_by(group, values, len(first))[group]


def group_highest(values: Ints, group: Ints, first: Ints) -> Ints:
    """Return the highest value of each group, given the two results of `grouped`."""
    highest = values[first]
    np.maximum.at(highest, group, values)
    return highest


def positions_in(known: Ints, values: Ints) -> Ints:
    """Return the first position of each value among the `known` ones, or NO_LINK."""
    if not len(known):
        return np.full(len(values), NO_LINK)
    if len(values) > len(known) and _are_consecutive(known):
        return np.where((values >= known[0]) & (values <= known[-1]), values - known[0], NO_LINK)
    order = np.argsort(known, kind="stable")
    found = order.take(known[order].searchsorted(values), mode="clip")
    return np.where(known[found] == values, found, NO_LINK)


def _are_consecutive(numbers: Ints) -> bool:
    spans_their_count = int(numbers[-1]) - int(numbers[0]) == len(numbers) - 1
    return spans_their_count and bool((numbers[1:] > numbers[:-1]).all())


def last_highest(first_key: Ints, *keys: Ints) -> int:
    """Return the row with the highest first key. Further keys break ties, and then the last row."""
    rows = np.flatnonzero(first_key == first_key.max())
    for key in keys:
        rows = rows[key[rows] == key[rows].max()]
    return int(rows[-1])


def is_among(values: Ints, wanted: Ints) -> Mask:
    """Return `np.isin`. It is faster if the wanted numbers are consecutive, as steps mostly are."""
    distinct = np.unique(wanted)
    if len(distinct) and _are_consecutive(distinct):
        found: Mask = (values >= distinct[0]) & (values <= distinct[-1])
        return found
    return np.isin(values, distinct, kind="sort" if len(distinct) < _FEW else None)


def places_of_steps(steps: Ints, table: pd.DataFrame, rows: Ints | Mask) -> Ints:
    """Return the position of each of these rows' `step` among the numbers `steps`, or NO_LINK."""
    own = array_of(table, "step")[rows]
    found = positions_in(steps, own.to_numpy(np.int64, na_value=0))
    found[own.isna()] = NO_LINK
    return found
