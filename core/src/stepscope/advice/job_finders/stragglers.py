"""The finding `straggler`: the other ranks wait for one."""

import pandas as pd

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.subject import brief
from stepscope.advice.gains import JobProposal, Replays, gain_of
from stepscope.analysis.collectives.matching import matched_in
from stepscope.analysis.tables.stragglers import STRAGGLERS
from stepscope.model.remedies import Remedy
from stepscope.replay.treatments import Treatment
from stepscope.support.wording import counted, duration

_NAMED, _FEW_STEPS = 3, 5
_REMEDIES = {
    "input": Remedy.EVEN_INPUT,
    "host": Remedy.EVEN_HOSTS,
    "compute": Remedy.EVEN_DEVICES,
    "copies": Remedy.EVEN_COPIES,
}


def straggler(replays: Replays) -> JobProposal | None:
    """Propose that no collective waits for the late ranks. The gain is that of the others."""
    job = replays.job
    if (matched := matched_in(job)) is None:
        return None
    table = job.result(STRAGGLERS)
    named = table[table["is_straggler"].fillna(False)]
    if named.empty:
        return None
    ranks, worst = named["rank"].tolist(), named.to_dict("records")[0]
    replica = matched.replicas
    others = {one for one in job.by_rank if replica[one] == replica[worst["rank"]]} - set(ranks)
    others = others & {job.scope.rank} or others
    when = f"a step, and is late in {worst['late_steps']:,} of {counted(worst['steps'], 'step')}"
    treatment = Treatment(not_awaited=frozenset(ranks))
    steps = replays.steps(treatment, others)
    delay_ns = worst["delay_caused_ns"] / worst["steps"]
    evidence = Evidence.of(
        f"Rank {worst['rank']} delays the others by {duration(delay_ns)} "
        f"{when if worst['steps'] > 1 else 'in the only step that counts'}.",
        rank=worst["rank"],
        time_ns=delay_ns,
        share=delay_ns / max(steps.mean_ns, 1),
        affected_steps=worst["late_steps"],
        steps=worst["steps"],
    )
    remedies = [_REMEDIES.get(worst["cause"], Remedy.EVEN_RANKS)]
    if pd.notna(cause := worst["cause"]):
        extra_ns = worst[f"extra_{cause}_ns"]
        name = worst["operator"] if pd.notna(worst["operator"]) else None
        most = "" if name is None else f", most in {brief(name)}"
        text = f" Its {cause} time is {duration(extra_ns)} above theirs{most}."
        evidence += Evidence.of(text, cause=cause, extra_ns=extra_ns, name=name)
    else:
        evidence += Evidence(" Its input, host and device times do not explain that.")
        if worst["steps"] == 1:  # as when the ranks' profilers start at different times
            remedies = [Remedy.RECORD_LONGER]
    if as_late := ranks[1:]:
        named = ", ".join(f"rank {one}" for one in as_late[:_NAMED])
        evidence += Evidence.of(f" As late: {named}.", as_late=as_late)
    gain_ns, _ = gain_of(steps)
    doubts = {
        "The others do most of that waiting beside other work.": 2 * gain_ns * worst["steps"]
        < worst["delay_caused_ns"],
        "One step is weak evidence.": worst["steps"] == 1,
        "So few steps are weak evidence.": worst["late_steps"] < worst["steps"] < _FEW_STEPS,
        "A rank with no file may be nearly as late.": matched.absence.lacks_files,
    }
    return JobProposal(
        "straggler",
        ranks[0] if job.scope.rank is None else job.scope.rank,
        evidence,
        job.by_rank[ranks[0]].wording.advice("straggler", remedies),
        treatment,
        frozenset(others),
        command="stragglers",
        caveat=" ".join(doubt for doubt, holds in doubts.items() if holds),
        is_certain=True,
    )
