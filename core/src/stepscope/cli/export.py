"""What the `export` command does."""

from pathlib import Path

from stepscope.cli.destination import check_strictly, standard_error
from stepscope.cli.inputs import Loading
from stepscope.formats.export.files import writer_for
from stepscope.output.export import write_export
from stepscope.output.files import check_destination
from stepscope.output.layout import plain
from stepscope.output.warnings import print_warnings
from stepscope.session.inputs import expand
from stepscope.session.request import Selection
from stepscope.support.errors import StepscopeError
from stepscope.support.wording import counted, duration


def run_export(
    loading: Loading,
    file: Path,
    selected: Selection,
    aggregate: bool,
    align_clocks: bool,
    critical_path: bool,
) -> None:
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
