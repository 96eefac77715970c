"""The built-in findings of one rank. Each proposes a change, and the replay says what it gains."""

from collections.abc import Iterator

from stepscope.advice.finders.communication.exposed import collective_findings
from stepscope.advice.finders.feeding.dispatch import launch_bound
from stepscope.advice.finders.feeding.input import pageable_copies, slow_input
from stepscope.advice.finders.feeding.optimizer import unfused_optimizer
from stepscope.advice.finders.feeding.syncs import host_syncs
from stepscope.advice.finders.host.operators import slow_operators
from stepscope.advice.finders.host.python import slow_python
from stepscope.advice.finders.kernels import kernel_proposals
from stepscope.advice.finders.stalls.compilers import compiling
from stepscope.advice.finders.stalls.memory import allocation, collection
from stepscope.advice.finders.stalls.warm_up import warm_up
from stepscope.advice.finders.subject import Proposal, Subject


def proposals_for(subject: Subject) -> Iterator[Proposal]:
    optimizer, pageable = unfused_optimizer(subject), pageable_copies(subject)
    of_kernels = list(kernel_proposals(subject))
    found = (
        *(slow_input(subject), pageable, host_syncs(subject, pageable)),
        *(warm_up(subject), compiling(subject), allocation(subject), collection(subject)),
        *(*slow_python(subject), *slow_operators(subject, of_kernels)),
        *(*collective_findings(subject), *of_kernels),
        *(optimizer, launch_bound(subject, optimizer)),
    )
    return filter(None, found)
