"""The `counters` table: statistics of the hardware counters that the profiler sampled."""

import numpy as np
import pandas as pd

from stepscope.analysis.tabulation import finished
from stepscope.hooks.analysis import Analysis, Scope
from stepscope.model.columns import has_role
from stepscope.model.terms import Term
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import Role
from stepscope.support.pandas_versions import TEXT

_BATCH = 50_000


def counters(trace: Trace, scope: Scope) -> pd.DataFrame:
    """Return the samples of each hardware counter, by the kernel or range that they belong to."""
    events = trace.events
    rows = np.flatnonzero(has_role(events, Role.COUNTER) & scope.holds(events))
    batches = np.split(rows, range(_BATCH, len(rows), _BATCH))
    samples = pd.concat(_samples(trace, events["name"].iloc[batch]) for batch in batches)
    table = samples.groupby(["name", "counter"], sort=False)["value"].agg(
        samples="size", total="sum", mean="mean", min="min", max="max"
    )
    return finished(table.reset_index())


def _samples(trace: Trace, names: "pd.Series[str]") -> pd.DataFrame:
    args = pd.DataFrame(trace.args(names.index), index=names.astype(TEXT), dtype=object)
    args = args.loc[:, [not trace.terms.search(Term.NO_COUNTER, key) for key in args.columns]]
    name = np.repeat(args.index.to_numpy(), len(args.columns))
    counter = np.tile(args.columns.to_numpy(), len(args))
    value = pd.to_numeric(pd.Series(args.to_numpy().ravel()), errors="coerce").astype("float64")
    # A counter with a track of its own has one value with no key, so the event's name is used.
    texts = {"name": name, "counter": np.where(counter == "", name, counter)}
    return pd.DataFrame(texts, dtype=TEXT).assign(value=value)[np.isfinite(value)]


COUNTERS = Analysis(
    "counters", "Hardware counters by kernel.", counters, needs=("no_counters",), reads="events"
)
