"""What the report shows of one rank only."""

import attrs
import pandas as pd

from stepscope.analysis.common.specs import specs_of
from stepscope.analysis.diagnostics import WARNINGS
from stepscope.analysis.memory import MEMORY
from stepscope.analysis.modules import MODULES
from stepscope.analysis.request import Request
from stepscope.analysis.roofline import ROOFLINE
from stepscope.analysis.run import run
from stepscope.analysis.selection import Selection
from stepscope.gathering.focus import Focus
from stepscope.gathering.step_views import StepView, step_views
from stepscope.model.collection import TraceCollection
from stepscope.model.trace import Trace
from stepscope.plugins.hooks import Hooks
from stepscope.plugins.roofs import DeviceSpec


@attrs.frozen(eq=False)
class Details:
    """Of an aggregated trace, there is no `focus`, and the tables have no rows."""

    focus: Focus | None
    views: list[StepView]
    specs: list[DeviceSpec]
    roofline: pd.DataFrame
    modules: pd.DataFrame
    diagnostics: pd.DataFrame
    memory: pd.DataFrame
    memory_peaks: pd.DataFrame
    memory_by_operator: pd.DataFrame


def details_of(
    trace: Trace,
    focus: Focus | None,
    chains: pd.DataFrame,
    selection: Selection,
    hooks: Hooks,
    device_spec: str,
) -> Details:
    requests = [
        Request(ROOFLINE, {"device_spec": device_spec}, hooks=hooks),
        Request(MODULES),
        Request(WARNINGS),
        *(Request(MEMORY, {"by": by}).named(by) for by in ("time", "peak", "operator")),
    ]
    tables = run(TraceCollection({trace.rank: trace}), requests, Selection(steps=selection.steps))
    specs = {one.name: one for one in specs_of(trace, device_spec, hooks).values() if one}
    views = list(step_views(trace, focus, chains)) if focus else []
    return Details(focus, views, list(specs.values()), *tables)
