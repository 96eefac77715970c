"""The `compiled` table: the calls, recompiles, graph breaks and time of each compiled frame."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import CallTree, call_tree
from stepscope.analysis.compiled_frames import (
    UNKNOWN,
    CompiledFrames,
    compiled_frames,
    shows_frames,
)
from stepscope.analysis.tabulation import largest_first
from stepscope.hooks.analysis import Analysis, Job, Result, Scope, stacked
from stepscope.model.columns import has_role, ints
from stepscope.model.compiling import FOR_COMPILER
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.links import launches_without_work
from stepscope.model.names import is_compiled
from stepscope.model.terms import Term
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import OPERATOR_ROLES, Role
from stepscope.spans.nesting import follow, holds_at, sum_by
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.pandas_versions import TEXT, with_dtypes

BETWEEN_STEPS = ", "
_COLUMNS = {
    **{"frame": TEXT, "nested_in": TEXT, "calls": "int64", "graph_breaks": "Int64"},
    **{"recompiles": "Int64", "earlier_recompiles": "Int64", "recompiled_steps": TEXT},
    **{"failed_compiles": "Int64", "guard_ns": "Int64", "compile_ns": "int64"},
    **{"recompile_ns": "Int64", "host_ns": "int64", "device_ns": "Int64"},
    **{"device_backward_ns": "Int64", "device_tuning_ns": "Int64", "device_share": "float64"},
    "fix": TEXT,
}
_Columns = dict[str, "pd.Series"]
# A rank's rows, and its diagnostics.
_OfRank = tuple[pd.DataFrame, list[Diagnostic]]


def compiled(trace: Trace, scope: Scope) -> _OfRank:
    """Return the totals of each compiled frame. No time counts for two frames, or in two ways.

    A frame's host and device time include its backward pass. They leave out the frames nested in
    it, its guards, and compiling. `graph_breaks` is an estimate.
    """
    events = trace.events
    if not shows_frames(events, trace.terms):
        nothing = {column: pd.Series(dtype=dtype) for column, dtype in _COLUMNS.items()}
        return pd.DataFrame(nothing), [] if trace.is_aggregated else [_no_frames(trace)]
    tree = call_tree(trace)
    frames, selected = compiled_frames(tree, events), scope.holds(tree.nodes)
    table = pd.DataFrame(
        {
            "frame": pd.Series(frames.names),
            **_calls(tree, frames, selected),
            **_compiles(trace, tree, frames, selected),
            **_host_times(tree, frames, selected),
            **_device_times(trace, tree, frames, scope),
        }
    )
    table["fix"] = [
        trace.terms.meaning(Term.RECOMPILE_FIX, name) if count else None
        for name, count in zip(frames.names, table["recompiles"].fillna(0), strict=True)
    ]
    table = with_dtypes(table.loc[_sums(frames, selected) > 0, list(_COLUMNS)], _COLUMNS)
    elsewhere = Diagnostic(
        "no_compiled_frames", table.empty, "No compiled frame ran in these steps."
    )
    notes = [*_notes(tree, frames, selected), elsewhere]
    return table.reset_index(drop=True), notes


def _sums(frames: CompiledFrames, of_nodes: Ints | Mask) -> "pd.Series[int]":
    return pd.Series(
        sum_by(frames.frame, of_nodes.astype(np.int64), len(frames.names)), dtype="Int64"
    )


def _is_known(frames: CompiledFrames) -> Mask:
    found: Mask = np.arange(len(frames.names)) != UNKNOWN
    return found


def _calls(tree: CallTree, frames: CompiledFrames, selected: Mask) -> _Columns:
    """Return each frame's calls, the frame that most of them lie in, and its graph breaks.

    A frame's code ends at its first break, and then calls the frames that go on from there. So a
    frame with a region right inside it has one break, however many such regions there are.
    """
    is_call = frames.is_call & selected
    outer = follow(frames.frame, frames.caller)
    pairs = pd.DataFrame({"frame": frames.frame[is_call], "outer": outer[is_call]})
    pairs = pairs[(pairs["outer"] != NO_LINK) & (pairs["outer"] != pairs["frame"])]
    usual = pairs.groupby(["frame", "outer"]).size().sort_values(kind="stable")
    nested_in = {frame: frames.names[outer] for frame, outer in usual.index}

    # A region inside an operator of the graph is that operator's own business.
    above = follow(
        tree.innermost(has_role(tree.nodes, *OPERATOR_ROLES) | frames.is_call), tree.parent
    )
    breaks = np.zeros(len(selected), bool)
    breaks[above[frames.is_region & holds_at(frames.is_region, above)]] = True
    has_regions = _sums(frames, frames.is_region & selected) > 0
    return {
        "calls": _sums(frames, is_call),
        "nested_in": pd.Series(map(nested_in.get, range(len(frames.names))), dtype=TEXT),
        "graph_breaks": _sums(frames, breaks & selected).clip(upper=1).where(has_regions),
    }


def _compiles(trace: Trace, tree: CallTree, frames: CompiledFrames, selected: Mask) -> _Columns:
    """Return each frame's recompiles: all so far, which its ids count, and the recorded ones."""
    frame, version, size = frames.frame, frames.version, len(frames.names)
    # In a step that the file has lost part of, a missing region says nothing about the compile.
    is_failed = frames.is_failed & ~np.isin(ints(tree.nodes, "step"), list(trace.incomplete_steps))
    gave_code = frames.is_compile & ~is_failed
    is_recompile = gave_code & (version > 0) & selected
    recorded = _sums(frames, is_recompile)

    start_ns = ints(tree.nodes, "start_ns")
    so_far = start_ns <= start_ns[selected].max(initial=start_ns.min(initial=0))
    shown = (frames.is_call | gave_code) & so_far
    highest = np.full(size, NO_LINK)
    np.maximum.at(highest, frame[shown], version[shown])
    # Ids start again if the program resets its compiler.
    total = recorded.where(recorded > highest, pd.Series(highest)).where(highest != NO_LINK)

    # The backward pass and the tuning of a new version are part of what the recompile costs.
    key = version * size + frame
    is_cost = tree.in_compiler & selected & (version > 0) & np.isin(key, key[is_recompile])
    steps = tree.nodes.loc[is_recompile, ["step"]].assign(frame=frame[is_recompile]).dropna()
    in_steps = steps.drop_duplicates().sort_values("step", kind="stable").groupby("frame")["step"]
    listed = {number: BETWEEN_STEPS.join(map(str, own)) for number, own in in_steps}
    failed = _sums(frames, is_failed & selected)
    return {
        "recompiles": total,
        "earlier_recompiles": total - recorded,
        "recompiled_steps": pd.Series(map(listed.get, range(size)), dtype=TEXT),
        "recompile_ns": _sums(frames, tree.host_self_ns * is_cost).where(total.notna()),
        # Where code runs unmarked, a compile that no call follows may have worked all the same.
        "failed_compiles": failed.where(_is_known(frames) | frames.is_region.any()),
    }


