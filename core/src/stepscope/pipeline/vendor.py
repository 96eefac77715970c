"""Picks the vendor of a trace, and lets it remove its quirks."""

import attrs
import numpy as np
import pandas as pd

from stepscope.hooks.declarations import Claim
from stepscope.hooks.manager import GENERIC, Hooks
from stepscope.model.columns import among, ints, present, spans_of
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.raw import RawTrace
from stepscope.model.stored import StoredTrace
from stepscope.model.terms import Term, Terms
from stepscope.pipeline.classification import distinct_kinds
from stepscope.pipeline.reading import event_fields, standardise
from stepscope.spans.sets import Ints, Mask
from stepscope.support.errors import StepscopeError

_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
_NO_WORK = "gpu_user_annotation"
_ROUNDING_NS = 2
_MOST = 0.9
_LISTED = 3
_VENDOR_HOOKS = ("detect_vendor", "normalize_events", "classify_events", "trace_class")


def normalised(raw: RawTrace, hooks: Hooks, forced: str | None) -> tuple[str, RawTrace]:
    """Return the vendor of a recording, and the recording as that vendor reads it."""
    vendor = forced or strongest(claims_on(raw, hooks))
    if vendor == GENERIC:
        raw = _without_derived_lines(raw, hooks.terms())
    return vendor, without_quirks(raw, hooks, vendor)


def without_quirks(raw: RawTrace, hooks: Hooks, vendor: str) -> RawTrace:
    changed = hooks.normalize_events(raw, vendor)
    return standardise(changed, event_fields(hooks), vendor) if changed else raw


def claims_on(raw: RawTrace, hooks: Hooks) -> dict[str, Claim]:
    return hooks.detect_vendor(raw, distinct_kinds(raw.events))


def strongest(claims: dict[str, Claim]) -> str:
    """Return the plugin with the strongest claim. On a tie, the plugin asked first wins."""
    return max(claims, key=lambda plugin: claims[plugin].strength, default=GENERIC)


def stored_vendor(raw: RawTrace, hooks: Hooks) -> str | None:
    """Return the vendor stored in an export, or None if a vendor has to be picked."""
    if not isinstance(raw, StoredTrace):
        return None
    vendor = raw.manifest.vendor
    installed = any(one.name == vendor and one.hooks for one in hooks.statuses)
    is_usable = installed and vendor != GENERIC and vendor not in hooks.set_aside
    return vendor if raw.manifest.edited or is_usable else None


def check_vendor(vendor: str | None, hooks: Hooks) -> None:
    vendors = {name for hook in _VENDOR_HOOKS for name in hooks.implementers(hook)}
    vendors -= set(hooks.implementers("detect_framework")) - {*hooks.implementers("detect_vendor")}
    if vendor is None or vendor in vendors:
        return
    for status in hooks.statuses:
        if status.name == vendor and status.problem:
            raise StepscopeError(f"the vendor {vendor!r} cannot be used: {status.problem}.")
    raise StepscopeError(
        f"there is no vendor {vendor!r}. Install its plugin, or take one of these: "
        f"{', '.join(sorted(vendors))}."
    )


def _without_derived_lines(raw: RawTrace, terms: Terms) -> RawTrace:
    """Turn the events on lines that the profiler derived into annotations, as they are not work.

    A line is derived if its name or its process's name says so, or if `_retracing` finds it.
    """
    events, line = raw.events, ints(raw.events, "line")
    is_work = among(events, "category", _WORK)
    names = [(one.name or "", raw.plane_names.get(one.process, "")) for one in raw.lines]
    is_derived = np.array(
        [any(terms.search(Term.DERIVED_LINE, one) for one in both) for both in names], bool
    )
    is_derived[_retracing(events, is_work & ~is_derived[line])] = True
    rows = is_derived[line] & (is_work | among(events, "category", [""]))
    if not rows.any():
        return raw
    lines = [raw.lines[one] for one in pd.unique(line[rows])[:_LISTED]]
    listed = ", ".join(repr(one.name or one.thread) for one in lines)
    note = Diagnostic(
        "stored_timelines",
        rows.sum(),
        f"Events on lines that the profiler derived, such as {listed}, are not work. "
        "They count as annotations.",
        warning=False,
    )
    known = events["category"].cat.categories
    category = events["category"].cat.set_categories(known.union([_NO_WORK]))
    return attrs.evolve(
        raw,
        events=events.assign(category=category.mask(rows, _NO_WORK)),
        diagnostics=(*raw.diagnostics, note),
    )


def _retracing(events: pd.DataFrame, is_work: Mask) -> Ints:
    """Return the lines that have no stream or launch, and mostly start and end with real work."""
    line, spans = ints(events, "line"), spans_of(events)
    is_placed = is_work & (present(events, "stream") | present(events, "correlation"))
    in_doubt = is_work & ~np.isin(line, np.unique(line[is_placed]))
    if not (in_doubt.any() and is_placed.any()):
        return np.empty(0, np.int64)
    edges = np.sort(np.r_[spans.start[is_placed], spans.end[is_placed]])

    def at_an_edge(time_ns: Ints) -> Mask:
        before = np.searchsorted(edges, time_ns - _ROUNDING_NS)
        return np.searchsorted(edges, time_ns + _ROUNDING_NS, "right") > before

    fits = at_an_edge(spans.start[in_doubt]) & at_an_edge(spans.end[in_doubt])
    share = pd.Series(fits).groupby(line[in_doubt]).mean()
    return share.index[share >= _MOST].to_numpy()
