"""The time that a pipeline's schedule costs by itself, whatever pace its stages compute at."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from stepscope.replay.job_graph import JobGraph
from stepscope.replay.scenario import Replayed
from stepscope.spans.sets import Ints
from stepscope.support.frozen import frozen

# The name of the skeletons' part that takes away all compute of a rank that may be a stage.
STAGE_COMPUTE = " a stage's compute"


@frozen(eq=False, repr=False)
class Bubble:
    """A `share` of the time in which even the busiest stage waits, as a pipeline fills and drains.

    `stages` is indexed by the busiest rank of each stage. It has that rank's `busy_ns` and
    `bubble_ns` in the mean of the `steps`. A rank runs `passes` forward passes in a step.
    """

    stages: pd.DataFrame
    steps: Ints
    passes: int
    share: float = 1

    def whole_ns(self, pace: "pd.Series[float] | float" = 1, longer_ns: float = 0) -> float:
        """Return the bubble if the stages compute at this pace, in a step that much longer."""
        busy_ns = self.stages["busy_ns"] * pace
        waits_ns = self.stages["bubble_ns"] + longer_ns - (busy_ns - self.stages["busy_ns"])
        # Filling and draining is one pass through the other stages. A longer wait has other causes.
        most_ns = (busy_ns.sum() - busy_ns.max()) / self.passes
        return float(np.clip(waits_ns.min(), 0, most_ns))

    def saved_ns(self, replay: Replayed, paces: Mapping[int, float]) -> int:
        """Return the share's time in a replay that changes only the pace of the ranks' compute."""
        longer_ns: list[int] = []
        for rank in self.stages.index:
            windows = replay.graph.skeletons[rank].windows
            added_ns = replay.windows[rank].duration_ns - (windows.spans.end - windows.spans.start)
            longer_ns.extend(added_ns[np.isin(windows.step, self.steps)])
        pace = pd.Series(paces)[self.stages.index]
        return round(self.share * self.whole_ns(pace, float(np.mean(longer_ns))))


def compute_pace(graph: JobGraph, rank: int, amounts: Mapping[str, float]) -> float:
    """Return how many times as long a stage computes once the parts are applied by `amounts`."""
    blender = graph.skeletons[rank].blender
    if blender is None or STAGE_COMPUTE not in blender.parts:
        return 1
    _, kind, time_ns = blender.runs
    of_kinds_ns = np.bincount(kind, time_ns, blender.kinds) * (blender.parts[STAGE_COMPUTE] == 0)
    pace = blender.paces(amounts)
    return float(np.average(pace, weights=of_kinds_ns)) if of_kinds_ns.any() else 1
