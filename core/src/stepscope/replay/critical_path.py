"""The `critical-path` table, and that path as a derived timeline."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from stepscope.analysis.mean_step import STEPS_SUMMED, steps_by_rank
from stepscope.analysis.tabulation import finished
from stepscope.hooks.analysis import Analysis, Job, Option, Result
from stepscope.hooks.declarations import Timeline
from stepscope.model.algebra import remove_lines
from stepscope.model.columns import coded, ints, picked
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
from stepscope.spans.sets import Mask
from stepscope.support.pandas_versions import TEXT, array_of, table_of

_LABELS = ["on_rank", "category", "name", "operator", "is_work"]
_TEXTS = ("category", "name", "operator")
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
    if by == "event":
        return Result(chains_of(job, replayed, scale), caveats)
    pieces = traced(job, replayed, scale, ["step"] if by == "step" else [])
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


def traced(job: Job, replayed: Replayed, scale: Given, keys: list[str]) -> pd.DataFrame:
    """Return the selected ranks' critical paths as `time_ns` by rank, labels and `keys`.

    Sums over steps leave out incomplete steps.
    """
    return finished(_pieces_on_ranks(job, replayed, scale, keys))


def _pieces_on_ranks(
    job: Job, replayed: Replayed, scale: Given, keys: list[str] | None
) -> pd.DataFrame:
    """Return `_unfolded` of all ranks. Only those on a path are loaded again."""
    each_step = keys is None or "step" in keys
    steps = replayed.every_step(job.scope) if each_step else replayed.steps(job.scope)
    hops = hops_of(replayed, steps[steps["rank"].isin(job.selected_ranks)])
    by_rank = {int(own["on"].iloc[0]): own for _, own in hops.groupby("on")}
    by_rank = by_rank or {min(job.by_rank): hops}
    found: dict[int, pd.DataFrame] = job.revisit(
        {
            rank: partial(_unfolded, own, scale, replayed.scenarios[rank] == SCALED, keys)
            for rank, own in by_rank.items()
        }
    )
    return table_of(
        {column: _joined([one[column] for one in found.values()]) for column in found[min(found)]}
    )


def _joined(parts: "list[pd.Series[Any]]") -> Any:
    """Join the ranks' parts of a column. Texts stay categories, as a path has millions."""
    if isinstance(parts[0].dtype, pd.CategoricalDtype):
        alike = [coded(one.cat.codes.to_numpy(), one.cat.categories.astype(TEXT)) for one in parts]
        return union_categoricals(alike)
    return np.concatenate(parts)


def _unfolded(
    hops: pd.DataFrame, scale: Given, is_scaled: bool, keys: list[str] | None, trace: Trace
) -> pd.DataFrame:
    """Rebuild one rank's full graph, and expand the hops on that rank into labelled pieces."""
    changes = changes_of(trace, scales_on(trace, scale))
    graph = graph_for(trace, changes)
    pieces = labelled(trace, graph, pieces_of(graph, changes if is_scaled else (), hops))
    hop, to_ns = ints(pieces, "hop"), ints(pieces, "to_ns")
    table = table_of(
        {
            **{column: ints(hops, column)[hop] for column in ("rank", "step")},
            "on_rank": ints(hops, "on")[hop],
            **{column: array_of(pieces, column) for column in _LABELS[1:]},
            "time_ns": to_ns - ints(pieces, "from_ns"),
        }
    )
    if keys is None:
        return table.assign(back_ns=to_ns)
    groups = table.groupby(["rank", *keys, *_LABELS], dropna=False, as_index=False, observed=True)
    return groups[["time_ns"]].sum()


def chains_of(job: Job, replayed: Replayed, scale: Given) -> pd.DataFrame:
    """Return each step's events on the path, end to end from the start of its measured window."""
    pieces = _pieces_on_ranks(job, replayed, scale, None)
    order = np.lexsort((-ints(pieces, "back_ns"), ints(pieces, "step"), ints(pieces, "rank")))

    def begins_anew(*columns: str) -> Mask:
        found: Mask = np.arange(len(order)) == 0
        for column in columns:
            values = array_of(pieces, column)
            values = (values.codes if column in _TEXTS else values)[order]
            found[1:] |= values[1:] != values[:-1]
        return found

    # Two runs of one kernel stay two rows.
    opens_step, is_work = begins_anew("rank", "step"), array_of(pieces, "is_work")[order]
    first = np.flatnonzero(opens_step | begins_anew(*_LABELS) | is_work)
    duration_ns = np.add.reduceat(ints(pieces, "time_ns")[order], first)
    table = picked(pieces, ["rank", "step", *_LABELS[:-1]], order[first])
    opened_ns = pd.concat(
        {
            rank: pd.Series(one.windows.spans.start, one.windows.step)
            for rank, one in replayed.graph.skeletons.items()
        }
    )
    opens_step, elapsed_ns = opens_step[first], np.cumsum(duration_ns) - duration_ns
    steps = pd.MultiIndex.from_frame(picked(table, ["rank", "step"], opens_step))
    shift_ns = opened_ns.reindex(steps).to_numpy() - elapsed_ns[opens_step]
    start_ns = elapsed_ns + shift_ns[np.cumsum(opens_step) - 1]
    return finished(table.assign(start_ns=start_ns, duration_ns=duration_ns))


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
