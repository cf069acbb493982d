"""Keeps the hook out of the graphs of torch.compile, and tells when that is at work."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from ..imports import PatchingFinder


def keep_out_of_graphs(*functions: Callable[..., Any]) -> None:
    """Keeps torch.compile from tracing our wrappers. All modules share them, so it would hit its
    limit of recompilations."""

    def skip(_: Any) -> None:
        for function in functions:
            sys.modules["torch._dynamo.eval_frame"].skip_code(function.__code__)

    if hasattr(sys.modules.get("torch._dynamo.eval_frame"), "skip_code"):
        skip(None)
    else:
        PatchingFinder({"torch._dynamo.eval_frame": skip}).install(sys.modules)


@functools.cache
def tests(torch: Any) -> tuple[Callable[[], bool], Callable[[], Any]]:
    """Functions that tell whether torch.compile is tracing, and whether it watches this frame."""
    is_tracing = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", None)
    frames = torch._C._dynamo.eval_frame

    def read_callback() -> Any:
        """Older versions give the callback only to a caller that replaces it."""
        callback = frames.set_eval_frame(None)
        frames.set_eval_frame(callback)
        return callback

    keep_out_of_graphs(read_callback)
    is_compiled = getattr(frames, "get_eval_frame_callback", read_callback)
    return is_tracing or torch._utils.is_compiling, is_compiled


def count_graphs() -> int:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))
