"""The `memory` table: allocations over time, the peak, and the blocks that made up the peak."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import sources_of
from stepscope.analysis.integer_args import integer_args
from stepscope.analysis.tabulation import finished, largest_first
from stepscope.formats.values import integers_in, whole_number
from stepscope.hooks.analysis import Analysis, Option, Scope
from stepscope.model.columns import has_role, ints, ints_at, picked, spans_of, texts_of
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.terms import Term, Terms
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import OPERATOR_ROLES, Role
from stepscope.spans.nesting import climb, enclosing_among
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.pandas_versions import TEXT, concatenated, with_dtypes

_POOL = ["device", "allocator"]
_NUMBERS = ["bytes", "allocated_bytes", "reserved_bytes", "address", "order"]
_PLACE = ["device_type", "device", "allocator", "index"]
_EARLIER = "(before the recording)"
_UNTRACKED = "(no addresses recorded)"
NO_HOLDER = (_EARLIER, _UNTRACKED)


def memory(trace: Trace, scope: Scope, by: str) -> pd.DataFrame:
    """Return each allocator's memory use, with rows as `by` chooses.

    `time` has the totals after each event, `peak` the peak in the selected steps, `alive` the
    blocks that were alive at that peak, and `operator` the allocations of each operator.
    """
    return memory_tables(trace, scope, [by])[by]


def memory_tables(trace: Trace, scope: Scope, forms: Collection[str]) -> dict[str, pd.DataFrame]:
    """Return several forms of the table, by their `by`. The events are read only once."""
    found, tables = _allocations_of(trace), {}
    selected = scope.holds(found)
    if "time" in forms:
        columns = ["step", "start_ns", "bytes", "allocated_bytes", "reserved_bytes", "relative"]
        tables["time"] = finished(found[selected], [*_POOL, *columns])
    if tables.keys() == {*forms}:
        return tables
    found["operator"] = _operators(trace, found)
    peaks = _peaks(_with_resting_pools(found, selected, trace.steps[scope.holds(trace.steps)]))
    if "peak" in forms:
        source = sources_of(trace, np.where(peaks["operator"].isna(), NO_LINK, peaks["row"]))
        totals = ["peak_bytes", "reserved_bytes", "peak_reserved_bytes"]
        ends = ["first_bytes", "last_bytes"]
        columns = [*totals, *ends, "step", "start_ns", "operator", "source", "relative"]
        tables["peak"] = finished(peaks.assign(source=source.array), [*_POOL, *columns])
    if tables.keys() == {*forms}:
        return tables
    alive = _alive_at(found, peaks)
    if "alive" in forms:
        tables["alive"] = finished(_blocks(trace, found[alive], peaks))
    if "operator" in forms:
        tables["operator"] = finished(_by_operator(found.assign(alive=alive), selected))
    return tables


def _allocations_of(trace: Trace) -> pd.DataFrame:
    """Return the allocations and frees by pool and time, each with its `row` in the trace.

    A pool is one allocator on one device. `bytes` is negative for a free. Totals that were not
    recorded are counted from the start of the recording, and `relative` is set.
    """
    events, terms = trace.events, trace.terms
    rows = np.flatnonzero(has_role(events, Role.MEMORY) & ~terms.rows(events, Term.OUT_OF_MEMORY))
    place, places, recorded = _recorded(trace, ints_at(events, "record", rows))
    pools = _pools(places, terms)
    pool, order = ints(pools, "pool")[place], recorded.pop("order")
    start_ns = ints_at(events, "start_ns", rows)
    kept = np.lexsort((order.to_numpy(np.int64, na_value=0), order.isna(), start_ns, pool))
    kept = kept[pool[kept] != NO_LINK]
    parts = [
        picked(events, ["name", "line", "step", "start_ns"], rows[kept]).reset_index(names="row"),
        *(one.reset_index(drop=True) for one in (pools.take(place[kept]), recorded.take(kept))),
    ]
    table = pd.concat(parts, axis=1)

    frees = terms.rows(table, Term.DEALLOCATION)
    change = table.groupby("pool")["allocated_bytes"].diff()
    table["bytes"] = table["bytes"].mask(frees, -table["bytes"]).fillna(change).fillna(0)
    counted = table.groupby("pool")["bytes"].cumsum()
    return table.assign(
        relative=table["allocated_bytes"].isna(),
        allocated_bytes=table["allocated_bytes"].fillna(counted),
        # The host's allocator reserves nothing, and writes zero.
        reserved_bytes=table["reserved_bytes"].where(table["device"].notna()),
    )


def _recorded(trace: Trace, records: Ints) -> tuple[Ints, pd.DataFrame, pd.DataFrame]:
    """Return each record's row in a table of distinct places, that table, and its other args."""
    fields, no_text = [*_NUMBERS, *_PLACE, "op"], pd.Series(index=range(len(records)), dtype=TEXT)
    numbers = integer_args(trace.terms[Term.MEMORY_ARGS], trace.arg_store, records, fields)
    if numbers is not None and numbers["op"].isna().all():
        places = numbers[_PLACE]
        place = places.groupby(_PLACE, dropna=False, sort=False).ngroup()
        places = places[~place.duplicated()].astype(object)
        recorded = numbers[_NUMBERS].assign(op=no_text)
        return place.to_numpy(np.int64), places.where(places.notna(), None), recorded
    row, values = trace.terms.distinct(Term.MEMORY_ARGS, trace.arg_store, records, fields)
    place = values[_PLACE].astype(TEXT).groupby(_PLACE, dropna=False, sort=False).ngroup()
    recorded = pd.DataFrame({column: integers_in(values, [column]) for column in _NUMBERS})
    recorded = recorded.assign(op=values["op"].astype(TEXT)).take(row)
    return place.to_numpy(np.int64)[row], values.loc[~place.duplicated(), _PLACE], recorded


