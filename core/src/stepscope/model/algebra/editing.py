"""Additions to a trace."""

from collections.abc import Iterable

import attrs
import msgspec
import numpy as np
import pandas as pd

from stepscope.errors import StepscopeError
from stepscope.model.algebra.lookup import find_plane
from stepscope.model.columns import ints
from stepscope.model.links import producers_of
from stepscope.model.planes import Plane
from stepscope.model.stored import COMPUTED_COLUMNS, NATIVE_COLUMNS
from stepscope.model.trace import AnyTrace, arg_store
from stepscope.timeline.spans import NO_LINK

_NOT_STATS = (*NATIVE_COLUMNS, *COMPUTED_COLUMNS, "category", "line", "step", "level")


def find_or_add_plane(
    trace: AnyTrace, name: str, device: int | None = None
) -> tuple[AnyTrace, Plane]:
    """Return a trace that has a plane of this name, and that plane. `device` is for a new one."""
    if (plane := find_plane(trace, name)) is not None:
        return trace, plane
    if device in trace.devices:
        raise StepscopeError(f"{trace.source} already has a plane for device {device}.")
    plane = Plane(device, (), name)
    return attrs.evolve(trace, planes=(*trace.planes, plane)), plane


def set_stat(trace: AnyTrace, rows: int | Iterable[int], name: str, value: object) -> AnyTrace:
    """Add or replace an arg of the events in these rows, and its column if it has one.

    `rows` may be a mask. The value is stored as JSON would store it.
    """
    try:
        given = np.atleast_1d(list(rows) if isinstance(rows, Iterable) else rows)
        chosen = np.unique(trace.events.index[given if len(given) else []])
        value = msgspec.json.decode(msgspec.json.encode(value, enc_hook=_plain))
    except (IndexError, TypeError) as error:
        raise StepscopeError(f"cannot set the stat {name!r}: {error}.") from None
    events, args = trace.events, arg_store(trace)
    changed = [old | {name: value} for old in trace.args(chosen)]
    record = events["record"].to_numpy(copy=True)
    record[chosen] = len(args) + np.arange(len(chosen))
    events["record"] = record
    if name in events and name not in _NOT_STATS:
        is_text = isinstance(events[name].dtype, pd.CategoricalDtype)
        if not isinstance(value, str if is_text else int):
            raise StepscopeError(
                f"the stat {name!r} must be {'text' if is_text else 'an integer'}."
            )
        column = events[name].astype("str" if is_text else "Int64").copy()
        column.array[chosen] = value
        events[name] = column.astype("category") if is_text else column
    return attrs.evolve(trace, events=events, args=args.extended(changed), edited=True)


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"JSON has no form for a {type(value).__name__}")


def add_flows(trace: AnyTrace) -> AnyTrace:
    """Add the column `flow`: the row of the work's launch, or of a consumer's producer."""
    events = trace.events
    launch = ints(events, "launch")
    flow = np.where(launch == NO_LINK, producers_of(events), launch).astype(np.int32)
    return attrs.evolve(trace, events=events.assign(flow=flow))
