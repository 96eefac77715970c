"""Process groups, as a collective's args or the trace's metadata tell them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from stepscope.model.trace import Trace

_THREADS_OF_A_GROUP = 2
# A group's size is only a number in the file, and may be any.
_MOST_COMPARED = 2**16


@attrs.frozen
class Group:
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


UNKNOWN = Group()


def whole(value: object) -> int | None:
    """Return a count or a rank, which a file may have as text. A negative one is not known."""
    return int(str(value)) if re.fullmatch(r"\d{1,18}", str(value), re.ASCII) else None


def recorded_group(args: Mapping[str, Any]) -> Group:
    size, name = whole(args.get("Group size")) or None, args.get("Process Group Name")
    first, stride = whole(args.get("Global rank start")), whole(args.get("Global rank stride"))
    members: Sequence[int] = _ranks_in(args.get("Process Group Ranks"))
    if size and stride and first is not None:
        members = range(first, first + size * stride, stride)
    return Group(None if name in (None, "") else str(name), size, members)


def world_size(trace: Trace) -> int | None:
    return whole(_job_of(trace).get("world_size"))


def groups_of(trace: Trace) -> list[Group]:
    """Return the groups that the rank is in, in the order in which they were made."""
    listed = _job_of(trace).get("pg_config")
    groups = []
    for entry in listed if isinstance(listed, list) else ():
        if isinstance(entry, dict) and (size := whole(entry.get("pg_size"))):
            members = _ranks_in(entry.get("ranks")) or range(size)  # all of them are left unlisted
            groups.append(Group(str(entry.get("pg_name")), size, members))
    return groups


def differ(groups: Sequence[Group]) -> bool:
    return len({(len(one.members), *one.members[:_MOST_COMPARED]) for one in groups}) > 1


def only_group(groups: Sequence[Group]) -> Group:
    """Return the group that every collective is in, if all have the same members."""
    if not groups or differ(groups):
        return UNKNOWN
    return groups[0] if len(groups) == 1 else attrs.evolve(groups[0], name=None)


def groups_of_threads(threads: set[int], groups: Sequence[Group]) -> dict[int, Group]:
    """gloo records no group, but starts two threads for each, whose ids rise in that order."""
    if len(threads) != _THREADS_OF_A_GROUP * len(groups):
        return {}
    return {one: groups[at // _THREADS_OF_A_GROUP] for at, one in enumerate(sorted(threads))}


def _job_of(trace: Trace) -> Mapping[str, Any]:
    job = trace.metadata.get("distributedInfo")
    return job if isinstance(job, Mapping) else {}


def _ranks_in(listed: object) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", str(listed).partition("...")[0], re.ASCII)))
