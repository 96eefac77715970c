"""Reads tables with a row for each event: a plugin's tables, and a user's DataFrame."""

from collections.abc import Iterable, Sequence

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stepscope.formats.limits import LATEST_NS
from stepscope.formats.values import SparseColumn, current_category, identifier, whole_number
from stepscope.hooks.declarations import EventField
from stepscope.model.args import Args, ArgStore, TableBlock, as_json, records_of
from stepscope.model.collective_columns import COLLECTIVE_COLUMNS, as_column
from stepscope.model.columns import CLASSIFICATION, DTYPES, categorical
from stepscope.model.raw import GIVEN_COLUMNS, RawLine, RawTrace, names_in
from stepscope.model.stored import COMPUTED_COLUMNS
from stepscope.model.vocabulary import Role
from stepscope.spans.sets import Ints
from stepscope.support.errors import TraceError
from stepscope.support.pandas_versions import TEXT, concatenated

FRAME_NAME = "<DataFrame>"

_TIMES = ["start_ns", "end_ns"]
_LABELS = ["name", "category"]
_PLACE = ["process", "thread"]
_BLOCK = 20_000
_NEEDED = ["name", "category", *_TIMES]
_CHROME_KEYS = {"ph", "cat", "name", "pid", "tid", "ts", "dur", "id", "bp", "s"}
# The columns of `Trace.events` that loading computes.
_WORKED_OUT = [*COMPUTED_COLUMNS, "step", "level", "record", "line", *GIVEN_COLUMNS.values()]


def read_table(
    tables: pd.DataFrame | Sequence[pd.DataFrame], fields: Sequence[EventField]
) -> RawTrace:
    """Read rows with `name`, `category`, `start_ns`, `end_ns`, `process` and `thread`.

    Every other column is an arg. It also fills each of `fields` whose arg or column has its
    name. Kinds of event that have different args may come as a list of tables.
    """
    tables = [tables] if isinstance(tables, pd.DataFrame) else tables
    own = [*_TIMES, *_LABELS, *_PLACE]
    args = [table.drop(columns=own).reset_index(drop=True) for table in tables]
    times = concatenated(table[_TIMES] for table in tables)
    is_timed = times["start_ns"].notna() & times["end_ns"].notna()
    lines, places = _places(tables)
    blocks = (
        TableBlock.of(table.iloc[first : first + _BLOCK])
        for table in args
        for first in range(0, len(table), _BLOCK)
    )
    columns = {
        # A row that lacks a time ends before it starts, so the load counts it and leaves it out.
        "start_ns": times["start_ns"].where(is_timed, 1).astype("int64"),
        "end_ns": times["end_ns"].where(is_timed, 0).astype("int64"),
        **{label: _labels(tables, label) for label in _LABELS},
        "line": lines,
        "record": np.arange(len(times), dtype=np.int32),
        **_promoted(args, fields),
    }
    return RawTrace(
        pd.DataFrame(columns, copy=False),
        tuple(RawLine(identifier(process), identifier(thread)) for process, thread in places),
        args=ArgStore(tuple(blocks)),
    )


def _labels(tables: Sequence[pd.DataFrame], column: str) -> "pd.Series":
    """Return a column of all the tables as a categorical. No text is spelt out for each row."""
    rows, distinct = _distinct_rows(tables, [column])
    labels = distinct[column].astype(TEXT).fillna("").astype("category")
    return pd.Series(labels.array.take(rows), copy=False)


def _places(tables: Sequence[pd.DataFrame]) -> tuple[Ints, Iterable[tuple[object, ...]]]:
    """Return each row's line, and each line's process and thread."""
    rows, distinct = _distinct_rows(tables, _PLACE)
    lines = distinct.groupby(_PLACE, sort=False, dropna=False, observed=True).ngroup()
    return lines.to_numpy(np.int32)[rows], distinct.drop_duplicates().itertuples(index=False)


