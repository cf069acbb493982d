"""Planted laws of scaling are recovered from their records, with their causes."""

import csv
import io
import json
import shlex
from dataclasses import replace

import pytest
from pytest import approx

from expt.analysis import scaling, scaling_causes
from expt.analysis.summary import results
from expt.cli import invocation
from expt.driver import composing
from expt.driver.sizes import SizedArguments
from expt.errors import BadInput
from expt.rehearsal.forecast import Forecast
from expt.report import markdown
from expt.report import scaling as wording
from expt.report.pictures import speedup
from expt.schedulers import find
from expt.schedulers.base import Needs
from expt.store import collectives
from expt.store.profiles import PARTS, RankProfile
from expt.store.records import Sweep
from tests.support import config_of, launch_of, machine_of, rank_of, trials_of, write_sysfs

JOB = ("workload=script", "workload.rendezvous=torch", "launcher=slurm")
STEPS, START_UP = 1000, 5.0


def scaled(parts, key="placement.nodes", weak=False, start_up=START_UP):
    """`parts(n, rank)` gives the seconds of a rank's step on n ranks, by part."""
    trials = trials_of(*JOB, f"{key}=1,2,4,8", "--", "true")
    records, steps = [], {}
    for trial, n in zip(trials, (1, 2, 4, 8), strict=True):
        profiles = [RankProfile(dict.fromkeys(PARTS, 0.0) | parts(n, rank)) for rank in range(n)]
        steps[trial.index] = scaling_causes.steps_of(profiles)
        step, batch = profiles[0].step_ms, 64 * (n if weak else 1)
        seconds = start_up + STEPS * step
        job = Forecast(
            seconds, (seconds, seconds), None, {"start-up": start_up, "steps": STEPS * step}
        )
        fields = {"forecast": job, "samples_per_step": batch, "unit": "samples/s"}
        ranks = [rank_of(rank) for rank in range(n)]
        for repeat, noise in enumerate((0.99, 1.0, 1.01)):
            pace = batch / step * noise ** (n % 3)
            records.append(launch_of(trial.index, repeat, pace, ranks, **fields))
    sweep = Sweep("s", 0.0, ("scale",), ".", trials)
    return scaling.summarize(results.summarize(sweep, records, {}, {}).trials, steps, cores=8)


def serial_tenth(n, _):
    return {"compute": 0.9 / n, "python": 0.1}


def test_perfect_scaling_loses_nothing_and_the_largest_measured_size_is_recommended():
    found = scaled(lambda n, _: {"compute": 1 / n})
    assert [size.nodes for size in found.sizes] == [1, 2, 4, 8, 16, 32]
    assert [size.measured for size in found.sizes] == [True] * 4 + [False] * 2
    assert [size.efficiency for size in found.sizes] == approx([1] * 6, rel=0.01)
    assert (found.kind, found.recommended.nodes, found.recommended.causes) == ("strong", 8, {})
    assert found.recommended.node_hours == approx(8 * (START_UP + STEPS / 8) / 3600)
    for name, (low, high) in found.recommended.intervals.items():
        assert low <= getattr(found.recommended, name) <= high


def test_a_serial_tenth_is_recovered_and_foretells_larger_sizes():
    found = scaled(serial_tenth)
    laws = [1 / (0.1 + 0.9 / size.nodes) for size in found.sizes]
    assert [size.speedup for size in found.sizes] == approx(laws, rel=0.01)
    assert found.sizes[-1].job_seconds == approx(START_UP + STEPS / laws[-1], rel=0.01)
    assert (found.model.serial, found.model.error) == approx((0.1, 0), abs=0.005)
    assert found.sizes[3].causes == {"serial part": approx(1 - laws[3] / 8, rel=0.01)}
    assert found.recommended.nodes == 4


