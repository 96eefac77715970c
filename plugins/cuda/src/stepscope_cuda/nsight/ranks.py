"""The rank of each process, from MPI, the environment, NCCL's communicators or names."""

import json
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from stepscope import Header
from stepscope_cuda.nsight.database import ID_SPAN, Database
from stepscope_cuda.nsight.host_events import RANGES

# A process, its rank, and the size of the job if that is told.
_Statement = tuple[int, int, int | None]

# A launcher inside another sets its own variables, so the innermost comes first.
_VARIABLES = {
    "RANK": "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
    "SLURM_PROCID": "SLURM_NTASKS",
}
_VARIABLE = re.compile(
    rf'(?:^|[;\n])({"|".join([*_VARIABLES, *_VARIABLES.values()])})="?(\d{{1,9}})"?(?=[;\n]|$)'
)
_RANK, _SIZE = "Rank", "No. of ranks"
# A binary payload starts with four 64-bit numbers: its domain, its schema and two sizes.
_PAYLOAD_START = struct.Struct("<QQ16x")
_RANK_AS_NAME = re.compile(r"(?i)\[?(?:mpi |global[ _])?rank[ _:=#-]*(\d{1,9})\]?")


def places_of(database: Database, owners: Sequence[int]) -> dict[int, Header]:
    """Return the rank and world size of each process in `owners`, where the export tells them.

    The first source that gives every process a distinct rank wins. MPI's ranks are trusted even if
    they cover only some processes.
    """
    sources: list[Callable[[Database], Iterator[_Statement]]] = [_of_mpi]
    if len(owners) == 1:
        sources.append(lambda database: _of_environment(database, owners[0]))
    for source in (*sources, _of_communicators, _of_names):
        places = _unanimous(source(database), owners)
        is_distinct = len({place.rank for place in places.values()}) == len(places)
        if places and (source is _of_mpi or (is_distinct and len(places) == len(owners))):
            return {owner: places.get(owner, Header()) for owner in owners}
    return dict.fromkeys(owners, Header())


def _unanimous(statements: Iterator[_Statement], owners: Sequence[int]) -> dict[int, Header]:
    """Return the rank of each process whose valid statements all agree."""
    stated: defaultdict[int, set[Header]] = defaultdict(set)
    for owner, rank, size in statements:
        if owner in owners and 0 <= rank < (size or 2**31) <= 2**31:
            stated[owner].add(Header(rank, size))
    return {owner: places.pop() for owner, places in stated.items() if len(places) == 1}


def _of_mpi(database: Database) -> Iterator[_Statement]:
    for thread, rank in database.rows("MPI_RANKS", ["globalTid", "rank"]):
        if thread is not None and rank is not None:
            yield thread // ID_SPAN, rank, None


def _of_environment(database: Database, owner: int) -> Iterator[_Statement]:
    """Yield the rank in the launched command's environment. The rest may be secret: skip it."""
    values = {
        variable: int(number)
        for table in ("TARGET_INFO_SYSTEM_ENV", "META_DATA_CAPTURE")
        for name, text in database.rows(table, [], ["name", "value"])
        if name == "DeviceEnvironment" or str(name).endswith(":ENVIRONMENT_VARIABLE")
        for variable, number in _VARIABLE.findall(text or "")
    }
    for rank, size in _VARIABLES.items():
        # Every process of a batch script that has one task inherits its rank of 0.
        if rank in values and values.get(size) != 1:
            yield owner, values[rank], values.get(size)
            return


def _of_communicators(database: Database) -> Iterator[_Statement]:
    """Return the ranks in NCCL's largest communicator, which is taken to span the whole job."""
    made = [*_in_binary_payloads(database), *_in_json_payloads(database)]
    largest = max((size for _, _, size in made), default=0)
    return (one for one in made if one[2] == largest > 1)


def _in_binary_payloads(database: Database) -> Iterator[tuple[int, int, int]]:
    offsets: defaultdict[tuple[int, int], dict[str, int]] = defaultdict(dict)
    columns = ["domainId", "schemaId", "offset"]
    for domain, schema, offset, name in database.rows(
        "NVTX_PAYLOAD_SCHEMA_ENTRIES", columns, ["name"]
    ):
        offsets[domain, schema][name] = _PAYLOAD_START.size + (offset or 0)
    if not any(_SIZE in fields for fields in offsets.values()):
        return
    for owner, payload in _values_in(database, "binaryData", "typeof(binaryData) = 'blob'"):
        with suppress(KeyError, struct.error):
            fields = offsets[_PAYLOAD_START.unpack_from(payload)]
            rank, size = (
                struct.unpack_from("<i", payload, fields[one])[0] for one in (_RANK, _SIZE)
            )
            yield owner, rank, size


def _in_json_payloads(database: Database) -> Iterator[tuple[int, int, int]]:
    for owner, text in _values_in(database, "jsonText", f"instr(jsonText, '{_SIZE}')"):
        with suppress(KeyError, TypeError, ValueError, OverflowError, RecursionError):
            fields = json.loads(text)
            yield owner, int(fields[_RANK]), int(fields[_SIZE])


def _of_names(database: Database) -> Iterator[_Statement]:
    """Yield the ranks in names such as `Rank 3`, of a thread, a process or an NVTX range."""
    threads = database.frame("ThreadNames", {"globalTid": "id", "nameId": "name"}, {}).dropna()
    named = [
        *zip(threads["id"] // ID_SPAN, database.texts(threads["name"]), strict=True),
        *(
            (id // ID_SPAN, name)
            for id, name in database.rows("PROCESSES", ["globalPid"], ["name"])
            if id is not None
        ),
        *_values_in(database, "text", "length(text) < 24 AND text LIKE '%rank%'"),
    ]
    for owner, name in named:
        if found := _RANK_AS_NAME.fullmatch(str(name)):
            yield int(owner), int(found[1]), None


def _values_in(database: Database, column: str, condition: str) -> Iterator[tuple[int, Any]]:
    """Yield the distinct values in a column of the ranges, each with its process."""
    if {column, "globalTid"} <= database.columns.get(RANGES, set()):
        yield from database.query(
            f"SELECT DISTINCT globalTid / {ID_SPAN}, {column} FROM {RANGES} WHERE {condition}"
        )
