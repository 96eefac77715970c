"""The host's calls as one tree, with each piece of device work hung on a node of it."""

import attrs
import numpy as np
import pandas as pd

from stepscope.model.args import ArgStore
from stepscope.model.captured_calls import CAPTURED_CALLS, Template, template_of
from stepscope.model.columns import (
    among,
    codes,
    concatenate,
    has_role,
    ints,
    present,
    spans_of,
    texts_at,
    texts_of,
    weights,
)
from stepscope.model.names import (
    has_call_stacks,
    has_place,
    is_users,
    names_its_op,
    op_types,
)
from stepscope.model.terms import Term, Terms
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import CALL_ROLES, OPERATOR_ROLES, TREE_ROLES, WORK_ROLES, Role
from stepscope.spans.nesting import climb, depths, enclosing, follow, nearest, nest_among, sum_by
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans

_WORK_COLUMNS = [
    "name",
    "role",
    "type",
    "family",
    "precision",
    "device",
    "step",
    "launch",
    "record",
]

OF_ITS_OP = ("framework_op", "input_shapes", "input_types")

_NODE_COLUMNS = ["name", "role", "family", "input_shapes", "input_types", "line", "step", "record"]


def work_of(trace: Trace, *more: str) -> pd.DataFrame:
    """Return the work by row, with its `duration_ns`, and with those of `more` that exist.

    Where a file names no stream, the line's own id stands for it.
    """
    events = trace.events
    columns = [
        *_WORK_COLUMNS,
        "start_ns",
        "end_ns",
        "line",
        "stream",
        *filter(events.__contains__, more),
    ]
    work = events.loc[has_role(events, *WORK_ROLES), columns]
    work["duration_ns"] = ints(work, "end_ns") - ints(work, "start_ns")
    if not work["stream"].hasnans:
        return work
    own_ids = {
        line.id: line.thread if isinstance(line.thread, int) and abs(line.thread) < 2**63 else None
        for plane in trace.planes
        for line in plane.lines
    }
    of_line = pd.Series(own_ids, dtype="Int64").reindex(ints(work, "line")).set_axis(work.index)
    return work.assign(stream=work["stream"].fillna(of_line))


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
    terms: Terms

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


def with_compiled_ops(tree: CallTree) -> CallTree:
    """Each device event that names its own op, and has none on the host, is a call of it."""
    if not (named := names_its_op(tree.work)).any():
        return tree
    own = np.flatnonzero(named & (tree.operators_of_work() == NO_LINK))
    ops = tree.work.iloc[own]
    calls = ops[[*OF_ITS_OP, "family", "record"]].assign(
        name=op_types(ops), role=Role.OPERATOR.value
    )
    every = np.arange(len(own))
    return _grafted(tree, calls, np.full(len(own), NO_LINK), own, own, every)


def with_captured_calls(tree: CallTree, with_modules: bool) -> CallTree:
    """Repeat the calls of a graph's capture once for each replay."""
    own = np.flatnonzero(present(tree.work, CAPTURED_CALLS))
    if not len(own):
        return tree
    template = template_of(tree.work[CAPTURED_CALLS].cat.categories, with_modules)
    leaf = template.leaves[codes(tree.work, CAPTURED_CALLS)[own]]
    own, leaf = own[leaf != NO_LINK], leaf[leaf != NO_LINK]
    # A call in one replay is known by the row of the launch and its place in the template.
    size = len(template.parent)
    replay = (ints(tree.work, "launch")[own] + 1) * size
    keys, example = _with_ancestors(replay, leaf, template)
    place = keys % size
    above = template.parent[place]
    parent = np.where(above == NO_LINK, NO_LINK, np.searchsorted(keys, keys - place + above))
    calls = template.calls.iloc[place].assign(record=len(tree.args) + place)
    tree = attrs.evolve(tree, args=tree.args.extended(template.args))
    return _grafted(tree, calls, parent, own[example], own, np.searchsorted(keys, replay + leaf))


def _with_ancestors(replay: Ints, place: Ints, template: Template) -> tuple[Ints, Ints]:
    """Return the distinct keys in order, and for each the position of some work under it."""
    keys, examples = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    pending = np.arange(len(place))
    while len(pending):
        distinct, first = np.unique(replay[pending] + place, return_index=True)
        keys.append(distinct)
        examples.append(pending[first])
        pending, place = pending[first], template.parent[place[first]]
        pending, place = pending[place != NO_LINK], place[place != NO_LINK]
    distinct, first = np.unique(np.concatenate(keys), return_index=True)
    return distinct, np.concatenate(examples)[first]


