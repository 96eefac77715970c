"""The `stepscope` command: its subcommands and their flags."""

import sys
from copy import copy
from importlib import metadata
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer.main import get_command_name

from stepscope.cli import flags
from stepscope.cli.failures import explaining_errors
from stepscope.cli.flags import LoadingFlags, loads_traces
from stepscope.cli.group import CommandsAndTables
from stepscope.cli.process import StatusOfJob
from stepscope.support.errors import StepscopeError
from stepscope.support.wording import printable, size

_HELP = """Where a training or serving step's time went, from a profiler trace.

With no trace yet, start with `stepscope record -- python train.py`. With one,
start with `stepscope summary PATH`, or `stepscope report PATH` for a page to
share. `stepscope sql` answers your own questions. Each table is a command too:

\b
  What a fix gains     findings, plan, whatif, critical-path
  Where the time went  steps, devices, operators, kernels, modules,
                       annotations, phases, stacks, serving
  Why it was idle      idle, gaps, launches, queue, syncs, copies
  Why it was slow      roofline, sequences, counters
  Large models         utilization, layers, compiled, pipeline
  Across ranks         stragglers, collectives, overlap, clocks
  Others               work, memory, timelines, diagnostics, those of plugins

Plugins may add other commands, which `stepscope plugins` lists.
"""


app = typer.Typer(
    cls=CommandsAndTables,
    help=_HELP,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"stepscope {metadata.version('stepscope-core')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command(context_settings={"allow_interspersed_args": False})
def record(
    command: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="What starts the program, after `--`.")
    ],
    output: Annotated[
        Path,
        flags.path_option("-o", "--output", metavar="DIR", help="Put the recording in here."),
    ] = Path("stepscope-traces"),
    skip: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Begin after N steps. By default, after warm-up."),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Record N steps. By default, about 5.")
    ] = None,
    stop: Annotated[bool, typer.Option("--stop", help="End the job once it is recorded.")] = False,
    plugin: flags.Plugin = None,
    disable_plugin: flags.DisablePlugin = None,
) -> None:
    """Run an unchanged PyTorch program, record it, and show the summary."""
    from stepscope.cli.record import record
    from stepscope.recording.agent.messages import Settings

    how = LoadingFlags(plugin=plugin, disable_plugin=disable_plugin)
    raise StatusOfJob(record(command, Settings(output, skip, steps, stop), how))


@app.command()
@loads_traces(without=["steps_only"])
def summary(
    paths: flags.Paths,
    format: flags.SummaryFormat = None,
    output: flags.Output = None,
    rank: flags.Rank = None,
    steps: flags.Steps = None,
    top: flags.Top = None,
    wide: flags.Wide = False,
    *,
    how: LoadingFlags,
) -> None:
    """Show on one screen where the time went."""
    from stepscope.cli import commands, destination, inputs

    loading = inputs.Loading(paths, how)
    chosen = flags.Format(format) if format else None
    to = destination.Destination(chosen, output, loading.inputs, wide=wide)
    commands.summary(loading, inputs.selection(rank, steps), top, to)


@app.command()
@loads_traces()
def sql(
    query: Annotated[
        str, typer.Argument(metavar="QUERY", help="DuckDB's SQL over events, work and every table.")
    ],
    paths: flags.Paths,
    format: flags.FormatFlag = None,
    output: flags.Output = None,
    rank: flags.Rank = None,
    steps: flags.Steps = None,
    name: flags.Name = None,
    sort: flags.Sort = None,
    top: flags.Top = None,
    wide: flags.Wide = False,
    *,
    how: LoadingFlags,
) -> None:
    """Run SQL over the events and the tables of all ranks."""
    from stepscope.cli import commands, destination, inputs
    from stepscope.output.picking import Picking

    loading = inputs.Loading(paths, how)
    to = destination.Destination(format, output, loading.inputs, wide=wide)
    commands.sql(query, loading, inputs.selection(rank, steps), Picking(name, sort, top), to)


