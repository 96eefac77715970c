"""The trace of an NVIDIA GPU."""

from stepscope import Trace


class CudaTrace(Trace):
    def describe_device(self, device: int) -> str | None:
        name = super().describe_device(device)
        multiprocessors = self.device_properties.get(device, {}).get("numSms")
        return f"{name} ({multiprocessors} SMs)" if name and multiprocessors else name
