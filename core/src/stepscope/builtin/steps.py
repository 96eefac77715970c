"""The `Steps` timeline, a built-in plugin."""

from collections.abc import Iterator

import numpy as np

from stepscope.analysis.groups import positions_in
from stepscope.hooks.declarations import Timeline
from stepscope.hooks.specs import HOOK_API, hookimpl
from stepscope.model.columns import ints, on_device
from stepscope.model.step_details import device_markers
from stepscope.model.trace import Trace
from stepscope.pipeline.timelines import STEPS_PLUGIN
from stepscope.support.pandas_versions import array_of, table_of

STEPSCOPE_NAME = STEPS_PLUGIN
STEPSCOPE_API = HOOK_API


@hookimpl
def stepscope_derive_timelines(trace: Trace) -> Iterator[Timeline]:
    """Yield each device's step markers as a timeline, or the host's windows if there is none."""
    if not trace.devices:
        yield Timeline("Steps", None, trace.steps)
        return
    markers, steps = device_markers(trace.shared_events), trace.shared_steps
    position = positions_in(ints(steps, "step"), ints(markers, "step"))
    for device in trace.devices:
        own = np.flatnonzero(on_device(markers, device) & (position >= 0))
        columns = {one: array_of(markers, one).take(own) for one in ("step", "start_ns", "end_ns")}
        names = array_of(steps, "name").take(position[own])
        yield Timeline("Steps", device, table_of(columns | {"name": names}))
