"""One trial's launches, summed up."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

from expt.analysis import affinity
from expt.analysis.findings.evidence import Finding
from expt.analysis.inference import rounds
from expt.analysis.inference.rounds import DECIDED_LOSS, Sample
from expt.analysis.inference.statistics import ALPHA, Estimate, Interval
from expt.analysis.scheduling import load, schedule
from expt.analysis.summary import forecasts
from expt.analysis.training import TrainingCheck
from expt.config.schema import Trial, defaults_for, flattened, to_tree
from expt.notes import Note
from expt.rehearsal.forecast import Forecast
from expt.store.records import LaunchRecord, Status
from expt.workloads.base import Table


@dataclass(frozen=True)
class Ratio:
    """One trial's throughput over another's."""

    value: float
    interval: Interval | None = None
    """None if either side has one launch, a failed one, or only those of a tuning search."""
    differs: bool = False
    """Whether neither noise nor rounding explains its distance from 1."""


@dataclass(frozen=True)
class TrialResult:
    """A trial's figures, verdicts and findings, with the launches that they come from."""

    trial: Trial
    status: Status
    error: str | None
    """Why it failed, was cancelled or waits."""
    launches: tuple[LaunchRecord, ...]
    values: tuple[float, ...]
    """The throughputs that count. In a tuning sweep, fresh launches replace the search's."""
    unit: str
    interval: Interval | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    cause: str | None = None
    """The same as `error`, but without the last lines of the program's output."""
    findings: tuple[Finding, ...] = ()
    ratio_to_best: float | None = None
    tied_with_best: bool | None = None
    tied_by_rounding: bool = False
    """Whether it would be slower than the best if the printed figures were exact."""
    over_latency_limit: bool = False
    """Whether it ran and did not meet `tune.max_latency_ms`, even if only for lack of a p99."""
    ratio_interval: Interval | None = None
    """The interval of `ratio_to_best`; (1, 1) for the best. It allows for the best being picked."""
    over_memory_limit: bool = False
    """Whether it ran and did not meet `tune.max_memory`, even if only for lack of a reading."""
    anchor: Sample | None = None
    """For a trial that `expt extend` added: the older one that links its rounds to the others'."""
    is_best: bool = False
    """Whether it heads its ranking as the trial that `best` means. A search's is its choice."""
    is_finished: bool = False
    """Whether it had a figure and no failure when `expt extend` gave it more rounds."""
    failed_later: tuple[LaunchRecord, ...] = ()
    """The launches that were added to its finished result and failed. No figure counts them."""
    training_check: TrainingCheck | None = None
    is_barred: bool = False
    """Whether its training check keeps it from being the best."""

    @property
    def every_launch(self) -> list[LaunchRecord]:
        """Its launches in the order of their rounds, with those that failed later."""
        return sorted((*self.launches, *self.failed_later), key=lambda x: x.key.repeat)

    @property
    def is_over_limit(self) -> bool:
        """Whether its latency, its memory or its training keeps it from being the best."""
        return self.over_latency_limit or self.over_memory_limit or self.is_barred

    @property
    def is_usable(self) -> bool:
        """Whether it has a figure, with no failure and within the limits."""
        return bool(self.values) and self.status != Status.FAILED and not self.is_over_limit

    @property
    def undecided(self) -> bool:
        """Whether it is tied only for want of evidence: a gap of over 10% is not ruled out."""
        if not (self.tied_with_best and self.ratio_interval):
            return False
        low, high = self.ratio_interval
        return low < 1 - DECIDED_LOSS or ((self.ratio_to_best or 0) > 1 and allows_gain(high))

    @property
    def was_given_up(self) -> bool:
        """Whether a search ended its launch early, which is no failure."""
        is_cut = any(launch.status == Status.CANCELLED for launch in self.launches)
        return is_cut and self.status == Status.CANCELLED

    def ratio_to(self, baseline: "TrialResult") -> Ratio | None:
        """Return its ratio to another trial of its sweep, or None if either has no throughput.

        The interval is for this pair alone, and does not allow for its having been picked.
        """
        if not (self.values and baseline.values):
            return None
        is_sequential = self.sample.is_sequential or baseline.sample.is_sequential
        pair = [replace(one.sample, is_sequential=is_sequential) for one in (self, baseline)]
        has_failure = any(x.status == Status.FAILED for x in (*self.launches, *baseline.launches))
        if has_failure or not (self.estimate and baseline.estimate):
            return Ratio(rounds.ratio(*pair))
        change = rounds.difference(*pair)
        return Ratio(rounds.ratio(*pair), change.ratio()[1], change.is_nonzero(ALPHA))

    @cached_property
    def sample(self) -> Sample:
        """The launches that count, by round. A search's own launches are in no round."""
        counted, is_sequential = self.counted, bool(self.trial.config.measure.tolerance)
        sample = Sample.from_records(counted, is_sequential=is_sequential)
        is_paired = sample.is_paired and not any(x.is_of_search for x in counted)
        return replace(sample, is_paired=is_paired, anchor=self.anchor)

    @property
    def counted(self) -> list[LaunchRecord]:
        """The launches that its figures come from."""
        return schedule.counted(self.launches)

    @property
    def notes(self) -> tuple[Note, ...]:
        """The notes on its settings and on its launches, once each."""
        of_launches = (note for launch in self.launches for note in launch.notes)
        return tuple(dict.fromkeys((*self.trial.notes, *of_launches)))

    @property
    def observed_intra_op(self) -> list[int]:
        """The distinct sizes of its workers' intra-op pools; empty unless all were observed."""
        ranks = self.example.ranks if self.example else ()
        seen = [rank.observation for rank in ranks if not rank.is_master]
        sizes = [one.intra_op for one in seen if one and one.intra_op]
        return sorted(set(sizes)) if len(sizes) == len(seen) else []

    @property
    def throughput(self) -> float | None:
        return fmean(self.values) if self.values else None

    @property
    def samples_per_step(self) -> float | None:
        counts = [x.samples_per_step for x in self.counted if x.samples_per_step]
        return fmean(counts) if counts else None

    @property
    def samples_from(self) -> str | None:
        """How a script's samples were counted."""
        return next((x.samples_from for x in self.counted if x.samples_from), None)

    @cached_property
    def job(self) -> Forecast | None:
        """How long a script's whole job takes. Launches that met others' load count only if all
        of them did."""
        calm = load.undisturbed([x for x in self.counted if x.forecast])
        return forecasts.pooled([x.forecast for x in calm if x.forecast])

    @cached_property
    def example(self) -> LaunchRecord | None:
        """The launch that stands for the trial: the worst placed of those that succeeded."""
        good = [launch for launch in self.launches if launch.throughput] or self.launches
        return min(
            good, key=lambda x: affinity.VERDICTS.index(affinity.worst(x.ranks)), default=None
        )

    @property
    def verdict(self) -> str | None:
        """How the observed placement compares with the plan, as one of `affinity.VERDICTS`."""
        return affinity.worst(self.example.ranks) if self.example else None

    @property
    def resolved(self) -> dict[str, int]:
        """The numbers that `auto`, `fill` and 0 came to."""
        return self.example.resolved if self.example else {}

    @property
    def framework(self) -> str | None:
        """The framework that did its work. A program's is None until it has been seen."""
        config = self.trial.config
        if config.workload.program() is None:
            return config.workload.framework_name(config.env)
        seen = (rank.observation for launch in self.launches for rank in launch.ranks)
        return next((one.framework for one in seen if one and one.framework), None)

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(sorted({rank.host for launch in self.launches for rank in launch.ranks}))

    @property
    def bandwidth_missing(self) -> str | None:
        """Why memory traffic was not counted, or None."""
        seen = (rank.observation for rank in self.example.ranks) if self.example else ()
        return next((x.bandwidth_missing for x in seen if x and x.bandwidth_missing), None)

    @property
    def estimate(self) -> Estimate | None:
        """Its log throughput, or None if its launches support no verdict.

        A search's launches do not, because it repeats the trials that were lucky.
        """
        is_fair = not all(launch.is_of_search for launch in self.launches)
        if len(self.values) < 2 or self.status == Status.FAILED or not is_fair:
            return None
        return self.sample.estimate


