"""The fixes for AMD's GPUs under PyTorch. Other findings keep their general words."""

from stepscope import Fix

FIXES = (
    Fix(
        "launch_bound",
        'Capture the step in a HIP graph, with torch.compile(mode="reduce-overhead") or '
        "torch.cuda.graph, or use a larger batch.",
    ),
    Fix(
        "precision",
        'Use the matrix cores: torch.autocast("cuda") with bfloat16.',
    ),
    Fix(
        "below_roof",
        "Let TunableOp pick among the rocBLAS and hipBLASLt kernels with "
        "PYTORCH_TUNABLEOP_ENABLED=1, and MIOpen search with torch.backends.cudnn.benchmark=True."
        " `stepscope roofline` lists the operators.",
    ),
    Fix(
        "allocation",
        "Avoid hipMalloc and hipFree: keep shapes steady, and do not call "
        "torch.cuda.empty_cache() in the loop.",
    ),
    Fix(
        "exposed_communication",
        "Overlap RCCL with compute (DDP's bucket_cap_mb, FSDP's prefetch), or send less "
        "(no_sync(), 16-bit gradients). NCCL_DEBUG=INFO shows which links RCCL uses.",
    ),
)
