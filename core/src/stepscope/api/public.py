"""Every public name. `stepscope` offers these and no others."""

from stepscope.analysis.call_tree import CallTree, call_tree
from stepscope.analysis.collectives.matching import MATCHED_COLLECTIVES, MatchedCollectives
from stepscope.analysis.schedule.stages import SCHEDULE, Schedule
from stepscope.analysis.tables.steps import COUNTED_STEPS
from stepscope.api.loading import load, trace_handler
from stepscope.api.registry import Registry
from stepscope.api.results import diff, sql, summary, table
from stepscope.api.writing import charts, export, report
from stepscope.formats.frames import read_table
from stepscope.formats.kineto import read_chrome_json
from stepscope.hooks.analysis import Analysis, Command, Job, Option, Result, Scope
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
from stepscope.hooks.dialects import Layer, apply_layers, link_by_flows
from stepscope.hooks.rules import Rule, apply_rules
from stepscope.hooks.specs import hookimpl
from stepscope.model import algebra
from stepscope.model.columns import spans_of
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.planes import Line, Plane
from stepscope.model.raw import RawLine, RawTrace
from stepscope.model.remedies import Remedy
from stepscope.model.serving_steps import Batch, Lengths
from stepscope.model.step_details import (
    Collective,
    MarkerKind,
    Span,
    StepDetails,
    StepMap,
    StepMarker,
    Transfers,
    TypedSpan,
)
from stepscope.model.terms import Term
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import CollectiveKind, EventType, Family, Precision, Role
from stepscope.pipeline.timelines import TimelineBuilder, summarize_launches
from stepscope.session.collection import TraceCollection
from stepscope.spans.sets import NO_LINK, Spans
from stepscope.support.errors import PluginError, StepscopeError, StepscopeWarning, TraceError
from stepscope.support.pandas_versions import TEXT

__all__ = [
    "COUNTED_STEPS",
    "MATCHED_COLLECTIVES",
    "NO_LINK",
    "SCHEDULE",
    "TEXT",
    "Analysis",
    "Batch",
    "CallTree",
    "Claim",
    "Collective",
    "CollectiveKind",
    "Command",
    "Cost",
    "DeviceSpec",
    "Diagnostic",
    "EventField",
    "EventType",
    "Family",
    "FileFacts",
    "Finding",
    "Fix",
    "Header",
    "Job",
    "Layer",
    "Lengths",
    "Line",
    "MarkerKind",
    "MatchedCollectives",
    "OperatorCall",
    "Option",
    "Plane",
    "PluginError",
    "Precision",
    "RawLine",
    "RawTrace",
    "Registry",
    "Remedy",
    "ReportSection",
    "Result",
    "Role",
    "Rule",
    "Sample",
    "Schedule",
    "Scope",
    "Source",
    "Span",
    "Spans",
    "StepDetails",
    "StepMap",
    "StepMarker",
    "StepscopeError",
    "StepscopeWarning",
    "Term",
    "Timeline",
    "TimelineBuilder",
    "Trace",
    "TraceCollection",
    "TraceError",
    "Transfers",
    "TypedSpan",
    "algebra",
    "apply_layers",
    "apply_rules",
    "call_tree",
    "charts",
    "diff",
    "export",
    "hookimpl",
    "link_by_flows",
    "load",
    "read_chrome_json",
    "read_table",
    "report",
    "spans_of",
    "sql",
    "summarize_launches",
    "summary",
    "table",
    "trace_handler",
]
