"""The event table: its columns, fast access to them as arrays, and taking rows.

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
from functools import lru_cache, reduce
from itertools import count, repeat
from operator import ior
from types import NoneType
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stepscope.model.patterns import Patterns, names_of
from stepscope.model.vocabulary import EventType, Family, Precision, Role
from stepscope.spans.nesting import follow, nearest
from stepscope.spans.sets import NO_LINK, PART_ROWS, Ints, Mask, Spans, are_consecutive, narrowed
from stepscope.support.pandas_versions import (
    TEXT,
    array_of,
    dtype_of_distinct,
    nulls_of,
    table_of,
    text_array,
    unmasked,
    unwrapped,
)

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
_CODES = {
    column: {member.value: code for code, member in enumerate(vocabulary)}
    for column, vocabulary in CLASSIFICATION.items()
}
# Every trace shares the categories of `DTYPES`, so these are found by their identity.
_SHARED = {id(dtype.categories): dtype for dtype in DTYPES.values()}
LINKS = ("parent", "launch", "flow")
_FEW_CATEGORIES, _FEW_RUNS, _FEW_NUMBERS, _FEW_ROWS = 1000, 12, 32, 8192


def spans_of(table: pd.DataFrame) -> Spans:
    return Spans(ints(table, "start_ns"), ints(table, "end_ns"))


def ints(table: pd.DataFrame, column: str, null: int = NO_LINK) -> Ints:
    """Return an integer column as an array, with `null` for missing values."""
    values = array_of(table, column)
    if isinstance(values, np.ndarray) and values.dtype.kind == "i":
        # An equal dtype that is not NumPy's own, as after pickling, makes `add.at` 25 times slower.
        return values.astype(np.int64, copy=False).view(np.int64)
    if isinstance(values, pd.Categorical):
        by_code: Ints = np.r_[values.categories.to_numpy(np.int64), null]
        return cast(Ints, by_code[values.codes])
    if isinstance(values, pd.arrays.IntegerArray):
        return _filled(unmasked(values).astype(np.int64), nulls_of(values), null)
    return table[column].to_numpy(np.int64, na_value=null)


def _filled(numbers: Ints, is_null: Mask, null: int) -> Ints:
    np.copyto(numbers, null, where=is_null)
    return numbers.view(np.int64)


def narrow_ints(events: pd.DataFrame, column: Literal["parent", "launch", "line"]) -> Ints:
    """Return a column of row or line numbers without a copy. It is too narrow for arithmetic."""
    return cast(Ints, array_of(events, column))


def ints_at(table: pd.DataFrame, column: str, rows: Ints | Mask, null: int = NO_LINK) -> Ints:
    """Return `ints(table, column, null)[rows]`, without widening the whole column first."""
    values = array_of(table, column)
    if isinstance(values, np.ndarray) and values.dtype.kind == "i":
        return values[rows].astype(np.int64, copy=False).view(np.int64)
    if isinstance(values, pd.arrays.IntegerArray):
        numbers = unmasked(values)[rows].astype(np.int64, copy=False)
        return _filled(numbers, nulls_of(values)[rows], null)
    return ints(table, column, null)[rows]


def codes(table: pd.DataFrame, column: str) -> Ints:
    """Return a categorical column's codes, which are -1 for null."""
    return _array(table, column).codes


def _array(table: pd.DataFrame, column: str) -> "pd.Categorical":
    return cast("pd.Categorical", array_of(table, column))


def among(table: pd.DataFrame, column: str, values: Iterable[object]) -> Mask:
    """Return which rows of a categorical column hold one of the values."""
    array, wanted = _array(table, column), frozenset(values)
    known, own = array.categories, array.codes
    if id(known) not in _SHARED:
        return _with_code(own, _choice(known, wanted))
    runs, by_byte = _shared_choice(id(known), wanted)
    if len(own) > _FEW_ROWS or own.itemsize > 1:
        return _in_runs(own, runs)
    return np.frombuffer(bytearray(own).translate(by_byte), bool)


def among_codes(table: pd.DataFrame, column: str, chosen: Ints) -> Mask:
    """Return which rows of a categorical column have one of these codes."""
    array = _array(table, column)
    is_chosen = np.zeros(len(array.categories) + 1, bool)
    is_chosen[chosen] = True
    return _with_code(array.codes, is_chosen)


