"""`stepscope.export`, `report` and `charts`, which import their slow modules only when called."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING

from stepscope.api.registry import Registry, session_of
from stepscope.api.results import Traces, compared, selection_of, warn_of_lost_input
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.trace import Trace
from stepscope.output.files import check_destination, check_page, replacing
from stepscope.session.collection import TraceCollection
from stepscope.session.inputs import PathLike
from stepscope.session.request import Selection
from stepscope.support.errors import StepscopeError

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


def export(
    traces: Trace | Mapping[int, Trace] | Iterable[Trace],
    path: PathLike,
    *,
    align_clocks: bool = True,
    critical_path: bool = False,
) -> None:
    """Write traces of different ranks into one file, on one clock. `load` reads it back.

    The extension picks the format: .json or .json.gz, .xplane.pb, or .parquet.
    `align_clocks` takes out the offsets that the ranks' collectives show. `critical_path` adds a
    timeline of that path. An earlier export is replaced, but an input or a recording never is.
    """
    from stepscope.formats.export.files import writer_for
    from stepscope.output.export import write_export

    file = Path(path).expanduser()
    writer_for(file)
    chosen, of_the_job = _readable(traces)
    if not chosen:
        raise StepscopeError("no trace was given.")
    if len(by_rank := {trace.rank: trace for trace in chosen}) < len(chosen):
        raise StepscopeError("two of the traces have one rank. Join them with algebra.merge first.")
    session = session_of(TraceCollection(by_rank, of_the_job), "export")
    # A merged trace's source lists those of its parts.
    names = [name for trace in chosen for name in (trace.source, *trace.source.split(" + "))]
    check_destination(file, map(Path, names), session.hooks)
    written = write_export(
        session, file, Selection(), align_clocks=align_clocks, critical_path=critical_path
    )
    warn_of_lost_input(written.diagnostics)


def _readable(
    traces: Trace | Mapping[int, Trace] | Iterable[Trace],
) -> tuple[list[Trace], list[Diagnostic]]:
    """Load each rank that can be read. Also return the diagnostics of the job as a whole."""
    if isinstance(traces, str | os.PathLike):
        raise TypeError("give traces, and not a path. stepscope.load(path) reads them.")
    if isinstance(traces, TraceCollection) and traces:
        loaded, unreadable = traces.session.apply(dict.fromkeys(traces, lambda one: one), here=True)
        return list(loaded.values()), [*traces.diagnostics, *unreadable.values()]
    if isinstance(traces, Trace):
        return [traces], []
    return list(traces.values() if isinstance(traces, Mapping) else traces), []


def report(
    traces: Traces,
    path: PathLike,
    *,
    base: Traces | None = None,
    rank: int | None = None,
    steps: range | slice | None = None,
    device_spec: str = "",
    registry: Registry | None = None,
    executor: Executor | None = None,
) -> None:
    """Write one HTML file that needs no network. With a `base`, it is the page of the diff."""
    from stepscope.reporting.diff_page import diff_page
    from stepscope.reporting.gathering import gather
    from stepscope.reporting.report_page import report_page

    file, selection = Path(path).expanduser(), selection_of(rank, steps)
    given = [traces] if base is None else [traces, base]
    session, *before = runs = [session_of(one, "report", registry, executor) for one in given]
    check_page(file, (Path(name) for run in runs for name in run.sources.values()), session.hooks)
    if before:
        diff = compared(before[0], session, selection)
        page, diagnostics = diff_page(diff), diff.diagnostics
    else:
        found = gather(session, selection, device_spec)
        page, diagnostics = report_page(found), found.summary.diagnostics
    with replacing(file) as stream:
        stream.write(page.encode())
    warn_of_lost_input(diagnostics)


def charts(
    traces: Traces,
    *,
    base: Traces | None = None,
    rank: int | None = None,
    steps: range | slice | None = None,
    device_spec: str = "",
    registry: Registry | None = None,
    executor: Executor | None = None,
) -> "dict[str, Figure]":
    """Return the report's charts as plotly figures, by name. One without data is left out."""
    from stepscope.reporting.charts.chart import figures_of
    from stepscope.reporting.charts.named import all_charts
    from stepscope.reporting.charts.steps import diff_charts
    from stepscope.reporting.gathering import gather

    session, selection = session_of(traces, "charts", registry, executor), selection_of(rank, steps)
    if base is not None:
        diff = compared(session_of(base, "charts", registry, executor), session, selection)
        warn_of_lost_input(diff.diagnostics)
        return figures_of(diff_charts(diff))
    found = gather(session, selection, device_spec, with_plugins=False)
    warn_of_lost_input(found.summary.diagnostics)
    return figures_of(all_charts(found))
