"""Registers plugins, sets faulty ones aside, and calls their hooks."""

from collections.abc import Iterator, Sequence
from importlib import metadata
from typing import Any

import attrs
import pluggy

from stepscope.errors import PluginError, StepscopeError
from stepscope.plugins import hookspecs

GENERIC = "generic"


@attrs.frozen
class PluginStatus:
    """A plugin that was found. `problem` says why it was set aside, if it was."""

    name: str
    origin: str
    hooks: tuple[str, ...] = ()
    problem: str | None = None


class Hooks:
    """A set of plugins. Those added later are asked first."""

    def __init__(self) -> None:
        self._manager = _new_manager()
        self.statuses: list[PluginStatus] = []

    def add(self, plugin: object, origin: str, entry_name: str | None = None) -> None:
        name = _name_of(plugin, entry_name)
        if self._manager.is_registered(plugin):
            return
        problem = _problem(plugin)
        if problem is None and self._manager.has_plugin(name):
            problem = "another plugin has that name"
        if problem is None:
            self._manager.register(plugin, name)
        callers = self._manager.get_hookcallers(plugin) or []
        hooks = sorted(caller.name.removeprefix("stepscope_") for caller in callers)
        self.statuses.append(PluginStatus(name, origin, tuple(hooks), problem))

    def discover(self, unless: Sequence[object]) -> None:
        """Add the plugins of installed packages, but none with the name of one in `unless`."""
        replaced = {_name_of(plugin) for plugin in unless}
        for entry in sorted(metadata.entry_points(group=hookspecs.PROJECT), key=lambda e: e.name):
            origin = f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value
            try:
                plugin = entry.load()
            except Exception as error:
                problem = f"it failed to import: {type(error).__name__}: {error}"
                self.statuses.append(PluginStatus(entry.name, origin, problem=problem))
            else:
                if _name_of(plugin, entry.name) not in replaced:
                    self.add(plugin, origin, entry.name)

    def ask(
        self, hook: str, only: Sequence[str] | None = None, **arguments: object
    ) -> Iterator[tuple[str, Any]]:
        """Yield each plugin's name and answer, asking the next only when it is wanted.

        `only` gives the plugins to ask and their order. Answers of None are left out.
        """
        hook = f"stepscope_{hook}"
        implementations = getattr(self._manager.hook, hook).get_hookimpls()
        plugins = {found.plugin_name: found.plugin for found in reversed(implementations)}
        for name in plugins if only is None else dict.fromkeys(only):
            if name not in plugins:
                continue
            others = [plugin for other, plugin in plugins.items() if other != name]
            try:
                answers = self._manager.subset_hook_caller(hook, others)(**arguments)
                # A generator's body must run here, where its errors get the plugin's name.
                answers = [list(one) if isinstance(one, Iterator) else one for one in answers]
            except StepscopeError:
                raise
            except Exception as error:
                raise PluginError(
                    f"the plugin {name!r} failed in {hook}: {type(error).__name__}: {error}"
                ) from error
            for answer in answers:
                yield name, answer

    def first(self, hook: str, only: Sequence[str] | None = None, **arguments: object) -> Any:
        """Return the first answer, or None."""
        return next((answer for _, answer in self.ask(hook, only, **arguments)), None)


def _name_of(plugin: object, entry_name: str | None = None) -> str:
    fallback = entry_name or getattr(plugin, "__name__", type(plugin).__name__)
    return str(getattr(plugin, "STEPSCOPE_NAME", fallback))


def _new_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager(hookspecs.PROJECT)
    manager.add_hookspecs(hookspecs)
    return manager


def _problem(plugin: object) -> str | None:
    api = getattr(plugin, "STEPSCOPE_API", None)
    if api is None:
        return f"it does not state its hook API: set STEPSCOPE_API = {hookspecs.HOOK_API}"
    if api != hookspecs.HOOK_API:
        return f"it needs hook API {api!r}, and this stepscope has {hookspecs.HOOK_API}"
    # A failed registration can leave some hooks behind, so try it on a scratch manager.
    scratch = _new_manager()
    try:
        scratch.register(plugin, "candidate")
        scratch.check_pending()
    except Exception as error:
        return f"a hook does not match its specification: {' '.join(str(error).split())}"
    return None
