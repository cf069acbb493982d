"""The hook and its socket as processes: loading, parking, dying and failing. No TensorFlow.

EXPT_OTHER_PYTHON names another interpreter to run the programs with, such as a 3.9.
"""

import ast
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from expt.errors import LaunchError
from expt.execution.rank.script_loop import ScriptLoop
from expt.hook._expt_hook.core.counts import share
from expt.rehearsal.settings import INJECTED_FOLDER
from tests.rehearsal.driver import PROGRAMS, SETTINGS, Rank, measure, pump_until

PYTHON = os.environ.get("EXPT_OTHER_PYTHON", sys.executable)
PRELUDE = """\
import atexit, os, signal, sys, time
from pathlib import Path
import keras
model, batch = keras.Model(), keras.Batch()
def train(steps=10**9):
    for _ in range(steps):
        model.train_on_batch(batch)
"""
GUARDED = """
atexit.register(Path("after").touch)
try:
    {}
finally:
    Path("after").touch()
"""


def start(folder, code, flags=(), **settings):
    (folder / "job.py").write_text(PRELUDE + textwrap.dedent(code))
    variables = {"PYTHONPATH": str(PROGRAMS / "stand_in")}
    settings = {"seconds": 0.3, **settings}
    return Rank([PYTHON, *flags, "job.py"], folder, variables=variables, **settings)


def park(rank):
    pump_until([rank], lambda loop: loop.pause())


def test_the_injected_folder_holds_two_names_and_needs_only_the_standard_library_of_3_9():
    names = {path.name for path in INJECTED_FOLDER.iterdir()} - {"__pycache__"}
    assert names == {"sitecustomize.py", "_expt_hook"}
    for file in INJECTED_FOLDER.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(), feature_version=(3, 9))):
            imported = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and not node.level:
                imported = [node.module]
            assert {name.split(".")[0] for name in imported} <= {
                *sys.stdlib_module_names,
                "_expt_hook",
            }


@pytest.mark.parametrize("is_active", [False, True])
@pytest.mark.parametrize("has_own", [False, True])
def test_the_sites_own_sitecustomize_runs_and_the_hook_needs_its_variable(
    tmp_path, is_active, has_own
):
    if has_own:
        (tmp_path / "sitecustomize.py").write_text("OWN = True")
    loop = ScriptLoop(SETTINGS, ".")
    variables = loop.variables({"PYTHONPATH": str(tmp_path)})
    if not is_active:
        del variables["EXPT_HOOK"]
    code = (
        "import sys, sitecustomize;"
        "print(hasattr(sitecustomize, 'OWN'), '_expt_hook' in sys.modules, sys.path[1])"
    )
    done = subprocess.run([PYTHON, "-c", code], env=variables, capture_output=True, text=True)
    loop.socket.close()
    assert (done.stdout, done.stderr) == (f"{has_own} {is_active} {INJECTED_FOLDER}\n", "")


def test_the_result_names_the_programs_own_line_and_versions(tmp_path):
    with start(tmp_path, "train()") as rank:
        [result] = measure(rank)
        assert rank.pid == rank.process.pid
    assert (result.source.file, result.source.line, result.source.kind) == (
        str(tmp_path / "job.py"),
        7,
        "fit",
    )
    version = subprocess.check_output([PYTHON, "-V"], text=True).split()[1]
    assert result.versions == {"python": version, "keras": "3.0.stand-in"}
    assert result.throughput == pytest.approx(10 * result.steps / result.seconds)
    assert min(result.step_ms) >= 20


def test_a_trackers_wrapper_is_not_named_as_the_loop(tmp_path):
    tracker = tmp_path / "site-packages/mlflow"
    tracker.mkdir(parents=True)
    (tracker / "__init__.py").write_text("def logged(method, batch):\n    return method(batch)")
    code = """\
    sys.path.insert(0, "site-packages"); import mlflow
    while True: mlflow.logged(model.train_on_batch, batch)
    """
    with start(tmp_path, code) as rank:
        [result] = measure(rank)
    assert (result.source.file, result.source.line) == (str(tmp_path / "job.py"), 9)


def test_a_parked_program_runs_nothing_more_whatever_signal_comes(tmp_path):
    code = "signal.signal(signal.SIGTERM, lambda *_: sys.exit())" + GUARDED.format("train()")
    with start(tmp_path, code) as rank:
        pump_until([rank], lambda loop: loop.warm_up())
        park(rank)
        for number in (signal.SIGTERM, signal.SIGINT):
            rank.process.send_signal(number)
            time.sleep(0.2)
        assert not rank.has_ended
        rank.loop.socket.close()
        assert rank.process.wait(60) == -signal.SIGKILL
    assert not (tmp_path / "after").exists()


def test_a_program_whose_supervisor_is_gone_kills_itself(tmp_path):
    with start(tmp_path, GUARDED.format("train()")) as rank:
        pump_until([rank], lambda _: rank.pid)
        rank.loop.socket.close()
        assert rank.process.wait(60) == -signal.SIGKILL
    assert not (tmp_path / "after").exists()


