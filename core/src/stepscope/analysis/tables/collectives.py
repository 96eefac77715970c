"""The `collectives` table: each collective's size, wait, transfer time and bandwidth."""

import pandas as pd

from stepscope.analysis.collectives.facts import bus_factor
from stepscope.analysis.collectives.matching import MATCHED_COLLECTIVES, MatchedCollectives
from stepscope.analysis.collectives.messages import unpaired
from stepscope.analysis.mean_step import STEPS_SUMMED, steps_by_rank
from stepscope.analysis.tabulation import finished
from stepscope.hooks.analysis import Analysis, Job, Option, Scope
from stepscope.model.trace import Trace

_COLUMNS = [
    *("rank", "step", "device", "collective", "name", "bytes", "group", "group_size", "messages"),
    *("ranks", "start_ns", "duration_ns", "wait_ns", "transfer_ns", "algorithm_gbps", "bus_gbps"),
]


def collectives(job: Job, by: str) -> pd.DataFrame:
    """Return each rank's collectives, with their time split into waiting and transfer.

    The transfer is the shortest duration among the ranks. A call that is found on no other
    rank has its whole duration as the transfer, and no wait. Neither is known if a rank of the
    group is missing, cut off or of another run, or for a send or receive with no partner.
    """
    calls = selected_calls(job)
    if by == "name" and job.scope.for_a_mean:
        counted = _counted_steps(job)
        table = finished(totals_by_name(calls.merge(counted) if len(counted) else calls))
        table.attrs[STEPS_SUMMED] = steps_by_rank(counted)
        return table
    if by == "name":
        return finished(totals_by_name(calls))
    calls = _without_partial_times(calls)
    rated_ns = calls["transfer_ns"].mask(calls["is_hidden"])
    return finished(_with_bandwidths(calls, calls["bytes"], rated_ns), _COLUMNS)


def _complete_steps(trace: Trace, scope: Scope, **_: object) -> pd.DataFrame:
    return scope.counted(trace)[["step"]]


def _counted_steps(job: Job) -> pd.DataFrame:
    matched: MatchedCollectives = job.result(MATCHED_COLLECTIVES)
    return matched.without_cut_steps(job.stacked())


def selected_calls(job: Job) -> pd.DataFrame:
    matched: MatchedCollectives = job.result(MATCHED_COLLECTIVES)
    return matched.calls[job.scope.holds(matched.calls)]


def totals_by_name(calls: pd.DataFrame) -> pd.DataFrame:
    """Return each rank's totals by collective name and process group.

    Bytes count the calls whose size is recorded, and bandwidths those whose transfer is known too.
    Calls in a step that another rank lacks are left out, unless that is all of them.
    """
    calls = _without_partial_times(
        calls if calls["in_cut_step"].all() else calls[~calls["in_cut_step"]]
    )
    is_rated = calls["bytes"].notna() & calls["transfer_ns"].notna() & ~calls["is_hidden"]
    calls = calls.assign(
        rated_ns=calls["transfer_ns"].where(is_rated), rated_bytes=calls["bytes"].where(is_rated)
    )
    groups = calls.groupby(["rank", "name", "group", "group_size"], dropna=False)
    sums = groups[["bytes", "duration_ns", "wait_ns", "transfer_ns", "rated_ns", "rated_bytes"]]
    table = groups.size().to_frame("calls").join(sums.sum(min_count=1)).reset_index()
    table = table.rename(columns={"duration_ns": "total_ns"})
    table = table.sort_values("total_ns", ascending=False, kind="stable")
    return _with_bandwidths(table, table.pop("rated_bytes"), table.pop("rated_ns"))


def _without_partial_times(calls: pd.DataFrame) -> pd.DataFrame:
    """Null the times that are not known, and leave out the time that a message was only pending."""
    is_partial = calls["is_partial"] | unpaired(calls)
    return calls.assign(
        duration_ns=calls["duration_ns"] - calls["pending_ns"],
        wait_ns=(calls["wait_ns"] - calls["pending_ns"]).mask(is_partial),
        transfer_ns=calls["transfer_ns"].astype("Int64").mask(is_partial),
    )


def _with_bandwidths(
    table: pd.DataFrame, size: "pd.Series[int]", time_ns: "pd.Series[int]"
) -> pd.DataFrame:
    algorithm = size.astype("float64") / time_ns.where(time_ns > 0).astype("float64")
    bus = algorithm * bus_factor(table["name"], table["group_size"])
    return table.assign(algorithm_gbps=algorithm, bus_gbps=bus)


COLLECTIVES = Analysis(
    "collectives",
    "Each collective's size and group, its wait for the last rank, and its bandwidth.",
    _complete_steps,
    options=(Option("by", "A row for each call, or totals.", "call", choices=("call", "name")),),
    needs=(
        *("no_collectives", "lone_rank", "partly_matched", "inferred_peers"),
        *("no_collective_groups", "no_collective_sizes"),
    ),
    uses=[MATCHED_COLLECTIVES],
    reduce=collectives,
    reads="events",
)
