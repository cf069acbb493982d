"""Feeds a Measurement the events that a program would send, on a clock of its own."""

import itertools
from dataclasses import replace

from expt.hook._expt_hook import protocol
from expt.rehearsal.choice import Priority
from expt.rehearsal.measurement import Measurement
from tests.rehearsal.driver import SETTINGS


class Simulation:
    """Opens the window as soon as the measurement is ready, as a launch of one rank does."""

    def __init__(self, expects=Priority.NONE, **settings):
        self.now = 0.0
        self.numbers = itertools.count()
        settings = replace(SETTINGS, **{"seconds": 2, **settings})
        self.measurement = Measurement(settings, self.now, lambda _: expects)
        self.process = self.start_process()
        self.owners = {}

    def start_process(self):
        process = self.measurement.add_process("3.9.0")
        self.send(protocol.Starting(), process)
        self.send(protocol.Files(["train.py"]), process)
        return process

    def send(self, event, process=None):
        self.measurement.add(process or self.process, event, self.now)

    def source(self, kind="fit", name=None, trains=None, dtype="float32", xla=False, process=None):
        """A new source, on the line of /job/train.py that is ten times its number."""
        number = next(self.numbers)
        trains = kind in ("fit", "optimizer") if trains is None else trains
        place = ("/job/train.py", 10 * number)
        self.send(
            protocol.Source(number, 1, kind, name or kind, *place, trains, dtype, xla), process
        )
        self.owners[number] = process
        return number

    def pipeline(self, **stages):
        number = next(self.numbers)
        self.send(protocol.Pipeline(number, protocol.Stages(batched=True, **stages)))
        return number

    def call(self, source, seconds, given=32, **fields):
        start, self.now = self.now, self.now + seconds
        self.send(protocol.Call(source, start, self.now, given, **fields), self.owners[source])
        self.wait(0)

    def save(self, seconds):
        self.send(protocol.Saving(1))
        start, self.now = self.now, self.now + seconds
        self.send(protocol.Saved(1, start, self.now))

    def end_epoch(self, overhead=0.0):
        self.send(protocol.Epoch(1))
        self.now += overhead

    def wait(self, seconds):
        self.now += seconds
        self.measurement.advance(self.now)
        if self.measurement.is_ready:
            self.measurement.open_window(self.now)

    def iterations(self):
        """Counts up until the window is complete."""
        for number in range(100_000):
            if self.measurement.is_timed:
                return
            yield number
        raise AssertionError("the window never ended")

    def result(self):
        return self.measurement.result()
