"""The critical path: the binding edges back from each step's end, cut into labelled pieces.

A node's binding edge is the one that decides its time in the replay.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stepscope.analysis.call_tree import call_tree
from stepscope.model.columns import (
    among,
    first_present,
    has_role,
    ints,
    spans_of,
    texts_at,
    texts_of,
)
from stepscope.model.host_time import communicates_on_host, computing_operators, stalls
from stepscope.model.nodes import lines_of
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import CATEGORIES, OPERATOR_ROLES, TREE_ROLES, EventType, Role
from stepscope.replay.changes import Change, shifts_of
from stepscope.replay.contraction import contraction_of
from stepscope.replay.gaps import step_markers, with_named_gaps
from stepscope.replay.graph import Graph
from stepscope.replay.scenario import Replayed
from stepscope.spans.nesting import (
    ancestor_highest,
    climb,
    enclosing_among,
    follow,
    holds_at,
    nearest,
)
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask, Spans, narrowed
from stepscope.support.pandas_versions import array_of, table_of

_COLUMNS = ["rank", "step", "edge", "begun_ns", "from_ns", "to_ns"]
# Pieces by column, as a table for each few of them would take longer than finding them.
_Pieces = dict[str, NDArray[Any]]

LATENCY, UNEXPLAINED = "latency", "unexplained"
_CATEGORIES = [*CATEGORIES, LATENCY, UNEXPLAINED]
_POSITION = np.full(max(EventType) + 1, _CATEGORIES.index("other"))
for _name, _types in CATEGORIES.items():
    _POSITION[list(_types)] = _CATEGORIES.index(_name)


def hops_of(replayed: Replayed, chosen: pd.DataFrame) -> pd.DataFrame:
    """Return the hops of each chosen `rank` and `step`: the skeleton edges on its critical path.

    Times count back from the window's end, so that no two clocks are compared. A hop begins at
    `begun_ns`, and covers `from_ns` to `to_ns`, which no later hop does. `edge` is in the skeleton
    of the rank that it is `on`, or NO_LINK for time that no edge covers. A hop `is_whole` if only
    the job knows its length, as with a transfer or a tentative wait.
    """
    graph = replayed.graph
    binding, length = _binding(replayed).tolist(), _lengths(replayed).tolist()
    source = graph.source.tolist()
    steps_of = {rank: ints(own, "step") for rank, own in chosen.groupby("rank")}
    found: list[tuple[float, ...]] = []
    for (rank, windows), first in zip(replayed.windows.items(), graph.first_node, strict=False):
        steps = graph.skeletons[rank].windows.step
        for at in np.flatnonzero(np.isin(steps, steps_of.get(rank, []))):
            step, whole_ns, node = steps[at], int(windows.duration_ns[at]), windows.closer[at]
            edge = NO_LINK if node == NO_LINK else binding[first + node]
            back_ns = 0.0 if node == NO_LINK else float(windows.after_ns[at])
            covered_ns = min(int(back_ns), whole_ns)
            found.append((rank, step, NO_LINK, 0, 0, covered_ns))
            while edge != NO_LINK and covered_ns < whole_ns:
                reach_ns = min(round(back_ns + length[edge]), whole_ns)
                if reach_ns > covered_ns:
                    found.append((rank, step, edge, back_ns, covered_ns, reach_ns))
                    covered_ns = reach_ns
                back_ns += length[edge]
                edge = binding[source[edge]]
            found.append((rank, step, NO_LINK, 0, covered_ns, whole_ns))
    types = dict.fromkeys(_COLUMNS, "int64") | {"begun_ns": "float64"}
    hops = pd.DataFrame(found, columns=_COLUMNS).astype(types)
    return _on_their_ranks(replayed, hops[hops["to_ns"] > hops["from_ns"]])


def _binding(replayed: Replayed) -> Ints:
    """Return each node's binding edge. The first of a tie wins, which keeps to chain and rank."""
    graph, shift = replayed.graph, replayed.shift
    edges = graph.order
    edges = edges[shift[graph.source[edges]] + replayed.weight[edges] >= shift[graph.target[edges]]]
    found = np.full(graph.size, len(graph.source))
    np.minimum.at(found, graph.target[edges], edges)
    return np.where(found == len(graph.source), NO_LINK, found)


def _lengths(replayed: Replayed) -> Floats:
    """Return how long each edge of the job takes in the replay."""
    graph, meetings = replayed.graph, replayed.graph.meetings
    time = np.concatenate([one.time for one in graph.skeletons.values()])
    own, wait_ns = slice(graph.first_edge[-1]), ints(meetings, "early_ns")
    taken_ns = time[ints(meetings, "interval")] - time[ints(meetings, "arrival")]
    measured_ns = np.r_[
        time[graph.target[own]] - time[graph.source[own]],
        wait_ns,
        taken_ns - wait_ns,
        ints(graph.awaits, "slack_ns"),
    ]
    lengths: Floats = measured_ns + replayed.weight
    return lengths


