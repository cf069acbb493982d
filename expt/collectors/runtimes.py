"""Which frameworks and threading libraries a rank has loaded, and which framework it uses."""

import re
import time

from expt import frameworks
from expt.collectors.base import Collector, Subject
from expt.frameworks.base import Facts
from expt.hardware import proc

_FOLLOWS_OMP_NUM_THREADS = {
    "openmp": re.compile(r"/lib(gomp|iomp5|omp|nvomp)\b"),
    "blas": re.compile(r"/lib(\w*openblas|mkl_core|blis)"),
}
_LONGEST_GAP_SECONDS = 2.0


class RuntimeCollector(Collector):
    slows_program = True  # the program cannot map memory while its maps are being read

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._patterns = _FOLLOWS_OMP_NUM_THREADS | {x.name: x.library for x in frameworks.every()}
        self._loaded: set[str] | None = None

    def start(self) -> None:
        self._start, self._next_age = time.monotonic(), 0.0

    def sample(self) -> None:
        age = time.monotonic() - self._start
        if age >= self._next_age:
            self._read()
            self._next_age = min(1.25 * age, age + _LONGEST_GAP_SECONDS)

    def facts(self, earlier: Facts) -> Facts:
        self._read()
        if self._loaded is None:
            return {}
        config = self._subject.config
        is_program = config.workload.program()
        framework = self._in_use(earlier) if is_program else frameworks.for_trial(config).name
        return {"runtimes": tuple(sorted(self._loaded)), "framework": framework}

    def _in_use(self, earlier: Facts) -> str | None:
        """Return the framework in use. Of several loaded, it is the one that started its pool."""
        names = {thread.name for thread in earlier["threads"]}
        loaded = [one for one in frameworks.every() if one.name in (self._loaded or ())]
        if len(loaded) > 1:
            loaded = [one for one in loaded if one.pool_name is None or one.pool_name in names]
        return loaded[0].name if len(loaded) == 1 else None

    def _read(self) -> None:
        for maps in filter(None, map(proc.libraries, self._subject.pids())):
            known = self._loaded = self._loaded or set()
            known |= {n for n, x in self._patterns.items() if n not in known and x.search(maps)}


COLLECTOR = RuntimeCollector
