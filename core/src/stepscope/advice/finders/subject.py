"""What all finders share: the trace that they examine, and the proposal that they return."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import ParamSpec

import attrs
import numpy as np
import pandas as pd

from stepscope.advice.evidence import Evidence
from stepscope.analysis.call_tree import source_of
from stepscope.analysis.groups import (
    group_totals,
    last_highest,
    places_of_steps,
)
from stepscope.analysis.operator_calls import call_of
from stepscope.hooks.analysis import Scope
from stepscope.hooks.manager import OWN_PREFIX
from stepscope.model.columns import (
    among,
    has_number,
    has_role,
    ints,
    narrow_ints,
    present,
    spans_of,
)
from stepscope.model.remedies import Remedy
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import CATEGORIES, MATRIX_FAMILIES, OPERATOR_ROLES, Precision, Role
from stepscope.replay.changes import Change
from stepscope.replay.scenario import Graphs
from stepscope.spans.nesting import climb, follow, sum_by
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import array_of
from stepscope.support.wording import LISTED, duration, percent, short_name

Told = ParamSpec("Told")

# A smaller gain is no finding.
LEAST_SHARE = 0.05
# The plan looks for further fixes in a step that has shrunk to this share at most.
_SHORTEST_SHARE = 0.2
CAUSES_KEPT = 3
_NAME_WIDTH = 60


@frozen(eq=False, repr=False)
class Proposal:
    """A possible finding: its evidence, and the change whose replay gives its gain.

    `also` is what the fix changes besides the events that it names. Where the trace cannot settle
    the gain, `least` and `most` are all the changes at either end of its range, and the caveat says
    what it depends on. The advice is `fix`, and then the plugins' words for the `remedies`.
    """

    code: str
    evidence: Evidence
    change: Change
    upper_bound: bool = attrs.field(default=True, kw_only=True)
    caveat: str = attrs.field(default="", kw_only=True)
    is_overhead: bool = attrs.field(default=False, kw_only=True)  # the profiler inflates the gain
    fix: str = attrs.field(default="", kw_only=True)
    remedies: Sequence[Remedy] = attrs.field(default=(), kw_only=True)
    command: str = attrs.field(default="", kw_only=True)  # what shows more, such as "syncs"
    also: Sequence[Change] = attrs.field(default=(), kw_only=True)
    names_also: bool = attrs.field(default=False, kw_only=True)  # the evidence is of `also` too
    least: Sequence[Change] | None = attrs.field(default=None, kw_only=True)
    most: Sequence[Change] | None = attrs.field(default=None, kw_only=True)
    # It does not show in this trace, so it is only for the plan, where other fixes may uncover it.
    is_latent: bool = attrs.field(default=False, kw_only=True)
    runner_up: int = attrs.field(default=0, kw_only=True)  # counts further causes of one code

    @property
    def name(self) -> str:
        return f"{self.code} {self.runner_up}" if self.runner_up else self.code


def worst_first(timed: Iterable[tuple[float, Proposal]]) -> list[Proposal]:
    """Keep the causes of one code with most time. All but the first are only for the plan."""
    ranked = [one for _, one in sorted(timed, key=lambda pair: -pair[0])[:CAUSES_KEPT]]
    return [attrs.evolve(one, is_latent=at > 0, runner_up=at) for at, one in enumerate(ranked)]


@frozen(eq=False, repr=False)
class Subject:
    """One rank's trace, with the measures of its mean step and the wording for evidence.

    If it `is_brief`, the findings are for the summary's text, which shows no ranges, and evidence
    only where a fix means little without it.
    """

    trace: Trace
    scope: Scope
    is_brief: bool = False

    @cached_property
    def events(self) -> pd.DataFrame:
        return self.trace.shared_events

    @cached_property
    def graphs(self) -> Graphs:
        return Graphs(self.trace)

    @cached_property
    def spans(self) -> Spans:
        return spans_of(self.events)

    @cached_property
    def steps(self) -> pd.DataFrame:
        return self.scope.counted(self.trace)

    @cached_property
    def windows(self) -> Spans:
        return spans_of(self.steps)

    @cached_property
    def step_ns(self) -> float:
        return self.a_step(self.windows.covered())

    @cached_property
    def _shorter_step_ns(self) -> float:
        """The step without its plainest large cost, as the plan goes on from there."""
        events = self.events
        stalls = among(events, "type", (*CATEGORIES["input"], *CATEGORIES["compile"]))
        is_wide = among(events, "precision", (Precision.FP32, Precision.TF32))
        is_wide &= has_role(events, Role.KERNEL) & among(events, "family", MATRIX_FAMILIES)
        left_ns = self.step_ns - max(self.time_of(stalls), self.time_of(is_wide))
        return max(left_ns, _SHORTEST_SHARE * self.step_ns)

    @cached_property
    def in_steps(self) -> Mask:
        found = present(self.events, "step") & self.scope.holds(self.events)
        if self.trace.incomplete_steps:
            found &= has_number(self.events, "step", ints(self.steps, "step"))
        return found

    @cached_property
    def is_serving(self) -> bool:
        """Whether a serving engine ran the trace."""
        engines = self.scope.hooks.implementers("describe_batch")
        return any(one.removeprefix(OWN_PREFIX) in self.trace.frameworks for one in engines)

    def in_full(
        self, tell: Callable[Told, Evidence], *args: Told.args, **more: Told.kwargs
    ) -> Evidence:
        """Return the evidence that `tell` gives, or none if the findings are brief."""
        return Evidence() if self.is_brief else tell(*args, **more)

    def time_of(self, chosen: Mask | Ints) -> float:
        """Return the time in the mean step during which one of these events is open."""
        return self.a_step(self.spans[chosen].covered_within(self.windows).sum())

    def by_step(self, chosen: Mask | Ints) -> Ints:
        """Sum durations by each event's step, not its time, as the host may run a step ahead."""
        steps = ints(self.steps, "step")
        position = places_of_steps(steps, self.events, chosen)
        return sum_by(position, self.spans.end[chosen] - self.spans.start[chosen], len(steps))

    def count_of(self, chosen: Mask | Ints, key: str = "count") -> Evidence:
        """State how many of these events the mean step has."""
        in_windows = self.windows.containing(self.spans.start[chosen]) != NO_LINK
        count = self.a_step((self.in_steps[chosen] | in_windows).sum())
        return Evidence(f"{count:,.0f}" if count >= 9.5 else f"{count:.2g}", {key: count})

    def a_step(self, total: float) -> float:
        """Return a total's mean per step."""
        return float(total) / max(len(self.windows), 1)

    def is_much(self, time_ns: float, *, in_turn: bool = False) -> bool:
        """Tell whether a time could be worth a fix. Stalls that ranks take `in_turn` add up."""
        most_ns = time_ns * (self.scope.ranks if in_turn else 1)
        return time_ns > 0 and most_ns >= LEAST_SHARE * self._shorter_step_ns

    def in_words(self, time_ns: float, keys: tuple[str, str] = ("time_ns", "share")) -> Evidence:
        """State a time in the mean step, and its share of that step."""
        text = f"{duration(time_ns)} a step ({percent(time_ns, self.step_ns)})"
        values = time_ns, time_ns / self.step_ns if self.step_ns else None
        return Evidence.of(text, **dict(zip(keys, values, strict=True)))

    def in_how_many_steps(self, affected: int) -> Evidence:
        steps = len(self.windows)
        text = f", in {affected:,} of {steps:,} steps"
        return Evidence.of(text, affected_steps=affected, steps=steps)

    def operators_of(self, rows: Ints) -> Ints:
        """Return the innermost operator around each host event, or around the launch of work."""
        launch = narrow_ints(self.events, "launch")[rows]
        on_host = np.where(launch == NO_LINK, rows, launch)
        parent = narrow_ints(self.events, "parent")
        return climb(parent, has_role(self.events, *OPERATOR_ROLES), on_host)

    def culprit(self, chosen: Mask | Ints) -> Evidence:
        """Name the events that take the most time, with their operator and line of source."""
        rows = np.flatnonzero(chosen) if chosen.dtype == bool else np.unique(chosen).astype(int)
        rows = rows[in_steps] if (in_steps := self.in_steps[rows]).any() else rows
        name, operator = array_of(self.events, "name"), self.operators_of(rows)
        time_ns = self.spans.end[rows] - self.spans.start[rows]
        total_ns = group_totals(time_ns, name.codes[rows], follow(name.codes, operator))
        worst = last_highest(total_ns, time_ns)
        row, launch = rows[worst], narrow_ints(self.events, "launch")[rows[worst]]
        source = source_of(self.trace, row if launch == NO_LINK else launch)
        around = None if operator[worst] in (NO_LINK, row) else name[operator[worst]]
        return placed(name[row], around, source)


