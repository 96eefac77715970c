"""The stages after reading: pick the vendor, normalise, classify, link, group, derive."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import attrs
import numpy as np
import pandas as pd

from stepscope.hooks.blame import blaming
from stepscope.hooks.manager import GENERIC, Hooks
from stepscope.hooks.rules import UserRule
from stepscope.model.algebra import remove_lines
from stepscope.model.counting import OF_INCOMPLETE_STEPS, idle_device_note
from stepscope.model.diagnostics import BACKLOG, IDLE_DEVICE, UNKNOWN_DEVICE_WORK, Diagnostic
from stepscope.model.overruns import overrun_warning
from stepscope.model.raw import RawTrace
from stepscope.model.stored import StoredTrace
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import Role
from stepscope.pipeline import captured_graphs
from stepscope.pipeline.captured_graphs import GraphCapture
from stepscope.pipeline.checks import OPTIONAL, check, optional_data
from stepscope.pipeline.classification import (
    SymbolResolver,
    classify,
    place,
    resolve_symbols,
    with_families_of_ops,
    with_user_rules,
)
from stepscope.pipeline.completeness import incomplete_steps, without_backlog
from stepscope.pipeline.inference import infer
from stepscope.pipeline.linking import link_launches, link_parents, link_stalls
from stepscope.pipeline.markers import choose_markers
from stepscope.pipeline.restore import (
    restore_classification,
    restore_links,
    restore_marker_roles,
    restore_places,
    restore_steps,
)
from stepscope.pipeline.steps import group_by_roots, group_into_steps
from stepscope.pipeline.timelines import STEPS_PLUGIN, add_timelines
from stepscope.pipeline.vendor import normalised
from stepscope.support.errors import TraceError

ONLY_STEPS = (STEPS_PLUGIN,)
_OF_STEPS = {BACKLOG, *OF_INCOMPLETE_STEPS, "work_outside_steps"}


@attrs.frozen
class Settings:
    step_marker: re.Pattern[str] | None = None
    steps_only: bool = False
    symbol_resolver: SymbolResolver | None = None
    vendor: str | None = None
    rules: tuple[UserRule, ...] = ()
    captures: tuple[GraphCapture, ...] = ()

    @property
    def finds_steps(self) -> bool:
        """Whether the steps of an export must be found afresh."""
        marks = any(rule.answers.get("role") == Role.STEP_MARKER for rule in self.rules)
        return marks or self.step_marker is not None


def build_trace(
    take_raw: Callable[[], RawTrace], path: Path, rank: int, hooks: Hooks, settings: Settings
) -> Trace:
    """`rank` is used if the file states none. Nobody else need keep the raw trace alive."""
    only = ONLY_STEPS if settings.steps_only else None
    # Popped from a list, so that no name here keeps the old table alive beside the new.
    traces = [recorded_trace(take_raw(), path, rank, hooks, settings)]
    if traces[0].edited and settings == Settings():
        return traces[0]  # a timeline that was taken out stays out
    return add_timelines(traces.pop(), hooks, only)


def recorded_trace(raw: RawTrace, path: Path, rank: int, hooks: Hooks, settings: Settings) -> Trace:
    vendor, raw = normalised(raw, hooks, settings.vendor)
    if raw.events.empty and not isinstance(raw, StoredTrace):
        raise TraceError(f"{path}: it holds no events, as the vendor {vendor!r} reads it.")
    events = classify(raw.events, hooks, [vendor, GENERIC])
    edited = isinstance(raw, StoredTrace) and raw.manifest.edited
    if isinstance(raw, StoredTrace):
        events, planes = restore_places(events, raw)
        events = restore_classification(events, raw) if edited else events
    events, raw = with_user_rules(events, raw, settings.rules, path)
    stored = raw if isinstance(raw, StoredTrace) else None
    if not stored:
        events, planes = place(events, raw)
    if settings.symbol_resolver:
        events = resolve_symbols(events, settings.symbol_resolver)
    events = with_families_of_ops(events, hooks, [vendor, GENERIC])
    events, outlasting = link_parents(events)
    events, link_diagnostics = link_launches(link_stalls(events))
    link_diagnostics.append(outlasting)
    if stored and edited:
        events = restore_links(events, stored)
    rank = rank if raw.rank is None else raw.rank
    if settings.captures:
        events, of_captures = captured_graphs.with_captures(
            events, raw.args, settings.captures, rank
        )
        link_diagnostics += of_captures

    events, steps, markers, found = _grouped(events, raw, settings, path)
    events, inference_diagnostics = infer(captured_graphs.with_captured_families(events))
    steps, incomplete, of_steps = _judged(events, steps, markers, raw, settings)
    devices = [plane.device for plane in planes if plane.device is not None]
    found += (*of_steps, idle_device_note(events, devices))
    found = (*raw.diagnostics, *found, *check(events, steps, vendor), *link_diagnostics)
    found += (*inference_diagnostics, *optional_data(events, raw.args))

    make = partial(
        hooks.trace_class(vendor),
        source=str(path),
        vendor=vendor,
        rank=rank,
        base_time_ns=raw.base_time_ns,
        metadata=raw.metadata,
        device_properties=raw.device_properties,
        planes=planes,
        diagnostics=[_advised(one, raw) for one in found],
        events=events.assign(level=_levels(events)),
        steps=steps,
        incomplete_steps=incomplete,
        markers=markers,
        args=raw.args,
        edited=edited,
        exported=stored is not None,
    )
    with blaming(vendor, "its subclass of Trace"):
        trace = make()
        trace = attrs.evolve(trace, diagnostics=(*trace.diagnostics, overrun_warning(trace)))
    return _with_what_was_stored(trace, stored, settings) if stored else trace


def _grouped(
    events: pd.DataFrame, raw: RawTrace, settings: Settings, path: Path
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, tuple[Diagnostic, ...]]:
    """Return the events with their steps, the windows, the host's markers and the diagnostics."""
    if isinstance(raw, StoredTrace) and not settings.finds_steps:
        if raw.manifest.edited:
            return events, raw.steps, raw.markers, ()
        return *restore_steps(restore_marker_roles(events, raw), raw), ()
    events, chosen = group_by_roots(events, settings.step_marker) or choose_markers(
        events, settings.step_marker, str(path)
    )
    return *group_into_steps(events, chosen), chosen.on_host, chosen.diagnostics


