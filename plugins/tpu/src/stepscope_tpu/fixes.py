"""The fixes for TPUs. Other findings keep their general words."""

from stepscope import Fix

FIXES = (
    Fix(
        "precision",
        "The MXU multiplies in bfloat16: keep activations in it, and leave "
        "jax_default_matmul_precision below highest.",
    ),
    Fix(
        "below_roof",
        "Pad batch and feature sizes to a multiple of 128, so that the MXU is filled. `stepscope "
        "roofline` lists the ops.",
    ),
    Fix(
        "exposed_communication",
        "Shard so that less crosses between chips, and keep the busiest mesh axis on ICI and off "
        "the data-centre network.",
    ),
)
