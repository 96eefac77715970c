"""Says which events may open a step, and which hand work to each other across threads."""

import numpy as np
import pandas as pd

from stepscope.model.columns import among, ints, matching, nullable, present, spans_of
from stepscope.readers.xplane.categories import EXECUTOR, GRAPH_RUN
from stepscope.timeline.nesting import nearest, nest
from stepscope.timeline.spans import NO_LINK, Ints, Mask

_IMPLIED_LEVELS = {r"^(OrbaxServing::)?ProcessBatch$": 2, rf"^BatchingSessionRun$|{GRAPH_RUN}": 1}
# Context types in a file are not negative, so these are free for the links that it only implies.
_SAME_RUN, _SAME_ITERATION = -1, -2


def links(events: pd.DataFrame, process: Ints) -> dict[str, "pd.Series"]:
    """Return `producer` and `consumer`: one number for each process, context type and id."""
    has_id, run = present(events, "id"), ints(events, "id")
    executes = matching(events, "name", EXECUTOR) & has_id
    starts = matching(events, "name", f"{GRAPH_RUN}|^TraceContext$") & has_id
    fetches = matching(events, "name", r"^IteratorGetNext\w*Op::DoCompute$") & has_id
    iteration = ints(events, "iteration", 0)

    def side(column: str, of_run: Mask, of_iteration: Mask) -> pd.DataFrame:
        stated = present(events, column)
        rows = np.flatnonzero(stated | of_run | of_iteration)
        implied = np.where(of_run[rows], _SAME_RUN, _SAME_ITERATION - iteration[rows])
        keys = {
            "process": process[rows],
            "type": np.where(stated[rows], ints(events, f"{column}_type", 0)[rows], implied),
            "id": np.where(stated[rows], ints(events, column)[rows], run[rows]),
        }
        return pd.DataFrame(keys, index=rows)

    sides = {"producer": side("producer", starts, executes)}
    sides["consumer"] = side("consumer", executes, fetches)
    both = pd.concat(sides.values())
    numbers = both.groupby(list(both.columns), sort=False).ngroup().astype("Int64")
    cut = len(sides["producer"])
    return {
        "producer": numbers.iloc[:cut].reindex(events.index),
        "consumer": numbers.iloc[cut:].reindex(events.index),
    }


def roots(events: pd.DataFrame, on_host: Mask) -> dict[str, "pd.Series"]:
    """Return `root`, the level of an event that may open a step, with `step_key` and its number."""
    eligible = on_host & ~among(events, "category", ["input_pipeline"])
    is_marker = among(events, "category", ["step_marker"])
    level = np.maximum(ints(events, "root", 0), is_marker)
    for pattern, implied in _IMPLIED_LEVELS.items():
        level = np.where(matching(events, "name", pattern), np.maximum(level, implied), level)
    key, number = _keys(events, eligible), events["step_number"]
    if not is_marker.any() and len(iterations := _iterations(events, eligible)):
        key = iterations.astype("Int64").reindex(events.index)
        level = key.notna().to_numpy(np.int64)
        number = events["iteration"].where(key.notna())
    return {
        "root": nullable(level, (level <= 0) | ~eligible),
        "step_key": key,
        "step_number": number,
    }


def _keys(events: pd.DataFrame, eligible: Mask) -> "pd.Series[int]":
    """A function that spans devices runs once for each, under one id. That is one step."""
    stored = events["step_key"]
    runs = events.loc[eligible & matching(events, "name", GRAPH_RUN), ["id", "step_key"]]
    if stored.isna().all():
        return runs["id"].reindex(events.index)
    runs = runs.dropna().drop_duplicates("step_key")
    first = runs.groupby("id")["step_key"].transform("first").set_axis(runs["step_key"])
    return stored.map(first).astype("Int64").fillna(stored)


def _iterations(events: pd.DataFrame, eligible: Mask) -> "pd.Series[int]":
    """Number the iterations of the graphs that loop, and give each executor event its own."""
    runs = events.loc[eligible & matching(events, "name", EXECUTOR), ["id", "iteration"]].dropna()
    runs = runs[runs.groupby("id")["iteration"].transform("max") > 0]
    if runs.empty:
        return runs["id"]
    # What follows the loop counts as iteration 0 again.
    start_ns, iteration = events["start_ns"][runs.index], runs["iteration"]
    final = iteration == iteration.groupby(runs["id"]).transform("max")
    begun_ns = start_ns.groupby([runs["id"], iteration]).transform("min")
    in_loop_ns = start_ns.mask(final | (iteration == 0), begun_ns).groupby(runs["id"])
    runs = runs[(iteration > 0) | (start_ns <= in_loop_ns.transform("max"))]
    # A loop ends with a pass that only tests the condition.
    in_body = matching(events, "framework_op", "/body/")
    is_run = events.index.isin(runs.index)
    rows = np.flatnonzero(is_run | in_body)
    around = nearest(nest(spans_of(events)[rows], ints(events, "line")[rows]), is_run[rows])
    working = rows[around[in_body[rows] & (around != NO_LINK)]]
    last = runs["id"].map(runs[runs.index.isin(working)].groupby("id")["iteration"].max())
    runs = runs[(runs["iteration"] <= last).fillna(True)]
    return runs.groupby(["id", "iteration"]).ngroup()
