"""One rank's possible findings, ours and those of plugins, each as a scenario of its graph."""

import attrs
import numpy as np

from stepscope.advice.finders import proposals_for
from stepscope.advice.finders.subject import Proposal, Subject
from stepscope.analysis.idle_time import shows_cause
from stepscope.hooks.analysis import Scope
from stepscope.hooks.blame import blaming
from stepscope.hooks.declarations import Finding
from stepscope.hooks.manager import BUILT_IN
from stepscope.model.diagnostics import UNKNOWN_DEVICE_WORK, Diagnostic, has_code
from stepscope.model.trace import Trace
from stepscope.replay.changes import Change
from stepscope.replay.scenario import graph_for, inferred_syncs, overhead_of
from stepscope.replay.skeleton import Skeleton, skeleton_of
from stepscope.spans.sets import Ints

UNPROFILED = " without the profiler"
INFLATED = "Recording Python stacks (with_stack) inflates host time, and so this gain."


@attrs.frozen
class Candidate:
    """A finding before its replay. `times_ns` is the time of its events in each step."""

    evidence: str
    fix: str
    upper_bound: bool
    caveat: str
    times_ns: Ints


@attrs.frozen(eq=False, repr=False)
class RankProposals:
    skeleton: Skeleton
    candidates: dict[str, Candidate]
    straggler_fix: str
    note: Diagnostic


def proposals_of(trace: Trace, scope: Scope, explains: bool = True) -> RankProposals:
    """Gather one rank's proposals. For each code, the first plugin's wins over a built-in one."""
    subject = Subject(trace, scope, explains)
    proposals: dict[str, Proposal] = {}
    worded: dict[str, str] = {}
    # Fixes from built-in plugins. Another plugin's words, or the finding's own, outrank them.
    general: dict[str, str] = {}
    built_in = {one.name for one in scope.hooks.statuses if one.origin == BUILT_IN and one.hooks}
    for plugin, answers in scope.hooks.findings(trace):
        for one in answers:
            if isinstance(one, Finding):
                with blaming(plugin, f"its finding {one.code!r}"):
                    proposals.setdefault(one.code, _proposed(one, len(subject.events)))
            else:
                (general if plugin in built_in else worded).setdefault(one.code, str(one.text))
    is_known = not has_code(trace.diagnostics, UNKNOWN_DEVICE_WORK)
    for proposal in proposals_for(subject) if is_known else ():
        proposals.setdefault(proposal.code, proposal)
    is_inflated = overhead_of(trace).count > 0
    candidates = {
        code: Candidate(
            one.evidence,
            worded.get(code) or one.fix or general.get(code, ""),
            one.upper_bound,
            f"{one.caveat} {INFLATED if one.is_overhead and is_inflated else ''}".strip(),
            subject.by_step(one.change.rows),
        )
        for code, one in proposals.items()
    }
    # Real runs have no profiler, so every scenario removes its overhead, which counts as no gain.
    of_profiler = np.flatnonzero(shows_cause(trace, "profiler"))
    unprofiled = [Change(of_profiler, 0)] if len(of_profiler) else []
    scenarios = {code: [one.change, *unprofiled] for code, one in proposals.items()}
    scenarios |= {UNPROFILED: unprofiled} if unprofiled else {}
    # The graph is not held in a variable, so that `skeleton_of` can free parts of it.
    skeleton = skeleton_of(graph_for(trace, [one.change for one in proposals.values()]), scenarios)
    of_stragglers = (general | worded).get("straggler", "")
    return RankProposals(skeleton, candidates, of_stragglers, inferred_syncs(trace))


def _proposed(finding: Finding, events: int) -> Proposal:
    chosen, factor = np.asarray(finding.events), np.asarray(finding.factor, np.float64)
    if not (isinstance(finding.code, str) and finding.code):
        raise ValueError("its code must be a word")
    if chosen.dtype != bool or chosen.shape != (events,):
        raise ValueError("its events must be a truth value for each row of trace.events")
    if factor.shape not in ((), (chosen.sum(),)) or not (np.isfinite(factor) & (factor >= 0)).all():
        raise ValueError("its factor must be one number from 0 up, or one for each chosen event")
    change = Change(np.flatnonzero(chosen), factor if factor.ndim else float(factor))
    evidence, fix = str(finding.evidence), str(finding.fix)
    return Proposal(finding.code, evidence, change, upper_bound=bool(finding.upper_bound), fix=fix)
