"""Lets the caller name the framework op behind each XLA op."""

from collections.abc import Callable

import pandas as pd

from stepscope.model.columns import first_present, mapped_pairs
from stepscope.model.op_names import innermost, without_program_id

SymbolResolver = Callable[[str, str], str | None]


def resolve_symbols(events: pd.DataFrame, resolver: SymbolResolver) -> pd.DataFrame:
    """Ask once for each module and op. Where the answer is None, the file's name stays."""
    if "xla_op" not in events:
        return events
    resolved = mapped_pairs(
        events["xla_module"],
        events["xla_op"],
        lambda module, op: [resolver(without_program_id(module), innermost(op))],
        ["name"],
    )
    return events.assign(framework_op=first_present(resolved["name"], events["framework_op"]))
