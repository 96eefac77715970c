"""What fixes gain in the job's replay, and a fix of the whole job before that is known."""

from collections.abc import Collection, Sequence
from functools import cached_property

import attrs
import numpy as np

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.subject import LEAST_SHARE
from stepscope.advice.proposals import UNPROFILED
from stepscope.hooks.analysis import Job
from stepscope.model.columns import ints
from stepscope.replay.job_graph import JobGraph
from stepscope.replay.scenario import measured_steps
from stepscope.replay.treatments import Treatment, treated
from stepscope.spans.sets import Ints, Mask
from stepscope.support.frozen import frozen

_NEARLY = 0.9


@frozen(eq=False, repr=False)
class JobProposal:
    """A fix of the whole job, in words and as a treatment. `rank` is where the evidence is from.

    `ranks` are those whose steps measure its gain. `ends` are the treatments that bound its
    range. `command` is what shows more, such as "syncs".
    """

    code: str
    rank: int
    evidence: Evidence
    fix: str
    treatment: Treatment
    ranks: frozenset[int]
    command: str = attrs.field(default="", kw_only=True)
    caveat: str = attrs.field(default="", kw_only=True)
    upper_bound: bool = attrs.field(default=True, kw_only=True)
    ends: tuple[Treatment, ...] = attrs.field(default=(), kw_only=True)
    is_latent: bool = attrs.field(default=False, kw_only=True)  # only for the plan
    is_certain: bool = attrs.field(default=False, kw_only=True)  # a finding whatever it gains
    recurs: bool = attrs.field(default=False, kw_only=True)  # later steps pay it as the first does


Made = tuple[JobProposal, ...]


@frozen(eq=False, repr=False)
class Steps:
    """Some of the ranks' complete steps, rank by rank, before and after some fixes."""

    rank: Ints
    measured_ns: Ints
    predicted_ns: Ints

    def __len__(self) -> int:
        return len(self.rank)

    def __getitem__(self, chosen: Mask) -> "Steps":
        return Steps(self.rank[chosen], self.measured_ns[chosen], self.predicted_ns[chosen])

    def of_ranks(self, ranks: Collection[int]) -> "Steps":
        return self[np.isin(self.rank, list(ranks))]

    @property
    def mean_ns(self) -> float:
        """The mean step before the fixes, or NaN if there is none."""
        return float(self.measured_ns.mean()) if len(self) else np.nan


@frozen(eq=False, repr=False)
class Replays:
    """A job's graph, for trying fixes. Gains exclude the profiler's own overhead."""

    job: Job
    graph: JobGraph
    _known: dict[frozenset[Treatment], Steps] = attrs.field(factory=dict, init=False)

    def steps(self, treatment: Treatment, ranks: Collection[int]) -> Steps:
        return self._with([treatment]).of_ranks(ranks)

    def gain(self, fix: JobProposal, made: Made = ()) -> tuple[int, float]:
        """Return a fix's gain in the mean step on top of those `made`, and its share of that."""
        return gain_of(self._on_top([fix], made))

    def is_worth_it(self, fix: JobProposal, made: Made = ()) -> bool:
        """Tell whether a fix gains enough on top of those `made`.

        A recording often begins with an idle device, which exposes a cost that later steps hide. So
        a cost that recurs must gain in the later steps too.
        """
        steps = self._on_top([fix], made)
        later = steps[np.diff(steps.rank, prepend=steps.rank[:1] - 1) == 0]
        only_at_first = fix.recurs and len(later) > 0 and gain_of(later)[1] < LEAST_SHARE / 2
        return gain_of(steps)[1] >= LEAST_SHARE and not only_at_first

    def next_fixes(self, proposals: Sequence[JobProposal], made: Made) -> Made:
        """Return the best fix on top of those `made`, or two that only gain together, or none."""
        left = [one for one in proposals if one not in made]
        if len(left) > 2 and gain_of(self._on_top(left, made))[1] < LEAST_SHARE:
            return ()
        fitting = [one for one in left if made or not one.is_latent]
        if worth := [one for one in fitting if self.is_worth_it(one, made)]:
            return (max(worth, key=lambda one: self.gain(one, made)[0] * _weight_of(one)),)
        fitting.sort(key=lambda one: -self.gain(one, made)[0])
        pairs = {
            frozenset((first, second)): (first, second)
            for first in reversed(fitting)
            for second in left
            if second is not first and self._uncovers(first, second, made)
        }
        return max(pairs.values(), key=lambda two: gain_of(self._on_top(two, made))[0], default=())

    def _uncovers(self, first: JobProposal, second: JobProposal, made: Made) -> bool:
        """Tell whether the second fix is worth it after the first, and mostly thanks to that."""
        after = (*made, first)
        is_worth_it = self.is_worth_it(second, after)
        return is_worth_it and self.gain(second, after)[0] >= 2 * self.gain(second, made)[0]

    def _on_top(self, fixes: Sequence[JobProposal], made: Made) -> Steps:
        """Return the steps with the fixes. Those that were `made` count as measured."""
        every = (*made, *fixes)
        steps = self._with([one.treatment for one in every])
        if made:
            before = self._with([one.treatment for one in made])
            steps = attrs.evolve(steps, measured_ns=before.predicted_ns)
        ranks = frozenset.intersection(*(one.ranks for one in every)) or fixes[-1].ranks
        return steps.of_ranks(ranks)

    def _with(self, treatments: Sequence[Treatment]) -> Steps:
        if (key := frozenset(treatments)) not in self._known:
            steps = self._unprofiled(treatments)
            predicted_ns = steps.predicted_ns + self._of_profiler_ns
            self._known[key] = attrs.evolve(steps, predicted_ns=predicted_ns)
        return self._known[key]

    def _unprofiled(self, treatments: Sequence[Treatment]) -> Steps:
        replayed = treated(self.graph, sum(treatments, Treatment({UNPROFILED: 1})))
        rank, measured_ns, counts = self._measured
        return Steps(rank, measured_ns, replayed.predicted_ns)[counts]

    @cached_property
    def _measured(self) -> tuple[Ints, Ints, Mask]:
        """The rank and the length of every step, and whether it counts in a gain."""
        table = measured_steps(self.graph)
        counts = self.job.scope.holds(table) & table["complete"].to_numpy()
        return ints(table, "rank"), ints(table, "measured_ns"), counts

    @cached_property
    def _of_profiler_ns(self) -> Ints | int:
        blenders = (one.blender for one in self.graph.skeletons.values())
        if not any(one and UNPROFILED in one.parts for one in blenders):
            return 0
        steps = self._unprofiled(())
        return steps.measured_ns - steps.predicted_ns


def _weight_of(fix: JobProposal) -> float:
    """A straggler is a symptom, so the fix of its cause comes first if it gains nearly as much."""
    return _NEARLY if fix.is_certain else 1


def gain_of(steps: Steps) -> tuple[int, float]:
    """Return the mean gain per step in ns, and as a share of the measured time."""
    measured_ns = steps.measured_ns.sum()
    gain_ns = measured_ns - steps.predicted_ns.sum()
    return round(gain_ns / max(len(steps), 1)), gain_ns / max(measured_ns, 1)
