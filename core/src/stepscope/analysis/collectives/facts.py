"""What the events of one collective say about it: its kind, group, size and peer."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import attrs
import pandas as pd

from stepscope.model.args import Args
from stepscope.model.stored import REPLICA_KEY
from stepscope.model.terms import Term, Terms
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import WORK_ROLES, Role

_OWN_NAME = re.compile(r"(?:\(anonymous namespace\)|[^<(])*")

MESSAGES = ("send", "recv", "send_recv")
# No rank leaves one of these before all have arrived.
SYNCHRONISING = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier")
# How far their ends may still differ: room for drift, and for one that the host recorded late.
END_MARGIN_NS = 10_000_000
SAME_SIZE = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce")
_SHARED_OUT = ("all_gather", "reduce_scatter", "all_to_all", "gather", "scatter")

_THREADS_OF_A_GROUP = 2
# A group's size is only a number in the file, and may be any.
_MOST_COMPARED = 2**16

_LARGEST = 2**62


def own_name(name: str) -> str:
    """Leave out a kernel's template and call arguments, which often mislead."""
    return str(_OWN_NAME.findall(name)[0]).removeprefix("void ") or name


@lru_cache(maxsize=1024)
def operation_in(name: str, terms: Terms) -> str | None:
    kind: str | None = terms.meaning(Term.COLLECTIVE_KIND, own_name(name).lower())
    return kind


def bus_factor(name: "pd.Series[str]", group_size: "pd.Series[int]") -> "pd.Series[float]":
    """Return what turns algorithm bandwidth into the bandwidth of one link."""
    ranks = group_size.astype("float64")
    others = (ranks - 1) / ranks
    factor = others.where(name.isin(_SHARED_OUT)).mask(name == "all_reduce", 2 * others)
    return factor.mask(name.isin(["broadcast", "reduce", *MESSAGES]), 1.0)


@attrs.frozen
class ProcessGroup:
    """`members` may be only the first few, as the profiler cuts long lists short."""

    name: str | None = None
    size: int | None = None
    members: Sequence[int] = ()

    @property
    def key(self) -> str | None:
        """Groups that were split from one parent can share a name."""
        if self == UNKNOWN:
            return None
        return f"{self.name}/{self.size}/{self.members[0] if self.members else ''}"

    def global_rank(self, position: int) -> int:
        return self.members[position] if position < len(self.members) else position


UNKNOWN = ProcessGroup()


def whole(value: object) -> int | None:
    """Return a count or a rank, which a file may have as text. A negative one is not known."""
    return int(str(value)) if re.fullmatch(r"\d{1,18}", str(value), re.ASCII) else None


def recorded_group(stated: Mapping[str, Any]) -> ProcessGroup:
    size, name = whole(stated.get("group_size")) or None, stated.get("group")
    first, stride = whole(stated.get("first_rank")), whole(stated.get("rank_stride"))
    members: Sequence[int] = _ranks_in(stated.get("ranks"))
    if size and stride and first is not None:
        members = range(first, first + size * stride, stride)
    return ProcessGroup(None if name in (None, "") else str(name), size, members)


def world_size(trace: Trace) -> int | None:
    return whole(_job_of(trace).get("world_size"))


def groups_of(trace: Trace) -> list[ProcessGroup]:
    """Return the groups that the rank is in, in the order in which they were made."""
    listed = _job_of(trace).get("pg_config")
    groups = []
    for entry in listed if isinstance(listed, list) else ():
        if isinstance(entry, dict) and (size := whole(entry.get("pg_size"))):
            members = _ranks_in(entry.get("ranks")) or range(size)  # all of them are left unlisted
            groups.append(ProcessGroup(str(entry.get("pg_name")), size, members))
    return groups


def differ(groups: Sequence[ProcessGroup]) -> bool:
    return len({(len(one.members), *one.members[:_MOST_COMPARED]) for one in groups}) > 1


def only_group(groups: Sequence[ProcessGroup]) -> ProcessGroup:
    """Return the group that every collective is in, if all have the same members."""
    if not groups or differ(groups):
        return UNKNOWN
    return groups[0] if len(groups) == 1 else attrs.evolve(groups[0], name=None)


