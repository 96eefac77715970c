"""What a table's times are on the terminal: a mean step or a sum, and where starts count from."""

from collections.abc import Collection, Iterator
from functools import cached_property

import pandas as pd

from stepscope.analysis.mean_step import STEPS_SUMMED, per_step, steps_by_rank
from stepscope.analysis.tables import operators
from stepscope.analysis.tables.modules import PASSES
from stepscope.output.picking import IN_A_MEAN_STEP
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import TEXT
from stepscope.support.wording import counted, listed

INSTANTS = ("start_ns", "end_ns")
# Ranks that begin further apart are on clocks that have nothing in common.
_ONE_CLOCK_NS = 600 * 10**9
_COLLECTIVES = "device_collectives"


def category_label(category: str, has_device: bool) -> str:
    """Return what to call a category. A job with no device has no device's collectives."""
    return "collectives" if category == _COLLECTIVES and not has_device else category


@frozen
class Sums:
    """The `columns` of a table that add up over steps, in the forms `by` or else in all.

    With `has_mean` false, a mean step would mislead, as for a compile that happens once.
    `of_complete_steps` says that even the sums leave out all else, and `but` names any other gap.
    """

    columns: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    has_mean: bool = True
    of_complete_steps: bool = False
    but: str = ""


_OF_CALLS = ("calls", "total_ns")
_OF_MODULES = tuple(
    f"{side}_{part}_ns" for side in ("host", "device") for part in ("self", "total", *PASSES)
)
# Our tables that sum over steps, by name.
SUMS = {
    "kernels": Sums((*_OF_CALLS, "overruns")),
    "operators": Sums(operators.SUMS),
    "devices": Sums(("events", "busy_ns", "communication_ns", "exposed_communication_ns")),
    "idle": Sums(("idle_ns",), by=("cause",), of_complete_steps=True),
    "syncs": Sums(_OF_CALLS),
    "copies": Sums((*_OF_CALLS, "bytes")),
    "modules": Sums(("calls", *_OF_MODULES)),
    "annotations": Sums(("calls", *_OF_MODULES)),
    "stacks": Sums(("self_ns",)),
    "roofline": Sums(("calls", "time_ns", "flops", "bytes")),
    "sequences": Sums(("count", "total_ns", "fusable_ns")),
    "collectives": Sums(
        (*_OF_CALLS, "bytes", "wait_ns", "transfer_ns"),
        by=("name",),
        but=", but for any step that another rank lacks",
    ),
    "critical-path": Sums(
        ("time_ns",), by=("name", "category", "operator", "kernel"), of_complete_steps=True
    ),
    "stragglers": Sums(("delay_caused_ns", "wait_ns"), by=("rank",), of_complete_steps=True),
    "launches": Sums(by=("name",), has_mean=False),
    "memory": Sums(by=("operator",), has_mean=False),
    "serving": Sums(by=("phase", "batch"), has_mean=False, of_complete_steps=True),
    "compiled": Sums(has_mean=False),
    "counters": Sums(has_mean=False),
}


