import json
import os
import shutil
import signal
import subprocess

import pytest

from expt import cpulist
from expt.search import variants
from expt.store.records import LaunchKey, SearchState
from tests.execution import test_turns
from tests.schedulers.interrupting import check_interrupted_line
from tests.support import (
    BRIEF,
    PROGRAMS,
    PYTHON,
    by_name,
    free_port,
    launch_of,
    need,
    seen_both_ways,
    until,
)

pytestmark = pytest.mark.sites

SLURM = "launcher=slurm"
AWAY = (SLURM, "launcher.wait=false")
SUM = (r"workload.metric='sum: (\S+)'", "placement.nodes=2", *BRIEF)
# Two launches finish, and the third waits for the file `go`.
GATED = (
    "measure.repeats=4",
    "--",
    "sh",
    "-c",
    "echo >> n; [ $(wc -l < n) -le 2 ] || until [ -e go ]; do touch held; sleep 0.1; done",
)


def launches(report):
    return [launch for trial in report["trials"] for launch in trial["launches"]]


def hold_a_job(shell, *arguments):
    process = shell.start(SLURM, *arguments, "--json", *GATED)
    until((shell.path / "held").exists)
    return process, shell.folder().jobs()[-1].id


def test_trials_share_one_exclusive_allocation_and_start_warm(shell, cluster):
    setup = "launcher.setup=['export FROM_SETUP=yes']"
    sweep = ("placement.ranks=1", "placement.cpus_per_rank=1,2", "measure.repeats=2", *BRIEF[1:])
    report = shell.json(SLURM, setup, *sweep, "outputs=mes résultats")
    assert len({(x["job"], x["ranks"][0]["host"], x["start"]) for x in launches(report)}) == 1
    (job, start), ranks = (
        (launches(report)[0][x] for x in ("job", "start")),
        [x["ranks"][0] for x in launches(report)],
    )
    assert (start, ranks[0]["host"]) == ("warm", "n1")
    assert [len(cpulist.parse(rank["observed_cpus"])) for rank in ranks] == [1, 1, 2, 2]
    assert "OverSubscribe=NO" in cluster.ask("scontrol", "show", "job", job)


def test_launches_across_two_nodes_take_turns_through_one_port(shell, cluster):
    sweep = ("placement.nodes=2", "placement.ranks=1", "+vars.i=1,2", "measure.interleave=true")
    sweep += ("placement.gpus_per_rank=0",)
    port = f"launcher.ports={free_port()}"
    report = shell.json(SLURM, *test_turns.LOGGED, *test_turns.SHORT, *sweep, port)
    for launch in test_turns.check_turns(shell, report, 10):
        assert [rank["host"] for rank in launch["ranks"]] == ["n1", "n2"]


def test_inherit_records_what_srun_gave_and_gpus_are_those_granted(shell, cluster):
    sweep = (
        "placement=inherit",
        "placement.nodes=2",
        "placement.ranks=2",
        "placement.cpus_per_rank=1",
    )
    show = ("--", "sh", "-c", "echo $SLURM_STEP_ID $EXPT_HOSTS $CUDA_VISIBLE_DEVICES $FROM_SETUP")
    setup = "launcher.setup=['export FROM_SETUP=yes']"
    trial = shell.trial(
        SLURM,
        setup,
        *sweep,
        "placement.gpus_per_rank=1",
        *BRIEF,
        *show,
        env={"CUDA_VISIBLE_DEVICES": "7"},
    )
    (launch,) = trial["launches"]
    assert [rank["host"] for rank in launch["ranks"]] == ["n1", "n1", "n2", "n2"]
    assert len({rank["observed_cpus"] for rank in launch["ranks"][:2]}) == 2
    assert trial["affinity_verdict"] == "inherited"
    assert [shell.log(launch, n).split()[1:] for n in range(4)] == [
        ["n1,n2", gpu, "yes"] for gpu in "0101"
    ]


