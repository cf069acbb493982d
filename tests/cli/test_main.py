import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from expt.cli.main import main, script
from expt.hardware import allocators
from tests.support import BOTH, FIRST, PROGRAMS, PYTHON, ROOT, SECOND

RATE = r"workload.metric='rate: (\S+)'"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["threading=omp1,omp3", "-m"], "no option omp3"),
        (["placement.cpus_per_rank=1,99"], "placement.cpus_per_rank"),
        (["placement.nodes=2"], "launcher=slurm"),
        (["launcher=gpu_pool", "launcher.gpus=[]"], "no GPU"),
        (["--", "no-such-program"], "no-such-program"),
        (["reprot"], "Did you mean report"),
        (["report"], "no sweep"),
        (["--bogus"], "--bogus"),
        (["tune", "tune.max_latency_ms=5", "--", "true"], "tune.max_latency_ms"),
    ],
)
def test_bad_input_exits_2_in_two_lines_and_creates_nothing(shell, arguments, said):
    done = shell.run(*arguments, whole=True, status=2)
    assert said in done.stderr
    assert len(done.stderr.splitlines()) <= 2
    assert not done.stdout
    assert not list(shell.path.iterdir())


def test_a_missing_allocator_names_its_package(monkeypatch, capsys):
    monkeypatch.setattr(allocators, "find", lambda name: None)
    assert main(["plan", "runtime.allocator=tcmalloc"]) == 2
    assert "libtcmalloc-minimal4" in capsys.readouterr().err


def test_an_argument_that_is_not_text_is_refused(capsys):
    assert main(["plan", "+vars.a=caf\udce9"]) == 2
    assert "not UTF-8" in capsys.readouterr().err


def test_another_system_is_told_what_is_unsupported(monkeypatch, capsys):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(SystemExit, match="2"):
        script()
    assert "only on Linux" in capsys.readouterr().err


@pytest.mark.parametrize("argument", ["--help", "plan", "topology"])
def test_the_quick_verbs_import_nothing_heavy(shell, argument):
    done = shell.run(argument, whole=True, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "expt.cli.main" in imported
    assert not imported & {"tensorflow", "mlflow", "matplotlib", "numpy"}


def test_plan_gives_each_ranks_cpus_memory_gpus_and_variables(shell):
    (trial,) = shell.json("plan", "threading=omp1")["trials"]
    assert [(rank["rank"], rank["cpus"], rank["gpus"]) for rank in trial["ranks"]] == [
        (0, FIRST, []),
        (1, SECOND, []),
    ]
    assert (
        trial["ranks"][1]["env"]["TF_NUM_INTRAOP_THREADS"]
        == trial["ranks"][1]["env"]["EXPT_RANK"]
        == "1"
    )
    assert trial["resolved"]["batch"] == 32
    assert shell.json("topology")["cpus"] == BOTH


def test_plan_draws_another_machine_and_warns_of_hidden_gpus_and_of_memory(shell):
    other = f"placement.topology={ROOT}/tests/hardware/two_sockets.xml"
    out = shell.run("plan", other, "placement=numa", "workload.batch=100000").stdout
    assert "L3 [11] CPUs 2-3,6-7" in out
    assert "rank 1: numactl --physcpubind=2-3 --membind=8" in out
    assert "gets none of the 2 GPUs" in out
    assert "will not fit" in out


def test_cfg_prints_the_config_whatever_the_order_of_flags(shell):
    printed = shell.run("-m", "--cfg", "job", "threading=omp4", "--package", "threading").stdout
    assert yaml.safe_load(printed) == {"name": "omp4", "intra_op": 4, "inter_op": 4, "omp": 4}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("expt res", "resume"),
        ("expt threading=omp1,omp3", "omp1,omp32"),
        ("expt runtime.allocator=t", "tcmalloc"),
        ("expt workload=mnist workload.ep", "workload.epochs="),
    ],
)
def test_bash_completes_verbs_options_keys_and_values(line, expected):
    script = 'eval "$(expt -sc install=bash)"; COMP_LINE=$1; COMP_POINT=${#1}; '
    script += '_expt expt; echo "${COMPREPLY[@]}"'
    path = {"PATH": f"{Path(PYTHON).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-c", script, "bash", line], env=os.environ | path, capture_output=True, text=True
    )
    assert done.stdout.strip() == expected


def test_a_terminal_gets_a_progress_bar_with_the_time_left(shell):
    ours, theirs = pty.openpty()
    argv = [PYTHON, PROGRAMS / "quick_expt.py", "measure.repeats=3", "--json", "--", "sleep", "0.5"]
    done = subprocess.run(
        argv,
        cwd=shell.path,
        env=shell.env | {"TERM": "xterm"},
        stdout=subprocess.PIPE,
        stderr=theirs,
    )
    drawn = os.read(ours, 1 << 16).decode(errors="replace")
    assert "━" in drawn
    assert "s left" in drawn
    assert json.loads(done.stdout)["format"] == 1


def test_compare_guards_against_a_slowdown(shell):
    for rate in (100, 80):
        script = f"echo >> n; echo rate: $(({rate} + $(wc -l < n) % 2))"
        shell.run(RATE, "+vars.i=1,2", "measure.repeats=4", "--", "sh", "-c", script)
    fast, slow = (folder.path.name for folder in shell.folder().all_in(shell.path / "outputs"))
    assert "slower" in shell.run("compare", fast, slow, status=1).stdout
    shell.run("compare", fast, slow, "--threshold", "30%")
    ratios = [match["ratio"] for match in shell.json("compare", slow, f"outputs/{fast}")["trials"]]
    assert ratios == pytest.approx([1.25, 1.25], rel=0.02)


def test_help_loads_nothing_that_plans_or_runs_a_sweep(shell):
    done = shell.run("--help", whole=True, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "expt.config.groups" in imported and "expt exec" in done.stdout
    assert not imported & {"expt.api", "expt.driver", "expt.schedulers", "rich"}


@pytest.mark.parametrize("error", ["AttributeError", "main.BadInput('no such key')"])
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_an_interrupt_that_a_library_turns_into_another_error_is_still_an_interrupt(name, error):
    program = f"""
import signal
from expt.cli import main, topology
def clean_up_badly(_):
    try:
        signal.raise_signal(signal.{name})
    finally:
        raise {error} from None
topology.main = clean_up_badly
main.script()
"""
    done = subprocess.run([PYTHON, "-c", program, "topology"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")
