"""One rank's possible findings, ours and those of plugins, each as a scenario of its graph."""

import attrs
import numpy as np

from stepscope.advice.finders import proposals_for
from stepscope.advice.finders.subject import Proposal, Subject
from stepscope.analysis.idle_time import shows_cause
from stepscope.hooks.analysis import Scope
from stepscope.hooks.blame import blaming
from stepscope.hooks.declarations import Finding
from stepscope.hooks.manager import OWN_PREFIX, Hooks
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


@attrs.frozen
class Remark:
    """A finding that has nothing to replay, and so no gain."""

    evidence: str
    fix: str


@attrs.frozen(eq=False, repr=False)
class RankProposals:
    skeleton: Skeleton
    candidates: dict[str, Candidate]
    remarks: dict[str, Remark]
    straggler_fix: str
    note: Diagnostic


@attrs.frozen(eq=False, repr=False)
class _OfPlugins:
    """What the plugins say of a trace, by code. `remarks` are findings with nothing to replay."""

    proposals: dict[str, Proposal] = attrs.field(factory=dict)
    remarks: dict[str, Finding] = attrs.field(factory=dict)
    worded: dict[str, str] = attrs.field(factory=dict)
    # Fixes from built-in plugins. Another plugin's words, or the finding's own, outrank them.
    general: dict[str, str] = attrs.field(factory=dict)


def _ask_plugins(trace: Trace, hooks: Hooks) -> _OfPlugins:
    """Ask for findings and fixes. Frameworks come first, and word fixes only if they claim."""
    frameworks = set(hooks.implementers("detect_framework")) - {trace.vendor}
    absent = {one for one in frameworks if one.removeprefix(OWN_PREFIX) not in trace.frameworks}
    answers = sorted(hooks.findings(trace), key=lambda one: one[0] not in frameworks - absent)
    said = _OfPlugins()
    for plugin, answer in answers:
        for one in answer:
            if not isinstance(one, Finding):
                if plugin not in absent:
                    fixes = said.general if hooks.is_built_in(plugin) else said.worded
                    fixes.setdefault(one.code, str(one.text))
                continue
            with blaming(plugin, f"its finding {one.code!r}"):
                if not (isinstance(one.code, str) and one.code):
                    raise ValueError("its code must be a word")
                proposal = None if one.events is None else _proposed(one, len(trace.events))
            if one.code in said.proposals or one.code in said.remarks:
                continue
            if proposal:
                said.proposals[one.code] = proposal
            else:
                said.remarks[one.code] = one
    return said


def proposals_of(trace: Trace, scope: Scope, explains: bool = True) -> RankProposals:
    """Gather one rank's proposals. For each code, the first plugin's wins over a built-in one."""
    subject = Subject(trace, scope, explains)
    said = scope.hooks.surviving(lambda: _ask_plugins(trace, scope.hooks))
    proposals, worded, general = said.proposals, said.worded, said.general
    is_known = not has_code(trace.diagnostics, UNKNOWN_DEVICE_WORK)
    for proposal in proposals_for(subject) if is_known else ():
        if proposal.code not in said.remarks:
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
    remarks = {
        code: Remark(
            str(one.evidence or ""), worded.get(code) or str(one.fix or "") or general.get(code, "")
        )
        for code, one in said.remarks.items()
    }
    return RankProposals(skeleton, candidates, remarks, of_stragglers, inferred_syncs(trace))


def _proposed(finding: Finding, events: int) -> Proposal:
    chosen, factor = np.asarray(finding.events), np.asarray(finding.factor, np.float64)
    if chosen.dtype != bool or chosen.shape != (events,):
        raise ValueError("its events must be a truth value for each row of trace.events")
    if factor.shape not in ((), (chosen.sum(),)) or not (np.isfinite(factor) & (factor >= 0)).all():
        raise ValueError("its factor must be one number from 0 up, or one for each chosen event")
    change = Change(np.flatnonzero(chosen), factor if factor.ndim else float(factor))
    evidence, fix = str(finding.evidence or ""), str(finding.fix or "")
    return Proposal(finding.code, evidence, change, upper_bound=bool(finding.upper_bound), fix=fix)
