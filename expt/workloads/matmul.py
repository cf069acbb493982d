"""Batched matrix products, called eagerly."""

from dataclasses import dataclass, replace
from typing import Any

from expt.finite import require_finite
from expt.keys import key
from expt.step import Context, Step
from expt.workloads.base import SLOW_CORE_FLOPS, Workload

_BATCH_A_THREAD = 32
_GPU_BATCH = 1024
_GPU_CALLS = 16


@dataclass(frozen=True)
class Matmul(Workload):
    batch: int | None = key(
        None, "Products a call; null is 32 for each thread, or 1024 on a GPU.", low=1
    )
    m: int = key(512, "Rows of the left matrix.", low=1)
    k: int = key(128, "Columns of the left matrix, and rows of the right.", low=1)
    n: int = key(256, "Columns of the right matrix.", low=1)
    calls: int | None = key(None, "Calls a step; null is 1, or 16 on a GPU.", low=1)

    UNIT = "matmuls/s"
    RANKS = "fill"

    def sized_for_gpu(self) -> "Matmul":
        """A copy whose steps are long beside the wait for the GPU that ends each of them."""
        return replace(self, batch=self.batch or _GPU_BATCH, calls=self.calls or _GPU_CALLS)

    def measuring_method(self) -> str:
        if (self.calls or 1) == 1:
            return super().measuring_method()
        return f"timed steps of {self.calls} calls"

    def resolved(self, threads: int, cpus: int) -> dict[str, int]:
        return {"batch": self.batch or _BATCH_A_THREAD * threads}

    def memory_bytes(self, threads: int, cpus: int) -> int:
        entries = self.m * self.k + self.k * self.n + self.m * self.n
        return 4 * entries * self.resolved(threads, cpus)["batch"]

    def step_seconds(self) -> float:
        products = (self.batch or _BATCH_A_THREAD) * (self.calls or 1)
        return 2 * self.m * self.k * self.n * products / SLOW_CORE_FLOPS

    def build(self, context: Context) -> Step:
        import numpy as np
        import tensorflow as tf

        from expt.workloads import tensors

        batch = self.resolved(context.threads, context.cpus)["batch"]
        left = tensors.uniform((batch, self.m, self.k), context)
        right = tensors.uniform((batch, self.k, self.n), context)
        product = tensors.compiled(lambda a, b: tf.matmul(a, b), context)
        calls = self.calls or 1

        def run() -> Any:
            for _ in range(calls - 1):
                product(left, right)
            return product(left, right)

        def check(result: Any) -> None:
            tensors.require_dtype(result, context)
            require_finite(result)
            a, b, found = map(np.asarray, (left, right, result))  # TensorFlow is slow to slice once
            for index in {0, batch - 1}:
                expected = tensors.exact(a[index, -16:]) @ tensors.exact(b[index])
                tensors.require_close("the product", found[index, -16:], expected, context)

        return Step(
            run=run,
            items=calls * batch,
            flops=2 * calls * batch * self.m * self.k * self.n,
            traffic=calls * self.memory_bytes(context.threads, context.cpus) / 4 * left.dtype.size,
            check=check,
        )


WORKLOAD = Matmul
