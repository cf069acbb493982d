"""From the command as typed to the job in its allocation, with PyTorch and Slurm themselves."""

import json
import re
import subprocess

from tests.schedulers.slurm.daemons import Cluster, logged_in, running
from tests.support import BRIEF, PROGRAMS, PYTHON, config_of, until

PROGRAM = PROGRAMS / "frameworks/scaling_law.py"


def test_a_torchrun_command_is_scaled_and_its_script_runs_watched_within_its_limits(shell):
    torchrun = (PYTHON, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1")
    keys = ("workload=script", "launcher=slurm", "placement.gpus_per_rank=0", *BRIEF)
    job = (PROGRAM, "--weak", "--steps=60", "--late=0.3")
    with running(Cluster) as cluster, logged_in(cluster, shell):
        found = shell.json("scale", *keys, "--", *torchrun, *job)["scaling"]
        one, two = found["sizes"]
        assert (found["kind"], found["recommended"], two["nodes"]) == ("weak", one, 2)
        assert two["late_rank"] == 1 and two["collective_gb_per_s"] > 0
        script = shell.folder().path / "job.sbatch"
        assert script.read_text() == found["sbatch"]
        subprocess.run(["sbatch", "--wait", script], cwd=shell.path, env=shell.env, check=True)
        (run,) = until(lambda: json.loads(shell.run("status", "--json").stdout)["runs"])
    assert (run["status"], run["steps"], run["trial"]) == ("ok", 60, one["trial"])
    assert run["throughput"] <= 640 and run["seconds"] < run["limit_seconds"]
    assert 0 < run["peak_memory_mb"] < int(re.search(r"--mem=(\d+)M", found["sbatch"])[1])


def test_the_ranks_that_a_script_spawns_count_as_one_job(shell):
    job = (PYTHON, PROGRAM, "--spawn=2", "--weak", "--steps=5000", "--seconds=0.03")
    trial = shell.trial("workload=script", *BRIEF, "--", *job)
    assert trial["samples_per_step"] == 128 and trial["job"]["seconds"] > 5000 * 0.03


def test_accelerate_says_what_its_config_and_options_come_to(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    settings = "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\nnum_machines: 2\n"
    (file := tmp_path / "config.yaml").write_text(f"{settings}num_processes: 4\nmachine_rank: 1\n")
    launch = (PYTHON, "-m", "accelerate.commands.launch", "--config_file", file)
    config = config_of("--", *launch, "--mixed_precision=fp16", "t.py", "--num_machines=9")
    assert (config.placement.nodes, config.placement.ranks, config.threading.omp) == (2, 2, 1)
    assert config.workload.argv == (PYTHON, "-u", "t.py", "--num_machines=9")
    assert config.env["ACCELERATE_MIXED_PRECISION"] == "fp16"
