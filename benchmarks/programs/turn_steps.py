"""Targets for `workload=python`, and the first of them as a pyperf benchmark when run."""

import json
import os
import time
from collections.abc import Callable
from typing import Any

from expt import Context, Step
from expt.workloads.matmul import Matmul
from expt.workloads.stream import Stream

_LONG_TURN_SECONDS, _STEPS_A_TURN_WITH_PEERS = 0.25, 4


def product(gain: float = 1.0) -> Step:
    """A batched product. A step counts as `gain` items, which plants a gain of a known size."""
    import tensorflow as tf

    left, right = tf.random.uniform((64, 512, 128)), tf.random.uniform((64, 128, 256))
    return Step(lambda: tf.matmul(left, right), items=gain, unit="steps/s")


def in_long_turns(context: Context, name: str, **keys: int) -> Step:
    """Many steps of a built-in workload as one, which makes turns long. It prints their times."""
    run = {"matmul": Matmul, "stream": Stream}[name](name, **keys).build(context).run
    seconds = _LONG_TURN_SECONDS / (_STEPS_A_TURN_WITH_PEERS if context.world_size > 1 else 1)
    steps: list[tuple[float, float]] = []

    def many() -> Any:
        first, deadline = len(steps), time.monotonic() + seconds
        while len(steps) < first + 2 or time.monotonic() < deadline:
            start, result = time.monotonic(), None
            result = run()
            steps.append((start, time.monotonic()))
        return result

    return Step(many, check=lambda _: print("STEPS", json.dumps(steps)))


def fed(prefetch: int) -> Callable[[], Any]:
    """A short step whose input takes 4 ms to read."""
    import tensorflow as tf

    def read(index: Any) -> Any:
        time.sleep(0.004)
        return index

    data = tf.data.Dataset.counter().map(lambda n: tf.numpy_function(read, [n], tf.int64))
    batches, square = iter(data.prefetch(prefetch) if prefetch else data), tf.ones((384, 384))
    return lambda: (next(batches), square @ square)[1]


def blas(library: str) -> Callable[[], Any]:
    """A product in TensorFlow, or in NumPy, whose OpenBLAS threads spin when they have no work."""
    import numpy as np
    import tensorflow as tf

    square = {"numpy": np, "tensorflow": tf}[library].ones((512, 512), "float32")
    return lambda: square @ square


if __name__ == "__main__":
    import pyperf

    os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ["TF_NUM_INTEROP_THREADS"] = "2"
    runner = pyperf.Runner()
    runner.bench_func("product", product().run if runner.parse_args().worker else print)