@app.command()
@loads_traces()
def report(
    paths: flags.Paths,
    output: Annotated[
        Path, flags.path_option("-o", "--output", metavar="FILE.html", help="Write to this file.")
    ] = Path("stepscope-report.html"),
    rank: flags.Rank = None,
    steps: flags.Steps = None,
    device_spec: Annotated[
        str, typer.Option(metavar="SPEC", help="The peaks for the roofline, as in that table.")
    ] = "",
    *,
    how: LoadingFlags,
) -> None:
    """Write one HTML page to share, which needs no server and no network."""
    from stepscope.cli import commands, inputs

    loading = inputs.Loading(paths, how)
    commands.report(loading, output, inputs.selection(rank, steps), device_spec)


@app.command()
@loads_traces(without=["steps_only"])
def pies(
    paths: flags.Paths,
    format: flags.FormatFlag = None,
    output: flags.Output = None,
    rank: flags.Rank = None,
    steps: flags.Steps = None,
    name: flags.Name = None,
    sort: flags.Sort = None,
    top: flags.Top = None,
    sums: flags.Sum = False,
    wide: flags.Wide = False,
    *,
    how: LoadingFlags,
    by_shape: flags.ByShape = False,
) -> None:
    """Show each operator's share of device and host time."""
    from stepscope.cli import commands, destination, inputs
    from stepscope.output.picking import Picking

    loading = inputs.Loading(paths, how)
    to = destination.Destination(format, output, loading.inputs, wide=wide)
    selected, picking = inputs.selection(rank, steps), Picking(name, sort, top)
    commands.pies(loading, selected, picking, to, by_shape=by_shape, wants_sums=sums)


@app.command()
@loads_traces(without=["steps_only"])
def diff(
    base: Annotated[
        str, typer.Argument(metavar="BASE", help="The run before: a file, folder or glob.")
    ],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The run after.")],
    fail_above: Annotated[
        str | None,
        typer.Option(
            metavar="PERCENT", help="Exit 1 if the mean step got slower by more than this."
        ),
    ] = None,
    format: flags.FormatFlag = None,
    output: flags.Output = None,
    rank: flags.Rank = None,
    steps: flags.Steps = None,
    new_steps: Annotated[
        str | None, typer.Option(metavar="A:B", help="Other steps for NEW than those of --steps.")
    ] = None,
    top: flags.Top = None,
    wide: flags.Wide = False,
    *,
    how: LoadingFlags,
) -> None:
    """Show how the step changed between two runs, and why."""
    from stepscope.cli import destination, inputs
    from stepscope.cli.diff import run_diff

    sides = [
        (inputs.Loading([path], how), inputs.selection(rank, own_steps))
        for path, own_steps in ((base, steps), (new, new_steps or steps))
    ]
    read = [new, *sides[0][0].inputs]
    to = destination.Destination(format, output, read, also=flags.Format.HTML, wide=wide)
    run_diff(sides, fail_above, top, to)


@app.command()
@loads_traces(without=["scheduler"])
def export(
    paths: flags.Paths,
    output: Annotated[
        Path,
        flags.path_option(
            "-o", "--output", metavar="FILE", help="A .json, .json.gz, .xplane.pb or .parquet file."
        ),
    ],
    rank: flags.Rank = None,
    steps: flags.Steps = None,
    *,
    how: LoadingFlags,
    aggregate: Annotated[
        bool, typer.Option("--aggregate", help="Write totals by call path, as a flame graph.")
    ] = False,
    align_clocks: Annotated[
        bool, typer.Option(help="Take out the offsets between the ranks' clocks.")
    ] = True,
    critical_path: Annotated[
        bool, typer.Option("--critical-path", help="Add a timeline of each step's critical path.")
    ] = False,
) -> None:
    """Write traces into one file, with derived timelines, for Perfetto and other tools."""
    from stepscope.cli import commands, inputs

    loading = inputs.Loading(paths, how, spreads_ranks=False)
    selected = inputs.selection(rank, steps)
    commands.export(loading, output, selected, aggregate, align_clocks, critical_path)


@app.command()
def demo(
    name: Annotated[
        str | None, typer.Argument(metavar="[PLUGIN]", help="Use this plugin's sample.")
    ] = None,
    plugin: flags.Plugin = None,
    disable_plugin: flags.DisablePlugin = None,
) -> None:
    """Show the summary of a bundled trace."""
    from stepscope.cli import commands

    commands.demo(name, LoadingFlags(plugin=plugin, disable_plugin=disable_plugin, no_cache=True))


