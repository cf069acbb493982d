"""What a workload is: its keys, and the step or the program that they describe."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from expt.errors import BadKey
from expt.keys import key
from expt.notes import Note
from expt.rehearsal.settings import WindowSettings
from expt.sandbox import library
from expt.step import Context, Step
from expt.workloads.loop import ProgramLoop
from expt.workloads.programs import Program
from expt.workloads.readings import Figure, RankRun, add_up

SLOW_CORE_FLOPS = 2e10
"""What time estimates assume of one core."""

LONG_RUN_SECONDS = 60

DTYPES = {"float32": "float32", "mixed": "float16", "bfloat16": "bfloat16"}
POLICIES = {"float32": "float32", "mixed": "mixed_float16", "bfloat16": "mixed_bfloat16"}

Rendezvous = Literal["none", "mpi", "tf_config", "torch"]
FrameworkName = Literal["auto", "tensorflow", "torch", "jax"]
Table = list[dict[str, int | float | str]]


@dataclass(frozen=True)
class Summary:
    """What a workload says of its window. Metrics are averaged over the ranks that give them."""

    metrics: dict[str, float] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class BuiltinStep(Step):
    """A step with the hooks that some built-in workloads need."""

    callers: int = 1
    """Threads that call `run` at once."""
    steps: int | None = None
    """The window's length, where the workload fixes it."""
    begin: Callable[[], None] | None = None
    """Called between the warm-up and the window."""
    clock: Callable[[], float] | None = None
    """Replaces the wall clock, for a step that times a sample of its work and weighs it."""
    tally: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """Running totals, of which the window's share is kept. `items` replaces steps × items;
    `compute` and `communication`, in seconds, become milliseconds a step."""
    summarize: Callable[[dict[str, float], int], Summary] | None = None
    """Gets the window's tally and its number of steps."""
    observed: dict[str, Any] = field(default_factory=dict)
    """Fields of the rank's `Observation` that showed only while the step was built."""


@dataclass(frozen=True)
class BaseWorkload:
    """What every workload has. A subclass's fields are its `workload.*` keys.

    Of its two kinds, a `Workload` builds a step and a `ProgramWorkload` is a process of its own.
    The methods here are the questions that may be asked of either.
    """

    name: str = key("", "The workload.")

    FRAMEWORK: ClassVar[str] = "tensorflow"
    UNIT: ClassVar[str] = "steps/s"
    RANKS: ClassVar[int | Literal["fill"]] = 1
    """What `placement.ranks=auto` means."""
    HAS_MASTER: ClassVar[bool] = False
    """Whether rank 0 only deals out work, on one core and no GPU."""
    OWN_CODE: ClassVar[bool] = False
    """Whether the work is the user's."""
    BUILDS_OWN_GRAPHS: ClassVar[bool] = False
    """Whether the user's code calls the framework, so that only variables can steer it."""
    READS_VARS: ClassVar[bool] = False
    """Whether it can read `vars` with no reference to them."""
    TIMES_STEPS: ClassVar[bool] = True
    """Whether single steps are timed, as a latency limit needs."""
    APPLIES_PRECISION: ClassVar[bool] = True
    """False if the precision reaches it only through a reference to `precision.name`."""

    # Before a sweep starts.

    def completed(self, env: Mapping[str, str]) -> "BaseWorkload":
        """A copy whose `auto` keys are filled in from the user's files, as the sweep stores it."""
        return self

    def validate(self, precision: str) -> None:
        """Raise BadInput for what the keys' types cannot express."""

    def check_runnable(self, world_size: int) -> None:
        """Raise BadInput if it cannot run with this many ranks."""

    def framework_name(self, env: Mapping[str, str]) -> str:
        """The framework to set its ranks up for, given the trial's `env`. `auto` is any."""
        return self.FRAMEWORK

    def unused_keys(self) -> tuple[str, ...]:
        """The keys of other sections that do nothing for this workload."""
        return ()

    def rendezvous_for(self, world_size: int) -> Rendezvous:
        """What makes its ranks one job."""
        return "none"

    def needs_mpi(self, world_size: int) -> bool:
        return self.rendezvous_for(world_size) == "mpi"

    def resolved(self, threads: int, cpus: int) -> dict[str, int]:
        """What the keys that were left open come to, for a rank of this size."""
        return {}

    def whole_run(self) -> object:
        """What identifies a run's work if the run is timed as a whole, else None."""
        return None

    def is_cut_short(self) -> bool:
        """Whether it is work of the user's that expt ends early. Its writes are then discarded."""
        return False

    def writable_paths(self) -> tuple[str, ...]:
        """The paths whose writes are kept even if it is cut short."""
        return ()

    # In a launch.

    def program(self) -> Program | None:
        """The process that is the rank, or None if expt runs the steps itself."""
        return None

    def pacing_ranks(self, world_size: int) -> int:
        """How many ranks must be ready for the window to open, and done for it to close."""
        return world_size

    def combine(self, runs: Sequence[RankRun]) -> Figure:
        """The launch's figure, from each rank's run. Raises LaunchError."""
        raise NotImplementedError

    # In a report.

    def throughput_unit(self) -> str:
        return self.UNIT

    def measuring_method(self) -> str:
        """How the figure is taken, in a few words. Figures of different methods may not compare."""
        return "timed steps"

    def notes(self) -> Iterable[Note]:
        """What a reader must know beside the numbers."""
        return ()

    def step_identity(self) -> object:
        """What decides a step's work, if steps a second cannot be ranked where that differs."""
        return None

    def long_run_hint(self) -> str | None:
        """How to make its launches shorter, for when one takes over `LONG_RUN_SECONDS`."""
        return None

    def adds_up_ranks(self, world_size: int) -> bool:
        """Whether the throughput is a sum over independent ranks."""
        return not self.needs_mpi(world_size)

    def metric_label(self, name: str) -> str:
        return name

    def subject(self) -> str:
        """What it works on, such as a network's name, to label a series in a picture."""
        return self.name

    def straggler_advice(self) -> str | None:
        """An override of its own that would even out its ranks' work."""
        return None


