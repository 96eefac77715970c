"""The stages that make a trace of a recording. Each reads the draft and adds its part."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np
import pandas as pd

from stepscope.hooks.blame import blaming
from stepscope.hooks.manager import OWN_PREFIX
from stepscope.hooks.rules import UserRule
from stepscope.model.columns import ints
from stepscope.model.counting import idle_device_note
from stepscope.model.joining import concatenate
from stepscope.model.overruns import overrun_warning
from stepscope.model.trace import Trace, with_diagnostics
from stepscope.pipeline.backlog import without_backlog
from stepscope.pipeline.captured_graphs import with_captured_families, with_captures
from stepscope.pipeline.checks import check, optional_data
from stepscope.pipeline.classification import (
    classify,
    distinct_kinds,
    place,
    resolve_symbols,
    with_families_of_ops,
)
from stepscope.pipeline.completeness import incomplete_steps
from stepscope.pipeline.draft import Draft, Stage
from stepscope.pipeline.inference import infer
from stepscope.pipeline.linking import link_launches, link_parents, link_stalls
from stepscope.pipeline.markers import choose_markers
from stepscope.pipeline.reading import event_fields
from stepscope.pipeline.steps import group_by_roots, group_into_steps
from stepscope.pipeline.timelines import STEPS_PLUGIN, derived
from stepscope.pipeline.traced_calls import with_traced_calls
from stepscope.pipeline.user_rules import with_user_rules
from stepscope.pipeline.vendor import normalised
from stepscope.support.errors import PluginError, TraceError
from stepscope.support.memory import EVENTS_WORTH_A_RELEASE, release_unused
from stepscope.support.pandas_versions import arrays_of, with_arrays

_NO_EVENTS = pd.DataFrame()


def recording_stages() -> list[Stage]:
    return [
        recognise,
        apply_user_rules,
        place_events,
        name_ops,
        link_events,
        match_graph_captures,
        find_steps,
        infer_from_links,
        mark_traced_calls,
        judge_steps,
        assemble,
    ]


def recognise(draft: Draft, find_vendor: Stage | None = None) -> None:
    """Find the vendor and the frameworks, and let them classify the events.

    If one of them fails, all of this is done again without it, so that none of its work stays.
    """
    raw, rank, hooks, forced = draft.raw, draft.rank, draft.hooks, draft.settings.vendor

    def attempt() -> None:
        if forced in hooks.set_aside:
            raise PluginError(hooks.set_aside[str(forced)])
        draft.raw, draft.rank = raw, rank
        (find_vendor or _pick_vendor)(draft)
        _find_frameworks(draft)
        _classify_events(draft)

    # Ask for these first, so that a plugin which fails in them makes no claim.
    event_fields(hooks)
    hooks.terms()
    hooks.surviving(attempt)


def _pick_vendor(draft: Draft) -> None:
    """Pick the vendor and remove its quirks. The reader cannot, as vendors share formats."""
    draft.vendor, draft.raw = normalised(draft.raw, draft.hooks, draft.settings.vendor)
    if draft.raw.events.empty:
        raise TraceError(
            f"{draft.path}: it holds no events, as the vendor {draft.vendor!r} reads it."
        )


def _find_frameworks(draft: Draft) -> None:
    claims = draft.hooks.detect_framework(draft.raw, distinct_kinds(draft.raw.events))
    draft.frameworks = tuple(claims)
    draft.raw = attrs.evolve(draft.raw, flow_points=None)  # no plugin sees the raw trace again


def _classify_events(draft: Draft) -> None:
    draft.trace_class = draft.hooks.trace_class(draft.vendor)
    draft.rank = draft.rank if draft.raw.rank is None else draft.raw.rank
    draft.events = classify(
        draft.raw.events, draft.hooks, draft.classifiers, kept=draft.installed_frameworks
    )


def apply_user_rules(
    draft: Draft, stored: Sequence[UserRule] = (), is_edited: bool = False
) -> None:
    draft.events, draft.raw = with_user_rules(
        draft.events, draft.raw, draft.settings.rules, stored, is_edited
    )


def place_events(draft: Draft) -> None:
    draft.events, draft.planes = place(draft.events, draft.raw)


def name_ops(draft: Draft) -> None:
    """Give compiled kernels their framework op, and that op's family."""
    if resolver := draft.settings.symbol_resolver:
        draft.events = resolve_symbols(draft.events, resolver)
    draft.events = draft.hooks.surviving(
        partial(with_families_of_ops, draft.events, draft.hooks, draft.classifiers)
    )


