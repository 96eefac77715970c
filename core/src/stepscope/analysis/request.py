"""A table with its options, and the plugin that answers for it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

import attrs

from stepscope.analysis import STEPSCOPE_NAME
from stepscope.analysis.common.table import Table
from stepscope.errors import StepscopeError
from stepscope.plugins.blame import blaming
from stepscope.plugins.declarations import Analysis
from stepscope.plugins.hooks import Hooks


@attrs.frozen
class Request:
    """If a plugin fails in a table that `may_fail`, it has no rows, and a warning says why.

    The tables that are `aside` may be computed in a second process, at the same time as the others.
    """

    analysis: Analysis
    options: Mapping[str, object] = attrs.field(factory=dict)
    plugin: str = attrs.field(default=STEPSCOPE_NAME, kw_only=True)
    hooks: Hooks = attrs.field(factory=Hooks, kw_only=True)
    may_fail: bool = attrs.field(default=False, kw_only=True)
    aside: bool = attrs.field(default=False, kw_only=True)

    @property
    def arguments(self) -> dict[str, object]:
        return {option.name: option.default for option in self.analysis.options} | {**self.options}

    def named(self, name: str) -> "Request":
        """Return it under another name, as a pass computes each name once."""
        return attrs.evolve(self, analysis=attrs.evolve(self.analysis, name=name))

    def blaming(self) -> AbstractContextManager[None]:
        if self.plugin == STEPSCOPE_NAME:
            return nullcontext()
        return blaming(self.plugin, f"the table {self.analysis.name!r}")

    def __attrs_post_init__(self) -> None:
        known = [option.name for option in self.analysis.options]
        if unknown := sorted(self.options.keys() - known):
            raise StepscopeError(
                f"the table {self.analysis.name!r} has no option {unknown[0]!r}. "
                f"Its options: {', '.join(known) or 'none'}."
            )
        for option in self.analysis.options:
            if option.choices and (given := self.arguments[option.name]) not in option.choices:
                raise StepscopeError(
                    f"the option {option.name!r} of the table {self.analysis.name!r} takes "
                    f"{', '.join(option.choices)}, not {given!r}."
                )
        if isinstance(self.analysis, Table) and self.analysis.check and self.options:
            self.analysis.check(self.hooks, **self.arguments)
