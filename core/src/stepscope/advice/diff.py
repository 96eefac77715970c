"""How the mean step of one run differs from that of another."""

from typing import Any

import numpy as np
import pandas as pd

from stepscope.advice.sides import FAMILY, KERNEL, ON_DEVICE, ON_HOST, Side, comparable
from stepscope.model.vocabulary import CATEGORIES
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import TEXT, concatenated
from stepscope.support.wording import listed

# Student's t for a two-sided 95% interval, by degrees of freedom. It is nearly linear in 1/df.
_T = {
    **{np.inf: 1.960, 30: 2.042, 15: 2.131, 10: 2.228, 7: 2.365, 5: 2.571, 4: 2.776},
    **{3: 3.182, 2.5: 3.575, 2: 4.303, 1.5: 6.017, 1: 12.706},
}

STEP, CATEGORY = "step", "category"
KINDS = (STEP, CATEGORY, FAMILY, KERNEL, ON_DEVICE, ON_HOST)
APPEARED, GONE = "appeared", "gone"
_COLUMNS = {
    **{"kind": TEXT, "name": TEXT, "base_ns": "Int64", "new_ns": "Int64", "change_ns": "Int64"},
    **{"change_share": "float64", "margin_ns": "Int64", "status": TEXT},
    **{"base_calls": "float64", "new_calls": "float64", "includes": TEXT},
}


@frozen(eq=False, repr=False)
class Diff:
    """Two runs compared. `table` has the step's row, then each kind, largest change first.

    `launches` has the kernels of each `operator`, with their times and calls on either side.
    """

    base: Side
    new: Side
    table: pd.DataFrame
    launches: pd.DataFrame

    @property
    def step(self) -> dict[Any, Any]:
        return self.table.head(1).to_dict("records")[0]

    @property
    def diagnostics(self) -> pd.DataFrame:
        """The diagnostics of both sides. Each message starts with the name of its side."""
        sides = {"base": self.base.diagnostics, "new": self.new.diagnostics}
        return pd.concat(
            [rows.assign(message=f"{side}: " + rows["message"]) for side, rows in sides.items()],
            ignore_index=True,
        )

    @property
    def unseen(self) -> str | None:
        """Why the comparison does not cover the whole job, if it does not."""
        for lacking, side in (("new", self.base), ("base", self.new)):
            if side.left_out:
                ranks = f"rank {listed(map(str, side.left_out), ', ')}"
                return f"the {lacking} run has no complete step of {ranks}"
        return None

    @property
    def with_other_kernels(self) -> list[str]:
        """The operators that launch other kernels than before, the largest change first."""
        launches = self.launches
        sides = launches.groupby("operator")[["base_calls", "new_calls"]].sum()
        differs = launches["operator"][(launches[["base_calls", "new_calls"]] == 0).any(axis=1)]
        wanted = sides.index[sides.all(axis=1)].intersection(pd.Index(differs))
        names = self.table.loc[self.table["kind"] == ON_DEVICE, "name"]
        return names[names.isin(wanted)].tolist()

    def top(self, count: int | None) -> pd.DataFrame:
        return self.table if count is None else self.table.groupby("kind", sort=False).head(count)


def diff_of(base: Side, new: Side) -> Diff:
    base, new = comparable(base, new)
    parts, launches = [base.parts, new.parts], [base.launches, new.launches]
    if set(base.files["vendor"]) != set(new.files["vendor"]):
        homes = _homes(base.parts, new.parts), _homes(new.parts, base.parts)
        parts = list(map(_lined_up, parts, homes))
        launches = [
            one.assign(operator=one["operator"].map(home).fillna(one["operator"]))
            for one, home in zip(launches, homes, strict=True)
        ]
    table = concatenated([_step_rows(base.steps, new.steps), _part_rows(*parts)])
    times = ["base_ns", "new_ns", "margin_ns"]
    table[times] = table[times].astype("float64").round()
    table["change_ns"] = table["new_ns"] - table["base_ns"]
    table["change_share"] = table["change_ns"] / table["base_ns"].where(table["base_ns"] > 0)
    size_ns = table["change_ns"].abs().fillna(table["base_ns"]).fillna(table["new_ns"])
    order = np.lexsort((-size_ns, pd.Index(KINDS).get_indexer(pd.Index(table["kind"]))))
    table = table.iloc[order].reindex(columns=list(_COLUMNS)).astype(_COLUMNS)
    return Diff(base, new, table.reset_index(drop=True), _side_by_side(*launches))


