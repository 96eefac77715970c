"""What turns a table's sums into a mean step: each rank's complete steps and counted devices."""

from collections.abc import Iterable, Mapping
from itertools import product

import numpy as np
import pandas as pd

from stepscope.analysis.groups import grouped, positions_in
from stepscope.hooks.analysis import Analysis, Scope
from stepscope.model.columns import ints, present
from stepscope.model.diagnostics import has_code
from stepscope.model.trace import Trace
from stepscope.spans.sets import NO_LINK

# The key in a table's `attrs` for each rank's number of steps, if it sums fewer than they have.
STEPS_SUMMED = "steps_summed"


def _extent(trace: Trace, scope: Scope) -> pd.DataFrame:
    """Return a row for each step and device that count in a mean, with null for none.

    Each row also has the trace's `base_time_ns`, and the start of its first event as `first_ns`.
    `has_more` says that a step is incomplete, or that some device work is in no step.
    """
    steps = [] if trace.is_aggregated else scope.counted(trace)["step"].tolist()
    rows = list(product(steps or [None], trace.counted_devices or [None]))
    first_ns = trace.events["start_ns"].min() if len(trace.events) else 0
    table = pd.DataFrame(rows, columns=["step", "device"], dtype="Int64")
    has_more = bool(trace.incomplete_steps) or has_code(trace.diagnostics, "work_outside_steps")
    return table.assign(first_ns=first_ns, base_time_ns=trace.base_time_ns, has_more=has_more)


def steps_by_rank(counted: pd.DataFrame) -> dict[int, int]:
    """Return the number of steps of each rank that has any."""
    rank, step = (ints(counted, one)[present(counted, "step")] for one in ("rank", "step"))
    ranks, counts = np.unique(rank[grouped(rank, step)[1]], return_counts=True)
    return dict(zip(ranks.tolist(), counts.tolist(), strict=True))


def per_step(table: pd.DataFrame, sums: Iterable[str], steps: Mapping[int, int]) -> pd.DataFrame:
    """Divide these columns by their rank's number of steps. A rank with none loses its rows."""
    at = positions_in(np.array(list(steps), np.int64), ints(table, "rank"))
    if not (has_steps := at != NO_LINK).all():
        table = table[has_steps]
    count = np.array(list(steps.values()), np.float64)[at[has_steps]]
    means = {
        one: table[one].to_numpy(np.float64, na_value=np.nan) / count
        for one in sums
        if one in table
    }
    return table.assign(**means)


def per_rank_and_step(
    table: pd.DataFrame, sums: Iterable[str], steps: Mapping[int, int]
) -> pd.DataFrame:
    """Divide so that the sum over the ranks' rows is the mean step of the mean rank."""
    return per_step(table, sums, {rank: count * len(steps) for rank, count in steps.items()})


EXTENT = Analysis("extent", "", _extent, reads="totals")
