"""The `diagnostics` table."""

from collections.abc import Iterable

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


DIAGNOSTICS = Analysis("diagnostics", "What is missing, skipped or suspect.", diagnostics)
