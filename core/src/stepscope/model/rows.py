"""Takes rows out of an event table, and puts tables end to end."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from stepscope.model.columns import LINKS, ints
from stepscope.timeline.nesting import follow, nearest
from stepscope.timeline.spans import NO_LINK, Ints

Columns = dict[Hashable, "pd.Series"]


def take(events: pd.DataFrame, rows: Ints) -> pd.DataFrame:
    """Return these rows, numbered from 0. An orphan gets its nearest ancestor that is left."""
    new_row = np.full(len(events), NO_LINK, np.int32)
    new_row[rows] = np.arange(len(rows))
    links = {column: ints(events, column)[rows] for column in LINKS if column in events}
    links["parent"] = follow(nearest(ints(events, "parent"), new_row != NO_LINK), links["parent"])
    renumbered = {column: follow(new_row, old) for column, old in links.items()}
    return events.iloc[rows].reset_index(drop=True).assign(**renumbered)


def concatenate(tables: list[Columns]) -> pd.DataFrame:
    """Join tables, emptying them column by column so that the memory does not double.

    A column has the type of the first table with it. Where a table lacks it, it is empty.
    """
    lengths = [len(table["start_ns"]) for table in tables]
    joined = {}
    for name in list(dict.fromkeys(name for table in tables for name in table)):
        parts = [table.pop(name, None) for table in tables]
        dtype = _common_type([part for part in parts if part is not None])
        empty = NO_LINK if name in (*LINKS, "record") else 0 if name == "level" else None
        pieces = [
            pd.Series(empty, range(length), dtype) if part is None else part.astype(dtype)
            for part, length in zip(parts, lengths, strict=True)
        ]
        joined[name] = pd.concat(pieces, ignore_index=True)
    return pd.DataFrame(joined, copy=False)


def _common_type(parts: "list[pd.Series]") -> "np.dtype | pd.api.extensions.ExtensionDtype":
    first, *others = parts
    if not isinstance(first.dtype, pd.CategoricalDtype):
        return first.dtype
    known = first.cat.categories
    for other in others:
        if len(new := other.astype("category").cat.categories.difference(known)):
            known = known.append(new) if len(known) else new
    return pd.CategoricalDtype(known)
