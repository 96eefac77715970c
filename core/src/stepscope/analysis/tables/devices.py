"""The `devices` table: each device's model, and its busy and communication time."""

import numpy as np
import pandas as pd

from stepscope.analysis.tabulation import table_from
from stepscope.hooks.analysis import Analysis, Scope
from stepscope.hooks.blame import blaming
from stepscope.model.columns import among, has_role, on_device, spans_of, weights
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import CATEGORIES, WORK_ROLES, EventType
from stepscope.support.pandas_versions import TEXT

_COLUMNS = {
    "device": "int64",
    "vendor": TEXT,
    "name": TEXT,
    "events": "int64",
    "busy_ns": "int64",
    "communication_ns": "int64",
    "exposed_communication_ns": "int64",
}


def devices(trace: Trace, scope: Scope) -> pd.DataFrame:
    """Return each device's busy and communication time. Overlapping work counts once.

    Exposed communication is the part with no compute beside it. Fills are compute; copies are not.
    """
    events = trace.shared_events
    spans = spans_of(events)
    is_work = has_role(events, *WORK_ROLES)
    is_compute = among(events, "type", CATEGORIES["device_compute"])
    is_collective = among(events, "type", [EventType.DEVICE_COLLECTIVES])
    weight, is_held, rows = weights(events), scope.holds(events), []
    for device in trace.devices:
        work = np.flatnonzero(is_work & on_device(events, device))
        computing, work = work[is_compute[work]], work[is_held[work]]
        communication = spans[work[is_collective[work]]].union()
        hidden_ns = spans[computing].covered_within(communication).sum()
        with blaming(trace.vendor, "describe_device"):
            model = trace.describe_device(device)
        total_ns = communication.covered()
        times = spans[work].covered(), total_ns, total_ns - hidden_ns
        rows.append((device, trace.vendor, model, weight[work].sum(), *times))
    return table_from(rows, _COLUMNS)


DEVICES = Analysis(
    "devices",
    "Each device's busy, communication and exposed time.",
    devices,
    reads="totals",
    gets_selected_trace=True,
)
