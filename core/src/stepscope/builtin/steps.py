"""The `Steps` timeline, a built-in plugin."""

from collections.abc import Iterator

from stepscope.hooks.declarations import Timeline
from stepscope.hooks.specs import HOOK_API, hookimpl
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
    markers = device_markers(trace.events).merge(trace.steps[["step", "name"]], on="step")
    for device in trace.devices:
        yield Timeline("Steps", device, markers[markers["device"] == device].drop(columns="device"))
