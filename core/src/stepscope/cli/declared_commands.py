"""Builds the commands that plugins declare, built in or not: tables, and other commands."""

import inspect
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, NoReturn

import typer

from stepscope.analysis.tables.diagnostics import DIAGNOSTICS
from stepscope.analysis.tables.stacks import STACKS
from stepscope.api.registry import Registry
from stepscope.api.results import HEARD
from stepscope.cli import flags, process
from stepscope.cli.destination import Destination, check_strictly, standard_error
from stepscope.cli.flags import LoadingFlags, declared, loads_traces, registry_of
from stepscope.cli.inputs import Loading, selection
from stepscope.hooks.analysis import Analysis, Command, Option
from stepscope.hooks.blame import blaming
from stepscope.hooks.manager import Hooks, warnings_on_faulty
from stepscope.model.diagnostics import Diagnostic, as_table
from stepscope.output.files import ClosedPipeError
from stepscope.output.picking import Picking
from stepscope.output.table_views import requests_for, view_of
from stepscope.output.terminal import PLAIN
from stepscope.output.warnings import print_warnings, print_warnings_beside
from stepscope.session.collection import TraceCollection
from stepscope.session.request import (
    RESERVED,
    Request,
    declared_commands,
    failures_of,
    offered,
)
from stepscope.session.runner import run as run_tables
from stepscope.support.errors import StepscopeError
from stepscope.support.pandas_versions import concatenated


def command_named(
    name: str, files: list[Path], disabled: list[str], fail: Callable[[str], NoReturn]
) -> Any:
    """Return the command of this name. A plugin's outranks any table that is not reserved."""
    if name in RESERVED:  # so that a faulty plugin cannot block it
        hooks = Registry(discover=False).hooks
        return _table_command(offered(hooks)[name], hooks)
    if files and _has_its_own_plugin_flag(name, disabled):
        files = []
    hooks = registry_of(files, disabled).hooks.isolating()
    if found := declared_commands(hooks).get(name):
        return _other_command(*found, hooks.failures)
    tables = offered(hooks)
    if name not in tables:
        fail(_not_found(name, [*warnings_on_faulty(hooks), *failures_of(tables)]))
    return _table_command(tables[name], hooks)


@cache
def names_of_commands() -> list[str]:
    """Return the tables and commands of the installed plugins."""
    hooks = registry_of((), ()).hooks.isolating()
    return [*offered(hooks), *declared_commands(hooks)]


def _has_its_own_plugin_flag(name: str, disabled: list[str]) -> bool:
    try:
        hooks = registry_of((), disabled).hooks.isolating()
    except StepscopeError:  # a disabled plugin is one of the files
        return False
    command, table = declared_commands(hooks).get(name), offered(hooks).get(name)
    options = command[1].options if command else table.analysis.options if table else ()
    return any(option.name == "plugin" for option in options)


def _not_found(name: str, failures: list[Diagnostic]) -> str:
    failed = [one.message for one in failures]
    return (
        f"{name!r} is no command or table. See `stepscope --help` and `stepscope tables`; a trace "
        f"goes after the command, as in `stepscope summary PATH`. {' '.join(failed)}".strip()
    )


def _table_command(request: Request, hooks: Hooks) -> Any:
    analysis = request.analysis

    def command(
        paths: flags.Paths,
        format: flags.FormatFlag = None,
        output: flags.Output = None,
        rank: flags.Rank = None,
        steps: flags.Steps = None,
        name: flags.Name = None,
        sort: flags.Sort = None,
        top: flags.Top = None,
        sum: flags.Sum = False,
        wide: flags.Wide = False,
        *,
        how: LoadingFlags,
        **given: object,
    ) -> None:
        options = _values_of(analysis.options, given)
        loading = Loading(paths, how)
        folded = flags.Format.FOLDED if analysis is STACKS else None
        destination = Destination(format, output, loading.inputs, also=folded, wide=wide)
        selected, asked = selection(rank, steps), request.with_options(options, hooks)
        is_drawn = destination.format == flags.Format.TABLE
        requests = requests_for(asked, hooks, wants_mean=not sum) if is_drawn else {"table": asked}
        with loading.opened(with_timelines=analysis.reads == "timelines") as session:
            results = run_tables(session, requests, selected)
        outcome = results.outcome("table")
        view = view_of(results, outcome, selected) if is_drawn else PLAIN
        destination.table(outcome.table, Picking(name, sort, top), view)
        if analysis is not DIAGNOSTICS:
            print_warnings_beside(standard_error(), outcome, [analysis.name], view.tells)
        check_strictly(how, outcome.diagnostics)

    return _with_options(command, analysis)