def placed(name: object, operator: object, source: object) -> Evidence:
    """State an event's name, its operator and its line of source, as far as they are known."""
    given = {"name": name, "operator": operator, "source": source}
    known = {key: text for key, text in given.items() if isinstance(text, str)}
    words = {"name": "", "operator": "in ", "source": "at "}
    return Evidence(" ".join(words[key] + brief(text) for key, text in known.items()), known)


def on_shapes(recorded: object) -> Evidence:
    """State " on SHAPES" for an operator's `input_shapes`. The words have only its tensors."""
    if not isinstance(recorded, str):
        return Evidence()
    shapes = call_of("", {"shapes": recorded}).shapes
    # An input may be a list of tensors.
    inputs = ([one] if _are_sizes(one) else one for one in shapes)
    tensors = [one for each in inputs for one in each if one != []]
    if not (shapes and all(map(_are_sizes, tensors))):
        return Evidence.of(f" on {recorded}", input_shapes=recorded)
    more = f" and {len(tensors) - LISTED:,} more" * (len(tensors) > LISTED)
    return Evidence.of(f" on {tensors[:LISTED]}{more}" * bool(tensors), input_shapes=shapes)


def _are_sizes(shape: object) -> bool:
    return isinstance(shape, list) and all(isinstance(size, int) for size in shape)


def brief(name: str) -> str:
    """Shorten a name for a sentence. A path keeps its end, and any other name its beginning."""
    name = short_name(name)
    if len(name) <= _NAME_WIDTH:
        return name
    return f"...{name[-_NAME_WIDTH:]}" if ".py" in name else f"{name[:_NAME_WIDTH]}..."
