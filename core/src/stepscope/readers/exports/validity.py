"""What the stages take for granted in an export, and a changed file may not keep to."""

from collections.abc import Iterator, Mapping

import msgspec
import numpy as np
import pandas as pd

from stepscope.model.captured import CAPTURED_CALLS, CapturedCall
from stepscope.model.columns import ints
from stepscope.model.planes import next_line_id
from stepscope.model.stored import (
    COMPUTED_COLUMNS,
    EDITED_COLUMNS,
    NATIVE_COLUMNS,
    Manifest,
    RankManifest,
)
from stepscope.readers.limits import LATEST_NS
from stepscope.readers.xplane.meaning import KEPT_STATS
from stepscope.timeline.nesting import follow
from stepscope.timeline.spans import NO_LINK, Ints

_ALWAYS = {"category": "str", "line": "int", "step": "int", "level": "int"}
_IF_EDITED = {
    name: "str" if name in ("role", "family", "precision") else "int" for name in EDITED_COLUMNS
}
# A trace from an XPlane file has all of these, and any other none.
_OF_XPLANE = {"framework_op": "str"} | {
    field.column: field.type.__name__ for field in KEPT_STATS if field.column.startswith("xla_")
}
_KINDS = {
    **{field.column: field.type.__name__ for field in KEPT_STATS},
    **dict.fromkeys(("external_id", "stream", "bytes", "occurrences", "min_ns", "self_ns"), "int"),
    **dict.fromkeys(("input_shapes", "input_types", "grid", "block", CAPTURED_CALLS), "str"),
}
_RESERVED = {*NATIVE_COLUMNS, *COMPUTED_COLUMNS, "rank", "row"}
# Lines that were taken out leave gaps among the ids, and each gap takes memory.
_MOST_UNUSED_LINE_IDS = 2**22


def faults_of_manifest(manifest: Manifest) -> Iterator[str]:
    ranks = manifest.ranks
    if not ranks or len({rank.rank for rank in ranks}) < len(ranks):
        yield "it lists no rank, or one twice"
    planes = [rank.planes for rank in ranks]
    lines = sum(len(plane.lines) for own in planes for plane in own)
    if sum(map(next_line_id, planes)) > lines + _MOST_UNUSED_LINE_IDS:
        yield "a line's id is out of range"
    kinds = manifest.columns
    for rank in ranks:
        times = [manifest.base_time_ns, rank.base_time_ns]
        times += [time for _, _, *span in rank.steps for time in span]
        times += [time for _, _, *span, _ in rank.markers for time in span]
        if max(map(abs, times)) >= LATEST_NS:
            yield "a time is out of range"
        yield from _faults_of_numbers(rank)
        yield from _faults_of_columns(rank, kinds)


def _faults_of_numbers(rank: RankManifest) -> Iterator[str]:
    devices = [plane.device for plane in rank.planes]
    numbers = {
        "a rank": ([rank.rank], range(2**63)),
        "a line's id": ([line.id for plane in rank.planes for line in plane.lines], range(2**31)),
        "a device": ([device for device in devices if device is not None], range(2**31)),
        "a step": ([step for step, *_ in rank.steps], range(-(2**63), 2**63)),
        "a count": ({one.count for one in rank.diagnostics}, range(2**63)),
    }
    for what, (values, allowed) in numbers.items():
        if len(set(values)) < len(values) or not all(value in allowed for value in values):
            yield f"{what} is out of range, or is listed twice"
    edges = [time for _, _, *span in rank.steps for time in span]
    if edges != sorted(edges):
        yield "its steps overlap, or are not in order"
    if any(abs(step) >= 2**63 or end < start for step, _, start, end, _ in rank.markers):
        yield "a step's marker is out of range"


def _faults_of_columns(rank: RankManifest, in_file: Mapping[str, str]) -> Iterator[str]:
    needed = _ALWAYS | (_IF_EDITED if rank.edited else {})
    if _OF_XPLANE.keys() & rank.columns.keys():
        needed |= _OF_XPLANE | {"source": "str"}
    for name in sorted(needed.keys() - rank.columns.keys()):
        yield f"it lacks the column {name!r}"
    for name, kind in rank.columns.items():
        if name in _RESERVED and name not in needed:
            yield f"it cannot store the column {name!r}"
        if kind != (needed.get(name) or _KINDS.get(name) or in_file[name]):
            yield f"the column {name!r} has the wrong type"


def faults_of_events(events: pd.DataFrame, rank: RankManifest) -> Iterator[str]:
    if events["start_ns"].hasnans or events["end_ns"].hasnans:
        yield "an event has no time"
    if not events["step"].dropna().isin([step for step, *_ in rank.steps]).all():
        yield "it has events in a step that its manifest does not list"
    if not events["level"].fillna(0).between(0, 2**15 - 1).all():
        yield "an event's level is out of range"
    if rank.edited and _has_circle(events):
        yield "an event is its own ancestor, or has the row of another"
    for text in events[CAPTURED_CALLS].cat.categories if CAPTURED_CALLS in events else ():
        try:
            msgspec.json.decode(text, type=list[CapturedCall])
        except (ValueError, RecursionError):
            yield f"its column {CAPTURED_CALLS!r} has a value of the wrong form"


def _has_circle(events: pd.DataFrame) -> bool:
    rows = pd.Index(ints(events, "row"))
    if not rows.is_unique or NO_LINK in rows:
        return True
    ancestor: Ints = rows.get_indexer(pd.Index(ints(events, "parent")))
    for _ in range(len(events).bit_length()):
        ancestor = follow(ancestor, ancestor)
    return bool(np.any(ancestor != NO_LINK))
