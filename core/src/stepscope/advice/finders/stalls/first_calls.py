"""The first calls that took far longer than later ones, where no event says why.

A profiler may record neither the making of a context nor the loading of a kernel. They then show
only as an ordinary call that stalls once.
"""

import numpy as np
import pandas as pd

from stepscope.model.columns import among, codes, has_role, ints, ints_at, picked, present, spans_of
from stepscope.model.links import final_launches
from stepscope.model.terms import Term
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import (
    CALL_ROLES,
    OPERATOR_ROLES,
    TREE_ROLES,
    WORK_ROLES,
    EventType,
    Role,
)
from stepscope.spans.nesting import follow, holds_at, lie_in, sum_by
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.frozen import frozen

SHORTEST_STALL_NS = 1_000_000
# A first call takes this many times as long as the usual later one, and as the slowest.
FAR, _BEYOND_ALL = 10, 3
# No runtime call has this much to do in a steady step, so it needs no later one to compare with.
_ODD_BY_ITSELF_NS = 100_000_000
# Some calls first come in the second step, as the sum of two gradients does.
_EARLY_STEPS, _COMPARED_STEPS = 2, 8
# The calls whose time depends neither on the device nor on the size of a copy.
_STEADY_CALLS = (
    *(Role.LAUNCH, Role.GRAPH_LAUNCH, Role.FILL_LAUNCH),
    *(Role.ALLOCATION, Role.FREE, Role.RUNTIME_CALL),
)


@frozen(eq=False, repr=False)
class SlowCalls:
    """Rows of host events, each with the time of its own that a later call does not take."""

    rows: Ints
    excess_ns: Ints


def starts_cold(trace: Trace) -> bool:
    """Tell whether the recording may hold the program's first step. Steps count from 0 or 1."""
    return len(trace.shared_steps) > 0 and ints(trace.shared_steps, "step")[0] <= 1


