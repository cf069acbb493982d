"""A command that is refused leaves no folder behind, and removes none that was there."""

import errno
import os

import pytest

from expt.cli.main import BAD_INPUT, main
from expt.schedulers.local import leases
from expt.store import folder
from tests.support import snapshot

COMMAND = ["outputs=mine/new/sweeps", "workload.metric='rate: (.+)'", "--", "true"]


@pytest.fixture
def is_as_before(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    before = snapshot(tmp_path)
    return lambda: snapshot(tmp_path) == before


@pytest.mark.parametrize("verb", [[], ["tune"]])
def test_a_sweep_that_its_scheduler_refuses(is_as_before, monkeypatch, capsys, verb):
    monkeypatch.setenv(leases.FILE_VARIABLE, "missing/leases")
    assert main([*verb, *COMMAND]) == BAD_INPUT
    assert "missing/leases" in capsys.readouterr().err and is_as_before()


def test_a_sweep_whose_first_file_does_not_fit(is_as_before, monkeypatch, capsys):
    def write(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(folder.SweepStore, "_write", write)
    assert main(COMMAND) == BAD_INPUT
    assert "No space left" in capsys.readouterr().err and is_as_before()