def test_built_in_workloads_span_two_nodes(shell, cluster):
    small = (
        "workload.batch=8",
        "workload.max_dim=128",
        "workload.shared_from=64",
        "workload.size=32",
    )
    sweep = ("workload=matmul,mnist,kfac_bcast,matpow", "placement.nodes=2", "placement.ranks=1")
    report = shell.json(SLURM, *sweep, *small, *BRIEF, "measure.timeout=100")
    assert [[rank["host"] for rank in x["ranks"]] for x in launches(report)] == [["n1", "n2"]] * 4


def test_ranks_that_mpi_does_not_join_are_an_error(shell, cluster):
    arguments = ("workload=matpow", "placement.nodes=2", "placement.ranks=1", "launcher.mpi=none")
    assert "MPI sees rank 0 of 1" in shell.trial(SLURM, *arguments, *BRIEF, status=1)["error"]


def test_a_users_mpi_script_is_one_job_and_a_crash_keeps_its_signal(shell, cluster):
    options = (
        "workload.rendezvous=mpi",
        "workload.reduce=rank0",
        "placement.ranks=2",
        "+vars.crash=no,2",
    )
    trials = by_name(
        shell.json(
            SLURM, *SUM, *options, "--", PYTHON, PROGRAMS / "mpi_sum.py", "${vars.crash}", status=1
        )
    )
    assert trials["vars.crash=no"]["throughput"] == 10
    assert trials["vars.crash=2"]["error"].startswith("rank 2 was killed by SIGBUS")


def test_a_users_tf_config_script_is_one_job(shell, cluster):
    options = ("workload.rendezvous=tf_config", "workload.reduce=slowest")
    assert (
        shell.trial(SLURM, *SUM, *options, "--", PYTHON, PROGRAMS / "mirrored_sum.py")["throughput"]
        == 3
    )


def test_arrays_split_at_the_limit_and_the_report_names_the_nodes(shell, cluster):
    report = shell.json(
        SLURM, "launcher.pack=false", "+vars.i=range(5)", *BRIEF, "--", "sleep", "1"
    )
    jobs = [launch["job"].split("_") for launch in launches(report)]
    assert [element for _, element in jobs] == list("01201")
    assert len({array for array, _ in jobs}) == 2
    assert any("different nodes: n1, n2" in note for note in report["notes"])


def test_a_shared_node_is_asked_only_for_what_the_trial_needs(shell, cluster):
    sweep = ("launcher.exclusive=false", "placement.cpus_per_rank=1,2", "+vars.i=1,2")
    report = shell.json(SLURM, *sweep, *BRIEF, "--", "sleep", "1")
    assert len({launch["job"].partition("_")[0] for launch in launches(report)}) == 2
    for launch, cores in zip(launches(report), (1, 1, 2, 2), strict=True):
        assert len(cpulist.parse(launch["ranks"][0]["observed_cpus"])) == cores
    first, second = (launch["ranks"][0] for launch in launches(report)[:2])
    assert (first["host"], first["cpus"]) != (second["host"], second["cpus"])


def test_walking_away_status_cancel_and_resume(shell, cluster):
    blocker = cluster.ask(
        "sbatch", "--parsable", "-N2", "--exclusive", "-o/dev/null", "--wrap=sleep 300"
    )
    assert "expt status" in shell.run(*AWAY, *GATED).stderr
    until(lambda: "queued: Resources" in shell.run("status").stdout)
    cluster.ask("scancel", blocker)
    until((shell.path / "held").exists)
    trial = shell.trial("report")
    assert (trial["status"], len(trial["launches"])) == ("running", 2)
    shell.run("resume")
    assert len(shell.folder().jobs()) == 1
    shell.run("cancel")
    assert (shell.trial("status")["status"], shell.launched()) == ("cancelled", 2)
    shell.write("go", "")
    shell.run("resume")
    until(lambda: shell.trial("status")["status"] == "ok")
    jobs = [launch["job"] for launch in shell.trial("report")["launches"]]
    assert jobs == [job.id for job in shell.folder().jobs() for _ in range(2)]
    assert not (shell.path / "outputs/mlflow.db").exists()
    shell.run("sync", whole=True)
    assert (shell.path / "outputs/mlflow.db").exists()


