"""A lock keeps commands apart also on a file system that has no `flock`."""

import concurrent.futures
import errno
import fcntl
import socket
import subprocess
import time

import pytest

from expt.store import journal, locks
from tests.support import PYTHON

HOLDER = """
import errno, fcntl, pathlib, sys
from expt.store import locks
def flock(*_): raise OSError(errno.ENOSYS, "")
fcntl.flock = flock
with locks.held(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK], ids=errno.errorcode.get)
def lock(request, monkeypatch, tmp_path):
    def flock(*_):
        raise OSError(request.param, "no locks")

    monkeypatch.setattr(fcntl, "flock", flock)
    return tmp_path / "lock"


def test_a_second_command_is_refused_until_the_holder_is_killed(lock):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([PYTHON, "-c", HOLDER, lock], **pipes) as holder:
        holder.stdout.readline()
        assert locks.is_held(lock)
        with pytest.raises(BlockingIOError), locks.held(lock, patience=0):
            pass
        holder.kill()
    assert not locks.is_held(lock)
    with locks.held(lock, patience=0):
        assert locks.is_held(lock)
    assert list(lock.parent.iterdir()) == [lock]


def test_of_many_that_ask_at_once_one_holds_it_at_a_time(lock):
    events = []

    def hold(_):
        with locks.held(lock):
            events.append("in")
            time.sleep(0.005)
            events.append("out")

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(hold, range(6)))
    assert events == ["in", "out"] * 6


def test_another_hosts_claim_stands_until_the_file_that_the_refusal_names_is_deleted(lock):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "login-2")
        with locks.held(lock):
            (claim,) = set(lock.parent.iterdir()) - {lock}
    claim.touch()
    with pytest.raises(BlockingIOError) as refusal, locks.held(lock, patience=0):
        pass
    assert f"runs on login-2 any more, delete {claim}." in str(refusal.value)
    reader = journal.Reader(lock)
    journal.append(lock, "a hint waits for no claim")
    assert reader.read() == ["a hint waits for no claim"]
    claim.unlink()
    assert not locks.is_held(lock)
