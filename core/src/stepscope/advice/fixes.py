"""The fixes of the built-in findings, in words that hold for any vendor."""

_ANY = {
    "straggler": (
        "Even out the work between the ranks, or look at that rank's machine: its loader, its "
        "other processes, its clocks. `stepscope stragglers` shows what differs."
    ),
    "gc": (
        "Call gc.freeze() after set-up, or gc.disable() and collect by hand, on all ranks in the "
        "same step."
    ),
}
PYTORCH = _ANY | {
    "input": (
        "Load in parallel and ahead: DataLoader(num_workers=..., pin_memory=True, "
        "persistent_workers=True), and copy with non_blocking=True."
    ),
    "launch_bound": (
        "Launch fewer, larger kernels: torch.compile, a captured graph, or a larger batch."
    ),
    "host_sync": (
        "Keep values on the device. Avoid .item(), .cpu(), printing and branching on tensors in "
        "the loop, or do so only every so many steps."
    ),
    "exposed_communication": (
        "Overlap collectives with compute, as by tuning DDP's bucket_cap_mb or prefetching in "
        "FSDP, or send less, as with no_sync() and 16-bit gradients."
    ),
    "pageable_copy": (
        "Pin the host's memory with pin_memory=True, and copy with non_blocking=True."
    ),
    "precision": ("Compute in 16 bits with torch.autocast."),
    "below_roof": (
        "Pad sizes to a multiple of 64, try channels_last for convolutions, or let torch.compile "
        "pick the kernels. `stepscope roofline` lists the operators."
    ),
    "compile": (
        "Warm up before recording. If it recurs, find the cause with TORCH_LOGS=recompiles, and "
        "fix the shapes or mark them dynamic."
    ),
    "allocation": (
        "Let the caching allocator reuse its blocks: keep shapes steady, and do not call "
        "empty_cache() in the loop."
    ),
    "optimizer": (
        "Make the optimiser with fused=True, or else foreach=True. If it has neither, put its "
        "step through torch.compile."
    ),
}
# For TensorFlow and JAX.
COMPILED = _ANY | {
    "input": (
        "Load in parallel and ahead: num_parallel_calls and prefetch() in tf.data, and put the "
        "next batch on the device while this one runs."
    ),
    "launch_bound": (
        "Put more of the step into one jax.jit or tf.function(jit_compile=True), or use a larger "
        "batch."
    ),
    "host_sync": (
        "Fetch results less often. Avoid float(), .numpy(), printing and block_until_ready() in "
        "the loop."
    ),
    "exposed_communication": ("Shard so that less is exchanged, or send gradients in 16 bits."),
    "pageable_copy": ("Put each batch on the device ahead of its step, and leave results there."),
    "precision": ("Compute in 16 bits: bfloat16 arrays, or a mixed precision policy."),
    "below_roof": (
        "Pad sizes to a multiple of 128, or use a larger batch. `stepscope roofline` lists the ops."
    ),
    "compile": ("Warm up before recording. If it recurs, pad inputs to a few fixed shapes."),
    "allocation": (
        "Reserve the device's memory at the start, and donate buffers that are replaced."
    ),
    "optimizer": ("Compile the update together with the step, so that it is fused."),
}
