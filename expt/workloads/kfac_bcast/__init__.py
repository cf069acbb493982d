"""What K-FAC's factors cost to decompose and to share."""

import heapq
from dataclasses import dataclass
from typing import Any, Literal

from expt.errors import BadKey
from expt.keys import key
from expt.notes import Note
from expt.step import Context, Step
from expt.workloads.base import BuiltinStep, MpiWorkload, Summary
from expt.workloads.kfac_shapes import Kfac

_SECONDS_A_CUBE = {"eigen": 5e-10, "inverse": 1e-10}


@dataclass(frozen=True)
class KfacBcast(Kfac, MpiWorkload):
    """A step decomposes each factor on its owner, and broadcasts the results.

    LAPACK has no 16-bit routines: a 16-bit trial holds and sends factors in its dtype, and
    decomposes them in float32.
    """

    operation: Literal["eigen", "inverse"] = key("eigen", "What is computed of each factor.")
    assignment: Literal["round_robin", "balanced"] = key("round_robin", "How owners are chosen.")
    factors: Literal["all", "A", "G"] = key("all", "Which of the factors to take.")
    max_dim: int | None = key(1152, "Leave out larger factors; null takes all.", low=1)
    shared_from: int = key(512, "Smaller factors are decomposed by every rank.", low=1)
    damping: float = key(0.003, "Added to the diagonal before inverting.", above=0)

    def chosen(self) -> list[int]:
        """Return the side of each factor that `factors` selects."""
        return [shape.n for shape in self.shapes(1) if self.factors in ("all", shape.side)]

    def dims(self) -> list[int]:
        """Return the sides of the chosen factors that are within `max_dim`."""
        return [n for n in self.chosen() if self.max_dim is None or n <= self.max_dim]

    def owners(self, ranks: int) -> dict[int, int]:
        """The rank that decomposes each shared factor, by the factor's position in `dims`."""
        shared = {index: n for index, n in enumerate(self.dims()) if n >= self.shared_from}
        if self.assignment == "round_robin":
            return {index: turn % ranks for turn, index in enumerate(shared)}
        loads, owners = [(0, rank) for rank in range(ranks)], {}
        for index in sorted(shared, key=lambda index: -shared[index]):
            load, owners[index] = loads[0]
            heapq.heapreplace(loads, (load + shared[index] ** 3, owners[index]))
        return dict(sorted(owners.items()))

    def validate(self, precision: str) -> None:
        super().validate(precision)
        if not self.chosen():
            raise BadKey("workload.factors", f"the log marks no {self.factors} factor. Use all.")
        if not self.dims():
            raise BadKey(
                "workload.max_dim", f"leaves no factor. Give {min(self.chosen())} or more."
            )

    def notes(self) -> tuple[Note, ...]:
        total, kept = len(self.chosen()), len(self.dims())
        note = f"workload.max_dim={self.max_dim} leaves out {total - kept} of {total} factors."
        return (Note("factors_left_out", note),) if kept < total else ()

    def straggler_advice(self) -> str | None:
        return "workload.assignment=balanced" if self.assignment == "round_robin" else None

    def memory_bytes(self, threads: int, cpus: int) -> int:
        return 12 * sum(n * n for n in self.dims())

    def step_seconds(self) -> float:
        return _SECONDS_A_CUBE[self.operation] * sum(n**3 for n in self.dims())

    def build(self, context: Context) -> Step:
        import numpy as np

        from expt.workloads import tensors
        from expt.workloads.kfac_bcast import decomposition
        from expt.workloads.mpi import World

        world, dims, owners = World(context), self.dims(), self.owners(context.world_size)
        factors = [decomposition.factor(n, index, context) for index, n in enumerate(dims)]
        damping = self.damping if self.operation == "inverse" else None
        decompose = tensors.compiled(lambda f: decomposition.compute(f, damping), context)
        dtype = factors[0].dtype.as_numpy_dtype
        eigenvalue_rows = 1 if self.operation == "eigen" else 0
        results = [np.empty((n + eigenvalue_rows, n), dtype) for n in dims]
        mine = [i for i in range(len(dims)) if owners.get(i, world.rank) == world.rank]

        def run() -> None:
            with world.timing("compute"):
                for index in mine:
                    results[index][...] = decompose(factors[index])
            for index, owner in owners.items():
                world.broadcast(results[index], owner)

        def clear_results() -> None:
            """Wipe the warm-up's results, so that the check sees only the window's."""
            for result in results:
                result.fill(np.nan)

        def check(_: Any) -> None:
            for factor, result in zip(factors, results, strict=True):
                decomposition.check(factor, result, damping, context)

        def summarize(tally: dict[str, float], steps: int) -> Summary:
            sizes = self.sizes()
            metrics = {
                "tensors": len(dims),
                "total_size": sum(n * n for n in dims),
                "shared_factors": len(owners),
                "left_out": len(self.chosen()) - len(dims),
                "pass_ms": 1e3 * (tally["compute"] + tally["communication"]) / steps,
            }
            return Summary(metrics | sizes.metrics, sizes.tables)

        return BuiltinStep(
            run,
            items=1 / world.size,
            traffic=2 * sum(results[index].nbytes for index in mine),
            check=check,
            begin=clear_results,
            tally=world.tally,
            summarize=summarize,
        )


WORKLOAD = KfacBcast