def _judged(
    events: pd.DataFrame,
    steps: pd.DataFrame,
    markers: pd.DataFrame,
    raw: RawTrace,
    settings: Settings,
) -> tuple[pd.DataFrame, frozenset[int], list[Diagnostic]]:
    """Leave out the backlog and find the incomplete steps, unless an export has done so."""
    damage = raw.diagnostics
    if isinstance(raw, StoredTrace):
        incomplete, damage = raw.manifest.incomplete_steps, raw.manifest.diagnostics
        if not settings.finds_steps and (incomplete is not None or raw.manifest.edited):
            return steps, frozenset(incomplete or ()), []
    steps, backlog = without_backlog(events, steps)
    numbers, found = incomplete_steps(events, steps, markers, raw, damage)
    return steps, numbers, [backlog, *found]


def _levels(events: pd.DataFrame) -> "pd.Series[int] | np.int16":
    return events["level"].fillna(0).astype("int16") if "level" in events else np.int16(0)


def _advised(diagnostic: Diagnostic, raw: RawTrace) -> Diagnostic:
    advice = raw.advice.get(diagnostic.code, "")
    message = f"{diagnostic.message} {advice}"
    return attrs.evolve(diagnostic, message=message.strip())


def _with_what_was_stored(trace: Trace, stored: StoredTrace, settings: Settings) -> Trace:
    """Keep an export's diagnostics and timelines, as far as this load leaves them true."""
    kept = stored.manifest.diagnostics
    changed = (
        settings.finds_steps
        or settings.rules
        or settings.captures
        or trace.vendor != stored.manifest.vendor
    )
    if changed:
        outdated = {
            "no_plugin",
            "unknown_category",
            UNKNOWN_DEVICE_WORK,
            "unused_rules",
            *(one.code for one in trace.diagnostics),
        }
        if settings.captures:
            outdated |= set(captured_graphs.CODES)
        if settings.finds_steps:
            outdated |= {one.code for one in kept if one.code.endswith("_steps")} | _OF_STEPS
        kept = (*trace.diagnostics, *(one for one in kept if one.code not in outdated))
    else:
        if stored.manifest.incomplete_steps is None and not stored.manifest.edited:
            kept = tuple(one for one in kept if one.code not in _OF_STEPS)
        # An export from an earlier release lacks the notes that came with later tables.
        lacking = {*OPTIONAL, IDLE_DEVICE, UNKNOWN_DEVICE_WORK}
        lacking |= _OF_STEPS if stored.manifest.incomplete_steps is None else set()
        lacking -= {one.code for one in kept}
        kept = (
            *stored.diagnostics,
            *kept,
            *(one for one in trace.diagnostics if one.code in lacking),
        )
    if changed or settings.steps_only or settings.symbol_resolver:
        derived = [line for plane in trace.planes for line in plane.lines if line.derived]
        trace = remove_lines(trace, derived)
    return attrs.evolve(trace, diagnostics=kept, edited=stored.manifest.edited)
