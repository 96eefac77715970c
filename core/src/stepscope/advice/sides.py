"""One side of a diff: what its mean step is made of."""

from functools import cached_property

import attrs
import numpy as np
import pandas as pd

from stepscope.advice.summary import FILES, steps_in_the_mean
from stepscope.analysis.call_tree import CallTree, call_tree
from stepscope.analysis.tables.devices import DEVICES
from stepscope.analysis.tables.diagnostics import DIAGNOSTICS
from stepscope.analysis.tables.operators import UNATTRIBUTED, dispatched_again, owners
from stepscope.analysis.tables.steps import COUNTED_STEPS
from stepscope.analysis.tabulation import finished
from stepscope.hooks.analysis import Analysis, Scope
from stepscope.model.columns import codes, has_role, ints, present
from stepscope.model.counting import OF_INCOMPLETE_STEPS
from stepscope.model.diagnostics import BACKLOG, LOST_RANKS, has_code
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import OPERATOR_ROLES, SYNC_ROLES, Role
from stepscope.session.collection import Session
from stepscope.session.request import Request, Selection
from stepscope.session.runner import run
from stepscope.spans.nesting import follow
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.errors import StepscopeError
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import TEXT, concatenated

FAMILY, KERNEL, ON_DEVICE, ON_HOST = "family", "kernel", "operator_device", "operator_host"
# `inside` is an operator's caller, or the operator that launched a kernel.
_KEYS = ["kind", "name", "inside", "step"]
_AMOUNTS = ["time_ns", "calls"]


@frozen(eq=False, repr=False)
class Side:
    """One of the two runs in a diff."""

    files: pd.DataFrame
    devices: pd.DataFrame
    by_rank: pd.DataFrame  # the rows of the `steps` table that are compared
    rank_parts: pd.DataFrame  # the time and calls of each part, by rank and step
    diagnostics: pd.DataFrame
    left_out: tuple[int, ...] = ()  # the ranks that are not compared, as the other side lacks them

    @cached_property
    def steps(self) -> pd.DataFrame:
        """Each step's times, as means over ranks and devices."""
        times = self.by_rank.filter(regex="^(rank|step|.*_ns)$")
        return times.groupby(["step", "rank"]).mean().groupby("step").mean()

    @cached_property
    def parts(self) -> pd.DataFrame:
        """`time_ns` and `calls` per mean step by `kind` and `name`. `inside` is the main caller."""
        parts = self._in_a_mean_step.groupby(["kind", "name"], as_index=False)
        return parts.agg({"time_ns": "sum", "calls": "sum", "inside": "last"})

    @cached_property
    def launches(self) -> pd.DataFrame:
        """`time_ns` and `calls` per mean step of each kernel `name`, by its `operator`."""
        parts = self._in_a_mean_step
        kernels = parts[parts["kind"] == KERNEL].rename(columns={"inside": "operator"})
        return kernels.groupby(["operator", "name"], as_index=False)[_AMOUNTS].sum()

    @cached_property
    def _in_a_mean_step(self) -> pd.DataFrame:
        """Each rank's parts, shortest first, divided so that they add up to the mean step."""
        steps = self.by_rank[["rank", "step"]].drop_duplicates()
        groups = self.rank_parts.merge(steps).groupby(["rank", *_KEYS[:-1]], dropna=False)
        parts = groups[_AMOUNTS].sum().reset_index().sort_values("time_ns", kind="stable")
        counts = parts["rank"].map(steps["rank"].value_counts()) * steps["rank"].nunique()
        parts[_AMOUNTS] = parts[_AMOUNTS].div(counts, axis=0)
        return parts

    @property
    def ranks(self) -> set[int]:
        return set(self.by_rank["rank"].tolist())

    @property
    def lacks_ranks(self) -> bool:
        """Whether a rank of its job has no file, or no complete step."""
        is_told = self.diagnostics["code"].isin(LOST_RANKS).any()
        return bool(is_told) or len(self.ranks) < max(len(self.files), self.files["world"].max())


def side_of(session: Session, selection: Selection) -> Side:
    wanted = (FILES, DEVICES, COUNTED_STEPS, _PARTS, DIAGNOSTICS)
    requests = {one.name: Request(one) for one in wanted}
    files, devices, steps, parts, diagnostics = run(session, requests, selection).tables.values()
    source = files["source"].iloc[0]
    if (diagnostics["code"] == "aggregated").any():
        raise StepscopeError(f"{source}: it holds totals, and no steps. Give the original trace.")
    for reason in diagnostics.loc[diagnostics["code"] == "different_runs", "message"]:
        raise StepscopeError(f"{source}: it has no one mean step to compare. {reason}")
    if steps.empty:
        reasons = diagnostics.loc[diagnostics["code"].isin(OF_INCOMPLETE_STEPS), "message"]
        raise StepscopeError(
            " ".join([f"{source}: it has no complete step to compare.", *reasons.head(1)])
        )
    return Side(files, devices, steps_in_the_mean(steps, files), parts, diagnostics)


def comparable(base: Side, new: Side) -> tuple[Side, Side]:
    """Drop from each side the ranks and steps that the other lost, which would read as a change."""
    return _limited_to(base, new), _limited_to(new, base)


