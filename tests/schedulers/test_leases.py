"""Sweeps that need the same CPU get it in the order in which they asked."""

import os
import signal

import pytest

from expt.schedulers.local import leases


class Sweep:
    """A process that asks for CPUs, and tries for them once each time that it is asked to."""

    def __init__(self, *cpus):
        (asked, self._ask), (self._answers, answer) = os.pipe(), os.pipe()

        def tell(busy):
            os.write(answer, (leases.listed(busy) or "measuring").encode())
            os.read(asked, 1)

        self._pid = os.fork()
        if not self._pid:
            try:
                leases.time.sleep = lambda _: None
                with leases.held([leases.Lease("host", "CPUs", str(n)) for n in cpus], tell):
                    while True:
                        tell([])
            finally:
                os._exit(1)
        os.close(asked)
        os.close(answer)
        os.read(self._answers, 100)

    def state(self):
        """What it waits for, or `measuring`."""
        os.write(self._ask, b".")
        return os.read(self._answers, 100).decode()

    def end(self):
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            os.close(self._ask)
            os.close(self._answers)
        self._pid = None


@pytest.fixture
def start(monkeypatch, tmp_path):
    monkeypatch.setenv(leases.FILE_VARIABLE, str(tmp_path / "leases"))
    started = []
    yield lambda *cpus: started.append(Sweep(*cpus)) or started[-1]
    for sweep in started:
        sweep.end()


def test_a_sweep_that_waits_for_many_cpus_is_not_overtaken_and_holds_up_no_other_cpu(start):
    first, wide, narrow, apart = start(0), start(0, 1), start(1), start(2)
    states = [sweep.state() for sweep in (first, wide, narrow, apart)]
    assert states == ["measuring", "CPUs 0", "CPUs 1", "measuring"]
    first.end()
    late = start(0)
    assert [sweep.state() for sweep in (late, narrow, wide)] == ["CPUs 0", "CPUs 1", "measuring"]
    wide.end()
    assert [late.state(), narrow.state()] == ["measuring"] * 2


def test_a_sweep_that_is_killed_while_it_waits_gives_up_its_place_to_the_next(start):
    first, killed, third = start(0), start(0), start(0)
    killed.end()
    fourth = start(0)
    assert third.state() == "CPUs 0"
    first.end()
    assert [fourth.state(), third.state()] == ["CPUs 0", "measuring"]
