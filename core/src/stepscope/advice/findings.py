"""The `findings` table: each rank's proposals, replayed on the whole job and ranked by gain."""

from collections.abc import Iterator
from functools import partial

import attrs
import pandas as pd

from stepscope.advice.finders import communication
from stepscope.advice.finders.subject import LEAST_SHARE
from stepscope.advice.gains import JobProposal, Replays, gain_of
from stepscope.advice.job_finders import job_proposals, used_by_job_finders
from stepscope.advice.job_finders.waits import why_it_may_be_waiting
from stepscope.advice.proposals import Candidate, RankProposals, proposals_of
from stepscope.analysis.collectives.matching import matched_in
from stepscope.hooks.analysis import Analysis, Job, Result
from stepscope.model.diagnostics import Diagnostic
from stepscope.replay.scenario import caveats, job_graph
from stepscope.replay.treatments import Treatment
from stepscope.support.pandas_versions import TEXT

_COLUMNS = {
    **{"rank": "int64", "code": TEXT, "gain_ns": "Int64", "gain_share": "float64"},
    **{"upper_bound": "bool", "evidence": TEXT, "fix": TEXT, "caveat": TEXT},
    **{"least_ns": "Int64", "most_ns": "Int64", "command": TEXT},
}
_Row = dict[str, object]


def findings(job: Job) -> Result:
    """Return what would shorten the mean step by 5% or more, and any straggler, by gain.

    Findings with no gain come last. Each fix is replayed alone, on all ranks at once.
    `rank` is where the evidence is from.
    """
    shares: dict[int, RankProposals] = job.by_rank
    graph = job_graph(job, {rank: share.skeleton for rank, share in shares.items()})
    replays = Replays(job, graph)
    codes = dict.fromkeys(code for share in shares.values() for code in share.candidates)
    proposals = [*job_proposals(replays), *filter(None, (_of_ranks(one, replays) for one in codes))]
    found = [one for one in proposals if _is_a_finding(one, replays)]
    blames_network = any(one.code == communication.CODE for one in found)
    doubt = why_it_may_be_waiting(replays) if blames_network else None
    found = [one for one in found if not (doubt and one.code == communication.CODE)]
    rows = [*(_row(one, replays) for one in found), *_remark_rows(job)]
    table = pd.DataFrame(rows, columns=list(_COLUMNS), dtype=object).astype(_COLUMNS)
    table = table.sort_values("gain_ns", ascending=False, kind="stable", ignore_index=True)
    notes = dict.fromkeys(share.note for share in shares.values())
    withheld = Diagnostic(
        "unknown_waits",
        doubt is not None,
        "Communication holds up the step. Whether that is the network or a wait for another rank "
        f"is not known, as {doubt}, so no finding names it.",
    )
    return Result(table, [*caveats(graph, job.scope), withheld, *notes])


def _of_ranks(code: str, replays: Replays) -> JobProposal | None:
    """Join the ranks' proposals with one code. The evidence is the asked or the worst rank's."""
    job = replays.job
    matched, asked = matched_in(job), job.scope.rank
    strangers = matched.absence.of_other_runs if matched and asked is None else []
    found: dict[int, Candidate] = {
        rank: share.candidates[code]
        for rank, share in job.by_rank.items()
        if code in share.candidates and rank not in strangers
    }
    if not found:
        return None
    worst = max(found, key=lambda rank: (not found[rank].is_latent, found[rank].times_ns.sum()))
    rank = asked if asked in found else worst
    candidate, caveat = found[rank], found[rank].caveat
    if code == communication.CODE:
        caveat = "Only the transfer is counted, and not the wait for other ranks."
        if replays.graph.unmatched:
            caveat = "Without the other ranks, the wait for them counts as transfer."
    treatment, ranks = Treatment({code: 1}), frozenset(job.selected_ranks) - set(strangers)
    is_latent = candidate.is_latent or _gains_only_at_first(
        candidate, replays.steps(treatment, ranks)
    )
    return JobProposal(
        code,
        rank if asked is None else asked,
        f"On rank {rank}: " * (len(job.by_rank) > 1) + candidate.evidence,
        candidate.fix,
        treatment,
        ranks,
        command=candidate.command,
        caveat=caveat,
        upper_bound=candidate.upper_bound,
        ends=tuple(_end_of_range(code, end, found) for end in candidate.ends),
        is_latent=is_latent,
    )


def _end_of_range(code: str, end: str, found: dict[int, Candidate]) -> Treatment:
    """Return the treatment at one end of a range. A rank with no such end keeps its estimate."""
    others = {rank: 1 for rank, one in found.items() if end not in one.ends}
    return Treatment({code + end: 1, code: others})


def _is_a_finding(proposal: JobProposal, replays: Replays) -> bool:
    if proposal.is_latent:
        return False
    _, share = gain_of(replays.steps(proposal.treatment, proposal.ranks))
    return proposal.is_certain or share >= LEAST_SHARE


def _row(proposal: JobProposal, replays: Replays) -> _Row:
    (gain_ns, share), *ends = (
        gain_of(replays.steps(one, proposal.ranks)) for one in (proposal.treatment, *proposal.ends)
    )
    least_ns, *_, most_ns = sorted([gain_ns, gain_ns, *(end_ns for end_ns, _ in ends)])
    command = f"stepscope {proposal.command}" if proposal.command else None
    return {
        **{"rank": proposal.rank, "code": proposal.code, "gain_ns": gain_ns, "gain_share": share},
        **{"upper_bound": proposal.upper_bound, "fix": proposal.fix, "command": command},
        "evidence": proposal.evidence + (f" `{command}` shows more." if command else ""),
        "caveat": proposal.caveat or None,
        **({"least_ns": least_ns, "most_ns": most_ns} if least_ns < most_ns else {}),
    }


def _remark_rows(job: Job) -> Iterator[_Row]:
    """Yield each finding that has no gain once, with the evidence of the first rank to have it."""
    seen = set()
    for rank in job.selected_ranks:
        for code, remark in job.by_rank[rank].remarks.items():
            if code not in seen:
                seen.add(code)
                evidence = f"On rank {rank}: " * (len(job.by_rank) > 1) + remark.evidence
                words = {"evidence": evidence, "fix": remark.fix}
                yield {"rank": rank, "code": code, "upper_bound": False, **words}


def _gains_only_at_first(candidate: Candidate, steps: pd.DataFrame) -> bool:
    """Tell whether a recurring cost gains only in the first step, when the device starts idle."""
    first_ns, later_ns = candidate.times_ns[:1].sum(), candidate.times_ns[1:]
    later = steps[steps.duplicated("rank")]
    recurs = len(later) > 0 and len(later_ns) > 0 and 2 * later_ns.mean() >= first_ns
    return bool(recurs) and gain_of(later)[1] < LEAST_SHARE / 2


FINDINGS = Analysis(
    "findings",
    "What to fix first, by the gain that a replay predicts.",
    proposals_of,
    needs=("inferred_syncs", "inferred_peers"),
    reduce=findings,
    uses=used_by_job_finders,
    reads="events",
)
WITHOUT_EVIDENCE = attrs.evolve(FINDINGS, compute=partial(proposals_of, explains=False))
