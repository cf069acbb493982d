import importlib.util
import json
import platform
import subprocess
from pathlib import Path

import pytest

from expt.hardware import allocators
from tests.support import BOTH, BRIEF, FIRST, PROGRAMS, PYTHON, SECOND, codes, need


def target(name):
    return f"{PROGRAMS / 'steps.py'}:{name}"


def seen_by(shell, launch):
    (line,) = (line for line in shell.log(launch).splitlines() if line.startswith("SEEN"))
    return json.loads(line.removeprefix("SEEN"))


@pytest.mark.sites
def test_a_warm_rank_has_its_own_trials_settings_and_nothing_of_the_last(shell):
    cases = [
        {
            "placement.cpus": [SECOND],
            "threading": "omp4",
            "precision": "bfloat16",
            "precision.tf32": False,
        },
        {"placement.cpus": [BOTH]},
        {"placement.cpus": [FIRST]},
        {"placement.cpus": [BOTH], "threading.intra_op": 3, "threading.inter_op": 1},
        {
            "placement.cpus": [FIRST],
            "threading": "omp4",
            "measure.start": "cold",
            "measure.repeats": 1,
        },
    ]
    study = {"workload": "python", "placement": "explicit", "measure.repeats": 2, "cases": cases}
    shell.write("s.yaml", json.dumps(study))
    conflicting = {
        "OMP_NUM_THREADS": "7",
        "TF_NUM_INTRAOP_THREADS": "7",
        "TF_NUM_INTEROP_THREADS": "7",
    }
    job = ("study=s.yaml", f"workload.target={target('introspect')}", "shell={}")
    report = shell.json(*job, *BRIEF[1:], env=conflicting, whole=True)  # scikit-learn has OpenMP
    expected = [
        ("warm", SECOND, 4, 4, "4", 4, "bfloat16", False),
        ("warm", BOTH, 2, 2, None, 2, "float32", True),
        ("warm", FIRST, 1, 1, None, 1, "float32", True),
        ("warm", BOTH, 3, 1, None, 2, "float32", True),
        ("cold", FIRST, 4, 4, "4", 4, "float32", True),
    ]
    for trial, wanted in zip(report["trials"], expected, strict=True):
        for launch in trial["launches"]:
            inside, (rank,) = seen_by(shell, launch), launch["ranks"]
            pools = rank["observed"]["intra_op"], rank["observed"]["inter_op"]
            settings = inside["omp"], inside["blas"], inside["policy"], inside["tf32"]
            assert (launch["start"], rank["observed_cpus"], *pools, *settings) == wanted
            assert (rank["verdict"], inside["leftover"]) == ("match", False)
    assert {"oversubscribed", "no_effect"} <= codes(report["trials"][0])


SAYS_ITS_BACKEND = """
import keras

def build():
    print("BACKEND", keras.backend.backend())
    return lambda: 1
"""


@pytest.mark.sites
def test_a_trial_runs_on_the_keras_backend_that_it_asks_for_or_says_why_not(shell):
    shell.write("own.py", SAYS_ITS_BACKEND)
    own = {"workload": "python", "workload.target": "own.py:build"}
    backends = ("tensorflow", "jax", "nonsense")
    cases = [own | {"env": {"KERAS_BACKEND": backend}} for backend in backends]
    cases.append({"workload": "matmul", "env": {"KERAS_BACKEND": "jax"}})
    shell.write("s.yaml", json.dumps({"placement.ranks": 1, "cases": cases}))
    usual, jax, unknown, built_in = shell.json("study=s.yaml", *BRIEF, status=1)["trials"]
    assert "BACKEND tensorflow" in shell.log(usual["launches"][0])
    if importlib.util.find_spec("jax"):
        assert "BACKEND jax" in shell.log(jax["launches"][0])
    else:
        assert "KERAS_BACKEND=jax: Keras cannot load it (No module named 'jax')" in jax["error"]
    assert "nonsense" in unknown["error"]
    assert "workload=matmul runs only on TensorFlow" in built_in["error"]


FAULTS = {
    "not_finite": "NaN or infinity",
    "wrong": "failed its check",
    "raises": "rank 1: ValueError: no good",
    "crashes": "killed by SIGSEGV",
    "greedy": "ran out of memory",
    "returns_nothing": "must return",
    "hangs": "timed out after 3 s",
    "deaf": "every precision would run the same",
}


@pytest.fixture(scope="module")
def trials(module_shell):
    names = ["logged_sleep", "slowing", *FAULTS]
    own = {"hangs": {"measure.timeout": 3}, "deaf": {"precision": "mixed"}}
    own["slowing"] = {"measure.min_steps": 60}
    cases = [{"workload.target": target(name), **own.get(name, {})} for name in names]
    cases.append({"workload.target": "dense:build", "workload.args": {"batch": 4}})
    module_shell.write("dense.py", (PROGRAMS / "dense.py").read_text())
    module_shell.write("s.yaml", json.dumps({"workload": "python", "cases": cases}))
    window = ("measure.repeats=1", "measure.seconds=0.7", "measure.warmup=0")
    report = module_shell.json("study=s.yaml", "placement.ranks=2", *window, status=1)
    return dict(zip([*names, "module"], report["trials"], strict=True))


