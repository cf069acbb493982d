import os

import pytest

from expt.hardware import counters, load
from tests.support import BRIEF


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_intels_controllers_are_found_with_their_scale(tmp_path):
    for n in range(2):
        device = {
            "type": str(20 + n),
            "cpumask": "0,18",
            "format/event": "config:0-7",
            "format/umask": "config:8-15",
            "events/cas_count_read": "event=0x04,umask=0x03",
            "events/cas_count_read.scale": "6.103515625e-5",
            "events/cas_count_read.unit": "MiB",
        }
        write(tmp_path / f"uncore_imc_{n}", device)
    expected = [counters.Event(20 + n, (0x304, 0, 0), (0, 18), 64) for n in range(2)]
    assert counters.discover("read", tmp_path) == expected
    with pytest.raises(counters.Unavailable, match="publishes no"):
        counters.discover("write", tmp_path)


def test_a_field_that_is_split_over_bits_is_encoded(tmp_path):
    write(tmp_path / "amd_df", {"type": "9", "cpumask": "0", "format/event": "config:0-7,32-35"})
    assert counters.resolve("amd_df/event=0x1c7/", tmp_path)[0].configs[0] == 0x1_0000_00C7


def test_a_software_event_goes_the_whole_way(shell):
    """The CPU clock counts 10⁹ a second on every CPU, so the result is known."""
    events = ("bandwidth.read='software/config=0/'", "bandwidth.write='software/config=2/'")
    sizes = ("bandwidth.channels=4", "bandwidth.bytes_per_event=8")
    trial = shell.trial(*BRIEF, *events, *sizes, "--", "sleep", "2")
    if "forbidden" in (trial["bandwidth_missing"] or ""):
        pytest.skip(trial["bandwidth_missing"])
    assert trial["metrics"]["read_gb_per_s"] == pytest.approx(32 * os.cpu_count(), rel=0.1)
    assert 0 < trial["metrics"]["write_gb_per_s"] < 1


def test_a_missing_counter_is_null_with_the_reason(shell):
    trial = shell.trial(*BRIEF, "bandwidth.read='no_such/event=1/'", "--", "true")
    assert trial["metrics"]["read_gb_per_s"] is None
    assert "no perf device" in trial["bandwidth_missing"]


def test_the_tightest_quota_above_the_process_counts(tmp_path):
    files = {
        "proc/self/cgroup": "0::/job/step",
        "sys/fs/cgroup/job/cpu.max": "150000 100000",
        "sys/fs/cgroup/job/cpu.stat": "throttled_usec 2500000",
        "sys/fs/cgroup/job/step/cpu.max": "max 100000",
    }
    write(tmp_path, files)
    assert load.quota(tmp_path) == load.Quota(1.5, 2.5)
