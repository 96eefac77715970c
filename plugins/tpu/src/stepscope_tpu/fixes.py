"""The remedies for TPUs. The others keep their general words."""

from stepscope import Fix, Remedy

FIXES = (
    # Input, copies, syncs and memory.
    # Launches.
    # First calls and compilers.
    # Work on the host.
    # Kernels.
    Fix(
        Remedy.HALF_PRECISION,
        "The MXU multiplies in bfloat16: keep activations in it, and leave "
        "jax_default_matmul_precision below highest.",
    ),
    Fix(
        Remedy.PAD_SIZES,
        "Pad batch and feature sizes to a multiple of 128, so that the MXU is filled.",
    ),
    # Communication.
    Fix(Remedy.CHECK_LINKS, "Keep the busiest mesh axis on ICI, and off the data-centre network."),
)