def has_number(table: pd.DataFrame, column: str, wanted: Ints) -> Mask:
    """Return which rows of an integer column hold one of the numbers."""
    values, distinct = array_of(table, column), np.unique(wanted)
    if not (isinstance(values, pd.arrays.IntegerArray) and are_consecutive(distinct)):
        # NumPy compares with a few values one by one, which takes less memory than its table.
        kind: Any = "sort" if len(distinct) < _FEW_NUMBERS else None
        return np.isin(ints(table, column), distinct, kind=kind) & present(table, column)
    numbers = unmasked(values)
    found: Mask = ~nulls_of(values)
    found &= numbers >= distinct[0]
    found &= numbers <= distinct[-1]
    return found


def _choice(known: pd.Index, wanted: frozenset[object]) -> Mask:
    """Return which of the categories are wanted, and then False for null."""
    if len(known) > _FEW_CATEGORIES:
        return np.append(known.isin(wanted), False)
    return np.array([*map(wanted.__contains__, known.tolist()), False])


@lru_cache(1024)
def _shared_choice(identity: int, wanted: frozenset[object]) -> tuple[list[list[int]], bytes]:
    """Return the wanted codes as runs, and as a table for `bytes.translate`."""
    is_chosen = _choice(_SHARED[identity].categories, wanted)
    return _runs(is_chosen), is_chosen.tobytes().ljust(256, b"\0")


def _with_code(own: Ints, is_chosen: Mask) -> Mask:
    """Return `is_chosen[own]`."""
    if len(own) <= PART_ROWS // 4:
        return is_chosen.take(own)
    return _in_runs(own, runs) if len(runs := _runs(is_chosen)) <= _FEW_RUNS else is_chosen[own]


def _runs(is_chosen: Mask) -> list[list[int]]:
    """Return the first code of each run of chosen ones, and the code past it."""
    runs: list[list[int]] = np.diff(is_chosen, prepend=False).nonzero()[0].reshape(-1, 2).tolist()
    return runs


def _in_runs(own: Ints, runs: list[list[int]]) -> Mask:
    """Return which codes lie in a run. Comparing them is many times faster than indexing."""
    if not runs:
        return np.zeros(len(own), bool)
    # Unsigned, a code before the run wraps around to a large one.
    masks = (
        own == first if past == first + 1 else (own - first).view(f"u{own.itemsize}") < past - first
        for first, past in runs
    )
    found: Mask = reduce(ior, masks)
    return found


def matching(table: pd.DataFrame, column: str, pattern: str | re.Pattern[str]) -> Mask:
    """Return in which rows of a categorical column the pattern is found."""
    names = names_of(_array(table, column).categories)
    return among_codes(table, column, Patterns.shared((pattern,)).matches(names)[0])


def named(table: pd.DataFrame, is_wanted: Callable[[str], object]) -> Mask:
    """Return the rows with a wanted name. Unlike `matching`, it tries only these rows' names."""
    array = _array(table, "name")
    used = pd.unique(array.codes)
    used = used[used >= 0]
    answers = map(bool, map(is_wanted, listed_at(array.categories, used)))
    return among_codes(table, "name", used[np.fromiter(answers, bool)])


def listed_at(values: pd.Index, positions: Ints) -> list[Any]:
    """Return `values[positions].tolist()`."""
    if len(values) > _FEW_CATEGORIES:
        return values.take(positions).tolist()
    listed: list[Any] = names_of(values).texts[positions].tolist()
    return listed


def present(table: pd.DataFrame, column: str) -> Mask:
    """Return which rows have a value in the column. If the column is missing, none has."""
    if column not in table.columns:
        return np.zeros(len(table), bool)
    values = array_of(table, column)
    if isinstance(values, pd.Categorical):
        return values.codes >= 0
    return ~(np.asarray(pd.isna(values)) if isinstance(values, np.ndarray) else values.isna())


def weights(events: pd.DataFrame) -> Ints:
    """Return how many events each row stands for, which is 1 unless the trace is aggregated."""
    return (
        ints(events, "occurrences", 1) if "occurrences" in events else np.ones(len(events), np.int8)
    )