def _limited_to(own: Side, other: Side) -> Side:
    rows = own.by_rank
    # No file says how many replicas there are, so only the other side shows that one is missing.
    has_more_replicas = (own.diagnostics["code"] == "replicas").any() and other.ranks < own.ranks
    if (other.lacks_ranks or has_more_replicas) and own.ranks & other.ranks:
        rows = rows[rows["rank"].isin(other.ranks)]
    if other.files["has_lost"].any():
        is_shared = rows["step"].isin(other.by_rank["step"])
        has_them = other.by_rank["step"].isin(rows["step"]).all() or own.files["has_lost"].any()
        rows = rows[is_shared] if has_them and is_shared.any() else rows
    return attrs.evolve(own, by_rank=rows, left_out=tuple(sorted(own.ranks - set(rows["rank"]))))


def _parts(trace: Trace, scope: Scope) -> pd.DataFrame:
    """Return the time and calls of each family, kernel and operator by step, as devices' means."""
    tree, devices = call_tree(trace), trace.counted_devices
    counts = present(tree.work, "step") & scope.holds(tree.work)
    counts &= np.isin(ints(tree.work, "device"), devices)
    work = tree.work[counts]
    family = work["family"].astype(TEXT).fillna("unknown")
    family = family.where(has_role(work, Role.KERNEL), work["role"].astype(TEXT))
    tables = [work[["step"]].assign(kind=FAMILY, name=family, time_ns=work["duration_ns"], calls=1)]
    owner = owners(tree, np.arange(len(tree.nodes)))
    kernels = work[["name", "step"]].assign(
        inside=tree.names(tree.around_work(owner)[counts]), time_ns=work["duration_ns"], calls=1
    )[has_role(work, Role.KERNEL)]
    groups = kernels.groupby(_KEYS[1:], dropna=False, as_index=False, observed=True)
    tables.append(groups.sum().assign(kind=KERNEL))
    # A device's trace with no operators gets no rows by operator.
    if has_role(tree.nodes, *OPERATOR_ROLES).any() or not trace.devices:
        tables += _operators(trace, tree, owner, counts, scope)
    rows = concatenated(tables).reindex(columns=[*_KEYS, "time_ns", "calls"])
    rows = rows.astype({"kind": TEXT, "name": TEXT, "inside": TEXT, "step": "int64"})
    table = rows.groupby(_KEYS, dropna=False, as_index=False).sum()
    count = np.where(table["kind"] == ON_HOST, 1, max(len(devices), 1))
    return finished(table.assign(time_ns=table["time_ns"] / count, calls=table["calls"] / count))


def _operators(
    trace: Trace, tree: CallTree, owner: Ints, work_counts: Mask, scope: Scope
) -> list[pd.DataFrame]:
    """Return the rows by operator. Host time includes runtime calls, whose names vary by vendor."""
    name = codes(tree.nodes, "name")
    inside = follow(owner, tree.parent)
    inside[follow(name, inside) == name] = NO_LINK

    def summed(of: Ints, steps: "pd.Series[int]", time_ns: Ints, calls: Ints) -> pd.DataFrame:
        names = {"name": tree.names(of), "inside": tree.names(follow(inside, of))}
        table = pd.DataFrame({**names, "step": steps.array, "time_ns": time_ns, "calls": calls})
        return table.groupby(_KEYS[1:], dropna=False, as_index=False, observed=True).sum()

    is_call = (owner == np.arange(len(owner))) & ~dispatched_again(name, tree.parent)
    at = present(tree.nodes, "step") & scope.holds(tree.nodes) & (owner != NO_LINK)
    host_ns = _host_times(trace, tree)
    on_host = summed(owner[at], tree.nodes["step"][at], host_ns[at], is_call[at].astype(np.int64))
    work, of_work = tree.work[work_counts], tree.around_work(owner)[work_counts]
    is_lost = (of_work == NO_LINK).astype(np.int64)
    on_device = summed(of_work, work["step"], ints(work, "duration_ns"), is_lost)
    launching = on_host[on_host["name"].isin(on_device["name"][on_device["time_ns"] > 0])]
    on_device = on_device[on_device["name"].isin(launching["name"]) | (on_device["time_ns"] > 0)]
    return [
        on_host.assign(kind=ON_HOST),
        launching.assign(kind=ON_DEVICE, time_ns=0),
        on_device.assign(kind=ON_DEVICE, name=on_device["name"].astype(TEXT).fillna(UNATTRIBUTED)),
    ]


def _host_times(trace: Trace, tree: CallTree) -> Ints:
    """Return each node's own host time, minus any wait for a backlog before the first step."""
    host_ns = tree.host_self_ns
    if len(trace.steps) and has_code(trace.diagnostics, BACKLOG):
        early_ns = ints(trace.steps, "start_ns")[0] - ints(tree.nodes, "start_ns")
        waits = has_role(tree.nodes, *SYNC_ROLES, Role.BLOCKING_COPY, Role.COPY_LAUNCH)
        host_ns -= waits * early_ns.clip(0, host_ns)
    return host_ns


_PARTS = Analysis("parts", "", _parts, reads="events")
