"""What a stretch of a job takes and does."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cost:
    parts: Mapping[str, float] = field(default_factory=dict)
    """Seconds, by the part of the job."""
    steps: float = 0.0
    fetched: float = 0.0
    given: float = 0.0
    """These two are its samples: by the loaders, and by the calls' arguments."""
    tokens: float = 0.0

    @property
    def seconds(self) -> float:
        return sum(self.parts.values())

    def __add__(self, other: "Cost") -> "Cost":
        return total([self, other])

    def __mul__(self, factor: float) -> "Cost":
        parts = {name: factor * seconds for name, seconds in self.parts.items()}
        return Cost(parts, *(factor * count for count in self._counts()))

    def less(self, seconds: float) -> "Cost":
        """Return it with this much taken from its longest parts."""
        parts = dict(self.parts)
        for name in sorted(parts, key=lambda name: -parts[name]):
            taken = min(seconds, parts[name])
            parts[name], seconds = parts[name] - taken, seconds - taken
        return Cost(parts, *self._counts())

    def beyond(self, other: "Cost") -> "Cost":
        """Return what it has more of than `other`, or nothing if that has as many steps."""
        share = 1 - other.steps / self.steps if self.steps else 0.0
        if share <= 0:
            return Cost()
        left = self.seconds - other.seconds
        rest = self * share
        return Cost((self * (left / self.seconds)).parts, *rest._counts()) if left > 0 else rest

    def _counts(self) -> tuple[float, float, float, float]:
        return self.steps, self.fetched, self.given, self.tokens


def total(costs: Iterable[Cost]) -> Cost:
    parts: defaultdict[str, float] = defaultdict(float)
    counts = [0.0] * 4
    for cost in costs:
        for name, seconds in cost.parts.items():
            parts[name] += seconds
        counts = [so_far + more for so_far, more in zip(counts, cost._counts(), strict=True)]
    return Cost({name: seconds for name, seconds in parts.items() if seconds}, *counts)
