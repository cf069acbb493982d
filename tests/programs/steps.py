"""Targets for `workload=python`."""

import ctypes
import json
import os
import subprocess
import sys
import time

import keras
import numpy as np
import tensorflow as tf
import threadpoolctl

from expt import Step


def introspect(context):
    print(
        "SEEN",
        json.dumps(
            {
                "cpus": sorted(os.sched_getaffinity(0)),
                "omp": os.environ.get("OMP_NUM_THREADS"),
                "blas": max(pool["num_threads"] for pool in threadpoolctl.threadpool_info()),
                "leftover": hasattr(tf, "left_by_a_trial"),
                "policy": keras.mixed_precision.global_policy().compute_dtype,
                "dtype": context.dtype,
                "tf32": tf.config.experimental.tensor_float_32_execution_enabled(),
            }
        ),
    )
    tf.left_by_a_trial = True
    square = tf.ones((64, 64))
    return lambda: square @ square


def logged_sleep(context):
    """Rank 1 is slow to start and slow to step."""
    time.sleep(context.rank)

    def run():
        print("STEP", time.monotonic(), flush=True)
        time.sleep(0.6 if context.rank else 0.02)

    return Step(run, items=10, unit="naps/s")


def slowing():
    """A step whose length follows from the steps before it, however long it waited for its turn."""
    slept = 0.0

    def run():
        nonlocal slept
        seconds = 0.002 + 0.05 * slept
        slept += seconds
        time.sleep(seconds)

    return run


def not_finite():
    return lambda: {"loss": tf.constant(np.nan)}


def wrong():
    return Step(lambda: 3, check=lambda result: result == 4)


def raises(context):
    def run():
        if context.rank == 1:
            raise ValueError("no good")
        time.sleep(0.01)

    return run


def crashes():
    return lambda: ctypes.string_at(0)


def hangs():
    return lambda: time.sleep(1000)


def greedy():
    return lambda: tf.ones((1 << 24, 1 << 24))


def deaf(context):
    return lambda: context.rank


def returns_nothing():
    pass


SPINS_ON_REQUEST = """
import sys, time
for line in sys.stdin:
    end = time.process_time() + 0.03
    while time.process_time() < end: pass
    print(flush=True)
"""


def with_a_child():
    """Each step has a child process, which outlives the window, use 30 ms of CPU."""
    argv, pipe = [sys.executable, "-S", "-c", SPINS_ON_REQUEST], subprocess.PIPE
    child = subprocess.Popen(argv, stdin=pipe, stdout=pipe, bufsize=0)
    return lambda: child.stdin.write(b"\n") and len(child.stdout.readline())
