"""The `modules` table: host and device time by the model's modules, as a tree."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from numbers import Integral
from operator import eq

import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import CallTree, call_tree
from stepscope.analysis.passes import (
    Sequences,
    backward_operators,
    forward_operators,
    modules_of,
    recomputing,
)
from stepscope.analysis.tabulation import finished, with_device_times
from stepscope.hooks.analysis import Analysis, Option, Scope
from stepscope.model.columns import codes, has_role, ints, present, texts_at
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.names import module_frames
from stepscope.model.terms import Term
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import OPERATOR_ROLES, Role
from stepscope.spans.nesting import depths, follow, paths, subtree_sums, sum_by
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.errors import StepscopeError
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import TEXT

PASSES = ("forward", "backward", "recomputation")
_INSTANCE = re.compile(r"(?<=.)[_.]\d+$")
_Path = tuple[str, ...]
_Tree = dict[str, "_Tree"]


@frozen(eq=False, repr=False)
class _Credit:
    """The module and the pass that each node of the tree counts for.

    `path` is a position in `paths`, or NO_LINK, and `which_pass` a position in PASSES. `calls` is
    the number of module calls that the node stands for.
    """

    paths: list[_Path]
    path: Ints
    which_pass: Ints
    calls: Ints


def modules(trace: Trace, scope: Scope, by: str, depth: int) -> pd.DataFrame:
    """Return the modules as a tree, each followed by its children in the order of their calls.

    A backward operator counts for the module of the forward operator that made it. All times
    but `device_self_ns` include the children. `share` is of all device time, or of the host's
    time in modules if there is no device. `depth` keeps that many levels, or all for 0.
    """
    tree = call_tree(trace, module_frames(trace.events, trace.terms))
    credit = _credit_of(tree)
    paths = list(_depth_first(credit.paths))
    row_of = {path: row for row, path in enumerate(paths)}
    parent = np.array([row_of.get(path[:-1], NO_LINK) for path in paths], np.int64)
    rows = np.array([row_of.get(path, NO_LINK) for path in credit.paths], np.int64)
    row = follow(rows, credit.path)

    selected = scope.holds(tree.nodes)
    work_ns = ints(tree.work, "duration_ns") * scope.holds(tree.work)
    own_ns = {
        "device": sum_by(tree.node_of_work, work_ns, len(row)),
        "host": tree.host_self_ns * (selected & ~tree.in_compiler),
    }

    def total(values: Ints) -> Ints:
        return subtree_sums(parent, sum_by(row, values, len(paths)))

    table = pd.DataFrame(
        {
            "name": pd.Series([path[-1] for path in paths], dtype=TEXT),
            "path": pd.Series(list(map("/".join, paths)), dtype=TEXT),
            "depth": np.array([len(path) - 1 for path in paths], np.int64),
            "calls": pd.array(sum_by(row, credit.calls * selected, len(paths)), "Int64"),
            "device_self_ns": sum_by(row, own_ns["device"], len(paths)),
        }
    )
    for side, time_ns in own_ns.items():
        table[f"{side}_total_ns"] = total(time_ns)
        for number, name in enumerate(PASSES):
            table[f"{side}_{name}_ns"] = total(time_ns * (credit.which_pass == number))
    side, whole_ns = ("device", work_ns) if trace.devices else ("host", own_ns["host"][row >= 0])
    table["share"] = table[f"{side}_total_ns"] / max(whole_ns.sum(), 1)
    has_time = table[f"{side}_total_ns"] > 0
    if credit.calls.any():
        table = table[has_time | (total(selected.astype(np.int8)) > 0)]
    else:  # a name scope is not called, and most hold only bookkeeping
        table = table[has_time].assign(calls=None).astype({"calls": "Int64"})
    table = table[table["depth"] < depth] if depth else table
    table = _by_class(table, paths) if by == "class" else table
    return finished(with_device_times(table, list(table.filter(like="device_").columns), trace))


def modules_of_work(tree: CallTree) -> "pd.Series":
    """Return the path of the module that each row of `tree.work` counts for, or null."""
    return modules_of_nodes(tree, tree.node_of_work)


def modules_of_nodes(tree: CallTree, nodes: Ints) -> "pd.Series":
    """Return the path of the module that each of these nodes counts for, or null."""
    credit = _credit_of(tree)
    return texts_at(follow(credit.path, nodes), ("/".join(one) or None for one in credit.paths))


def _by_class(table: pd.DataFrame, paths: list[_Path]) -> pd.DataFrame:
    """Sum the rows of each class. An instance inside another of its class adds no total time."""
    classes = [[_INSTANCE.sub("", name) for name in paths[row]] for row in table.index]
    is_outermost = np.array([own[-1] not in own[:-1] for own in classes], bool)
    totals = table.columns.drop(["name", "path", "depth", "calls", "device_self_ns"])
    table = table.assign(**{column: table[column] * is_outermost for column in totals})
    groups = table.groupby(pd.Series([own[-1] for own in classes], table.index, TEXT), sort=False)
    sums = groups[["calls", "device_self_ns", *totals]].sum(min_count=1)
    sums.insert(0, "instances", groups["name" if table["calls"].any() else "path"].nunique())
    sums = sums.sort_values("share", ascending=False, kind="stable")
    return sums.rename_axis("name").reset_index()


def _check(scope: Scope, by: str, depth: int) -> None:
    if not isinstance(depth, Integral) or depth < 0:
        raise StepscopeError(f"--depth takes a number of levels, or 0 for all, not {depth!r}.")


def _depth_first(paths: list[_Path]) -> Iterator[_Path]:
    """Yield the paths and all their prefixes, each parent before its children."""
    root: _Tree = {}
    for path in paths:
        node = root
        for name in path:
            node = node.setdefault(name, {})
    waiting: list[tuple[_Path, _Tree]] = [((), root)]
    while waiting:
        path, children = waiting.pop()
        waiting += [((*path, name), below) for name, below in reversed(children.items())]
        if path:
            yield path


def _credit_of(tree: CallTree) -> _Credit:
    """Return the module and pass that each node counts for. All frames must be modules' frames."""
    if present(tree.nodes, "framework_op").any():
        return _by_name_scopes(tree)
    is_module = has_role(tree.nodes, Role.PYTHON_FRAME)
    if not is_module.any():
        zeros = np.zeros(len(is_module), np.int8)
        return _Credit([], np.full(len(zeros), NO_LINK, np.int32), zeros, zeros)
    is_backward = backward_operators(tree)
    wanted = has_role(tree.nodes, *OPERATOR_ROLES) & is_backward.any()
    sequences = Sequences.of(tree, wanted)
    in_backward = tree.innermost(is_backward) != NO_LINK
    again = recomputing(tree, is_backward, sequences) | (is_module & in_backward)
    own_pass = np.select([is_backward, again], [1, 2], 0)
    which_pass = follow(own_pass, tree.innermost(own_pass > 0)).clip(min=0)

    forward = forward_operators(tree, is_backward, sequences)
    found: list[_Path] = []
    path = np.full(len(forward), NO_LINK)
    module = tree.innermost(is_module)
    _add_paths(tree, is_module & ~in_backward, np.full(len(path), NO_LINK), found, path)
    needed_by = follow(path, follow(module, follow(forward, tree.outermost(is_backward))))
    _add_paths(tree, is_module & in_backward, needed_by, found, path, reruns=True)
    path[is_backward] = follow(follow(path, module), forward[is_backward])
    path = follow(path, tree.innermost(is_module | is_backward))
    return _Credit(found, path, which_pass, ints(tree.nodes, "weight") * (is_module & ~in_backward))


