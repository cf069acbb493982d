"""`workload=script` from the command line. tests/rehearsal has the many styles of program."""

import itertools
import os
import re
import signal
import textwrap
from dataclasses import replace

import pytest

from expt.analysis.summary import results
from expt.rehearsal.forecast import Forecast
from expt.store.records import Sweep
from expt.workloads.readings import RankRun, Reading
from expt.workloads.script import Script
from tests.support import (
    BOTH,
    PROGRAMS,
    PYTHON,
    WRITES_HERE,
    by_name,
    check_job_of_two,
    codes,
    launch_of,
    rank_of,
    trials_of,
    until,
)

SCRIPTS = PROGRAMS / "scripts"
SCRIPT = ("workload=script", WRITES_HERE, "measure.repeats=1", "measure.seconds=0.6")
WITHOUT_TENSORFLOW = {"PYTHONPATH": str(SCRIPTS / "stand_in")}
PRELUDE = """\
import os, sys, time
from pathlib import Path
import keras
def train(steps=10**9):
    model = keras.Model()
    for _ in range(steps):
        model.train_on_batch(keras.Batch())
"""


def stand_in(shell, code, *overrides, wrapper=(), **options):
    """The trial of a program whose steps sleep 20 ms on 10 samples."""
    shell.write("job.py", PRELUDE + textwrap.dedent(code))
    command = ("--", *wrapper, PYTHON, "job.py")
    return shell.trial(*SCRIPT, *overrides, *command, env=WITHOUT_TENSORFLOW, **options)


def test_a_sweep_over_the_scripts_own_batch_size_ranks_in_samples(shell):
    command = ("--", PYTHON, SCRIPTS / "fit_arrays.py", "--batch-size", "${vars.batch}")
    report = shell.json(*SCRIPT, "+vars.batch=10,100", *command)
    small, large = report["trials"]
    for trial, batch in ((small, 10), (large, 100)):
        assert trial["unit"] == "samples/s"
        metrics = trial["metrics"]
        assert metrics["step_throughput"] * metrics["step_ms_mean"] == pytest.approx(1e3 * batch)
        assert (trial["samples_per_step"], trial["samples_from"]) == (batch, "loader")
        assert trial["job"]["seconds"] >= 0.99 * 10_000 * (200 / batch) * 0.03
        assert trial["metrics"]["step_ms_median"] >= 30
    assert large["ratio_to_best"] == 1
    assert f"Timed fit at {SCRIPTS}/fit_arrays.py:" in " ".join(report["notes"])
    seen = large["launches"][0]["ranks"][0]["observed"]
    assert (seen["cpus"], seen["intra_op"], seen["compute_dtype"]) == (BOTH, 2, "float32")
    assert not (shell.path / "after_the_loop").exists()
    assert not shell.processes()


@pytest.mark.sites
def test_precision_is_observed_and_refused_where_it_does_not_take_effect(shell):
    programs = "+vars.program=eager,mpi_allreduce"
    command = ("--", PYTHON, SCRIPTS / "${vars.program}.py")
    trials = by_name(shell.json(*SCRIPT, "precision=bfloat16", programs, *command, status=1))
    (rank,) = trials["vars.program=eager"]["launches"][0]["ranks"]
    assert rank["observed"]["compute_dtype"] == "bfloat16"
    assert "did not take effect" in trials["vars.program=mpi_allreduce"]["error"]


@pytest.mark.parametrize(
    ("rendezvous", "program", "samples"),
    [("tf_config", "multi_worker.py", 32), ("mpi", "mpi_allreduce.py", 16)],
)
@pytest.mark.sites
def test_the_ranks_of_a_job_are_added_up_and_ended_together(shell, rendezvous, program, samples):
    job = ("placement.ranks=2", f"workload.rendezvous={rendezvous}")
    check_job_of_two(
        shell.path, shell.trial(*SCRIPT, *job, "--", PYTHON, SCRIPTS / program), samples
    )
    assert not shell.processes()


def test_only_the_window_is_observed_and_a_wrapper_does_not_go_on(shell):
    code = """
        while time.process_time() < 0.6:
            pass
        train()
    """
    trial = stand_in(shell, code, wrapper=("sh", "-c", '"$@"; touch after', "sh"))
    seen = trial["launches"][0]["ranks"][0]["observed"]
    assert seen["user_seconds"] < 0.3
    assert 0 < trial["throughput"] <= 500
    assert "left_running" not in codes(trial)
    assert not (shell.path / "after").exists()


