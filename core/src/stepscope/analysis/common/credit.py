"""Credits each call to a module and to a pass."""

from functools import partial
from itertools import takewhile
from operator import eq

import attrs
import numpy as np

from stepscope.analysis.common import autograd
from stepscope.analysis.common.calls import CallTree
from stepscope.analysis.common.op_paths import modules_of, phase_of
from stepscope.model.columns import codes, has_role, ints, present
from stepscope.model.frames import MODULE_PREFIX
from stepscope.model.vocabulary import OPERATOR_ROLES, Role
from stepscope.timeline.nesting import depths, follow, paths
from stepscope.timeline.spans import NO_LINK, Ints, Mask

PASSES = ("forward", "backward", "recomputation")
Path = tuple[str, ...]


@attrs.frozen(eq=False, repr=False)
class Credit:
    """For each node, a position in `paths` or NO_LINK, one in PASSES, and the calls that it is."""

    paths: list[Path]
    path: Ints
    which_pass: Ints
    calls: Ints


def credit_of(tree: CallTree) -> Credit:
    """The tree's only Python frames are those of modules."""
    if present(tree.nodes, "framework_op").any():
        return _by_name_scopes(tree)
    is_module = has_role(tree.nodes, Role.PYTHON_FRAME)
    is_backward = autograd.backward_operators(tree)
    wanted = has_role(tree.nodes, *OPERATOR_ROLES) & (is_module.any() and is_backward.any())
    sequences = autograd.Sequences.of(tree, wanted)
    in_backward = tree.innermost(is_backward) != NO_LINK
    again = autograd.recomputing(tree, is_backward, sequences) | (is_module & in_backward)
    own_pass = np.select([is_backward, again], [1, 2], 0)
    which_pass = follow(own_pass, tree.innermost(own_pass > 0)).clip(min=0)

    forward = autograd.forward_operators(tree, is_backward, sequences)
    found: list[Path] = []
    path = np.full(len(forward), NO_LINK)
    module = tree.innermost(is_module)
    _add_paths(tree, is_module & ~in_backward, np.full(len(path), NO_LINK), found, path)
    needed_by = follow(path, follow(module, follow(forward, tree.outermost(is_backward))))
    _add_paths(tree, is_module & in_backward, needed_by, found, path, reruns=True)
    path[is_backward] = follow(follow(path, module), forward[is_backward])
    path = follow(path, tree.innermost(is_module | is_backward))
    return Credit(found, path, which_pass, ints(tree.nodes, "weight") * (is_module & ~in_backward))


def _add_paths(
    tree: CallTree, wanted: Mask, near: Ints, found: list[Path], path: Ints, *, reruns: bool = False
) -> None:
    """Append the paths of these modules to `found`, in the order of their calls, and fill `path`.

    A rerun has no callers around it. Of the places of its first runs, it takes the one closest
    to the path `near`.
    """
    nodes = np.flatnonzero(wanted)
    nodes = nodes[np.lexsort((depths(tree.parent)[nodes], ints(tree.nodes, "start_ns")[nodes]))]
    position = np.full(len(wanted), NO_LINK)
    position[nodes] = np.arange(len(nodes))
    parent = follow(position, follow(tree.innermost(wanted), tree.parent[nodes]))
    kind = codes(tree.nodes, "name")[nodes].astype(np.int64) * (len(found) + 1) + near[nodes] + 1
    number, examples = paths(parent, kind)
    path[nodes] = len(found) + np.argsort(np.argsort(examples))[number]
    homes: dict[str, list[Path]] = {}
    for one in found if reruns else ():
        homes.setdefault(one[-1], []).append(one)
    examples = np.sort(examples)
    for example, frame in zip(examples, tree.names(nodes[examples]), strict=True):
        name = frame.removeprefix(MODULE_PREFIX)
        if parent[example] != NO_LINK:
            found.append((*found[path[nodes[parent[example]]]], name))
        else:
            target = () if near[nodes[example]] == NO_LINK else found[near[nodes[example]]]
            found.append(max(homes.get(name, [(name,)]), key=partial(_shared_length, target)))


def _shared_length(first: Path, second: Path) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


def _by_name_scopes(tree: CallTree) -> Credit:
    nodes = tree.nodes
    op = follow(codes(nodes, "framework_op"), tree.innermost(present(nodes, "framework_op")))
    in_order = op[np.argsort(ints(nodes, "start_ns"), kind="stable")]
    used, first = np.unique(in_order[in_order != NO_LINK], return_index=True)
    used = used[np.argsort(first)]
    position = np.full(len(nodes["framework_op"].cat.categories), NO_LINK)
    position[used] = np.arange(len(used))
    names = nodes["framework_op"].cat.categories[used]
    passes = [PASSES.index(phase) if phase in PASSES else 0 for phase in map(phase_of, names)]
    path = follow(position, op)
    which_pass = follow(np.array(passes, np.int64), path).clip(min=0)
    return Credit(list(map(modules_of, names)), path, which_pass, np.zeros(len(nodes), np.int64))
