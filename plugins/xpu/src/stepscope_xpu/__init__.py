"""Intel XPU support for stepscope. `plugin` is what a `Registry` takes.

It follows the profiler's source and published excerpts, and has not yet met real hardware.
"""

from stepscope_xpu import plugin
from stepscope_xpu.trace import XpuTrace

__all__ = ["XpuTrace", "plugin"]
