"""Sorts files into captures, joins those that are replicas, and picks one.

A capture is one recording of a job. It has at most one file for each rank.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from math import inf
from pathlib import Path

import attrs
import numpy as np

from stepscope.formats.glance import Glance
from stepscope.formats.limits import LATEST_NS
from stepscope.hooks.declarations import Header
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.raw import RawTrace
from stepscope.model.stored import REPLICA_KEY
from stepscope.session.ranks import Part, assign_ranks
from stepscope.spans.sets import Ints, Mask
from stepscope.support.deferred_regex import deferred
from stepscope.support.errors import StepscopeError
from stepscope.support.frozen import frozen
from stepscope.support.wording import listed

Wanted = int | str | None
_Glances = Mapping[Part, Glance]

_OTHERS_SHOWN = 3
# tensorboard_trace_handler() and our own handler name files PROCESS.NUMBER.pt.trace.json.
_PROCESS_IN_NAME = deferred(r"(.+)\.\d+\.pt\.trace\.json")
_LARGEST_SKEW_NS = 600 * 10**9
_ALL_STEPS = range(2**62)
_NUMBER_OR_LETTER = deferred(r"(?i)\d+|(?<![a-z])[a-z](?![a-z])")


@frozen
class Choice:
    """A capture as `--capture` lists it."""

    label: str
    files: Sequence[Path]


def choose(captures: Sequence[Choice], wanted: Wanted, default: int = -1) -> tuple[int, Diagnostic]:
    """Return the position of the capture to read, and a diagnostic that lists the others.

    `captures` are in time order. `wanted` is a number, or the name of a file or folder. Without it,
    take `default`: the latest capture that has a complete step.
    """
    chosen = _position(captures, default if wanted is None else wanted)
    others = _numbered(captures)
    label = others.pop(chosen)
    shown = others if len(others) <= _OTHERS_SHOWN else [others[0], "...", others[-1]]
    which = "the latest with a complete step" if wanted is None else "this one"
    which = "the latest" if chosen == len(captures) - 1 else which
    return chosen, Diagnostic(
        "other_captures",
        len(others),
        f"Of {len(captures)} captures, only {which} is read: {label}. "
        f"--capture picks another: {'; '.join(shown)}.",
        warning=wanted is None,
    )


def _position(captures: Sequence[Choice], wanted: int | str) -> int:
    if re.fullmatch(r"-?\d{1,9}", str(wanted)) and -len(captures) <= int(wanted) < len(captures):
        return int(wanted) % len(captures)
    named = named_by(captures, wanted)
    if len(named) == 1:
        return named[0]
    problem = f"{len(named)} captures fit" if named else "there is no capture"
    listing = "\n".join(f"  {line}" for line in _numbered(captures))
    raise StepscopeError(
        f"{problem} {wanted!r}. Give a number, or the name of a capture's file or folder:"
        f"\n{listing}"
    )


def named_by(captures: Sequence[Choice], name: Wanted) -> list[int]:
    """Return the positions of the captures that have a file or folder of this name."""
    parts = f"/{Path(str(name)).as_posix().strip('/')}/"
    return [
        position
        for position, capture in enumerate(captures)
        if any(parts in f"/{file.as_posix()}/" for file in capture.files)
    ]


def _numbered(captures: Sequence[Choice]) -> list[str]:
    return [f"{position} is {capture.label}" for position, capture in enumerate(captures)]


@attrs.define(eq=False)
class ProfileRun:
    """One capture: a part for each rank. Other parts are matched against the first."""

    time_ns: int
    steps: range | None
    parts: list[Part]
    diagnostics: tuple[Diagnostic, ...] = ()

    def as_candidate(self) -> Choice:
        facts = [f"{len(self.parts):,} ranks"] if len(self.parts) > 1 else []
        if steps := self.steps:
            facts.append(f"steps {steps[0]} to {steps[-1]}" if steps[1:] else f"step {steps[0]}")
        label = f"{self.parts[0]}{' and more' if self.parts[1:] else ''}"
        label += f" ({', '.join(facts)})" if facts else ""
        return Choice(label, [part.path for part in self.parts])


def by_process(parts: Iterable[Part], glances: _Glances) -> list[list[Part]]:
    """Group the parts by the process that wrote them.

    The rank or the file's name tells the process. Failing that, parts with one process id are
    grouped if they share no step.
    """
    named: defaultdict[Hashable, list[Part]] = defaultdict(list)
    by_id: defaultdict[Hashable, list[Part]] = defaultdict(list)
    for part in parts:
        glance = glances.get(part, Glance())
        if (writer := _writer_of(part)) is not None:
            named[writer, part.setting].append(part)
        else:
            by_id[glance.process if glance.process and glance.steps else part].append(part)
    found = list(named.values())
    for group in by_id.values():
        steps = [glances.get(part, Glance()).steps or range(1) for part in group]
        in_turn = all(a[-1] < b[0] for a, b in pairwise(sorted(steps, key=min)))
        found += [group] if in_turn else [[part] for part in group]
    return found


def _writer_of(part: Part) -> int | str | None:
    if part.rank is not None or part.position is not None:
        return part.rank
    named = _PROCESS_IN_NAME.match(part.path.name)
    return named[1] if named else None


def sort_into_captures(processes: Iterable[list[Part]], glances: _Glances) -> list[ProfileRun]:
    """Return the captures in time order."""
    # The process with the most files starts the captures, and the others' files join them.
    captures: list[ProfileRun] = []
    traits, row_of = _Traits.of(glances), {part: row for row, part in enumerate(glances)}
    for parts in sorted(processes, key=len, reverse=True):
        parts = sorted(parts, key=lambda part: (glances[part].time_ns, _natural_key(part)))
        own = traits.at([row_of[part] for part in parts])
        firsts = traits.at([row_of[capture.parts[0]] for capture in captures])
        is_free, skew_ns = np.ones(len(captures), bool), 0
        for position, part in enumerate(parts):
            time_ns = glances[part].time_ns
            fitting = _fitting(own, position, firsts, is_free) if is_free.any() else []
            if fitting:
                gaps = {at: abs(captures[at].time_ns + skew_ns - time_ns) for at in fitting}
                nearest = min(reversed(gaps), key=gaps.__getitem__)
                capture, is_free[nearest] = captures[nearest], False
                capture.parts.append(part)
                skew_ns = time_ns - capture.time_ns
            else:
                captures.append(ProfileRun(time_ns - skew_ns, glances[part].steps, [part]))
        # Of a file and its copy, the one that has the other ranks beside it counts as later.
        captures.sort(key=lambda one: (one.time_ns, len(one.parts), one.parts[0].setting or 0))
    return captures


@frozen
class _Traits:
    """What tells which capture a part is of, in arrays, as a folder may hold thousands.

    `setting`, `world_size` and the rows of `places` number the distinct values, with 0 for none.
    """

    time_ns: Ints
    first_step: Ints
    last_step: Ints
    setting: Ints
    world_size: Ints
    places: Ints

    @classmethod
    def of(cls, glances: _Glances) -> "_Traits":
        times = [glance.time_ns for glance in glances.values()]
        steps = [glance.steps or _ALL_STEPS for glance in glances.values()]
        places = (
            (part.path.parent for part in glances),
            (tuple(part.replica_label) for part in glances),
            (glance.host for glance in glances.values()),
        )
        return cls(
            np.array(times, np.int64 if max(map(abs, times)) < LATEST_NS else object),
            np.array([one[0] for one in steps]),
            np.array([one[-1] for one in steps]),
            _numbered_alike(part.setting for part in glances),
            _numbered_alike(part.header.world_size for part in glances),
            np.array([_numbered_alike(place) for place in places]),
        )

    def at(self, rows: list[int] | slice) -> "_Traits":
        return _Traits(*(values[..., rows] for values in attrs.astuple(self, recurse=False)))

    def may_share(self, part: "_Traits") -> Mask:
        """Return which of these may be of one capture with `part`, which has a single row."""
        may: Mask = (self.first_step <= part.last_step) & (self.last_step >= part.first_step)
        may &= self.setting == part.setting
        if part.time_ns[0]:
            may &= (self.time_ns == 0) | (abs(self.time_ns - part.time_ns) <= _LARGEST_SKEW_NS)
        if part.world_size[0]:
            may &= (self.world_size == 0) | (self.world_size == part.world_size)
        return may


def _numbered_alike(values: Iterable[Hashable]) -> Ints:
    numbers: dict[Hashable, int] = {None: 0}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int32)


def _fitting(own: _Traits, position: int, firsts: _Traits, is_free: Mask) -> list[int]:
    """Return the free captures that a process's part may belong to. The nearest in time wins.

    `firsts` has the first part of each capture.
    """
    # Steps, folders and order decide before times do, as the hosts' clocks may differ.
    part, waiting = own.at(slice(position, position + 1)), own.at(slice(position, None))
    fitting, alike = is_free & firsts.may_share(part), waiting.may_share(part)
    for theirs, ours in zip(firsts.places, waiting.places, strict=True):
        if (beside := fitting & (theirs == ours[0])).any():
            fitting, alike = beside, alike & (ours == ours[0])
    found = np.flatnonzero(fitting)
    positions: list[int] = found[: 1 if len(found) == np.count_nonzero(alike) else None].tolist()
    return positions


def _share_no_step(one: Glance, other: Glance) -> bool:
    if not one.steps or not other.steps:
        return False
    return one.steps[0] > other.steps[-1] or other.steps[0] > one.steps[-1]


def _natural_key(part: Part) -> str:
    """Return a key that sorts step9 before step10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(part))


