"""The built-in plugin that declares our own tables."""

from stepscope.hooks.analysis import Analysis
from stepscope.hooks.specs import HOOK_API, hookimpl
from stepscope.session.request import OWN_TABLES

STEPSCOPE_NAME = OWN_TABLES
STEPSCOPE_API = HOOK_API


@hookimpl
def stepscope_analyses() -> list[Analysis]:
    from stepscope.builtin.all_tables import TABLES

    return list(TABLES)
