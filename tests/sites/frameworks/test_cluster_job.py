"""From the command as typed to the job in its allocation, with PyTorch and Slurm themselves."""

import json
import re
import signal
import subprocess

import pytest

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


def test_the_ranks_that_a_script_spawns_are_each_bound_and_count_as_one_job(shell):
    job = (PYTHON, PROGRAM, "--spawn=2", "--weak", "--steps=5000", "--seconds=0.03")
    trial = shell.trial("workload=script", "script.bind_ranks=true", *BRIEF, "--", *job)
    places = re.search(r"and threads: (\d+) with 1; (\d+) with 1", json.dumps(trial))
    assert places[1] != places[2]
    assert trial["samples_per_step"] == 128 and trial["job"]["seconds"] > 5000 * 0.03


def test_accelerate_says_what_its_config_and_options_come_to(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    settings = "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\nnum_machines: 2\n"
    (file := tmp_path / "config.yaml").write_text(f"{settings}num_processes: 4\nmachine_rank: 0\n")
    monkeypatch.setenv("BASH_FUNC_module%%", "() { eval ${LMOD_CMD:-:}; }")
    launch = (PYTHON, "-m", "accelerate.commands.launch", "--config_file", file)
    config = config_of("--", *launch, "--mixed_precision=fp16", "t.py", "--num_machines=9")
    assert (config.placement.nodes, config.placement.ranks, config.threading.omp) == (2, 2, 1)
    assert config.workload.argv == (PYTHON, "-u", "t.py", "--num_machines=9")
    assert config.env["ACCELERATE_MIXED_PRECISION"] == "fp16"
    assert not any("MODULE" in name for name in config.env)
    assert config_of("--", *launch, "--machine_rank=1", "t.py").workload.argv[:3] == launch[:3]


QUEUEING = """\
import functools, sys, time, jax, jax.numpy as jnp
kind, waits = type(jnp.ones(1)), []
wait, kind.block_until_ready = kind.block_until_ready, lambda x: waits.append(1) or wait(x)
@functools.partial(jax.jit, donate_argnums=0)
def step(w, x):
    return w - 0.01 * jax.grad(lambda w: jnp.mean((x @ w) ** 2))(w)
w, x = jnp.ones((256, 256)), jnp.ones((512, 256))
for _ in range(int(sys.argv[1])):
    w = step(w, x)
    time.sleep(float(sys.argv[2]))
print(len(waits))
"""


def test_a_watched_jax_job_is_never_waited_for(shell):
    job = ("--", PYTHON, shell.write("job.py", QUEUEING))
    shell.run("workload=script", *BRIEF, *job, "100000", "0.03")
    assert shell.run("exec", *job, "50", "0.03").stdout == "0\n"
    assert until(lambda: json.loads(shell.run("status", "--json").stdout)["runs"][0]["steps"]) > 1


SHORT = {
    "torch": """import torch
model = torch.nn.Linear(4, 1)
one, other = (torch.optim.SGD([x], 1e-6) for x in model.parameters())
for _ in range(steps):
    model(torch.ones(8, 4)).sum().backward(), one.step(), other.step()
    time.sleep(pause)""",
    "jax": """import jax, jax.numpy as jnp
@jax.jit
def step(w, x):
    return w - 1e-6 * jax.grad(lambda w: jnp.sum((x @ w) ** 2))(w)
w, x = jnp.ones((4, 4)), jnp.ones((8, 4))
for _ in range(steps):
    w = step(w, x)
    pause and time.sleep(pause)""",
    "keras": """import keras, numpy as np
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse", steps_per_execution=4)
wait = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: time.sleep(pause))
model.fit(np.ones((240, 4)), np.ones(240), 8, steps // 30, 0, [wait])""",
}


def short_job(shell, library, pause, last_line):
    start = f"import os, sys, time\nsteps, pause = int(sys.argv[1]), {pause}"
    job = ("--", PYTHON, shell.write("job.py", f"{start}\n{SHORT[library]}\n{last_line}"))
    shell.run(
        "workload=script", "workload.whole_job=false", *BRIEF, "measure.seconds=1.5", *job, 10**9
    )
    return job


@pytest.mark.parametrize("library", SHORT)
def test_steps_too_short_to_be_timed_are_all_counted(shell, library):
    job = short_job(shell, library, 0.002, "print(os.environ.get('EXPT_COUNTED'))")
    assert shell.run("exec", *job, 300).stdout.strip() in ("SGD", "step", "fit")
    until(lambda: not shell.processes())
    (run,) = json.loads(shell.run("status", "--json").stdout)["runs"]
    assert (run["status"], run["steps"], run["unit"]) == ("ok", 300, "samples/s")
    assert run["throughput"] > 0


def test_steps_too_short_to_be_counted_are_left_alone(shell):
    job = short_job(shell, "jax", 0, "print(type(step).__module__)")
    assert shell.run("exec", *job, 300).stdout.startswith("jax")
    until(lambda: not shell.processes())
    (run,) = json.loads(shell.run("status", "--json").stdout)["runs"]
    assert (run["status"], run["steps"]) == ("ok", 0) and run["peak_memory_mb"] > 0


def test_a_resumed_sweep_of_sizes_gets_its_causes_and_its_script(shell):
    job = ("--", PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=2", PROGRAM)
    process = shell.start("scale", "workload=script", *BRIEF, *job, "--weak", "--late=0.3")
    until(shell.launched)
    process.send_signal(signal.SIGINT)
    shell.wait(process, 130)
    found = shell.json("resume")["scaling"]
    assert found["sizes"][1]["late_rank"] == 1
    assert (shell.folder().path / "job.sbatch").read_text() == found["sbatch"]
