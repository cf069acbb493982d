"""The instrumentor of safetensors: writing a file of weights is a checkpoint."""

from .core.instrumentors import Instrumentor

INSTRUMENTOR = Instrumentor(
    "safetensors",
    oldest="0.3",
    newest="0.8",
    patches={
        "safetensors.torch": lambda module, recorder: recorder.watch_saves(module, "save_file")
    },
    runs_loops=False,
)
