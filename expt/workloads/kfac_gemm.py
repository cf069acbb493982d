"""What K-FAC's factors cost to compute: aᵀa for every layer of a network."""

import statistics
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from expt.errors import BadKey
from expt.finite import require_finite
from expt.keys import key
from expt.step import Context, Step
from expt.workloads.base import SLOW_CORE_FLOPS, BuiltinStep, Summary, Table
from expt.workloads.kfac_shapes import Kfac


@dataclass(frozen=True)
class KfacGemm(Kfac):
    """A step times each distinct shape once; a pass is those times weighed by their counts."""

    batch: int = key(32, "The batch to measure.", low=1)
    log_batch: int = key(8, "The batch that the log was written at.", low=1)

    def counts(self) -> Counter[tuple[int, int]]:
        """Return how many of the network's layers have each input shape, at `batch`."""
        scale = self.batch / self.log_batch if self.log else 1
        return Counter((max(1, round(s.m * scale)), s.n) for s in self.shapes(self.batch))

    def validate(self, precision: str) -> None:
        super().validate(precision)
        if all(shape.m == shape.n for shape in self.shapes(self.batch)):
            raise BadKey(
                "workload.log",
                f"{self.log} is a log of factors: every shape is n × n, so it has no "
                "batch to rescale. Give a log of inputs, or use it with workload=kfac_bcast.",
            )

    def memory_bytes(self, threads: int, cpus: int) -> int:
        return 4 * sum(m * n + n * n for m, n in self.counts())

    def step_seconds(self) -> float:
        return sum(2 * m * n * n for m, n in self.counts()) / SLOW_CORE_FLOPS

    def build(self, context: Context) -> Step:
        import tensorflow as tf

        from expt.workloads import tensors

        counts = self.counts()
        # Scaled as K-FAC's mean over the batch is, which keeps float16 from overflowing.
        inputs = {(m, n): tensors.uniform((m, n), context, m**-0.5) for m, n in counts}
        gram = tensors.compiled(lambda a: tf.matmul(a, a, transpose_a=True), context)
        tally: defaultdict[str, float] = defaultdict(float, communication=0.0)

        def run() -> list[Any]:
            factors = []
            for shape, matrix in inputs.items():
                start = time.perf_counter()
                factors.append(gram(matrix))
                tensors.wait(context)
                seconds = time.perf_counter() - start
                tally[str(shape)] += seconds
                tally["compute"] += seconds * counts[shape]
            return factors

        def check(factors: list[Any]) -> None:
            for (shape, matrix), factor in zip(inputs.items(), factors, strict=True):
                tensors.require_dtype(factor, context)
                require_finite(factor)
                columns = tensors.exact(matrix[:, -4:])
                what = f"the factor of {shape}"
                tensors.require_close(what, factor[-4:, -4:], columns.T @ columns, context)

        entries = sum((m * n + n * n) * count for (m, n), count in counts.items())
        return BuiltinStep(
            run,
            flops=sum(2 * m * n * n * count for (m, n), count in counts.items()),
            traffic=tf.as_dtype(context.dtype).size * entries,
            check=check,
            clock=lambda: tally["compute"],
            tally=tally,
            summarize=self._summary,
        )

    def _summary(self, tally: dict[str, float], steps: int) -> Summary:
        counts, sizes = self.counts(), self.sizes()
        ms = {shape: 1e3 * tally[str(shape)] / steps for shape in counts}
        every = [ms[shape] for shape in counts.elements()]
        table: Table = [
            {"m": m, "n": n, "count": c, "ms": ms[m, n], "gflops": 2e-6 * m * n * n / ms[m, n]}
            for (m, n), c in counts.items()
        ]
        metrics = {
            "tensors": len(every),
            "total_size": sum(m * n for m, n in counts.elements()),
            "total_tflop": sum(2e-12 * m * n * n for m, n in counts.elements()),
            "total_ms": sum(every),
            "shape_ms_max": max(every),
            "shape_ms_min": min(every),
            "shape_ms_mean": statistics.fmean(every),
            "shape_ms_std": statistics.pstdev(every),
        }
        return Summary(metrics | sizes.metrics, {"shapes": table, **sizes.tables})


WORKLOAD = KfacGemm
