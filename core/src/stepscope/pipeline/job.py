"""Finds the traces in a job's inputs, and makes the collection."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import attrs

from stepscope.errors import TraceError
from stepscope.model.collection import TraceCollection
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.raw import RawTrace
from stepscope.pipeline.inputs import Inputs
from stepscope.pipeline.profile_folders import without_duplicates
from stepscope.pipeline.ranks import LISTED, Part, assign_ranks, listed, missing_ranks
from stepscope.pipeline.read import read, read_headers
from stepscope.pipeline.stages import Settings, build_trace
from stepscope.plugins.declarations import Header
from stepscope.plugins.hooks import Hooks
from stepscope.readers.source import Progress


@attrs.frozen
class Job:
    ranks: dict[int, Part]
    diagnostics: tuple[Diagnostic, ...]


def load_job(job: Job, hooks: Hooks, settings: Settings) -> TraceCollection:
    loaders = {
        rank: partial(build_trace, part.take_raw, part.path, rank, hooks, settings)
        for rank, part in job.ranks.items()
    }
    return TraceCollection(
        {rank: load() if job.ranks[rank].is_held else load for rank, load in loaders.items()},
        job.diagnostics,
    )


def find_job(inputs: Inputs, hooks: Hooks, progress: Progress | None) -> Job:
    """Read a lone file at once, and whatever is not a file. Of several files, read the ranks."""
    files, found = without_duplicates(inputs.files)
    found += [
        Diagnostic("plugin_set_aside", 1, f"The plugin {status.name!r} is off: {status.problem}")
        for status in hooks.statuses
        if status.problem and not status.disabled
    ]
    is_lone = len(files) + len(inputs.others) == 1
    held = [part for other in inputs.others for part in _held(*other(hooks))]
    if is_lone and files:
        path, _ = files.popitem()
        held += _held(path, read(path, hooks, progress))
    on_demand, errors = _on_demand(files, hooks, progress)
    if not held and not on_demand:
        causes = "\n".join(islice(errors, LISTED))
        raise TraceError(f"none of the {len(files)} files is a readable trace.\n{causes}")
    # An error's first sentence names the file and the cause.
    causes = listed(error.split(". ")[0].rstrip(".") for error in errors)
    found.append(Diagnostic("skipped_files", len(errors), f"Files were skipped: {causes}."))
    ranks, assumed = assign_ranks([*on_demand, *held])
    found += [assumed] if is_lone else [assumed, missing_ranks(ranks)]
    return Job(ranks, tuple(found))


def _held(path: Path, raws: list[RawTrace]) -> Iterator[Part]:
    for position, raw in enumerate(raws):
        # Handed over by `pop`, so that nothing keeps the raw table alive beside the finished one.
        header, take_raw = Header(raw.rank, raw.world_size), [raw].pop
        yield Part(path, position if len(raws) > 1 else None, header, take_raw, is_held=True)


def _on_demand(
    files: dict[Path, bool], hooks: Hooks, progress: Progress | None
) -> tuple[list[Part], list[str]]:
    """Also return the errors of the files that were not asked for by name, and are skipped."""

    def take_raw(path: Path, position: int, rank: int | None) -> RawTrace:
        raws = read(path, hooks, progress)
        return next((raw for raw in raws if rank is not None and raw.rank == rank), raws[position])

    parts, errors = [], []
    for path, by_name in files.items():
        try:
            headers = read_headers(path, hooks)
        except TraceError as error:
            if by_name:
                raise
            errors.append(str(error))
            continue
        for position, header in enumerate(headers):
            taker = partial(take_raw, path, position, header.rank)
            parts.append(Part(path, position if len(headers) > 1 else None, header, taker))
    return parts, errors