def with_replicas_joined(captures: Sequence[ProfileRun], glances: _Glances) -> list[ProfileRun]:
    """Join captures that are replicas of each other into one. They stay in time order."""
    groups: list[list[ProfileRun]] = []
    # Replicas overlap, so a group is dropped from these once no capture is left that starts in it.
    running: list[tuple[float, list[ProfileRun]]] = []
    spans = [_span_of(capture, glances) for capture in captures]
    soonest = reversed(list(accumulate((start for start, _ in reversed(spans)), min)))
    for capture, (_, end_ns), soonest_ns in zip(captures, spans, soonest, strict=True):
        running = [one for one in running if one[0] > soonest_ns]
        for _, group in running:
            if all(_are_replicas(one, capture, glances) for one in group):
                group.append(capture)
                break
        else:
            groups.append([capture])
            running.append((end_ns, groups[-1]))
    return [_joined(group) if group[1:] else group[0] for group in groups]


def _span_of(capture: ProfileRun, glances: _Glances) -> tuple[float, float]:
    """Return the first start and the last end of those parts that may overlap another's."""
    ranked = (glances[part] for part in capture.parts if part.rank is not None)
    timed = [one for one in ranked if one.time_ns < one.end_ns]
    starts, ends = (one.time_ns for one in timed), (one.end_ns for one in timed)
    return min(starts, default=inf), max(ends, default=-inf)


