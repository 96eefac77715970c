"""Builds the raw trace from the gathered columns, in one spelling for every era."""

from typing import Any

import numpy as np
import pandas as pd

from stepscope.model.args import ArgStore
from stepscope.model.columns import categorical
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.raw import RawLine, RawTrace
from stepscope.readers.kineto import envelope
from stepscope.readers.kineto.columns import EventColumns, Site
from stepscope.readers.kineto.times import NO_TIME
from stepscope.readers.values import current_category, identifier, whole_number
from stepscope.timeline.spans import Ints, Mask

_EVENT_PHASES = ("X", "i", "I", "C")
_HOUR_NS = 3600 * 10**9

LineKey = tuple[int | str, int | str]


def to_raw_trace(
    columns: EventColumns, metadata: dict[str, Any], malformed: int, mended: int
) -> RawTrace:
    sites = list(columns.sites)
    site = np.frombuffer(columns.site, np.int32)
    record = np.frombuffer(columns.record, np.int32)
    start_ns = np.frombuffer(columns.start_ns, np.int64)
    duration_ns = np.frombuffer(columns.duration_ns, np.int64)
    args = ArgStore(tuple(columns.arg_blocks))

    def where(test: list[bool]) -> Mask:
        return np.array(test, bool)[site]

    is_event = where([ph in _EVENT_PHASES for ph, *_ in sites])
    is_unread = where([ph not in (*_EVENT_PHASES, "M", "") for ph, *_ in sites])
    has_no_phase = where([not one[0] and any(one) for one in sites])
    timed = is_event & (start_ns != NO_TIME) & (duration_ns >= 0)
    kept = timed & ~_stray_zeros(start_ns, timed)

    def names_given_by(event: str) -> dict[LineKey, str]:
        naming = np.flatnonzero(where([(one[0], one[2]) == ("M", event) for one in sites]))
        return {
            _line_key(sites[site[row]]): str(found["name"]).strip()
            for row, found in zip(naming, args.get(record[naming]), strict=True)
            if found.get("name")
        }

    line_names, process_names = names_given_by("thread_name"), names_given_by("process_name")

    used = np.bincount(site[kept], minlength=len(sites)) > 0
    used_sites = [sites[position] for position in np.flatnonzero(used)]
    site = (np.cumsum(used, dtype=np.int32) - 1)[site[kept]]
    line_of: dict[LineKey, int] = {}
    site_line = [line_of.setdefault(_line_key(one), len(line_of)) for one in used_sites]
    events = {
        "start_ns": start_ns[kept],
        "end_ns": start_ns[kept] + duration_ns[kept],
        "name": _per_event(["" if one[2] is None else str(one[2]) for one in used_sites], site),
        "category": _per_event([_category(one) for one in used_sites], site),
        "line": np.array(site_line, np.int32)[site],
        "record": record[kept],
        **dict(columns.finish_fields(kept)),
    }

    header = envelope.header_of(metadata)
    return RawTrace(
        pd.DataFrame(events, copy=False),
        tuple(RawLine(*key, line_names.get(key)) for key in line_of),
        metadata=metadata,
        device_properties=envelope.devices_of(metadata),
        base_time_ns=whole_number(metadata.get("baseTimeNanoseconds")) or 0,
        rank=header.rank,
        world_size=header.world_size,
        args=args,
        plane_names={process: name for (process, _), name in process_names.items()},
        diagnostics=(
            Diagnostic(
                "invalid_times",
                is_event.sum() - kept.sum(),
                "Events with a missing time, a negative duration or a stray start of 0 are "
                "left out.",
            ),
            Diagnostic(
                "malformed_events",
                malformed + has_no_phase.sum(),
                "Entries that do not have the form of a trace event are left out.",
            ),
            Diagnostic(
                "unsupported_events",
                is_unread.sum(),
                "Events of phases that are not read, such as B and E, are left out.",
            ),
            Diagnostic(
                "invalid_utf8",
                mended,
                "Events hold bytes that are not UTF-8. Those are replaced with U+FFFD.",
                warning=False,
            ),
        ),
    )


def _stray_zeros(start_ns: Ints, timed: Mask) -> Mask:
    """Find events at 0, when all others begin long after. A time before the base is 0."""
    at_zero = timed & (start_ns == 0)
    others = timed & ~at_zero
    if not at_zero.any() or not others.any():
        return np.zeros_like(timed)
    stray: Mask = at_zero & (start_ns[others].min() > _HOUR_NS)
    return stray


def _per_event(text_of_site: list[str], site: Ints) -> "pd.Series":
    code_of_site, texts = pd.factorize(pd.Index(text_of_site, dtype="str"), sort=True)
    return categorical(code_of_site.astype(np.int32)[site], texts)


def _category(site: Site) -> str:
    ph, cat, _, pid, _ = site
    if ph == "C":
        return "counter"
    if cat:
        return current_category(str(cat))
    if pid == "CPU functions":  # the legacy autograd profiler
        return "cpu_op"
    return "" if ph == "X" else "instant"


def _line_key(site: Site) -> LineKey:
    return identifier(site[3]), identifier(site[4])
