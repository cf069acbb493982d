"""Notes how the training begins, so that a change can be checked against the script as typed.

Every launch starts from the same seeds, which are the script's own if it sets any.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
import random
import sys
from collections.abc import Callable
from typing import Any

from .. import protocol
from ..imports import PatchingFinder
from .link import Link

_NOT_FINITE = 1e300  # which JSON can carry


def _seed_libraries() -> None:
    """Seeds each library as it is imported. Ranks differ, as they would without a seed."""
    seed = 20_240_229 + int(os.environ.get("EXPT_RANK") or 0)
    random.seed(seed)
    seeders: dict[str, Callable[[int, Any], None]] = {
        "numpy.random": _seed_numpy,
        "torch": _seed_torch,
        "tensorflow": lambda seed, tensorflow: tensorflow.random.set_seed(seed),
    }

    def apply(name: str, module: Any) -> None:
        with contextlib.suppress(AttributeError):  # a version that its instrumentor will refuse
            seeders[name](seed, module)

    PatchingFinder({name: functools.partial(apply, name) for name in seeders}).install(sys.modules)


def _seed_torch(seed: int, torch: Any) -> None:
    """Not by `torch.manual_seed`, which may import the compiler."""
    torch.default_generator.manual_seed(seed)
    torch.cuda.manual_seed_all(seed)


def _seed_numpy(seed: int, module: Any) -> None:
    module.seed(seed)
    original, seeds, pid = module.default_rng, random.Random(seed), os.getpid()

    @functools.wraps(original)
    def default_rng(seed: Any = None) -> Any:
        return original(seeds.getrandbits(64) if seed is None and os.getpid() == pid else seed)

    module.default_rng = default_rng


def finite(value: Any) -> float:
    return float(value) if math.isfinite(value) else _NOT_FINITE


class Probe:
    """What the instrumentors have noted of the training and of the script's traits."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self.training = protocol.Training([], {})
        self.traits: dict[str, str] = {}
        self.is_on = False
        """It never is in a real job, whose random numbers must stay its own."""

    def start(self) -> None:
        self.is_on = True
        _seed_libraries()

    def guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps code that reads the script's tensors. If it fails, the launch is only unchecked."""

        def run(*args: Any) -> Any:
            try:
                return function(*args) if self.is_on else None
            except Exception as error:
                self.is_on = False
                self._link.add(protocol.Training([], {}))
                text = f"The training could not be checked: {type(error).__name__}: {error}"
                self._link.add(protocol.Caveat(text))
                return None

        return run

    def note(self, **fields: Any) -> None:
        self.training = self.training._replace(**fields)
        self._link.add(self.training)

    def add_update(self, update: protocol.Update) -> None:
        self.note(updates=[*self.training.updates, update])

    def note_traits(self, site: tuple[str, int] | None, **traits: Any) -> None:
        """Notes those that are true, each with the first place where it was seen."""
        place = f"{os.path.abspath(site[0])}:{site[1]}" if site and site[0] else ""
        new = {name: place for name, is_true in traits.items() if is_true}
        if new.keys() - self.traits.keys():
            self.traits = {**new, **self.traits}
            self._link.add(protocol.Traits(self.traits))
