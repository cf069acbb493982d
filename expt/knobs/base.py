"""What a knob is: a key, how its value reaches the work, how that is checked, and what to try."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
