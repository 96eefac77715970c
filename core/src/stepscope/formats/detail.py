"""Gives a light capture the Python frames and the shapes of a detailed one of the same process.

Recording those slows the host, so `stepscope record` takes them from other steps than the times.
Each light step is matched with the detailed ones, event by event. The frames are then placed among
the light step's own events, in the time that it really had between them.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import Path

import attrs
import numpy as np
import pandas as pd

from stepscope.model.args import Args, ArgStore
from stepscope.model.columns import among, codes, ints, matching, spans_of, texts_at, texts_of
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.joining import concatenate
from stepscope.model.raw import RawTrace
from stepscope.recording.agent import DETAIL_SUFFIX, LIGHT_SUFFIX
from stepscope.spans.nesting import enclosing, follow, holds_at, nest
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask, Spans, same_for
from stepscope.support.frozen import frozen

FRAME = "python_function"
MARKER = r"^ProfilerStep#\d+$"
OWN_FRAME = r"recording[/\\]agent[/\\]\w+\.py\("
_NATIVE_FRAME, _MODULE_FRAME = r"^<built-in ", r"^nn\.Module: "
_CALL = r"(^|_)(runtime|driver)$"
_INPUT_ARGS = ("Input Dims", "Input type", "Input Strides", "Concrete Inputs")

# Past this many frames in all steps, the shortest are left out. Their time stays their callers'.
_MOST_FRAMES = 2_000_000
# Matching sequences that differ takes a time that grows with the product of their lengths.
_MOST_PAIRS = 1_000_000
# What tracing adds: most of the first microsecond after a call or a return, and a share of the rest
# of Python's own time. It does not slow compiled code. Only the proportions count.
_CALL_NS, _OF_A_CALL, _OF_BYTECODE = 1000, 0.85, 0.35
_MOST_OVERHEAD, _LEAST_LEFT = 2.5, 0.02
# If a light step took over this many times as long between two events, it did something else there.
_MOST_STRETCH = 2
_NOT_RECORDED, _SHORTEST_NOT_RECORDED_NS = "<not recorded>", 200_000

_ESTIMATED = Diagnostic(
    "borrowed_detail",
    1,
    "Python frames and shapes are from a detailed capture of other steps, or from samples. "
    "Operators have their measured times, and a frame's start and end between two are estimates.",
    warning=False,
)


def detail_beside(light: Path) -> Path | None:
    """Return a light capture's detailed twin, if there is one."""
    if not light.name.endswith(LIGHT_SUFFIX):
        return None
    detail = light.with_name(light.name.removesuffix(LIGHT_SUFFIX) + DETAIL_SUFFIX)
    return detail if os.path.lexists(detail) else None


