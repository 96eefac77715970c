"""The session, which owns a job's traces, plugins and cache, and the collection that wraps it."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

import attrs

from stepscope.hooks.manager import Hooks
from stepscope.model.diagnostics import Diagnostic, occurred
from stepscope.model.trace import TEMPLATES, Trace
from stepscope.session.workers import nothing_readable, spread
from stepscope.support.cache.store import NO_CACHE, Cache, Stamp
from stepscope.support.errors import TraceError
from stepscope.support.frozen import frozen
from stepscope.support.markup import render

Value = TypeVar("Value")
Loader = Callable[[], Trace]


@frozen
class FileLoader:
    """A rank's loader, with the path of the file that it reads."""

    path: Path
    load: Loader

    def __call__(self) -> Trace:
        return self.load()


@attrs.define(eq=False)
class _Latest:
    """Holds the rank that was last loaded on demand, and its trace."""

    held: tuple[int, Trace] | None = None


@frozen(eq=False, repr=False)
class Session:
    """The traces of one job, with the plugins, workers and cache that work on them.

    `ranks` has each rank's trace, or the function that loads it on demand. `diagnostics` concern
    the set of files. `executor` reads the ranks; without one, a large rank may use `jobs`
    processes. `cache` keeps results under the files' `stamps` and a `key` for the settings.
    """

    ranks: Mapping[int, Trace | Loader]
    diagnostics: tuple[Diagnostic, ...] = attrs.field(default=(), converter=occurred)
    hooks: Hooks = attrs.field(factory=Hooks)
    executor: Executor | None = None
    jobs: int = 1
    cache: Cache = NO_CACHE
    stamps: tuple[Stamp | None, ...] = ()
    key: object = None
    _latest: _Latest = attrs.field(factory=_Latest)

    def using(self, hooks: Hooks, executor: Executor | None = None) -> Self:
        """Return the same traces with these plugins. Results of other plugins are not cached."""
        cache = self.cache if hooks is self.hooks else NO_CACHE
        return attrs.evolve(self, hooks=hooks, executor=executor or self.executor, cache=cache)

    @property
    def in_memory(self) -> dict[int, Trace]:
        return {rank: one for rank, one in self.ranks.items() if isinstance(one, Trace)}

    @property
    def sources(self) -> dict[int, str]:
        """Where each rank is from, as far as that is known without loading it."""
        return {
            rank: one.source if isinstance(one, Trace) else str(_file_of(one) or "(on demand)")
            for rank, one in self.ranks.items()
        }

    def trace(self, rank: int) -> Trace:
        """Return a rank's trace. Only the latest one loaded on demand stays in memory."""
        found = self.ranks[rank]
        if isinstance(found, Trace):
            return found
        latest = self._latest.held
        if latest is None or latest[0] != rank:
            self._latest.held = latest = None  # free it before the next load
            self._latest.held = latest = (rank, found())
        return latest[1]

    def apply(
        self, functions: Mapping[int, Callable[[Trace], Value]], *, here: bool = False
    ) -> tuple[dict[int, Value], dict[int, Diagnostic]]:
        """Return each function's result on its rank, and a diagnostic for each unreadable rank.

        The executor's workers read the ranks, unless `here` keeps the work in this process. A trace
        that is in memory is never sent to a worker, as that would cost more than it saves.
        """
        loaders = {
            rank: one
            for rank in functions
            if self.executor and not here and not isinstance(one := self.ranks[rank], Trace)
        }
        attempts = [partial(_attempt, functions[rank], load) for rank, load in loaders.items()]
        files = list(map(_file_of, loaders.values()))
        sent = dict(
            zip(loaders, spread(operator.call, attempts, files, self.executor), strict=True)
        )
        results, errors = {}, {}
        for rank, function in functions.items():
            outcome = sent[rank] if rank in sent else _attempt(function, partial(self.trace, rank))
            if isinstance(outcome, TraceError):
                errors[rank] = outcome
            else:
                results[rank] = outcome
        if not results:
            raise nothing_readable(list(errors.values()), "ranks")
        return results, {
            rank: Diagnostic("unreadable_rank", 1, f"Rank {rank} is left out: {error}")
            for rank, error in errors.items()
        }

    def remember(
        self,
        what: object,
        compute: Callable[[], Value],
        is_final: Callable[[Value], bool],
        *,
        stays_in_use: bool = False,
    ) -> Value:
        """Return the cached result for `what`, or compute it, and cache it if it `is_final`."""
        return self.cache.remember(
            self.stamps, (self.key, what), compute, is_final, stays_in_use=stays_in_use
        )


def _file_of(load: Loader) -> Path | None:
    return load.path if isinstance(load, FileLoader) else None


def _attempt(function: Callable[[Trace], Value], load: Loader) -> Value | TraceError:
    try:
        trace = load()
    except TraceError as error:
        return TraceError(*error.args)  # without the frames, which hold what was read
    return function(trace)


class TraceCollection(Mapping[int, Trace]):
    """Maps ranks to traces, which may be of different vendors.

    A value given as a function is loaded on demand. Only the latest such trace is kept, so
    that going through a job takes the memory of one rank. `diagnostics` concern the set of
    files; each trace has its own. Tables use the `executor` unless they are given another.
    """

    def __init__(
        self,
        traces: Mapping[int, Trace | Loader] | Session,
        diagnostics: Iterable[Diagnostic] = (),
        *,
        executor: Executor | None = None,
    ) -> None:
        if not isinstance(traces, Session):
            traces = Session(dict(sorted(traces.items())), diagnostics, executor=executor)
        self.session = traces

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return self.session.diagnostics

    def __getitem__(self, rank: int) -> Trace:
        return self.session.trace(rank)

    def __contains__(self, rank: object) -> bool:
        return rank in self.session.ranks

    def __iter__(self) -> Iterator[int]:
        return iter(self.session.ranks)

    def __len__(self) -> int:
        return len(self.session.ranks)

    def __repr__(self) -> str:
        return f"<TraceCollection of ranks {list(self)}>"

    def _repr_html_(self) -> str:
        sources = self.session.sources
        return render(TEMPLATES, "collection.html", sources=sources, diagnostics=self.diagnostics)
