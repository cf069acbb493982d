import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from expt.execution.messages import ENDPOINT_VARIABLE
from expt.execution.rank import real_job
from tests.support import (
    BOTH,
    FIRST,
    GRACE_SECONDS,
    PROGRAMS,
    PYTHON,
    ROOT,
    SECOND,
    need_numactl,
    until,
)

SAVING = (PYTHON, PROGRAMS / "saving.py")
RATE = ("workload.metric='rate (\\d+)'", "workload.reduce=sum", "measure.repeats=1")
ONE, TWO = "placement.ranks=1", "placement.ranks=2"
SHAPES = {
    "one": "placement.ranks=1 workload.rendezvous=tf_config",
    "two": "placement.ranks=2 workload.rendezvous=tf_config",
    "mpi": "placement.ranks=2 workload.rendezvous=mpi",
}


def start(shell, *arguments, cpus=BOTH, env=None):
    return subprocess.Popen(
        ["taskset", "-c", cpus, PYTHON, "-m", "expt", "exec", *map(str, arguments)],
        cwd=shell.path,
        env=shell.env | (env or {}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def execute(shell, *arguments, status=0, fed="", **options):
    process = start(shell, *arguments, **options)
    out, errors = process.communicate(fed, timeout=120)
    assert process.returncode == status and "Traceback" not in errors, errors
    return subprocess.CompletedProcess(process.args, status, out, errors)


def await_files(shell, *names):
    until(lambda: all((shell.path / name).exists() for name in names))


@pytest.fixture(scope="module")
def shapes(module_shell):
    sweep = (f"{ONE},2", "workload.rendezvous=tf_config,mpi", "outputs=shapes")
    module_shell.run(*RATE, "placement=compact", *sweep, "--", "echo", "rate 1")
    return next(module_shell.path.glob("shapes/*/sweep.json")).parent


@pytest.fixture(scope="module")
def batches(module_shell):
    """The rate is the batch, and the largest fails."""
    script = 'echo "rate $0"; pwd; [ $0 != 64 ]'
    command = ("--", "sh", "-c", script, "${vars.batch}")
    module_shell.run(*RATE, "+vars.batch=8,32,16,64", "outputs=batches", *command, status=1)
    return next(module_shell.path.glob("batches/*/sweep.json")).parent


def test_by_default_the_best_trials_own_command_runs_where_its_sweep_did(shell, batches):
    before = set(batches.rglob("*"))
    done = execute(shell, batches)
    assert done.stdout == f"rate 32\n{batches.parents[1]}\n"
    assert "vars.batch=32" in done.stderr and "warning" not in done.stderr
    assert set(batches.rglob("*")) == before and not list(shell.path.iterdir())


@pytest.mark.parametrize(("trial", "batch"), [("2", 16), ("baseline", 8), ("vars.batch=16", 16)])
def test_a_new_command_runs_here_with_the_chosen_trials_values(shell, batches, trial, batch):
    command = ("sh", "-c", 'echo "$@" $PWD', "sh", "${vars.batch}/${precision.name}", r"\${x}")
    done = execute(shell, batches, "--trial", trial, "--", *command)
    assert done.stdout == f"{batch}/float32 ${{x}} {shell.path}\n"
    assert done.stderr.count("warning") == 1 and "measured another program" in done.stderr


def test_a_new_command_that_drops_a_swept_value_is_told(shell, batches):
    assert "used ${vars.batch} (32)" in execute(shell, batches, "--", "true").stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--trial", "4"], "vars.batch=64 failed"),
        (["--trial", "5"], "rows 1 to 4"),
        (["--", "echo", "${vars.bacth}"], "Did you mean vars.batch?"),
        (["--"], "no command after"),
        (["launcher.timeout_min=5"], "was not submitted"),
    ],
)
def test_bad_input_runs_nothing(shell, batches, arguments, said):
    done = execute(shell, batches, *arguments, status=2)
    assert said in done.stderr and not done.stdout


@pytest.mark.parametrize("shape", SHAPES)
def test_streams_and_status_pass_through(shell, shapes, shape):
    script = 'echo "$EXPT_RANK:$(cat)"; echo oops >&2; yes | head -n 0'
    done = execute(shell, shapes, "--trial", SHAPES[shape], "--", "sh", "-c", script, fed="in")
    assert sorted(done.stdout.split()) == ["0:in", "1:"][: 1 if shape == "one" else 2]
    assert "oops" in done.stderr and "Broken pipe" not in done.stderr
    done = execute(shell, shapes, "--trial", SHAPES[shape], "--", "./missing", status=127)
    assert "could not start './missing'" in done.stderr


@pytest.mark.parametrize("shape", SHAPES)
def test_only_a_command_that_starts_leaves_its_folder(shell, shapes, shape):
    trial = (shapes, "--trial", SHAPES[shape], "--")
    execute(shell, *trial, "./missing", "${launch.dir}", status=127)
    assert not list(shell.path.glob("exec-*"))
    execute(shell, *trial, "false", "${launch.dir}", status=1)
    assert len(list(shell.path.glob("exec-*"))) == 1