def _are_replicas(first: ProfileRun, second: ProfileRun, glances: _Glances) -> bool:
    by_rank = {part.rank: part for part in first.parts if part.rank is not None}
    pairs = ((by_rank[part.rank], part) for part in second.parts if part.rank in by_rank)
    pair = next(pairs, None)
    return pair is not None and _are_of_two_processes_at_once(*pair, glances)


def _are_of_two_processes_at_once(first: Part, second: Part, glances: _Glances) -> bool:
    """Whether two parts with the same rank were recorded by two processes at the same time."""
    # One process makes one recording at a time, so overlapping parts are replicas, or copies.
    one, other = glances[first], glances[second]
    if first.setting != second.setting or one.is_export or not one.overlaps(other):
        return False
    if (first.position is None) != (second.position is None):  # a merge, and a file of it
        return False
    if first.replica_label != second.replica_label:
        return True
    if one.host != other.host or len({one.process, other.process} - {None}) > 1:
        return True
    if _share_no_step(one, other):
        return False
    # Processes in containers all have the same id.
    if one.recording or other.recording:
        return one.recording != other.recording
    if one.time_ns != other.time_ns:
        return True
    folders = {str(part.path.parent) for part in (first, second)}
    are_numbered = len({_NUMBER_OR_LETTER.sub("#", folder) for folder in folders}) == 1
    return len(folders) > 1 and (are_numbered or one.end_ns != other.end_ns)


def _joined(replicas: Sequence[ProfileRun]) -> ProfileRun:
    """Return the replicas as one capture, with their ranks numbered on in order of name."""
    parts: list[Part] = []
    starts, start = [], 0
    for replica in sorted(replicas, key=lambda one: _natural_key(one.parts[0])):
        ranks, _ = assign_ranks(replica.parts)
        size = max(max(ranks) + 1, *(part.header.world_size or 0 for part in ranks.values()))
        for rank, part in ranks.items():
            renumbered = partial(_renumbered, part.take_raw, start + rank, start, size)
            take_raw = renumbered if start else part.take_raw
            header = Header(start + rank, start + size)
            parts.append(attrs.evolve(part, header=header, take_raw=take_raw))
        starts.append(f"{ranks[min(ranks)]} is rank {start + min(ranks)}")
        start += size
    said = Diagnostic(
        "replicas",
        len(replicas),
        "Files state the same rank and were recorded at the same time, so they are read as "
        f"replicas and numbered in turn: {listed(starts)}. To read one alone, give its files.",
    )
    return ProfileRun(replicas[0].time_ns, replicas[0].steps, parts, (said,))


def _renumbered(take_raw: Callable[[], RawTrace], rank: int, start: int, size: int) -> RawTrace:
    """Return the raw trace with its rank in the joined job, and its replica's place there."""
    raw = take_raw()
    job = raw.metadata.get("distributedInfo")
    job = {**(job if isinstance(job, dict) else {}), "world_size": size, REPLICA_KEY: start}
    return attrs.evolve(raw, rank=rank, metadata={**raw.metadata, "distributedInfo": job})