def test_no_window_opens_until_the_last_rank_is_warm(shell):
    code = """
        time.sleep(2 * int(os.environ["EXPT_RANK"]))
        if os.environ["EXPT_RANK"] == "0":
            Path("first").touch()
        train()
    """
    first, last = stand_in(shell, code, "placement.ranks=2")["launches"][0]["ranks"]
    assert first["metrics"]["warmup_seconds"] > last["metrics"]["warmup_seconds"] + 0.5


def test_a_rank_that_fails_does_not_wait_out_the_others_window(shell):
    code = """
        if os.environ["EXPT_RANK"] == "1":
            del keras.Model._flatten_layers
        train()
    """
    job = ("placement.ranks=2", "measure.seconds=1000", "measure.timeout=60")
    error = stand_in(shell, code, *job, status=1)["error"]
    assert error.startswith("rank 1: ") and "AttributeError" in error
    assert not shell.processes()


@pytest.mark.sites
def test_the_programs_own_versions_are_recorded_and_compared(shell):
    stand_in(shell, "train()")
    before = shell.folder().path
    stand_in(shell, "keras.__version__ = '1.upgraded'\ntrain()")
    changes = shell.json("compare", before, shell.folder().path)["environment_changes"]
    assert changes["keras"] == ["3.0.stand-in", "1.upgraded"]
    assert "tensorflow" not in shell.json("report")["environment"]


def test_a_script_that_fails_only_when_hurried_keeps_its_figure_and_gets_no_forecast(shell):
    code = """
        model, losses = keras.Model(), []
        for step in range(10**6):
            losses.append(model.train_on_batch(keras.Batch()))
            losses[step]
    """
    trial = stand_in(shell, code)
    assert 0 < trial["throughput"] <= 500 and trial["job"]["seconds"] is None
    assert "unreached_part" in trial["note_codes"]


def test_the_users_own_count_and_length_stand_and_steps_may_be_timed_alone(shell):
    keys = ("workload.samples_per_step=7", "workload.steps=1000", "workload.whole_job=true,false")
    shell.write("job.py", PRELUDE + "train()")
    report = shell.json(*SCRIPT, *keys, "--", PYTHON, "job.py", env=WITHOUT_TENSORFLOW)
    whole, alone = report["trials"]
    assert whole["launches"][0]["start"] == "warm"  # below the loops of its fork server
    assert (whole["samples_per_step"], whole["samples_from"]) == (7, "workload.samples_per_step")
    working = whole["job"]["seconds"] - whole["job"]["parts"]["start-up"]
    assert whole["throughput"] * working == pytest.approx(7000)
    assert (alone["job"], alone["throughput"]) == (None, alone["metrics"]["step_throughput"])
    assert "steps_alone" in alone["note_codes"]


def test_steps_that_may_differ_in_work_are_not_ranked_together():
    words = ("+vars.size=1,2", "threading.intra_op=1,2", "--", PYTHON, "x.py", "${vars.size}")
    sweep = Sweep("s", 0.0, (), ".", trials_of(*SCRIPT, *words))
    for unit, sizes in (("steps/s", [2, 2]), ("samples/s", [4])):
        launches = [launch_of(index, 0, 10.0 + index, unit=unit) for index in range(4)]
        assert list(map(len, results.summarize(sweep, launches, {}, {}).rankings())) == sizes


@pytest.mark.parametrize(("mark", "tokens"), [(None, 1900), ("shared", 950)])
def test_ranks_tokens_add_up_though_their_samples_are_declared(mark, tokens):
    job = Script(rendezvous="torch", samples_per_step=64)
    alike = Reading(unit="samples/s", samples_per_step=64, batch_mark=mark)
    ranks = [replace(alike, throughput=x, metrics={"tokens_per_s": 10 * x}) for x in (100, 90)]
    figure = job.combine([RankRun(rank, 1, 1) for rank in ranks])
    assert (figure.job.throughput, figure.job.samples_per_step) == (pytest.approx(90), 64)
    assert figure.job.metrics["tokens_per_s"] == tokens
    assert sum(rank.metrics["tokens_per_s"] for rank in figure.ranks) == tokens