def test_a_copy_leaves_the_originals_job_alone_and_a_moved_folder_cancels_it(shell, cluster):
    shell.run(*AWAY, *GATED)
    until((shell.path / "held").exists)
    original, job = shell.folder().path, shell.folder().jobs()[0].id
    shutil.copytree(original, shell.path / "copy")
    assert f"copy of {original}" in shell.run("cancel", "copy").stderr
    assert "this is a copy" in shell.trial("status", "copy")["cause"]
    assert "Slurm job" in shell.run("resume", "copy").stderr
    assert "Cancelled 1 job" in shell.run("cancel", "copy").stdout
    assert cluster.ask("squeue", "-h", "-j", job, "-o%T") == "RUNNING"
    original.rename(shell.path / "moved")
    assert "Cancelled 1 job" in shell.run("cancel", "moved").stdout
    until(lambda: not cluster.ask("squeue", "-h"))


def test_ctrl_c_leaves_the_job_running_and_a_requeued_job_goes_on(shell, cluster):
    process, job = hold_a_job(shell)
    process.send_signal(signal.SIGINT)
    assert "expt cancel" in shell.wait(process, status=130).stderr
    cluster.ask("scontrol", "requeue", job)
    until(lambda: "requeued" in (shell.trial("status")["cause"] or ""))
    shell.write("go", "")
    cluster.ask("scontrol", "update", f"job={job}", "starttime=now")
    until(lambda: shell.trial("status")["status"] == "ok", seconds=200)
    assert [launch["status"] for launch in shell.trial("report")["launches"]] == ["ok"] * 4


@pytest.mark.parametrize(
    ("fault", "status", "said"),
    [
        ("scancel {job}", "cancelled", "was cancelled"),
        ("scontrol update job={job} timelimit=0:01", "failed", "time limit"),
        ("scontrol update node=n1 state=down reason=test", "failed", "lost a node"),
    ],
)
def test_a_job_that_slurm_ends_keeps_its_launches_and_gives_the_cause(
    shell, cluster, fault, status, said
):
    process, job = hold_a_job(shell, "+launcher.sbatch.no-requeue=true")
    cluster.ask(*fault.format(job=job).split())
    shell.wait(process, status=1)
    cluster.ask("scontrol", "update", "node=n1", "state=resume")
    trial = shell.trial("report")
    assert (trial["status"], [x["status"] for x in trial["launches"]]) == (status, ["ok", "ok"])
    assert said in trial["error"]


def test_a_job_that_runs_short_of_time_hands_on_to_the_next(shell, cluster):
    """The first launch takes so much of the minute that a second would not fit."""
    command = ("--", "sh", "-c", "if mkdir first; then sleep 26; fi")
    trial = shell.trial(SLURM, "launcher.timeout_min=1", "measure.repeats=2", *command)
    assert len({launch["job"] for launch in trial["launches"]}) == 2


def test_a_launch_that_overruns_its_job_is_left_to_the_next(shell, cluster):
    command = ("--", "sh", "-c", "if ! mkdir first && mkdir second; then sleep 500; fi")
    trial = shell.trial(SLURM, "launcher.timeout_min=1", "measure.repeats=2", *command)
    assert [(x["status"], x["seconds"] < 40) for x in trial["launches"]] == [("ok", True)] * 2
    assert len({launch["job"] for launch in trial["launches"]}) == 2


def test_the_rest_of_a_chain_is_cancelled_once_the_work_is_done(shell, cluster):
    """The plan allows for 30 launches, and the tolerance is met after a few."""
    sweep = ("launcher.timeout_min=1", "measure.tolerance=1", "measure.repeats=3")
    work = ("workload=kfac_gemm", "workload.batch=1", "+launcher.sbatch.hold=true")
    shell.run(*AWAY, *sweep, *work)
    store = shell.folder()
    for repeat in range(3):
        store.add_launch(launch_of(0, repeat, 100.0 + repeat))
    first, *rest = (job.id for job in store.jobs())
    assert rest
    cluster.ask("scontrol", "release", first)
    until(lambda: not cluster.ask("squeue", "-h"))
    assert {store.end_of(job.id).status for job in store.jobs()} == {"ok"}
    assert shell.trial("status")["status"] == "ok"


