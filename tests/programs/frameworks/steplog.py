"""A log by the program's own clock, as ../scripts/planted.py keeps, without TensorFlow."""

import os
import time


def log(what):
    name = os.environ.get("STEP_LOG", "steps.log") + os.environ.get("EXPT_RANK", "")
    with open(name, "a") as file:
        file.write(f"{time.monotonic()} {what}\n")
