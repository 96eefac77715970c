"""The ratios that the benchmark checks, and the table that shows them."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from measuring import Cost


class Target(NamedTuple):
    """A ratio, or None if it was not measured. Only a missed `must` fails the benchmark."""

    what: str
    measured: float | None
    must: float | None = None
    aim: float | None = None
    at_least: bool = False

    def misses(self, limit: float | None) -> bool:
        if limit is None or self.measured is None:
            return False
        return self.measured < limit if self.at_least else self.measured > limit


def time_ratio(costs: Sequence[Cost], others: Sequence[Cost]) -> float | None:
    """Return the median ratio. It is taken within each round, if both ran in every round."""
    ours, theirs = ([cost.seconds for cost in runs] for runs in (costs, others))
    if not ours or not theirs:
        return None
    if len(ours) != len(theirs):
        return statistics.median(ours) / statistics.median(theirs)
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))


def memory_ratio(costs: Sequence[Cost], others: Sequence[Cost]) -> float | None:
    return peak_of(costs) / peak_of(others) if costs and others else None


def peak_of(costs: Sequence[Cost]) -> int:
    return max(cost.peak_bytes for cost in costs)


def print_targets(title: str, targets: Sequence[Target]) -> None:
    print(f"\n{title:52}{'measured':>9}{'Must':>10}{'':7}{'Aim':>10}")
    for one in targets:
        measured = "-" if one.measured is None else f"{one.measured:.2f}"
        limits = _limit(one, one.must, "MISSED") + _limit(one, one.aim, "missed")
        print(f"  {one.what:50}{measured:>9}{limits}".rstrip())


def _limit(target: Target, limit: float | None, if_missed: str) -> str:
    bound = "" if limit is None else f"{'>=' if target.at_least else '<='} {limit:.3g}"
    return f"{bound:>10} {if_missed if target.misses(limit) else '':6}"
