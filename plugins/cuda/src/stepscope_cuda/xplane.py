"""CUDA in the XPlane files of TensorFlow and JAX."""

from stepscope import Claim, RawTrace, Role, Rule

XPLANE_RULES = (
    # A call may have the name of the work that it launched.
    Rule(r"^Memcpy([HD]2[HD]|P2P|Other)$", Role.COPY_LAUNCH, category="cuda_runtime"),
    Rule(r"^Memset$", Role.FILL_LAUNCH, category="cuda_runtime"),
    Rule(r"^cu(Event|Stream|Ctx)\w*(Synchronize|WaitEvent)$", Role.SYNC_RECORD, category="kernel"),
)


def xplane_claim(raw: RawTrace) -> Claim | None:
    """Claim an XPlane file whose GPUs are NVIDIA's.

    Old files and converted JSON name no vendor, so there the first kernel's details decide.
    """
    if not any("/device:GPU:" in name for name in raw.plane_names.values()):
        return None
    vendors = {str(one.get("device_vendor", "")) for one in raw.device_properties.values()} - {""}
    if vendors:
        is_own = "nvidia" in map(str.lower, vendors)
        return Claim(90, "its devices' vendor is Nvidia") if is_own else None
    kernels = raw.events.index[raw.events["category"] == "kernel"][:1]
    details = "".join(str(args.get("kernel_details")) for args in raw.args_of(kernels))
    has_hip_calls = raw.events["name"].cat.categories.str.match(r"hip[A-Z]").any()
    if "regs:" in details and not has_hip_calls:
        return Claim(60, "its kernels have CUPTI's details")
    return None