@dataclass(frozen=True)
class Workload(BaseWorkload):
    """A workload whose steps expt runs and times, in a rank of its own."""

    def build(self, context: Context) -> Step:
        """In a rank: the step to time."""
        raise NotImplementedError

    def imports_users_code(self) -> bool:
        """Whether its ranks may load any package, such as a library of custom operations."""
        return self.BUILDS_OWN_GRAPHS

    def fetch(self) -> None:
        """Get the data, before anything is submitted."""

    def memory_bytes(self, threads: int, cpus: int) -> int:
        """The size of a rank's tensors in float32, or 0 if it is not known."""
        return 0

    def step_seconds(self) -> float | None:
        """A rough length of one step on one core, or None if it cannot be known."""
        return None if self.OWN_CODE else 0.05

    def combine(self, runs: Sequence[RankRun]) -> Figure:
        return add_up([run.reading for run in runs], self.needs_mpi(len(runs)))


@dataclass(frozen=True)
class OwnWorkload(BaseWorkload):
    """Work of the user's own, of either kind, which may write files."""

    writable: tuple[str, ...] = key(
        (), "Paths and URLs that a rehearsal really writes, beside `${launch.dir}` and caches."
    )

    OWN_CODE = True

    def is_cut_short(self) -> bool:
        return True

    def writable_paths(self) -> tuple[str, ...]:
        return self.writable

    def check_runnable(self, world_size: int) -> None:
        if "" in self.writable:
            raise BadKey("workload.writable", "has an empty path. Write . for this folder.")
        if self.is_cut_short() and "/" not in self.writable:
            library.path()


@dataclass(frozen=True)
class MpiWorkload(Workload):
    """Its ranks communicate, so they take their steps together."""

    def rendezvous_for(self, world_size: int) -> Rendezvous:
        return "mpi" if world_size > 1 else "none"


@dataclass(frozen=True)
class ProgramWorkload(OwnWorkload):
    """A program of the user's, which runs as a process of its own and is followed from outside."""

    argv: tuple[str, ...] = key((), "The program and its arguments: all that follows `--`.")
    rendezvous: Rendezvous = key("none", "What makes the ranks one job.")
    stdin: str | None = key(None, "A file that each rank reads as its standard input.")
    framework: FrameworkName = key(
        "auto", "The framework whose thread variables are set; auto sets those of all three."
    )

    BUILDS_OWN_GRAPHS = True

    def follow(self, rank: int, window: WindowSettings) -> ProgramLoop | WindowSettings:
        """In a supervisor: the loop that reads the output, or what the hook is to time."""
        raise NotImplementedError

    def giving_up_below(self, throughput: float) -> "ProgramWorkload":
        """A copy whose ranks stop early if they are slower than this, or itself if they cannot."""
        return self

    def program(self) -> Program:
        return Program(self.argv, self.stdin)

    def rendezvous_for(self, world_size: int) -> Rendezvous:
        return self.rendezvous

    def framework_name(self, env: Mapping[str, str]) -> str:
        return self.framework
