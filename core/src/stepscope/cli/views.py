"""What `summary`, `pies` and `demo` do."""

from stepscope.advice.summary import summarize
from stepscope.analysis.diagnostics import WARNINGS
from stepscope.analysis.operators import OPERATORS
from stepscope.analysis.pies import PIES, slices
from stepscope.analysis.request import Request
from stepscope.analysis.run import run
from stepscope.analysis.selection import Selection
from stepscope.api.registry import Registry, hooks_for, sample_of
from stepscope.cli.destination import Destination, standard_error, standard_output
from stepscope.cli.flags import Format
from stepscope.cli.inputs import Loading
from stepscope.cli.loading_flags import LoadingFlags
from stepscope.cli.strict import check_strictly
from stepscope.output.pies import pies_json, pies_table, print_pies
from stepscope.output.summary import print_summary
from stepscope.output.text import plain
from stepscope.output.warnings import print_warnings


def summary(loading: Loading, selected: Selection, top: int | None, to: Destination) -> None:
    with loading.opened(steps_only=True) as traces:
        result = summarize(traces, selected, hooks_for(traces), with_evidence=False)
    to.draw(lambda console: print_summary(console, result, top))
    check_strictly(loading.how, result.diagnostics)


def pies(
    loading: Loading,
    selected: Selection,
    top: int | None,
    by_shape: bool,
    to: Destination,
) -> None:
    with loading.opened(steps_only=True) as traces:
        requests = [Request(OPERATORS, {"by_shape": by_shape}), Request(WARNINGS)]
        operators, diagnostics = run(traces, requests, selected)
    result = {pie: slices(operators, pie) for pie in PIES}
    if to.format == Format.TABLE:
        to.draw(lambda console: print_pies(console, result, top))
    elif to.format == Format.JSON:
        to.write(pies_json(result, top))
    else:
        to.table(pies_table(result, top))
    print_warnings(standard_error(), diagnostics, ["no_shapes"] if by_shape else [])
    check_strictly(loading.how, diagnostics)


def demo(plugin: str | None, disabled: list[str] | None) -> None:
    sample = sample_of(Registry(disable=disabled or ()), plugin)
    standard_output().print(plain(sample.description, "italic"), end="\n\n")
    loading = Loading([str(sample.path)], LoadingFlags(disable_plugin=disabled, no_cache=True))
    summary(loading, Selection(), None, Destination(None, None))
