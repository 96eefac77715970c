"""What only the whole job shows of `exposed_communication`: how much of its time is waiting."""

from collections.abc import Iterable, Iterator
from functools import partial

import attrs
import pandas as pd

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.communication.exposed import CODE, IN_A_PIPELINE, seems_to_wait
from stepscope.advice.gains import JobProposal, Replays
from stepscope.analysis.collectives.matching import matched_in
from stepscope.analysis.collectives.messages import is_message, unpaired
from stepscope.analysis.schedule.stages import SCHEDULE
from stepscope.support.wording import percent

_LITTLE = 0.1


def with_waits_told(proposals: Iterable[JobProposal], replays: Replays) -> Iterator[JobProposal]:
    """Yield the ranks' proposals, with one on exposed communication at most: the job's own."""
    job = replays.job
    is_pipeline = job.scope.is_job and len(job.result(SCHEDULE).ranks) > 0
    for one in proposals:
        if one.code not in (CODE, IN_A_PIPELINE):
            yield one
        elif (one.code == IN_A_PIPELINE) == is_pipeline:
            yield attrs.evolve(_told(one, replays), code=CODE)


def _told(proposal: JobProposal, replays: Replays) -> JobProposal:
    job, caveat = replays.job, "Only the transfer is counted, and not the wait for other ranks."
    matched = matched_in(job)
    if matched is None or (calls := _counted(matched.calls, replays))["collective"].isna().all():
        caveat = "Without the other ranks, the wait for them counts as transfer."
        return attrs.evolve(proposal, caveat=caveat)
    if proposal.code == IN_A_PIPELINE:
        calls = calls[~is_message(calls)]
    calls = calls.assign(wait_ns=(calls["wait_ns"] - calls["pending_ns"]).fillna(0))
    sums = calls.groupby("rank")[["wait_ns", "transfer_ns"]].sum().astype("float64")
    of_ranks = ((rank, one.candidates.get(proposal.code)) for rank, one in job.by_rank.items())
    candidates = {rank: one for rank, one in of_ranks if one}
    sums = sums[sums.index.isin(candidates)]
    if proposal.rank not in sums.index:
        return attrs.evolve(proposal, caveat=caveat)
    waits = sums["wait_ns"] / sums.sum(axis=1).clip(lower=1)
    rank, evidence, fix = proposal.rank, proposal.evidence, proposal.fix
    if waits[rank] > 1 / 2 and job.scope.rank is None:
        # The rank that waits least shows best which collectives the transfer is in.
        rank = waits.index[int(waits.argmin())]
        evidence = candidates[rank].evidence.on_rank(rank, len(job.by_rank))
        fix = candidates[rank].fix
    told = "Nearly all of its time in collectives is transfer."
    if waits[rank] > _LITTLE:
        told = (
            f"Of its time in collectives, {percent(waits[rank])} is waiting for other ranks, and "
            "the rest is transfer."
        )
    evidence += Evidence.of(f" {told}", waiting_share=waits[rank])
    return attrs.evolve(proposal, rank=rank, evidence=evidence, fix=fix, caveat=caveat)


def _counted(calls: pd.DataFrame, replays: Replays) -> pd.DataFrame:
    is_cut = calls["step"].isin(replays.graph.cut_steps)
    counts: pd.Series[bool] = calls["complete"] & ~is_cut & replays.job.scope.holds(calls)
    return calls[counts]


def why_it_may_be_waiting(replays: Replays) -> str | None:
    """Return why time in collectives may be waiting and not transfer, or None if it is known."""
    job = replays.job
    if (matched := matched_in(job)) is None:
        looks = partial(seems_to_wait, scope=job.scope)
        (waits,) = job.revisit(dict.fromkeys(job.by_rank, looks)).values()
        return "only this rank's file was given" if waits else None
    calls = _counted(matched.calls, replays)
    if calls["transfer_ns"][calls["is_partial"]].sum() > _LITTLE * calls["transfer_ns"].sum():
        return matched.absence.reason or matched.absence.NO_COMMON_STEP
    if calls["transfer_ns"][unpaired(calls)].sum() > _LITTLE * calls["transfer_ns"].sum():
        return matched.absence.reason or "sends could not be paired with their receives"
    return matched.absence.conflict
