"""The DataFrames that `load` takes: in our own columns, or in those of Chrome's JSON."""

from collections.abc import Sequence

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stepscope.errors import TraceError
from stepscope.model.args import as_json, records_of
from stepscope.model.columns import CLASSIFICATION, LINKS
from stepscope.model.raw import RawTrace
from stepscope.model.vocabulary import Role
from stepscope.plugins.declarations import EventField
from stepscope.readers.table import TIMES, read_table

FRAME_NAME = "<DataFrame>"

_NEEDED = ["name", "category", *TIMES]
_CHROME_KEYS = {"ph", "cat", "name", "pid", "tid", "ts", "dur", "id", "bp", "s"}
# What `Trace.events` has beyond the recording.
_WORKED_OUT = [*CLASSIFICATION, *LINKS, "step", "level", "record", "line", "device"]


def is_chrome_frame(frame: pd.DataFrame) -> bool:
    return {"ts", "dur"} <= set(frame) and not set(TIMES) <= set(frame)


def as_chrome_json(frame: pd.DataFrame) -> bytes:
    """Columns that are no keys of an event join its `args`."""
    _check_columns(frame, ["name", "cat", "pid", "tid"])
    events = []
    for row in records_of(frame):
        own = {key: row.pop(key) for key in _CHROME_KEYS & row.keys()}
        args = row.pop("args", {})
        events.append({"ph": "X", **own, "args": (args | row) if isinstance(args, dict) else args})
    return as_json({"traceEvents": events})


def read_frame(frame: pd.DataFrame, fields: Sequence[EventField]) -> RawTrace:
    _check_columns(frame, _NEEDED)
    is_ours = {"role", "record", "line"} <= set(frame)
    if is_ours:
        frame = frame[frame["role"] != Role.DERIVED]
    if frame.empty:
        raise TraceError(f"{FRAME_NAME}: it has no events.")
    table = frame.assign(
        **_times(frame),
        process=_first(frame, ["device", "process", "pid"], "host"),
        thread=_first(frame, ["line", "thread", "tid", "stream"], 0),
    )
    if not is_ours:
        return read_table(table, fields)
    raw = read_table(table.drop(columns=_WORKED_OUT, errors="ignore"), fields)
    # The columns by which TensorFlow's and JAX's events are grouped and named.
    more = frame.columns.difference([*raw.events, *_WORKED_OUT])
    return attrs.evolve(raw, events=raw.events.join(frame[more].reset_index(drop=True)))


def _check_columns(frame: pd.DataFrame, needed: list[str]) -> None:
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise TraceError(f"{FRAME_NAME}: it has two columns named {repeated!r}.")
    if missing := [column for column in needed if column not in frame]:
        raise TraceError(
            f"{FRAME_NAME}: it has no column {', '.join(missing)}. Give {', '.join(_NEEDED)}, or "
            "the columns of Chrome's JSON: name, cat, pid, tid, ts and dur."
        )


def _times(frame: pd.DataFrame) -> dict[str, "pd.Series[int]"]:
    for edge in TIMES:
        if frame[edge].dtype.kind not in "iuf":
            raise TraceError(
                f"{FRAME_NAME}: {edge} must hold nanoseconds as numbers, not {frame[edge].dtype}."
            )
    start, end = (frame[edge] for edge in TIMES)
    valid = ((start <= end) & (start.abs() < 2**62) & (end.abs() < 2**62)).fillna(False)
    if not valid.all():
        raise TraceError(
            f"{FRAME_NAME}: row {valid.idxmin()} lacks a time, or ends before it starts."
        )
    return {edge: frame[edge].round().astype("int64") for edge in TIMES}


def _first(frame: pd.DataFrame, columns: list[str], default: int | str) -> NDArray[np.object_]:
    """Return in each row the first of these columns that has a value."""
    found = np.full(len(frame), default, object)
    for column in reversed([column for column in columns if column in frame]):
        found = np.where(frame[column].notna(), frame[column].to_numpy(object), found)
    return found
