"""Makes the collection of a job's traces."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from stepscope.cache.stamps import Stamp
from stepscope.cache.store import NO_CACHE, Cache
from stepscope.model.collection import TraceCollection
from stepscope.model.trace import Trace
from stepscope.pipeline.caching import CachedBuild, key_of
from stepscope.pipeline.job.each_rank import FileLoader
from stepscope.pipeline.job.finding import Job
from stepscope.pipeline.job.ranks import Part
from stepscope.pipeline.stages import Settings, build_trace
from stepscope.plugins.hooks import Hooks

Value = TypeVar("Value")


class LoadedCollection(TraceCollection):
    """Knows the plugins that it was loaded with, and what it was loaded from."""

    _hooks: Hooks
    _cache: Cache
    _stamps: list[Stamp | None]
    _key: object
    _jobs: int


def load_job(job: Job, hooks: Hooks, settings: Settings) -> TraceCollection:
    key = key_of(settings) if job.cache.folder else None
    cache = NO_CACHE if key is None else job.cache

    def loader(rank: int, part: Part) -> Callable[[], Trace]:
        recipe = (part.take_raw, part.path, rank, hooks, settings)
        if cache.folder and part.stamp:
            return CachedBuild(cache, part.stamp, (key, part.position), *recipe)
        return partial(build_trace, *recipe)

    loaders = {rank: FileLoader(part.path, loader(rank, part)) for rank, part in job.ranks.items()}
    traces = {rank: load() if job.ranks[rank].held else load for rank, load in loaders.items()}
    loaded = LoadedCollection(traces, job.diagnostics, executor=job.executor)
    loaded._hooks, loaded._cache, loaded._jobs = hooks, cache, job.jobs
    loaded._stamps = [part.stamp for part in job.ranks.values()]
    parts = [(rank, str(part)) for rank, part in job.ranks.items()]
    loaded._key = key, settings.steps_only, parts, job.diagnostics
    return loaded


def hooks_that_loaded(traces: object) -> Hooks | None:
    return traces._hooks if isinstance(traces, LoadedCollection) else None


def jobs_of(traces: object) -> int:
    return traces._jobs if isinstance(traces, LoadedCollection) else 1


def remembered(
    traces: TraceCollection,
    hooks: Hooks,
    what: object,
    compute: Callable[[], Value],
    is_final: Callable[[Value], bool],
) -> Value:
    """Keep a result that follows from the traces, their own plugins and `what`."""
    if not isinstance(traces, LoadedCollection) or hooks is not traces._hooks:
        return compute()
    return traces._cache.remember(traces._stamps, (traces._key, what), compute, is_final)
