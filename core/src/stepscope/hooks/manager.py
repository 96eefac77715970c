"""Registers plugins, sets faulty ones aside, and calls their hooks through pluggy."""

import inspect
import pickle
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any, Self, TypeVar

import cloudpickle
import pandas as pd
import pluggy

from stepscope.hooks import specs
from stepscope.hooks.analysis import Analysis, Command
from stepscope.hooks.blame import SourceUsedUpError, answers_of, cause, guarded, is_wrapper
from stepscope.hooks.declarations import (
    Claim,
    Cost,
    DeviceSpec,
    EventField,
    FileFacts,
    Finding,
    Fix,
    Header,
    OperatorCall,
    ReportSection,
    Sample,
    Source,
    Timeline,
)
from stepscope.hooks.plugin_file import module_of, source_of
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.raw import RawTrace
from stepscope.model.serving_steps import Batch
from stepscope.model.terms import Terms
from stepscope.model.trace import Trace
from stepscope.support.bundle import entry_points
from stepscope.support.errors import (
    PluginError,
    StepscopeError,
    TraceError,
    WorkerError,
    is_for_lack_of_memory,
)
from stepscope.support.frozen import frozen
from stepscope.support.processes import is_worker

GENERIC = "generic"
BUILT_IN = "built in"
GIVEN = "given"
# A built-in framework's plugin has this before its name, which leaves that name free for users.
OWN_PREFIX = "stepscope."

_Answer = TypeVar("_Answer")
# Each plugin's name and its answer, in the order in which they were asked.
Answers = list[tuple[str, _Answer]]
# The names of the plugins to ask, or None for all.
Only = Collection[str] | None

# Each plugin's name, with its entry point or its pickle.
_Packed = tuple[tuple[str, metadata.EntryPoint | bytes], ...]


@frozen
class PluginStatus:
    """A plugin that was found. If it is faulty or `disabled`, `problem` says why it is off."""

    name: str
    origin: str
    hooks: tuple[str, ...] = ()
    problem: str | None = None
    disabled: bool = False


