"""The timelines of XLA modules, ops and launches, from what each TPU core recorded itself."""

from collections.abc import Iterator

import pandas as pd

from stepscope import Timeline, TimelineBuilder, Trace, summarize_launches
from stepscope_tpu import rules

_COLUMNS = ["name", "start_ns", "end_ns", "step"]


def timelines_of(trace: Trace) -> Iterator[Timeline]:
    events = trace.events
    categories = events["category"].cat.categories
    is_op = events["category"].isin(categories[categories.str.startswith(rules.OP)])
    is_module = events["category"].isin(rules.MODULE_LINES)
    # Modules and loops are not work, so they take the step of their ops, whenever they ran.
    is_work = is_op & (events["category"] != rules.OP + rules.CONTROL_FLOW)
    step_of_run = events.loc[is_work, ["xla_run", "step"]].groupby("xla_run")["step"].first()
    events["step"] = events["xla_run"].map(step_of_run).astype("Int64").fillna(events["step"])
    for device in trace.devices:
        own = events["device"].isin([device])
        yield Timeline("XLA Modules", device, events.loc[own & is_module, _COLUMNS])
        yield _ops(events.loc[own & is_op, [*_COLUMNS, "category"]], device)
    yield from summarize_launches(trace, events["category"] == rules.LAUNCH)


def _ops(ops: pd.DataFrame, device: int) -> Timeline:
    """Return the `XLA Ops` timeline, with each loop or branch a level above the ops that it ran."""
    builder = TimelineBuilder("XLA Ops", device)
    around: list[tuple[tuple[str, int], int]] = []
    ordered = ops.sort_values(["start_ns", "end_ns"], ascending=[True, False])
    is_loop = ordered["category"] == rules.OP + rules.CONTROL_FLOW
    ordered["step"] = ordered["step"].mask(is_loop).bfill()
    columns = (ordered.index, *(ordered[column] for column in _COLUMNS), is_loop)
    for row, name, start_ns, end_ns, step, holds_ops in zip(
        *(column.tolist() for column in columns), strict=True
    ):
        while around and (around[-1][1] < end_ns or around[-1][1] <= start_ns):
            around.pop()
        builder.add([*(label for label, _ in around), (name, row)], start_ns, end_ns, step=step)
        if holds_ops:
            around.append(((name, row), end_ns))
    return builder.build()
