"""What a session is asked for: tables with their options, on some ranks and steps."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext

import attrs
import pandas as pd

from stepscope.hooks.analysis import Analysis, Command, Scope
from stepscope.hooks.blame import at_fault, blaming
from stepscope.hooks.manager import Hooks, Only
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.trace import in_step_range
from stepscope.support.errors import StepscopeError
from stepscope.support.frozen import frozen
from stepscope.support.wording import numbers_in_words

# The plugin that declares the built-in tables, and the tables that no other plugin may replace.
OWN_TABLES = "tables"
RESERVED = ("steps", "devices", "kernels", "operators", "timelines", "diagnostics")


@frozen
class Selection:
    """What to analyse: one `rank` and a half-open range of `steps`. None means all."""

    rank: int | None = None
    steps: slice | range | None = None

    def ranks_among(self, ranks: Collection[int]) -> list[int]:
        if not ranks or self.rank not in (None, *ranks):
            raise StepscopeError(
                f"there is no rank {self.rank}. The ranks: {numbers_in_words(ranks)}."
            )
        return list(ranks) if self.rank is None else [self.rank]

    def check_steps(self, available: Collection[int]) -> None:
        numbers, wanted = pd.DataFrame({"step": sorted(available)}), self.steps
        if wanted is not None and not in_step_range(numbers, wanted.start, wanted.stop).any():
            raise StepscopeError(
                f"no step is in the range given, which excludes its end. The steps: "
                f"{numbers_in_words(available)}."
            )


@frozen(eq=False)
class Request:
    """A table to compute, with its options, and the plugin that declared it.

    If a plugin fails in a table that `may_fail`, the table has no rows, and a warning says why.
    Tables that are `aside` may be computed in a second process, at the same time as the others.
    A table `for_a_mean` sums only the complete steps, on each rank that has any. If the analysis
    gives no table, `is_table` is false, and its result is among the `values`.
    """

    analysis: Analysis
    options: Mapping[str, object] = attrs.field(factory=dict)
    plugin: str = attrs.field(default=OWN_TABLES, kw_only=True)
    may_fail: bool = attrs.field(default=False, kw_only=True)
    aside: bool = attrs.field(default=False, kw_only=True)
    for_a_mean: bool = attrs.field(default=False, kw_only=True)
    is_table: bool = attrs.field(default=True, kw_only=True)
    # The plugins that failed to declare their tables, which might have replaced this one.
    failures: tuple[Diagnostic, ...] = attrs.field(default=(), kw_only=True)

    @property
    def arguments(self) -> dict[str, object]:
        return {option.name: option.default for option in self.analysis.options} | {**self.options}

    def blaming(self) -> AbstractContextManager[None]:
        if self.plugin == OWN_TABLES:
            return nullcontext()
        return blaming(self.plugin, f"the table {self.analysis.name!r}")

    def with_options(self, options: Mapping[str, object], hooks: Hooks) -> "Request":
        """Return the request with these options. Refuse unknown options and bad values."""
        analysis, request = self.analysis, attrs.evolve(self, options=options)
        known = [option.name for option in analysis.options]
        if unknown := sorted(options.keys() - known):
            raise StepscopeError(
                f"the table {analysis.name!r} has no option {unknown[0]!r}. "
                f"Its options: {', '.join(known) or 'none'}."
            )
        for option in analysis.options:
            option.check(request.arguments[option.name], f"the table {analysis.name!r}")
        if analysis.check:
            with self.blaming():
                analysis.check(Scope(hooks), **request.arguments)
        return request


def offered(hooks: Hooks, only: Only = None) -> dict[str, Request]:
    """Return a request for each table, by name.

    A plugin keeps its table even when a later release has a built-in one of that name.
    """
    hooks = hooks.isolating()
    found = hooks.surviving(lambda: _declared(hooks, only))
    return {name: attrs.evolve(one, failures=hooks.failures) for name, one in found.items()}


def _declared(hooks: Hooks, only: Only) -> dict[str, Request]:
    found: dict[str, Request] = {}
    for plugin, declared in reversed(hooks.analyses(only)):
        for one in declared:
            first = found.get(one.name)
            if first is None or (first.plugin == OWN_TABLES and one.name not in RESERVED):
                found[one.name] = Request(one, plugin=plugin)
            elif first.analysis is not one:
                raise at_fault(
                    plugin, f"declares a second {one.name!r} table, after that of {first.plugin!r}."
                )
    return found


def request_for(name: str, hooks: Hooks, *, ask_all: bool = False) -> Request:
    """Return the request for the table of this name."""
    # Unless `ask_all`, no plugin is asked for a reserved table, so a faulty one cannot block it.
    requests = offered(hooks, [OWN_TABLES] if name in RESERVED and not ask_all else None)
    if name not in requests:
        said = [
            f"The tables: {', '.join(requests)}.",
            *(one.message for one in failures_of(requests)),
        ]
        raise StepscopeError(f"there is no table {name!r}. {' '.join(said)}")
    return requests[name]


def failures_of(requests: Mapping[str, Request]) -> list[Diagnostic]:
    """Return the warnings on plugins that failed to declare their tables."""
    return list(dict.fromkeys(one for request in requests.values() for one in request.failures))


def declared_commands(hooks: Hooks) -> dict[str, tuple[str, Command]]:
    """Return the commands that are not tables, by name, each with its plugin. The first counts."""
    answers = reversed(hooks.surviving(hooks.commands))
    return {one.name: (plugin, one) for plugin, declared in answers for one in declared}
