"""The `diagnostics` table."""

import pandas as pd

from stepscope.analysis.collectives.matching import MATCHED_COLLECTIVES
from stepscope.hooks.analysis import Analysis, Job, Scope, Uses


def diagnostics(job: Job) -> pd.DataFrame:
    return job.diagnostics


def _uses(scope: Scope) -> Uses:
    """Matching the collectives of several ranks shows further problems."""
    return [MATCHED_COLLECTIVES] if scope.ranks > 1 and scope.rank is None else []


DIAGNOSTICS = Analysis(
    "diagnostics",
    "What is missing, skipped or suspect.",
    reduce=diagnostics,
    uses=_uses,
    reads="totals",
)
