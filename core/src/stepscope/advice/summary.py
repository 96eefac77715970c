"""The figures of the summary, gathered from the tables."""

from functools import cached_property

import attrs
import numpy as np
import pandas as pd

from stepscope.advice.diagnosis import BRIEF_DIAGNOSIS
from stepscope.advice.findings import FINDINGS
from stepscope.advice.plan import START_OF_PLAN
from stepscope.analysis.collectives.facts import world_size
from stepscope.analysis.groups import grouped
from stepscope.analysis.mean_step import per_rank_and_step, steps_by_rank
from stepscope.analysis.tables.devices import DEVICES
from stepscope.analysis.tables.idle import IDLE
from stepscope.analysis.tables.kernels import kernel_totals
from stepscope.analysis.tables.operators import OPERATORS, SUMS, slices
from stepscope.analysis.tables.steps import COUNTED_STEPS
from stepscope.analysis.tables.stragglers import STRAGGLERS
from stepscope.analysis.tables.utilization import SAMPLED_UTILIZATION
from stepscope.analysis.tabulation import table_from
from stepscope.hooks.analysis import Analysis, Scope
from stepscope.model.columns import ints, ints_at
from stepscope.model.counting import has_lost_steps, kept_by_every_rank
from stepscope.model.diagnostics import MAY_PASS, UNKNOWN_DEVICE_WORK
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import CATEGORIES
from stepscope.session.collection import Session
from stepscope.session.request import Request, Selection
from stepscope.session.runner import Results, run
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import TEXT, array_of
from stepscope.support.wording import encodable

_OUTLYING_SHARE = 0.1
_BRIEF = {
    key: Request(attrs.evolve(analysis, uses=[BRIEF_DIAGNOSIS]))
    for key, analysis in (("findings", FINDINGS), ("plan", START_OF_PLAN))
}
_OF_A_FILE = {
    "source": TEXT,
    "vendor": TEXT,
    "steps": "int64",
    "has_lost": "bool",
    "world": "int64",
}


@frozen(eq=False, repr=False)
class Summary:
    """The tables behind a summary, and the figures that are derived from them."""

    files: pd.DataFrame
    steps: pd.DataFrame  # only the rows that count in a mean
    devices: pd.DataFrame
    idle: pd.DataFrame  # likewise
    operators: pd.DataFrame  # largest `time_ns` first
    kernels: pd.DataFrame  # likewise
    diagnostics: pd.DataFrame
    findings: pd.DataFrame
    plan: pd.DataFrame  # only its first rows
    stragglers: pd.DataFrame | None  # None for a single rank
    utilization: pd.DataFrame  # of a long trace, only some steps
    ranks_a_mean_step: bool  # or else `operators` and `kernels` are sums

    @property
    def has_timeline(self) -> bool:
        """Whether there is a mean step. An aggregated trace has only totals."""
        return bool(len(self.steps)) and not self.is_aggregated

    @cached_property
    def is_aggregated(self) -> bool:
        return bool((self.diagnostics["code"] == "aggregated").any())

    @property
    def incomplete_steps(self) -> int:
        """How many of a rank's steps are left out of the means."""
        counted = self.windows["rank"].value_counts()
        return int(self.files["steps"].max() - max(counted, default=0))

    @cached_property
    def knows_devices(self) -> bool:
        return not (self.diagnostics["code"] == UNKNOWN_DEVICE_WORK).any()

    @property
    def has_device(self) -> bool:
        return not self.devices.empty

    @cached_property
    def windows(self) -> pd.DataFrame:
        """One row for each step of each rank. A rank's devices share its windows."""
        return self.steps.drop_duplicates(["rank", "step"])

    @cached_property
    def breakdown(self) -> "pd.Series[float]":
        """The mean time of each category, over steps, devices and ranks."""
        return pd.Series({category: self.steps[f"{category}_ns"].mean() for category in CATEGORIES})

    @cached_property
    def idle_causes(self) -> "pd.Series[float]":
        """The mean idle time of each cause, over steps, devices and ranks, largest first."""
        sums = (
            self.idle.groupby("cause")["idle_ns"].sum().sort_values(ascending=False, kind="stable")
        )
        return sums / max(self.steps["device"].count(), 1)

    @cached_property
    def compute_shares(self) -> "pd.Series[float]":
        """For each rank and device, the share of its windows spent in compute."""
        sums = self.steps.groupby(["rank", "device"])[["device_compute_ns", "duration_ns"]].sum()
        return (sums["device_compute_ns"] / sums["duration_ns"]).dropna()

    @cached_property
    def outliers(self) -> pd.DataFrame:
        """The ranks in whose mean step one `part` takes much longer than in the others'."""
        if self.stragglers is None:
            return table_from([], {"rank": "int64", "part": TEXT, "extra_ns": "float64"})
        extra = self.stragglers.set_index("rank").filter(like="extra_").astype("float64")
        rows = extra.melt(var_name="part", value_name="extra_ns", ignore_index=False).reset_index()
        rows = rows[rows["extra_ns"] > _OUTLYING_SHARE * self.windows["duration_ns"].median()]
        rows = rows.sort_values(["extra_ns", "rank"], ascending=[False, True])
        largest: pd.DataFrame = rows.drop_duplicates("rank")
        return largest.assign(part=[name.split("_")[1] for name in largest["part"]])


