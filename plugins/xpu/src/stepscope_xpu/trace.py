"""The trace of an Intel GPU."""

import re

from stepscope import Trace

LAUNCHING_CATEGORIES = ("xpu_runtime", "xpu_driver", "runtime")
# A driver call made on behalf of a runtime call. It launches nothing of its own.
INNER_DRIVER = "xpu_inner_driver"
HOST_SYNC = r"^ze\w*Synchronize$"

# What comes before the direction in the name of a copy.
BEFORE_WAY = r"(Memcpy ?|Copy\w*\(|^)"
# The driver allocates H, which is pinned. M is the program's own memory.
_COPY_ENDS = re.compile(BEFORE_WAY + r"([MHDS])2([MHDS])")


class XpuTrace(Trace):
    def describe_device(self, device: int) -> str | None:
        name = super().describe_device(device)
        units = self.device_properties.get(device, {}).get("maxComputeUnits")
        return f"{name} ({units} compute units)" if name and units else name

    def host_memory(self, copy: str) -> str | None:
        ends = "".join(found.groups()[-2:]) if (found := _COPY_ENDS.search(copy)) else ""
        return "pageable" if "M" in ends else "pinned" if "H" in ends else None
