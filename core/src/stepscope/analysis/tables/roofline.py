"""The `roofline` table: how near each operator came to the device's peak rates."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import call_tree
from stepscope.analysis.costing import rated_calls
from stepscope.analysis.groups import grouped
from stepscope.analysis.peaks import EXAMPLE, Specs, given_spec, specs_of
from stepscope.analysis.tabulation import largest_first, plain_text
from stepscope.hooks.analysis import Analysis, Option, Scope
from stepscope.hooks.declarations import DeviceSpec
from stepscope.model.columns import ints, picked, present
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.trace import Trace
from stepscope.spans.nesting import sum_by
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask
from stepscope.support.pandas_versions import TEXT, array_of, table_of

_KEYS = ["name", "input_shapes", "input_types", "precision", "device"]
_SUMS = ["time_ns", "flops", "bytes"]
_FROM_CACHE, _ABOVE_ROOF, _SHORTCUT = "cache", "above_compute_roof", "fewer_flops"
_AT_LEAST, _NO_PEAK, _ABOVE_MEMORY = "at_least", "no_peak", "above_memory_roof"
_LARGEST_CACHE_BYTES = 2**28


def roofline(trace: Trace, scope: Scope, device_spec: str) -> pd.DataFrame:
    """Return the FLOPs, bytes and time of each operator, shapes and types, summed over its calls.

    `roof_share` is the least time that the device's peaks allow, over the time taken. It is never
    clamped. In a trace with no device, the time is the host's.
    """
    specs = specs_of(trace, device_spec, scope.hooks)
    calls = rated_calls(call_tree(trace), scope.hooks, specs, on_host=not trace.devices)
    return roofline_of(calls[scope.holds(calls)], specs)[0]


def roofline_of(calls: pd.DataFrame, specs: Specs) -> tuple[pd.DataFrame, Ints]:
    """Return the roofline table of these `rated_calls`, and the row that each call counts in."""
    # Calls with an unknown time, FLOPs or bytes get rows of their own, so that no sum is partial.
    keys = {column: array_of(calls, column) for column in (*_KEYS, "is_matrix", "shortcut")}
    row, first = _sorted_groups([*keys.values(), *(~present(calls, one) for one in _SUMS)])
    # pandas' sum rounds less than `bincount` does.
    totals = picked(calls, _SUMS[1:]).groupby(row).sum(min_count=1)
    flops, size = (totals[column].to_numpy() for column in _SUMS[1:])
    time_ns = sum_by(row, ints(calls, "time_ns", 0), len(first))
    table = {column: values[first] for column, values in keys.items()}
    table |= {column: plain_text(table[column]) for column in _KEYS[:3]}
    table["calls"] = sum_by(row, ints(calls, "weight"), len(first))
    table["time_ns"] = pd.arrays.IntegerArray(time_ns, ~present(calls, "time_ns")[first])
    own_specs = [specs.get(one) for one in table["device"].to_numpy(object, na_value=None)]
    counts = {
        column: pd.array(np.where(one < 2**63, one, np.nan), "Int64")
        for column, one in (("flops", flops), ("bytes", size))
    }
    shown = {column: table[column] for column in (*_KEYS, "calls", "time_ns")}
    return table_of(shown | counts | _rated(table, flops, size, own_specs)), row


def _sorted_groups(keys: list[Any]) -> tuple[Ints, Ints]:
    """Return `grouped` for keys of any dtype, with the groups in their order and nulls last."""
    ranked = []
    for values in keys:
        is_coded = isinstance(values, pd.Categorical)
        code = values.codes if is_coded else pd.factorize(values, sort=True)[0]
        ranked.append(np.where(code == NO_LINK, np.iinfo(np.int64).max, code.astype(np.int64)))
    group, first = grouped(*ranked)
    order = np.lexsort([one[first] for one in reversed(ranked)])
    return np.argsort(order)[group], first[order]


def _rated(
    table: Mapping[str, Any], flops: Floats, size: Floats, specs: list[DeviceSpec | None]
) -> dict[str, Any]:
    time_ns = table["time_ns"].to_numpy(np.float64, na_value=np.nan)
    time_ns = np.where(time_ns > 0, time_ns, np.nan)
    peaks = [
        (one.tflops.get(precision), min(one.tflops.values(), default=None), one.bandwidth_gbps)
        if one
        else (None, None, None)
        for one, precision in zip(specs, table["precision"].tolist(), strict=True)
    ]
    peak, lowest, bandwidth = np.array(peaks, np.float64).reshape(-1, 3).T
    memory_ns, compute_ns = size / bandwidth, flops / peak / 1e3
    # With no peak for its precision, a call is memory bound if it is so even at the lowest peak.
    at_worst_ns = flops / lowest / 1e3
    compute_ns = np.where(
        np.isnan(compute_ns) & (at_worst_ns <= memory_ns), at_worst_ns, compute_ns
    )
    compute_ns[table["shortcut"]] = np.nan
    # A matrix product is seldom memory bound, so its FLOPs give a share even with unknown bytes.
    by_flops = table["is_matrix"] & np.isnan(size) & ~np.isnan(compute_ns)
    share = np.maximum(compute_ns, np.where(by_flops, 0, memory_ns)) / time_ns
    notes = {
        _SHORTCUT: table["shortcut"],
        _ABOVE_ROOF: compute_ns > time_ns,
        _ABOVE_MEMORY: size - time_ns * bandwidth > _LARGEST_CACHE_BYTES * table["calls"],
        _FROM_CACHE: share > 1,
        _AT_LEAST: by_flops,
        _NO_PEAK: ~np.isnan(memory_ns) & ~np.isnan(flops) & np.isnan(compute_ns),
    }
    bounds = {"compute": compute_ns > memory_ns, "memory": compute_ns <= memory_ns}
    return {
        "tflops": flops / time_ns / 1e3,
        "bandwidth_gbps": size / time_ns,
        "intensity": flops / np.where(size > 0, size, np.nan),
        "bound": _first_that_holds(bounds),
        "roof_share": share,
        "note": _first_that_holds(notes),
        "device_spec": pd.array([one and one.name for one in specs], TEXT),
    }


def _first_that_holds(tests: Mapping[str, Mask]) -> Any:
    first = np.select(list(tests.values()), list(range(len(tests))), NO_LINK)
    return pd.array(list(tests), TEXT).take(first, allow_fill=True)


def _caveats(table: pd.DataFrame) -> Iterator[Diagnostic]:
    rateable = table[table["flops"].notna() & table["time_ns"].notna()]
    unknown_ns, all_ns = table.loc[table["flops"].isna(), "time_ns"].sum(), table["time_ns"].sum()
    yield Diagnostic(
        "no_costs",
        table["flops"].isna().all() or unknown_ns > all_ns / 4,
        "Much of the time is in operators of unknown FLOPs. Convolutions and attention need newer "
        "versions' Concrete Inputs, and paged attention the lengths in the step's marker. XLA "
        "records costs, but not on a GPU. For an operator that has no built-in cost, a plugin can "
        "give operator_costs.",
    )
    yield Diagnostic(
        "no_device_spec",
        (rateable["device_spec"].isna() | (rateable["note"] == _NO_PEAK)).sum(),
        "No plugin knows the peaks of this device, or of this precision on it, so these rows have "
        f"no share of the roof. Name a known device or give its peaks: --device-spec {EXAMPLE}",
    )
    yield Diagnostic(
        "above_compute_roof",
        (table["note"] == _ABOVE_ROOF).sum(),
        "Rows ran faster than the device can compute, so their FLOPs, their precision or the "
        "device's peaks are wrong. FP32 may have run as TF32.",
    )
    yield Diagnostic(
        "above_memory_roof",
        (table["note"] == _ABOVE_MEMORY).sum(),
        "Rows moved more data than the memory and any cache can, so their bytes or the device's "
        "peaks are wrong.",
    )


def _check(scope: Scope, device_spec: str) -> None:
    if device_spec:
        given_spec(device_spec, scope.hooks)


DEVICE_SPEC = Option(
    "device_spec", f"A known device's name, or dense TFLOP/s and GB/s as in {EXAMPLE}.", ""
)
ROOFLINE = Analysis(
    "roofline",
    "Each operator's FLOPs and bytes, and how near it came to the device's peaks.",
    roofline,
    options=(DEVICE_SPEC,),
    combine=largest_first("time_ns"),
    needs=("no_shapes",),
    caveats=_caveats,
    check=_check,
    reads="events",
)