def ranking_scores(group: Sequence[TrialResult]) -> dict[int, float]:
    """Return the throughput that each trial is ranked by, by index.

    A trial with a failed launch is not ranked: its surviving launches may be the lucky ones.
    """
    rated = [result for result in group if result.values and result.status != Status.FAILED]
    scores = rounds.scores([result.sample for result in rated])
    return {result.trial.index: score for result, score in zip(rated, scores, strict=True)}


def allows_gain(highest_ratio: float) -> bool:
    """Return whether an interval that ends at this ratio leaves room for a gain that matters."""
    return highest_ratio > 1 / (1 - DECIDED_LOSS)


def missed_limits(results: Iterable[TrialResult]) -> str:
    """Return the keys of the limits that any of the trials is over, in words; empty if none."""
    over = [result for result in results if result.is_over_limit]
    missed = {
        "tune.max_latency_ms": any(result.over_latency_limit for result in over),
        "tune.max_memory": any(result.over_memory_limit for result in over),
        "the training check": any(result.is_barred for result in over),
    }
    return " and ".join(key for key, is_missed in missed.items() if is_missed)


def trial_names(results: Sequence[TrialResult], most: int = 3) -> str:
    """Return the names of the first `most` trials, and how many more there are."""
    return first_names([result.trial.name for result in results], most)


def first_names(names: Sequence[str], most: int = 3) -> str:
    shown = "; ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def nearest_defaults(trials: Iterable[TrialResult]) -> TrialResult:
    """Return the trial that is nearest the defaults, and of several the first in the sweep."""
    return min(trials, key=lambda one: (_distance_from_defaults(one.trial), one.trial.index))


def _distance_from_defaults(trial: Trial) -> int:
    """Return how many of the swept keys and groups are away from their defaults."""
    usual = defaults_for(trial.config.workload)
    if not usual.workload.OWN_CODE:  # `auto` gives it no GPU
        usual = replace(usual, placement=replace(usual.placement, gpus_per_rank=0))
    own, defaults = (flattened(to_tree(config)) for config in (trial.config, usual))
    keys = (f"{key}.name" if f"{key}.name" in defaults else key for key in trial.varied)
    return sum(own.get(key) != defaults.get(key) for key in keys)
