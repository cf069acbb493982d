from dataclasses import replace
from pathlib import Path

import pytest

from expt.driver import changes
from expt.store import named_files
from tests.support import launch_of
from tests.tracking.sweeps import store_made_up

FILES = {
    "run.sh": 'python "tools/train.py" "$@"',
    "tools/train.py": "import os, data\nfrom net import (\n  a,  # b\n  layers,\n)\nimport big",
    "tools/data.py": "",
    "net/__init__.py": "",
    "net/layers.py": "def make():\n    from .parts.conv import Conv",
    "net/parts/conv.py": "from .. import layers\nimport library",
    "src/library.py": "",
}


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    for name, text in (FILES | dict.fromkeys(["net/b.py", "site-packages/big.py"], "")).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    arguments = ["+env.PYTHONPATH=src", "--", "sh", "run.sh"]
    made = store_made_up(tmp_path / "outputs", "s", arguments, lambda trial: [1.0])
    made.set_sweep(replace(made.sweep, files=named_files.digests([made.sweep.trials[0].config])))
    return made


def test_what_a_command_starts_and_imports_is_watched_and_nothing_else(store):
    assert store.sweep.files.keys() == FILES.keys()
    assert changes.of_files(store) == []
    Path("net/parts/conv.py").write_text("# edited")
    Path("tools/data.py").unlink()
    assert changes.of_files(store) == ["tools/data.py is gone", "net/parts/conv.py has changed"]


def test_so_is_a_module_that_only_a_launch_showed(store):
    imported = named_files.digests_of([str(Path("net/b.py").absolute())])
    store.add_launch(launch_of(0, 1, 1.0, files=imported))
    Path("net/b.py").write_text("# edited")
    assert changes.of_files(store) == ["net/b.py has changed"]