def test_a_lone_rank_is_the_very_process_that_was_started(shell, shapes):
    process = start(shell, shapes, "--trial", SHAPES["one"], "--", "sh", "-c", "echo $$; kill $$")
    assert process.communicate()[0] == f"{process.pid}\n"
    assert process.returncode == -signal.SIGTERM


@pytest.mark.parametrize("shape", ["two", "mpi"])
def test_a_failing_rank_stops_the_others_and_leaves_nothing(shell, shapes, shape):
    stubborn = 'trap "" TERM; setsid sleep 500 & touch up; wait'
    failing = "until [ -e up ]; do sleep 0.05; done; exit 3"
    script = f"if [ $EXPT_RANK = 0 ]; then {stubborn}; else {failing}; fi"
    done = execute(shell, shapes, "--trial", SHAPES[shape], "--", "sh", "-c", script, status=3)
    assert "rank 1 ended with status 3" in done.stderr
    assert not shell.processes()


@pytest.mark.parametrize(
    ("shape", "wrapper", "status"),
    [("two", ("sh", "-c", '"$@"; true', "sh"), 143), ("mpi", (), 7)],
)
def test_sigterm_leaves_every_rank_its_time_to_save(shell, shapes, shape, wrapper, status):
    command = (*wrapper, *SAVING, GRACE_SECONDS + 1)
    process = start(shell, shapes, "--trial", SHAPES[shape], "--", *command)
    await_files(shell, "ready0", "ready1")
    process.terminate()
    shell.wait(process, status)
    assert len(list(shell.path.glob("saved*"))) == 2 and not shell.processes()


@pytest.mark.parametrize("shape", ["two", "mpi"])
def test_other_signals_pass_and_killing_expt_kills_the_ranks(shell, shapes, shape):
    process = start(shell, shapes, "--trial", SHAPES[shape], "--", *SAVING, 0)
    await_files(shell, "ready0", "ready1")
    process.send_signal(signal.SIGUSR1)
    await_files(shell, "warned0", "warned1")
    process.kill()
    process.communicate()
    until(lambda: not shell.processes(), seconds=20)


def test_ctrl_z_pauses_the_ranks_until_the_job_goes_on(shell, shapes):
    def stopped():
        states = (Path(f"/proc/{pid}/status").read_text() for pid in shell.processes())
        return sum("T (stopped)" in text for text in states)

    process = start(shell, shapes, "--trial", SHAPES["two"], "--", *SAVING, 0)
    await_files(shell, "ready0", "ready1")
    process.send_signal(signal.SIGTSTP)
    until(lambda: stopped() == 3)
    process.send_signal(signal.SIGCONT)
    until(lambda: not stopped())
    process.terminate()
    shell.wait(process, 7)


def test_the_ranks_meet(shell, shapes):
    done = execute(shell, shapes, "--trial", SHAPES["two"], "--", "printenv", "TF_CONFIG")
    seen = [json.loads(line) for line in done.stdout.splitlines()]
    assert {one["task"]["index"] for one in seen} == {0, 1}
    assert seen[0]["cluster"] == seen[1]["cluster"] and len(set(seen[0]["cluster"]["worker"])) == 2
    program = "from mpi4py import MPI; assert MPI.COMM_WORLD.allreduce(1) == 2"
    execute(shell, shapes, "--trial", SHAPES["mpi"], "--", PYTHON, "-c", program)


def test_a_rank_sees_the_same_in_the_sweep_under_exec_and_under_its_line(shell):
    need_numactl()
    seen = shell.path / "seen"

    def taken():
        found = {path.name: path.read_text() for path in seen.iterdir()}
        shutil.rmtree(seen)
        seen.mkdir()
        return found

    seen.mkdir()
    shape = (TWO, "launcher.gpus=[4,5]", "placement.gpus_per_rank=1", "placement.memory=interleave")
    settings = ("threading.intra_op=3", "runtime.hugepages=true", "+env.MINE='a b'")
    command = ("--", "sh", PROGRAMS / "describe_rank.sh", seen)
    stray = {"OMP_NUM_THREADS": "7"}
    shell.run("measure.repeats=1", *shape, *settings, *command, env=stray)
    in_sweep = taken()
    assert "differs from the sweep's in OMP_NUM_THREADS" in execute(shell).stderr
    assert "OMP_NUM_THREADS" not in taken()["rank1"]
    assert "differs" not in execute(shell, env=stray).stderr
    assert taken() == in_sweep and "interleave" in in_sweep["rank1"]
    assert "OMP_NUM_THREADS=7" in in_sweep["rank1"]
    line = execute(shell, "--print", env=stray).stdout
    assert not taken() and line.count("\n") == 1
    subprocess.run(["sh", "-c", line], env=shell.env | stray, check=True)
    assert taken() == in_sweep


