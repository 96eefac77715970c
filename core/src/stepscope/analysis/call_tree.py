"""The tree of the host's calls and the device work that they launch, and their source lines."""

import attrs
import numpy as np
import pandas as pd

from stepscope.model.args import ArgStore
from stepscope.model.captured_calls import CAPTURED_CALLS, Template, template_of
from stepscope.model.columns import (
    among,
    coded_texts,
    codes,
    has_role,
    ints,
    narrow_ints,
    picked,
    present,
    spans_of,
    texts_at,
    texts_of,
    weights,
)
from stepscope.model.compiling import FOR_COMPILER, compile_phases, compiler_spans, lie_within
from stepscope.model.diagnostics import has_code
from stepscope.model.joining import concatenate
from stepscope.model.names import has_call_stacks, has_place, is_users, names_its_op, op_types
from stepscope.model.terms import Term, Terms
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import CALL_ROLES, OPERATOR_ROLES, TREE_ROLES, WORK_ROLES, Role
from stepscope.spans.nesting import (
    climb,
    depths,
    enclosing,
    follow,
    furthest,
    holds_at,
    nearest,
    nest_among,
    sum_by,
)
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.frozen import frozen
from stepscope.support.memo import OnceForEach
from stepscope.support.pandas_versions import array_of, table_of

_WORK_COLUMNS = ["name", "role", "type", "family", "precision", "device", "step", "launch"]
_OP_COLUMNS = ("framework_op", "input_shapes", "input_types")
# Work with a value in one of these has an operator that did not run on the host.
OP_SIGNS = (CAPTURED_CALLS, "xla_op", "framework_op")
_NODE_COLUMNS = ["name", "role", "type", "family", "input_shapes", "input_types", "line", "step"]


@frozen(eq=False, repr=False)
class CallTree:
    """The host's calls as a tree, with the device work that each one launched.

    `nodes` has a row for each operator, annotation and runtime call, with its `name`, `role`,
    `step`, `start_ns`, `end_ns` and its `row` in the trace. `work` has the device's kernels, copies
    and fills, indexed as in the trace, with their `duration_ns`, and `for_compiler` if a compiler
    launched them and not the model. `args` holds the args of both, by their `record`.

    A node is a position in `nodes`, and NO_LINK (-1) means none. `parent` has each node's parent,
    and `node_of_work` the node that launched each row of `work`. An operator that never ran on the
    host, because it was compiled or replayed, is a node with no duration and no `row`.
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
        """Each node's duration, less that of its children."""
        # Children that overlap each other can add up to more than their parent.
        own = self.host_ns
        own -= sum_by(self.parent, own, len(own))
        return own.clip(min=0, out=own)

    @property
    def in_compiler(self) -> Mask:
        """Which nodes are a compiler's annotations, or lie in one."""
        phases = compile_phases(self.nodes)
        return self.innermost(phases) != NO_LINK if phases.any() else phases

    def innermost(self, wanted: Mask) -> Ints:
        """Return each node's closest `wanted` ancestor, counting the node itself, or NO_LINK."""
        return nearest(self.parent, wanted)

    def outermost(self, wanted: Mask) -> Ints:
        """Return each node's furthest `wanted` ancestor, counting the node itself, or NO_LINK."""
        return furthest(self.parent, wanted)

    def around_work(self, chosen: Ints) -> Ints:
        """Return `chosen[node]` for the node that launched each row of `work`, or NO_LINK."""
        return follow(chosen, self.node_of_work)

    def operators_of_work(self) -> Ints:
        """Return the innermost operator around the launch of each row of `work`, or NO_LINK.

        A compiler's work has none, even if the compiler ran inside an operator.
        """
        found = self.around_work(self.innermost(has_role(self.nodes, *OPERATOR_ROLES)))
        return np.where(self.work[FOR_COMPILER], NO_LINK, found)

    def work_with_operators(self) -> pd.DataFrame:
        """Return `work` with `operator`, the name of the innermost operator around each launch."""
        return self.work.assign(operator=self.names(self.operators_of_work()))

    def names(self, nodes: Ints) -> "pd.Categorical":
        return texts_of(self.nodes, "name", nodes)

    def nodes_of(self, rows: Ints) -> Ints:
        """Return the nodes of these rows of the trace, or NO_LINK."""
        own = ints(self.nodes, "row")
        return np.asarray(pd.Index(own[own != NO_LINK]).get_indexer(pd.Index(rows)))


