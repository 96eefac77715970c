"""Chooses the one pattern of markers that defines a trace's steps, and numbers them."""

import difflib
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from stepscope.hooks.manager import Hooks
from stepscope.model.columns import (
    among,
    codes,
    has_role,
    ints_at,
    listed_at,
    matching,
    spans_of,
    with_codes,
    with_value,
)
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.serving_steps import BatchOf, are_serving, targets_of
from stepscope.model.step_details import MarkerKind
from stepscope.model.terms import Term, Terms
from stepscope.model.vocabulary import ANNOTATION_ROLES, HOST_ROLES, WORK_ROLES, EventType, Role
from stepscope.spans.nesting import nest
from stepscope.spans.sets import NO_LINK, Ints
from stepscope.support.errors import StepscopeError
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import TEXT, array_of, table_of, text_array, with_dtypes

_NUMBER = re.compile(r"(?<!\d)\d{1,15}$")
_COLUMNS = ["step", "name", "start_ns", "end_ns"]


@frozen(eq=False)
class Markers:
    """The step markers. `table` has each one's `step`, `name`, `start_ns` and `end_ns`, in order.

    `grouped` has the position in `table` of each event that is linked to a step's root event.
    `parts` has the single markers, if a step has several. `partial` has the inferred steps that
    the trace does not show whole.
    """

    kind: MarkerKind
    table: pd.DataFrame
    diagnostics: tuple[Diagnostic, ...] = ()
    grouped: Ints | None = None
    parts: pd.DataFrame | None = None
    partial: frozenset[int] = frozenset()

    @property
    def on_host(self) -> pd.DataFrame:
        table = self.table if self.parts is None else self.parts
        table = table.assign(kind=text_array([self.kind.value] * len(table)))
        return table.iloc[:0] if self.kind == MarkerKind.DEVICE else table


def choose_markers(
    events: pd.DataFrame, pattern: re.Pattern[str] | None, source: str, hooks: Hooks
) -> tuple[pd.DataFrame, Markers]:
    """Choose the user's pattern, else numbered steps, else the outermost serving markers.

    With none of these, infer the steps. If that fails, the whole trace is one step.
    """
    numbered = hooks.terms().rows(events, Term.NUMBERED_STEP)
    named = numbered if pattern is None else matching(events, "name", pattern)
    chosen = named & has_role(events, *HOST_ROLES)
    if pattern is None and not chosen.any():
        chosen = has_role(events, Role.STEP_MARKER)
    kind = MarkerKind.EXPLICIT_HOST
    if not chosen.any():
        chosen, kind = named & has_role(events, Role.DEVICE_ANNOTATION), MarkerKind.DEVICE
    if not chosen.any():
        if pattern is not None:
            raise _no_match(events, pattern, source)
        return events, _inferred(events, hooks.terms()) or _whole_trace(events)

    rows = np.flatnonzero(chosen)
    rows = rows[nest(spans_of(events)[rows], ints_at(events, "line", rows)) == NO_LINK]
    table, diagnostics = _numbered(events, rows, is_numbered=bool(numbered[rows].all()))
    markers = with_drafts_joined(kind, table, hooks.describe_batch, tuple(diagnostics))
    return with_marker_roles(events, rows, hooks.terms()), markers


def with_drafts_joined(
    kind: MarkerKind,
    table: pd.DataFrame,
    batch_of: BatchOf,
    diagnostics: tuple[Diagnostic, ...] = (),
) -> Markers:
    """Make a draft model's passes part of the target model's steps."""
    if not are_serving(table["name"], batch_of):
        return Markers(kind, table, diagnostics)
    targets, position = np.unique(targets_of(table["name"], batch_of), return_inverse=True)
    if len(targets) == len(table):
        return Markers(kind, table, diagnostics)
    parts = table.assign(step=position)
    steps = parts.groupby("step", as_index=False).agg({"start_ns": "min", "end_ns": "max"})
    steps["name"] = table["name"].array.take(targets)
    return Markers(kind, steps[_COLUMNS], diagnostics, parts=parts)


def with_marker_roles(events: pd.DataFrame, rows: Ints, terms: Terms) -> pd.DataFrame:
    """Make the annotations in `rows` step markers, and other unnumbered markers annotations."""
    others = has_role(events, Role.STEP_MARKER) & ~terms.rows(events, Term.NUMBERED_STEP)
    events = with_value(events, "role", others, Role.ANNOTATION)
    promoted = rows[has_role(events, Role.ANNOTATION)[rows]]
    types = codes(events, "type").copy()
    types[promoted[among(events, "type", [EventType.HOST_COMPUTE])[promoted]]] = -1
    return with_value(with_codes(events, "type", types), "role", promoted, Role.STEP_MARKER)


