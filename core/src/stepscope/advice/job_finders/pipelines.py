"""The findings `pipeline_imbalance` and `pipeline_bubble`: why a pipeline's stages wait."""

from collections.abc import Iterator

import attrs
import numpy as np
import pandas as pd

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.communication.stages import lever_of
from stepscope.advice.gains import JobProposal, Replays
from stepscope.analysis.collectives.matching import MATCHED_COLLECTIVES, MatchedCollectives
from stepscope.analysis.collectives.messages import unpaired
from stepscope.analysis.schedule.bursts import Action
from stepscope.analysis.schedule.stages import SCHEDULE, Schedule
from stepscope.hooks.analysis import Job
from stepscope.model.remedies import Remedy
from stepscope.replay.bubbles import STAGE_COMPUTE, Bubble
from stepscope.replay.treatments import Treatment
from stepscope.spans.sets import Ints
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import TEXT
from stepscope.support.wording import counted, duration, listed, percent

# Stages within this share of their mean are as even as whole layers allow.
_EVEN = 0.05
_FEW = 0.1
# What to call each schedule, and the remedies that it leaves besides more microbatches.
_GPIPE = ("GPipe", (Remedy.ALTERNATE_PASSES, Remedy.INTERLEAVE_STAGES))
_ALTERNATING = ("1F1B", (Remedy.INTERLEAVE_STAGES, Remedy.SPLIT_BACKWARD))
_INTERLEAVED = ("interleaved", (Remedy.SPLIT_BACKWARD,))
_ZERO_BUBBLE = ("zero-bubble", ())
_OTHER = (None, ())


@frozen(eq=False, repr=False)
class _Pipeline:
    """A job's stages. `ranks` is the schedule's table, with each rank's times in the mean step."""

    job: Job
    schedule: Schedule
    ranks: pd.DataFrame
    steps: Ints
    lacks_files: bool
    left_out: frozenset[int]  # the ranks of the replicas that lack a stage

    def offers(self, rank: int, lever: str) -> bool:
        blender = self.job.by_rank[rank].skeleton.blender
        return blender is not None and lever in blender.parts

    def proposal(
        self, code: str, rank: int, evidence: Evidence, treatment: Treatment, *remedies: Remedy
    ) -> JobProposal:
        return JobProposal(
            code,
            rank if self.job.scope.rank is None else self.job.scope.rank,
            evidence,
            self.job.by_rank[rank].wording.advice(code, remedies),
            treatment,
            frozenset(self.job.selected_ranks) - self.left_out,
            command="pipeline",
            upper_bound=False,
        )


def pipeline_findings(replays: Replays) -> Iterator[JobProposal | None]:
    if pipeline := _pipeline(replays):
        yield from (_imbalance(pipeline), _bubble(pipeline))


def _pipeline(replays: Replays) -> _Pipeline | None:
    """Return the job's pipeline, if all its stages are there and the replay can join them."""
    job = replays.job
    if not job.scope.is_job or (schedule := job.result(SCHEDULE)).ranks.empty:
        return None
    matched: MatchedCollectives = job.result(MATCHED_COLLECTIVES)
    steps = schedule.steps[job.scope.holds(schedule.steps) & schedule.steps["complete"]]
    means = steps.groupby("rank")[["duration_ns", "busy_ns", "bubble_ns"]].mean()
    ranks = schedule.ranks.join(means, how="inner").dropna(subset="stage")
    # A replica that lacks a stage's file waits for it as long as recorded, whatever is changed.
    stages = ranks.groupby("replica", dropna=False)["stage"].transform("nunique")
    is_whole = stages == ranks["stage"].nunique()
    left_out = frozenset(ranks.index[~is_whole] if is_whole.any() else ())
    ranks, calls = ranks.drop(list(left_out)), matched.calls
    is_counted = calls["step"].isin(steps["step"]) & ~calls["rank"].isin(left_out)
    between = calls[schedule.between_stages & is_counted]
    found = _Pipeline(
        job, schedule, ranks, np.unique(steps["step"]), matched.absence.lacks_files, left_out
    )
    if (
        ranks["stage"].nunique() < 2
        or len(ranks) + len(left_out) < len(schedule.ranks)
        or matched.absence.conflict
        or between.empty
        or unpaired(between).mean() > _FEW
        or not (ranks["busy_ns"] > 0).all()
        or not all(found.offers(rank, STAGE_COMPUTE) for rank in ranks.index)
    ):
        return None
    return found


