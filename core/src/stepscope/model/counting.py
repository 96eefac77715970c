"""What counts in a mean: the complete steps, on the devices that take part in them."""

from collections.abc import Collection, Iterable

import pandas as pd

from stepscope.model.columns import has_role, on_device, picked, spans_of
from stepscope.model.diagnostics import Diagnostic, has_code
from stepscope.model.vocabulary import WORK_ROLES
from stepscope.spans.sets import Mask

_CUT_OFF_STEPS = "cut_off_steps"
OF_INCOMPLETE_STEPS = ("incomplete_step", _CUT_OFF_STEPS)
# A `truncated` message has this sentence if the file was cut after its last event.
ALL_EVENTS_READ = "All events were read."
_LEAST_SHARE_OF_THE_BUSIEST = 0.01


def idle_devices(events: pd.DataFrame, devices: Iterable[int]) -> list[int]:
    """Return the devices that are busy for under 1% of the time of the busiest one."""
    if len(devices := list(devices)) < 2:
        return []
    work = picked(events, ["device", "start_ns", "end_ns"], has_role(events, *WORK_ROLES))
    busy_ns = {device: spans_of(work)[on_device(work, device)].covered() for device in devices}
    least_ns = _LEAST_SHARE_OF_THE_BUSIEST * max(busy_ns.values())
    return [device for device in devices if busy_ns[device] < least_ns]


def idle_device_note(events: pd.DataFrame, devices: Iterable[int]) -> Diagnostic:
    idle = idle_devices(events, devices)
    return Diagnostic(
        "idle_device",
        len(idle),
        f"Almost nothing ran on device {', '.join(map(str, idle))}: under 1% of the time of the "
        "busiest one. Such a device keeps its rows, and counts in no mean.",
        warning=False,
    )


def has_lost_steps(diagnostics: Iterable[Diagnostic]) -> bool:
    """Whether the file may have lost steps, or parts of steps, that other ranks have."""
    return has_code(diagnostics, _CUT_OFF_STEPS)


def kept_by_every_rank(steps: pd.DataFrame, lost_ranks: Collection[int]) -> Mask:
    """Return which rows of `steps` are `complete`, and complete too on each of `lost_ranks`.

    The mean of a step that one rank has lost would cover only the other ranks. A rank with no
    complete step counts as missing, and so excludes no step.
    """
    kept: Mask = steps["complete"].to_numpy(bool, copy=True)
    if not len(lost_ranks):
        return kept
    for _, own in steps[kept & steps["rank"].isin(lost_ranks)].groupby("rank")["step"]:
        kept &= steps["step"].isin(own).to_numpy(bool)
    return kept
