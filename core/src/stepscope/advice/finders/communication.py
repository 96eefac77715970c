"""`exposed_communication`."""

import numpy as np

from stepscope.advice.finders.subject import Proposal, Subject
from stepscope.analysis.job.locating import communicates_on_device, communicates_on_host
from stepscope.model.columns import among, has_role
from stepscope.model.event_types import CATEGORIES
from stepscope.model.vocabulary import Role
from stepscope.replay.changes import Change
from stepscope.timeline.spans import Mask

CODE = "exposed_communication"


def exposed_communication(subject: Subject) -> Proposal | None:
    events = subject.events
    communicates = communicates_on_device(events) | communicates_on_host(events)
    if not subject.is_much(time_ns := subject.time_of(communicates)):
        return None
    evidence = subject.evidence(lambda: _evidence(subject, communicates, time_ns))
    return Proposal(CODE, evidence, Change(np.flatnonzero(communicates), 0))


def _evidence(subject: Subject, communicates: Mask, time_ns: float) -> str:
    events = subject.events
    computes = among(events, "type", CATEGORIES["device_compute"])
    if not subject.trace.devices:
        computes = has_role(events, Role.OPERATOR) & ~communicates
    exposed_ns = subject.time_of(communicates | computes) - subject.time_of(computes)
    return (
        f"Collectives, {subject.count_of(communicates)} a step, take {subject.in_words(time_ns)}, "
        f"and for {subject.in_words(exposed_ns)} nothing computes beside them. Most is in "
        f"{subject.culprit(communicates)}."
    )
