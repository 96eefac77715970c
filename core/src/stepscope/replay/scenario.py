"""The replay of a job under a scenario, which is a set of changes, and the caveats on its gain."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

import attrs
import numpy as np
import pandas as pd

from stepscope.analysis.collectives.matching import MATCHED_COLLECTIVES, matched_in
from stepscope.analysis.groups import grouped
from stepscope.hooks.analysis import Job, Option, Scope, Uses
from stepscope.model.columns import has_role, ints, on_device
from stepscope.model.counting import kept_by_every_rank
from stepscope.model.diagnostics import BORROWED_DETAIL, UNKNOWN_DEVICE_WORK, Diagnostic, has_code
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import Role
from stepscope.replay.changes import Change
from stepscope.replay.graph import Graph, graph_of
from stepscope.replay.graph.syncs import lacks_syncs
from stepscope.replay.graph.windows import Rebuilt
from stepscope.replay.job_graph import JobGraph, joined
from stepscope.replay.scales import (
    FORMS,
    NAME,
    Given,
    Scale,
    changes_of,
    near_matches,
    scales_of,
    scales_on,
)
from stepscope.replay.skeleton import MEASURED, Skeleton, skeleton_of
from stepscope.spans.nesting import holds_at, nearest, sum_by
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask
from stepscope.support.errors import StepscopeError
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import array_of, table_of

SCALED = "scaled"
OPTIONS = (
    Option(
        "scale",
        f"WHAT takes FACTOR times as long. It is {FORMS}. "
        "End with @1 or @0,2-3 to scale on those ranks only.",
        (),
        repeats=str,
        metavar="WHAT=FACTOR",
    ),
    Option(
        "on_rank",
        "Scale on this rank only. All ranks are still replayed.",
        (),
        repeats=int,
        metavar="N",
    ),
)
NOTES = (
    "waits_count_as_transfer",
    "partly_matched",
    "inferred_peers",
    "profiler_overhead",
    "host_side_only",
    "inferred_syncs",
)

_MUCH_OF_A_STEP = 0.05


@frozen(eq=False, repr=False)
class ScaledRank:
    """One rank's part in `whatif` or `critical-path`."""

    skeleton: Skeleton
    misses: dict[Scale, list[str]]  # near matches for each scale that matched nothing on this rank
    notes: tuple[Diagnostic, ...]
    knows_devices: bool


@frozen(eq=False, repr=False)
class Replayed:
    """A job after a replay: each edge's weight, each node's shift, and each rank's new windows."""

    graph: JobGraph
    scenarios: dict[int, str]  # the name of the scenario that each rank ran
    weight: Floats
    shift: Floats
    windows: dict[int, Rebuilt]

    @property
    def predicted_ns(self) -> Ints:
        """The new length of each of the `measured_steps`."""
        return np.concatenate([one.duration_ns for one in self.windows.values()])

    def steps(self, scope: Scope) -> pd.DataFrame:
        """Return the complete steps of `every_step`, which are those that count in a gain."""
        table = self.every_step(scope)
        return table[table.pop("complete")]

    def every_step(self, scope: Scope) -> pd.DataFrame:
        """Return the `measured_ns`, `predicted_ns` and `unexplained_ns` of each rank's steps."""
        table = measured_steps(self.graph)
        table.insert(3, "predicted_ns", self.predicted_ns)
        return table[scope.holds(table)]


def check_scales(_: object, scale: Given, **__: object) -> None:
    scales_of(scale)


def scaled_rank(trace: Trace, scale: Given, **_: object) -> ScaledRank:
    """Apply the `--scale` options to one rank, and return its skeleton for the job's replay."""
    scales = scales_on(trace, scale)
    changes = changes_of(trace, scales)
    misses = {
        one: near_matches(trace, one)
        for one, change in zip(scales, changes, strict=True)
        if len(trace.shared_events) and not (len(change.rows) or change.whole_host)
    }
    skeleton = skeleton_of(graph_for(trace, changes), {SCALED: changes})
    return ScaledRank(
        skeleton,
        misses,
        (overhead_of(trace), inferred_syncs(trace), *_host_side_only(trace, scales, changes)),
        not has_code(trace.diagnostics, UNKNOWN_DEVICE_WORK),
    )


