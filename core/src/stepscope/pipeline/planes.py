"""Puts each event on the host or a device. The role decides, since their ids can collide."""

from collections import defaultdict

import attrs
import numpy as np
import pandas as pd

from stepscope.model.columns import has_role, ints, nullable
from stepscope.model.links import PROCESS
from stepscope.model.planes import Line, Plane
from stepscope.model.raw import RawTrace
from stepscope.model.vocabulary import CALL_ROLES, DEVICE_ROLES, WORK_ROLES
from stepscope.timeline.spans import NO_LINK, Ints


def place(events: pd.DataFrame, raw: RawTrace) -> tuple[pd.DataFrame, tuple[Plane, ...]]:
    """Add the `device` column, and give each plane lines of its own. Only work makes a device."""
    lines, raw_line = raw.lines, ints(events, "line")
    working = np.unique(raw_line[has_role(events, *WORK_ROLES)])
    device_of = _number_devices({lines[line].process for line in working})
    line_device = np.array([device_of.get(line.process, NO_LINK) for line in lines], np.int32)
    device = np.where(has_role(events, *DEVICE_ROLES), line_device[raw_line], np.int32(NO_LINK))

    key_of_event = raw_line * 2 + (device != NO_LINK)
    is_used = np.bincount(key_of_event) > 0
    line_id, keys = (np.cumsum(is_used, dtype=np.int32) - 1)[key_of_event], np.flatnonzero(is_used)
    found: defaultdict[int | str | None, list[Line]] = defaultdict(list)
    for number, key in enumerate(keys.tolist()):
        line, on_device = lines[key // 2], key % 2
        name = line.name or f"{'stream' if on_device else 'thread'} {line.thread}"
        found[line.process if on_device else None].append(Line(number, name, thread=line.thread))
    planes = []
    for process in (None, *sorted(device_of, key=device_of.__getitem__)):
        plane = Plane(None if process is None else device_of[process], tuple(found[process]))
        planes.append(attrs.evolve(plane, name=raw.plane_names.get(process, plane.name)))
    placed = events.assign(line=line_id, device=nullable(device, device == NO_LINK))
    return _with_processes(placed, raw, raw_line), tuple(planes)


def _with_processes(events: pd.DataFrame, raw: RawTrace, raw_line: Ints) -> pd.DataFrame:
    """The host's plane does not tell processes apart, but their ids mean nothing to each other."""
    is_call = has_role(events, *CALL_ROLES)
    numbers, _ = pd.factorize(pd.Index([line.process for line in raw.lines], dtype=object))
    if len(pd.unique(numbers[raw_line[is_call]])) < 2:
        return events
    return events.assign(**{PROCESS: nullable(numbers[raw_line], ~is_call)})


def _number_devices(processes: set[int | str]) -> dict[int | str, int]:
    """Keep the numbers that the file gives, and number any other device after them."""
    numbers: dict[int | str, int] = {
        process: process
        for process in processes
        if isinstance(process, int) and 0 <= process <= 2**31 - len(processes)
    }
    for process in sorted(processes - numbers.keys(), key=str):
        numbers[process] = max(numbers.values(), default=-1) + 1
    return numbers