def slow_first_calls(trace: Trace, windows: Spans, explained: Mask, least_ns: float) -> SlowCalls:
    """Return the slow first calls in the first of these steps, if they may add up to `least_ns`.

    A first call is not slow while a device works, or while one of the events `explained` is open.
    """
    events = trace.shared_events
    spans, nothing = spans_of(events), SlowCalls(*np.empty((2, 0), np.int64))
    windows = windows[:_COMPARED_STEPS]
    rows = np.flatnonzero(has_role(events, *TREE_ROLES) & (spans.start < windows.end[-1]))
    spans, (parent, role) = spans[rows], _tree_of(events, rows)
    is_loader = has_role(role, Role.DATA_LOADER)
    is_judged = is_loader | has_role(role, *OPERATOR_ROLES, *_STEADY_CALLS)
    is_judged |= has_role(role, Role.COLLECTIVE_ANNOTATION) | _of_a_runtime(role)
    is_early = spans.start < windows.end[:_EARLY_STEPS][-1]

    def own_part(time_ns: Ints) -> Ints:
        return np.where(is_loader, time_ns, time_ns - sum_by(parent, time_ns, len(rows)))

    # This cheap test lets few warm traces through: a slow call is far from the fastest of its name.
    name, whole_ns = codes(events, "name")[rows], own_part(spans.end - spans.start)
    fastest_ns = np.full(int(name.max(initial=0)) + 1, _ODD_BY_ITSELF_NS // FAR)
    np.minimum.at(fastest_ns, name, whole_ns)
    needed_ns = (FAR * fastest_ns).clip(min=SHORTEST_STALL_NS)[name]

    def suspects(own_ns: Ints) -> Mask:
        found: Mask = is_judged & is_early & (own_ns >= needed_ns)
        return found & bool(own_ns[found].sum() >= least_ns)

    if not suspects(whole_ns).any():
        return nothing
    taken = spans_of(events)[explained | has_role(events, *WORK_ROLES)]
    own_ns = own_part(spans.end - spans.start - taken.covered_within(spans))
    if not (is_suspect := suspects(own_ns)).any():
        return nothing
    is_judged &= np.isin(name, name[is_suspect]) & ~lie_in(parent, is_loader)
    calls = _calls_of(trace, rows, parent, is_judged, windows)
    at = calls.index.to_numpy()
    calls = calls.assign(own_ns=own_ns[at], whole_ns=whole_ns[at], is_early=is_early[at])
    excess_ns = _excess(calls)
    return SlowCalls(rows[at[excess_ns > 0]], excess_ns[excess_ns > 0])


def _tree_of(events: pd.DataFrame, rows: Ints) -> tuple[Ints, pd.DataFrame]:
    """Return the position of each row's parent among the rows, and their roles and types."""
    position = np.full(len(events), NO_LINK)
    position[rows] = np.arange(len(rows))
    return follow(position, ints_at(events, "parent", rows)), picked(events, ["role", "type"], rows)


def _of_a_runtime(table: pd.DataFrame) -> Mask:
    """Return the spans with which a runtime of compiled programs marks its own work."""
    return has_role(table, Role.ANNOTATION) & among(table, "type", [EventType.HOST_COMPUTE])


def _calls_of(trace: Trace, rows: Ints, parent: Ints, chosen: Mask, windows: Spans) -> pd.DataFrame:
    """Return the chosen calls that can be compared: their `kind`, and whether each `is_first`.

    The index is the position in `rows`. `needs` is how many later calls it takes to judge one.
    """
    events = trace.shared_events
    own = picked(events, ["name", "role", "type", "input_shapes", "input_types"], rows)
    spans, name = spans_of(events)[rows], codes(own, "name")
    is_call, has_shapes = has_role(own, *CALL_ROLES), present(own, "input_shapes")
    # An operator that calls the runtime only dispatches, so its sizes matter little.
    dispatches = sum_by(parent, is_call.astype(np.int64), len(rows)) > 0
    dispatches |= _of_a_runtime(own) & bool(trace.devices)
    step = windows.containing(spans.start)
    is_unsized = ~(has_shapes | is_call | has_role(own, Role.DATA_LOADER))
    chosen = chosen & (~is_unsized | dispatches | (len(windows) > 1))
    # To read a value is to wait for all that came before, whether or not a call shows that.
    chosen &= ~trace.terms.rows(own, Term.READS_A_VALUE)

    # A runtime call is a first one if its operator's call is, or if its kernel is new.
    needed = chosen.copy()
    needed[np.isin(name, follow(name, parent[chosen & is_call]))] = True
    kind = _numbered(
        needed, name, codes(own, "input_shapes"), codes(own, "input_types"), dispatches
    )
    is_first = _begin_first(spans, kind)
    if len(windows) > 1:  # with no shapes, any call of the first step may have new ones
        is_first |= is_unsized & (step == 0)
    launch, kernel = final_launches(events), np.full(len(events), NO_LINK)
    work = np.flatnonzero(launch != NO_LINK)[::-1]
    kernel[launch[work]] = codes(events, "name")[work]
    is_new = _begin_first(spans, _numbered(chosen & is_call, name, kernel[rows]))
    in_first = holds_at(is_first & has_role(own, *OPERATOR_ROLES), parent)
    is_first = np.where(is_call, is_new | (in_first & (kernel[rows] == NO_LINK)), is_first)
    table = {"kind": np.where(is_call, NO_LINK - name, kind), "step": step, "is_first": is_first}
    # In one step, a loader's only other call may be the one that finds it empty.
    table["needs"] = 1 + (has_role(own, Role.DATA_LOADER) & (len(windows) == 1))
    is_memory = has_role(own, Role.ALLOCATION, Role.FREE)
    return pd.DataFrame({**table, "is_call": is_call, "is_memory": is_memory})[chosen]


def _numbered(chosen: Mask, *keys: Ints | Mask) -> Ints:
    """Number the distinct keys of the chosen positions. The others get NO_LINK."""
    table = pd.DataFrame(dict(enumerate(key[chosen] for key in keys)))
    found = np.full(len(chosen), NO_LINK)
    found[chosen] = table.groupby(list(table.columns), sort=False).ngroup()
    return found


def _begin_first(spans: Spans, kind: Ints) -> Mask:
    """Return the spans that begin before any of their kind has ended, as on several threads."""
    ended_ns = np.full(kind.max(initial=0) + 2, np.iinfo(np.int64).max)
    np.minimum.at(ended_ns, kind, np.maximum(spans.end, spans.start + 1))
    found: Mask = (spans.start < ended_ns[kind]) & (kind != NO_LINK)
    return found


def _excess(calls: pd.DataFrame) -> Ints:
    """Return the time that each call takes for being a first one, which is 0 for most."""
    own_ns, is_first = ints(calls, "own_ns"), calls["is_first"].to_numpy()
    is_call = calls["is_call"].to_numpy()
    # Later calls count whole, as one that a busy device hides is no faster for that.
    later = calls[~is_first].groupby("kind")["whole_ns"]
    of_all = calls.groupby("kind")["whole_ns"].quantile(0.5, interpolation="lower")
    usual_ns, slowest_ns, repeats, middle_ns = (
        one.reindex(calls["kind"]).to_numpy(float)
        for one in (later.median(), later.max(), later.size(), of_all)
    )
    # A launch that is slow for most kernels is slow by its nature.
    usual_ns = np.where(is_call, np.maximum(usual_ns, middle_ns), usual_ns)
    stalls = (own_ns >= SHORTEST_STALL_NS) & (own_ns >= FAR * usual_ns)
    is_slow = stalls & (own_ns >= _BEYOND_ALL * slowest_ns) & (repeats >= calls["needs"].to_numpy())
    is_slow |= np.isnan(usual_ns) & is_call & (own_ns >= _ODD_BY_ITSELF_NS)
    is_slow &= is_first & calls["is_early"].to_numpy()
    excess_ns = own_ns - np.nan_to_num(usual_ns).clip(min=0).astype(np.int64)
    # Where later calls stall as much as first ones, being first explains nothing.
    is_noise = stalls & ~is_first & ~calls["is_memory"].to_numpy()
    noise_ns = sum_by(ints(calls, "step")[is_noise], excess_ns[is_noise], _COMPARED_STEPS).max()
    found: Ints = excess_ns * (is_slow & (excess_ns[is_slow].sum() > noise_ns))
    return found
