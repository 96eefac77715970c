"""Whether the time in a job's collectives is known to be transfer, and no wait for a lost rank."""

from functools import partial

from stepscope.advice.finders.communication import seems_to_wait
from stepscope.advice.gains import Replays
from stepscope.analysis.collectives.matching import matched_in
from stepscope.analysis.collectives.messages import unpaired

_LITTLE = 0.1


def why_it_may_be_waiting(replays: Replays) -> str | None:
    """Return why time in collectives may be waiting and not transfer, or None if it is known."""
    job, cut_steps = replays.job, replays.graph.cut_steps
    if (matched := matched_in(job)) is None:
        looks = partial(seems_to_wait, scope=job.scope)
        (waits,) = job.revisit(dict.fromkeys(job.by_rank, looks)).values()
        return "only this rank's file was given" if waits else None
    calls = matched.calls
    calls = calls[job.scope.holds(calls) & calls["complete"] & ~calls["step"].isin(cut_steps)]
    if calls["transfer_ns"][calls["is_partial"]].sum() > _LITTLE * calls["transfer_ns"].sum():
        return matched.absence.reason or matched.absence.NO_COMMON_STEP
    if calls["transfer_ns"][unpaired(calls)].sum() > _LITTLE * calls["transfer_ns"].sum():
        return matched.absence.reason or "sends could not be paired with their receives"
    return matched.absence.conflict
