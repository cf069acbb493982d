"""TensorFlow, and Keras on it."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

from expt.config.schema import Config
from expt.frameworks import xplane
from expt.frameworks.base import Facts, Framework
from expt.frameworks.tensorflow import pools, registries, runtime
from expt.hardware.proc import Blocked, Thread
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
    name = "tensorflow"
    library = re.compile(r"/libtensorflow")
    pool_name = pools.INTER_OP
    trace_files = xplane.FILES
    # Keras imports matplotlib, and a notebook's backend may not be installed here.
    rank_defaults = MappingProxyType({"KERAS_BACKEND": "tensorflow", "MPLBACKEND": "agg"})
    read_after_import = (
        "TF_NUM_INTRAOP_THREADS",
        "TF_NUM_INTEROP_THREADS",
        "OMP_NUM_THREADS",
        "NVIDIA_TF32_OVERRIDE",
    )

    def controls(self, variable: str) -> bool:
        return bool(_CONTROLLED.fullmatch(variable))

    def reads(self, variable: str) -> bool:
        return bool(_READ.match(variable))

    def import_variables(self, variables: Mapping[str, str]) -> dict[str, str] | None:
        if runtime.other_keras_backend(variables):
            return None  # other backends size their thread pools when they are imported
        return super().import_variables(variables)

    def read_output(self, line: str, facts: Facts) -> None:
        if "oneDNN custom operations are on" in line:
            facts.setdefault("onednn", True)
        elif "Compiled cluster using XLA" in line:
            facts["xla"] = True
        elif "This TensorFlow binary is optimized" in line:
            facts.setdefault("onednn", False)  # it would have been announced before this

    def read_threads(
        self, threads: Iterable[Thread], waits: Mapping[int, Collection[Blocked]], has_gpus: bool
    ) -> Facts:
        threads = list(threads)
        intra_op, inter_op = pools.sizes(threads, waits)
        facts: Facts = {"intra_op": intra_op, "inter_op": inter_op, "xla": None}
        if any(thread.totals.name.startswith("tf_XLA") for thread in threads):
            facts["xla"] = True
        elif inter_op and not has_gpus:
            facts["xla"] = False
        return facts

    def preload(self) -> None:
        runtime.preload()

    def complete_preload(self) -> None:
        registries.complete()

    def usable_gpus(self, config: Config) -> int:
        return runtime.usable_gpus()

    def configure(self, config: Config, context: Context, own_gpus: Sequence[int] | None) -> None:
        runtime.configure(config, context, own_gpus)

    def synchronize(self) -> None:
        runtime.synchronize()

    def describe(self, context: Context) -> Facts:
        capability = runtime.gpu_capability() if context.gpus else None
        return {"onednn": runtime.uses_onednn(), "gpu_capability": capability}

    def start_trace(self, folder: Path) -> None:
        runtime.start_trace(folder)

    def stop_trace(self) -> None:
        runtime.stop_trace()

    def read_trace(self, folder: Path) -> Trace:
        return xplane.read(folder)

    def is_out_of_memory(self, error: BaseException) -> bool:
        return type(error).__name__ == "ResourceExhaustedError"


FRAMEWORK = TensorFlow()
