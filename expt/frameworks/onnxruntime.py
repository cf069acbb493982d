"""ONNX Runtime, which runs the `.onnx` files of `workload=model`."""

import importlib
import re
from collections.abc import Sequence
from types import MappingProxyType

from expt.config.schema import Config
from expt.errors import LaunchError
from expt.frameworks.base import Framework
from expt.step import Context


class OnnxRuntime(Framework):
    """It takes its settings as arguments, which the workload passes and observes."""

    name, title = "onnxruntime", "ONNX Runtime"
    library = re.compile(r"/(lib)?onnxruntime[._]")
    pool_name = ""
    trace_files = "onnxruntime_profile_*.json"
    # Its builds report their use to their maker, from a thread that a fork would lose.
    rank_defaults = MappingProxyType({"ORT_DISABLE_TELEMETRY": "1"})

    def preload(self) -> None:
        importlib.import_module("numpy")

    def usable_gpus(self, config: Config) -> int:
        providers = importlib.import_module("onnxruntime").get_available_providers()
        return int("CUDAExecutionProvider" in providers)

    def configure(self, config: Config, context: Context, own_gpus: Sequence[int] | None) -> None:
        if own_gpus and own_gpus[0]:
            raise LaunchError(
                "ONNX Runtime runs on the first GPU that it sees; use placement.gpu_visibility=own"
            )


FRAMEWORK = OnnxRuntime()
