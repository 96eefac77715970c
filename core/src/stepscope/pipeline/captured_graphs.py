"""Gives the kernels of a replayed graph their operators, from a trace of the graph's capture."""

from collections.abc import Sequence
from functools import partial

import attrs
import msgspec
import numpy as np
import pandas as pd

from stepscope.model.args import ArgStore, records_of
from stepscope.model.captured_calls import CAPTURED_CALLS, CapturedCall, as_text, template_of
from stepscope.model.columns import (
    among,
    codes,
    codes_for,
    first_present,
    has_role,
    ints,
    present,
    spans_of,
    texts_at,
    with_codes,
)
from stepscope.model.diagnostics import REPAIRED_OR_LOST, Diagnostic
from stepscope.model.names import module_frames
from stepscope.model.terms import Term, Terms
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import (
    ANNOTATION_ROLES,
    LAUNCH_ROLES,
    MATRIX_FAMILIES,
    OPERATOR_ROLES,
    WORK_ROLES,
    Family,
    Role,
)
from stepscope.spans.nesting import enclosing_among, follow, holds_at, nearest
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import TEXT

_INPUTS = ["input_shapes", "input_types"]
# The diagnostics that depend on which captures are given.
CODES = ("graph_replay", "capture_mismatch", "capture_unverified")


@frozen(eq=False)
class CapturedGraph:
    """One graph's launches, in order. If it `forks`, its branches may run in any order.

    A launch has `is_kernel`, the `kernel` name if known, its call stack as text, and the row, name,
    family and inputs of its innermost `operator`.
    """

    launches: pd.DataFrame
    forks: bool


@frozen(eq=False)
class GraphCapture:
    source: str
    rank: int
    graphs: tuple[CapturedGraph, ...]
    damage: tuple[Diagnostic, ...] = ()


class _MismatchError(Exception):
    """A replay fits no captured graph. The text says why, and ends a diagnostic's message."""


def capture_of(trace: Trace) -> GraphCapture:
    """Return the graphs that were captured while this trace was recorded."""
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
            graphs.append(CapturedGraph(_described(trace, launches, inside, operator), bool(forks)))
    damage = tuple(
        attrs.evolve(one, message=f"In the graph capture {trace.source}: {one.message}")
        for one in trace.diagnostics
        if one.code in REPAIRED_OR_LOST
    )
    return GraphCapture(trace.source, trace.rank, tuple(graphs), damage)


def _capturing(events: pd.DataFrame) -> list[tuple[int, int]]:
    marks = events[has_role(events, Role.CAPTURE_BEGIN, Role.CAPTURE_END)]
    found, begun = [], {}
    for role, line, at_ns in marks.sort_values("start_ns", kind="stable")[
        ["role", "line", "start_ns"]
    ].to_numpy():
        if role == Role.CAPTURE_BEGIN:
            begun[line] = at_ns
        elif line in begun:
            found.append((begun.pop(line), at_ns))
    return found


def _recorded(trace: Trace, inside: Mask) -> pd.DataFrame:
    """Return a capture's launches, from any thread. A launch that ran work was not captured."""
    events = trace.events
    is_launch = has_role(events, *LAUNCH_ROLES)
    outermost = is_launch & ~holds_at(is_launch, ints(events, "parent"))
    calls = events[inside & outermost & ~events.index.isin(events["launch"])]
    calls = calls.sort_values("start_ns", kind="stable")
    args = trace.args(calls.index)
    names = pd.array([trace.terms.value(Term.KERNEL_NAME_ARGS, one) or None for one in args], TEXT)
    return pd.DataFrame(
        {"row": calls.index, "is_kernel": has_role(calls, Role.LAUNCH), "kernel": names}
    )


def _as_in_the_warm_up(events: pd.DataFrame, inside: Mask, operator: Ints) -> pd.DataFrame:
    """Guess the launches of a capture in which the profiler recorded none.

    Each operator is taken to launch what it last did with the same inputs. Names are checked later.
    """
    keys = ["name", *_INPUTS]
    of_work = follow(operator, ints(events, "launch"))
    work = events.assign(twin=of_work, is_kernel=has_role(events, Role.KERNEL))[of_work != NO_LINK]
    work = work.assign(kernel=work["name"].astype(TEXT).where(work["is_kernel"]))
    twins = (
        events.loc[np.unique(work["twin"])]
        .sort_values("start_ns", kind="stable")
        .dropna(subset=_INPUTS[:1])
    )
    captured = events[inside & has_role(events, *OPERATOR_ROLES)]
    pairs = captured.reset_index(names="row")[["row", "end_ns", *keys]].merge(
        twins.drop_duplicates(keys, keep="last")[keys].reset_index(names="twin")
    )
    found = pairs.merge(work[["twin", "start_ns", "is_kernel", "kernel"]])
    found = found.sort_values(["end_ns", "row", "start_ns"], ignore_index=True)
    return found[["row", "is_kernel", "kernel"]]


