"""The operation, process group, size and peers of a collective, read from its events."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import attrs
import numpy as np
import pandas as pd

from stepscope.analysis.groups import grouped
from stepscope.model.args import Args, as_json
from stepscope.model.collective_columns import COLLECTIVE_COLUMNS
from stepscope.model.columns import ints_at
from stepscope.model.stored import REPLICA_KEY
from stepscope.model.terms import Term, Terms
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import WORK_ROLES, Role
from stepscope.spans.sets import NO_LINK, Ints
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import array_of

_OWN_NAME = re.compile(r"(?:\(anonymous namespace\)|[^<(])*")
_WHOLE = re.compile(r"\d{1,18}", re.ASCII)
MESSAGES = ("send", "recv", "send_recv")
# No rank finishes one of these collectives before all ranks have begun it.
SYNCHRONISING = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier")
# How far their ends may still differ between ranks, through clock drift or a late record.
END_MARGIN_NS = 10_000_000
DRIFT = 2e-4  # of clocks, as a share of the time
# Two devices stamp their times a little apart, even on one host.
STAMPED_APART_NS = 100_000
_SAME_SIZE = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce")
_SHARED_OUT = ("all_gather", "reduce_scatter", "all_to_all", "gather", "scatter")

_SEQUENCE = "sequence"
_THREADS_OF_A_GROUP = 2
# A file may state any size for a group, so only this many members are compared.
_MOST_COMPARED = 2**16
_LARGEST = 2**62


@frozen
class ProcessGroup:
    """A group of ranks. `members` may be only the first few, as profilers cut long lists short."""

    name: str | None = None
    size: int | None = None
    members: Sequence[int] = ()

    @property
    def key(self) -> str | None:
        """A text that identifies the group. Its name is not enough, as groups can share one."""
        if self == _UNKNOWN:
            return None
        return f"{self.name}/{self.size}/{self.members[0] if self.members else ''}"

    def global_rank(self, position: int) -> int:
        return self.members[position] if position < len(self.members) else position


_UNKNOWN = ProcessGroup()


@frozen(eq=False)
class Witness:
    """One of the events that record a collective call. Events that are alike share one.

    `stated` has its args, keyed by meaning, and its collective columns, which outrank the args.
    """

    name: str
    role: str
    stated: Args


@frozen
class CollectiveFacts:
    """What is known of one call. `size` is in bytes, and `peers` are a message's possible peers."""

    name: str | None
    size: int | None = None
    group: ProcessGroup = _UNKNOWN
    signature: int | None = None
    peers: frozenset[int] = frozenset()


def witnesses_of(trace: Trace, rows: Ints) -> tuple[list[Witness], Ints, Ints]:
    """Return the distinct witnesses, each event's place among them, and its call's sequence number.

    That number is NO_LINK where it is not recorded.
    """
    events, terms = trace.shared_events, trace.terms
    numbers = [key for key, meaning in terms[Term.COLLECTIVE_ARGS].items() if meaning == _SEQUENCE]
    keys = [
        key for key in (*terms[Term.INPUT_ARGS], *terms[Term.COLLECTIVE_ARGS]) if key not in numbers
    ]
    alike, sequence = _recorded(trace, rows, list(dict.fromkeys(keys)), numbers)
    names = ["name", "role", *(one for one in COLLECTIVE_COLUMNS if one in events)]
    columns = {one: array_of(events, one).take(rows) for one in names}
    witness, first = grouped(alike, *map(_as_integers, columns.values()))
    witnesses = []
    for at, args in zip(first.tolist(), trace.args(rows[first]), strict=True):
        stated = terms.read(Term.INPUT_ARGS, args) | terms.read(Term.COLLECTIVE_ARGS, args)
        values = ((name, column[at]) for name, column in columns.items())
        stated |= {name: _plain(one) for name, one in values if pd.notna(one)}
        witnesses.append(Witness(stated.pop("name", ""), stated.pop("role"), stated))
    transfers = np.array([_transfers(one, terms) for one in witnesses], bool)
    return witnesses, witness, np.where(transfers[witness], sequence, NO_LINK)


