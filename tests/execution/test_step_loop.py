"""Timing our own steps, on a clock that only the steps move. Lengths are exact in binary."""

import contextlib
import threading
from collections import defaultdict
from types import SimpleNamespace

import pytest

from expt.analysis import findings
from expt.config.schema import Measure
from expt.errors import LaunchError
from expt.execution.rank import offer, timing
from expt.execution.rank.step_loop import StepLoop
from expt.workloads.base import BuiltinStep, Summary
from expt.workloads.readings import add_up
from tests.support import config_of, launch_of, rank_of


class Work:
    """Steps of the given lengths, of which the last repeats."""

    def __init__(self, *lengths):
        self.lengths, self.now, self.calls = lengths, 0.0, 0
        self.tally = defaultdict(float)

    def __call__(self):
        seconds = self.lengths[min(self.calls, len(self.lengths) - 1)]
        self.now += seconds
        self.tally["compute"] += seconds
        self.calls += 1
        return self.calls


@pytest.fixture(autouse=True)
def memory_never_grows(monkeypatch):
    monkeypatch.setattr(timing, "_peak_mib", lambda: 100)


def warm(work, step=None, seconds=1.0, min_steps=1, warmup=0.0, **options):
    step = BuiltinStep(work, **{"items": 10, "tally": work.tally} | (step or {}))
    measure = Measure(seconds=seconds, min_steps=min_steps, warmup=warmup)
    loop = StepLoop(step, measure, now=lambda: work.now, **options)
    assert loop.warm_up()
    return loop


def timed(loop):
    assert loop.run(1.0) and loop.pause()
    return loop.finish()


def world_with(peers_pace):
    probes = []
    return SimpleNamespace(
        allgather=lambda pace: [pace, peers_pace], Iprobe=lambda: probes.append(1), probes=probes
    )


def test_the_first_step_and_the_warm_up_are_in_neither_the_figure_nor_the_tally():
    work, begun = Work(8, 0.25, 0.25, 0.125), []
    reading = timed(warm(work, {"begin": lambda: begun.append(work.calls)}, warmup=0.5))
    assert (begun, reading.steps, reading.seconds, reading.throughput) == ([3], 8, 1, 80)
    assert (reading.step_ms, reading.metrics) == ((125,) * 8, {"compute_ms": 125})


@pytest.mark.parametrize(("min_steps", "fixed", "steps"), [(1, None, 4), (6, None, 6), (6, 2, 2)])
def test_a_window_reaches_both_its_steps_and_its_seconds_unless_it_is_fixed(
    min_steps, fixed, steps
):
    assert timed(warm(Work(0.25), {"steps": fixed}, min_steps=min_steps)).steps == steps


def test_a_steps_own_clock_gives_the_figure_and_the_wall_clock_ends_the_window():
    work = Work(0.25)
    loop = warm(work, {"clock": lambda: 8 * work.now})
    loop.run(0.5)
    reading = timed(loop)
    assert (reading.steps, reading.throughput) == (4, 5)


def test_turns_count_neither_the_waits_nor_the_steps_that_fill_the_caches_again():
    work = Work(1 / 512)
    loop, calls = warm(work), []
    for share in (0.25, 0.5, 0.75, 1.0):
        before = work.calls
        loop.run(share)
        loop.pause()
        calls.append(work.calls - before)
        work.now += 3
    reading = loop.finish()
    assert calls == [2 + 128] * 4
    assert (reading.steps, reading.seconds, reading.throughput) == (512, 1, 5120)
    assert reading.metrics == {"compute_ms": 1e3 / 512}


@pytest.mark.parametrize(("has_peers", "totals"), [(False, [1, 1, 1, 3]), (True, [1, 2, 3, 4])])
def test_a_turn_that_overran_is_made_up_for_unless_peers_need_the_load(has_peers, totals):
    loop, found = warm(Work(0.125, 0.75, 0.125), has_peers=has_peers), []
    for share in (0.25, 0.5, 0.75, 1.0):
        loop.run(share)
        found.append(len(loop.timed[0].durations))
    assert found == totals


def test_an_early_rank_works_on_untimed_but_not_before_its_window_or_once_paused():
    work, waits = Work(0.25), []
    loop = warm(work, has_peers=True)
    loop.idle(waits.append)
    loop.run(1.0)
    loop.idle(waits.append)
    loop.idle(waits.append)
    loop.pause()
    loop.idle(waits.append)
    reading = loop.finish()
    assert (work.calls, waits) == (1 + 4 + 2, [None, None])
    assert (reading.steps, reading.metrics) == (4, {"compute_ms": 250})


def test_ranks_in_lockstep_take_the_slowest_ones_number_of_steps_and_no_more():
    work, world = Work(4, 0.125), world_with(0.25)
    loop = warm(work, warmup=0.5, has_peers=True, world=world)
    assert work.calls == 1 + 1 + 2
    loop.step_seconds = 0.25
    loop.run(1.0)
    loop.idle(lambda milliseconds: False)
    assert (work.calls, len(world.probes)) == (4 + 4, 1)
    loop.pause()
    loop.idle(lambda milliseconds: False)
    assert len(world.probes) == 1


