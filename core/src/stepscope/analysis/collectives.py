"""The `collectives` table."""

import pandas as pd

from stepscope.analysis.common.table import Scope, finished
from stepscope.analysis.job.calls import collective_calls
from stepscope.analysis.job.job_table import JobTable
from stepscope.analysis.job.matching import Matched
from stepscope.analysis.job.operations import bus_factor
from stepscope.plugins.declarations import Option

_COLUMNS = [
    *("rank", "step", "device", "collective", "name", "bytes", "group", "group_size", "messages"),
    *("ranks", "start_ns", "duration_ns", "wait_ns", "transfer_ns", "algorithm_gbps", "bus_gbps"),
]


def collectives(job: Matched, scope: Scope, by: str) -> pd.DataFrame:
    """Return each rank's collectives, with their time split into waiting and transfer.

    The transfer is the shortest duration among the ranks. A call that is found on no other
    rank has its whole duration as the transfer, and no wait.
    """
    calls = job.calls[scope.holds(job.calls)]
    if by == "name":
        return finished(totals_by_name(calls))
    return finished(_with_bandwidths(calls, calls["transfer_ns"]), _COLUMNS)


def totals_by_name(calls: pd.DataFrame) -> pd.DataFrame:
    """Bytes and bandwidths are those of the calls whose size is recorded."""
    calls = calls.assign(sized_ns=calls["transfer_ns"].where(calls["bytes"].notna(), 0))
    groups = calls.groupby(["rank", "name", "group", "group_size"], dropna=False)
    times = groups[["duration_ns", "wait_ns", "transfer_ns", "sized_ns"]].sum(min_count=1)
    counts = {"calls": groups.size(), "bytes": groups["bytes"].sum(min_count=1)}
    table = pd.DataFrame(counts).join(times).rename(columns={"duration_ns": "total_ns"})
    table = table.reset_index().sort_values("total_ns", ascending=False, kind="stable")
    return _with_bandwidths(table.drop(columns="sized_ns"), table["sized_ns"])


def _with_bandwidths(table: pd.DataFrame, time_ns: "pd.Series[int]") -> pd.DataFrame:
    algorithm = table["bytes"].astype("float64") / time_ns.where(time_ns > 0)
    bus = algorithm * bus_factor(table["name"], table["group_size"])
    return table.assign(algorithm_gbps=algorithm, bus_gbps=bus)


COLLECTIVES = JobTable(
    "collectives",
    "Each collective's size and group, its wait for the last rank, and its bandwidth.",
    collective_calls,
    options=(Option("by", "A row for each call, or totals.", "call", choices=("call", "name")),),
    needs=(
        *("no_collectives", "lone_rank", "partly_matched"),
        *("no_collective_groups", "no_collective_sizes"),
    ),
    join=collectives,
)
