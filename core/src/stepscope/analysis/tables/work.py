"""The `work` table: each device event, joined with where it came from and how it was launched."""

from collections.abc import Collection, Hashable
from contextlib import nullcontext
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import take

from stepscope.analysis.call_tree import (
    OP_SIGNS,
    call_tree,
    recorded_operators,
    sources_of,
    work_of,
)
from stepscope.analysis.launch_shapes import AXES, by_axis, distinct_shapes
from stepscope.analysis.passes import joined_across_threads
from stepscope.analysis.tables.launches import delays_of
from stepscope.analysis.tables.modules import modules_of_work
from stepscope.analysis.tabulation import finished
from stepscope.hooks.analysis import Analysis, Scope
from stepscope.model.columns import has_role, ints, picked, texts_of
from stepscope.model.names import module_frames
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import ANNOTATION_ROLES, Role
from stepscope.spans.nesting import follow
from stepscope.spans.sets import NO_LINK, Ints
from stepscope.support.pandas_versions import arrays_of, table_of
from stepscope.support.processes import aside

_OWN = ["step", "device", "stream", "role", "name", "family", "precision", "start_ns"]
_OPERATOR = ("operator", "input_shapes", "input_types")
_PLACE = ("module", "annotation", "source")
_LAUNCH_SHAPE = (
    *(f"{part}_{axis}" for part in ("grid", "block") for axis in AXES),
    *("registers", "shared_memory_bytes", "occupancy"),
)
# Each of these groups takes time to join, so a query leaves out those that it does not read.
JOINED = (_OPERATOR, _PLACE, _LAUNCH_SHAPE)
COLUMNS = (*_OWN, "duration_ns", "delay_ns", *_OPERATOR, *_PLACE, "bytes", *_LAUNCH_SHAPE, "event")
# The second process's share of the kernels, by how much else this one has to join.
_ASIDE_OF_MODULES, _ASIDE_OF_OPERATORS, _ASIDE_OF_NOTHING = 1, 0.7, 0.58
_Shapes = tuple[Ints, pd.DataFrame]  # each kernel's row in a table, and that table


def work(trace: Trace, scope: Scope) -> pd.DataFrame:
    """Return the device's kernels, copies and fills in the order of their starts.

    `operator` is the innermost one around the launch, and `module` and `annotation` are those that
    the work counts for in the tables of those names. `event` is the row in the trace's events.
    """
    return finished(compact_work(trace, scope))


def compact_work(trace: Trace, scope: Scope, without: Collection[str] = ()) -> pd.DataFrame:
    """Return `work` without some groups of JOINED, and with its texts as categories."""
    events, shaped = trace.shared_events, np.empty(0, np.int64)
    if "grid_x" not in without:
        shaped = np.flatnonzero(has_role(events, Role.KERNEL) & scope.holds(events))
    # Unpacking the kernels' args takes longest, so a second process does most of it.
    share = _ASIDE_OF_NOTHING if "operator" in without else _ASIDE_OF_OPERATORS
    share = share if "module" in without else _ASIDE_OF_MODULES
    split = int(len(shaped) * share) if scope.may_fork else 0
    early = partial(_launch_shapes, trace, shaped[:split])
    with aside(early) if split else nullcontext(early) as of_early:
        columns = _joined(trace, scope, without)
        if "grid_x" not in without:
            late = _launch_shapes(trace, shaped[split:])
            place = np.full(len(events), NO_LINK, np.int32)
            place[shaped] = np.arange(len(shaped))
            columns |= _spread([of_early(), late] if split else [late], place[columns["event"]])
    return table_of({name: columns[name] for name in COLUMNS if name in columns})


def _joined(trace: Trace, scope: Scope, without: Collection[str]) -> dict[Hashable, Any]:
    """Return the columns other than the launch shape's."""
    found = work_of(trace, "bytes", *OP_SIGNS)
    rows = np.flatnonzero(scope.holds(found))
    rows = rows[np.argsort(ints(found, "start_ns")[rows], kind="stable")]
    columns: dict[Hashable, Any] = {
        **arrays_of(found),
        "delay_ns": delays_of(trace, found).array,
        "event": found.index.to_numpy(np.int64),
    }
    if not ("operator" in without and "module" in without):
        columns.update(_origins(trace, found, without).items())
    return {name: columns[name].take(rows) for name in COLUMNS if name in columns}


def _launch_shapes(trace: Trace, kernels: Ints) -> _Shapes:
    events = trace.shared_events
    columns = events.columns.intersection(["record", "launch", "grid", "block"])
    row, shapes = distinct_shapes(trace, picked(events, columns, kernels))
    by_axes = [by_axis(shapes.pop(column)) for column in ("grid", "block")]
    return row, pd.concat([*by_axes, shapes], axis=1)


def _spread(parts: list[_Shapes], kernels: Ints) -> dict[Hashable, Any]:
    """Return the shapes of these kernels, numbered through all the parts, or null for NO_LINK."""
    firsts = accumulate((len(table) for _, table in parts), initial=0)
    rows = np.concatenate([own + first for (own, _), first in zip(parts, firsts, strict=False)])
    shapes, rows = arrays_of(pd.concat([table for _, table in parts])), follow(rows, kernels)
    return {name: take(values, rows, allow_fill=True) for name, values in shapes.items()}


def _origins(
    trace: Trace, found: pd.DataFrame, without: Collection[str]
) -> "dict[str, pd.Categorical]":
    frames = module_frames(trace.events, trace.terms)
    needs_no_tree = "module" in without and not frames.any()
    if needs_no_tree and (rows := recorded_operators(trace, found)) is not None:
        return _operator_columns(trace.shared_events, rows)
    tree = call_tree(trace, frames)
    origins = _operator_columns(tree.nodes, tree.operators_of_work())
    if "module" in without:
        return origins
    joined, is_annotation = joined_across_threads(tree), has_role(tree.nodes, *ANNOTATION_ROLES)
    return origins | {
        "module": pd.Categorical(modules_of_work(tree)),
        "annotation": tree.names(joined.around_work(joined.innermost(is_annotation))),
        "source": pd.Categorical(sources_of(trace, ints(tree.work, "launch"))),
    }


def _operator_columns(calls: pd.DataFrame, rows: Ints) -> "dict[str, pd.Categorical]":
    own = {column: texts_of(calls, column, rows) for column in ("input_shapes", "input_types")}
    return {"operator": texts_of(calls, "name", rows), **own}


WORK = Analysis(
    "work",
    "Each device event with its operator, shapes, module, source line and launch shape.",
    work,
    needs=("no_shapes", "no_stacks"),
    reads="events",
)