def _pools(places: pd.DataFrame, terms: Terms) -> pd.DataFrame:
    """Return each place's device and allocator, and their number as `pool`, or NO_LINK."""
    pools = [_pool(terms, *one) for one in places.to_numpy()]
    dtypes = {"device": "Int64", "allocator": TEXT}
    table = pd.DataFrame(pools, columns=_POOL, dtype=object).astype(dtypes)
    number = table.groupby(_POOL, dropna=False).ngroup()
    return table.assign(pool=number.where(table["allocator"].notna(), NO_LINK))


def _device(value: object) -> int | None:
    number = whole_number(value)
    return number if number is not None and number < 2**31 else None


def _pool(
    terms: Terms, kind: object, number: object, name: object, index: object
) -> tuple[int | None, str | None]:
    if kind is not None:
        device = None if str(kind) == "0" else _device(number)
        return device, "host" if device is None else "device"
    if name is not None:
        found = terms.search(Term.DEVICE_ALLOCATOR, str(name))
        return int(found[1]) if found else None, str(name)
    return _device(index), None if index is None else "device"


def _operators(trace: Trace, found: pd.DataFrame) -> "pd.Series[str]":
    """Return each event's innermost operator, preferring one that does more than allocate."""
    events = trace.events
    is_operator = has_role(events, *OPERATOR_ROLES)
    rows, at = np.flatnonzero(is_operator), Spans(ints(found, "start_ns"), ints(found, "start_ns"))
    inner = enclosing_among(rows, spans_of(events), ints(events, "line"), at, ints(found, "line"))
    does_more = is_operator & ~trace.terms.rows(events, Term.ONLY_ALLOCATES)
    outer = climb(ints(events, "parent"), does_more, inner)
    names = pd.Series(texts_of(events, "name", np.where(outer == NO_LINK, inner, outer)))
    return names.astype(TEXT).fillna(found["op"])


def _with_resting_pools(found: pd.DataFrame, selected: Mask, steps: pd.DataFrame) -> pd.DataFrame:
    """Return the selected events, plus the last earlier event of each pool with none selected."""
    earlier = found[
        (found["start_ns"] < steps["start_ns"].min()) & ~found["pool"].isin(found["pool"][selected])
    ]
    resting = earlier.drop_duplicates("pool", keep="last").assign(bytes=0, operator=None)
    return pd.concat([found[selected], resting.astype(found.dtypes)])


