"""The `critical-path` table, and that path as a derived timeline."""

from collections.abc import Collection, Sequence
from functools import partial

import pandas as pd

from stepscope.analysis.mean_step import STEPS_SUMMED, steps_by_rank
from stepscope.analysis.tabulation import finished
from stepscope.hooks.analysis import Analysis, Job, Option, Result
from stepscope.hooks.declarations import Timeline
from stepscope.model.algebra import remove_lines
from stepscope.model.columns import ints
from stepscope.model.trace import AnyTrace, Trace
from stepscope.pipeline.timelines import with_timeline
from stepscope.replay.paths import UNEXPLAINED, hops_of, labelled, pieces_of
from stepscope.replay.scales import Given, changes_of, scales_on
from stepscope.replay.scenario import (
    NOTES,
    OPTIONS,
    SCALED,
    Replayed,
    check_scales,
    graph_for,
    matched_in_a_job,
    replay_job,
    scaled_rank,
)
from stepscope.support.pandas_versions import TEXT

_LABELS = ["on_rank", "category", "name", "operator", "is_work"]
_TEXTS = dict.fromkeys(["category", "name", "operator"], TEXT)
_VIEWS = {
    "name": ["on_rank", "category", "name"],
    "category": ["category"],
    "operator": ["operator"],
    "kernel": ["name", "operator"],
    "step": ["step", "category"],
}

TIMELINE = "Critical Path"


def critical_path(job: Job, scale: Given, on_rank: Sequence[int], by: str) -> Result:
    """Return the chain of events that set the length of each step, or its time summed `by` a key.

    The chain adds up to the step. It crosses to another rank where a collective waited for it.
    """
    replayed, caveats = replay_job(job, scale, on_rank)
    ranks = job.selected_ranks
    if by == "event":
        return Result(_chain(replayed, traced(job, replayed, scale, ranks, None)), caveats)
    pieces = traced(job, replayed, scale, ranks, ["step"] if by == "step" else [])
    whole = ["rank", "step"] if by == "step" else ["rank"]
    pieces["whole_ns"] = pieces.groupby(whole)["time_ns"].transform("sum")
    pieces = pieces[pieces["is_work"]] if by == "kernel" else pieces
    groups = pieces.groupby(["rank", *_VIEWS[by]], dropna=False, as_index=False)
    table = groups.agg({"time_ns": "sum", "whole_ns": "first"})
    table["share"] = table["time_ns"] / table.pop("whole_ns")
    order = [*whole, "time_ns"]
    table = table.sort_values(order, ascending=[one != "time_ns" for one in order], kind="stable")
    table = finished(table)
    if job.scope.for_a_mean:
        table.attrs[STEPS_SUMMED] = steps_by_rank(replayed.steps(job.scope))
    return Result(table, caveats)


def traced(
    job: Job, replayed: Replayed, scale: Given, ranks: Collection[int], keys: list[str] | None
) -> pd.DataFrame:
    """Return the critical path's `time_ns` by rank, labels and `keys`, or unsummed if None.

    Sums over steps leave out incomplete steps. Only the ranks on a path are loaded again.
    """
    each_step = keys is None or "step" in keys
    steps = replayed.every_step(job.scope) if each_step else replayed.steps(job.scope)
    hops = hops_of(replayed, steps[steps["rank"].isin(ranks)])
    by_rank = {int(own["on"].iloc[0]): own for _, own in hops.groupby("on")}
    by_rank = by_rank or {min(job.by_rank): hops}
    found: dict[int, pd.DataFrame] = job.revisit(
        {
            rank: partial(_unfolded, own, scale, replayed.scenarios[rank] == SCALED, keys)
            for rank, own in by_rank.items()
        }
    )
    return pd.concat([table.astype(_TEXTS) for table in found.values()], ignore_index=True)


def _unfolded(
    hops: pd.DataFrame, scale: Given, is_scaled: bool, keys: list[str] | None, trace: Trace
) -> pd.DataFrame:
    """Rebuild one rank's full graph, and expand the hops on that rank into labelled pieces."""
    changes = changes_of(trace, scales_on(trace, scale))
    graph = graph_for(trace, changes)
    pieces = labelled(trace, graph, pieces_of(graph, changes if is_scaled else (), hops))
    places = hops[["rank", "step", "on"]].take(ints(pieces, "hop")).reset_index(drop=True)
    table = places.rename(columns={"on": "on_rank"}).join(pieces[_LABELS[1:]])
    table["time_ns"] = pieces["to_ns"] - pieces["from_ns"]
    if keys is None:
        return table.assign(back_ns=pieces["to_ns"])
    return table.groupby(["rank", *keys, *_LABELS], dropna=False, as_index=False, observed=True)[
        ["time_ns"]
    ].sum()


def _chain(replayed: Replayed, pieces: pd.DataFrame) -> pd.DataFrame:
    """Lay each step's pieces end to end, from the start of its measured window."""
    pieces = pieces.sort_values(["rank", "step", "back_ns"], ascending=[True, True, False])
    keys = ["rank", "step", *_LABELS]
    codes = pieces.groupby(keys, dropna=False, sort=False).ngroup()
    # Two runs of one kernel stay two rows.
    runs = pieces.groupby(((codes.diff() != 0) | pieces["is_work"]).cumsum())
    table = runs.head(1)[keys].drop(columns="is_work")
    table["duration_ns"] = runs["time_ns"].sum().to_numpy()
    opened_ns = pd.concat(
        {
            rank: pd.Series(one.windows.spans.start, one.windows.step)
            for rank, one in replayed.graph.skeletons.items()
        }
    )
    start_ns = table.groupby(["rank", "step"])["duration_ns"].cumsum() - table["duration_ns"]
    start_ns += opened_ns.reindex(pd.MultiIndex.from_frame(table[["rank", "step"]])).to_numpy()
    table.insert(len(table.columns) - 1, "start_ns", start_ns)
    return finished(table)


def names_on(chain: pd.DataFrame) -> "pd.Series[str]":
    """Return the name of each piece of a chain, prefixed with its rank if that is another."""
    elsewhere = "rank " + chain["on_rank"].astype(TEXT) + ": "
    prefix = elsewhere.where(chain["on_rank"] != chain["rank"], "")
    # The table names an unexplained wait after the event that it held up, which did not run then.
    name = chain["name"].mask(
        chain["category"] == UNEXPLAINED, "unexplained wait at " + chain["name"]
    )
    return prefix + name.fillna(chain["category"])


def marked(trace: AnyTrace, chains: pd.DataFrame) -> AnyTrace:
    """Return the trace with its critical path as a host timeline, replacing any earlier one."""
    chain = chains[chains["rank"] == trace.rank]
    earlier = [
        one for plane in trace.planes for one in plane.lines if one.derived and one.name == TIMELINE
    ]
    events = pd.DataFrame(
        {
            "name": names_on(chain),
            "start_ns": chain["start_ns"],
            "end_ns": chain["start_ns"] + chain["duration_ns"],
            "step": chain["step"],
            "path_category": chain["category"],
            "on_rank": chain["on_rank"],
        }
    )
    trace = remove_lines(trace, earlier) if earlier else trace
    return with_timeline(trace, Timeline(TIMELINE, None, events)) if len(events) else trace


CRITICAL_PATH = Analysis(
    "critical-path",
    "The chain of events that set each step's length.",
    scaled_rank,
    options=(
        Option("by", "Add it up by this, or list each event.", "name", choices=(*_VIEWS, "event")),
        *OPTIONS,
    ),
    needs=NOTES,
    check=check_scales,
    uses=matched_in_a_job,
    reduce=critical_path,
    reads="events",
)
