"""Builds the raw trace from the gathered columns: drops invalid and repeated events.

It runs on the whole file's columns, so it does not matter where blocks and segments were cut.
"""

from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from stepscope.formats import limits
from stepscope.formats.kineto import envelope
from stepscope.formats.kineto.begin_and_end import BEGIN, join_pairs
from stepscope.formats.kineto.columns import Gathered, Site
from stepscope.formats.kineto.damage import lacking_in
from stepscope.formats.kineto.document import Document
from stepscope.formats.kineto.flows import FlowText
from stepscope.formats.kineto.layouts import Label
from stepscope.formats.kineto.repair import with_paths_restored
from stepscope.formats.kineto.values import NO_TIME
from stepscope.formats.values import ABSENT, current_category, identifier, whole_number
from stepscope.model.args import ArgStore
from stepscope.model.columns import coded, sorted_distinct
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.raw import RawLine, RawTrace
from stepscope.spans.sets import Ints, Mask, narrowed, taken
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import table_of
from stepscope.support.processes import in_a_thread

_EVENT_PHASES = ("X", "i", "I", "C")
_IDS = ("correlation", "external_id", "flow_id")
_LISTED = 3
_WORTH_A_THREAD = 2**17

_LineKey = tuple[int | str, int | str]


@frozen(eq=False)
class _Events:
    """Some of the gathered events. `row` is each one's place among all."""

    row: Ints
    site: Ints
    start_ns: Ints
    end_ns: Ints
    fields: dict[str, Any]

    def take(self, at: Ints) -> "_Events":
        fields = {column: values[at] for column, values in self.fields.items()}
        return _Events(self.row[at], self.site[at], self.start_ns[at], self.end_ns[at], fields)


def to_raw_trace(columns: Gathered, document: Document, jobs: int) -> RawTrace:
    sites = list(columns.sites)
    site = np.frombuffer(columns.site, np.int32)
    start_ns = np.frombuffer(columns.start_ns, np.int64)
    duration_ns = np.frombuffer(columns.duration_ns, np.int64)
    pairs = join_pairs(columns)
    args = pairs.args

    def where(test: list[bool], of: Ints = site) -> Mask:
        return taken(np.array(test, bool), of) if any(test) else np.zeros(len(of), bool)

    is_event = where([one[0] in _EVENT_PHASES for one in sites])
    is_event[pairs.begins] = True
    others = np.setdiff1d(np.flatnonzero(~is_event), pairs.ends, assume_unique=True)
    unread = where([one[0] != "M" for one in sites], site[others]).sum()
    # PyTorch's Python exporter writes an allocation as a span that lasts until the profiler stops.
    duration_ns[where([one[:2] == ("X", "cpu_instant_event") for one in sites])] = 0
    timed = is_event & (start_ns != NO_TIME) & (duration_ns >= 0)
    timed &= ~limits.stray_zeros(start_ns, duration_ns, timed)
    timed &= ~limits.absurd_durations(start_ns, duration_ns, timed)
    events = _without_duplicates(columns, np.flatnonzero(timed), args, jobs)
    kept = events.row

    names = ["" if one[2] is None else str(one[2]) for one in sites]
    names, is_path = with_paths_restored(names)
    # Steps have their own diagnostic, and the profiler marks even instants as unfinished.
    unfinished = np.array(columns.unfinished, np.int64)
    is_kept = kept.searchsorted(unfinished) < kept.searchsorted(unfinished, "right")
    unfinished = unfinished[is_kept & (duration_ns[unfinished] > 0)]
    of_unfinished = [names[one] for one in site[unfinished].tolist()]
    of_unfinished = [name for name in of_unfinished if not name.startswith("ProfilerStep#")]
    examples = ", ".join(list(dict.fromkeys(of_unfinished))[:_LISTED])
    damage, metadata = document.damage, document.metadata
    damage.malformed += columns.without_phase
    damage.repaired = max(damage.repaired, int(np.count_nonzero(where(is_path, events.site))))
    is_relative = len(kept) > 0 and start_ns[kept[0]] < limits.SINCE_THE_EPOCH_NS

    def names_given_by(event: str) -> dict[_LineKey, str]:
        naming = others[where([one[0] == "M" and one[2] == event for one in sites], site[others])]
        return {
            _line_key(sites[site[row]][3:]): str(found["name"]).strip()
            for row, found in zip(naming, args.get(naming), strict=True)
            if found.get("name")
        }

    line_names = names_given_by("thread_name")
    process_names = {process: name for (process, _), name in names_given_by("process_name").items()}

    labels, lines = _labels(sites, names, events.site)
    record = kept.astype(np.int32)
    if len(pairs.begins):
        record = np.arange(len(site), dtype=np.int32)
        record[pairs.begins] = pairs.records
        record = record[kept]
    times = {"start_ns": events.start_ns, "end_ns": events.end_ns}

    header = envelope.header_of(metadata)
    return RawTrace(
        table_of(times | labels | {"record": record} | events.fields),
        tuple(RawLine(*key, line_names.get(key)) for key in lines),
        metadata=metadata,
        device_properties=envelope.devices_of(metadata),
        base_time_ns=whole_number(metadata.get("baseTimeNanoseconds")) or 0,
        rank=header.rank,
        world_size=header.world_size,
        args=args,
        plane_names=dict(process_names.items()),
        process_names=process_names,
        flow_points=FlowText(tuple(columns.flow_blocks)),
        diagnostics=(
            *damage.diagnostics(lacking_in(metadata, is_relative=bool(is_relative))),
            Diagnostic("invalid_times", np.count_nonzero(is_event & ~timed), limits.INVALID_TIMES),
            Diagnostic(
                "duplicate_events",
                np.count_nonzero(timed) - len(kept),
                "Events that repeat another exactly, in name, place, time and args, count once.",
            ),
            Diagnostic(
                "unfinished_operators",
                len(of_unfinished),
                "Operators were still running when the profiler stopped, and end there, so their "
                f"times are not their own: {examples}.",
            ),
            Diagnostic(
                "unsupported_events",
                unread,
                "Events are left out: a B with no E, an E with no B, or one of a phase that is not "
                "read, such as the asynchronous b and e.",
            ),
            Diagnostic(
                "no_metadata",
                document.is_bare,
                "The file is a bare array of events, with no rank, base time or device properties.",
            ),
        ),
    )