def _recorded(trace: Trace, rows: Ints, keys: list[str], numbers: list[str]) -> tuple[Ints, Ints]:
    """Number the events by their values of `keys`, and read the first of the args `numbers`."""
    records = ints_at(trace.shared_events, "record", rows)
    row, table = trace.arg_store.distinct(records, [*keys, *numbers])
    values = table.to_numpy(object).tolist()
    alike, _ = pd.factorize(np.array([as_json(one[: len(keys)]) for one in values], object))
    given = (next((one for one in own[len(keys) :] if one is not None), None) for own in values)
    sequence = np.array([NO_LINK if (one := _whole(each)) is None else one for each in given])
    return alike[row], sequence[row]


def _as_integers(column: Any) -> Ints:
    return column.codes if isinstance(column, pd.Categorical) else pd.factorize(column)[0]


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value


def _transfers(witness: Witness, terms: Terms) -> bool:
    return not terms.search(Term.NO_TRANSFER, str(witness.stated.get("kind")))


def facts_of(
    witnesses: Sequence[Witness], assumed: ProcessGroup, known: Sequence[ProcessGroup], terms: Terms
) -> CollectiveFacts:
    """Return what a call's events say of it. They are ordered from the operator to the work.

    If they record no group, it is the `assumed` one. Failing that, a message's peer is looked up in
    all the `known` groups.
    """
    witnesses = [one for one in witnesses if _transfers(one, terms)]
    stated = {key: value for one in witnesses for key, value in one.stated.items()}
    on_host = [one.name for one in witnesses if one.role not in WORK_ROLES]
    names = [*on_host, str(stated.get("kind")), *(one.name for one in witnesses)]
    name = stated.get("collective_kind")
    name = name or next(filter(None, (operation_in(one, terms) for one in names)), None)
    group = _recorded_group(stated)
    size, item_size = _size(witnesses, stated, terms)
    if is_whole := "collective_bytes" in stated:
        size = stated["collective_bytes"]
    if name in ("send", "recv"):
        possible = [one for one in (group, assumed) if one != _UNKNOWN][:1] or known or [_UNKNOWN]
        peers = _peers(witnesses, stated, name, possible, terms)
        return CollectiveFacts(name, size, group, peers=peers)
    if group == _UNKNOWN:
        group = assumed
    # The signature is a size that is equal on all ranks, and so helps to tell collectives apart.
    signature = item_size if name == "all_to_all" else size if name in _SAME_SIZE else None
    if size and name in ("all_gather", "gather") and not (is_whole or "input_count" in stated):
        size = group.size and min(size * group.size, _LARGEST)  # the input is one rank's share
    size = None if name == "barrier" else size
    return CollectiveFacts(name, size, group, signature)


def _size(
    witnesses: Sequence[Witness], stated: Args, terms: Terms
) -> tuple[int | None, int | None]:
    """Return the bytes of the larger buffer, or else of the inputs, and those of one element."""
    recorded = (_whole(stated.get(side)) for side in ("input_count", "output_count"))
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
        (math.prod(_whole(length) or 0 for length in shape), element)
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
    """Return the global ranks that the other end of a send or receive may be."""
    recorded = stated.get("destination" if name == "send" else "source")
    if (peer := _whole(stated.get("collective_peer", recorded))) is not None:
        return frozenset([peer])
    # A peer in an event's name or in the operator's inputs is a position within the group.
    given: list[object] = [
        found[1] for one in witnesses if (found := terms.search(Term.PEER_IN_NAME, one.name))
    ]
    if (place := terms.meaning(Term.MESSAGE_OPERATOR, witnesses[0].name)) is not None:
        inputs = witnesses[0].stated.get("values")
        given += inputs[place:][:1] if isinstance(inputs, list) else []
    if not given or (position := _whole(given[0])) is None:
        return frozenset()
    return frozenset(
        one.global_rank(position) for one in groups if position < (one.size or math.inf)
    )