def _host_times(tree: CallTree, frames: CompiledFrames, selected: Mask) -> _Columns:
    own_ns, in_compiler = tree.host_self_ns * selected, tree.in_compiler
    guard_ns = _sums(frames, own_ns * (frames.in_guard & ~in_compiler))
    is_checked = _sums(frames, frames.in_guard) > 0
    return {
        "guard_ns": guard_ns.where(is_checked | (_is_known(frames) & frames.in_guard.any())),
        "compile_ns": _sums(frames, own_ns * in_compiler),
        "host_ns": _sums(frames, own_ns * ~(frames.in_guard | in_compiler)),
    }


def _device_times(trace: Trace, tree: CallTree, frames: CompiledFrames, scope: Scope) -> _Columns:
    """Return each frame's device time. It is null if none of its launches can be tied to work."""
    work_ns = ints(tree.work, "duration_ns") * scope.holds(tree.work)
    tunes = tree.work[FOR_COMPILER].to_numpy()
    own_ns, tuning_ns = (
        sum_by(tree.node_of_work, work_ns * chosen, len(tree.nodes)) for chosen in (~tunes, tunes)
    )
    device_ns = _sums(frames, own_ns)
    is_lost = holds_at(launches_without_work(trace.events), ints(tree.nodes, "row"))
    is_whole = _sums(frames, is_lost & scope.holds(tree.nodes)) == 0
    is_known = ((device_ns > 0) | is_whole) & (tree.node_of_work != NO_LINK).any()
    found = {
        "device_ns": device_ns,
        "device_backward_ns": _sums(frames, own_ns * frames.in_backward),
        "device_tuning_ns": _sums(frames, tuning_ns),
        "device_share": device_ns / max(work_ns[~tunes].sum(), 1),
    }
    return {column: values.where(is_known) for column, values in found.items()}


def _no_frames(trace: Trace) -> Diagnostic:
    said = "The trace shows no compiled frames, which are the functions that torch.compile runs."
    if has_role(trace.events, Role.GRAPH_LAUNCH).any():
        said += " Its replayed graphs may hold compiled code all the same."
    if is_compiled(trace.events):
        said = (
            "The trace shows no compiled frames, as its framework compiles whole programs if at "
            "all. `steps` has the time spent compiling, and `operators` the programs' ops."
        )
    return Diagnostic("no_compiled_frames", 1, said)


def _notes(tree: CallTree, frames: CompiledFrames, selected: Mask) -> Iterator[Diagnostic]:
    is_outside = selected & (frames.frame == NO_LINK)
    yield Diagnostic(
        "unknown_frames",
        (selected & (frames.frame == UNKNOWN)).any(),
        "The row `unknown` adds up the compiled code to which the trace gives no id, as in older "
        "versions of the framework. It may be many frames, and its recompiles are not known.",
        warning=False,
    )
    yield Diagnostic(
        "guards_without_frame",
        (is_outside & frames.is_miss).sum(),
        "Guard checks led to no compiled code, and count in no row. Their functions ran "
        "uncompiled, as one does that has reached its limit of recompiles.",
        warning=False,
    )
    yield Diagnostic(
        "replays_without_frame",
        (is_outside & has_role(tree.nodes, Role.GRAPH_LAUNCH)).sum(),
        "Graphs were replayed outside every frame, and count in no row. They may hold compiled "
        "code, as those of serving engines do.",
        warning=False,
    )


def _of_ranks(job: Job) -> Result:
    """Stack the ranks' rows, and give each diagnostic once, for the rank that has most of it."""
    table = stacked({rank: rows for rank, (rows, _) in job.by_rank.items()})
    found = sorted(
        (one for _, own in job.by_rank.values() for one in own), key=lambda one: one.count
    )
    by_code = {one.code: one for one in found}
    if len(table):
        by_code.pop("no_compiled_frames", None)
    return Result(table, by_code.values())


COMPILED = Analysis(
    "compiled",
    "Each compiled frame's calls, recompiles, graph breaks and time.",
    compiled,
    reduce=_of_ranks,
    combine=largest_first("compile_ns", "device_ns", "host_ns"),
    needs=("unknown_frames", "guards_without_frame", "replays_without_frame"),
    reads="events",
)
