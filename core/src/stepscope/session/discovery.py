"""Finds the traces among a job's files, and says which files were skipped."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Executor
from functools import cached_property, partial
from pathlib import Path

import attrs

from stepscope.formats.detail import detail_beside
from stepscope.formats.export import ExportHeader
from stepscope.formats.glance import Glance, glance_at_raw
from stepscope.formats.source import open_source
from stepscope.hooks.declarations import Header
from stepscope.hooks.manager import Hooks, warnings_on_faulty
from stepscope.model.diagnostics import Diagnostic, occurred
from stepscope.model.raw import RawTrace
from stepscope.pipeline.reading import header_of
from stepscope.session.captures import Choice, Wanted, choose
from stepscope.session.inputs import Inputs
from stepscope.session.ranks import HeldTrace, Part, assign_ranks, missing_ranks
from stepscope.session.reader import FileReader
from stepscope.session.sorter import Sorter
from stepscope.session.workers import nothing_readable, spread
from stepscope.support.cache.store import stamp_of
from stepscope.support.deferred_regex import deferred
from stepscope.support.errors import TraceError
from stepscope.support.frozen import frozen
from stepscope.support.wording import listed

_PROFILE = deferred(r"(.*)\.xplane\.pb(\.\w+)?")
_MADE_FROM_ONE = deferred(
    r"(perfetto_trace|.*\.memory_profile)\.json(\.gz)?|.*\.SSTABLE|cache_version\.txt|"
    r".*\.(overview_page|input_pipeline|kernel_stats|tensorflow_stats|op_stats(_v\d+)?|hlo_proto)\.pb"
)
# A profiler that is asked for several formats writes one run under one stem.
_BESIDE_A_DATABASE = deferred(r"(.*_results)\.(json(\.\w+)?|pftrace|otf2)")

_NAME_OF_A_TRACE = deferred(
    r"(?i)((rank|worker|trace).*\.json|\.xplane\.pb|\.sqlite|_results\.db)(\.\w+)?$"
    r"|\.json\.(gz|bz2|xz|zst)$"
)
_JSON = deferred(rb"(\xef\xbb\xbf)?\s*[{\[]")
_KEY_OF_A_TRACE = deferred(rb'"(traceEvents|deviceProperties|distributedInfo)"|"ph"\s*:\s*"\w"')
_BEFORE_EXPORT = "When this export was made: "


@frozen
class JobFiles:
    """Each rank's part, and the diagnostics about the set of files."""

    ranks: dict[int, Part]
    diagnostics: tuple[Diagnostic, ...]


@frozen
class _Layout:
    """What the plugins tell of the files from their places in a profiler's folders."""

    ranks: dict[Path, int]
    left_out: set[Path]
    errors: dict[Path, TraceError]
    diagnostics: list[Diagnostic]

    @classmethod
    def of(cls, files: Mapping[Path, bool], hooks: Hooks) -> "_Layout":
        facts = {file: hooks.describe_file(file) for file in files}
        errors = {file: TraceError(one.problem) for file, one in facts.items() if one.problem}
        companions = {file for file, one in facts.items() if one.is_companion and not files[file]}
        note = Diagnostic(
            "companion_files",
            len(companions),
            "Files that the profiler wrote beside its traces are not read.",
            warning=False,
        )
        ranks = {file: one.rank for file, one in facts.items() if one.rank is not None}
        if len(companions) == len(files):  # reading them tells more than leaving all out
            return cls(ranks, set(), errors, list(hooks.failures))
        return cls(ranks, {*companions, *errors}, errors, [note, *hooks.failures])

    def ranked(self, part: Part) -> Part:
        if part.path not in self.ranks or part.header.rank is not None:
            return part
        header = attrs.evolve(part.header, rank=self.ranks[part.path])
        if self._world_size is not None:
            header = attrs.evolve(header, world_size=self._world_size)
        return attrs.evolve(part, header=header)

    @cached_property
    def _world_size(self) -> int | None:
        """The job's size if a rank has no trace, since that is still a rank."""
        return None if self.errors.keys().isdisjoint(self.ranks) else max(self.ranks.values()) + 1


