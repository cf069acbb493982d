"""Aⁿ + Bⁿ on two devices, in tasks that a master deals to workers."""

from dataclasses import dataclass
from typing import Literal

from expt.keys import key
from expt.step import Context, Step
from expt.workloads.support.base import SLOW_CORE_FLOPS, MpiWorkload

TASKS_A_WORKER = 4


@dataclass(frozen=True)
class Matpow(MpiWorkload):
    """A step is one queue of tasks, worked off. One rank alone does them itself."""

    size: int = key(512, "The matrices' side.", low=1)
    power: int = key(16, "The exponent.", low=1)
    method: Literal["chain", "squaring"] = key("chain", "One product a factor, or by squaring.")
    tasks: int | None = key(None, "Tasks in a step's queue; null is 4 for each worker.", low=1)

    UNIT = "tasks/s"
    RANKS = 2
    HAS_MASTER = True

    def task_flops(self) -> int:
        by_squaring = self.power.bit_length() + self.power.bit_count() - 2
        products = self.power - 1 if self.method == "chain" else by_squaring
        return 2 * products * 2 * self.size**3 + self.size**2

    def memory_bytes(self, threads: int, cpus: int) -> int:
        return 4 * 8 * self.size**2

    def step_seconds(self) -> float:
        return (self.tasks or TASKS_A_WORKER) * self.task_flops() / SLOW_CORE_FLOPS

    def build(self, context: Context) -> Step:
        from expt.workloads.support import powers

        tasks = self.tasks or TASKS_A_WORKER * max(context.world_size - 1, 1)
        if context.rank == 0 and context.world_size > 1:
            return powers.master(self, context, tasks)
        return powers.worker(self, context, tasks)


WORKLOAD = Matpow
