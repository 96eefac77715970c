"""The rank of each process, from MPI, the environment, NCCL's communicators or names."""

import json
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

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


class _Hints(NamedTuple):
    """The distinct values in the ranges that may tell a rank, each with its process.

    `offsets` has the places of the fields in a binary payload, by its domain and schema.
    """

    offsets: defaultdict[tuple[int, int], dict[str, int]]
    binary_payloads: list[tuple[int, Any]]
    json_payloads: list[tuple[int, Any]]
    texts: list[tuple[int, Any]]


def places_of(database: Database, owners: Sequence[int]) -> dict[int, Header]:
    """Return the rank and world size of each process in `owners`, where the export tells them.

    The first source that gives every process a distinct rank wins. MPI's ranks are trusted even if
    they cover only some processes.
    """
    in_ranges = cache(partial(_hints_in_ranges, database))
    sources: list[Callable[[], Iterator[_Statement]]] = [of_mpi := partial(_of_mpi, database)]
    if len(owners) == 1:
        sources.append(partial(_of_environment, database, owners[0]))
    sources += [lambda: _of_communicators(in_ranges()), lambda: _of_names(database, in_ranges())]
    for source in sources:
        places = _unanimous(source(), owners)
        is_distinct = len({place.rank for place in places.values()}) == len(places)
        if places and (source is of_mpi or (is_distinct and len(places) == len(owners))):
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


def _of_communicators(hints: _Hints) -> Iterator[_Statement]:
    """Return the ranks in NCCL's largest communicator, which is taken to span the whole job."""
    made = [*_in_binary_payloads(hints), *_in_json_payloads(hints)]
    largest = max((size for _, _, size in made), default=0)
    return (one for one in made if one[2] == largest > 1)


def _in_binary_payloads(hints: _Hints) -> Iterator[tuple[int, int, int]]:
    for owner, payload in hints.binary_payloads:
        with suppress(KeyError, struct.error):
            fields = hints.offsets[_PAYLOAD_START.unpack_from(payload)]
            rank, size = (
                struct.unpack_from("<i", payload, fields[one])[0] for one in (_RANK, _SIZE)
            )
            yield owner, rank, size


def _in_json_payloads(hints: _Hints) -> Iterator[tuple[int, int, int]]:
    for owner, text in hints.json_payloads:
        with suppress(KeyError, TypeError, ValueError, OverflowError, RecursionError):
            fields = json.loads(text)
            yield owner, int(fields[_RANK]), int(fields[_SIZE])


def _of_names(database: Database, hints: _Hints) -> Iterator[_Statement]:
    """Yield the ranks in names such as `Rank 3`, of a thread, a process or an NVTX range."""
    threads = database.frame("ThreadNames", {"globalTid": "id", "nameId": "name"}, {}).dropna()
    named = [
        *zip(threads["id"] // ID_SPAN, database.texts(threads["name"]), strict=True),
        *(
            (id // ID_SPAN, name)
            for id, name in database.rows("PROCESSES", ["globalPid"], ["name"])
            if id is not None
        ),
        *hints.texts,
    ]
    for owner, name in named:
        if found := _RANK_AS_NAME.fullmatch(str(name)):
            yield int(owner), int(found[1]), None


def _hints_in_ranges(database: Database) -> _Hints:
    """Find all kinds of hint in one pass, as the ranges are the largest table."""
    hints = _Hints(defaultdict(dict), [], [], [])
    columns = ["domainId", "schemaId", "offset"]
    for domain, schema, offset, name in database.rows(
        "NVTX_PAYLOAD_SCHEMA_ENTRIES", columns, ["name"]
    ):
        hints.offsets[domain, schema][name] = _PAYLOAD_START.size + (offset or 0)
    tells_size = any(_SIZE in fields for fields in hints.offsets.values())
    searches = {
        "binaryData": ("typeof(binaryData) = 'blob'" if tells_size else "0", hints.binary_payloads),
        "jsonText": (f"instr(jsonText, '{_SIZE}')", hints.json_payloads),
        "text": ("length(text) < 24 AND text LIKE '%rank%'", hints.texts),
    }
    known = database.columns.get(RANGES, set())
    searches = {column: search for column, search in searches.items() if column in known}
    if not searches or "globalTid" not in known:
        return hints
    tests = {column: f"{column} NOTNULL AND {test}" for column, (test, _) in searches.items()}
    picked = ", ".join(f"CASE WHEN {test} THEN {column} END" for column, test in tests.items())
    for owner, *values in database.query(
        f"SELECT DISTINCT globalTid / {ID_SPAN}, {picked} FROM {RANGES} "
        f"WHERE {' OR '.join(tests.values())}"
    ):
        for value, (_, found) in zip(values, searches.values(), strict=True):
            if value is not None:
                found.append((owner, value))
    return hints
