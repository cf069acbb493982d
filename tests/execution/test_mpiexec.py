import sys

import pytest

from expt.config.schema import Launcher
from expt.execution.start.mpi import find_mpiexec


@pytest.mark.parametrize(
    ("library", "owner"),
    [
        ("", "venv"),
        ("libmpi.so.40", "module"),
        ("{root}/other/lib/libmpi.so", "other"),
        ("{root}/other/lib", "other"),
        ("{root}/venv/lib/libmpi.so.12", "venv"),
        ("{root}/usr/lib/x86_64-linux-gnu/libmpi.so.40", "module"),
    ],
)
def test_mpiexec_belongs_to_the_library_that_mpi4py_loads(tmp_path, monkeypatch, library, owner):
    for prefix in ("venv", "module", "other"):
        (tmp_path / prefix / "lib").mkdir(parents=True)
        (tmp_path / prefix / "bin").mkdir()
        (tmp_path / prefix / "bin/mpiexec").touch(0o755)
    monkeypatch.setattr(sys, "executable", f"{tmp_path}/venv/bin/python")
    monkeypatch.setenv("PATH", f"{tmp_path}/venv/bin:{tmp_path}/module/bin")
    monkeypatch.setenv("MPI4PY_LIBMPI", library.format(root=tmp_path))
    assert find_mpiexec(Launcher()) == f"{tmp_path}/{owner}/bin/mpiexec"
