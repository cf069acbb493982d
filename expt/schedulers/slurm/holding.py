"""The nodes for a real job: those of the allocation that the shell holds, or of a new one."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator

from expt.config.schema import Launcher
from expt.errors import BadInput
from expt.execution.allocation import Allocation
from expt.placement.spec import LaunchSpec
from expt.schedulers.slurm import line
from expt.schedulers.slurm.allocation import SlurmAllocation

# It runs the set-up lines and prints the environment that they leave, then an empty entry. It
# lives until its input closes, so the nodes are given back however expt ends.
_HOLDER = "{{ :\n{setup}\n}} </dev/null >&2\n/usr/bin/env -0; printf '\\0'; read -r _; exit 0"
_SHELLS_OWN = ("PWD", "OLDPWD", "SHLVL", "_")


@contextlib.contextmanager
def hold(spec: LaunchSpec, launcher: Launcher) -> Iterator[Allocation]:
    nodes, is_inside = len(spec.hosts), "SLURM_JOB_ID" in os.environ
    if not shutil.which("srun" if is_inside else "salloc"):
        raise BadInput("This sweep ran on Slurm, which is not installed here. Use a login node.")
    if is_inside and (held := int(os.environ.get("SLURM_JOB_NUM_NODES", nodes))) < nodes:
        raise BadInput(
            f"This trial ran on {nodes} nodes, and this shell's allocation has {held}. "
            "Leave the allocation, or ask for a larger one."
        )
    setup = re.sub(r"\$\{oc\.env:(\w+)\}", r"${\1}", "\n".join(launcher.setup))
    salloc = [] if is_inside else line.salloc(spec, launcher)
    with subprocess.Popen(
        [*salloc, "bash", "-c", _HOLDER.format(setup=setup)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,  # a signal would make salloc cancel the job under its ranks
    ) as holder:
        try:
            variables = _environment_of(holder)
        except KeyboardInterrupt:
            holder.terminate()
            raise
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update({k: v for k, v in variables.items() if k not in _SHELLS_OWN})
        os.environ["SLURM_STDINMODE"] = "0"  # srun's --input: only rank 0 reads
        # A sweep's job is itself run by this interpreter, and so starts it on the nodes.
        sys.executable = launcher.python or sys.executable
        yield SlurmAllocation(launcher, nodes)


def _environment_of(holder: subprocess.Popen[bytes]) -> dict[str, str]:
    """Return the environment that the holder prints, waiting while its job is queued."""
    assert holder.stdout
    printed = b""
    while not printed.endswith(b"\0\0"):
        if not (more := os.read(holder.stdout.fileno(), 1 << 16)):
            raise BadInput("Slurm refused the job, or launcher.setup ended its shell. See above.")
        printed += more
    entries = (os.fsdecode(entry).partition("=") for entry in printed[:-2].split(b"\0"))
    return {name: value for name, _, value in entries}
