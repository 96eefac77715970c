"""The stages that make a trace of one of our own exports.

An export may hold only part of a trace, so it stores its planes, steps and diagnostics, and if it
was edited, its classification and links. The stages of a recording work out the rest.
"""

import attrs
import numpy as np
import pandas as pd

from stepscope.hooks.rules import parse_rules
from stepscope.model.algebra import remove_lines
from stepscope.model.columns import (
    CLASSIFICATION,
    codes_for,
    has_role,
    ints,
    nullable,
    picked,
    with_codes,
    with_value,
)
from stepscope.model.counting import OF_INCOMPLETE_STEPS
from stepscope.model.diagnostics import (
    BACKLOG,
    IDLE_DEVICE,
    PLUGIN_SET_ASIDE,
    UNKNOWN_DEVICE_WORK,
    Diagnostic,
)
from stepscope.model.planes import next_line_id
from stepscope.model.serving_steps import are_serving
from stepscope.model.step_details import MarkerKind
from stepscope.model.stored import RULES_KEY, StoredTrace
from stepscope.model.trace import with_diagnostics
from stepscope.model.vocabulary import ANNOTATION_ROLES, Role
from stepscope.pipeline import captured_graphs, stages
from stepscope.pipeline.draft import Draft, Settings, Stage
from stepscope.pipeline.markers import with_drafts_joined, with_marker_roles
from stepscope.pipeline.steps import group_into_steps
from stepscope.pipeline.vendor import claims_on, stored_vendor, strongest, without_quirks
from stepscope.spans.sets import NO_LINK

_OF_STEPS = {BACKLOG, *OF_INCOMPLETE_STEPS, "work_outside_steps"}
_OF_CLASSIFICATION = {"no_plugin", "unknown_category", UNKNOWN_DEVICE_WORK, "unused_rules"}


def stages_for(draft: Draft) -> list[Stage]:
    """Return all the stages from the draft's raw trace to its finished trace."""
    if isinstance(draft.raw, StoredTrace):
        return _export_stages(draft.raw, draft.settings)
    return [*stages.recording_stages(), stages.derive_timelines]


def _export_stages(stored: StoredTrace, settings: Settings) -> list[Stage]:
    manifest, finds_steps = stored.manifest, settings.finds_steps
    is_edited = manifest.edited
    # An export need not list its incomplete steps. They are then found as for a recording.
    is_unjudged = manifest.incomplete_steps is None and not is_edited
    wanted: list[tuple[Stage, bool]] = [
        (_recognise, True),
        (_restore_places, True),
        (_restore_classification, is_edited),
        (_apply_rules, True),
        (stages.name_ops, True),
        (stages.link_events, True),
        (_restore_links, is_edited),
        (stages.match_graph_captures, True),
        (stages.find_steps if finds_steps else _restore_steps, True),
        (_restore_marker_roles, not finds_steps and not is_edited),
        (_regroup_serving_steps, not finds_steps and is_unjudged),
        (stages.infer_from_links, True),
        (stages.mark_traced_calls, True),
        (stages.judge_steps, finds_steps or is_unjudged),
        (stages.assemble, True),
        (_keep_what_still_holds, True),
        # A timeline that the algebra took out stays out.
        (stages.derive_timelines, not is_edited or settings != Settings()),
    ]
    return [stage for stage, applies in wanted if applies]


def _stored(draft: Draft) -> StoredTrace:
    assert isinstance(draft.raw, StoredTrace)
    return draft.raw


def _recognise(draft: Draft) -> None:
    stages.recognise(draft, _restore_vendor)


def _restore_vendor(draft: Draft) -> None:
    """Pick the vendor, and normalise again unless it is the one that the export keeps."""
    kept, forced = stored_vendor(draft.raw, draft.hooks), draft.settings.vendor
    draft.vendor = forced or kept or strongest(claims_on(draft.raw, draft.hooks))
    if draft.vendor != kept:
        changed = without_quirks(draft.raw, draft.hooks, draft.vendor)
        draft.raw = attrs.evolve(draft.raw, **attrs.asdict(changed, recurse=False))


def _restore_places(draft: Draft) -> None:
    draft.planes = _stored(draft).manifest.planes
    device = np.full(next_line_id(draft.planes), NO_LINK, np.int32)
    derived = np.zeros(len(device), bool)
    for plane in draft.planes:
        for line in plane.lines:
            device[line.id] = NO_LINK if plane.device is None else plane.device
            derived[line.id] = line.derived
    lines = ints(draft.events, "line")
    events = with_value(draft.events, "role", derived[lines], Role.DERIVED)
    draft.events = events.assign(device=nullable(device[lines], device[lines] == NO_LINK))


def _restore_classification(draft: Draft) -> None:
    for column in CLASSIFICATION:
        draft.events = with_codes(draft.events, column, codes_for(column, draft.raw.events[column]))


