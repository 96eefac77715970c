"""The `copies` table: the count, size and bandwidth of memory copies."""

from collections.abc import Iterator

import pandas as pd

from stepscope.analysis.call_tree import call_tree
from stepscope.analysis.tabulation import finished, largest_first
from stepscope.analysis.transfers import directions, host_memories
from stepscope.hooks.analysis import Analysis, Option, Scope
from stepscope.model.columns import has_role
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import Role


def copies(trace: Trace, scope: Scope, by: str) -> pd.DataFrame:
    """Return the copies of each device, by direction and by the kind of the host's memory.

    Bytes and bandwidth are those of the copies whose size is recorded. The others are `unsized`.
    """
    work = call_tree(trace, None, "bytes", "copy_direction").work_with_operators()
    found = work[has_role(work, Role.COPY) & scope.holds(work)]
    found = found.assign(
        direction=directions(found),
        host_memory=host_memories(trace, found),
        unsized=found["bytes"].isna(),
        sized_ns=found["duration_ns"].where(found["bytes"].notna(), 0),
    )
    keys = ["device", "direction", "host_memory", *(["operator"] if by == "operator" else [])]
    groups = found.groupby(keys, dropna=False, observed=True)
    size = groups["bytes"].sum(min_count=1)
    sized_ns = groups["sized_ns"].sum()
    table = {
        "calls": groups.size(),
        "bytes": size,
        "total_ns": groups["duration_ns"].sum(),
        "bandwidth_gbps": size.astype("float64") / sized_ns.where(sized_ns > 0),
        "unsized": groups["unsized"].sum().astype("int64"),
    }
    return finished(pd.DataFrame(table).reset_index())


def _caveats(table: pd.DataFrame) -> Iterator[Diagnostic]:
    yield Diagnostic(
        "no_copy_sizes",
        table["unsized"].sum(),
        "The profiler recorded no size for these copies, so they count in no bytes or bandwidth.",
    )


COPIES = Analysis(
    "copies",
    "Copies by direction and host memory, with their bandwidth.",
    copies,
    options=(Option("by", "Split by operator too.", "kind", choices=("kind", "operator")),),
    combine=largest_first("total_ns"),
    caveats=_caveats,
    reads="events",
)
