# mypy: disable-error-code=empty-body
"""The hooks. Each is called once per trace or per distinct call or marker, never per event."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd
import pluggy

from stepscope.hooks.analysis import Analysis, Command
from stepscope.hooks.declarations import (
    Claim,
    Cost,
    DeviceSpec,
    EventField,
    FileFacts,
    Finding,
    Fix,
    Header,
    OperatorCall,
    ReportSection,
    Sample,
    Source,
    Timeline,
)
from stepscope.model.raw import RawTrace
from stepscope.model.serving_steps import Batch
from stepscope.model.terms import Term, Words
from stepscope.model.trace import Trace

PROJECT = "stepscope"
HOOK_API = 1

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def stepscope_event_fields() -> Iterable[EventField]:
    """Name the args that become columns. Every plugin answers."""


@hookspec(firstresult=True)
def stepscope_read_trace(
    source: Source, fields: Sequence[EventField]
) -> RawTrace | list[RawTrace] | None:
    """Read a file, or give None for an unknown format. The first answer counts.

    A file that holds several ranks gives a list, as it does for `read_header`.
    """


@hookspec(firstresult=True)
def stepscope_read_header(source: Source) -> Header | list[Header] | None:
    """Tell a file's rank without reading its events. It only makes folders open faster."""


@hookspec(firstresult=True)
def stepscope_describe_file(path: Path) -> FileFacts | None:
    """Tell what a file is from its place in a profiler's folder. The first answer counts."""


@hookspec
def stepscope_detect_vendor(raw: RawTrace, kinds: pd.DataFrame) -> Claim | None:
    """Claim a trace from its metadata and its distinct `category` and `name` pairs."""


@hookspec(firstresult=True)
def stepscope_normalize_events(raw: RawTrace) -> RawTrace | None:
    """Return the trace without the vendor's quirks. Only the vendor is asked."""


@hookspec(firstresult=True)
def stepscope_trace_class() -> type[Trace] | None:
    """Give the vendor's subclass of Trace. Only the vendor is asked."""


@hookspec
def stepscope_detect_framework(raw: RawTrace, kinds: pd.DataFrame) -> Claim | None:
    """Claim a trace of this framework, after the vendor has normalised it. All claims count."""


@hookspec
def stepscope_classify_events(kinds: pd.DataFrame) -> pd.DataFrame | None:
    """Give any of `role`, `type`, `family` and `precision` for each row of `kinds`.

    The installed frameworks that claim the trace are asked, then the vendor, the built-in
    frameworks and the generic vendor. The first answer for each field counts.
    """


@hookspec
def stepscope_terms() -> Mapping[Term, Words] | None:
    """Give patterns and arg names for terms. Every plugin answers, whatever the vendor."""


@hookspec(firstresult=True)
def stepscope_describe_batch(marker: str) -> Batch | None:
    """Tell the batch from the name of a serving engine's step marker. The first answer counts."""


@hookspec
def stepscope_derive_timelines(trace: Trace) -> Iterable[Timeline] | None:
    """Derive timelines from a linked trace. Every plugin is asked, whatever the vendor.

    A plugin's timeline replaces a built-in one of the same name on the same plane.
    """


@hookspec
def stepscope_analyses() -> Iterable[Analysis]:
    """Declare tables, each of which becomes a command."""


@hookspec
def stepscope_commands() -> Iterable[Command]:
    """Declare commands that are not tables."""


@hookspec
def stepscope_report_sections(
    trace: Trace, traces: Mapping[int, Trace], table: Callable[..., pd.DataFrame]
) -> Iterable[ReportSection] | None:
    """Add sections to a report. Every plugin is asked, whatever the vendor.

    `trace` is the rank whose details the report shows, and `traces` is the whole job.
    `table(name, **options)` computes any table for the report's ranks and steps.
    """


@hookspec
def stepscope_findings(trace: Trace) -> Iterable[Finding | Fix] | None:
    """Propose findings, and word fixes. Every plugin is asked, whatever the vendor.

    For each code, the first finding and the first fix count. A framework's come before the
    vendor's, and its fixes count only if it claims the trace.
    """


@hookspec
def stepscope_device_specs() -> Iterable[DeviceSpec]:
    """Give the peaks of devices. Every plugin answers, and the first that matches counts."""


@hookspec(firstresult=True)
def stepscope_operator_costs(call: OperatorCall) -> Cost | None:
    """Give the cost of an operator, once for each distinct call. The first answer counts.

    An operator with a cost owns all that runs inside it, so give None for one that only
    dispatches to others.
    """


@hookspec(firstresult=True)
def stepscope_sample() -> Sample:
    """Give the trace that `stepscope demo NAME` shows."""