def _grafted(
    tree: CallTree, calls: pd.DataFrame, parent: Ints, example: Ints, moved: Ints, onto: Ints
) -> CallTree:
    """Add calls at the time of the launch of their `example` work, and move work onto them."""
    first, work = len(tree.nodes), tree.work.iloc[example]
    launch = tree.node_of_work[example]
    host = follow(tree.innermost(~has_role(tree.nodes, *CALL_ROLES)), launch)
    at_ns = follow(ints(tree.nodes, "start_ns"), launch)
    at_ns = np.where(launch == NO_LINK, ints(work, "start_ns"), at_ns)
    added = calls.reset_index(drop=True).assign(
        start_ns=at_ns,
        end_ns=at_ns,
        line=follow(ints(tree.nodes, "line"), launch),
        step=work["step"].array,
        row=NO_LINK,
        weight=1,
    )
    node_of_work = tree.node_of_work.copy()
    node_of_work[moved] = first + onto
    return attrs.evolve(
        tree,
        nodes=concatenate([dict(tree.nodes.items()), dict(added.items())]),
        parent=np.r_[tree.parent, np.where(parent == NO_LINK, host, first + parent)],
        node_of_work=node_of_work,
    )


def call_tree(trace: Trace, frames: Mask | None = None, *work_columns: str) -> CallTree:
    """Return the tree of operators, annotations and calls, with these Python frames nested in."""
    events = trace.events
    in_tree = has_role(events, *TREE_ROLES)
    in_tree = in_tree if frames is None else in_tree | frames
    nodes = events.loc[
        in_tree,
        [*_NODE_COLUMNS, "start_ns", "end_ns", *events.columns.intersection(["framework_op"])],
    ]
    nodes = nodes.assign(row=nodes.index.to_numpy(np.int32), weight=weights(events)[in_tree])
    nodes = nodes.reset_index(drop=True)
    node_of_row = np.where(in_tree, np.cumsum(in_tree, dtype=np.int32) - 1, NO_LINK)
    parent = follow(node_of_row, ints(events, "parent")[in_tree])
    if frames is not None and frames.any():
        parent = _nested_together(nodes, parent)
    work = work_of(trace, CAPTURED_CALLS, "xla_op", *OF_ITS_OP, *work_columns)
    node_of_work = follow(node_of_row, ints(work, "launch"))
    tree = CallTree(nodes, parent, work, node_of_work, trace.arg_store, trace.terms)
    return with_compiled_ops(with_captured_calls(tree, frames is not None))


def _nested_together(nodes: pd.DataFrame, parent: Ints) -> Ints:
    """Of equal spans, a frame holds an operator, and a parent stays the parent."""
    order = np.lexsort((depths(parent), ~has_role(nodes, Role.PYTHON_FRAME)))
    together = np.empty_like(parent)
    together[order] = nest_among(order, spans_of(nodes), ints(nodes, "line"))
    return together


def sources_of(trace: Trace, rows: Ints) -> "pd.Series":
    """Return the source of each of these host events, null for NO_LINK."""
    events = trace.events
    spans = spans_of(events)
    # Frames and operators are timed apart, and may disagree at the edges.
    middle = follow(spans.start, rows) + follow(spans.end - spans.start, rows) // 2
    if has_role(events, Role.PYTHON_FRAME).any():
        return sources_at(trace, Spans(middle, middle), follow(ints(events, "line"), rows))
    return _from_call_stacks(trace, rows)


def sources_at(trace: Trace, spans: Spans, line: Ints) -> "pd.Series":
    """Return the innermost frame around each span that is the user's, else any with a file."""
    events = trace.events
    frames = events.loc[has_role(events, Role.PYTHON_FRAME), ["name", "line", "start_ns", "end_ns"]]
    frames["name"] = frames["name"].cat.remove_unused_categories()
    names = frames["name"].cat.categories.tolist()
    found = np.full(len(spans), NO_LINK)
    for test in (is_users, has_place):
        offered = frames[among(frames, "name", (name for name in names if test(name, trace.terms)))]
        around = enclosing(spans_of(offered), ints(offered, "line"), spans, line)
        found = np.where(found == NO_LINK, follow(codes(offered, "name"), around), found)
    return texts_at(found, [trace.terms.without(Term.FRAME_PREFIX, name) for name in names])


def _from_call_stacks(trace: Trace, rows: Ints) -> "pd.Series":
    """Before 2022, `with_stack` gave each operator its frames as text, innermost first."""
    events, terms = trace.events, trace.terms
    if not has_call_stacks(events, trace.arg_store, terms):
        return texts_at(np.full(len(rows), NO_LINK), [])
    operators = climb(ints(events, "parent"), has_role(events, *OPERATOR_ROLES), rows)
    records = follow(ints(events, "record"), operators)
    stack, stacks = terms.distinct(Term.CALL_STACK_ARGS, trace.arg_store, records)
    return texts_at(stack, (_innermost(str(one).split(";"), terms) for one in stacks["value"]))


def _innermost(frames: list[str], terms: Terms) -> str | None:
    return next((one for test in (is_users, has_place) for one in frames if test(one, terms)), None)
