"""The trace of a TPU host. Each core is a device."""

from stepscope import Trace


class TpuTrace(Trace):
    def describe_device(self, device: int) -> str | None:
        plane = next((plane.name for plane in self.planes if plane.device == device), "")
        return "SparseCore" if "SparseCore" in plane else super().describe_device(device)
