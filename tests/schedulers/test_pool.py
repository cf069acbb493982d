import itertools

from tests.support import BRIEF, FIRST, PROGRAMS, SECOND, codes, until


def overlap(report):
    """The most launches that ran at once."""
    spans = [
        (x["started"], x["started"] + x["seconds"]) for t in report["trials"] for x in t["launches"]
    ]
    return max(sum(start <= moment < end - 0.01 for start, end in spans) for moment, _ in spans)


def test_the_precision_matrix_runs_over_four_gpus_and_survives_a_segfault(shell):
    conflicting = {
        "TF_XLA_FLAGS": "--shell",
        "NVIDIA_TF32_OVERRIDE": "1",
        "CUDA_VISIBLE_DEVICES": "9",
    }
    command = ("--", "sh", PROGRAMS / "pool_job.sh", "${vars.batch}", "${precision.name}")
    study = ("study=precision_matrix", "launcher.gpus=[0,1,2,3]", "measure.repeats=1")
    report = shell.json(*study, "shell={}", *command, env=conflicting, status=1)
    combinations, used = set(), set()
    for trial in report["trials"]:
        (launch,), config = trial["launches"], trial["config"]
        batch, name, gpu, xla, tf32 = (
            shell.log(launch).splitlines()[0].removeprefix("SEEN ").split("|")
        )
        assert (int(batch), name) == (config["vars"]["batch"], config["precision"]["name"])
        assert xla == ("--tf_xla_auto_jit=2" if config["precision"]["xla"] else "")
        assert tf32 == ("" if config["precision"]["tf32"] else "0")
        assert launch["ranks"][0]["gpus"] == [gpu]
        assert trial["throughput"] == int(batch) + 0.5 or "SIGSEGV" in trial["error"]
        combinations.add((batch, name, xla, tf32))
        used.add(gpu)
    assert (len(combinations), used) == (36, set("0123"))
    assert [trial["status"] for trial in report["trials"]].count("ok") == 35
    assert overlap(report) == 4
    assert "shared_cores" in codes(report["trials"][0])


def test_the_next_launch_starts_when_one_ends_and_not_when_all_have(shell):
    """Whichever launch is first holds its GPU until the others have all run."""
    script = "if mkdir first; then until [ $(ls | grep -c ran) = 3 ]; do sleep 0.05; done; "
    script += "else touch ran${vars.i}; fi"
    sweep = ("launcher=gpu_pool", "+vars.i=range(4)", "measure.timeout=30", *BRIEF)
    report = shell.json(
        *sweep, "--", "sh", "-c", script, env={"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b"}
    )
    gpus = sorted(trial["launches"][0]["ranks"][0]["gpus"][0] for trial in report["trials"])
    assert sorted(len(list(same)) for _, same in itertools.groupby(gpus)) == [1, 3]


def test_parallel_cpu_trials_get_disjoint_cores(shell):
    report = shell.json("launcher.parallel=2", "+vars.i=1,2", *BRIEF, "--", "sleep", "1")
    assert {t["launches"][0]["ranks"][0]["observed_cpus"] for t in report["trials"]} == {
        FIRST,
        SECOND,
    }
    assert overlap(report) == 2


def test_a_second_sweep_waits_for_the_same_cores_but_not_for_others(shell):
    def on(cpu, script):
        return ("placement=explicit", f"placement.cpus=[{cpu}]", *BRIEF, "--", "sh", "-c", script)

    first = shell.start(
        *on(FIRST, "touch started; until [ -e go ]; do sleep 0.05; done; touch ended")
    )
    until((shell.path / "started").exists)
    assert "waiting" not in shell.run(*on(SECOND, "true")).stderr
    second = shell.start(*on(FIRST, "test -e ended"))
    until(lambda: f"measuring on CPUs {FIRST}" in second.stderr.readline())
    shell.write("go", "")
    shell.wait(first)
    shell.wait(second)
