"""Gathers what a report shows: one pass over all ranks, then the details of a few."""

from contextlib import nullcontext
from functools import partial

import attrs
import pandas as pd

from stepscope.advice.plan import IN_A_SUMMARY, PLAN
from stepscope.advice.summary import (
    KERNEL_TOTALS,
    Summary,
    is_whole_job,
    summary_of,
    summary_requests,
)
from stepscope.analysis.peaks import given_spec, specs_of
from stepscope.analysis.tables.collectives import COLLECTIVES, selected_calls, totals_by_name
from stepscope.analysis.tables.compiled import COMPILED
from stepscope.analysis.tables.kernels import KERNELS
from stepscope.analysis.tables.layers import Layers, layers_of
from stepscope.analysis.tables.memory import memory_tables
from stepscope.analysis.tables.modules import MODULES
from stepscope.analysis.tables.operators import OPERATORS
from stepscope.analysis.tables.pipeline import PIPELINE
from stepscope.analysis.tables.roofline import ROOFLINE
from stepscope.analysis.tables.serving import SERVING
from stepscope.analysis.tables.steps import STEPS
from stepscope.analysis.tables.utilization import SAMPLED_UTILIZATION
from stepscope.analysis.tabulation import finished
from stepscope.hooks.analysis import Analysis, Job, Scope
from stepscope.hooks.declarations import DeviceSpec
from stepscope.hooks.manager import Hooks
from stepscope.model.diagnostics import PLUGIN_SET_ASIDE, as_table
from stepscope.model.trace import Trace
from stepscope.reporting.entities import Entity, Kind
from stepscope.reporting.focus import LATENESS, PICK, Focus, is_split
from stepscope.reporting.marks import entities_of_plan, finding_entity, marks_of
from stepscope.reporting.origins import origins_of
from stepscope.reporting.plugin_sections import PluginSection, sections_of
from stepscope.reporting.relations import relations_of
from stepscope.reporting.timeline.layout import Extent, Piece, budgets_of, extents_of, pieces_of
from stepscope.reporting.timeline.tracks import RankEvents
from stepscope.session.collection import Session
from stepscope.session.computing import as_trusted, may_fork
from stepscope.session.request import OWN_TABLES, Request, Selection, offered
from stepscope.session.runner import Outcome, run, run_one
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import concatenated
from stepscope.support.processes import aside


@frozen(eq=False)
class Details:
    """The tables of the rank in focus. Those of an aggregated trace are empty."""

    rank: int
    diagnostics: pd.DataFrame
    roofline: Outcome
    modules: Outcome
    compiled: Outcome
    serving: pd.DataFrame
    memory: dict[str, pd.DataFrame]  # by the table's option `by`


@frozen(eq=False)
class Explored:
    """One rank's part in the timeline, and the `relations_of` what no earlier rank has."""

    pieces: list[Piece]
    relations: pd.DataFrame


@frozen(eq=False)
class Report:
    """All that the page shows. The operators, kernels and collectives are summed over ranks.

    `steps` has every row of that table, and the summary only those that count in a mean. `lateness`
    is the `stragglers` table by step, which a single rank does not have. A trace with no step has
    no `focus`. The `specs` and `layers` are those of the rank that has the `details`.
    """

    summary: Summary
    selection: Selection
    focus: Focus | None
    details: Details
    specs: list[DeviceSpec]
    layers: Layers
    explored: dict[int, Explored]
    plan: pd.DataFrame
    steps: pd.DataFrame
    operators: pd.DataFrame
    operators_by_shape: pd.DataFrame
    kernels: pd.DataFrame
    collectives: Outcome
    collectives_by_rank: pd.DataFrame | None
    lateness: pd.DataFrame | None
    pipeline: Outcome | None
    of_plugins: dict[str, tuple[Analysis, Outcome]]
    plugin_sections: list[PluginSection]


def gather(
    session: Session, selection: Selection, device_spec: str, *, with_plugins: bool = True
) -> Report:
    hooks = session.hooks.isolating()
    if device_spec:
        given_spec(device_spec, hooks)  # refuses a bad one before the long pass
    whole_job, has_peers = is_whole_job(session, selection), len(session.ranks) > 1
    theirs = _tables_of_plugins(hooks) if with_plugins else {}
    of_a_job = {"collectives": Request(_COLLECTIVES), "pipeline": Request(PIPELINE)}
    requests = {
        **summary_requests(session, selection),
        "utilization": Request(SAMPLED_UTILIZATION, {"device_spec": device_spec}, aside=True),
        "plan": Request(PLAN),
        "steps": Request(STEPS, aside=True),
        "pick": Request(PICK, is_table=False),
        "operators": Request(OPERATORS, {"by_shape": True}, aside=True),
        "kernels": Request(KERNEL_TOTALS if whole_job else KERNELS, aside=True),
        **(of_a_job if has_peers else {}),
        **(_OF_A_WHOLE_JOB if whole_job else {}),
        **theirs,
    }
    results = run(session, requests, selection)
    summary, tables, pick = summary_of(results), results.tables, results.values.pop("pick")
    trace = session.trace(pick.rank if pick else int(summary.files["rank"].iloc[0]))
    scope = Scope(hooks, steps=selection.steps)
    # The copy keeps it from the plugins that are set aside meanwhile, with or without a fork.
    of_rank = partial(_details_of, trace, selection, hooks.isolating(), device_spec)
    with aside(of_rank) if may_fork(session, trace) else nullcontext(of_rank) as details_of_rank:
        focus = pick.focus() if pick else None
        del pick  # it holds all that the pass has found on each rank
        advised = {*map(finding_entity, summary.findings["code"])}
        advised |= {*entities_of_plan(tables["plan"], focus)}
        specs = _distinct_specs(trace, hooks, device_spec)
        layers = layers_of(_timed(trace), scope)
        sections = sections_of(session, selection, trace, hooks) if with_plugins else []
        explored = _Explorer(scope, focus, advised).explore(session, trace, layers.members)
        # A lone rank's collectives get their own pass, to keep their warnings in their section.
        collectives = (
            results.outcome("collectives")
            if has_peers
            else run_one(session, of_a_job["collectives"], selection)
        )
        details = details_of_rank()
    diagnostics = _with_failures(summary.diagnostics, details, hooks)
    return Report(
        attrs.evolve(summary, diagnostics=diagnostics, plan=tables["plan"].head(IN_A_SUMMARY)),
        *(selection, focus, details, specs, layers, explored, tables["plan"], tables["steps"]),
        _summed(tables["operators"].drop(columns="input_shapes"), ["name", "kind"]),
        _summed(tables["operators"], ["name", "input_shapes", "kind"]),
        _summed_kernels(tables["kernels"]) if whole_job else tables["kernels"],
        collectives,
        tables.get("collectives by rank"),
        tables.get("lateness"),
        results.outcome("pipeline") if has_peers else None,
        {key: (request.analysis, results.outcome(key)) for key, request in theirs.items()},
        sections,
    )


