"""PyTorch, and Keras on it."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from expt.config.schema import Config
from expt.frameworks import native_pools, ranks
from expt.frameworks.base import Facts, Framework
from expt.frameworks.torch import kineto
from expt.hook._expt_hook.torch.device import TRACE_FILE, TorchDevice
from expt.step import Context
from expt.trace import Trace


class Torch(Framework):
    name, title = "torch", "PyTorch"
    library = re.compile(r"/libtorch_cpu\.so")
    trace_files = TRACE_FILE
    rank_defaults = ranks.keras_variables(name)
    read_after_import = (
        "MKL_NUM_THREADS",
        "MKL_DYNAMIC",
        "OMP_NUM_THREADS",
        "NVIDIA_TF32_OVERRIDE",
    )
    controlled_variables = re.compile("MKL_DYNAMIC")
    speed_variables = re.compile(
        r"(PY)?TORCH(INDUCTOR|DYNAMO)?_(?!HOME$|CUDA_ARCH_LIST$|\w+_DIR$)|ATEN_"
    )

    _gpus: list[int]

    def variables(self, config: Config) -> dict[str, str]:
        ranks.require_keras_backend(config, self.name)
        return super().variables(config)

    def import_variables(self, variables: Mapping[str, str]) -> dict[str, str] | None:
        if native_pools.binds_threads(variables):
            return None
        return super().import_variables(variables)

    def can_fork(self, config: Config, cpus: int) -> bool:
        """OpenMP counts the CPUs as it is loaded, and spins less if it has more threads than that.
        MKL counts the cores, which are the default number of threads."""
        placement = config.placement
        if placement.name == "inherit" and placement.numa_node is placement.socket is None:
            return True  # the rank has the server's own CPUs
        given = ({} if config.shell == "auto" else config.shell) | config.env
        if threads := _asked_threads(given | self.variables(config)):
            return threads <= cpus
        return not placement.smt and placement.name not in ("explicit", "inherit")

    def preload(self) -> None:
        ranks.preload("torch", "torch._dynamo")  # which the first optimizer would import

    def usable_gpus(self, config: Config) -> int:
        return int(ranks.load(self.name, config).cuda.device_count())

    def configure(self, config: Config, context: Context, own_gpus: Sequence[int] | None) -> None:
        torch = ranks.load(self.name, config)
        native_pools.resize("blas")
        if threads := _asked_threads(os.environ):
            torch.set_num_threads(threads)
        elif context.bound and self.can_fork(config, context.cpus):
            torch.set_num_threads(context.cpus)
        ranks.set_up_without_keras(context)
        torch.manual_seed(ranks.seed_of(context))
        if context.gpus:
            visible = torch.cuda.device_count()
            ranks.require_gpus(context, visible, self.title, "a GPU build of PyTorch")
        self._gpus = list(own_gpus or range(context.gpus))
        if own_gpus:
            torch.cuda.set_device(own_gpus[0])

    def synchronize(self) -> None:
        import torch

        for gpu in self._gpus:
            torch.cuda.synchronize(gpu)

    def describe(self, context: Context) -> Facts:
        import torch

        gpus = self._gpus if torch.version.cuda else []
        onednn = torch.backends.mkldnn
        return {
            "intra_op": torch.get_num_threads(),
            "inter_op": torch.get_num_interop_threads(),
            "onednn": bool(onednn.is_available() and onednn.enabled),
            "gpu_capability": min(
                (torch.cuda.get_device_capability(n)[0] for n in gpus), default=None
            ),
        }

    def device(self) -> TorchDevice:
        import torch

        return TorchDevice(torch)

    def read_trace(self, folder: Path) -> Trace:
        return kineto.read(folder / TRACE_FILE)

    def is_out_of_memory(self, error: BaseException) -> bool:
        return type(error).__name__ == "OutOfMemoryError" or "can't allocate memory" in str(error)


def _asked_threads(variables: Mapping[str, str]) -> int:
    """The size that these variables give the intra-op pool, or 0 if they leave it open."""
    return native_pools.asked_threads(variables, "MKL", "OMP")


FRAMEWORK = Torch()
