"""What the `report` command does."""

from pathlib import Path

from stepscope.analysis.selection import Selection
from stepscope.api.reporting import gathered
from stepscope.cli.destination import standard_error
from stepscope.cli.inputs import Loading
from stepscope.cli.strict import check_strictly
from stepscope.output.files import check_page, replacing
from stepscope.output.page.report import report_page
from stepscope.output.text import plain
from stepscope.output.warnings import print_warnings
from stepscope.pipeline.files import expand
from stepscope.wording import size


def run_report(loading: Loading, file: Path, selected: Selection, device_spec: str) -> None:
    check_page(file, expand(loading.inputs))
    with loading.opened(steps_only=loading.how.steps_only) as traces:
        report = gathered(traces, selected, device_spec)
    page = report_page(report).encode()
    with replacing(file) as stream:
        stream.write(page)
    console = standard_error()
    print_warnings(console, report.summary.diagnostics)
    console.print(plain(f"Wrote {size(len(page))} to {file}"))
    check_strictly(loading.how, report.summary.diagnostics)
