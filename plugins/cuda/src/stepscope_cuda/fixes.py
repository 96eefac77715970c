"""The remedies for NVIDIA's GPUs under PyTorch. The others keep their general words."""

from stepscope import Fix, Remedy

FIXES = (
    # Where the trace cannot tell.
    Fix(
        Remedy.RECORD_WAITS,
        "enable_cuda_sync_events=True in the profiler's experimental_config records which stream "
        "waits for which.",
    ),
    # Input, copies, syncs and memory.
    Fix(
        Remedy.FEWER_READS,
        "Keep values on the GPU. Avoid .item(), .cpu() and torch.cuda.synchronize() in the "
        'loop; torch.cuda.set_sync_debug_mode("warn") finds hidden syncs.',
    ),
    Fix(
        Remedy.REUSE_MEMORY,
        "Do not call torch.cuda.empty_cache() in the loop. If num_alloc_retries rises in "
        "torch.cuda.memory_stats(), the allocator frees because memory is full, so use less.",
    ),
    # Launches.
    Fix(
        Remedy.GRAPHS,
        'Capture the step in a CUDA graph, with torch.compile(mode="reduce-overhead") or '
        "torch.cuda.graph.",
    ),
    # Feeding the device.
    Fix(
        Remedy.GRAPHS_OF_COMPILED,
        'The model is compiled already: with mode="reduce-overhead" it is replayed as CUDA graphs.',
    ),
    # First calls and compilers.
    Fix(
        Remedy.GROWING_POOL,
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True lets blocks grow in place.",
    ),
    # Work on the host.
    # Kernels.
    Fix(
        Remedy.HALF_PRECISION,
        'Compute in 16 bits on the tensor cores, with torch.autocast("cuda").',
    ),
    Fix(Remedy.PAD_SIZES, "Pad the product's sizes to a multiple of 64 for the tensor cores."),
    Fix(
        Remedy.TUNE_CONVOLUTIONS,
        "Let cuDNN search for the fastest convolutions with torch.backends.cudnn.benchmark=True.",
    ),
    # Communication.
    Fix(Remedy.CHECK_LINKS, "NCCL_DEBUG=INFO shows whether NVLink and InfiniBand are used."),
)
