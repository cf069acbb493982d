"""What a sweep's folder holds. A new field needs a default; any other change, a migration."""

import enum
from dataclasses import dataclass, field
from typing import Literal

from expt.config.schema import Config, Trial
from expt.errors import FailureKind
from expt.hardware.nvml import GpuUse
from expt.hardware.proc import ThreadRecord
from expt.hardware.topology import Gpu
from expt.hook._expt_hook.protocol import Training
from expt.notes import Note
from expt.rehearsal.forecast import Forecast
from expt.workloads.base import Table
from expt.workloads.programs import Leftovers

FORMAT = 3
AS_TYPED = "as typed"
"""What a search's baseline is called."""

Phase = Literal["measure", "search", "weigh", "confirm"]
"""A search's launches look for a leader, weigh each of its changes, and confirm its gain."""


class Status(enum.StrEnum):
    """The status of a job, a trial or a launch."""

    PENDING = "pending"
    RUNNING = "running"
    OK = "ok"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Extension:
    """What one `expt extend` added: rounds with numbers of their own, and perhaps trials."""

    created: float
    overrides: tuple[str, ...]
    first_round: int
    rounds: dict[int, int]
    """How many of those rounds each trial takes part in, by its index."""
    repeats: int
    """`measure.repeats` from now on."""
    anchors: dict[int, int | None]
    """For each added trial, the old one that is measured again beside it, if there is one."""
    changes: tuple[str, ...] = ()
    """What had changed since the earlier launches."""


@dataclass(frozen=True)
class Sweep:
    """All that is fixed before launches start. It is stored as `sweep.json`."""

    id: str
    created: float
    command: tuple[str, ...]
    directory: str
    """The directory that it was started in, which is also its ranks' working directory."""
    trials: tuple[Trial, ...]
    notes: tuple[Note, ...] = ()
    commit: str | None = None
    stock: int | None = None
    """In a tuning sweep, the index of the trial with the default settings; else None."""
    format: int = FORMAT
    extensions: tuple[Extension, ...] = ()
    files: dict[str, str] = field(default_factory=dict)
    """A digest of each file that the trials name, as it was before their first launch."""

    @property
    def settings(self) -> Config:
        """The first trial's config, whose launcher, limits, folders and seed hold for them all."""
        return self.trials[0].config

    @property
    def is_search(self) -> bool:
        return self.stock is not None

    @property
    def repeats(self) -> int:
        """How many rounds its trials are to be compared over."""
        return self.extensions[-1].repeats if self.extensions else self.settings.measure.repeats

    def is_added_round(self, number: int) -> bool:
        return bool(self.extensions) and number >= self.extensions[0].first_round

    def short_name(self, index: int) -> str:
        """Return a trial's name; in a search, only what it changes of the default settings."""
        if self.stock is None:
            return self.trials[index].name
        trial, stock = self.trials[index], self.trials[self.stock]
        return AS_TYPED if index == self.stock else trial.changes_from(stock)

    def trials_of_job(self, assigned: tuple[int, ...]) -> tuple[int, ...]:
        """Return the trials that a job runs. A search's also has those that it has added."""
        has_all = self.is_search and not self.extensions
        return tuple(range(len(self.trials))) if has_all else assigned

    def is_added_trial(self, index: int) -> bool:
        return any(index in extension.anchors for extension in self.extensions)

    def added_rounds(self, trial: int) -> list[int]:
        """Return the numbers of the rounds that extensions have given a trial."""
        return [x.first_round + n for x in self.extensions for n in range(x.rounds.get(trial, 0))]

    def planned_launches(self, trial: int) -> int:
        """Return the fewest launches that a trial is to have, unless the sweep is a search."""
        own = 0 if self.is_added_trial(trial) else self.trials[trial].config.measure.repeats
        return own + len(self.added_rounds(trial))


