"""The trace of an NVIDIA GPU."""

import re

from stepscope import Trace
from stepscope_cuda.device_work import ON_PLAIN_CORES, ON_TENSOR_CORES

_HOPPER = 9  # its compute capability
_HOPPER_OR_LATER = re.compile(r"\bG?[HB][1-9]0+\b")
# These calls take no launch attributes, so they cannot ask for a programmatic dependent launch.
_PLAIN_LAUNCH = re.compile(r"cu(da)?Launch((Cooperative)?Kernel)?(_v\d+|_ptsz)*")


class CudaTrace(Trace):
    def describe_device(self, device: int) -> str | None:
        name = super().describe_device(device)
        known = self.device_properties.get(device, {})
        if not name and "compute_cap_major" in known:
            major, minor = known["compute_cap_major"], known.get("compute_cap_minor", 0)
            name = f"compute capability {major}.{minor}"
        multiprocessors = known.get("numSms") or known.get("core_count")
        return f"{name} ({multiprocessors} SMs)" if name and multiprocessors else name

    def may_start_early(self, device: int, call: str | None) -> bool:
        """Tell whether a kernel may start before the previous one on its stream has ended.

        A programmatic dependent launch allows that, from Hopper on.
        """
        if _PLAIN_LAUNCH.fullmatch(call or ""):
            return False
        known = self.device_properties.get(device, {})
        if isinstance(major := known.get("computeMajor", known.get("compute_cap_major")), int):
            return major >= _HOPPER
        if name := known.get("name"):
            return _HOPPER_OR_LATER.search(str(name)) is not None
        return call is not None

    def uses_tensor_cores(self, kernel: str) -> bool | None:
        if ON_PLAIN_CORES.search(kernel):
            return False
        return True if ON_TENSOR_CORES.search(kernel) else None
