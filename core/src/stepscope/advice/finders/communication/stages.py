"""What a rank offers to the findings on pipelines: changes that take its compute away."""

from collections.abc import Sequence

import numpy as np

from stepscope.advice.finders.subject import Subject
from stepscope.analysis.collectives.calls import may_have_messages
from stepscope.analysis.schedule.bursts import has_labels
from stepscope.model.columns import among, has_role, ints_at
from stepscope.model.host_time import computing_operators
from stepscope.model.terms import Term
from stepscope.model.vocabulary import CATEGORIES, WORK_ROLES, Role
from stepscope.replay.bubbles import STAGE_COMPUTE
from stepscope.replay.changes import Change
from stepscope.spans.sets import NO_LINK, Mask


def lever_of(stage: object) -> str:
    """Return the name of the part that is the compute of one of a rank's several stages."""
    return f"{STAGE_COMPUTE} {stage}"


def stage_levers(subject: Subject) -> dict[str, Sequence[Change]]:
    """Offer the compute of a rank that may be a stage, and that of each stage if it has several."""
    trace, events = subject.trace, subject.events
    if not (subject.scope.is_job and (may_have_messages(trace) or has_labels(trace))):
        return {}
    computes = has_role(events, *WORK_ROLES) & among(events, "type", CATEGORIES["device_compute"])
    rows = np.flatnonzero(computes if trace.devices else computing_operators(events))
    levers: dict[str, Sequence[Change]] = {STAGE_COMPUTE: [Change(rows, 0)]}
    if len(labels := _labels_by_stage(subject)) > 1:
        launch = ints_at(events, "launch", rows)
        issued_ns = subject.spans.start[np.where(launch == NO_LINK, rows, launch)]
        for stage, own in labels.items():
            is_inside = subject.spans[own].union().containing(issued_ns) != NO_LINK
            levers[lever_of(stage)] = [Change(rows[is_inside], 0)]
    return levers


def _labels_by_stage(subject: Subject) -> dict[str, Mask]:
    events, terms = subject.events, subject.trace.terms
    is_label = terms.rows(events, Term.STAGE_ACTION)
    is_label &= has_role(events, Role.ANNOTATION, Role.OPERATOR)
    if not is_label.any():
        return {}
    names: dict[str, list[str]] = {}
    for name in events["name"][is_label].unique():
        said = found.groupdict() if (found := terms.search(Term.STAGE_ACTION, name)) else {}
        if said.get("backward_stage"):  # one annotation holds two stages' work
            return {}
        if said.get("stage"):
            names.setdefault(said["stage"], []).append(name)
    return {stage: is_label & among(events, "name", own) for stage, own in names.items()}
