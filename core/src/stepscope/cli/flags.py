"""The flags that several commands share."""

import inspect
from collections.abc import Callable, Collection, Iterable
from enum import StrEnum, auto
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from stepscope.support.frozen import frozen

if TYPE_CHECKING:
    from stepscope.api.registry import Registry

# Typer would print the usage for an unreadable file, and an output need not be readable.
path_option = partial(typer.Option, readable=False)

Paths = Annotated[list[str], typer.Argument(metavar="PATH", help="Trace files, folders or globs.")]
Output = Annotated[
    Path | None, path_option("-o", "--output", metavar="FILE", help="Write to this file.")
]
Rank = Annotated[int | None, typer.Option("--rank", metavar="N", help="Only this rank.")]
Steps = Annotated[
    str | None,
    typer.Option("--steps", metavar="A:B", help="Only steps from A up to, but not including, B."),
]
Top = Annotated[
    int | None, typer.Option("--top", metavar="N", min=1, help="Only the first N rows.")
]
Name = Annotated[
    str | None,
    typer.Option("--name", metavar="TEXT", help="Only rows whose name has this text or pattern."),
]
Sort = Annotated[
    str | None,
    typer.Option("--sort", metavar="COLUMN", help="Largest first, or as COLUMN:asc or :desc says."),
]
Sum = Annotated[bool, typer.Option("--sum", help="Show sums, and not a mean step.")]
Wide = Annotated[
    bool, typer.Option("--wide", help="Show whole names, and columns that do not fit.")
]
StepMarker = Annotated[
    str | None,
    typer.Option("--step-marker", metavar="REGEX", help="Events so named define the steps."),
]
StepsOnly = Annotated[bool, typer.Option("--steps-only", help="Derive no timeline but Steps.")]
ByShape = Annotated[bool, typer.Option("--by-shape", help="One slice for each set of shapes.")]
Vendor = Annotated[
    str | None,
    typer.Option("--vendor", metavar="NAME", help="Take this plugin, whichever claims the trace."),
]
Plugin = Annotated[
    list[Path] | None,
    path_option("--plugin", metavar="FILE.py", help="Run this file as a plugin. Repeatable."),
]
# So that an alias may add --plugin to every command, those that use no plugin take it too.
IgnoredPlugin = Annotated[list[Path] | None, path_option("--plugin", hidden=True)]
DisablePlugin = Annotated[
    list[str] | None,
    typer.Option("--disable-plugin", metavar="NAME", help="Leave this plugin out. Repeatable."),
]
GraphCapture = Annotated[
    list[str] | None,
    typer.Option(
        "--graph-capture",
        metavar="FILE",
        help="Take the operators of replayed graphs from the trace of their capture. Repeatable.",
    ),
]
Rules = Annotated[
    list[Path] | None,
    path_option("--rules", metavar="FILE", help="Classify by these TOML rules first. Repeatable."),
]
Capture = Annotated[
    str | None,
    typer.Option(
        "--capture",
        metavar="WHICH",
        help="Of several captures, this one: a number from 0, or the name of its file or folder.",
    ),
]
Jobs = Annotated[
    int | None,
    typer.Option("--jobs", metavar="N", min=1, help="Read in N processes. By default, one a core."),
]
Strict = Annotated[bool, typer.Option("--strict", help="Exit 1 if any input was repaired or lost.")]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Neither read nor write the cache.")]
Scheduler = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="Read the ranks on this Dask cluster."),
]

Command = Callable[..., None]


class Format(StrEnum):
    TABLE = auto()
    JSON = auto()
    CSV = auto()
    MARKDOWN = auto()
    PARQUET = auto()
    FOLDED = auto()
    HTML = auto()


_FORMAT = typer.Option("--format", help="By default it follows the extension of -o, or is table.")
FormatFlag = Annotated[Format | None, _FORMAT]
SummaryFormat = Annotated[Literal["table", "json", "markdown"] | None, _FORMAT]


def registry_of(files: Iterable[Path] | None, disabled: Iterable[str] | None) -> "Registry":
    """Return the plugins that `--plugin` and `--disable-plugin` choose."""
    from stepscope.api.registry import Registry  # slow to import

    return Registry(files or (), disable=disabled or ())


@frozen
class LoadingFlags:
    """How to load traces. Each field is a flag of every command that loads them."""

    step_marker: StepMarker = None
    rules: Rules = None
    graph_capture: GraphCapture = None
    steps_only: StepsOnly = False
    vendor: Vendor = None
    plugin: Plugin = None
    disable_plugin: DisablePlugin = None
    capture: Capture = None
    jobs: Jobs = None
    scheduler: Scheduler = None
    no_cache: NoCache = False
    strict: Strict = False


def loads_traces(*, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Replace a command's parameter `how` with the loading flags, whose values it then gets."""
    shared = inspect.signature(LoadingFlags).parameters
    offered = [one for name, one in shared.items() if name not in without]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_flags(**given: Any) -> None:
            how = LoadingFlags(**{one.name: given.pop(one.name) for one in offered})
            command(how=how, **given)

        own = inspect.signature(command).parameters.values()
        return declared(
            with_flags, (flag for one in own for flag in (offered if one.name == "how" else [one]))
        )

    return decorate


def declared(command: Command, parameters: Iterable[inspect.Parameter]) -> Command:
    """Set the signature from which typer reads the command's flags."""
    named = [one.replace(kind=inspect.Parameter.KEYWORD_ONLY) for one in parameters]
    command.__signature__ = inspect.Signature(named)  # type: ignore[attr-defined]
    command.__annotations__ = {one.name: one.annotation for one in named}
    return command
