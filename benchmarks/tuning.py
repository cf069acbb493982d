"""`tune` on a saved MobileNetV2, against the default settings."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row, expt, timed

_SAVE = (
    "import keras; keras.applications.MobileNetV2((128, 128, 3), weights=None).save('model.keras')"
)
_TUNE = ("tune", "workload=model", "workload.path=model.keras", "workload.batch=8", "--json")
_BUDGETS = os.environ.get("BUDGETS", "auto 90").split()


def run(folder: Path) -> Iterator[Row]:
    timed(folder, sys.executable, "-c", _SAVE)
    for budget in _BUDGETS:
        tuned = expt(folder, *_TUNE, f"tune.budget={budget}")
        tuning, gain = tuned.report["tuning"], "no confirmed gain"
        if tuning["interval"]:
            low, high = tuning["interval"]
            gain = f"×{tuning['gain']:.2f} ({low:.2f}–{high:.2f})"
        yield Row(
            f"`tune` on a saved MobileNetV2, `tune.budget={budget}`",
            f"`{tuning['winner']}`",
            "the default settings",
            f"{gain} in {tuned.seconds:.0f} s, {tuning['tried']} settings",
        )