def test_a_save_under_way_is_finished_and_no_other_begins(tmp_path):
    with start(tmp_path, "train(5); model.save('first', 3); model.save('second')") as rank:
        pump_until([rank], lambda _: (tmp_path / "first").exists())
        park(rank)
        assert (tmp_path / "first").read_text() == "whole"
        assert not rank.has_ended
    assert not (tmp_path / "second").exists()


def test_a_loop_that_saves_at_every_step_still_answers_a_request_to_trace(tmp_path):
    code = "while True: train(1); model.save('weights')"
    with start(tmp_path, code, trace=str(tmp_path)) as rank:
        pump_until([rank], lambda _: rank.pid)
        process = rank.loop.measurement.leader.process
        rank.loop.socket.ask_to_trace(process)
        pump_until([rank], lambda _: process.traced, seconds=20)
    assert "no profiler" in process.traced.error


def test_a_step_that_hangs_may_be_killed_and_its_later_error_reaches_no_handler(tmp_path):
    code = textwrap.dedent("""
        def all_reduce():
            Path("stuck").touch()
            while not Path("peer_is_dead").exists():
                time.sleep(0.05)
            Path("raised").touch()
            raise ConnectionError
        train(5)
    """)
    with start(tmp_path, code + GUARDED.format("model.train_on_batch(batch, all_reduce)")) as rank:
        pump_until([rank], lambda _: (tmp_path / "stuck").exists())
        park(rank)
        (tmp_path / "peer_is_dead").touch()
        pump_until([rank], lambda _: (tmp_path / "raised").exists())
        time.sleep(0.5)
        assert not rank.has_ended
    assert not (tmp_path / "after").exists()


def test_a_loop_in_a_forked_child_is_found(tmp_path):
    code = """
        model.train_on_batch(batch)
        if not os.fork():
            Path("pid").write_text(str(os.getpid()))
            train()
        os.wait()
    """
    with start(tmp_path, code, max_warmup=1) as rank:
        [result] = measure(rank)
        assert rank.pid == int((tmp_path / "pid").read_text())
    assert result.source.line == 7


def test_two_processes_that_each_train_are_refused(tmp_path):
    with start(tmp_path, "os.fork(); train()") as rank, pytest.raises(LaunchError, match="2 proc"):
        measure(rank)


def test_a_program_that_ends_by_itself_is_measured_to_its_last_step(tmp_path):
    with start(tmp_path, "train(120)", seconds=1000) as rank:
        rank.process.wait(120)  # nothing is read meanwhile, and the hook must not wait for that
        result = rank.loop.result()
    assert result.ended_early and result.steps >= 30


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["true"], "No Python of the program loaded"),
        ([PYTHON, "-I", "-c", ""], "No Python of the program loaded"),
        ([PYTHON, "-S", "-c", ""], "No Python of the program loaded"),
        (["env", "PYTHONPATH=", PYTHON, "-c", ""], "resets PYTHONPATH"),
        ([PYTHON, "-c", ""], "did not import TensorFlow"),
        ([PYTHON, "-c", "import keras"], "no loop that expt knows"),
    ],
)
def test_a_program_without_a_known_loop_fails_with_what_to_use_instead(tmp_path, argv, message):
    rank = Rank(argv, tmp_path, variables={"PYTHONPATH": str(PROGRAMS / "stand_in")})
    with rank, pytest.raises(LaunchError, match=message) as raised:
        measure(rank)
    assert "workload.metric and workload.stop_after" in str(raised.value)


def test_an_error_in_the_hook_is_reported_and_does_not_reach_the_program(tmp_path):
    with start(tmp_path, "del keras.Model._flatten_layers; train(3)") as rank:
        assert rank.process.wait(120) == 0
        with pytest.raises(LaunchError, match=r"hook failed .* AttributeError"):
            rank.loop.result()


@pytest.mark.parametrize(
    "line",
    [b'[["Hello",["guess","3"]],["Error",["x"]]]', b'[["Parked",[]]]', b'[["Other",[]]]', b"\xff{"],
)
def test_a_connection_without_the_token_is_dropped_and_changes_nothing(line):
    loop = ScriptLoop(SETTINGS, ".")
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.connect("\0" + json.loads(loop.variables({})["EXPT_HOOK"])["socket"])
        stranger.sendall(line + b"\n")
        with pytest.raises(LaunchError, match="No Python of the program loaded"):
            loop.result()
        assert stranger.recv(1) == b""
    loop.socket.close()


@given(st.integers(1, 10**6), st.integers(1, 50), st.integers(0, 5000))
def test_calls_that_share_a_reading_of_the_counter_keep_its_total(total, calls, usual):
    assert sum(share(total, calls, usual)[1]) == total


def test_a_partial_batch_goes_to_the_last_of_the_calls_that_share_a_reading():
    assert share(96, 3, 0) == (32, [32, 32, 32])
    assert share(72, 3, 32) == (32, [32, 32, 8])
