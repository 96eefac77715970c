"""Turns the stats of XPlane events into the pipeline's columns: category, op, links and steps."""

from collections.abc import Mapping, Sequence

import attrs
import numpy as np
import pandas as pd

from stepscope.formats.xplane.categories import (
    EXECUTOR,
    GRAPH_RUN,
    HOST_PLANE,
    categorize,
    is_device,
)
from stepscope.formats.xplane.ops import describe_ops, name_tf_ops
from stepscope.formats.xplane.sparse import only_in
from stepscope.hooks.declarations import EventField
from stepscope.model.columns import among, ints, ints_at, matching, present, spans_of
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.raw import RawTrace
from stepscope.spans.nesting import nearest, nest
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.pandas_versions import array_of

_IMPLIED_LEVELS = {r"^(OrbaxServing::)?ProcessBatch$": 2, rf"^BatchingSessionRun$|{GRAPH_RUN}": 1}
# Context types for the links that a file only implies. A file's own types are never negative.
_SAME_RUN, _SAME_ITERATION = -1, -2

KEPT_STATS = (
    EventField("correlation", "correlation_id"),
    EventField("root", "_r"),
    EventField("producer", "_p"),
    EventField("consumer", "_c"),
    EventField("step_key", "group_id"),
    EventField("step_number", "step_num"),
    EventField("xla_run", "run_id"),
    EventField("xla_module", "hlo_module", str),
    EventField("xla_op", "hlo_op", str),
    EventField("xla_category", "hlo_category", str),
    EventField("source", "source", str),
    EventField("long_name", "long_name", str),
)
_USED_UP = (
    EventField("id", "id"),
    EventField("iteration", "iter_num"),
    EventField("is_async", "_a"),
    EventField("producer_type", "_pt"),
    EventField("consumer_type", "_ct"),
    EventField("program", "program_id"),
    EventField("tf_op", "tf_op", str),
    EventField("tf_op", "level 0", str),
    EventField("op_path", "name", str),
    EventField("shape", "shape", str),
    EventField("step_name", "step_name", str),
    EventField("function_call", "tf_function_call", str),
    EventField("input_stage", "_ipl_stage_name", str),
    EventField("kernel_details", "kernel_details", str),
    EventField("memcpy_details", "memcpy_details", str),
    EventField("memset_details", "Memset_details", str),
    EventField("memset_details", "memset_details", str),
    EventField("allocation_details", "memalloc_details", str),
    EventField("allocation_details", "MemFree_details", str),
)

_ADD_MARKERS = (
    "Wrap each step in jax.profiler.StepTraceAnnotation('train', step_num=n), or in "
    "tf.profiler.experimental.Trace('train', step_num=n, _r=1)."
)
_ADVICE = {
    "no_steps": _ADD_MARKERS,
    "implicit_steps": _ADD_MARKERS,
    "no_device_events": "If the job uses an accelerator, set device_tracer_level to 1.",
    "no_operators": "Set host_tracer_level to 2.",
    "no_shapes": "TensorFlow records them on a GPU, or with host_tracer_level 3.",
    "no_stacks": "Set python_tracer_level to 1.",
    "no_memory_events": "Set host_tracer_level to 2. Only a device's allocator records them.",
    "graph_replay": "To see each op, record with XLA_FLAGS=--xla_gpu_enable_command_buffer=",
    "operators_outside_steps": "JAX returns before the work is done: end each step with "
    "jax.block_until_ready.",
}


def with_stats(fields: Sequence[EventField]) -> list[EventField]:
    return list(dict.fromkeys([*fields, *KEPT_STATS, *_USED_UP]))


def interpret(
    raw: RawTrace,
    fields: Sequence[EventField],
    stored_timelines: int,
    programs: Mapping[str, bytes],
    process_ids: Mapping[int | str, int],
) -> RawTrace:
    """Derive the columns. `raw` has those of `with_stats(fields)`, and names for its planes."""
    is_device_line = [is_device(raw.plane_names[one.process]) for one in raw.lines]
    process_of_line = np.array([process_ids.get(one.process, 0) for one in raw.lines], np.int64)

    events = name_tf_ops(raw.events)
    events["category"] = categorize(events, [one.name or "" for one in raw.lines], is_device_line)
    events = events.assign(**describe_ops(events, programs))
    events = events.assign(**_links(events, process_of_line))
    on_host = ~np.array(is_device_line, bool)[array_of(events, "line")]
    events = events.assign(**_roots(events, on_host))
    used_up = {field.column for field in _USED_UP} - {field.column for field in fields}
    note = Diagnostic(
        "stored_timelines",
        stored_timelines,
        "Events on derived lines in the file are not work. They are left out and derived again.",
        warning=False,
    )
    return attrs.evolve(
        raw,
        events=events.drop(columns=list(used_up)),
        plane_names={**raw.plane_names, None: HOST_PLANE},
        advice=_ADVICE,
        diagnostics=(*raw.diagnostics, note),
    )


