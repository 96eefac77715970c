"""The direction and host memory of copies, and the copies and frees that block the host."""

import numpy as np
import numpy.typing as npt
import pandas as pd

from stepscope.analysis.groups import grouped, positions_in
from stepscope.formats.values import as_text
from stepscope.hooks.blame import blaming
from stepscope.model.columns import (
    among,
    codes,
    first_present,
    has_role,
    ints,
    mapped,
    spans_of,
    texts_at,
)
from stepscope.model.terms import Term, Terms
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import WITH_THE_HOST, WORK_ROLES, EventType, Role
from stepscope.spans.sets import Ints, Mask
from stepscope.support.memo import OnceForEach
from stepscope.support.pandas_versions import array_of


def directions(copies: pd.DataFrame) -> "pd.Series":
    names = (EventType(one).name.lower() for one in copies["type"].cat.categories)
    found = texts_at(codes(copies, "type"), names).set_axis(copies.index)
    return first_present(copies.get("copy_direction", found), found)


def host_memories(trace: Trace, copies: pd.DataFrame) -> "pd.Series":
    """Return each copy's host memory, `pageable` or `pinned`. It is null if unknown or unused."""
    texts = [copies["name"].cat.remove_unused_categories()]
    if "xla_op" in copies:  # XPlane has it in a stat
        records = ints(copies, "record")
        row, details = trace.terms.distinct(Term.COPY_DETAIL_ARGS, trace.arg_store, records)
        texts.append(texts_at(row, map(as_text, details["value"])).set_axis(copies.index))
    with blaming(trace.vendor, "host_memory"):
        kinds = first_present(*(mapped(text, trace.host_memory) for text in texts))
    return kinds.where(among(copies, "type", WITH_THE_HOST))


def memories_of(trace: Trace, rows: Ints) -> npt.NDArray[np.object_]:
    """Return `host_memories` for these rows of the trace, with "" where it is not known."""
    copies, memories = _memories(trace)
    return memories[positions_in(copies, rows)]


@OnceForEach
def _memories(trace: Trace) -> tuple[Ints, npt.NDArray[np.object_]]:
    """Return the copies to and from the host, and their memories followed by one for other rows."""
    events = trace.shared_events
    rows = np.flatnonzero(has_role(events, *WORK_ROLES) & among(events, "type", WITH_THE_HOST))
    if "xla_op" in events:
        known = host_memories(trace, events.take(rows))
        return rows, np.append(known.to_numpy(object, na_value=""), "")
    names = array_of(events, "name")
    name, first = grouped(names.codes[rows])
    with blaming(trace.vendor, "host_memory"):
        kinds = [trace.host_memory(names[row]) or "" for row in rows[first]]
    return rows, np.append(np.array(kinds, object)[name], "")


def hold_up_their_calls(trace: Trace, copies: Ints, returned_ns: Ints) -> Mask:
    """Return which of these rows are copies that blocked their calls, which returned then.

    A copy with pageable memory did if it began before its call returned. If the kind of memory is
    not recorded, the copy must also have ended by then.
    """
    memory, spans = memories_of(trace, copies), spans_of(trace.shared_events)[copies]
    began = (memory == "pageable") & (spans.start < returned_ns)
    held: Mask = began | ((memory == "") & (spans.end <= returned_ns))
    return held


def blocking_frees(events: pd.DataFrame, terms: Terms) -> Mask:
    return has_role(events, Role.FREE) & ~terms.rows(events, Term.QUEUED_FREE)