def _peaks(found: pd.DataFrame) -> pd.DataFrame:
    """Return the event at which each pool first peaks. `last` is the last event that counts."""
    pools = found.groupby("pool")
    peaks = found.loc[pools["allocated_bytes"].idxmax()].reset_index(names="last").set_index("pool")
    first = found.drop_duplicates("pool").reset_index(names="last").set_index("pool")
    first_bytes = first["allocated_bytes"] - first["bytes"]
    # The level that the recording began with may be the peak.
    first = first.assign(last=first["last"] - 1, allocated_bytes=first_bytes, operator=None)
    at_once = (first_bytes > peaks["allocated_bytes"]).to_numpy(bool)
    peaks = pd.concat([peaks[~at_once], first[at_once].astype(peaks.dtypes)]).sort_index()
    return peaks.assign(
        peak_bytes=peaks["allocated_bytes"],
        peak_reserved_bytes=pools["reserved_bytes"].max(),
        first_bytes=first_bytes,
        last_bytes=pools["allocated_bytes"].last(),
    )


def _alive_at(found: pd.DataFrame, peaks: pd.DataFrame) -> Mask:
    """Return which allocations are alive at the peak: the last event so far at their address."""
    last = found["pool"].map(peaks["last"]).fillna(NO_LINK)
    so_far = found[(found.index <= last) & found["address"].notna()]
    latest = so_far.drop_duplicates(["pool", "address"], keep="last")
    return found.index.isin(latest.index[latest["bytes"] > 0])


def _blocks(trace: Trace, alive: pd.DataFrame, peaks: pd.DataFrame) -> pd.DataFrame:
    """Return the blocks alive at the peak, and a row for the rest, so that they add up to it."""
    known = alive.groupby("pool")["bytes"].sum().reindex(peaks.index, fill_value=0)
    rest = peaks[[*_POOL, "relative"]].assign(
        operator=np.where(peaks["address"].isna(), _UNTRACKED, _EARLIER),
        bytes=peaks["peak_bytes"] - known,
    )
    blocks = alive.assign(source=sources_of(trace, ints(alive, "row")).array)
    blocks = blocks[[*_POOL, "operator", "bytes", "step", "start_ns", "source", "relative"]]
    table = concatenated([with_dtypes(blocks, {"start_ns": "Int64"}), rest[rest["bytes"] > 0]])
    return largest_first("bytes")(with_dtypes(table, {"operator": TEXT}))


def _by_operator(found: pd.DataFrame, selected: Mask) -> pd.DataFrame:
    size = found["bytes"] * selected
    parts = found[[*_POOL, "operator"]].assign(
        allocations=(size > 0).astype("int64"),
        allocated_bytes=size.clip(lower=0),
        freed_bytes=-size.clip(upper=0),
        at_peak_bytes=(found["bytes"] * found["alive"]).where(found["address"].notna()),
    )
    groups = parts[selected | found["alive"]].groupby([*_POOL, "operator"], dropna=False)
    table = groups.sum(min_count=1).assign(largest_bytes=groups["allocated_bytes"].max())
    return largest_first("allocated_bytes")(table.reset_index())


def memory_caveats(table: pd.DataFrame) -> Iterator[Diagnostic]:
    yield Diagnostic(
        "relative_memory",
        "relative" in table and table["relative"].any(),
        "The profiler recorded no totals, so they count from the start of the recording. "
        "Newer versions of PyTorch record them.",
    )


MEMORY = Analysis(
    "memory",
    "Allocated and reserved memory over time, the peak, and what held it.",
    memory,
    options=(
        Option(
            "by",
            "A row for each event, for each peak, for each block alive at the peak, or for each "
            "operator.",
            "time",
            choices=("time", "peak", "alive", "operator"),
        ),
    ),
    needs=("no_memory_events", "out_of_memory"),
    caveats=memory_caveats,
    reads="events",
)
