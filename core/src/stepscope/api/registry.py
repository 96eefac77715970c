"""A set of plugins, with the built-ins."""

import importlib
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from stepscope.analysis.request import Request
from stepscope.api import built_in_tables as tables
from stepscope.derive import ops, steps
from stepscope.errors import PluginError, StepscopeError
from stepscope.pipeline.job.loaded import hooks_that_loaded
from stepscope.plugins import costs, generic
from stepscope.plugins.declarations import Analysis, Sample
from stepscope.plugins.hooks import BUILT_IN, GENERIC, GIVEN, Hooks, PluginStatus
from stepscope.readers import exports, kineto, xplane

# Later ones are asked first, and the Kineto reader takes any JSON.
_BUILT_INS = (generic, kineto, xplane, exports, steps, ops, costs, tables)
RESERVED = ("steps", "devices", "kernels", "operators", "timelines", "diagnostics")
_ESSENTIAL = (GENERIC, tables.STEPSCOPE_NAME)
_DEMO = Sample(
    Path(__file__).parents[1] / "samples" / "slow_loader.json.gz",
    "A real recording of CPU training with a slow data loader.",
)


class Registry:
    """The built-ins, the installed plugins if `discover` is set, and the `plugins` given.

    A plugin is a module or an object with hook implementations. Those given are asked first,
    and replace installed ones of the same name. Those named in `disable` are left out.
    """

    def __init__(
        self, plugins: Iterable[object] = (), *, discover: bool = True, disable: Iterable[str] = ()
    ) -> None:
        self._given = tuple(plugins)
        self._discover = discover
        self._disabled = (disable,) if isinstance(disable, str) else tuple(disable)
        self._hooks = Hooks(self._disabled)
        for built_in in _BUILT_INS:
            self._hooks.add(built_in, BUILT_IN)
        if discover:
            self._hooks.discover(unless=self._given)
        for plugin in reversed(self._given):
            self._hooks.add(plugin, GIVEN)
        self._check_disabled()

    def _check_disabled(self) -> None:
        names = {status.name for status in self.plugins} - set(_ESSENTIAL)
        for name in self._disabled:
            if name in _ESSENTIAL:
                raise StepscopeError(f"the plugin {name!r} cannot be disabled: all others need it.")
            if name not in names:
                raise StepscopeError(
                    f"there is no plugin {name!r} to disable, only {', '.join(sorted(names))}."
                )

    @property
    def plugins(self) -> tuple[PluginStatus, ...]:
        """Every plugin that was found, with why it was set aside if it was."""
        return tuple(self._hooks.statuses)

    @property
    def analyses(self) -> dict[str, Analysis]:
        """The tables on offer, by name."""
        return {name: request.analysis for name, request in requests_of(self).items()}

    def __reduce__(self) -> tuple[object, ...]:
        # Modules do not pickle, so they travel by name.
        given = [one.__name__ if isinstance(one, ModuleType) else one for one in self._given]
        return _rebuild, (given, self._discover, self._disabled)


def _rebuild(given: list[object], discover: bool, disable: tuple[str, ...]) -> Registry:
    plugins = [importlib.import_module(one) if isinstance(one, str) else one for one in given]
    return Registry(plugins, discover=discover, disable=disable)


def requests_of(registry: Registry) -> dict[str, Request]:
    return requests_in(hooks_of(registry))


def requests_in(hooks: Hooks) -> dict[str, Request]:
    """Return for each table a request with no options, which knows the plugin that declared it.

    A plugin keeps its table even when a later release has a built-in one of that name.
    """
    found: dict[str, Request] = {}
    for plugin, declared in reversed(list(hooks.ask("analyses"))):
        for one in declared:
            first = found.get(one.name)
            if first is None or (
                first.plugin == tables.STEPSCOPE_NAME and one.name not in RESERVED
            ):
                found[one.name] = Request(one, plugin=plugin, hooks=hooks)
            elif first.analysis is not one:
                raise PluginError(
                    f"the plugin {plugin!r} declares a second {one.name!r} table, after that of "
                    f"{first.plugin!r}."
                )
    return found


def requests_offering(name: str, disable: Iterable[str] = ()) -> dict[str, Request]:
    """Load the installed plugins only if they can have a part in the table."""
    return requests_of(Registry(discover=False) if name in RESERVED else Registry(disable=disable))


def hooks_of(registry: Registry) -> Hooks:
    return registry._hooks


def hooks_for(traces: object, registry: Registry | None = None) -> Hooks:
    """Take the registry's, else those that loaded the traces, else the installed ones."""
    loaded = None if registry else hooks_that_loaded(traces)
    return loaded or hooks_of(registry or Registry())


def sample_of(registry: Registry, plugin: str | None) -> Sample:
    if plugin is None or plugin == GENERIC:
        return _DEMO
    sample: Sample | None = hooks_of(registry).first("sample", [plugin])
    if sample is None:
        others = sorted([GENERIC, *hooks_of(registry).implementers("sample")])
        raise StepscopeError(
            f"no plugin named {plugin!r} has a sample. These do: {', '.join(others)}."
        )
    return sample
