"""The host's calls as one tree, with each piece of device work hung on a node of it."""

import attrs
import numpy as np
import pandas as pd

from stepscope.model.args import ArgStore
from stepscope.model.columns import has_role, ints, texts_of
from stepscope.model.vocabulary import OPERATOR_ROLES
from stepscope.timeline.nesting import follow, nearest, sum_by
from stepscope.timeline.spans import NO_LINK, Ints, Mask


@attrs.frozen(eq=False, repr=False)
class CallTree:
    """`node_of_work` is where each row of `work` was launched, or NO_LINK.

    An operator that did not run on the host, as it was compiled or replayed, is a node too. It
    takes no time, and has no `row` in the trace.
    """

    nodes: pd.DataFrame
    parent: Ints
    work: pd.DataFrame
    node_of_work: Ints
    args: ArgStore

    @property
    def host_ns(self) -> Ints:
        return ints(self.nodes, "end_ns") - ints(self.nodes, "start_ns")

    @property
    def host_self_ns(self) -> Ints:
        # Children that overlap each other can add up to more than their parent.
        own: Ints = (self.host_ns - sum_by(self.parent, self.host_ns, len(self.nodes))).clip(min=0)
        return own

    def innermost(self, wanted: Mask) -> Ints:
        """Return for each node the closest wanted one, itself included, or NO_LINK."""
        return nearest(self.parent, wanted)

    def outermost(self, wanted: Mask) -> Ints:
        """Return for each node the furthest wanted one, itself included, or NO_LINK."""
        return self.innermost(wanted & (follow(self.innermost(wanted), self.parent) == NO_LINK))

    def around_work(self, chosen: Ints) -> Ints:
        """Return for each piece of work the node chosen for the one that launched it."""
        return follow(chosen, self.node_of_work)

    def operators_of_work(self) -> Ints:
        return self.around_work(self.innermost(has_role(self.nodes, *OPERATOR_ROLES)))

    def work_with_operators(self) -> pd.DataFrame:
        return self.work.assign(operator=self.names(self.operators_of_work()))

    def names(self, nodes: Ints) -> "pd.Categorical":
        return texts_of(self.nodes, "name", nodes)

    def nodes_of(self, rows: Ints) -> Ints:
        """Return the nodes of these rows of the trace, or NO_LINK."""
        own = ints(self.nodes, "row")
        return np.asarray(pd.Index(own[own != NO_LINK]).get_indexer(pd.Index(rows)))