def _distinct_rows(tables: Sequence[pd.DataFrame], columns: list[str]) -> tuple[Ints, pd.DataFrame]:
    """Return each row's position in a far shorter table of these columns, and that table."""
    positions, parts, done = [], [], 0
    for table in tables:
        numbers = _numbered(table[columns[0]])
        for column in columns[1:]:
            numbers = pd.factorize(numbers * len(table) + _numbered(table[column]))[0]
        # Rows are numbered as they first appear, so a new one raises the highest number so far.
        firsts = np.searchsorted(np.maximum.accumulate(numbers), range(numbers.max(initial=-1) + 1))
        positions.append((numbers + done).astype(np.int32))
        parts.append(table[columns].iloc[firsts])
        done += len(firsts)
    return np.concatenate(positions), concatenated(parts)


def _numbered(values: "pd.Series") -> Ints:
    """Number equal values alike, in the order in which they first appear."""
    if values.dtype == object:  # 1 and True are equal, but differ as text
        return np.arange(len(values))
    numbers: Ints = pd.factorize(values.array.factorize()[0])[0]  # null gets a number too
    return numbers


def by_rank(frame: pd.DataFrame) -> dict[int | None, pd.DataFrame]:
    """Validate the `rank` and classification columns, and return the rows of each rank."""
    _check_columns(frame, [])
    for column in CLASSIFICATION.keys() & set(frame):
        _codes_of(frame[column], column)
    for column in COLLECTIVE_COLUMNS.keys() & set(frame):
        try:
            as_column(column, frame[column])
        except ValueError as error:
            raise TraceError(f"{FRAME_NAME}: {error}.") from None
    if "rank" not in frame or frame["rank"].isna().all():
        return {None: frame}
    code, values = pd.factorize(frame["rank"].astype(object), use_na_sentinel=False)
    ranks = [whole_number(identifier(value)) for value in values]
    if None in ranks:
        raise TraceError(
            f"{FRAME_NAME}: its column 'rank' holds {values[ranks.index(None)]!r}. A rank is a "
            "whole number from 0 up. If the column means something else, rename it."
        )
    rank_of_row = np.array(ranks, np.int64)[code]
    return {
        rank: frame[rank_of_row == rank].drop(columns="rank")
        for rank in np.unique(rank_of_row).tolist()
    }


def with_given_in_args(raw: RawTrace, frame: pd.DataFrame) -> RawTrace:
    """Add the user's classification, which `as_chrome_json` stored in the events' args."""
    columns = [column for column in CLASSIFICATION if column in frame]
    args = raw.args_of(raw.events.index) if columns else []
    return _with_given(raw, pd.DataFrame(args, columns=columns))


def is_chrome_frame(frame: pd.DataFrame) -> bool:
    return {"ts", "dur"} <= set(frame) and not set(_TIMES) <= set(frame)


def as_chrome_json(frame: pd.DataFrame) -> bytes:
    """Write the rows as Chrome JSON. Columns that are not keys of an event go into `args`."""
    _check_columns(frame, ["name", "cat", "pid", "tid"])
    events = []
    for row in records_of(frame):
        own = {key: row.pop(key) for key in _CHROME_KEYS & row.keys()}
        events.append({"ph": "X", **own, "args": _as_args(row)})
    return as_json({"traceEvents": events})


def read_frame(frame: pd.DataFrame, fields: Sequence[EventField]) -> RawTrace:
    _check_columns(frame, _NEEDED)
    is_ours = {"role", "record", "line"} <= set(frame)
    if "role" in frame:
        frame = frame[~frame["role"].isin([Role.DERIVED])]
    if frame.empty:
        raise TraceError(f"{FRAME_NAME}: it has no events.")
    frame = frame.assign(**_times(frame)).reset_index(drop=True)
    if not is_ours:
        return _with_given(read_table(_as_table(frame), fields), frame)
    table = frame.assign(process=_first(frame, ["device"], "host"), thread=frame["line"])
    raw = read_table(table.drop(columns=_WORKED_OUT, errors="ignore"), fields)
    # The columns by which TensorFlow's and JAX's events are grouped and named.
    more = frame.columns.difference([*raw.events, *_WORKED_OUT])
    raw = attrs.evolve(raw, events=raw.events.join(frame[more]))
    # `type` is computed again, since the user may have changed role, family or precision.
    return _with_given(raw, frame.drop(columns="type", errors="ignore"))


