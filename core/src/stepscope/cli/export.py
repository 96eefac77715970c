"""What the `export` command does."""

from pathlib import Path

import pandas as pd

from stepscope.analysis.diagnostics import tabulate
from stepscope.analysis.run import Selection, check_steps, selected_ranks
from stepscope.api.exporting import export
from stepscope.cli.destination import standard_error
from stepscope.cli.inputs import Loading
from stepscope.model import algebra
from stepscope.output.files import check_destination
from stepscope.output.text import counted, plain
from stepscope.output.traces import writer_for
from stepscope.output.warnings import print_warnings
from stepscope.pipeline.files import expand


def run_export(
    loading: Loading,
    file: Path,
    selected: Selection,
    steps_only: bool,
    aggregate: bool,
) -> None:
    writer_for(file)
    check_destination(file, expand(loading.paths))
    chosen, available = [], set()
    with loading.opened(steps_only=steps_only) as traces:
        diagnostics = [tabulate(traces.diagnostics).assign(rank=None)]
        for rank in selected_ranks(traces, selected):
            trace = traces[rank]
            available.update(trace.steps["step"].tolist())
            diagnostics.append(tabulate(trace.diagnostics).assign(rank=rank))
            if selected.steps is not None:
                trace = trace.select_steps(selected.steps.start, selected.steps.stop)
            chosen.append(algebra.aggregate(trace) if aggregate else trace)
    check_steps(available, selected)
    export(chosen, file)
    console = standard_error()
    print_warnings(console, pd.concat(diagnostics, ignore_index=True))
    events = counted(sum(len(trace.events) for trace in chosen), "event")
    console.print(plain(f"Wrote {events} of {counted(len(chosen), 'rank')} to {file}"))
