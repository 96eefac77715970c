"""One rank's possible findings, ours and those of plugins, each as a part of its skeleton."""

import json
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from stepscope.advice.evidence import Evidence, as_json
from stepscope.advice.finders import proposals_for
from stepscope.advice.finders.communication.stages import stage_levers
from stepscope.advice.finders.subject import Proposal, Subject
from stepscope.advice.makeup import Makeup, makeup_of
from stepscope.advice.wording import Wording, wording_of
from stepscope.analysis.idle_time import shows_cause
from stepscope.hooks.analysis import Scope
from stepscope.hooks.blame import blaming
from stepscope.hooks.declarations import Finding
from stepscope.hooks.manager import OWN_PREFIX
from stepscope.model.diagnostics import UNKNOWN_DEVICE_WORK, Diagnostic, has_code
from stepscope.model.remedies import Remedy
from stepscope.model.trace import Trace
from stepscope.replay.changes import Change
from stepscope.replay.scenario import Graphs, inferred_syncs, overhead_of
from stepscope.replay.skeleton import Skeleton, skeleton_of
from stepscope.session.computing import MANY_EVENTS
from stepscope.spans.sets import Ints, Spans
from stepscope.support.frozen import frozen
from stepscope.support.memory import release_unused

# The names of a skeleton's parts are a proposal's name, that with an end of its range, and this.
UNPROFILED = " without the profiler"
LEAST, MOST = " at least", " at most"
INFLATED = "Recording Python stacks inflates host time, and so this gain."


@frozen
class Candidate:
    """A `Proposal` without its changes. `times_ns` is the time of its events in each step.

    `culprits` is what it would change: a packed bit for each event, or stretches of host time.
    """

    code: str
    evidence: Evidence
    fix: str
    command: str
    upper_bound: bool
    caveat: str
    times_ns: Ints
    ends: tuple[str, ...]  # LEAST or MOST, for each end of a range that has a part of its own
    is_latent: bool
    culprits: bytes | Spans


@frozen
class Remark:
    """A finding that has nothing to replay, and so no gain."""

    evidence: Evidence
    fix: str


@frozen(eq=False, repr=False)
class RankProposals:
    skeleton: Skeleton
    candidates: dict[str, Candidate]
    remarks: dict[str, Remark]
    wording: Wording
    makeup: Makeup
    note: Diagnostic


def _ask_plugins(subject: Subject) -> tuple[dict[str, Proposal], dict[str, Remark], Wording]:
    """Return the plugins' findings by code, those with nothing to replay, and their words."""
    trace, hooks = subject.trace, subject.scope.hooks
    frameworks = set(hooks.implementers("detect_framework")) - {trace.vendor}
    claiming = {one for one in frameworks if one.removeprefix(OWN_PREFIX) in trace.frameworks}
    answers = sorted(hooks.findings(trace), key=lambda one: one[0] not in claiming)
    proposals: dict[str, Proposal] = {}
    remarks: dict[str, Remark] = {}
    fixes = []
    for plugin, answer in answers:
        for one in answer:
            if not isinstance(one, Finding):
                if plugin in claiming or plugin not in frameworks:
                    fixes.append((plugin, one))
                continue
            with blaming(plugin, f"its finding {one.code!r}"):
                if not (isinstance(one.code, str) and one.code):
                    raise ValueError("its code must be a word")
                found = _proposed(one, subject)
            if one.code in proposals or one.code in remarks:
                continue
            if isinstance(found, Proposal):
                proposals[one.code] = found
            else:
                remarks[one.code] = found
    return proposals, remarks, wording_of(fixes, hooks, claiming, trace.vendor)


