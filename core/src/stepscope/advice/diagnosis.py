"""All fixes that could help a job, before they are ranked as findings or ordered as a plan."""

from functools import partial

import attrs

from stepscope.advice.finders.communication import exposed
from stepscope.advice.gains import JobProposal, Replays
from stepscope.advice.job_finders import job_proposals, used_by_job_finders
from stepscope.advice.job_finders.waits import why_it_may_be_waiting, with_waits_told
from stepscope.advice.proposals import Candidate, RankProposals, proposals_of
from stepscope.advice.verdict import ONLY_TOGETHER, verdict
from stepscope.analysis.collectives.matching import matched_in
from stepscope.analysis.tables.steps import COUNTED_STEPS
from stepscope.hooks.analysis import Analysis, Job, Result
from stepscope.model.diagnostics import Diagnostic
from stepscope.replay.scenario import caveats, job_graph
from stepscope.replay.treatments import Treatment
from stepscope.support.frozen import frozen


@frozen(eq=False, repr=False)
class Diagnosis:
    """Every fix that may be advised, and those of them that are findings, as they gain alone."""

    replays: Replays
    proposals: list[JobProposal]
    findings: list[JobProposal]


def diagnose(job: Job) -> Result:
    shares: dict[int, RankProposals] = job.by_rank
    graph = job_graph(job, {rank: share.skeleton for rank, share in shares.items()})
    replays = Replays(job, graph)
    names = dict.fromkeys(name for share in shares.values() for name in share.candidates)
    of_ranks = filter(None, (_of_ranks(one, job) for one in names))
    proposals = [*job_proposals(replays), *with_waits_told(of_ranks, replays)]
    found = [
        one
        for one in proposals
        if one.is_certain or (not one.is_latent and replays.is_worth_it(one))
    ]
    doubt, withheld = None, False
    if any(one.code == exposed.CODE for one in proposals):
        doubt = why_it_may_be_waiting(replays)
    if doubt:
        proposals = [one for one in proposals if one.code != exposed.CODE]
        withheld = any(one.code == exposed.CODE for one in found)
        found = [one for one in found if one in proposals]
    unknown_waits = Diagnostic(
        "unknown_waits",
        withheld,
        "Communication holds up the step. Whether that is the network or a wait for another rank "
        f"is not known, as {doubt}, so no finding names it.",
    )
    said = verdict(replays, proposals, found, withheld)
    if not found and said.code != ONLY_TOGETHER:
        proposals = []  # a plan would rest on a replay that explains too little
    notes = dict.fromkeys(share.note for share in shares.values())
    diagnostics = [*caveats(graph, job.scope), unknown_waits, *notes, said]
    return Result(Diagnosis(replays, proposals, found), diagnostics)


def _of_ranks(name: str, job: Job) -> JobProposal | None:
    """Join the ranks' proposals with one name. The evidence is the asked or the worst rank's."""
    matched, asked = matched_in(job), job.scope.rank
    strangers = matched.absence.of_other_runs if matched and asked is None else []
    found: dict[int, Candidate] = {
        rank: share.candidates[name]
        for rank, share in job.by_rank.items()
        if name in share.candidates and rank not in strangers
    }
    if not found:
        return None
    worst = max(found, key=lambda rank: (not found[rank].is_latent, found[rank].times_ns.sum()))
    rank = asked if asked in found else worst
    candidate = found[rank]
    first_ns, later_ns = candidate.times_ns[:1].sum(), candidate.times_ns[1:]
    return JobProposal(
        candidate.code,
        rank if asked is None else asked,
        candidate.evidence.on_rank(rank, len(job.by_rank)),
        candidate.fix,
        Treatment({name: 1}),
        frozenset(job.selected_ranks) - set(strangers),
        command=candidate.command,
        caveat=candidate.caveat,
        upper_bound=candidate.upper_bound,
        ends=tuple(_end_of_range(name, end, found) for end in candidate.ends),
        is_latent=candidate.is_latent,
        recurs=len(later_ns) > 0 and bool(2 * later_ns.mean() >= first_ns),
    )


def _end_of_range(name: str, end: str, found: dict[int, Candidate]) -> Treatment:
    """Return the treatment at one end of a range. A rank with no such end keeps its estimate."""
    others = {rank: 1 for rank, one in found.items() if end not in one.ends}
    return Treatment({name + end: 1, name: others})


DIAGNOSIS = Analysis(
    "diagnosis",
    "",
    proposals_of,
    reduce=diagnose,
    uses=lambda scope: [COUNTED_STEPS, *used_by_job_finders(scope)],
    reads="events",
)
BRIEF_DIAGNOSIS = attrs.evolve(DIAGNOSIS, compute=partial(proposals_of, is_brief=True))
