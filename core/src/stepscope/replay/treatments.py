"""Fixes as the job's replay applies them: alone, or several at once."""

from collections.abc import Mapping
from typing import Self

import attrs
import numpy as np

from stepscope.replay.bubbles import STAGE_COMPUTE, Bubble, compute_pace
from stepscope.replay.job_graph import JobGraph
from stepscope.replay.scenario import Replayed, replayed
from stepscope.replay.skeleton import MEASURED
from stepscope.support.frozen import frozen


@frozen(eq=False)
class Treatment:
    """What one or more fixes do to a job.

    `amounts` says how far each of the skeletons' parts is applied, on all ranks or on each: 1 is
    the change as given. No collective waits for the ranks `not_awaited`. `bubble` takes a part of a
    pipeline's bubble off each step, as large as the `amounts` leave it.
    """

    amounts: Mapping[str, float | Mapping[int, float]] = attrs.field(factory=dict)
    not_awaited: frozenset[int] = attrs.field(default=frozenset(), kw_only=True)
    bubble: Bubble | None = attrs.field(default=None, kw_only=True)

    def __add__(self, other: Self) -> Self:
        return attrs.evolve(
            self,
            amounts={**self.amounts, **other.amounts},
            not_awaited=self.not_awaited | other.not_awaited,
            bubble=other.bubble or self.bubble,
        )

    def amounts_on(self, rank: int) -> dict[str, float]:
        return {
            part: amount.get(rank, 0) if isinstance(amount, Mapping) else amount
            for part, amount in self.amounts.items()
        }


def treated(graph: JobGraph, treatment: Treatment) -> Replayed:
    timings = [
        one.blender.timing(treatment.amounts_on(rank)) if one.blender else one.timings[MEASURED]
        for rank, one in graph.skeletons.items()
    ]
    weight = graph.weights(timings)
    if ranks := treatment.not_awaited:
        is_spared = graph.meetings["rank"].isin(ranks)
        is_spared &= ~is_spared.groupby(graph.meetings["collective"]).transform("all")
        weight[graph.arrivals][is_spared.to_numpy()] = -np.inf
        weight[graph.partners][graph.awaits["rank"].isin(ranks).to_numpy()] = -np.inf
    found = replayed(graph, weight, {})
    return _with_less(treatment.bubble, found, treatment) if treatment.bubble else found


def _with_less(bubble: Bubble, found: Replayed, treatment: Treatment) -> Replayed:
    """Shorten the steps. Another schedule is another graph, so no edge's weight can do that."""
    graph = found.graph
    paces = {
        rank: compute_pace(graph, rank, treatment.amounts_on(rank)) for rank in graph.skeletons
    }
    # What other fixes save outside the stages' compute must not seem to come out of the bubble.
    of_compute = Treatment({STAGE_COMPUTE: {rank: 1 - pace for rank, pace in paces.items()}})
    saved_ns = bubble.saved_ns(treated(graph, of_compute), paces)
    windows = {
        rank: attrs.evolve(one, duration_ns=(one.duration_ns - saved_ns).clip(min=0))
        for rank, one in found.windows.items()
    }
    return attrs.evolve(found, windows=windows)
