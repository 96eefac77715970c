"""Gives each event its role, type, family, precision and plane.

Plugins' rules run once for each distinct category and name.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stepscope.hooks.blame import at_fault, blaming
from stepscope.hooks.manager import Hooks
from stepscope.model.collective_columns import (
    COLLECTIVE_COLUMNS,
    as_column,
    with_collective_family,
    with_facts,
)
from stepscope.model.columns import (
    DTYPES,
    categorical,
    coded,
    codes,
    codes_for,
    first_present,
    has_role,
    mapped_pairs,
    narrow_ints,
    nullable,
    with_codes,
)
from stepscope.model.links import PROCESS
from stepscope.model.names import innermost, names_its_op, op_types, without_program_id
from stepscope.model.planes import Line, Plane
from stepscope.model.raw import GIVEN_COLUMNS, RawTrace, names_in, with_given_first
from stepscope.model.vocabulary import (
    CALL_ROLES,
    DEVICE_ROLES,
    WORK_ROLES,
    Role,
)
from stepscope.spans.sets import NO_LINK, Ints, in_parts, taken
from stepscope.support.pandas_versions import array_of, table_of, with_arrays

SymbolResolver = Callable[[str, str], str | None]


def classify(
    events: pd.DataFrame, hooks: Hooks, plugins: Sequence[str], kept: Collection[str] = ()
) -> pd.DataFrame:
    """Add the classification columns from `plugins`. For each, the first answer counts.

    The answers of the plugins in `kept` are also noted as given, so that an export has them.
    """
    kind_of_event, pairs = pd.factorize(_pairs(events))
    kinds = _kinds(events, pairs)
    answers = hooks.classify_events(kinds, plugins)
    columns: dict[str, Any] = {}
    for column, dtype in DTYPES.items():
        chosen = np.full(len(kinds), -1, np.int8)
        to_keep = chosen.copy()
        for plugin, answer in answers:
            with blaming(plugin, "its classification"):
                new = np.where(chosen < 0, _codes_of(answer, column, kinds, plugin), -1)
            chosen = np.maximum(chosen, new)
            to_keep = np.maximum(to_keep, new) if plugin in kept else to_keep
        if (to_keep >= 0).any():
            given, name = (
                categorical(to_keep[kind_of_event], names_in(column)),
                GIVEN_COLUMNS[column],
            )
            joined = first_present(events[name], given) if name in events else given
            columns[name] = joined.array
        columns[column] = coded(taken(chosen, kind_of_event), dtype.categories)
    events = with_arrays(events, **columns)
    for plugin, answer in answers:
        if not (named := [one for one in answer.columns.tolist() if one in COLLECTIVE_COLUMNS]):
            continue
        with blaming(plugin, "its classification"):
            facts = {
                str(column): pd.Series(as_column(str(column), values).array.take(kind_of_event))
                for column, values in answer[named].reindex(kinds.index).items()
                if values.notna().any()
            }
        events = with_facts(events, facts)
    return with_given_first(with_collective_family(events))


def distinct_kinds(events: pd.DataFrame) -> pd.DataFrame:
    return _kinds(events, pd.unique(_pairs(events)))


def with_families_of_ops(
    events: pd.DataFrame, hooks: Hooks, plugins: Sequence[str]
) -> pd.DataFrame:
    """Give each kernel that has no family, but names its op, the family of that op."""
    family = codes(events, "family").copy()
    rows = np.flatnonzero(has_role(events, Role.KERNEL) & names_its_op(events) & (family < 0))
    if not len(rows):
        return events
    ops = pd.DataFrame({"name": op_types(events).array.take(rows), "category": "cpu_op"})
    family[rows] = codes(classify(ops.astype("category"), hooks, plugins), "family")
    return with_codes(events, "family", family)


def resolve_symbols(events: pd.DataFrame, resolver: SymbolResolver) -> pd.DataFrame:
    """Set `framework_op` from the resolver, asked once per module and op. None keeps the name."""
    if "xla_op" not in events:
        return events
    resolved = mapped_pairs(
        events["xla_module"],
        events["xla_op"],
        lambda module, op: [resolver(without_program_id(module), innermost(op))],
        ["name"],
    )
    return events.assign(framework_op=first_present(resolved["name"], events["framework_op"]))


def _pairs(events: pd.DataFrame) -> Ints:
    """Return a number for each event that stands for its category and name."""
    name, category = array_of(events, "name"), array_of(events, "category")
    names = len(name.categories)
    are_few = names * len(category.categories) < 2**31
    pair: Ints = category.codes.astype(np.int32 if are_few else np.int64)
    pair *= names
    pair += name.codes
    return pair


def _kinds(events: pd.DataFrame, pairs: Ints) -> pd.DataFrame:
    names, categories = (array_of(events, one).categories.values for one in ("name", "category"))
    category, name = np.divmod(pairs, max(len(names), 1))
    return table_of({"category": categories.take(category), "name": names.take(name)})


def _codes_of(answer: object, column: str, kinds: pd.DataFrame, plugin: str) -> Ints:
    if not isinstance(answer, pd.DataFrame):
        raise at_fault(plugin, "answered classify_events with no DataFrame.")
    found = np.full(len(kinds), -1, np.int8)
    if column not in answer:
        return found
    if not answer.index.equals(kinds.index):
        answer = answer[[column]].reindex(kinds.index)
    values = array_of(answer, column)
    given = np.flatnonzero(pd.notna(values))
    found[given] = codes_for(column, values[given])
    if len(unknown := given[found[given] < 0]):
        raise at_fault(plugin, f"gave the unknown {column} {values.tolist()[unknown[0]]!r}.")
    return found


def place(events: pd.DataFrame, raw: RawTrace) -> tuple[pd.DataFrame, tuple[Plane, ...]]:
    """Add the `device` column, and return the planes. A process is a device only if it has work."""
    lines, raw_line = raw.lines, narrow_ints(events, "line")
    working = _used(raw_line[has_role(events, *WORK_ROLES)], len(lines))
    device_of = _number_devices({lines[line].process for line in working})
    line_device = np.array([device_of.get(line.process, NO_LINK) for line in lines], np.int32)
    device = taken(line_device, raw_line)
    np.copyto(device, NO_LINK, where=~has_role(events, *DEVICE_ROLES, Role.DERIVED))
    on_host = device == NO_LINK

    key_of_event = np.multiply(raw_line, 2, dtype=np.int32)
    key_of_event += ~on_host
    keys = _used(key_of_event, 2 * len(lines))
    id_of_key = np.zeros(2 * len(lines), np.int32)
    id_of_key[keys] = np.arange(len(keys))
    found: defaultdict[int | str | None, list[Line]] = defaultdict(list)
    for number, key in enumerate(keys):
        line, on_device = lines[key // 2], key % 2
        name = line.name or f"{'stream' if on_device else 'thread'} {line.thread}"
        found[line.process if on_device else None].append(Line(number, name, thread=line.thread))
    planes = []
    for process in (None, *sorted(device_of, key=device_of.__getitem__)):
        own = None if process is None else device_of[process]
        planes.append(Plane(own, tuple(found[process]), raw.plane_names.get(process, "")))
    placed = with_arrays(
        events, line=taken(id_of_key, key_of_event), device=pd.arrays.IntegerArray(device, on_host)
    )
    return _with_processes(placed, raw, raw_line), tuple(planes)


def _used(numbers: Ints, count: int) -> list[int]:
    """Return the distinct numbers, which are below `count`, in order."""
    is_used = np.zeros(count, bool)
    for part in in_parts(len(numbers)):
        is_used[numbers[part].astype(np.intp)] = True
    return np.flatnonzero(is_used).tolist()


def _with_processes(events: pd.DataFrame, raw: RawTrace, raw_line: Ints) -> pd.DataFrame:
    """Add each call's process if there are several, as each has its own correlation ids."""
    is_call = has_role(events, *CALL_ROLES)
    if len({raw.lines[line].process for line in _used(raw_line[is_call], len(raw.lines))}) < 2:
        return events
    numbers, _ = pd.factorize(pd.Index([line.process for line in raw.lines], dtype=object))
    return events.assign(**{PROCESS: nullable(numbers[raw_line], ~is_call)})


def _number_devices(processes: set[int | str]) -> dict[int | str, int]:
    """Keep the numbers that the file gives, and number any other device after them."""
    numbers: dict[int | str, int] = {
        process: process
        for process in processes
        if isinstance(process, int) and 0 <= process <= 2**31 - len(processes)
    }
    for process in sorted(processes - numbers.keys(), key=str):
        numbers[process] = max(numbers.values(), default=-1) + 1
    return numbers