def own_name(name: str) -> str:
    """Return a kernel's name without its template and call arguments, which often mislead."""
    return str(_OWN_NAME.findall(name)[0]).removeprefix("void ") or name


@lru_cache(maxsize=1024)
def operation_in(name: str, terms: Terms) -> str | None:
    kind: str | None = terms.meaning(Term.COLLECTIVE_KIND, own_name(name).lower())
    return kind


def bus_factor(name: "pd.Series[str]", group_size: "pd.Series[int]") -> "pd.Series[float]":
    """Return the factor that turns algorithm bandwidth into bus bandwidth, that of one link."""
    ranks = group_size.astype("float64")
    others = (ranks - 1) / ranks
    factor = others.where(name.isin(_SHARED_OUT)).mask(name == "all_reduce", 2 * others)
    return factor.mask(name.isin(["broadcast", "reduce", *MESSAGES]), 1.0)


def _whole(value: object) -> int | None:
    """Return a count or a rank as an integer, even from text. A negative value gives None."""
    return int(text) if _WHOLE.fullmatch(text := str(value)) else None


def _recorded_group(stated: Mapping[str, Any]) -> ProcessGroup:
    size, name = (
        stated.get(f"collective_{key}", stated.get(key)) for key in ("group_size", "group")
    )
    size = _whole(size) or None
    first, stride = _whole(stated.get("first_rank")), _whole(stated.get("rank_stride"))
    members: Sequence[int] = _ranks_in(stated.get("ranks"))
    if size and stride and first is not None:
        members = range(first, first + size * stride, stride)
    return ProcessGroup(None if name in (None, "") else str(name), size, members)


def world_size(trace: Trace) -> int | None:
    return _whole(_job_of(trace).get("world_size"))


def groups_of(trace: Trace) -> list[ProcessGroup]:
    """Return the groups that the rank is in, in the order in which they were made."""
    listed = _job_of(trace).get("pg_config")
    groups = []
    for entry in listed if isinstance(listed, list) else ():
        if isinstance(entry, dict) and (size := _whole(entry.get("pg_size"))):
            members = _ranks_in(entry.get("ranks")) or range(size)  # no list means every rank
            groups.append(ProcessGroup(str(entry.get("pg_name")), size, members))
    return groups


def differ(groups: Sequence[ProcessGroup]) -> bool:
    return len({(len(one.members), *one.members[:_MOST_COMPARED]) for one in groups}) > 1


def only_group(groups: Sequence[ProcessGroup]) -> ProcessGroup:
    """Return the one group that all collectives must be in, if all groups have the same members."""
    if not groups or differ(groups):
        return _UNKNOWN
    return groups[0] if len(groups) == 1 else attrs.evolve(groups[0], name=None)


def groups_of_threads(threads: set[int], groups: Sequence[ProcessGroup]) -> dict[int, ProcessGroup]:
    """Return the group of each gloo thread. gloo records none, but starts two threads for each."""
    if len(threads) != _THREADS_OF_A_GROUP * len(groups):
        return {}
    # Thread ids rise in the order in which the groups were made.
    return {one: groups[at // _THREADS_OF_A_GROUP] for at, one in enumerate(sorted(threads))}


def first_rank_of_replica(trace: Trace) -> int:
    """Return the first rank of the trace's replica. If not stated, assume replicas of one size."""
    stated, size = _whole(_job_of(trace).get(REPLICA_KEY)), world_size(trace)
    return stated or (trace.rank - trace.rank % size if size else 0)


def _job_of(trace: Trace) -> Mapping[str, Any]:
    job = trace.metadata.get("distributedInfo")
    return job if isinstance(job, Mapping) else {}


def _ranks_in(listed: object) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", str(listed).partition("...")[0], re.ASCII)))
