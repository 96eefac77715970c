"""Picks the ranks and steps that the report shows in detail, and puts those ranks on one clock."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import attrs
import numpy as np
import pandas as pd

from stepscope.advice.diagnosis import DIAGNOSIS, Diagnosis
from stepscope.advice.gains import JobProposal
from stepscope.advice.summary import FILES, steps_in_the_mean
from stepscope.analysis.collectives.matching import (
    MATCHED_COLLECTIVES,
    MatchedCollectives,
    matched_in,
)
from stepscope.analysis.collectives.messages import unpaired
from stepscope.analysis.groups import group_highest, grouped
from stepscope.analysis.schedule.stages import SCHEDULE, Schedule
from stepscope.analysis.tables.gaps import longest_gaps
from stepscope.analysis.tables.steps import COUNTED_STEPS, STEPS
from stepscope.analysis.tables.stragglers import STRAGGLERS, stragglers
from stepscope.hooks.analysis import Analysis, Job, Result, Scope, Uses
from stepscope.model.columns import has_role, ints
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import Role
from stepscope.replay.critical_path import chains_of
from stepscope.replay.graph import graph_of
from stepscope.replay.job_graph import JobGraph
from stepscope.replay.scenario import Replayed, job_graph, replayed
from stepscope.replay.skeleton import MEASURED, Skeleton, skeleton_of
from stepscope.spans.sets import Spans
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import table_of

MOST_GAPS = 100
_MOST_STEPS, _MOST_RANKS, _MOST_STAGES = 8, 8, 32
_MOST_LATE = 3
_LATE_AT_TIMES = "which delays the others most"


@frozen
class Lane:
    """A rank in the timeline. One that `is_open` is shown at first.

    Adding `shift_ns` puts its times on the first rank's clock. It is None if that is not known.
    """

    rank: int
    note: str
    is_open: bool
    shift_ns: int | None


@frozen(eq=False, repr=False)
class Fix:
    """A fix that may be advised, and its `Candidate.culprits` on the `rank` of its evidence.

    `number` counts the fixes before it that have the same code.
    """

    proposal: JobProposal
    number: int
    rank: int
    culprits: bytes | Spans | None


@frozen(eq=False, repr=False)
class Focus:
    """What the report shows in detail. The first of the `lanes` is the rank in focus.

    `steps` has the steps in order of priority, each with what it stands for, if anything. `windows`
    has each lane's steps on its own clock, with `begun_ns`: when the host began. `chains` is the
    first rank's critical path, and `gaps` has its longest. `calls` has the lanes' collectives, and
    `actions` the schedule of the first rank's pipeline, on that rank's clock.
    """

    lanes: list[Lane]
    reason: str
    steps: dict[int, str]
    windows: pd.DataFrame
    chains: pd.DataFrame
    gaps: pd.DataFrame
    calls: pd.DataFrame | None
    actions: pd.DataFrame | None
    fixes: list[Fix]

    @property
    def rank(self) -> int:
        return self.lanes[0].rank


@frozen(eq=False, repr=False)
class Pick:
    """The rank in focus. Working out the `focus` takes long, and other work needs only the rank."""

    rank: int
    focus: Callable[[], Focus]


def _pick(job: Job) -> Pick | None:
    steps = steps_in_the_mean(job.result(COUNTED_STEPS), job.result(FILES))
    steps = steps[steps["rank"].isin(job.selected_ranks)]
    if steps.empty:
        steps = job.result(STEPS)[job.result(STEPS)["rank"].isin(job.selected_ranks)]
    if steps.empty or (job.diagnostics["code"] == "aggregated").any():
        return None
    steps = steps.drop_duplicates(["rank", "step"])
    rank, reason = _first_rank(job, steps)
    return Pick(rank, partial(_focus, job, steps, rank, reason))


def _focus(job: Job, steps: pd.DataFrame, rank: int, reason: str) -> Focus:
    longest = job.revisit({rank: partial(longest_gaps, scope=job.scope, most=MOST_GAPS)})[rank]
    windows, fixes = job.result(_WINDOWS), list(_fixes(job.result(DIAGNOSIS)))
    every_step = windows["step"][windows["rank"] == rank].tolist()
    late = _late_steps(job, rank, every_step)
    chosen = {late[0]: "its latest"} if reason == _LATE_AT_TIMES and late else {}
    chosen = _steps_to_show(chosen, steps[steps["rank"] == rank], longest, late, every_step)
    narrowed = Scope(job.scope.hooks, rank, is_job=job.scope.is_job, counted_only=tuple(chosen))
    chains = chains_of(attrs.evolve(job, scope=narrowed), _as_measured(job), ())
    windows = windows[windows["step"].isin(list(chosen))]
    if (matched := matched_in(job)) is None:
        lane = Lane(rank, "", is_open=True, shift_ns=0)
        return Focus([lane], reason, chosen, windows, chains, longest, None, None, fixes)
    calls, shifts = _with_known_waits(matched), _shifts(matched, windows, rank)
    lanes = _lanes(job, calls[calls["step"].isin(list(chosen))], shifts, rank, fixes)
    ranks = [one.rank for one in lanes]
    return Focus(
        *(lanes, reason, chosen, windows[windows["rank"].isin(ranks)], chains, longest),
        calls[calls["rank"].isin(ranks)],
        _actions(job, matched, rank),
        fixes,
    )


def _own_skeleton(trace: Trace) -> Skeleton | None:
    """Return None if the diagnosis has the same one. It adds the Python frames that it changes."""
    has_frames = has_role(trace.events, Role.PYTHON_FRAME).any()
    return skeleton_of(graph_of(trace), {}) if has_frames else None


def _as_measured(job: Job) -> Replayed:
    graph: JobGraph = job.result(DIAGNOSIS).replays.graph
    if own := {rank: one for rank, one in job.by_rank.items() if one is not None}:
        graph = job_graph(job, {**graph.skeletons, **own})
    weight = graph.weights([one.timings[MEASURED] for one in graph.skeletons.values()])
    return replayed(graph, weight, dict.fromkeys(graph.skeletons, MEASURED))


def _first_rank(job: Job, steps: pd.DataFrame) -> tuple[int, str]:
    """Return the rank that holds up the others, or else the slowest that has a device."""
    if job.scope.is_job and job.scope.rank is None:
        judged = job.result(STRAGGLERS)
        judged = judged[judged["rank"].isin(steps["rank"])]
        for rank in judged.loc[judged["is_straggler"].fillna(False), "rank"].head(1):
            return int(rank), "the straggler"
        stages = job.result(SCHEDULE).steps.merge(steps[["rank", "step"]])
        if stages["rank"].nunique() > 1:
            busy_ns = stages.groupby("rank")["busy_ns"].mean()
            return busy_ns.nlargest(1).index.tolist()[0], "the busiest stage"
        for rank in judged.loc[judged["late_steps"] > 0, "rank"].head(1):
            return int(rank), _LATE_AT_TIMES
    on_devices = steps.dropna(subset="device")
    means = (on_devices if len(on_devices) else steps).groupby("rank")["duration_ns"].mean()
    return means.nlargest(1).index.tolist()[0], "whose mean step is the longest"


def _late_steps(job: Job, rank: int, among: list[int]) -> list[int]:
    """Return the step in which each of a few ranks is latest, beginning with that of `rank`."""
    if not job.scope.is_job:
        return []
    table = job.result(LATENESS)
    table = table[table["is_late"] & table["step"].isin(among)]
    worst = table.sort_values("delay_caused_ns", ascending=False, kind="stable")
    worst = worst.drop_duplicates("rank").sort_values(
        "rank", key=lambda one: one != rank, kind="stable"
    )
    steps: list[int] = worst["step"].tolist()
    return steps[:_MOST_LATE]


def _steps_to_show(
    chosen: dict[int, str],
    steps: pd.DataFrame,
    longest: pd.DataFrame,
    late: list[int],
    every_step: list[int],
) -> dict[int, str]:
    """Add to those `chosen` the steps that stand for something, and then others."""
    by_length = steps.sort_values("duration_ns", kind="stable")["step"].tolist()
    chosen.setdefault(by_length[(len(steps) - 1) // 2], "the median" if len(steps) > 1 else "")
    chosen.setdefault(by_length[-1], "the slowest")
    if len(longest):
        chosen.setdefault(int(longest["step"][0]), "with the longest gap")
    others = dict.fromkeys([*late, *longest["step"].tolist(), *steps["step"].tolist(), *every_step])
    rest = [step for step in others if step not in chosen]
    return chosen | dict.fromkeys(rest[: _MOST_STEPS - len(chosen)], "")


def _fixes(diagnosis: Diagnosis) -> Iterator[Fix]:
    seen, by_rank = Counter[str](), diagnosis.replays.job.by_rank
    for one in dict.fromkeys([*diagnosis.findings, *diagnosis.proposals]):
        # If one rank is asked for, the proposal has that one, whichever its evidence is about.
        named = one.evidence.facts.get("rank")
        rank = next((rank for rank in by_rank if rank == named), one.rank)
        candidates = by_rank[rank].candidates
        own = (candidates[name] for name in one.treatment.amounts if name in candidates)
        culprits = next((found.culprits for found in own if found.code == one.code), None)
        yield Fix(one, seen[one.code], rank, culprits)
        seen[one.code] += 1


def is_split(calls: pd.DataFrame) -> "pd.Series[bool]":
    """Return which matched calls' times are known to be so much wait and so much transfer."""
    is_alone = (calls["group_size"] == 1).fillna(False)
    is_matched = calls["collective"].notna() | is_alone
    known: pd.Series[bool] = is_matched & ~calls["is_partial"] & ~unpaired(calls)
    return known


