"""As much of Keras as the hook touches, for tests that need processes but no TensorFlow."""

import os
import time
from pathlib import Path
from types import SimpleNamespace

__version__ = "3.0.stand-in"


def _nothing(*_):
    pass


class Batch:
    shape = (10, 4)


class Model:
    fit = evaluate = predict = test_on_batch = predict_on_batch = __call__ = _nothing

    def train_on_batch(self, batch, work=lambda: time.sleep(0.02)):
        work()

    def save(self, path, seconds=0):
        Path(path).write_text("half")
        time.sleep(seconds)
        Path(f"{path}.new").write_text("whole")
        os.replace(f"{path}.new", path)

    def _flatten_layers(self):
        return []


_HOOKS = [f"on_{p}_batch_{e}" for p in ("train", "test", "predict") for e in ("begin", "end")]
_HOOKS += ["on_epoch_begin", "on_epoch_end"]
backend = SimpleNamespace(backend=lambda: "tensorflow")
callbacks = SimpleNamespace(CallbackList=type("CallbackList", (), dict.fromkeys(_HOOKS, _nothing)))
models = saving = SimpleNamespace()
optimizers = SimpleNamespace(Optimizer=object, legacy=SimpleNamespace(Optimizer=object))
mixed_precision = SimpleNamespace(LossScaleOptimizer=object)
