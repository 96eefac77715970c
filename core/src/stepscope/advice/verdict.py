"""What the findings leave unsaid: the step is healthy, or the trace cannot tell what limits it."""

from collections.abc import Iterator, Sequence

import pandas as pd

from stepscope.advice.finders.subject import LEAST_SHARE
from stepscope.advice.gains import JobProposal, Replays
from stepscope.advice.proposals import RankProposals
from stepscope.analysis.groups import group_totals
from stepscope.analysis.tables.steps import COUNTED_STEPS
from stepscope.model.columns import ints
from stepscope.model.diagnostics import LOST_RANKS, UNKNOWN_DEVICE_WORK, Diagnostic
from stepscope.model.remedies import Remedy
from stepscope.model.vocabulary import CATEGORIES
from stepscope.replay.scenario import measured_steps
from stepscope.support.frozen import frozen
from stepscope.support.wording import joined, percent

HEALTHY, CANNOT_TELL, ONLY_TOGETHER = VERDICTS = ("healthy", "cannot_tell", "only_together")
# Shares of the step: a part worth naming, much that is unexplained, what findings may leave idle,
# and a sound step's compute.
_SOME, _MUCH, _MAIN, _MOST = 0.1, 0.25, 0.5, 0.8
_PARTS = {
    "device_compute": "the device's compute",
    "device_to_device": "copies on the device",
    "device_collectives": "communication",
    "host_compute": "the host's operators",
    "host_prepare": "launches",
    "input": "input",
    "output": "copies to the host",
    "compile": "compiling",
    "other": "Python or something unrecorded",
    "profiler": "the profiler's own overhead",
}
_LONE_RANK = "unknown_waits"
# What a recording lacks if it has a diagnostic with this code.
_LACKING = {
    **dict.fromkeys((*sorted(LOST_RANKS), _LONE_RANK), "every rank"),
    "no_steps": "step markers",
    "no_runtime_calls": "the host's runtime calls",
    "no_operators": "operators",
    "no_sync_calls": "the host's syncs",
}


@frozen(eq=False, repr=False)
class _MeanStep:
    """The `shares` of _PARTS, and the share in which work or a sync is `waiting` for no reason.

    `compute` is the part that does the step's work, and `busiest` the rank with most of it.
    """

    shares: dict[str, float]
    waiting: float
    compute: str
    busiest: RankProposals
    codes: set[str]  # of the diagnostics

    @property
    def idle(self) -> float:
        return 1 - self.shares[self.compute] - self.shares["profiler"]


def verdict(
    replays: Replays,
    proposals: Sequence[JobProposal],
    findings: Sequence[JobProposal],
    waits_are_unknown: bool,
) -> Diagnostic:
    """Return one of the notes in VERDICTS. It has the count 0 if there is no more to say."""
    job = replays.job
    if (step := _mean_step(replays)) is None:
        return _note(CANNOT_TELL)
    if waits_are_unknown and not job.scope.is_job:
        step.codes.add(_LONE_RANK)
    found = {one.code for one in findings}
    explained = sum(replays.gain(one)[1] for one in proposals if one.code in found)
    doubts = {
        "work or a sync waits for something that the trace does not show": step.waiting,
        "no operator runs, and no device works": step.shares["other"] - explained,
        "collectives may be transferring or waiting": waits_are_unknown
        * (step.shares["device_collectives"] - explained),
    }
    reason, unexplained = max(doubts.items(), key=lambda one: one[1])
    if unexplained >= _MUCH or (waits_are_unknown and not findings):
        reason = "the host was not recorded" if "no_runtime_calls" in step.codes else reason
        return _note(
            CANNOT_TELL,
            f"stepscope cannot tell what {'else ' * bool(findings)}limits this step.",
            f"{percent(unexplained)} of it is unexplained: {reason}.",
            *_next_steps(step),
        )
    if findings and step.idle - explained >= _MAIN:
        return _note(CANNOT_TELL, *_unsound(step, explained))
    if findings or any(job.by_rank[rank].remarks for rank in job.selected_ranks):
        return _note(HEALTHY)
    if pair := replays.next_fixes(proposals, ()):
        return _note(
            ONLY_TOGETHER,
            f"No fix gains {LEAST_SHARE:.0%} of the step alone, but {pair[0].code} and "
            f"{pair[1].code} do together. `stepscope plan` shows both.",
        )
    is_sound = step.shares[step.compute] >= _MOST * (1 - step.shares["profiler"])
    return _note(HEALTHY, *_healthy(step)) if is_sound else _note(CANNOT_TELL, *_unsound(step, 0))


