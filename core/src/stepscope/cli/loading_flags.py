"""The flags that say how to load traces. A field here is a flag of each command that loads."""

import inspect
from collections.abc import Callable, Collection, Iterable
from functools import wraps
from typing import Any

import attrs

from stepscope.cli import flags

Command = Callable[..., None]


@attrs.frozen
class LoadingFlags:
    step_marker: flags.StepMarker = None
    rules: flags.Rules = None
    graph_capture: flags.GraphCapture = None
    steps_only: flags.StepsOnly = False
    vendor: flags.Vendor = None
    disable_plugin: flags.DisablePlugin = None
    capture: flags.Capture = None
    jobs: flags.Jobs = None
    scheduler: flags.Scheduler = None
    no_cache: flags.NoCache = False
    strict: flags.Strict = False


def loads_traces(*, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Show typer the flags in place of the command's parameter `how`, which gets their values."""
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
    """Give the command these parameters, as far as typer can tell."""
    named = [one.replace(kind=inspect.Parameter.KEYWORD_ONLY) for one in parameters]
    command.__signature__ = inspect.Signature(named)  # type: ignore[attr-defined]
    command.__annotations__ = {one.name: one.annotation for one in named}
    return command
