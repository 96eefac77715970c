"""The `diagnostics` table: what is missing, skipped or suspect in the traces."""

import pandas as pd

from stepscope.analysis.collectives.matching import MATCHED_COLLECTIVES
from stepscope.hooks.analysis import Analysis, Job, Scope, Uses


def diagnostics(job: Job) -> pd.DataFrame:
    return job.diagnostics


def _uses(scope: Scope) -> Uses:
    """Ask for matched collectives if there are several ranks, as matching finds more problems."""
    return [MATCHED_COLLECTIVES] if scope.ranks > 1 and scope.rank is None else []


DIAGNOSTICS = Analysis(
    "diagnostics",
    "What is missing, skipped or suspect.",
    reduce=diagnostics,
    uses=_uses,
    reads="totals",
)
