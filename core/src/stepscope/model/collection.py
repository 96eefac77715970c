"""The traces of one job, by rank."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor

from stepscope.markup import render
from stepscope.model.diagnostics import Diagnostic, occurred
from stepscope.model.trace import TEMPLATES, Trace


class TraceCollection(Mapping[int, Trace]):
    """Maps ranks to traces, which may be of different vendors.

    A value given as a function is loaded on demand. Only the latest such trace is kept, so
    that going through a job takes the memory of one rank. `diagnostics` concern the set of
    files; each trace has its own. Tables use the `executor` unless they are given another.
    """

    def __init__(
        self,
        traces: Mapping[int, Trace | Callable[[], Trace]],
        diagnostics: Iterable[Diagnostic] = (),
        *,
        executor: Executor | None = None,
    ) -> None:
        self._executor = executor
        self._traces = {rank: traces[rank] for rank in sorted(traces)}
        self._latest: tuple[int, Trace] | None = None
        self.diagnostics = occurred(diagnostics)

    def __getitem__(self, rank: int) -> Trace:
        trace = self._traces[rank]
        if isinstance(trace, Trace):
            return trace
        latest = self._latest
        if latest is None or latest[0] != rank:
            self._latest = latest = None  # free it before the next load
            self._latest = latest = (rank, trace())
        return latest[1]

    def __contains__(self, rank: object) -> bool:
        return rank in self._traces

    def __iter__(self) -> Iterator[int]:
        return iter(self._traces)

    def __len__(self) -> int:
        return len(self._traces)

    def __repr__(self) -> str:
        return f"<TraceCollection of ranks {list(self)}>"

    def _repr_html_(self) -> str:
        sources = sources_of(self)
        return render(TEMPLATES, "collection.html", sources=sources, diagnostics=self.diagnostics)


def loaders_of(traces: TraceCollection) -> dict[int, Callable[[], Trace]]:
    """Return the functions of the ranks that load on demand."""
    return {rank: one for rank, one in traces._traces.items() if not isinstance(one, Trace)}


def sources_of(traces: TraceCollection) -> dict[int, str]:
    """Return where each rank is from, as far as that is known without loading it."""
    return {
        rank: one.source if isinstance(one, Trace) else str(getattr(one, "path", "(on demand)"))
        for rank, one in traces._traces.items()
    }


def executor_of(traces: TraceCollection) -> Executor | None:
    return traces._executor
