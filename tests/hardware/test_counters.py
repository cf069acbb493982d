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
    quota = load.quota(tmp_path)
    assert (quota.cores, load.throttled_seconds(quota.folder)) == (1.5, 2.5)


def intel_events(root, model, events, direction):
    """The encodings and sizes that are discovered on a controller with these events."""
    files = {"type": "20", "cpumask": "0", "format/event": "config:0-7"}
    files["format/umask"] = "config:8-15"
    for name, terms in events.items():
        files[f"events/{name}"] = terms
        files |= {f"events/{name}.scale": "6.103515625e-5", f"events/{name}.unit": "MiB"}
    write(root / "uncore_imc_0", files)
    write(root, {"cpuinfo": f"vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: {model}\n"})
    found = counters.discover(direction, root, root / "cpuinfo")
    return [(event.configs[0], event.bytes_each) for event in found]


SAPPHIRE_RAPIDS, GRANITE_RAPIDS, SIERRA_FOREST = 143, 173, 175


@pytest.mark.parametrize(("direction", "umask"), [("read", 0xCF), ("write", 0xF0)])
@pytest.mark.parametrize(
    ("model", "published", "counted"),
    [
        (SAPPHIRE_RAPIDS, {"": 5}, [5]),
        (GRANITE_RAPIDS, {"": 5}, [5, 6]),
        (SIERRA_FOREST, {"": 5}, [5, 6]),
        (GRANITE_RAPIDS, {"_sch0": 5, "_sch1": 6}, [5, 6]),
        (GRANITE_RAPIDS, {"": 5, "_sch0": 5, "_sch1": 6}, [5, 6]),
    ],
)
def test_each_scheduler_is_counted_once(model, published, counted, direction, umask, tmp_path):
    events = {
        f"cas_count_{direction}{suffix}": f"event={code:#04x},umask={umask:#x}"
        for suffix, code in published.items()
    }
    expected = [(umask << 8 | code, 64) for code in counted]
    assert intel_events(tmp_path, model, events, direction) == expected


@pytest.mark.parametrize(("direction", "config"), [("read", 0x10A), ("write", 0x20A)])
def test_amds_controllers_are_found_and_count_64_bytes(direction, config, tmp_path):
    layout = {"format/event": "config:0-7", "format/rdwrmask": "config:8-9"}
    for n, cpu in enumerate((0, 96)):
        write(tmp_path / f"amd_umc_{n}", {"type": str(30 + n), "cpumask": str(cpu)} | layout)
    assert counters.discover(direction, tmp_path) == [
        counters.Event(30, (config, 0, 0), (0,), 64),
        counters.Event(31, (config, 0, 0), (96,), 64),
    ]


def test_an_older_epyc_is_told_to_name_its_event(tmp_path):
    write(tmp_path / "amd_df", {"type": "9"})
    with pytest.raises(counters.Unavailable, match="name an amd_df event"):
        counters.discover("read", tmp_path)
