"""Fixes as the job's replay applies them: alone, or several at once."""

from collections.abc import Mapping
from typing import Self

import attrs
import numpy as np

from stepscope.replay.job_graph import JobGraph
from stepscope.replay.scenario import Replayed, replayed
from stepscope.replay.skeleton import MEASURED


@attrs.frozen(eq=False)
class Treatment:
    """What one or more fixes do to a job.

    `amounts` says how far each of the skeletons' parts is applied, on all ranks or on each: 1 is
    the change as given. No collective waits for the ranks `not_awaited`.
    """

    amounts: Mapping[str, float | Mapping[int, float]] = attrs.field(factory=dict)
    not_awaited: frozenset[int] = attrs.field(default=frozenset(), kw_only=True)

    def __add__(self, other: Self) -> Self:
        return attrs.evolve(
            self,
            amounts={**self.amounts, **other.amounts},
            not_awaited=self.not_awaited | other.not_awaited,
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
    return replayed(graph, weight, {})
