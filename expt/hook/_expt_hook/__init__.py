"""What expt puts inside a measured program. It reports the calls that may be a loop's steps, and
the supervisor (`expt.rehearsal`) decides what they mean.

It runs in the program's own interpreter, so it needs only Python 3.9 and the standard library.
Each file or folder that is named after a library holds that library's instrumentor.
"""

from __future__ import annotations

import atexit
import json
import os
import sys

from . import protocol
from .core import statements
from .core.instrumentors import InstrumentingFinder
from .core.link import Link
from .core.profiler import Profiler
from .core.recorder import Recorder


def install(settings_json: str) -> None:
    """Connects to the supervisor, and patches each library once the program has imported it."""
    settings = protocol.Settings(**json.loads(settings_json))
    link = Link(settings.socket, settings.token)
    link.flush(wait=True)
    recorder = Recorder(link, settings)
    recorder.probe.start()
    os.register_at_fork(after_in_child=recorder.forget_parent)
    atexit.register(link.finish)
    sys.meta_path.insert(0, InstrumentingFinder(recorder))
    statements.install()
    if settings.trace:
        link.start_trace = Profiler(recorder, settings.trace).start
