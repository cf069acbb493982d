"""Running expt as a user does, and building what it would have recorded."""

import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import socket
import stat
import subprocess
import sys
import time
import uuid
from dataclasses import replace
from pathlib import Path

import pytest

from expt import cpulist
from expt.analysis.inference import rounds
from expt.analysis.summary import results
from expt.cli import invocation
from expt.driver import composing
from expt.hardware import load, machine
from expt.hardware.topology import Core, Gpu, NumaNode, Topology, ordered
from expt.store.folder import SweepStore
from expt.store.records import (
    LaunchKey,
    LaunchRecord,
    Observation,
    RankRecord,
    Sweep,
)

ROOT = Path(__file__).parent.parent
PROGRAMS = ROOT / "tests/programs"
WITHOUT_EXTRAS = str(PROGRAMS / "without_extras")
SHARED = ROOT.parent / "shared/data"
PYTHON = sys.executable
BRIEF = ("measure.repeats=1", "measure.seconds=0.2", "measure.warmup=0")
GRACE_SECONDS = 1
WRITES_HERE = "workload.writable=[.]"
"""For a program that tells its test, in files, what it did."""

_TWO = [core.cpus[0] for core in machine.this_topology().cores[:2]]
FIRST, SECOND, BOTH = str(_TWO[0]), str(_TWO[-1]), cpulist.render(_TWO)


def need(is_there, what):
    """CI installs every tool, so there a missing one is a failure."""
    if not is_there:
        (pytest.fail if os.environ.get("EXPT_REQUIRE_TOOLS") else pytest.skip)(f"needs {what}")


def need_programs(*names):
    need(all(map(shutil.which, names)), " and ".join(names))


