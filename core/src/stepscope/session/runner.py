"""Runs analyses in one pass over a session's ranks, and gives tables with their diagnostics."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import Any, TypeVar

import attrs
import pandas as pd

from stepscope.hooks.analysis import Analysis, Job, Result, Scope, stacked
from stepscope.hooks.manager import Hooks
from stepscope.model.columns import ints
from stepscope.model.diagnostics import (
    LOST_RANKS,
    REPAIRED_OR_LOST,
    Diagnostic,
    as_table,
    has_code,
    shown,
)
from stepscope.model.trace import Trace, without_subclass
from stepscope.session.collection import Session
from stepscope.session.request import OWN_TABLES, Request, Selection, failures_of, request_for
from stepscope.support.errors import PluginError, TraceError
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import with_text_inferred
from stepscope.support.processes import aside, can_fork

Value = TypeVar("Value")

# On a trace with fewer events, a fork costs more than it saves.
MANY_EVENTS = 500_000
# Of all the events. A fork within a rank takes about a third of its work.
_MOST_IN_ONE_RANK = 2 / 3
_FEWEST_JOBS = 2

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
    found = _attempt(request, lambda: list(find()))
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

    on_ranks = partial(_on_ranks, session, plan.scope, list(session.ranks if compares else ranks))
    is_worth_a_fork = _forks_within(session.ranks if compares else ranks, session)
    later = [task for task in plan.tasks if task.request.aside and is_worth_a_fork]
    first = [task for task in plan.tasks if task not in later]
    with ExitStack() as stack:
        if later:
            # With two cores, these tasks have the second while the others are reduced on the first.
            of_later = partial(on_ranks, later, forks=False)
            of_fork = stack.enter_context(aside(of_later, is_next=session.jobs == _FEWEST_JOBS))
        by_rank, unreadable = on_ranks(first, forks=_allows_forks(session))
        if selection.rank in unreadable:
            raise TraceError(unreadable[selection.rank].message)
        selection.check_steps({step for one in by_rank.values() for step in one.steps})

        @cache
        def from_the_fork() -> dict[int, _OfRank]:
            with stack:
                return _noting_failures(of_fork()[0], hooks)

        def values_of(task: _Task) -> dict[int, Any]:
            tasks, found = (later, from_the_fork()) if task in later else (first, by_rank)
            return {rank: one.values[tasks.index(task)] for rank, one in found.items()}

        failures = failures_of(requests)
        reducer = _Reducer(session, plan.scope, by_rank, unreadable, failures, values_of)
        for task in (*first, *later):
            reducer.finish(task)
    tables = {
        key: reducer.table(task, selection.rank if compares else None)
        for key, task in wanted.items()
        if requests[key].is_table
    }
    values = {key: reducer.value(task) for key, task in wanted.items() if key not in tables}
    return Results(requests, tables, reducer.diagnostics(), values)


def _on_ranks(
    session: Session, scope: Scope, ranks: list[int], tasks: list["_Task"], *, forks: bool
) -> tuple[dict[int, "_OfRank"], dict[int, Diagnostic]]:
    """Compute the tasks on each rank, and set aside the plugins that fail in them."""
    on_ranks = partial(_run_ranks, session, [task.request for task in tasks], scope, forks)
    by_rank, unreadable = on_ranks(ranks)
    # A plugin that fails on some ranks must count on none, or they could not be compared.
    while len({frozenset(one.set_aside) for one in by_rank.values()}) > 1:
        by_rank, more = on_ranks(list(_noting_failures(by_rank, scope.hooks)))
        unreadable |= more
    return _noting_failures(by_rank, scope.hooks), unreadable


def _noting_failures(by_rank: dict[int, "_OfRank"], hooks: Hooks) -> dict[int, "_OfRank"]:
    for one in by_rank.values():
        hooks.set_aside |= one.set_aside
    return by_rank


def _forks_within(ranks: Iterable[int], session: Session) -> bool:
    """Tell whether the work on these ranks is split by task, as they are in memory but unequal."""
    traces = [session.in_memory.get(rank) for rank in ranks]
    is_large = any(trace is not None and may_fork(session, trace) for trace in traces)
    return (
        is_large
        and all(one is not None for one in traces)
        and len(_shares_of(list(ranks), session)) == 1
    )


def may_fork(session: Session, trace: Trace) -> bool:
    """Tell whether work on this trace may go to a fork, and is worth one."""
    return _allows_forks(session) and len(trace.shared_events) >= MANY_EVENTS


def _allows_forks(session: Session) -> bool:
    return session.executor is None and session.jobs > 1 and can_fork()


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
        uses = _attempt(request, partial(self._add_used, request, users))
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


@frozen(eq=False)
class _OfRank:
    """What a worker returns for a rank: each task's value, its steps, and what went wrong."""

    values: list[Any]
    steps: list[int]
    diagnostics: tuple[Diagnostic, ...]
    set_aside: dict[str, str]


def _run_ranks(
    session: Session, requests: Sequence[Request], scope: Scope, forks: bool, ranks: list[int]
) -> tuple[dict[int, _OfRank], dict[int, Diagnostic]]:
    """Return what `Session.apply` does. Ranks that are in memory may be shared among forks."""

    def run_some(some: list[int], forks: bool) -> tuple[dict[int, _OfRank], dict[int, Diagnostic]]:
        return session.apply(dict.fromkeys(some, partial(_run_rank, requests, scope, forks)))

    ours, *theirs = _shares_of(ranks, session)
    if not theirs:
        return run_some(ranks, forks)
    with ExitStack() as stack:
        of_forks = [stack.enter_context(aside(partial(run_some, one, False))) for one in theirs]
        found, _ = run_some(ours, False)
        for of_fork in of_forks:
            found |= of_fork()[0]
    return {rank: found[rank] for rank in ranks}, {}


