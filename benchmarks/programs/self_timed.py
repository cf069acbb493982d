"""A loop that runs for ever, or with a number of seconds as its argument prints its own rate."""

import sys
import time

_WARMUP_SECONDS = 1.0


def loop(step, wait=lambda: None):
    """`step` returns its samples. `wait` returns once their work is done."""
    while len(sys.argv) < 2:
        step()
    step()
    for seconds in (_WARMUP_SECONDS, float(sys.argv[1])):
        wait()
        samples, start = 0, time.perf_counter()
        while time.perf_counter() < start + seconds:
            samples += step()
    wait()
    print("rate:", samples / (time.perf_counter() - start))