def find_job(
    inputs: Inputs, reader: FileReader, capture: Wanted = None, executor: Executor | None = None
) -> JobFiles:
    """Pick a capture among the inputs, and return the part for each of its ranks.

    Inputs that are not files are read now, and so is a lone file if there is no executor. Of other
    files, only the headers are read.
    """
    files, found = without_duplicates(inputs.files, capture)
    if any(one.code == "other_captures" and one.count for one in found):
        capture = None  # it has picked a folder, and must not pick again
    found += warnings_on_faulty(reader.hooks)
    layout = _Layout.of(files, reader.hooks.isolating())
    files = {file: by_name for file, by_name in files.items() if file not in layout.left_out}
    found += layout.diagnostics
    is_lone = len(files) + len(inputs.others) == 1
    held = [part for other in inputs.others for part in _held(*other(reader.hooks))]
    if is_lone and files and executor is None:
        held += _lone(files.popitem()[0], reader)
    on_demand, errors, failures = _on_demand(files, reader, executor)
    found += [one for one in dict.fromkeys(failures) if one not in found]
    errors |= layout.errors | inputs.refused.errors
    if not held and not on_demand:
        raise nothing_readable(list(errors.values()), "files")
    sorter = Sorter(reader, executor)
    chosen, others = sorter.chosen(list(map(layout.ranked, [*on_demand, *held])), capture)
    ranks, assumed = assign_ranks(chosen.parts)
    missing = missing_ranks(ranks)
    is_whole = not missing.count and any(part.header.world_size for part in ranks.values())
    closed = () if is_whole else {*inputs.refused.folders, *layout.errors}
    found += [others, *_skipped(errors, closed, sorter.repeats), sorter.not_ranks(), assumed]
    # Other ranks are not missing if the user named one rank's file, and not a folder or pattern.
    is_one_rank = is_lone and len(ranks) == 1 and all(inputs.files.values())
    found += [*chosen.diagnostics, *([] if is_one_rank else [missing])]
    found += _lost_before_export(chosen.parts, {one.code for one in occurred(found)})
    return JobFiles(ranks, tuple(found))


def without_duplicates(
    files: dict[Path, bool], wanted: Wanted
) -> tuple[dict[Path, bool], list[Diagnostic]]:
    """Drop the files of other XLA captures, and those converted from a profile that is given.

    `files` maps each file to whether it was named. Named files stay, unless they repeat a profile.
    """
    profiles = {file for file in files if _PROFILE.fullmatch(file.name) and _has_content(file)}
    above = {folder for profile in profiles for folder in profile.parents}
    copies = {one for one in files if _is_made_from(one, profiles, above) or _has_twin(one, files)}
    others, found = _other_captures(files, wanted)
    left_out = {*copies, *map(detail_beside, files)}  # a detailed capture is read with its twin
    kept = {one: files[one] for one in files if one not in left_out and one.parent not in others}
    return kept, [
        Diagnostic(
            "companion_files",
            len(copies),
            "Files that repeat an .xplane.pb or a database are not read, since that has it all.",
            warning=False,
        ),
        *found,
    ]


