"""Targets for `workload=python` that log their steps, to show who ran when."""

import ctypes
import os
import socket
import threading
import time
from pathlib import Path

from expt import Step


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def logged(context, kind="plain"):
    """Each step uses 2 ms of CPU, and prints when it began and ended."""
    steps, kept = 0, []
    if kind == "thread":
        threading.Thread(target=lambda: [time.sleep(0.002) for _ in iter(int, 1)]).start()
    if kind == "socket":
        kept.append(socket.socket(socket.AF_UNIX))
        kept[0].bind("one-at-a-time.socket")
        os.unlink("one-at-a-time.socket")

    def run():
        nonlocal steps
        steps += 1
        start = time.monotonic()
        spin(0.002)
        print("STEP", start, time.monotonic(), flush=True)
        if steps == 80 and kind == "crashes" and context.rank == context.world_size - 1:
            ctypes.string_at(0)
        if steps == 80 and kind == "late_thread":
            threading.Thread(target=spin, args=(1000,), daemon=True).start()
        if steps == 80 and kind == "pauses":
            Path("paused").touch()
            while Path("hold").exists():
                time.sleep(0.01)
        if steps == 80 and kind == "runs_out" and not Path("ran_out").exists():
            Path("ran_out").touch()
            raise MemoryError
        return len(kept)

    return Step(run, unit="spins/s")


def prefetching():
    import tensorflow as tf

    def read(index):
        time.sleep(0.004)
        return index

    data = tf.data.Dataset.counter().map(lambda n: tf.numpy_function(read, [n], tf.int64))
    batches = iter(data.prefetch(64))
    return lambda: (next(batches), spin(0.003))[0]


def multiplying():
    import numpy as np
    import threadpoolctl

    threads, square = len(os.listdir("/proc/self/task")), np.ones((512, 512))
    sizes = {x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"}
    print(f"THREADS {threads}, THEN BLAS {sorted(sizes)}")
    return lambda: square @ square
