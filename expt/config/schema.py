"""Every key, with its type, default and meaning. Workloads and knobs declare their own."""

import copy
from dataclasses import dataclass, field, make_dataclass, replace
from operator import attrgetter
from typing import Any, Literal

import msgspec

from expt import knobs, limits, workloads
from expt.config import sizes
from expt.keys import key
from expt.knobs.base import Knob
from expt.notes import Note
from expt.workloads.base import BaseWorkload

GROUPS = ("workload", "placement", "threading", "precision", "launcher")

PlacementName = Literal[
    "compact", "spread", "chiplet", "numa", "gpu", "shared", "explicit", "inherit"
]


@dataclass(frozen=True)
class Placement:
    name: PlacementName = key("compact", "How cores are dealt to ranks.")
    nodes: int = key(1, "Machines that a launch spans.", low=1, high=limits.RANKS)
    ranks: int | Literal["auto", "fill"] = key(
        "auto", "Processes on each machine.", low=1, high=limits.RANKS
    )
    cpus_per_rank: int | Literal["auto"] = key(
        "auto", "Cores a rank, or hardware threads with `smt`; auto is an equal share.", low=1
    )
    gpus_per_rank: int | Literal["auto"] = key(
        "auto", "GPUs a rank; 0 hides them all, and auto shares them out to your own code.", low=0
    )
    gpu_visibility: Literal["auto", "own", "all"] = key(
        "auto", "The GPUs that a rank sees; auto is own, or all for an MPI command."
    )
    smt: bool = key(False, "Use every hardware thread of a core.")
    memory: Literal["local", "bind", "interleave", "none"] = key("local", "The memory policy.")
    numa_node: int | None = key(None, "Confine CPUs and memory to this NUMA node.", low=0)
    socket: int | None = key(None, "Confine them to this allowed socket, counted from 0.", low=0)
    cpus: tuple[str, ...] = key((), "For `explicit`: one CPU list for each rank.")
    topology: str | None = key(None, "An hwloc XML file or a `sys/` dump to plan for.")
    cpu_quota: float | None = key(
        None, "CPUs' worth of time that `fill` and `auto` may use; null is the cgroup's.", above=0
    )

    @property
    def asked_gpus(self) -> int:
        """The GPUs that each rank must have. `auto` requires none."""
        return 0 if self.gpus_per_rank == "auto" else self.gpus_per_rank


def _section_of_knobs(section: str, *fields: tuple[str, Any, Any]) -> type:
    """Return a frozen dataclass with these fields, and one for each knob in the section."""
    declared = [
        (name.partition(".")[2], knob.__annotations__["value"], copy.copy(vars(knob)["value"]))
        for name, knob in knobs.every().items()
        if name.partition(".")[0] == section
    ]
    namespace = {"__module__": __name__}  # where pickle looks for it
    return make_dataclass(section.title(), [*fields, *declared], namespace=namespace, frozen=True)


Threading: Any = _section_of_knobs("threading", ("name", str, key("default", "The option's name.")))
Precision: Any = _section_of_knobs("precision")
Runtime: Any = _section_of_knobs("runtime")
Script: Any = _section_of_knobs("script")