def _other_captures(files: dict[Path, bool], wanted: Wanted) -> tuple[set[Path], list[Diagnostic]]:
    """Return the folders in plugins/profile that are not to be read, and the diagnostic."""
    # Each host may have such a root of its own, with one folder for each capture.
    by_root: defaultdict[Path, defaultdict[Path, list[Path]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for file in sorted(files):
        if file.parent.parts[-3:-1] == ("plugins", "profile") and not files[file]:
            by_root[file.parent.parent][file.parent].append(file)
    others, found = set(), []
    for captures in (captures for captures in by_root.values() if len(captures) > 1):
        candidates = [Choice(str(one), captures[one]) for one in captures]
        written = [at for at, one in enumerate(candidates) if any(map(_has_content, one.files))]
        chosen, said = choose(candidates, wanted, max(written, default=-1))
        others |= {folder for position, folder in enumerate(captures) if position != chosen}
        found.append(said)
    return others, [attrs.evolve(said, count=len(others)) for said in found[:1]]


def _has_content(file: Path) -> bool:
    return file.is_file() and file.stat().st_size > 0


def _is_made_from(file: Path, profiles: Collection[Path], above: Collection[Path]) -> bool:
    """Whether a file comes from one of the profiles. `above` has the folders that hold those."""
    if file.name.startswith("events.out.tfevents.") or _MADE_FROM_ONE.fullmatch(file.name):
        return file.parent in above
    converted = re.fullmatch(r"(.*)\.trace\.json(\.gz)?", file.name)
    return converted is not None and file.with_name(f"{converted[1]}.xplane.pb") in profiles


def _has_twin(file: Path, files: Collection[Path]) -> bool:
    stem = _BESIDE_A_DATABASE.fullmatch(file.name)
    database = stem and file.with_name(f"{stem[1]}.db")
    return database is not None and database in files and _has_content(database)


def _skipped(
    errors: Mapping[Path, TraceError], folders: Collection[Path], repeats: Mapping[Path, str]
) -> list[Diagnostic]:
    """Return the diagnostics on skipped files.

    `folders` are unreadable folders, which may hide traces, and the files that stand for one.
    `repeats` maps each file that only repeats others to what it is, such as "a merge".
    """
    traces = dict.fromkeys(path for path in errors if path in folders or _looks_like_a_trace(path))
    # List likely traces first, as the list is cut short. An error's first sentence names the
    # file and the cause.
    paths = sorted(errors, key=lambda path: path not in traces)
    causes = [str(errors[path]).split(". ")[0].rstrip(".") for path in paths]
    causes += [
        f"{path}: it is {what}, and the ranks' own files are here" for path, what in repeats.items()
    ]
    return [
        Diagnostic("skipped_files", len(causes), f"Files were skipped: {listed(causes)}."),
        Diagnostic(
            "skipped_traces",
            len(traces),
            f"Of the skipped files, these look like traces: {listed(map(str, traces))}.",
            warning=False,
        ),
    ]


def _looks_like_a_trace(path: Path) -> bool:
    """Judge JSON by its keys, as metrics_rank0.json is no trace, and other files by name."""
    head = _head_of(path)
    if _JSON.match(head) and _KEY_OF_A_TRACE.search(head):
        return True
    is_other_json = _JSON.match(head) and head.rstrip().endswith((b"}", b"]"))
    return not is_other_json and bool(_NAME_OF_A_TRACE.search(path.name))


def _head_of(path: Path) -> bytes:
    # Opening a pipe again would wait for another writer.
    if not os.path.isfile(path):  # noqa: PTH113 - Path's raises
        return b""
    try:
        with open_source(path) as source:
            return source.head
    except TraceError:
        return b""


def _lost_before_export(parts: list[Part], known: set[str]) -> list[Diagnostic]:
    """Return an export's stored losses, if it is the only file: others may fill the gaps."""
    if len({part.path for part in parts}) > 1:
        return []
    return [
        attrs.evolve(one, message=_BEFORE_EXPORT + one.message.removeprefix(_BEFORE_EXPORT))
        for part in parts
        if isinstance(part.header, ExportHeader)
        for one in part.header.lost
        if one.code not in known
    ]


def _held(path: Path, raws: list[RawTrace]) -> Iterator[Part]:
    for position, raw in enumerate(raws):
        held, place = HeldTrace(raw), position if len(raws) > 1 else None
        yield Part(path, place, header_of(raw), held.take, glance_at_raw(raw), in_memory=held)


def _lone(path: Path, reader: FileReader) -> list[Part]:
    """Return the parts of a lone file. It is read now, unless the cache knows its parts."""
    stamp = stamp_of(path, detail_beside(path))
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
) -> tuple[list[Part], dict[Path, TraceError], list[Diagnostic]]:
    """Return parts that load on demand, each skipped file's error, and the plugins' failures.

    A mistyped name raises.
    """
    stamps = {path: stamp_of(path, detail_beside(path)) for path in files}
    there = [path for path in files if path.exists()]
    answers = dict(zip(there, spread(reader.headers, there, there, executor), strict=True))
    parts, errors, failures = [], {}, list[Diagnostic]()
    for path, by_name in files.items():
        answer = answers.get(path) or reader.headers(path)
        if isinstance(answer, TraceError):
            if by_name and path not in answers:
                raise answer
            errors[path] = answer
            continue
        headers, failed = answer
        failures += failed
        for position, header in enumerate(headers):
            taker = partial(reader.take, path, position, header.rank)
            place = position if len(headers) > 1 else None
            parts.append(Part(path, place, header, taker, stamp=stamps[path]))
    return parts, errors, failures