@dataclass(frozen=True)
class Observation:
    """A rank as /proc showed it: over the timed window, or over a whole run that has none."""

    seconds: float
    cpus: str
    """Every CPU that any of its threads was allowed."""
    user_seconds: float = 0.0
    system_seconds: float = 0.0
    minor_faults: int = 0
    major_faults: int = 0
    peak_cores: float = 0.0
    """The cores in use during its busiest stretch, since a command's start-up is not its work."""
    threads: tuple[ThreadRecord, ...] = ()
    peak_memory_bytes: int | None = None
    bytes_by_node: dict[int, int] = field(default_factory=dict)
    """The anonymous memory that it allocated, by NUMA node."""
    memory_policy: str | None = None
    huge_page_bytes: int | None = None
    busy_cores: float | None = None
    """How many of its CPUs were busy on average, whoever ran on them."""
    stolen_cores: float | None = None
    idle_cores_elsewhere: float | None = None
    quota_cores: float | None = None
    throttled_seconds: float | None = None
    intra_op: int | None = None
    inter_op: int | None = None
    allocator: str | None = None
    onednn: bool | None = None
    xla: bool | None = None
    gpu_capability: int | None = None
    """The lowest major compute capability of its NVIDIA GPUs."""
    read_gb_per_s: float | None = None
    write_gb_per_s: float | None = None
    bandwidth_missing: str | None = None
    asks_for_huge_pages: bool | None = None
    """Whether glibc was told to use huge pages. Like `allocator`, read in the busiest process."""
    variables: dict[str, str] = field(default_factory=dict)
    """The knobs' variables that the busiest process started with. One that it lacked is empty."""
    knobs: dict[str, bool | int | float | str | None] = field(default_factory=dict)
    """What the knobs' expressions came to inside the rank, by key."""
    traits: dict[str, str] = field(default_factory=dict)
    """What a script has that a knob could change, each with its FILE:LINE or an empty text."""
    loop: str | None = None
    """The name of the call that is a script's step."""
    input_share: float | None = None
    """The share of its steps' time that a script was seen to wait for input."""
    compute_dtype: str | None = None
    """The type of a script's matrix products and convolutions."""
    framework: str | None = None
    """The framework that did the work. None if there is none, or it cannot be told."""
    runtimes: tuple[str, ...] | None = None
    """The frameworks that it had loaded, and `openmp` and `blas`."""
    readings: dict[str, float] = field(default_factory=dict)
    """What further collectors measured, by name."""
    gpus: tuple[GpuUse, ...] = ()
    gpus_missing: str | None = None
    cpu_watts: float | None = None
    """Like `dram_watts`, of the whole machine, and known only to its first rank."""
    dram_watts: float | None = None
    cpu_watts_missing: str | None = None

    @property
    def cores_used(self) -> float:
        return (self.user_seconds + self.system_seconds) / self.seconds

    @property
    def working_threads(self) -> int:
        """The number of threads that ran for at least 2% of the time."""
        return sum(thread.cpu_seconds >= 0.02 * self.seconds for thread in self.threads)


@dataclass(frozen=True)
class RankRecord:
    """One rank of a finished launch: where it was placed, and what it measured."""

    rank: int
    host: str
    cpus: str
    """The CPUs that it was planned for, or those that it inherited if it is unbound."""
    memory_nodes: str
    gpus: tuple[Gpu, ...] = ()
    bound: bool = True
    is_master: bool = False
    memory_binding_error: str | None = None
    throughput: float | None = None
    steps: int | None = None
    step_ms: tuple[float, ...] = ()
    """An even sample of its steps, in order."""
    metrics: dict[str, float] = field(default_factory=dict)
    observation: Observation | None = None
    left_running: Leftovers | None = None


@dataclass(frozen=True)
class LaunchKey:
    """Which launch of which trial this is."""

    trial: int
    repeat: int
    phase: Phase = "measure"

    @property
    def stem(self) -> str:
        """The name of the launch's files, such as `t0003-r01`."""
        return f"t{self.trial:04}-r{self.repeat:02}"


@dataclass(frozen=True)
class Race:
    """Rounds of one trial beside the default settings, which go on until the outcome is known."""

    trial: int
    rounds: tuple[int, ...] = ()
    """The repeat numbers of its launches."""
    verdict: Literal["open", "faster", "no_faster", "rounding", "disturbed", "unsettled"] = "open"
    gain: float | None = None
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Weighing:
    """A round of the leader, of the leader without each of its changes, and of lower precisions."""

    trial: int
    round: int
    without: dict[str, int] = field(default_factory=dict)
    """By key, the trial that has it as typed."""
    offers: tuple[int, ...] = ()
    additions: tuple[int, ...] = ()
    """The trials that have one more change which is likely to gain."""


