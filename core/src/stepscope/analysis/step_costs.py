"""What a device computed and moved in each step, as far as the operators' costs tell."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import CallTree, call_tree
from stepscope.analysis.costing import rated_calls, stopped_early
from stepscope.analysis.groups import group_totals, grouped, places_of_steps, positions_in
from stepscope.analysis.passes import backward_operators, recomputed_operators
from stepscope.analysis.peaks import Specs, narrow_peak
from stepscope.hooks.declarations import DeviceSpec
from stepscope.hooks.manager import Hooks
from stepscope.model.columns import among, codes, has_role, ints, present
from stepscope.model.compiling import FOR_COMPILER
from stepscope.model.terms import Term
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import MATRIX_FAMILIES, OPERATOR_ROLES, Family, Role
from stepscope.spans.nesting import follow, holds_at, subtree_sums, sum_by
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask
from stepscope.support.pandas_versions import array_of, table_of
from stepscope.support.wording import shortened

NO_SHAPES = "the trace has no shapes"
REPLAYED = "a replayed graph has no operators"
NO_OPERATOR = "some kernels have no operator"
LOST_KERNELS = "the trace lacks some kernels"
UNKNOWN_KERNELS = "other kernels may be products too"
_UNKNOWN_COSTS = "the costs of some operators are not known"


def peak_of(spec: DeviceSpec | None, precision: object = None) -> float:
    """Return the dense TFLOP/s for a precision. With none for it, the 16-bit peak stands in."""
    peaks: Mapping[Any, float] = spec.tflops if spec else {}
    return peaks.get(precision) or narrow_peak(spec) or np.nan


def step_costs(
    trace: Trace, specs: Specs, hooks: Hooks, steps: Ints
) -> tuple[dict[str, Floats], str]:
    """Return sums for each step on each device in turn, and why some products' FLOPs are not known.

    Products include convolutions and attention. A trace with no device has one sum for each step.

    | Key | Sum of |
    |---|---|
    | flops, recomputed_flops | the products' FLOPs, and the part that repeats a forward pass |
    | least_ns, recomputed_ns | the time that those would take at the device's peaks |
    | unrated_flops | the FLOPs for whose precision the device has no known peak |
    | product_bytes, bytes | the traffic of the products, and of all operators |
    | product_ns, known_product_ns | the products' time, and that of those with known FLOPs |
    | work_ns, known_work_ns | the same for all work and its bytes |
    | unknown_ns | the time of other kernels that may be products, such as those with no family |
    | lost | the products whose kernels are not in the trace |
    """
    tree, on_host = call_tree(trace), not trace.devices
    calls = rated_calls(tree, hooks, specs, on_host)
    flops, size, again, is_matrix = (
        array_of(calls, one) for one in ("flops", "bytes", "recomputed_flops", "is_matrix")
    )
    is_known = is_matrix & ~np.isnan(flops)
    flops, again = np.where(is_known, flops, 0), np.where(is_known, again, 0)
    if is_known.any():  # reading the args of every backward operator takes long
        again = np.where(_recomputes(tree)[calls.index], flops, again)
    peak = _peaks(calls, specs)
    of_calls = {
        "flops": flops,
        "recomputed_flops": again,
        "least_ns": flops / peak / 1e3,
        "recomputed_ns": again / peak / 1e3,
        "unrated_flops": np.where(np.isnan(peak), flops, 0),
        "product_bytes": np.where(is_known, size, np.nan),
        "bytes": size,
        "known_product_ns": ints(calls, "matrix_ns") * is_known,
        "known_work_ns": ints(calls, "work_ns") * ~np.isnan(size),
    }
    sums = _sums(calls, of_calls, steps, trace.devices)
    if on_host:
        sums |= _sums(tree.nodes, _on_the_host(tree, calls), steps, ())
    else:
        sums |= _sums(tree.work, _on_devices(tree, calls), steps, trace.devices)
    lost = places_of_steps(steps, calls, array_of(calls, "is_lost") & is_matrix & (not on_host))
    counts = sum_by(lost, np.ones_like(lost), len(steps))[positions_in(steps, steps)]
    # A launch does not name its device.
    sums["lost"] = counts.repeat(max(len(trace.devices), 1)).astype(np.float64)
    return sums, _reason(tree, calls, is_known)


def _sums(
    table: pd.DataFrame, columns: Mapping[str, Any], steps: Ints, devices: tuple[int, ...]
) -> dict[str, Floats]:
    """Sum columns by the table's `step` and `device`, for each step on each device in turn."""
    each = max(len(devices), 1)
    device = positions_in(np.array(devices), ints(table, "device")) if devices else 0
    rows = np.flatnonzero(np.broadcast_to(device, len(table)) != NO_LINK)
    cell = (array_of(table, "step") * each + device)[rows]
    # pandas' sum skips NaN, and rounds less than `bincount` does.
    totals = table_of({name: one[rows] for name, one in columns.items()}).groupby(cell).sum()
    wanted = (steps[:, None] * each + np.arange(each)).ravel()
    found = np.vstack([totals.to_numpy(np.float64), np.zeros(len(columns))])
    return dict(
        zip(columns, found[positions_in(totals.index.to_numpy(np.int64), wanted)].T, strict=True)
    )


