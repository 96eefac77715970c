"""Google TPU support for stepscope. `plugin` is what a `Registry` takes."""

from stepscope_tpu import plugin
from stepscope_tpu.trace import TpuTrace

__all__ = ["TpuTrace", "plugin"]