class Hooks:
    """A set of plugins, with a method for each hook. Those added later are asked first.

    A plugin's failure raises `PluginError`, except in the copy that `isolating` gives.
    """

    def __init__(self, disabled: Collection[str] = ()) -> None:
        self._manager = _new_manager()
        self._disabled = disabled
        self._entries: dict[str, metadata.EntryPoint] = {}
        self._terms: dict[frozenset[str], Terms] = {}
        self._isolates = False
        self.set_aside: dict[str, str] = {}
        self.statuses: list[PluginStatus] = []

    def __reduce__(self) -> tuple[object, ...]:
        # A worker process gets exactly these plugins, whatever is installed there.
        plugins = self._manager.list_name_plugin()
        packed = {name: self._entries.get(name) or _packed(name, one) for name, one in plugins}
        return _received, (tuple(packed.items()), tuple(self.statuses), self.set_aside)

    @classmethod
    def of_packed(cls, packed: _Packed, statuses: Sequence[PluginStatus]) -> Self:
        hooks = cls()
        hooks.statuses = list(statuses)
        for name, one in packed:
            try:
                plugin = pickle.loads(one) if isinstance(one, bytes) else one.load()
                hooks._register(plugin, name, is_built_in=hooks.is_built_in(name))
            except (Exception, SystemExit) as error:
                raise WorkerError(
                    f"lacks the plugin {name!r} ({cause(error)}). Install it there, or go on "
                    f"without it: --disable-plugin {name}."
                ) from None
        return hooks

    def add(self, plugin: object, origin: str, entry_name: str | None = None) -> None:
        name = name_of(plugin, entry_name)
        if self._manager.is_registered(plugin) or self._skips(name, origin):
            return
        if origin == BUILT_IN:
            problem = None
            self._register(plugin, name, is_built_in=True)
        else:
            problem = _api_problem(plugin) or self._try_to_register(plugin, name)
        callers = self._manager.get_hookcallers(plugin) or []
        hooks = sorted(caller.name.removeprefix("stepscope_") for caller in callers)
        self.statuses.append(PluginStatus(name, origin, tuple(hooks), problem))

    def run_file(self, path: Path) -> object | None:
        """Return the plugin in a Python file, or None if it is disabled or fails as it is run."""
        source = source_of(path)
        if self._skips(path.stem, GIVEN):
            return None
        try:
            return module_of(path, source)
        except (Exception, SystemExit) as error:
            problem = f"it failed to import: {cause(error)}"
            self.statuses.append(PluginStatus(path.stem, GIVEN, problem=problem))
            return None

    def discover(self, unless: Sequence[object]) -> None:
        """Add the plugins of installed packages, but none with the name of one in `unless`."""
        replaced = {name_of(plugin) for plugin in unless}
        for entry in entry_points(specs.PROJECT):
            origin = _origin_of(entry)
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
                        self._entries[name] = metadata.EntryPoint(name, entry.value, specs.PROJECT)

    def installed_modules(self) -> list[str] | None:
        """Return the modules of the installed plugins, or None if any plugin was given."""
        if any(status.origin == GIVEN and not status.disabled for status in self.statuses):
            return None
        return [entry.module for entry in self._entries.values()]

    def origin_of(self, plugin: str) -> str | None:
        loaded = (one for one in self.statuses if one.name == plugin and one.problem is None)
        return next((one.origin for one in loaded), None)

    def is_built_in(self, plugin: str) -> bool:
        return self.origin_of(plugin) == BUILT_IN

    @property
    def are_thread_safe(self) -> bool:
        """Whether every plugin lets several threads call its hooks at once."""
        return all(
            self.is_built_in(name) or getattr(plugin, "STEPSCOPE_THREAD_SAFE", None) is True
            for name, plugin in self._manager.list_name_plugin()
        )

    def isolating(self) -> Self:
        """Return the same plugins for one answer, in which those that fail are set aside."""
        same = object.__new__(type(self))
        vars(same).update(vars(self), _isolates=True, set_aside=dict(self.set_aside))
        return same

    def surviving(
        self, attempt: Callable[[], _Answer], may_retry: Callable[[], bool] = lambda: True
    ) -> _Answer:
        """Return what `attempt` gives. If a plugin fails in it, set that aside and try again."""
        while True:
            try:
                return attempt()
            except PluginError as error:
                new = [one for one in error.plugins if one not in self.set_aside]
                is_ours = any(map(self.is_built_in, new)) or is_for_lack_of_memory(error)
                if is_ours or not (self._isolates and new and may_retry()):
                    raise
                self.set_aside |= dict.fromkeys(new, str(error))

    @property
    def failures(self) -> tuple[Diagnostic, ...]:
        """A warning for each plugin that was set aside in this answer."""
        return tuple(
            Diagnostic("plugin_set_aside", 1, f"A plugin is set aside, as {why.rstrip('.')}.")
            for why in dict.fromkeys(self.set_aside.values())
        )

    def _skips(self, name: str, origin: str) -> bool:
        if name in self._disabled:
            self.statuses.append(PluginStatus(name, origin, (), "it was disabled", disabled=True))
        return name in self._disabled

    def _try_to_register(self, plugin: object, name: str) -> str | None:
        """Register a plugin, or return why it cannot be."""
        if self._manager.has_plugin(name):
            return "another plugin has that name"
        try:
            self._register(plugin, name)
            self._manager.check_pending()
        except Exception as error:
            self._manager.unregister(name=name)  # pluggy keeps the hooks before the faulty one
            return f"a hook does not match its specification: {' '.join(str(error).split())}"
        if not self._manager.get_hookcallers(plugin) and (unmarked := unmarked_hooks(plugin)):
            self._manager.unregister(name=name)
            return f"it has no hooks: mark {unmarked[0]} with @stepscope.hookimpl"
        return None

    def _register(self, plugin: object, name: str, *, is_built_in: bool = False) -> None:
        self._manager.register(plugin, name)
        self._terms.clear()
        # Older versions of pluggy list a hook once for each function that implements it.
        for hook in set(self._manager.get_hookcallers(plugin) or ()):
            for one in hook.get_hookimpls():
                if one.plugin is plugin:
                    stand_in = guarded(hook.name, one, is_built_in=is_built_in)
                    one.function = stand_in  # type: ignore[misc]

    def _hook(self, name: str) -> pluggy.HookCaller:
        hook: pluggy.HookCaller = getattr(self._manager.hook, f"stepscope_{name}")
        return hook

    def _ask(self, hook: str, only: Only = None, **arguments: object) -> Answers[Any]:
        return answers_of(self._hook(hook), only, self.set_aside, arguments)

    def _first(self, hook: str, only: Only = None, **arguments: object) -> Any:
        return next((answer for _, answer in self._ask(hook, only, **arguments)), None)

    def implementers(self, hook: str) -> list[str]:
        """Return the plugins that answer a hook, in the order in which they are asked."""
        found = reversed(self._hook(hook).get_hookimpls())
        return [one.plugin_name for one in found if not is_wrapper(one)]

    def event_fields(self) -> Answers[list[EventField]]:
        return self._ask("event_fields")

    def read_trace(
        self, source: Source, fields: Sequence[EventField], only: Only = None
    ) -> Answers[RawTrace]:
        """Return the file's traces from the first reader that knows it, or none."""
        answers = self._ask("read_trace", only, source=source, fields=fields)
        return [(reader, raw) for reader, answer in answers for raw in _listed(answer)]

    def read_header(self, source: Source, only: Only = None) -> list[Header]:
        with suppress(SourceUsedUpError):  # reading the whole file still tells its rank
            return _listed(self._first("read_header", only, source=source) or [])
        return []

    def describe_file(self, path: Path) -> FileFacts:
        try:
            return self.surviving(lambda: self._first("describe_file", path=path)) or FileFacts()
        except TraceError as error:
            return FileFacts(problem=str(error))

    def detect_vendor(
        self, raw: RawTrace, kinds: pd.DataFrame, only: Only = None
    ) -> dict[str, Claim]:
        return dict(self._ask("detect_vendor", only, raw=raw, kinds=kinds))

    def detect_framework(
        self, raw: RawTrace, kinds: pd.DataFrame, only: Only = None
    ) -> dict[str, Claim]:
        return dict(self._ask("detect_framework", only, raw=raw, kinds=kinds))

    def normalize_events(self, raw: RawTrace, vendor: str) -> RawTrace | None:
        changed: RawTrace | None = self._first("normalize_events", [vendor], raw=raw)
        return changed

    def trace_class(self, vendor: str) -> type[Trace]:
        return self._first("trace_class", [vendor]) or Trace

    def classify_events(self, kinds: pd.DataFrame, order: Sequence[str]) -> Answers[pd.DataFrame]:
        """Return these plugins' answers in this order. What a wrapper adds keeps its place."""
        answers = self._ask("classify_events", order, kinds=kinds)
        asked = (answer for answer in answers if answer[0] in order)
        in_order = iter(sorted(asked, key=lambda answer: order.index(answer[0])))
        answers = [next(in_order) if answer[0] in order else answer for answer in answers]
        return sorted(answers, key=lambda answer: answer[0] == GENERIC)

    def terms(self) -> Terms:
        return self.surviving(self._joined_terms)

    def _joined_terms(self) -> Terms:
        if (without := frozenset(self.set_aside)) not in self._terms:
            words: dict[str, dict[str, Any]] = {}  # plain keys make it quick to cache
            for _, answer in self._ask("terms"):
                for term, more in answer.items():
                    known = words.get(term, {})
                    words[str(term)] = known | more | known  # a word keeps its first meaning
            self._terms[without] = Terms(words)
        return self._terms[without]

    def describe_batch(self, marker: str) -> Batch | None:
        batch: Batch | None = self.surviving(lambda: self._first("describe_batch", marker=marker))
        return batch

    def derive_timelines(self, trace: Trace, only: Only = None) -> Answers[list[Timeline]]:
        return self._ask("derive_timelines", only, trace=trace)

    def analyses(self, only: Only = None) -> Answers[list[Analysis]]:
        return self._ask("analyses", only)

    def commands(self, only: Only = None) -> Answers[list[Command]]:
        return self._ask("commands", only)

    def report_sections(
        self, only: Only = None, **arguments: object
    ) -> Answers[list[ReportSection]]:
        return self._ask("report_sections", only, **arguments)

    def findings(self, trace: Trace, only: Only = None) -> Answers[list[Finding | Fix]]:
        return self._ask("findings", only, trace=trace)

    def device_specs(self) -> list[DeviceSpec]:
        answers = self.surviving(lambda: self._ask("device_specs"))
        return [spec for _, some in answers for spec in some]

    def operator_costs(self, call: OperatorCall) -> Cost | None:
        cost: Cost | None = self.surviving(lambda: self._first("operator_costs", call=call))
        return cost

    def sample(self, plugin: str) -> Sample | None:
        sample: Sample | None = self._first("sample", [plugin])
        return sample


