"""Builds a trace through the cache. One entry serves every command, whatever it derives."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs

from stepscope.hooks.manager import Hooks
from stepscope.model.args import ArgStore
from stepscope.model.planes import Plane
from stepscope.model.raw import RawTrace
from stepscope.model.stored import StoredTrace
from stepscope.model.trace import Trace
from stepscope.pipeline.stages import ONLY_STEPS, Settings, build_trace, recorded_trace
from stepscope.pipeline.timelines import add_timelines
from stepscope.support.cache.folder import Folder
from stepscope.support.cache.store import NO_CACHE, Cache, Stamp, code_stamp, digest


def cache_for(folder: Folder, hooks: Hooks) -> Cache:
    """A plugin that was given as an object may hold any state, so nothing is kept with one."""
    if not folder.cap_bytes:
        with suppress(OSError):
            folder.clear()
        return NO_CACHE
    modules = hooks.installed_modules()
    code = None if modules is None else code_stamp(modules)
    off = tuple(sorted(status.name for status in hooks.statuses if status.disabled))
    return NO_CACHE if code is None else Cache(folder, digest(repr((code, hooks.statuses))), off)


def key_of(settings: Settings) -> str | None:
    """A symbol resolver may answer differently each time."""
    return None if settings.symbol_resolver else digest(attrs.evolve(settings, steps_only=True))


@attrs.frozen
class _WithSteps:
    """A trace with only the timeline `Steps`, as most commands want it, and how it was before."""

    trace: Trace
    rows: int
    dtypes: dict[Any, Any]
    planes: tuple[Plane, ...]
    arg_blocks: int

    def recorded(self) -> Trace:
        events = self.trace.events.iloc[: self.rows][list(self.dtypes)].astype(self.dtypes)
        args = ArgStore(self.trace.arg_store.blocks[: self.arg_blocks])
        return attrs.evolve(self.trace, events=events, planes=self.planes, args=args)


@attrs.frozen
class CachedBuild:
    """Is called like a loader of one rank. `key` stands for the settings."""

    cache: Cache
    stamp: Stamp | None
    key: object
    take_raw: Callable[[], RawTrace]
    path: Path
    rank: int
    hooks: Hooks
    settings: Settings

    def __call__(self) -> Trace:
        what = ("trace", self.key, str(self.path), self.rank)
        taken: list[RawTrace] = []
        kept = self.cache.remember(
            [self.stamp],
            what,
            lambda: self._with_steps(taken),
            stays_in_use=self.settings.steps_only,
        )
        if kept is None:
            take = taken.pop if taken else self.take_raw
            return self.cache.remember(
                [self.stamp],
                (*what, self.settings.steps_only),
                lambda: build_trace(take, self.path, self.rank, self.hooks, self.settings),
            )
        if self.settings.steps_only:
            return kept.trace
        traces = [kept.recorded()]
        del kept  # so that the old table is freed while the longer one is built
        return add_timelines(traces.pop(), self.hooks, None)

    def _with_steps(self, taken: list[RawTrace]) -> _WithSteps | None:
        """An export keeps or drops its own timelines as asked, so it is left in `taken`."""
        taken.append(self.take_raw())
        if isinstance(taken[0], StoredTrace):
            return None
        traces = [recorded_trace(taken.pop(), self.path, self.rank, self.hooks, self.settings)]
        before = (
            len(traces[0].events),
            dict(traces[0].events.dtypes.items()),
            traces[0].planes,
            len(traces[0].arg_store.blocks),
        )
        return _WithSteps(add_timelines(traces.pop(), self.hooks, ONLY_STEPS), *before)
