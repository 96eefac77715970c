"""The built-in findings of one rank. Each proposes a change, and the replay says what it gains."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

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
from stepscope.support.processes import aside

_Found = list[Proposal | None]


class _WithoutTheGraph(NamedTuple):
    """Proposals by kind, and what a fork has learnt in seeking them."""

    collectives: _Found
    of_kernels: list[Proposal]
    issuing: _Found
    calls: pd.DataFrame | None
    set_aside: dict[str, str]


def proposals_for(subject: Subject) -> Iterator[Proposal]:
    """Yield the proposals. On a large trace, a fork seeks most that need no graph."""
    seek = partial(_without_the_graph, subject)
    with aside(seek) if subject.scope.may_fork else nullcontext(seek) as sought:
        pageable = pageable_copies(subject)
        stalls = [slow_input(subject), pageable, host_syncs(subject, pageable)]
        stalls += [warm_up(subject), compiling(subject), allocation(subject), collection(subject)]
        of_the_host = slow_python(subject)
        if subject.scope.may_fork:
            subject.graphs.prepare()
        collectives, of_kernels, issuing, calls, set_aside = sought()
    subject.scope.hooks.set_aside |= set_aside
    if calls is not None:  # the diagnosis and the report ask for them again
        shared_calls.known[subject.trace] = calls
    of_the_host += slow_operators(subject, of_kernels)
    return filter(None, (*stalls, *of_the_host, *collectives, *of_kernels, *issuing))


def _without_the_graph(subject: Subject) -> _WithoutTheGraph:
    of_kernels, optimizer = list(kernel_proposals(subject)), unfused_optimizer(subject)
    return _WithoutTheGraph(
        [*collective_findings(subject)],
        of_kernels,
        [optimizer, launch_bound(subject, optimizer)],
        shared_calls.known.get(subject.trace),
        subject.scope.hooks.set_aside,
    )
