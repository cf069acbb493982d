"""A script's turns, with a clock and a program that the test plays."""

from types import SimpleNamespace

import pytest

from expt.execution.rank import offer
from expt.execution.rank.script_turns import TURN_SECONDS, ScriptTurns
from expt.hardware import proc
from expt.hardware.topology import Gpu
from expt.hook._expt_hook import protocol
from expt.rehearsal.process import Process
from expt.rehearsal.settings import WindowSettings
from expt.rehearsal.timeline import Timeline

SETTINGS = WindowSettings(2.0, 1, 0.0)


@pytest.mark.parametrize(("held", "steps"), [(protocol.Held(0.5, 5), 5), (None, 4)])
def test_a_step_that_was_frozen_half_way_is_not_part_of_the_job(monkeypatch, held, steps):
    monkeypatch.setattr(proc, "freeze_descendants", lambda: None)
    process = Process(SETTINGS, "3.11")
    process.add(protocol.Source(0, 1, "keras", "fit", "t.py", 1, True, None, False), 0.0, None)

    def step(number):
        end = 0.1 * number
        process.add(protocol.Call(0, end - 0.1, end, 32, None, 1, 0.0, False, True), end, None)
        process.add(protocol.Position(0, end, [protocol.Place(1, 99 - number)], []), end, None)

    for number in range(1, 6):
        step(number)
    (leader,) = process.candidates
    leader.timeline.is_hurried = True
    ScriptTurns(SimpleNamespace(leader=leader), SimpleNamespace(held=held), SETTINGS).freeze()
    step(6)
    assert sum(stretch.cost.steps for stretch in leader.timeline.stretches) == steps


@pytest.mark.parametrize("step", [0.006, 0.01, 0.017])
def test_a_lone_ranks_turns_keep_time_though_its_pace_has_changed(monkeypatch, step):
    def ask_to_hold(_, hold):
        socket.held = protocol.Held(hold.calls * step, hold.calls)

    socket = SimpleNamespace(ask_to_hold=ask_to_hold, now=lambda: socket.held.start)
    leader = SimpleNamespace(process=None, number=0, timeline=Timeline(0.0, 2))
    leader.source = SimpleNamespace(trains=True)
    turns = ScriptTurns(SimpleNamespace(leader=leader), socket, SETTINGS)
    monkeypatch.setattr(turns, "pace", lambda: (0.01, 0))
    turns.stop_soon(0.0, 0)
    start = socket.now()
    for _ in range(50):
        turns.begin_turn()
    assert socket.now() - start == pytest.approx(50 * TURN_SECONDS, abs=TURN_SECONDS)


@pytest.mark.parametrize(
    ("opened", "reason"),
    [("/dev/null", None), ("/dev/kfd", "its GPU's free memory cannot be read")],
)
def test_a_gpu_that_cannot_be_read_bars_only_a_script_that_uses_it(monkeypatch, opened, reason):
    monkeypatch.setattr(proc, "descendants", lambda pid: [pid])
    monkeypatch.setattr(offer, "open_files", lambda pid: {opened})
    plan = SimpleNamespace(memory_nodes=(), machine=0, gpus=(Gpu("0", vendor="amd"),))
    turns = SimpleNamespace(reason_to_exclude=lambda: None)
    assert offer.of_script(turns, SimpleNamespace(plan=plan), 2.0)().reason_to_exclude == reason


@pytest.mark.parametrize(
    ("host", "device", "reads_its_loss", "takes_turns"),
    [
        (0.2, 0.3, False, False),
        (0.02, 0.01, False, False),
        (0.2, 0.3, True, True),
        (0.001, 0.3, False, True),
        (0.3, 0.0, False, True),
    ],
)
def test_a_script_that_works_ahead_of_its_device_takes_no_turns(
    monkeypatch, host, device, reads_its_loss, takes_turns
):
    def ask_to_hold(_, hold):
        socket.held = protocol.Held(socket.now() + host + device, hold.calls, device)

    monkeypatch.setattr(proc, "descendants", lambda pid: [])
    process, seconds = (
        Process(SETTINGS, "3.11"),
        host + device if reads_its_loss else max(host, device),
    )
    process.add(protocol.Source(0, 1, "function", "step", "t.py", 1, True, None, False), 0.0, None)
    for number in range(20):
        start, end = number * seconds, (number + 1) * seconds
        process.add(protocol.Call(0, start, end, 32, None, 1, 0.0, False, True), end, None)
    measurement = SimpleNamespace(leader=process.candidates[0], team=lambda leader: [leader])
    socket = SimpleNamespace(ask_to_hold=ask_to_hold, now=lambda: socket.held.start)
    socket.held = protocol.Held(end, 20)
    turns = ScriptTurns(measurement, socket, SETTINGS)
    turns.stop_soon(0.0, 0)
    turns.stop_again()
    turns.note_second_stop()
    reason = turns.reason_to_exclude()
    assert reason is None if takes_turns else "ahead of its device" in reason