def _promoted(args: Sequence[pd.DataFrame], fields: Sequence[EventField]) -> dict[str, "pd.Series"]:
    columns = {field.column: SparseColumn(field.type) for field in fields}
    for name, kind in COLLECTIVE_COLUMNS.items():
        if any(name in table for table in args):
            columns[name] = SparseColumn(kind)
    first = 0
    for table in args:
        for name, column in columns.items():
            sources = dict.fromkeys([name, *(one.arg for one in fields if one.column == name)])
            for source in reversed([source for source in sources if source in table]):
                column.add(table[source], first)
                column.pack()
        first += len(table)
    return {name: column.finish(first) for name, column in columns.items()}


def _with_given(raw: RawTrace, given: pd.DataFrame) -> RawTrace:
    """Add the user's classification, which outranks the plugins'. `given` has a row per event."""
    columns = {
        GIVEN_COLUMNS[column]: categorical(_codes_of(given[column], column), names_in(column))
        for column in CLASSIFICATION
        if column in given and given[column].notna().any()
    }
    return attrs.evolve(raw, events=raw.events.assign(**columns))


def _codes_of(values: "pd.Series", column: str) -> Ints:
    """Return the code of each value: a member of the vocabulary, or its name in any case."""
    names = names_in(column)
    known = {
        spelling: code
        for spellings in (names, DTYPES[column].categories)
        for code, spelling in enumerate(spellings)
    }
    position, distinct = pd.factorize(values.astype(TEXT))
    found = [known.get(identifier(value.lower())) for value in distinct]
    if None in found:
        raise TraceError(
            f"{FRAME_NAME}: its column {column!r} holds {distinct[found.index(None)]!r}, which is "
            f"none of {', '.join(names)}. If the column means something else, rename it."
        )
    return np.array([*found, -1], np.int8)[position]


def _as_args(row: Args) -> Args:
    """Args may be nested under `args`, or flattened as pandas.json_normalize does it."""
    nested = row.pop("args") if isinstance(row.get("args"), dict) else {}
    return nested | {key.removeprefix("args."): value for key, value in row.items()}


def _as_table(frame: pd.DataFrame) -> pd.DataFrame:
    if packed := [name for name in frame if str(name).split(".")[0] == "args"]:
        args = pd.DataFrame(
            list(map(_as_args, records_of(frame[packed]))), frame.index, dtype=object
        )
        frame = frame.drop(columns=packed)
        frame = frame.join(args[args.columns.difference(frame.columns)])
    if "device" in frame and frame["device"].dtype.kind not in "iuf":
        # PyTorch puts the kind of device and a colon before its number.
        frame["device"] = frame["device"].astype(TEXT).str.replace(r"^\w+:", "", regex=True)
    category = frame["category"].astype(TEXT).fillna("").astype("category")
    return frame.assign(
        category=category.map(current_category),
        process=_first(frame, ["device", "process", "pid"], "host"),
        thread=_first(frame, ["thread", "tid", "stream"], 0),
    )


def _check_columns(frame: pd.DataFrame, needed: list[str]) -> None:
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise TraceError(f"{FRAME_NAME}: it has two columns named {repeated!r}.")
    if missing := [column for column in needed if column not in frame]:
        raise TraceError(
            f"{FRAME_NAME}: it has no column {', '.join(missing)}. Give {', '.join(_NEEDED)}, or "
            "the columns of Chrome's JSON: name, cat, pid, tid, ts and dur."
        )


def _times(frame: pd.DataFrame) -> dict[str, "pd.Series[int]"]:
    for edge in _TIMES:
        if frame[edge].dtype.kind not in "iuf":
            raise TraceError(
                f"{FRAME_NAME}: {edge} must hold nanoseconds as numbers, not {frame[edge].dtype}."
            )
    start, end = (frame[edge] for edge in _TIMES)
    valid = ((start <= end) & (start.abs() < LATEST_NS) & (end.abs() < LATEST_NS)).fillna(False)
    if not valid.all():
        raise TraceError(
            f"{FRAME_NAME}: row {valid.idxmin()} lacks a time, or ends before it starts."
        )
    return {edge: frame[edge].round().astype("int64") for edge in _TIMES}


def _first(frame: pd.DataFrame, columns: list[str], default: int | str) -> NDArray[np.object_]:
    """Return each row's first value among `columns`, or `default` if it has none."""
    found = np.full(len(frame), default, object)
    for column in reversed([column for column in columns if column in frame]):
        found = np.where(frame[column].notna(), frame[column].to_numpy(object), found)
    return found
