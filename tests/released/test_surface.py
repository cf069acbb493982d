"""All that a program could use of the latest release is still there."""

import subprocess
from pathlib import Path

import pytest

from tests.support import BOTH, PYTHON

pytestmark = pytest.mark.sites

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def today(module_shell):
    argv = ["taskset", "-c", BOTH, PYTHON, "-P", HERE / "surface.py"]
    found = subprocess.check_output(argv, cwd=module_shell.path, env=module_shell.env, text=True)
    return set(found.splitlines())


def test_the_releases_verbs_flags_keys_fields_and_mlflow_names_remain(today):
    names = set((HERE / "names.txt").read_text().splitlines())
    assert {"verb resume", "key measure.repeats", "mlflow trial metric throughput"} <= names
    assert sorted(names - today) == []