@dataclass(frozen=True)
class Launcher:
    name: str = key("local", "Where launches run.")
    parallel: int | None = key(None, "Launches at once; null is 1, or the pool's size.", low=1)
    gpus: tuple[str, ...] | None = key(None, "GPU ids to use; null is those visible.")
    mpiexec: str | None = key(None, "The program that starts MPI ranks outside Slurm.")
    partition: str | None = key(None, "Slurm's partition.")
    account: str | None = key(None, "Slurm's account.")
    qos: str | None = key(None, "Slurm's quality of service.")
    constraint: str | None = key(None, "The features that nodes must have.")
    mem: str | None = key(None, "Memory a node, such as `64G`; an exclusive job gets all.")
    timeout_min: int | None = key(None, "Each job's time limit; null estimates it.", low=1)
    exclusive: bool = key(True, "Take whole nodes.")
    pack: bool = key(True, "Run trials in one allocation, not as an array.")
    wait: bool = key(True, "Wait for the jobs.")
    setup: tuple[str, ...] = key((), "Shell lines that run first, such as `module load`.")
    python: str | None = key(None, "The interpreter on the nodes; null is this one.")
    mpi: str = key("pmi2", "The plugin for `srun --mpi`.")
    sbatch: dict[str, str] = key({}, "Further sbatch options by name; true is a bare flag.")
    srun: tuple[str, ...] = key((), "Further arguments for every `srun`.")
    ports: str | None = key(
        None, "The ports at which nodes reach a job, as `60001-63000`; null is `SrunPortRange`."
    )

    @property
    def pools_gpus(self) -> bool:
        """Whether launches run side by side, each on GPUs of its own."""
        return self.name == "gpu_pool"


@dataclass(frozen=True)
class Measure:
    repeats: int = key(5, "Launches a trial.", low=1, high=limits.LAUNCHES)
    seconds: float = key(2.0, "The timed window's least length.", low=0)
    min_steps: int = key(1, "Its least number of steps.", low=1)
    warmup: float = key(0.05, "The least seconds of untimed steps after the first step.", low=0)
    timeout: float | Literal["auto"] | None = key(
        "auto", "Seconds a launch; auto is none for your own code, else generous.", above=0
    )
    start: Literal["warm", "cold"] = key("warm", "Fork ranks with their framework imported.")
    interleave: bool | Literal["auto"] = key(
        "auto", "A round's launches take short turns; auto but where that is known to bias."
    )
    seed: int = key(0, "Seeds the inputs and the order of launches.", low=0, high=2**31 - 1)
    tolerance: float | None = key(
        None, "Repeat until the interval is within this share; see `stop_on`.", above=0, high=1
    )
    max_repeats: int = key(30, "The cap for `tolerance`.", low=2, high=limits.LAUNCHES)
    stop_on: Literal["ratio", "throughput"] = key(
        "throughput", "`ratio` also stops a trial whose ratio to the best is tight, or clearly low."
    )


@dataclass(frozen=True)
class Bandwidth:
    read: str | None = key(None, "The perf event for reads; null finds Intel's or AMD's.")
    write: str | None = key(None, "The perf event for writes.")
    channels: int = key(1, "How many channels the counted events stand for.", low=1)
    bytes_per_event: float | None = key(None, "null takes the kernel's scale.", above=0)


@dataclass(frozen=True)
class Tracking:
    uri: str | None = key(None, "MLflow's store; null is `MLFLOW_TRACKING_URI`, else SQLite.")
    experiment: str | None = key(None, "MLflow's experiment; null is one for each workload.")


@dataclass(frozen=True)
class Tune:
    budget: float | Literal["auto"] = key(
        "auto", "Seconds of launches for `expt tune`; auto is 32 launches, 300 to 3600 s.", above=0
    )
    max_latency_ms: float | None = key(None, "The highest p99 step; takes 100 steps.", above=0)
    max_memory: str | None = key(None, "The most that a winner's ranks hold on a node, as `64G`.")
    screen: float = key(
        0.25, "The share of `measure.seconds` that a search's launches may take.", above=0, high=1
    )
    allow: Literal["same", "rounding", "precision"] = key(
        "rounding", "The most that a search's winner may change of a script's training."
    )

    @property
    def max_memory_bytes(self) -> int | None:
        return None if self.max_memory is None else sizes.in_bytes(self.max_memory)


