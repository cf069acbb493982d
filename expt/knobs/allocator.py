"""The memory allocator. `system` is glibc's, or whichever the shell preloads."""

from typing import Any, Literal

from expt.hardware import allocators
from expt.keys import key
from expt.knobs.base import Knob, NoEffect


class Allocator(Knob):
    value: Literal["system", "tcmalloc", "jemalloc"] = key("system", "The malloc to preload.")

    KEY = "runtime.allocator"

    def variables(self) -> dict[str, str]:
        """Keep jemalloc from handing each large tensor's pages back as soon as it is freed."""
        keeping = {"MALLOC_CONF": "dirty_decay_ms:-1,muzzy_decay_ms:-1"}
        return keeping if self.value == "jemalloc" else {}

    def library(self) -> str:
        return self.value

    def read_back(self, seen: Any, rank: Any) -> NoEffect | None:
        if self.is_set and seen.allocator not in (None, self.value):
            why = f"{self.value} was not loaded; a wrapper or static program drops LD_PRELOAD"
            return NoEffect(why, {"active": 0})
        return None

    def values_to_try(self) -> list[str]:
        preloaded = allocators.named_in(self.shell.get("LD_PRELOAD", ""))
        return ["system", *(name for name in allocators.PACKAGES if name != preloaded)]

    def likely_gains(self) -> dict[str, float]:
        return {"tcmalloc": 0.08, "jemalloc": 0.05}


KNOB = Allocator
