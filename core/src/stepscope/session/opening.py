"""Opens a session: finds the ranks in what `load` was given, and loads each through the cache."""

from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import attrs

from stepscope.formats.export import ExportHeader
from stepscope.hooks.manager import Hooks
from stepscope.model.args import ArgStore
from stepscope.model.diagnostics import PLUGIN_SET_ASIDE, has_code
from stepscope.model.planes import Plane
from stepscope.model.trace import LoadedWith, Trace
from stepscope.pipeline.draft import Draft, Settings
from stepscope.pipeline.export_stages import stages_for
from stepscope.pipeline.stages import derive_timelines, recording_stages
from stepscope.session.captures import Wanted
from stepscope.session.collection import FileLoader, Session
from stepscope.session.computing import MANY_EVENTS
from stepscope.session.discovery import find_job
from stepscope.session.inputs import Inputs
from stepscope.session.ranks import Part
from stepscope.session.reader import FileReader
from stepscope.support.cache.folder import Folder
from stepscope.support.cache.store import NO_CACHE, Cache, code_stamp, digest
from stepscope.support.frozen import frozen
from stepscope.support.memory import release_unused
from stepscope.support.pandas_versions import arrays_of
from stepscope.support.processes import in_a_thread


def open_session(
    inputs: Inputs,
    reader: FileReader,
    settings: Settings,
    capture: Wanted = None,
    executor: Executor | None = None,
) -> Session:
    """Return the session for these inputs."""
    # A lone file, and what is in memory, is loaded now. The ranks of a job load on demand.
    job = find_job(inputs, reader, capture, executor)
    # A symbol resolver may answer differently each time.
    cache = NO_CACHE if settings.symbol_resolver else reader.cache
    key = digest(attrs.evolve(settings, steps_only=True)) if cache.folder else None
    names = [(rank, str(part)) for rank, part in job.ranks.items()]
    jobs = reader.jobs if len(job.ranks) == 1 else 1
    loaders = {
        rank: FileLoader(
            part.path, _RankLoader(part, rank, reader.hooks, settings, cache, key, jobs)
        )
        for rank, part in sorted(job.ranks.items())
    }
    # The user's code may not expect threads.
    threads = reader.jobs if reader.hooks.are_thread_safe and not settings.symbol_resolver else 1
    return Session(
        loaders | _loaded_now(loaders, job.ranks, threads),
        job.diagnostics,
        reader.hooks,
        executor,
        reader.jobs,
        cache,
        stamps=tuple(part.stamp for part in job.ranks.values()),
        key=(key, settings.steps_only, names, job.diagnostics),
    )


def _loaded_now(
    loaders: Mapping[int, FileLoader], parts: Mapping[int, Part], threads: int
) -> dict[int, Trace]:
    """Load the parts that have been read. Large ones load side by side, as NumPy does the work."""
    held = [rank for rank in loaders if parts[rank].held]
    sizes = [_events_in_memory(parts[rank]) for rank in held]
    at_once = threads if all(sizes) and sum(sizes) >= MANY_EVENTS else 1
    if at_once > 1 and held[1:]:
        release_unused()  # another thread cannot reuse what the reader has freed
    traces = {}
    for first in range(0, len(held), at_once):
        ours, *others = held[first : first + at_once]
        with ExitStack() as stack:
            results = {one: stack.enter_context(in_a_thread(loaders[one], True)) for one in others}
            traces[ours] = loaders[ours]()
            traces |= {rank: result() for rank, result in results.items()}
    return traces


def _events_in_memory(part: Part) -> int:
    return len(part.in_memory.raw.events) if part.in_memory and part.in_memory.raw else 0


def cache_for(folder: Folder, hooks: Hooks) -> Cache:
    """Return the cache, or NO_CACHE if a plugin is a given object, which may hold any state."""
    if not folder.cap_bytes:
        with suppress(OSError):
            folder.clear()
        return NO_CACHE
    modules = hooks.installed_modules()
    code = None if modules is None else code_stamp(modules)
    off = tuple(sorted(status.name for status in hooks.statuses if status.disabled))
    return NO_CACHE if code is None else Cache(folder, digest(repr((code, hooks.statuses))), off)


def _is_final(trace: Trace) -> bool:
    """Whether to cache the trace. A plugin that failed this time may work the next."""
    return not has_code(trace.diagnostics, PLUGIN_SET_ASIDE)


@frozen
class _WithSteps:
    """A cached trace with only the timeline `Steps`, and the size that it had without it.

    Most commands want this trace. The others cut it back and derive all timelines, so one entry of
    the cache serves every command.
    """

    trace: Trace
    rows: int
    dtypes: dict[Any, Any]
    planes: tuple[Plane, ...]
    arg_blocks: int

    def without_steps(self) -> Trace:
        events = self.trace.events.iloc[: self.rows][list(self.dtypes)].astype(self.dtypes)
        args = ArgStore(self.trace.arg_store.blocks[: self.arg_blocks])
        return attrs.evolve(self.trace, events=events, planes=self.planes, args=args)


@frozen
class _RankLoader:
    """Loads one rank, through the cache if there is one. `key` is a digest of the settings."""

    part: Part
    rank: int
    hooks: Hooks
    settings: Settings
    cache: Cache
    key: object
    jobs: int

    def __call__(self) -> Trace:
        is_cached = self.cache.folder and self.part.stamp
        trace = self._through_the_cache() if is_cached else self._built()
        return attrs.evolve(trace, loaded_with=LoadedWith(self.hooks))

    def _draft(self, settings: Settings) -> Draft:
        return Draft(self.part.path, self.rank, self.hooks, settings, self.jobs)

    def _built(self) -> Trace:
        draft = self._draft(self.settings)
        draft.raw = self.part.take_raw()
        return draft.after(stages_for(draft)).trace

    def _through_the_cache(self) -> Trace:
        steps_only = self.settings.steps_only
        what = ("trace", self.key, self.part.position, str(self.part.path), self.rank)
        remember = partial(self.cache.remember, [self.part.stamp])
        if isinstance(self.part.header, ExportHeader):  # it has timelines of its own
            return remember((*what, steps_only), self._built, _is_final)
        kept: _WithSteps = remember(
            what, self._with_steps, lambda one: _is_final(one.trace), stays_in_use=steps_only
        )
        if steps_only:
            return kept.trace
        draft = self._draft(self.settings)
        draft.trace = kept.without_steps()
        del kept  # it would hold the table that the stage frees
        return draft.after([derive_timelines]).trace

    def _with_steps(self) -> _WithSteps:
        draft = self._draft(attrs.evolve(self.settings, steps_only=True))
        draft.raw = self.part.take_raw()
        draft.after(recording_stages())
        rows = len(draft.trace.shared_events)
        dtypes = {name: one.dtype for name, one in arrays_of(draft.trace.shared_events).items()}
        planes, arg_blocks = draft.trace.planes, len(draft.trace.arg_store.blocks)
        return _WithSteps(draft.after([derive_timelines]).trace, rows, dtypes, planes, arg_blocks)
