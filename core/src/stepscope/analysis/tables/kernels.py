"""The `kernels` table: time by kernel name or family, with operators and launch shapes."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import call_tree
from stepscope.analysis.groups import grouped
from stepscope.analysis.launch_shapes import launch_shapes
from stepscope.analysis.tabulation import finished, percentile, plain_text
from stepscope.hooks.analysis import Analysis, Option, Scope
from stepscope.hooks.blame import blaming
from stepscope.model.columns import among, codes, has_role, ints, picked, weights
from stepscope.model.overruns import overruns
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import MATRIX_FAMILIES, Role
from stepscope.spans.nesting import sum_by
from stepscope.spans.sets import NO_LINK, Ints
from stepscope.support.pandas_versions import TEXT, array_of, table_of

_OPERATORS_LISTED = 3


def kernels(trace: Trace, scope: Scope, by: str) -> pd.DataFrame:
    """Return the calls and time of each kernel name or family. Copies and fills are not kernels.

    Where the calls of a name differ, it is listed with the family, precision and launch shape
    that account for most of its time. Its occupancy is the mean over that time.
    """
    tree = call_tree(trace, None, "occurrences", "grid", "block")
    found = _kernels(tree.work_with_operators(), scope)
    found["tensor_cores"] = _uses_tensor_cores(trace, found)
    if by == "family":
        return finished(_by_family(found))
    shapes = launch_shapes(trace, found)
    found = found.drop(columns=shapes.columns, errors="ignore").join(shapes)
    rated_ns = found["duration_ns"].where(found["occupancy"].notna())
    sums = found[["kernel"]].assign(rated=rated_ns, part=rated_ns * found["occupancy"])
    sums = sums.groupby("kernel").sum()
    overran = found[["kernel"]].assign(overruns=overruns(trace)[found.index])
    details: list[pd.DataFrame | pd.Series] = [
        _spread(found),
        _operators(found),
        _main(found, ["grid", "block", "registers", "shared_memory_bytes"]),
        (sums["part"] / sums["rated"]).to_frame("occupancy"),
        _main(found, ["tensor_cores"]),
        overran.groupby("kernel").sum(),
    ]
    names, totals = _totals(found)
    return finished(table_of(totals, pd.Index(names)).join(details))


def kernel_totals(trace: Trace, scope: Scope) -> pd.DataFrame:
    """Return only each kernel's name, family, precision, calls and time, which is much faster."""
    events = trace.shared_events
    columns = ["name", "family", "precision", "start_ns", "end_ns"]
    columns += ["occurrences"] if trace.is_aggregated else []
    found = picked(events, columns, has_role(events, Role.KERNEL) & scope.holds(events))
    return table_of(_totals(found)[1])


def _kernels(work: pd.DataFrame, scope: Scope) -> pd.DataFrame:
    found = work[has_role(work, Role.KERNEL) & scope.holds(work)]
    return found.assign(kernel=codes(found, "name"), calls=weights(found).astype("int64"))


def _totals(found: pd.DataFrame) -> tuple[Ints, dict[str, Any]]:
    """Return the codes of the kernels' names in order, and the columns of their totals."""
    names, time_ns = array_of(found, "name"), ints(found, "end_ns") - ints(found, "start_ns")
    place = names.codes.astype(np.intp) + 1  # 0 is for no name
    is_used = np.bincount(place) > 0
    kernels, kernel = np.flatnonzero(is_used) - 1, (is_used.cumsum() - 1)[place]
    calls, total_ns = (sum_by(kernel, one, len(kernels)) for one in (weights(found), time_ns))
    texts = {"name": pd.Categorical.from_codes(kernels, dtype=names.dtype, validate=False)}
    for column in ("family", "precision"):
        values = array_of(found, column)
        main = _main_codes(kernel, len(kernels), values.codes, time_ns)
        texts[column] = pd.Categorical.from_codes(main, dtype=values.dtype, validate=False)
    mean_ns = np.rint(total_ns / calls).astype(np.int64)
    numbers = {"calls": calls, "total_ns": total_ns, "mean_ns": mean_ns}
    return kernels, {column: plain_text(one) for column, one in texts.items()} | numbers


def _main_codes(kernel: Ints, kernels: int, code: Ints, time_ns: Ints) -> Ints:
    """Return each kernel's code with most time, the highest in a tie, or NO_LINK if it has none."""
    rows = np.flatnonzero(code != NO_LINK)
    pair, first = grouped(kernel[rows] * (int(code.max(initial=0)) + 1) + code[rows])
    total_ns, examples = sum_by(pair, time_ns[rows], len(first)), rows[first]
    examples = examples[np.lexsort((code[examples], total_ns))]
    main = np.full(kernels, NO_LINK)
    main[kernel[examples]] = code[examples]  # the last stays
    return main