def link_events(draft: Draft) -> None:
    draft.events, outlasting = link_parents(draft.events, draft.jobs)
    draft.events, found = link_launches(link_stalls(draft.events))
    draft.of_links += [*found, outlasting]


def match_graph_captures(draft: Draft) -> None:
    if captures := draft.settings.captures:
        draft.events, found = with_captures(
            draft.events, draft.raw.args, captures, draft.rank, draft.terms
        )
        draft.of_links += found


def find_steps(draft: Draft) -> None:
    pattern = draft.settings.step_marker
    draft.events, chosen = group_by_roots(draft.events, pattern, draft.terms) or choose_markers(
        draft.events, pattern, str(draft.path), draft.hooks
    )
    draft.events, draft.steps = group_into_steps(draft.events, chosen, draft.hooks.describe_batch)
    draft.markers, draft.incomplete_steps = chosen.on_host, chosen.partial
    draft.of_steps += chosen.diagnostics


def infer_from_links(draft: Draft) -> None:
    draft.events, found = infer(with_captured_families(draft.events), draft.terms)
    draft.of_links += found


def mark_traced_calls(draft: Draft) -> None:
    draft.events, found = with_traced_calls(draft.events, draft.terms)
    draft.of_links += found


def judge_steps(draft: Draft) -> None:
    """Leave the backlog out of the first step, and find the incomplete steps."""
    draft.steps, backlog = without_backlog(draft.events, draft.steps)
    draft.incomplete_steps, found = incomplete_steps(
        draft.events, draft.steps, draft.markers, draft.raw, draft.terms, draft.incomplete_steps
    )
    draft.of_steps += [backlog, *found]


def assemble(draft: Draft) -> None:
    """Say what the trace lacks, and hand the table over to the vendor's `Trace`."""
    raw, events = draft.raw, draft.events
    devices = [plane.device for plane in draft.planes if plane.device is not None]
    found = [
        *raw.diagnostics,
        *draft.of_steps,
        idle_device_note(events, devices),
        *check(events, draft.steps, draft.vendor),
        *draft.of_links,
        *optional_data(events, raw.args, draft.terms),
    ]
    diagnostics = [
        attrs.evolve(one, message=f"{one.message} {raw.advice.get(one.code, '')}".strip())
        for one in found
    ]
    level = ints(events, "level", 0) if "level" in events else np.zeros(len(events), np.int8)
    fields = {
        "source": str(draft.path),
        "vendor": draft.vendor,
        "frameworks": tuple(
            dict.fromkeys(one.removeprefix(OWN_PREFIX) for one in draft.frameworks)
        ),
        "rank": draft.rank,
        "base_time_ns": raw.base_time_ns,
        "metadata": raw.metadata,
        "device_properties": raw.device_properties,
        "planes": draft.planes,
        "diagnostics": diagnostics,
        "events": with_arrays(events, level=level.astype(np.int16)),
        "steps": draft.steps,
        "incomplete_steps": draft.incomplete_steps,
        "terms": draft.terms,
        "markers": draft.markers,
        "args": raw.args,
    }
    trace = draft.hooks.surviving(partial(_as_the_vendors, draft, fields))
    draft.trace = with_diagnostics(trace, draft.hooks.failures)
    draft.raw, draft.events = attrs.evolve(raw, events=_NO_EVENTS), _NO_EVENTS


def _as_the_vendors(draft: Draft, fields: dict[str, Any]) -> Trace:
    with blaming(draft.vendor, "its subclass of Trace"):
        trace = (Trace if draft.vendor in draft.hooks.set_aside else draft.trace_class)(**fields)
        return with_diagnostics(trace, [overrun_warning(trace)])


def derive_timelines(draft: Draft) -> None:
    """Add the plugins' timelines to the trace."""
    only = [STEPS_PLUGIN] if draft.settings.steps_only else None
    planes, parts, args = derived(draft.trace, draft.hooks, only)
    # Let go of the old table first, as holding it beside the new would double the memory.
    columns = arrays_of(draft.trace.shared_events)
    draft.trace = attrs.evolve(draft.trace, planes=planes, events=_NO_EVENTS, args=args)
    events = concatenate([columns, *parts])
    draft.trace = attrs.evolve(draft.trace, events=events)
    draft.trace = with_diagnostics(draft.trace, draft.hooks.failures)
    if len(events) > EVENTS_WORTH_A_RELEASE:
        release_unused()
