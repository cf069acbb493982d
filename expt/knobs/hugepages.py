"""Transparent huge pages for what glibc's malloc allocates."""

from typing import Any

from expt.hardware import allocators
from expt.keys import key
from expt.knobs.base import Knob, NoEffect

_NEEDS = "it needs glibc 2.35, its own malloc, large allocations and transparent huge pages"


class HugePages(Knob):
    value: bool = key(False, "Have glibc's malloc ask for transparent huge pages.")

    KEY = "runtime.hugepages"
    USELESS_WITH = {"runtime.allocator": list(allocators.PACKAGES)}

    def variables(self) -> dict[str, str]:
        return {"GLIBC_TUNABLES": allocators.HUGE_PAGES}

    def why_idle(self) -> str | None:
        return self.clash() and "with another allocator than glibc's"

    def read_back(self, seen: Any, rank: Any) -> NoEffect | None:
        if self.value and seen.asks_for_huge_pages is False:
            why = "GLIBC_TUNABLES did not reach the process that does the work"
            return NoEffect(why, {"active": 0})
        if self.value and (seen.huge_page_bytes == 0 or self.clash()):
            return NoEffect(_NEEDS, {"huge_page_bytes": seen.huge_page_bytes or 0})
        return None

    def values_to_try(self) -> list[bool]:
        is_glibc = allocators.named_in(self.shell.get("LD_PRELOAD", "")) == "system"
        return [False, True] if is_glibc else []

    def likely_gains(self) -> dict[bool, float]:
        return {True: 0.05}


KNOB = HugePages
