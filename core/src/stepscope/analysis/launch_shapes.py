"""How kernels were launched: their grid, block, registers, shared memory and occupancy."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from stepscope.analysis.groups import grouped
from stepscope.model.columns import ints
from stepscope.model.terms import Term, Terms
from stepscope.model.trace import Trace
from stepscope.spans.nesting import follow
from stepscope.spans.sets import NO_LINK, Ints
from stepscope.support.pandas_versions import TEXT, with_dtypes

AXES = ("x", "y", "z")
_DETAIL = re.compile(r"(\w+):([\d.,]+)")
_SIZE = re.compile(r"\d+")
_COLUMNS = {
    "grid": TEXT,
    "block": TEXT,
    "registers": "Int64",
    "shared_memory_bytes": "Int64",
    "occupancy": "float64",
}


def launch_shapes(trace: Trace, kernels: pd.DataFrame) -> pd.DataFrame:
    """Return each kernel's launch shape, from the reader's columns, its args or its launch's."""
    row, table = distinct_shapes(trace, kernels)
    return table.take(row).set_axis(kernels.index)


def distinct_shapes(trace: Trace, kernels: pd.DataFrame) -> tuple[Ints, pd.DataFrame]:
    """Return each kernel's row in a short table of `launch_shapes`, and that table."""
    row, table = _recorded(trace, ints(kernels, "record"))
    for column in kernels.columns.intersection(["grid", "block"]):
        known, (row, first) = row, grouped(row, pd.factorize(kernels[column])[0])
        table = _rows_at(table, known[first])
        stated = kernels[column].take(first).reset_index(drop=True)
        table[column] = stated.astype(TEXT).fillna(table[column])
    if not (lacking := table["grid"].isna().to_numpy()[row]).any():
        return row, table
    launch = np.where(lacking, ints(kernels, "launch"), NO_LINK)
    of_call, called = _recorded(trace, follow(ints(trace.events, "record"), launch))
    both, first = grouped(row, of_call)
    return both, _rows_at(table, row[first]).fillna(_rows_at(called, of_call[first]))


def _rows_at(table: pd.DataFrame, rows: Ints) -> pd.DataFrame:
    return table.take(rows).reset_index(drop=True)


def by_axis(dimensions: "pd.Series[str]") -> pd.DataFrame:
    """Split a `grid` or a `block` into a column for each axis. One that is left out has size 1."""
    row, texts = pd.factorize(dimensions)
    sizes = [[*map(int, _SIZE.findall(text)), 1, 1, 1][: len(AXES)] for text in texts]
    known = [[size if size < 2**63 else None for size in one] for one in sizes]
    columns = [f"{dimensions.name}_{axis}" for axis in AXES]
    table = pd.DataFrame([*known, [None] * len(AXES)], columns=columns, dtype="Int64")
    return table.iloc[row].set_axis(dimensions.index)


def _recorded(trace: Trace, records: Ints) -> tuple[Ints, pd.DataFrame]:
    fields = [*_COLUMNS, "warps", "details"]
    row, values = trace.terms.distinct(Term.LAUNCH_ARGS, trace.arg_store, records, fields)
    shapes = [_shape(trace.terms, one) for one in values.to_numpy()]
    table = pd.DataFrame(shapes, columns=list(_COLUMNS))
    for column, dtype in _COLUMNS.items():
        if dtype != TEXT:
            number = pd.to_numeric(table[column], errors="coerce").astype("float64")
            table[column] = number.where(number.abs() < 2**53).round(0 if dtype == "Int64" else 4)
    table = with_dtypes(table, _COLUMNS)
    return row, table.assign(occupancy=table["occupancy"] / 100)


def _shape(terms: Terms, recorded: Sequence[Any]) -> tuple[Any, ...]:
    grid, block, registers, shared, occupancy, warps, details = recorded
    if details:
        parts = dict(_DETAIL.findall(str(details))).items()
        meant = [(terms.meaning(Term.LAUNCH_DETAIL, key), value) for key, value in parts]
        sizes = [value for column, value in meant if column == "shared_memory_bytes"]
        grid, block, registers, _, occupancy = map(dict(meant).get, _COLUMNS)
        shared = sum(float(size) for size in sizes if size.isdecimal()) if sizes else None
    # The profiler writes zero if it cannot estimate occupancy. Only a tiny kernel rounds to zero.
    if str(occupancy) in ("0", "0.0") and not (isinstance(warps, int | float) and warps < 1):
        occupancy = None
    return _dimensions(grid), _dimensions(block), registers, shared, occupancy


def _dimensions(value: object) -> str | None:
    sizes = _SIZE.findall(str(value))
    return f"[{', '.join(sizes)}]" if sizes else None
