"""Replays a job with a change, and gives the steps that come of it."""

from collections.abc import Collection, Iterator

import attrs
import numpy as np
import pandas as pd

from stepscope.hooks.analysis import Scope
from stepscope.model.columns import ints
from stepscope.model.counting import kept_by_every_rank
from stepscope.model.diagnostics import Diagnostic
from stepscope.replay.joining import JobGraph, longest_paths
from stepscope.replay.skeleton import MEASURED, Rebuilt
from stepscope.spans.sets import Floats

_MUCH_OF_A_STEP = 0.05


@attrs.frozen(eq=False, repr=False)
class Replayed:
    """`scenarios` has the one that each rank ran."""

    graph: JobGraph
    scenarios: dict[int, str]
    weight: Floats
    shift: Floats
    windows: dict[int, Rebuilt]

    def steps(self, scope: Scope) -> pd.DataFrame:
        """Return the rows of `every_step` that count in a gain."""
        table = self.every_step(scope)
        return table[table.pop("complete")]

    def every_step(self, scope: Scope) -> pd.DataFrame:
        """Return the `measured_ns`, `predicted_ns` and `unexplained_ns` of each rank's steps."""
        table = _measured(self.graph)
        table.insert(3, "predicted_ns", np.r_[*(one.duration_ns for one in self.windows.values())])
        return table[scope.holds(table)]


def replayed(
    graph: JobGraph,
    scenario: str = MEASURED,
    on_ranks: Collection[int] = (),
    not_awaited: Collection[int] = (),
    otherwise: str = MEASURED,
) -> Replayed:
    """Replay a scenario on these ranks or on all. Collectives go ahead without `not_awaited`.

    A rank that lacks the scenario runs the one `otherwise`, if it has that.
    """
    scenarios = {
        rank: scenario
        if scenario in one.timings and (rank in on_ranks or not on_ranks)
        else (otherwise if otherwise in one.timings else MEASURED)
        for rank, one in graph.skeletons.items()
    }
    weight = graph.weights(
        [graph.skeletons[rank].timings[name] for rank, name in scenarios.items()]
    )
    if not_awaited:
        is_spared = graph.meetings["rank"].isin(not_awaited)
        is_spared &= ~is_spared.groupby(graph.meetings["collective"]).transform("all")
        weight[graph.arrivals][is_spared.to_numpy()] = -np.inf
    order = graph.order
    shift = longest_paths(graph.size, graph.source[order], graph.target[order], weight[order])
    shift[np.isinf(shift)] = 0
    own_shifts = np.split(shift, graph.first_node[1:])
    windows = {
        rank: one.bounds.rebuilt(one.time, own)
        for (rank, one), own in zip(graph.skeletons.items(), own_shifts, strict=False)
    }
    return Replayed(graph, scenarios, weight, shift, windows)


def _measured(graph: JobGraph) -> pd.DataFrame:
    parts = graph.skeletons.values()
    table = pd.DataFrame(
        {
            "rank": np.repeat(list(graph.skeletons), [len(one.bounds.step) for one in parts]),
            "step": np.r_[*(one.bounds.step for one in parts)],
            "measured_ns": np.r_[*(one.bounds.spans.end - one.bounds.spans.start for one in parts)],
            "unexplained_ns": np.r_[*(one.stalled_ns for one in parts)],
            "complete": np.r_[*(one.bounds.complete for one in parts)],
        }
    )
    lost = [rank for rank, one in graph.skeletons.items() if one.bounds.has_lost]
    is_cut = table["step"].isin(graph.cut_steps)
    return table.assign(complete=kept_by_every_rank(table, lost) & ~is_cut)


def caveats(graph: JobGraph, scope: Scope) -> Iterator[Diagnostic]:
    steps = _measured(graph)
    steps = steps[scope.holds(steps) & steps["complete"]]
    yield Diagnostic(
        "no_complete_step", steps.empty, "No step is complete, so no gain is known.", warning=False
    )
    sums = steps.groupby("rank")[["measured_ns", "unexplained_ns"]].sum()
    shares = ints(sums, "unexplained_ns") / ints(sums, "measured_ns").clip(min=1)
    yield Diagnostic(
        "unexplained_lags",
        (shares >= _MUCH_OF_A_STEP).sum(),
        f"In {shares.max(initial=0):.0%} of the step, work or a sync waits for something that the "
        "trace does not show. Those waits stay fixed, so predicted gains may be too small.",
    )
    yield Diagnostic(
        "cyclic_waits",
        graph.cycles,
        "Events seem to wait for each other, as when clocks disagree or collectives are matched "
        "wrongly. One wait of each cycle is left out, so predicted gains may be too large.",
    )
    yield Diagnostic(
        "waits_count_as_transfer",
        graph.unmatched,
        "Collectives that are matched on no other rank count wholly as transfer, though part may "
        "be waiting. A prediction assumes that the missing ranks change alike.",
        warning=False,
    )