def _main(found: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Return for each kernel the values of the columns that account for most of its time."""
    return picked(_by_time(found, columns).drop_duplicates("kernel").set_index("kernel"), columns)


def _by_time(found: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Return one call for each kernel and recorded value of the columns, most total time first."""
    value = _value_numbers(picked(found, columns))
    rows = np.flatnonzero(value != NO_LINK)
    pair = found["kernel"].to_numpy(np.int64) * (int(value.max(initial=0)) + 1) + value
    pair_of_row, pairs = pd.factorize(pair[rows])
    time_ns = sum_by(pair_of_row, ints(found, "duration_ns")[rows], len(pairs))
    example = np.empty(len(pairs), np.int64)
    example[pair_of_row] = rows
    return found.iloc[example[np.lexsort((pairs, time_ns))[::-1]]]


def _value_numbers(values: pd.DataFrame) -> Ints:
    """Number the distinct rows in sorted order, with NO_LINK for a row that is all null."""
    if list(values.dtypes) == ["category"]:  # its codes are such numbers, and cost no time
        return codes(values, values.columns[0])
    number = values.groupby(list(values), dropna=False).ngroup()
    return np.where(values.isna().all(axis=1), NO_LINK, number)


def _operators(found: pd.DataFrame) -> pd.DataFrame:
    main = _by_time(found, ["operator"]).groupby("kernel").head(_OPERATORS_LISTED)
    listed: defaultdict[int, list[str]] = defaultdict(list)
    for kernel, name in zip(main["kernel"].tolist(), main["operator"].tolist(), strict=True):
        listed[kernel].append(name)
    names = pd.array([*map(", ".join, listed.values())], TEXT)
    return table_of({"operators": names}, pd.Index(list(listed), dtype="int64"))


def _spread(found: pd.DataFrame) -> pd.DataFrame:
    """Return the spread of each kernel's durations. It is empty for an aggregated trace."""
    times = found.groupby("kernel")["duration_ns"]
    table = pd.DataFrame(
        {
            "min_ns": times.min(),
            "median_ns": percentile(times, 0.5),
            "p95_ns": percentile(times, 0.95),
            "max_ns": times.max(),
            "std_ns": times.std(ddof=0).round(),
        }
    ).astype("Int64")
    return table.iloc[:0] if "occurrences" in found else table


def _uses_tensor_cores(trace: Trace, found: pd.DataFrame) -> "pd.Series[bool]":
    """Ask the vendor which kernels use tensor cores. If it cannot tell, only matrix kernels may."""
    names = found["name"].cat.remove_unused_categories().to_frame()
    with blaming(trace.vendor, "uses_tensor_cores"):
        answers = pd.array([*map(trace.uses_tensor_cores, names["name"].cat.categories)], "boolean")
    uses = pd.Series(answers[codes(names, "name")], found.index)
    cannot = found["family"].notna() & ~among(found, "family", MATRIX_FAMILIES)
    return uses.mask(uses.isna() & cannot, False)


def _by_family(found: pd.DataFrame) -> pd.DataFrame:
    """Return totals by family. `tensor_core_share` is of the time in which their use is known."""
    known_ns = found["duration_ns"].where(found["tensor_cores"].notna(), 0)
    found = found.assign(
        known_ns=known_ns, tensor_ns=known_ns * found["tensor_cores"].fillna(False)
    )
    groups = found.groupby("family", dropna=False, observed=True)
    sums = groups[["calls", "duration_ns", "known_ns", "tensor_ns"]].sum().astype("int64")
    table = {
        "kernels": groups["kernel"].nunique(),
        "calls": sums["calls"],
        "total_ns": sums["duration_ns"],
        "mean_ns": (sums["duration_ns"] / sums["calls"]).round().astype("int64"),
        "tensor_core_share": sums["tensor_ns"] / sums["known_ns"],
    }
    return pd.DataFrame(table).reset_index()


def _largest_first(table: pd.DataFrame) -> pd.DataFrame:
    key = "name" if "name" in table else "family"
    return table.sort_values(["total_ns", key, "rank"], ascending=[False, True, True])


KERNELS = Analysis(
    "kernels",
    "Time by kernel, with its family, spread, operators and launch shape.",
    kernels,
    options=(Option("by", "A row for each name, or family.", "name", choices=("name", "family")),),
    combine=_largest_first,
    reads="totals",
)
