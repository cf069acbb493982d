import pytest

from expt.driver import hydra_scripts
from expt.errors import BadInput
from tests.support import config_of, trials_of

KIND = "kind=${precision.name}"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plain.py").write_text("import sys")
    (tmp_path / "app.py").write_text("import os, hydra")
    (tmp_path / "thin.py").write_text("from app import main")
    (tmp_path / "run.sh").write_text('python app.py "$@"')


@pytest.mark.parametrize("program", ["python app.py", "python -m app", "./thin.py", "sh run.sh"])
def test_a_key_that_could_be_the_scripts_own_is_refused_with_both_spellings(program):
    with pytest.raises(BadInput, match=r"write \\\$\{precision.name\} .* precision=VALUE"):
        trials_of("workload=script", "--", *program.split(), KIND)


def test_a_new_command_for_exec_is_refused_likewise():
    with pytest.raises(BadInput, match="its own key"):
        hydra_scripts.check(["python", "app.py", f"+{KIND}"], trials_of("--", "python", "app.py"))


@pytest.mark.parametrize(
    ("overrides", "script", "typed", "given"),
    [
        ([], "app.py", r"kind=\${precision.name}", KIND),
        (["precision=float32"], "app.py", KIND, "kind=float32"),
        (["+vars.batch=8"], "app.py", "batch=${vars.batch}", "batch=8"),
        ([], "app.py", "out=${launch.dir}", "out=${launch.dir}"),
        ([], "app.py", "--dtype=${precision.name}", "--dtype=float32"),
        ([], "plain.py", KIND, "kind=float32"),
    ],
)
def test_a_reference_that_has_one_meaning_keeps_it(overrides, script, typed, given):
    assert config_of(*overrides, "--", "python", script, typed).workload.argv[-1] == given