def need_numactl():
    need_programs("numactl")
    if subprocess.run(["numactl", "--localalloc", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to set a memory policy")


def need_idle_cores():
    """For a test that a core is found idle, which beside a busy process it rightly is not."""

    def are_idle():
        before = load.cpu_times()
        time.sleep(0.3)
        after = load.cpu_times()
        return sum(after[cpu].busy - before[cpu].busy for cpu in _TWO) < 0.1

    need(any(are_idle() for _ in range(10)), "two idle cores")


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs other people's data in ../shared/data/{name}")
    return SHARED / name


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.03)
    return found


def in_shared_memory(name):
    """The folders under /dev/shm that hold this file. Those of other tests come and go."""
    return [folder for folder, _, files in os.walk("/dev/shm") if name in files]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def by_name(report):
    return {trial["name"]: trial for trial in report["trials"]}


def codes(trial):
    return {finding["code"] for finding in trial["findings"]}


def findings_of_program(trial):
    return {code for code in codes(trial) if code.endswith("_bound")}


def advice_for(trial, code):
    return next(finding["try"] for finding in trial["findings"] if finding["code"] == code)


def followed(overrides, advice):
    """The overrides with the advice in place of those of the same keys."""
    return list({word.partition("=")[0]: word for word in (*overrides, *advice.split())}.values())


class Shell:
    """A user's shell in an empty folder, on two cores. All that it starts carries a mark."""

    def __init__(self, path):
        if len(_TWO) < 2:
            pytest.skip("needs two cores")
        self.path, self.mark = path, uuid.uuid4().hex
        # Importing Keras imports scikit-learn, which sets KMP_ variables in the tests' own process.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("KMP_")}
        self.env = inherited | {"EXPT_LEASE_FILE": str(path / ".leases"), "TEST_MARK": self.mark}
        self.env["EXPT_GRACE_SECONDS"] = str(GRACE_SECONDS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def start(self, *arguments, env=None, whole=False, prefix=()):
        program = ["-m", "expt"] if whole else ["-P", str(PROGRAMS / "quick_expt.py")]
        env = self.env | (env or {})
        if not whole:
            env["PYTHONPATH"] = os.pathsep.join(
                filter(None, [env.get("PYTHONPATH"), WITHOUT_EXTRAS])
            )
        return subprocess.Popen(
            ["taskset", "-c", BOTH, *prefix, PYTHON, *program, *map(str, arguments)],
            cwd=self.path,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, status=0, **options):
        return self.wait(self.start(*arguments, **options), status)

    def wait(self, process, status=0):
        out, errors = process.communicate(timeout=360)
        assert "Traceback" not in errors.partition("its last lines")[0], errors
        causes = [line for line in out.splitlines() if '"error": "' in line]
        assert status in (None, process.returncode), "\n".join([*(causes or [out]), errors])
        return subprocess.CompletedProcess(process.args, process.returncode, out, errors)

    def json(self, *arguments, **options):
        cut = arguments.index("--") if "--" in arguments else len(arguments)
        return json.loads(self.run(*arguments[:cut], "--json", *arguments[cut:], **options).stdout)

    def trial(self, *arguments, **options):
        (only,) = self.json(*arguments, **options)["trials"]
        return only

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)
        return self.path / name

    def folder(self):
        return SweepStore.find(None, self.path / "outputs")

    def launched(self):
        return len(list(self.path.glob("outputs/*/launches/t*.json")))

    def log(self, launch, rank=0):
        return (self.folder().logs(launch["id"]) / f"rank{rank}.log").read_bytes().decode()

    def kill_all_of_expt(self):
        """As `pkill -9 -f 'expt|submitit'` would, but with no time between them to react."""
        own = [pid for pid, line in self.processes().items() if re.search("expt|submitit", line)]
        for number, pid in itertools.product((signal.SIGSTOP, signal.SIGKILL), own):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        return own

    def processes(self):
        """The command line of each live process that this shell started, by pid."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if self.mark.encode() in (folder / "environ").read_bytes():
                    found[int(folder.name)] = (folder / "cmdline").read_text().replace("\0", " ")
        return found


def check_job_of_two(folder, trial, samples):
    """Two ranks each take `samples` in a step that sleeps 30 ms, and neither gets to its end."""
    ranks = trial["launches"][0]["ranks"]
    total = sum(rank["throughput"] for rank in ranks)
    assert (trial["unit"], trial["throughput"]) == ("samples/s", pytest.approx(total))
    assert trial["throughput"] <= 1.03 * 2 * samples / 0.03
    for rank in ranks:
        seconds = rank["metrics"]["window_seconds"]
        in_window = rank["metrics"]["step_throughput"] * seconds
        assert in_window / rank["steps"] == pytest.approx(samples)
        lines = (folder / f"steps.log{rank['rank']}").read_text().splitlines()
        assert rank["steps"] < len(lines)
        assert seconds < float(lines[-1].split()[0]) - float(lines[0].split()[0])
    assert not (folder / "after_the_loop").exists()


def seen_both_ways(shell, *overrides):
    """What each rank sees in a sweep, and under the shell line that the sweep leaves."""
    need_numactl()
    seen, stray = shell.path / "seen", {"OMP_NUM_THREADS": "7"}
    settings = ("placement.memory=interleave", "threading.intra_op=3", "runtime.hugepages=true")
    own = ("+env.MINE='a b'", f"workload.stdin={shell.write('input', 'fed')}", "tune.budget=0.001")
    seen.mkdir()
    command = ("--", "sh", PROGRAMS / "describe_rank.sh", seen)
    shell.run("tune", "workload.writable=[/]", *settings, *own, *overrides, *command, env=stray)
    in_sweep = {path.name: path.read_text() for path in seen.iterdir()}
    shutil.rmtree(seen)
    seen.mkdir()
    shell.run("report")  # from a shell without the stray variable
    subprocess.run(["sh", shell.folder().path / "tuned.sh"], env=shell.env | stray, check=True)
    return in_sweep, {path.name: path.read_text() for path in seen.iterdir()}


def trials_of(*arguments):
    return composing.sweep(invocation.read([str(word) for word in arguments]).arguments).trials


def config_of(*arguments):
    (trial,) = trials_of(*arguments)
    return trial.config


def machine_of(sockets=1, nodes=1, chiplets=1, cores=4, threads=1, gpu_nodes=()):
    """Counts are for each of the level above. Siblings are far apart, as Linux numbers them."""
    total = sockets * nodes * chiplets * cores
    made = [
        Core(
            tuple(range(n, total * threads, total)),
            n // (nodes * chiplets * cores),
            n // (chiplets * cores),
            n - n % cores,
        )
        for n in range(total)
    ]
    return Topology(
        ordered(made),
        tuple(NumaNode(n, 64 << 30, {}) for n in range(sockets * nodes)),
        tuple(Gpu(str(n), node=node) for n, node in enumerate(gpu_nodes)),
    )


def write_sysfs(root, topology):
    system = root / "sys/devices/system"
    files = {"cpu/online": cpulist.render(topology.cpus)}

    def cpus_where(level, value):
        return cpulist.render(
            n for c in topology.cores if getattr(c, level) == value for n in c.cpus
        )

    for core in topology.cores:
        for cpu in core.cpus:
            files[f"cpu/cpu{cpu}/topology/thread_siblings_list"] = cpulist.render(core.cpus)
            files[f"cpu/cpu{cpu}/topology/physical_package_id"] = core.socket
            files[f"cpu/cpu{cpu}/cache/index3/level"] = 3
            files[f"cpu/cpu{cpu}/cache/index3/shared_cpu_list"] = cpus_where("l3", core.l3)
    for node in topology.nodes:
        files[f"node/node{node.id}/cpulist"] = cpus_where("node", node.id)
        files[f"node/node{node.id}/meminfo"] = f"Node 0 MemTotal: {node.memory_bytes >> 10} kB"
    for name, content in files.items():
        (system / name).parent.mkdir(parents=True, exist_ok=True)
        (system / name).write_text(f"{content}\n")
    return root


def rank_of(rank=0, cpus="0-1", seen=None, **fields):
    """A healthy rank that kept its CPUs busy for two seconds. `seen` changes the observation."""
    count = len(cpulist.parse(cpus))
    observation = Observation(
        seconds=2.0,
        cpus=cpus,
        user_seconds=1.9 * count,
        peak_cores=0.95 * count,
        busy_cores=0.96 * count,
        bytes_by_node={0: 1 << 30},
        intra_op=count,
        inter_op=count,
        allocator="system",
        onednn=False,
        xla=False,
    )
    healthy = {"memory_nodes": "0", "throughput": 100.0, "step_ms": (10.0,) * 40}
    observation = replace(observation, **(seen or {}))
    return RankRecord(rank, "n1", cpus, observation=observation, **healthy | fields)


def launch_of(trial, repeat, throughput, ranks=None, phase="measure", **fields):
    ranks = tuple(ranks or [rank_of()])
    resolved = {"world_size": len(ranks), "intra_op": ranks[0].observation.intra_op}
    usual = {"id": f"t{trial}r{repeat}", "job": "1", "seconds": 2.5, "resolved": resolved}
    outcome = {"throughput": throughput} if throughput else {"error": "rank 0 was killed"}
    key, status = LaunchKey(trial, repeat, phase), "ok" if throughput else "failed"
    return LaunchRecord(key, status, ranks=ranks, **usual | outcome | fields)


def ties(throughputs):
    """Whether each trial, given as its rounds' throughputs, ties with the best as in a report."""
    samples = [
        rounds.Sample.from_records(
            LaunchRecord(LaunchKey(trial, n), "ok", throughput=x) for n, x in enumerate(values)
        )
        for trial, values in enumerate(throughputs)
    ]
    scores = rounds.scores(samples)
    return [not one.is_slower for one in rounds.standings(samples, scores.index(max(scores)))]


def result_of(trials, throughputs, topology=None, ranks=None, **environment):
    """`throughputs(trial)` gives its launches' values, with None for a failed one."""
    sweep = Sweep("2030-01-01_00-00-00-abcd", 0.0, (), ".", tuple(trials))
    records = [
        launch_of(trial.index, repeat, value, ranks)
        for trial in trials
        for repeat, value in enumerate(throughputs(trial))
    ]
    machines = {("1", "n1"): machine.Machine("n1", topology or machine_of(), environment)}
    return results.summarize(sweep, records, machines, {})


@contextlib.contextmanager
def cgroup(controller, version_1, version_2):
    """A cgroup below this process's own, with these settings. Yields a prefix that enters it."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    old = [path for _, names, path in lines if controller in names.split(",")]
    parent = f"{controller}{old[0]}" if old else lines[-1][2].lstrip("/")
    group = Path("/sys/fs/cgroup", parent, f"expt-test-{uuid.uuid4().hex}")
    try:
        try:
            group.mkdir()
            for name, value in (version_1 if old else version_2).items():
                (group / name).write_text(str(value))
        except OSError as error:
            pytest.skip(f"needs the right to make a cgroup: {error.strerror}")
        yield ("sh", "-c", f'echo $$ > {group}/cgroup.procs && exec "$@"', "sh")
    finally:
        with contextlib.suppress(OSError):
            group.rmdir()


def snapshot(folder, leaving_out=("outputs", ".leases")):
    """Every path below a folder, with its mode, and a file's time and bytes or a link's target."""
    found = {}
    for path in folder.rglob("*"):
        if not path.relative_to(folder).parts[0].startswith(tuple(leaving_out)):
            status = path.lstat()
            is_file = stat.S_ISREG(status.st_mode)
            content = (status.st_mtime_ns, path.read_bytes()) if is_file else None
            found[path] = status.st_mode, os.readlink(path) if path.is_symlink() else content
    return found


def architecture_examples():
    """The source of each file that docs/architecture.md adds, by its path."""
    page = (ROOT / "docs/architecture.md").read_text()
    return dict(re.findall(r"^```python\n# (\S+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
