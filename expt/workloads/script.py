"""An unchanged Python program, whose loop expt finds, times for a moment, and ends."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import ClassVar

from expt.errors import BadKey, FailureKind, LaunchError
from expt.keys import key
from expt.rehearsal.result import LoopResult
from expt.rehearsal.settings import WindowSettings
from expt.rehearsal.tracing import TracedSteps
from expt.rehearsal.watcher import LoopWatcher
from expt.workloads.base import DTYPES, FrameworkName, OwnWorkload, Rendezvous
from expt.workloads.programs import Figure, Program, RankRun, Reading, RunSettings, Watcher

_FEWEST_STEPS = 5
_LONGEST_SAVE_SECONDS = 120
_MOST_STEPS_SENT = 20_000


@dataclass(frozen=True)
class Script(OwnWorkload):
    argv: tuple[str, ...] = key((), "The program and its arguments: all that follows `--`.")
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
    rendezvous: Rendezvous = key("none", "What makes the ranks one job.")
    stdin: str | None = key(None, "A file that each rank reads as its standard input.")
    framework: FrameworkName = key("auto", "Whose variables carry the keys; auto is every one's.")

    UNIT = "samples/s"
    BUILDS_OWN_GRAPHS = True
    STORED_DEFAULTS: ClassVar[dict[str, object]] = {"framework": "tensorflow"}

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

    def rendezvous_for(self, world_size: int) -> Rendezvous:
        return self.rendezvous

    def adds_up_ranks(self, world_size: int) -> bool:
        return self.rendezvous == "none"

    def giving_up_below(self, throughput: float) -> "Script":
        return replace(self, give_up_below=max(throughput, self.give_up_below or 0))

    def framework_name(self, env: Mapping[str, str]) -> str:
        return self.framework

    def program(self) -> Program:
        return Program(self.argv, self.stdin)

    def watcher(self, settings: RunSettings) -> Watcher:
        return _ScriptWatcher(
            WindowSettings(
                seconds=settings.seconds,
                min_steps=max(settings.min_steps, _FEWEST_STEPS),
                warmup=settings.warmup,
                max_warmup=self.max_warmup,
                loop=self.loop,
                patience=self.patience,
                give_up_below=self.give_up_below,
                precision=settings.precision,
                trace=settings.trace,
            ),
            settings.directory,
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
        timed = readings[:1] if is_one_job else readings
        names = dict.fromkeys(name for reading in readings for name in reading.metrics)
        job = replace(
            readings[0],
            throughput=min(rates) if shares_steps else sum(rates),
            metrics={name: fmean(r.metrics.get(name, 0.0) for r in readings) for name in names},
            notes=tuple(dict.fromkeys(note for reading in readings for note in reading.notes)),
            step_ms=tuple(ms for reading in timed for ms in reading.step_ms),
        )
        return Figure(job, tuple(readings))

    def measuring_method(self) -> str:
        return "timed steps of the program's own loop"


class _ScriptWatcher(Watcher):
    def __init__(self, settings: WindowSettings, directory: str) -> None:
        self._loop, self._directory = LoopWatcher(settings), directory
        self._precision, self._parked_at = settings.precision, math.inf

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        # It is killed, and what it had buffered would be missing from its log.
        return self._loop.variables(environment) | {"PYTHONUNBUFFERED": "1"}

    def descriptors(self) -> tuple[int, ...]:
        return (self._loop.fileno(),)

    def update(self) -> None:
        self._loop.pump()

    def first_step_at(self) -> float | None:
        return self._loop.first_step_at

    def is_ready(self) -> bool:
        return self._loop.is_ready

    def open_window(self) -> None:
        self._loop.open_window()

    def is_timed(self) -> bool:
        return self._loop.is_timed

    def park(self) -> None:
        self._loop.park()
        self._parked_at = time.monotonic()

    def is_parked(self) -> bool:
        # A save that waits for a rank which has parked would never end.
        has_waited_enough = time.monotonic() > self._parked_at + _LONGEST_SAVE_SECONDS
        return self._loop.is_safe_to_kill or has_waited_enough

    def finish(self) -> Reading:
        try:
            result = self._loop.result()
            self._require_precision(result)
        except LaunchError as error:
            return Reading(error=str(error).rstrip("."))
        finally:
            self._loop.close()
        return Reading(
            throughput=result.throughput,
            unit=result.unit,
            metrics=_metrics(result),
            notes=(*self._describe(result), *result.notes),
            steps=result.steps,
            step_ms=tuple(result.step_ms[:: len(result.step_ms) // _MOST_STEPS_SENT + 1]),
            observed=result.observed(),
            versions=result.versions,
            files=result.files,
        )

    def is_tracing(self) -> bool:
        return self._loop.has_asked_for_trace

    def traced_steps(self) -> TracedSteps:
        return self._loop.traced_steps()

    def _require_precision(self, result: LoopResult) -> None:
        wanted = DTYPES[self._precision]
        if wanted != "float32" and result.compute_dtype != wanted:
            found = (
                f"computes in {result.compute_dtype}" if result.compute_dtype else "hides its type"
            )
            raise LaunchError(
                f"precision={self._precision} did not take effect: the loop {found}. From outside "
                "it can be set only as Keras's global policy. Have the script take "
                "'${precision.name}' as an argument, or leave precision alone"
            )

    def _describe(self, result: LoopResult) -> list[str]:
        timed = f"Timed {result.name} at {self._place(result.file, result.line)}."
        others = sorted({f"{x.name} at {self._place(x.file, x.line)}" for x in result.others})
        notes = [timed]
        if others:
            notes.append(f"workload.loop=FILE:LINE can choose another loop: {', '.join(others)}.")
        if result.asides:
            notes.append(
                "Validation, checkpoints and one-off pauses are left out of the figure. Those that "
                "fell in the window are the metrics named left_out_*."
            )
        if self._precision == "float32" and result.compute_dtype in ("float16", "bfloat16"):
            notes.append(f"The script computes in {result.compute_dtype} by its own choice.")
        return notes

    def _place(self, file: str, line: int) -> str:
        return f"{file.removeprefix(os.path.join(self._directory, ''))}:{line}"


def _metrics(result: LoopResult) -> dict[str, float]:
    """Every launch gives every name, since a trial reports only those that all of its have."""
    metrics = {"warmup_seconds": result.warmup_seconds, "window_seconds": result.seconds}
    left_out = dict.fromkeys(("validation", "checkpoint", "other"), 0.0)
    for kind, aside in result.asides.items():
        left_out[kind if kind in left_out else "other"] += aside.seconds
    return metrics | {f"left_out_{kind}_seconds": spent for kind, spent in left_out.items()}


WORKLOAD = Script
