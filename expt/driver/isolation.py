"""Running a sweep in a child process, for callers whose own process must be left alone.

Running one takes over a process's signals, children, affinity and working directory, which a
notebook or a program with other threads cannot give up.
"""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from expt import signals
from expt.driver import running
from expt.driver.publishing import Output
from expt.errors import BadInput, StoppedEarly
from expt.hardware import syscalls
from expt.store.folder import SweepStore

_BAD_INPUT = 2


def run(store: SweepStore, secrets: Mapping[str, str], *, progress: bool) -> None:
    """Run what the sweep lacks. An interrupt stops its launches, and is raised again."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(store.path)],
        env={**os.environ, **secrets},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        start_new_session=True,
    ) as child:
        assert child.stdout and child.stderr
        last_line = ""
        try:
            for last_line in child.stderr:
                if progress:
                    print(last_line, end="", file=sys.stderr)
        except BaseException:
            child.terminate()
            child.communicate()
            raise
        message = child.stdout.read()
    if child.returncode == _BAD_INPUT:
        raise BadInput(message)
    if child.returncode:
        cause = message or last_line.strip() or f"status {child.returncode}"
        raise StoppedEarly(f"The sweep in {store.path} stopped early: {cause}")


if __name__ == "__main__":
    syscalls.die_with_parent()
    try:
        with signals.interrupting():
            running.resume(SweepStore(Path(sys.argv[1])), Output.NONE)
    except (BadInput, StoppedEarly) as error:
        print(error, end="")
        sys.exit(_BAD_INPUT if isinstance(error, BadInput) else 1)
