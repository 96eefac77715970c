"""The `operators` table, which agrees with PyTorch's `key_averages()`, and its pie charts."""

import numpy as np
import numpy.typing as npt
import pandas as pd

from stepscope.analysis.call_tree import CallTree, call_tree
from stepscope.analysis.groups import grouped
from stepscope.hooks.analysis import Analysis, Option, Scope
from stepscope.model.columns import codes, has_role, ints, weights
from stepscope.model.compiling import compile_phases
from stepscope.model.terms import Term
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import ANNOTATION_ROLES, CALL_ROLES, OPERATOR_ROLES, Role
from stepscope.spans.nesting import climb, nearest, subtree_sums, sum_by
from stepscope.spans.sets import NO_LINK, Ints, Mask, narrowed, taken
from stepscope.support.frozen import frozen
from stepscope.support.memo import OnceForTheLatest
from stepscope.support.pandas_versions import array_of, table_of, text_array

UNATTRIBUTED = "(unattributed)"
PIES = ("device_total", "device_self", "host_total", "host_self")
_HOST_TIMES = ["host_total_ns", "host_self_ns"]
_DEVICE_TIMES = ["device_total_ns", "device_self_ns"]
SUMS = ("calls", *_HOST_TIMES, *_DEVICE_TIMES)

_KINDS = {
    "operator": OPERATOR_ROLES,
    "annotation": ANNOTATION_ROLES,
    "step": (Role.STEP_MARKER,),
    "runtime": CALL_ROLES,
}
# A code for each node, which is NO_LINK for null, and the text of each code.
_Coded = tuple[Ints, npt.NDArray[np.object_]]
_MOST_KEPT_EVENTS = 2**17


@frozen(eq=False, repr=False)
class _Groups:
    """The table's rows, whatever steps are asked for."""

    tree: CallTree
    owner: Ints  # of each row of the tree's work
    counts: Mask  # which nodes are calls of their own
    row: Ints  # of each node
    texts: dict[str, npt.NDArray[np.object_]]  # the columns that tell the rows apart


def operators(trace: Trace, scope: Scope, by_shape: bool = False) -> pd.DataFrame:
    """Return host and device time by operator, annotation, step and runtime call.

    Device self time goes to the innermost operator around the launch, else to the op that the
    work itself names, else to the innermost annotation, else to `(unattributed)`. So it adds up
    to all device work. The device columns are null if the trace has no device events.
    """
    is_shared = scope.is_job and not by_shape and len(trace.shared_events) <= _MOST_KEPT_EVENTS
    groups = _shared_groups_of(trace) if is_shared else _groups_of(trace, by_shape)
    tree, owner, is_held = groups.tree, groups.owner, scope.holds(groups.tree.work)
    work_ns = ints(tree.work, "duration_ns") * is_held
    texts, sums = _summed(groups, sum_by(owner, work_ns, len(tree.nodes)), scope)
    if (lost := (owner == NO_LINK) & is_held).any():
        said = {"name": UNATTRIBUTED, "kind": "unattributed"}
        texts = {key: [*own, said.get(key)] for key, own in texts.items()}
        row = {"calls": weights(tree.work)[lost].sum()}
        row |= dict.fromkeys(_DEVICE_TIMES, work_ns[lost].sum())
        sums = {key: np.append(own, row.get(key, 0)) for key, own in sums.items()}
    is_unknown = np.full(len(sums["calls"]), not trace.devices)
    nullable = {one: pd.arrays.IntegerArray(sums[one], is_unknown.copy()) for one in _DEVICE_TIMES}
    return table_of({**{key: text_array(own) for key, own in texts.items()}, **sums, **nullable})


def owners(tree: CallTree, launches: Ints) -> Ints:
    """Return the owner of the work launched at these nodes: its operator, else its annotation.

    A compiler's annotation owns its work even inside an operator.
    """
    nodes = tree.nodes
    owner = climb(tree.parent, has_role(nodes, *OPERATOR_ROLES) | compile_phases(nodes), launches)
    is_left = owner == NO_LINK
    owner[is_left] = climb(tree.parent, has_role(nodes, *ANNOTATION_ROLES), launches[is_left])
    return owner


