"""A Keras training script that knows nothing of expt. `study=precision_matrix` drives it."""

import argparse
import time

POLICIES = {"float32": "float32", "mixed": "mixed_float16", "bfloat16": "mixed_bfloat16"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--precision", choices=POLICIES, default="float32")
    parser.add_argument("--seconds", type=float, default=1.0)
    parser.add_argument("--run-id", default="example")
    options = parser.parse_args()

    import keras
    import numpy as np

    keras.utils.set_random_seed(0)
    keras.mixed_precision.set_global_policy(POLICIES[options.precision])
    model = keras.Sequential(
        [
            keras.Input((64, 64, 3)),
            keras.layers.Conv2D(16, 3, padding="same", activation="relu"),
            keras.layers.Conv2D(16, 3, padding="same", activation="relu"),
            keras.layers.Conv2D(3, 1, dtype="float32"),
        ]
    )
    # Keras scales the loss by itself under float16. XLA is left to TF_XLA_FLAGS.
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, jit_compile=False)
    images = np.random.random((options.batch, 64, 64, 3)).astype("float32")
    labels = images.argmax(axis=-1)
    for _ in range(3):
        model.train_on_batch(images, labels)

    start, steps = time.perf_counter(), 0
    while not steps or time.perf_counter() - start < options.seconds:
        value = model.train_on_batch(images, labels)
        steps += 1
    throughput = steps * options.batch / (time.perf_counter() - start)
    print(f"{options.run_id}: steps: {steps}, loss: {value:.4f}, throughput: {throughput:.4f}")


if __name__ == "__main__":
    main()
