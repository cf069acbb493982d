"""`tune` on a saved MobileNetV2, against the first release's `tune`."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row, Timed, first_release, timed

_SAVE = (
    "import keras; keras.applications.MobileNetV2((128, 128, 3), weights=None).save('model.keras')"
)
_TUNE = ("tune", "workload=model", "workload.path=model.keras", "workload.batch=8", "--json")
_BUDGETS = os.environ.get("BUDGETS", "auto 90").split()


def run(folder: Path) -> Iterator[Row]:
    timed(folder, sys.executable, "-c", _SAVE)
    first = timed(folder, *first_release(folder), *_TUNE, "outputs=first")
    for budget in _BUDGETS:
        ours = timed(folder, sys.executable, "-m", "expt", *_TUNE, f"tune.budget={budget}")
        yield Row(
            f"`tune` on a saved MobileNetV2, `tune.budget={budget}`",
            *(_outcome(ours), _outcome(first), f"{ours.seconds / first.seconds:.2f} of the time"),
        )


def _outcome(tuned: Timed) -> str:
    tuning, gain = tuned.report["tuning"], "no confirmed gain"
    if tuning["interval"]:
        low, high = tuning["interval"]
        gain = f"×{tuning['gain']:.2f} ({low:.2f}–{high:.2f})"
    return f"{gain} in {tuned.seconds:.0f} s, {tuning['tried']} settings; `{tuning['winner']}`"
