"""One side of a diff: what its mean step is made of."""

from concurrent.futures import Executor

import attrs
import numpy as np
import pandas as pd

from stepscope.advice.summary import FILES
from stepscope.analysis.common.call_tree import call_tree
from stepscope.analysis.common.calls import CallTree
from stepscope.analysis.common.table import Scope, Table, finished
from stepscope.analysis.diagnostics import WARNINGS
from stepscope.analysis.operators import UNATTRIBUTED, dispatched_again, owners
from stepscope.analysis.request import Request
from stepscope.analysis.run import run
from stepscope.analysis.selection import Selection
from stepscope.analysis.steps import STEPS
from stepscope.errors import StepscopeError
from stepscope.model.collection import TraceCollection
from stepscope.model.columns import codes, has_role, ints, present
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import OPERATOR_ROLES, Role
from stepscope.timeline.nesting import follow, sum_by
from stepscope.timeline.spans import NO_LINK, Mask

FAMILY, ON_DEVICE, ON_HOST = "family", "operator_device", "operator_host"


@attrs.frozen(eq=False, repr=False)
class Side:
    """`steps` has each step's times, as means over ranks and devices.

    `parts` has the `time_ns` and `calls` in a mean step of each `kind` and `name`, and the
    operator that it is mostly `inside`.
    """

    files: pd.DataFrame
    steps: pd.DataFrame
    parts: pd.DataFrame
    diagnostics: pd.DataFrame


def side_of(traces: TraceCollection, selection: Selection, executor: Executor | None) -> Side:
    requests = [Request(one) for one in (FILES, STEPS, Table("parts", "", _parts), WARNINGS)]
    files, steps, parts, diagnostics = run(traces, requests, selection, executor)
    source = files["source"].iloc[0]
    if (diagnostics["code"] == "aggregated").any():
        raise StepscopeError(f"{source}: it holds totals, and no steps. Give the original trace.")
    if steps.empty:
        raise StepscopeError(f"{source}: it has no step to compare.")
    by_rank = steps.filter(regex="^(rank|step|.*_ns)$").groupby(["step", "rank"]).mean()
    groups = parts.sort_values("weight_ns").groupby(["kind", "name"], as_index=False)
    parts = groups.agg({"time_ns": "sum", "calls": "sum", "inside": "last"})
    parts[["time_ns", "calls"]] /= steps["rank"].nunique()
    return Side(files, by_rank.groupby("step").mean(), parts, diagnostics)


def _parts(trace: Trace, scope: Scope) -> pd.DataFrame:
    tree = call_tree(trace)
    work = tree.work[in_steps := present(tree.work, "step") & scope.holds(tree.work)]
    family = work["family"].astype("str").fillna("unknown")
    family = family.where(has_role(work, Role.KERNEL), work["role"].astype("str"))
    tables = [
        pd.DataFrame({"kind": FAMILY, "name": family, "time_ns": work["duration_ns"], "calls": 1})
    ]
    # Of a trace without operators, nothing is known by operator.
    if has_role(tree.nodes, *OPERATOR_ROLES).any() or not trace.devices:
        tables += _operators(tree, in_steps, present(tree.nodes, "step") & scope.holds(tree.nodes))
    rows = pd.concat(tables).reindex(columns=["kind", "name", "inside", "time_ns", "calls"])
    rows = rows.astype({"kind": "str", "name": "str", "inside": "str"})
    table = rows.groupby(["kind", "name", "inside"], dropna=False, as_index=False).sum()
    steps = max(int(scope.holds(trace.steps).sum()), 1)
    count = steps * np.where(table["kind"] == ON_HOST, 1, max(len(trace.devices), 1))
    times = {"time_ns": table["time_ns"] / count, "calls": table["calls"] / count}
    return finished(table.assign(weight_ns=table["time_ns"], **times))


def _operators(tree: CallTree, work_counts: Mask, node_counts: Mask) -> list[pd.DataFrame]:
    """An operator's host time includes its runtime calls, whose names differ between vendors."""
    owner, size = owners(tree), len(tree.nodes)
    of_work, work_ns = tree.around_work(owner), ints(tree.work, "duration_ns") * work_counts
    host_ns = sum_by(owner, tree.host_self_ns * node_counts, size)
    device_ns = sum_by(of_work, work_ns, size)
    is_call = node_counts & ~dispatched_again(codes(tree.nodes, "name"), tree.parent)
    nodes = np.flatnonzero((owner == np.arange(size)) & (node_counts | (device_ns > 0)))
    table = pd.DataFrame(
        {
            "name": tree.names(nodes),
            "inside": tree.names(follow(owner, tree.parent[nodes])),
            "calls": is_call[nodes].astype(np.int64),
            ON_HOST: host_ns[nodes],
            ON_DEVICE: device_ns[nodes],
        }
    )
    table["inside"] = table["inside"].mask(codes(table, "inside") == codes(table, "name"))
    table = table.groupby(["name", "inside"], dropna=False, as_index=False).sum()
    launching = table[table.groupby("name")[ON_DEVICE].transform("sum") > 0]
    lost = work_counts & (of_work == NO_LINK)
    unattributed = {"name": [UNATTRIBUTED], "time_ns": work_ns[lost].sum(), "calls": lost.sum()}
    return [
        table.assign(kind=ON_HOST, time_ns=table[ON_HOST]),
        launching.assign(kind=ON_DEVICE, time_ns=launching[ON_DEVICE]),
        pd.DataFrame(unattributed).assign(kind=ON_DEVICE).head(int(lost.any())),
    ]
