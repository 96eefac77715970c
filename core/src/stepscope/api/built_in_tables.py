"""The built-in plugin that declares our own tables."""

import stepscope.analysis as analysis
from stepscope.advice.findings import FINDINGS
from stepscope.plugins.declarations import Analysis
from stepscope.plugins.hookspecs import HOOK_API, hookimpl
from stepscope.replay.critical_path import CRITICAL_PATH
from stepscope.replay.whatif import WHATIF

STEPSCOPE_NAME = analysis.STEPSCOPE_NAME
STEPSCOPE_API = HOOK_API


@hookimpl
def stepscope_analyses() -> list[Analysis]:
    return [*analysis.TABLES, FINDINGS, WHATIF, CRITICAL_PATH]
