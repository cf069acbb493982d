import itertools
import json
import re
import subprocess

import pytest

from expt.hardware import allocators
from tests.support import (
    BOTH,
    BRIEF,
    FIRST,
    PROGRAMS,
    PYTHON,
    SECOND,
    by_name,
    codes,
    need,
    need_numactl,
)

RATE = r"workload.metric='rate: (\S+)'"
SUM = (r"workload.metric='sum: (\S+)'", "placement.ranks=2", *BRIEF)


def test_arguments_reach_the_command_whole_and_no_shell_reads_them(shell):
    nasty = 'a b; touch hacked $(touch hacked) `x` "é" *'
    code = "import json, os, sys; print(json.dumps([os.getcwd(), *sys.argv[1:]]))"
    references = ("${vars.v}", "", "${launch.id}", "${launch.dir}", r"\${vars.v}")
    trial = shell.trial(
        f"+vars.v='{nasty}'", "measure.repeats=2", "--", PYTHON, "-c", code, *references
    )
    first, second = (json.loads(shell.log(launch)) for launch in trial["launches"])
    assert (first[:3], first[5]) == ([str(shell.path), nasty, ""], "${vars.v}")
    assert first[3] != second[3]
    assert first[4] != second[4]
    assert not (shell.path / "hacked").exists()


def test_each_rank_is_bound_and_knows_its_place(shell):
    show = "echo $EXPT_RANK $EXPT_LOCAL_RANK $EXPT_WORLD_SIZE; "
    show += "grep Cpus_allowed_list /proc/self/status"
    trial = shell.trial("placement.ranks=2", *BRIEF, "--", "sh", "-c", f"{show}; sleep 1")
    (launch,) = trial["launches"]
    for number, (rank, cpu) in enumerate(zip(launch["ranks"], (FIRST, SECOND), strict=True)):
        assert shell.log(launch, number).split() == [str(number)] * 2 + [
            "2",
            "Cpus_allowed_list:",
            cpu,
        ]
        assert (rank["cpus"], rank["observed_cpus"], rank["verdict"]) == (cpu, cpu, "match")
    assert trial["unit"] == "runs/s"
    assert trial["throughput"] == pytest.approx(2 / trial["metrics"]["wall_seconds"])
    assert trial["metrics"]["wall_seconds"] >= 1
    need_numactl()
    for rank in launch["ranks"]:
        assert rank["observed"]["memory_policy"].startswith("prefer")


def test_the_numactl_line_of_the_plan_does_what_expt_does(shell):
    need_numactl()
    rank = shell.json("plan", "placement.ranks=2")["trials"][0]["ranks"][1]
    shown = subprocess.run(
        f"{rank['numactl']} cat /proc/self/status", shell=True, capture_output=True, text=True
    )
    assert f"Cpus_allowed_list:\t{SECOND}\n" in shown.stdout


def test_a_child_that_escapes_its_binding_is_seen(shell):
    escape = ("sh", "-c", f"taskset -c {BOTH} sleep 1.5; true")
    trial = shell.trial("placement.cpus_per_rank=1", *BRIEF, "--", *escape)
    (rank,) = trial["launches"][0]["ranks"]
    assert (rank["cpus"], rank["observed_cpus"], trial["affinity_verdict"]) == (
        FIRST,
        BOTH,
        "escaped",
    )
    assert "binding_lost" in codes(trial)


def test_ranks_numbers_combine_only_as_the_user_says(shell):
    command = (
        "--",
        "sh",
        "-c",
        "echo rate: $((20 - 10 * EXPT_RANK)) >&2; echo loss 0.$((1 + 2 * EXPT_RANK))",
    )
    assert "workload.reduce" in shell.run(RATE, "placement.ranks=2", *command, status=2).stderr
    extra = r"+workload.extra_metrics.loss='loss (\S+)'"
    report = shell.json(
        RATE, extra, "placement.ranks=2", "workload.reduce=sum,rank0,slowest", *BRIEF, *command
    )
    assert [trial["throughput"] for trial in report["trials"]] == [30, 20, 10]
    assert [trial["metrics"]["loss"] for trial in report["trials"]] == pytest.approx(
        [0.2, 0.1, 0.2]
    )


def test_the_two_streams_never_cut_into_each_others_lines(shell):
    script = "printf 'rate: 12'; sleep 0.1; echo 999 warnings >&2; sleep 0.1; echo 3.5"
    assert shell.trial(RATE, *BRIEF, "--", "sh", "-c", script)["throughput"] == 123.5


