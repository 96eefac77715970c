"""Sorts a job's traces into captures, leaves out those that are not ranks, and picks a capture."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import pairwise
from pathlib import Path

import attrs

from stepscope.formats.export import ExportHeader
from stepscope.formats.glance import Glance
from stepscope.hooks.manager import Hooks
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.raw import RawTrace
from stepscope.model.trace import complete
from stepscope.pipeline.draft import Draft, Settings
from stepscope.pipeline.export_stages import stages_for
from stepscope.session.captures import (
    Choice,
    ProfileRun,
    Wanted,
    by_process,
    choose,
    named_by,
    sort_into_captures,
    with_replicas_joined,
)
from stepscope.session.ranks import Part, may_be_settings, with_names_read
from stepscope.session.reader import FileReader
from stepscope.session.workers import spread
from stepscope.support.errors import TraceError
from stepscope.support.wording import listed

# Reading a smaller file twice costs only a few hundredths of a second.
_SMALL_BYTES = 2**20


@attrs.define
class Sorter:
    """Picks the capture to read. It scans a file only if headers and names leave a doubt.

    `repeats` collects the files that only repeat others, each with what it is, such as "a merge".
    """

    _reader: FileReader
    _executor: Executor | None
    repeats: dict[Path, str] = attrs.field(factory=dict, init=False)
    _outsiders: list[Part] = attrs.field(factory=list, init=False)
    _seen: dict[Path, Glance] = attrs.field(factory=dict, init=False)

    def chosen(self, parts: Sequence[Part], wanted: Wanted) -> tuple[ProfileRun, Diagnostic]:
        """Return the capture to read, and the diagnostic that lists the others."""
        parts = self._without_merged(self._without_outsiders(self._named(parts)))
        # By name, --capture can also pick a trace that was left out, or a single replica.
        is_named = isinstance(wanted, str) and not wanted.lstrip("-").isdecimal()
        if is_named and not _with_name(parts, wanted):
            parts = _with_name(self._outsiders, wanted) or parts
            self._outsiders = _without(self._outsiders, parts)
        captures = self._captures(parts)
        is_one = is_named and len(named_by([one.as_candidate() for one in captures], wanted)) == 1
        if len(captures) > 1 and not is_one:
            captures = with_replicas_joined(captures, self._glances(parts))
        default = -1
        if len(captures) > 1 and wanted is None:
            default = _default_capture(captures, self._glance_at, self._reader, self._executor)
        position, said = choose([one.as_candidate() for one in captures], wanted, default)
        return captures[position], said

    def not_ranks(self) -> Diagnostic:
        return Diagnostic(
            "not_ranks",
            len(self._outsiders),
            "Traces that state no rank and are none of the job's, such as a server's front end, "
            f"are left out. Give one alone to read it: {listed(map(str, self._outsiders))}.",
        )

    def _glances(self, parts: Sequence[Part]) -> dict[Part, Glance]:
        new = sorted({part.path for part in parts if not part.held} - self._seen.keys())
        self._seen |= zip(new, spread(self._reader.glance, new, new, self._executor), strict=True)
        return {part: self._glance_at(part) for part in parts}

    def _glance_at(self, part: Part) -> Glance:
        return part.held or self._seen[part.path]

    def _named(self, parts: Sequence[Part]) -> list[Part]:
        """Read ranks from file names. If rank8 and rank64 never overlap, they are two runs."""
        parts = with_names_read(parts)
        if not may_be_settings(parts):
            return parts
        glances = sorted(self._glances(parts).values(), key=lambda one: one.time_ns)
        # If any two overlap, so do two that start one after the other.
        pairs = pairwise(one for one in glances if one.time_ns < one.end_ns)
        if not all(one.end_ns for one in glances) or any(a.overlaps(b) for a, b in pairs):
            return parts
        return [attrs.evolve(part, named_rank=None, setting=part.named_rank) for part in parts]

    def _without_outsiders(self, parts: list[Part]) -> list[Part]:
        """Leave out the files with no rank that the job has no room for, or that show no work."""
        unranked = [part for part in _unranked_json(parts) if part.position is None]
        if len(parts) == 1 or not unranked:
            return parts
        ranked = [part for part in parts if part.rank is not None]
        size = max((part.header.world_size or 0 for part in ranked), default=0)
        is_full = 0 < size <= len({part.rank for part in ranked})
        # Ranks are alike, so the first stands for all.
        glances = self._glances([*ranked[:1], *unranked])
        uses_device = not all(one.is_host_only for one in glances.values())
        has_steps = any(one.steps for one in glances.values())
        for part in unranked:
            own = glances[part]
            is_idle = own.is_host_only and not own.steps and (uses_device or has_steps)
            has_no_room = is_full and (size > 1 or (own.is_host_only and uses_device))
            if is_idle or has_no_room:
                self._outsiders.append(part)
        return _without(parts, self._outsiders)

    def _without_merged(self, parts: list[Part]) -> list[Part]:
        """Leave out a merged file if the files that it was made from are given too."""
        own = [part for part in parts if part.position is None and _is_json(part)]
        merged = [
            part
            for part in parts
            if part.position is not None
            and _is_json(part)
            and not isinstance(part.header, ExportHeader)
        ]
        if not merged or len(own) <= max(part.position or 0 for part in merged):
            return parts
        self.repeats |= {part.path: "a merge" for part in merged}
        return [part for part in parts if part.path not in self.repeats]

    def _captures(self, parts: list[Part]) -> list[ProfileRun]:
        if self._are_one_capture(parts):
            return [ProfileRun(0, None, parts)]
        glances = self._glances(parts)
        originals = [part for part in parts if not glances[part].is_export] or parts
        exports = sorted({part.path for part in set(parts) - set(originals)})
        self.repeats |= dict.fromkeys(exports, "an export")
        if self._are_one_capture(originals):
            return [ProfileRun(0, None, originals)]
        return sort_into_captures(by_process(originals, glances), glances)

    def _are_one_capture(self, parts: list[Part]) -> bool:
        unranked = _unranked_json(parts)
        processes = by_process(parts, self._glances(unranked if len(unranked) > 1 else []))
        return len(processes) == len(parts) and len({part.setting for part in parts}) == 1


def _default_capture(
    captures: Sequence[ProfileRun],
    glance_at: Callable[[Part], Glance],
    reader: FileReader,
    executor: Executor | None,
) -> int:
    """Return the position of the latest capture with a complete step, or else of the latest."""
    largest = max(glance_at(capture.parts[0]).size for capture in captures)
    for position, capture in reversed(list(enumerate(captures))):
        if not all(_may_be_incomplete(glance_at(part), largest) for part in capture.parts):
            return position
        if any(_is_usable(part, reader, executor) for part in capture.parts):
            return position
    return len(captures) - 1


def _may_be_incomplete(glance: Glance, largest: int) -> bool:
    """Whether a file may have no complete step, so that only loading it can tell."""
    # Unless it is cut off, only its last step can be incomplete: nearly empty, or unfinished.
    is_small = glance.size < max(_SMALL_BYTES, largest / 2)
    is_alone = len(glance.steps or ()) < 2
    return glance.is_cut_off or (is_alone and (is_small or glance.has_unfinished_step))


def _is_usable(part: Part, reader: FileReader, executor: Executor | None) -> bool:
    """Whether a part has a complete step. This loads it, unless the cache knows."""
    judge = partial(_has_complete_step, path=part.path, hooks=reader.hooks)
    if part.in_memory and (raw := part.in_memory.raw):  # it must stay there for the load
        return judge(lambda: raw)
    return reader.cache.remember(
        [part.stamp],
        ("has a complete step", part.position),
        lambda: spread(judge, [part.take_raw], [part.path], executor)[0],
    )


def _has_complete_step(take_raw: Callable[[], RawTrace], path: Path, hooks: Hooks) -> bool:
    draft = Draft(path, 0, hooks, Settings(steps_only=True))
    try:
        draft.raw = take_raw()
        draft.after(stages_for(draft))
    except TraceError:
        return False
    return bool(complete(draft.trace).any())


def _without(parts: Sequence[Part], others: Sequence[Part]) -> list[Part]:
    left_out = set(others)
    return [part for part in parts if part not in left_out]


def _with_name(parts: Sequence[Part], name: Wanted) -> list[Part]:
    return [parts[at] for at in named_by([Choice("", [part.path]) for part in parts], name)]


def _unranked_json(parts: Sequence[Part]) -> list[Part]:
    return [part for part in parts if part.rank is None and _is_json(part)]


def _is_json(part: Part) -> bool:
    return ".json" in part.path.suffixes
