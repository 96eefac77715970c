"""What the commands that are not tables do."""

import pandas as pd

from stepscope.analysis.diagnostics import DIAGNOSTICS
from stepscope.analysis.operators import OPERATORS
from stepscope.analysis.pies import PIES, slices
from stepscope.analysis.run import Request, Selection, run
from stepscope.analysis.summary import summarize
from stepscope.api.registry import Registry, sample_of
from stepscope.cli.destination import Destination, standard_error, standard_output
from stepscope.cli.flags import Format
from stepscope.cli.inputs import opened
from stepscope.output.listings import print_plugins, print_tables
from stepscope.output.pies import pies_json, pies_table, print_pies
from stepscope.output.summary import print_summary
from stepscope.output.text import plain
from stepscope.output.warnings import print_warnings


def summary(
    paths: list[str], marker: str | None, selected: Selection, top: int | None, to: Destination
) -> None:
    with opened(paths, marker, steps_only=True) as traces:
        result = summarize(traces, selected)
    to.draw(lambda console: print_summary(console, result, top))


def pies(
    paths: list[str],
    marker: str | None,
    selected: Selection,
    top: int | None,
    by_shape: bool,
    to: Destination,
) -> None:
    with opened(paths, marker, steps_only=True) as traces:
        requests = [Request(OPERATORS, {"by_shape": by_shape}), Request(DIAGNOSTICS)]
        operators, diagnostics = run(traces, requests, selected)
    result = {pie: slices(operators, pie) for pie in PIES}
    if to.format == Format.TABLE:
        to.draw(lambda console: print_pies(console, result, top))
    elif to.format == Format.JSON:
        to.write(pies_json(result, top))
    else:
        to.table(pies_table(result, top))
    print_warnings(standard_error(), diagnostics, ["no_shapes"] if by_shape else [])


def demo(plugin: str | None) -> None:
    sample = sample_of(Registry(), plugin)
    standard_output().print(plain(sample.description, "italic"), end="\n\n")
    summary([str(sample.path)], None, Selection(), None, Destination(None, None))


def plugins(to: Destination) -> None:
    statuses = Registry().plugins
    if to.format == Format.TABLE:
        to.draw(lambda console: print_plugins(console, statuses))
        return
    rows = [
        (one.name, one.origin, one.problem is None, " ".join(one.hooks), one.problem)
        for one in statuses
    ]
    table = pd.DataFrame(rows, columns=["name", "origin", "loaded", "hooks", "problem"])
    to.table(table.astype({"problem": "str"}))


def tables(to: Destination) -> None:
    rows = [
        (
            name,
            " ".join(f"--{one.name.replace('_', '-')}" for one in found.options),
            found.description,
        )
        for name, found in Registry().analyses.items()
    ]
    table = pd.DataFrame(rows, columns=["name", "options", "description"])
    if to.format == Format.TABLE:
        to.draw(lambda console: print_tables(console, table))
    else:
        to.table(table)
