"""Interrupting the shell line of two ranks, of which the second is slow to save."""

import subprocess

from expt.schedulers.shell import as_script
from tests.support import PYTHON, until

TRAINER = """
import os, pathlib, signal, sys, time
rank = int(os.environ["EXPT_RANK"])
signal.signal(signal.SIGTERM, signal.default_int_handler)
try:
    pathlib.Path(f"started{rank}").touch()
    time.sleep(100)
except KeyboardInterrupt:
    time.sleep(1.5 * rank)
    pathlib.Path(f"saved{rank}").touch()
    sys.exit(3)
"""


def check_interrupted_line(shell, number, *overrides):
    """Only the script's own shell gets the signal, and each rank runs under a wrapper."""
    shell.run("measure.repeats=1", *overrides, "--", "true")
    command = ("sh", "-c", '"$@"; echo ended', "sh", PYTHON, shell.write("train.py", TRAINER))
    line = shell.run("exec", shell.folder().path, "--print", "--", *command).stdout.strip()
    argv = ["sh", shell.write("job.sh", as_script(line))]
    process = subprocess.Popen(argv, cwd=shell.path, env=shell.env, stdin=subprocess.DEVNULL)
    until(lambda: len(list(shell.path.glob("started*"))) == 2)
    process.send_signal(number)
    assert process.wait(60) == 128 + number
    assert sorted(path.name for path in shell.path.glob("saved*")) == ["saved0", "saved1"]
    until(lambda: not shell.processes(), seconds=20)
