"""An observation covers a launch's own turns, and not the waits between them."""

import contextlib
import os
import subprocess
import sys
import time

import pytest

from expt import collectors
from expt.collectors.base import Subject
from expt.collectors.machine import MachineCollector
from expt.hardware import counters, load, proc, syscalls

WORKS_ON_REQUEST = """
import sys, time
print(flush=True)
for line in sys.stdin:
    end = time.process_time() + float(line)
    while time.process_time() < end: pass
    print(flush=True)
"""


def work(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass


@contextlib.contextmanager
def child():
    """A function that makes a child process use so many CPU seconds."""
    argv = [sys.executable, "-S", "-c", WORKS_ON_REQUEST]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:

        def ask(seconds):
            print(seconds, file=worker.stdin, flush=True)
            worker.stdout.readline()

        worker.stdout.readline()
        yield ask


def test_cpu_time_of_a_process_and_a_new_child_during_pauses_is_kept_apart():
    began, observer = time.monotonic(), collectors.Observer(Subject(os.getpid()))
    with child() as ask:
        for _ in range(2):
            work(0.05)
            observer.pause()
            observer.pause()
            work(0.1)
            ask(0.15)
            observer.resume()
        observer.stop()
    whole, seen = time.monotonic() - began, observer.observation()
    assert seen.readings["cpu_seconds_while_paused"] == pytest.approx(0.5, abs=0.05)
    assert 0.08 <= seen.user_seconds + seen.system_seconds < 0.3
    assert seen.readings["paused_seconds"] > 0.2
    assert 0 < seen.seconds <= whole - seen.readings["paused_seconds"]


def test_a_supervisors_own_time_is_not_its_programs_and_stopping_ends_a_pause():
    with child() as ask:
        observer = collectors.Observer(Subject(os.getpid(), includes_pid=False))
        observer.pause()
        work(0.1)
        ask(0.05)
        observer.stop()
    readings = observer.observation().readings
    assert readings["cpu_seconds_while_paused"] == pytest.approx(0.05, abs=0.02)


def test_a_pause_reads_no_threads(monkeypatch):
    observer = collectors.Observer(Subject(os.getpid()))
    monkeypatch.setattr(proc, "thread_ids", lambda pid: pytest.fail("walked the threads"))
    observer.pause()
    observer.resume()


def test_other_launches_turns_do_not_make_the_machine_busy_or_throttled(monkeypatch):
    times = iter([(0, 0, 0), (0.25, 0.25, 0), (5.25, 0.25, 1), (5.5, 0.4, 1.1)])
    throttled = iter([3, 3.5, 9, 9.25])
    monkeypatch.setattr(load, "cpu_times", lambda: {4: load.CpuTimes(*next(times))})
    monkeypatch.setattr(load, "quota", lambda: load.Quota(2, folder=None))
    monkeypatch.setattr(load, "throttled_seconds", lambda folder: next(throttled))
    collector = MachineCollector(Subject(os.getpid()))
    collector.start()
    collector.pause()
    collector.resume()
    collector.stop(1.0)
    facts = collector.facts({"cpus": "4"})
    found = facts["busy_cores"], facts["stolen_cores"], facts["throttled_seconds"]
    assert found == pytest.approx((0.5, 0.1, 0.75))


def test_a_stopped_perf_counter_counts_nothing(monkeypatch):
    call = syscalls.call

    def for_this_thread(name, request, pid, cpu, *rest):
        without_kernel = request[:40] + (0b1100000).to_bytes(8, sys.byteorder) + request[48:]
        return call(name, without_kernel, 0, -1, *rest)

    monkeypatch.setattr(syscalls, "call", for_this_thread)
    task_clock = counters.Event(kind=1, configs=(1, 0, 0), cpus=(0,), bytes_each=1e-9)
    opened = time.monotonic()
    try:
        counter = counters.Counter([task_clock], None, 1)
    except counters.Unavailable as reason:
        pytest.skip(str(reason))
    counter.set_counting(False)
    stopped = time.monotonic()
    work(0.2)
    pause = time.monotonic() - stopped
    counter.set_counting(True)
    work(0.02)
    assert 0.015 < counter.finish() < 1.001 * (time.monotonic() - opened - pause)
