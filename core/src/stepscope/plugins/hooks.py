"""Registers plugins, sets faulty ones aside, and calls their hooks."""

import pickle
from collections.abc import Collection, Iterator, Sequence
from importlib import metadata
from typing import Any

import attrs
import cloudpickle
import pluggy

from stepscope.errors import StepscopeError, WorkerError
from stepscope.plugins import hookspecs
from stepscope.plugins.blame import blaming, cause, checked

GENERIC = "generic"
BUILT_IN = "built in"
GIVEN = "given"


@attrs.frozen
class PluginStatus:
    """A plugin that was found. `problem` says why it is off, if it is: a fault, or `disabled`."""

    name: str
    origin: str
    hooks: tuple[str, ...] = ()
    problem: str | None = None
    disabled: bool = False


class Hooks:
    """A set of plugins. Those added later are asked first."""

    def __init__(self, disabled: Collection[str] = ()) -> None:
        self._manager = _new_manager()
        self._disabled = disabled
        self._entries: dict[str, metadata.EntryPoint] = {}
        self.statuses: list[PluginStatus] = []

    def __reduce__(self) -> tuple[object, ...]:
        # A worker takes these plugins and no others, whatever is installed there.
        plugins = self._manager.list_name_plugin()
        packed = {name: self._entries.get(name) or _packed(name, one) for name, one in plugins}
        return _rebuilt, (packed, self.statuses)

    def add(self, plugin: object, origin: str, entry_name: str | None = None) -> None:
        name = name_of(plugin, entry_name)
        if self._manager.is_registered(plugin) or self._skips(name, origin):
            return
        problem = None if origin == BUILT_IN else _problem(plugin)
        if problem is None and self._manager.has_plugin(name):
            problem = "another plugin has that name"
        if problem is None:
            self._manager.register(plugin, name)
        callers = self._manager.get_hookcallers(plugin) or []
        hooks = sorted(caller.name.removeprefix("stepscope_") for caller in callers)
        self.statuses.append(PluginStatus(name, origin, tuple(hooks), problem))

    def discover(self, unless: Sequence[object]) -> None:
        """Add the plugins of installed packages, but none with the name of one in `unless`."""
        replaced = {name_of(plugin) for plugin in unless}
        for entry in sorted(metadata.entry_points(group=hookspecs.PROJECT), key=lambda e: e.name):
            origin = f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value
            if self._skips(entry.name, origin):  # not even imported, as that may be what fails
                continue
            try:
                plugin = entry.load()
            except (Exception, SystemExit) as error:
                problem = f"it failed to import: {cause(error)}"
                self.statuses.append(PluginStatus(entry.name, origin, problem=problem))
            else:
                if name_of(plugin, entry.name) not in replaced:
                    self.add(plugin, origin, entry.name)
                    if name := self._manager.get_name(plugin):
                        self._entries[name] = metadata.EntryPoint(
                            name, entry.value, hookspecs.PROJECT
                        )

    def installed_modules(self) -> list[str] | None:
        """Return the modules of the installed plugins, or None if any plugin was given."""
        if any(status.origin == GIVEN and not status.disabled for status in self.statuses):
            return None
        return [entry.module for entry in self._entries.values()]

    def _skips(self, name: str, origin: str) -> bool:
        if name in self._disabled:
            self.statuses.append(PluginStatus(name, origin, (), "it was disabled", disabled=True))
        return name in self._disabled

    def implementers(self, hook: str) -> dict[str, object]:
        """Return the plugins that have a hook, by name, in the order in which they are asked."""
        implementations = getattr(self._manager.hook, f"stepscope_{hook}").get_hookimpls()
        return {found.plugin_name: found.plugin for found in reversed(implementations)}

    def ask(
        self, hook: str, only: Sequence[str] | None = None, **arguments: object
    ) -> Iterator[tuple[str, Any]]:
        """Yield each plugin's name and answer, asking the next only when it is wanted.

        `only` gives the plugins to ask and their order. Answers of None are left out.
        """
        plugins = self.implementers(hook)
        for name in plugins if only is None else dict.fromkeys(only):
            if name not in plugins:
                continue
            others = [plugin for other, plugin in plugins.items() if other != name]
            call = self._manager.subset_hook_caller(f"stepscope_{hook}", others)
            with blaming(name, f"stepscope_{hook}"):
                answers = [checked(hook, answer) for answer in call(**arguments)]
            for answer in answers:
                yield name, answer

    def first(self, hook: str, only: Sequence[str] | None = None, **arguments: object) -> Any:
        """Return the first answer, or None."""
        return next((answer for _, answer in self.ask(hook, only, **arguments)), None)


def _packed(name: str, plugin: object) -> bytes:
    try:
        content: bytes = cloudpickle.dumps(plugin)
    except Exception as error:
        raise StepscopeError(
            f"the plugin {name!r} cannot be sent to a worker: {cause(error)}. Give it as a "
            "module, or use threads."
        ) from None
    return content


def _rebuilt(packed: dict[str, bytes | metadata.EntryPoint], statuses: list[PluginStatus]) -> Hooks:
    hooks = Hooks()
    hooks.statuses = statuses
    for name, one in packed.items():
        try:
            plugin = pickle.loads(one) if isinstance(one, bytes) else one.load()
            hooks._manager.register(plugin, name)
        except (Exception, SystemExit) as error:
            raise WorkerError(
                f"lacks the plugin {name!r} ({cause(error)}). Install it there, or go on without "
                f"it: --disable-plugin {name}."
            ) from None
    return hooks


def name_of(plugin: object, entry_name: str | None = None) -> str:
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
    if not scratch.get_hookcallers(plugin) and (unmarked := unmarked_hooks(plugin)):
        return f"it has no hooks: mark {unmarked[0]} with @stepscope.hookimpl"
    return None


def unmarked_hooks(plugin: object) -> list[str]:
    manager = _new_manager()
    named = [name for name in vars(hookspecs) if name.startswith("stepscope_")]
    return [
        name
        for name in named
        if hasattr(plugin, name) and manager.parse_hookimpl_opts(plugin, name) is None
    ]
