"""The fixes for NVIDIA's GPUs under PyTorch. Other findings keep their general words."""

from stepscope import Fix

FIXES = (
    Fix(
        "launch_bound",
        'Capture the step in a CUDA graph, with torch.compile(mode="reduce-overhead") or '
        "torch.cuda.graph, or use a larger batch.",
    ),
    Fix(
        "precision",
        'Use the tensor cores: torch.autocast("cuda") with bfloat16, or float16 before Ampere. '
        'From Ampere on, torch.set_float32_matmul_precision("high") gives TF32.',
    ),
    Fix(
        "below_roof",
        "Pad sizes to a multiple of 64 for the tensor cores. For convolutions, try channels_last "
        "and torch.backends.cudnn.benchmark=True. `stepscope roofline` lists the operators.",
    ),
    Fix(
        "allocation",
        "Avoid cudaMalloc and cudaFree: set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, "
        "keep shapes steady, and do not call torch.cuda.empty_cache() in the loop.",
    ),
    Fix(
        "host_sync",
        "Keep values on the GPU. Avoid .item(), .cpu() and torch.cuda.synchronize() in the loop; "
        'torch.cuda.set_sync_debug_mode("warn") finds hidden syncs.',
    ),
    Fix(
        "exposed_communication",
        "Overlap NCCL with compute (DDP's bucket_cap_mb, FSDP's prefetch), or send less "
        "(no_sync(), 16-bit gradients). NCCL_DEBUG=INFO shows whether NVLink and InfiniBand are "
        "used.",
    ),
)
