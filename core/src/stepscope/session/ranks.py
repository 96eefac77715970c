"""Gives each trace of a job its rank."""

import re
from collections.abc import Callable, Sequence
from itertools import count, pairwise
from pathlib import Path

import attrs

from stepscope.formats.glance import Glance
from stepscope.hooks.declarations import Header
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.raw import RawTrace
from stepscope.support.cache.store import Stamp
from stepscope.support.deferred_regex import deferred
from stepscope.support.frozen import frozen
from stepscope.support.wording import listed

# Not TP-0 or local_rank0: those count within a group or a host.
_RANK_IN_NAME = deferred(
    r"(?i)(?<![a-z])(?<!local[-_])(?<!(?<![a-z])[tdpe]p[-_])(?:rank|worker)[-_=]?(\d+)"
)
# Methods, such as LoRA, whose size is also called a rank.
_METHOD = (
    r"(?<![a-z])(?:(?:[a-z]{0,3}lora|dora|vera|galore|adapters?|peft|svd)(?![a-z])[^/]*?"
    r"|(?:low|matrix)[-_]?)"
)
_SIZE_IN_NAME = deferred(rf"(?is).*{_METHOD}rank[-_=]?(\d+)")
_REPLICA_IN_NAME = deferred(r"(?i)(?<![a-z])(?:dp|replica|engine)(?:[-_]?rank)?[-_=]?(\d+)")


@attrs.define(eq=False)
class HeldTrace:
    """Holds a raw trace until its load takes it, so that the load can free its table."""

    raw: RawTrace | None

    def take(self) -> RawTrace:
        raw, self.raw = self.raw, None
        assert raw is not None, "a raw trace is loaded once"
        return raw


@frozen(eq=False)
class Part:
    """One trace of an input. `position` counts from 0, and is None if the input has no other.

    `held` is the glance at a part that has been read already, and waits in memory or in the cache.
    `setting` is a number in the path that looks like a rank but names a run, as in lora_rank8.json.
    """

    path: Path
    position: int | None
    header: Header
    take_raw: Callable[[], RawTrace]
    held: Glance | None = None
    stamp: Stamp | None = None
    named_rank: int | None = None
    setting: int | None = None
    in_memory: HeldTrace | None = None

    @property
    def rank(self) -> int | None:
        """The rank in the metadata, or else the rank in the file's name."""
        return self.named_rank if self.header.rank is None else self.header.rank

    @property
    def replica_label(self) -> list[str]:
        return _REPLICA_IN_NAME.findall(str(self.path))

    def __str__(self) -> str:
        return f"{self.path}" + ("" if self.position is None else f" (part {self.position + 1})")


def with_names_read(parts: Sequence[Part]) -> list[Part]:
    """Give each part the rank and the setting that its path has."""
    sizes = {part: _SIZE_IN_NAME.match(part.path.as_posix()) for part in parts}
    numbers = {int(size[1]) for size in sizes.values() if size}
    if _are_ranks(numbers):
        sizes = dict.fromkeys(parts)
    return [_with_name_read(part, size) for part, size in sizes.items()]


def _are_ranks(numbers: set[int]) -> bool:
    """Whether the numbers in names such as lora_rank8.json are ranks, and not adapter sizes.

    0 to 3 are ranks, and so are 0, 8 and 16: the first of each host. 0, 8 and 64 are sizes, where 0
    is a run without adapters.
    """
    if 0 not in numbers:
        return not (_are_apart(numbers) or _are_powers_of_two(numbers))
    gaps = {later - earlier for earlier, later in pairwise(sorted(numbers))}
    return len(gaps) < 2 or min(gaps) < 4 or not _are_powers_of_two(numbers - {0})


def _with_name_read(part: Part, size: re.Match[str] | None) -> Part:
    path = part.path.as_posix()
    named = [
        found
        for found in _RANK_IN_NAME.finditer(path, len(path) - len(part.path.name))
        if part.position is None and (size is None or found.end() != size.end())
    ]
    rank = int(named[0][1]) if named else None
    is_its_rank = size is not None and int(size[1]) == part.header.rank
    setting = None if size is None or is_its_rank else int(size[1])
    return attrs.evolve(part, named_rank=rank, setting=setting)


def may_be_settings(parts: Sequence[Part]) -> bool:
    """Tell whether only names give ranks, and those are scattered as in rank8 and rank64."""
    numbers = {part.named_rank or 0 for part in parts}
    says_rank = all(part.header.rank is None and "rank" in part.path.name.lower() for part in parts)
    return says_rank and len(numbers) > 1 and min(numbers) > 1 and _are_apart(numbers)


def _are_apart(numbers: set[int]) -> bool:
    return not any(number + 1 in numbers for number in numbers)


def _are_powers_of_two(numbers: set[int]) -> bool:
    return all(number.bit_count() == 1 for number in numbers)


def assign_ranks(parts: Sequence[Part]) -> tuple[dict[int, Part], Diagnostic]:
    """Return one capture's parts by rank. Parts that state none get the lowest free ranks."""
    ranks = {part.rank: part for part in parts if part.rank is not None}
    unranked = [part for part in parts if part.rank is None]
    assumed = dict(zip((rank for rank in count() if rank not in ranks), unranked, strict=False))
    examples = listed(f"{part} is rank {rank}" for rank, part in assumed.items())
    return ranks | assumed, Diagnostic(
        "assumed_ranks",
        len(assumed) if len(parts) > 1 else 0,
        f"Traces state no rank of their own and are numbered in order: {examples}.",
    )


def missing_ranks(ranks: dict[int, Part]) -> Diagnostic:
    """Return the diagnostic on ranks with no file. With no world size, the top rank sets it."""
    stated = max(part.header.world_size or 0 for part in ranks.values())
    counts_from_0 = 0 in ranks or all(part.header.rank is not None for part in ranks.values())
    size = stated or (max(ranks) + 1 if counts_from_0 else 0)
    missing = listed((str(rank) for rank in range(size) if rank not in ranks), ", ")
    return Diagnostic(
        "missing_ranks",
        size - sum(rank < size for rank in ranks),
        f"The job has {'' if stated else 'at least '}{size} ranks, and these have no readable "
        f"file: {missing}.",
    )
