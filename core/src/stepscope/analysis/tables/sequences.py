"""The `sequences` table: runs of kernels that recur, as candidates for fusion."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import call_tree
from stepscope.analysis.tabulation import finished, largest_first
from stepscope.hooks.analysis import Analysis, Scope
from stepscope.model.columns import among, codes, has_role, ints
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import MATRIX_FAMILIES, Family, Role
from stepscope.spans.nesting import sum_by
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.pandas_versions import TEXT

SEPARATOR = " -> "
_LONGEST = 8
_CANDIDATES = 400
_COLUMNS = {
    "kernels": TEXT,
    "operators": TEXT,
    "length": "int64",
    "count": "int64",
    "total_ns": "int64",
    "fusable_ns": "int64",
}


def sequences(trace: Trace, scope: Scope) -> pd.DataFrame:
    """Return the runs of kernels that recur on a stream, as candidates for fusion.

    `fusable_ns` is the time of all but the longest kernel of each run. No kernel is counted twice:
    where sequences overlap, the one with the most fusable time gets the kernel.
    """
    tree = call_tree(trace)
    work = tree.work_with_operators()[scope.holds(tree.work)]
    work = work.sort_values(["device", "stream", "start_ns"], ignore_index=True)
    time_ns = ints(work, "duration_ns")
    candidates = [one for level in _recurring(work) for one in _best(*level, time_ns)]
    taken, rows = np.zeros(len(work), bool), []
    for _, runs in sorted(candidates, key=lambda candidate: -candidate[0]):
        runs = runs[~taken[runs].any(axis=1)]
        if len(runs := runs[_apart(runs[:, 0], runs.shape[1])]) > 1:
            taken[runs] = True
            first = work.iloc[runs[0]]
            has_operators = first["operator"].notna().any()
            operators = SEPARATOR.join(first["operator"].astype(TEXT).fillna("?"))
            names = SEPARATOR.join(first["name"]), operators if has_operators else None
            times = time_ns[runs].sum(), _fusable(time_ns[runs]).sum()
            rows.append((*names, runs.shape[1], len(runs), *times))
    return finished(pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS))


def _recurring(work: pd.DataFrame) -> Iterator[tuple[Ints, Ints]]:
    """Yield for each length all runs, as rows of positions in `work`, and each run's kind.

    Runs of one kind have the same kernel names. A matrix kernel can only be first in a run. A run
    ends at a copy, a collective or the end of a step, and before it repeats a pair of neighbours.
    """
    name = codes(work, "name").astype(np.int64)
    leads = has_role(work, Role.KERNEL) & ~among(work, "family", [Family.COLLECTIVE])
    place = np.column_stack([ints(work, column) for column in ("device", "stream", "step")])
    same_place = np.r_[False, (place[1:] == place[:-1]).all(axis=1)][: len(work)]
    follows = np.r_[leads & same_place & ~among(work, "family", MATRIX_FAMILIES), False]
    pair = np.r_[NO_LINK, name[:-1] * (name.max(initial=0) + 1) + name[1:]]
    start = np.flatnonzero(leads)
    kind = name[start]
    for length in range(2, _LONGEST + 1):
        grows = follows[start + length - 1]
        start, kind = start[grows], kind[grows]
        runs = start[:, None] + np.arange(length)
        fresh = (pair[runs[:, 1:-1]] != pair[runs[:, -1:]]).all(axis=1)
        start, runs = start[fresh], runs[fresh]
        kind, _ = pd.factorize(kind[fresh] * (name.max(initial=0) + 1) + name[runs[:, -1]])
        yield runs, kind


def _best(runs: Ints, kind: Ints, time_ns: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield the fusable time and the runs of each recurring kind, for the best _CANDIDATES."""
    order = np.argsort(kind, kind="stable")
    runs, kind = runs[order], kind[order]
    counted = _apart(kind * 2 * len(time_ns) + runs[:, 0], runs.shape[1])
    counts = np.bincount(kind[counted])
    fusable_ns = sum_by(kind[counted], _fusable(time_ns[runs[counted]]), len(counts))
    bounds = np.searchsorted(kind, np.arange(len(counts) + 1))
    recurring = np.flatnonzero(counts > 1)
    for one in recurring[np.argsort(-fusable_ns[recurring], kind="stable")[:_CANDIDATES]]:
        yield int(fusable_ns[one]), runs[bounds[one] : bounds[one + 1]]


def _fusable(time_ns: Ints) -> Ints:
    rest: Ints = time_ns.sum(axis=1) - time_ns.max(axis=1)
    return rest


def _apart(start: Ints, length: int) -> Mask:
    """Return which runs to keep so that none overlap, earliest first. `start` is ascending."""
    chosen: Mask = np.r_[np.diff(start, prepend=start[:1] - length) >= length, True]
    jump = np.r_[np.searchsorted(start, start + length), len(start)]
    while not chosen[reached := jump[chosen]].all():
        chosen[reached] = True
        jump = jump[jump]
    return chosen[:-1]


SEQUENCES = Analysis(
    "sequences",
    "Kernel sequences that recur, as candidates for fusion.",
    sequences,
    combine=largest_first("fusable_ns"),
    reads="events",
)
