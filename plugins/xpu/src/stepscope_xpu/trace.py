"""The trace of an Intel GPU."""

from stepscope import Trace


class XpuTrace(Trace):
    def describe_device(self, device: int) -> str | None:
        name = super().describe_device(device)
        units = self.device_properties.get(device, {}).get("maxComputeUnits")
        return f"{name} ({units} compute units)" if name and units else name
