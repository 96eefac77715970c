"""The fixes for Intel's GPUs under PyTorch. Other findings keep their general words."""

from stepscope import Fix

FIXES = (
    Fix(
        "launch_bound",
        "Submit fewer SYCL kernels: fuse them with torch.compile, capture the step with "
        "torch.xpu.graph, or use a larger batch.",
    ),
    Fix(
        "precision",
        'Use the XMX engines: torch.autocast("xpu") with bfloat16.',
    ),
    Fix(
        "below_roof",
        "Pad sizes to a multiple of 64 for the XMX engines, and try channels_last for "
        "convolutions. ONEDNN_VERBOSE=1 shows which oneDNN kernels run. `stepscope roofline` "
        "lists the operators.",
    ),
    Fix(
        "allocation",
        "Avoid USM allocations: keep shapes steady, and do not call torch.xpu.empty_cache() in "
        "the loop.",
    ),
    Fix(
        "host_sync",
        "Keep values on the XPU. Avoid .item(), .cpu() and torch.xpu.synchronize() in the loop, "
        "or call them only every so many steps.",
    ),
    Fix(
        "exposed_communication",
        "Overlap oneCCL with compute (DDP's bucket_cap_mb, FSDP's prefetch), or send less "
        "(no_sync(), 16-bit gradients). CCL_LOG_LEVEL=info shows which transport is used.",
    ),
)
