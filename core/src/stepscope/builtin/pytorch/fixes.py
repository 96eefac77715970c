"""The remedies in the words of PyTorch's API, on any device."""

from stepscope.hooks.declarations import Fix
from stepscope.model.remedies import Remedy

FIXES = (
    # Where the trace cannot tell.
    Fix(
        Remedy.RECORD_STACKS,
        "Record stacks, with `stepscope record` or with_stack=True, to see which function it is.",
    ),
    Fix(Remedy.RECORD_LIGHTLY, "Use `stepscope record` in place of with_stack=True."),
    # Input, copies, syncs and memory.
    Fix(
        Remedy.LOADER_WORKERS,
        "Load in parallel and ahead: DataLoader(num_workers=..., persistent_workers=True).",
    ),
    Fix(
        Remedy.PINNED_MEMORY,
        "Pin the host's memory with pin_memory=True, and copy with non_blocking=True.",
    ),
    Fix(
        Remedy.FEWER_READS,
        "Keep values on the device. Avoid .item(), .cpu(), printing and branching on tensors in"
        " the loop, or do so only every so many steps.",
    ),
    Fix(
        Remedy.REUSE_MEMORY,
        "Let the caching allocator reuse its blocks: keep shapes steady, and do not call "
        "empty_cache() in the loop.",
    ),
    # Launches.
    Fix(Remedy.GRAPHS, "Launch fewer, larger kernels: torch.compile, or a captured graph."),
    Fix(
        Remedy.FUSED_OPTIMISER,
        "Make the optimiser with fused=True, or put its step through torch.compile.",
    ),
    # Feeding the device.
    Fix(
        Remedy.KEEP_WORKERS,
        "If an epoch begins there, keep the workers alive with persistent_workers=True, or record "
        "later steps.",
    ),
    Fix(
        Remedy.PINNED_RESULTS,
        "Reuse a buffer from torch.empty(..., pin_memory=True) and fill it with copy_(..., "
        "non_blocking=True), or fetch less.",
    ),
    Fix(
        Remedy.FEWER_SYNCS,
        "Drop the synchronize() call, as a stream keeps its work in order anyway. To time the "
        "work, use torch.Event(enable_timing=True).",
    ),
    Fix(
        Remedy.MASK_INSTEAD,
        "Keep shapes independent of the data: use torch.where or masked_fill in place of nonzero "
        "and indexing by a mask, and give repeat_interleave its output_size.",
    ),
    Fix(
        Remedy.UPLOAD_AHEAD,
        "Make such tensors on the device or move them once before the loop, or else copy with "
        "non_blocking=True.",
    ),
    Fix(
        Remedy.MULTI_TENSOR_OPTIMISER,
        "Failing that, foreach=True updates many tensors in each kernel.",
    ),
    # First calls and compilers.
    Fix(
        Remedy.RECORD_WARM,
        "To see the steady state, run a few steps before recording, as with "
        "torch.profiler.schedule(wait=3, warmup=2, active=5).",
    ),
    # Work on the host.
    Fix(
        Remedy.SPARSE_GRADIENTS,
        "Look up fewer rows. In training, an embedding with sparse=True spares a pass over the "
        "whole table.",
    ),
    Fix(Remedy.SELECT_THE_TOP, "If only the largest few are needed, use torch.topk."),
    # Kernels.
    Fix(
        Remedy.FUSING_BACKEND,
        "A compiler is in use, but made none of the kernels: "
        "choose a backend that fuses, as Inductor does.",
    ),
    Fix(Remedy.FUSE, "Let torch.compile fuse the small kernels."),
    Fix(
        Remedy.FUSE_THE_REST,
        "Other parts are compiled already: bring these into the compiled code. "
        "TORCH_LOGS=graph_breaks shows where it is left.",
    ),
    Fix(
        Remedy.FUSED_ATTENTION,
        "Use a fused attention: torch.nn.functional.scaled_dot_product_attention, or "
        'attn_implementation="sdpa" in Transformers. nn.MultiheadAttention takes that path only '
        "with need_weights=False.",
    ),
    Fix(
        Remedy.ATTENTION_FALLBACK,
        "It fell back to its math path, as no fused kernel took these inputs: check their type,"
        " head size, mask and dropout. Under "
        "torch.nn.attention.sdpa_kernel(SDPBackend.FLASH_ATTENTION), it raises an error and "
        "warns why.",
    ),
    Fix(
        Remedy.CHANNELS_LAST, "Move the model and its inputs to memory_format=torch.channels_last."
    ),
    Fix(
        Remedy.KEEP_VIEWS,
        "Drop contiguous() and clone() where the next operator takes a view. A reshape() after "
        "a transpose copies too.",
    ),
    Fix(
        Remedy.FEWER_CASTS,
        "Keep tensors in one type from one operator to the next. Weights that are stored in the"
        " type of their products need no cast in each step.",
    ),
    Fix(Remedy.HALF_PRECISION, "Compute in 16 bits with torch.autocast."),
    Fix(
        Remedy.TF32,
        'If 16 bits are too few, torch.set_float32_matmul_precision("high") gives TF32.',
    ),
    Fix(
        Remedy.TUNE_COMPILED,
        "A compiler made this kernel: let it tune for longer, with "
        'torch.compile(options={"max_autotune": True}).',
    ),
    # Communication.
    Fix(
        Remedy.GRADIENT_BUCKETS,
        "Tune DDP's bucket_cap_mb, accumulate under no_sync(), or send 16-bit gradients.",
    ),
    Fix(
        Remedy.SHARD_PREFETCH,
        "Let FSDP prefetch in the forward pass: set_modules_to_forward_prefetch(), or "
        "forward_prefetch=True in FSDP1.",
    ),
    Fix(
        Remedy.KEEP_GATHERED,
        "If memory allows, keep the gathered weights for the backward pass: "
        "reshard_after_forward=False, or SHARD_GRAD_OP in FSDP1.",
    ),
    Fix(
        Remedy.SHARD_NEARBY,
        "Let FSDP shard within a node and replicate across nodes, or give each rank a larger "
        "batch.",
    ),
    Fix(
        Remedy.OVERLAP_LAYERS,
        "Or overlap each product with its collective, as async tensor parallelism does.",
    ),
    Fix(
        Remedy.MERGE_GRADIENTS,
        "Reduce the gradients in a few large buckets: leave it to DistributedDataParallel, or "
        "torch.cat them into flat buffers and send those.",
    ),
    Fix(
        Remedy.MERGE_VALUES,
        "Put the values into one tensor with torch.stack and send that once, or only every so "
        "many steps.",
    ),
    Fix(
        Remedy.LARGER_BUCKETS,
        "Raise DDP's bucket_cap_mb, so that each all-reduce carries more gradients.",
    ),
    Fix(
        Remedy.LARGER_SHARDS,
        "Make FSDP's units larger: apply fully_shard, or the auto_wrap_policy, to whole blocks "
        "and not to single layers.",
    ),
    Fix(
        Remedy.LOCAL_STATISTICS,
        "SyncBatchNorm needs each result at once, so the calls cannot be merged. Use plain "
        "BatchNorm if each rank's batch is large enough, or else GroupNorm.",
    ),
    Fix(
        Remedy.INTERLEAVE_STAGES,
        "An interleaved schedule such as ScheduleInterleaved1F1B, with several stages on each "
        "rank, divides the bubble by their number.",
    ),
    Fix(
        Remedy.SPLIT_BACKWARD,
        "A zero-bubble schedule such as ScheduleInterleavedZeroBubble fills it with the "
        "weights' gradients.",
    ),
)