def _described(trace: Trace, launches: pd.DataFrame, inside: Mask, operator: Ints) -> pd.DataFrame:
    events, rows = trace.events, ints(launches, "row")
    chains = _chains(trace, rows, inside)
    callers = sorted({row for chain in chains for row in chain})
    facts = records_of(events.loc[callers, ["name", "role", "family", *_INPUTS]])
    call_of, keys = {}, [*trace.terms[Term.INPUT_ARGS], *trace.terms[Term.AUTOGRAD_ARGS]]
    for row, known, args in zip(callers, facts, trace.args(callers), strict=True):
        kept = {key: args[key] for key in keys if key in args}
        call_of[row] = msgspec.convert({"id": row, **known, "args": kept}, CapturedCall)
    own = np.where(holds_at(inside, operator[rows]), operator[rows], NO_LINK)
    of_operator = events[["name", "family", *_INPUTS]].reindex(own).astype(TEXT)
    texts = [as_text([call_of[row] for row in chain]) for chain in chains]
    launches = launches.join(of_operator.reset_index(drop=True))
    return launches.assign(operator=own, **{CAPTURED_CALLS: texts})


def _chains(trace: Trace, rows: Ints, inside: Mask) -> list[list[int]]:
    """Return the modules, annotations and operators at each row that began inside the capture."""
    events = trace.events
    spans, line, parent = spans_of(events), ints(events, "line"), ints(events, "parent")
    is_module = module_frames(events, trace.terms) & inside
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


def with_captures(
    events: pd.DataFrame, args: ArgStore, captures: Sequence[GraphCapture], rank: int, terms: Terms
) -> tuple[pd.DataFrame, list[Diagnostic]]:
    """Give replayed work the calls and inputs of its captured launches."""
    # Ranks may capture different graphs, so prefer this rank's own.
    captures = [one for one in captures if one.rank == rank] or captures
    graphs = [graph for capture in captures for graph in capture.graphs]
    forks = any(graph.forks for graph in graphs)
    replays = _replays(events, args, list(terms[Term.GRAPH_NODE_ARGS]) if forks else [])
    matched: list[pd.DataFrame] = []
    position = np.full(len(events), NO_LINK)
    reasons, unmatched, unverified = [], 0, 0
    for rows in replays:
        try:
            launches = _match(events.iloc[rows[0]], args, graphs, terms)
        except _MismatchError as error:
            reasons.append(str(error))
            unmatched += len(rows)
        else:
            position[rows] = sum(map(len, matched)) + np.arange(len(launches))
            matched.append(launches)
            unverified += 0 if launches["kernel"].notna().any() else len(rows)
    if matched:
        found = pd.concat(matched)
        for column in (CAPTURED_CALLS, *_INPUTS):
            texts = texts_at(position, found[column])
            events = events.assign(**{column: first_present(texts, events.get(column, texts))})
    files = ", ".join(dict.fromkeys(one.source for one in captures))
    return events, [
        *(found for one in captures for found in one.damage),
        Diagnostic(
            "capture_mismatch",
            unmatched if replays else 1,
            f"Replays do not match {files}, and get no operators from it: "
            f"{reasons[0] if reasons else 'the trace replays no graph'}.",
        ),
        Diagnostic(
            "capture_unverified",
            unverified,
            "Replays match their capture in the number and kinds of their work, but it names no "
            "kernels to check. A capture at another batch size would match too, with wrong shapes.",
        ),
    ]


def with_captured_families(events: pd.DataFrame) -> pd.DataFrame:
    """Give a replayed kernel with no family the nearest one in its captured call stack."""
    family = codes(events, "family").copy()
    is_replayed = present(events, CAPTURED_CALLS) & has_role(events, Role.KERNEL)
    rows = np.flatnonzero(is_replayed & (family < 0))
    if not len(rows):
        return events
    template = template_of(events[CAPTURED_CALLS].cat.categories, with_modules=False)
    of_call = codes_for("family", template.calls["family"])
    leaf = template.leaves[codes(events, CAPTURED_CALLS)[rows]]
    family[rows] = follow(of_call, follow(nearest(template.parent, of_call >= 0), leaf))
    return with_codes(events, "family", family)


def _replays(events: pd.DataFrame, args: ArgStore, node_args: list[str]) -> list[Ints]:
    """Group the replays that ran the same work in one order. A group is a matrix of event rows."""
    launch = ints(events, "launch")
    is_replayed = holds_at(has_role(events, Role.GRAPH_LAUNCH), launch)
    rows = np.flatnonzero(is_replayed & has_role(events, *WORK_ROLES))
    spans = spans_of(events)[rows]
    rows = rows[np.lexsort((spans.end, spans.start, launch[rows]))]
    kinds = codes(events, "name").astype(np.int64)
    if node_args:
        node, _ = args.distinct(ints(events, "record")[rows], node_args)
        kinds[rows] += node.astype(np.int64) << 32
    alike: dict[bytes, list[Ints]] = {}
    for replay in np.split(rows, np.flatnonzero(np.diff(launch[rows])) + 1) if len(rows) else ():
        alike.setdefault(kinds[replay].tobytes(), []).append(replay)
    return [np.array(replays) for replays in alike.values()]


