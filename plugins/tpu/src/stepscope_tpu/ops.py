"""What each TPU op is: its kind, the module run that it is in, and the call that enqueued that."""

import re

import attrs
import numpy as np
import pandas as pd

from stepscope import TEXT, RawTrace
from stepscope_tpu import rules

_ENQUEUE = r"DoEnqueue(Continuation)?Program"
_CONTROL_FLOW = re.compile(r"(while|conditional|call)(\.\d+)*$")
# Memory space 5 is the host's. A copy's result comes first, and its source is its operand.
_COPY = re.compile(r"%\S+ = \(?(\S+).* copy-(?:start|done)\(")
_HOST_MEMORY = "S(5)"


def with_ops_described(raw: RawTrace) -> RawTrace:
    events = raw.events
    is_op = events["category"].isin(rules.OP_LINES)
    plane = events["line"].map(
        pd.Series(pd.factorize(pd.Series([one.process for one in raw.lines]))[0])
    )
    modules = events[events["category"].isin(rules.MODULE_LINES)]
    module_of_op = _module_rows(events[is_op], modules, plane)
    launches = _launch_rows(raw, modules[modules.index.isin(module_of_op)])
    of_module = module_of_op.reindex(events.index)
    of_ops = _op_categories(events[is_op]).astype(TEXT)
    events = events.assign(
        category=_overwritten(
            events["category"],
            pd.concat([of_ops, pd.Series(rules.LAUNCH, launches.unique(), TEXT)]),
        ),
        xla_op=_overwritten(events["xla_op"], events.loc[is_op, "name"]),
        xla_module=_overwritten(events["xla_module"], module_of_op.map(modules["name"])),
        # The id of a run is the row of its module's event.
        xla_run=of_module.fillna(pd.Series(modules.index, modules.index, "Int64")),
        correlation=of_module.map(launches)
        .astype("Int64")
        .fillna(pd.Series(launches.unique(), launches.unique(), "Int64")),
    )
    return attrs.evolve(raw, events=_with_roots(events, plane))


def _overwritten(column: "pd.Series", values: "pd.Series") -> "pd.Series":
    values = values.astype("category").cat.remove_unused_categories()
    known = column.cat.categories.union(values.cat.categories)
    new = values.cat.set_categories(known).reindex(column.index)
    return new.fillna(column.cat.set_categories(known))


def _op_categories(ops: pd.DataFrame) -> "pd.Series":
    columns = ["name", "xla_category", "long_name"]
    kinds = ops[columns].drop_duplicates().astype(object).fillna("")
    categories = pd.Categorical([rules.OP + _kind(*row) for row in kinds.to_numpy()])
    kind = ops.groupby(columns, sort=False, dropna=False, observed=True).ngroup()
    return pd.Series(categories.take(kind.to_numpy()), ops.index)


def _kind(name: str, hlo_category: str, instruction: str) -> str:
    if _CONTROL_FLOW.match(hlo_category or name):
        return rules.CONTROL_FLOW
    if (copy := _COPY.match(instruction)) and _HOST_MEMORY in instruction:
        return rules.TO_HOST if _HOST_MEMORY in copy[1] else rules.TO_DEVICE
    return hlo_category or name.rstrip(".0123456789")


def _module_rows(
    ops: pd.DataFrame, modules: pd.DataFrame, plane: "pd.Series[int]"
) -> "pd.Series[int]":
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
    return pairs[inside].set_index("row")["row_of_module"]


def _launch_rows(raw: RawTrace, modules: pd.DataFrame) -> "pd.Series[int]":
    """Map module runs to their calls: by context id, or else by device and run id.

    JSON that was converted from XPlane has no context ids.
    """
    events = raw.events
    producers = events["producer"].dropna().drop_duplicates(keep="last")
    by_context = modules["consumer"].map(pd.Series(producers.index, producers.array, "Int64"))

    names = events["name"].cat.categories
    calls = events[events["name"].isin(names[names.str.match(_ENQUEUE)])].dropna(subset="xla_run")
    devices = [str(args.get("device_ordinal")) for args in raw.args_of(calls.index)]
    call_of = dict(zip(zip(devices, calls["xla_run"], strict=True), calls.index, strict=True))
    own = zip(modules["line"], modules["xla_run"], strict=True)
    by_run = [call_of.get((str(raw.lines[line].process), run)) for line, run in own]
    found = by_context.astype("Int64").fillna(pd.Series(by_run, modules.index, "Int64"))
    return found.dropna().astype(np.int64)


def _with_roots(events: pd.DataFrame, plane: "pd.Series[int]") -> pd.DataFrame:
    """Mark the events that step detection starts from: recorded steps, or else module runs.

    The n-th event of one name is the same step on every core.
    """
    marks = events[events["category"].isin(rules.STEP_LINES)]
    if marks.empty:
        marks = events[events["category"].isin(rules.MODULE_LINES)]
    marks = marks.sort_values("start_ns", kind="stable")
    name = marks["name"].astype(TEXT)
    repeat = marks.groupby([plane[marks.index], name]).cumcount()
    # Negative, so as to differ from the ids of a file that is already grouped.
    key = (-1 - marks.groupby([name, repeat]).ngroup()).astype("Int64")
    number = name.str.extract(r"^(\d{1,18})$", expand=False).astype("Int64")
    return events.assign(
        root=events["root"].fillna(pd.Series(1, marks.index, "Int64")),
        step_key=events["step_key"].fillna(key),
        step_number=events["step_number"].fillna(number),
    )