def test_a_searchs_job_has_the_trials_that_were_added_since_it_was_submitted(shell, cluster):
    shell.run("tune", *AWAY, "tune.budget=0.001", "+launcher.sbatch.hold=true", "--", "true")
    store = shell.folder()
    other = variants.changed(store.sweep, store.sweep.trials[0], {"threading.inter_op": 7})
    sweep, added = variants.added(store.sweep, other)
    store.set_sweep(sweep)
    store.add_launch(launch_of(0, 0, 100.0, phase="search"))
    store.set_search_state(SearchState(tuple(LaunchKey(n, 0, "search") for n in (0, added))))
    shell.run("resume")
    (job,) = store.jobs()
    cluster.ask("scontrol", "release", job.id)
    until(lambda: not cluster.ask("squeue", "-h"))
    assert store.end_of(job.id).status == "ok"
    assert added not in job.trials and added in {x.key.trial for x in store.launches()}


def test_nothing_relies_on_what_srun_prints(shell, cluster):
    shape = ("placement.nodes=2", "placement.ranks=1", "launcher.srun=['--output=none']")
    assert shell.trial(SLURM, *shape, *BRIEF, "--", "true")["status"] == "ok"


@pytest.mark.parametrize(("asked", "nodes"), [("-n2 --gpus-per-task=1", 1), ("-N2 --gpus=4", 2)])
def test_inside_salloc_all_gpus_are_seen_however_they_were_asked_for(shell, cluster, asked, nodes):
    shape = (f"placement.nodes={nodes}", "placement.ranks=1", "placement.gpus_per_rank=2")
    salloc = ("salloc", "--quiet", f"--nodes={nodes}", *asked.split())
    show = ("--", "sh", "-c", "echo $SLURM_GPUS_ON_NODE $CUDA_VISIBLE_DEVICES")
    (launch,) = shell.trial(*shape, *BRIEF, *show, prefix=salloc)["launches"]
    assert [shell.log(launch, rank) for rank in range(nodes)] == ["2 0,1\n"] * nodes


def test_a_step_that_slurm_refuses_for_the_trials_own_sake_is_its_failure(shell, cluster):
    mpi = ("workload.rendezvous=mpi", "placement.ranks=2", "launcher.mpi=nosuch")
    (launch,) = shell.trial(SLURM, *mpi, *BRIEF, "--", "true", status=1)["launches"]
    assert "nosuch" in launch["error"]


def test_a_refusal_shows_slurms_message_and_leaves_nothing(shell, cluster):
    assert "Invalid feature" in shell.run(SLURM, "launcher.constraint=nosuch", status=2).stderr
    assert "Did you mean work" in shell.run(SLURM, "launcher.partition=wrok", status=2).stderr
    assert not list(shell.path.glob("outputs/*"))


def test_an_outputs_folder_that_the_nodes_cannot_see_is_named(shell, cluster):
    need(subprocess.run(["unshare", "--mount", "true"]).returncode == 0, "the right to mount")
    (shell.path / "outputs").mkdir()
    prefix = ("unshare", "--mount", "sh", "-c", 'mount -t tmpfs none outputs; exec "$@"', "sh")
    assert (
        "shared file system"
        in shell.trial(SLURM, *BRIEF, "--", "true", prefix=prefix, status=1)["error"]
    )


def test_inside_an_allocation_local_stays_within_it_and_slurm_still_submits(shell, cluster):
    salloc = ("salloc", "--quiet", "--nodelist=n1", "--ntasks=1", "--cpus-per-task=1")
    (inside,) = shell.trial(*BRIEF, "--", "true", prefix=salloc)["launches"][0]["ranks"]
    assert (inside["host"], len(cpulist.parse(inside["observed_cpus"]))) == ("n1", 1)
    (outside,) = shell.trial(SLURM, *BRIEF, "--", "true", prefix=(*salloc, "srun"))["launches"][0][
        "ranks"
    ]
    assert (outside["host"], outside["verdict"]) == ("n2", "inherited")
    assert len(cpulist.parse(outside["observed_cpus"])) >= 2