@dataclass(frozen=True)
class SearchState:
    """What a tuning search has decided so far."""

    launches: tuple[LaunchKey, ...] = ()
    """Every launch that the search has asked for, in order."""
    winner: int | None = None
    """The trial that it chose to confirm."""
    is_over: bool = False
    idle_keys: tuple[str, ...] = ()
    """The knobs that it stopped varying, since they were seen not to reach the workload."""
    races: tuple[Race, ...] = ()
    """A search without any confirmed its winner in a number of rounds that it had fixed."""
    banked: int | None = None
    """The best trial so far whose gain is confirmed."""
    weighings: tuple[Weighing, ...] = ()
    was_busy: bool = False
    """Whether other people's work kept it from trying other threads and placements."""
    attempts: int = 1
    """How many budgets it has been given: `resume` gives an undecided search another."""
    untried: tuple[str, ...] = ()
    """The choices, as `key=value`, that none of its launches had when it chose its winner."""
    budget: float | None = None
    """The seconds that `tune.budget` came to."""
    dropped: int = 0
    """How many settings it left out because they vary keys that do not reach the workload."""


@dataclass(frozen=True)
class Failure:
    """Why a launch gave no figure."""

    kind: FailureKind
    cause: str
    rank: int | None = None
    """The rank at fault, if one is."""
    last_lines: tuple[str, ...] = ()
    """The last lines of that rank's output."""

    def describe(self) -> str:
        if not self.last_lines:
            return self.cause
        return "\n".join([f"{self.cause}; its last lines:", *self.last_lines])


@dataclass(frozen=True)
class Interleaving:
    """Whether a launch took turns with others, and how that went."""

    turns: int = 0
    """0 if its window was timed in one piece."""
    launches: int = 1
    """How many launches took turns, with this one."""
    left_out: str | None = None
    """Why it took none."""
    worked_while_waiting: bool = False


@dataclass(frozen=True)
class LaunchRecord:
    """One finished launch, which is one observation of its trial."""

    key: LaunchKey
    status: Status
    id: str = ""
    """`${launch.id}`, which also names its logs."""
    job: str = ""
    start: Literal["warm", "cold"] = "cold"
    started: float = 0.0
    seconds: float = 0.0
    """Its own time, without that of the launches that it took turns with."""
    error: str | None = None
    """The text of `failure`, or why a search gave it up."""
    throughput: float | None = None
    unit: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    resolved: dict[str, int] = field(default_factory=dict)
    ranks: tuple[RankRecord, ...] = ()
    shares_cores: bool = False
    """Whether other launches of the pool may have run on its cores."""
    import_seconds: float = 0.0
    """The part of `seconds` spent waiting for a fork server, which later launches do not pay."""
    rounding: float = 0.0
    """The share by which `throughput` may be off because the program rounded what it printed."""
    notes: tuple[Note, ...] = ()
    """What a reader must know of how this launch's figure was taken."""
    failure: Failure | None = None
    versions: dict[str, str] = field(default_factory=dict)
    """The Python and libraries of a program that has its own."""
    interleaving: Interleaving = Interleaving()
    discarded_writes: tuple[str, ...] = ()
    """The first hundred paths and addresses that a rehearsal would have changed."""
    files: dict[str, str] = field(default_factory=dict)
    """A digest of each source file of its own that a script had imported."""
    samples_per_step: float | None = None
    """A script's, over all ranks of its job."""
    samples_from: str | None = None
    forecast: Forecast | None = None
    training: Training | None = None
    """How a script's training began, in its first rank."""
    is_in_round: bool = True
    """Whether it is compared with the other trials' launches that have its repeat number."""

    @property
    def is_probed(self) -> bool:
        """Whether the hook looked at a script's training and traits, whatever it found."""
        seen = self.ranks[0].observation if self.ranks else None
        return seen is not None and seen.input_share is not None

    @property
    def is_of_search(self) -> bool:
        """Whether a search chose its winner by it, so that it is no fair measure of a gain."""
        return self.key.phase in ("search", "weigh")

    @property
    def cause(self) -> str | None:
        """Why it failed, without the program's output."""
        return self.failure.cause if self.failure else self.error


@dataclass(frozen=True)
class JobRecord:
    """A job that was submitted, with the trials that it is to run."""

    id: str
    trials: tuple[int, ...]
    submitted: float
    folder: str = ""
    """The sweep's folder that the job writes to."""


@dataclass(frozen=True)
class JobState:
    """A job's status, with the reason for it."""

    status: Status
    cause: str | None = None
    """Why it waits, or why it ended early."""

    @property
    def is_live(self) -> bool:
        return self.status in (Status.PENDING, Status.RUNNING)
