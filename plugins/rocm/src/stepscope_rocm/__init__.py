"""AMD ROCm support for stepscope. `plugin` is what a `Registry` takes."""

from stepscope_rocm import plugin
from stepscope_rocm.trace import RocmTrace

__all__ = ["RocmTrace", "plugin"]
