"""One file per table. The package is a built-in plugin that declares them."""

from stepscope.analysis.devices import DEVICES
from stepscope.analysis.diagnostics import DIAGNOSTICS
from stepscope.analysis.kernels import KERNELS
from stepscope.analysis.operators import OPERATORS
from stepscope.analysis.steps import STEPS
from stepscope.analysis.timelines import TIMELINES
from stepscope.plugins.declarations import Analysis
from stepscope.plugins.hookspecs import HOOK_API, hookimpl

STEPSCOPE_NAME = "tables"
STEPSCOPE_API = HOOK_API


@hookimpl
def stepscope_analyses() -> list[Analysis]:
    return [STEPS, DEVICES, KERNELS, OPERATORS, TIMELINES, DIAGNOSTICS]