def groups_of_threads(threads: set[int], groups: Sequence[ProcessGroup]) -> dict[int, ProcessGroup]:
    """gloo records no group, but starts two threads for each, whose ids rise in that order."""
    if len(threads) != _THREADS_OF_A_GROUP * len(groups):
        return {}
    return {one: groups[at // _THREADS_OF_A_GROUP] for at, one in enumerate(sorted(threads))}


def first_rank_of_replica(trace: Trace) -> int:
    """Where the session has not stated it, replicas are taken to be of one size."""
    stated, size = whole(_job_of(trace).get(REPLICA_KEY)), world_size(trace)
    return stated or (trace.rank - trace.rank % size if size else 0)


def _job_of(trace: Trace) -> Mapping[str, Any]:
    job = trace.metadata.get("distributedInfo")
    return job if isinstance(job, Mapping) else {}


def _ranks_in(listed: object) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", str(listed).partition("...")[0], re.ASCII)))


@attrs.frozen
class Witness:
    """One of the events that a collective left. `stated` has its args by their meanings."""

    name: str
    role: str
    stated: Args


@attrs.frozen
class CollectiveFacts:
    """`size` is in bytes. `peers` are the global ranks that the other end of a message may be."""

    name: str | None
    size: int | None = None
    group: ProcessGroup = UNKNOWN
    sequence: int | None = None
    signature: int | None = None
    peers: frozenset[int] = frozenset()


def facts_of(
    witnesses: Sequence[Witness], assumed: ProcessGroup, known: Sequence[ProcessGroup], terms: Terms
) -> CollectiveFacts:
    """The operator comes first among the witnesses, and the work last.

    Where no group is recorded it is the `assumed` one, or failing that any of the `known`.
    """
    witnesses = [
        one for one in witnesses if not terms.search(Term.NO_TRANSFER, str(one.stated.get("kind")))
    ]
    stated = {key: value for one in witnesses for key, value in one.stated.items()}
    on_host = [one.name for one in witnesses if one.role not in WORK_ROLES]
    names = [*on_host, str(stated.get("kind")), *(one.name for one in witnesses)]
    name = next(filter(None, (operation_in(one, terms) for one in names)), None)
    group = recorded_group(stated)
    size, item_size = _size(witnesses, stated, terms)
    if name in ("send", "recv"):
        possible = [one for one in (group, assumed) if one != UNKNOWN][:1] or known or [UNKNOWN]
        peers = _peers(witnesses, stated, name, possible, terms)
        return CollectiveFacts(name, size, group, peers=peers)
    if group == UNKNOWN:
        group = assumed
    # What is the same on all ranks, and so helps to tell one collective from the next.
    signature = item_size if name == "all_to_all" else size if name in SAME_SIZE else None
    if size and name in ("all_gather", "gather") and "input_count" not in stated:
        size = group.size and min(size * group.size, _LARGEST)  # the input is one rank's share
    size = None if name == "barrier" else size
    return CollectiveFacts(name, size, group, whole(stated.get("sequence")), signature)


def _size(
    witnesses: Sequence[Witness], stated: Args, terms: Terms
) -> tuple[int | None, int | None]:
    """Return the bytes of the larger buffer if both are recorded, else of the input.

    Also return those of one element.
    """
    recorded = (whole(stated.get(side)) for side in ("input_count", "output_count"))
    counts = [count for count in recorded if count is not None]
    element = terms[Term.MESSAGE_SIZES].get(str(stated.get("type")))
    marks = (one for one in witnesses if one.role != Role.COLLECTIVE_OPERATOR)
    inputs = next(filter(None, (_inputs(one.stated, terms) for one in marks)), [])
    tensors = [(max(counts), element)] if element and counts else inputs
    size = sum(count * item_size for count, item_size in tensors)
    return (size, tensors[0][1]) if tensors and size < _LARGEST else (None, None)


def _inputs(stated: Args, terms: Terms) -> list[tuple[int, int]]:
    shapes, types = stated.get("shapes"), stated.get("types")
    if not (isinstance(shapes, list) and isinstance(types, list)):
        return []
    return [
        (math.prod(whole(length) or 0 for length in shape), element)
        for shape, name in zip(shapes, types, strict=False)
        if isinstance(shape, list) and (element := terms[Term.INPUT_SIZES].get(str(name)))
    ]


def _peers(
    witnesses: Sequence[Witness],
    stated: Args,
    name: str,
    groups: Sequence[ProcessGroup],
    terms: Terms,
) -> frozenset[int]:
    if (peer := whole(stated.get("destination" if name == "send" else "source"))) is not None:
        return frozenset([peer])
    # The title and the operator's input count within the group.
    given: list[object] = [
        found[1] for one in witnesses if (found := terms.search(Term.PEER_IN_NAME, one.name))
    ]
    if (place := terms.meaning(Term.MESSAGE_OPERATOR, witnesses[0].name)) is not None:
        inputs = witnesses[0].stated.get("values")
        given += inputs[place:][:1] if isinstance(inputs, list) else []
    if not given or (position := whole(given[0])) is None:
        return frozenset()
    return frozenset(
        one.global_rank(position) for one in groups if position < (one.size or math.inf)
    )
