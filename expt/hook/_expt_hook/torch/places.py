"""Marks PyTorch's operations in a trace with the layer and the line that called them.

That takes some 15 µs a call, so only the first whole step is marked. The later ones are timed.
"""

from __future__ import annotations

import collections
import gc
import inspect
import os
import sys
from types import FrameType
from typing import Any

from ..core import user_code
from . import compiler

PLACE_MARK = "expt place"
"""Names a call in a trace. Whether gradients are on, the layer and the line follow, after `|`."""
STEP_MARK = "expt step"
"""Names a moment at which a step may have ended. What tells it from other such places follows."""


class Marker:
    """Marks the calls of the thread that creates it.

    It leaves them alone where a `TorchFunctionMode` would change what runs: torch.compile would
    compile again, and attention would leave its fast path for inference.
    """

    def __init__(self, torch: Any) -> None:
        self._torch, self._places = torch, _Places(torch)
        self._mark = getattr(
            torch._C._profiler, "_RecordFunctionFast", torch.profiler.record_function
        )
        self._ends: collections.Counter[int] = collections.Counter()
        self._mode, self._is_on = None, False
        if not compiler.count_graphs() and (torch.is_grad_enabled() or not _has_attention(torch)):
            methods = {"__torch_function__": lambda _, *rest, **named: self._call(*rest, **named)}
            self._mode = type(
                "Marking", (torch.overrides.TorchFunctionMode,), methods
            )().__enter__()
            self._is_on = True
            os.register_at_fork(after_in_child=self.stop)

    def end_step(self, source: object) -> None:
        """A whole step has been marked once each source that may end one has come twice."""
        self._ends[id(source)] += 1
        if min(self._ends.values()) > 1:
            self.stop()
        with self._mark(f"{STEP_MARK} {id(source)}"):
            pass

    def stop(self) -> None:
        """Inside another mode or one of its own calls, the mode cannot be left, and only idles."""
        self._is_on = False
        if (
            self._mode is not None
            and self._torch.overrides._get_current_function_mode() is self._mode
        ):
            self._mode.__exit__(None, None, None)

    def _call(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if name in ("backward", "grad"):
            function = inspect.unwrap(function)  # the hook has seen this call already
        if name == "__get__" or not self._is_on:
            return function(*args, **(kwargs or {}))
        with self._mark(self._places.name(sys._getframe(1))):
            return function(*args, **(kwargs or {}))


def _has_attention(torch: Any) -> bool:
    return any(issubclass(type(x), torch.nn.MultiheadAttention) for x in gc.get_objects())


class _Places:
    def __init__(self, torch: Any) -> None:
        self._torch, self._module_call = torch, torch.nn.Module._call_impl.__code__
        self._layers: dict[int, tuple[str, Any]] = {}
        """By a module's id: its name, and the module, so that no other gets that id."""

    def name(self, frame: FrameType | None) -> str:
        """Returns the mark of a call from this frame."""
        layer = line = ""
        while frame is not None and not (layer and line):
            code = frame.f_code
            if code is self._module_call:
                layer = layer or self._layer(frame)
            elif not line and user_code.is_own(code.co_filename) and code.co_filename[:1] != "<":
                line = f"{code.co_filename}:{frame.f_lineno}"
            frame = frame.f_back
        # Older profilers write a quotation mark into their JSON as it is.
        return f"{PLACE_MARK}|{self._torch.is_grad_enabled():d}|{layer}|{line}".replace('"', "'")

    def _layer(self, frame: Any) -> str:
        """Returns the name of a call's module, by its path in the outermost one being called."""
        module = frame.f_locals["self"]
        if id(module) not in self._layers:
            root = module
            while frame is not None:
                root = frame.f_locals["self"] if frame.f_code is self._module_call else root
                frame = frame.f_back
            if "DataParallel" in type(root).__name__:
                root = getattr(root, "module", root)
            for path, one in root.named_modules(prefix=type(root).__name__):
                label = path if one is root else f"{path} ({type(one).__name__})"
                self._layers.setdefault(id(one), (label, one))
        return self._layers.setdefault(id(module), (type(module).__name__, module))[0]
