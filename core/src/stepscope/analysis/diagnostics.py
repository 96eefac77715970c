"""The `diagnostics` table."""

from collections.abc import Iterable, Mapping

import pandas as pd

from stepscope.model.diagnostics import Diagnostic
from stepscope.model.trace import Trace
from stepscope.plugins.declarations import Analysis

_COLUMNS = {"code": "str", "severity": "str", "count": "int64", "message": "str"}


def diagnostics(trace: Trace) -> pd.DataFrame:
    return tabulate(trace.diagnostics)


def tabulate(found: Iterable[Diagnostic]) -> pd.DataFrame:
    """Return one row for each kind of problem, warnings first."""
    rows = [
        (one.code, "warning" if one.warning else "note", one.count, one.message)
        for one in sorted(found, key=lambda one: not one.warning)
    ]
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)


def with_those_of_the_job(
    table: pd.DataFrame, of_the_job: Iterable[Diagnostic], unreadable: Mapping[int, Diagnostic]
) -> pd.DataFrame:
    """Put them first. Those of the job as a whole have no rank."""
    table = table.assign(rank=table["rank"].astype("Int64"))[["rank", *_COLUMNS]]
    first = []
    for found, ranks in ((list(of_the_job), None), (list(unreadable.values()), list(unreadable))):
        if found:
            first.append(
                tabulate(found).assign(rank=ranks).astype({"rank": "Int64"})[table.columns]
            )
    return pd.concat([*first, table], ignore_index=True)


DIAGNOSTICS = Analysis("diagnostics", "What is missing, skipped or suspect.", diagnostics)
# Those to show beside another table. Collectives are not matched for their sake alone.
WARNINGS = Analysis("diagnostics", "", diagnostics)
