"""Builds the command of a table from its declaration."""

import inspect
from typing import Annotated, Any

import typer

from stepscope.analysis.diagnostics import DIAGNOSTICS
from stepscope.analysis.run import Request, run
from stepscope.api.registry import Registry
from stepscope.cli import flags
from stepscope.cli.destination import Destination, standard_error
from stepscope.cli.inputs import opened, selection
from stepscope.output.warnings import print_warnings
from stepscope.plugins.declarations import Analysis, Option


def table_command(name: str) -> Any:
    """Return the command, or None if there is no such table."""
    analysis = Registry(discover=False).analyses.get(name) or Registry().analyses.get(name)
    return None if analysis is None else _build(analysis)


def _build(analysis: Analysis) -> Any:
    def command(
        paths: flags.Paths,
        format: flags.FormatFlag = None,
        output: flags.Output = None,
        rank: flags.Rank = None,
        steps: flags.Steps = None,
        top: flags.Top = None,
        step_marker: flags.StepMarker = None,
        steps_only: flags.StepsOnly = False,
        **options: object,
    ) -> None:
        destination, selected = Destination(format, output, paths), selection(rank, steps)
        with opened(paths, step_marker, steps_only=steps_only) as traces:
            requests = [Request(analysis, options), Request(DIAGNOSTICS)]
            table, diagnostics = run(traces, requests, selected)
        destination.table(table, top)
        if analysis is not DIAGNOSTICS:
            needed = [one.needs for one in analysis.options if one.needs and options[one.name]]
            print_warnings(standard_error(), diagnostics, needed)

    *shared, _ = inspect.signature(command).parameters.values()
    parameters = [*shared, *map(_parameter, analysis.options)]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(analysis.name, help=analysis.description)(command)
    return typer.main.get_command(app)


def _parameter(option: Option) -> inspect.Parameter:
    flag = f"--{option.name.replace('_', '-')}"
    if option.default is True:
        flag += f"/--no-{flag.removeprefix('--')}"
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=option.default,
        annotation=Annotated[type(option.default), typer.Option(flag, help=option.help)],
    )
