"""The timelines of scopes, ops, modules and source lines, a built-in plugin."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stepscope.derive.feeds import Feed, feeds_from_host, feeds_from_stats
from stepscope.derive.paths import ALL_LEVELS, stacked_events
from stepscope.derive.runs import runs_of
from stepscope.model.columns import has_role, ints, on_device, present
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import Role
from stepscope.plugins.declarations import Timeline
from stepscope.plugins.hookspecs import HOOK_API, hookimpl
from stepscope.timeline.spans import NO_LINK, Ints, Mask

STEPSCOPE_NAME = "ops"
STEPSCOPE_API = HOOK_API


@hookimpl
def stepscope_derive_timelines(trace: Trace) -> Iterator[Timeline]:
    """Only kernels feed them. With no device, XLA's ops on the host stand in for kernels."""
    events = trace.events
    kernels = np.flatnonzero(has_role(events, Role.KERNEL) if trace.devices else _host_ops(events))
    if not len(kernels):
        return
    kernels = kernels[np.argsort(ints(events, "start_ns")[kernels], kind="stable")]
    feeds_of = feeds_from_stats if "framework_op" in events else feeds_from_host
    entries = events[["start_ns", "end_ns", "step", "device"]].iloc[kernels]
    entries["run"] = runs_of(events, kernels)
    for name, feed in feeds_of(events, kernels).items():
        for device in trace.devices or (None,):
            own = on_device(entries, device) & (feed.leaf != NO_LINK)
            yield Timeline(name, device, _events(entries[own], feed.leaf[own], feed))


def _host_ops(events: pd.DataFrame) -> Mask:
    """Leave out those that hold others, as loops do."""
    is_op = present(events, "xla_op") & has_role(events, Role.OPERATOR)
    parent = ints(events, "parent")[is_op]
    is_op[parent[parent != NO_LINK]] = False
    return is_op


def _events(entries: pd.DataFrame, leaf: Ints, feed: Feed) -> pd.DataFrame:
    """A new step or a new run of a module closes every level."""
    goes_on = (np.diff(ints(entries, "step")) == 0) & (np.diff(ints(entries, "run")) == 0)
    open_levels = np.where(np.r_[False, goes_on], ALL_LEVELS, 0)
    return stacked_events(entries, leaf, feed.parents, feed.names, open_levels)
