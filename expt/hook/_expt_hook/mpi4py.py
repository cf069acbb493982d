"""mpi4py: marks its calls in a trace. Its classes cannot be patched, so subclasses stand in."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any

from .core.instrumentors import Instrumentor
from .core.recorder import Recorder
from .protocol import COMMUNICATION_MARK, Member

_COMMUNICATES = re.compile(
    r"i?(all|barrier|bcast|[bsr]?send|recv|gather|scatter|reduce|(ex)?scan|m?probe|neighbor_)"
    r"|wait|test",
    re.IGNORECASE,
)


def patch(mpi: Any, recorder: Recorder) -> None:
    """Communicators that are derived from COMM_WORLD are of its class, and so are marked too."""
    if mpi.Is_initialized():
        recorder.link.add(Member(mpi.COMM_WORLD.Get_rank()))
    if not recorder.settings.trace:
        return
    plain_request = mpi.Request

    def marked(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with recorder.devices.main.mark(COMMUNICATION_MARK):
                result = method(*args, **kwargs)
            return mpi.Request(result) if type(result) is plain_request else result

        return call

    def subclass(base: Any) -> Any:
        methods: dict[str, Any] = {}
        for name in filter(_COMMUNICATES.match, dir(base)):
            method = getattr(base, name)
            is_static = isinstance(inspect.getattr_static(base, name), (classmethod, staticmethod))
            if callable(method):
                methods[name] = staticmethod(marked(method)) if is_static else marked(method)
        return type(base.__name__, (base,), methods)

    mpi.Request = subclass(plain_request)
    mpi.COMM_WORLD = subclass(mpi.Intracomm)(mpi.COMM_WORLD)


INSTRUMENTOR = Instrumentor(
    "mpi4py", oldest="3.0", newest="4.1", patches={"mpi4py.MPI": patch}, runs_loops=False
)
