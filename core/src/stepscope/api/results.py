"""`stepscope.table`, `sql`, `summary` and `diff`, and how they pass diagnostics to their caller.

The analyses are imported when they are needed, as they may import the public names themselves.
"""

import warnings
from concurrent.futures import Executor
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal

import pandas as pd

from stepscope.api.registry import Registry, session_of
from stepscope.model.diagnostics import LOST, PLUGIN_SET_ASIDE, shown
from stepscope.model.trace import Trace
from stepscope.session.collection import Session, TraceCollection
from stepscope.session.request import Selection, request_for
from stepscope.session.runner import run_one
from stepscope.support.errors import StepscopeError, StepscopeWarning
from stepscope.support.wording import counted, printable

if TYPE_CHECKING:
    from stepscope.advice.diff import Diff

Traces = TraceCollection | Trace
# While a plugin's command runs, what went wrong in the functions that it calls, for us to print.
HEARD: ContextVar[list[pd.DataFrame]] = ContextVar("heard")


def table(
    name: str,
    traces: Traces,
    *,
    rank: int | None = None,
    steps: range | slice | None = None,
    registry: Registry | None = None,
    executor: Executor | None = None,
    **options: object,
) -> pd.DataFrame:
    """Compute a table, for one rank or all, and for a half-open range of steps or all.

    `options` are the table's own, such as `by_shape=True`. The plugins and the executor are those
    that `load` was given, unless `registry` or `executor` names others.

    The result's `attrs["diagnostics"]` has what the command shows beside the table. Lost input
    also raises a `StepscopeWarning`.
    """
    session, selection = session_of(traces, "table", registry, executor), selection_of(rank, steps)
    request = request_for(name, session.hooks, ask_all=registry is not None)
    outcome = run_one(session, request.with_options(options, session.hooks), selection)
    warn_of_lost_input(outcome.diagnostics)
    return _with_diagnostics(outcome.table, outcome.shown)


def sql(
    query: str,
    traces: Traces,
    *,
    rank: int | None = None,
    steps: range | slice | None = None,
    registry: Registry | None = None,
    executor: Executor | None = None,
) -> pd.DataFrame:
    """Run DuckDB's SQL over `events`, `work` and every table, each with the rows of all ranks.

    Only the tables that the query names are computed. The other arguments and the diagnostics are
    those of `table`.
    """
    from stepscope.querying.query import answer, query_of

    session = session_of(traces, "sql", registry, executor)
    outcome = answer(query_of(query, session.hooks), session, selection_of(rank, steps))
    warn_of_lost_input(outcome.diagnostics)
    return _with_diagnostics(outcome.table, outcome.shown)


def summary(
    traces: Traces,
    *,
    format: Literal["table", "json", "markdown"] = "table",
    registry: Registry | None = None,
    executor: Executor | None = None,
) -> str:
    """Return what `stepscope summary` writes, as text. A notebook shows the default as a page."""
    from stepscope.advice.summary import summarize
    from stepscope.output.summary_formats import SUMMARY_FORMATS
    from stepscope.reporting.notebook import SummaryText

    if format not in ("table", *SUMMARY_FORMATS):
        raise StepscopeError(f"a summary's format is table, json or markdown, not {format!r}.")
    found = summarize(session_of(traces, "summary", registry, executor), Selection())
    warn_of_lost_input(found.diagnostics)
    return SummaryText(found) if format == "table" else SUMMARY_FORMATS[format](found, None)


def diff(
    base: Traces,
    new: Traces,
    *,
    rank: int | None = None,
    steps: range | slice | None = None,
    registry: Registry | None = None,
    executor: Executor | None = None,
) -> pd.DataFrame:
    """Return how the mean step changed: the step's row first, and then what explains it."""
    runs = [session_of(one, "diff", registry, executor) for one in (base, new)]
    found = compared(runs[0], runs[1], selection_of(rank, steps))
    warn_of_lost_input(found.diagnostics)
    return _with_diagnostics(found.table, shown(found.diagnostics))


def compared(base: Session, new: Session, selection: Selection) -> "Diff":
    from stepscope.advice.diff import diff_of
    from stepscope.advice.sides import side_of

    return diff_of(side_of(base, selection), side_of(new, selection))


def selection_of(rank: int | None, steps: range | slice | None) -> Selection:
    if steps is not None and steps.step not in (None, 1):
        raise StepscopeError("a range of steps cannot have a stride.")
    return Selection(rank, steps)


def _with_diagnostics(table: pd.DataFrame, diagnostics: pd.DataFrame) -> pd.DataFrame:
    """Put the diagnostics in `attrs`, as plain values, since pandas saves `attrs` as JSON."""
    table.attrs["diagnostics"] = [
        {column: None if pd.isna(value) else value for column, value in row.items()}
        for row in diagnostics.to_dict("records")
    ]
    return table


def warn_of_lost_input(diagnostics: pd.DataFrame) -> None:
    """Warn if input was lost. Call it from a public function, so that it points at user code."""
    if (heard := HEARD.get(None)) is not None:
        heard.append(diagnostics[diagnostics["code"].isin([*LOST, PLUGIN_SET_ASIDE])])
    if LOST.isdisjoint(diagnostics["code"].tolist()):
        return
    lost = diagnostics[diagnostics["code"].isin(LOST)]
    lines = []
    for code, rows in lost.groupby("code", sort=False):
        ranks = rows["rank"].dropna().unique()
        place = f" on rank {ranks[0]}" if len(ranks) else ""
        place += f" and {counted(len(ranks) - 1, 'other')}" if len(ranks) > 1 else ""
        lines.append(printable(f"{code}{place}: {rows['message'].iloc[0]}"))
    warnings.warn("\n".join(lines), StepscopeWarning, stacklevel=3)
