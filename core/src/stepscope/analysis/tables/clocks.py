"""The `clocks` table, and the shifts that put the ranks' traces on one clock."""

from collections.abc import Iterable, Mapping

import attrs
import pandas as pd

from stepscope.analysis.collectives.matching import MATCHED_COLLECTIVES, MatchedCollectives, match
from stepscope.hooks.analysis import Analysis, Job, stacked
from stepscope.model.trace import Trace


def clocks(job: Job) -> pd.DataFrame:
    """Return how far each rank's clock is ahead of its reference rank's, judged from all steps.

    A rank that shares no collective and no clock with another has nulls.
    """
    matched: MatchedCollectives = job.result(MATCHED_COLLECTIVES)
    table = matched.offsets.astype("Int64").reindex(pd.Index(matched.ranks, name="rank"))
    table["collectives"] = table["collectives"].fillna(0).astype("int64")
    return table[["reference", "offset_ns", "uncertainty_ns", "collectives"]].reset_index()


def shifts_of(calls: Mapping[int, pd.DataFrame]) -> dict[int, int]:
    """Return the time to add to each rank's clock, given each rank's `collective_calls`.

    A rank whose offset is within its uncertainty is left out, as its clock may be right.
    """
    if len(calls) < 2:
        return {}
    ranks = sorted(calls)
    found = match(stacked({rank: calls[rank] for rank in ranks}), ranks).offsets
    offset_ns = found["offset_ns"][found["offset_ns"].abs() > found["uncertainty_ns"]]
    return dict(zip(offset_ns.index.tolist(), (-offset_ns).tolist(), strict=True))


def shifted(traces: Iterable[Trace], shifts: Mapping[int, int]) -> list[Trace]:
    return [
        attrs.evolve(one, base_time_ns=one.base_time_ns + shifts.get(one.rank, 0)) for one in traces
    ]


CLOCKS = Analysis(
    "clocks",
    "How far each rank's clock is off, estimated from collectives.",
    needs=("no_collectives", "lone_rank"),
    uses=[MATCHED_COLLECTIVES],
    reduce=clocks,
    reads="events",
)