def with_detail(light: RawTrace, detail: RawTrace) -> RawTrace:
    """Return the light trace with the frames and shapes that the detailed one can vouch for."""
    names = light.events["name"].cat.categories
    own, given = _steps_by_thread(light, names), _steps_by_thread(detail, names)
    frames, lenders = [], np.full((2, len(light.events)), NO_LINK)
    for thread in (thread for thread in own if thread in given):
        pairings: dict[bytes, list[_Pairing]] = {}
        for step in own[thread]:
            if (key := step.names.tobytes()) not in pairings:
                pairings[key] = [_Pairing.of(step, one) for one in given[thread][:2]]
            for lender, one in zip(lenders, pairings[key], strict=False):
                lender[step.rows[one.own]] = one.detailed.rows[one.given]
            best = min(pairings[key], key=lambda one: one.misfit(step))
            rows, spans = best.frames_in(step, _MOST_FRAMES // len(own[thread]))
            frames.append(np.c_[rows, spans.start, spans.end, np.full(len(rows), step.line)])
    if not frames:
        return attrs.evolve(light, diagnostics=(*light.diagnostics, unusable("no step matches")))
    rows, start_ns, end_ns, line = np.concatenate(frames).T
    used, name = np.unique(follow(codes(detail.events, "name"), rows), return_inverse=True)
    texts = detail.events["name"].cat.categories.append(pd.Index([_NOT_RECORDED]))[used]
    shaped = _with_shapes(light, detail, lenders)
    return with_frames(shaped, Spans(start_ns, end_ns), line, texts_at(name, texts))


def with_frames(raw: RawTrace, spans: Spans, line: Ints | int, names: "pd.Series") -> RawTrace:
    """Return the trace with these Python frames added, and the note that they are estimates."""
    added = pd.DataFrame({"start_ns": spans.start, "end_ns": spans.end, "line": line})
    added = added.assign(name=names, category=FRAME)
    events = concatenate([dict(raw.events.items()), dict(added.items())])
    diagnostics = dict.fromkeys([*raw.diagnostics, _ESTIMATED])
    return attrs.evolve(raw, events=events, diagnostics=tuple(diagnostics))


def unusable(cause: str) -> Diagnostic:
    return Diagnostic(
        "unusable_detail",
        1,
        f"The detailed capture is not used, so stacks and shapes are not known: {cause}.",
    )


@frozen(eq=False, repr=False)
class _Step:
    """One thread's part of a step. Its events and frames are in the order in which they began."""

    line: int
    marker: Spans
    rows: Ints
    spans: Spans
    names: Ints
    busy: Spans  # its operators and calls
    frame_rows: Ints
    frames: Spans
    is_native: Mask

    def edges(self, positions: Ints | Mask) -> Ints:
        """Return the marker's start, the starts and the ends of these events, and its end."""
        own, marker = self.spans[positions], self.marker
        found: Ints = np.r_[marker.start, own.start, own.end, marker.end]
        return found.clip(marker.start[0], marker.end[0])


def _steps_by_thread(raw: RawTrace, names: pd.Index) -> dict[object, list[_Step]]:
    """Return the steps of each thread with operators. Events are named by position in `names`."""
    events, spans, line = raw.events, spans_of(raw.events), ints(raw.events, "line")
    is_operator = among(events, "category", ["cpu_op"])
    is_call = matching(events, "category", _CALL)
    is_scope = is_operator | among(events, "category", ["user_annotation"])
    is_marker = is_scope & matching(events, "name", MARKER)
    # Calls inside an operator often differ from step to step, and have no frames around them.
    around = enclosing(spans[is_operator], line[is_operator], spans[is_call], line[is_call])
    is_call[np.flatnonzero(is_call)[around != NO_LINK]] = False
    is_frame = among(events, "category", [FRAME])
    is_frame &= ~matching(events, "name", OWN_FRAME)
    is_native, is_module = (matching(events, "name", one) for one in (_NATIVE_FRAME, _MODULE_FRAME))
    name = names.get_indexer(events["name"].cat.categories)[codes(events, "name")]
    order = np.lexsort((-spans.end, spans.start))
    markers = spans[order[is_marker[order]]]
    found, is_busy = defaultdict(list), is_operator | is_call
    # Threads that carry out collectives share them in any order. Their roots are annotations.
    is_root = np.zeros(len(events), bool)
    is_root[is_scope] = nest(spans[is_scope], line[is_scope]) == NO_LINK
    for number in np.unique(line[is_marker | (is_operator & is_root)]).tolist():
        own = order[line[order] == number]
        rows, frames = own[((is_scope | is_call) & ~is_marker)[own]], own[is_frame[own]]
        firsts, pasts = (spans.start[rows].searchsorted(at) for at in (markers.start, markers.end))
        for at, (first, past) in enumerate(zip(firsts, pasts, strict=True)):
            marker, inside = markers[at : at + 1], rows[first:past]
            # A step may end as a module returns, and the next must not count that call again.
            begun = frames[~is_module[frames] | (spans.start[frames] >= marker.start[0])]
            parts, kept, _ = spans[begun].split_by(marker)
            of_events = inside, spans[inside], name[inside], spans[inside[is_busy[inside]]]
            step = _Step(number, marker, *of_events, begun[kept], parts, is_native[begun[kept]])
            found[raw.lines[number].process, raw.lines[number].thread].append(step)
    return dict(found.items())


def _matched(one: Ints, other: Ints) -> Iterator[tuple[int, int, int]]:
    """Yield the runs that two sequences share: where each starts in both, and its length."""
    head = same_for(one, other)
    tail = same_for(one[head:][::-1], other[head:][::-1])
    yield 0, 0, head
    first, second = (own[head : len(own) - tail].tolist() for own in (one, other))
    if len(first) * len(second) <= _MOST_PAIRS:
        for run in SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks():
            yield head + run.a, head + run.b, run.size
    yield len(one) - tail, len(other) - tail, tail


@frozen(eq=False, repr=False)
class _Pieces:
    """A detailed step's gaps, cut at its frames' edges too. Each piece starts at an instant."""

    gap: Ints
    length_ns: Ints
    overhead_ns: Floats  # what tracing has probably added
    first_of_gap: Ints
    outermost: Ints  # of each gap, the piece in the fewest frames
    is_cut: Mask  # which instants are edges of gaps
    first: Ints  # the instants at which each frame starts and ends
    last: Ints


@frozen(eq=False, repr=False, slots=False)
class _Pairing:
    """The positions at which a light step's events (`own`) match a detailed step's (`given`).

    The edges of those events cut both steps into the same gaps. `order` puts them in time order.
    """

    detailed: _Step
    own: Ints
    given: Ints
    order: Ints

    @classmethod
    def of(cls, light: _Step, detailed: _Step) -> "_Pairing":
        runs = list(_matched(light.names, detailed.names))
        own, given = (
            np.concatenate([np.arange(run[side], run[side] + run[2]) for run in runs])
            for side in (0, 1)
        )
        return cls(detailed, own, given, np.lexsort((light.edges(own), detailed.edges(given))))

    @cached_property
    def _cuts(self) -> Ints:
        return self.detailed.edges(self.given)[self.order]

    @cached_property
    def _is_python(self) -> Mask:
        """Which gaps lie outside operators and calls. Those may take any time, as a sync does."""
        found: Mask = self.detailed.busy.covered_within(Spans(self._cuts[:-1], self._cuts[1:])) == 0
        return found

    def _cuts_in(self, light: _Step) -> Ints:
        return np.maximum.accumulate(light.edges(self.own)[self.order])

    def misfit(self, light: _Step) -> tuple[int, int]:
        """Return how many events have no match, and by how much the gaps differ."""
        unmatched = len(light.rows) + len(self.detailed.rows) - 2 * len(self.own)
        return unmatched, int(abs(np.diff(self._cuts) - np.diff(self._cuts_in(light))).sum())

    def frames_in(self, light: _Step, most: int) -> tuple[Ints, Spans]:
        """Return the rows of at most so many frames, and their spans in the light step.

        Time that the detailed step did not have is a frame too, whose row is NO_LINK.
        """
        cuts, pieces = self._cuts_in(light), self._pieces
        first, last = pieces.first, pieces.last
        placed, unexplained = self._placed(cuts)
        spans = Spans(placed[first], placed[last])
        # Where the steps differ, a frame might be put around an event that it did not make.
        differs = np.zeros(len(cuts), bool)
        sides = ((light, self.own, cuts), (self.detailed, self.given, self._cuts))
        for step, matched, own_cuts in sides:
            others = np.delete(step.spans.start, matched)
            differs[own_cuts.searchsorted(others, side="right") - 1] = True
        is_loose = np.r_[differs[pieces.gap], False] & ~pieces.is_cut
        kept = np.flatnonzero(~is_loose[first] & ~is_loose[last] & (spans.end > spans.start))
        if len(kept) > most:
            kept = np.sort(kept[np.argsort((spans.start - spans.end)[kept], kind="stable")[:most]])
        rows = np.r_[self.detailed.frame_rows[kept], np.full(len(unexplained), NO_LINK)]
        return rows, spans[kept].joined(unexplained)

    @cached_property
    def _pieces(self) -> _Pieces:
        frames = self.detailed.frames
        instants = np.unique(np.r_[self._cuts, frames.start, frames.end])
        pieces = Spans(instants[:-1], instants[1:])
        gap = self._cuts.searchsorted(pieces.start, side="right") - 1
        frame = enclosing(frames, np.zeros(len(frames), int), pieces, np.zeros(len(pieces), int))
        begun, ended = (
            np.sort(edge).searchsorted(pieces.start, "right") for edge in (frames.start, frames.end)
        )
        order = np.lexsort((pieces.start - pieces.end, begun - ended, gap))
        outermost = order[np.diff(gap[order], prepend=NO_LINK) > 0]
        length_ns, is_native = np.diff(instants), holds_at(self.detailed.is_native, frame)
        overhead_ns = _OF_A_CALL * length_ns.clip(max=_CALL_NS)
        overhead_ns += _OF_BYTECODE * (length_ns - _CALL_NS).clip(min=0) * ~is_native
        return _Pieces(
            gap=gap,
            length_ns=length_ns,
            overhead_ns=overhead_ns,
            first_of_gap=gap.searchsorted(gap),
            outermost=outermost,
            is_cut=np.isin(instants, self._cuts),
            first=instants.searchsorted(frames.start),
            last=instants.searchsorted(frames.end),
        )

    def _placed(self, cuts: Ints) -> tuple[Ints, Spans]:
        """Return each instant's time in the light step with these cuts, and the time left over."""
        pieces, had_ns = self._pieces, np.diff(cuts)
        gap, outermost = pieces.gap, pieces.outermost
        length_ns, overhead_ns = pieces.length_ns, pieces.overhead_ns
        excess_ns = np.diff(self._cuts) - had_ns
        share = (excess_ns / np.bincount(gap, overhead_ns, len(had_ns)).clip(min=1))[gap]
        true_ns = length_ns - share.clip(0, _MOST_OVERHEAD) * overhead_ns
        true_ns = np.maximum(true_ns, _LEAST_LEFT * length_ns)
        total_ns = np.bincount(gap, true_ns, len(had_ns))
        scale = had_ns / total_ns.clip(min=_LEAST_LEFT)
        scale[(scale > _MOST_STRETCH) & self._is_python] = 1
        true_ns *= scale[gap]
        left_ns = (had_ns - total_ns * scale)[gap[outermost]]
        true_ns[outermost] += left_ns
        before_ns = np.cumsum(true_ns) - true_ns
        in_gap_ns = (before_ns - before_ns[pieces.first_of_gap]).round().astype(np.int64)
        placed = np.maximum.accumulate(np.r_[cuts[gap] + in_gap_ns.clip(0, had_ns[gap]), cuts[-1]])
        left = Spans(placed[outermost], placed[outermost + 1])
        return placed, left[left_ns >= _SHORTEST_NOT_RECORDED_NS]


def _with_shapes(light: RawTrace, detail: RawTrace, lenders: Ints) -> RawTrace:
    """Give operators the inputs on which both detailed steps agree. Others vary, so are unknown."""
    events, given = light.events, detail.events
    columns = {}
    for column in ("input_shapes", "input_types"):
        first, second = (follow(codes(given, column), rows) for rows in lenders)
        columns[column] = texts_of(given, column, np.where(first == second, lenders[0], NO_LINK))
    rows = np.flatnonzero(~pd.isna(columns["input_types"]))
    record = ints(events, "record").astype(np.int32)
    lent = _LentArgs(light.args, record[rows], detail.args, ints(given, "record")[lenders[:, rows]])
    record[rows] = len(light.args) + np.arange(len(rows))
    args = ArgStore((*light.args.blocks, lent))
    return attrs.evolve(light, events=events.assign(record=record, **columns), args=args)


@frozen(eq=False, repr=False)
class _LentArgs:
    """Operators' own args, with the inputs that their two twins in the detailed capture share."""

    own: ArgStore
    own_records: Ints
    detail: ArgStore
    twins: Ints

    @property
    def records(self) -> int:
        return len(self.own_records)

    def get(self, positions: list[int]) -> list[Args]:
        distinct, twin = np.unique(self.twins[:, positions], axis=1, return_inverse=True)
        lent = [
            {key: one[key] for key in _INPUT_ARGS if key in one and one[key] == other.get(key)}
            for one, other in zip(*map(self.detail.get, distinct), strict=True)
        ]
        own = self.own.get(self.own_records[positions])
        return [args | lent[at] for args, at in zip(own, twin.ravel().tolist(), strict=True)]
