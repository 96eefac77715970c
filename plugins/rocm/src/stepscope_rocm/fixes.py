"""The remedies for AMD's GPUs under PyTorch. The others keep their general words."""

from stepscope import Fix, Remedy

FIXES = (
    # Input, copies, syncs and memory.
    Fix(
        Remedy.REUSE_MEMORY,
        "Avoid hipMalloc and hipFree: keep shapes steady, and do not call "
        "torch.cuda.empty_cache() in the loop.",
    ),
    # Launches.
    Fix(
        Remedy.GRAPHS,
        'Capture the step in a HIP graph, with torch.compile(mode="reduce-overhead") or '
        "torch.cuda.graph.",
    ),
    # Feeding the device.
    Fix(
        Remedy.GRAPHS_OF_COMPILED,
        'The kernels are compiled already: with mode="reduce-overhead" they are replayed as HIP '
        "graphs.",
    ),
    # First calls and compilers.
    # Work on the host.
    # Kernels.
    Fix(Remedy.HALF_PRECISION, 'Use the matrix cores: torch.autocast("cuda") with bfloat16.'),
    Fix(
        Remedy.PAD_SIZES,
        "Let TunableOp pick among the rocBLAS and hipBLASLt kernels with "
        "PYTORCH_TUNABLEOP_ENABLED=1.",
    ),
    Fix(Remedy.TUNE_CONVOLUTIONS, "Let MIOpen search with torch.backends.cudnn.benchmark=True."),
    # Communication.
    Fix(Remedy.CHECK_LINKS, "NCCL_DEBUG=INFO shows which links RCCL uses."),
)
