"""What all export formats share: writing the manifest, validating it, and rebuilding traces."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import msgspec
import numpy as np
import pandas as pd

from stepscope.formats.export import LOST_KEY, ArgsOfOtherRanks
from stepscope.formats.kineto import advice_for
from stepscope.formats.limits import LATEST_NS
from stepscope.formats.values import SparseColumn
from stepscope.formats.xplane.meaning import KEPT_STATS
from stepscope.hooks.declarations import EventField, Source
from stepscope.model.args import ArgBlock, Args, ArgStore, as_plain
from stepscope.model.captured_calls import CAPTURED_CALLS, CapturedCall
from stepscope.model.collective_columns import COLLECTIVE_COLUMNS
from stepscope.model.columns import ints
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.planes import next_line_id
from stepscope.model.raw import RawLine, RawTrace
from stepscope.model.stored import (
    COMPUTED_COLUMNS,
    EDITED_COLUMNS,
    FORMAT_VERSION,
    NATIVE_COLUMNS,
    STEP_COLUMNS,
    Manifest,
    RankManifest,
    StoredTrace,
)
from stepscope.model.trace import Trace, complete
from stepscope.spans.nesting import follow
from stepscope.spans.sets import NO_LINK, Ints
from stepscope.support.errors import TraceError
from stepscope.support.frozen import frozen

_BATCH = 50_000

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
    **{column: kind.__name__ for column, kind in COLLECTIVE_COLUMNS.items()},
    **dict.fromkeys(("external_id", "stream", "bytes", "occurrences", "min_ns", "self_ns"), "int"),
    **dict.fromkeys(("input_shapes", "input_types", "grid", "block", CAPTURED_CALLS), "str"),
}
_RESERVED = {*NATIVE_COLUMNS, *COMPUTED_COLUMNS, "rank", "row"}
# Removed lines leave gaps among the ids. Each unused id takes memory, hence the limit.
_MOST_UNUSED_LINE_IDS = 2**22

KINDS: dict[str, type[int] | type[str]] = {"int": int, "str": str}
_UNUSED = RawLine("", 0)


@frozen(eq=False)
class Contents:
    """A file as read. `events` has `rank`, the native columns and the manifest's columns."""

    manifest: Manifest
    events: pd.DataFrame
    args: ArgStore
    diagnostics: tuple[Diagnostic, ...] = ()


def manifest_of(traces: Sequence[Trace]) -> Manifest:
    base_time_ns = min(trace.base_time_ns for trace in traces)
    return Manifest(FORMAT_VERSION, base_time_ns, tuple(map(_rank_manifest, traces)))


def _rank_manifest(trace: Trace) -> RankManifest:
    return RankManifest(
        trace.rank,
        trace.vendor,
        trace.base_time_ns,
        dict(trace.metadata),
        {device: dict(found) for device, found in trace.device_properties.items()},
        trace.planes,
        trace.diagnostics,
        stored_columns(trace),
        trace.steps[list(STEP_COLUMNS)].to_numpy().tolist(),
        trace.host_markers[[*STEP_COLUMNS, "kind"]].to_numpy().tolist(),
        trace.edited,
        incomplete_steps=trace.steps.loc[~complete(trace), "step"].tolist(),
    )


def as_json(manifest: Manifest) -> bytes:
    # Metadata may hold NaN or half a surrogate pair, for which strict readers refuse a file.
    plain = msgspec.to_builtins(manifest, enc_hook=as_plain)
    text = json.dumps(plain, ensure_ascii=False).encode(errors="replace")
    return json.dumps(json.loads(text, parse_constant=str)).encode()


def stored_columns(trace: Trace) -> dict[str, Literal["int", "str"]]:
    events = trace.events
    names = [str(name) for name in events if name not in (*NATIVE_COLUMNS, *COMPUTED_COLUMNS)]
    return {
        name: "int" if name in ("type", "row") or events[name].dtype.kind in "iu" else "str"
        for name in (*names, *(EDITED_COLUMNS if trace.edited else ()))
    }


def batches(trace: Trace, manifest: Manifest) -> Iterator[tuple[pd.DataFrame, list[Args]]]:
    """Yield the events in order, with their args."""
    events, shift_ns = trace.events, trace.base_time_ns - manifest.base_time_ns
    for first in range(0, len(events), _BATCH):
        batch = events.iloc[first : first + _BATCH]
        times = {edge: batch[edge] + shift_ns for edge in ("start_ns", "end_ns")}
        yield batch.assign(**times, row=batch.index), trace.args(batch.index)


class _Versioned(msgspec.Struct):
    version: int


