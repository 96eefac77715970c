"""Tells one run of an XLA module from the next."""

import numpy as np
import pandas as pd

from stepscope.model.columns import codes, ints, matching, present
from stepscope.timeline.nesting import follow, nearest
from stepscope.timeline.spans import NO_LINK, Ints

_RUNS_A_MODULE = r":XLA \w+ module$|::ExecuteThunks$"


def runs_of(events: pd.DataFrame, kernels: Ints) -> Ints:
    """Number the run of each kernel, or give NO_LINK outside modules. Kernels are in time order.

    The file's run id decides, else the host event that ran the module. Failing both, a run
    starts whenever the module's first kernel comes again.
    """
    if "xla_module" not in events:
        return np.full(len(kernels), NO_LINK)
    around = nearest(ints(events, "parent"), matching(events, "name", _RUNS_A_MODULE))
    table = pd.DataFrame(
        {column: codes(events, column)[kernels] for column in ("xla_module", "xla_op", "name")}
    ).assign(device=ints(events, "device")[kernels])
    keys = [table["device"], table["xla_module"]]
    kind = table[["xla_op", "name"]]
    again = (kind == kind.groupby(keys).transform("first")).all(axis=1).groupby(keys).cumsum()
    call = follow(around, ints(events, "launch")[kernels])
    run = np.where(call == NO_LINK, -again, call)
    run = np.where(present(events, "xla_run")[kernels], ints(events, "xla_run")[kernels], run)
    number = table.groupby([*keys, pd.Series(run)]).ngroup()
    return np.where(table["xla_module"] < 0, NO_LINK, number)
