"""The batched product in a plain timing loop."""

import time


def products_a_second(batch: int, seconds: float) -> float:
    import tensorflow as tf

    left, right = tf.random.uniform((batch, 512, 128)), tf.random.uniform((batch, 128, 256))
    for _ in range(5):
        tf.matmul(left, right)
    start, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        tf.matmul(left, right)
        steps += 1
    return steps * batch / elapsed
