"""The path that each kernel has on each timeline of ops."""

from collections.abc import Callable, Iterable

import attrs
import numpy as np
import pandas as pd

from stepscope.derive.paths import PathTree
from stepscope.model.columns import codes, has_role, ints, mapped, matching, spans_of
from stepscope.model.op_names import scopes_of
from stepscope.model.vocabulary import ANNOTATION_ROLES, OPERATOR_ROLES, Role
from stepscope.timeline.nesting import climb, follow, nearest, nest
from stepscope.timeline.spans import NO_LINK, Ints, Mask

_MODULE = "nn.Module: "
# A frame of Python code, such as train.py(12): step, that is not PyTorch's or a package's.
_OWN_CODE = r"^(?!torch/|<|.*/(site|dist)-packages/).*\(\d+\): "


@attrs.frozen(eq=False)
class Feed:
    """A tree of named nodes, and each kernel's leaf in it or NO_LINK."""

    leaf: Ints
    parents: Ints
    names: "pd.Series"


def feeds_from_stats(events: pd.DataFrame, kernels: Ints) -> dict[str, Feed]:
    """For TensorFlow and JAX, whose kernels carry the names themselves."""

    def feed(column: str, path_of: Callable[[str], Iterable[str]] = lambda name: [name]) -> Feed:
        tree = PathTree()
        leaves = [tree.leaf(path_of(text)) for text in events[column].cat.categories]
        leaf = np.array([*leaves, NO_LINK])[codes(events, column)[kernels]]
        return Feed(leaf, tree.parents, tree.names)

    return {
        "Name Scopes": feed("framework_op", scopes_of),
        "Framework Ops": feed("framework_op"),
        "XLA Modules": feed("xla_module"),
        "XLA Ops": feed("xla_op", lambda name: name.split("::")),
        "Source": feed("source"),
    }


def feeds_from_host(events: pd.DataFrame, kernels: Ints) -> dict[str, Feed]:
    """For PyTorch. A node is an event around the launch, so two calls of one name stay apart."""
    launch = ints(events, "launch")[kernels]
    is_frame = has_role(events, Role.PYTHON_FRAME)
    is_scope = has_role(events, *ANNOTATION_ROLES) | (is_frame & matching(events, "name", _MODULE))
    operator = climb(ints(events, "parent"), has_role(events, *OPERATOR_ROLES), launch)
    frames = _around(events, launch, is_frame & matching(events, "name", _OWN_CODE))
    scopes = _around(events, launch, is_scope)
    scope_names = mapped(scopes.names, lambda name: name.removeprefix(_MODULE))
    return {
        "Name Scopes": attrs.evolve(scopes, names=scope_names),
        "Framework Ops": _flat(operator, events["name"]),
        "Source": _flat(frames.leaf, frames.names),
    }


def _flat(leaf: Ints, names: "pd.Series") -> Feed:
    used = np.unique(leaf[leaf != NO_LINK])
    position = np.where(leaf == NO_LINK, NO_LINK, np.searchsorted(used, leaf))
    return Feed(position, np.full(len(used), NO_LINK), names.iloc[used])


def _around(events: pd.DataFrame, launch: Ints, wanted: Mask) -> Feed:
    """Nest the wanted events and the launches by time, since frames are in a tree of their own."""
    nodes, calls = np.flatnonzero(wanted), np.unique(launch[launch != NO_LINK])
    if not len(nodes) or not len(calls):
        return _flat(np.full(len(launch), NO_LINK), events["name"])
    rows = np.r_[nodes, calls]
    parent = nest(spans_of(events)[rows], ints(events, "line")[rows])
    parent = follow(nearest(parent, np.arange(len(rows)) < len(nodes)), parent)
    position = np.where(launch == NO_LINK, NO_LINK, len(nodes) + np.searchsorted(calls, launch))
    return Feed(follow(parent, position), parent[: len(nodes)], events["name"].iloc[nodes])
