"""What was missing, skipped or suspect in a trace."""

from collections.abc import Iterable

import attrs


@attrs.frozen
class Diagnostic:
    """One kind of problem, and how often it occurred.

    A warning affects the results and is shown beside them. Anything else is a note, which
    only the `diagnostics` table lists.
    """

    code: str
    count: int = attrs.field(converter=int)
    message: str
    warning: bool = attrs.field(default=True, kw_only=True)


def occurred(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    return tuple(diagnostic for diagnostic in diagnostics if diagnostic.count)
