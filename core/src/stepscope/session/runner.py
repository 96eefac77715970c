"""Runs analyses in one pass over a session's ranks, and gives tables with their diagnostics."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import cache, partial
from typing import Any, TypeVar

import attrs
import pandas as pd

from stepscope.hooks.analysis import Analysis, Job, Result, Scope, stacked
from stepscope.model.diagnostics import (
    LOST_RANKS,
    REPAIRED_OR_LOST,
    Diagnostic,
    as_table,
    has_code,
    shown,
)
from stepscope.model.trace import Trace
from stepscope.session.collection import Session
from stepscope.session.computing import OfRank, attempted, checked_table, computed, forks_by_task
from stepscope.session.request import Request, Selection, failures_of, request_for
from stepscope.support.errors import PluginError, TraceError
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import with_text_inferred
from stepscope.support.processes import aside

Value = TypeVar("Value")

_NEEDS_TIMELINE = Diagnostic(
    "needs_timeline", 1, "This table cannot be made from totals. Load the original trace."
)


@frozen(eq=False, repr=False)
class Outcome:
    """One table, with the diagnostics of its pass followed by its own caveats.

    `notes` has the codes of the notes that concern the table, and `caveats` those of its caveats.
    """

    table: pd.DataFrame
    diagnostics: pd.DataFrame
    notes: tuple[str, ...]
    caveats: tuple[str, ...]

    @property
    def shown(self) -> pd.DataFrame:
        """The diagnostics that belong beside the table, wherever it is shown."""
        return shown(self.diagnostics, self.notes)


@frozen(eq=False, repr=False)
class Results:
    """The tables of one pass, under the keys of its requests, and all its diagnostics."""

    requests: Mapping[str, Request]
    tables: dict[str, pd.DataFrame]
    diagnostics: pd.DataFrame
    values: dict[str, Any] = attrs.field(factory=dict)  # of the requests that are no tables

    def outcome(self, key: str) -> Outcome:
        request, table = self.requests[key], self.tables[key]
        analysis, options = request.analysis, request.arguments
        of_options = (one.needs for one in analysis.options if one.needs and options[one.name])
        notes, found = (*of_options, *analysis.needs), []
        if analysis.reads == "events" and (self.diagnostics["code"] == "aggregated").any():
            notes, found = (), [_NEEDS_TIMELINE]
        elif analysis.caveats and len(table.columns):
            found = _caveats(request, partial(analysis.caveats, table))
        caveats = as_table(found)
        diagnostics = pd.concat([self.diagnostics, caveats], ignore_index=True)
        return Outcome(table, diagnostics, notes, tuple(caveats["code"]))


def _caveats(request: Request, find: Callable[[], Iterable[Diagnostic]]) -> list[Diagnostic]:
    found = attempted(request, lambda: list(find()))
    if isinstance(found, PluginError):
        return [Diagnostic("plugin_table_failed", 1, f"Its caveats are not known, as {found}")]
    return found


def run_one(session: Session, request: Request, selection: Selection) -> Outcome:
    return run(session, {"table": request}, selection).outcome("table")


def run(session: Session, requests: Mapping[str, Request], selection: Selection) -> Results:
    """Compute the requested tables. Each rank is loaded once, and each analysis runs once."""
    ranks = selection.ranks_among(session.ranks)
    is_job = len(session.ranks) > 1 or has_code(session.diagnostics, *LOST_RANKS)
    hooks = session.hooks.isolating()
    plan = _Plan(Scope(hooks, selection.rank, selection.steps, len(session.ranks), is_job))
    wanted = {key: plan.add(request) for key, request in requests.items()}
    compares = any(task.request.analysis.compares_ranks for task in plan.tasks)

    ranks = list(session.ranks if compares else ranks)
    may_defer = forks_by_task(ranks, session)
    later = [task for task in plan.tasks if task.request.aside and may_defer]
    reduce = partial(_reduced, session, plan, ranks, selection, failures_of(requests))
    known = dict(hooks.set_aside)
    reducer = reduce(later)
    if later and hooks.set_aside != known:  # neither process knew of the other's failures
        hooks.set_aside = known
        reducer = reduce([])
    tables = {
        key: reducer.table(task, selection.rank if compares else None)
        for key, task in wanted.items()
        if requests[key].is_table
    }
    values = {key: reducer.value(task) for key, task in wanted.items() if key not in tables}
    return Results(requests, tables, reducer.diagnostics(), values)


def _reduced(
    session: Session,
    plan: "_Plan",
    ranks: list[int],
    selection: Selection,
    failures: list[Diagnostic],
    later: list["_Task"],
) -> "_Reducer":
    """Finish all tasks. A fork computes the `later` ones, and is awaited only once one is used."""
    first = [task for task in plan.tasks if task not in later]
    on_ranks = partial(computed, session, plan.scope, ranks)
    with ExitStack() as stack:
        if later:
            of_later = partial(on_ranks, [task.request for task in later], forks=False)
            # If the findings' fork has the only other core, this one takes it after that.
            of_fork = stack.enter_context(aside(of_later, is_next=session.jobs == 2))
        by_rank, unreadable = on_ranks([task.request for task in first], forks=True)
        if selection.rank in unreadable:
            raise TraceError(unreadable[selection.rank].message)
        selection.check_steps({step for one in by_rank.values() for step in one.steps})

        @cache
        def from_the_fork() -> dict[int, OfRank]:
            with stack:
                found, _ = of_fork()
            for one in found.values():
                plan.scope.hooks.set_aside |= one.set_aside
            return found

        def values_of(task: _Task) -> dict[int, Any]:
            tasks, found = (later, from_the_fork()) if task in later else (first, by_rank)
            return {rank: one.values[tasks.index(task)] for rank, one in found.items()}

        reducer = _Reducer(session, plan.scope, by_rank, unreadable, [*failures], values_of)
        for task in (*first, *later):
            reducer.finish(task)
    return reducer


@frozen(eq=False)
class _Task:
    """A request, and by name the tasks that it uses, or the plugin's error in listing them."""

    request: Request
    uses: dict[str, "_Task"] | PluginError


