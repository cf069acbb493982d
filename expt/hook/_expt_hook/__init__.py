"""What expt puts inside a measured program. It reports the calls that may be a loop's steps, and
the supervisor (`expt.rehearsal`) decides what they mean.

It runs in the program's own interpreter, so it needs only Python 3.9 and the standard library.
"""

from __future__ import annotations

import atexit
import json
import os
import sys

from . import imports, jax_functions, keras_models, mpi, tensorflow_functions, torch_modules
from .link import Link
from .profiler import Profiler
from .recorder import Recorder


def install(settings_json: str) -> None:
    """Connects to the supervisor, and patches each framework once the program has imported it."""
    settings = json.loads(settings_json)
    link = Link(settings["socket"], settings["token"])
    link.flush(wait=True)
    recorder = Recorder(link)
    os.register_at_fork(after_in_child=recorder.forget_parent)
    atexit.register(link.finish)
    precision = settings["precision"]
    patches: dict[str, imports.Patch] = {
        "tensorflow": lambda tf: tensorflow_functions.patch(tf, recorder),
        "torch": lambda torch: torch_modules.patch(torch, recorder),
        "torch._dynamo": torch_modules.patch_compiler,
        "safetensors.torch": lambda module: recorder.watch_saves(module, "save_file"),
        "jax": lambda jax: jax_functions.patch(jax, recorder),
        "keras": lambda keras: keras_models.patch(keras, recorder, precision),
        "tf_keras": lambda keras: keras_models.patch(keras, recorder, precision),
    }
    guarded = {name: recorder.guarded(patch) for name, patch in patches.items()}
    sys.meta_path.insert(0, imports.PatchingFinder(guarded, recorder.announce))
    if settings.get("trace"):
        link.start_trace = Profiler(recorder, settings["trace"]).start
        mark_mpi = recorder.guarded(lambda module: mpi.patch(module, recorder))
        sys.meta_path.insert(0, imports.PatchingFinder({"mpi4py.MPI": mark_mpi}, lambda: None))
