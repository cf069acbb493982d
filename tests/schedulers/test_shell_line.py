import signal
import subprocess

import pytest

from expt.schedulers.shell import as_script
from expt.schedulers.supervising import together
from tests.schedulers.interrupting import check_interrupted_line
from tests.support import need_programs, seen_both_ways, until

# It ignores SIGTERM, and so does its child, which keeps the output open.
STUBBORN = """sh -c 'trap "" TERM; sleep 500 & touch started; wait'"""
FAILING = "sh -c 'until [ -e started ]; do sleep 0.05; done; exit 3'"


@pytest.fixture(params=[("dash",), ("bash",), ("bash", "--norc", "-i")], ids=" ".join)
def paste(request, shell):
    """Gives a line to a shell, and returns what it and a following `echo $?` print."""
    need_programs(request.param[0])

    def run(line):
        return subprocess.run(
            request.param,
            input=f"{line}\necho status $?\n",
            cwd=shell.path,
            env=shell.env | {"HISTFILE": ""},
            capture_output=True,
            text=True,
            timeout=60,
            start_new_session=True,
        ).stdout

    return run


def test_ranks_that_succeed_are_all_waited_for(paste):
    assert paste(together(["echo 1 2", "sh -c 'sleep 0.3; echo 3'"])).endswith("3\nstatus 0\n")


@pytest.mark.parametrize("ranks", [(STUBBORN, FAILING), (FAILING, "true", STUBBORN)])
def test_a_rank_that_fails_stops_the_others_and_gives_its_status(shell, paste, ranks):
    assert paste(together(ranks)) == "status 3\n"
    until(lambda: not shell.processes(), seconds=10)


def test_the_peers_of_a_rank_that_fails_have_time_to_save(shell, paste):
    waiting = 'sh -c "touch started; exec sleep 500"'
    saving = f"""sh -c 'trap "sleep 0.3; touch saved; exit" TERM; {waiting}'"""
    shell.env["EXPT_GRACE_SECONDS"] = "500"
    assert paste(together([saving, FAILING])).endswith("status 3\n")
    assert (shell.path / "saved").exists()
    until(lambda: not shell.processes(), seconds=10)


@pytest.mark.parametrize("rendezvous", ["none", "mpi"])
def test_a_warning_of_preemption_reaches_the_ranks_and_ends_nothing(shell, rendezvous):
    ranks = ("placement=inherit", "placement.ranks=2", f"workload.rendezvous={rendezvous}")
    shell.run("measure.repeats=1", *ranks, "--", "true")
    job = "trap 'kill $!; touch warned$EXPT_RANK; exit 0' USR1; "
    job += "sleep 500 & touch up$EXPT_RANK; wait"
    line = shell.run("exec", shell.folder().path, "--print", "--", "sh", "-c", job).stdout
    argv = ["sh", shell.write("job.sh", as_script(line.strip()))]
    process = subprocess.Popen(argv, cwd=shell.path, env=shell.env, stdin=subprocess.DEVNULL)
    until(lambda: len(list(shell.path.glob("up*"))) == 2)
    process.send_signal(signal.SIGUSR1)
    assert process.wait(60) == 0
    assert len(list(shell.path.glob("warned*"))) == 2


def test_a_rank_that_cannot_start_stops_those_that_start_after_it(paste):
    assert paste(together(["./missing", *["sleep 500"] * 64])) == "status 127\n"


def test_sigquit_kills_ranks_that_ignore_the_other_signals(shell):
    argv = ["timeout", "60", "sh", "-c", together([STUBBORN, "sleep 500"])]
    process = subprocess.Popen(argv, cwd=shell.path, env=shell.env)
    until((shell.path / "started").exists)
    until(lambda: list(shell.processes().values()).count("sleep 500 ") == 2)
    process.send_signal(signal.SIGQUIT)  # timeout passes it to its whole group, as a terminal does
    assert process.wait()
    until(lambda: not shell.processes(), seconds=10)


@pytest.mark.parametrize(
    ("rendezvous", "number"),
    [("none", signal.SIGINT), ("none", signal.SIGTERM), ("mpi", signal.SIGINT)],
)
def test_an_interrupted_line_lets_every_rank_save(shell, rendezvous, number):
    ranks = ("placement=inherit", "placement.ranks=2", f"workload.rendezvous={rendezvous}")
    check_interrupted_line(shell, number, *ranks)


def test_a_tuned_script_of_several_ranks_fails_when_one_does(shell):
    command = ("--", "sh", "-c", 'test ! -e "broken$EXPT_RANK"', "${launch.dir}")
    shell.run("tune", "tune.budget=0.001", "placement=inherit", "placement.ranks=2", *command)
    argv = ["sh", shell.folder().path / "tuned.sh"]
    assert subprocess.run(argv, cwd=shell.path).returncode == 0
    shell.write("broken1", "")
    assert subprocess.run(argv, cwd=shell.path).returncode == 1


@pytest.mark.parametrize("rendezvous", ["none", "mpi"])
def test_a_rank_sees_the_same_in_a_sweep_and_under_its_shell_line(shell, rendezvous):
    shape = ("placement.ranks=2", "launcher.gpus=[4,5]", "placement.gpus_per_rank=1")
    in_sweep, in_line = seen_both_ways(shell, *shape, f"workload.rendezvous={rendezvous}")
    assert in_sweep == in_line
    assert all(text in in_sweep["rank1"] for text in ("interleave", "MINE=a b", "fed"))
