"""Gives each trace of a job its rank."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import count, islice
from pathlib import Path

import attrs

from stepscope.cache.stamps import Stamp
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.raw import RawTrace
from stepscope.plugins.declarations import Header
from stepscope.readers.glance import Glance

# Not TP-0 or local_rank0: those count within a group or a host.
_RANK_IN_NAME = re.compile(
    r"(?i)(?<![a-z])(?<!local[-_])(?<![tdpe]p[-_])(?:rank|worker)[-_=]?(\d+)"
)
LISTED = 8


@attrs.frozen(eq=False)
class Part:
    """One trace of an input. `position` counts from 0, and is None if the input has no other.

    One that is `held` has been read, and waits in memory or in the cache.
    """

    path: Path
    position: int | None
    header: Header
    take_raw: Callable[[], RawTrace]
    held: Glance | None = None
    stamp: Stamp | None = None

    @property
    def rank(self) -> int | None:
        """What the metadata says, or else the file's name."""
        if self.header.rank is not None or self.position is not None:
            return self.header.rank
        named = _RANK_IN_NAME.search(self.path.name)
        return int(named[1]) if named else None

    def __str__(self) -> str:
        return f"{self.path}" + ("" if self.position is None else f" (part {self.position + 1})")


def assign_ranks(parts: Sequence[Part]) -> tuple[dict[int, Part], Diagnostic]:
    """The parts are of one capture. Those with no rank get the lowest free ones."""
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
    size = max(part.header.world_size or 0 for part in ranks.values())
    missing = listed((str(rank) for rank in range(size) if rank not in ranks), ", ")
    return Diagnostic(
        "missing_ranks",
        size - sum(rank < size for rank in ranks),
        f"The job has {size} ranks, and these have no readable file: {missing}.",
    )


def listed(items: Iterable[str], between: str = "; ") -> str:
    first = list(islice(items, LISTED + 1))
    return between.join([*first[:LISTED], "and more"] if len(first) > LISTED else first)
