"""A rehearsal sees its own writes, and changes nothing. Each `rehearse` checks the latter."""

import os
import subprocess
import uuid

import pytest

from tests.support import PROGRAMS, PYTHON, in_shared_memory, need_programs

OPERATIONS = (PYTHON, PROGRAMS / "sandbox/file_operations.py")
CHANGES = "echo new > model; rm runs/last; mv runs old; mkdir runs; cat model old/*; ls runs"
SEEN = "new\nreal runs/best"


@pytest.fixture(scope="module")
def writers(tmp_path_factory):
    need_programs("cc")
    folder = tmp_path_factory.mktemp("writers")
    for name, flags in (("dynamic", ()), ("static", ("-static",))):
        source = PROGRAMS / "sandbox/writer.c"
        subprocess.run(["cc", *flags, source, "-o", folder / name], check=True)
    return folder


def failing(line):
    return f"if ({line}); then exit 1; fi"


def in_namespaces(flags, line):
    """The start of a command that runs in new namespaces, after a shell line there."""
    prefix = ("unshare", flags, "sh", "-ec", f'{line}; exec "$@"', "sh")
    if subprocess.run(["unshare", flags, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces, to set up a machine that lacks something")
    return prefix


def test_random_operations_give_what_they_give_on_real_files(project, tmp_path):
    for folder in (tmp_path / "real", project.path / "trees"):
        subprocess.run([*OPERATIONS, "make", folder, "80"], check=True)
    real = subprocess.check_output([*OPERATIONS, "change", tmp_path / "real", "80"], text=True)
    assert project.rehearse(*OPERATIONS, "change", "trees", 80).output == real
    assert real.count(" None\n") > 500


def test_child_processes_share_the_view_even_with_an_empty_environment(project):
    done = project.sh(f"env -i sh -ec '{CHANGES}'; echo; find . -type f | sort; rm -r old; ls")
    assert done.output == f"{SEEN}\n./log\n./model\n./old/best\nlog\nmodel\nruns\n"
    assert done.discarded == ["model", "runs"]


def test_it_needs_no_user_namespaces(project):
    forbidding = in_namespaces("-Ur", "echo 0 > /proc/sys/user/max_user_namespaces")
    assert project.sh(f"{failing('unshare -U true')}; {CHANGES}", prefix=forbidding).output == SEEN


def test_it_works_on_a_file_system_that_cannot_be_overlaid(project, tmp_path):
    """The kernel stacks two overlays, and refuses a third."""
    for name in "empty", "once", "twice", "upper", "work", "thrice":
        (tmp_path / name).mkdir()
    mount = "mount -t overlay none -o userxattr,lowerdir={} ../{}".format
    stack = (
        mount(".:../empty", "once"),
        mount("../once,upperdir=../upper,workdir=../work", "twice"),
        failing(mount("../twice:../empty", "thrice")),
    )
    done = project.sh(f"cd ../twice; {CHANGES}", prefix=in_namespaces("-Urm", "; ".join(stack)))
    assert done.output == SEEN
    assert not list((tmp_path / "upper").iterdir())


def test_calls_that_go_round_the_c_library_are_redirected(project, writers):
    done = project.sh(f"{writers}/dynamic; cat model log runs/*")
    assert done.output == "by stdioreal log+rawrenamed"
    assert done.discarded == ["log", "model", "runs/best", "runs/last"]


def test_a_static_program_is_redirected_or_on_an_old_kernel_stopped(project, writers):
    done = project.sh(f"{writers}/static; cat model log runs/*")
    if project.is_old_kernel:
        assert f"{writers}/static is linked statically" in done.refusal
        assert "workload.writable" in done.refusal
        assert "static" in project.rehearse(writers / "static").refusal
    else:
        assert (done.output, done.refusal) == ("by stdioreal log+rawrenamed", None)


def test_sqlite_hdf5_and_mapped_files_work_on_copies(project):
    make = """
import sqlite3, h5py, numpy
with sqlite3.connect("runs.db") as base:
    base.execute("pragma journal_mode=wal")
    base.execute("create table if not exists runs (n)")
    base.execute("insert into runs values (1)")
with h5py.File("weights.h5", "a") as file:
    file[str(len(file))] = 1
    sets = len(file)
mapped = numpy.memmap("model")
mapped[0] += 1
mapped.flush()
print(base.execute("select count(*) from runs").fetchone()[0], sets, open("model").read())
"""
    subprocess.run([PYTHON, "-c", make], cwd=project.path, check=True, capture_output=True)
    assert project.python(make).output == "2 2 teal model\n"


def test_a_program_and_a_library_that_were_just_built_can_be_used(project):
    need_programs("cc")
    build = "echo 'int main() { return 7; }' > a.c; cc a.c; cc -shared -fPIC a.c -o a.so"
    use = f"./a.out || echo $?; {PYTHON} -c 'import ctypes; print(ctypes.CDLL(\"./a.so\").main())'"
    assert project.sh(f"{build}; {use}").output == "7\n7\n"


def test_shared_memory_semaphores_and_sockets_work_and_are_not_left_behind(project):
    name = f"expt-test-{uuid.uuid4().hex}"
    done = project.python(f"""
import multiprocessing as mp, os
from multiprocessing import connection, resource_tracker, shared_memory
resource_tracker.register = lambda *_: None
block, lock = shared_memory.SharedMemory("{name}", create=True, size=16), mp.Lock()
listener = connection.Listener("{project.path}/../socket")
def child():
    with lock:
        same = shared_memory.SharedMemory("{name}")
        same.buf[0] = 7
    connection.Client("{project.path}/../socket").send("sent")
(process := mp.Process(target=child)).start()
process.join()
assert process.exitcode == 0
print(listener.accept().recv(), block.buf[0], flush=True)
os._exit(0)
""")
    assert done.output == "sent 7\n"
    assert not in_shared_memory(name)
    assert not (project.path.parent / "socket").is_socket()


@pytest.mark.parametrize(
    "line",
    [
        "ln -s ../model kept/link; echo new > kept/link",
        "ln model kept/link; echo new > kept/link",
        "ln model link; echo new > link",
        "mv model kept/; echo new > kept/model",
        "echo new > kept/draft; mv kept/draft model",
        "exec 3< model; echo new > /proc/self/fd/3; echo new > /dev/fd/3",
        "chmod 700 model runs; touch model runs; truncate -s 1 log",
        "rm -r ../project/runs; ln -s kept runs; echo new > runs/best; test -f kept/best",
    ],
)
def test_no_way_leads_from_a_writable_folder_or_a_descriptor_to_a_real_file(project, line):
    (project.path / "kept").mkdir()
    assert project.sh(line, writable=["kept"]).code == 0


def test_writable_paths_and_caches_are_really_written(project, tmp_path):
    line = "mkdir -p kept/a ~/.cache/hub; echo 1 > kept/a/b; echo 2 > ~/.cache/hub/c; echo 3 > ~/d"
    (home := tmp_path / "home").mkdir()
    done = project.sh(line, writable=["kept"], env={"HOME": str(home)})
    assert (project.path / "kept/a/b").read_text() + (home / ".cache/hub/c").read_text() == "1\n2\n"
    assert done.discarded == [f"{home}/d"]
    assert not (home / "d").exists()


def test_what_the_user_may_not_write_still_fails(project):
    (project.path / "model").chmod(0o444)
    (project.path / "runs").chmod(0o555)
    as_user = ("setpriv", "--bounding-set=-dac_override") if os.geteuid() == 0 else ()
    tries = "; ".join(map(failing, ("echo > model", "touch runs/new", "rm -f runs/best")))
    assert (
        project.sh(f"{tries}; cat model; ls runs", prefix=as_user).output
        == "real modelbest\nlast\n"
    )


@pytest.mark.parametrize("line", ["sbatch job.sh", "docker run image", "ssh node rm model"])
def test_a_program_that_would_hand_work_to_a_daemon_is_stopped(project, line):
    name, *arguments = line.split()
    done = project.rehearse("bash", "-c", f"exec -a {name} echo {' '.join(arguments)}")
    assert done.refusal.startswith(f"{name} would run a program outside the rehearsal")
    assert done.output == ""