def _peaks(calls: pd.DataFrame, specs: Specs) -> Floats:
    device, precision = ints(calls, "device"), array_of(calls, "precision")
    kind, first = grouped(device, pd.factorize(precision)[0])
    peaks = [
        peak_of(specs.get(None if device[at] == NO_LINK else int(device[at])), precision[at])
        for at in first
    ]
    return np.array(peaks, np.float64)[kind]


def _recomputes(tree: CallTree) -> Mask:
    """Return which nodes run a part of the forward pass again, for a checkpoint."""
    nodes, found = tree.nodes, recomputed_operators(tree, backward_operators(tree))
    if "framework_op" in nodes:
        ops = nodes["framework_op"].cat.categories
        again = [op for op in ops if tree.terms.meaning(Term.OP_PHASE, op) == "recomputation"]
        found |= among(nodes, "framework_op", again)
    inside: Mask = tree.innermost(found) != NO_LINK
    return inside


def _on_devices(tree: CallTree, calls: pd.DataFrame) -> dict[str, Ints]:
    work = tree.work
    computes = has_role(work, Role.KERNEL) & ~among(work, "family", [Family.COLLECTIVE])
    time_ns = ints(work, "duration_ns") * (computes & ~array_of(work, FOR_COMPILER))
    has_cost = _nodes_of(tree, calls, present(calls, "flops"))
    is_unknown = ~present(work, "family") & (tree.around_work(tree.innermost(has_cost)) == NO_LINK)
    is_unknown |= tree.terms.rows(work, Term.HIDDEN_PRODUCT)
    return {
        "product_ns": time_ns * among(work, "family", MATRIX_FAMILIES),
        "work_ns": time_ns,
        "unknown_ns": time_ns * is_unknown,
    }


def _nodes_of(tree: CallTree, calls: pd.DataFrame, chosen: Mask | bool) -> Mask:
    """Return which nodes are the chosen ones of these rated calls."""
    found = np.zeros(len(tree.nodes), bool)
    found[calls.index] = chosen
    return found


def _on_the_host(tree: CallTree, calls: pd.DataFrame) -> dict[str, Ints]:
    """Return the time of the host's products: the rated ones, and those with none in or around."""
    nodes = tree.nodes
    is_rated = _nodes_of(tree, calls, array_of(calls, "is_matrix"))
    is_apart = subtree_sums(tree.parent, (is_rated | stopped_early(tree)).astype(np.int64)) == 0
    is_apart &= among(nodes, "family", MATRIX_FAMILIES) & has_role(nodes, *OPERATOR_ROLES)
    is_product = tree.outermost(is_rated | is_apart) == np.arange(len(nodes))
    is_outermost = tree.outermost(has_role(nodes, *OPERATOR_ROLES)) == np.arange(len(nodes))
    return {
        "product_ns": tree.host_ns * is_product,
        "work_ns": tree.host_ns * is_outermost,
        "unknown_ns": np.zeros(len(nodes), np.int64),
    }


def _reason(tree: CallTree, calls: pd.DataFrame, is_known: Mask) -> str:
    """Return why most of the time of products with unknown FLOPs has none."""
    nodes, work = tree.nodes, tree.work
    call = tree.around_work(tree.innermost(_nodes_of(tree, calls, True)))
    is_left = among(work, "family", MATRIX_FAMILIES) & present(work, "step")
    is_left &= ~holds_at(_nodes_of(tree, calls, is_known), call) & ~array_of(work, FOR_COMPILER)
    if not is_left.any():
        return _UNKNOWN_COSTS if present(nodes, "input_shapes").any() else NO_SHAPES
    is_replayed = holds_at(has_role(nodes, Role.GRAPH_LAUNCH), tree.node_of_work)
    # Each cause is the code of an operator's name, or one of these below zero.
    causes = {-1: NO_OPERATOR, -2: REPLAYED, -3: NO_SHAPES}
    has_shapes = holds_at(present(nodes, "input_shapes"), call)
    cause = np.select(
        [is_replayed, call == NO_LINK, ~has_shapes],
        [-2, -1, -3],
        follow(codes(nodes, "name"), call),
    )
    time_ns = group_totals(ints(work, "duration_ns")[is_left], cause[is_left])
    worst = int(cause[is_left][time_ns == time_ns.max()].min())
    return (
        causes.get(worst)
        or f"the cost of {shortened(nodes['name'].cat.categories[worst], 50)} is not known"
    )
