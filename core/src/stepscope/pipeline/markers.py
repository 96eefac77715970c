"""Chooses the one pattern of markers that defines a trace's steps, and numbers them."""

import difflib
import re

import attrs
import numpy as np
import pandas as pd

from stepscope.errors import StepscopeError
from stepscope.model.args import ArgStore
from stepscope.model.columns import among, has_role, ints, spans_of, with_value
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.step_details import MarkerKind
from stepscope.model.vocabulary import ANNOTATION_ROLES, HOST_ROLES, WORK_ROLES, Role
from stepscope.plugins.generic.roles import NUMBERED_STEP
from stepscope.timeline.nesting import nest
from stepscope.timeline.spans import NO_LINK, Mask

_NUMBER = re.compile(r"(?<!\d)\d{1,15}$")
_COLUMNS = ["step", "name", "start_ns", "end_ns"]


@attrs.frozen(eq=False)
class Markers:
    """`table` has the `step`, `name`, `start_ns` and `end_ns` of each step, in time order."""

    kind: MarkerKind
    table: pd.DataFrame
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def on_host(self) -> pd.DataFrame:
        table = self.table.assign(kind=self.kind.value)
        return table.iloc[:0] if self.kind == MarkerKind.DEVICE else table


def choose_markers(
    events: pd.DataFrame, pattern: re.Pattern[str] | None, args: ArgStore, source: str
) -> tuple[pd.DataFrame, Markers]:
    """Take the user's pattern, else ProfilerStep#N, else the outermost serving marker.

    Annotations that define steps get the role of step marker; serving markers that do not,
    lose it.
    """
    candidates = has_role(events, Role.STEP_MARKER)
    numbered = _named(events, re.compile(NUMBERED_STEP))
    named = numbered if pattern is None else _named(events, pattern)
    chosen = named & has_role(events, *HOST_ROLES)
    if pattern is None and not chosen.any():
        chosen = candidates
    kind = MarkerKind.EXPLICIT_HOST
    if not chosen.any():
        chosen, kind = named & has_role(events, Role.DEVICE_ANNOTATION), MarkerKind.DEVICE
    if not chosen.any():
        if pattern is not None:
            raise _no_match(events, pattern, source)
        return events, _whole_trace(events)

    found = events[chosen]
    found = found[nest(spans_of(found), ints(found, "line")) == NO_LINK]
    rows = found.index.to_numpy()
    events = with_value(events, "role", candidates & ~numbered, Role.ANNOTATION)
    promoted = rows[has_role(events, Role.ANNOTATION)[rows]]
    events = with_value(events, "role", promoted, Role.STEP_MARKER)
    table, diagnostics = _numbered(found, is_numbered=bool(numbered[rows].all()))
    last = found.sort_values("end_ns").tail(1)
    unfinished = Diagnostic(
        "incomplete_step",
        args.get(ints(last, "record"))[0].get("finished") is False,
        "The profiler stopped during the last step, so that step is incomplete.",
    )
    return events, Markers(kind, table, (*diagnostics, unfinished))


def _named(events: pd.DataFrame, pattern: re.Pattern[str]) -> Mask:
    names = events["name"].cat.categories
    return among(events, "name", [name for name in names if pattern.search(name)])


def _numbered(found: pd.DataFrame, is_numbered: bool) -> tuple[pd.DataFrame, list[Diagnostic]]:
    table = found.astype({"name": "str"}).sort_values(["start_ns", "end_ns"], ignore_index=True)
    if is_numbered:
        table = _join_copies(table)
    numbers = [int(match[0]) for match in map(_NUMBER.search, table["name"]) if match]
    usable = len(numbers) == len(table) and bool((np.diff(numbers) > 0).all())
    table["step"] = numbers if usable else range(len(table))
    spans = spans_of(table)
    return table[_COLUMNS], [
        Diagnostic(
            "renumbered_steps",
            len(table) if is_numbered and not usable else 0,
            "The markers' numbers repeat or go back, so steps are numbered in order from 0.",
        ),
        Diagnostic(
            "overlapping_steps",
            (spans.start[1:] < np.maximum.accumulate(spans.end)[:-1]).sum(),
            "Step markers start before an earlier one has ended. "
            "The time that they share counts for the earlier step.",
        ),
    ]


def _join_copies(table: pd.DataFrame) -> pd.DataFrame:
    """Join overlapping markers of one number: the same step, on several streams or processes."""
    by_name = table.groupby("name")
    earlier_end = by_name["end_ns"].cummax().groupby(table["name"]).shift(fill_value=-(2**63))
    copy = (table["start_ns"] >= earlier_end).groupby(table["name"]).cumsum()
    joined = table.assign(copy=copy).groupby(["name", "copy"], as_index=False, sort=False)
    return joined.agg(start_ns=("start_ns", "min"), end_ns=("end_ns", "max"))


def _whole_trace(events: pd.DataFrame) -> Markers:
    activity = has_role(events, *HOST_ROLES, *WORK_ROLES)
    spans = spans_of(events)[activity] if activity.any() else spans_of(events)
    table = pd.DataFrame([[0, "whole trace", spans.start.min(), spans.end.max()]], columns=_COLUMNS)
    diagnostic = Diagnostic(
        "no_steps",
        1,
        "The trace has no step markers, so all of it counts as one step. Give the profiler a "
        "schedule and call prof.step() after each step, or name a marker with --step-marker.",
    )
    return Markers(MarkerKind.IMPLICIT_HOST, table, (diagnostic,))


def _no_match(events: pd.DataFrame, pattern: re.Pattern[str], source: str) -> StepscopeError:
    names = events.loc[has_role(events, Role.STEP_MARKER, *ANNOTATION_ROLES), "name"].unique()
    closest = difflib.get_close_matches(pattern.pattern, list(names), n=5, cutoff=0)
    hint = f"The closest annotations: {', '.join(map(repr, closest))}." if closest else ""
    return StepscopeError(
        f"{source}: no event's name matches the step marker {pattern.pattern!r}. "
        + (hint or "The trace has no annotations; add some with record_function.")
    )
