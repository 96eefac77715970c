"""Links device work to the calls that launched it."""

import numpy as np
import pandas as pd

from stepscope.model.columns import has_role, ints
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.links import match_ids
from stepscope.model.vocabulary import CALL_ROLES, WORK_ROLES
from stepscope.pipeline.merged import within_processes
from stepscope.timeline.spans import NO_LINK


def link_launches(events: pd.DataFrame) -> tuple[pd.DataFrame, list[Diagnostic]]:
    """Add `launch`, by correlation id. All the work of a replayed graph shares one call."""
    correlation, start_ns = ints(events, "correlation"), ints(events, "start_ns")
    has_id = events["correlation"].notna().to_numpy()
    is_call = has_role(events, *CALL_ROLES) & has_id
    calls = np.flatnonzero(is_call)
    # A runtime call and the driver call inside it are one launch.
    around = ints(events, "parent")[calls]
    inner = (around != NO_LINK) & is_call[around] & (correlation[around] == correlation[calls])
    calls = calls[~inner]
    work = np.flatnonzero(has_role(events, *WORK_ROLES) & has_id)

    launch = np.full(len(events), NO_LINK, np.int32)
    launch[work], ambiguous = match_ids(
        work, correlation[work], calls, correlation[calls], start_ns
    )
    if ambiguous:
        launch[work] = within_processes(events, work, calls, launch[work])
    return events.assign(launch=launch), [
        Diagnostic(
            "ambiguous_links",
            ambiguous,
            "Device events share their correlation id with several calls, as when traces are "
            "merged. Each is linked within the process that seems to use its device, else to the "
            "latest call before it. Load the original files instead.",
        )
    ]
