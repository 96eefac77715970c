"""The draft of a trace, which the stages of a load fill in, and the settings that steer them."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

import attrs
import pandas as pd

from stepscope.hooks.manager import GENERIC, Hooks
from stepscope.hooks.rules import UserRule
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.planes import Plane
from stepscope.model.raw import RawTrace
from stepscope.model.terms import Terms
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import Role
from stepscope.pipeline.captured_graphs import GraphCapture
from stepscope.pipeline.classification import SymbolResolver
from stepscope.support.frozen import frozen


@frozen
class Settings:
    """The options of `load` that decide what becomes of a raw trace."""

    step_marker: re.Pattern[str] | None = None
    steps_only: bool = False
    symbol_resolver: SymbolResolver | None = None
    vendor: str | None = None
    rules: tuple[UserRule, ...] = ()
    captures: tuple[GraphCapture, ...] = ()

    @property
    def finds_steps(self) -> bool:
        """Whether these settings change the step markers, so that an export's steps are void."""
        marks = any(rule.answers.get("role") == Role.STEP_MARKER for rule in self.rules)
        return marks or self.step_marker is not None


def _isolating(hooks: Hooks) -> Hooks:
    return hooks.isolating()


@attrs.define(eq=False, repr=False)
class Draft:
    """A trace under construction. `rank` is used only if the file states none.

    The event table starts in `raw`, is worked on as `events`, and ends in `trace`. Only the draft
    holds it, so a stage's table is freed when the next stage replaces it. A plugin that fails is
    set aside in the draft's own `hooks`.
    """

    path: Path
    rank: int
    hooks: Hooks = attrs.field(converter=_isolating)
    settings: Settings
    jobs: int = 1  # the threads that a stage may use
    raw: RawTrace = attrs.field(init=False)
    vendor: str = GENERIC
    frameworks: tuple[str, ...] = ()
    trace_class: type[Trace] = Trace
    events: pd.DataFrame = attrs.field(init=False)
    planes: tuple[Plane, ...] = ()
    steps: pd.DataFrame = attrs.field(init=False)
    markers: pd.DataFrame = attrs.field(init=False)
    incomplete_steps: frozenset[int] = frozenset()
    # Problems with the steps are listed before those with the links, as they matter more.
    of_steps: list[Diagnostic] = attrs.field(factory=list)
    of_links: list[Diagnostic] = attrs.field(factory=list)
    trace: Trace = attrs.field(init=False)

    @property
    def installed_frameworks(self) -> list[str]:
        return [one for one in self.frameworks if not self.hooks.is_built_in(one)]

    @property
    def classifiers(self) -> list[str]:
        """The plugins that classify the events, in order."""
        built_in = [one for one in self.frameworks if self.hooks.is_built_in(one)]
        vendor = [] if self.vendor == GENERIC else [self.vendor]
        return [*self.installed_frameworks, *vendor, *built_in, GENERIC]

    @property
    def terms(self) -> Terms:
        return self.hooks.terms()

    def after(self, stages: "Iterable[Stage]") -> Self:
        for stage in stages:
            stage(self)
        return self


Stage = Callable[[Draft], None]
