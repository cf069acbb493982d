"""GPUs' readings, from a stand-in for NVML, on their way to metrics and findings."""

import importlib.util
import os
import sys
from types import SimpleNamespace

import pynvml
import pytest

from expt.collectors import nvml as collector_module
from expt.collectors.base import Subject
from expt.hardware import nvml, proc
from expt.hardware.topology import Gpu
from tests.analysis.test_devices import diagnose, on_gpu
from tests.support import PROGRAMS, codes

STAND_IN = PROGRAMS / "with_gpus"


class Rig:
    """A collector whose clock and thread the test drives."""

    def __init__(self, monkeypatch):
        spec = importlib.util.spec_from_file_location("pynvml", STAND_IN / "pynvml.py")
        self.library, self.now = importlib.util.module_from_spec(spec), 100.0
        spec.loader.exec_module(self.library)
        self.library.clock, self.first = lambda: self.now, self.library.DEVICES["GPU-aa11"]
        monkeypatch.setitem(sys.modules, "pynvml", self.library)
        monkeypatch.setattr(nvml, "_library", nvml._library.__wrapped__)
        monkeypatch.setattr(collector_module, "time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr(collector_module, "Poller", self._poller)

    def _poller(self, read, seconds):
        self.read = read
        read()
        return SimpleNamespace(stop=lambda: None, wait=lambda seconds: True)

    def start(self, *ids, vendor="nvidia"):
        subject = Subject(os.getpid(), gpus=tuple(Gpu(name, vendor) for name in ids))
        self.collector = collector_module.NvmlCollector(subject)
        self.collector.start()

    def run(self, seconds, **readings):
        self.first |= readings
        for _ in range(round(4 * seconds)):
            self.now += 0.25
            self.read()

    def facts(self):
        self.collector.stop(1.0)
        return self.collector.facts({})


@pytest.fixture
def rig(monkeypatch):
    return Rig(monkeypatch)


def busy(percent):
    return SimpleNamespace(gpu=percent)


def processes(*pids):
    return [SimpleNamespace(pid=pid) for pid in pids]


def test_the_real_library_has_what_the_stand_in_offers(rig):
    assert all(hasattr(pynvml, f"nvmlDeviceGet{name}") for name in rig.first)
    assert rig.library.NVML_CLOCK_SM == pynvml.NVML_CLOCK_SM
    causes = {
        "SwPowerCap": ("power",),
        "SwThermalSlowdown": ("heat",),
        "HwThermalSlowdown": ("heat",),
        "HwSlowdown": ("hardware",),
        "HwPowerBrakeSlowdown": ("hardware",),
        "GpuIdle": (),
        "ApplicationsClocksSetting": (),
    }
    for name, cause in causes.items():
        rig.first["CurrentClocksThrottleReasons"] = getattr(pynvml, f"nvmlClocksEventReason{name}")
        assert nvml.Device(Gpu("0")).read().throttles == cause


# Figures that `nvidia-smi -q` recorded on real GPUs: utilization, watts, total and free MiB, the
# clock and its maximum, and the event reasons. The first four are from the test data of Telegraf's
# nvidia_smi input, the RTX 2070 from a user's published notes, and the K40m from xCAT's manual.
RECORDED = {
    "A100 in MIG mode": (None, 67.03, 81920, 80999, 1275, 1410, 0),
    "T4": (0, 26.78, 15360, 13939, 585, 1590, 0),
    "RTX PRO 6000": (0, 3.97, 97887, 31531, 180, 3090, 0),
    "RTX 4000 SFF Ada": (0, 8.81, 20475, 16482, 210, 3105, pynvml.nvmlClocksEventReasonGpuIdle),
    "RTX 2070": (0, 11.93, 7982, 7979, 300, 2100, pynvml.nvmlClocksEventReasonSwPowerCap),
    "K40m": (
        99,
        67.85,
        11519,
        11464,
        745,
        875,
        pynvml.nvmlClocksEventReasonApplicationsClocksSetting,
    ),
}


@pytest.mark.parametrize("model", RECORDED)
def test_a_real_gpu_is_idle_only_at_rest_and_its_usual_clock_is_no_throttling(rig, model):
    percent, watts, total, free, clock, max_clock, reasons = RECORDED[model]
    rig.first |= {
        "UtilizationRates": None if percent is None else busy(percent),
        "PowerUsage": round(1000 * watts),
        "TotalEnergyConsumption": None,
        "MemoryInfo": SimpleNamespace(total=total << 20, used=(total - free) << 20),
        "ClockInfo": clock,
        "MaxClockInfo": max_clock,
        "CurrentClocksThrottleReasons": reasons,
    }
    rig.start("0")
    rig.run(2)
    (use,) = rig.facts()["gpus"]
    assert (use.utilization, use.watts) == (percent, pytest.approx(watts))
    assert set(diagnose([on_gpu(**vars(use))])) == ({"idle_gpu"} if percent == 0 else set())


def test_averages_that_reach_back_before_the_window_are_left_out(rig):
    rig.start("0", "GPU-bb")
    rig.run(0.75, UtilizationRates=busy(3), MemoryInfo=SimpleNamespace(used=12 << 30))
    rig.run(1, UtilizationRates=busy(80), MemoryInfo=SimpleNamespace(used=10 << 30))
    rig.run(1, UtilizationRates=busy(100), CurrentClocksThrottleReasons=0x4, ClockInfo=1210)
    facts = rig.facts()
    first, second = facts["gpus"]
    assert (first.utilization, first.peak_utilization, first.clock_mhz) == (90, 100, 1310)
    assert (first.peak_memory_bytes, first.memory_bytes) == (12 << 30, 40 << 30)
    assert (first.watts, first.throttled) == (pytest.approx(300), {"power": 0.5})
    assert (second.id, second.utilization, second.watts) == ("GPU-bb", 20, pytest.approx(100))
    assert facts["gpus_missing"] is None


@pytest.mark.parametrize("counter", [None, 12345])
def test_without_an_energy_counter_that_moves_power_is_sampled(rig, counter):
    rig.first["TotalEnergyConsumption"] = counter
    rig.start("0")
    rig.run(2)
    assert rig.facts()["gpus"][0].watts == 290


@pytest.mark.parametrize(("name", "seconds", "gib"), [("0", 0.75, 9), ("MIG-cc", 2, 1)])
def test_a_short_window_or_a_mig_device_has_only_memory(rig, name, seconds, gib):
    rig.start(name)
    rig.run(seconds)
    facts = rig.facts()
    (use,) = facts["gpus"]
    assert (use.utilization, use.watts, use.peak_memory_bytes) == (None, None, gib << 30)
    assert "over 1 s" in facts["gpus_missing"]


@pytest.mark.parametrize(("turn", "percent", "watts"), [(0.25, None, None), (1.5, 97, 300)])
def test_other_launches_turns_are_not_this_ones(rig, turn, percent, watts):
    extra = [0]
    rig.first["TotalEnergyConsumption"] = lambda: 300_000 * rig.now + extra[0]
    rig.start("0")
    for _ in range(8):
        rig.run(turn, UtilizationRates=busy(97), ComputeRunningProcesses=processes(1 << 23))
        rig.collector.pause()
        rig.run(2, UtilizationRates=busy(5))
        extra[0] += 900_000
        rig.collector.resume()
    (use,) = rig.facts()["gpus"]
    assert (use.utilization, use.watts) == (percent, watts and pytest.approx(watts))
    assert (use.peak_memory_bytes, use.other_pids) == (None, ())


@pytest.mark.parametrize(
    ("own", "is_known"), [(os.getpid(), True), (1 << 24, False)], ids=["own", "host"]
)
def test_a_ranks_own_process_is_no_stranger_where_it_can_be_told(rig, monkeypatch, own, is_known):
    stranger, server = 1 << 23, 1 << 25
    monkeypatch.setattr(proc, "has_hosts_pids", lambda: False)
    monkeypatch.setattr(proc, "name_of", lambda pid: "nvidia-cuda-mps" * (pid == server))
    rig.start("0")
    rig.run(1, ComputeRunningProcesses=processes(own, stranger, *[server] * is_known))
    rig.run(1, ComputeRunningProcesses=processes(own))
    (use,) = rig.facts()["gpus"]
    assert use.knows_own_pids == is_known
    assert use.other_pids == ((stranger,) if is_known else (stranger, own))


@pytest.mark.parametrize(
    ("name", "vendor", "said"),
    [("7", "nvidia", "no GPU 7"), ("GPU-ff", "nvidia", "Not Found"), ("0", "amd", "only NVIDIA")],
)
def test_a_gpu_that_cannot_be_read_says_why(rig, name, vendor, said):
    rig.start(name, vendor=vendor)
    assert said in rig.facts()["gpus_missing"]


def test_a_sweep_reports_its_gpus(shell):
    arguments = ("launcher.gpus=[0,1]", "placement.gpus_per_rank=2", "measure.repeats=1")
    trial = shell.trial(*arguments, "--", "sleep", "1.5", env={"PYTHONPATH": str(STAND_IN)})
    metrics = trial["metrics"]
    assert (metrics["gpu_utilization"], metrics["gpu_memory_mb"]) == (58.5, (9 << 30) / 1e6)
    assert metrics["gpu_watts"] == pytest.approx(400, rel=0.2)
    assert metrics["gpu_joules_per_item"] == metrics["gpu_watts"] / trial["throughput"]
    assert {"idle_gpu", "throttled_gpu"} <= codes(trial)
    assert [use["id"] for use in trial["launches"][0]["ranks"][0]["observed"]["gpus"]] == ["0", "1"]
    assert "GPU W" in shell.run("report", env={"COLUMNS": "300"}).stdout