def _without_duplicates(columns: Gathered, rows: Ints, args: ArgStore, jobs: int) -> _Events:
    """Return the events in these rows, less those that repeat an earlier one."""
    has_a_thread = jobs > 1 and len(rows) > _WORTH_A_THREAD
    every_start_ns = np.frombuffer(columns.start_ns, np.int64)
    with in_a_thread(lambda: every_start_ns.take(rows), has_a_thread) as starts:
        site = np.frombuffer(columns.site, np.int32).take(rows)
        end_ns, start_ns = np.frombuffer(columns.duration_ns, np.int64).take(rows), starts()
    end_ns += start_ns
    with in_a_thread(partial(limits.alike, [site, start_ns, end_ns]), has_a_thread) as alike:
        events = _Events(rows, site, start_ns, end_ns, columns.finish_fields(rows))
        suspects = alike()
    if not len(suspects):
        return events
    # Ids tell apart most events of equal name and time, and are much faster to read than args.
    some = events.take(suspects)
    ids = [
        values.to_numpy(np.int64, na_value=ABSENT)
        for column, values in some.fields.items()
        if column in _IDS and isinstance(values, pd.arrays.IntegerArray)
    ]
    repeated = limits.duplicates(
        [some.site, some.start_ns, some.end_ns, *ids], lambda at: args.numbered(some.row[at])
    )
    if not len(repeated):
        return events
    return events.take(np.delete(np.arange(len(rows)), suspects[repeated]))


def _labels(
    sites: list[Site], names: list[str], site: Ints
) -> tuple[dict[str, Any], list[_LineKey]]:
    """Return the events' `name`, `category` and `line`, and the lines."""
    is_used = np.zeros(len(sites), bool)
    is_used[site] = True
    used = list(compress(sites, is_used.tolist()))
    among_used = np.cumsum(is_used) - 1
    line_of: dict[_LineKey, int] = {}
    line_at = {
        place: line_of.setdefault(_line_key(place), len(line_of))
        for place in dict.fromkeys(one[3:] for one in used)
    }

    def of_events(of_used: Ints) -> Ints:
        return taken(of_used[among_used] if used else of_used, site)

    def per_event(texts: list[str]) -> "pd.Categorical":
        code, distinct = sorted_distinct(texts)
        return coded(of_events(narrowed(code)), distinct)

    columns = {
        "name": per_event(list(compress(names, is_used.tolist()))),
        "category": per_event([*map(_category, used)]),
        "line": of_events(np.array([line_at[one[3:]] for one in used], np.int32)),
    }
    return columns, list(line_of)


def _category(site: Site) -> str:
    ph, cat, _, pid, _ = site
    if ph == "C":
        return "counter"
    if cat:
        return current_category(str(cat))
    if pid == "CPU functions":  # the legacy autograd profiler
        return "cpu_op"
    return "" if ph in ("X", BEGIN) else "instant"


def _line_key(place: tuple[Label, Label]) -> _LineKey:
    return identifier(place[0]), identifier(place[1])