def _distinct_specs(trace: Trace, hooks: Hooks, device_spec: str) -> list[DeviceSpec]:
    of_devices = hooks.surviving(lambda: specs_of(as_trusted(trace, hooks), device_spec, hooks))
    return list({one.name: one for one in of_devices.values() if one}.values())


def _timed(trace: Trace) -> Trace:
    """Return the trace, or none of its events if they are only totals."""
    return trace.select_steps(0, 0) if trace.is_aggregated else trace


def _with_failures(diagnostics: pd.DataFrame, details: Details, hooks: Hooks) -> pd.DataFrame:
    """Add the warnings on plugins that failed outside the pass over all ranks."""
    later = concatenated([details.diagnostics, as_table(hooks.failures)]).drop_duplicates("message")
    is_new = (later["code"] == PLUGIN_SET_ASIDE) & ~later["message"].isin(diagnostics["message"])
    return concatenated([diagnostics, later[is_new]]) if is_new.any() else diagnostics


def _details_of(trace: Trace, selection: Selection, hooks: Hooks, device_spec: str) -> Details:
    requests = {
        "roofline": Request(ROOFLINE, {"device_spec": device_spec}),
        **{one.name: Request(one) for one in (MODULES, COMPILED, SERVING)},
    }
    alone = Session({trace.rank: trace}, hooks=hooks)
    results = run(alone, requests, Selection(steps=selection.steps))
    scope = Scope(hooks, steps=selection.steps)
    return Details(
        trace.rank,
        results.diagnostics,
        roofline=results.outcome("roofline"),
        modules=results.outcome("modules"),
        compiled=results.outcome("compiled"),
        serving=results.tables["serving"],
        memory=memory_tables(_timed(trace), scope, ("time", "peak", "alive", "operator")),
    )


@frozen(eq=False)
class _Explorer:
    """Prepares the timeline and the details. `advised` has the findings that the page lists."""

    scope: Scope
    focus: Focus | None
    advised: set[Entity]

    def explore(self, session: Session, first: Trace, layers: pd.DataFrame) -> dict[int, Explored]:
        if self.focus is None:
            relations = relations_of(first, self.scope, origins_of(first, self.scope), None, ())
            return {first.rank: Explored([], relations)}
        extents, budgets, paid = extents_of(self.focus), budgets_of(self.focus), set[object]()
        on = {
            rank: partial(self._rank, self.focus, extents[rank], budgets[rank]) for rank in extents
        }
        own = on.pop(first.rank)(layers, paid, set(), first)
        if not on:
            return {first.rank: own}
        subjects = own.relations[["kind", "subject"]].drop_duplicates().to_numpy().tolist()
        known = {Entity(Kind(kind), name) for kind, name in subjects}
        others, _ = session.apply(
            {rank: partial(one, layers.head(0), {*paid}, known) for rank, one in on.items()}
        )
        return {first.rank: own, **others}

    def _rank(
        self,
        focus: Focus,
        extents: list[Extent],
        budget: int,
        layers: pd.DataFrame,
        paid: set[object],
        known: set[Entity],
        trace: Trace,
    ) -> Explored:
        origins, marks = origins_of(trace, self.scope), marks_of(trace, focus, layers, self.advised)
        events = RankEvents(trace, origins, marks, focus, self.advised)
        return Explored(
            list(pieces_of(events, extents, budget, paid)),
            relations_of(trace, self.scope, origins, marks, known),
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


def _collectives(job: Job, by_rank: bool = False) -> pd.DataFrame:
    """Return the totals of the selected ranks. Time that cannot be split is `unknown_ns`."""
    calls = selected_calls(job)
    calls = calls[calls["rank"].isin(job.selected_ranks)]
    calls = calls.assign(is_partial=~is_split(calls))
    table = totals_by_name(calls if by_rank else calls.assign(rank=job.selected_ranks[0]))
    unknown_ns = table["total_ns"] - table[["wait_ns", "transfer_ns"]].sum(axis=1)
    table.insert(list(table).index("transfer_ns") + 1, "unknown_ns", unknown_ns.clip(lower=0))
    return finished(table)


_COLLECTIVES = attrs.evolve(COLLECTIVES, options=(), reduce=_collectives)
_OF_A_WHOLE_JOB = {
    "lateness": Request(LATENESS),
    "collectives by rank": Request(_COLLECTIVES, {"by_rank": True}),
}