def _imbalance(pipeline: _Pipeline) -> JobProposal | None:
    """Propose to spread the same compute evenly over the stages."""
    ranks = pipeline.ranks
    # A stage is only as slow as its fastest rank. What another takes on top is that rank's own.
    of_ranks_ns = ranks.groupby("stage")["busy_ns"].min()
    if of_ranks_ns.max() <= (1 + _EVEN) * of_ranks_ns.mean():
        return None
    work = _work_of_stages(pipeline)
    load_ns = work.groupby("stage")["busy_ns"].min()
    even_ns, stage = load_ns.mean(), load_ns.idxmax()
    slow = load_ns.index[(load_ns > even_ns) & (load_ns >= (1 - _EVEN) * load_ns.max())]
    own, others = work[work["stage"] == stage], work[~work["stage"].isin(slow)]
    waiting = ranks[ranks["stage"] == of_ranks_ns.idxmin()]
    as_slow, title = [one for one in slow if one != stage], _title(work, stage)
    rest = f"rest (as slow: {listed((f'stage {one}' for one in as_slow), ', ')})"
    time_ns, others_ns = own["busy_ns"].mean(), others["busy_ns"].mean()
    bubble_ns, step_ns = waiting[["bubble_ns", "duration_ns"]].iloc[0]
    evidence = Evidence.of(
        f"{title} for {duration(time_ns)} a step, against {duration(others_ns)} for the "
        f"{rest if as_slow else 'others'}. Rank {waiting.index[0]} waits for other stages for "
        f"{percent(bubble_ns, step_ns)} of the step. "
        f"Even stages would each take {duration(even_ns)}.",
        title,
        time_ns=time_ns,
        share=time_ns / max(ranks["duration_ns"][own.index].mean(), 1),
        others_ns=others_ns,
        as_slow=as_slow or None,
        waiting_rank=waiting.index[0],
        bubble_share=bubble_ns / max(step_ns, 1),
        even_ns=even_ns,
    )
    work = work.assign(amount=(1 - even_ns / work["stage"].map(load_ns)).astype("float64"))
    amounts = {
        str(lever): dict(zip(one.index, one["amount"], strict=True))
        for lever, one in work.groupby("lever")
    }
    remedies = [Remedy.EVEN_STAGES]
    if stage == load_ns.index[-1] and "," not in own["stages"].iloc[0]:
        remedies.append(Remedy.LIGHTER_LAST_STAGE)
    caveat = "It assumes that the work can be split evenly, which whole layers may not allow."
    if len(own) == 1 and work.index.is_unique:
        caveat += " With one rank in the stage, a slower machine would look the same."
    if pipeline.lacks_files:
        caveat += " The ranks with no file are taken to be like these."
    treatment = Treatment(amounts, not_awaited=pipeline.left_out)
    found = pipeline.proposal("pipeline_imbalance", own.index[0], evidence, treatment, *remedies)
    return attrs.evolve(found, caveat=caveat)


def _work_of_stages(pipeline: _Pipeline) -> pd.DataFrame:
    """Return by rank each `stage`'s `busy_ns` and `lever`. Unless annotated, a rank's are one."""
    ranks, actions = pipeline.ranks, pipeline.schedule.actions
    stages = ranks["stages"].fillna(ranks["stage"].astype(TEXT))
    whole = ranks[["stage", "busy_ns"]].assign(stages=stages, lever=STAGE_COMPUTE)
    actions = actions[actions["step"].isin(pipeline.steps) & actions["rank"].isin(ranks.index)]
    parts = (
        actions.groupby(["rank", "stage"])["busy_ns"].sum() / len(pipeline.steps)
    ).reset_index()
    parts = parts.assign(stages=parts["stage"].astype(TEXT), lever=parts["stage"].map(lever_of))
    offers = map(pipeline.offers, parts["rank"], parts["lever"])
    is_split = (
        parts["rank"].nunique() == len(ranks) and (parts["busy_ns"] > 0).all() and all(offers)
    )
    return parts.set_index("rank") if is_split else whole


