"""The built-in findings of one rank. Each proposes a change, and the replay says what it gains."""

from collections.abc import Iterator

from stepscope.advice.finders.communication import exposed_communication
from stepscope.advice.finders.dispatch import launch_bound, unfused_optimizer
from stepscope.advice.finders.host import (
    allocation,
    collection,
    compiling,
    host_syncs,
    pageable_copies,
    slow_input,
)
from stepscope.advice.finders.kernels import below_roof, wide_precision
from stepscope.advice.finders.subject import Proposal, Subject


def proposals_for(subject: Subject) -> Iterator[Proposal]:
    optimizer = unfused_optimizer(subject)
    finders = (
        *(slow_input, pageable_copies, host_syncs, compiling, allocation, collection),
        *(exposed_communication, wide_precision, below_roof),
    )
    found = (*(find(subject) for find in finders), optimizer, launch_bound(subject, optimizer))
    return filter(None, found)
