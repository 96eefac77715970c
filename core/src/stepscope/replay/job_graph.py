"""The graph of a whole job: the skeletons of all ranks, joined at their collectives."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import attrs
import numpy as np
import pandas as pd

from stepscope.analysis.collectives.absence import cut_steps
from stepscope.analysis.collectives.matching import MatchedCollectives
from stepscope.analysis.collectives.messages import unpaired
from stepscope.analysis.groups import positions_in
from stepscope.model.columns import ints
from stepscope.replay.blends import Timing
from stepscope.replay.skeleton import MEASURED, Skeleton
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import array_of, arrays_of, table_of

_OF_A_CALL = ["call", "collective", "step", "is_partial", "is_loose"]
_OF_A_CALL += ["wait_ns", "early_ns", "transfer_ns"]


@frozen(eq=False, repr=False)
class JobGraph:
    """The nodes of each rank in turn, and then one for the last arrival at each collective.

    The edges of each rank are followed by an arrival edge for each meeting, then a departure edge.
    A loose message is a meeting of its own, and last come the edges from the partners it `awaits`.
    `cut_steps` replay as measured, or the rank that lacks part of one would hold up later steps.
    """

    skeletons: Mapping[int, Skeleton]
    first_node: Ints
    first_edge: Ints
    size: int
    source: Ints
    target: Ints
    meetings: pd.DataFrame  # a row for each rank's part in a matched collective
    awaits: pd.DataFrame  # the `meeting`, the partner's `rank` and `arrival`, and the `slack_ns`
    tentative_gaps: Ints
    order: Ints  # the edges that hold, in dependency order
    unmatched: int
    partial: "pd.Series[int]"  # the step of each transfer that may be a wait for a missing rank
    cut_steps: Ints  # the steps that some rank has not recorded whole
    cycles: int
    given_back: Floats | None = None  # slack taken off a node's edges if its binding edge fell

    @property
    def arrivals(self) -> slice:
        return slice(self.first_edge[-1], self.first_edge[-1] + len(self.meetings))

    @property
    def partners(self) -> slice:
        return slice(len(self.source) - len(self.awaits), len(self.source))

    def changes_partial(self, scenarios: Mapping[int, str], steps: Collection[int]) -> bool:
        """Tell whether the scenarios scale a transfer in `steps` that may really be a wait."""
        timings = (self.skeletons[rank].timings[name] for rank, name in scenarios.items())
        pace = np.concatenate([one.transfer_pace for one in timings])
        return bool((pace[self.partial.index[self.partial.isin(steps)]] != 1).any())

    def weights(self, timings: Sequence[Timing]) -> Floats:
        """Return the shift that each edge adds. In a collective, only the transfer is scaled."""
        weight = self._scaled(timings)
        if not len(self.cut_steps):
            return weight
        is_cut = np.zeros(self.size, bool)
        for one, first in zip(self.skeletons.values(), self.first_node, strict=False):
            windows = one.windows.spans[np.isin(one.windows.step, self.cut_steps)]
            is_cut[first : first + len(one.time)] = windows.containing(one.time - 1) != NO_LINK
        measured = self._scaled([one.timings[MEASURED] for one in self.skeletons.values()])
        weight = np.where(is_cut[self.target], measured, weight)
        in_cut_step = self.meetings["step"].isin(self.cut_steps).to_numpy(bool)
        weight[self.arrivals][in_cut_step] = 0
        weight[self.partners][in_cut_step[self.awaits["meeting"]]] = 0
        return weight

    def longest_paths(self, weight: Floats) -> Floats:
        """Return the longest path to each node. It is 0 for a root, and if no edge to it holds."""
        sources, targets, start = self._walk
        found = start.copy()
        for before, after, added in zip(
            sources, targets, weight.take(self.order).data, strict=True
        ):
            if (reach := found[before] + added) > found[after]:
                found[after] = reach
        shift = np.fromiter(found, np.float64, self.size)
        shift[np.isinf(shift)] = 0
        return shift

    @cached_property
    def _walk(self) -> tuple[list[int], list[int], list[float]]:
        """The `order`'s sources and targets, and each node's length before it. Lists are faster."""
        # The lists share these objects, which take four times the room of a list's entry.
        numbers, lengths = np.arange(self.size).astype(object), np.array([0.0, -np.inf], object)
        source, target = self.source[self.order], self.target[self.order]
        is_reached = np.zeros(self.size, np.int8)
        is_reached[target] = 1
        return numbers[source].tolist(), numbers[target].tolist(), lengths[is_reached].tolist()

    def _scaled(self, timings: Sequence[Timing]) -> Floats:
        meetings = self.meetings
        pace = np.concatenate([one.transfer_pace for one in timings])[meetings.index.to_numpy()]
        own, idle_ns = ints(meetings, "edge"), ints(meetings, "idle_ns")
        departures = (pace - 1) * (ints(meetings, "length_ns") - idle_ns)
        departures -= ints(meetings, "spare_ns")
        of_ranks = (one.weight for one in timings)
        early_ns, slack_ns = ints(meetings, "early_ns"), ints(self.awaits, "slack_ns")
        weight: Floats = np.concatenate([*of_ranks, -early_ns, departures, -slack_ns])
        np.minimum.at(weight, own, weight[own] - pace * idle_ns)
        if self.given_back is not None:
            given_back = self.given_back[self.target]
            given_back[self.tentative_gaps] *= np.concatenate([one.gap_pace for one in timings])
            weight += given_back
        return weight


def joined(skeletons: Mapping[int, Skeleton], matched: MatchedCollectives | None) -> JobGraph:
    """Join the ranks' skeletons at their `matched` collectives, which are None for one rank."""
    parts, calls = list(skeletons.values()), matched.calls if matched else None
    first_node = np.cumsum([0, *(len(one.time) for one in parts)])
    first_edge = np.cumsum([0, *(len(one.source) for one in parts)])
    into = np.concatenate([one.into + at for one, at in zip(parts, first_edge, strict=False)])
    transfers = _stacked([one.transfers for one in parts], arrival=first_node, interval=first_node)
    transfers["rank"] = np.repeat(list(skeletons), [len(one.transfers["row"]) for one in parts])
    transfers = _with_waits(transfers, calls)
    meetings = transfers[transfers["collective"].notna()]
    early_ns = ints(meetings, "early_ns")
    idle_ns = (early_ns - ints(meetings, "hidden_ns")).clip(0, ints(meetings, "length_ns"))
    meetings = meetings.assign(
        edge=into[meetings["interval"]],
        idle_ns=idle_ns,
        # A send that had arrived before its thread asked for it held nothing up.
        spare_ns=np.where(idle_ns > 0, 0, ints(meetings, "wait_ns") - early_ns),
    )
    is_loose = ints(meetings, "is_loose") == 1
    met, numbers = pd.factorize(
        np.where(is_loose, -1 - ints(meetings, "call"), ints(meetings, "collective"))
    )
    awaits = _awaits(transfers, meetings, matched)
    met = met + first_node[-1]
    sources = (one.source + at for one, at in zip(parts, first_node, strict=False))
    targets = (one.target + at for one, at in zip(parts, first_node, strict=False))
    source = np.concatenate([*sources, ints(meetings, "arrival"), met, ints(awaits, "arrival")])
    target = np.concatenate([*targets, met, ints(meetings, "interval"), met[awaits["meeting"]]])

    first_transfer = np.cumsum([0, *(len(one.transfers["row"]) for one in parts)])
    tentative = _stacked([one.tentative for one in parts], edge=first_edge, transfer=first_transfer)
    transfer_ns = ints(transfers, "transfer_ns")[tentative["transfer"]]
    refuted = ints(tentative, "edge")[2 * ints(tentative, "overlap_ns") < transfer_ns]
    holding = np.delete(np.arange(len(source)), refuted)
    is_first = np.r_[*(one.is_first for one in parts), np.ones(len(numbers), bool)]
    order, cyclic = (
        holding[edges] for edges in _ordered(is_first, source[holding], target[holding])
    )
    graph = JobGraph(
        *(skeletons, first_node, first_edge, len(is_first), source, target, meetings, awaits),
        tentative_gaps=into[target[ints(tentative, "edge")]],
        order=order,
        unmatched=int(transfers["is_unmatched"].sum()),
        partial=transfers["step"][transfers["is_partial"] == 1],
        cut_steps=np.zeros(0, np.int64) if calls is None else _cut_steps(calls),
        cycles=len(cyclic),
    )
    return _with_new_binding_edges(graph, target[np.r_[refuted, cyclic]])


