"""What Acme's events are. For each field the first match wins, and generic rules follow."""

from stepscope import EventType, Family, Precision, Role, Rule

RUNTIME = "acme_runtime"

RULES = (
    Rule(r"^launchKernel$", Role.LAUNCH, category=RUNTIME),
    Rule(r"^copyAsync$", Role.COPY_LAUNCH, category=RUNTIME),
    Rule(r"^synchronize$", Role.DEVICE_SYNC, category=RUNTIME),
    Rule(r"^upload$", EventType.HOST_TO_DEVICE, category="gpu_memcpy"),
    Rule(r"^tile_product", Family.MATMUL, category="kernel"),
    Rule(r"^ring_exchange", Family.COLLECTIVE, category="kernel"),
    Rule(r"_h$", Precision.FP16, category="kernel"),
)
