"""The `utilization` table: each step's share of the device's peak FLOP/s and memory bandwidth."""

import math
from collections.abc import Hashable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from stepscope.analysis.given_flops import (
    MOST_FLOPS,
    TOO_FEW,
    check_counts,
    with_flops,
    with_parameters,
)
from stepscope.analysis.peaks import EXAMPLE, Specs, given_spec, specs_of
from stepscope.analysis.step_costs import (
    LOST_KERNELS,
    NO_SHAPES,
    REPLAYED,
    UNKNOWN_KERNELS,
    peak_of,
    step_costs,
)
from stepscope.analysis.tables.roofline import DEVICE_SPEC
from stepscope.analysis.tabulation import table_from
from stepscope.hooks.analysis import Analysis, Option, Scope
from stepscope.model.columns import among, has_number, has_role, ints, present
from stepscope.model.diagnostics import UNKNOWN_DEVICE_WORK, Diagnostic, has_code
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import MATRIX_FAMILIES, Role
from stepscope.spans.sets import NO_LINK, Floats, Mask
from stepscope.support.pandas_versions import TEXT, arrays_of, table_of

# A figure stands as it is from the first coverage on, and as a lower bound from the second.
WHOLE, ENOUGH = 0.98, 0.5
NO_PRODUCTS = "no matrix product, convolution or attention ran"
_MUCH_UNKNOWN = 0.1
# Unpacking the inputs of every call would take longer than all the rest of a summary.
_MOST_EVENTS, _MOST_RANKS = 100_000, 16
_OF_A_DEVICE = {"device": "int64", "counts": "bool", "device_spec": TEXT}
_OF_A_DEVICE |= {"peak": "float64", "peak_gbps": "float64"}


def utilization(
    trace: Trace,
    scope: Scope,
    device_spec: str,
    flops_per_step: float,
    parameters: float,
    tokens_per_step: float,
) -> pd.DataFrame:
    """Return each step's model FLOPs and bytes on each device, and their shares of its peaks.

    `mfu` is the time that the products, convolutions and attention would take at the dense peak for
    their precision, over the step's window. `hfu` counts recomputation too.
    """
    windows = _windows(trace, scope, trace.shared_steps[scope.holds(trace.shared_steps)])
    table = _measured(trace, scope, device_spec, windows)
    if flops_per_step:
        table = with_flops(table, flops_per_step)
    elif parameters:
        table = with_parameters(table, trace, scope, parameters, tokens_per_step)
    return _finished(table)


def _of_a_sample(trace: Trace, scope: Scope, device_spec: str) -> pd.DataFrame:
    """Return the rows of the steps and ranks that count, or of as many as are quick."""
    steps, events = scope.counted(trace), trace.shared_events
    is_chosen = scope.rank is not None or trace.rank % math.ceil(scope.ranks / _MOST_RANKS) == 0
    if steps.empty or trace.is_aggregated or not trace.devices or not is_chosen:
        return table_of({"step": np.empty(0, np.int64)})
    windows = _windows(trace, scope, steps)
    if not (present(events, "input_shapes") | present(events, "xla_op")).any():
        products = has_role(events, Role.KERNEL) & among(events, "family", MATRIX_FAMILIES)
        return windows.head(len(steps) if products.any() else 0).assign(
            **dict.fromkeys(("tflops", "mfu", "bandwidth_share"), np.nan),
            bound=None,
            reason=NO_SHAPES,
            counts=True,
        )
    if (stride := math.ceil(len(events) * len(steps) / len(trace.shared_steps) / _MOST_EVENTS)) > 1:
        phases = windows.groupby("phase", dropna=False)["step"]
        middle = phases.transform("size").clip(upper=stride) // 2
        windows = windows[phases.cumcount() % stride == middle]
        is_inside = has_number(events, "step", ints(windows, "step"))
        trace = trace.with_rows(np.flatnonzero(is_inside))
    return _finished(_measured(trace, scope, device_spec, windows))