def _match(
    work: pd.DataFrame, args: ArgStore, graphs: Sequence[CapturedGraph], terms: Terms
) -> pd.DataFrame:
    """Return the captured launch of each event of one replay. `work` is in order of start."""
    if not graphs:
        raise _MismatchError("it has no launches between the begin and the end of a capture")
    if not (candidates := [graph for graph in graphs if len(graph.launches) == len(work)]):
        nearest = min((len(graph.launches) for graph in graphs), key=lambda n: abs(n - len(work)))
        raise _MismatchError(
            f"a replay has {len(work):,} device events, and the nearest graph {nearest:,} launches"
        )
    fits, errors = [], []
    for graph in candidates:
        try:
            launches = graph.launches.iloc[_order(work, args, graph, terms)]
            _verify(work, launches, terms)
            fits.append(launches)
        except _MismatchError as error:
            errors.append(error)
    if not fits:
        raise errors[0]
    first, *others = (one[["name", *_INPUTS]].reset_index(drop=True) for one in fits)
    if not all(map(first.equals, others)):
        raise _MismatchError(
            f"{len(fits)} graphs with different operators or inputs fit one replay, so give only "
            "the capture of the one that ran"
        )
    return fits[0]


def _order(work: pd.DataFrame, args: ArgStore, graph: CapturedGraph, terms: Terms) -> Ints:
    """Return the position in the capture of each replayed event. Branches may change the order."""
    if not graph.forks:
        return np.arange(len(work))
    nodes = [terms.value(Term.GRAPH_NODE_ARGS, one) for one in args.get(ints(work, "record"))]
    if all(isinstance(node, int) for node in nodes) and len(set(nodes)) == len(nodes):
        return np.argsort(np.argsort(np.array(nodes, object)))
    if graph.launches["kernel"].isna().all():
        raise _MismatchError(
            "the graph has branches, and neither node ids nor kernel names tell their order"
        )
    # The n-th kernel of a name is that name's n-th launch.
    names = work["name"].astype(TEXT).where(has_role(work, Role.KERNEL), "").to_numpy()
    order = np.empty(len(work), np.int64)
    captured = graph.launches["kernel"].fillna("").to_numpy()
    order[np.argsort(names, kind="stable")] = np.argsort(captured, kind="stable")
    return order


def _verify(work: pd.DataFrame, launches: pd.DataFrame, terms: Terms) -> None:
    plain = partial(terms.without, Term.KERNEL_SUFFIX)
    names = work["name"].astype(TEXT).map(plain).to_numpy()
    captured = launches["kernel"].map(plain, na_action="ignore").astype(TEXT)
    # In a graph, the driver may run a copy or a fill as a kernel of its own.
    moves = ~has_role(work, Role.KERNEL) | terms.rows(work, Term.COPYING_KERNEL)
    wrong = moves == launches["is_kernel"].to_numpy()
    wrong = np.where(captured.notna(), captured.to_numpy() != names, wrong)
    if wrong.any():
        first = int(wrong.argmax())
        kind = "a kernel" if launches["is_kernel"].iloc[first] else "a copy or fill"
        expected: str = kind if pd.isna(name := captured.iloc[first]) else f"{name!r:.80}"
        raise _MismatchError(
            f"device event {first + 1} of a replay is {names[first]!r:.80}, where the capture has "
            f"{expected}"
        )
    if captured.isna().all():
        _verify_families(work, launches, terms)


def _verify_families(work: pd.DataFrame, launches: pd.DataFrame, terms: Terms) -> None:
    """Raise if too many kernels, matched without names, do not suit their operator's family."""
    is_matrix = among(work, "family", MATRIX_FAMILIES)
    is_plain = present(work, "family") & ~is_matrix
    # A few products, such as those of vectors, do run as plain kernels.
    products = launches.assign(is_plain=is_plain)
    products = products[products["family"].isin([Family.MATMUL, Family.CONVOLUTION])]
    if (share := products.groupby("operator")["is_plain"].all().mean()) > 0.25:
        raise _MismatchError(
            f"{share:.0%} of its matrix products and convolutions would get no kernel of that kind"
        )
    is_heavy = is_matrix | among(work, "family", [Family.COLLECTIVE])
    operators = launches[["name", "family"]].astype("category")
    may_multiply = among(operators, "family", MATRIX_FAMILIES)
    may_multiply |= terms.rows(operators, Term.MAY_MULTIPLY)
    misplaced = terms.rows(operators, Term.OWN_OPERATOR) & ~(is_matrix & may_multiply)
    if (is_heavy & misplaced).sum() > 0.1 * is_heavy.sum():
        first = int((is_heavy & misplaced).argmax())
        kernel, operator = work["name"].iloc[first], launches["name"].iloc[first]
        raise _MismatchError(f"the kernel {kernel!r:.80} would go to {operator!r:.80}")
