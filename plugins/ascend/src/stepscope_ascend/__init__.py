"""Huawei Ascend support for stepscope. `plugin` is what a `Registry` takes."""

from stepscope_ascend import plugin

__all__ = ["plugin"]
