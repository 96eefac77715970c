"""Record four training steps with JAX, each after a planted 20 ms wait for input.

    python examples/record_jax.py FOLDER [--without-markers]

Uses the GPU if JAX has one. FOLDER gets an XPlane file and JAX's JSON conversion of it.
"""

import argparse
import time
from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
from jax.profiler import StepTraceAnnotation, TraceAnnotation

WIDTH = 256 if jax.default_backend() == "cpu" else 2048

# Whole paths would put the recording machine's folders into the trace.
jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")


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


def main(folder: str, markers: bool) -> None:
    keys = jax.random.split(jax.random.key(0), 3)
    weights = [jax.random.normal(key, (WIDTH, WIDTH)) / WIDTH**0.5 for key in keys]
    batch = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), dtype=np.float32)
    for _ in range(3):
        weights = jax.block_until_ready(train_step(weights, jax.device_put(batch)))
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(folder, profiler_options=options):
        for number in range(10, 14):
            with StepTraceAnnotation("train", step_num=number) if markers else nullcontext():
                # JAX has no loader of its own. This name marks a wait for one.
                with TraceAnnotation("IteratorGetNext"):
                    time.sleep(0.020)
                weights = jax.block_until_ready(train_step(weights, jax.device_put(batch)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder")
    parser.add_argument("--without-markers", action="store_true")
    arguments = parser.parse_args()
    main(arguments.folder, not arguments.without_markers)