def parse_manifest(source: Source, text: bytes) -> Manifest:
    try:
        if (version := msgspec.json.decode(text, type=_Versioned).version) > FORMAT_VERSION:
            raise TraceError(
                f"{source.path}: this export has format version {version}, and this stepscope "
                f"reads up to {FORMAT_VERSION}. Upgrade stepscope."
            )
        manifest = msgspec.json.decode(text, type=Manifest)
    except (ValueError, RecursionError) as error:
        raise damaged(source, f"its manifest is invalid ({error})") from None
    for fault in _faults_of_manifest(manifest):
        raise damaged(source, f"its manifest is invalid ({fault})")
    return manifest


def damaged(source: Source, cause: str) -> TraceError:
    return TraceError(f"{source.path}: this export cannot be read: {cause}. Export it again.")


def split_ranks(source: Source, contents: Contents, fields: Sequence[EventField]) -> list[RawTrace]:
    ranks = contents.manifest.ranks
    known = [
        (rank.rank, line.id) for rank in ranks for plane in rank.planes for line in plane.lines
    ]
    places = contents.events[["rank", "line"]].drop_duplicates()
    if not pd.MultiIndex.from_frame(places).isin(known).all():
        raise damaged(source, "it has events on a rank or line that its manifest does not list")
    rows_of = contents.events.groupby("rank").indices
    firsts = np.cumsum([0, *(block.records for block in contents.args.blocks)])
    traces: list[RawTrace] = []
    for rank in ranks:
        events = contents.events.take(np.asarray(rows_of.get(rank.rank, []), np.intp))
        args = _args_for(ints(events, "record"), contents.args, firsts)
        own = Contents(contents.manifest, events, args, contents.diagnostics)
        traces.append(_trace(source, own, rank, fields))
    return traces


def _args_for(records: Ints, args: ArgStore, firsts: Ints) -> ArgStore:
    """Keep only the blocks with these records, or each rank would cache the whole job's args."""
    blocks: list[ArgBlock] = []
    done = 0
    for number in np.unique(firsts.searchsorted(records, side="right") - 1).tolist():
        if firsts[number] > done:
            blocks.append(ArgsOfOtherRanks(int(firsts[number] - done)))
        blocks.append(args.blocks[number])
        done = firsts[number + 1]
    if firsts[-1] > done:
        blocks.append(ArgsOfOtherRanks(int(firsts[-1] - done)))
    return ArgStore(tuple(blocks))


def _trace(
    source: Source, contents: Contents, rank: RankManifest, fields: Sequence[EventField]
) -> StoredTrace:
    events = contents.events[[*NATIVE_COLUMNS, *rank.columns]]
    events = (events.sort_values("row", kind="stable") if rank.edited else events).reset_index(
        drop=True
    )
    for edge in ("start_ns", "end_ns"):
        events[edge] += contents.manifest.base_time_ns - rank.base_time_ns
    for name, kind in {"name": "str", **rank.columns}.items():
        if kind == "str":
            events[name] = events[name].astype("category").cat.remove_unused_categories()
    for fault in _faults_of_events(events, rank):
        raise damaged(source, fault)
    new_fields = [field for field in fields if field.column not in rank.columns]
    lines = {
        line.id: RawLine(plane.name if plane.device is None else plane.device, line.thread or 0)
        for plane in rank.planes
        for line in plane.lines
    }
    return StoredTrace(
        events.assign(**_promoted(events, contents.args, new_fields)),
        tuple(lines.get(number, _UNUSED) for number in range(max(lines, default=-1) + 1)),
        metadata={key: value for key, value in rank.metadata.items() if key != LOST_KEY},
        device_properties=rank.device_properties,
        base_time_ns=rank.base_time_ns,
        rank=rank.rank,
        args=contents.args,
        diagnostics=contents.diagnostics,
        plane_names={plane.device: plane.name for plane in rank.planes},
        advice=advice_for(rank.metadata),
        manifest=rank,
    )


def _promoted(
    events: pd.DataFrame, args: ArgStore, fields: Sequence[EventField]
) -> dict[str, "pd.Series"]:
    """Build from the args the columns of plugins that were absent when the file was written."""
    columns = {field.column: SparseColumn(field.type) for field in fields}
    records = ints(events, "record")
    for first in range(0, len(records) if fields else 0, _BATCH):
        for row, found in enumerate(args.get(records[first : first + _BATCH]), first):
            for field in reversed(fields):
                if field.arg in found:
                    columns[field.column].rows.append(row)
                    columns[field.column].values.append(found[field.arg])
    return {name: column.finish(len(events)) for name, column in columns.items()}


def _faults_of_manifest(manifest: Manifest) -> Iterator[str]:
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


def _faults_of_events(events: pd.DataFrame, rank: RankManifest) -> Iterator[str]:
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