def _on_their_ranks(replayed: Replayed, hops: pd.DataFrame) -> pd.DataFrame:
    graph, edge = replayed.graph, ints(hops, "edge")
    transfers = ints(graph.meetings, "edge")
    awaited = transfers[graph.awaits["meeting"]]
    edge = np.r_[np.arange(graph.first_edge[-1]), transfers, transfers, awaited, NO_LINK][edge]
    part = np.searchsorted(graph.first_edge, edge, side="right") - 1
    is_real = edge != NO_LINK
    return hops.assign(
        on=np.where(is_real, np.array(list(graph.skeletons))[part], hops["rank"]),
        edge=np.where(is_real, edge - graph.first_edge[part], NO_LINK),
        is_whole=np.isin(edge, np.r_[transfers, graph.tentative_gaps]),
    )


def pieces_of(graph: Graph, changes: Sequence[Change], hops: pd.DataFrame) -> pd.DataFrame:
    """Expand each `hop` into pieces of the full graph, from `from_ns` to `to_ns` back in time.

    A piece is the interval of its `node`, or if it `is_lag`, the lag of an edge into that node.
    If it is only the interval's first part, `part_ns` is that part's measured length, and for the
    last part the negative of that.
    """
    nodes, edges, lags = graph.nodes, graph.edges, graph.lags
    cut, shifts = contraction_of(graph), shifts_of(graph, changes, lags.pacer)
    # New time, as if all chains ran one after another with nothing to wait for.
    clock = np.maximum.accumulate(np.cumsum(nodes.lengths()) + shifts.along)

    edge, begun_ns = ints(hops, "edge"), hops["begun_ns"].to_numpy()
    window = Spans(ints(hops, "from_ns"), ints(hops, "to_ns"))
    is_whole, is_across = hops["is_whole"].to_numpy(), edge >= len(cut.inner)
    along = np.flatnonzero((edge != NO_LINK) & ~is_across & ~is_whole)
    whole, across = np.flatnonzero(is_whole), np.flatnonzero(is_across)

    _, weight = cut.weights(shifts)
    sizes = np.diff(cut.firsts, append=len(weight))
    heaviest = np.flatnonzero(weight == np.repeat(cut.heaviest(weight), sizes))
    at = heaviest[np.searchsorted(heaviest, cut.firsts[edge[across] - len(cut.inner)])]
    crossed, anchor, goal = cut.edges[at], cut.anchor[at], cut.goal[at]
    source, target = edges.source[crossed], edges.target[crossed]
    arrived_ns = begun_ns[across] + clock[goal] - clock[target]
    left_ns = arrived_ns + nodes.time[target] - nodes.time[source] + shifts.across[crossed]
    paced_ns = lags.paced_ns[crossed] * shifts.pace[crossed]
    part_ns = np.where(lags.pacer[crossed] == target, -1, 1) * lags.paced_ns[crossed]

    def stretch(hop: Ints, first: Ints, last: Ints, back_ns: Floats) -> _Pieces:
        """Return a chain's pieces within each hop only, as a chain may run through all steps."""
        top = clock[last] + back_ns
        seen = (
            np.clip(top - end[hop], clock[first], clock[last]) for end in (window.end, window.start)
        )
        low, high = (np.searchsorted(clock, instants) for instants in seen)
        low, high = np.maximum(low, first + 1), np.minimum(high, last)
        count = (high - low + 1).clip(min=0)
        node = np.repeat(high + np.cumsum(count) - count, count) - np.arange(count.sum())
        return _pieces(np.repeat(hop, count), node, np.repeat(top, count) - clock[node - 1])

    end = cut.inner[edge[along]]
    # Within a hop, these are in order from its end.
    parts = [
        stretch(along, cut.kept[end - 1], cut.kept[end], begun_ns[along]),
        _pieces(whole, cut.kept[cut.inner[edge[whole]]], window.end[whole]),
        stretch(across, target, goal, begun_ns[across]),
        _pieces(across, target, left_ns - paced_ns, is_lag=True),
        _pieces(across, lags.pacer[crossed], left_ns, part_ns=part_ns),
        stretch(across, anchor, source, left_ns),
    ]
    is_bare = np.ones(len(hops), bool)
    for one in parts:
        is_bare[one["hop"]] = False
    parts.append(_pieces(np.flatnonzero(is_bare), NO_LINK, np.inf))
    return _tiled(parts, window)


def _pieces(
    hop: Ints,
    node: Ints | int,
    to_ns: Floats | Ints | float,
    *,
    is_lag: bool = False,
    part_ns: Floats | Ints | int = 0,
) -> _Pieces:
    return {
        "hop": hop,
        "node": np.full(len(hop), node, np.int64),
        "to_ns": np.full(len(hop), to_ns, np.float64),
        "is_lag": np.full(len(hop), is_lag),
        "part_ns": np.full(len(hop), part_ns),
    }


