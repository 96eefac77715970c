"""The nodes that bound each step's window, so that it can be rebuilt."""

import attrs
import numpy as np
import pandas as pd

from stepscope.model.columns import ints, spans_of
from stepscope.model.counting import has_lost_steps
from stepscope.model.diagnostics import BACKLOG, has_code
from stepscope.model.nodes import Nodes
from stepscope.model.trace import Trace, complete
from stepscope.replay.graph.threads import Threads
from stepscope.spans.nesting import holds_at
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans


@attrs.frozen(eq=False, repr=False)
class Windows:
    """A step opens with the first of its openers, and closes with the last of its closers.

    Both tables have the `position` of the step, and the `node`. A rank that `has_lost` steps may
    lack some that the other ranks have.
    """

    step: Ints
    spans: Spans
    openers: pd.DataFrame
    closers: pd.DataFrame
    complete: Mask
    has_lost: bool


def windows_of(trace: Trace, nodes: Nodes, threads: Threads, markers: Ints) -> Windows:
    events, spans, steps = trace.events, spans_of(trace.steps), ints(trace.steps, "step")
    work = nodes.row[nodes.on_host :: 2]
    if len(markers):
        on_host = markers
        # Work with no launch stretches no window, unless its format ties it to a step.
        ends_one = np.isin(nodes.time[nodes.end[work]], spans.end)
        work = work[(ints(events, "launch")[work] != NO_LINK) | ends_one]
    elif trace.host_markers.empty:  # the device marks the steps
        on_host = markers
    else:
        is_own = np.isin(np.arange(len(nodes.first)), [threads.step, *threads.helpers])
        on_host = np.flatnonzero((nodes.start != NO_LINK) & (nodes.start < nodes.on_host))
        on_host = on_host[holds_at(is_own, nodes.chain_of(nodes.start[on_host]))]

    def placed(rows: Ints, node: Ints) -> pd.DataFrame:
        position = pd.Index(steps).get_indexer(events["step"].array.take(rows))
        own = node[rows[position != NO_LINK]]
        columns = {"position": position[position != NO_LINK], "chain": nodes.chain_of(own)}
        return pd.DataFrame({**columns, "node": own})

    openers = placed(on_host if len(markers) else np.r_[on_host, work], nodes.start)
    if len(steps) and has_code(trace.diagnostics, BACKLOG):
        # The first step then opens with the work that waited, whatever the host did before.
        every = nodes.start[nodes.row[nodes.on_host :: 2]]
        first = placed(work, nodes.start)["position"].min()
        if pd.notna(first) and len(waited := every[nodes.time[every] == spans.start[first]]):
            own = {"position": first, "chain": nodes.chain_of(waited), "node": waited}
            openers = pd.concat([pd.DataFrame(own), openers[openers["position"] != first]])
    closers = placed(np.r_[on_host, work], nodes.end)
    closers = closers[nodes.time[closers["node"]] <= spans.end[closers["position"]]]
    return Windows(
        steps,
        spans,
        openers.groupby(["position", "chain"], as_index=False).min(),
        closers.groupby(["position", "chain"], as_index=False).max(),
        complete(trace),
        has_lost_steps(trace.diagnostics),
    )