@frozen(eq=False, repr=False)
class Basis:
    """The `extent` table of the ranks, the `sums` of the table shown, and what was asked for."""

    extent: pd.DataFrame
    sums: Sums | None = None
    wants_mean: bool = True
    has_chosen_steps: bool = False
    shares_a_clock: bool = False  # the table has put all ranks on one

    @cached_property
    def has_device(self) -> bool:
        return bool(self.extent["device"].notna().any())

    @cached_property
    def counted(self) -> pd.DataFrame:
        """A row for each `rank`, `step` and `device` that count in a mean."""
        return self.extent.dropna(subset="step")[["rank", "step", "device"]]

    def steps_of(self, table: pd.DataFrame) -> dict[int, int]:
        """Return the number of steps that each rank's sums are divided by. It is empty for sums."""
        if not (self.sums and self.sums.has_mean and self.wants_mean):
            return {}
        if "steps" in table:  # each row says how many it sums
            return dict(table.loc[table["steps"] > 0, ["rank", "steps"]].to_numpy().tolist())
        steps: dict[int, int] = table.attrs.get(STEPS_SUMMED, steps_by_rank(self.counted))
        return steps

    def hides_rows(self, table: pd.DataFrame) -> bool:
        """Whether the sums may have rows that the mean step lacks."""
        is_mean = self.sums and not self.sums.of_complete_steps and self.steps_of(table)
        return bool(is_mean and self.has_device and self.extent["has_more"].any())

    def converted(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the table with means for sums, and with starts that count from the trace's."""
        if self.sums and (steps := self.steps_of(table)):
            table = per_step(table, self.sums.columns, steps)
        if instants := self._instants(table):
            origin_ns = self._origins(table)
            table = table.assign(**{column: table[column] - origin_ns for column in instants})
        return table

    def relabelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the table with the words that its categories have on the terminal."""
        label = category_label(_COLLECTIVES, self.has_device)
        categories = table.columns.intersection(["category", "limit"])
        changed = (one for one in categories if label != _COLLECTIVES and table[one].dtype == TEXT)
        return table.assign(**{one: table[one].replace(_COLLECTIVES, label) for one in changed})

    def headers(self, table: pd.DataFrame) -> dict[str, str]:
        """Return the columns that the terminal heads differently, with their names there."""
        label = category_label(_COLLECTIVES, self.has_device)
        return {f"{_COLLECTIVES}_ns": f"{label}_ns"} | (
            IN_A_MEAN_STEP if self.steps_of(table) else {}
        )

    def words(self, table: pd.DataFrame, shown: Collection[str]) -> Iterator[str]:
        """Say what the table's sums are, and its starts, as far as its `shown` columns have any."""
        sums = self.sums
        has_sums = sums is not None and not (sums.columns and set(shown).isdisjoint(sums.columns))
        if has_sums and (steps := self.steps_of(table)):
            yield from self._of_means(steps, is_by_device="device" in table)
        elif has_sums:
            yield f"Totals and counts are sums over {self._all_steps()}."
        if not set(shown).isdisjoint(INSTANTS) and self._instants(table):
            whose = "the trace's" if self._is_on_one_clock else "each rank's"
            origin = "the earliest action" if self.shares_a_clock else f"{whose} start"
            yield f"Starts count from {origin}."

    def _of_means(self, steps: dict[int, int], is_by_device: bool) -> Iterator[str]:
        least, most = min(steps.values()), max(steps.values())
        of = f"{most:,}" if least == most else f"{least:,} to {most:,}"
        which = f"a mean step (of {of})" if most > 1 else "one step"
        devices = self.extent.groupby("rank")["device"].nunique().max()
        over = (
            f", summed over a rank's {devices} devices" if devices > 1 and not is_by_device else ""
        )
        is_part = self.has_chosen_steps or (self.sums and self.sums.of_complete_steps)
        whole = "the steps" if is_part else "the whole trace"
        yield f"Totals and counts are for {which}{over}. --sum adds up {whole}."
        if lacking := sorted(set(self.extent["rank"].tolist()) - set(steps)):
            yield f"Left out, with no complete step: rank {listed(map(str, lacking), ', ')}."

    def _all_steps(self) -> str:
        if self.sums and self.sums.of_complete_steps:
            return counted(self.counted["step"].nunique(), "complete step")
        whole = "the chosen steps" if self.has_chosen_steps else "the whole trace"
        return whole + (self.sums.but if self.sums else "")

    def _instants(self, table: pd.DataFrame) -> list[str]:
        """Return the columns on the trace's clock. A plugin's may count from something else."""
        if "rank" not in table or table.empty:
            return []
        found = [one for one in INSTANTS if one in table and table[one].dtype.kind == "i"]
        return [one for one in found if (table[one] >= self._origins(table)).fillna(True).all()]

    def _origins(self, table: pd.DataFrame) -> "pd.Series[int] | int":
        if self.shares_a_clock:
            return int(table["start_ns"].min())
        origins = self._starts["first_ns"]
        if self._is_on_one_clock:
            origins = self._since_1970.min() - self._starts["base_time_ns"]
        return origins.astype("Int64").reindex(table["rank"]).set_axis(table.index)

    @cached_property
    def _starts(self) -> pd.DataFrame:
        return self.extent.drop_duplicates("rank").set_index("rank")

    @cached_property
    def _since_1970(self) -> "pd.Series[int]":
        return self._starts["first_ns"] + self._starts["base_time_ns"]

    @cached_property
    def _is_on_one_clock(self) -> bool:
        return bool(self._since_1970.max() - self._since_1970.min() < _ONE_CLOCK_NS)