def _with_known_waits(matched: MatchedCollectives) -> pd.DataFrame:
    calls, is_known = matched.calls, is_split(matched.calls)
    return calls[["rank", "row", "step", "collective"]].assign(
        wait_ns=(calls["wait_ns"] - calls["pending_ns"]).fillna(0).where(is_known),
        transfer_ns=calls["transfer_ns"].astype("Int64").where(is_known),
    )


def _shifts(matched: MatchedCollectives, windows: pd.DataFrame, rank: int) -> dict[int, int]:
    """Return what to add to the times of each rank whose clock is linked to that of `rank`."""
    offsets = matched.offsets
    if rank not in offsets.index or matched.absence.conflict:
        return {rank: 0}
    linked = offsets["offset_ns"][offsets["reference"] == offsets["reference"][rank]].to_dict()
    bases = dict(zip(windows["rank"].tolist(), windows["base_ns"].tolist(), strict=True))
    ahead = {one: base - linked[one] for one, base in bases.items() if one in linked}
    return {one: time_ns - ahead[rank] for one, time_ns in ahead.items()}


def _lanes(
    job: Job, calls: pd.DataFrame, shifts: dict[int, int], rank: int, fixes: list[Fix]
) -> list[Lane]:
    """Return `rank`, the rank whose waits differ most from its own, and others as there is room."""
    own = calls.loc[calls["rank"] == rank, "collective"].dropna()
    waits = calls[calls["collective"].isin(own)].groupby("rank")["wait_ns"].sum()
    longer = waits.drop(rank, errors="ignore") - waits.get(rank, 0)
    partners = longer.abs().sort_values(ascending=False, kind="stable").index.tolist()
    judged, stages = job.result(STRAGGLERS), job.result(SCHEDULE).ranks
    late = judged.loc[judged["is_straggler"].fillna(False), "rank"].tolist()
    replica = stages.index[stages["replica"].isin(stages["replica"][stages.index == rank])]
    wanted = [
        *([rank] if rank in late else [rank, *(one for one in late[:1] if one in partners)]),
        *partners[:1],
        *(one.rank for one in fixes if not one.proposal.is_latent),
        *judged.loc[judged["late_steps"] > 0, "rank"].tolist()[:_MOST_LATE],
        *(*late[:1], *replica.tolist(), *partners, *job.by_rank),
    ]
    ranks = list(dict.fromkeys(map(int, wanted)))[:_MOST_RANKS]
    notes = {one: f"stage {stage}" for one, stage in stages["stages"].dropna().items()}
    if rank in late and partners and longer[partners[0]] > 0:
        notes[partners[0]] = "waits"
    notes |= dict.fromkeys(late, "late")
    return [Lane(one, notes.get(one, ""), at < 2, shifts.get(one)) for at, one in enumerate(ranks)]


