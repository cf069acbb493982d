"""The supervisor of a rank of `expt exec`, against a server that the test drives."""

import contextlib
import os
import signal
import subprocess

from expt.execution.launch.server import RankServer
from expt.execution.messages import Exited, Failed, RealRankSpec, Signal
from expt.execution.rank import real_job
from expt.placement.plan import RankPlan
from tests.support import PYTHON, until


def report_of(argv, directory, cpus=(), sent=()):
    """What the supervisor says of its rank, when `sent` arrives in one read with the spec."""
    heard = []
    plan = RankPlan(0, 0, 0, cpus, bool(cpus), (), False, (), ())
    server = RankServer(None, (), 1, lambda _, message: heard.append(message))
    variables = os.environ | server.endpoint.as_variable(())
    command = [PYTHON, "-m", real_job.__name__]
    with subprocess.Popen(command, env=variables) as supervisor, contextlib.closing(server):
        until(lambda: server.poll() and heard)
        supervisor.send_signal(signal.SIGSTOP)
        server.start_ranks_if_all_here(lambda _: [RealRankSpec(plan, {}, argv, {}, str(directory))])
        for message in sent:
            server.broadcast(message)
        supervisor.send_signal(signal.SIGCONT)
        until(lambda: server.poll() and heard[1:])
    assert supervisor.returncode == 0
    return heard[1]


def test_a_signal_that_arrives_with_the_spec_reaches_the_rank(tmp_path):
    report = report_of(("sleep", "500"), tmp_path, sent=[Signal(signal.SIGTERM)])
    assert report == Exited(-signal.SIGTERM, interrupted=True)


def test_a_rank_that_cannot_be_bound_is_reported_and_never_runs(tmp_path):
    assert isinstance(report_of(("touch", "ran"), tmp_path, cpus=(100_000,)), Failed)
    assert not list(tmp_path.iterdir())


def test_a_missing_folder_is_named_and_not_blamed_on_the_program(tmp_path, capfd):
    assert report_of(("true",), tmp_path / "gone") == Exited(127)
    assert f"{tmp_path / 'gone'}: No such file" in capfd.readouterr().err