def _mean_step(replays: Replays) -> _MeanStep | None:
    job = replays.job
    steps: pd.DataFrame = job.result(COUNTED_STEPS)
    steps = steps[steps["rank"].isin(job.selected_ranks)]
    codes = set(job.diagnostics["code"])
    if not (total_ns := steps["duration_ns"].sum()) or codes & {"aggregated", UNKNOWN_DEVICE_WORK}:
        return None
    shares = {one: float(steps[f"{one}_ns"].sum() / total_ns) for one in CATEGORIES}
    compute = "device_compute" if steps["device"].notna().any() else "host_compute"
    rank = ints(steps, "rank")
    of_rank_ns = group_totals(ints(steps, f"{compute}_ns"), rank)
    busiest: RankProposals = job.by_rank[int(rank[of_rank_ns == of_rank_ns.max()].min())]
    shares["profiler"] = min(busiest.makeup.profiler_share, shares["other"])
    shares["other"] -= shares["profiler"]
    waits = measured_steps(replays.graph)
    waits = waits[job.scope.holds(waits) & waits["complete"] & waits["rank"].isin(rank)]
    waiting = waits["unexplained_ns"].sum() / max(waits["measured_ns"].sum(), 1)
    # A stream that waits beside another that computes holds nothing up.
    return _MeanStep(shares, min(waiting, 1 - shares[compute]), compute, busiest, codes)


def _healthy(step: _MeanStep) -> Iterator[str]:
    makeup = step.busiest.makeup
    main = f", and {percent(makeup.share)} of that is {makeup.main}" if makeup.main else ""
    yield f"The step is healthy: no fix that stepscope knows would gain {LEAST_SHARE:.0%}."
    yield (
        f"It is bound by {_PARTS[step.compute]} ({percent(step.shares[step.compute])} of the "
        f"step){main}."
    )
    reasons = {
        "the trace has no operators": "no_operators" in step.codes,
        "input shapes were not recorded": "no_shapes" in step.codes,
        "the capture of their graphs was not given": "graph_replay" in step.codes,
        "the device's peaks are not known": not makeup.has_peaks,
    }
    if step.compute == "device_compute" and any(reasons.values()):
        why = next(reason for reason, holds in reasons.items() if holds)
        yield f"Whether the kernels could be faster is not known, as {why}."
    if step.shares["profiler"] >= _SOME:
        yield f"The profiler's own overhead is {percent(step.shares['profiler'])} of the step."


def _unsound(step: _MeanStep, explained: float) -> Iterator[str]:
    rest = {part: share for part, share in step.shares.items() if part != step.compute}
    first, second, *_ = sorted(rest, key=rest.__getitem__, reverse=True)
    named = [first, second] if rest[second] >= _SOME else [first]
    yield f"stepscope cannot tell what {'else ' * bool(explained)}would help."
    yield (
        f"{percent(sum(rest.values()) - explained)} of the step is not {_PARTS[step.compute]}, and "
        "is unexplained by any finding. Most of the time without compute is "
        f"{' and '.join(f'{_PARTS[one]} ({percent(rest[one])})' for one in named)}."
    )
    yield from _next_steps(step)


def _next_steps(step: _MeanStep) -> Iterator[str]:
    """Say what the recording lacks and how to record that, or else where to look."""
    # An operator beside an idle device may be running Python too, as a compiler does.
    of_host = sum(step.shares[one] for one in {"other", "host_compute"} - {step.compute})
    lacks_stacks = "no_stacks" in step.codes and of_host >= _SOME
    lacking = [*dict.fromkeys(what for code, what in _LACKING.items() if code in step.codes)]
    if {"unpaired_messages", "no_shapes"} <= step.codes and step.codes.isdisjoint(LOST_RANKS):
        lacking.append("input shapes, which name the peers of messages")
    if lacking:
        yield f"Record again with {joined(lacking)}."
    waits = step.waiting >= _MUCH and "no_runtime_calls" not in step.codes
    fitting = {
        Remedy.RECORD_STACKS: lacks_stacks,
        Remedy.RECORD_WAITS: waits and not step.busiest.makeup.has_sync_records,
        Remedy.OTHER_PROCESSES: waits,
    }
    if remedies := [remedy for remedy, fits in fitting.items() if fits]:
        yield step.busiest.wording.advice("", remedies)
    elif not lacking:
        yield "`stepscope critical-path` shows what sets the step's length."


def _note(code: str, *sentences: str) -> Diagnostic:
    return Diagnostic(code, bool(sentences), " ".join(sentences), warning=False)
