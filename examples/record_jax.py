"""Record four training steps with JAX, each after a planted 5 ms wait for input.

    python examples/record_jax.py FOLDER

Uses the GPU if JAX has one. FOLDER gets an XPlane file and JAX's JSON conversion of it.
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

# Full tracebacks would put the recording machine's folders into the trace.
jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
jax.config.update("jax_traceback_in_locations_limit", 1)


def loss_of(weights: list[jax.Array], batch: jax.Array) -> jax.Array:
    for index, weight in enumerate(weights):
        with jax.named_scope(f"layer_{index}"):
            batch = jax.nn.gelu(batch @ weight)
    return jnp.mean(batch**2)


@jax.jit
def train_step(weights: list[jax.Array], batch: jax.Array) -> list[jax.Array]:
    gradients = jax.grad(loss_of)(weights, batch)
    with jax.named_scope("optimizer"):
        return [weight - 0.01 * slope for weight, slope in zip(weights, gradients, strict=True)]


def main(folder: str) -> None:
    keys = jax.random.split(jax.random.key(0), 3)
    weights = [jax.random.normal(key, (2048, 2048)) / 45 for key in keys]
    batch = np.random.default_rng(0).standard_normal((2048, 2048), dtype=np.float32)
    for _ in range(3):
        weights = jax.block_until_ready(train_step(weights, jax.device_put(batch)))
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(folder, profiler_options=options):
        for number in range(4):
            with jax.profiler.StepTraceAnnotation("train", step_num=number):
                with jax.profiler.TraceAnnotation("load_batch"):
                    time.sleep(0.005)
                weights = jax.block_until_ready(train_step(weights, jax.device_put(batch)))


if __name__ == "__main__":
    main(sys.argv[1])
