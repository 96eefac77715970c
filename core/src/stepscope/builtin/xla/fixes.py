"""The remedies in the words of JAX and TensorFlow."""

from stepscope.hooks.declarations import Fix
from stepscope.model.remedies import Remedy

FIXES = (
    # Where the trace cannot tell.
    Fix(Remedy.RECORD_STACKS, "Record with python_tracer_level=1 to see which function it is."),
    # Input, copies, syncs and memory.
    Fix(
        Remedy.LOADER_WORKERS,
        "Load in parallel and ahead: num_parallel_calls and prefetch() in tf.data.",
    ),
    Fix(
        Remedy.PINNED_MEMORY,
        "Put each batch on the device ahead of its step, and leave results there.",
    ),
    Fix(
        Remedy.FEWER_READS,
        "Fetch results less often. Avoid float(), .numpy(), printing and block_until_ready() in"
        " the loop.",
    ),
    Fix(
        Remedy.REUSE_MEMORY,
        "Reserve the device's memory at the start, and donate buffers that are replaced.",
    ),
    # Launches.
    Fix(Remedy.GRAPHS, "Put more of the step into one jax.jit or tf.function(jit_compile=True)."),
    Fix(Remedy.FUSED_OPTIMISER, "Compile the update together with the step, so that it is fused."),
    # Feeding the device.
    Fix(
        Remedy.LOAD_AHEAD,
        "Load in parallel and ahead, as with num_parallel_calls and prefetch() in tf.data. If "
        "that is done already, make each sample cheaper.",
    ),
    Fix(
        Remedy.FASTER_LOADER,
        "The tf.data pipeline runs in parallel, and does not keep up: cache() what does not "
        "change, or make each sample cheaper.",
    ),
    # First calls and compilers.
    # Work on the host.
    # Kernels.
    Fix(
        Remedy.FUSE,
        "Let XLA fuse the small kernels, with jax.jit or tf.function(jit_compile=True).",
    ),
    Fix(
        Remedy.FUSED_ATTENTION,
        "Use a fused attention, such as jax.nn.dot_product_attention with a fused "
        "implementation, or a Pallas kernel.",
    ),
    Fix(
        Remedy.KEEP_VIEWS,
        "XLA copies to change a layout or to keep an input intact: keep the order of the axes "
        "steady, and donate buffers that are replaced.",
    ),
    Fix(Remedy.HALF_PRECISION, "Compute in 16 bits: 16-bit arrays, or a mixed precision policy."),
    Fix(
        Remedy.TF32,
        'If 16 bits are too few, allow TF32: jax.default_matmul_precision("tensorfloat32"), or '
        "tf.config.experimental.enable_tensor_float_32_execution(True).",
    ),
    Fix(Remedy.PAD_SIZES, "Pad sizes to a multiple of 128, or use a larger batch."),
    # Communication.
    Fix(
        Remedy.OVERLAP_COLLECTIVES, "Shard so that less is exchanged, or send gradients in 16 bits."
    ),
)
