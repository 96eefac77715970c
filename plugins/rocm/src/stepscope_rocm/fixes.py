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
        'The model is compiled already: with mode="reduce-overhead" it is replayed as HIP graphs.',
    ),
    # First calls and compilers.
    # Work on the host.
    # Kernels.
    Fix(
        Remedy.CHANNELS_LAST,
        "Move the model and its inputs to memory_format=torch.channels_last, and set "
        "PYTORCH_MIOPEN_SUGGEST_NHWC=1.",
    ),
    Fix(
        Remedy.HALF_PRECISION,
        'Compute in 16 bits on the matrix cores, with torch.autocast("cuda").',
    ),
    Fix(
        Remedy.TUNE_PRODUCTS,
        "Let TunableOp pick among the rocBLAS and hipBLASLt kernels with "
        "PYTORCH_TUNABLEOP_ENABLED=1.",
    ),
    Fix(Remedy.TUNE_CONVOLUTIONS, "Let MIOpen search with torch.backends.cudnn.benchmark=True."),
    # Communication.
    Fix(Remedy.CHECK_LINKS, "NCCL_DEBUG=INFO shows which links RCCL uses."),
)