def test_secrets_and_a_fresh_folder_are_filled_in_and_stdin_is_the_users(shell):
    secret = {"MY_TOKEN": "s3cr3t-Value-0192837465"}
    script = 'echo "$1 $(cat)" > "$0/made"'
    command = ("--", "sh", "-c", script, "${launch.dir}", "${oc.env:MY_TOKEN}")
    stdin = f"workload.stdin={shell.write('input', 'stored')}"
    shell.run("measure.repeats=1", stdin, *command, env=secret)
    assert "Export it as MY_TOKEN" in execute(shell, status=2).stderr
    assert secret["MY_TOKEN"] not in execute(shell, "--print", env=secret).stdout
    for fed in ("first", "second"):
        execute(shell, env=secret, fed=fed)
    made = sorted(path.read_text() for path in shell.path.glob("exec-*/made"))
    assert made == [f"{secret['MY_TOKEN']} {fed}\n" for fed in ("first", "second")]


def test_on_fewer_cpus_the_trial_is_placed_again_or_refused(shell, shapes):
    command = ("--", "grep", "Cpus_allowed_list", "/proc/self/status")
    done = execute(shell, shapes, "--trial", SHAPES["one"], *command, cpus=SECOND)
    assert done.stdout.split()[1] == SECOND
    assert "not the machine that was measured: CPUs 1, not 2" in done.stderr
    assert f"not available here ({FIRST}), so it was placed again" in done.stderr
    done = execute(shell, shapes, "--trial", SHAPES["two"], *command, cpus=SECOND, status=2)
    assert "does not fit here" in done.stderr


def test_a_commands_launcher_is_stood_in_for_at_the_size_that_was_measured(shell):
    shell.write(
        "job.py", "import os; print(os.environ['WORLD_SIZE'] + os.environ['OMP_NUM_THREADS'])"
    )
    torchrun = ("--", PYTHON, "-m", "torch.distributed.run", "--nproc-per-node")
    shell.env.pop("OMP_NUM_THREADS", None)
    shell.run("measure.repeats=1", TWO, *torchrun, 8, "job.py")
    assert execute(shell, *torchrun, 2, "job.py", "more").stdout.replace("\n", "") == "2121"
    assert "As in the sweep, it has 1 × 2 ranks" in execute(shell, *torchrun, 8, "job.py").stderr
    assert "measured with 1 × 2 ranks" in execute(shell, *torchrun, 4, "job.py", status=2).stderr


def test_after_scale_the_recommended_size_runs_and_not_the_fastest(shell):
    job = ("--", "sh", "-c", 'echo "rate $((10 + $(nproc)))"')
    shell.env.pop("OMP_NUM_THREADS", None)  # which nproc would print
    found = shell.json("scale", *RATE, *job)["scaling"]
    assert [size["throughput"] for size in found["sizes"]] == [11, 12]
    assert execute(shell).stdout == "rate 11\n"


def test_a_sweep_of_the_first_release_runs_a_command(shell):
    old = shutil.copytree(ROOT / "tests/store/format1/sweep", shell.path / "outputs/old")
    assert "has no command of its own" in execute(shell, status=2).stderr
    done = execute(shell, old, "--trial", "baseline", "--", "printenv", "OMP_NUM_THREADS")
    assert done.stdout == "1\n1\n" and "not node1" in done.stderr


def test_a_tuning_sweep_runs_what_it_chose_and_an_unfinished_one_has_no_best(shell):
    stored = ROOT / "tests/store/format1_tuning"
    for name in ("finished", "stopped"):
        shutil.copytree(stored / name / "sweep", shell.path / name)
    chosen = json.loads((stored / "finished/report.json").read_text())["tuning"]["chosen"]
    changes = chosen.removeprefix("precision.xla=false ")  # as it is in the default settings
    assert f"Running as {changes}," in execute(shell, "finished", "--", "true").stderr
    assert "unfinished" in execute(shell, "stopped", "--", "true", status=2).stderr


def test_it_needs_no_numactl_and_imports_nothing_heavy(shell, shapes):
    tools = shell.path / "bin"
    tools.mkdir()
    os.symlink(shutil.which("taskset"), tools / "taskset")
    env = {"PYTHONPROFILEIMPORTTIME": "1", "PATH": str(tools)}
    done = execute(shell, shapes, "--trial", SHAPES["two"], "--", Path("/bin/true"), env=env)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "expt.execution.launch.foreground" in imported
    assert not imported & {"scipy", "numpy", "mlflow", "matplotlib", "submitit", "rich"}


def test_a_rank_that_cannot_reach_exec_says_so_in_one_line(shell):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        host, port = refusing.getsockname()
        endpoint = json.dumps({"host": host, "port": port, "token": "", "rank_variables": []})
        done = subprocess.run(
            [PYTHON, "-m", real_job.__name__],
            env=shell.env | {ENDPOINT_VARIABLE: endpoint},
            capture_output=True,
            text=True,
        )
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert f"port {port} of {host}" in line
