"""Logs when each step began and ended, and its samples, to the file that STEP_LOG names."""

import os
import time


def logged(step, samples):
    log = os.open(os.environ.get("STEP_LOG", os.devnull), os.O_WRONLY | os.O_CREAT, 0o644)
    last = time.monotonic()

    def run():
        nonlocal last
        result = step()
        began, last = last, time.monotonic()
        os.write(log, f"{began} {last} {samples}\n".encode())
        return result

    return run
