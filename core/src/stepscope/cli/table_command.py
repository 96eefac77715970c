"""Builds the command of a table from its declaration."""

import inspect
from types import GenericAlias
from typing import Annotated, Any

import typer

from stepscope.analysis.tables.diagnostics import DIAGNOSTICS
from stepscope.analysis.tables.stacks import STACKS
from stepscope.api.registry import Registry
from stepscope.cli import flags
from stepscope.cli.destination import Destination, check_strictly, standard_error
from stepscope.cli.flags import LoadingFlags, declared, loads_traces
from stepscope.cli.inputs import Loading, selection
from stepscope.hooks.analysis import Option
from stepscope.hooks.manager import Hooks
from stepscope.output.table_views import view_of
from stepscope.output.terminal import PLAIN
from stepscope.output.warnings import print_warnings
from stepscope.session.request import RESERVED, Request, offered
from stepscope.session.runner import run_one


def table_command(name: str, disabled: list[str]) -> Any:
    """Return the command, or None if there is no such table."""
    registry = Registry(discover=False) if name in RESERVED else Registry(disable=disabled)
    request = offered(registry.hooks).get(name)
    return None if request is None else _build(request, registry.hooks)


def _build(request: Request, hooks: Hooks) -> Any:
    analysis = request.analysis
    own = {f"own_{option.name}": option for option in analysis.options}

    def command(
        paths: flags.Paths,
        format: flags.FormatFlag = None,
        output: flags.Output = None,
        rank: flags.Rank = None,
        steps: flags.Steps = None,
        top: flags.Top = None,
        *,
        how: LoadingFlags,
        **given: object,
    ) -> None:
        options = {option.name: given[key] for key, option in own.items()}
        loading = Loading(paths, how)
        folded = flags.Format.FOLDED if analysis is STACKS else None
        destination = Destination(format, output, loading.inputs, also=folded)
        selected, asked = selection(rank, steps), request.with_options(options, hooks)
        with loading.opened(with_timelines=analysis.reads == "timelines") as session:
            outcome = run_one(session, asked, selected)
        table, diagnostics = outcome.table, outcome.diagnostics
        is_unfit = table.empty and (diagnostics["code"] == "aggregated").any()
        destination.table(table, top, PLAIN if is_unfit else view_of(request, diagnostics))
        if analysis is not DIAGNOSTICS:
            print_warnings(standard_error(), diagnostics, outcome.notes)
        check_strictly(how, diagnostics)

    *shared, _ = inspect.signature(command).parameters.values()
    # A table keeps its own option, even when a later release gives all tables a flag of that name.
    taken = {option.name for option in analysis.options} - {"paths", "how"}
    shared = [one for one in shared if one.name not in taken]
    parameters = [*shared, *(_parameter(key, option) for key, option in own.items())]
    with_flags = loads_traces(without=taken)(declared(command, parameters))
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(analysis.name, help=analysis.description)(with_flags)
    return typer.main.get_command(app)


def _parameter(key: str, option: Option) -> inspect.Parameter:
    flag = f"--{option.name.replace('_', '-')}"
    if option.default is True:
        flag += f"/--no-{flag.removeprefix('--')}"
    kind, metavar = type(option.default), option.metavar or "|".join(option.choices) or None
    described: Any = Annotated[kind, typer.Option(flag, help=option.help, metavar=metavar)]
    if option.repeats:
        repeated = typer.Option(flag, help=f"{option.help} Repeatable.", metavar=metavar)
        described = Annotated[GenericAlias(list, option.repeats), repeated]
    return inspect.Parameter(
        key, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=described
    )
