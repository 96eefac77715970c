"""What the commands `summary`, `pies`, `sql`, `demo`, `report` and `export` do."""

from pathlib import Path

from stepscope.advice.summary import summarize
from stepscope.analysis.mean_step import EXTENT, per_rank_and_step, steps_by_rank
from stepscope.analysis.tables.operators import OPERATORS, PIES, SUMS, slices
from stepscope.api.registry import sample_of
from stepscope.cli.destination import Destination, check_strictly, standard_error, standard_output
from stepscope.cli.flags import Format, LoadingFlags, registry_of
from stepscope.cli.inputs import Loading
from stepscope.output.files import check_destination, check_page, replacing
from stepscope.output.layout import plain, say
from stepscope.output.picking import Picking
from stepscope.output.pies import pies_json, pies_table, print_pies
from stepscope.output.summary import print_summary
from stepscope.output.summary_formats import SUMMARY_FORMATS
from stepscope.output.terminal import view_of_query
from stepscope.output.warnings import print_warnings, print_warnings_beside
from stepscope.session.inputs import expand
from stepscope.session.request import Request, Selection
from stepscope.session.runner import run
from stepscope.support.errors import StepscopeError
from stepscope.support.wording import counted, duration, size


def summary(loading: Loading, selected: Selection, top: int | None, to: Destination) -> None:
    if to.format not in (Format.TABLE, *SUMMARY_FORMATS):
        raise StepscopeError(f"a summary cannot be {to.format}. It is table, json or markdown.")
    with loading.opened() as session:
        result = summarize(session, selected, is_brief=to.format not in SUMMARY_FORMATS)
    if to.format in SUMMARY_FORMATS:
        to.write(SUMMARY_FORMATS[to.format](result, top).encode())
        print_warnings(standard_error(), result.diagnostics)
    else:
        to.draw(lambda console: print_summary(console, result, top))
    check_strictly(loading.how, result.diagnostics)


def pies(
    loading: Loading,
    selected: Selection,
    picking: Picking,
    to: Destination,
    *,
    by_shape: bool,
    wants_sums: bool,
) -> None:
    wants_mean = to.format == Format.TABLE and not wants_sums
    request = Request(OPERATORS, {"by_shape": by_shape}, for_a_mean=wants_mean)
    with loading.opened() as session:
        results = run(session, {"table": request, "extent": Request(EXTENT)}, selected)
    operators, extent = results.outcome("table"), results.tables["extent"]
    table = operators.table
    over = "summed over the steps" if selected.steps else "summed over the trace"
    if wants_mean and (steps := steps_by_rank(extent)):
        table = per_rank_and_step(table, SUMS, steps)
        over = "in a rank's mean step" if len(steps) > 1 else "in a mean step"
    result = {pie: slices(table, pie) for pie in PIES}
    if to.format == Format.TABLE:
        to.draw(lambda console: print_pies(console, result, picking, over))
    elif to.format == Format.JSON:
        to.write(pies_json(result, picking))
    else:
        to.table(pies_table(result, picking))
    print_warnings(standard_error(), operators.diagnostics, operators.notes)
    check_strictly(loading.how, operators.diagnostics)


def sql(
    text: str, loading: Loading, selected: Selection, picking: Picking, to: Destination
) -> None:
    from stepscope.querying.query import answer, query_of  # slow to import

    query = query_of(text, registry_of(loading.how.plugin, loading.how.disable_plugin).hooks)
    with loading.opened(with_timelines=query.reads_timelines) as session:
        outcome = answer(query, session, selected)
    to.table(outcome.table, picking, view_of_query(outcome.table))
    tables = [one.analysis.name for one in query.requests.values()]
    print_warnings_beside(standard_error(), outcome, tables)
    check_strictly(loading.how, outcome.diagnostics)


def demo(plugin: str | None, how: LoadingFlags) -> None:
    sample = sample_of(registry_of(how.plugin, how.disable_plugin), plugin)
    say(console := standard_output(), plain(sample.description, "italic"))
    console.print()
    loading = Loading([str(sample.path)], how)
    summary(loading, Selection(), None, Destination(None, None))


def report(loading: Loading, file: Path, selected: Selection, device_spec: str) -> None:
    from stepscope.reporting.gathering import gather  # slow to import
    from stepscope.reporting.report_page import report_page

    check_page(file, expand(loading.inputs))
    with loading.opened(with_timelines=True) as session:
        report = gather(session, selected, device_spec)
    page = report_page(report).encode()
    with replacing(file) as stream:
        stream.write(page)
    console = standard_error()
    print_warnings(console, report.summary.diagnostics)
    console.print(plain(f"Wrote {size(len(page))} to {file}"))
    check_strictly(loading.how, report.summary.diagnostics)


def export(
    loading: Loading,
    file: Path,
    selected: Selection,
    aggregate: bool,
    align_clocks: bool,
    critical_path: bool,
) -> None:
    from stepscope.formats.export.files import writer_for  # slow to import
    from stepscope.output.export import write_export

    if aggregate and critical_path:
        raise StepscopeError("totals have no timeline: give --aggregate or --critical-path.")
    writer_for(file)
    check_destination(file, expand(loading.inputs))
    with loading.opened(with_timelines=True) as session:
        written = write_export(
            session,
            file,
            selected,
            align_clocks=align_clocks,
            critical_path=critical_path,
            aggregate=aggregate,
        )
    console, shifts = standard_error(), written.shifts
    print_warnings(console, written.diagnostics)
    if shifts:
        most = max(shifts, key=lambda rank: abs(shifts[rank]))
        console.print(
            f"Aligned the clocks of {counted(len(shifts), 'rank')}, by up to "
            f"{duration(abs(shifts[most]))} (rank {most}). See `stepscope clocks`."
        )
    events = counted(sum(len(trace.events) for trace in written.traces), "event")
    console.print(plain(f"Wrote {events} of {counted(len(written.traces), 'rank')} to {file}"))
    check_strictly(loading.how, written.of_all_read)
