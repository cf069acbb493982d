import json
import os
import subprocess
from typing import NamedTuple

import pytest

from tests.support import PROGRAMS, PYTHON, need_programs, snapshot

OLD_KERNEL = ("setarch", "--uname-2.6")


class Rehearsed(NamedTuple):
    output: str
    code: int
    refusal: str | None
    discarded: list[str]


class Project:
    """A folder with an earlier run's files, in which commands are rehearsed."""

    def __init__(self, path, prefix):
        self.path, self.prefix = path / "project", prefix
        self.is_old_kernel = prefix == OLD_KERNEL
        for name in ("model", "log", "runs/best", "runs/last"):
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(f"real {name}")

    def rehearse(self, *command, writable=(), prefix=(), env=None):
        """Fails if any file outside `writable` has changed, or shared memory is left."""
        before = snapshot(self.path, leaving_out=writable)
        confined = (PROGRAMS / "sandbox/confined.py", self.path.parent / "scratch")
        done = subprocess.run(
            [*prefix, *self.prefix, PYTHON, *confined, ":".join(writable), *map(str, command)],
            cwd=self.path,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        assert snapshot(self.path, leaving_out=writable) == before
        output, _, last = done.stdout.rstrip("\n").rpartition("\n")
        code, refusal, discarded = json.loads(last).values()
        assert refusal or not code, done.stderr
        shown = [path.removeprefix(f"{self.path}/") for path in discarded]
        return Rehearsed(output, code, refusal, shown)

    def python(self, code, **options):
        return self.rehearse(PYTHON, "-c", code, **options)

    def sh(self, line, **options):
        return self.rehearse("sh", "-ec", line, **options)


@pytest.fixture(params=[(), OLD_KERNEL], ids=["guard", "old kernel"])
def project(request, tmp_path):
    need_programs("setarch")
    return Project(tmp_path, request.param)
