"""What the commands `summary`, `pies`, `demo`, `report` and `export` do."""

from pathlib import Path

from stepscope.advice.summary import summarize
from stepscope.analysis.tables.operators import OPERATORS, PIES, slices
from stepscope.api.registry import sample_of
from stepscope.cli.destination import Destination, check_strictly, standard_error, standard_output
from stepscope.cli.flags import Format, LoadingFlags, registry_of
from stepscope.cli.inputs import Loading
from stepscope.output.files import check_destination, check_page, replacing
from stepscope.output.layout import plain
from stepscope.output.pies import pies_json, pies_table, print_pies
from stepscope.output.summary import print_summary
from stepscope.output.warnings import print_warnings
from stepscope.session.inputs import expand
from stepscope.session.request import Request, Selection
from stepscope.session.runner import run_one
from stepscope.support.errors import StepscopeError
from stepscope.support.wording import counted, duration, size


def summary(loading: Loading, selected: Selection, top: int | None, to: Destination) -> None:
    with loading.opened() as session:
        result = summarize(session, selected)
    to.draw(lambda console: print_summary(console, result, top))
    check_strictly(loading.how, result.diagnostics)


def pies(
    loading: Loading, selected: Selection, top: int | None, by_shape: bool, to: Destination
) -> None:
    with loading.opened() as session:
        operators = run_one(session, Request(OPERATORS, {"by_shape": by_shape}), selected)
    result = {pie: slices(operators.table, pie) for pie in PIES}
    if to.format == Format.TABLE:
        to.draw(lambda console: print_pies(console, result, top))
    elif to.format == Format.JSON:
        to.write(pies_json(result, top))
    else:
        to.table(pies_table(result, top))
    print_warnings(standard_error(), operators.diagnostics, operators.notes)
    check_strictly(loading.how, operators.diagnostics)


def demo(plugin: str | None, how: LoadingFlags) -> None:
    sample = sample_of(registry_of(how.plugin, how.disable_plugin), plugin)
    standard_output().print(plain(sample.description, "italic"), end="\n\n")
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
