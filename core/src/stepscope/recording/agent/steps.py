"""Tells where a running program's steps end, from its optimisers, loaders and outermost calls."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any, Callable, Hashable

from .messages import CALLS, IDLE_LOADER, LOADER, NOTHING, OPTIMISER

# An optimiser that misses this many steps of another is no longer waited for.
_MOST_MISSED = 32
# A loader or module as good as the leading one takes over after this many turns without it.
_TURNS_TO_TAKE_OVER = 3
# The leading source has stopped, after this many turns of others, or ten times the usual number.
PATIENCE = 1000
# With more turns before the first update, the optimiser may be unused. If not, it takes over later.
_MOST_MICRO_BATCHES = 32


@dataclass(eq=False)
class Source:
    """Something that may end steps. `turns` is how many it has ended, and `size` its parameters."""

    kind: int
    name: str = ""
    size: int = 0
    turns: int = 0
    # Its turns in a row since the leading source's turn number `since`.
    run: int = 0
    since: int = -1

    @property
    def strength(self) -> tuple[int, bool, int]:
        return self.kind, self.kind != CALLS or self.turns > 1, self.size


@dataclass(frozen=True)
class StepEnd:
    """`source` has ended a step. If it `is_new`, the earlier steps were of another kind."""

    source: Source
    is_new: bool


class _Rounds:
    """Groups the optimisers' steps into rounds, in which each has stepped at least once."""

    def __init__(self) -> None:
        # For each optimiser that a round waits for, whether it has ever stepped.
        self._expected: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
        self._stepped: weakref.WeakSet[Any] = weakref.WeakSet()
        self._repeats = 0

    def __bool__(self) -> bool:
        return bool(self._expected)

    def add(self, optimiser: object) -> None:
        self._expected.setdefault(optimiser, False)

    def remove(self, optimiser: object) -> None:
        self._expected.pop(optimiser, None)

    def stepped(self, optimiser: object) -> int | None:
        """Return how many rounds this ends. None means that it prolongs the last one."""
        is_late = optimiser not in self._expected
        self._expected[optimiser] = True
        if is_late and not self._stepped:  # as a GAN's generator, after several turns of its critic
            return None
        self._repeats += optimiser in self._stepped
        self._stepped.add(optimiser)
        missing = [one for one in self._expected if one not in self._stepped]
        unused = [one for one in missing if not self._expected[one]]
        if missing and self._repeats < (1 if unused == missing else _MOST_MISSED):
            return 0
        for one in missing:
            self.remove(one)
        ended = 1 + self._repeats * bool(missing)
        self._stepped.clear()
        self._repeats = 0
        return ended


class StepFinder:
    """Follows the strongest source of steps: the optimisers, else a loader, else the largest call.

    It cannot know what the program will do later, so a stronger source takes over when it appears.
    """

    def __init__(self) -> None:
        self.lead = Source(NOTHING)
        self._optimisers, self._rounds = Source(OPTIMISER, "the optimiser"), _Rounds()
        self._sources: dict[Hashable, Source] = {}
        # For each loader whose batch is in use, how many calls had been made when it came.
        self._delivered: dict[Hashable, int] = {}
        self._calls = 0
        self._is_training = self.is_graphed = False
        self._others = self._usual_others = 0

    @property
    def expects_optimiser(self) -> bool:
        return bool(self._rounds) and self.lead.kind != OPTIMISER and self.lead.turns < PATIENCE

    @property
    def has_stalled(self) -> bool:
        """Whether the program goes on without the source that leads."""
        return self._others > max(PATIENCE, 10 * self._usual_others)

    def optimiser_made(self, optimiser: object) -> None:
        self._rounds.add(optimiser)

    def optimiser_ignored(self, optimiser: object) -> None:
        """Take note of one that steps inside another, or inside the backward pass."""
        self._rounds.remove(optimiser)

    def optimiser_captured(self, optimiser: object) -> None:
        """The update is now part of a graph, so the steps so far were that graph's warm-up."""
        self._rounds.remove(optimiser)
        self._others, self._usual_others, self.is_graphed = PATIENCE, 0, True

    def optimiser_stepped(self, optimiser: object) -> StepEnd | None:
        ended = self._rounds.stepped(optimiser)
        if ended == 0:
            return None
        self._optimisers.turns += ended or 0
        end = self._led_by(self._optimisers)
        return end if ended else StepEnd(self._optimisers, is_new=True)

    def fetching(self, loader: Hashable) -> StepEnd | None:
        """A batch is asked for, so the step of the one before is over."""
        calls = self._delivered.pop(loader, None)
        if calls is None:
            return None
        if loader not in self._sources:
            is_leading = (self._sources.get(one) is self.lead for one in self._delivered)
            # A new epoch may have a new loader.
            is_successor = self.lead.kind in (IDLE_LOADER, LOADER) and not any(is_leading)
            self._sources[loader] = self.lead if is_successor else Source(IDLE_LOADER, "the loader")
        source = self._sources[loader]
        is_stronger = calls < self._calls and source.kind == IDLE_LOADER
        source.kind = LOADER if is_stronger else source.kind
        return self._turn(source)

    def fetched(self, loader: Hashable) -> None:
        self._delivered[loader] = self._calls

    def called(
        self, callee: Hashable, name: str, size: Callable[[], int], trains: bool
    ) -> StepEnd | None:
        """An outermost module or compiled function has returned."""
        self._calls += 1
        self._is_training |= trains
        if callee not in self._sources:
            self._sources[callee] = Source(CALLS, f"the calls of {name}", size())
        source = self._sources[callee]
        if self._delivered and not source.turns:  # the loader will probably lead
            source.turns = 1
            return None
        return self._turn(source)

    def _turn(self, source: Source) -> StepEnd | None:
        source.turns += 1
        if source is self.lead:
            return self._led_by(source)
        self._others += 1
        source.run = source.run + 1 if source.since == self.lead.turns else 1
        source.since = self.lead.turns
        if self.has_stalled:
            return self._led_by(source)
        is_first_step = self.expects_optimiser and source.turns <= _MOST_MICRO_BATCHES
        if self._is_training and is_first_step:
            return None
        is_as_good = source.strength == self.lead.strength and source.run >= _TURNS_TO_TAKE_OVER
        return self._led_by(source) if source.strength > self.lead.strength or is_as_good else None

    def _led_by(self, source: Source) -> StepEnd:
        is_new = source is not self.lead and self.lead.kind != NOTHING
        self._usual_others = self._others if source is self.lead else 0
        self.lead, self._others = source, 0
        return StepEnd(source, is_new)