@pytest.mark.parametrize(
    ("cause", "key", "parts"),
    [
        ("communication", "placement.nodes", lambda n, _: {"communication": 0.05 * (n - 1)}),
        ("input", "placement.nodes", lambda n, _: {"input": 0.05 * n}),
        ("growing work", "placement.nodes", lambda n, _: {"python": 0.05 * (n - 1)}),
        ("memory bandwidth", "placement.ranks", lambda n, _: {"compute": 1 + 0.05 * (n - 1)}),
        (
            "late rank",
            "placement.nodes",
            lambda n, r: {"communication" if r != 5 else "python": 0.4 * (n > 4)},
        ),
    ],
)
def test_a_loss_in_weak_scaling_is_put_down_to_its_cause(cause, key, parts):
    found = scaled(lambda n, rank: {"compute": 1.0} | parts(n, rank), key, weak=True)
    largest = found.sizes[3]
    assert found.kind == "weak" and sum(largest.causes.values()) == approx(1 - largest.efficiency)
    assert largest.causes[cause] > 0.8 * (1 - largest.efficiency) > 0.15
    assert largest.late_rank == (5 if cause == "late rank" else None)
    assert "from 64 to 512 samples" in markdown.render(wording.blocks(found, ()))


def test_a_model_that_misses_the_size_it_was_not_shown_reaches_no_further():
    found = scaled(lambda n, _: {"compute": 1 / n, "communication": 0.5 * (n == 8)})
    assert found.model.error > 1 and all(size.measured for size in found.sizes)


def test_the_table_exports_and_marks_what_was_not_measured():
    found = scaled(serial_tenth)
    rows = list(csv.DictReader(io.StringIO(wording.csv(found))))
    assert [row["nodes"] for row in rows if row["recommended"] == "True"] == ["4"]
    assert float(rows[1]["speedup_low"]) < 1 / 0.55 < float(rows[1]["speedup_high"])
    assert (rows[-1]["measured"], rows[3]["main_cause"]) == ("False", "serial part")
    text = markdown.render(wording.blocks(found, ["a doubt"]))
    assert "| 16 ranks on 16 nodes (model) |" in text and "a doubt" in text


@pytest.mark.slow
def test_the_speed_up_is_drawn():
    assert speedup.draw(scaled(serial_tenth)).png.startswith(b"\x89PNG")


def test_the_collectives_speed_is_their_bytes_over_their_time(tmp_path):
    gloo = {"Input Dims": [[500, 2]], "Input type": ["c10::BFloat16"]}
    events = [
        {"name": "gloo:all_reduce", "dur": 1.0, "args": gloo},
        {"name": "ncclDevKernel", "cat": "kernel", "dur": 3.0, "args": {"In msg nelems": 2500}},
        {"name": "gloo:barrier", "dur": 99.0, "args": {}},
        {"name": "aten::mm", "dur": 99.0, "args": gloo},
    ]
    assert collectives.gb_per_s(tmp_path) is None
    (tmp_path / "torch.trace.json").write_text(json.dumps({"traceEvents": events}))
    assert collectives.gb_per_s(tmp_path) == approx((2000 + 10_000) / 4 / 1e3)


def test_the_script_asks_for_what_was_measured_and_keeps_the_sites_settings():
    site = ("launcher.account='a b'", "launcher.timeout_min=5", "+launcher.sbatch.mem-per-cpu=1G")
    launcher = config_of(*JOB, *site, "--", "true").launcher
    needs = Needs(2, 4, 8, 4, 9000, 135, "/my $files")
    script = find(launcher).batch_script(launcher, needs, ["expt", "exec", "a;b"])
    *head, start = script.splitlines()
    asked = (
        "--nodes=2 --ntasks-per-node=4 --cpus-per-task=8 --time=2:15:00 --mem=9000M --gres=gpu:4"
    )
    assert {shlex.split(line)[1] for line in head[1:]} == {*asked.split(), "--account=a b"}
    assert start == "cd '/my $files' && exec expt exec 'a;b'"
    unknown = find(launcher).batch_script(launcher, replace(needs, minutes=None), ["true"])
    assert "#SBATCH --time" not in unknown and "add --time" in unknown


