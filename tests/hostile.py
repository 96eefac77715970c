"""A trace and a plugin in which every name would do harm if it were read as markup."""

import pandas as pd

from made_up_plugins import plugin
from stepscope import Analysis, Cost

HOSTILE = "</script><b><!--<img src=x>&lt;$a$%{x}\"'"


def hostile_trace(file):
    file.metadata["deviceProperties"] = [{"id": 0, "name": HOSTILE}]
    file.events.append(
        {"ph": "M", "name": "thread_name", "pid": 100, "tid": 1, "args": {"name": HOSTILE}}
    )
    file.step(0, 0, 10_000)
    file.frame(f"nn.Module: {HOSTILE}", 100, 3000)
    file.frame("nn.Module: Inner", 200, 2900)
    shapes = {"Input Dims": [[4, 4]], "Input type": ["float"]}
    file.run(HOSTILE, 300, 2000, f"void at::native::{HOSTILE}()", 2000, 9000, args=shapes)
    return file.write()


def hostile_plugin():
    table = Analysis("names", HOSTILE, lambda trace: pd.DataFrame({HOSTILE: [HOSTILE]}))
    return plugin(
        analyses=lambda self: [table],
        operator_costs=lambda self, call: Cost(10**6, 10**4) if call.name == HOSTILE else None,
    )
