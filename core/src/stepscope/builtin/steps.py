"""The `Steps` timeline, a built-in plugin."""

from collections.abc import Iterator

import pandas as pd

from stepscope.hooks.declarations import Timeline
from stepscope.hooks.specs import HOOK_API, hookimpl
from stepscope.model.columns import ints, on_device, picked
from stepscope.model.step_details import device_markers
from stepscope.model.trace import Trace
from stepscope.pipeline.timelines import STEPS_PLUGIN

STEPSCOPE_NAME = STEPS_PLUGIN
STEPSCOPE_API = HOOK_API


@hookimpl
def stepscope_derive_timelines(trace: Trace) -> Iterator[Timeline]:
    """Yield each device's step markers as a timeline, or the host's windows if there is none."""
    if not trace.devices:
        yield Timeline("Steps", None, trace.steps)
        return
    markers, steps = device_markers(trace.events), trace.steps
    position = pd.Index(ints(steps, "step")).get_indexer(pd.Index(ints(markers, "step")))
    markers["name"] = steps["name"].array.take(position, allow_fill=True)
    for device in trace.devices:
        own = on_device(markers, device) & (position >= 0)
        yield Timeline(
            "Steps", device, picked(markers, ["step", "start_ns", "end_ns", "name"], own)
        )
