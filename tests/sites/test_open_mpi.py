"""Debian's Open MPI in place of the mpich wheel."""

import inspect
import os
import sys

import pytest

from expt.config.schema import Launcher
from expt.errors import LaunchError
from expt.execution.start import mpi
from tests.schedulers.slurm.conftest import Cluster, daemons  # noqa: F401
from tests.sites.software import VenvShell, check_output
from tests.support import BRIEF, FIRST, PYTHON, SECOND, by_name, need_programs

ON_LOOPBACK = {"OMPI_MCA_oob_tcp_if_include": "lo", "OMPI_MCA_btl_tcp_if_include": "lo"}
SUM = (r"workload.metric='sum: (\S+)'", "workload.rendezvous=mpi", "workload.reduce=rank0", *BRIEF)
MATPOW = ("workload=matpow", "workload.size=32", *BRIEF)
VENDOR = "from mpi4py import MPI; print(MPI.get_vendor()[0])"


@pytest.fixture(autouse=True)
def open_mpi(monkeypatch):
    need_programs("mpiexec.openmpi")
    for name, value in ON_LOOPBACK.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def pmix_cluster(request, tmp_path_factory):
    """The private cluster with a temporary folder for each node, as PMIx needs."""
    folder = tmp_path_factory.mktemp("nodes")
    for node in ("n1", "n2"):
        (folder / node).mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(inspect.getmodule(Cluster).SETTINGS, "TmpFS", f"{folder}/%n")
        return request.getfixturevalue("daemons")


@pytest.fixture
def slurm_shell(site_venv, pmix_cluster, tmp_path):
    with VenvShell(tmp_path, site_venv) as shell:
        # Both nodes are this machine, so their shared-memory files would have the same names.
        shell.env |= pmix_cluster.env | {"OMPI_MCA_btl": "self,tcp"}
        yield shell
        pmix_cluster.drain()


def masks(trial):
    return [(rank["host"], rank["observed_cpus"]) for rank in trial["launches"][0]["ranks"]]


def test_the_wheel_is_still_used_where_it_is_installed():
    assert check_output(PYTHON, "-c", f"import mpi4py; mpi4py.rc.initialize = False; {VENDOR}") == (
        "MPICH\n"
    )
    assert os.path.dirname(mpi.find_mpiexec(Launcher())) == os.path.dirname(sys.executable)


def test_a_library_named_beside_the_wheel_gets_its_own_mpiexec(monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.defpath}")
    monkeypatch.setenv("MPI4PY_LIBMPI", "libmpi.so.40")
    assert "OpenRTE" in check_output(mpi.find_mpiexec(Launcher()), "--version")


def test_root_is_told_why_mpiexec_would_not_start(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.delenv("OMPI_ALLOW_RUN_AS_ROOT", raising=False)
    with pytest.raises(LaunchError, match=r"refuses to run as root\. Run expt as another user"):
        mpi.starter(Launcher(mpiexec="mpiexec.openmpi"), 2)


def test_a_script_is_one_job_under_srun_and_a_crash_keeps_its_signal(slurm_shell, site_venv):
    job = ("launcher=slurm", "launcher.mpi=pmix", "placement.nodes=2", "placement.ranks=2")
    # Both nodes have one host name and one /dev/shm, so their ranks' shared segments would collide.
    job += ("+env.OMPI_MCA_btl='self,tcp'",)
    script = ("+vars.crash=no,2", "--", "python", site_venv / "mpi_sum.py", "${vars.crash}")
    trials = by_name(slurm_shell.json(*job, *SUM, *script, status=1))
    assert (trials["vars.crash=no"]["error"], trials["vars.crash=no"]["throughput"]) == (None, 10)
    assert trials["vars.crash=2"]["error"].startswith("rank 2 was killed by SIGBUS")


def test_a_built_in_workload_spans_two_nodes_under_srun(slurm_shell):
    job = ("launcher=slurm", "launcher.mpi=pmix", "placement.nodes=2", "placement.ranks=1")
    trial = slurm_shell.trial(*job, *MATPOW)
    assert [host for host, _ in masks(trial)] == ["n1", "n2"]
    assert trial["throughput"] > 0


def test_a_script_is_one_job_locally_and_a_crash_keeps_its_signal(user_shell, site_venv):
    program = f"{VENDOR}; exec(open('{site_venv}/mpi_sum.py').read())"
    script = ("+vars.crash=no,1", "--", "python", "-c", program, "${vars.crash}")
    # Three ranks are more than the cores, which Open MPI refuses by default.
    ranks = ("placement=shared", "placement.ranks=3")
    trials = by_name(user_shell.json(*ranks, *SUM, *script, status=1))
    assert (trials["vars.crash=no"]["error"], trials["vars.crash=no"]["throughput"]) == (None, 6)
    assert "Open MPI" in user_shell.log(trials["vars.crash=no"]["launches"][0])
    assert trials["vars.crash=1"]["error"].startswith("rank 1 was killed by SIGBUS")


def test_a_built_in_workload_keeps_its_binding_locally(user_shell):
    trial = user_shell.trial("placement=compact", "placement.ranks=2", *MATPOW)
    assert [cpus for _, cpus in masks(trial)] == [FIRST, SECOND]
    assert trial["throughput"] > 0