@attrs.define
class _Plan:
    """The tasks of a pass, each after the tasks that it uses."""

    scope: Scope
    tasks: list[_Task] = attrs.field(factory=list)

    def add(self, request: Request, users: tuple[Analysis, ...] = ()) -> _Task:
        analysis = request.analysis
        for task in self.tasks:
            is_alike = (
                task.request.analysis is analysis and task.request.for_a_mean == request.for_a_mean
            )
            if is_alike and task.request.arguments == request.arguments:
                return task
        uses = attempted(request, partial(self._add_used, request, users))
        self.tasks.append(task := _Task(request, uses))
        return task

    def _add_used(self, request: Request, users: tuple[Analysis, ...]) -> dict[str, _Task]:
        analysis, tasks = request.analysis, {}
        for one in analysis.uses(self.scope) if callable(analysis.uses) else analysis.uses:
            if isinstance(one, str):
                used = request_for(one, self.scope.hooks)
            else:
                used = Request(one, plugin=request.plugin)
            if used.analysis in (*users, analysis):
                raise ValueError("it uses itself")
            used = attrs.evolve(used, may_fail=request.may_fail)
            tasks[used.analysis.name] = self.add(used, (*users, analysis))
        return tasks


@attrs.define
class _Reducer:
    """Reduces the ranks' values to each task's result, and gathers the diagnostics."""

    session: Session
    scope: Scope
    by_rank: dict[int, OfRank]
    unreadable: dict[int, Diagnostic]
    _found: list[Diagnostic]
    _values_of: Callable[[_Task], dict[int, Any]]
    _values: dict[_Task, Any] = attrs.field(factory=dict)

    def finish(self, task: _Task) -> None:
        if task not in self._values:
            reduced = partial(self._reduced, task, self._values_of(task))
            self._values[task] = attempted(task.request, reduced)

    def value(self, task: _Task) -> Any:
        self.finish(task)
        return _unless_failed(self._values[task])

    def table(self, task: _Task, rank: int | None) -> pd.DataFrame:
        """Return the task's table, with only the rows of `rank` if there is one."""
        table = attempted(task.request, partial(self._combined, task, rank))
        if isinstance(table, PluginError):
            self._found.append(
                Diagnostic("plugin_table_failed", 1, f"A table is left out, as {table}")
            )
            return pd.DataFrame()
        return table

    def diagnostics(self) -> pd.DataFrame:
        """Return the diagnostics so far: the job's, and those of the selected ranks."""
        # Other ranks were compared with the selected one, so damage to their files counts too.
        of_ranks = {
            rank: [
                one
                for one in own.diagnostics
                if self.scope.rank in (None, rank) or one.code in REPAIRED_OR_LOST
            ]
            for rank, own in self.by_rank.items()
        }
        unreadable = {rank: [one] for rank, one in self.unreadable.items()}
        of_the_job = [*self.session.diagnostics, *self._found]
        of_the_job += [one for one in self.scope.hooks.failures if one not in of_the_job]
        return as_table(of_the_job, unreadable, of_ranks)

    def _reduced(self, task: _Task, by_rank: dict[int, Any]) -> Any:
        result = partial(self._result, _unless_failed(task.uses))
        by_rank = {rank: _unless_failed(value) for rank, value in by_rank.items()}
        if (reduce := task.request.analysis.reduce) is None:
            return stacked(by_rank)
        scope = attrs.evolve(self.scope, for_a_mean=task.request.for_a_mean)
        job = Job(scope, by_rank, result, self.diagnostics(), self._revisit)
        if not isinstance(value := reduce(job, **task.request.arguments), Result):
            return value
        self._found += value.diagnostics
        return value.value

    def _result(self, uses: dict[str, _Task], used: Analysis | str) -> Any:
        name = used if isinstance(used, str) else used.name
        if name not in uses:
            raise ValueError(f"{name!r} is not among the analyses that it `uses`")
        value = self.value(uses[name])
        return self._combined(uses[name], None) if isinstance(value, pd.DataFrame) else value

    def _combined(self, task: _Task, rank: int | None) -> pd.DataFrame:
        combine = task.request.analysis.combine
        table = checked_table(self.value(task), task.request)
        table = table[table["rank"] == rank] if rank is not None and "rank" in table else table
        return with_text_inferred(
            checked_table(combine(table) if combine else table, task.request).reset_index(drop=True)
        )

    def _revisit(self, functions: Mapping[int, Callable[[Trace], Any]]) -> dict[int, Any]:
        results, unreadable = self.session.apply(functions)
        for problem in unreadable.values():
            raise TraceError(problem.message)
        return results


def _unless_failed(value: Value | PluginError) -> Value:
    if isinstance(value, PluginError):
        raise value
    return value
