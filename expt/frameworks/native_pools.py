"""The thread pools of BLAS and OpenMP, which take their sizes when the libraries are loaded."""

import functools
import os
import re
from collections.abc import Mapping
from typing import Any

_BINDS_THREADS = re.compile(r"OMP_(PROC_BIND|PLACES)|GOMP_CPU_AFFINITY|KMP_(AFFINITY|HW_SUBSET)")


@functools.cache
def find() -> Any:
    """Return the pools that are loaded now. A fork server does this once for all of its ranks."""
    import numpy  # noqa: F401, for its BLAS
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().lib_controllers


def resize(kind: str | None = None) -> None:
    """Give a forked rank the pools that it would have had cold. `kind` is `blas` or `openmp`."""
    cpus = len(os.sched_getaffinity(0))
    for pool in (pool for pool in find() if kind in (None, pool.user_api)):
        size = asked_threads(os.environ, pool.internal_api.upper(), "OMP") or cpus
        size = size if pool.user_api == "openmp" else min(size, cpus)
        if size != pool.num_threads:
            pool.set_num_threads(size)
            # OpenBLAS has just started all of its threads, and they would spin into the window
            # for 0.1 s. It starts them again when it has work.
            getattr(pool.dynlib, "blas_thread_shutdown_", int)()


def binds_threads(variables: Mapping[str, str]) -> bool:
    """Whether OpenMP would bind threads as it is loaded, by the CPUs that the process has then."""
    return any(map(_BINDS_THREADS.fullmatch, variables))


def asked_threads(variables: Mapping[str, str], *libraries: str) -> int:
    """Return the first of these libraries' `_NUM_THREADS` that is a number, or 0 if none is."""
    values = (variables.get(f"{name}_NUM_THREADS", "") for name in libraries)
    return next((int(value) for value in values if value.isdigit()), 0)
