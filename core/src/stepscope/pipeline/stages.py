"""The stages in order: read, pick the vendor, normalise, classify, link, group, derive."""

import re
from pathlib import Path

import numpy as np

from stepscope.errors import PluginError
from stepscope.model.trace import Trace
from stepscope.pipeline.checks import check
from stepscope.pipeline.classify import classify, distinct_kinds
from stepscope.pipeline.infer import infer
from stepscope.pipeline.link import link_launches, link_parents
from stepscope.pipeline.markers import choose_markers
from stepscope.pipeline.planes import place
from stepscope.pipeline.read import read, standardise
from stepscope.pipeline.steps import group_into_steps
from stepscope.pipeline.timelines import add_timelines
from stepscope.plugins.declarations import Claim
from stepscope.plugins.hooks import GENERIC, Hooks
from stepscope.readers.source import Progress


def load_trace(
    path: Path,
    hooks: Hooks,
    step_marker: re.Pattern[str] | None,
    progress: Progress | None,
    rank: int,
) -> Trace:
    """Load one file. `rank` is used if its metadata has none."""
    return add_timelines(_load_recorded(path, hooks, step_marker, progress, rank), hooks)


def _load_recorded(
    path: Path,
    hooks: Hooks,
    step_marker: re.Pattern[str] | None,
    progress: Progress | None,
    rank: int,
) -> Trace:
    raw, fields = read(path, hooks, progress)
    vendor = _strongest(list(hooks.ask("detect_vendor", raw=raw, kinds=distinct_kinds(raw.events))))
    if normalized := hooks.first("normalize_events", [vendor], raw=raw):
        raw = standardise(normalized, fields, vendor)

    events = classify(raw.events, hooks, [vendor, GENERIC])
    events, planes = place(events, raw.lines)
    events, markers = choose_markers(events, step_marker, raw.args, str(path))
    events = link_parents(events)
    events, link_diagnostics = link_launches(events)
    events, inference_diagnostics = infer(events)
    events, steps = group_into_steps(events, markers)

    trace_class: type[Trace] = hooks.first("trace_class", [vendor]) or Trace
    return trace_class(
        source=str(path),
        vendor=vendor,
        rank=rank if raw.rank is None else raw.rank,
        base_time_ns=raw.base_time_ns,
        metadata=raw.metadata,
        device_properties=raw.device_properties,
        planes=planes,
        diagnostics=(
            *raw.diagnostics,
            *markers.diagnostics,
            *check(events, vendor),
            *link_diagnostics,
            *inference_diagnostics,
        ),
        events=events.assign(level=np.int16(0)),
        steps=steps,
        markers=markers.on_host,
        args=raw.args,
    )


def _strongest(claims: list[tuple[str, Claim]]) -> str:
    for name, claim in claims:
        if not isinstance(claim, Claim):
            raise PluginError(f"the plugin {name!r} answered detect_vendor with no Claim.")
    return max(claims, key=lambda answer: answer[1].strength)[0]
