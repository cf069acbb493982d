"""Whether expt's number is a bare loop's, in each framework. PARTS chooses among them.

Each launch shares a core with a new bare loop, since one process may be some percent slower than
the next. Most of that is how often glibc returns memory to the kernel, so here it never does.
"""

import functools
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import shared_core
from benchmarks.harness import HERE, KEEP_MEMORY, Row, paired_row, with_frameworks

_PROGRAMS = {"tensorflow": "tensorflow_mlp.py", "torch": "torch_cnn.py", "jax": "jax_mlp.py"}
_ROUNDS = int(os.environ.get("ROUNDS", "10"))
_KEEP_MEMORY = [f"{name}={value}" for name, value in KEEP_MEMORY.items()]


def run(folder: Path) -> Iterator[Row]:
    cores = sorted(os.sched_getaffinity(0))
    with with_frameworks(), ThreadPoolExecutor() as threads:
        for framework in os.environ.get("PARTS", "").split() or _PROGRAMS:
            compare = functools.partial(_against_bare_loop, folder, framework)
            yield from threads.map(compare, ("script", "python"), cores)


def _against_bare_loop(folder: Path, framework: str, workload: str, core: int) -> Row:
    program = str(HERE / "programs" / _PROGRAMS[framework])
    sweep = [f"workload={workload}", "measure.seconds=4", "measure.repeats=1"]
    sweep += [f"+env.{variable}" for variable in _KEEP_MEMORY]
    if workload == "script":
        sweep += ["--", sys.executable, program]
    else:
        sweep += [f"workload.target={program}:build", f"workload.framework={framework}"]
        sweep += ["measure.warmup=2"]
    bare, pairs = ("env", *_KEEP_MEMORY, sys.executable, program), []
    for number in range(_ROUNDS):
        own = folder / f"{framework}-{workload}-{number}"
        pairs += shared_core.throughputs(own, core, bare, sweep, head_start=1)
    ours, theirs = map(list, zip(*pairs, strict=True))
    return paired_row(f"{framework}, `workload={workload}` against a bare loop", ours, theirs)
