import os
import subprocess
import sys

from expt import collectors
from expt.collectors.base import Collector, Subject
from expt.hardware import proc
from tests.support import FIRST, until

WORKER = "import sys\nheld = b'x' * (64 << 20)\nprint(flush=True)\nwhile True: pass"


def test_any_process_can_be_observed_by_its_id():
    argv = ["taskset", "-c", FIRST, sys.executable, "-c", WORKER]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as worker:
        try:
            worker.stdout.readline()
            observer, start = collectors.Observer(Subject(worker.pid)), ticks(worker.pid)
            until(lambda: ticks(worker.pid) > start + 10)
            observer.stop()
            seen = observer.observation()
        finally:
            worker.kill()
    assert (seen.cpus, {thread.pid for thread in seen.threads}) == (FIRST, {worker.pid})
    assert seen.user_seconds >= 0.1
    assert seen.peak_memory_bytes > 64 << 20


def ticks(pid):
    with open(f"/proc/{pid}/stat") as stat:
        return int(stat.read().split()[13])


def test_what_a_further_collector_measures_is_kept_by_name(monkeypatch):
    class Descriptors(Collector):
        def __init__(self, subject):
            pass

        def facts(self, earlier):
            return {"open_files": 7}

    known = collectors.load()
    monkeypatch.setattr(collectors, "load", lambda: [*known, Descriptors])
    observer = collectors.Observer(Subject(os.getpid()))
    observer.stop()
    assert observer.observation().readings == {"open_files": 7}


def test_a_timed_window_walks_no_page_tables_and_falls_back_on_its_warm_up(monkeypatch):
    walked, walk = [], proc.anonymous_pages
    monkeypatch.setattr(proc, "anonymous_pages", lambda pid: walked.append(pid) or walk(pid))
    with subprocess.Popen([sys.executable, "-c", WORKER], stdout=subprocess.PIPE) as worker:
        try:
            worker.stdout.readline()
            warmup = collectors.Observer(Subject(worker.pid))
            warmup.sample()
            warmup.stop()
            window = collectors.Observer(Subject(worker.pid), warmup)
            window.sample()
            window.stop()
            assert walked == [worker.pid]
        finally:
            worker.kill()
    seen = window.observation()
    assert (seen.allocator, {thread.pid for thread in seen.threads}) == ("system", {worker.pid})


def test_a_fork_that_has_not_become_the_program_lends_it_no_variables():
    program = """
import os, signal, types
from expt.collectors.base import Subject
from expt.collectors.memory import MemoryCollector
if not (child := os.fork()):
    signal.pause()
thread = types.SimpleNamespace(pid=child, cpu_seconds=0)
for is_warm in False, True:
    memory = MemoryCollector(Subject(os.getpid(), includes_pid=False, is_warm_script=is_warm))
    memory.start()
    print("variables" in memory.facts({"threads": [thread]}))
os.kill(child, signal.SIGKILL)
"""
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert said.stdout.split() == ["False", "True"], said.stderr
