import subprocess

from tests.support import PYTHON

SUPERVISOR = """
import os, sys, time
from expt.collectors.base import Subject
from expt.collectors.peak_memory import PeakMemory
peak, (wait, go) = PeakMemory(Subject(os.getpid(), includes_pid=False)), os.pipe()
if not os.fork():
    os.read(wait, 1)
    os.execvp(sys.argv[1], sys.argv[1:])
peak.start()
peak.sample()
os.write(go, b"x")
os.wait()
peak.stop(1.0)
print(peak.facts({})["peak_memory_bytes"])
"""


def peak_of(*command):
    """Of a command that is seen only while it is still a copy of its supervisor."""
    return subprocess.check_output([PYTHON, "-c", SUPERVISOR, *command], text=True).strip()


def test_a_command_too_short_to_be_seen_has_its_true_peak_or_none():
    assert peak_of("true") == "None"
    assert 200 << 20 < int(peak_of(PYTHON, "-c", "b'x' * (200 << 20)")) < 260 << 20
