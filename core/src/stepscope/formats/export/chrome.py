"""An export as Chrome JSON, which Perfetto opens. A plane is a process, and a line a thread."""

import json
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import count
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pandas as pd

from stepscope.formats.export import contents
from stepscope.formats.kineto.document import Document
from stepscope.formats.kineto.values import NO_TIME, times_of_decimals
from stepscope.formats.values import SparseColumn
from stepscope.hooks.declarations import Source
from stepscope.model.algebra import add_flows
from stepscope.model.args import ArgStore, JsonBlock, records_of
from stepscope.model.columns import ints, spans_of
from stepscope.model.stored import MANIFEST_KEY, Manifest
from stepscope.model.trace import Trace
from stepscope.spans.lanes import lanes_of
from stepscope.spans.sets import NO_LINK, Ints

_Fields = dict[str, Any]

_INTO_ENCLOSING = {"ph": "f", "bp": "e"}


def write_chrome(traces: Sequence[Trace], file: BinaryIO) -> None:
    manifest = contents.manifest_of(traces)
    file.write(b'{"%b": %b,\n' % (MANIFEST_KEY.encode(), contents.as_json(manifest)))
    file.write(b'"baseTimeNanoseconds": %d,\n"traceEvents": [' % manifest.base_time_ns)
    ids, separator = count(1), b"\n"
    for trace in traces:
        suffix = f" [rank {trace.rank}]" if len(traces) > 1 else ""
        names, places = _tracks(trace, suffix, ids)
        for entries in filter(None, _entries(trace, manifest, names, places, ids)):
            file.write(separator + b",\n".join(map(msgspec.json.encode, entries)))
            separator = b",\n"
    file.write(b"\n]}\n")


def _tracks(trace: Trace, suffix: str, ids: Iterator[int]) -> tuple[list[_Fields], list[_Fields]]:
    """Return the entries that name the tracks, and each event's `pid` and `tid`.

    Perfetto needs the events of a track to nest, so partly overlapping ones get an extra track.
    """
    events = trace.events
    line_ids = ints(events, "line")
    lane = lanes_of(spans_of(events), line_ids)
    last_lane = events.assign(lane=lane).groupby("line")["lane"].max()
    names, place_of = [], {}
    for plane in trace.planes:
        pid = next(ids)
        names += _naming("process", plane.name + suffix, {"pid": pid}, pid)
        for line in sorted(plane.lines, key=lambda line: not line.derived):
            for number in range(last_lane.get(line.id, -1) + 1):
                place = place_of[line.id, number] = {"pid": pid, "tid": next(ids)}
                name = f"{line.name} (overlapping)" if number else line.name
                names += _naming("thread", name, place, place["tid"])
    return names, [place_of[key] for key in zip(line_ids.tolist(), lane.tolist(), strict=True)]


def _naming(kind: str, name: str, place: _Fields, position: int) -> list[_Fields]:
    return [
        {"ph": "M", "name": f"{kind}_name", **place, "args": {"name": name}},
        {"ph": "M", "name": f"{kind}_sort_index", **place, "args": {"sort_index": position}},
    ]


def _entries(
    trace: Trace,
    manifest: Manifest,
    names: list[_Fields],
    places: list[_Fields],
    ids: Iterator[int],
) -> Iterator[list[_Fields]]:
    yield names
    columns = [name for name in contents.stored_columns(trace) if name != "category"]
    starts = ints(trace.events, "start_ns") + (trace.base_time_ns - manifest.base_time_ns)
    for batch, all_args in contents.batches(add_flows(trace), manifest):
        own = batch[["name", "category", "start_ns", "end_ns"]].itertuples(name=None)
        yield [
            {
                "ph": "C" if category == "counter" and start == end else "X",
                "cat": category,
                "name": name,
                **places[row],
                "ts": _microseconds(start),
                "dur": _microseconds(end - start),
                "args": args,
                "stepscope": {"rank": trace.rank, **values},
            }
            for (row, name, category, start, end), args, values in zip(
                own, all_args, records_of(batch[columns]), strict=True
            )
        ]
        flows = []
        for target, source in batch.loc[batch["flow"] != NO_LINK, ["flow"]].itertuples(name=None):
            flow = {"cat": "flow", "name": "flow", "id": next(ids)}
            for row, phase in ((source, {"ph": "s"}), (target, _INTO_ENCLOSING)):
                flows.append(
                    {**phase, **flow, **places[row], "ts": _microseconds(int(starts[row]))}
                )
        yield flows


def _microseconds(time_ns: int) -> msgspec.Raw:
    """Spell the number out, since a float would lose nanoseconds."""
    whole, fraction = divmod(abs(time_ns), 1000)
    sign = b"-" if time_ns < 0 else b""
    return msgspec.Raw(
        b"%b%d.%03d" % (sign, whole, fraction) if fraction else b"%b%d" % (sign, whole)
    )


class _Entry(msgspec.Struct, gc=False):
    ph: str = ""
    name: str = ""
    cat: str = ""
    ts: Decimal | None = None
    dur: Decimal = Decimal()
    args: dict[str, msgspec.Raw] | None = None
    stepscope: dict[str, Any] | None = None


def read_chrome(source: Source) -> contents.Contents:
    document = Document(source)
    # A file that was saved again may have its manifest after the events.
    columns: dict[str, SparseColumn] = {}
    starts: list[Ints] = [np.empty(0, np.int64)]
    durations = starts.copy()
    blocks, rows, foreign = [], 0, 0
    for block in document.blocks(msgspec.json.Decoder(list[_Entry])):
        entries = [entry for entry in block if entry.stepscope]
        foreign += sum(not (one.stepscope or one.ph in ("M", "s", "f")) for one in block)
        starts.append(times_of_decimals([entry.ts for entry in entries]))
        durations.append(times_of_decimals([entry.dur for entry in entries]))
        for row, entry in enumerate(entries, rows):
            own = {"name": entry.name, "category": entry.cat, "record": row}
            for name, value in ((entry.stepscope or {}) | own).items():
                if name not in columns:
                    columns[name] = SparseColumn(int if isinstance(value, int | float) else str)
                columns[name].rows.append(row)
                columns[name].values.append(value)
        for column in columns.values():
            column.pack()
        blocks.append(JsonBlock.of_texts([msgspec.json.encode(entry.args) for entry in entries]))
        rows += len(entries)
    manifest = contents.parse_manifest(
        source, json.dumps(document.metadata.get(MANIFEST_KEY)).encode()
    )
    kinds = {"rank": "int", "name": "str", "record": "int", **manifest.columns}
    for name, kind in kinds.items():
        if (
            columns.setdefault(name, SparseColumn(contents.KINDS[kind])).kind
            is not contents.KINDS[kind]
        ):
            raise contents.damaged(source, f"its column {name!r} has values of another type")

    start_ns, duration_ns = np.concatenate(starts), np.concatenate(durations)
    events = pd.DataFrame({name: columns[name].finish(rows) for name in kinds})
    events = events.assign(start_ns=start_ns, end_ns=start_ns + duration_ns)
    timed = (start_ns != NO_TIME) & (duration_ns >= 0)
    document.damage.malformed += foreign + int((~timed).sum())
    kept = events[timed].astype({"record": "int32"})
    return contents.Contents(manifest, kept, ArgStore(tuple(blocks)), document.damage.diagnostics())
