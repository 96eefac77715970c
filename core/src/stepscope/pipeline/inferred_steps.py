"""Makes steps of the iterations of a program's main loop, for a trace that has no step markers."""

import numpy as np
import pandas as pd

from stepscope.model.columns import among, has_role, ints, spans_of
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.terms import Terms
from stepscope.model.vocabulary import HOST_ROLES, WORK_ROLES, Role
from stepscope.pipeline.actions import Actions, Hashes, actions_of, found_in, sums
from stepscope.pipeline.loops import Loop, Sign, loop_of
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans, same_for
from stepscope.support.frozen import frozen
from stepscope.support.wording import counted, duration

# A first or last step is incomplete if its time may be off by over this share.
_LITTLE = 0.1
# Whole iterations may differ by this share of their heavy actions.
_NOISE = 0.02


@frozen(eq=False, repr=False)
class InferredSteps:
    """The steps' spans on the host, and which are `partial`: the trace lacks a part of them."""

    spans: Spans
    partial: Mask
    diagnostic: Diagnostic


def inferred_steps(events: pd.DataFrame, terms: Terms) -> InferredSteps | None:
    """Return the steps, or None if the trace does not show at least two."""
    # In a format with root events, work runs on threads of its own, and only links tell its step.
    actions = None if "root" in events else actions_of(events, terms)
    if actions is None or (loop := loop_of(actions, events, terms)) is None:
        return None
    edges, partial = _with_outer_iterations(actions, loop)
    if len(partial) < 2:
        return None
    cuts, lacking_ns = _cuts(actions, loop, edges)
    recording = _recording(events)
    spans, lacking_ns[-1] = _spans(actions, events, cuts, recording)
    lacking_ns[0] += _set_up_runs_for(events, int(spans.start[0]))
    partial[[0, -1]] |= lacking_ns > _LITTLE * np.median(spans.end - spans.start)
    if partial.all() or (spans.end <= spans.start).any():
        return None
    return InferredSteps(spans, partial, _diagnostic(events, loop, spans))


def _with_outer_iterations(actions: Actions, loop: Loop) -> tuple[Ints, Mask]:
    """Add the iterations before the first edge and after the last. Also return the partial ones."""
    names, edges = actions.name[actions.heavy], loop.edges
    sizes = np.diff(edges)
    before, after = int(edges[0]), int(len(names) - edges[-1])
    may_shift = loop.sign != Sign.PARTS and (loop.is_pattern or loop.openers is not None)
    if may_shift and 0 < before < sizes[0] and before + after == sizes[0] == sizes[-1]:
        # The evidence lies in the middle of each iteration, as a graph between eager operators.
        return np.r_[edges - before, len(names)], np.zeros(len(edges), bool)
    first, last = names[edges[0] : edges[1]], names[edges[-2] : edges[-1]]
    head, is_head_whole = _outer(names[:before][::-1], first[::-1], sizes)
    tail, is_tail_whole = _outer(names[edges[-1] :], last, sizes)
    partial = np.zeros(len(sizes), bool)
    # What lacks the evidence for an iteration is in no step, and nor is part of a pattern.
    if head and loop.sign != Sign.OPENS and (is_head_whole or not loop.is_pattern):
        edges, partial = np.r_[before - head, edges], np.r_[not is_head_whole, partial]
    if tail and loop.sign != Sign.CLOSES and (is_tail_whole or not loop.is_pattern):
        edges, partial = np.r_[edges, edges[-1] + tail], np.r_[partial, not is_tail_whole]
    if loop.sign == Sign.CLOSES and len(partial) > 1 and not after:
        # The recording may have ended between the updates of two optimisers.
        previous = names[edges[-3] : edges[-2]]
        partial[-1] |= same_for(last, previous) == len(last) < len(previous)
    return edges, partial


