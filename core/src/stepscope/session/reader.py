"""Reads a job's files when they are asked for, here or in a worker."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import attrs

from stepscope.formats.detail import detail_beside, unusable, with_detail
from stepscope.formats.export import is_export
from stepscope.formats.glance import Glance, glance_at_json, glance_at_raw
from stepscope.formats.kineto.envelope import is_json
from stepscope.formats.sampled_calls import with_sampled_calls
from stepscope.formats.source import Progress, open_source
from stepscope.hooks.declarations import Header
from stepscope.hooks.manager import Hooks
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.raw import RawTrace
from stepscope.pipeline.reading import read, read_headers
from stepscope.support.cache.store import NO_CACHE, Cache, stamp_of
from stepscope.support.errors import TraceError, WorkerError

Value = TypeVar("Value")

# The headers and glance of a smaller file are not worth caching.
_LEAST_REMEMBERED = 2**20


@attrs.define(eq=False)
class FileReader:
    """Reads files, with relative paths from `folder`. A worker's copy reports no progress."""

    hooks: Hooks
    progress: Progress | None = None
    folder: Path = attrs.field(factory=Path.cwd)
    in_worker: bool = False
    cache: Cache = NO_CACHE
    jobs: int = 1
    # The other ranks of the latest file, which are likely to be asked for next.
    _waiting: dict[tuple[Path, int], RawTrace] = attrs.field(factory=dict, init=False)

    def __reduce__(self) -> tuple[object, ...]:
        return FileReader, (self.hooks, None, self.folder, True, self.cache)

    def headers(self, path: Path) -> tuple[list[Header], tuple[Diagnostic, ...]] | TraceError:
        try:
            look = partial(read_headers, given=self.hooks)
            return self._remembered(path, "headers", look, is_final=lambda found: not found[1])
        except TraceError as error:
            return error

    def glance(self, path: Path) -> Glance:
        try:
            return self._remembered(path, "glance", self._glance)
        except TraceError:
            return Glance()  # the cause is told if the file is chosen

    def _glance(self, located: Path) -> Glance:
        with open_source(located) as source:
            exported = is_export(source)
            found = glance_at_json(source) if is_json(source) else None
        found = found or glance_at_raw(read(located, self.hooks, None)[0])
        return attrs.evolve(found, is_export=exported)

    def _remembered(
        self,
        path: Path,
        what: str,
        look: Callable[[Path], Value],
        is_final: Callable[[Value], bool] = lambda _: True,
    ) -> Value:
        """Return `look(path)`, cached for a large file, as it may scan the whole of it."""
        stamp = stamp_of(located := self._located(path))
        is_large = stamp is not None and stamp.size > _LEAST_REMEMBERED
        return self.cache.remember(
            [stamp if is_large else None], what, partial(look, located), is_final
        )

    def read(self, path: Path) -> list[RawTrace]:
        """Return a file's traces. A light capture gets the detail that was recorded beside it."""
        raws = read(located := self._located(path), self.hooks, self.progress, self.jobs)
        return raws if len(raws) > 1 else [with_sampled_calls(self._detailed(raws[0], located))]

    def _detailed(self, light: RawTrace, path: Path) -> RawTrace:
        if not (detail := detail_beside(path)):
            return light
        try:
            return with_detail(light, read(detail, self.hooks, self.progress, self.jobs)[0])
        except TraceError as error:
            cause = unusable(str(error).split(". ")[0].rstrip("."))
            return attrs.evolve(light, diagnostics=(*light.diagnostics, cause))

    def take(self, path: Path, position: int, rank: int | None) -> RawTrace:
        """Return one trace of a file: that of `rank` if it is unique, or that at `position`."""
        if (waiting := self._waiting.pop((path, position), None)) and waiting.rank == rank:
            return waiting
        self._waiting = {}
        raws = self.read(path)
        ranks = [raw.rank for raw in raws]
        if rank is not None and ranks.count(rank) == 1:
            position = ranks.index(rank)
        self._waiting = {(path, at): raw for at, raw in enumerate(raws) if at != position}
        return raws[position]

    def _located(self, path: Path) -> Path:
        """Return the path to open. Messages repeat it, so keep the user's spelling if it works."""
        located = path if path.is_absolute() else self.folder / path
        if self.in_worker and _is_missing(located):
            raise WorkerError(
                f"cannot find {located}. Workers read the files themselves, so each needs "
                "them under the same path."
            )
        return path if located is path or path.absolute() == located else located


def _is_missing(path: Path) -> bool:
    """Whether the path is absent. Another fault, such as a loop of links, is the file's own."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
