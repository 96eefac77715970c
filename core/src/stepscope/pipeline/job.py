"""Gives each file of a job its rank, and makes the collection."""

import re
from collections.abc import Iterable
from functools import partial
from itertools import count, islice
from pathlib import Path

from stepscope.errors import StepscopeError, TraceError
from stepscope.model.collection import TraceCollection
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.raw import RawTrace
from stepscope.model.trace import Trace
from stepscope.pipeline.profile_folders import without_duplicates
from stepscope.pipeline.read import read, read_headers
from stepscope.pipeline.stages import Settings, build_trace
from stepscope.plugins.declarations import Header
from stepscope.plugins.hooks import Hooks
from stepscope.readers.source import Progress

# Not TP-0 or local_rank0: those count within a group or a host.
_RANK_IN_NAME = re.compile(
    r"(?i)(?<![a-z])(?<!local[-_])(?<![tdpe]p[-_])(?:rank|worker)[-_=]?(\d+)"
)
_LISTED = 8

_Headers = list[tuple[Path, Header]]


def load_job(
    files: dict[Path, bool], hooks: Hooks, settings: Settings, progress: Progress | None
) -> TraceCollection:
    """Collect the files. A lone one is loaded at once, and several each on demand."""
    files, found = without_duplicates(files)
    found += [
        Diagnostic("plugin_set_aside", 1, f"The plugin {status.name!r} is off: {status.problem}")
        for status in hooks.statuses
        if status.problem
    ]
    if len(files) == 1:
        (path,) = files
        raws, rank = read(path, hooks, progress), _rank_in_name(path) or 0
        traces = [build_trace(raws.pop, path, rank, hooks, settings) for _ in range(len(raws))]
        return TraceCollection({trace.rank: trace for trace in traces}, found)

    def load(path: Path, rank: int) -> Trace:
        def take_raw() -> RawTrace:
            raws = read(path, hooks, progress)
            return next((raw for raw in raws if raw.rank == rank), raws[0])

        return build_trace(take_raw, path, rank, hooks, settings)

    headers, skipped = _read_headers(files, hooks)
    ranks, assumed = _assign_ranks(headers)
    return TraceCollection(
        {rank: partial(load, path, rank) for rank, path in ranks.items()},
        [*found, skipped, assumed, _missing_ranks((one for _, one in headers), set(ranks))],
    )


def _read_headers(files: dict[Path, bool], hooks: Hooks) -> tuple[_Headers, Diagnostic]:
    headers, errors = [], {}
    for path, by_name in files.items():
        try:
            headers += [(path, header) for header in read_headers(path, hooks)]
        except TraceError as error:
            if by_name:
                raise
            errors[path] = str(error)
    if not headers:
        causes = "\n".join(islice(errors.values(), _LISTED))
        raise TraceError(f"none of the {len(files)} files is a readable trace.\n{causes}")
    # An error's first sentence names the file and the cause.
    causes = _listed(error.split(". ")[0].rstrip(".") for error in errors.values())
    return headers, Diagnostic("skipped_files", len(errors), f"Files were skipped: {causes}.")


def _assign_ranks(headers: _Headers) -> tuple[dict[int, Path], Diagnostic]:
    """Metadata decides first, then the file's name. The rest get the lowest free ranks."""
    ranks: dict[int, Path] = {}
    for path, header in headers:
        if header.rank is not None and ranks.setdefault(header.rank, path) != path:
            raise StepscopeError(
                f"{ranks[header.rank]} and {path} are both rank {header.rank}, so they are "
                "different captures or jobs. Give the files of one capture."
            )
    unranked = []
    for path in (path for path, header in headers if header.rank is None):
        rank = _rank_in_name(path)
        if rank is None or ranks.setdefault(rank, path) != path:
            unranked.append(path)
    assumed = dict(zip((rank for rank in count() if rank not in ranks), unranked, strict=False))
    listed = _listed(f"{path} is rank {rank}" for rank, path in assumed.items())
    return ranks | assumed, Diagnostic(
        "assumed_ranks",
        len(assumed) if len(headers) > 1 else 0,
        f"Files state no rank of their own and are numbered in order: {listed}.",
    )


def _rank_in_name(path: Path) -> int | None:
    return int(match[1]) if (match := _RANK_IN_NAME.search(path.name)) else None


def _missing_ranks(headers: Iterable[Header], ranks: set[int]) -> Diagnostic:
    size = max(header.world_size or 0 for header in headers)
    missing = _listed((str(rank) for rank in range(size) if rank not in ranks), ", ")
    return Diagnostic(
        "missing_ranks",
        size - sum(rank < size for rank in ranks),
        f"The job has {size} ranks, and these have no file: {missing}.",
    )


def _listed(items: Iterable[str], between: str = "; ") -> str:
    first = list(islice(items, _LISTED + 1))
    return between.join([*first[:_LISTED], "and more"] if len(first) > _LISTED else first)