def graph_for(trace: Trace, changes: Sequence[Change]) -> Graph:
    return Graphs(trace).take(changes)


@attrs.define(eq=False, repr=False)
class Graphs:
    """Builds a rank's graphs. The plain one, which has no frames for any change, is built once."""

    trace: Trace
    _plain: Graph | None = attrs.field(default=None, init=False)

    def plain(self) -> Graph:
        self._plain = self._plain or graph_of(self.trace)
        return self._plain

    def prepare(self) -> None:
        """Build the graph now, if it is the same whatever the changes turn out to be."""
        if not has_role(self.trace.shared_events, Role.PYTHON_FRAME).any():
            self.plain()

    def take(self, changes: Sequence[Change]) -> Graph:
        """Return the graph with the Python frames that the changes scale or spare. None is kept."""
        wanted = np.zeros(len(self.trace.shared_events), bool)
        for change in changes:
            wanted[change.rows] = True
            if change.spared is not None:
                wanted[change.spared] = True
        wanted &= has_role(self.trace.shared_events, Role.PYTHON_FRAME)
        plain, self._plain = None if wanted.any() else self._plain, None
        return plain or graph_of(self.trace, wanted)


def matched_in_a_job(scope: Scope) -> Uses:
    return [MATCHED_COLLECTIVES] if scope.is_job else []


def job_graph(job: Job, skeletons: dict[int, Skeleton]) -> JobGraph:
    return joined(skeletons, matched_in(job))


def replay_job(
    job: Job, scale: Given, on_rank: int | Sequence[int] | None
) -> tuple[Replayed, list[Diagnostic]]:
    """Replay the scales on `on_rank`, or on all ranks. Raise if one matches no event there."""
    shares: dict[int, ScaledRank] = job.by_rank
    ranks = [] if on_rank is None else np.atleast_1d(on_rank).tolist()
    if not all(isinstance(rank, int) for rank in ranks):
        raise StepscopeError(f"on_rank takes the numbers of ranks, not {on_rank!r}.")
    scales = scales_of(scale)
    for flag, named in (("--on-rank", ranks), *(("--scale", sorted(one.ranks)) for one in scales)):
        if absent := [rank for rank in named if rank not in shares]:
            raise StepscopeError(
                f"{flag} names rank {absent[0]}, which has no trace. The ranks go from "
                f"{min(shares)} to {max(shares)}."
            )
    scaled = [shares[rank] for rank in ranks or shares]
    for one in scales:
        own = [rank for rank in ranks or shares if not one.ranks or rank in one.ranks]
        if not own:
            raise StepscopeError(f"--on-rank leaves out all ranks that {one.what} is scaled on.")
        if all(one in shares[rank].misses for rank in own):
            where = f" on rank {', '.join(map(str, own))}" if ranks or one.ranks else ""
            near = shares[own[0]].misses[one]
            hint = f" Near matches: {', '.join(near)}." if near else ""
            raise StepscopeError(f"{one.what} matches nothing{where}.{hint}")
    graph = job_graph(job, {rank: share.skeleton for rank, share in shares.items()})
    notes = dict.fromkeys(note for share in scaled for note in share.notes)
    return _scaled(graph, ranks), [*caveats(graph, job.scope), *notes]


def _scaled(graph: JobGraph, on_ranks: Collection[int]) -> Replayed:
    """Replay the scales on `on_ranks`, or on all. Any other rank runs as measured."""
    scenarios = {
        rank: SCALED if rank in on_ranks or not on_ranks else MEASURED for rank in graph.skeletons
    }
    timings = [graph.skeletons[rank].timings[name] for rank, name in scenarios.items()]
    return replayed(graph, graph.weights(timings), scenarios)


