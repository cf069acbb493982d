"""The `script.*` keys in real scripts, with the traps that the training check must see."""

import json
import os
import subprocess
from dataclasses import replace

import pytest

from expt.analysis import training
from expt.hook._expt_hook.core import watching
from expt.placement.environment import HOOK_PATH, hook_variables
from expt.rehearsal.settings import JobSettings
from expt.store.records import Sweep
from tests.rehearsal.driver import Rank, measure
from tests.support import PROGRAMS, PYTHON, launch_of, rank_of, trials_of

pytestmark = pytest.mark.xdist_group("training_check")

BRIEF = {"seconds": 0.1, "warmup": 0, "max_warmup": 0.1, "job": JobSettings()}
ALIKE = "same or rounding"  # which of them depends on the processor's kernels
PERSISTENT = "script.workers=2 script.persistent_workers=true"


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """Runs a trial, or gives its earlier launch."""
    done = {}

    def run(keys, words):
        program = "keras_traps.py" if words.startswith("keras") else "torch_traps.py"
        argv = (PYTHON, str(PROGRAMS / "frameworks" / program), *words.split())
        (trial,) = trials_of("workload=script", *keys.split(), "--", *argv)
        if (keys, words) not in done:
            folder, variables = tmp_path_factory.mktemp("trap"), hook_variables(trial.config)
            with Rank(argv, folder, variables=variables, **BRIEF) as rank:
                measure(rank)
                reading = rank.loop.finish()
            assert reading.error is None
            fields = {"training": reading.training, "forecast": reading.forecast}
            done[keys, words] = launch_of(0, 0, 1.0, [rank_of(seen=reading.observed)], **fields)
        return trial, done[keys, words]

    return run


@pytest.mark.parametrize(
    ("keys", "typed", "changed", "verdict"),
    [
        ("script.workers=2", "stream", "stream", "differs"),
        ("script.workers=2", "own_generator", "own_generator", "differs"),
        ("script.workers=1", "worker_seed", "worker_seed", "differs"),
        ("script.workers=1", "counter", "counter", "differs"),
        (PERSISTENT, "augmented 4 2", "augmented 4 2", "other_draws"),
        (PERSISTENT, "global_epoch", "global_epoch", "differs"),
        (PERSISTENT, "set_epoch", "set_epoch", "same"),
        ("script.channels_last=true script.fused_optimizer=true", "set_epoch", "set_epoch", ALIKE),
        (
            "script.workers=2 script.prefetch=2 script.steps_per_execution=4 script.autotune=false",
            "keras",
            "keras",
            ALIKE,
        ),
        ("script.steps_per_execution=4", "keras schedule", "keras schedule", "differs"),
        ("precision=mixed", "set_epoch", "set_epoch", "precision"),
        ("", "set_epoch", "set_epoch 4 2", ALIKE),
        ("", "set_epoch", "set_epoch 8 1 0.012", "differs"),
    ],
)
def test_each_change_gets_its_verdict(launch, keys, typed, changed, verdict):
    (plain, plain_launch), (trial, own) = launch("", typed), launch(keys, changed)
    sweep = Sweep("s", 0, (), ".", (plain, replace(trial, index=1)), stock=0)
    found = training.check(sweep, {0: [plain_launch] * 2, 1: [own]}, 1, 0)
    assert found.verdict in verdict.split(" or "), found
    seen = own.ranks[0].observation
    for knob in trial.config.knobs():
        assert not (
            knob.IS_INSIDE and (knob.read_back(seen, own.ranks[0]) or knob.why_invalid(seen))
        )


def test_a_launch_shows_what_applies_to_the_script_and_where(launch):
    traits = launch("", "set_epoch")[1].ranks[0].observation.traits
    source = (PROGRAMS / "frameworks/torch_traps.py").read_text().splitlines()
    lines = {name: source[int(place.rpartition(":")[2]) - 1] for name, place in traits.items()}
    assert "DataLoader(" in lines["indexed_loader"] and "AdamW(" in lines["unfused"]
    assert "model(x)" in lines["convolutions"] and "gpu" not in traits


def test_a_real_job_trains_the_same_and_shares_its_checkpoints_with_the_plain_script(tmp_path):
    keys = (*PERSISTENT.split(), "script.fused_optimizer=true", "script.channels_last=true")
    (trial,) = trials_of("workload=script", *keys, "--", "true")
    path = f"{HOOK_PATH}:{os.environ['PYTHONPATH']}"
    changed = os.environ | hook_variables(trial.config) | {"PYTHONPATH": path}
    changed[watching.VARIABLE] = json.dumps({"socket": "no watcher", "token": ""})

    def run(variables, *files):
        argv = [PYTHON, PROGRAMS / "frameworks/torch_checkpoint.py", *files]
        ran = subprocess.run(argv, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout) | {"warnings": ran.stderr}

    plain, ours = run(None, "none", "plain.pt"), run(changed, "none", "ours.pt")
    plain_resumed, ours_resumed = run(None, "ours.pt", "a.pt"), run(changed, "plain.pt", "b.pt")
    for theirs, own in ((plain, ours), (plain_resumed, ours_resumed)):
        assert own["losses"] == pytest.approx(theirs["losses"], rel=1e-4)
        assert own["saved"] == theirs["saved"]
        assert (own["in_force"], theirs["in_force"]) == ([2, True, 1], [0, None, 9])
        assert "the job runs without script.channels_last" in own["warnings"]
    assert ours["unseeded"] != ours_resumed["unseeded"]