class Played:
    """A script whose steps take `pace(number)`, and `cold` more and `queued` after each stop."""

    def __init__(self, pace, cold=0.0, queued=0.0, steps_a_call=1, kind="function", synced=True):
        self.pace, self.cold, self.queued, self.steps_a_call = pace, cold, queued, steps_a_call
        self.synced = synced
        self.process, self.calls, self.clock = Process(SETTINGS, "3.11"), 0, 0.0
        source = protocol.Source(0, 1, kind, "step", "t.py", 1, True, None, False)
        self.process.add(source, 0.0, None)
        self.held = None
        self.ask_to_hold(None, protocol.Hold(20, True))
        self.leader, self.held = self.process.candidates[0], None
        self.turns = ScriptTurns(self, self, SETTINGS)
        self.turns.stop_soon(0.0, 0)
        self.turns.stop_again()
        self.turns.note_second_stop()

    def team(self, leader):
        return [leader]

    def now(self):
        return self.clock

    def ask_to_hold(self, _, hold):
        extra = self.cold if self.held else 0.0
        while self.calls < hold.calls:
            start, self.calls = self.clock, self.calls + 1
            end = self.clock = start + self.pace(self.calls) + extra
            call = protocol.Call(
                0, start, end, 32, None, self.steps_a_call, 0.0, False, self.synced
            )
            self.process.add(call, end, None)
            self.process.add(protocol.Position(0, end, [], []), end, None)
            extra = 0.0
        self.clock += 1e-9
        self.held = protocol.Held(self.clock, self.calls, self.queued)

    def pace_in_turns(self):
        """The seconds a call by the clock, and as the forecast has them."""
        self.turns.begin_turn()  # which also makes up for the stop before the last
        stretches, start = self.leader.timeline.stretches, self.clock
        known = len(stretches)
        for _ in range(100):
            self.turns.begin_turn()
        added = [stretch.cost.seconds for stretch in stretches[known:]]
        return (self.clock - start) / len(added), sum(added) / len(added)


@pytest.mark.parametrize(
    ("step", "cold", "queued"), [(0.005, 0.008, 0.0), (0.04, 0.008, 0.0), (0.3, 0.2, 0.3)]
)
def test_a_forecast_is_without_what_the_stops_cost(step, cold, queued):
    by_the_clock, forecast = Played(lambda _: step, cold, queued).pace_in_turns()
    assert by_the_clock > 1.03 * step
    assert forecast == pytest.approx(step, rel=0.002)


@pytest.mark.parametrize("period", range(2, 12))
def test_the_jobs_own_long_steps_are_not_taken_for_the_cost_of_a_stop(period):
    by_the_clock, forecast = Played(lambda n: 0.005 if n % period else 0.02).pace_in_turns()
    assert forecast == pytest.approx(by_the_clock, rel=0.02)


def test_work_that_a_device_had_queued_is_not_taken_for_the_cost_of_a_stop():
    by_the_clock, forecast = Played(lambda _: 0.003, cold=0.1, synced=False).pace_in_turns()
    assert forecast == pytest.approx(by_the_clock, rel=0.002)


@pytest.mark.parametrize(("kind", "takes_turns"), [("function", True), ("fit", False)])
def test_a_stop_costs_one_quick_call_but_all_steps_of_an_execution(monkeypatch, kind, takes_turns):
    monkeypatch.setattr(proc, "descendants", lambda pid: [])
    script = Played(lambda _: 0.06, cold=0.02, queued=0.06, steps_a_call=40, kind=kind)
    assert (script.turns.reason_to_exclude() is None) == takes_turns
