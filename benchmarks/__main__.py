"""`make bench`, or `make bench ONLY="commands planning"`."""

import importlib
import sys
import tempfile
from pathlib import Path

NAMES = (
    "launches",
    "starts",
    "turns",
    "turn_bias",
    "script_turns",
    "fidelity",
    "planted",
    "scripts",
    "forecasts",
    "hook",
    "rehearsals",
    "commands",
    "planning",
    "searching",
    "tuning",
    "deciding",
    "gains",
    "growth",
    "scaling",
    "watching",
)


def main(names: list[str]) -> None:
    if unknown := set(names) - set(NAMES):
        sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from {', '.join(NAMES)}.")
    print("| Measure | expt | Baseline | Result |\n|---|---|---|---|")
    for name in names or NAMES:
        with tempfile.TemporaryDirectory() as folder:
            for row in importlib.import_module(f"benchmarks.{name}").run(Path(folder)):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
