"""Keeps typer from converting the values that need no conversion.

For its first conversion, typer imports pydantic. That takes a tenth of a small trace's summary.
"""

from collections.abc import Iterable
from typing import Any

from typer.core import TyperArgument, TyperOption


class _Paths(TyperArgument):
    """Takes paths as the texts that they are."""

    def process_value(self, ctx: Any, value: Any) -> Any:
        is_given = isinstance(value, tuple | list) and value
        return list(value) if is_given else super().process_value(ctx, value)


class _Option(TyperOption):
    """Is None if it was not given and has no default."""

    def process_value(self, ctx: Any, value: Any) -> Any:
        if value is not None or self.required:
            return super().process_value(ctx, value)
        return self.callback(ctx, self, None) if self.callback else None


def spare_conversions(parameters: Iterable[Any]) -> None:
    # Typer has no setting for the class of a parameter.
    for parameter in parameters:
        if type(parameter) is TyperOption:
            parameter.__class__ = _Option
        elif type(parameter) is TyperArgument and parameter.name == "paths":
            parameter.__class__ = _Paths
