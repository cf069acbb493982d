"""How long things will take, before anything has run. Rough, and meant to err on the long side."""

from collections.abc import Iterable

from expt.config.schema import Config
from expt.hardware.topology import Topology
from expt.placement.spec import LaunchSpec
from expt.workloads.base import Workload

IMPORT_SECONDS = 10.0
_FORK_SECONDS = 0.4
_UNTIMED_STEPS = 3
_CORES_A_GPU = 50
_EMULATION = 10
# n cores are taken to be n ** this times as fast as one: 38 times for 128.
_SCALING = 0.75


def launch_seconds(config: Config, warm: bool, cores: float = 1) -> float | None:
    """Return the length of a launch whose ranks each spread a step over so many cores.

    None for work of unknown length: a command, or training in full.
    """
    measure, workload = config.measure, config.workload
    if not isinstance(workload, Workload) or (step := workload.step_seconds()) is None:
        return None
    if config.placement.asked_gpus:
        step /= _CORES_A_GPU
    else:
        step /= cores**_SCALING
        if config.precision.name != "float32":
            step *= _EMULATION
    window = max(measure.seconds, measure.min_steps * step)
    return (
        (_FORK_SECONDS if warm else IMPORT_SECONDS)
        + measure.warmup
        + _UNTIMED_STEPS * step
        + window
    )


def cores_per_step(config: Config, spec: LaunchSpec, topology: Topology) -> float:
    """Return how many cores share the work of one rank's step, on a machine like `topology`."""
    workers = [rank for rank in spec.ranks if rank.machine == 0 and not rank.is_master]
    used = {cpu for rank in workers for cpu in rank.cpus}
    cores = sum(not used.isdisjoint(core.cpus) for core in topology.cores) / max(len(workers), 1)
    limits = [cores, config.threading.intra_op or cores, spec.unbound_cpus or cores]
    threads = max(int(min(limits)), 1)
    if config.workload.resolved(threads, threads) != config.workload.resolved(1, 1):
        return 1  # its step grows with its threads
    return threads


def timeout(config: Config) -> float | None:
    """The longest that one launch may take, in seconds. None if there is no limit."""
    if config.measure.timeout != "auto":
        return config.measure.timeout
    expected = None if config.workload.OWN_CODE else launch_seconds(config, warm=False)
    return expected and round(300 + 10 * expected)


def launches(config: Config) -> int:
    """The most launches that a trial may take."""
    return config.measure.max_repeats if config.measure.tolerance else config.measure.repeats


def total(seconds: Iterable[float | None]) -> float | None:
    """Return the sum, or None if any part is unknown."""
    parts = list(seconds)
    return None if None in parts else sum(part or 0 for part in parts)