def _groups_of(trace: Trace, by_shape: bool = False) -> _Groups:
    tree = call_tree(trace, None, "occurrences")
    counts = ~dispatched_again(codes(tree.nodes, "name"), tree.parent)
    keys = {"name": _plain_names(tree), "kind": _kinds_of(tree.nodes)}
    if by_shape:
        shapes = array_of(tree.nodes, "input_shapes")
        keys["input_shapes"] = shapes.codes, np.asarray(shapes.categories, object)
    counted = nearest(tree.parent, counts)
    row, first = grouped(*(code[counted] for code, _ in keys.values()))
    texts = {
        key: np.append(known, [None])[code[counted[first]]] for key, (code, known) in keys.items()
    }
    return _Groups(tree, owners(tree, tree.node_of_work), counts, row, texts)


# A job's summary asks each rank for the table twice: for the mean step, and for the stragglers.
_shared_groups_of = OnceForTheLatest(_groups_of)


def _summed(
    groups: _Groups, device_ns: Ints, scope: Scope
) -> tuple[dict[str, list[str | None]], dict[str, Ints]]:
    """Return the columns of text that tell the rows apart, and the columns of sums."""
    tree, counts = groups.tree, groups.counts
    is_held = scope.holds(tree.nodes) if scope.for_a_mean else np.ones(len(counts), bool)

    def summed(values: Ints, chosen: Mask | None = None) -> Ints:
        return sum_by(groups.row, values, len(groups.texts["name"]), chosen)

    sums = {
        "calls": summed(array_of(tree.nodes, "weight"), counts & is_held),
        "host_total_ns": summed(tree.host_ns, counts & is_held),
        "host_self_ns": summed(tree.host_self_ns, is_held),
        "device_total_ns": summed(subtree_sums(tree.parent, device_ns), counts),
        "device_self_ns": summed(device_ns),
    }
    kept = is_held.all() | (sums["calls"] != 0) | (sums["device_self_ns"] != 0)
    texts = {key: values[kept].tolist() for key, values in groups.texts.items()}
    return texts, {key: values[kept] for key, values in sums.items()}


def _plain_names(tree: CallTree) -> _Coded:
    """Return the nodes' names without the numbers of steps."""
    names = array_of(tree.nodes, "name")
    plain = tree.terms.meanings(Term.NUMBERED_STEP, names.categories)
    code, known = pd.factorize(
        np.where(plain.astype(bool), plain, np.asarray(names.categories, object))
    )
    return narrowed(np.append(code, NO_LINK))[names.codes], known


def _kinds_of(nodes: pd.DataFrame) -> _Coded:
    kind = np.full(len(nodes), NO_LINK, np.int8)
    for code, roles in enumerate(_KINDS.values()):
        kind[has_role(nodes, *roles)] = code
    kind[compile_phases(nodes)] = len(_KINDS)
    return kind, np.array([*_KINDS, "compile"], object)


def dispatched_again(name: Ints, parent: Ints) -> Mask:
    """Return which nodes only repeat their parent's call, as an only child of the same name."""
    again: Mask = (parent != NO_LINK) & (taken(name, parent) == name)
    is_repeated = np.zeros(len(parent) + 1, bool)  # the last is for NO_LINK
    is_repeated[parent[again]] = True
    siblings = np.flatnonzero(taken(is_repeated, parent))
    again[siblings] &= ~pd.Index(parent.take(siblings)).duplicated(keep=False)
    return again


def _largest_first(table: pd.DataFrame) -> pd.DataFrame:
    ties = [column for column in ("name", "kind", "input_shapes", "rank") if column in table]
    times = ["device_self_ns", "host_self_ns"]
    return table.sort_values([*times, *ties], ascending=[False, False, *[True] * len(ties)])


def slices(operators: pd.DataFrame, pie: str) -> pd.DataFrame:
    """Return the `name`, any `input_shapes` and the `time_ns` of a pie, summed over ranks.

    Steps, runtime calls, compiling and rows with no time are left out. The largest comes first.
    """
    keys = [column for column in ("name", "input_shapes") if column in operators]
    rows = operators[~operators["kind"].isin(["step", "runtime", "compile"])]
    table = rows.groupby(keys, dropna=False, as_index=False)[["calls", f"{pie}_ns"]].sum()
    table.columns = pd.Index([*keys, "calls", "time_ns"])
    table = table[table["time_ns"] > 0]
    return table.sort_values("time_ns", ascending=False, kind="stable", ignore_index=True)


OPERATORS = Analysis(
    "operators",
    "Host and device time by operator, total and self.",
    operators,
    options=(Option("by_shape", "One row for each set of input shapes.", needs="no_shapes"),),
    combine=_largest_first,
    needs=("traced_calls",),
    reads="totals",
    gets_selected_trace=True,
)
