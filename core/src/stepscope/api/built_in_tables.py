"""The built-in plugin that declares our own tables."""

import stepscope.analysis as analysis
from stepscope.plugins.declarations import Analysis
from stepscope.plugins.hookspecs import HOOK_API, hookimpl

STEPSCOPE_NAME = analysis.STEPSCOPE_NAME
STEPSCOPE_API = HOOK_API


@hookimpl
def stepscope_analyses() -> list[Analysis]:
    from stepscope.api.all_tables import TABLES

    return list(TABLES)
