"""Computes requests on the ranks of a session, in forks where the traces are large."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
from types import FunctionType
from typing import Any, TypeVar

import attrs
import pandas as pd

from stepscope.hooks.analysis import Scope
from stepscope.hooks.manager import Hooks
from stepscope.model.columns import ints
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.trace import Trace, without_subclass
from stepscope.session.collection import Session
from stepscope.session.request import OWN_TABLES, Request
from stepscope.support.errors import PluginError
from stepscope.support.frozen import frozen
from stepscope.support.memo import OnceForEach
from stepscope.support.processes import aside, can_fork

Value = TypeVar("Value")

# On a trace with fewer events, a fork costs more than it saves.
MANY_EVENTS = 500_000
# Of all the events. A fork within a rank takes about a third of its work.
_MOST_IN_ONE_RANK = 2 / 3


@frozen(eq=False)
class OfRank:
    """What a worker returns for a rank: each task's value, its steps, and what went wrong."""

    values: list[Any]
    steps: list[int]
    diagnostics: tuple[Diagnostic, ...]
    set_aside: dict[str, str]


def computed(
    session: Session, scope: Scope, ranks: list[int], requests: Sequence[Request], *, forks: bool
) -> tuple[dict[int, OfRank], dict[int, Diagnostic]]:
    """Return what `Session.apply` does, and set aside in `scope` the plugins that fail."""
    on_ranks = partial(_run_ranks, session, requests, scope, forks and _allows_forks(session))
    by_rank, unreadable = on_ranks(ranks)
    while True:
        for one in by_rank.values():
            scope.hooks.set_aside |= one.set_aside
        # A plugin that fails on some ranks must count on none, or they could not be compared.
        if len({frozenset(one.set_aside) for one in by_rank.values()}) < 2:
            return by_rank, unreadable
        by_rank, more = on_ranks(list(by_rank))
        unreadable |= more


def forks_by_task(ranks: list[int], session: Session) -> bool:
    """Tell whether these ranks are in memory, and one is large and has most of their events."""
    traces = session.in_memory
    if not all(rank in traces for rank in ranks) or len(_shares_of(ranks, session)) > 1:
        return False
    return any(may_fork(session, traces[rank]) for rank in ranks)


def may_fork(session: Session, trace: Trace) -> bool:
    """Tell whether work on this trace may go to a fork, and is worth one."""
    return _allows_forks(session) and len(trace.shared_events) >= MANY_EVENTS


def _allows_forks(session: Session) -> bool:
    return session.executor is None and session.jobs > 1 and can_fork()


def _run_ranks(
    session: Session, requests: Sequence[Request], scope: Scope, forks: bool, ranks: list[int]
) -> tuple[dict[int, OfRank], dict[int, Diagnostic]]:
    """Return what `Session.apply` does. Ranks that are in memory may be shared among forks."""

    def run_some(some: list[int], forks: bool) -> tuple[dict[int, OfRank], dict[int, Diagnostic]]:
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


def _run_rank(requests: Sequence[Request], scope: Scope, forks: bool, trace: Trace) -> OfRank:
    steps, hooks = scope.steps, scope.hooks.isolating()
    forks = forks and len(trace.shared_events) >= MANY_EVENTS
    scope = attrs.evolve(scope, hooks=hooks, may_fork=forks)

    @cache
    def selected(whole: Trace) -> Trace:
        return whole if steps is None else whole.select_steps(steps.start, steps.stop)

    def value_of(request: Request) -> Any:
        own = as_trusted(trace, hooks)
        return _compute(request, own, partial(selected, own), scope)

    # Those that may go to a fork come last, so that a plugin is set aside alike without one.
    values: list[Any] = [None] * len(requests)
    for at, one in sorted(enumerate(requests), key=lambda pair: pair[1].aside):
        values[at] = attempted(one, partial(hooks.surviving, partial(value_of, one)))
    return OfRank(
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
    table = checked_table(value, request)
    table = table.iloc[:0] if lacks_events else table
    return table[scope.holds(table)] if analysis.per_step and scope.steps is not None else table


def _asks_for_scope(compute: Callable[..., object]) -> bool:
    """Return whether it has a parameter `scope`. One with a default is the function's own."""
    if type(compute) is FunctionType:  # other callables may be unhashable
        return _function_asks_for_scope(compute)
    return _signature_has_scope(compute)


def _signature_has_scope(compute: Callable[..., object]) -> bool:
    with suppress(KeyError, ValueError):  # a function written in C may have no signature
        return inspect.signature(compute).parameters["scope"].default is inspect.Parameter.empty
    return False


_function_asks_for_scope = OnceForEach(_signature_has_scope)


def checked_table(value: object, request: Request) -> pd.DataFrame:
    if not isinstance(value, pd.DataFrame):
        raise TypeError("it gave no DataFrame")
    if value.columns.nlevels > 1:
        raise TypeError("its columns have several levels. Give each one name")
    # A plugin's table from a groupby has its keys in the index.
    has_keys = any(value.index.names) and set(value.columns).isdisjoint(value.index.names)
    return value.reset_index() if has_keys and request.plugin != OWN_TABLES else value


def attempted(request: Request, compute: Callable[[], Value]) -> Value | PluginError:
    """Return what `compute` gives, or the plugin's error if the table may fail."""
    try:
        with request.blaming():
            return compute()
    except PluginError as error:
        if not request.may_fail:
            raise
        return PluginError(*error.args)  # without the frames, which hold the trace