def _awaits(
    transfers: pd.DataFrame, meetings: pd.DataFrame, matched: MatchedCollectives | None
) -> pd.DataFrame:
    columns = ["meeting", "rank", "arrival", "slack_ns"]
    if matched is None or matched.awaits.empty:
        return table_of(dict.fromkeys(columns, np.empty(0, np.int64)))
    own = pd.DataFrame({"call": ints(meetings, "call"), "meeting": np.arange(len(meetings))})
    partners = transfers[["rank", "arrival"]].assign(partner=ints(transfers, "call"))
    return matched.awaits.merge(own).merge(partners)[columns].astype("int64")


def _ordered(is_first: Mask, source: Ints, target: Ints) -> tuple[Ints, Ints]:
    """Sort the edges so that each follows all edges into its source. Return the cyclic ones too.

    Nodes are numbered along their chains. An edge across chains that closes a cycle is left out.
    """
    by_target = np.argsort(target, kind="stable")
    edges_up_to = np.searchsorted(target[by_target], np.arange(len(is_first) + 1))
    bounds = edges_up_to[np.r_[np.flatnonzero(is_first), len(is_first)]].tolist()
    # An edge is ready once the chain of its source has got past that source's own edges.
    needs_chain = (np.cumsum(is_first) - 1)[source[by_target]].data
    needs_edge = edges_up_to[source[by_target] + 1].data
    reached, is_waiting = bounds[:-1], [False] * len(bounds)
    runs: list[int] = []
    cyclic = []
    for root, root_goal in enumerate(bounds[1:]):
        stack = [(root, root_goal)]
        while stack:
            chain, goal = stack[-1]
            is_waiting[chain], edge = True, (begun := reached[chain])
            while edge < goal and reached[needs_chain[edge]] >= needs_edge[edge]:
                reached[chain] = edge = edge + 1
            runs += begun, edge
            if edge >= goal:
                is_waiting[stack.pop()[0]] = False
            elif is_waiting[needs_chain[edge]]:
                cyclic.append(edge)
                reached[chain] += 1
            else:
                stack.append((needs_chain[edge], needs_edge[edge]))
    begin, end = np.array(runs, np.int64).reshape(-1, 2).T
    count = end - begin
    order = np.repeat(end - np.cumsum(count), count) + np.arange(count.sum())
    return by_target[order], by_target[np.array(cyclic, np.int64)]


