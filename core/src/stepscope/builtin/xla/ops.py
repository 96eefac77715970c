"""The timelines of scopes, ops, modules and source lines, a built-in plugin."""

from collections.abc import Callable, Iterable, Iterator

import attrs
import numpy as np
import pandas as pd

from stepscope.hooks.declarations import Timeline
from stepscope.hooks.specs import HOOK_API, hookimpl
from stepscope.model.columns import (
    codes,
    has_role,
    ints,
    mapped,
    matching,
    on_device,
    picked,
    present,
    spans_of,
)
from stepscope.model.names import module_frames, scopes_of
from stepscope.model.terms import Term, Terms
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import ANNOTATION_ROLES, OPERATOR_ROLES, Role
from stepscope.pipeline.timelines import ALL_LEVELS, PathTree, stacked_events
from stepscope.spans.nesting import climb, follow, nearest, nest
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.frozen import frozen

# A frame of Python code, such as train.py(12): step, that is not PyTorch's or a package's.
_OWN_CODE = r"^(?!torch/|<|.*/(site|dist)-packages/).*\(\d+\): "

_RUNS_A_MODULE = r":XLA \w+ module$|::ExecuteThunks$"

STEPSCOPE_NAME = "ops"
STEPSCOPE_API = HOOK_API


@frozen(eq=False)
class _Feed:
    """The input of one timeline: a tree of named nodes, and each kernel's leaf in it or NO_LINK."""

    leaf: Ints
    parents: Ints
    names: "pd.Series"


@hookimpl
def stepscope_derive_timelines(trace: Trace) -> Iterator[Timeline]:
    """Yield timelines that group the kernels. With no device, XLA's host ops count as kernels."""
    events = trace.events
    kernels = np.flatnonzero(has_role(events, Role.KERNEL) if trace.devices else _host_ops(events))
    if not len(kernels):
        return
    kernels = kernels[np.argsort(ints(events, "start_ns")[kernels], kind="stable")]
    if "framework_op" in events:
        feeds = _feeds_from_stats(events, kernels)
    else:
        feeds = _feeds_from_host(events, kernels, trace.terms)
    entries = picked(events, ["start_ns", "end_ns", "step", "device"], kernels)
    entries["run"] = _runs_of(events, kernels)
    for name, feed in feeds.items():
        for device in trace.devices or (None,):
            own = on_device(entries, device) & (feed.leaf != NO_LINK)
            yield Timeline(name, device, _events(entries[own], feed.leaf[own], feed))


def _host_ops(events: pd.DataFrame) -> Mask:
    """Return XLA's ops on the host, without those that contain other ops, as loops do."""
    is_op = present(events, "xla_op") & has_role(events, Role.OPERATOR)
    parent = ints(events, "parent")[is_op]
    is_op[parent[parent != NO_LINK]] = False
    return is_op


def _feeds_from_stats(events: pd.DataFrame, kernels: Ints) -> dict[str, _Feed]:
    """Return the feeds for TensorFlow and JAX, whose kernels record their own scope and op."""

    def feed(column: str, path_of: Callable[[str], Iterable[str]] = lambda name: [name]) -> _Feed:
        tree = PathTree()
        leaves = [tree.leaf(path_of(text)) for text in events[column].cat.categories]
        leaf = np.array([*leaves, NO_LINK])[codes(events, column)[kernels]]
        return _Feed(leaf, tree.parents, tree.names)

    return {
        "Name Scopes": feed("framework_op", scopes_of),
        "Framework Ops": feed("framework_op"),
        "XLA Modules": feed("xla_module"),
        "XLA Ops": feed("xla_op", lambda name: name.split("::")),
        "Source": feed("source"),
    }


def _feeds_from_host(events: pd.DataFrame, kernels: Ints, terms: Terms) -> dict[str, _Feed]:
    """Return the feeds for PyTorch, from the events around each launch. Each call stays apart."""
    launch = ints(events, "launch")[kernels]
    is_frame = has_role(events, Role.PYTHON_FRAME)
    is_scope = has_role(events, *ANNOTATION_ROLES) | module_frames(events, terms)
    operator = climb(ints(events, "parent"), has_role(events, *OPERATOR_ROLES), launch)
    frames = _around(events, launch, is_frame & matching(events, "name", _OWN_CODE))
    scopes = _around(events, launch, is_scope)
    scope_names = mapped(scopes.names, lambda name: terms.without(Term.MODULE_FRAME, name))
    return {
        "Name Scopes": attrs.evolve(scopes, names=scope_names),
        "Framework Ops": _flat(operator, events["name"]),
        "Source": _flat(frames.leaf, frames.names),
    }


def _flat(leaf: Ints, names: "pd.Series") -> _Feed:
    used = np.unique(leaf[leaf != NO_LINK])
    position = np.where(leaf == NO_LINK, NO_LINK, np.searchsorted(used, leaf))
    return _Feed(position, np.full(len(used), NO_LINK), names.iloc[used])


def _around(events: pd.DataFrame, launch: Ints, wanted: Mask) -> _Feed:
    """Return the tree of wanted events around the launches. It nests by time, to include frames."""
    nodes, calls = np.flatnonzero(wanted), np.unique(launch[launch != NO_LINK])
    if not len(nodes) or not len(calls):
        return _flat(np.full(len(launch), NO_LINK), events["name"])
    rows = np.r_[nodes, calls]
    parent = nest(spans_of(events)[rows], ints(events, "line")[rows])
    parent = follow(nearest(parent, np.arange(len(rows)) < len(nodes)), parent)
    position = np.where(launch == NO_LINK, NO_LINK, len(nodes) + np.searchsorted(calls, launch))
    return _Feed(follow(parent, position), parent[: len(nodes)], events["name"].iloc[nodes])


def _runs_of(events: pd.DataFrame, kernels: Ints) -> Ints:
    """Return which run of its XLA module each kernel, in time order, belongs to, or NO_LINK.

    The file's run id decides, else the host event that ran the module. Failing both, a run starts
    whenever the module's first kernel comes again.
    """
    if "xla_module" not in events:
        return np.full(len(kernels), NO_LINK)
    around = nearest(ints(events, "parent"), matching(events, "name", _RUNS_A_MODULE))
    table = pd.DataFrame(
        {column: codes(events, column)[kernels] for column in ("xla_module", "xla_op", "name")}
    ).assign(device=ints(events, "device")[kernels])
    keys = [table["device"], table["xla_module"]]
    kind = table[["xla_op", "name"]]
    again = (kind == kind.groupby(keys).transform("first")).all(axis=1).groupby(keys).cumsum()
    call = follow(around, ints(events, "launch")[kernels])
    run = np.where(call == NO_LINK, -again, call)
    run = np.where(present(events, "xla_run")[kernels], ints(events, "xla_run")[kernels], run)
    number = table.groupby([*keys, pd.Series(run)]).ngroup()
    return np.where(table["xla_module"] < 0, NO_LINK, number)


def _events(entries: pd.DataFrame, leaf: Ints, feed: _Feed) -> pd.DataFrame:
    """Merge consecutive kernels into a timeline's events. A new step or run ends all of them."""
    goes_on = (np.diff(ints(entries, "step")) == 0) & (np.diff(ints(entries, "run")) == 0)
    open_levels = np.where(np.r_[False, goes_on], ALL_LEVELS, 0)
    return stacked_events(entries, leaf, feed.parents, feed.names, open_levels)