@pytest.mark.parametrize(("others", "seconds"), [((0, 2, 0), 100), ((2, 2, 2), 300)])
def test_a_forecast_comes_from_the_launches_that_met_no_load(others, seconds):
    def launch(repeat, taken):
        seen = {"cpus": "0-1", "user_seconds": 0, "system_seconds": 0, "busy_cores": taken}
        job = Forecast(300 if taken else 100, (90, 330))
        return launch_of(0, repeat, 1e4 / job.seconds, [rank_of(seen=seen)], forecast=job)

    sweep = Sweep("s", 0.0, (), ".", trials_of(*SCRIPT, "--", PYTHON, "x.py"))
    launches = [launch(*each) for each in enumerate(others)]
    assert results.summarize(sweep, launches, {}, {}).trials[0].job.seconds == seconds


@pytest.mark.parametrize("job", [(), ("placement.ranks=2", "workload.rendezvous=torch")])
def test_scripts_take_turns_and_their_workers_stop_with_them(shell, job):
    code = """
        if not os.fork():
            while True:
                os.write(1, f"AT {time.monotonic()}\\n".encode())
                time.sleep(0.005)
        train(10**4)
    """
    shell.write("job.py", PRELUDE + textwrap.dedent(code))
    words = (*SCRIPT, *job, "+vars.i=1,2", "--", PYTHON, "job.py")
    trials = shell.json(*words, env=WITHOUT_TENSORFLOW)["trials"]
    launches = [trial["launches"][0] for trial in trials]
    logs = [re.findall(r"AT (\S+)\n", shell.log(launch, 0)) for launch in launches]
    moments = sorted((float(at), owner) for owner, log in enumerate(logs) for at in log)
    changes = sum(a[1] != b[1] for a, b in itertools.pairwise(moments))
    turns = sum(launch["interleaving"]["turns"] for launch in launches)
    assert 2 <= changes <= turns + 2
    assert all(trial["job"]["seconds"] >= 200 for trial in trials)
    assert not shell.processes()


def test_a_program_that_ends_early_is_measured_as_far_as_it_went(shell):
    trial = stand_in(shell, "train(120)", "measure.seconds=600")
    assert 0 < trial["throughput"] <= 500
    assert any("ended before its window" in note for note in trial["notes"])


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("print('nothing')", "workload.stop_after"),
        ("time.sleep(500)", "workload.stop_after"),
        ("train(10)\nsys.exit(3)", "status 3"),
    ],
)
def test_a_program_with_no_loop_or_a_crash_gives_no_figure(shell, code, said):
    patience = 0.5 if "sleep" in code else "null"
    trial = stand_in(shell, code, f"workload.patience={patience}", status=1)
    assert (trial["throughput"], said in trial["error"]) == (None, True)
    assert not shell.processes()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_terminals_signal_does_not_make_the_script_save(shell, number):
    saves_on_signal = f"""
        import signal
        signal.signal({number:d}, lambda *_: Path("saved").touch())
        train(5)
        Path("started").touch()
        train()
    """
    shell.write("job.py", PRELUDE + textwrap.dedent(saves_on_signal))
    job = ("workload=script", WRITES_HERE, "measure.seconds=100", "--", PYTHON, "job.py")
    process = shell.start(*job, env=WITHOUT_TENSORFLOW, prefix=["setsid"])
    until((shell.path / "started").exists)
    os.killpg(process.pid, number)
    shell.wait(process, status=130)
    until(lambda: not shell.processes(), seconds=10)
    assert not (shell.path / "saved").exists()


def test_a_python_that_would_skip_the_hook_is_refused(shell):
    assert "Leave that flag out" in shell.run(*SCRIPT, "--", PYTHON, "-I", "x.py", status=2).stderr


def test_launches_in_two_units_are_never_averaged():
    sweep = Sweep("s", 0.0, (), ".", trials_of(*SCRIPT, "--", PYTHON, "x.py"))
    launches = [launch_of(0, 0, 320.0, unit="samples/s"), launch_of(0, 1, 10.0, unit="steps/s")]
    (trial,) = results.summarize(sweep, launches, {}, {}).trials
    assert (trial.values, trial.status) == ((320.0,), "failed")
    assert "in steps/s, and an earlier launch in samples/s" in trial.error
