"""Acme support for stepscope. `plugin` is what a `Registry` takes."""

from stepscope_acme import plugin

__all__ = ["plugin"]