def _add_paths(
    tree: CallTree,
    wanted: Mask,
    near: Ints,
    found: list[_Path],
    path: Ints,
    *,
    reruns: bool = False,
) -> None:
    """Append the `wanted` modules' paths to `found` in call order, and set their `path`.

    A module that is rerun in the backward pass has no parent modules around it. Of the paths that
    it had in the forward pass, it takes the one closest to the path `near`.
    """
    if not len(nodes := np.flatnonzero(wanted)):
        return
    nodes = nodes[np.lexsort((depths(tree.parent)[nodes], ints(tree.nodes, "start_ns")[nodes]))]
    position = np.full(len(wanted), NO_LINK)
    position[nodes] = np.arange(len(nodes))
    parent = follow(position, follow(tree.innermost(wanted), tree.parent[nodes]))
    kind = codes(tree.nodes, "name")[nodes].astype(np.int64) * (len(found) + 1) + near[nodes] + 1
    number, examples = paths(parent, kind)
    path[nodes] = len(found) + np.argsort(np.argsort(examples))[number]
    homes: dict[str, list[_Path]] = {}
    for one in found if reruns else ():
        homes.setdefault(one[-1], []).append(one)
    examples = np.sort(examples)
    for example, frame in zip(examples, tree.names(nodes[examples]), strict=True):
        name = tree.terms.without(Term.MODULE_FRAME, frame)
        if parent[example] != NO_LINK:
            found.append((*found[path[nodes[parent[example]]]], name))
        else:
            target = () if near[nodes[example]] == NO_LINK else found[near[nodes[example]]]
            found.append(max(homes.get(name, [(name,)]), key=partial(_shared_length, target)))


def _shared_length(first: _Path, second: _Path) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


def _by_name_scopes(tree: CallTree) -> _Credit:
    nodes = tree.nodes
    op = follow(codes(nodes, "framework_op"), tree.innermost(present(nodes, "framework_op")))
    in_order = op[np.argsort(ints(nodes, "start_ns"), kind="stable")]
    used, first = np.unique(in_order[in_order != NO_LINK], return_index=True)
    used = used[np.argsort(first)]
    position = np.full(len(nodes["framework_op"].cat.categories), NO_LINK)
    position[used] = np.arange(len(used))
    names = nodes["framework_op"].cat.categories[used]
    phases = (tree.terms.meaning(Term.OP_PHASE, name) for name in names)
    passes = [PASSES.index(phase) if phase in PASSES else 0 for phase in phases]
    path = follow(position, op)
    which_pass = follow(np.array(passes, np.int64), path).clip(min=0)
    found = [modules_of(name, tree.terms) for name in names]
    return _Credit(found, path, which_pass, np.zeros(len(nodes), np.int64))


def _caveats(table: pd.DataFrame) -> Iterator[Diagnostic]:
    yield Diagnostic(
        "no_modules",
        table.empty,
        "The trace shows no modules. They come from Python stacks, which end at a compiled "
        "function or a replayed graph, or from the name scopes of TensorFlow and JAX.",
    )


MODULES = Analysis(
    "modules",
    "Time by module as a tree, with the backward pass.",
    modules,
    options=(
        Option(
            "by", "A row for each instance, or class.", "instance", choices=("instance", "class")
        ),
        Option("depth", "Keep only the top N levels of the tree. 0 keeps all.", 0, metavar="N"),
    ),
    check=_check,
    needs=("no_stacks",),
    caveats=_caveats,
    reads="events",
)
