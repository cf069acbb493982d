import json
import shlex
import signal
import subprocess

import pytest

from tests.cli.test_exec import SAVING, await_files, execute, start
from tests.support import GRACE_SECONDS, PYTHON, free_port, until

LIMIT = 'squeue -h -j "$SLURM_JOB_ID" -o %l'
PLAIN, MPI = (("--trial", f"workload.rendezvous={name}") for name in ("tf_config", "mpi"))


@pytest.fixture(scope="module")
def sweep(daemons, module_shell):
    launcher = ("launcher=slurm", "launcher.timeout_min=4", "launcher.mem=1500M")
    setup = "launcher.setup=['echo loading','export LOADED=$SLURM_JOB_ID']"
    shape = ("placement.nodes=2", "placement.gpus_per_rank=1", "placement.cpus_per_rank=1")
    swept = ("workload.rendezvous=tf_config,mpi", "measure.repeats=1")
    module_shell.run(*launcher, setup, *shape, *swept, "--", "true", env=daemons.env)
    return module_shell.folder().path


def test_the_job_runs_on_the_nodes_after_the_set_up_and_without_the_sweeps_limit(
    shell, cluster, sweep
):
    said = f"$SLURMD_NODENAME $((LOADED == SLURM_JOB_ID)) $(nproc) $CUDA_VISIBLE_DEVICES $({LIMIT})"
    script = f'echo "{said} [$(cat)]"; echo "$TF_CONFIG" > "config$EXPT_RANK"'
    done = execute(shell, sweep, *PLAIN, "--", "sh", "-c", script, fed="in")
    assert sorted(done.stdout.splitlines()) == ["n1 1 1 0 UNLIMITED [in]", "n2 1 1 0 UNLIMITED []"]
    assert "launcher.timeout_min=MINUTES" in done.stderr
    assert done.stderr.count("warning") == 1 and "measured another program" in done.stderr
    assert len(set(json.loads((shell.path / "config1").read_text())["cluster"]["worker"])) == 2
    until(lambda: not cluster.ask("squeue", "-h"))


def test_an_srun_command_goes_to_the_nodes_in_a_job_that_lightning_takes_for_one(shell, cluster):
    said = 'echo "$SLURMD_NODENAME $SLURM_PROCID $SLURM_NTASKS $SLURM_JOB_NAME"'
    command = ("--", "srun", "-N2", "-p", "work", "sh", "-c", said)
    shell.run("measure.repeats=1", *command)
    assert sorted(execute(shell, *command).stdout.splitlines()) == ["n1 0 2 expt", "n2 1 2 expt"]
    done = execute(
        shell, shell.folder().path, "--", "srun", "-N2", "-t", "90", "-l", "sh", "-c", LIMIT
    )
    assert done.stdout.split() == ["1:30:00"] * 2 and "no effect: -l." in done.stderr


def test_mpi_ranks_meet_under_the_limit_that_was_asked_for(shell, cluster, sweep):
    program = "from mpi4py import MPI; assert MPI.COMM_WORLD.allreduce(1) == 2"
    command = ("sh", "-c", f'{LIMIT}; exec "$@"', "sh", PYTHON, "-c", program)
    done = execute(shell, sweep, *MPI, "launcher.timeout_min=600", "--", *command)
    assert done.stdout.split() == ["10:00:00"] * 2


def test_ranks_reach_it_on_the_port_that_the_sweep_was_given(shell, cluster):
    port = free_port()
    # The rank's parent is its supervisor, whose environment began with the endpoint.
    show = ("--", "sh", "-c", r"tr '\0' '\n' < /proc/$PPID/environ | grep _ENDPOINT=")
    shape = ("placement.nodes=2", "placement.ranks=1", "measure.repeats=1")
    shell.run("launcher=slurm", f"launcher.ports={port}", *shape, *show)
    assert execute(shell).stdout.count(f'"port":{port},') == 2


def test_a_failing_rank_stops_the_other_and_gives_its_status(shell, cluster, sweep):
    script = "[ $EXPT_RANK = 1 ] && exit 3; sleep 500"
    execute(shell, sweep, *PLAIN, "--", "sh", "-c", script, status=3)
    until(lambda: not shell.processes() and not cluster.ask("squeue", "-h"))


def test_sigterm_leaves_every_rank_its_time_to_save(shell, cluster, sweep):
    process = start(shell, sweep, *PLAIN, "--", *SAVING, GRACE_SECONDS + 1)
    await_files(shell, "ready0", "ready1")
    process.terminate()
    shell.wait(process, 7)
    assert len(list(shell.path.glob("saved*"))) == 2


def test_killing_expt_gives_the_nodes_back(shell, cluster, sweep):
    process = start(shell, sweep, *PLAIN, "--", *SAVING, 0)
    await_files(shell, "ready0", "ready1")
    process.kill()
    process.communicate()
    until(lambda: not shell.processes() and not cluster.ask("squeue", "-h"))


def test_ctrl_c_in_the_queue_withdraws_the_job(shell, cluster, sweep):
    blocker = cluster.ask("sbatch", "--parsable", "-o/dev/null", "--exclusive", "--wrap=sleep 500")
    until(lambda: cluster.ask("squeue", "-ht", "running"))
    process = start(shell, sweep, *PLAIN)
    until(lambda: cluster.ask("squeue", "-ht", "pending"))
    process.send_signal(signal.SIGINT)
    shell.wait(process, 130)
    until(lambda: cluster.ask("squeue", "-ho%i") == blocker)


def test_an_allocation_that_the_shell_holds_is_used(shell, cluster, sweep):
    def inside(nodes):
        salloc = ("salloc", f"-N{nodes}", "--exclusive", "--gres=gpu:1", "--job-name=mine")
        command = ("--", "sh", "-c", "echo $SLURM_JOB_NAME $((LOADED == SLURM_JOB_ID))")
        return shell.start("exec", sweep, *PLAIN, *command, prefix=salloc, whole=True)

    assert shell.wait(inside(2)).stdout == "mine 1\nmine 1\n"
    assert "allocation has 1" in shell.wait(inside(1), 2).stderr


def test_a_refused_job_is_bad_input(shell, cluster, sweep):
    done = execute(shell, sweep, *PLAIN, "launcher.partition=missing", status=2)
    assert "Slurm refused the job" in done.stderr


def test_the_printed_line_submits_the_same_ranks(shell, cluster, sweep):
    done = execute(shell, sweep, *PLAIN, "--print", "--", "printenv", "SLURMD_NODENAME")
    assert "--time" not in done.stdout and "launcher.setup" in done.stderr
    assert not cluster.ask("squeue", "-h")
    argv = ["sh", "-c", done.stdout]
    said = subprocess.check_output(argv, env=shell.env, stdin=subprocess.DEVNULL, text=True)
    assert sorted(said.split()) == ["n1", "n2"]


def test_a_signal_to_a_batch_script_that_became_expt_reaches_the_ranks(shell, cluster, sweep):
    line = shlex.join(map(str, [PYTHON, "-m", "expt", "exec", sweep, *PLAIN, "--", *SAVING, 1]))
    nodes = ("-N2", "--exclusive", "--gres=gpu:1", f"--chdir={shell.path}")
    job = cluster.ask("sbatch", "--parsable", *nodes, f"--wrap=exec {line}")
    await_files(shell, "ready0", "ready1")
    cluster.ask("scancel", "--batch", "--signal=TERM", job)
    until(lambda: cluster.ask("squeue", "-ht", "all", "-j", job, "-o%T") == "FAILED")
    assert len(list(shell.path.glob("saved*"))) == 2