def _cut_steps(calls: pd.DataFrame) -> Ints:
    """Return the steps that some rank has not recorded whole, or none if that is all of them."""
    cut = cut_steps(calls)
    return cut[:0] if calls["step"][calls["complete"]].isin(cut).all() else cut


def _stacked(tables: Sequence[Mapping[str, Ints]], **offsets: Ints) -> pd.DataFrame:
    """Concatenate the ranks' tables, adding each rank's offset to the named columns."""
    columns = {key: np.concatenate([one[key] for one in tables]) for key in tables[0]}
    lengths = [len(next(iter(one.values()))) for one in tables]
    return table_of(
        columns | {key: columns[key] + np.repeat(at[:-1], lengths) for key, at in offsets.items()}
    )


def _with_waits(transfers: pd.DataFrame, calls: pd.DataFrame | None) -> pd.DataFrame:
    """Add the matched waits to the transfers. An unmatched collective is all transfer."""
    rank, row = ints(transfers, "rank"), ints(transfers, "row")
    known = dict.fromkeys(_OF_A_CALL, pd.array([], "Int64"))
    found = np.full(len(row), NO_LINK)
    if calls is not None:
        own = calls.assign(call=calls.index, is_partial=calls["is_partial"] | unpaired(calls))
        known = {name: pd.array(array_of(own, name), "Int64") for name in _OF_A_CALL}
        found = positions_in(ints(own, "rank") << 32 | ints(own, "row"), rank << 32 | row)
    matched = {name: values.take(found, allow_fill=True) for name, values in known.items()}
    is_unknown = matched["transfer_ns"].isna()
    matched["transfer_ns"][is_unknown] = ints(transfers, "duration_ns")[is_unknown]
    matched["is_partial"] = matched["is_partial"].fillna(0)
    # Of a call with several kernels, only the first is listed.
    is_unmatched = (~is_unknown | (calls is None)) & matched["collective"].isna()
    return table_of({**arrays_of(transfers), **matched, "is_unmatched": is_unmatched})


def _with_new_binding_edges(graph: JobGraph, bereft: Ints) -> JobGraph:
    """Where a node in `bereft` lost an edge, make the remaining one with least slack binding."""
    if not len(bereft):
        return graph
    weight = graph.weights([one.timings[MEASURED] for one in graph.skeletons.values()])
    heaviest = np.full(graph.size, -np.inf)
    np.maximum.at(heaviest, graph.target[graph.order], weight[graph.order])
    given_back = np.zeros(graph.size)
    given_back[bereft] = np.nan_to_num(-heaviest[bereft], posinf=0)
    return attrs.evolve(graph, given_back=given_back)