def _title(work: pd.DataFrame, stage: object) -> Evidence:
    """Say that a stage computes, with its ranks. In an interleaved schedule, those run several."""
    own = work[work["stage"] == stage]
    where = f"rank{'s' * (len(own) > 1)} {listed(map(str, own.index), ', ')}"
    if "," in (stages := own["stages"].iloc[0]):
        text = f"Stages {' and '.join(stages.rsplit(',', 1))} ({where}) compute"
        numbers = [int(one) for one in stages.split(",")]
        return Evidence.of(text, stages=numbers, ranks=own.index.tolist())
    ends = {work["stage"].max(): ", the last stage", 0: ", the first stage"}
    text = f"Stage {stage}{ends.get(stage, '')} ({where}){',' * (stage in ends)} computes"
    return Evidence.of(text, stages=[stage], ranks=own.index.tolist())


def _bubble(pipeline: _Pipeline) -> JobProposal | None:
    """Propose twice the microbatches in the same batch, which halves the bubble."""
    ranks = pipeline.ranks
    if ranks["microbatches"].isna().all():
        return None
    microbatches = int(ranks["microbatches"].max())
    turns = int(ranks["stages"].fillna("").str.count(",").max()) + 1
    stages = ranks.loc[ranks.groupby("stage")["busy_ns"].idxmax()]
    whole = Bubble(stages[["busy_ns", "bubble_ns"]], pipeline.steps, microbatches * turns)
    rank = stages.index[int(stages["busy_ns"].argmax())]
    name, remedies = _kind_of_schedule(pipeline, turns)
    count = f"{microbatches:,} microbatch{'es' * (microbatches != 1)}"
    schedule, stage_count = f"{name} schedule" if name else "schedule", len(stages) * turns
    time_ns, step_ns = whole.whole_ns(), stages["duration_ns"].mean()
    evidence = Evidence.of(
        f"The {schedule} runs {count} a step through {counted(stage_count, 'stage')}. Even the "
        f"busiest, on rank {rank}, waits {duration(time_ns)} a step ({percent(time_ns, step_ns)}) "
        "for the pipeline to fill and drain.",
        rank=rank,
        time_ns=time_ns,
        share=time_ns / max(step_ns, 1),
        schedule=name,
        microbatches=microbatches,
        stage_count=stage_count,
    )
    halved = Treatment(bubble=attrs.evolve(whole, share=1 / 2))
    return attrs.evolve(
        pipeline.proposal(
            "pipeline_bubble", rank, evidence, halved, Remedy.MORE_MICROBATCHES, *remedies
        ),
        ends=(Treatment(bubble=whole),),
        caveat=f"The gain is for {2 * microbatches:,} microbatches of half the size, if they "
        "compute as efficiently. The top of the range is for no bubble at all.",
    )


def _kind_of_schedule(pipeline: _Pipeline, turns: int) -> tuple[str | None, tuple[Remedy, ...]]:
    """Tell the schedule from the order of the last stage's passes."""
    ranks, actions = pipeline.ranks, pipeline.schedule.actions
    if (actions["action"] == Action.WEIGHTS).any():
        return _ZERO_BUBBLE
    last = ranks.index[int(ranks["stage"].argmax())]
    own = actions[(actions["rank"] == last) & (actions["step"] == pipeline.steps[-1])]
    forward, backward = (
        own["start_ns"][own["action"] == one] for one in (Action.FORWARD, Action.BACKWARD)
    )
    if backward.empty or not ranks["tells_passes"][last]:
        return _OTHER
    if turns > 1:
        return _INTERLEAVED
    return _GPIPE if forward.max() < backward.min() else _ALTERNATING
