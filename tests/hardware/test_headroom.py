import pytest

from expt.hardware import headroom

GIB = 1 << 30


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def test_a_nodes_cached_files_count_as_free(tmp_path):
    lines = {"MemTotal": 900, "MemFree": 1, "Active(anon)": 50, "Active(file)": 2}
    lines["Inactive(file)"] = 4
    text = "\n".join(f"Node 8 {name}:    {size} kB" for name, size in lines.items())
    root = write(tmp_path, {"sys/devices/system/node/node8/meminfo": text})
    assert headroom.node_bytes(root) == {8: 7 << 10}


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step",
            "sys/fs/cgroup/job/step/memory.max": "max",
            "sys/fs/cgroup/job/memory.max": 8 * GIB,
            "sys/fs/cgroup/job/memory.current": 6 * GIB,
            "sys/fs/cgroup/job/memory.stat": f"file 7\ninactive_file {GIB}\nactive_file {GIB}",
        },
        {
            "proc/self/cgroup": "4:memory:/job/step\n3:cpu,cpuacct:/other",
            "sys/fs/cgroup/memory/job/memory.limit_in_bytes": 8 * GIB,
            "sys/fs/cgroup/memory/job/memory.usage_in_bytes": 6 * GIB,
            "sys/fs/cgroup/memory/job/memory.stat": "inactive_file 5\nactive_file 5\n"
            f"total_inactive_file {GIB}\ntotal_active_file {GIB}",
        },
    ],
)
def test_a_jobs_memory_limit_binds_before_the_machines(tmp_path, files):
    root = write(tmp_path, files | {"proc/meminfo": f"MemAvailable:   {500 << 20} kB"})
    assert headroom.memory_bytes(root) == 4 * GIB


def test_a_cgroup_limits_threads(tmp_path):
    group = {"sys/fs/cgroup/job/pids.max": 500, "sys/fs/cgroup/job/pids.current": 420}
    assert headroom.threads(write(tmp_path, group | {"proc/self/cgroup": "0::/job"})) == 80
