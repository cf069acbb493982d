"""An unchanged Python program, whose loop expt finds, times for a moment, and ends."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from expt.errors import BadKey, FailureKind, LaunchError
from expt.keys import key
from expt.rehearsal.settings import WindowSettings
from expt.workloads.base import ProgramWorkload
from expt.workloads.readings import Figure, RankRun, merged

_FEWEST_STEPS = 5


@dataclass(frozen=True)
class Script(ProgramWorkload):
    loop: str | None = key(
        None, "`fit`, `evaluate`, `predict`, a function's name or FILE:LINE; null is training."
    )
    max_warmup: float = key(
        30.0, "Seconds after which a pace that has not settled is timed.", low=0
    )
    patience: float | None = key(
        300.0, "Seconds to wait for the loop, or for its next step; null is for ever.", above=0
    )
    give_up_below: float | None = key(
        None, "A rank below this throughput is timed by three steps; `tune` sets it.", above=0
    )

    UNIT = "samples/s"

    def validate(self, precision: str) -> None:
        self.program().validate()
        if len(self.argv) > 1 and os.path.basename(self.argv[0]).startswith("python"):
            flags = self.argv[1]
            if flags[:1] == "-" and flags[1:].isalpha() and set(flags) & set("IES"):
                raise BadKey(
                    "workload.argv",
                    f"under `python {flags}`, expt cannot find the loop. Leave that flag out, or "
                    "use workload=command with workload.metric and workload.stop_after.",
                )

    def adds_up_ranks(self, world_size: int) -> bool:
        return self.rendezvous == "none"

    def giving_up_below(self, throughput: float) -> "Script":
        return replace(self, give_up_below=max(throughput, self.give_up_below or 0))

    def follow(self, rank: int, window: WindowSettings) -> WindowSettings:
        return replace(
            window,
            min_steps=max(window.min_steps, _FEWEST_STEPS),
            max_warmup=self.max_warmup,
            loop=self.loop,
            patience=self.patience,
            give_up_below=self.give_up_below,
        )

    def combine(self, runs: Sequence[RankRun]) -> Figure:
        readings = [run.reading for run in runs]
        for rank, reading in enumerate(readings):
            if reading.error:
                raise LaunchError(f"rank {rank}: {reading.error}", FailureKind.NO_MATCH, rank)
        if len({reading.unit for reading in readings}) > 1:
            raise LaunchError("the batch is known in some ranks and not in others")
        rates = [reading.throughput or 0.0 for reading in readings]
        is_one_job = self.rendezvous != "none"
        # Each rank of a job has samples of its own, but they all take the same steps.
        shares_steps = is_one_job and readings[0].unit != self.UNIT
        job = merged(readings, min(rates) if shares_steps else sum(rates), is_one_job)
        return Figure(job, tuple(readings))

    def measuring_method(self) -> str:
        return "timed steps of the program's own loop"


WORKLOAD = Script
