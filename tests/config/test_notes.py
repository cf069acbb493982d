import pytest

from expt.cli import invocation
from expt.config import unused
from expt.errors import BadInput
from tests.support import config_of, trials_of


@pytest.mark.slow
@pytest.mark.parametrize("text", ["2024_001", "007", "1e3", "1.10", "True"])
def test_a_text_key_keeps_what_was_typed(tmp_path, text):
    keys = f"account: {text}, srun: [{text}]"
    (tmp_path / "launcher").mkdir()
    (tmp_path / "launcher/site.yaml").write_text(f"{{defaults: [slurm], {keys}}}")
    (tmp_path / "mine.yaml").write_text(f"launcher: {{name: slurm, {keys}}}")
    for arguments in (
        ["launcher=slurm", f"launcher.account={text}", f"launcher.srun=[{text}]"],
        [f"study={tmp_path}/mine.yaml"],
        ["--config-dir", tmp_path, "launcher=site"],
    ):
        launcher = config_of(*arguments).launcher
        assert (launcher.account, launcher.srun) == (text, (text,))


def test_a_comma_without_multirun_sweeps_and_says_so():
    typed = ["+env.MALLOC_CONF=a:1,b:2", "threading=omp1,omp2"]
    request = invocation.read(typed).arguments.request()
    assert request.axes["env.MALLOC_CONF"] == ["a:1", "b:2"]
    (note,) = request.notes
    assert "+env.MALLOC_CONF=\"'A,B'\"" in note.text
    assert not invocation.read([*typed, "-m"]).arguments.request().notes


def test_now_and_an_unused_value_get_a_note():
    (trial,) = trials_of("+vars.a={b:1}", "+vars.c=2", "--", "echo", "${vars.a.b}", "${now:%Y}")
    idle, now = trial.notes
    assert idle.text.startswith("vars.c does nothing")
    assert "${launch.id}" in now.text


@pytest.mark.parametrize(
    ("arguments", "idle"),
    [
        ("measure.seconds=1 measure.start=cold -- true", ["measure.seconds", "measure.start"]),
        ("measure.seconds=2 -- true", []),
        ("measure.seconds=1 workload=command,matmul -- true", []),
        ("tune.budget=5 measure.max_repeats=9", ["tune.budget", "measure.max_repeats"]),
        ("measure.max_repeats=9 measure.tolerance=0.1", []),
        ("bandwidth.channels=8 precision.tf32=false", ["bandwidth.channels", "precision.tf32"]),
        ("launcher.mpiexec=mpirun launcher.srun=[-l]", ["launcher.srun", "launcher.mpiexec"]),
    ],
)
def test_a_key_that_does_nothing_gets_a_note(arguments, idle):
    configs = [trial.config for trial in trials_of(*arguments.split())]
    notes = unused.key_notes(configs, searching=False, in_allocation=False)
    assert [note.text.split()[0] for note in notes] == idle


def test_a_latency_limit_needs_a_hundred_timed_steps():
    assert config_of("tune.max_latency_ms=25").measure.min_steps == 100
    assert config_of("tune.max_latency_ms=25", "measure.min_steps=500").measure.min_steps == 500
    with pytest.raises(BadInput, match="cannot be timed"):
        trials_of("tune.max_latency_ms=25", "--", "true")
