"""A process that forks a supervisor for each line on its standard input, and ends with that input.

Its arguments are `[FRAMEWORK [--lean] | --script]`. With either it is warm: it has imported a
framework and run no operation, so no pool exists yet, and each fork starts the runtime afresh under
its own mask and variables.
"""

import contextlib
import functools
import gc
import importlib
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Iterator

import msgspec

from expt import collectors, cpulist, frameworks, importing, workloads
from expt.execution.messages import Endpoint
from expt.execution.rank import binding, measured, program, supervisor
from expt.execution.start import warm_script
from expt.hardware import proc

READY = b"expt: ready\n"
SCRIPT, LEAN = "--script", "--lean"
IMPORT_CPUS_VARIABLE = "EXPT_IMPORT_CPUS"

_OPTIONAL = ("jax", "matplotlib", "pandas", "scipy", "sklearn", "torch")
"""What Keras and TensorFlow import if it is installed, in more time than they take themselves.
A lean server leaves these out, as expt's own workloads have no use for them."""


def _warm_up(preload: str, is_lean: bool) -> measured.RunWarmRank:
    """Do the imports, and return the function that runs a rank in a fork of this process."""
    if preload == SCRIPT:
        cpus = cpulist.parse(os.environ.pop(IMPORT_CPUS_VARIABLE))
        with _ending_if_abandoned(), binding.confined(cpus):
            began = time.monotonic()
            preloaded = warm_script.Preloaded()
            program.server.import_seconds = time.monotonic() - began
            gc.collect()  # as in a cold start, the next full collection is then a long way off
        program.server.pages.update(proc.anonymous_pages(os.getpid())[0])
        return preloaded.run
    with _ending_if_abandoned():
        from expt.execution.rank import main as rank

        left_out = [name for name in _OPTIONAL if is_lean and name != preload]
        inherited = dict(os.environ)
        try:
            with importing.as_if_missing(left_out):
                frameworks.find(preload).preload()
        except ImportError:
            if is_lean:  # this version needs one of them, and half an import cannot be undone
                os.execve(sys.executable, sys.orig_argv[:-1], inherited)
            raise
        if is_lean:
            frameworks.find(preload).complete_preload()
        importlib.import_module("numpy.random")  # every rank seeds it
    pages, _ = proc.anonymous_pages(os.getpid())
    return functools.partial(rank.run, inherited_pages=pages)


@contextlib.contextmanager
def _ending_if_abandoned() -> Iterator[None]:
    """End this process if the job ends during the block. An import takes seconds."""
    imported = threading.Event()

    def leave_if_abandoned() -> None:
        hang_up = select.poll()
        hang_up.register(0, select.POLLHUP)
        while not imported.is_set():
            if hang_up.poll(20):
                os._exit(0)

    watcher = threading.Thread(target=leave_if_abandoned, daemon=True)
    watcher.start()
    yield
    imported.set()
    watcher.join()


def _leave_pipes() -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)


def main() -> None:
    """Say READY, then fork a supervisor for each Endpoint and rank on standard input."""
    with importing.uncollected():  # a collection in each fork would also copy all of these pages
        collectors.load()  # a supervisor loads these on demand, so each fork would do so again
        frameworks.every()
        for name in ("command", "script"):
            workloads.find(name)
        warm_rank = _warm_up(sys.argv[1], LEAN in sys.argv) if sys.argv[1:] else None
    run_rank = functools.partial(measured.run, warm=warm_rank)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then reaps the supervisors
    os.write(1, READY)
    for line in sys.stdin.buffer:
        endpoint, rank = msgspec.json.decode(line, type=tuple[Endpoint, int])
        if not supervisor.fork_until_joined(endpoint, rank, run_rank, _leave_pipes):
            os._exit(1)  # which its launch notices, where it would wait minutes for that rank
    os._exit(0)


if __name__ == "__main__":
    main()