def _other_command(plugin: str, declaration: Command, failures: Iterable[Diagnostic]) -> Any:
    def run(*arguments: object, given: dict[str, object]) -> None:
        options = _values_of(declaration.options, given)
        for option in declaration.options:
            option.check(options[option.name], f"the command {declaration.name!r}")
        print_warnings(standard_error(), as_table(failures))
        process.resume()
        try:
            status = declaration.run(*arguments, **options)
        except (StepscopeError, ClosedPipeError, BrokenPipeError):
            raise  # a command refuses bad input as ours do
        except Exception:
            with blaming(plugin, f"the command {declaration.name!r}"):
                raise
        if isinstance(status, int) and status:
            raise typer.Exit(status % 256 or 1)  # a shell would take 256 for success

    def of_traces(paths: flags.Paths, *, how: LoadingFlags, **given: object) -> None:
        with Loading(paths, how).opened(with_timelines=True, is_silent=False) as session:
            of_ranks = {rank: trace.diagnostics for rank, trace in session.in_memory.items()}
            found = [as_table(session.diagnostics, of_ranks)]
            token = HEARD.set(found)  # a job's ranks are read only when the command asks
            try:
                run(TraceCollection(session), given=given)
            finally:
                HEARD.reset(token)
        diagnostics = concatenated(found).drop_duplicates(ignore_index=True)
        print_warnings(standard_error(), diagnostics)
        check_strictly(how, diagnostics)

    def of_words(
        words: Annotated[list[str] | None, typer.Argument(metavar="[ARGUMENTS]...")] = None,
        plugin: flags.Plugin = None,
        disable_plugin: flags.DisablePlugin = None,
        **given: object,
    ) -> None:
        run(words or [], given=given)

    def of_nothing(
        plugin: flags.Plugin = None, disable_plugin: flags.DisablePlugin = None, **given: object
    ) -> None:
        run(given=given)

    commands: dict[str, flags.Command] = {
        "traces": of_traces,
        "words": of_words,
        "nothing": of_nothing,
    }
    return _with_options(commands[declaration.takes], declaration)


def _with_options(command: flags.Command, declaration: Analysis | Command) -> Any:
    """Return typer's command, with the declared options in place of `**given`."""
    *shared, _ = inspect.signature(command).parameters.values()
    # A table keeps its own option, even when a later release gives all tables a flag of that name.
    taken = {option.name for option in declaration.options} - {"paths", "how", "words"}
    shared = [one for one in shared if one.name not in taken]
    command = declared(command, [*shared, *map(_parameter, declaration.options)])
    if any(one.name == "how" for one in shared):
        command = loads_traces(without=taken)(command)
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    settings = {"ignore_unknown_options": any(one.name == "words" for one in shared)}
    app.command(declaration.name, help=declaration.description, context_settings=settings)(command)
    return typer.main.get_command(app)


def _values_of(options: Iterable[Option], given: dict[str, object]) -> dict[str, object]:
    return {option.name: given[f"own_{option.name}"] for option in options}


def _parameter(option: Option) -> inspect.Parameter:
    flag = f"--{option.name.replace('_', '-')}"
    if option.default is True:
        flag += f"/--no-{flag.removeprefix('--')}"
    kind, metavar = type(option.default), option.metavar or "|".join(option.choices) or None
    # Typer's own choices would replace the message of `Option.check`.
    choices = (lambda: list(option.choices)) if option.choices else None
    single = typer.Option(flag, help=option.help, metavar=metavar, autocompletion=choices)
    described: Any = Annotated[kind, single]
    if option.repeats:
        repeated = typer.Option(flag, help=f"{option.help} Repeatable.", metavar=metavar)
        described = Annotated[GenericAlias(list, option.repeats), repeated]
    return inspect.Parameter(
        f"own_{option.name}",
        inspect.Parameter.KEYWORD_ONLY,
        default=option.default,
        annotation=described,
    )
