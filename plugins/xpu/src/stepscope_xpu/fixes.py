"""The remedies for Intel's GPUs under PyTorch. The others keep their general words."""

from stepscope import Fix, Remedy

FIXES = (
    # Input, copies, syncs and memory.
    Fix(
        Remedy.FEWER_READS,
        "Keep values on the XPU. Avoid .item(), .cpu() and torch.xpu.synchronize() in the loop,"
        " or call them only every so many steps.",
    ),
    Fix(
        Remedy.REUSE_MEMORY,
        "Avoid USM allocations: keep shapes steady, and do not call torch.xpu.empty_cache() in "
        "the loop.",
    ),
    # Launches.
    Fix(Remedy.GRAPHS, "Submit fewer SYCL kernels: capture the step with torch.xpu.graph."),
    # First calls and compilers.
    # Work on the host.
    # Kernels.
    Fix(Remedy.HALF_PRECISION, 'Use the XMX engines, with torch.autocast("xpu").'),
    Fix(
        Remedy.PAD_SIZES,
        "Pad sizes to a multiple of 64 for the XMX engines. ONEDNN_VERBOSE=1 shows which oneDNN"
        " kernels run.",
    ),
    # Communication.
    Fix(Remedy.CHECK_LINKS, "CCL_LOG_LEVEL=info shows which transport oneCCL uses."),
)
