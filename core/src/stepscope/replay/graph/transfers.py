"""A rank's collectives, where the graphs of ranks join."""

import attrs
import pandas as pd

from stepscope.analysis.job.locating import communicates_on_device, communicates_on_host
from stepscope.replay.graph.nodes import Nodes
from stepscope.timeline.spans import Ints


@attrs.frozen(eq=False, repr=False)
class Transfers:
    """Each collective's event, the node of the rank's arrival, and the interval that it takes."""

    row: Ints
    arrival: Ints
    interval: Ints


def transfers_of(events: pd.DataFrame, nodes: Nodes) -> Transfers:
    rows = nodes.rows_among(communicates_on_device(events) | communicates_on_host(events))
    return Transfers(rows, nodes.start[rows], nodes.longest_in(rows))
