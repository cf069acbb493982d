"""CPU energy, from files that are laid out as the kernel's. No real counter gave these values."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from expt.collectors import rapl as collector_module
from expt.collectors.base import Subject
from expt.hardware import rapl
from tests.hardware.test_counters import write

WRAPS_AT = 65_532_610_987
NAMES = {
    "intel-rapl:0": "package-0",
    "intel-rapl:0:0": "core",
    "intel-rapl:0:1": "dram",
    "intel-rapl:1": "package-1-die-0",
    "intel-rapl:2": "psys",
    "intel-rapl-mmio:0": "package-0",
}


class Machine:
    """Two packages. Every counter is about to wrap, and all draw the same."""

    def __init__(self, root, monkeypatch):
        self.root, self.microjoules = root, WRAPS_AT - 1000
        for zone, name in NAMES.items():
            write(root, {f"{zone}/name": name, f"{zone}/max_energy_range_uj": str(WRAPS_AT)})
        self.use(0)
        monkeypatch.setattr(rapl, "ZONES", root)
        monkeypatch.setattr(collector_module, "Poller", self._poller)

    def _poller(self, read, seconds):
        self.poll = read
        return SimpleNamespace(stop=lambda: None)

    def use(self, joules):
        self.microjoules = (self.microjoules + joules * 10**6) % WRAPS_AT
        write(self.root, {f"{zone}/energy_uj": f"{self.microjoules}\n" for zone in NAMES})


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


def started(**subject):
    collector = collector_module.RaplCollector(Subject(os.getpid(), **subject))
    collector.start()
    return collector


def facts(collector, seconds=2):
    collector.stop(seconds)
    return collector.facts({})


def test_each_package_counts_once_however_often_its_counter_wraps(machine):
    collector = started()
    for _ in range(4):
        machine.use(50_000)
        machine.poll()
    assert facts(collector, 1000) == {"cpu_watts": 400, "dram_watts": 200}


def test_energy_used_during_a_pause_is_left_out(machine):
    collector = started()
    machine.use(100)
    collector.pause()
    machine.use(5000)
    machine.poll()
    machine.use(5000)
    collector.resume()
    machine.use(50)
    assert facts(collector)["cpu_watts"] == 150


def test_only_a_machines_first_rank_counts(machine):
    collector = started(is_first_on_node=False)
    machine.use(100)
    assert facts(collector) == {"cpu_watts_missing": None}


def test_what_cannot_be_trusted_is_missing_with_its_reason(machine, monkeypatch):
    def reason(collector, seconds=2):
        (only,) = facts(collector, seconds).values()
        return only

    assert "stand still" in reason(started())
    assert "other work" in reason(started(has_node_to_itself=False))
    assert "shorter" in reason(started(), 0.01)
    collector = started()
    machine.use(100)
    (machine.root / "intel-rapl:1/energy_uj").unlink()
    assert "cannot be read" in reason(collector)

    read_text = Path.read_text

    def as_a_user(path, **options):
        if path.name == "energy_uj":
            raise PermissionError
        return read_text(path, **options)

    monkeypatch.setattr(Path, "read_text", as_a_user)
    assert "only root" in reason(started())
    monkeypatch.setattr(rapl, "ZONES", machine.root / "nothing")
    assert "no RAPL" in reason(started())
