"""The `operators` table, which agrees with PyTorch's `key_averages()`."""

import re

import numpy as np
import pandas as pd

from stepscope.model.columns import categorical, codes, has_role, ints
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import (
    ANNOTATION_ROLES,
    CALL_ROLES,
    OPERATOR_ROLES,
    TREE_ROLES,
    WORK_ROLES,
    Role,
)
from stepscope.plugins.declarations import Analysis, Option
from stepscope.plugins.generic.roles import NUMBERED_STEP
from stepscope.timeline.nesting import follow, nearest, subtree_sums, sum_by
from stepscope.timeline.spans import NO_LINK, Ints, Mask

UNATTRIBUTED = "(unattributed)"
HOST_TIMES = ["host_total_ns", "host_self_ns"]
DEVICE_TIMES = ["device_total_ns", "device_self_ns"]

_KINDS = {
    "operator": OPERATOR_ROLES,
    "annotation": ANNOTATION_ROLES,
    "step": (Role.STEP_MARKER,),
    "runtime": CALL_ROLES,
}
_KIND_OF_ROLE = {role.value: kind for kind, roles in _KINDS.items() for role in roles}


def operators(trace: Trace, by_shape: bool = False) -> pd.DataFrame:
    """Return host and device time by operator, annotation, step and runtime call.

    Device self time goes to the innermost operator around the launch, else to the innermost
    annotation, else to `(unattributed)`, so it adds up to all device work. The device columns
    are null if the trace has no device events.
    """
    events = trace.events
    in_tree = has_role(events, *TREE_ROLES)
    tree = events.loc[in_tree, ["name", "role", "input_shapes", "start_ns", "end_ns"]]
    node_of_row = np.where(in_tree, np.cumsum(in_tree, dtype=np.int32) - 1, NO_LINK)
    parent = follow(node_of_row, ints(events, "parent")[in_tree])

    work = events.loc[has_role(events, *WORK_ROLES), ["launch", "start_ns", "end_ns"]]
    work_ns = ints(work, "end_ns") - ints(work, "start_ns")
    owner = follow(_owners(tree, parent), follow(node_of_row, ints(work, "launch")))
    table = _grouped(tree, parent, sum_by(owner, work_ns, len(tree)), by_shape)
    if (lost := owner == NO_LINK).any():
        row = {"name": UNATTRIBUTED, "kind": "unattributed", "calls": lost.sum()}
        row |= dict.fromkeys(HOST_TIMES, 0) | dict.fromkeys(DEVICE_TIMES, work_ns[lost].sum())
        table = pd.concat([table, pd.DataFrame([row])], ignore_index=True)
    if not trace.devices:
        table[DEVICE_TIMES] = None
    return table.astype(dict.fromkeys(DEVICE_TIMES, "Int64"))


def _owners(tree: pd.DataFrame, parent: Ints) -> Ints:
    """Return for each node the one that owns the device work launched there."""
    operator = nearest(parent, has_role(tree, *OPERATOR_ROLES))
    annotation = nearest(parent, has_role(tree, *ANNOTATION_ROLES))
    return np.append(np.where(operator != NO_LINK, operator, annotation), NO_LINK)


def _grouped(tree: pd.DataFrame, parent: Ints, device_ns: Ints, by_shape: bool) -> pd.DataFrame:
    counts = ~_dispatched_again(codes(tree, "name"), parent)
    keys = {"name": _row_names(tree), "kind": tree["role"].map(_KIND_OF_ROLE).astype("category")}
    if by_shape:
        keys["input_shapes"] = tree["input_shapes"]
    row, table = _distinct(keys, nearest(parent, counts))

    def summed(values: Ints) -> Ints:
        return sum_by(row, values, len(table))

    host_ns = ints(tree, "end_ns") - ints(tree, "start_ns")
    return table.assign(
        calls=np.bincount(row[counts], minlength=len(table)),
        host_total_ns=summed(host_ns * counts),
        # Children that overlap each other can add up to more than their parent.
        host_self_ns=summed((host_ns - sum_by(parent, host_ns, len(tree))).clip(min=0)),
        device_total_ns=summed(subtree_sums(parent, device_ns) * counts),
        device_self_ns=summed(device_ns),
    )


def _dispatched_again(name: Ints, parent: Ints) -> Mask:
    """An only child with its parent's name is the same call."""
    children = sum_by(parent, np.ones_like(parent), len(parent))
    again: Mask = (parent != NO_LINK) & (children[parent] == 1) & (name[parent] == name)
    return again


def _distinct(keys: "dict[str, pd.Series]", nodes: Ints) -> tuple[Ints, pd.DataFrame]:
    """Return a row number for each node, and the keys of each row, in less memory than groupby."""
    combined = np.zeros(len(nodes), np.int64)
    for values in keys.values():
        combined *= len(values.cat.categories) + 1
        combined += values.cat.codes.to_numpy()[nodes]
    row, distinct = pd.factorize(combined)
    example = np.empty(len(distinct), np.int64)
    example[row] = nodes
    table = pd.DataFrame({key: values.array.take(example) for key, values in keys.items()})
    return row.astype(np.int32), table.astype("str")


def _row_names(tree: pd.DataFrame) -> "pd.Series":
    numbered = re.compile(NUMBERED_STEP)
    names = ["ProfilerStep*" if numbered.match(one) else one for one in tree["name"].cat.categories]
    new_code, distinct = pd.factorize(pd.Index(names, dtype="str"))
    return categorical(new_code[codes(tree, "name")], distinct)


def _largest_first(table: pd.DataFrame) -> pd.DataFrame:
    ties = [column for column in ("name", "kind", "input_shapes", "rank") if column in table]
    times = ["device_self_ns", "host_self_ns"]
    return table.sort_values([*times, *ties], ascending=[False, False, *[True] * len(ties)])


OPERATORS = Analysis(
    "operators",
    "Host and device time by operator, total and self.",
    operators,
    options=(Option("by_shape", "One row for each set of input shapes.", needs="no_shapes"),),
    combine=_largest_first,
)
