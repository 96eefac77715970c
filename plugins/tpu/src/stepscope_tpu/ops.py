"""What each TPU op is: its kind, the module run that it is in, and the call that enqueued that."""

import re
from collections.abc import Sequence

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stepscope import TEXT, RawTrace
from stepscope_tpu import rules

_Ints = NDArray[np.intp]

_ENQUEUE = r"DoEnqueue(Continuation)?Program"
_CONTROL_FLOW = re.compile(r"(while|conditional|call)(\.\d+)*$")
# Memory space 5 is the host's. A copy's result comes first, and its source is its operand.
_COPY = re.compile(r"%\S+ = \(?(\S+).* copy-(?:start|done)\(")
_HOST_MEMORY = "S(5)"


def with_ops_described(raw: RawTrace) -> RawTrace:
    events = raw.events
    plane_of_line = pd.factorize(pd.Series([one.process for one in raw.lines]))[0]
    plane = plane_of_line[events["line"].to_numpy(np.int64)]
    ops = _of_lines(events, rules.OP_LINES, "xla_category", "long_name")
    modules = _of_lines(events, rules.MODULE_LINES, "line", "consumer", "xla_run")
    module_of_op = _module_rows(ops, modules, plane)
    launches = _launch_rows(raw, modules[modules.index.isin(module_of_op)])
    calls, launch_of_op = pd.Index(launches.unique()), module_of_op.map(launches).dropna()
    module_names = events["name"].take(module_of_op.to_numpy()).set_axis(module_of_op.index)
    nothing = pd.Series(pd.NA, events.index, "Int64")
    events = events.assign(
        category=_overwritten(events["category"], _categories(ops, calls)),
        xla_op=_overwritten(events["xla_op"], ops["name"]),
        xla_module=_overwritten(events["xla_module"], module_names),
        # The id of a run is the row of its module's event.
        xla_run=_filled(nothing, module_of_op, modules.index.to_series()),
        correlation=_filled(nothing, launch_of_op, calls.to_series()),
    )
    return attrs.evolve(raw, events=_with_roots(events, plane))


def _of_lines(events: pd.DataFrame, lines: Sequence[str], *columns: str) -> pd.DataFrame:
    rows = np.flatnonzero(events["category"].isin(lines))
    return events[["name", "start_ns", "end_ns", *columns]].take(rows)


def _overwritten(column: "pd.Series", values: "pd.Series") -> "pd.Series":
    """Return a categorical column with these categorical values in their rows."""
    values = values.dropna()
    own, codes = values.cat.categories, values.cat.codes.to_numpy()
    known = column.cat.categories.union(own[np.bincount(codes, minlength=len(own)) > 0])
    changed = np.append(known.get_indexer(column.cat.categories), -1)[column.cat.codes.to_numpy()]
    changed[values.index] = known.get_indexer(own)[codes]
    return pd.Series(pd.Categorical.from_codes(changed, known), column.index)


def _filled(column: "pd.Series[int]", *values: "pd.Series[int]") -> "pd.Series[int]":
    """Return `fillna` with each of the values in turn, but without aligning them to all rows."""
    filled = column.array.copy()
    for some in values:
        rows = some.index.to_numpy(np.int64)
        is_missing = filled[rows].isna()
        filled[rows[is_missing]] = some.astype("Int64").array[is_missing]
    return pd.Series(filled, column.index, copy=False)


def _categories(ops: pd.DataFrame, calls: pd.Index) -> "pd.Series":
    """Return the category of each op, and of each call that launched some."""
    columns = ["name", "xla_category", "long_name"]
    kinds = ops[columns].drop_duplicates().astype(object).fillna("")
    names = [*(rules.OP + _kind(*row) for row in kinds.to_numpy()), rules.LAUNCH]
    kind = ops.groupby(columns, sort=False, dropna=False, observed=True).ngroup()
    chosen = np.r_[kind, np.full(len(calls), len(kinds))]
    return pd.Series(pd.Categorical(pd.array(names, TEXT)).take(chosen), np.r_[ops.index, calls])


def _kind(name: str, hlo_category: str, instruction: str) -> str:
    if _CONTROL_FLOW.match(hlo_category or name):
        return rules.CONTROL_FLOW
    if (copy := _COPY.match(instruction)) and _HOST_MEMORY in instruction:
        return rules.TO_HOST if _HOST_MEMORY in copy[1] else rules.TO_DEVICE
    return hlo_category or name.rstrip(".0123456789")


def _module_rows(ops: pd.DataFrame, modules: pd.DataFrame, plane: _Ints) -> "pd.Series[int]":
    """Map each op to the row of the module run in which it starts. Other ops are left out."""

    def timed(table: pd.DataFrame) -> pd.DataFrame:
        rows = table[["start_ns", "end_ns"]].assign(plane=plane[table.index], row=table.index)
        return rows.astype("int64").sort_values("start_ns", kind="stable")

    pairs = pd.merge_asof(
        timed(ops),
        timed(modules).astype({"row": "Int64", "end_ns": "Int64"}),
        on="start_ns",
        by="plane",
        suffixes=("", "_of_module"),
    )
    inside = (pairs["start_ns"] <= pairs["end_ns_of_module"]).fillna(False)
    return pairs[inside].set_index("row")["row_of_module"].astype(np.int64)


def _launch_rows(raw: RawTrace, modules: pd.DataFrame) -> "pd.Series[int]":
    """Map module runs to their calls: by context id, or else by device and run id.

    JSON that was converted from XPlane has no context ids.
    """
    events = raw.events
    producers = events["producer"].dropna().drop_duplicates(keep="last")
    by_context = modules["consumer"].map(pd.Series(producers.index, producers.array, "Int64"))
    found, others = by_context.astype("Int64"), modules[by_context.isna()]
    if len(others):
        found = found.fillna(_launch_rows_by_run(raw, others))
    return found.dropna().astype(np.int64)


def _launch_rows_by_run(raw: RawTrace, modules: pd.DataFrame) -> "pd.Series[int]":
    events = raw.events
    names = events["name"].cat.categories
    runs = events["xla_run"][events["name"].isin(names[names.str.match(_ENQUEUE)])].dropna()
    devices = [str(args.get("device_ordinal")) for args in raw.args_of(runs.index)]
    call_of = dict(zip(zip(devices, runs, strict=True), runs.index, strict=True))
    own = zip(modules["line"], modules["xla_run"], strict=True)
    by_run = [call_of.get((str(raw.lines[line].process), run)) for line, run in own]
    return pd.Series(by_run, modules.index, "Int64")


def _with_roots(events: pd.DataFrame, plane: _Ints) -> pd.DataFrame:
    """Mark the events that step detection starts from: recorded steps, or else module runs.

    The n-th event of one name is the same step on every core.
    """
    marks = _of_lines(events, rules.STEP_LINES)
    if marks.empty:
        marks = _of_lines(events, rules.MODULE_LINES)
    marks = marks.sort_values("start_ns", kind="stable")
    name = marks["name"].astype(TEXT)
    repeat = marks.groupby([plane[marks.index], name]).cumcount()
    # Negative, so as to differ from the ids of a file that is already grouped.
    key = (-1 - marks.groupby([name, repeat]).ngroup()).astype("Int64")
    number = name.str.extract(r"^(\d{1,18})$", expand=False).astype("Int64")
    return events.assign(
        root=_filled(events["root"], pd.Series(1, marks.index, "Int64")),
        step_key=_filled(events["step_key"], key),
        step_number=_filled(events["step_number"], number),
    )
