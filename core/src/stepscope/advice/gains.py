"""What fixes gain in the job's replay, and a fix of the whole job before that is known."""

from collections.abc import Collection
from functools import cached_property

import attrs
import pandas as pd

from stepscope.advice.proposals import UNPROFILED
from stepscope.hooks.analysis import Job
from stepscope.replay.job_graph import JobGraph
from stepscope.replay.treatments import Treatment, treated


@attrs.frozen(eq=False, repr=False)
class JobProposal:
    """A fix of the whole job, in words and as a treatment. `rank` is where the evidence is from.

    `ranks` are those whose steps measure its gain. `ends` are the treatments that bound its
    range. `command` is what shows more, such as "syncs".
    """

    code: str
    rank: int
    evidence: str
    fix: str
    treatment: Treatment
    ranks: frozenset[int]
    command: str = attrs.field(default="", kw_only=True)
    caveat: str = attrs.field(default="", kw_only=True)
    upper_bound: bool = attrs.field(default=True, kw_only=True)
    ends: tuple[Treatment, ...] = attrs.field(default=(), kw_only=True)
    is_latent: bool = attrs.field(default=False, kw_only=True)  # only for the plan
    is_certain: bool = attrs.field(default=False, kw_only=True)  # a finding whatever it gains


@attrs.frozen(eq=False, repr=False)
class Replays:
    """A job's graph, for trying fixes. Gains exclude the profiler's own overhead."""

    job: Job
    graph: JobGraph
    _known: dict[Treatment, pd.DataFrame] = attrs.field(factory=dict, init=False)

    def steps(self, treatment: Treatment, ranks: Collection[int]) -> pd.DataFrame:
        """Return the `measured_ns` and `predicted_ns` of these ranks' complete steps."""
        if treatment not in self._known:
            steps = self._unprofiled(treatment)
            steps["predicted_ns"] += self._of_profiler_ns
            self._known[treatment] = steps
        steps = self._known[treatment]
        return steps[steps["rank"].isin(ranks)]

    def _unprofiled(self, treatment: Treatment) -> pd.DataFrame:
        return treated(self.graph, treatment + Treatment({UNPROFILED: 1})).steps(self.job.scope)

    @cached_property
    def _of_profiler_ns(self) -> "pd.Series[int] | int":
        blenders = (one.blender for one in self.graph.skeletons.values())
        if not any(one and UNPROFILED in one.parts for one in blenders):
            return 0
        steps = self._unprofiled(Treatment())
        return steps["measured_ns"] - steps["predicted_ns"]


def gain_of(steps: pd.DataFrame) -> tuple[int, float]:
    """Return the mean gain per step in ns, and as a share of the measured time."""
    measured_ns = steps["measured_ns"].sum()
    gain_ns = measured_ns - steps["predicted_ns"].sum()
    return round(gain_ns / max(len(steps), 1)), gain_ns / max(measured_ns, 1)
