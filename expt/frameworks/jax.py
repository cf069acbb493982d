"""JAX, and Keras on it."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from expt.config.schema import Config
from expt.frameworks import native_pools, ranks, xplane
from expt.frameworks.base import Facts, Framework
from expt.hardware.proc import Thread, Waits
from expt.hook._expt_hook.jax.functions import JaxDevice
from expt.step import Context
from expt.trace import Trace


class Jax(Framework):
    name, title = "jax", "JAX"
    library = re.compile(r"/jaxlib/")
    pool_name = "tf_XLAEigen"
    trace_files = xplane.FILES
    rank_defaults = ranks.keras_variables(name)
    read_after_import = ("PJRT_NPROC", "OMP_NUM_THREADS", "NVIDIA_TF32_OVERRIDE")
    speed_variables = re.compile(r"JAX_|NPROC$")

    def variables(self, config: Config) -> dict[str, str]:
        ranks.require_keras_backend(config, self.name)
        return super().variables(config)

    def read_threads(self, threads: Sequence[Thread], waits: Waits, has_gpus: bool) -> Facts:
        pools = Counter(x.totals.pid for x in threads if x.totals.name == self.pool_name)
        return {"intra_op": max(pools.values(), default=None), "inter_op": None, "xla": None}

    def preload(self) -> None:
        ranks.preload("jax.numpy")

    def usable_gpus(self, config: Config) -> int:
        return sum(x.platform == "gpu" for x in ranks.load(self.name, config).local_devices())

    def configure(self, config: Config, context: Context, own_gpus: Sequence[int] | None) -> None:
        jax = ranks.load(self.name, config)
        native_pools.resize()
        ranks.set_up_without_keras(context)
        if not context.gpus:
            return
        visible = [device for device in jax.local_devices() if device.platform == "gpu"]
        ranks.require_gpus(context, len(visible), self.title, "JAX's GPU plugin")
        if own_gpus:
            jax.config.update("jax_default_device", visible[own_gpus[0]])

    def waiting(self, run: Callable[[], Any]) -> Callable[[], Any]:
        """Wait for the step's arrays: a JAX call returns before its work is done, even on a CPU.

        Waiting for every array takes long where there are many, so that is left for a step that
        returns no new one.
        """
        import jax

        previous: set[int] = set()

        def run_and_wait() -> Any:
            nonlocal previous
            result = run()
            arrays = [leaf for leaf in jax.tree.leaves(result) if isinstance(leaf, jax.Array)]
            earlier, previous = previous, set(map(id, arrays))
            if previous <= earlier:
                self.synchronize()
            else:
                jax.block_until_ready(arrays)
            return result

        return run_and_wait

    def synchronize(self) -> None:
        import jax

        jax.block_until_ready([array for array in jax.live_arrays() if not array.is_deleted()])

    def describe(self, context: Context) -> Facts:
        import jax

        devices = jax.local_devices() if context.gpus else []
        capabilities = (str(getattr(device, "compute_capability", "")) for device in devices)
        majors = [int(found[1]) for x in capabilities if (found := re.match(r"(\d+)\.", x))]
        return {"gpu_capability": min(majors, default=None)}

    def device(self) -> JaxDevice:
        import jax

        return JaxDevice(jax)

    def read_trace(self, folder: Path) -> Trace:
        return xplane.read(folder)

    def is_out_of_memory(self, error: BaseException) -> bool:
        return str(error).startswith("RESOURCE_EXHAUSTED")


FRAMEWORK = Jax()
