"""Groups of rows with equal integer keys.

pandas' `groupby` costs a millisecond however few the rows, and a job pays that for each rank.
"""

import numpy as np
import pandas as pd

from stepscope.spans.nesting import sum_by
from stepscope.spans.sets import NO_LINK, PART_ROWS, Ints, Mask, are_consecutive, in_parts
from stepscope.support.pandas_versions import array_of, nulls_of, unmasked

_ROWS_A_VALUE = 16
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
    if len(combined) > max(size * _ROWS_A_VALUE, 2 * PART_ROWS):
        return _grouped_by_table(combined, size)
    group, distinct = pd.factorize(combined)
    # The highest number so far rises by one at each group's first row.
    return group, np.maximum.accumulate(group).searchsorted(np.arange(len(distinct)))


def _grouped_by_table(key: Ints, size: int) -> tuple[Ints, Ints]:
    """Do the same in place for a key from 0 to `size`, which needs no hashing."""
    group_of, firsts, groups = np.full(size, NO_LINK), [], 0
    for part in in_parts(len(key)):
        own = key[part]
        if len(new := np.flatnonzero(group_of.take(own) == NO_LINK)):
            first = new[np.sort(np.unique(own[new], return_index=True)[1])]
            group_of[own[first]] = np.arange(groups, groups := groups + len(first))
            firsts.append(first + part.start)
        key[part] = group_of.take(own)
    return key, np.concatenate(firsts)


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
    if len(values) > len(known) and are_consecutive(known):
        return np.where((values >= known[0]) & (values <= known[-1]), values - known[0], NO_LINK)
    order = np.argsort(known, kind="stable")
    found = order.take(known[order].searchsorted(values), mode="clip")
    return np.where(known[found] == values, found, NO_LINK)


def last_highest(first_key: Ints, *keys: Ints) -> int:
    """Return the row with the highest first key. Further keys break ties, and then the last row."""
    rows = np.flatnonzero(first_key == first_key.max())
    for key in keys:
        rows = rows[key[rows] == key[rows].max()]
    return int(rows[-1])


def places_of_steps(steps: Ints, table: pd.DataFrame, rows: Ints | Mask) -> Ints:
    """Return the position of each of these rows' `step` among the numbers `steps`, or NO_LINK."""
    own = array_of(table, "step")
    found = positions_in(steps, unmasked(own)[rows].astype(np.int64, copy=False))
    found[nulls_of(own)[rows]] = NO_LINK
    return found