_of_earlier_tasks = lru_cache(4)(Hooks.of_packed)


def _received(
    packed: _Packed, statuses: tuple[PluginStatus, ...], set_aside: dict[str, str]
) -> Hooks:
    """Unpickle hooks. A worker registers installed plugins once, as each task brings the same."""
    is_shared = is_worker() and all(status.origin != GIVEN for status in statuses)
    hooks = object.__new__(Hooks)
    registered = (_of_earlier_tasks if is_shared else Hooks.of_packed)(packed, statuses)
    vars(hooks).update(vars(registered), set_aside=set_aside)
    return hooks


def warnings_on_faulty(hooks: Hooks) -> list[Diagnostic]:
    """Return a warning for each plugin that could not be registered."""
    return [
        Diagnostic("plugin_set_aside", 1, f"The plugin {status.name!r} is off: {status.problem}")
        for status in hooks.statuses
        if status.problem and not status.disabled
    ]


def name_of(plugin: object, entry_name: str | None = None) -> str:
    fallback = entry_name or getattr(plugin, "__name__", type(plugin).__name__)
    return str(getattr(plugin, "STEPSCOPE_NAME", fallback))


def unmarked_hooks(plugin: object) -> list[str]:
    manager = _new_manager()
    named = [name for name in vars(specs) if name.startswith("stepscope_")]
    return [
        name
        for name in named
        if hasattr(plugin, name) and manager.parse_hookimpl_opts(plugin, name) is None
    ]