@dataclass(frozen=True)
class Config:
    workload: BaseWorkload = field(default_factory=BaseWorkload)
    placement: Placement = field(default_factory=Placement)
    threading: Threading = field(default_factory=Threading)
    precision: Precision = field(default_factory=Precision)
    launcher: Launcher = field(default_factory=Launcher)
    measure: Measure = field(default_factory=Measure)
    runtime: Runtime = field(default_factory=Runtime)
    script: Script = field(default_factory=Script)
    bandwidth: Bandwidth = field(default_factory=Bandwidth)
    tracking: Tracking = field(default_factory=Tracking)
    tune: Tune = field(default_factory=Tune)
    outputs: str = key("outputs", "The folder for sweeps and the default MLflow store.")
    env: dict[str, str] = key({}, "Further environment variables for the ranks.")
    shell: dict[str, str] | Literal["auto"] = key(
        "auto", "The shell's thread, allocator and XLA variables that ranks keep."
    )
    vars: dict[str, Any] = key({}, "Your own values, to sweep and to refer to.")

    def knobs(self, framework: str | None = None, gpus: int | None = None) -> list[Knob]:
        """Return every knob as this trial has it, with its own framework and GPUs by default."""
        values = {name: attrgetter(name)(self) for name in knobs.every()}
        framework = framework or self.workload.framework_name(self.env)
        gpus = self.placement.asked_gpus if gpus is None else gpus
        shell = {} if self.shell == "auto" else self.shell
        return [
            knob(values[name], values, self.workload, framework, gpus, shell)
            for name, knob in knobs.every().items()
        ]

    def statements(self) -> dict[str, str]:
        """Return the Python that its knobs run once a module is imported, by that module."""
        lines: dict[str, list[str]] = {}
        for knob in self.knobs():
            for module, code in knob.statements().items() if knob.is_set else ():
                lines.setdefault(module, []).append(code)
        return {module: "\n".join(code) for module, code in lines.items()}

    def expressions(self) -> dict[str, str]:
        """Return the Python that reads back the knobs that are set, by key."""
        return {x.KEY: x.EXPRESSION for x in self.knobs() if x.is_set and x.EXPRESSION}

    @property
    def shares_out_gpus(self) -> bool:
        """Whether the ranks divide between them whatever GPUs their machine has."""
        return self.placement.gpus_per_rank == "auto" and self.workload.OWN_CODE

    @property
    def takes_gpus(self) -> bool:
        """Whether the ranks get GPUs on a machine that has some."""
        return self.shares_out_gpus or self.placement.asked_gpus > 0


@dataclass(frozen=True)
class Trial:
    index: int
    name: str
    config: Config
    choices: dict[str, str]
    """Each group's option."""
    varied: dict[str, str]
    """The keys that differ between the sweep's trials, with this trial's values."""
    overrides: tuple[str, ...]
    """The arguments that run this trial alone."""
    notes: tuple[Note, ...] = ()
    retired_method: str | None = None
    """How its figures were taken, if that way no longer exists. It can get no more launches."""
    hid_gpus_unasked: bool = False
    """Whether its `placement.gpus_per_rank=0` was a default, and not the user's choice."""

    def changes_from(self, other: "Trial") -> str:
        """Return its name without the values that `other` has too."""
        changed = (f"{key}={x}" for key, x in self.varied.items() if other.varied.get(key) != x)
        return " ".join(changed) or self.name


def defaults_for(workload: BaseWorkload) -> Config:
    """Return what runs if only this kind of workload is named. Your own code is not bound."""
    placement = Placement("inherit" if workload.OWN_CODE else "compact")
    return Config(type(workload)(workload.name), placement)


def to_tree(config: Config) -> dict[str, Any]:
    tree: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(config))
    return tree


def from_tree(tree: dict[str, Any]) -> Config:
    """Return a config that was validated before. Keys that it lacks take their defaults."""
    workload = workloads.from_stored(tree["workload"])
    return replace(msgspec.convert(tree, Config), workload=workload)


def flattened(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        is_section = isinstance(value, dict)
        flat |= flattened(value, f"{prefix}{name}.") if is_section else {f"{prefix}{name}": value}
    return flat