def call_tree(trace: Trace, frames: Mask | None = None, *work_columns: str) -> CallTree:
    """Return the tree of the trace's operators, annotations and runtime calls.

    `frames` is a mask of the Python frames among the events that should be nodes too.
    `work_columns` names further columns of the events to keep in the tree's `work`.
    """
    events = trace.shared_events
    in_tree = has_role(events, *TREE_ROLES)
    in_tree = in_tree if frames is None else in_tree | frames
    optional = ["framework_op"] if "framework_op" in events else []
    rows = np.flatnonzero(in_tree)
    names = [*_NODE_COLUMNS, "record", "start_ns", "end_ns", *optional]
    columns = {name: array_of(events, name).take(rows) for name in names}
    nodes = table_of(columns | {"row": rows.astype(np.int32), "weight": weights(events)[rows]})
    node_of_row = np.full(len(events) + 1, NO_LINK, np.int32)  # the last is for NO_LINK
    node_of_row[rows] = np.arange(len(rows), dtype=np.int32)
    parent = node_of_row.take(array_of(events, "parent").take(rows))
    if frames is not None and frames.any():
        parent = _nested_together(nodes, parent)
    work = work_of(trace, CAPTURED_CALLS, "xla_op", *_OP_COLUMNS, *work_columns)
    launch = ints(work, "launch")
    work[FOR_COMPILER] = lie_within(events, launch, compiler_spans(events, trace.terms))
    node_of_work = follow(node_of_row, launch)
    tree = CallTree(nodes, parent, work, node_of_work, trace.arg_store, trace.terms)
    return _with_compiled_ops(_with_captured_calls(tree, frames is not None))


def recorded_operators(trace: Trace, work: pd.DataFrame) -> Ints | None:
    """Return `operators_of_work` as rows of the trace, for `work_of` with its `OP_SIGNS`.

    This spares the tree. Return None if only the tree has some of the operators.
    """
    if any(present(work, column).any() for column in OP_SIGNS):
        return None
    events, launch = trace.shared_events, ints(work, "launch")
    for_compiler = lie_within(events, launch, compiler_spans(events, trace.terms))
    is_operator = has_role(events, *OPERATOR_ROLES)
    ends_the_climb = is_operator | ~has_role(events, *TREE_ROLES)
    found = climb(narrow_ints(events, "parent"), ends_the_climb, launch)
    return np.where(holds_at(is_operator, found) & ~for_compiler, found, NO_LINK)


def _nested_together(nodes: pd.DataFrame, parent: Ints) -> Ints:
    """Return each node's parent, with Python frames nested among the other calls."""
    # Where two spans are equal, a frame goes outside an operator, and a parent stays the parent.
    order = np.lexsort((depths(parent), ~has_role(nodes, Role.PYTHON_FRAME)))
    together = np.empty_like(parent)
    together[order] = nest_among(order, spans_of(nodes), ints(nodes, "line"))
    return together


def work_of(trace: Trace, *more: str) -> pd.DataFrame:
    """Return the device's kernels, copies and fills, with `duration_ns`, indexed as in the trace.

    `more` names further columns to keep, if the trace has them. Where a file names no stream, the
    thread id of the event's line serves as its `stream`.
    """
    events = trace.shared_events
    optional = [column for column in more if column in events]
    columns = [*_WORK_COLUMNS, "record", "start_ns", "end_ns", "line", "stream", *optional]
    rows = np.flatnonzero(has_role(events, *WORK_ROLES))
    own = {name: array_of(events, name).take(rows) for name in columns}
    work = table_of(own | {"duration_ns": own["end_ns"] - own["start_ns"]}, events.index.take(rows))
    if present(work, "stream").all():
        return work
    own_ids = {
        line.id: line.thread if isinstance(line.thread, int) and abs(line.thread) < 2**63 else None
        for plane in trace.planes
        for line in plane.lines
    }
    of_line = pd.Series(own_ids, dtype="Int64").reindex(ints(work, "line")).set_axis(work.index)
    return work.assign(stream=work["stream"].fillna(of_line))


