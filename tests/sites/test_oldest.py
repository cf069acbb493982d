"""Scripts on Python 3.9 and the oldest version of each framework that the hook supports.

tests/rehearsal/test_events.py runs its many TensorFlow loops there too.
"""

import importlib
import subprocess

import pytest

from tests.rehearsal.driver import Rank, measure
from tests.sites.software import oldest_python
from tests.support import PROGRAMS

BRIEF = ("workload=script", "measure.repeats=1", "measure.seconds=0.5", "workload.max_warmup=1")


@pytest.mark.parametrize(
    ("libraries", "program", "precision", "samples"),
    [
        (["tensorflow", "keras"], ["scripts/tf_dot_keras.py"], "bfloat16", 24),
        (["torch"], ["frameworks/torch_train.py", "--autocast"], "bfloat16", 16),
        (["jax"], ["frameworks/jax_train.py"], "float32", 24),
    ],
    ids=["tensorflow", "torch", "jax"],
)
def test_a_script_on_the_oldest_version_is_counted_and_its_precision_is_read(
    shell, libraries, program, precision, samples
):
    argv = [oldest_python(), PROGRAMS / program[0], *program[1:]]
    report = shell.json(*BRIEF, f"precision={precision}", "--", *argv)
    [trial] = report["trials"]
    [rank] = trial["launches"][0]["ranks"]
    assert (trial["framework"], trial["unit"]) == (libraries[0], "samples/s")
    assert rank["observed"]["compute_dtype"] == precision
    seconds = rank["metrics"]["window_seconds"]
    assert rank["metrics"]["step_throughput"] * seconds / rank["steps"] == pytest.approx(samples)
    assert trial["job"]["seconds"] > 100
    assert (rank["metrics"]["left_out_checkpoint_seconds"] > 0) == ("keras" in libraries)
    for library in libraries:
        instrumentor = importlib.import_module(f"expt.hook._expt_hook.{library}").INSTRUMENTOR
        assert f"{report['environment'][library]}.".startswith(f"{instrumentor.oldest}.")


def test_the_oldest_torch_compiles_the_same_graphs_and_none_of_the_hook(tmp_path):
    argv = [oldest_python(), PROGRAMS / "frameworks/torch_compiled.py"]
    alone = subprocess.check_output([*argv, "0"], cwd=tmp_path, text=True)
    with Rank([*argv, 10**6], tmp_path, seconds=0.2, max_warmup=0.5) as rank:
        [result] = measure(rank)
    assert result.source.kind == "predict"
    assert alone.startswith("GRAPHS") and rank.output.read_text() == alone


def test_the_oldest_torchs_optimizer_is_seen_after_a_model_is_compiled(tmp_path):
    (tmp_path / "train.py").write_text("""\
import torch
model = torch.compile(torch.nn.Linear(4, 1), backend="eager")
optimizer = torch.optim.SGD(model.parameters(), 0.01)
while True:
    model(torch.ones(6, 4)).sum().backward()
    optimizer.step()
""")
    with Rank([oldest_python(), "train.py"], tmp_path, seconds=0.2, max_warmup=0.5) as rank:
        [result] = measure(rank)
    assert (result.source.kind, result.source.name) == ("optimizer", "SGD")
    assert result.throughput * result.seconds / result.steps == pytest.approx(6)