def has_category(table: pd.DataFrame, column: str, value: str) -> bool:
    """Tell whether the value is among a column's categories, which pandas would first hash."""
    known = _array(table, column).categories
    return value in (known if len(known) > _FEW_CATEGORIES else names_of(known).listed)


def has_role(events: pd.DataFrame, *roles: Role) -> Mask:
    return among(events, "role", roles)


def on_device(events: pd.DataFrame, device: int | None) -> Mask:
    """Return which events lie on a device, or on the host for None."""
    if device is None:
        return ~present(events, "device")
    values = array_of(events, "device")
    if isinstance(values, pd.arrays.IntegerArray):
        return cast(Mask, (unmasked(values) == device) & ~nulls_of(values))
    found = values == device
    return cast(
        Mask, found if isinstance(found, np.ndarray) else found.to_numpy(bool, na_value=False)
    )


def with_value(events: pd.DataFrame, column: str, rows: Mask | Ints, value: Enum) -> pd.DataFrame:
    """Return the events with a classification set on some rows."""
    changed = codes(events, column).copy()
    changed[rows] = _CODES[column][value.value]
    return with_codes(events, column, changed)


def codes_for(column: str, values: "pd.Series | Sequence[object] | np.ndarray") -> Ints:
    """Return the codes of a classification's values, which are -1 for null or unknown."""
    code_of = _CODES[column]
    listed = values if isinstance(values, Sequence) else np.asarray(values, object).tolist()
    if bool in map(type, listed):  # which would pass for 0 and 1
        listed = [None if isinstance(one, bool) else one for one in listed]
    return np.fromiter(map(code_of.get, listed, repeat(-1)), np.intp, len(listed))


def with_codes(events: pd.DataFrame, column: str, changed: Ints) -> pd.DataFrame:
    old, dtype = array_of(events, column) if column in events else None, DTYPES[column]
    if old is not None and old.dtype is dtype and np.array_equal(old.codes, changed):
        return events
    return events.assign(**{column: coded(changed, dtype.categories)})


def coded(positions: Ints, values: pd.Index) -> "pd.Categorical":
    """Return `values[positions]` as an array, null for -1. The values must be distinct."""
    dtype = _SHARED.get(id(values)) or dtype_of_distinct(values)
    return pd.Categorical.from_codes(positions, dtype=dtype, validate=False)


def categorical(positions: Ints, values: pd.Index) -> "pd.Series":
    """Return `coded` as a Series."""
    return pd.Series(coded(positions, values), copy=False)


def as_categorical(values: Any) -> "pd.Categorical":
    """Return `pd.Categorical(values)`, only to be read, as it may be their own array."""
    array = unwrapped(values)
    return array if isinstance(array, pd.Categorical) else pd.Categorical(array)


def without_unused(texts: "pd.Series | pd.Categorical") -> "pd.Categorical":
    """Return `remove_unused_categories()` as an array. pandas itself sorts the whole column."""
    own = as_categorical(texts)
    is_used = np.zeros(len(own.categories) + 1, bool)  # the last is for null, whose code is -1
    is_used[own.codes] = True
    is_used = is_used[:-1]
    new_code = np.append(np.cumsum(is_used) - 1, -1).astype(own.codes.dtype)
    return coded(new_code[own.codes], own.categories if is_used.all() else own.categories[is_used])


def coded_texts(positions: Ints, texts: Iterable[str | None]) -> "pd.Categorical":
    """Return `texts[positions]` as an array, null for -1. The texts may repeat or be None."""
    listed = [*texts, None]
    if len(listed) <= _FEW_CATEGORIES and {str, NoneType}.issuperset(map(type, listed)):
        code_of = dict(zip(dict.fromkeys([None, *listed]), count(-1)))
        code, distinct = np.array([*map(code_of.__getitem__, listed)]), text_array([*code_of][1:])
    else:
        code, distinct = pd.array(listed, TEXT).factorize()
    return coded(narrowed(code)[positions], pd.Index(distinct))


