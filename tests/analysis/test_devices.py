"""Metrics and findings from GPUs' sensors and CPUs' energy counters."""

from dataclasses import replace

import pytest

from expt.analysis import devices, findings
from expt.hardware.nvml import GpuUse
from expt.hardware.topology import Gpu
from expt.store.records import ThreadRecord
from expt.tracking import content
from tests.support import config_of, launch_of, rank_of, result_of, trials_of

HEALTHY = GpuUse("0", 96, 100, 300, 8 * 10**9, 40 * 10**9, 1400, 1410)
PRINTS = ("workload.metric='rate ([0-9]+)'", "--", "true")


def on_gpu(rank=0, host="n1", seen=None, **use):
    use = replace(HEALTHY, **use)
    thread = ThreadRecord(100 + rank, 100 + rank, "python", str(rank), 1.0, 0.0, 0, 0)
    seen = {"gpus": (use,), "threads": (thread,)} | (seen or {})
    return replace(rank_of(rank, str(rank), seen, gpus=(Gpu(use.id),)), host=host)


def metrics(ranks, *overrides, unit="samples/s"):
    return devices.metrics(launch_of(0, 0, 50.0, ranks, unit=unit), config_of(*overrides).workload)


def diagnose(ranks, *overrides):
    found = findings.diagnose(config_of(*overrides), [launch_of(0, 0, 1.0, ranks)], {})
    return {finding.code: finding.message for finding in found if finding.code.endswith("_gpu")}


def test_each_gpu_and_each_machine_counts_once():
    ranks = [
        on_gpu(0, seen={"cpu_watts": 150}),
        on_gpu(1),
        on_gpu(2, "n2", {"cpu_watts": 50}, utilization=50, watts=100, peak_memory_bytes=10**9),
    ]
    assert metrics(ranks) == {
        "gpu_utilization": 73,
        "gpu_memory_mb": 8000,
        "gpu_watts": 400,
        "gpu_joules_per_item": 8,
        "cpu_watts": 200,
        "cpu_joules_per_item": 4,
    }


def test_a_part_of_the_devices_gives_no_total():
    first = on_gpu(0, seen={"cpu_watts": 150})
    assert metrics([first, on_gpu(1, "n2", watts=None)]).keys() == {
        "gpu_utilization",
        "gpu_memory_mb",
    }
    assert metrics([first, on_gpu(1, "n2", {"gpus": ()})]) == {}


def test_energy_for_an_item_needs_a_rate_of_the_same_time():
    assert "gpu_joules_per_item" in metrics([on_gpu()], "--", "true")
    assert "gpu_joules_per_item" not in metrics([on_gpu()], *PRINTS)
    assert "gpu_joules_per_item" not in metrics([on_gpu()], unit="epochs/h")


@pytest.mark.parametrize(
    ("use", "code", "said"),
    [
        ({"utilization": 31}, "idle_gpu", "ran kernels for 31% of the time"),
        ({"utilization": 0, "peak_utilization": 0}, "idle_gpu", "ran no kernel"),
        ({"throttled": {"heat": 0.3, "hardware": 0.3}}, "throttled_gpu", "temperature for 30%"),
        ({"throttled": {"power": 0.9}, "clock_mhz": 1000}, "throttled_gpu", "1,000 of 1,410 MHz"),
        ({"other_pids": (7,)}, "shared_gpu", "another process (pid 7)"),
        ({"other_pids": (7, 8, 9), "knows_own_pids": False}, "shared_gpu", "2 other processes"),
    ],
)
def test_a_gpus_trouble_is_named(use, code, said):
    ((found, message),) = diagnose([on_gpu(**use)]).items()
    assert found == code
    assert said in message


@pytest.mark.parametrize(
    "use",
    [
        {"utilization": None, "peak_utilization": None},
        {"throttled": {"power": 1.0, "heat": 0.1}, "clock_mhz": 1350},
        {"other_pids": (101,)},
        {"other_pids": (7, 8), "knows_own_pids": False},
    ],
)
def test_what_is_unknown_usual_or_the_launchs_own_is_no_finding(use):
    assert diagnose([on_gpu(**use), on_gpu(1, id="1")]) == {}


def test_a_commands_start_up_does_not_make_its_gpu_idle():
    assert diagnose([on_gpu(utilization=20)], *PRINTS) == {}
    slow = on_gpu(utilization=20, peak_utilization=35)
    assert "at most 35%" in diagnose([slow], *PRINTS)["idle_gpu"]


def test_a_shared_gpu_is_a_tag_in_mlflow():
    result = result_of(trials_of(), lambda trial: [1.0], ranks=[on_gpu(other_pids=(7,))])
    assert "pid 7" in content.trial_runs(result)[0][0].tags["finding.shared_gpu"]