def _api_problem(plugin: object) -> str | None:
    api = getattr(plugin, "STEPSCOPE_API", None)
    if api is None:
        return f"it does not state its hook API: set STEPSCOPE_API = {specs.HOOK_API}"
    if api != specs.HOOK_API:
        return f"it needs hook API {api!r}, and this stepscope has {specs.HOOK_API}"
    return None


class _Manager(pluggy.PluginManager):
    """Spares pluggy its slow look at names that cannot be hooks, as each load registers anew."""

    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        return super().parse_hookimpl_opts(plugin, name) if _may_be_hook(plugin, name) else None

    def parse_hookspec_opts(self, module_or_class: Any, name: str) -> Any:
        is_ours = name.startswith("stepscope_")
        return super().parse_hookspec_opts(module_or_class, name) if is_ours else None


def _may_be_hook(plugin: object, name: str) -> bool:
    if name.startswith("__") and name.endswith("__"):
        return False
    if type(plugin) is not ModuleType or name not in vars(plugin):
        return True
    value = vars(plugin)[name]
    return inspect.isroutine(value) and hasattr(value, f"{specs.PROJECT}_impl")


def _origin_of(entry: metadata.EntryPoint) -> str:
    if not entry.dist:
        return entry.value
    facts = entry.dist.metadata  # each use reads and parses the file
    return f"{facts['Name']} {facts['Version']}"


def _new_manager() -> pluggy.PluginManager:
    manager = _Manager(specs.PROJECT)
    manager.add_hookspecs(specs)
    return manager


def _listed(answer: _Answer | list[_Answer]) -> list[_Answer]:
    return answer if isinstance(answer, list) else [answer]


def _packed(name: str, plugin: object) -> bytes:
    try:
        content: bytes = cloudpickle.dumps(plugin)
    except Exception as error:
        raise StepscopeError(
            f"the plugin {name!r} cannot be sent to a worker: {cause(error)}. Give it as a "
            "module, or use threads."
        ) from None
    return content