@pytest.mark.parametrize(
    ("typed", "asked"),
    [("gres=gpu:a100:8", "gres=gpu:a100:2"), ("gres=gpu:8", "gres=gpu:2"), ("gpus=16", "gpus=6")],
)
def test_the_script_asks_for_the_recommended_gpus_and_not_the_typed_ones(typed, asked):
    launcher = config_of(*JOB, f"+launcher.sbatch.{typed}", "--", "true").launcher
    script = find(launcher).batch_script(launcher, Needs(3, 2, 1, 2, 1, 1, "."), ["true"])
    assert [line for line in script.splitlines() if "gpu" in line] == [f"#SBATCH --{asked}"]


@pytest.mark.parametrize(
    ("typed", "each"), [("gres=gpu:a100:4", 4), ("gpus-per-node=a100:2", 2), ("gres=fast:3", None)]
)
def test_sizes_go_up_to_the_gpus_that_were_asked_of_a_node(typed, each):
    launcher = config_of(*JOB, f"+launcher.sbatch.{typed}", "--", "true").launcher
    assert find(launcher).gpus_asked(launcher) == each


def sizes_of(folder, line):
    node = f"placement.topology={write_sysfs(folder, machine_of(cores=6))}"
    typed = invocation.read(["workload=script", node, *line.split()]).arguments
    placements = (x.config.placement for x in composing.sweep(SizedArguments(**vars(typed))).trials)
    return [(x.nodes, x.ranks, x.cpus_per_rank, x.gpus_per_rank) for x in placements]


TORCHRUN = "-- python -m torch.distributed.run --nproc-per-node 2"


@pytest.mark.parametrize(
    ("line", "sizes"),
    [
        ("-- python t.py", [(1, "auto", n, "auto") for n in (1, 2, 4, 6)]),
        ("-- mpirun -n 1 python t.py", [(1, 1, n, "auto") for n in (1, 2, 4, 6)]),
        ("launcher.gpus=[0,1] -- python t.py", [(1, "auto", "auto", n) for n in (1, 2)]),
        (f"{TORCHRUN} t.py", [(1, n, 1, "auto") for n in (1, 2, 4, 6)]),
        (f"launcher.gpus=[0,1,2] {TORCHRUN} t.py", [(1, n, 2, 1) for n in (1, 2, 3)]),
        (
            f"{TORCHRUN} --nnodes 3 t.py",
            [(x, n, 3, "auto") for x, n in ((1, 1), (1, 2), (2, 2), (3, 2))],
        ),
        (f"placement.nodes=1,4 {TORCHRUN} t.py", [(n, 2, "auto", "auto") for n in (1, 4)]),
        (f"placement.nodes=4 {TORCHRUN} t.py", [(4, n, 1, "auto") for n in (1, 2, 4, 6)]),
        (
            f"launcher.gpus=[0,1,2,3] placement.ranks=1,2 {TORCHRUN} t.py",
            [(1, n, 3, 1) for n in (1, 2)],
        ),
        (f"placement.ranks=1,3 {TORCHRUN} t.py", [(1, n, 2, "auto") for n in (1, 3)]),
    ],
)
def test_sizes_double_up_to_what_there_is_and_a_ranks_share_stays_the_same(tmp_path, line, sizes):
    assert sizes_of(tmp_path, line) == sizes


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("threading.omp=1,2 -- python t.py", "varies only placement.nodes"),
        ("placement.cpus_per_rank=2 -- python t.py", "only one size"),
    ],
)
def test_a_sweep_that_is_not_over_sizes_is_refused(tmp_path, line, said):
    with pytest.raises(BadInput, match=said):
        sizes_of(tmp_path, line)
