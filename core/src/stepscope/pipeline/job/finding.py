"""Finds the traces in a job's inputs."""

from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

import attrs

from stepscope.cache.stamps import stamp_of
from stepscope.cache.store import NO_CACHE, Cache
from stepscope.errors import TraceError
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.raw import RawTrace
from stepscope.pipeline.inputs import Inputs
from stepscope.pipeline.job.captures import Capture, by_process, sort_into_captures
from stepscope.pipeline.job.choice import Wanted, choose
from stepscope.pipeline.job.each_rank import nothing_readable
from stepscope.pipeline.job.fan_out import spread
from stepscope.pipeline.job.profile_folders import without_duplicates
from stepscope.pipeline.job.ranks import Part, assign_ranks, missing_ranks
from stepscope.pipeline.job.reading import FileReader
from stepscope.pipeline.job.skipping import skipped
from stepscope.plugins.declarations import Header
from stepscope.plugins.hooks import Hooks
from stepscope.readers.glance import Glance, glance_at_raw
from stepscope.readers.source import Progress


@attrs.frozen
class Job:
    ranks: dict[int, Part]
    diagnostics: tuple[Diagnostic, ...]
    executor: Executor | None = None
    cache: Cache = NO_CACHE
    jobs: int = 1


def find_job(
    inputs: Inputs,
    hooks: Hooks,
    progress: Progress | None = None,
    capture: Wanted = None,
    executor: Executor | None = None,
    cache: Cache = NO_CACHE,
    jobs: int = 1,
) -> Job:
    """Read what is not a file, and a lone file if no worker is to. Of others, read the ranks."""
    files, found = without_duplicates(inputs.files, capture)
    if any(one.code == "other_captures" and one.count for one in found):
        capture = None  # it has been taken
    found += [
        Diagnostic("plugin_set_aside", 1, f"The plugin {status.name!r} is off: {status.problem}")
        for status in hooks.statuses
        if status.problem and not status.disabled
    ]
    is_lone = len(files) + len(inputs.others) == 1
    held = [part for other in inputs.others for part in _held(*other(hooks))]
    reader = FileReader(hooks, progress, cache=cache, jobs=jobs if executor is None else 1)
    if is_lone and files and executor is None:
        held += _lone(files.popitem()[0], reader)
    on_demand, errors = _on_demand(files, reader, executor)
    if not held and not on_demand:
        raise nothing_readable(list(errors.values()), "files")
    captures, exports = _captures([*on_demand, *held], reader, executor)
    chosen, others = choose([one.as_candidate() for one in captures], capture)
    ranks, assumed = assign_ranks(captures[chosen].parts)
    found += [others, *skipped(errors, exports), assumed]
    diagnostics = tuple(found if is_lone else [*found, missing_ranks(ranks)])
    return Job(ranks, diagnostics, executor, cache, jobs)


def _held(path: Path, raws: list[RawTrace]) -> Iterator[Part]:
    for position, raw in enumerate(raws):
        # Handed over by `pop`, so that nothing keeps the raw table alive beside the finished one.
        header, take_raw = Header(raw.rank, raw.world_size), [raw].pop
        yield Part(path, position if len(raws) > 1 else None, header, take_raw, glance_at_raw(raw))


def _lone(path: Path, reader: FileReader) -> list[Part]:
    """Read the file, unless the cache knows what it holds."""
    stamp = stamp_of(path)
    read_now: list[Part] = []

    def contents() -> list[tuple[int | None, Header, Glance | None]]:
        read_now.extend(_held(path, reader.read(path)))
        return [(part.position, part.header, part.held) for part in read_now]

    known = reader.cache.remember([stamp], ("contents", path.name), contents)
    parts = read_now or [
        Part(path, position, header, partial(reader.take, path, position or 0, header.rank), glance)
        for position, header, glance in known
    ]
    return [attrs.evolve(part, stamp=stamp) for part in parts]


def _on_demand(
    files: dict[Path, bool], reader: FileReader, executor: Executor | None
) -> tuple[list[Part], dict[Path, TraceError]]:
    """Also return the errors of the files that are skipped. A mistyped name is not one."""
    stamps = {path: stamp_of(path) for path in files}
    there = [path for path in files if path.exists()]
    answers = dict(zip(there, spread(reader.headers, there, there, executor), strict=True))
    parts, errors = [], {}
    for path, by_name in files.items():
        headers = answers.get(path) or reader.headers(path)
        if isinstance(headers, TraceError):
            if by_name and path not in answers:
                raise headers
            errors[path] = headers
            continue
        for position, header in enumerate(headers):
            taker = partial(reader.take, path, position, header.rank)
            place = position if len(headers) > 1 else None
            parts.append(Part(path, place, header, taker, stamp=stamps[path]))
    return parts, errors


def _captures(
    parts: list[Part], reader: FileReader, executor: Executor | None
) -> tuple[list[Capture], list[Path]]:
    """Also return the exports that are left out, as they lie beside files of the same ranks."""
    unranked = [part for part in parts if part.rank is None and ".json" in part.path.suffixes]
    glances = _glances(unranked, reader, executor) if len(unranked) > 1 else {}
    if len(by_process(parts, glances)) == len(parts):
        return [Capture(0, None, parts)], []
    glances |= _glances([part for part in parts if part not in glances], reader, executor)
    originals = [part for part in parts if not glances[part].is_export] or parts
    exports = sorted({part.path for part in set(parts) - set(originals)})
    processes = by_process(originals, glances)
    if len(processes) == len(originals):
        return [Capture(0, None, originals)], exports
    return sort_into_captures(processes, glances), exports


def _glances(
    parts: list[Part], reader: FileReader, executor: Executor | None
) -> dict[Part, Glance]:
    paths = list(dict.fromkeys(part.path for part in parts if not part.held))
    of_file = dict(zip(paths, spread(reader.glance, paths, paths, executor), strict=True))
    return {part: part.held or of_file[part.path] for part in parts}
