"""What a knob is: a key, how its value reaches the work, how that is checked, and what to try."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from expt.notes import Note
from expt.workloads.base import BaseWorkload

ANY = "any"
"""In place of a framework's name: whichever the work uses, if it uses one."""
INFERENCE_RUNTIMES = {"onnxruntime": "ONNX Runtime", "litert": "LiteRT"}


@dataclass(frozen=True)
class NoEffect:
    """The content of a `no_effect` finding. The default advice is to unset the knob."""

    why: str
    evidence: dict[str, float]
    advice: str = ""
    subject: str = ""


@dataclass(frozen=True)
class Profile:
    """What a launch has shown of a script, from which knobs propose what to try next."""

    traits: Mapping[str, str] = field(default_factory=dict)
    """What the hook found in it, such as `loader` or `convolutions`, each with its FILE:LINE."""
    input_share: float = 0.0
    """The share of its steps' time that it was seen to wait for input."""
    step_ms: float = 0.0
    cpus: int = 1
    workers: int = 0
    """Those of its training loader."""
    job_seconds: float | None = None
    epoch_change_share: float = 0.0

    def has(self, *traits: str, but_not: str = "") -> bool:
        return but_not not in self.traits and all(trait in self.traits for trait in traits)


@dataclass(frozen=True)
class ByHand:
    """How a script that has a trait could do what a knob does. It has one of the three ways."""

    trait: str
    argument: str = ""
    """`NAME=VALUE`, for the call at the trait's line. Its name ends in one of the `callees`."""
    callees: tuple[str, ...] = ("DataLoader",)
    statement: str = ""
    """It goes before the loop if it names `{model}`, and else after the import of PyTorch."""
    words: str = ""

    def advice(self) -> str:
        if self.argument:
            return f"pass {self.argument} to {' or '.join(self.callees)}"
        return self.words or f"run {self.statement.replace('{model}', 'model')} before training"


