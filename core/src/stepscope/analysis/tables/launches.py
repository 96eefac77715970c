"""The `launches` and `queue` tables: how far the host runs ahead of the device."""

import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import call_tree, work_of
from stepscope.analysis.tabulation import finished, largest_first, percentile
from stepscope.hooks.analysis import Analysis, Option, Scope
from stepscope.model.columns import ints, nullable, spans_of, texts_of
from stepscope.model.overruns import overruns
from stepscope.model.trace import Trace
from stepscope.spans.nesting import follow, sum_by
from stepscope.spans.sets import NO_LINK, Spans

_STREAM = ["device", "stream"]


def launches(trace: Trace, scope: Scope, by: str) -> pd.DataFrame:
    """Return each device event with the call that launched it, null if none is recorded.

    The delay runs from the end of the call to the start of the work, and is zero if the work starts
    first. `shorter_than_call` compares a call with all the work that it launched, as for a graph.
    """
    events, work = trace.events, call_tree(trace).work_with_operators()
    spans = spans_of(events)
    launch = ints(work, "launch")
    unlinked = launch == NO_LINK
    call_ns = follow(spans.end - spans.start, launch)
    launched_ns = follow(sum_by(launch, ints(work, "duration_ns"), len(events)), launch)
    table = work[
        ["name", "role", "device", "stream", "step", "start_ns", "duration_ns", "operator"]
    ].assign(
        call=texts_of(events, "name", launch),
        call_ns=nullable(call_ns, unlinked).array,
        delay_ns=delays_of(trace, work).array,
        shorter_than_call=pd.arrays.BooleanArray(launched_ns < call_ns, unlinked),
        overruns=overruns(trace)[work.index],
    )
    table = table[scope.holds(table)].rename(columns={"role": "kind"})
    if by == "name":
        return finished(_by_name(table))
    return finished(table.iloc[np.argsort(ints(table, "start_ns"), kind="stable")])


def delays_of(trace: Trace, work: pd.DataFrame) -> "pd.Series[int]":
    launch = ints(work, "launch")
    delay_ns = ints(work, "start_ns") - follow(ints(trace.events, "end_ns"), launch)
    return nullable(delay_ns.clip(min=0), launch == NO_LINK)


def _by_name(table: pd.DataFrame) -> pd.DataFrame:
    groups = table.groupby(["name", "call"], dropna=False, observed=True)
    found = pd.DataFrame(
        {
            "events": groups.size(),
            "shorter_than_call": groups["shorter_than_call"].sum(min_count=1),
            **{
                f"median_{column}": percentile(groups[column], 0.5)
                for column in ("duration_ns", "call_ns", "delay_ns")
            },
            "max_delay_ns": groups["delay_ns"].max(),
            "overruns": groups["overruns"].sum(),
        }
    )
    return found.reset_index()


def queue(trace: Trace, scope: Scope, by: str) -> pd.DataFrame:
    """Return how many launches were outstanding on each stream, from each change to the next.

    Work is outstanding from the start of its call until it starts to run. Work with no launch
    record is left out. A change belongs to the step in whose window it falls.
    """
    work = work_of(trace)
    work = work[ints(work, "launch") != NO_LINK]
    started_ns = ints(work, "start_ns")
    called_ns = np.minimum(ints(trace.events, "start_ns")[ints(work, "launch")], started_ns)
    changes = pd.concat(
        work[_STREAM].assign(start_ns=at_ns, change=change)
        for at_ns, change in ((called_ns, 1), (started_ns, -1))
    )
    table = changes.groupby([*_STREAM, "start_ns"], dropna=False, as_index=False).sum()
    # Each stream ends at zero, so one running sum serves all.
    table["outstanding"] = table.pop("change").cumsum()
    stream = [table[column] for column in _STREAM]
    next_ns = table["start_ns"].astype("Int64").groupby(stream, dropna=False).shift(-1)
    window = spans_of(trace.steps).containing(ints(table, "start_ns"))
    table.insert(2, "step", nullable(follow(ints(trace.steps, "step"), window), window == NO_LINK))
    table.insert(4, "duration_ns", (next_ns - table["start_ns"]).fillna(0).astype("int64"))
    if by == "stream":
        steps = scope.counted(trace)
        return finished(_by_stream(_inside(table, steps), spans_of(steps).covered()))
    steps = trace.steps[scope.holds(trace.steps)]
    return finished(table if scope.steps is None else _inside(table, steps))


def _inside(table: pd.DataFrame, steps: pd.DataFrame) -> pd.DataFrame:
    """Cut the rows to the steps' windows, so that each step starts with the queue it inherits."""
    start_ns = ints(table, "start_ns")
    levels = Spans(start_ns, start_ns + ints(table, "duration_ns"))
    parts, row, window = levels.split_by(spans_of(steps))
    return table.iloc[row].assign(
        step=pd.array(ints(steps, "step")[window], "Int64"),
        start_ns=parts.start,
        duration_ns=parts.end - parts.start,
    )


def _by_stream(table: pd.DataFrame, windows_ns: int) -> pd.DataFrame:
    sums = table.assign(
        weighted=table["outstanding"] * table["duration_ns"].astype("float64"),
        filled=table["duration_ns"].where(table["outstanding"] > 0, 0),
    ).groupby(_STREAM, dropna=False)
    found = {
        "max_outstanding": sums["outstanding"].max(),
        "mean_outstanding": sums["weighted"].sum() / windows_ns,
        "empty_share": (windows_ns - sums["filled"].sum()) / windows_ns,
    }
    return pd.DataFrame(found).reset_index()


LAUNCHES = Analysis(
    "launches",
    "Each device event's launch call, and the delay until it ran.",
    launches,
    options=(Option("by", "A row for each event, or name.", "event", choices=("event", "name")),),
    combine=largest_first("events"),
    reads="events",
)


QUEUE = Analysis(
    "queue",
    "Outstanding launches on each stream over time.",
    queue,
    options=(
        Option("by", "A row for each change, or stream.", "time", choices=("time", "stream")),
    ),
    reads="events",
)
