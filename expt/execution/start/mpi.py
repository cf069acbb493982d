"""Starting MPI ranks on one machine, and which MPI library they use."""

import os
import shutil
import subprocess
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

from expt.config.schema import Launcher
from expt.errors import LaunchError
from expt.execution.allocation import Starter
from expt.placement.spec import LaunchSpec

_LIBRARY_VARIABLE = "MPI4PY_LIBMPI"
_ROOT_VARIABLES = ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM")


def starter(launcher: Launcher, size: int) -> Starter:
    """Return the mpiexec command that starts `size` ranks and leaves their binding to us."""
    program = find_mpiexec(launcher)
    if program is None:
        raise LaunchError("mpiexec was not found; install mpich or set launcher.mpiexec")
    is_root_allowed = all(os.environ.get(name) == "1" for name in _ROOT_VARIABLES)
    if _is_open_mpi(program) and os.geteuid() == 0 and not is_root_allowed:
        raise LaunchError(
            "Open MPI's mpiexec refuses to run as root. Run expt as another user, "
            f"or export {'=1 and '.join(_ROOT_VARIABLES)}=1"
        )
    # Seeing these, mpiexec would start ranks through srun, outside our own CPUs.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM_", "PMI"))}
    argv = [program, *unbinding_options(program), "-n", str(size)]
    return Starter(argv, ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK"), inherited)


def find_mpiexec(launcher: Launcher) -> str | None:
    """Return the path of the mpiexec that belongs to the library that mpi4py will load.

    Under another library's mpiexec, every rank would silently run as a job of its own.
    """
    search_path = None if launcher.mpiexec else os.pathsep.join(_mpiexec_folders())
    if not (found := shutil.which(launcher.mpiexec or "mpiexec", path=search_path)):
        return None
    # Open MPI takes the folder above as its prefix, and aborts if that is / as for /bin/mpiexec.
    folder, name = os.path.split(found)
    return os.path.join(os.path.realpath(folder), name) if folder == "/bin" else found


def _mpiexec_folders() -> list[str]:
    """Where to look, in order. The wheel puts its mpiexec beside this Python."""
    own = os.path.dirname(sys.executable)
    others = [folder for folder in os.get_exec_path() if folder != own]
    library = Path(os.environ.get(_LIBRARY_VARIABLE, ""))
    if library.is_absolute():
        prefix = library.parent if library.is_dir() else library.parent.parent
        return [str(prefix / "bin"), *others, own]
    return [*others, own] if library.name else [own, *others]


def spans_nodes_on_the_wheel(spec: LaunchSpec) -> bool:
    """Whether a launch's MPI traffic goes between nodes through the library of the mpich wheel."""
    if len(spec.hosts) == 1 or spec.rendezvous != "mpi":
        return False
    program = shutil.which(spec.program.argv[0] if spec.program else sys.executable) or ""
    is_ours = os.path.dirname(program) == os.path.dirname(sys.executable)
    is_replaced = _LIBRARY_VARIABLE in os.environ or _LIBRARY_VARIABLE in spec.variables
    return is_ours and not is_replaced and any(metadata.distributions(name="mpich"))


def unbinding_options(program: str) -> list[str]:
    """The options with which this mpiexec starts any number of ranks here, and binds none."""
    if "HYDRA" in _version_text(program):
        return ["-launcher", "fork", "-hosts", "localhost", "-bind-to", "none"]
    return ["--bind-to", "none", "--oversubscribe"] if _is_open_mpi(program) else []


def _is_open_mpi(program: str) -> bool:
    """Version 4 calls itself OpenRTE, and version 5 Open MPI."""
    return "Open" in _version_text(program)


@cache
def _version_text(program: str) -> str:
    return subprocess.run([program, "--version"], capture_output=True, text=True).stdout