def trailing_numbers(names: Iterable[str]) -> list[int]:
    return [int(match[0]) for match in map(_NUMBER.search, names) if match]


def number_steps(
    table: pd.DataFrame, numbers: list[int], *, expected: bool = True, may_overlap: bool = False
) -> tuple[pd.DataFrame, list[Diagnostic]]:
    """Number the steps by their markers' own numbers if all have one and they rise, else from 0.

    `table` is in time order. With `may_overlap`, as for the work of neighbouring steps, only a
    marker that lies wholly inside an earlier one gives a warning.
    """
    usable = len(numbers) == len(table) and bool((np.diff(numbers) > 0).all())
    step = np.array(numbers if usable else range(len(table)), np.int64)
    spans = spans_of(table)
    edge = spans.end if may_overlap else spans.start
    return table_of({"step": step} | {one: array_of(table, one).copy() for one in _COLUMNS[1:]}), [
        Diagnostic(
            "renumbered_steps",
            len(table) if expected and numbers and not usable else 0,
            "The markers' numbers repeat or go back, so steps are numbered in order from 0.",
        ),
        Diagnostic(
            "overlapping_steps",
            (edge[1:] < np.maximum.accumulate(spans.end)[:-1]).sum(),
            "Step markers start before an earlier one has ended. "
            "The time that they share counts for the earlier step.",
        ),
    ]


def _numbered(
    events: pd.DataFrame, rows: Ints, is_numbered: bool
) -> tuple[pd.DataFrame, list[Diagnostic]]:
    spans = spans_of(events)
    rows = rows[np.lexsort((spans.end[rows], spans.start[rows]))]
    names = listed_at(array_of(events, "name").categories, codes(events, "name")[rows])
    table = table_of(
        {"name": text_array(names), "start_ns": spans.start[rows], "end_ns": spans.end[rows]}
    )
    if is_numbered and len(set(names)) < len(names):
        table = _join_copies(table)
        names = table["name"].tolist()
    return number_steps(table, trailing_numbers(names), expected=is_numbered)


def _join_copies(table: pd.DataFrame) -> pd.DataFrame:
    """Join overlapping markers of one number: the same step, on several streams or processes."""
    by_name = table.groupby("name")
    earlier_end = by_name["end_ns"].cummax().groupby(table["name"]).shift(fill_value=-(2**63))
    copy = (table["start_ns"] >= earlier_end).groupby(table["name"]).cumsum()
    joined = table.assign(copy=copy).groupby(["name", "copy"], as_index=False, sort=False)
    return joined.agg(start_ns=("start_ns", "min"), end_ns=("end_ns", "max"))


def _inferred(events: pd.DataFrame, terms: Terms) -> Markers | None:
    from stepscope.pipeline.inferred_steps import inferred_steps  # slow to import

    if (found := inferred_steps(events, terms)) is None:
        return None
    step, spans = pd.Series(np.arange(len(found.spans))), found.spans
    table = pd.DataFrame(
        {"step": step, "name": step.astype(TEXT), "start_ns": spans.start, "end_ns": spans.end}
    )
    partial = frozenset(step[found.partial].tolist())
    return Markers(MarkerKind.IMPLICIT_HOST, table, (found.diagnostic,), partial=partial)


def _whole_trace(events: pd.DataFrame) -> Markers:
    activity = has_role(events, *HOST_ROLES, *WORK_ROLES)
    spans = spans_of(events)[activity] if activity.any() else spans_of(events)
    table = pd.DataFrame([[0, "whole trace", spans.start.min(), spans.end.max()]], columns=_COLUMNS)
    table = with_dtypes(table, {"name": TEXT})
    diagnostic = Diagnostic(
        "no_steps",
        1,
        "The trace has no step markers, so all of it counts as one step. Name an event that marks "
        "them with --step-marker, or record markers.",
    )
    return Markers(MarkerKind.IMPLICIT_HOST, table, (diagnostic,))


def _no_match(events: pd.DataFrame, pattern: re.Pattern[str], source: str) -> StepscopeError:
    names = events.loc[has_role(events, Role.STEP_MARKER, *ANNOTATION_ROLES), "name"].unique()
    closest = difflib.get_close_matches(pattern.pattern, list(names), n=5, cutoff=0)
    hint = f"The closest annotations: {', '.join(map(repr, closest))}." if closest else ""
    return StepscopeError(
        f"{source}: no event's name matches the step marker {pattern.pattern!r}. "
        + (hint or "The trace has no annotations; add some to the program.")
    )
