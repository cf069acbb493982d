"""Any program, run as it is and observed from outside."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from expt.errors import BadKey
from expt.keys import key
from expt.notes import Note
from expt.rehearsal.settings import WindowSettings
from expt.workloads.base import ProgramWorkload
from expt.workloads.command import expressions, reduction
from expt.workloads.command.averages import Average, RateReader
from expt.workloads.command.keras_bars import KerasReader
from expt.workloads.command.output_loop import OutputLoop
from expt.workloads.command.tqdm_bars import TqdmReader
from expt.workloads.readings import Figure, RankRun

KERAS, TQDM = "keras", "tqdm"


@dataclass(frozen=True)
class Command(ProgramWorkload):
    metric: str | None = key(
        None,
        "A regular expression whose group is a number, `keras` or `tqdm`; null times the run.",
    )
    unit: str | None = key(None, "The unit of throughput, such as `images/s`.")
    skip: int = key(0, "How many of the first matches to drop.", low=0)
    average: Average = key(
        "steps", "Matches each cover equal work, or equal time, or all of the run so far."
    )
    time_unit: Literal["s", "ms", "us"] | None = key(None, "Says the number is a time a step.")
    items_per_step: float = key(1.0, "What a step, or a run with no metric, is worth.", above=0)
    extra_metrics: dict[str, str] = key({}, "Further regular expressions, by metric name.")
    reduce: reduction.Reduce | None = key(None, "How ranks' numbers combine.")
    stop_after: float | None = key(
        None, "End it, as a success, this many seconds after its first kept match.", above=0
    )

    TIMES_STEPS = APPLIES_PRECISION = False

    def throughput_unit(self) -> str:
        if self.unit:
            return self.unit
        if self.items_per_step != 1 or not (self.metric is None or self.counts_time()):
            return "items/s"
        return "steps/s" if self.metric else "runs/s"

    def unused_keys(self) -> tuple[str, ...]:
        return ("measure.seconds", "measure.min_steps", "measure.warmup", "measure.start")

    def counts_time(self) -> bool:
        return self.metric in (KERAS, TQDM) or self.time_unit is not None

    def adds_up_ranks(self, world_size: int) -> bool:
        return self.reduce == "sum"

    def whole_run(self) -> object:
        return None if self.metric else (self.items_per_step, self.reduce, self.rendezvous)

    def pacing_ranks(self, world_size: int) -> int:
        return 1 if self.reduce in ("rank0", "one") else world_size

    def combine(self, runs: Sequence[RankRun]) -> Figure:
        if self.metric:
            return reduction.combine_printed(runs, self.reduce)
        are_copies = self.rendezvous == "none"
        return reduction.combine_run_times(runs, self.reduce, self.items_per_step, are_copies)

    def is_cut_short(self) -> bool:
        return self.stop_after is not None

    def check_runnable(self, world_size: int) -> None:
        super().check_runnable(world_size)
        if self.metric and world_size > 1 and not self.reduce:
            raise BadKey(
                "workload.reduce",
                f"must say how the numbers of {world_size} ranks combine: sum (independent "
                "copies), rank0 or one (a single rank prints the job's figure) or slowest.",
            )

    def measuring_method(self) -> str:
        if self.metric is None:
            return "the whole run, timed"
        source = f"{self.metric} bars" if self.metric in (KERAS, TQDM) else "matches"
        return f"{source}, with workload.average={self.average}"

    def notes(self) -> tuple[Note, ...]:
        is_ranked_as_rate = self.metric and not self.counts_time()
        if is_ranked_as_rate and expressions.names_a_time(self.metric or ""):
            return (expressions.RANKED_AS_RATE,)
        return ()

    def long_run_hint(self) -> str | None:
        if self.stop_after:
            return None
        return (
            "The command runs to its end in every launch. To time a slice of it, use "
            "workload=script for a Python program, or workload.metric with "
            "workload.stop_after=SECONDS."
        )

    def follow(self, rank: int, window: WindowSettings) -> OutputLoop:
        # In this order a metric that is itself named `loss_last` wins over that of `loss`.
        names = sorted(self.extra_metrics, key=lambda name: name.endswith("_last"))
        extras = [expressions.ExtraReader(x, self.extra_metrics[x], self.skip) for x in names]
        sets_pace = self.reduce != "rank0" or rank == 0
        reader = self._rate_reader()
        return OutputLoop(reader, self.items_per_step, extras, self.stop_after, sets_pace)

    def validate(self, precision: str) -> None:
        self.program().validate()
        self._validate_metric()
        for name, expression in self.extra_metrics.items():
            if not re.fullmatch(r"(?!throughput|launch_throughput)[A-Za-z]\w*", name, re.ASCII):
                raise BadKey(
                    f"workload.extra_metrics.{name}",
                    "use letters, digits and _, and a name that does not start with `throughput`.",
                )
            expressions.validate(f"workload.extra_metrics.{name}", expression)

    def _validate_metric(self) -> None:
        if self.metric is None:
            has_reading_key = self.skip or self.time_unit or self.stop_after
            if has_reading_key or self.average != "steps" or self.reduce == "one":
                raise BadKey(
                    "workload.metric",
                    "is needed for workload.skip, workload.time_unit, "
                    "workload.average, workload.stop_after and workload.reduce=one.",
                )
            return
        if self.metric not in (KERAS, TQDM):
            expressions.validate("workload.metric", self.metric)
        elif self.time_unit:
            raise BadKey("workload.time_unit", "a bar prints its own unit. Leave this key out.")
        if self.items_per_step != 1 and not self.counts_time():
            raise BadKey(
                "workload.items_per_step", "applies only to a time a step. Set workload.time_unit."
            )

    def _rate_reader(self) -> RateReader | None:
        if self.metric is None:
            return None
        if self.metric == TQDM:
            return TqdmReader(self.skip, self.average)
        if self.metric == KERAS:
            return KerasReader(self.skip, self.average)
        return expressions.ExpressionReader(self.metric, self.skip, self.time_unit, self.average)


WORKLOAD = Command
