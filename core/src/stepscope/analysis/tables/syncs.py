"""The `syncs` table: the calls in which the host waited for the device."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import CallTree, call_tree, sources_of
from stepscope.analysis.tabulation import finished, largest_first
from stepscope.analysis.transfers import blocking_frees, hold_up_their_calls
from stepscope.hooks.analysis import Analysis, Scope
from stepscope.model.columns import among, codes, has_role, ints, mapped
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import (
    ANNOTATION_ROLES,
    OPERATOR_ROLES,
    SYNC_ROLES,
    WITH_THE_HOST,
    Role,
)
from stepscope.spans.nesting import follow
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.pandas_versions import with_dtypes

_KEYS = ["name", "kind", "operator", "inner_operator", "annotation", "source"]


def syncs(trace: Trace, scope: Scope) -> pd.DataFrame:
    """Return the calls that blocked the host, by the operator and the source that made them.

    They are syncs, frees, blocking copies, and asynchronous copies that blocked all the same. Of
    nested blocking calls, only the outermost counts.
    """
    tree = call_tree(trace)
    nodes = tree.nodes
    blocks = has_role(nodes, *SYNC_ROLES, Role.BLOCKING_COPY) | blocking_frees(nodes, trace.terms)
    blocks |= _held_up(trace, tree)
    found = np.flatnonzero((tree.outermost(blocks) == np.arange(len(nodes))) & scope.holds(nodes))
    calls = nodes.iloc[found].reset_index(drop=True)
    inner = tree.innermost(has_role(nodes, *OPERATOR_ROLES))[found]
    calls = calls.assign(
        kind=mapped(calls["role"], lambda role: role.replace(Role.COPY_LAUNCH, Role.BLOCKING_COPY)),
        operator=tree.names(follow(_entry_points(tree), inner)),
        inner_operator=tree.names(inner),
        annotation=tree.names(tree.innermost(has_role(nodes, *ANNOTATION_ROLES))[found]),
        source=sources_of(trace, ints(calls, "row")),
        time_ns=tree.host_ns[found],
    )
    table = calls.groupby(_KEYS, dropna=False, as_index=False, observed=True).agg(
        calls=("weight", "sum"), total_ns=("time_ns", "sum"), max_ns=("time_ns", "max")
    )
    return finished(with_dtypes(table, {"calls": "int64"}))


def _held_up(trace: Trace, tree: CallTree) -> Mask:
    """Return which asynchronous copy calls waited for their copy instead of returning at once."""
    work = tree.work
    copies = work[has_role(work, Role.COPY) & among(work, "type", WITH_THE_HOST)]
    call = tree.nodes_of(ints(copies, "launch"))
    waited = hold_up_their_calls(
        trace, copies.index.to_numpy(), follow(ints(tree.nodes, "end_ns"), call)
    )
    held = np.zeros(len(tree.nodes), bool)
    held[call[waited & (call != NO_LINK)]] = True
    return held & has_role(tree.nodes, Role.COPY_LAUNCH)


def _entry_points(tree: CallTree) -> Ints:
    """Return for each operator the outermost one reached without leaving its namespace.

    That is what the program called: `aten::item`, and not `aten::_local_scalar_dense`.
    """
    spaces = mapped(tree.nodes["name"], lambda name: name.partition("::")[0]).to_frame("name")
    space = np.where(has_role(tree.nodes, *OPERATOR_ROLES), codes(spaces, "name"), NO_LINK)
    return tree.innermost(space != follow(space, tree.parent))


def _caveats(table: pd.DataFrame) -> Iterator[Diagnostic]:
    yield Diagnostic(
        "no_blocking_calls",
        table.empty,
        "The trace shows no blocking call. That proves none only if its profiler records the "
        "runtime's syncs.",
    )


SYNCS = Analysis(
    "syncs",
    "The calls that blocked the host, by operator and source line.",
    syncs,
    combine=largest_first("total_ns"),
    needs=("no_sync_calls", "no_stacks"),
    caveats=_caveats,
    reads="events",
)
