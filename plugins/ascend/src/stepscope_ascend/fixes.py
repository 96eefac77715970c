"""The remedies for Ascend's NPUs under PyTorch. The others keep their general words."""

from stepscope import Fix, Remedy

FIXES = (
    # Input, copies, syncs and memory.
    Fix(
        Remedy.FEWER_READS,
        "Keep values on the NPU. Avoid .item(), .cpu() and torch.npu.synchronize() in the loop,"
        " or call them only every so many steps.",
    ),
    # Launches.
    Fix(
        Remedy.GRAPHS,
        "Launch fewer, larger kernels: use torch_npu's fused operators or a graph mode. If "
        "aclopCompileAndExecute takes the time, take the built kernels instead: "
        "torch_npu.npu.set_compile_mode(jit_compile=False).",
    ),
    Fix(
        Remedy.FUSED_OPTIMISER,
        "Take a fused optimiser from torch_npu.optim, such as NpuFusedAdamW.",
    ),
    # First calls and compilers.
    # Work on the host.
    # Kernels.
    Fix(Remedy.FUSE, "Use torch_npu's fused operators, or a graph mode."),
    Fix(Remedy.HALF_PRECISION, 'Compute in 16 bits with torch.autocast("npu").'),
    # Communication.
)