def summarize(session: Session, selection: Selection, *, is_brief: bool = False) -> Summary:
    """Return the summary. A brief one has only what its text shows of the findings."""

    def compute() -> Summary:
        requests = summary_requests(session, selection) | (_BRIEF if is_brief else {})
        return summary_of(run(session, requests, selection))

    return session.remember(
        ("summary", selection, is_brief),
        compute,
        is_final=lambda summary: MAY_PASS.isdisjoint(summary.diagnostics["code"]),
    )


def summary_requests(session: Session, selection: Selection) -> dict[str, Request]:
    """Request the summary's tables. The large ones run beside the findings, which take longest."""
    return {
        "files": Request(FILES),
        "kernel totals": Request(KERNEL_TOTALS, aside=True, for_a_mean=True),
        "counted steps": Request(COUNTED_STEPS, aside=True),
        "devices": Request(DEVICES, aside=True),
        "idle": Request(IDLE, aside=True),
        "counted operators": Request(OPERATORS, aside=True, for_a_mean=True),
        "utilization": Request(SAMPLED_UTILIZATION, aside=True),
        "findings": Request(FINDINGS),
        "plan": Request(START_OF_PLAN),
        **({"stragglers": Request(STRAGGLERS)} if is_whole_job(session, selection) else {}),
    }


def is_whole_job(session: Session, selection: Selection) -> bool:
    return len(session.ranks) > 1 and selection.rank is None


def steps_in_the_mean(counted: pd.DataFrame, files: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of COUNTED_STEPS without the steps that another rank has lost."""
    return counted[
        kept_by_every_rank(counted, ints_at(files, "rank", array_of(files, "has_lost")).tolist())
    ]


def _in_steps(idle: pd.DataFrame, steps: pd.DataFrame) -> pd.DataFrame:
    """Return the idle rows whose rank, step and device have a row of `steps`."""
    keys = (np.append(ints(steps, one), ints(idle, one)) for one in ("rank", "step", "device"))
    group, first = grouped(*keys)
    return idle[first[group[len(steps) :]] < len(steps)].reset_index(drop=True)


def summary_of(results: Results) -> Summary:
    """Build the summary from results that have at least the tables of `summary_requests`."""
    tables = results.tables
    files, devices = tables["files"], tables["devices"]
    steps = steps_in_the_mean(tables["counted steps"], files)
    idle = _in_steps(tables["idle"], steps)
    kernels, operators = tables["kernel totals"], tables["counted operators"]
    is_aggregated = (results.diagnostics["code"] == "aggregated").any()
    if counts := {} if is_aggregated else steps_by_rank(tables["counted steps"]):
        kernels = per_rank_and_step(kernels, ["calls", "total_ns"], counts)
        operators = per_rank_and_step(operators, SUMS, counts)
    names = kernels.sort_values("total_ns", ascending=False, kind="stable").groupby("name")
    by_name = pd.DataFrame(
        {
            "family": names["family"].first(),
            "precision": names["precision"].first(),
            "calls": names["calls"].sum(),
            "time_ns": names["total_ns"].sum(),
        }
    ).reset_index()
    return Summary(
        files,
        steps,
        devices,
        idle,
        slices(operators, "host_self" if devices.empty else "device_self"),
        by_name.sort_values("time_ns", ascending=False, kind="stable"),
        results.diagnostics,
        tables["findings"],
        tables["plan"],
        tables.get("stragglers"),
        tables["utilization"],
        bool(counts),
    )


def _file(trace: Trace, scope: Scope) -> pd.DataFrame:
    row = encodable(trace.source), trace.vendor, scope.holds(trace.shared_steps).sum()
    return table_from(
        [(*row, has_lost_steps(trace.diagnostics), world_size(trace) or 0)], _OF_A_FILE
    )


FILES = Analysis("files", "", _file, reads="totals")
KERNEL_TOTALS = Analysis("kernel totals", "", kernel_totals, reads="totals")
