"""Corrects a light capture's Python frames by the calls that `record` sampled during it.

Frames from the detailed capture are finer, but they are of other steps. Where the samples show a
long call that those frames lack, such as one that logs every tenth step, the samples count.
"""

import re

import attrs
import msgspec
import numpy as np
import pandas as pd

from stepscope.formats.detail import FRAME, MARKER, OWN_FRAME, with_frames
from stepscope.model.columns import among, codes, ints, matching, spans_of, texts_at
from stepscope.model.raw import RawTrace
from stepscope.recording.agent import SAMPLE_INTERVAL_NS, SAMPLED_CALLS_KEY
from stepscope.spans.sets import Spans
from stepscope.support.frozen import frozen

_LONG_NS = 2 * SAMPLE_INTERVAL_NS
# The profiler's frames and ours may differ in the folder and the line.
_PLACE = re.compile(r"^.*[/\\]|\(\d+\)(?=: )")
_ADVICE = {"no_device_events": "`record` records a device only if the program has begun to use it."}


def with_sampled_calls(raw: RawTrace) -> RawTrace:
    """Return the trace with the sampled calls as frames where they are needed, if it has any."""
    metadata = dict(raw.metadata)
    try:
        calls = msgspec.convert(metadata.pop(SAMPLED_CALLS_KEY, None), list[tuple[int, int, str]])
    except msgspec.ValidationError:
        return raw
    raw = attrs.evolve(raw, metadata=metadata, advice={**raw.advice, **_ADVICE})
    events, spans, line = raw.events, spans_of(raw.events), ints(raw.events, "line")
    markers = np.flatnonzero(matching(events, "name", MARKER))
    markers = markers[~among(events, "category", ["gpu_user_annotation"])[markers]]
    calls = [one for one in calls if not re.search(OWN_FRAME, one[2])]
    if not (len(markers) and calls):
        return raw
    starts, ends, names = (np.array(column) for column in zip(*calls, strict=True))
    sampled = Spans(*(edges + spans.start[markers].min() for edges in (starts, ends)))
    is_here, is_frame = line == line[markers[0]], among(events, "category", [FRAME])
    edges = np.unique(np.r_[spans.start[is_here & ~is_frame], spans.end[is_here & ~is_frame]])
    gaps = Spans(edges[:-1], edges[1:])
    in_operators = spans[is_here & among(events, "category", ["cpu_op"])].covered_within(gaps)
    gaps = gaps[(gaps.end - gaps.start >= _LONG_NS) & (in_operators == 0)]

    frames = np.flatnonzero(is_here & is_frame)
    function_of = pd.Index([_PLACE.sub("", name) for name in events["name"].cat.categories])
    own = _Frames(spans[frames], function_of[codes(events, "name")[frames]])
    seen = _Frames(sampled, pd.Index([_PLACE.sub("", name) for name in names]))
    parts, call, gap = sampled.split_by(gaps)
    added = np.zeros(len(parts), bool)
    for number in np.unique(gap[parts.end - parts.start >= _LONG_NS]).tolist():
        here, whole = gap == number, gaps[number : number + 1]
        if own.lacks_one_of(seen, whole):
            added[here] = ~seen.functions[call[here]].isin(own.clear(whole))
    if not added.any():
        return raw
    start_ns, end_ns = spans.start.copy(), spans.end.copy()
    start_ns[frames], end_ns[frames] = own.spans.start, own.spans.end
    kept = events.assign(start_ns=start_ns, end_ns=end_ns)[~is_frame | (end_ns > start_ns)]
    raw = attrs.evolve(raw, events=kept)
    return with_frames(raw, parts[added], line[markers[0]], texts_at(call[added], names))


@frozen(eq=False, repr=False)
class _Frames:
    spans: Spans
    functions: pd.Index

    def time_in(self, gap: Spans) -> "pd.Series[int]":
        parts, frame, _ = self.spans.split_by(gap)
        return pd.Series(parts.end - parts.start).groupby(self.functions[frame].to_numpy()).sum()

    def lacks_one_of(self, others: "_Frames", gap: Spans) -> bool:
        """Whether a function that is long among the others has under half that time here."""
        wanted_ns = others.time_in(gap)
        own_ns = self.time_in(gap).reindex(wanted_ns.index, fill_value=0)
        return bool(((wanted_ns >= _LONG_NS) & (2 * own_ns < wanted_ns - SAMPLE_INTERVAL_NS)).any())

    def clear(self, gap: Spans) -> pd.Index:
        """Move the frames' edges out of the gap, and return the functions that are around it."""
        start, end = self.spans.start, self.spans.end
        is_around = (start <= gap.start) & (end >= gap.end) & (end - start > gap.end - gap.start)
        is_in = ~is_around & (start < gap.end) & (end > gap.start)
        ends_in, starts_in = is_in & (end <= gap.end), is_in & (start >= gap.start)
        end[ends_in], start[starts_in] = gap.start[0], gap.end[0]
        return self.functions[is_around]
