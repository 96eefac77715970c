"""Lets the caller name the framework op behind each XLA op."""

import re
from collections.abc import Callable

import pandas as pd

from stepscope.model.columns import first_present

SymbolResolver = Callable[[str, str], str | None]


def resolve_symbols(events: pd.DataFrame, resolver: SymbolResolver) -> pd.DataFrame:
    """Ask once for each module and op. Where the answer is None, the file's name stays."""
    if "xla_op" not in events:
        return events
    pairs = events[["xla_module", "xla_op"]].dropna()
    names = [
        resolver(re.sub(r"\(\d+\)$", "", module), op.rpartition("::")[2])
        for module, op in pairs.drop_duplicates().to_numpy()
    ]
    pair = pairs.groupby(["xla_module", "xla_op"], sort=False).ngroup().to_numpy()
    resolved = pd.Series(names, dtype="str").astype("category").take(pair).set_axis(pairs.index)
    own = events["framework_op"]
    return events.assign(framework_op=first_present(resolved.reindex(events.index), own))
