"""What counts in a mean: the complete steps, on the devices that take part in them."""

from collections.abc import Collection, Iterable

import pandas as pd

from stepscope.model.columns import has_role, on_device, spans_of
from stepscope.model.diagnostics import Diagnostic, has_code
from stepscope.model.vocabulary import WORK_ROLES
from stepscope.spans.sets import Mask

CUT_OFF_STEPS = "cut_off_steps"
OF_INCOMPLETE_STEPS = ("incomplete_step", CUT_OFF_STEPS)
# In the message of `truncated`, this says that only what follows the events is lost.
ALL_EVENTS_READ = "All events were read."
_LEAST_SHARE_OF_THE_BUSIEST = 0.01


def idle_devices(events: pd.DataFrame, devices: Iterable[int]) -> list[int]:
    """Return the devices that are busy for under 1% of the time of the busiest one."""
    if len(devices := list(devices)) < 2:
        return []
    work = events.loc[has_role(events, *WORK_ROLES), ["device", "start_ns", "end_ns"]]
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
    """Whether the file may have lost steps, in part or whole, that the job's other ranks have."""
    return has_code(diagnostics, CUT_OFF_STEPS)


def kept_by_every_rank(steps: pd.DataFrame, lost_ranks: Collection[int]) -> Mask:
    """Return which rows, each a `rank` and `step`, are of a step that is `complete` in the job.

    A step that one rank has lost would count the other ranks alone. A rank with no complete step
    is as good as missing, and takes no step from the others.
    """
    kept: Mask = steps["complete"].to_numpy(bool, copy=True)
    for _, own in steps[kept & steps["rank"].isin(lost_ranks)].groupby("rank")["step"]:
        kept &= steps["step"].isin(own).to_numpy(bool)
    return kept
