"""The energy counters of Intel's and AMD's CPUs (RAPL), as the kernel's powercap files."""

from dataclasses import dataclass
from pathlib import Path

from expt.hardware import Unavailable
from expt.hardware.sysfs import text_of

ZONES = Path("/sys/class/powercap")


@dataclass(frozen=True)
class Zone:
    """A part of the machine that has a counter."""

    kind: str
    """`package` or `dram`."""
    counter: Path
    wraps_at: int
    """In microjoules. A busy server reaches it every few minutes."""

    def microjoules(self) -> int:
        try:
            return int(self.counter.read_text())
        except PermissionError:
            raise Unavailable(
                f"only root may read {self.counter}; an administrator can allow it"
            ) from None
        except (OSError, ValueError) as error:
            raise Unavailable(f"{self.counter} cannot be read ({error})") from None


def zones() -> list[Zone]:
    """Each CPU package or die, and its memory where that is counted. No two overlap.

    A package's `core` and `uncore` are parts of it, `psys` holds it, and `intel-rapl-mmio` shows
    it a second time.
    """
    found = []
    for folder in sorted(ZONES.glob("intel-rapl:*")):
        kind = text_of(folder / "name").partition("-")[0]
        if kind not in ("package", "dram"):
            continue
        limit = text_of(folder / "max_energy_range_uj")
        if not limit.isdigit() or not int(limit):
            raise Unavailable(f"{folder} does not say where its counter wraps")
        found.append(Zone(kind, folder / "energy_uj", int(limit)))
    if not any(zone.kind == "package" for zone in found):
        raise Unavailable("this kernel publishes no RAPL counters")
    return found