def sorted_distinct(texts: list[str]) -> tuple[Ints, pd.Index]:
    """Return `pd.factorize(texts, sort=True)`, which is several times slower on a few texts."""
    if len(texts) <= _FEW_CATEGORIES:
        code_of = dict(zip(sorted(set(texts)), count()))
        code = np.fromiter(map(code_of.__getitem__, texts), np.intp)
        return code, pd.Index(text_array([*code_of]))
    encoded = pa.array(texts, pa.large_string()).dictionary_encode()
    order = pc.sort_indices(encoded.dictionary)
    distinct = pd.Index(text_array(encoded.dictionary.take(order)))
    return np.argsort(order.to_numpy())[encoded.indices.to_numpy()], distinct


def texts_at(positions: Ints, texts: Iterable[str | None]) -> "pd.Series":
    """Return `coded_texts` as a Series."""
    return pd.Series(coded_texts(positions, texts), copy=False)


def texts_of(table: pd.DataFrame, column: str, rows: Ints) -> "pd.Categorical":
    """Return a categorical column's values in these rows, null for NO_LINK."""
    return pd.Categorical(table[column].array.take(rows, allow_fill=True))


def mapped(texts: "pd.Series", change: Callable[[str], str | None]) -> "pd.Series":
    """Return a categorical with `change` applied, once for each distinct text."""
    own = cast("pd.Categorical", texts.array)
    changed = coded_texts(own.codes, map(change, own.categories.tolist()))
    return pd.Series(changed, texts.index, copy=False)


def mapped_pairs(
    first: "pd.Series",
    second: "pd.Series",
    look_up: Callable[[Any, Any], Sequence[str | None]],
    columns: Sequence[str],
) -> pd.DataFrame:
    """Return `look_up(first, second)` by row as categoricals, calling it once per distinct pair."""
    rows = np.flatnonzero(first.notna().to_numpy() & second.notna().to_numpy())
    (left, lefts), (right, rights) = (pd.factorize(one.array[rows]) for one in (first, second))
    pair, keys = pd.factorize(left * len(rights) + right)
    in_left, in_right = np.divmod(keys, max(len(rights), 1))
    found = list(map(look_up, lefts.take(in_left).tolist(), rights.take(in_right).tolist()))
    table = pd.DataFrame(found, columns=list(columns), dtype=TEXT).astype("category")
    by_row = {}
    for column in columns:
        of_pair = _array(table, column)
        own = np.full(len(first), -1, of_pair.codes.dtype)
        own[rows] = of_pair.codes[pair]
        by_row[column] = coded(own, of_pair.categories)
    return table_of(by_row, first.index)


def first_present(first: "pd.Series", *others: "pd.Series") -> "pd.Series":
    """Return in each row the first of these categorical texts that is not null."""
    known, (chosen, *later) = with_common_categories([first, *others])
    for other in later:
        chosen = np.where(chosen < 0, other, chosen)
    known = known if known.dtype == TEXT else known.astype(TEXT)
    return pd.Series(coded(chosen.copy(), known), first.index, copy=False)


def with_common_categories(parts: list[Any]) -> tuple[pd.Index, list[Ints]]:
    """Return the first part's categories and then each other's new ones, and each part's codes."""
    first, *others = map(as_categorical, parts)
    known = first.categories
    found: list[Ints] = [first.codes]
    code_of: dict[Any, int] = {}
    for other in others:
        if other.categories is first.categories:
            found.append(other.codes)
            continue
        code_of = code_of or dict(zip(known.tolist(), count()))
        own = other.categories.tolist()
        if new := [one for one in own if one not in code_of]:
            if len(known):
                new.sort(key=lambda one: (isinstance(one, str), one))
            code_of.update(zip(new, count(len(known))))
            added = pd.Index(new, dtype=other.categories.dtype)
            known = known.append(added) if len(known) else added
        found.append(narrowed(np.array([*map(code_of.__getitem__, own), -1]))[other.codes])
    return known, found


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
    links = {column: ints_at(events, column, rows) for column in LINKS if column in events}
    links["parent"] = follow(nearest(ints(events, "parent"), new_row != NO_LINK), links["parent"])
    renumbered = {column: follow(new_row, old) for column, old in links.items()}
    return events.iloc[rows].reset_index(drop=True).assign(**renumbered)
