import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from expt.driver import executing, programs
from expt.errors import BadInput
from expt.store.folder import SweepStore
from tests.tracking.sweeps import store_made_up


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.sh", "b.sh", "train.py", "one", "two", "image.sif"):
        (tmp_path / name).touch()


def measured(name, command, *overrides, created=0.0):
    """A stored sweep in which each trial is faster than the one before."""
    arguments = ["measure.repeats=2", *overrides, "--", *shlex.split(command)]
    store = store_made_up(Path("outputs"), name, arguments, lambda trial: [1.0 + trial.index] * 2)
    store.set_sweep(replace(store.sweep, created=created))
    return store


def said_by_exec(command, name=None):
    said, argv = [], shlex.split(command)
    store = executing.sweep_for(name, Path("outputs"), argv, said.append)
    executing.RealJob(store, executing.Request(command=argv), said.append)
    return "\n".join(said)


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("python train.py --epochs 2", "/venv/bin/python3.11 -u ./train.py lr=1", True),
        ("python train.py", "python -m train", True),
        ("python train.py small.py", "torchrun --nproc-per-node 2 train.py large.py", True),
        ("python train.py", "apptainer exec image.sif python train.py", True),
        ("./one 32", "srun -c 4 ./one 64", True),
        ("sh a.sh", "./a.sh", True),
        ("sh a.sh", "sh b.sh", False),
        ("sh one", "sh two", False),
        ("sh -c 'echo 1'", "sh -c 'echo 2'", False),
        ("python train.py", "python other/train.py", False),
        ("python -m pkg.train", "python -m pkg.evaluate", False),
        ("env A=1 ./one", "env A=1 ./two", False),
        ("./one train.py", "./two train.py", False),
        ("wrapper a.sh", "wrapper b.sh", False),
        ("python train.py", "python -m torch.distributed.run train.py", True),
        ("python -m cProfile -o out a.py", "python -m cProfile -o out b.py", False),
        ("python -m some.launcher a.py", "python -m some.launcher b.py", False),
        ("python -m some.launcher -m a", "python -m some.launcher -m b", False),
        ("sh launch.sh a.py", "sh launch.sh b.py", False),
        ("make train", "make evaluate", False),
    ],
)
def test_a_program_is_known_whatever_starts_it_and_whatever_its_arguments(first, second, is_same):
    one, other = (programs.identity(shlex.split(command), ".") for command in (first, second))
    assert (one == other) == is_same


def test_exec_takes_the_latest_sweep_of_the_commands_program():
    for created, (name, script) in enumerate([("z", "a.sh"), ("y", "a.sh"), ("x", "b.sh")]):
        measured(name, f"sh {script}", created=created)
    assert said_by_exec("sh a.sh --long").endswith("of sweep y.")
    assert said_by_exec("sh a.sh", name="outputs").endswith("of sweep y.")
    with pytest.raises(BadInput, match=r"No sweep in outputs measured .* `expt exec x -- "):
        said_by_exec("python train.py")
    assert "measured another program: sh b.sh" in said_by_exec("python train.py", name="x")


def test_of_a_sweep_over_programs_exec_takes_the_best_trial_of_the_commands():
    measured("s", "sh ${vars.script} ${vars.n}", "+vars.script=a.sh,b.sh", "+vars.n=1,2")
    assert "Running as vars.script=a.sh vars.n=2," in said_by_exec("sh a.sh")
    assert "Running as vars.script=b.sh vars.n=2," in said_by_exec("sh ${vars.script}")


def test_sweeps_are_in_the_order_of_their_making_whatever_their_names_and_dates():
    for name, created in (("2030-01-01_01-00-00-aaaa", 9.5), ("2030-01-01_09-00-00-bbbb", 9.25)):
        measured(name, "sh a.sh", created=created)
    measured("renamed", "sh a.sh", created=1.0)
    assert [store.sweep.created for store in SweepStore.all_in(Path("outputs"))] == [1, 9.25, 9.5]


def test_exec_says_when_a_faster_trial_was_passed_over_for_a_failure():
    arguments = ["+vars.n=1,10", "measure.repeats=2", "--", "sh", "a.sh", "${vars.n}"]
    store_made_up(Path("outputs"), "s", arguments, lambda trial: [[1, 1], [10, None]][trial.index])
    assert "vars.n=10 was faster, but failed" in said_by_exec("sh a.sh ${vars.n}")