def _actions(job: Job, matched: MatchedCollectives, rank: int) -> pd.DataFrame | None:
    schedule: Schedule = job.result(SCHEDULE)
    stages, actions = schedule.ranks, schedule.actions
    if rank not in stages.index or actions.empty:
        return None
    is_peer = stages["replica"].isin([stages["replica"][rank]]) | (stages.index == rank)
    # Of the ranks that share a stage, one stands for all.
    peers = stages[is_peer].sort_index(key=lambda ranks: ranks != rank, kind="stable")
    peers = peers[peers["stage"].isna() | ~peers["stage"].duplicated()].head(_MOST_STAGES)
    actions = actions[actions["rank"].isin(peers.index)]
    bases = job.result(_WINDOWS).groupby("rank")["base_ns"].first()
    # The schedule counts from the base time of its first rank, and is rid of all offsets.
    back_ns = bases[schedule.steps["rank"].iloc[0]] - bases[rank]
    back_ns += matched.offsets["offset_ns"].get(rank, 0)
    return actions.assign(
        start_ns=actions["start_ns"] + back_ns, stages=actions["rank"].map(peers["stages"])
    )


def _windows(trace: Trace) -> pd.DataFrame:
    steps, markers = trace.steps, trace.host_markers
    columns = {name: ints(steps, name) for name in ("step", "start_ns", "end_ns")}
    step, start_ns = (np.append(columns[one], ints(markers, one)) for one in ("step", "start_ns"))
    group, first = grouped(step)
    begun_ns = -group_highest(-start_ns, group, first)[group[: len(steps)]]
    base_ns = np.full(len(steps), trace.base_time_ns)
    return table_of(columns | {"begun_ns": begun_ns, "base_ns": base_ns})


def _uses(scope: Scope) -> Uses:
    of_a_job = [MATCHED_COLLECTIVES, STRAGGLERS, LATENESS, SCHEDULE] if scope.is_job else []
    return [FILES, COUNTED_STEPS, STEPS, _WINDOWS, DIAGNOSIS, *of_a_job]


LATENESS = attrs.evolve(
    STRAGGLERS, name="lateness", options=(), reduce=partial(stragglers, by="step")
)
_WINDOWS = Analysis("windows", "", _windows, per_step=True, reads="totals")
PICK = Analysis(
    "pick",
    "",
    _own_skeleton,
    reduce=lambda job: Result(_pick(job)),
    uses=_uses,
    reads="events",
)