def test_sizes_and_limits_come_from_sinfo_and_not_from_the_login_node(shell, cluster):
    narrow = ("taskset", "-c", str(min(os.sched_getaffinity(0))))
    sweep = ("plan", SLURM, "launcher.partition=short", "threading=omp1", "measure.seconds=60")
    plan = shell.json(*sweep, prefix=narrow)
    assert len(plan["trials"][0]["ranks"]) >= 2
    assert [job["minutes"] for job in plan["jobs"]] == [2] * 4
    assert "--dependency=singleton" in plan["jobs"][0]["script"]


def test_tuning_runs_on_slurm_and_ends_in_an_srun_line(shell, cluster):
    metric = r"workload.metric='rate: (\S+)'"
    fixed = ("threading=default", "runtime.allocator=system", "runtime.hugepages=false")
    done = shell.run(
        "tune",
        SLURM,
        metric,
        *fixed,
        "runtime.onednn=false,true",  # asked for, as sh loads no TensorFlow
        "measure.repeats=2",
        "--",
        "sh",
        "-c",
        "echo rate: 1$TF_ENABLE_ONEDNN_OPTS",
    )
    line = done.stdout.partition("Without expt: ")[2].splitlines()[0]
    assert line.strip("( )") in (shell.folder().path / "tuned.sh").read_text()
    assert cluster.ask("sh", "-c", line) == "rate: 11"


def test_the_srun_line_fails_as_soon_as_one_rank_does(shell, cluster):
    broken = shell.path / "broken"
    script = f'[ ! -e {broken} ] || {{ [ "$EXPT_RANK" = 0 ] && sleep 500; }}'
    shell.run("tune", SLURM, "placement.ranks=2", "tune.budget=0.001", "--", "sh", "-c", script)
    broken.touch()
    argv = ["sh", shell.folder().path / "tuned.sh"]
    assert subprocess.run(argv, env=shell.env, timeout=100).returncode


def test_an_interrupted_srun_line_lets_every_rank_save(shell, cluster):
    check_interrupted_line(shell, signal.SIGINT, SLURM, "placement.nodes=2")


def test_the_srun_line_makes_one_job_of_the_ranks_as_the_sweep_did(shell, cluster):
    show = 'echo "$EXPT_RANK $EXPT_WORLD_SIZE $EXPT_HOSTS $CUDA_VISIBLE_DEVICES- $TF_CONFIG"'
    shape = ("placement.nodes=2", "placement.ranks=2", "workload.rendezvous=tf_config")
    shell.run("tune", SLURM, *shape, "tune.budget=0.001", "--", "sh", "-uc", show)
    said = sorted(cluster.ask("sh", str(shell.folder().path / "tuned.sh")).splitlines())
    workers = [f"127.0.0.1:{23456 + rank}" for rank in range(4)]
    assert [(*row.split()[:4], json.loads(row.split()[4])) for row in said] == [
        (
            *(str(rank), "4", "n1,n2", f"{rank % 2}-"),
            {"cluster": {"worker": workers}, "task": {"type": "worker", "index": rank}},
        )
        for rank in range(4)
    ]


def test_a_rank_sees_the_same_in_a_job_and_under_its_srun_line(shell, cluster):
    shape = ("placement.nodes=2", "placement.ranks=2", "placement.gpus_per_rank=1")
    in_job, in_line = seen_both_ways(
        shell, SLURM, *shape, "launcher.mem=1500M", "launcher.timeout_min=7"
    )
    unlimited = {rank: x.replace("limit 7:00", "limit UNLIMITED") for rank, x in in_job.items()}
    assert in_line == unlimited
    assert all(text in in_job["rank3"] for text in ("interleave", "=1500", "limit 7:00", "fed"))
