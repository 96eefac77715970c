"""The plugin under test, and calls of stepscope that fail if they set that plugin aside."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from stepscope.api.loading import load
from stepscope.api.registry import Registry, sample_of
from stepscope.api.results import Traces, table
from stepscope.hooks.declarations import Claim
from stepscope.hooks.manager import OWN_PREFIX, Hooks, PluginStatus, name_of
from stepscope.model.diagnostics import PLUGIN_SET_ASIDE
from stepscope.model.raw import RawTrace
from stepscope.model.trace import Trace
from stepscope.pipeline.vendor import claims_on
from stepscope.session.collection import TraceCollection
from stepscope.session.discovery import find_job
from stepscope.session.inputs import sort_inputs
from stepscope.session.reader import FileReader
from stepscope.support.errors import PluginError, StepscopeWarning
from stepscope.testing.builder import TraceBuilder
from stepscope.testing.samples import Known, Source, as_known, traces_of_no_vendor

# A plugin with one of these hooks has traces of its own, so it must bring a sample.
OWNING_HOOKS = ("detect_vendor", "detect_framework", "read_trace")


class Subject:
    """A plugin with its samples. It keeps what it has loaded, as many tests ask for the same."""

    def __init__(self, given: object, samples: Sequence[Known | Source | TraceBuilder]) -> None:
        self._given, self._samples = given, samples
        self._loaded: dict[int, tuple[Source, TraceCollection]] = {}
        self.plugin, self.name = given, name_of(given)
        if isinstance(given, str | os.PathLike):
            file = Path(given).expanduser()
            self.plugin = Hooks().run_file(file)
            self.name = name_of(self.plugin) if self.plugin else file.stem
        alone = Registry([given], discover=False)
        self.status: PluginStatus = [one for one in alone.plugins if one.name == self.name][-1]
        # Only a vendor can do without the others: a framework's sample ran on one of them.
        self._needs_others = self.has("detect_framework") or not self.has("detect_vendor")
        self._alone = alone

    def has(self, *hooks: str) -> bool:
        """Whether the plugin has any of these hooks."""
        return not set(hooks).isdisjoint(self.status.hooks)

    @cached_property
    def installed(self) -> Registry:
        return Registry([self._given])

    @property
    def registry(self) -> Registry:
        return self.installed if self._needs_others else self._alone

    @property
    def hooks(self) -> Hooks:
        return self.registry.hooks

    @cached_property
    def without(self) -> Registry:
        """The plugins of `registry`, less this one."""
        return Registry([self._given], discover=self._needs_others, disable=[self.name])

    @cached_property
    def samples(self) -> list[Known]:
        try:
            own = self._alone.hooks.sample(self.name)
        except PluginError:  # a test reports it, which is clearer than an error in collecting
            own = None
        given = list(map(as_known, self._samples))
        paths = [Path(one.source) for one in given if isinstance(one.source, str | os.PathLike)]
        return given if own is None or Path(own.path) in paths else [Known(own.path), *given]

    def every_trace(self) -> Iterator[tuple[str, Source]]:
        """Yield the samples and the traces of no vendor, each after what it is."""
        for number, sample in enumerate(self.samples):
            yield f"its sample {sample.name or number}", sample.source
        yield from traces_of_no_vendor().items()

    def samples_of_others(self) -> Iterator[tuple[str, Source]]:
        """Yield each other plugin's name and sample, skipping plugins that fail to give one."""
        for other in sorted(set(self.installed.hooks.implementers("sample")) - {self.name}):
            try:
                yield other, sample_of(self.installed, other).path
            except PluginError:
                continue

    def read(self, source: Source, hooks: Hooks | None = None) -> list[RawTrace]:
        job = find_job(sort_inputs(source), FileReader(hooks or self.hooks))
        return [part.take_raw() for part in job.ranks.values()]

    def vendor_claims(self, raw: RawTrace) -> dict[str, Claim]:
        """Return the claims of all installed plugins. Only this one's failure is an error."""
        hooks = self.installed.hooks.isolating()
        claims = hooks.surviving(lambda: claims_on(raw, hooks))
        self.check_not_set_aside(hooks.set_aside.values())
        return claims

    def loaded(self, source: Source) -> TraceCollection:
        """Return the traces of a source, which the caller must leave as they are."""
        if id(source) not in self._loaded:
            self._loaded[id(source)] = source, self.load(source)  # holding it keeps its id taken
        return self._loaded[id(source)][1]

    def load(self, source: Source, **options: Any) -> TraceCollection:
        traces = load(source, registry=self.registry, **options)
        found = [*traces.diagnostics, *(one for own in traces.values() for one in own.diagnostics)]
        self.check_not_set_aside(one.message for one in found if one.code == PLUGIN_SET_ASIDE)
        return traces

    def table(self, name: str, traces: Traces, **options: Any) -> pd.DataFrame:
        rows = table(name, traces, registry=self.registry, **options)
        said = rows.attrs["diagnostics"]
        self.check_not_set_aside(one["message"] for one in said if one["code"] == PLUGIN_SET_ASIDE)
        return rows

    def check_not_set_aside(self, messages: Iterable[str]) -> None:
        """Raise what the library only warns of: an answer that goes on without this plugin."""
        for message in messages:
            if repr(self.name) in message:
                cause = message.removeprefix("A plugin is set aside, as ")
                raise PluginError(cause, plugins=[self.name])

    def is_framework_of(self, trace: Trace) -> bool:
        return self.name.removeprefix(OWN_PREFIX) in trace.frameworks


@contextmanager
def explaining(where: str = "") -> Iterator[None]:
    """Turn a plugin's error into a test's failure, which says where it happened."""
    try:
        with warnings.catch_warnings(action="ignore", category=StepscopeWarning):
            yield
    except PluginError as error:
        raise AssertionError(
            f"{f'On {where}, ' if where else ''}{str(error).rstrip('.')}. Users would get an "
            "error, or an answer without the plugin. If the hook has nothing to say about such a "
            "trace, give None or no rows."
        ) from error
