"""Names for the host's time between recorded events, which stay the same from step to step."""

import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import sources_at
from stepscope.model.columns import (
    codes,
    first_present,
    has_role,
    ints,
    named,
    picked,
    spans_of,
    texts_at,
)
from stepscope.model.names import is_users
from stepscope.model.nodes import Nodes
from stepscope.model.terms import Term
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import Role
from stepscope.replay.graph.threads import marker_rows
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.wording import shortened

_NAME_WIDTH = 48
# Shorter gaps are the cost of calling operators. They lie everywhere, and so share one name.
_SHORT_NS, _SHORT_GAPS = 100_000, "short gaps between operators"
_STEP_START, _STEP_END = "the step's start", "the step's end"


def step_markers(trace: Trace) -> Mask:
    """Return the events that mark a step, whatever else they are."""
    found = has_role(trace.events, Role.STEP_MARKER).copy()
    found[marker_rows(trace)] = True
    return found


def sides_of(nodes: Nodes, gaps: Ints) -> tuple[Ints, Ints]:
    """Return the nodes at which these intervals begin, and those at which they end."""
    return gaps - ~nodes.is_first(gaps), gaps


def between(trace: Trace, nodes: Nodes, gaps: Ints) -> "pd.Series":
    """Return where each of these intervals lies, as in "between aten::mm and the step's end"."""
    name, is_marker = codes(trace.events, "name").astype(np.int64), step_markers(trace)
    names = trace.events["name"].cat.categories

    def side(node: Ints) -> Ints:
        """Number each node by its event's name, or 0 for a marker, and by which end it is."""
        row = nodes.row[node]
        found: Ints = 2 * np.where(is_marker[row], 0, name[row] + 1) + (nodes.end[row] == node)
        return found

    def worded(number: int, is_left: bool) -> str:
        code, is_end = divmod(number, 2)
        if not code:
            return _STEP_END if is_end else _STEP_START
        text = shortened(trace.terms.without(Term.BACKWARD_WRAPPER, names[code - 1]), _NAME_WIDTH)
        return text if is_end == is_left else f"the {'end' if is_end else 'start'} of {text}"

    first, last = map(side, sides_of(nodes, gaps))
    place, distinct = pd.factorize(first << 32 | last)
    pairs = (divmod(one, 2**32) for one in distinct.tolist())
    texts = (f"between {worded(left, True)} and {worded(right, False)}" for left, right in pairs)
    return texts_at(place, texts)


def with_named_gaps(trace: Trace, nodes: Nodes, pieces: pd.DataFrame, is_gap: Mask) -> pd.DataFrame:
    """Give a `name` to the pieces of a critical path that are gaps, cutting them by function."""
    node, part_ns = ints(pieces, "node")[is_gap], ints(pieces, "part_ns")[is_gap]
    whole, line = nodes.intervals(node), ints(trace.events, "line")[nodes.row[node]]
    spans = Spans(
        np.where(part_ns < 0, np.maximum(whole.start, whole.end + part_ns), whole.start),
        np.where(part_ns > 0, np.minimum(whole.end, whole.start + part_ns), whole.end),
    )
    is_long = spans.end - spans.start >= _SHORT_NS
    places = between(trace, nodes, node[is_long])
    place = np.zeros(len(node), np.int64)
    place[is_long] = places.cat.codes.to_numpy(np.int64) + 1
    words = [_SHORT_GAPS, *(f"the gap {one}" for one in places.cat.categories)]

    parts, gap = _cut_by_function(trace, spans, line)
    names = texts_at(place[gap], words)
    if has_role(trace.events, Role.PYTHON_FRAME).any():
        functions = sources_at(trace, parts, line[gap])
        markers = trace.events["name"][step_markers(trace)].unique()
        names = first_present(functions.where(~functions.isin(markers)), names)

    count = np.ones(len(pieces), np.int64)
    count[is_gap] = np.bincount(gap, minlength=len(node))
    piece = np.repeat(np.arange(len(pieces)), count)
    pieces, at = pieces.take(piece).reset_index(drop=True), np.flatnonzero(is_gap[piece])
    # A piece may be scaled, so each part gets its share. Times count back from the step's end.
    from_ns, to_ns = ints(pieces, "from_ns").copy(), ints(pieces, "to_ns").copy()
    pace = (to_ns - from_ns)[at] / (spans.end - spans.start)[gap].clip(min=1)
    first, last = (np.rint(pace * (one - spans.start[gap])) for one in (parts.start, parts.end))
    is_last = parts.end == spans.end[gap]
    from_ns[at] = np.where(is_last, from_ns[at], to_ns[at] - last.astype(np.int64))
    to_ns[at] -= first.astype(np.int64)
    code = np.full(len(pieces), NO_LINK)
    code[at] = names.cat.codes.to_numpy()
    name = first_present(texts_at(code, names.cat.categories), pieces["name"])
    pieces = pieces.assign(from_ns=from_ns, to_ns=to_ns, name=name)
    return pieces[to_ns > from_ns].reset_index(drop=True)


def _cut_by_function(trace: Trace, gaps: Spans, line: Ints) -> tuple[Spans, Ints]:
    """Cut gaps where a user's function starts or ends. Return the parts, and each one's gap."""
    events = trace.events
    frames = picked(
        events, ["name", "line", "start_ns", "end_ns"], has_role(events, Role.PYTHON_FRAME)
    )
    frames = frames[named(frames, lambda name: is_users(name, trace.terms))]
    is_whole = ~np.isin(line, frames["line"].unique()) | (gaps.end == gaps.start)
    parts, gap = gaps[is_whole], np.flatnonzero(is_whole)
    never = np.iinfo(np.int64).max
    for thread in np.unique(line[~is_whole]):
        own, here = spans_of(frames[frames["line"] == thread]), ~is_whole & (line == thread)
        cuts = np.unique(np.r_[-never, own.start, own.end, never])
        found, position, _ = gaps[here].split_by(Spans(cuts[:-1], cuts[1:]))
        parts, gap = parts.joined(found), np.r_[gap, np.flatnonzero(here)[position]]
    order = np.argsort(gap, kind="stable")
    return parts[order], gap[order]
