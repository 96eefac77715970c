# mypy: disable-error-code=empty-body
"""The hooks. Each is called once per trace or per distinct call or marker, never per event."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd
import pluggy

from stepscope.hooks.analysis import Analysis
from stepscope.hooks.declarations import (
    Claim,
    Cost,
    DeviceSpec,
    EventField,
    Finding,
    Fix,
    Header,
    OperatorCall,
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
def stepscope_classify_events(kinds: pd.DataFrame) -> pd.DataFrame | None:
    """Give any of `role`, `type`, `family` and `precision` for each row of `kinds`.

    The vendor is asked, then the generic vendor. The first answer for each field counts.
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
def stepscope_findings(trace: Trace) -> Iterable[Finding | Fix] | None:
    """Propose findings, and word fixes. Every plugin is asked, whatever the vendor.

    For each code, the first finding and the first fix count.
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
