"""The built-in findings of one rank. Each proposes a change, and the replay says what it gains."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial

import pandas as pd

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
from stepscope.analysis.collectives.calls import shared_calls
from stepscope.support.memory import release_unused
from stepscope.support.processes import aside

_Found = list[Proposal | None]


def proposals_for(subject: Subject) -> Iterator[Proposal]:
    """Yield the proposals. On a large trace, a fork seeks those that need no graph."""
    seek = partial(_without_the_graph, subject)
    with aside(seek) if subject.scope.may_fork else nullcontext(seek) as sought:
        of_kernels = list(kernel_proposals(subject))
        of_the_host = [*slow_python(subject), *slow_operators(subject, of_kernels)]
        if subject.scope.may_fork:
            release_unused()  # memory peaks in the graph, whose arrays fit few of the gaps
            subject.graphs.prepare()
        stalls, collectives, issuing, calls = sought()
    if calls is not None:  # the diagnosis and the report ask for them again
        shared_calls.known[subject.trace] = calls
    return filter(None, (*stalls, *of_the_host, *collectives, *of_kernels, *issuing))


def _without_the_graph(subject: Subject) -> tuple[_Found, _Found, _Found, pd.DataFrame | None]:
    optimizer, pageable = unfused_optimizer(subject), pageable_copies(subject)
    stalls = [slow_input(subject), pageable, host_syncs(subject, pageable)]
    stalls += [warm_up(subject), compiling(subject), allocation(subject), collection(subject)]
    collectives: _Found = [*collective_findings(subject)]
    issuing = [optimizer, launch_bound(subject, optimizer)]
    return stalls, collectives, issuing, shared_calls.known.get(subject.trace)
