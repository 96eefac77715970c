"""Gathers the tables of a report: one pass over all ranks, then the details of one rank."""

import attrs
import pandas as pd

from stepscope.advice.summary import (
    KERNEL_TOTALS,
    Summary,
    is_whole_job,
    summary_of,
    summary_requests,
)
from stepscope.analysis.peaks import given_spec, specs_of
from stepscope.analysis.tables.collectives import COLLECTIVES, selected_calls, totals_by_name
from stepscope.analysis.tables.kernels import KERNELS
from stepscope.analysis.tables.memory import MEMORY
from stepscope.analysis.tables.modules import MODULES
from stepscope.analysis.tables.operators import OPERATORS
from stepscope.analysis.tables.roofline import ROOFLINE
from stepscope.analysis.tables.steps import STEPS
from stepscope.analysis.tables.stragglers import STRAGGLERS
from stepscope.analysis.tables.utilization import SAMPLED_UTILIZATION
from stepscope.analysis.tabulation import finished
from stepscope.hooks.analysis import Analysis, Job
from stepscope.hooks.declarations import DeviceSpec
from stepscope.hooks.manager import Hooks
from stepscope.model.diagnostics import PLUGIN_SET_ASIDE, as_table
from stepscope.model.trace import Trace
from stepscope.reporting.plugin_sections import PluginSection, sections_of
from stepscope.reporting.step_views import CHAINS, Focus, StepView, focus_of, step_views
from stepscope.session.collection import Session
from stepscope.session.request import OWN_TABLES, Request, Selection, offered
from stepscope.session.runner import Outcome, as_trusted, run, run_one
from stepscope.support.pandas_versions import concatenated


@attrs.frozen(eq=False)
class Details:
    """What the report shows of one rank. An aggregated trace has no `focus`, and empty tables."""

    focus: Focus | None
    views: list[StepView]
    specs: list[DeviceSpec]
    diagnostics: pd.DataFrame
    roofline: Outcome
    modules: Outcome
    memory: Outcome
    memory_peaks: pd.DataFrame
    memory_by_operator: pd.DataFrame


@attrs.frozen(eq=False)
class Report:
    """All that the page shows. The operators, kernels and collectives are summed over ranks.

    `steps` has every row of that table, and the summary only those that count in a mean. `lateness`
    is the `stragglers` table by step, which a single rank does not have.
    """

    summary: Summary
    selection: Selection
    details: Details
    steps: pd.DataFrame
    operators: pd.DataFrame
    operators_by_shape: pd.DataFrame
    kernels: pd.DataFrame
    collectives: Outcome
    lateness: pd.DataFrame | None
    of_plugins: dict[str, tuple[Analysis, Outcome]]
    plugin_sections: list[PluginSection]


def gather(
    session: Session, selection: Selection, device_spec: str, *, with_plugins: bool = True
) -> Report:
    hooks = session.hooks.isolating()
    if device_spec:
        given_spec(device_spec, hooks)  # refuses a bad one before the long pass
    whole_job = is_whole_job(session, selection)
    collectives = Request(_OVER_RANKS) if whole_job else Request(COLLECTIVES, {"by": "name"})
    theirs = _tables_of_plugins(hooks) if with_plugins else {}
    requests = {
        **summary_requests(session, selection),
        "utilization": Request(SAMPLED_UTILIZATION, {"device_spec": device_spec}),
        "chains": Request(CHAINS),
        "steps": Request(STEPS),
        "operators": Request(OPERATORS),
        "by shape": Request(OPERATORS, {"by_shape": True}),
        "kernels": Request(KERNEL_TOTALS if whole_job else KERNELS),
        **({"collectives": collectives} if len(session.ranks) > 1 else {}),
        **({"lateness": Request(STRAGGLERS, {"by": "step"})} if whole_job else {}),
        **theirs,
    }
    results = run(session, requests, selection)
    summary, tables = summary_of(results), results.tables
    shown = summary.steps if len(summary.steps) else tables["steps"]
    focus = None if shown.empty or summary.is_aggregated else focus_of(shown, summary.stragglers)
    trace = session.trace(focus.rank if focus else int(summary.files["rank"].iloc[0]))
    details = _details_of(trace, focus, tables["chains"], selection, hooks, device_spec)
    sections = sections_of(session, selection, trace, hooks) if with_plugins else []
    return Report(
        attrs.evolve(summary, diagnostics=_with_failures(summary.diagnostics, details, hooks)),
        selection,
        details,
        tables["steps"],
        _summed(tables["operators"], ["name", "kind"]),
        _summed(tables["by shape"], ["name", "input_shapes", "kind"]),
        _summed_kernels(tables["kernels"]) if whole_job else tables["kernels"],
        # A lone rank's collectives get their own pass, to keep their warnings in their section.
        results.outcome("collectives")
        if "collectives" in tables
        else run_one(session, collectives, selection),
        tables.get("lateness"),
        {key: (request.analysis, results.outcome(key)) for key, request in theirs.items()},
        sections,
    )


