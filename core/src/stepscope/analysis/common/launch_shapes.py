"""The grid, block and occupancy of kernels, wherever a format keeps them."""

import re
from typing import Any

import pandas as pd

from stepscope.model.columns import ints
from stepscope.model.trace import Trace, arg_store
from stepscope.timeline.nesting import follow
from stepscope.timeline.spans import Ints

_OCCUPANCY, _WARPS = "est. achieved occupancy %", "warps per SM"
_KEYS = ["grid", "block", "registers per thread", "shared memory", _OCCUPANCY, _WARPS]
_DETAIL = re.compile(r"(\w+):([\d.,]+)")
COLUMNS = {
    "grid": "str",
    "block": "str",
    "registers": "Int64",
    "shared_memory_bytes": "Int64",
    "occupancy": "float64",
}


def launch_shapes(trace: Trace, kernels: pd.DataFrame) -> pd.DataFrame:
    """Take each from a reader's own column, else the kernel's args, else those of its launch."""
    table = _recorded(trace, ints(kernels, "record")).set_axis(kernels.index)
    for column in kernels.columns.intersection(["grid", "block"]):
        table[column] = kernels[column].astype("str").fillna(table[column])
    lacking = table.index[table["grid"].isna()]
    calls = follow(ints(trace.events, "record"), ints(kernels.loc[lacking], "launch"))
    return table.fillna(_recorded(trace, calls).set_axis(lacking))


def _recorded(trace: Trace, records: Ints) -> pd.DataFrame:
    row, values = arg_store(trace).distinct(records, [*_KEYS, "kernel_details"])
    table = pd.DataFrame([_shape(*one) for one in values.to_numpy()], columns=list(COLUMNS))
    for column, dtype in COLUMNS.items():
        if dtype != "str":
            number = pd.to_numeric(table[column], errors="coerce").astype("float64")
            table[column] = number.where(number.abs() < 2**53).round(0 if dtype == "Int64" else 4)
    return table.astype(COLUMNS).iloc[row].assign(occupancy=lambda one: one["occupancy"] / 100)


def _shape(
    grid: Any, block: Any, registers: Any, shared: Any, occupancy: Any, warps: Any, details: Any
) -> tuple[Any, ...]:
    if details:
        found = dict(_DETAIL.findall(str(details)))
        sizes = [
            found.get(key, "") for key in ("static_shared", "dynamic_shared", "shm", "group_mem")
        ]
        shared = sum(float(size) for size in sizes if size.isdecimal()) if any(sizes) else None
        grid, block, registers = found.get("grid"), found.get("block"), found.get("regs")
        occupancy = found.get("occ_pct")
    # Where the profiler cannot estimate it, it writes zero. Only a tiny kernel really rounds so.
    if str(occupancy) in ("0", "0.0") and not (isinstance(warps, int | float) and warps < 1):
        occupancy = None
    return _dimensions(grid), _dimensions(block), registers, shared, occupancy


def _dimensions(value: object) -> str | None:
    sizes = re.findall(r"\d+", str(value))
    return f"[{', '.join(sizes)}]" if sizes else None
