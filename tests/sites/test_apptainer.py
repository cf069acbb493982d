"""A command inside an Apptainer container, started by an ordinary user."""

import re
import shutil
import subprocess

import pytest

from tests.sites.software import check_output, from_conda_forge, ordinary_user
from tests.support import BRIEF, FIRST, SECOND, until

# A working loop, then a figure that only the container can know.
SCRIPT = """i=0; while [ $i -lt 200000 ]; do i=$((i + 1)); done
read rate < /rate; echo "rate: $rate rank $EXPT_RANK omp $OMP_NUM_THREADS"
"""


@pytest.fixture
def in_container(user_shell):
    """The start of a command line that runs a script in an image made of this machine's `sh`."""
    home, prefix = user_shell.path, from_conda_forge("apptainer")
    if subprocess.run(["unshare", "--user", "true"], **ordinary_user()).returncode:
        pytest.skip("needs a kernel that lets an ordinary user make a user namespace")
    user_shell.env["PATH"] += f":{prefix}/bin"
    user_shell.env["APPTAINER_CONFIGDIR"] = str(home / ".apptainer")
    libraries = re.findall(r"/\S+", check_output("ldd", "/bin/sh"))
    for file in ["/bin/sh", *libraries, libraries[0].replace("libc.so.6", "libdl.so.2")]:
        copy = home / "root" / file.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    (home / "root/rate").write_text("21\n")
    build = (prefix / "bin/apptainer", "build", "image.sif", "root")
    check_output(*build, cwd=home, env=user_shell.env, **ordinary_user())
    # The image is unpacked and not mounted, as /dev/fuse is often for root alone.
    return ("--", "apptainer", "exec", "--unsquash", "--no-home", "image.sif", "/bin/sh", "-c")


def test_ranks_in_a_container_are_bound_observed_and_get_their_variables(user_shell, in_container):
    layout = ("placement=compact", "placement.ranks=2", "threading=omp1")
    metric = (r"workload.metric='rate: (\S+)'", "workload.reduce=sum")
    trial = user_shell.trial(*layout, *metric, *BRIEF, *in_container, SCRIPT)
    (launch,) = trial["launches"]
    assert trial["throughput"] == 42
    assert trial["affinity_verdict"] == "match"
    assert [rank["observed_cpus"] for rank in launch["ranks"]] == [FIRST, SECOND]
    assert "rank 1 omp 1" in user_shell.log(launch, 1)


def test_a_container_that_hangs_is_ended_with_its_launch(user_shell, in_container):
    process = user_shell.start(*BRIEF, *in_container, "echo inside; while :; do :; done")
    logs = "outputs/*/logs/*/rank0.log"
    until(lambda: any("inside" in log.read_text() for log in user_shell.path.glob(logs)))
    process.kill()
    process.communicate()
    until(lambda: not user_shell.processes())


def test_an_ordinary_users_rehearsal_changes_nothing_from_a_container(user_shell, in_container):
    slice_ = (r"workload.metric='rate: (\S+)'", "workload.stop_after=0.3", "measure.repeats=1")
    check_output("sh", "-c", "echo 1 > model", cwd=user_shell.path, **ordinary_user())
    script = "echo 2 > /project/model; read x < /project/model; echo rate: $x; while :; do :; done"

    def trial(*flags, **options):
        bound = (*in_container[:3], f"--bind={user_shell.path}:/project", *flags, *in_container[3:])
        return user_shell.trial(*slice_, *bound, script, **options)

    assert trial()["throughput"] == 2
    (without_the_library,) = trial("--cleanenv", status=1)["launches"]
    assert f"{user_shell.path}/model would be changed" in without_the_library["error"]
    assert (user_shell.path / "model").read_text() == "1\n"
