"""ONNX Runtime, which runs the `.onnx` files of `workload=model`."""

import importlib
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

from expt.config.schema import Config
from expt.errors import LaunchError
from expt.frameworks.base import Facts, Framework
from expt.step import Context
from expt.trace import Trace


class InferenceRuntime(Framework):
    """A library that takes its settings as arguments, which the workload passes and observes."""

    title: str
    pool_name = ""  # its threads have no names of their own
    rank_defaults: Mapping[str, str] = MappingProxyType({})
    read_after_import: Collection[str] = ("OMP_NUM_THREADS",)

    def synchronize(self) -> None:
        """A call returns its outputs in the host's memory, so nothing is left to wait for."""

    def describe(self, context: Context) -> Facts:
        return {}

    def start_trace(self, folder: Path) -> None:
        raise LaunchError(f"expt cannot profile {self.title}")

    def stop_trace(self) -> None:
        pass

    def read_trace(self, folder: Path) -> Trace:
        raise LaunchError(f"expt cannot profile {self.title}")

    def is_out_of_memory(self, error: BaseException) -> bool:
        return bool(re.search(r"(?i)failed to allocate|bad.alloc|out of memory", str(error)))


class OnnxRuntime(InferenceRuntime):
    name, title = "onnxruntime", "ONNX Runtime"
    library = re.compile(r"/(lib)?onnxruntime[._]")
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