@pytest.mark.parametrize(("first_step", "pace"), [(4, 0.125), (16, 16)])
def test_a_lockstep_window_is_not_sized_by_compiling_unless_one_step_dwarfs_it(first_step, pace):
    assert warm(Work(first_step, 0.125), world=world_with(0)).step_seconds == pace


@pytest.mark.parametrize(("is_lockstep", "throughput"), [(False, 80 + 40), (True, 40 + 40)])
def test_ranks_add_up_and_one_job_is_done_when_its_last_rank_is(is_lockstep, throughput):
    readings = [timed(warm(Work(seconds), {"steps": 4})) for seconds in (0.125, 0.25)]
    assert add_up(readings, is_lockstep).job.throughput == throughput


def test_each_caller_is_timed_and_none_works_after_the_pause():
    threads = set()
    step = BuiltinStep(lambda: threads.add(threading.get_ident()), callers=3, steps=5)
    loop = StepLoop(step, Measure(warmup=0))
    loop.run(1.0)
    loop.pause()
    assert (loop.finish().steps, len(threads)) == (15, 3)
    threads.clear()
    threading.Event().wait(0.02)
    assert not threads


def test_a_callers_error_ends_the_window():
    with pytest.raises(ZeroDivisionError):
        StepLoop(BuiltinStep(lambda: 1 / 0, callers=2), Measure()).run(1.0)


def test_the_last_timed_result_is_checked_and_figures_must_be_finite():
    seen = []
    timed(warm(Work(0.25), {"check": seen.append}))
    assert seen == [5]
    with pytest.raises(LaunchError, match="failed its check"):
        timed(warm(Work(0.25), {"check": lambda result: False}))
    with pytest.raises(LaunchError, match="not all finite"):
        timed(warm(Work(0.25), {"summarize": lambda *_: Summary({"loss": float("nan")})}))


def test_traced_steps_follow_the_window_and_leave_out_the_profilers_start():
    work, calls = Work(0.125), []

    @contextlib.contextmanager
    def recording():
        calls.append(work.calls)
        yield SimpleNamespace(samples=[], growth=0.0)
        calls.append(work.calls)

    loop = warm(
        work, profiler=SimpleNamespace(recording=recording, end_step=lambda: None, error=None)
    )
    loop.run(1.0)
    assert loop.trace()
    traced = loop.traced_steps()
    assert (calls, traced.count, traced.unprofiled_step_ms) == ([9, 17], 7, 125)
    assert (loop.finish().steps, loop.finish().metrics) == (8, {"compute_ms": 125})


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({}, None),
        ({"callers": 2}, "its callers"),
        ({"window": 31}, "its window is over 30 s"),
        ({"step": 0.001}, "misread in turns"),
        ({"step": 0.003}, None),
        ({"step": 0.003, "cores": 1.9}, "under 5 ms"),
        ({"step": 0.25}, "misread in turns"),
        ({"threads": 2}, "threads or processes"),
        ({"children": [7]}, "threads or processes"),
        ({"files": {"socket:[1]"}}, "sockets"),
        ({"cores": 0.1}, "mostly wait"),
        ({"restless": 1}, "works while it waits"),
    ],
)
def test_a_rank_objects_to_turns_that_could_bias_it(monkeypatch, change, words):
    calm = {"callers": 1, "window": 2, "step": 0.01, "threads": 1, "children": [], "cores": 1}
    rank = SimpleNamespace(**calm | {"files": set(), "restless": 0} | change)
    report = SimpleNamespace(restless_waits=rank.restless)
    idle = SimpleNamespace(children=rank.children, report=report, watching=contextlib.nullcontext)
    monkeypatch.setattr(offer, "Idleness", lambda: idle)
    monkeypatch.setattr(offer, "open_files", lambda: rank.files)
    monkeypatch.setattr(offer, "threading", SimpleNamespace(active_count=lambda: rank.threads))
    loop = StepLoop(BuiltinStep(Work(1), callers=rank.callers), Measure(seconds=rank.window))
    loop.step_seconds, loop.cores_wanted = rank.step, rank.cores
    spec = SimpleNamespace(plan=SimpleNamespace(memory_nodes=(), machine=0))
    reason = offer.describe(loop, spec, set(), 0).reason_to_exclude
    assert words in reason if words else reason is None


def test_the_warm_up_advised_for_steps_that_are_still_settling_outlasts_them():
    def advice(*overrides):
        config = config_of("measure.seconds=0.6", "measure.warmup=0.2", *overrides)
        work = Work(*(n / 1024 for n in range(48, 9, -1)))  # shorter and shorter for 1.1 s
        reading = timed(warm(work, seconds=config.measure.seconds, warmup=config.measure.warmup))
        rank = rank_of(step_ms=reading.step_ms, seen={"seconds": reading.seconds})
        found = findings.diagnose(config, [launch_of(0, 0, reading.throughput, [rank])], {})
        return [finding.advice for finding in found if finding.code == "unsteady"]

    (longer,) = advice()
    assert advice(longer) == []
