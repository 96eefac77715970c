"""The `plan` table: the fixes in the order to make them, each on top of those before it."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import attrs
import pandas as pd

from stepscope.advice.diagnosis import DIAGNOSIS, Diagnosis
from stepscope.advice.findings import COLUMNS, NOTES, row_of
from stepscope.advice.gains import JobProposal, Made
from stepscope.analysis.tabulation import table_from
from stepscope.hooks.analysis import Analysis, Job

_TIMES = {"gain_ns": "int64", "gain_share": "float64", "step_ns": "int64", "alone_ns": "int64"}
_COLUMNS = {"rank": "int64", "code": COLUMNS["code"], **_TIMES} | {
    name: dtype for name, dtype in COLUMNS.items() if name not in _TIMES
}
IN_A_SUMMARY = 3


def plan(job: Job, fixes: int | None = None) -> pd.DataFrame:
    """Return the best fix, then the best one on top of it, and so on while one gains 5%.

    `gain_ns` is on top of the rows before, and `gain_share` is of the step that they leave.
    `step_ns` is the mean step after the fix, and `alone_ns` what it would gain as the only one.
    """
    diagnosis: Diagnosis = job.result(DIAGNOSIS)
    replays, rows = diagnosis.replays, []
    order = tuple(islice(_in_order(diagnosis), fixes))
    for position, one in enumerate(order):
        made = order[:position]
        if not made:
            step_ns = round(replays.steps(one.treatment, one.ranks).mean_ns)
        step_ns -= replays.gain(one, made)[0]
        times = {"step_ns": step_ns, "alone_ns": replays.gain(one)[0]}
        # A summary shows no ranges, and each end costs a replay.
        rows.append(row_of(attrs.evolve(one, ends=()) if fixes else one, replays, made) | times)
    return table_from([[*map(row.get, _COLUMNS)] for row in rows], _COLUMNS)


def _in_order(diagnosis: Diagnosis) -> Iterator[JobProposal]:
    made: Made = ()
    while best := diagnosis.replays.next_fixes(diagnosis.proposals, made):
        yield from best
        made += best


PLAN = Analysis(
    "plan",
    "The fixes in the order to make them, and the step after each.",
    needs=NOTES,
    reduce=plan,
    uses=[DIAGNOSIS],
    reads="events",
)
START_OF_PLAN = attrs.evolve(PLAN, reduce=partial(plan, fixes=IN_A_SUMMARY))