def test_no_match_a_bad_status_and_a_hang_fail_and_the_rest_still_run(shell):
    scripts = "'echo all done','echo rate: 5; exit 3','echo stuck; sleep 99','echo rate: 5'"
    report = shell.json(
        RATE, f"+vars.s={scripts}", "measure.timeout=2", "--", "sh", "-c", "${vars.s}", status=1
    )
    silent, failing, hanging, good = report["trials"]
    assert re.search("matched nothing.*all done", silent["error"], re.DOTALL)
    assert "status 3" in failing["error"]
    assert re.search("timed out.*stuck", hanging["error"], re.DOTALL)
    assert [trial["throughput"] for trial in report["trials"]] == [None, None, None, 5]
    assert (len(hanging["launches"]), len(good["launches"])) == (2, 5)


def test_launches_run_one_at_a_time_in_shuffled_rounds(shell):
    report = shell.json("+vars.i=range(6)", "measure.repeats=3", "--", "true")
    launches = sorted(
        (x["started"], x["repeat"], t["name"], x["seconds"])
        for t in report["trials"]
        for x in t["launches"]
    )
    assert [repeat for _, repeat, *_ in launches] == [0] * 6 + [1] * 6 + [2] * 6
    assert len({tuple(x[2] for x in launches[n : n + 6]) for n in (0, 6, 12)}) == 3
    assert all(a[0] + a[3] <= b[0] + 1e-3 for a, b in itertools.pairwise(launches))


def test_tolerance_repeats_only_the_noisy_trial(shell):
    script = "echo x >> n${vars.noise}; "
    script += "echo rate: $((1000 + ${vars.noise} * ($(wc -l < n${vars.noise}) % 2)))"
    limits = ("measure.tolerance=0.03", "measure.repeats=3", "measure.max_repeats=25")
    report = shell.json(RATE, "+vars.noise=1,60,900", *limits, "--", "sh", "-c", script)
    quiet, noisy, wild = (len(trial["launches"]) for trial in report["trials"])
    assert quiet == 3 < noisy < wild == 25
    assert report["trials"][1]["interval"][1] <= 1.03 * report["trials"][1]["throughput"]
    assert "max_repeats" in report["notes"][0]


def test_mpi_makes_the_ranks_one_job_and_one_crash_ends_it(shell):
    options = ("workload.rendezvous=mpi", "workload.reduce=rank0", "+vars.crash=none,1")
    report = shell.json(
        *SUM, *options, "--", PYTHON, PROGRAMS / "mpi_sum.py", "${vars.crash}", status=1
    )
    trials = by_name(report)
    assert trials["vars.crash=none"]["throughput"] == 3
    assert trials["vars.crash=1"]["error"].startswith("rank 1 was killed by SIGBUS")
    assert not shell.processes()


@pytest.mark.sites
def test_tf_config_makes_the_ranks_one_job(shell):
    options = ("workload.rendezvous=tf_config", "workload.reduce=slowest")
    assert (
        shell.trial(*SUM, *options, "--", PYTHON, PROGRAMS / "mirrored_sum.py")["throughput"] == 3
    )


@pytest.mark.parametrize(
    ("setting", "variable", "field", "kept", "lost"),
    [
        ("runtime.allocator=tcmalloc", "LD_PRELOAD", "allocator", "tcmalloc", "system"),
        ("runtime.hugepages=true", "GLIBC_TUNABLES", "asks_for_huge_pages", True, False),
    ],
)
def test_a_setting_that_only_a_wrapper_has_is_not_taken_as_in_force(
    shell, setting, variable, field, kept, lost
):
    need(allocators.find("tcmalloc"), "tcmalloc")
    work = (PYTHON, "-c", "import time\nwhile time.process_time() < 1: pass")
    wrapper = ("sh", "-c", 'env -u ${vars.drop} "$@"; true', "sh")
    report = shell.json(setting, f"+vars.drop=NOTHING,{variable}", *BRIEF, "--", *wrapper, *work)
    seen = [trial["launches"][0]["ranks"][0]["observed"][field] for trial in report["trials"]]
    assert seen == [kept, lost]
    assert any(variable in finding["message"] for finding in report["trials"][1]["findings"])


def test_a_keras_script_is_read_and_its_pools_are_seen_from_outside(shell):
    settings = ("threading.intra_op=3", "threading.inter_op=4", "runtime.onednn=true")
    metric = ("workload.metric=keras", "workload.skip=1", "workload.items_per_step=32")
    trial = shell.trial(*settings, *metric, *BRIEF, "--", PYTHON, PROGRAMS / "keras_fit.py")
    (launch,) = trial["launches"]
    epochs = shell.log(launch).split("Epoch ")[2:]
    times = [re.findall(r"(\d+)(m|u)s/step", epoch.split("\n")[1])[-1] for epoch in epochs]
    seconds = sum(int(n) * {"m": 1e-3, "u": 1e-6}[unit] for n, unit in times) / 2
    assert trial["throughput"] == pytest.approx(32 / seconds)
    seen = launch["ranks"][0]["observed"]
    assert (seen["intra_op"], seen["inter_op"], seen["onednn"]) == (3, 4, True)