def _with_failures(diagnostics: pd.DataFrame, details: Details, hooks: Hooks) -> pd.DataFrame:
    """Add the warnings on plugins that failed outside the pass over all ranks."""
    later = concatenated([details.diagnostics, as_table(hooks.failures)]).drop_duplicates("message")
    is_new = (later["code"] == PLUGIN_SET_ASIDE) & ~later["message"].isin(diagnostics["message"])
    return concatenated([diagnostics, later[is_new]]) if is_new.any() else diagnostics


def _details_of(
    trace: Trace,
    focus: Focus | None,
    chains: pd.DataFrame,
    selection: Selection,
    hooks: Hooks,
    device_spec: str,
) -> Details:
    requests = {
        "roofline": Request(ROOFLINE, {"device_spec": device_spec}),
        "modules": Request(MODULES),
        **{by: Request(MEMORY, {"by": by}) for by in ("time", "peak", "operator")},
    }
    alone = Session({trace.rank: trace}, hooks=hooks)
    results = run(alone, requests, Selection(steps=selection.steps))
    of_devices = hooks.surviving(lambda: specs_of(as_trusted(trace, hooks), device_spec, hooks))
    specs = {one.name: one for one in of_devices.values() if one}
    views = list(step_views(trace, focus, chains)) if focus else []
    return Details(
        focus,
        views,
        list(specs.values()),
        results.diagnostics,
        results.outcome("roofline"),
        results.outcome("modules"),
        results.outcome("time"),
        results.tables["peak"],
        results.tables["operator"],
    )


def _tables_of_plugins(hooks: Hooks) -> dict[str, Request]:
    hooks.surviving(hooks.analyses)  # so that the report names one that fails to declare them
    return {
        f"{request.plugin}: {name}": attrs.evolve(request, may_fail=True)
        for name, request in sorted(offered(hooks).items())
        if request.plugin != OWN_TABLES
    }


def _summed(operators: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    groups = operators.drop(columns="rank").groupby(keys, dropna=False, as_index=False)
    return groups.sum(min_count=1).sort_values(["device_self_ns", "host_self_ns"], ascending=False)


def _summed_kernels(kernels: pd.DataFrame) -> pd.DataFrame:
    groups = kernels.sort_values("total_ns", ascending=False, kind="stable").groupby(
        "name", as_index=False
    )
    table = groups.agg({"family": "first", "precision": "first", "calls": "sum", "total_ns": "sum"})
    table["mean_ns"] = (table["total_ns"] / table["calls"]).round().astype("int64")
    return table.sort_values("total_ns", ascending=False, kind="stable")


def _over_ranks(job: Job) -> pd.DataFrame:
    return finished(totals_by_name(selected_calls(job).assign(rank=0)))


_OVER_RANKS = attrs.evolve(COLLECTIVES, options=(), reduce=_over_ranks)