def replayed(graph: JobGraph, weight: Floats, scenarios: dict[int, str]) -> Replayed:
    shift = graph.longest_paths(weight)
    firsts = graph.first_node.tolist()
    windows = {
        rank: one.windows.rebuilt(one.time, one.anchors, shift[first:past])
        for (rank, one), (first, past) in zip(
            graph.skeletons.items(), pairwise(firsts), strict=True
        )
    }
    return Replayed(graph, scenarios, weight, shift, windows)


def measured_steps(graph: JobGraph) -> pd.DataFrame:
    parts = graph.skeletons.values()
    of_ranks: dict[str, Sequence[Ints | Mask]] = {
        "step": [one.windows.step for one in parts],
        "measured_ns": [one.windows.spans.end - one.windows.spans.start for one in parts],
        "unexplained_ns": [one.stalled_ns for one in parts],
        "complete": [one.windows.complete for one in parts],
    }
    columns = {"rank": np.repeat(list(graph.skeletons), [len(one.windows.step) for one in parts])}
    columns |= {name: np.concatenate(own) for name, own in of_ranks.items()}
    lost = [rank for rank, one in graph.skeletons.items() if one.windows.has_lost]
    is_kept = kept_by_every_rank(table_of(columns), lost)
    return table_of(columns | {"complete": is_kept & ~np.isin(columns["step"], graph.cut_steps)})


def caveats(graph: JobGraph, scope: Scope) -> Iterator[Diagnostic]:
    steps = measured_steps(graph)
    counts = scope.holds(steps) & array_of(steps, "complete")
    yield Diagnostic(
        "no_complete_step",
        not counts.any(),
        "No step is complete, so no gain is known.",
        warning=False,
    )
    rank, first = grouped(ints(steps, "rank")[counts])
    unexplained_ns, measured_ns = (
        sum_by(rank, ints(steps, one)[counts], len(first))
        for one in ("unexplained_ns", "measured_ns")
    )
    shares = unexplained_ns / measured_ns.clip(min=1)
    yield Diagnostic(
        "unexplained_lags",
        (shares >= _MUCH_OF_A_STEP).sum(),
        f"In {shares.max(initial=0):.0%} of the step, work or a sync waits for something that the "
        "trace does not show. Those waits stay fixed, so predicted gains may be too small.",
    )
    yield Diagnostic(
        "cyclic_waits",
        graph.cycles,
        "Events seem to wait for each other, as when clocks disagree or collectives are matched "
        "wrongly. One wait of each cycle is left out, so predicted gains may be too large.",
    )
    yield Diagnostic(
        "waits_count_as_transfer",
        graph.unmatched,
        "Collectives that are matched on no other rank count wholly as transfer, though part may "
        "be waiting. A prediction assumes that the missing ranks change alike.",
        warning=False,
    )


def overhead_of(trace: Trace) -> Diagnostic:
    return Diagnostic(
        "profiler_overhead",
        not has_code(trace.diagnostics, "no_stacks", BORROWED_DETAIL),
        "Python stacks were recorded, as by with_stack=True, which inflates host time and so the "
        "gain from cutting it. Record without them to predict that gain.",
        warning=False,
    )


def inferred_syncs(trace: Trace) -> Diagnostic:
    return Diagnostic(
        "inferred_syncs",
        lacks_syncs(trace),
        "No sync call is recorded, so the host's waits for the device are inferred from timing. "
        "One that is missed hides a gain on the device, and one found by chance promises too much.",
        warning=False,
    )


def _host_side_only(
    trace: Trace, scales: Sequence[Scale], changes: Sequence[Change]
) -> Iterator[Diagnostic]:
    events = trace.shared_events
    for scale, change in zip(scales, changes, strict=True):
        if scale.kind == NAME:
            named = np.zeros(len(events), bool)
            named[change.rows] = True
            operators = named & has_role(events, Role.OPERATOR)
            under = nearest(ints(events, "parent"), operators) != NO_LINK
            yield Diagnostic(
                "host_side_only",
                holds_at(under, ints(events, "launch")).any()
                and on_device(events, None)[named].all(),
                f"{scale.what} scales the operators' time on the host, and not their kernels. For "
                f"those, scale under:{scale.value}.",
                warning=False,
            )
