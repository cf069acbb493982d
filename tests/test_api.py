"""The Python API, called from a program of its own, as a user's would."""

import json
import signal
import subprocess
import textwrap

import pytest

import expt
from expt.search import course
from tests.support import PYTHON, until

RATE = r"workload.metric='rate: (\S+)'"
NAP = """
from dataclasses import dataclass
from expt import Step
from expt.keys import key
from expt.workloads import Workload

@dataclass(frozen=True)
class Nap(Workload):
    rows: int = key(4, "Rows a step.", low=1)
    UNIT = "rows/s"

    def build(self, context):
        import time
        return Step(lambda: time.sleep(0.01), items=self.rows)
"""


def start(shell, code):
    program = f"import expt, json, os, signal\nRATE = {RATE!r}\n{textwrap.dedent(code)}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([PYTHON, "-c", program], cwd=shell.path, env=shell.env, **pipes)


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def test_importing_loads_nothing_heavy():
    code = "import expt, sys; print(*sys.modules)"
    loaded = set(subprocess.check_output([PYTHON, "-c", code], text=True).split())
    assert not loaded & {"hydra", "msgspec", "numpy", "rich", "expt.api"}


@pytest.mark.sites
def test_sweeps_run_from_threads_and_leave_the_callers_process_alone(shell):
    process = start(
        shell,
        """
        import hydra, subprocess
        from concurrent.futures import ThreadPoolExecutor
        def state():
            handlers = [str(signal.getsignal(n)) for n in (signal.SIGINT, signal.SIGTERM)]
            return dict(os.environ), os.getcwd(), os.sched_getaffinity(0), handlers
        def run(values):
            overrides = [RATE, f"+vars.n={values}", "measure.repeats=2", "+env.MY_TOKEN=hunter2222"]
            return expt.run(overrides, ["sh", "-c", "echo rate: ${vars.n}; test $MY_TOKEN"])
        own, before = subprocess.Popen(["sleep", "300"], stdout=-3, stderr=-3), state()
        with hydra.initialize_config_dir(os.getcwd(), version_base=None):
            first, second = ThreadPoolExecutor().map(run, ["100,300", "500"])
            hydra.compose()
        assert (state(), own.poll()) == (before, None)
        own.kill()
        table = expt.load(first.path).to_pandas()
        print(json.dumps([first.status, first.best.throughput, second.best.name,
            list(table["throughput"]), len(expt.sweeps()), first.to_dict(), str(first.path)]))
        """,
    )
    done = shell.wait(process)
    *found, report, path = json.loads(done.stdout)
    assert (found, done.stderr) == (["ok", 300, "workload=command", [300, 100], 2], "")
    assert report == shell.json("report", path)
    assert (shell.path / "outputs/mlflow.db").exists()


def test_an_interrupt_stops_the_launches_and_is_raised(shell):
    process = start(shell, 'expt.run([], ["sh", "-c", "touch started; sleep 500"])')
    until((shell.path / "started").exists)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
    until(lambda: not shell.processes(), seconds=10)
    assert expt.load(outputs=shell.path / "outputs").status == "cancelled"


@pytest.mark.sites
def test_a_search_is_read_from_its_decisions_and_reading_writes_nothing(shell, monkeypatch):
    code = "expt.tune([RATE, 'runtime.allocator=system', 'measure.repeats=2', '--',"
    shell.wait(start(shell, code + "'sh', '-c', 'echo rate: 1$TF_ENABLE_ONEDNN_OPTS.00'])"))
    folder = shell.folder().path
    before = snapshot(folder)
    for name in ("advance", "recover"):
        monkeypatch.setattr(course, name, lambda *_: pytest.fail("the search was replayed"))
    assert expt.load(folder).best.config["runtime"]["onednn"] is True
    shell.json("status"), shell.json("report"), shell.json("compare", folder, folder)
    assert snapshot(folder) == before


@pytest.mark.parametrize(
    ("call", "key"),
    [
        (lambda: expt.run(["threading.intra=3"]), "threading.intra"),
        (lambda: expt.tune(["measure.tolerance=0.1"]), "measure.tolerance"),
        (lambda: expt.plan(["launcher.partition=x"]), "launcher.partition"),
        (lambda: expt.run(["--version"]), None),
        (lambda: expt.run("threading=omp1"), None),
        (lambda: expt.load("nowhere"), None),
    ],
)
def test_bad_input_raises_and_creates_nothing(tmp_path, monkeypatch, call, key):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(expt.BadInput) as raised:
        call()
    assert (raised.value.key, list(tmp_path.iterdir())) == (key, [])


def test_a_plan_is_what_the_command_line_prints(shell):
    assert (
        expt.plan(["placement.ranks=1", "placement.cpus_per_rank=1"]).to_dict()["trials"]
        == (shell.json("plan", "placement.ranks=1", "placement.cpus_per_rank=1")["trials"])
    )


@pytest.mark.sites
def test_another_package_adds_a_workload_whose_sweeps_open_without_it(shell):
    shell.write("site/naps.py", NAP)
    shell.write("site/naps-1.dist-info/METADATA", "Name: naps\nVersion: 1\n")
    shell.write("site/naps-1.dist-info/entry_points.txt", "[expt.workloads]\nnap = naps:Nap\n")
    installed = {"PYTHONPATH": str(shell.path / "site")}
    report = shell.json("workload=nap", "workload.rows=1,8", "measure.seconds=0.1", env=installed)
    assert [trial["unit"] for trial in report["trials"]] == ["rows/s"] * 2
    assert shell.json("report") == report
    (shell.folder().path / "launches/t0000-r00.json").unlink()
    assert "nap is not installed" in shell.run("resume", status=2).stderr


def test_verbose_shows_the_steps_and_a_traceback(shell):
    said = shell.run("--verbose", "measure.repeats=1", "--", "true").stderr
    assert "LaunchSpec(" in said
    errors = shell.start("report", "nowhere", "--verbose").communicate()[1]
    assert "Traceback" in errors