def _tiled(parts: list[_Pieces], window: Spans) -> pd.DataFrame:
    """Trim the pieces so that they cover each hop exactly once, even after a negative lag."""

    def joined(column: str) -> Any:
        return np.concatenate([one.pop(column) for one in parts])

    order = np.argsort(hop := joined("hop"), kind="stable")
    hop = hop[order]
    start, end = window.start[hop], window.end[hop]
    to_ns = np.rint(joined("to_ns")[order].clip(start, end)).astype(np.int64)
    np.copyto(to_ns, end, where=np.diff(hop, append=NO_LINK) != 0)
    # With the hops laid end to end, one running maximum serves them all.
    shift_ns = (np.cumsum(window.end - window.start) - window.end)[hop]
    reach_ns = np.maximum.accumulate(to_ns + shift_ns)
    length_ns = np.diff(reach_ns, prepend=0)
    kept = np.flatnonzero(length_ns)
    to_ns, order = reach_ns[kept] - shift_ns[kept], order[kept]
    others = {column: joined(column)[order] for column in ("node", "is_lag", "part_ns")}
    return table_of({"hop": hop[kept], "from_ns": to_ns - length_ns[kept], "to_ns": to_ns} | others)


def labelled(trace: Trace, graph: Graph, pieces: pd.DataFrame) -> pd.DataFrame:
    """Return the pieces with their `category`, `name`, `operator` and `is_work`.

    The host's time has the category that the breakdown would give it on that thread. The time
    before work starts, or before a waiting thread resumes, is latency. Host time in no event but a
    step marker is named after its Python function, or else after the events around it.
    """
    events, nodes = trace.events, graph.nodes
    node, is_lag = ints(pieces, "node"), pieces["is_lag"].to_numpy()
    of_node = follow(nodes.row, node)
    in_stream = node >= nodes.on_host
    is_work = in_stream & ~is_lag & (follow(nodes.end, of_node) == node)
    on_host = (node != NO_LINK) & ~in_stream

    row = np.where(in_stream, of_node, NO_LINK)
    is_asked = np.zeros(len(nodes), bool)
    is_asked[node[on_host]] = True
    asked = np.flatnonzero(is_asked)  # each once, and in order, which sorts fastest
    line, is_compiler = lines_of(events), among(events, "type", CATEGORIES["compile"])
    row[on_host] = enclosing_among(
        nodes.rows_among(has_role(events, *TREE_ROLES, Role.OVERHEAD) | is_compiler),
        *(spans_of(events), line, nodes.intervals(asked), line[nodes.row[asked]]),
    )[np.cumsum(is_asked, dtype=np.int32)[node[on_host]] - 1]

    types = _types_of(events, row)
    compiles = holds_at(nodes.inside(is_compiler), np.where(on_host, node, NO_LINK))
    category = _POSITION[np.maximum(types, compiles * EventType.HOST_COMPILE)]
    waits = is_lag | (in_stream & ~is_work)
    category[waits] = _CATEGORIES.index(LATENCY)
    is_stall = np.isin(node, graph.lags.unexplained) & ~is_work
    category[is_stall] = _CATEGORIES.index(UNEXPLAINED)
    row[waits & ~is_stall] = NO_LINK

    is_marker = step_markers(trace)
    operator = _operators_of(trace, row, holds_at(nodes.start >= nodes.on_host, row), is_marker)
    is_gap = on_host & ~is_lag & ((row == NO_LINK) | holds_at(is_marker, row))
    row[is_gap | holds_at(is_marker, row)] = NO_LINK
    pieces = pieces.assign(
        category=texts_at(category, _CATEGORIES),
        name=pd.Series(texts_of(events, "name", row)),
        operator=operator,
        is_work=is_work,
    )
    return with_named_gaps(trace, nodes, pieces, is_gap)


def _operators_of(trace: Trace, rows: Ints, is_launched: Mask, is_marker: Mask) -> "pd.Series":
    """Return the innermost operator around each row or its launch, unless that marks a step."""
    events = trace.events
    around = climb(array_of(events, "parent"), has_role(events, *OPERATOR_ROLES), rows)
    is_named = ~holds_at(is_marker, around)
    names = pd.Series(texts_of(events, "name", np.where(is_named & ~is_launched, around, NO_LINK)))
    if not (launched := is_named & is_launched).any():
        return names
    tree, node = call_tree(trace), np.full(len(rows), NO_LINK)
    node[launched] = tree.operators_of_work()[tree.work.index.searchsorted(rows[launched])]
    return first_present(names, pd.Series(tree.names(node)))


def _types_of(events: pd.DataFrame, rows: Ints) -> Ints:
    """Return the event type that the breakdown counts each row as, by the rules of `HostTime`."""
    parent, own = array_of(events, "parent"), narrowed(ints(events, "type", 0))
    types = follow(ancestor_highest(parent, own), rows)
    if (communicates := communicates_on_host(events)).any():
        beside = follow(ancestor_highest(parent, own * ~communicates), rows)
        computes = nearest(parent, computing_operators(events)) != NO_LINK
        types = np.where(holds_at(computes, rows), beside, types)
    return np.where(holds_at(stalls(events), rows), follow(own, rows), types).clip(min=0)