@app.command()
def plugins(
    explain: Annotated[
        str | None,
        typer.Option("--explain", metavar="PATH", help="Show each plugin's claim on a trace."),
    ] = None,
    format: flags.FormatFlag = None,
    output: flags.Output = None,
    vendor: flags.Vendor = None,
    plugin: flags.Plugin = None,
    disable_plugin: flags.DisablePlugin = None,
) -> None:
    """List the plugins, and why any was set aside."""
    from stepscope.cli import destination, listings

    registry = flags.registry_of(plugin, disable_plugin)
    if explain is not None:
        to = destination.Destination(format, output, [explain, *(plugin or ())])
        listings.claims(explain, vendor, registry.hooks, to)
    elif vendor is not None:
        raise StepscopeError("--vendor needs a trace: give one with --explain.")
    else:
        listings.plugins(registry.hooks, destination.Destination(format, output, plugin or ()))


@app.command()
def tables(
    format: flags.FormatFlag = None,
    output: flags.Output = None,
    plugin: flags.Plugin = None,
    disable_plugin: flags.DisablePlugin = None,
) -> None:
    """List the tables, those of plugins included."""
    from stepscope.cli import destination, listings

    to = destination.Destination(format, output, plugin or ())
    listings.tables(flags.registry_of(plugin, disable_plugin).hooks, to)


@app.command()
def cache(
    action: Annotated[
        Literal["show", "clear"], typer.Argument(metavar="[show|clear]", show_default=False)
    ] = "show",
    plugin: flags.IgnoredPlugin = None,
) -> None:
    """Show where loaded traces are cached and how much is, or clear that."""
    from stepscope.support.cache.folder import CAP_VARIABLE, Folder

    folder, clear = Folder(), action == "clear"
    try:
        if not folder.cap_bytes and not clear:
            folder.clear()
        distrust = folder.why_not_private()
        sizes = [stat.st_size for stat in folder.contents().values()]
        if clear:
            folder.clear()
    except OSError as error:
        verb = "clear" if clear else "list"
        raise StepscopeError(f"{folder.path}: cannot {verb} it: {error.strerror}.") from None
    held = f"{len(sizes):,} {'entry' if len(sizes) == 1 else 'entries'}, {size(sum(sizes))}"
    if clear:
        print(f"Removed {held} from {printable(folder.path)}" if sizes else "The cache is empty.")
    else:
        print(f"Folder  {printable(folder.path)}")
        print(f"Holds   {held if sizes else 'nothing'}")
        print(f"Cap     {size(folder.cap_bytes)}, set by {CAP_VARIABLE}")
        if distrust:
            print(f"It is not used, as {distrust}. Make it private, or set XDG_CACHE_HOME.")


@app.command()
def new_plugin(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The plugin's name, such as acme.")],
    kind: Annotated[
        Literal["vendor", "framework", "table"], typer.Option(help="What the plugin adds.")
    ] = "vendor",
    output: Annotated[
        Path | None,
        flags.path_option("-o", "--output", metavar="FOLDER", help="By default, stepscope-NAME."),
    ] = None,
    plugin: flags.IgnoredPlugin = None,
) -> None:
    """Write an installable plugin, with a sample and tests, for you to adapt."""
    from stepscope.cli import new_plugin

    print(new_plugin.new_plugin(name, output, kind, typer.main.get_group(app).commands))


def main() -> None:
    """Run the command. `entry.main` wraps this with the handling of signals and streams."""
    with explaining_errors():
        _narrowed_to(sys.argv[1:2])(prog_name="stepscope")


def _narrowed_to(names: list[str]) -> typer.Typer:
    """Return the app with only the named command, if it is one: typer builds all that it has."""
    narrowed = copy(app)
    narrowed.registered_commands = [
        one
        for one in app.registered_commands
        if one.callback and get_command_name(one.callback.__name__) in names
    ]
    return narrowed if narrowed.registered_commands else app