def _shares_of(ranks: list[int], session: Session) -> list[list[int]]:
    """Split the ranks into runs for several processes, if that beats a fork within each rank."""
    traces = session.in_memory
    if not _allows_forks(session) or not all(rank in traces for rank in ranks):
        return [ranks]
    sizes = [len(traces[rank].shared_events) for rank in ranks]
    if sum(sizes) < MANY_EVENTS or max(sizes) > _MOST_IN_ONE_RANK * sum(sizes):
        return [ranks]
    length = -(-len(ranks) // session.jobs)
    return [ranks[first : first + length] for first in range(0, len(ranks), length)]


def _run_rank(requests: Sequence[Request], scope: Scope, forks: bool, trace: Trace) -> _OfRank:
    steps, hooks = scope.steps, scope.hooks.isolating()
    forks = forks and len(trace.shared_events) >= MANY_EVENTS
    scope = attrs.evolve(scope, hooks=hooks, may_fork=forks)

    @cache
    def selected(whole: Trace) -> Trace:
        return whole if steps is None else whole.select_steps(steps.start, steps.stop)

    def value_of(request: Request) -> Any:
        own = as_trusted(trace, hooks)
        return _compute(request, own, partial(selected, own), scope)

    values = [_attempt(one, partial(hooks.surviving, partial(value_of, one))) for one in requests]
    return _OfRank(
        values, ints(trace.shared_steps, "step").tolist(), trace.diagnostics, hooks.set_aside
    )


def as_trusted(trace: Trace, hooks: Hooks) -> Trace:
    """Return the trace, without its vendor's methods if that plugin is set aside."""
    return without_subclass(trace) if trace.vendor in hooks.set_aside else trace


def _compute(request: Request, trace: Trace, selected: Callable[[], Trace], scope: Scope) -> Any:
    """Return what an analysis gives on one rank. `Analysis` says which trace it gets."""
    analysis, arguments = request.analysis, request.arguments
    if analysis.compute is None:
        return None
    if request.for_a_mean and not trace.is_aggregated and len(counted := scope.counted(trace)):
        only = tuple(ints(counted, "step").tolist())
        scope = attrs.evolve(scope, for_a_mean=True, counted_only=only)
    lacks_events = trace.is_aggregated and analysis.reads == "events"
    if has_scope := "scope" not in arguments and _asks_for_scope(analysis.compute):
        arguments["scope"] = scope
    if analysis.gets_selected_trace or not (has_scope or analysis.per_step or analysis.reduce):
        trace = selected()
    value = analysis.compute(trace.select_steps(0, 0) if lacks_events else trace, **arguments)
    if analysis.reduce and not analysis.per_step:
        return value
    table = _as_table(value, request)
    table = table.iloc[:0] if lacks_events else table
    return table[scope.holds(table)] if analysis.per_step and scope.steps is not None else table


def _asks_for_scope(compute: Callable[..., object]) -> bool:
    """Return whether it has a parameter `scope`. One with a default is the function's own."""
    with suppress(KeyError, ValueError):  # a function written in C may have no signature
        return inspect.signature(compute).parameters["scope"].default is inspect.Parameter.empty
    return False


def _as_table(value: object, request: Request) -> pd.DataFrame:
    if not isinstance(value, pd.DataFrame):
        raise TypeError("it gave no DataFrame")
    if value.columns.nlevels > 1:
        raise TypeError("its columns have several levels. Give each one name")
    # A plugin's table from a groupby has its keys in the index.
    has_keys = any(value.index.names) and set(value.columns).isdisjoint(value.index.names)
    return value.reset_index() if has_keys and request.plugin != OWN_TABLES else value


def _attempt(request: Request, compute: Callable[[], Value]) -> Value | PluginError:
    """Return what `compute` gives, or the plugin's error if the table may fail."""
    try:
        with request.blaming():
            return compute()
    except PluginError as error:
        if not request.may_fail:
            raise
        return PluginError(*error.args)  # without the frames, which hold the trace


@attrs.define
class _Reducer:
    """Reduces the ranks' values to each task's result, and gathers the diagnostics."""

    session: Session
    scope: Scope
    by_rank: dict[int, _OfRank]
    unreadable: dict[int, Diagnostic]
    _found: list[Diagnostic]
    _values_of: Callable[[_Task], dict[int, Any]]
    _values: dict[_Task, Any] = attrs.field(factory=dict)

    def finish(self, task: _Task) -> None:
        if task not in self._values:
            reduced = partial(self._reduced, task, self._values_of(task))
            self._values[task] = _attempt(task.request, reduced)

    def value(self, task: _Task) -> Any:
        self.finish(task)
        return _unless_failed(self._values[task])

    def table(self, task: _Task, rank: int | None) -> pd.DataFrame:
        """Return the task's table, with only the rows of `rank` if there is one."""
        table = _attempt(task.request, partial(self._combined, task, rank))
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
        table = _as_table(self.value(task), task.request)
        table = table[table["rank"] == rank] if rank is not None and "rank" in table else table
        return with_text_inferred(
            _as_table(combine(table) if combine else table, task.request).reset_index(drop=True)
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
