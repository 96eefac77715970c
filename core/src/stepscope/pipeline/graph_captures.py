"""Finds the graphs that a trace captured, and the calls around each launch in them."""

import attrs
import msgspec
import numpy as np
import pandas as pd

from stepscope.model.args import records_of
from stepscope.model.captured import CapturedCall, as_text
from stepscope.model.columns import has_role, ints, spans_of
from stepscope.model.diagnostics import REPAIRED_OR_LOST, Diagnostic
from stepscope.model.frames import module_frames
from stepscope.model.op_inputs import AUTOGRAD_ARGS, INPUT_ARGS
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import ANNOTATION_ROLES, LAUNCH_ROLES, OPERATOR_ROLES, Role
from stepscope.timeline.nesting import enclosing_among, follow, holds_at, nearest
from stepscope.timeline.spans import NO_LINK, Ints, Mask

_INPUTS = ["input_shapes", "input_types"]


@attrs.frozen(eq=False)
class Graph:
    """`launches` are in order. Each tells if it `is_kernel`, the `kernel` if that is known, its
    `calls` as text, and the row, name, family and inputs of its innermost `operator`.

    A graph that `forks` has branches that may run in any order.
    """

    launches: pd.DataFrame
    forks: bool


@attrs.frozen(eq=False)
class Capture:
    source: str
    rank: int
    graphs: tuple[Graph, ...]
    damage: tuple[Diagnostic, ...] = ()


def capture_of(trace: Trace) -> Capture:
    events = trace.events
    start_ns = ints(events, "start_ns")
    operator = nearest(ints(events, "parent"), has_role(events, *OPERATOR_ROLES))
    graphs = []
    for begin_ns, end_ns in _capturing(events):
        inside = (start_ns >= begin_ns) & (start_ns <= end_ns)
        launches = _recorded(trace, inside)
        launches = _as_in_the_warm_up(events, inside, operator) if launches.empty else launches
        if len(launches):
            forks = (has_role(events, Role.STREAM_WAIT) & inside).any()
            graphs.append(Graph(_described(trace, launches, inside, operator), bool(forks)))
    damage = tuple(
        attrs.evolve(one, message=f"In the graph capture {trace.source}: {one.message}")
        for one in trace.diagnostics
        if one.code in REPAIRED_OR_LOST
    )
    return Capture(trace.source, trace.rank, tuple(graphs), damage)


def _capturing(events: pd.DataFrame) -> list[tuple[int, int]]:
    marks = events[has_role(events, Role.CAPTURE_BEGIN, Role.CAPTURE_END)]
    found, begun = [], {}
    for role, line, at_ns in marks.sort_values("start_ns")[["role", "line", "start_ns"]].to_numpy():
        if role == Role.CAPTURE_BEGIN:
            begun[line] = at_ns
        elif line in begun:
            found.append((begun.pop(line), at_ns))
    return found


def _recorded(trace: Trace, inside: Mask) -> pd.DataFrame:
    """Any thread may launch into a graph. A launch that had work of its own went elsewhere."""
    events = trace.events
    is_launch = has_role(events, *LAUNCH_ROLES)
    outermost = is_launch & ~holds_at(is_launch, ints(events, "parent"))
    calls = events[inside & outermost & ~events.index.isin(events["launch"])]
    calls = calls.sort_values("start_ns", kind="stable")
    names = pd.array([args.get("kernel") or None for args in trace.args(calls.index)], "str")
    return pd.DataFrame(
        {"row": calls.index, "is_kernel": has_role(calls, Role.LAUNCH), "kernel": names}
    )


def _as_in_the_warm_up(events: pd.DataFrame, inside: Mask, operator: Ints) -> pd.DataFrame:
    """Some profilers record no launch during a capture. An operator is then expected to run
    the work that it last ran with the same inputs, which the kernels' names will prove or refute.
    """
    keys = ["name", *_INPUTS]
    of_work = follow(operator, ints(events, "launch"))
    work = events.assign(twin=of_work, is_kernel=has_role(events, Role.KERNEL))[of_work != NO_LINK]
    work = work.assign(kernel=work["name"].astype("str").where(work["is_kernel"]))
    twins = events.loc[np.unique(work["twin"])].sort_values("start_ns").dropna(subset=_INPUTS[:1])
    captured = events[inside & has_role(events, *OPERATOR_ROLES)]
    pairs = captured.reset_index(names="row")[["row", "end_ns", *keys]].merge(
        twins.drop_duplicates(keys, keep="last")[keys].reset_index(names="twin")
    )
    found = pairs.merge(work[["twin", "start_ns", "is_kernel", "kernel"]])
    found = found.sort_values(["end_ns", "row", "start_ns"], ignore_index=True)
    return found[["row", "is_kernel", "kernel"]]


def _described(trace: Trace, launches: pd.DataFrame, inside: Mask, operator: Ints) -> pd.DataFrame:
    events, rows = trace.events, ints(launches, "row")
    chains = _chains(events, rows, inside)
    callers = sorted({row for chain in chains for row in chain})
    facts = records_of(events.loc[callers, ["name", "role", "family", *_INPUTS]])
    call_of = {}
    for row, known, args in zip(callers, facts, trace.args(callers), strict=True):
        kept = {key: args[key] for key in (*INPUT_ARGS, *AUTOGRAD_ARGS) if key in args}
        call_of[row] = msgspec.convert({"id": row, **known, "args": kept}, CapturedCall)
    own = np.where(holds_at(inside, operator[rows]), operator[rows], NO_LINK)
    of_operator = (
        events[["name", "family", *_INPUTS]].reindex(own).astype("str").reset_index(drop=True)
    )
    texts = [as_text([call_of[row] for row in chain]) for chain in chains]
    return launches.join(of_operator).assign(operator=own, calls=texts)


def _chains(events: pd.DataFrame, rows: Ints, inside: Mask) -> list[list[int]]:
    """Return the modules, annotations and operators at each row that began inside the capture."""
    spans, line, parent = spans_of(events), ints(events, "line"), ints(events, "parent")
    is_module = module_frames(events) & inside
    is_caller = is_module | (has_role(events, *OPERATOR_ROLES, *ANNOTATION_ROLES) & inside)
    closest, modules = nearest(parent, is_caller), np.flatnonzero(is_module)
    module = enclosing_among(modules, spans, line, spans[rows], line[rows])

    def down_to(row: int) -> list[int]:
        if row == NO_LINK:
            return []
        return [*down_to(NO_LINK if parent[row] == NO_LINK else closest[parent[row]]), int(row)]

    return [
        sorted(down_to(frame) + down_to(call), key=lambda row: (spans.start[row], -spans.end[row]))
        for frame, call in zip(module, closest[rows], strict=True)
    ]