def _side_by_side(base: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Return each operator's kernels, the longest first. A side that lacks one has zero."""
    rows = concatenated(
        one.rename(columns={"time_ns": f"{side}_ns", "calls": f"{side}_calls"})
        for side, one in (("base", base), ("new", new))
    )
    table = rows.groupby(["operator", "name"], as_index=False).sum()
    return table.sort_values(["base_ns", "new_ns"], ascending=False, ignore_index=True)


def _step_rows(base: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    columns = {(STEP, STEP): "duration_ns"} | {(CATEGORY, one): f"{one}_ns" for one in CATEGORIES}
    rows = [
        {
            **{"kind": kind, "name": name, "base_ns": base[column].mean()},
            **{"new_ns": new[column].mean(), "margin_ns": _margin(base[column], new[column])},
            **({"base_calls": len(base), "new_calls": len(new)} if kind == STEP else {}),
        }
        for (kind, name), column in columns.items()
        if kind == STEP or base[column].any() or new[column].any()
    ]
    return pd.DataFrame(rows)


def _margin(base: "pd.Series[float]", new: "pd.Series[float]") -> float:
    """Return half the width of Welch's 95% interval for the change, or NaN with a single step."""
    if min(len(base), len(new)) < 2:
        return np.nan
    variances = np.array([np.var(one, ddof=1) / len(one) for one in (base, new)])
    if not variances.any():
        return 0.0
    freedom = variances.sum() ** 2 / (variances**2 / [len(base) - 1, len(new) - 1]).sum()
    t = np.interp(1 / freedom, [1 / one for one in _T], list(_T.values()))
    return float(t * np.sqrt(variances.sum()))


def _part_rows(base: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Compare the parts. A missing part took no time, unless its side recorded none of its kind."""
    keys = ["kind", "name"]
    base, new = (
        one.reindex(columns=[*keys, "time_ns", "calls", "includes"]) for one in (base, new)
    )
    as_objects = dict.fromkeys(keys, object)  # Arrow cannot join two empty columns
    base, new = base.astype(as_objects), new.astype(as_objects)
    both = base.merge(new, how="outer", on=keys, suffixes=("_base", "_new"))
    table = both[keys].assign(status=None)
    for side, own, status in (("base", base, APPEARED), ("new", new, GONE)):
        lacks = both[f"time_ns_{side}"].isna() & both["kind"].isin(own["kind"])
        table[f"{side}_ns"] = both[f"time_ns_{side}"].mask(lacks, 0)
        table[f"{side}_calls"] = both[f"calls_{side}"].mask(lacks, 0)
        table.loc[lacks, "status"] = status
    # If both sides run an operator on the host, its device work has neither appeared nor gone.
    on_host = table.loc[(table["kind"] == ON_HOST) & table["status"].isna(), "name"]
    table.loc[(table["kind"] == ON_DEVICE) & table["name"].isin(on_host), "status"] = None
    included = both[["includes_base", "includes_new"]].to_numpy()
    table["includes"] = [
        ", ".join(one for one in row if isinstance(one, str)) or None for row in included
    ]
    return table


def _homes(own: pd.DataFrame, other: pd.DataFrame) -> dict[str, str]:
    """Return the operator that each of `own` counts under, to compare with another vendor's.

    Each vendor has its own operators inside a shared one, such as a convolution. An operator that
    the other side lacks counts under the nearest enclosing operator that both have.
    """
    operators = own[own["kind"] == ON_HOST]
    inside = dict(zip(operators["name"], operators["inside"], strict=True))
    shared = set(other.loc[other["kind"] == ON_HOST, "name"])

    def home(name: str) -> str:
        seen, found = set(), name
        while found in inside and found not in shared and found not in seen:
            seen.add(found)
            found = inside[found]
        return found if found in shared else name

    return {name: home(name) for name in inside}


def _lined_up(own: pd.DataFrame, homes: dict[str, str]) -> pd.DataFrame:
    """Return the parts with each operator counted under its home."""
    operators = own[own["kind"] == ON_HOST]
    name = own["name"].map(homes).mask(own["kind"].isin([FAMILY, KERNEL])).fillna(own["name"])
    moved = name != own["name"]
    keys = [own["kind"], name]
    table = own[["time_ns"]].assign(calls=own["calls"].mask(moved, 0)).groupby(keys).sum()
    calls = operators.set_index("name")["calls"].reindex(table.index.get_level_values("name"))
    table["calls"] = table["calls"].mask(table["calls"] == 0, calls.to_numpy())
    table["includes"] = own["name"][moved].groupby([key[moved] for key in keys]).agg(", ".join)
    return table.reset_index()
