"""Record five training steps with TensorFlow, whose input pipeline takes 20 ms for each batch.

    python examples/record_tensorflow.py FOLDER [--markers explicit|none|loop]

With `none`, each step is only a call of a tf.function. With `loop`, one call runs all the steps.
"""

import argparse
import time
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

WIDTH = 256
STEPS = 5


def slow_batches() -> Iterator[np.ndarray]:
    batch = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), dtype=np.float32)
    while True:
        time.sleep(0.020)
        yield batch


weights = [tf.Variable(tf.random.normal((WIDTH, WIDTH), seed=0) / WIDTH**0.5) for _ in range(2)]


@tf.function
def train_step(batches: tf.data.Iterator) -> None:
    batch = next(batches)
    with tf.GradientTape() as tape:
        for index, weight in enumerate(weights):
            with tf.name_scope(f"layer_{index}"):
                batch = tf.nn.relu(batch @ weight)
        loss = tf.reduce_mean(batch**2)
    for weight, slope in zip(weights, tape.gradient(loss, weights), strict=True):
        weight.assign_sub(0.01 * slope)


@tf.function
def train_loop(batches: tf.data.Iterator) -> None:
    for _ in tf.range(STEPS):
        tf.autograph.experimental.set_loop_options(parallel_iterations=1)
        train_step(batches)


def main(folder: str, markers: str) -> None:
    signature = tf.TensorSpec((WIDTH, WIDTH), tf.float32)
    batches = iter(tf.data.Dataset.from_generator(slow_batches, output_signature=signature))
    train_step(batches)
    train_loop(batches)
    with tf.profiler.experimental.Profile(folder):
        if markers == "loop":
            train_loop(batches)
        elif markers == "none":
            for _ in range(STEPS):
                train_step(batches)
        else:
            for number in range(STEPS):
                with tf.profiler.experimental.Trace("train", step_num=number, _r=1):
                    train_step(batches)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder")
    parser.add_argument("--markers", choices=["explicit", "none", "loop"], default="explicit")
    arguments = parser.parse_args()
    main(arguments.folder, arguments.markers)