def _windows(trace: Trace, scope: Scope, steps: pd.DataFrame) -> pd.DataFrame:
    batches = list(map(cache(scope.hooks.describe_batch), steps["name"]))
    step = ints(steps, "step")
    return table_of(
        {
            "step": step.copy(),
            "phase": pd.array([one and one.phase for one in batches], TEXT),
            "tokens": np.array([one and one.tokens for one in batches], np.float64),
            "duration_ns": ints(steps, "end_ns") - ints(steps, "start_ns"),
            "complete": ~np.isin(step, list(trace.incomplete_steps)),
        }
    )


def _measured(trace: Trace, scope: Scope, device_spec: str, windows: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each of these steps on each device, with what its operators cost."""
    specs = specs_of(trace, device_spec, scope.hooks)
    table = _on_each_device(trace, specs, windows)
    sums, reason = step_costs(trace, specs, scope.hooks, ints(windows, "step"))
    rows = len(table["step"])

    coverage = _share(sums["known_product_ns"], sums["product_ns"])
    is_doubtful = sums["unknown_ns"] > _MUCH_UNKNOWN * sums["work_ns"]
    is_doubtful |= has_code(trace.diagnostics, UNKNOWN_DEVICE_WORK)
    tests = [coverage < WHOLE, sums["lost"] > 0, is_doubtful]
    tests += [np.full(rows, not sums["product_ns"].any()), np.ones(rows, bool)]
    reasons = np.array([reason, LOST_KERNELS, UNKNOWN_KERNELS, NO_PRODUCTS, None], object)
    why = reasons[np.argmax(tests, axis=0)]
    # Beside steps with products, one with none has no FLOPs.
    is_told = (coverage >= ENOUGH) | pd.isna(why)
    is_rated = is_told & ~table["device_spec"].isna() & (sums["unrated_flops"] == 0)
    bytes_coverage = _share(sums["known_work_ns"], sums["work_ns"])
    waits_for_memory = sums["product_bytes"] / table["peak_gbps"] > sums["least_ns"]
    bound = np.where(waits_for_memory, "memory", "compute").astype(object)
    return table_of(
        {
            **table,
            "flops": _only(sums["flops"] - sums["recomputed_flops"], is_told),
            "least_ns": _only(sums["least_ns"] - sums["recomputed_ns"], is_rated),
            "recomputed_ns": _only(sums["recomputed_ns"], is_told),
            "coverage": coverage,
            "mfu_at_least": is_told & ~pd.isna(why),
            "bytes": _only(sums["bytes"], bytes_coverage >= ENOUGH),
            "bytes_coverage": bytes_coverage,
            "bandwidth_at_least": (bytes_coverage >= ENOUGH) & (bytes_coverage < WHOLE),
            "bound": pd.array(_only(bound, is_rated & (sums["flops"] > 0)), TEXT),
            "basis": pd.array(["shapes"] * rows, TEXT),
            "reason": pd.array(why, TEXT),
        }
    )


def _on_each_device(trace: Trace, specs: Specs, windows: pd.DataFrame) -> dict[Hashable, Any]:
    """Return the columns of each window on each device, with that device's peaks."""
    counted = trace.counted_devices
    devices = [
        (
            NO_LINK if device is None else device,
            device is None or device in counted,
            spec and spec.name,
            peak_of(spec),
            spec.bandwidth_gbps if spec else np.nan,
        )
        for device in trace.devices or (None,)
        for spec in [specs.get(device)]
    ]
    window, device = np.divmod(np.arange(len(windows) * len(devices)), len(devices))
    parts = (windows, window), (table_from(devices, _OF_A_DEVICE), device)
    return {name: one[rows] for table, rows in parts for name, one in arrays_of(table).items()}


def _only(values: npt.NDArray[Any], is_known: Mask) -> npt.NDArray[Any]:
    return np.where(is_known, values, np.nan)


def _share(part: Floats, whole: Floats) -> Floats:
    share: Floats = np.minimum(part / _only(whole, whole > 0), 1)
    return share


def _finished(table: pd.DataFrame) -> pd.DataFrame:
    """Return the public columns. An incomplete step's window gives no rate."""
    own = arrays_of(table)
    window_ns = _only(own["duration_ns"], own["complete"] & (own["duration_ns"] > 0))
    flops, size = (_only(own[one].round(), own[one] < MOST_FLOPS) for one in ("flops", "bytes"))
    texts = ("bound", "basis", "reason", "device_spec")
    return table_of(
        {
            "step": own["step"].copy(),
            "device": pd.arrays.IntegerArray(own["device"].copy(), own["device"] == NO_LINK),
            "phase": own["phase"],
            "duration_ns": own["duration_ns"].copy(),
            "flops": pd.array(flops, "Int64"),
            "tflops": flops / window_ns / 1e3,
            "mfu": own["least_ns"] / window_ns,
            "hfu": (own["least_ns"] + own["recomputed_ns"]) / window_ns,
            "coverage": own["coverage"].copy(),
            "bytes": pd.array(size, "Int64"),
            "bandwidth_gbps": size / window_ns,
            "bandwidth_share": size / window_ns / own["peak_gbps"],
            "bytes_coverage": own["bytes_coverage"].copy(),
            **{one: own[one].astype(bool) for one in ("mfu_at_least", "bandwidth_at_least")},
            **{one: pd.array(own[one], TEXT) for one in texts},
            "counts": own["counts"] & own["complete"],
            "complete": own["complete"].copy(),
        }
    )


def what_to_give(reason: str) -> str:
    """Return what a user can do about FLOPs that are not known for this reason."""
    first = {
        NO_SHAPES: "Record with shapes, or give",
        REPLAYED: "Give the graph's capture with --graph-capture, or give",
    }
    return f"{first.get(reason, 'Give')} --flops-per-step, or --parameters and --tokens-per-step."


def _caveats(table: pd.DataFrame) -> Iterator[Diagnostic]:
    table = table[table["counts"]]
    reasons = table["reason"].dropna()
    reason = reasons.mode().iloc[0] if len(reasons) else ""
    yield Diagnostic(
        "no_products",
        reason == NO_PRODUCTS,
        f"The steps have no FLOPs to count, as {NO_PRODUCTS}.",
    )
    yield Diagnostic(
        "unknown_flops",
        len(reasons) * (reason not in (NO_PRODUCTS, TOO_FEW)),
        f"Steps' FLOPs are not all known, as {reason}. {what_to_give(reason)}",
    )
    yield Diagnostic(
        "given_flops_too_few",
        (reasons == TOO_FEW).sum(),
        f"In these steps, {TOO_FEW} than were given. --parameters and --tokens-per-step are for "
        "the whole job, so with several replicas, give the tokens of them all.",
    )
    yield Diagnostic(
        "no_device_spec",
        (table["tflops"].notna() & table["mfu"].isna()).sum(),
        "The peaks of this device, or of a precision on it, are not known, so these steps have no "
        f"MFU. Name a known device or give its peaks: --device-spec {EXAMPLE}",
    )
    yield Diagnostic(
        "above_compute_roof",
        (table[["mfu", "hfu"]].max(axis=1) > 1).sum(),
        "Steps ran faster than the device can compute, so their FLOPs or the device's peaks are "
        "wrong. --flops-per-step is for one device.",
    )
    yield Diagnostic(
        "above_memory_roof",
        (table["bandwidth_share"] > 1).sum(),
        "Steps moved more data than the memory can, so their bytes or its peak are wrong.",
    )


def _check(
    scope: Scope, device_spec: str, flops_per_step: float, parameters: float, tokens_per_step: float
) -> None:
    if device_spec:
        given_spec(device_spec, scope.hooks)
    check_counts(flops_per_step, parameters, tokens_per_step)


_count = partial(Option, default=0.0, metavar="N")
UTILIZATION = Analysis(
    "utilization",
    "Each step's share of the device's peak FLOP/s (MFU) and memory bandwidth.",
    utilization,
    options=(
        DEVICE_SPEC,
        _count("flops_per_step", "The model's FLOPs in one step on one device, as in 3e14."),
        _count("parameters", "The whole model's parameters that a token uses, as in 8e9."),
        _count("tokens_per_step", "The tokens of one step, over all of the job's devices."),
    ),
    caveats=_caveats,
    check=_check,
    reads="events",
)
SAMPLED_UTILIZATION = Analysis(
    "sampled utilization", "", _of_a_sample, options=(DEVICE_SPEC,), reads="totals"
)