def _links(events: pd.DataFrame, process_of_line: Ints) -> dict[str, "pd.Series"]:
    """Return `producer` and `consumer`: one number for each process, context type and id."""
    has_id = present(events, "id")
    executes = matching(events, "name", EXECUTOR) & has_id
    starts = matching(events, "name", f"{GRAPH_RUN}|^TraceContext$") & has_id
    fetches = matching(events, "name", r"^IteratorGetNext\w*Op::DoCompute$") & has_id

    def side(column: str, of_run: Mask, of_iteration: Mask) -> tuple[Ints, Ints]:
        is_stated = present(events, column)
        rows = np.flatnonzero(is_stated | of_run | of_iteration)
        stated, iteration = is_stated[rows], ints_at(events, "iteration", rows, 0)
        implied = np.where(of_run[rows], _SAME_RUN, _SAME_ITERATION - iteration)
        kind = np.where(stated, ints_at(events, f"{column}_type", rows, 0), implied)
        id_ = np.where(stated, ints_at(events, column, rows), ints_at(events, "id", rows))
        return rows, np.array([process_of_line[ints_at(events, "line", rows)], kind, id_])

    producers, produced = side("producer", starts, executes)
    consumers, consumed = side("consumer", executes, fetches)
    keys = pd.DataFrame(np.hstack([produced, consumed]).T)
    numbers = keys.groupby(list(keys.columns), sort=False).ngroup().to_numpy()
    return {
        "producer": only_in(producers, numbers[: len(producers)], len(events)),
        "consumer": only_in(consumers, numbers[len(producers) :], len(events)),
    }


def _roots(events: pd.DataFrame, on_host: Mask) -> dict[str, "pd.Series"]:
    """Return `root`, the level of an event that may open a step, with `step_key` and its number."""
    eligible = on_host & ~among(events, "category", ["input_pipeline"])
    is_marker = among(events, "category", ["step_marker"])
    level = np.maximum(ints(events, "root", 0), is_marker)
    for pattern, implied in _IMPLIED_LEVELS.items():
        np.maximum(level, implied, out=level, where=matching(events, "name", pattern))
    key, number = _keys(events, eligible), events["step_number"]
    if not is_marker.any() and len(iterations := _iterations(events, eligible)):
        key = iterations.astype("Int64").reindex(events.index)
        level = key.notna().to_numpy(np.int64)
        number = events["iteration"].where(key.notna())
    roots = np.flatnonzero((level > 0) & eligible)
    return {
        "root": only_in(roots, level[roots], len(events)),
        "step_key": key,
        "step_number": number,
    }


def _keys(events: pd.DataFrame, eligible: Mask) -> "pd.Series[int]":
    """Return step keys. A function's runs on several devices share an id, and form one step."""
    stored = events["step_key"]
    runs = events.loc[eligible & matching(events, "name", GRAPH_RUN), ["id", "step_key"]]
    if stored.isna().all():
        runs = runs.dropna(subset="id")
        return only_in(runs.index.to_numpy(), ints(runs, "id"), len(events))
    runs = runs.dropna().drop_duplicates("step_key")
    first = runs.groupby("id")["step_key"].transform("first").set_axis(runs["step_key"])
    return stored.map(first).astype("Int64").fillna(stored)


def _iterations(events: pd.DataFrame, eligible: Mask) -> "pd.Series[int]":
    """Return, for each executor event of a graph that loops, the number of its iteration."""
    runs = events.loc[eligible & matching(events, "name", EXECUTOR), ["id", "iteration"]].dropna()
    runs = runs[runs.groupby("id")["iteration"].transform("max") > 0]
    if runs.empty:
        return runs["id"]
    # TensorFlow labels the work after the loop as iteration 0 too, so leave that out.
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