def _outer(names: Hashes, iteration: Hashes, sizes: Ints) -> tuple[int, bool]:
    """Return how many of the heavy actions beside a loop form an iteration, and if it is whole."""
    if same_for(names, iteration) == len(iteration) and len(names) > sizes.max():
        return len(iteration), True
    is_alike = len(names) and np.isin(names, iteration).mean() > 1 / 2
    fits = (1 - _NOISE) * sizes.min() <= len(names) <= (1 + _NOISE) * sizes.max()
    return len(names), bool(is_alike and fits)


def _cuts(actions: Actions, loop: Loop, edges: Ints) -> tuple[Ints, Ints]:
    """Return the action at which each step starts and the last ends, and the time that those lack.

    Light actions between two passes may end one step, as logging does, or start the next. Those
    that also follow the last pass end a step, and those that precede the first start one.
    """
    names, seams = actions.name, actions.seams[edges]
    inner = seams[1:-1]
    kind, _ = pd.factorize(sums(names, inner.start, inner.end))
    usual = np.flatnonzero(kind == np.bincount(kind).argmax())
    start, end = int(inner.start[usual[0]]), int(inner.end[usual[0]])
    seam = names[start:end]
    head, tail = names[seams.start[0] : seams.end[0]], names[seams.start[-1] : seams.end[-1]]
    leading, trailing = same_for(head[::-1], seam[::-1]), same_for(tail, seam)
    lead = len(seam) - trailing
    if leading > lead and (trailing == len(seam) or leading == seams.end[0]):
        lead = leading
    elif leading < lead:  # the iterations differ a little, so take the cut that fits both best
        after = np.r_[0, np.cumsum(found_in(seam, tail[: len(seam)]))]
        before = np.r_[0, np.cumsum(found_in(seam[::-1], head[::-1][: len(seam)]))]
        lead = leading + int((before + after[::-1])[leading : lead + 1].argmax())

    cuts = np.maximum(seams.end - lead, seams.start)
    if loop.closers is not None:
        closers = np.r_[NO_LINK, np.flatnonzero(loop.closers)]
        cuts = np.maximum(cuts, closers[np.searchsorted(closers, seams.end) - 1] + 1)
    is_opener = actions.has("fetch") | (False if loop.openers is None else loop.openers)
    openers = np.r_[np.flatnonzero(is_opener), len(actions)]
    opener = openers[np.searchsorted(openers, seams.start)]
    cuts = np.minimum(cuts, opener)

    lead = end - int(cuts[1:-1][usual[0]])
    trail = len(seam) - lead
    (own_lead, absent), (own_trail, _) = (
        _extent(head[::-1], seam[trail:][::-1]),
        _extent(tail, seam[:trail]),
    )
    cuts[0], cuts[-1] = seams.end[0] - own_lead, min(seams.start[-1] + own_trail, opener[-1])
    if loop.openers is not None and loop.closers is not None:  # a scope's own actions stay in it
        cuts[0] = min(cuts[0], opener[0])
        cuts[-1] = max(cuts[-1], closers[np.searchsorted(closers, seams.end[-1]) - 1] + 1)
    starts, at = actions.spans.start, inner.start[usual] + trail
    return cuts, np.array([np.median(starts[at + absent] - starts[at]), 0], np.int64)


def _extent(beside: Hashes, usual: Hashes) -> tuple[int, int]:
    """Return how many light actions beside the loop belong to it, and how many usual ones lack.

    Both sequences lead away from a pass. A first iteration may do a little more or less than the
    others, such as fill a cache, and still begin as they do.
    """
    same = same_for(beside, usual)
    if same == len(usual):
        return same, 0
    lengths = same + 1 + np.flatnonzero(beside[same:] == usual[-1])
    if len(lengths):
        length = int(lengths[abs(lengths - len(usual)).argmin()])
        if 2 * found_in(usual, beside[:length]).sum() > len(usual):
            return length, 0
    return same, len(usual) - same


