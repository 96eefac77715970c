"""Chrome JSON, which Perfetto opens. A plane is a process, and a line a thread."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, BinaryIO

import msgspec

from stepscope.model.algebra import add_flows
from stepscope.model.args import records_of
from stepscope.model.columns import ints, spans_of
from stepscope.model.stored import MANIFEST_KEY, Manifest
from stepscope.model.trace import Trace
from stepscope.output.traces.contents import (
    as_json,
    batches,
    manifest_of,
    stored_columns,
)
from stepscope.timeline.lanes import lanes_of
from stepscope.timeline.spans import NO_LINK

Entry = dict[str, Any]

_INTO_ENCLOSING = {"ph": "f", "bp": "e"}


def write_chrome(traces: Sequence[Trace], file: BinaryIO) -> None:
    manifest = manifest_of(traces)
    file.write(b'{"%b": %b,\n' % (MANIFEST_KEY.encode(), as_json(manifest)))
    file.write(b'"baseTimeNanoseconds": %d,\n"traceEvents": [' % manifest.base_time_ns)
    ids, separator = count(1), b"\n"
    for trace in traces:
        suffix = f" [rank {trace.rank}]" if len(traces) > 1 else ""
        names, places = _tracks(trace, suffix, ids)
        for entries in filter(None, _entries(trace, manifest, names, places, ids)):
            file.write(separator + b",\n".join(map(msgspec.json.encode, entries)))
            separator = b",\n"
    file.write(b"\n]}\n")


def _tracks(trace: Trace, suffix: str, ids: Iterator[int]) -> tuple[list[Entry], list[Entry]]:
    """Return the entries that name the tracks, and each event's `pid` and `tid`.

    Events on one track must nest, so those that do not get a further track beside it.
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


def _naming(kind: str, name: str, place: Entry, position: int) -> list[Entry]:
    return [
        {"ph": "M", "name": f"{kind}_name", **place, "args": {"name": name}},
        {"ph": "M", "name": f"{kind}_sort_index", **place, "args": {"sort_index": position}},
    ]


def _entries(
    trace: Trace, manifest: Manifest, names: list[Entry], places: list[Entry], ids: Iterator[int]
) -> Iterator[list[Entry]]:
    yield names
    columns = [name for name in stored_columns(trace) if name != "category"]
    starts = ints(trace.events, "start_ns") + (trace.base_time_ns - manifest.base_time_ns)
    for batch, all_args in batches(add_flows(trace), manifest):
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
