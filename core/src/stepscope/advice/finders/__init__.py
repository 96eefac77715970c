"""The built-in findings of one rank. Each proposes a change, and the replay says what it gains."""

from collections.abc import Iterator, Sequence

from stepscope.advice.finders.communication import collective_findings
from stepscope.advice.finders.dispatch import launch_bound
from stepscope.advice.finders.input import pageable_copies, slow_input
from stepscope.advice.finders.kernels import kernel_proposals
from stepscope.advice.finders.operators import slow_operator
from stepscope.advice.finders.optimizer import unfused_optimizer
from stepscope.advice.finders.python import slow_python
from stepscope.advice.finders.stages import stage_levers
from stepscope.advice.finders.stalls import host_stalls
from stepscope.advice.finders.subject import Proposal, Subject
from stepscope.advice.finders.syncs import host_syncs
from stepscope.replay.changes import Change


def proposals_for(subject: Subject) -> Iterator[Proposal]:
    optimizer, pageable = unfused_optimizer(subject), pageable_copies(subject)
    found = (
        *(slow_input(subject), pageable, host_syncs(subject, pageable)),
        *(*host_stalls(subject), slow_python(subject), slow_operator(subject)),
        *(*collective_findings(subject), *kernel_proposals(subject)),
        *(optimizer, launch_bound(subject, optimizer)),
    )
    return filter(None, found)


def levers_for(subject: Subject) -> dict[str, Sequence[Change]]:
    """Return the changes that a finding of the whole job may apply, by amounts of its own."""
    return stage_levers(subject)