@dataclass(frozen=True)
class Knob:
    """A knob as one trial has it. A subclass sets `KEY`, and declares its type, default and line
    in docs/keys.md as `value: TYPE = key(DEFAULT, TEXT)`. All else is optional."""

    value: Any
    values: Mapping[str, Any]
    """Every knob's value in the trial, by key."""
    workload: BaseWorkload
    framework: str
    gpus: int
    shell: Mapping[str, str]
    """The shell's variables that the ranks keep."""

    KEY: ClassVar[str]
    """`SECTION.NAME`, where the section is one of knobs in `config/schema.py`, as `runtime`."""
    VARIABLES: ClassVar[Mapping[str, str]] = {}
    """The variable that takes the value, by the framework that reads it, or `ANY`."""
    ONLY_FOR: ClassVar[str] = ""
    """The one framework that it reaches, if it does not reach all."""
    USELESS_WITH: ClassVar[Mapping[str, Sequence[Any]]] = {}
    """Other knobs' values beside which it does nothing, by key."""
    EXPRESSION: ClassVar[str] = ""
    """Python that gives its value inside a rank or a script. It may name any imported module."""
    OBSERVED_AS: ClassVar[str] = ""
    """The field of a rank's `Observation` that shows what a default of null came to."""
    MAY_BE_PRUNED: ClassVar[bool] = True
    """Whether `tune` may stop varying it once it is seen to do nothing, or to lose."""
    IS_INSIDE: ClassVar[bool] = False
    """Whether it changes a script from inside, and so wins only if the training check passes."""
    MAY_REDRAW: ClassVar[bool] = False
    """Whether it may give a model's dropout other random numbers."""

    @classmethod
    def default(cls) -> Any:
        return vars(cls)["value"].default

    @property
    def is_set(self) -> bool:
        return bool(self.value != self.default())

    @property
    def is_program(self) -> bool:
        """Whether the work is a command or a script, and not steps in expt's own rank."""
        return self.workload.program() is not None

    @property
    def is_script(self) -> bool:
        """Whether the work is a program with expt's hook inside it."""
        return self.is_program and self.workload.TIMES_STEPS

    def is_rank_of(self, framework: str) -> bool:
        """Whether the work is steps in expt's own rank, on this framework."""
        return self.framework == framework and not self.is_program

    # Delivery. These are called only if it is set, so a default changes nothing.

    def variables(self) -> dict[str, str]:
        """Return the ranks' environment variables. By default true is 1, and false is 0."""
        text = str(int(self.value) if isinstance(self.value, bool) else self.value)
        return {x: text for reader, x in self.VARIABLES.items() if reader in (self.framework, ANY)}

    def library(self) -> str | None:
        """Return the library to preload, by its name in `hardware/allocators.py`."""
        return None

    def statements(self) -> dict[str, str]:
        """Return Python to run once a module is imported, by that module, which it may name.

        It runs in expt's own rank, or in a script through the hook, under `exec` too.
        """
        return {}

    def by_hand(self) -> list[ByHand]:
        """Return how a script's own lines could do what its `statements` do."""
        return [ByHand("model", statement=code) for code in self.statements().values()]

    def left_to_program(self) -> str | None:
        """Return what a real job must do itself, if the trial ran in expt's own rank."""
        return None if self.variables() else "; ".join(self.statements().values()) or None

    # Whether it reaches the work.

    def clash(self) -> str | None:
        """Return the key of a knob that has one of the values in `USELESS_WITH`."""
        return next((x for x, some in self.USELESS_WITH.items() if self.values[x] in some), None)

    def why_idle(self) -> str | None:
        """Return the end of "KEY does nothing …", if that is known before any launch."""
        if self.is_program and not self.is_script and self.statements() and not self.variables():
            return "for a command, which has no hook inside it"
        return (key := self.clash()) and f"with {key}={self.values[key]}"

    def why_ignored(self) -> str | None:
        """Return why `framework`, which a launch was seen to use, takes no notice of it."""
        return None if self.ONLY_FOR in ("", self.framework) else f"only {self.ONLY_FOR} reads it"

    def read_back(self, seen: Any, rank: Any) -> NoEffect | None:
        """Return what shows that the value was not in force in a rank, even if it is the default.

        `seen` and `rank` are an `Observation` and a `RankRecord` of `store/records.py`. By default
        the work must have started with the knob's variables, and `EXPRESSION` must give its value.
        """
        if not self.is_set:
            return None
        if (found := seen.knobs.get(self.KEY, self.value)) != self.value:
            return NoEffect(f"it was {found} in the loop; the program sets it", {"active": 0})
        for name, text in self.variables().items():
            if seen.variables.get(name, text) != text:
                return NoEffect(f"{name} did not reach the process that works", {"active": 0})
        return None

    def why_invalid(self, seen: Any) -> str | None:
        """Return why a rank's figure would mislead so much that its launch must fail."""
        return None

    def notes(self, seen: Any) -> list[Note]:
        """Return what a reader must know beside a rank's figure."""
        return []

    # In `tune`.

    def values_to_try(self) -> list[Any]:
        """Return the values to search for this workload and framework, or none."""
        return []

    def likely_gains(self) -> dict[Any, float]:
        """Return the share that a value is assumed to gain. It orders the first launches."""
        return {}

    def proposals(self, profile: Profile) -> dict[Any, float]:
        """Return the values that apply to a script, each with the share that it is assumed to gain.

        They are tried on the best settings so far. Those that gain over 0 are first tried together.
        """
        return {}


class Edit(Knob):
    """A `script.*` key, which a module of the hook's `edits` applies. Null changes nothing."""

    NEEDS: ClassVar[str]
    """What a script must have for it to apply."""

    IS_INSIDE = True

    def __init_subclass__(cls) -> None:
        cls.EXPRESSION = cls.EXPRESSION or f"applied.get({cls.KEY!r})"

    def in_torch(self, module: str) -> dict[str, str]:
        return edit_in("torch", module, f"change({self.KEY!r}, {self.value!r})")

    def in_keras(self) -> dict[str, str]:
        calls = {x: f"change({x!r}, {self.KEY!r}, {self.value!r})" for x in ("keras", "tf_keras")}
        return {x: edit_in(x, "keras_fit", call)[x] for x, call in calls.items()}

    def edits(self) -> dict[str, str]:
        """Return its statements for a script."""
        raise NotImplementedError

    def statements(self) -> dict[str, str]:
        return self.edits() if self.is_script else {}

    def why_idle(self) -> str | None:
        return None if self.is_script else "outside workload=script"

    def read_back(self, seen: Any, rank: Any) -> NoEffect | None:
        if self.is_set and self.is_script and seen.knobs.get(self.KEY) != self.value:
            return NoEffect(f"it needs {self.NEEDS}", {"active": 0})
        return None


def edit_in(library: str, module: str, call: str) -> dict[str, str]:
    """Return the statement that calls a module of the hook's `edits` once a library is imported."""
    return {library: f"from _expt_hook.edits import {module}; {module}.{call}"}
