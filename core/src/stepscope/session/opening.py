"""Opens a session: finds the ranks in what `load` was given, and says how to load each."""

from concurrent.futures import Executor
from functools import partial

import attrs

from stepscope.hooks.manager import Hooks
from stepscope.model.trace import LoadedWith, Trace
from stepscope.pipeline.stages import Settings, build_trace
from stepscope.session.caching import CachedBuild, key_of
from stepscope.session.captures import Wanted
from stepscope.session.collection import FileLoader, Loader, Session
from stepscope.session.discovery import find_job
from stepscope.session.inputs import Inputs
from stepscope.session.ranks import Part
from stepscope.session.reader import FileReader
from stepscope.support.cache.store import NO_CACHE


def open_session(
    inputs: Inputs,
    reader: FileReader,
    settings: Settings,
    capture: Wanted = None,
    executor: Executor | None = None,
) -> Session:
    """A lone file, and what is in memory, is loaded now. The ranks of a job load on demand."""
    hooks = reader.hooks
    job = find_job(inputs, reader, capture, executor)
    key = key_of(settings) if reader.cache.folder else None
    cache = NO_CACHE if key is None else reader.cache

    def loader(rank: int, part: Part) -> Loader:
        recipe = (part.take_raw, part.path, rank, hooks, settings)
        build: Loader = partial(build_trace, *recipe)
        if cache.folder and part.stamp:
            build = CachedBuild(cache, part.stamp, (key, part.position), *recipe)
        return FileLoader(part.path, partial(_with_its_plugins, build, hooks))

    loaders = {rank: loader(rank, part) for rank, part in sorted(job.ranks.items())}
    parts = [(rank, str(part)) for rank, part in job.ranks.items()]
    return Session(
        {rank: load() if job.ranks[rank].held else load for rank, load in loaders.items()},
        job.diagnostics,
        hooks,
        executor,
        reader.jobs,
        cache,
        stamps=tuple(part.stamp for part in job.ranks.values()),
        key=(key, parts, job.diagnostics),
    )


def _with_its_plugins(build: Loader, hooks: Hooks) -> Trace:
    return attrs.evolve(build(), loaded_with=LoadedWith(hooks))
