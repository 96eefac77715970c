"""A set of plugins, with the built-ins."""

import importlib
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

import stepscope.analysis as tables
from stepscope.derive import ops, steps
from stepscope.errors import PluginError, StepscopeError
from stepscope.plugins import generic
from stepscope.plugins.declarations import Analysis, Sample
from stepscope.plugins.hooks import GENERIC, Hooks, PluginStatus
from stepscope.readers import exports, kineto, xplane

# Later ones are asked first, and the Kineto reader takes any JSON.
_BUILT_INS = (generic, kineto, xplane, exports, steps, ops, tables)
_DEMO = Sample(
    Path(__file__).parents[1] / "samples" / "slow_loader.json.gz",
    "A real recording of CPU training with a slow data loader.",
)


class Registry:
    """The built-ins, the installed plugins if `discover` is set, and the `plugins` given.

    A plugin is a module or an object with hook implementations. Those given are asked first,
    and replace installed ones of the same name.
    """

    def __init__(self, plugins: Iterable[object] = (), *, discover: bool = True) -> None:
        self._given = tuple(plugins)
        self._discover = discover
        self._hooks = Hooks()
        for built_in in _BUILT_INS:
            self._hooks.add(built_in, "built in")
        if discover:
            self._hooks.discover(unless=self._given)
        for plugin in reversed(self._given):
            self._hooks.add(plugin, "given")

    @property
    def plugins(self) -> tuple[PluginStatus, ...]:
        """Every plugin that was found, with why it was set aside if it was."""
        return tuple(self._hooks.statuses)

    @property
    def analyses(self) -> dict[str, Analysis]:
        """The tables on offer, by name."""
        found: dict[str, Analysis] = {}
        for plugin, declared in reversed(list(self._hooks.ask("analyses"))):
            for one in declared:
                if found.setdefault(one.name, one) is not one:
                    raise PluginError(
                        f"the plugin {plugin!r} declares a second {one.name!r} table."
                    )
        return found

    def __reduce__(self) -> tuple[object, ...]:
        # Modules do not pickle, so they travel by name.
        given = [one.__name__ if isinstance(one, ModuleType) else one for one in self._given]
        return _rebuild, (given, self._discover)


def _rebuild(given: list[object], discover: bool) -> Registry:
    plugins = [importlib.import_module(one) if isinstance(one, str) else one for one in given]
    return Registry(plugins, discover=discover)


def hooks_of(registry: Registry) -> Hooks:
    return registry._hooks


def sample_of(registry: Registry, plugin: str | None) -> Sample:
    samples: dict[str, Sample] = {GENERIC: _DEMO, **dict(hooks_of(registry).ask("sample"))}
    if (plugin or GENERIC) not in samples:
        raise StepscopeError(
            f"no plugin named {plugin!r} has a sample. These do: {', '.join(sorted(samples))}."
        )
    return samples[plugin or GENERIC]
