"""What was missing, skipped or suspect in a trace."""

from collections.abc import Collection, Iterable, Mapping

import attrs
import pandas as pd

from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import TEXT, table_of
from stepscope.support.wording import encodable

# The codes that mean a job lacks whole ranks, or files that may be ranks.
LOST_RANKS = frozenset({"unreadable_rank", "missing_ranks"})
LOST_FILES = LOST_RANKS | {"skipped_traces"}
# The codes that mean part of the input is in no result.
LOST = LOST_FILES | {
    *("truncated", "lost_metadata", "dropped_events", "event_cap"),
    *("invalid_times", "malformed_events", "unsupported_events"),
}
# The codes that mean the input was not read as it was recorded. Clean traces have none of them.
REPAIRED_OR_LOST = LOST | {
    *("repaired_events", "repaired_metadata", "invalid_utf8", "duplicate_events"),
}
UNKNOWN_DEVICE_WORK = "unknown_device_work"
# The message of `no_device_events` begins so unless tracing failed.
NO_DEVICE_AT_ALL = "The trace has no device events, so these results cover the host only."
BORROWED_DETAIL = "borrowed_detail"
PLUGIN_SET_ASIDE = "plugin_set_aside"
# A result with one of these is not cached: a read or a hook that failed may work the next time.
MAY_PASS = frozenset({"unreadable_rank", PLUGIN_SET_ASIDE})
INFERRED_STEPS = "inferred_steps"
BACKLOG, IDLE_DEVICE = "backlog", "idle_device"
# These notes say what the results leave out on purpose, so every table shows them.
LEFT_OUT = (BACKLOG, IDLE_DEVICE)
_COLUMNS = {"rank": "Int64", "code": TEXT, "severity": TEXT, "count": "int64", "message": TEXT}


@frozen
class Diagnostic:
    """One kind of problem, and how often it occurred.

    A warning affects the results and is shown beside them. Anything else is a note, which
    only the `diagnostics` table lists.
    """

    code: str
    count: int = attrs.field(converter=int)
    message: str = attrs.field(converter=encodable)
    warning: bool = attrs.field(default=True, kw_only=True)


def occurred(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    return tuple(diagnostic for diagnostic in diagnostics if diagnostic.count)


def has_code(diagnostics: Iterable[Diagnostic], *codes: str) -> bool:
    return any(diagnostic.code in codes for diagnostic in diagnostics)


def as_table(
    of_the_job: Iterable[Diagnostic], *by_rank: Mapping[int, Iterable[Diagnostic]]
) -> pd.DataFrame:
    """Return a row per diagnostic that occurred: the job's, then each rank's, warnings first."""
    groups = [(None, of_the_job), *(pair for some in by_rank for pair in some.items())]
    rows = [
        (rank, one.code, "warning" if one.warning else "note", one.count, one.message)
        for rank, found in groups
        for one in sorted(occurred(found), key=lambda one: not one.warning)
    ]
    columns = enumerate(_COLUMNS.items())
    return table_of(
        {name: pd.array([row[at] for row in rows], dtype) for at, (name, dtype) in columns},
    )


def shown(diagnostics: pd.DataFrame, notes: Collection[str] = ()) -> pd.DataFrame:
    """Return the rows to show with a table: warnings, and notes in LEFT_OUT or in `notes`."""
    wanted = {*notes, *LEFT_OUT}
    pairs = zip(diagnostics["severity"].tolist(), diagnostics["code"].tolist(), strict=True)
    return diagnostics.take(
        [
            row
            for row, (severity, code) in enumerate(pairs)
            if severity == "warning" or code in wanted
        ]
    )