@pytest.mark.sites
def test_the_example_script_of_the_precision_study_trains_under_xla(shell):
    trial = shell.trial(
        "study=precision_matrix",
        "launcher.gpus=[]",
        "precision=mixed",
        "precision.xla=true",
        *BRIEF,
    )
    assert (trial["unit"], trial["launches"][0]["ranks"][0]["observed"]["xla"]) == (
        "images/s",
        True,
    )


@pytest.mark.sites
def test_keras_gives_its_training_speed_and_loader_threads_are_not_its_pool(shell):
    metric = ("workload.metric=keras", "workload.skip=1", "workload.items_per_step=32")
    clock = r"+workload.extra_metrics.clock='clock: (\S+)'"
    script = (PYTHON, PROGRAMS / "validated_fit.py", "${launch.dir}")
    trial = shell.trial("threading.intra_op=2", *metric, clock, *BRIEF, "--", *script)
    assert trial["throughput"] == pytest.approx(trial["metrics"]["clock_last"], rel=0.05)
    assert trial["launches"][0]["ranks"][0]["observed"]["intra_op"] == 2


def test_a_thread_count_that_was_only_asked_for_is_not_reported(shell):
    trial = shell.trial("threading=omp16", *BRIEF, "--", "true")
    assert "intra_op" not in trial["resolved"]
    assert "oversubscribed" not in codes(trial)


def test_one_rank_may_print_the_jobs_figure_whichever_it_is(shell):
    script = "[ $EXPT_RANK -ge ${vars.from} ] && echo rate: 7; true"
    options = (RATE, "placement.ranks=2", *BRIEF, "workload.reduce=one,sum", "+vars.from=0,1,2")
    report = shell.json(*options, "--", "sh", "-c", script, status=1)
    both, last, none, _, last_summed, _ = report["trials"]
    assert last["throughput"] == 7
    assert "ranks 0-1 printed" in both["error"]
    assert "matched nothing" in none["error"]
    assert "workload.reduce=one" in last_summed["error"]


@pytest.mark.parametrize(
    ("metric", "script"),
    [
        ((), "sleep 30 &"),
        ((), "while :; do :; done &"),
        ((RATE,), "(echo rate: 100; touch on; sleep 30) & until [ -e on ]; do sleep 0.01; done"),
    ],
)
def test_a_run_that_was_cut_short_gives_no_figure(shell, metric, script):
    trial = shell.trial(*metric, *BRIEF, "--", "sh", "-c", script, status=1)
    assert (trial["throughput"], codes(trial)) == (None, {"left_running"})
    assert "cut short" in trial["error"]
    assert not shell.processes()


def test_an_idle_helper_that_is_left_running_costs_no_figure(shell):
    trial = shell.trial(RATE, *BRIEF, "--", "sh", "-c", "sleep 30 & echo rate: 5")
    assert (trial["throughput"], "left_running" in codes(trial)) == (5, True)


def test_each_launch_reads_its_standard_input_from_the_start(shell):
    shell.write("input.txt", "rate: 5\n")
    trial = shell.trial(RATE, "workload.stdin=input.txt", "measure.repeats=2", "--", "cat")
    assert [launch["throughput"] for launch in trial["launches"]] == [5, 5]
    assert "workload.stdin" in shell.run("workload.stdin=no.txt", "--", "cat", status=2).stderr


def test_a_redirected_input_gets_a_note_that_it_is_not_passed_on(shell):
    shell.write("input.txt", "rate: 5\n")
    redirected = {"prefix": ("sh", "-c", '"$@" < input.txt', "sh")}

    def is_noted(*overrides, **options):
        notes = shell.json(*BRIEF, *overrides, "--", "cat", **options)["notes"]
        return "standard input is redirected" in " ".join(notes)

    assert is_noted(**redirected)
    assert not is_noted("workload.stdin=input.txt", **redirected)
    assert not is_noted()


def test_numbers_are_read_before_secrets_are_masked(shell):
    metric, secrets = r"workload.metric='training rate (\S+)'", {"DB_PASSWORD": "training"}
    trial = shell.trial(metric, *BRIEF, "--", "sh", "-c", "echo $DB_PASSWORD rate 5", env=secrets)
    assert trial["throughput"] == 5