def _apply_rules(draft: Draft) -> None:
    """Apply the user's rules, and the export's own unless it is edited and has their results."""
    is_edited, kept = _stored(draft).manifest.edited, draft.raw.metadata.get(RULES_KEY)
    rules = parse_rules(kept, draft.path) if isinstance(kept, dict) and not is_edited else ()
    stages.apply_user_rules(draft, rules, is_edited)


def _restore_links(draft: Draft) -> None:
    stored = draft.raw.events
    rows = pd.Series(draft.events.index, ints(stored, "row"))
    rows = rows[~rows.index.duplicated()]
    links = {
        link: rows.reindex(ints(stored, link), fill_value=NO_LINK).to_numpy(np.int32)
        for link in ("parent", "launch")
    }
    draft.events = draft.events.assign(**links).drop(columns="row")


def _restore_steps(draft: Draft) -> None:
    stored = _stored(draft)
    draft.steps, draft.markers = stored.steps, stored.markers
    draft.incomplete_steps = frozenset(stored.manifest.incomplete_steps or ())


def _restore_marker_roles(draft: Draft) -> None:
    events, times = draft.events, ["start_ns", "end_ns"]
    found = picked(events, ["name", *times], has_role(events, Role.STEP_MARKER, *ANNOTATION_ROLES))
    markers = draft.markers.query("kind == 'explicit_host'")
    pairs = found.reset_index().merge(markers, on=times, suffixes=("", "_of_step"))
    # A step's name may be its marker's with a number added.
    names = zip(pairs["name"], pairs["name_of_step"], strict=True)
    same = np.array([step.startswith(name) for name, step in names], bool)
    draft.events = with_marker_roles(events, ints(pairs, "index")[same], draft.terms)


def _regroup_serving_steps(draft: Draft) -> None:
    """Stretch serving steps over their sampling, if the export lists no incomplete steps."""
    batch_of = draft.hooks.describe_batch
    if not are_serving(draft.markers["name"], batch_of):
        return
    chosen = with_drafts_joined(
        MarkerKind.EXPLICIT_HOST, draft.markers.drop(columns="kind"), batch_of
    )
    first_ns = draft.steps["start_ns"].min()
    draft.events, steps = group_into_steps(draft.events, chosen, batch_of)
    draft.steps = steps.assign(start_ns=steps["start_ns"].clip(lower=first_ns))
    draft.markers = chosen.on_host


def _keep_what_still_holds(draft: Draft) -> None:
    """Keep the export's diagnostics and timelines, as far as this load leaves them true."""
    trace, settings, manifest = draft.trace, draft.settings, _stored(draft).manifest
    is_changed = any(
        (settings.finds_steps, settings.rules, settings.captures, trace.vendor != manifest.vendor)
    )
    diagnostics = _after_a_change(draft) if is_changed else _as_stored(draft)
    if not manifest.edited:  # this load asked its own plugins
        diagnostics = [
            one
            for one in diagnostics
            if one.code != PLUGIN_SET_ASIDE or one in draft.raw.diagnostics
        ]
    if is_changed or settings.steps_only or settings.symbol_resolver:
        derived = [line for plane in trace.planes for line in plane.lines if line.derived]
        trace = remove_lines(trace, derived)
    trace = attrs.evolve(trace, diagnostics=diagnostics, edited=manifest.edited, exported=True)
    draft.trace = with_diagnostics(trace, draft.hooks.failures)


def _after_a_change(draft: Draft) -> list[Diagnostic]:
    """Return this load's diagnostics, and the stored ones that the new settings leave true."""
    found, kept = draft.trace.diagnostics, _stored(draft).manifest.diagnostics
    outdated = _OF_CLASSIFICATION | {one.code for one in found}
    if draft.settings.captures:
        outdated |= set(captured_graphs.CODES)
    if draft.settings.finds_steps:
        outdated |= {one.code for one in kept if one.code.endswith("_steps")} | _OF_STEPS
    return [*found, *(one for one in kept if one.code not in outdated)]


def _as_stored(draft: Draft) -> list[Diagnostic]:
    """Return the stored diagnostics, with new ones on steps if incomplete steps were not stored."""
    manifest = _stored(draft).manifest
    if manifest.incomplete_steps is not None:
        return [*draft.raw.diagnostics, *manifest.diagnostics]
    kept = [one for one in manifest.diagnostics if manifest.edited or one.code not in _OF_STEPS]
    lacking = {*_OF_STEPS, IDLE_DEVICE, UNKNOWN_DEVICE_WORK} - {one.code for one in kept}
    added = [one for one in draft.trace.diagnostics if one.code in lacking]
    return [*draft.raw.diagnostics, *kept, *added]
