"""Finding what `.ci/install-sites` installed, and running expt with it as a site's user does."""

import contextlib
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import BOTH, PROGRAMS, ROOT, Shell, need

CACHE = Path("/var/cache/expt-sites")


def installed(name):
    need((CACHE / name / ".recipe").exists(), f"{name}, which .ci/install-sites installs")
    return CACHE / name


def from_conda_forge(name):
    if not (CACHE / name / ".recipe").exists() and not shutil.which("micromamba"):
        pytest.skip(f"needs micromamba on the PATH, for .ci/install-sites to install {name}")
    return installed(name)


def oldest_python():
    """Python 3.9, with the oldest version of each framework that the hook supports."""
    return from_conda_forge("oldest") / "bin/python"


def check_output(*argv, **options):
    """A program's output. If it fails, so does the test, with all that the program said."""
    done = subprocess.run([*map(str, argv)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def ordinary_user():
    """The options with which `subprocess` starts a program as someone other than root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextlib.contextmanager
def ordinary_folder():
    """An empty folder of the ordinary user's, who cannot enter pytest's own."""
    with tempfile.TemporaryDirectory(prefix="expt-") as folder:
        if user := ordinary_user():
            os.chown(folder, user["user"], user["group"])
        yield Path(folder)


def install_expt(version, venv):
    """Make an environment on this version of Python, and pip install a copy of the checkout there.

    The dependencies are the cached Python's, so this needs no network.
    """
    python = from_conda_forge(f"python-{version}") / "bin/python"
    check_output(python, "-m", "venv", "--without-pip", "--system-site-packages", venv, umask=0o022)
    source = venv / "source"
    for name in ("expt", "conf"):
        built = shutil.ignore_patterns("__pycache__", "*.so")
        shutil.copytree(ROOT / name, source / name, ignore=built)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    pip = (venv / "bin/python", "-m", "pip", "install", "--no-index", "--no-build-isolation")
    check_output(*pip, "--no-deps", source, cwd=venv, umask=0o022)
    for name in ("quick_expt.py", "mpi_sum.py"):
        (venv / name).write_bytes((PROGRAMS / name).read_bytes())


class VenvShell(Shell):
    """A shell in which another virtual environment is active. `user` is from `ordinary_user`."""

    def __init__(self, path, venv, user=None):
        super().__init__(path)
        self.venv, self.user = venv, user or {}
        self.env["PATH"] = f"{venv}/bin:{os.defpath}"
        if user:
            self.env = {k: v for k, v in self.env.items() if not k.startswith("XDG_")}
            self.env |= {"HOME": str(path), "TMPDIR": str(path)}

    def start(self, *arguments, env=None, whole=False):
        program = ["-m", "expt"] if whole else ["-P", self.venv / "quick_expt.py"]
        return subprocess.Popen(
            ["taskset", "-c", BOTH, self.venv / "bin/python", *program, *map(str, arguments)],
            cwd=self.path,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **self.user,
        )
