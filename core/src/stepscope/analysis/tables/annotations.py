"""The `annotations` table: host and device time in the ranges that the user named."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import call_tree
from stepscope.analysis.passes import joined_across_threads
from stepscope.analysis.tabulation import finished, largest_first, with_device_times
from stepscope.hooks.analysis import Analysis, Scope
from stepscope.model.columns import codes, has_role, ints
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import ANNOTATION_ROLES
from stepscope.spans.nesting import follow, subtree_sums, sum_by
from stepscope.spans.sets import NO_LINK, Ints, Mask


def annotations(trace: Trace, scope: Scope) -> pd.DataFrame:
    """Return the host time of each annotation, and the device time of the work launched in it.

    The backward pass counts for the annotation that waits for it, although it runs on another
    thread. An annotation inside another of the same name adds a call, but no time.
    """
    tree = joined_across_threads(call_tree(trace))
    is_annotation = has_role(tree.nodes, *ANNOTATION_ROLES)
    found = tree.nodes.loc[is_annotation, ["name", "step", "weight"]]
    position = np.where(is_annotation, np.cumsum(is_annotation) - 1, NO_LINK)
    around = follow(position, tree.innermost(is_annotation))
    parent = follow(around, tree.parent[is_annotation])
    counts = ~_inside_same_name(codes(found, "name"), parent)

    work_ns = ints(tree.work, "duration_ns") * scope.holds(tree.work)
    own_ns = sum_by(tree.around_work(around), work_ns, len(found))
    selected = scope.holds(found)
    found = found[["name"]].assign(
        calls=ints(found, "weight") * selected,
        host_total_ns=tree.host_ns[is_annotation] * counts * selected,
        device_total_ns=subtree_sums(parent, own_ns) * counts,
        device_self_ns=own_ns,
    )
    table = (
        found[selected | (found["device_total_ns"] > 0)]
        .groupby("name", as_index=False, observed=True)
        .sum()
    )
    return finished(with_device_times(table, ["device_total_ns", "device_self_ns"], trace))


def _inside_same_name(name: Ints, parent: Ints) -> Mask:
    found = np.zeros(len(name), bool)
    pending = np.flatnonzero(parent != NO_LINK)
    ancestor = parent[pending]
    while len(pending):
        found[pending] = name[ancestor] == name[pending]
        goes_on = ~found[pending] & (parent[ancestor] != NO_LINK)
        pending, ancestor = pending[goes_on], parent[ancestor[goes_on]]
    return found


def _caveats(table: pd.DataFrame) -> Iterator[Diagnostic]:
    yield Diagnostic(
        "no_annotations",
        table.empty,
        "The trace has no annotations but steps. Mark parts of the step with the named ranges "
        "that its profiler records.",
    )


ANNOTATIONS = Analysis(
    "annotations",
    "Host and device time by annotation.",
    annotations,
    combine=largest_first("device_total_ns", "host_total_ns"),
    caveats=_caveats,
    reads="events",
)