def _recording(events: pd.DataFrame) -> tuple[int, int]:
    is_timed = has_role(events, *HOST_ROLES, *WORK_ROLES) | among(events, "category", ["trace"])
    spans = spans_of(events)[is_timed]
    return int(spans.start.min()), int(spans.end.max())


def _spans(
    actions: Actions, events: pd.DataFrame, cuts: Ints, recording: tuple[int, int]
) -> tuple[Spans, int]:
    """Return the steps' spans, which leave no gaps, and the time that the last one lacks.

    The time between two steps' actions goes to the earlier step, as far as the trace has as much
    time after the last step. The rest goes to the later step.
    """
    ends = np.maximum.accumulate(actions.spans.end)
    own = _with_scopes(
        actions, events, cuts, Spans(actions.spans.start[cuts[:-1]], ends[cuts[1:] - 1])
    )
    gaps_ns = np.maximum(own.start[1:] - own.end[:-1], 0)
    gap_ns = int(np.median(gaps_ns))
    room_before = max(own.start[0] - np.r_[recording[0], ends][cuts[0]], 0)
    room_after = max(np.r_[actions.spans.start, recording[1]][cuts[-1]] - own.end[-1], 0)
    after_ns = min(gap_ns, room_after)
    before_ns = min(gap_ns - after_ns, room_before)
    share = before_ns / gap_ns if gap_ns else 0
    between = own.start[1:] - (share * gaps_ns).astype(np.int64)
    spans = Spans(np.r_[own.start[0] - before_ns, between], np.r_[between, own.end[-1] + after_ns])
    return spans, int(gap_ns - before_ns - after_ns)


def _with_scopes(actions: Actions, events: pd.DataFrame, cuts: Ints, own: Spans) -> Spans:
    """Stretch each step over the annotations and frames that hold actions of that step alone."""
    is_scope = has_role(events, Role.ANNOTATION, Role.OPERATOR, Role.PYTHON_FRAME)
    scopes = spans_of(events)[is_scope & (ints(events, "line") == actions.line)]
    first, end = (np.searchsorted(actions.spans.start, edge) for edge in (scopes.start, scopes.end))
    step = np.searchsorted(cuts, first, side="right") - 1
    fits = (end > first) & (step >= 0) & (step < len(own))
    fits[fits] = end[fits] <= cuts[step[fits] + 1]
    start_ns, end_ns = own.start.copy(), own.end.copy()
    np.minimum.at(start_ns, step[fits], scopes.start[fits])
    np.maximum.at(end_ns, step[fits], scopes.end[fits])
    return Spans(start_ns, end_ns)


def _set_up_runs_for(events: pd.DataFrame, start_ns: int) -> int:
    """Return for how long the work that was launched before the first step goes on in it."""
    spans, launch = spans_of(events), ints(events, "launch")
    work = np.flatnonzero(launch != NO_LINK)
    earlier = work[spans.start[launch[work]] < start_ns]
    return int(spans.end[earlier].max(initial=start_ns) - start_ns)


def _diagnostic(events: pd.DataFrame, loop: Loop, steps: Spans) -> Diagnostic:
    spans = spans_of(events)[has_role(events, *HOST_ROLES, *WORK_ROLES)]
    launch = ints(events, "launch")
    work = np.flatnonzero(launch != NO_LINK)
    work = work[steps.containing(ints(events, "start_ns")[launch[work]]) != NO_LINK]
    end_ns = ints(events, "end_ns")[work].max(initial=steps.end[-1])
    sides = {"before": steps.start[0] - spans.start.min(), "after": spans.end.max() - end_ns}
    outside = [f"{duration(int(time))} {side}" for side, time in sides.items() if time > 0]
    rest = f" The {' and the '.join(outside)} them are in no step." if outside else ""
    return Diagnostic(
        "inferred_steps",
        len(steps),
        f"The trace has no step markers, so {counted(len(steps), 'step')} were inferred from "
        f"{loop.evidence}.{rest} To override this, name an event that marks them with "
        "--step-marker.",
    )