@pytest.mark.parametrize("name", FAULTS)
def test_a_trial_that_goes_wrong_is_a_row_with_its_cause(trials, name):
    assert (trials[name]["status"], trials[name]["throughput"]) == ("failed", None)
    assert FAULTS[name] in trials[name]["error"]


def test_a_target_can_be_a_module_with_arguments_and_its_own_unit(trials):
    trial = trials["module"]
    assert (trial["status"], trial["unit"]) == ("ok", "samples/s")
    assert trial["metrics"]["gflops"] == pytest.approx(trial["throughput"] * 2 * 512**2 / 1e9)


def test_ranks_start_together_and_the_early_one_works_on_untimed(trials, module_shell):
    (launch,) = trials["logged_sleep"]["launches"]
    fast, slow = (
        [
            float(line.split()[1])
            for line in module_shell.log(launch, rank).splitlines()
            if "STEP" in line
        ]
        for rank in (0, 1)
    )
    assert fast[1] >= slow[0] + 0.6  # its first timed step waited for the other's warm-up
    assert len(fast) > 1 + launch["ranks"][0]["steps"]
    assert launch["ranks"][0]["throughput"] <= 10 / 0.02
    assert launch["throughput"] == pytest.approx(
        sum(rank["throughput"] for rank in launch["ranks"])
    )


def test_one_launch_has_no_interval_no_verdict_and_no_thin_percentile(trials):
    trial = trials["logged_sleep"]
    assert trial["interval"] is trial["tied_with_best"] is trial["metrics"]["step_ms_p99"] is None


def test_a_slow_rank_and_a_drifting_one_are_found(trials):
    assert "straggler" in codes(trials["logged_sleep"])
    assert "unsteady" in codes(trials["slowing"])


def test_a_function_that_cannot_hear_of_the_precision_is_bad_input(shell):
    shell.write("f.py", "import time\ndef make():\n    return time.time\n")
    arguments = ("workload=python", "workload.target=f.py:make", "precision=mixed")
    assert "context.dtype" in shell.run(*arguments, status=2).stderr
    assert (
        "Did you mean make"
        in shell.run("workload=python", "workload.target=f.py:mkae", status=2).stderr
    )


def test_runtime_settings_are_verified_in_the_running_rank(shell):
    need(allocators.find("tcmalloc") and allocators.find("jemalloc"), "tcmalloc and jemalloc")
    cases = [
        {"runtime.allocator": "tcmalloc", "runtime.onednn": True},
        {"runtime.allocator": "jemalloc", "runtime.onednn": False},
        {"runtime.hugepages": True, "runtime.onednn": False},
    ]
    shell.write("s.yaml", json.dumps({"cases": cases}))
    conflicting = {"TF_ENABLE_ONEDNN_OPTS": "1", "LD_PRELOAD": allocators.find("tcmalloc")}
    trials = shell.json("study=s.yaml", *BRIEF, env=conflicting)["trials"]
    seen = [trial["launches"][0]["ranks"][0]["observed"] for trial in trials]
    assert [(x["allocator"], x["onednn"]) for x in seen] == [
        ("tcmalloc", True),
        ("jemalloc", False),
        ("system", False),
    ]
    assert [x["asks_for_huge_pages"] for x in seen] == [False, False, True]
    assert (seen[2]["huge_page_bytes"] == 0) == ("no_effect" in codes(trials[2]))


ASKS_THE_KERNEL = """
import mmap, re
memory = mmap.mmap(-1, 64 << 20, mmap.MAP_PRIVATE)
memory.madvise(mmap.MADV_HUGEPAGE)
memory.write(b"x" * len(memory))
print(re.search(r"AnonHugePages: +(\\d+)", open("/proc/self/smaps_rollup").read())[1])
"""
HOLDS_MEMORY = "import time\nheld = b'x' * (64 << 20)\ntime.sleep(1.5)"


def test_huge_pages_are_given_to_the_rank_that_asks_for_them_and_to_no_other(shell):
    mode = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    if not mode.exists() or "[madvise]" not in mode.read_text():
        pytest.skip("needs a kernel that gives transparent huge pages on request, and only then")
    library, version = platform.libc_ver()
    if library != "glibc" or tuple(map(int, version.split(".")[:2])) < (2, 35):
        pytest.skip("needs glibc 2.35, whose malloc can ask for huge pages")
    if not int(subprocess.check_output([PYTHON, "-c", ASKS_THE_KERNEL])):
        pytest.skip("needs free huge pages, and a plain program that asked for some got none")

    sweep = ("runtime.hugepages=false,true", "measure.repeats=1")
    without, asking = shell.json(*sweep, "--", PYTHON, "-c", HOLDS_MEMORY)["trials"]

    assert without["launches"][0]["ranks"][0]["observed"]["huge_page_bytes"] == 0
    assert asking["launches"][0]["ranks"][0]["observed"]["huge_page_bytes"] > 0
    assert "no_effect" not in codes(asking)
