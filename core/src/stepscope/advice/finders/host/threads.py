"""What the findings on the host's own work share: its threads, and what in them is no wait."""

import numpy as np

from stepscope.advice.finders.stalls.set_up import set_up_of, starting_workers
from stepscope.advice.finders.subject import Subject
from stepscope.analysis.threads import step_threads
from stepscope.model.columns import among, has_role, narrow_ints, on_device
from stepscope.model.diagnostics import has_code
from stepscope.model.host_time import stalls
from stepscope.model.vocabulary import CATEGORIES, TREE_ROLES, EventType, Role
from stepscope.replay.graph import Graph
from stepscope.replay.graph.edges import EdgeKind
from stepscope.replay.graph.threads import marker_rows
from stepscope.spans.sets import Ints, Mask, Spans
from stepscope.support.frozen import frozen

# If work waits for no known reason for this share of the step, the trace lacks too many events.
_TOO_UNEXPLAINED = 0.25


def stepping_threads(subject: Subject) -> Ints:
    return step_threads(subject.trace, marker_rows(subject.trace))


def has_steps(subject: Subject) -> bool:
    """Tell whether the windows are steps of a loop. If not, they may hold the program's set-up."""
    return not has_code(subject.trace.diagnostics, "no_steps", "implicit_steps")


def known_work(subject: Subject) -> Mask:
    """Return the host's events that say what their time is. A plain annotation does not."""
    events = subject.events
    found = has_role(events, *set(TREE_ROLES) - {Role.STEP_MARKER, Role.ANNOTATION})
    found |= among(events, "type", (*CATEGORIES["compile"], *CATEGORIES["input"]))
    found[np.r_[set_up_of(subject).warm_up, starting_workers(subject)]] = True
    return found & on_device(events, None)


def others_working(subject: Subject, thread: int) -> Spans:
    """Return when another thread runs operators, launches or collectives. Polling is no work."""
    events = subject.events
    works = known_work(subject) & ~has_role(events, Role.QUERY, Role.RUNTIME_CALL)
    works |= among(events, "type", [EventType.HOST_COMPUTE]) & on_device(events, None)
    return subject.spans[works & (narrow_ints(events, "line") != thread)].union()


@frozen(eq=False, repr=False)
class Pauses:
    """A rank's graph, and the part of each host interval in which its thread waited for nothing.

    That is what is left after the device, collective or thread that it waited for had finished.
    """

    graph: Graph
    own: Spans

    @classmethod
    def of(cls, subject: Subject) -> "Pauses | None":
        """Return None if the trace explains too little for a pause to mean anything."""
        graph = subject.graphs.plain()
        unexplained_ns = graph.lags.stalls.covered_within(subject.windows).sum()
        if unexplained_ns >= _TOO_UNEXPLAINED * subject.windows.covered():
            return None
        nodes, edges = graph.nodes, graph.edges
        end_ns = nodes.time[: nodes.on_host]
        start_ns, firsts = np.roll(end_ns, 1), nodes.first[nodes.first < nodes.on_host]
        start_ns[firsts] = end_ns[firsts]
        waits = (edges.target < nodes.on_host) & ~edges.are(EdgeKind.LAUNCH)
        np.maximum.at(start_ns, edges.target[waits], nodes.time[edges.source[waits]])
        is_stalled = nodes.inside(stalls(subject.events))[: nodes.on_host]
        np.minimum(start_ns, end_ns, out=start_ns)
        np.copyto(start_ns, end_ns, where=is_stalled)
        return cls(graph, Spans(start_ns, end_ns))
