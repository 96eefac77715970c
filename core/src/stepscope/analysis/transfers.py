"""The direction and host memory of copies, and the copies and frees that block the host."""

import pandas as pd

from stepscope.formats.values import as_text
from stepscope.hooks.blame import blaming
from stepscope.model.columns import among, codes, first_present, has_role, ints, mapped, texts_at
from stepscope.model.terms import Term, Terms
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import WITH_THE_HOST, EventType, Role
from stepscope.spans.sets import Ints, Mask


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


def hold_up_their_calls(trace: Trace, copies: pd.DataFrame, returned_ns: Ints) -> Mask:
    """Return which copies blocked their launch calls, which returned at `returned_ns`.

    A copy with pageable memory did if it began before its call returned. If the kind of memory is
    not recorded, the copy must also have ended by then.
    """
    memory = host_memories(trace, copies)
    began = (memory == "pageable").to_numpy() & (ints(copies, "start_ns") < returned_ns)
    ended = memory.isna().to_numpy() & (ints(copies, "end_ns") <= returned_ns)
    held: Mask = began | ended
    return held


def blocking_frees(events: pd.DataFrame, terms: Terms) -> Mask:
    return has_role(events, Role.FREE) & ~terms.rows(events, Term.QUEUED_FREE)