def _with_compiled_ops(tree: CallTree) -> CallTree:
    """Add an operator node for each device event that names its op and has none on the host."""
    if not (named := names_its_op(tree.work)).any():
        return tree
    own = np.flatnonzero(named & (tree.operators_of_work() == NO_LINK))
    ops = picked(tree.work, ["xla_op", *_OP_COLUMNS, "family", "record"], own)
    role = coded_texts(np.zeros(len(own), np.int8), [Role.OPERATOR.value])
    calls = ops.drop(columns="xla_op").assign(name=op_types(ops), role=role)
    every = np.arange(len(own))
    return _grafted(tree, calls, np.full(len(own), NO_LINK), own, own, every)


def _with_captured_calls(tree: CallTree, with_modules: bool) -> CallTree:
    """Add the calls that were made while a graph was captured, once for each replay of it."""
    own = np.flatnonzero(present(tree.work, CAPTURED_CALLS))
    if not len(own):
        return tree
    template = template_of(tree.work[CAPTURED_CALLS].cat.categories, with_modules)
    leaf = template.leaves[codes(tree.work, CAPTURED_CALLS)[own]]
    own, leaf = own[leaf != NO_LINK], leaf[leaf != NO_LINK]
    # A replayed call's key combines the row of the replay's launch and its place in the template.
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
    """Return the sorted keys of these calls and their ancestors, and some work under each key."""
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
    """Return the tree with `calls` added as nodes that take no time.

    Each call has a `parent` among `calls`, or NO_LINK, and is placed at the launch of its `example`
    work. The work at the positions `moved` becomes the work of the calls `onto`.
    """
    first, work = len(tree.nodes), picked(tree.work, ["start_ns", "step"], example)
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


def source_of(trace: Trace, row: int) -> str | None:
    """Return the Python source line that made one host event, if it is recorded."""
    if not has_sources(trace):
        return None
    (source,) = sources_of(trace, np.array([row]))
    return source if isinstance(source, str) else None


@OnceForEach
def has_sources(trace: Trace) -> bool:
    events = trace.shared_events
    if has_role(events, Role.PYTHON_FRAME).any():
        return True
    has_none = trace.is_as_recorded and has_code(trace.diagnostics, "no_stacks")
    return not has_none and has_call_stacks(events, trace.arg_store, trace.terms)


def sources_of(trace: Trace, rows: Ints) -> "pd.Series":
    """Return the Python source line that made each of these host events, null for NO_LINK."""
    if not has_sources(trace):
        return texts_at(np.full(len(rows), NO_LINK), [])
    events = trace.shared_events
    if not has_role(events, Role.PYTHON_FRAME).any():
        return _from_call_stacks(trace, rows)
    spans = spans_of(events)[rows]
    # Frames and operators are timed apart, and may disagree at the edges.
    middle = spans.start + (spans.end - spans.start) // 2
    return sources_at(trace, Spans(middle, middle), follow(ints(events, "line"), rows))


def sources_at(trace: Trace, spans: Spans, line: Ints) -> "pd.Series":
    """Return the innermost user frame around each span, or else the innermost with a file name."""
    events = trace.shared_events
    frames = picked(
        events, ["name", "line", "start_ns", "end_ns"], has_role(events, Role.PYTHON_FRAME)
    )
    frames["name"] = frames["name"].cat.remove_unused_categories()
    names = frames["name"].cat.categories.tolist()
    found = np.full(len(spans), NO_LINK)
    for test in (is_users, has_place):
        offered = frames[among(frames, "name", (name for name in names if test(name, trace.terms)))]
        around = enclosing(spans_of(offered), ints(offered, "line"), spans, line)
        found = np.where(found == NO_LINK, follow(codes(offered, "name"), around), found)
    return texts_at(found, [trace.terms.without(Term.FRAME_PREFIX, name) for name in names])


def _from_call_stacks(trace: Trace, rows: Ints) -> "pd.Series":
    """Return sources from the stack that `with_stack` put in each operator's args before 2022."""
    events, terms = trace.shared_events, trace.terms
    operators = climb(ints(events, "parent"), has_role(events, *OPERATOR_ROLES), rows)
    records = follow(ints(events, "record"), operators)
    stack, stacks = terms.distinct(Term.CALL_STACK_ARGS, trace.arg_store, records)
    return texts_at(
        stack,
        (_innermost([*map(str.strip, str(one).split(";"))], terms) for one in stacks["value"]),
    )


def _innermost(frames: list[str], terms: Terms) -> str | None:
    return next((one for test in (is_users, has_place) for one in frames if test(one, terms)), None)
