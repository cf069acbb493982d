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
    leader = SimpleNamespace(process=None, source=SimpleNamespace(trains=True))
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
