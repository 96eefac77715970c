"""The steps that `whatif` and `critical-path` share: scale each rank, and replay the job."""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from stepscope.analysis.collectives.matching import MATCHED_COLLECTIVES, matched_in
from stepscope.hooks.analysis import Job, Option, Scope, Uses
from stepscope.model.columns import has_role, ints, on_device
from stepscope.model.diagnostics import UNKNOWN_DEVICE_WORK, Diagnostic, has_code
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import Role
from stepscope.replay.changes import Change
from stepscope.replay.graph import Graph, graph_of
from stepscope.replay.graph.unrecorded_syncs import lacks_syncs
from stepscope.replay.joining import JobGraph, joined
from stepscope.replay.scales import FORMS, NAME, Given, Scale, changes_of, near_matches, scales_of
from stepscope.replay.skeleton import Skeleton, skeleton_of
from stepscope.replay.solving import Replayed, caveats, replayed
from stepscope.spans.nesting import holds_at, nearest
from stepscope.spans.sets import NO_LINK
from stepscope.support.errors import StepscopeError

SCALED = "scaled"
OPTIONS = (
    Option(
        "scale",
        f"WHAT takes FACTOR times as long. It is {FORMS}.",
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
    "profiler_overhead",
    "host_side_only",
    "inferred_syncs",
)


@attrs.frozen(eq=False, repr=False)
class ScaledRank:
    """`misses` has near matches for each WHAT that matched nothing on this rank."""

    skeleton: Skeleton
    misses: dict[str, list[str]]
    notes: tuple[Diagnostic, ...]
    knows_devices: bool


def graph_for(trace: Trace, changes: Sequence[Change]) -> Graph:
    """A Python frame is in the graph only if it is to be scaled."""
    wanted = np.zeros(len(trace.events), bool)
    for change in changes:
        wanted[change.rows] = True
    return graph_of(trace, wanted & has_role(trace.events, Role.PYTHON_FRAME))


def check_scales(_: object, scale: Given, **__: object) -> None:
    scales_of(scale)


def scaled_rank(trace: Trace, scale: Given, **_: object) -> ScaledRank:
    scales = scales_of(scale)
    changes = changes_of(trace, scales)
    misses = {
        one.what: near_matches(trace, one)
        for one, change in zip(scales, changes, strict=True)
        if len(trace.events) and not (len(change.rows) or change.whole_host)
    }
    skeleton = skeleton_of(graph_for(trace, changes), {SCALED: changes})
    return ScaledRank(
        skeleton,
        misses,
        (overhead_of(trace), inferred_syncs(trace), *_host_side_only(trace, scales, changes)),
        not has_code(trace.diagnostics, UNKNOWN_DEVICE_WORK),
    )


def overhead_of(trace: Trace) -> Diagnostic:
    return Diagnostic(
        "profiler_overhead",
        not has_code(trace.diagnostics, "no_stacks"),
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
    events = trace.events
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


def matched_in_a_job(scope: Scope) -> Uses:
    return [MATCHED_COLLECTIVES] if scope.is_job else []


def job_graph(job: Job, skeletons: dict[int, Skeleton]) -> JobGraph:
    matched = matched_in(job)
    return joined(skeletons, matched.calls if matched else None)


def replay_job(job: Job, on_rank: int | Sequence[int] | None) -> tuple[Replayed, list[Diagnostic]]:
    shares: dict[int, ScaledRank] = job.by_rank
    ranks = [] if on_rank is None else np.atleast_1d(on_rank).tolist()
    if not all(isinstance(rank, int) for rank in ranks):
        raise StepscopeError(f"on_rank takes the numbers of ranks, not {on_rank!r}.")
    if absent := [rank for rank in ranks if rank not in shares]:
        raise StepscopeError(
            f"--on-rank names rank {absent[0]}, which has no trace. The ranks go from "
            f"{min(shares)} to {max(shares)}."
        )
    scaled = [shares[rank] for rank in ranks or shares]
    for what, near in scaled[0].misses.items():
        if all(what in share.misses for share in scaled):
            where = f" on rank {', '.join(map(str, ranks))}" if ranks else ""
            hint = f" Near matches: {', '.join(near)}." if near else ""
            raise StepscopeError(f"{what} matches nothing{where}.{hint}")
    graph = job_graph(job, {rank: share.skeleton for rank, share in shares.items()})
    notes = dict.fromkeys(note for share in scaled for note in share.notes)
    return replayed(graph, SCALED, ranks), [*caveats(graph, job.scope), *notes]
