"""The trace of an AMD GPU."""

import re
from collections.abc import Mapping
from typing import Any

from stepscope import Trace

CALL_CATEGORIES = ("cuda_runtime", "cuda_driver", "runtime", "hip_runtime")

# Tensile names its matrix instruction, as in MI16x16x1. In MIOpen, gtcx stands for XDL.
_ON_MATRIX_CORES = re.compile(
    r"^[^(]*(_MI\d+x\d+|mfma|wmma|[Xx]dl|_gtcx|[Ff]mha_?(fwd|Fwd))|^attn_fwd"
)
_MI300X_CUS, _MI300X_GIB = 304, 192
_MI350_CUS = 256


class RocmTrace(Trace):
    def describe_device(self, device: int) -> str | None:
        # Work may carry the number of its HSA agent, which counts CPUs too, while the list of
        # devices counts only GPUs. Then the number cannot index the list, so name every listed
        # model.
        is_ordinal = any("device_vendor" in one for one in self.device_properties.values())
        listed = self.device_properties.values()
        candidates = [self.device_properties.get(device, {})] if is_ordinal else listed
        return " or ".join(sorted({model for one in candidates if (model := _model(one))})) or None

    def uses_tensor_cores(self, kernel: str) -> bool | None:
        if _ON_MATRIX_CORES.search(kernel):
            return True
        return False if kernel.startswith(("Cijk_", "naive_conv")) else None


def _model(known: Mapping[str, Any]) -> str | None:
    name = str(known["name"]) if known.get("name") else None
    major = known.get("computeMajor", known.get("compute_cap_major"))
    if not name and major:
        name = f"gfx{major}{known.get('computeMinor', known.get('compute_cap_minor', 0))}x"
    units = known.get("numSms") or known.get("core_count")
    if not (name and units):
        return name
    # An MI300X and an MI325X have the same CUs. If no model is named, the memory tells.
    memory = known.get("totalGlobalMem") or known.get("memory_size")
    gib = memory / 2**30 if isinstance(memory, int) and memory < 2**62 else _MI300X_GIB
    if units == _MI300X_CUS and "MI3" not in name and abs(gib / _MI300X_GIB - 1) > 0.1:
        return f"{name} ({units} CUs, {gib:.0f} GiB)"
    # An MI350X and an MI355X differ only in their clock, which an XPlane file records in kHz.
    khz = known.get("clock_rate")
    if units == _MI350_CUS and "MI3" not in name and isinstance(khz, int) and khz > 0:
        return f"{name} ({units} CUs, {khz / 1e6:.1f} GHz)"
    return f"{name} ({units} CUs)"