def proposals_of(trace: Trace, scope: Scope, is_brief: bool = False) -> RankProposals:
    """Gather one rank's proposals. For each code, the first plugin's wins over a built-in one."""
    subject = Subject(trace, scope, is_brief)
    proposals, remarked, wording = scope.hooks.surviving(partial(_ask_plugins, subject))
    of_plugins = {*proposals, *remarked}
    is_known = not has_code(trace.diagnostics, UNKNOWN_DEVICE_WORK)
    for proposal in proposals_for(subject) if is_known else ():
        if proposal.code not in of_plugins:
            proposals[proposal.name] = proposal
    inflated = ""
    if overhead_of(trace).count:
        inflated = wording.advice("", [Remedy.RECORD_LIGHTLY], INFLATED)
    parts = stage_levers(subject)
    candidates = {}
    for name, one in proposals.items():
        of_range = () if is_brief else ((LEAST, one.least), (MOST, one.most))
        ends = {end: of for end, of in of_range if of is not None}
        parts |= {name: [one.change, *one.also]} | {name + end: of for end, of in ends.items()}
        candidates[name] = Candidate(
            one.code,
            one.evidence,
            wording.advice(one.code, one.remedies, one.fix),
            one.command,
            one.upper_bound,
            f"{one.caveat} {inflated if one.is_overhead else ''}".strip(),
            _times_of(subject, one.change),
            tuple(ends),
            one.is_latent,
            _culprits_of(one, len(trace.shared_events)),
        )
    remarks = {
        code: Remark(one.evidence, wording.advice(code, (), one.fix))
        for code, one in remarked.items()
    }
    makeup, graphs = makeup_of(subject), subject.graphs
    del subject  # its arrays would add to the peak of memory, which comes next
    skeleton = _skeleton(graphs, parts)
    if len(trace.shared_events) >= MANY_EVENTS:
        release_unused()  # the replay's Python objects cannot reuse the graph's memory
    return RankProposals(skeleton, candidates, remarks, wording, makeup, inferred_syncs(trace))


def _times_of(subject: Subject, change: Change) -> Ints:
    if change.stretches is None:
        return subject.by_step(change.rows)
    return change.stretches.spans.covered_within(subject.windows)


def _culprits_of(proposal: Proposal, events: int) -> bytes | Spans:
    if proposal.change.stretches is not None:
        return proposal.change.stretches.spans
    is_changed = np.zeros(events, bool)
    for change in (proposal.change, *(proposal.also if proposal.names_also else ())):
        is_changed[change.rows] = True
    return np.packbits(is_changed).tobytes()


def _skeleton(graphs: Graphs, parts: dict[str, Sequence[Change]]) -> Skeleton:
    changes = [one for part in parts.values() for one in part]
    # Real runs have no profiler, so every replay removes its overhead, which counts as no gain.
    if len(of_profiler := np.flatnonzero(shows_cause(graphs.trace, "profiler"))):
        parts[UNPROFILED] = [Change(of_profiler, 0)]
    # The graph is not held in a variable, so that `skeleton_of` can free parts of it.
    return skeleton_of(graphs.take(changes), {}, parts)


def _proposed(finding: Finding, subject: Subject) -> Proposal | Remark:
    if not isinstance(finding.facts, Mapping):
        raise TypeError("its facts must be a mapping")
    try:
        # The copy is plain, so it can go to another process, and the plugin cannot change it.
        facts = json.loads(as_json(finding.facts))
    except (TypeError, ValueError) as error:
        raise ValueError(f"its facts must be JSON: {error}") from error
    text, fix = str(finding.evidence or ""), str(finding.fix or "")
    if finding.events is None:
        return Remark(Evidence(text, facts), fix)
    chosen, factor = np.asarray(finding.events), np.asarray(finding.factor, np.float64)
    if chosen.dtype != bool or chosen.shape != (len(subject.events),):
        raise ValueError("its events must be a truth value for each row of trace.events")
    if factor.shape not in ((), (chosen.sum(),)) or not (np.isfinite(factor) & (factor >= 0)).all():
        raise ValueError("its factor must be one number from 0 up, or one for each chosen event")
    change = Change(np.flatnonzero(chosen), factor if factor.ndim else float(factor))
    time_ns = facts["time_ns"] if "time_ns" in facts else subject.time_of(chosen)
    if not isinstance(time_ns, int | float):
        raise TypeError("the time_ns in its facts must be a number")
    evidence = Evidence(text, {**subject.in_words(time_ns).facts, **facts})
    return Proposal(finding.code, evidence, change, upper_bound=bool(finding.upper_bound), fix=fix)
