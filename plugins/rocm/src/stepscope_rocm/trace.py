"""The trace of an AMD GPU."""

from collections.abc import Mapping
from typing import Any

from stepscope import Trace
from stepscope_rocm.device_work import ON_MATRIX_CORES


class RocmTrace(Trace):
    def describe_device(self, device: int) -> str | None:
        # Work may carry the number of its HSA agent, which counts CPUs too, and the list of
        # devices does not. So the number picks no entry, and any listed model may be the one.
        is_ordinal = any("device_vendor" in one for one in self.device_properties.values())
        listed = self.device_properties.values()
        candidates = [self.device_properties.get(device, {})] if is_ordinal else listed
        return " or ".join(sorted({model for one in candidates if (model := _model(one))})) or None

    def uses_tensor_cores(self, kernel: str) -> bool | None:
        if ON_MATRIX_CORES.search(kernel):
            return True
        return False if kernel.startswith(("Cijk_", "naive_conv")) else None


def _model(known: Mapping[str, Any]) -> str | None:
    name = str(known["name"]) if known.get("name") else None
    major = known.get("computeMajor", known.get("compute_cap_major"))
    if not name and major:
        name = f"gfx{major}{known.get('computeMinor', known.get('compute_cap_minor', 0))}x"
    units = known.get("numSms") or known.get("core_count")
    return f"{name} ({units} CUs)" if name and units else name
