"""One run of a loop through its iterations: how many are left, and how to leave some out."""

from __future__ import annotations

import gc
import inspect
import operator
from collections.abc import Callable
from typing import Any

from . import loops

Report = Callable[[int], None]
"""Called with a number of iterations, at the moment from which they are missing."""

ATTRIBUTE = "_expt_pass"
"""Under this name, an instrumentor gives an iterator its `InputPass`."""

_OF_SEQUENCES = ("range_iterator", "list_iterator", "tuple_iterator", "iterator")
_MOST_WRAPPERS, _MOST_STAGES = 6, 8


class Pass:
    """A pass that cannot be shortened."""

    can_skip = False
    is_varied = False
    """Whether it is over a short list, such as of stages or models, whose items may all differ."""
    stride = 1
    """How far the loop's variable moves in an iteration."""

    def __init__(self, left: int | None = None) -> None:
        self.left = left
        """The iterations after the current one. None if that is unknown."""

    def skip(self, count: int, report: Report) -> None:
        """Leaves out up to `count` of the coming iterations."""
        raise NotImplementedError


class CountedPass(Pass):
    """A pass whose place is a counter, which `advance` moves."""

    can_skip = True

    def __init__(self, left: int | None, advance: Callable[[int], None]) -> None:
        self.left, self._advance = left, advance

    def skip(self, count: int, report: Report) -> None:
        self._advance(count)
        report(count)


class _SequencePass(Pass):
    can_skip = True

    def __init__(self, iterator: Any) -> None:
        self.left, self._iterator = operator.length_hint(iterator), iterator
        _, [sequence], *_ = iterator.__reduce__()
        if isinstance(sequence, range):
            self.stride = abs(sequence.step)
        self.is_varied = isinstance(sequence, (list, tuple)) and len(sequence) <= _MOST_STAGES

    def skip(self, count: int, report: Report) -> None:
        done = self._iterator.__reduce__()[2] or 0  # from 3.12 on, a range counts from here
        self._iterator.__setstate__(done + count)
        report(count)


class InputPass(Pass):
    """A pass over batches. By default a skip only brings its end nearer."""

    can_skip = True

    def __init__(self, length: int | None) -> None:
        self.left, self.taken = length, 0
        self._coming: tuple[int, int, Report] | None = None
        """A skip that has not been reached: after how many batches, its count and its report."""
        self.has_skipped = False

    def drop(self, count: int) -> int:
        """Drops batches from the input if it can. Returns how many were already on their way."""
        return 0

    def skip(self, count: int, report: Report) -> None:
        if self._coming or not (self.left and self.can_skip):
            return
        on_their_way = self.drop(min(count, self.left))
        if (count := min(count, self.left - on_their_way)) > 0:
            self._coming = self.taken + on_their_way, count, report

    def is_cut_short(self) -> bool:
        """Returns whether the pass must end now. Due before each fetch."""
        if self._coming and self._coming[0] <= self.taken and self.left is not None:
            _, count, report = self._coming
            self.left, self._coming, self.has_skipped = self.left - count, None, True
            report(count)
        return self.has_skipped and not self.left

    def count_taken(self, batches: int = 1) -> None:
        self.taken += batches
        if self.left is not None:
            self.left = max(self.left - batches, 0)


class _Zipped(Pass):
    def __init__(self, members: list[Pass]) -> None:
        self._members = members
        self.left = min((x.left for x in members if x.left is not None), default=None)
        self.can_skip = all(x.can_skip and x.left is not None for x in members)
        self.is_varied = any(x.is_varied for x in members)

    def skip(self, count: int, report: Report) -> None:
        for member in self._members:
            member.skip(count, report if member is self._members[0] else lambda _: None)


def of_iterator(iterator: Any, wrappers: int = 0) -> Pass:
    """Returns the pass of an iterator, seen through `enumerate`, `zip` and progress bars."""
    kind = type(iterator)
    if kind.__module__ == "builtins" and kind.__name__ in _OF_SEQUENCES:
        return _SequencePass(iterator)
    if isinstance(own := getattr(iterator, "__dict__", {}).get(ATTRIBUTE), Pass):
        return own
    inner = _inner_iterators(iterator) if wrappers < _MOST_WRAPPERS else []
    members = [of_iterator(one, wrappers + 1) for one in inner]
    return _Zipped(members) if members else Pass()


def _inner_iterators(iterator: Any) -> list[Any]:
    if type(iterator) in (enumerate, zip, map):
        return [x for x in iterator.__reduce__()[1] if hasattr(type(x), "__next__")]
    if not inspect.isgenerator(iterator) or loops.may_start_again(iterator.gi_code):
        return []
    held = gc.get_referents(iterator, iterator.gi_frame)
    inner = {id(x): x for x in held if hasattr(type(x), "__next__") and x is not iterator}
    return list(inner.values()) if len(inner) == 1 else []
