"""TensorFlow, and Keras on it."""

import importlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from expt.config.schema import Config
from expt.errors import LaunchError
from expt.frameworks import native_pools, ranks, xplane
from expt.frameworks.base import Facts, Framework
from expt.frameworks.tensorflow import pools, registries
from expt.hardware.proc import Thread, Waits
from expt.hook._expt_hook.tensorflow.functions import TensorFlowDevice
from expt.step import Context
from expt.trace import Trace

_CONTROLLED = re.compile(
    r"TF_NUM_\w+_THREADS|TF_OVERRIDE_GLOBAL_THREADPOOL|TF_XLA_FLAGS|TF_CONFIG|TF_DISABLE_MKL"
    r"|TF_ENABLE_AUTO_MIXED_PRECISION\w*|(ONEDNN|DNNL)_\w+"
)
# TF_CLI_, TF_VAR_ and the like are Terraform's.
_READ = re.compile(
    r"TF_(?!CPP_|CLI_|VAR_|LOG(_|$)|TOKEN_|PLUGIN_CACHE|IN_AUTOMATION|INPUT$|WORKSPACE$|DATA_DIR$)"
    r"|XLA_|KERAS_(?!HOME)"
)


class TensorFlow(Framework):
    name, title = "tensorflow", "TensorFlow"
    library = re.compile(r"/libtensorflow")
    pool_name = pools.INTER_OP
    trace_files = xplane.FILES
    rank_defaults = ranks.keras_variables(name)
    read_after_import = (
        "TF_NUM_INTRAOP_THREADS",
        "TF_NUM_INTEROP_THREADS",
        "OMP_NUM_THREADS",
        "NVIDIA_TF32_OVERRIDE",
    )
    controlled_variables = _CONTROLLED
    speed_variables = _READ

    def import_variables(self, variables: Mapping[str, str]) -> dict[str, str] | None:
        if _other_keras_backend(variables):
            return None  # other backends size their thread pools when they are imported
        return super().import_variables(variables)

    def read_output(self, line: str, facts: Facts) -> None:
        if "oneDNN custom operations are on" in line:
            facts.setdefault("onednn", True)
        elif "Compiled cluster using XLA" in line:
            facts["xla"] = True
        elif "This TensorFlow binary is optimized" in line:
            facts.setdefault("onednn", False)  # it would have been announced before this

    def read_threads(self, threads: Sequence[Thread], waits: Waits, has_gpus: bool) -> Facts:
        intra_op, inter_op = pools.sizes(threads, waits)
        facts: Facts = {"intra_op": intra_op, "inter_op": inter_op, "xla": None}
        if any(thread.totals.name.startswith("tf_XLA") for thread in threads):
            facts["xla"] = True
        elif inter_op and not has_gpus:
            facts["xla"] = False
        return facts

    def preload(self) -> None:
        """Do the slow parts of a rank's start that run no operation."""
        importlib.import_module("tensorflow")
        importlib.import_module("keras")
        ranks.preload()

    def complete_preload(self) -> None:
        registries.complete()

    def usable_gpus(self, config: Config) -> int:
        import tensorflow as tf

        return len(tf.config.list_physical_devices("GPU"))

    def configure(self, config: Config, context: Context, own_gpus: Sequence[int] | None) -> None:
        import tensorflow as tf

        _require_backend(config)
        import keras

        native_pools.resize()
        ranks.set_up_keras(keras, context)
        visible = tf.config.list_physical_devices("GPU") if context.gpus else []
        ranks.require_gpus(context, len(visible), self.title, "a GPU build of TensorFlow")
        if own_gpus is not None:
            tf.config.set_visible_devices([visible[position] for position in own_gpus], "GPU")

    def synchronize(self) -> None:
        import tensorflow as tf

        tf.test.experimental.sync_devices()

    def describe(self, context: Context) -> Facts:
        capability = _gpu_capability() if context.gpus else None
        return {"onednn": _uses_onednn(), "gpu_capability": capability}

    def device(self) -> TensorFlowDevice:
        import tensorflow as tf

        return TensorFlowDevice(tf)

    def read_trace(self, folder: Path) -> Trace:
        return xplane.read(folder)

    def is_out_of_memory(self, error: BaseException) -> bool:
        return type(error).__name__ == "ResourceExhaustedError"


def _other_keras_backend(variables: Mapping[str, str]) -> str | None:
    """The Keras backend that a trial's variables ask for, unless that is TensorFlow."""
    backend = variables.get("KERAS_BACKEND")
    return backend if backend and backend != "tensorflow" else None


def _require_backend(config: Config) -> None:
    """Fail the launch unless it runs on the Keras backend that the trial asks for."""
    if not (backend := _other_keras_backend(config.env)):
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


def _uses_onednn() -> bool | None:
    try:
        from tensorflow.python.util import _pywrap_util_port

        return bool(_pywrap_util_port.IsMklEnabled())
    except (ImportError, AttributeError):
        return None


def _gpu_capability() -> int | None:
    """The lowest major compute capability among the rank's NVIDIA GPUs."""
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    majors = [found["compute_capability"][0] for found in details if "compute_capability" in found]
    return min(majors, default=None)


FRAMEWORK = TensorFlow()
