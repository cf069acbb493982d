"""What runs inside a rank, where TensorFlow may be imported."""

import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from expt.config.schema import Config
from expt.errors import LaunchError
from expt.frameworks import native_pools, ranks
from expt.step import Context


def other_keras_backend(variables: Mapping[str, str]) -> str | None:
    """The Keras backend that a trial's variables ask for, unless that is TensorFlow."""
    backend = variables.get("KERAS_BACKEND")
    return backend if backend and backend != "tensorflow" else None


def preload() -> None:
    """Do the slow parts of a rank's start that run no operation."""
    importlib.import_module("tensorflow")
    importlib.import_module("keras")
    ranks.preload()


def usable_gpus() -> int:
    import tensorflow as tf

    return len(tf.config.list_physical_devices("GPU"))


def configure(config: Config, context: Context, own_gpus: Sequence[int] | None) -> None:
    import tensorflow as tf

    _require_backend(config)
    import keras

    native_pools.resize()
    ranks.set_up_keras(keras, context)
    visible = tf.config.list_physical_devices("GPU") if context.gpus else []
    if len(visible) < context.gpus:
        raise LaunchError(
            f"was given {context.gpus} GPUs, but TensorFlow sees {len(visible)}. Install a GPU "
            "build of TensorFlow and its driver, or use placement.gpus_per_rank=0"
        )
    if own_gpus is not None:
        tf.config.set_visible_devices([visible[position] for position in own_gpus], "GPU")


def synchronize() -> None:
    import tensorflow as tf

    tf.test.experimental.sync_devices()


def start_trace(folder: Path) -> None:
    import tensorflow as tf

    with ranks.starting_profiler(tf.errors.OpError, tf.profiler.experimental.Trace):
        tf.profiler.experimental.start(str(folder))


def stop_trace() -> None:
    import tensorflow as tf

    tf.profiler.experimental.stop()


def uses_onednn() -> bool | None:
    try:
        from tensorflow.python.util import _pywrap_util_port

        return bool(_pywrap_util_port.IsMklEnabled())
    except (ImportError, AttributeError):
        return None


def gpu_capability() -> int | None:
    """The lowest major compute capability among the rank's NVIDIA GPUs."""
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    majors = [found["compute_capability"][0] for found in details if "compute_capability" in found]
    return min(majors, default=None)


def _require_backend(config: Config) -> None:
    """Fail the launch unless it runs on the Keras backend that the trial asks for."""
    if not (backend := other_keras_backend(config.env)):
        return
    if not config.workload.BUILDS_OWN_GRAPHS:
        raise LaunchError(
            f"env.KERAS_BACKEND={backend}: workload={config.workload.name} runs only on "
            "TensorFlow. Compare backends with workload=python or a command"
        )
    try:
        loaded = importlib.import_module("keras").backend.backend()
    except (ImportError, ValueError) as error:
        raise LaunchError(
            f"env.KERAS_BACKEND={backend}: Keras cannot load it ({error}). "
            "Check the name, and install that backend"
        ) from None
    if loaded != backend:
        raise LaunchError(f"env.KERAS_BACKEND={backend}: Keras was already loaded with {loaded}")
