"""What a trial's keys must satisfy together."""

import dataclasses
import re

from expt import cpulist
from expt.config.schema import Config, Launcher
from expt.errors import BadKey
from expt.hardware import counters

_SWEEP_WIDE = ("launcher", "outputs", "tune")
_STEPS_FOR_P99 = 100
_LEAST_MEMORY = 10**6


def check(config: Config) -> None:
    """Raise BadInput if a trial's keys contradict each other or cannot be used."""
    _check_placement(config)
    _check_gpu_ids(config.launcher)
    if "TF_CONFIG" in config.env and config.workload.rendezvous_for(2) == "tf_config":
        raise BadKey(
            "env.TF_CONFIG", "workload.rendezvous=tf_config sets it. Use one or the other."
        )
    _check_variables("env", config.env)
    _check_variables("shell", {} if config.shell == "auto" else config.shell)
    for name in ("read", "write"):
        event = getattr(config.bandwidth, name)
        if event and not counters.EVENT.fullmatch(event):
            raise BadKey(
                f"bandwidth.{name}",
                f"{event!r} is not a perf event. "
                "Write it as perf does, in quotes: 'amd_df/event=0x07,umask=0x38/'.",
            )
    if config.measure.tolerance and config.measure.max_repeats < config.measure.repeats:
        raise BadKey("measure.max_repeats", "is below measure.repeats. Raise it.")
    if config.tune.max_memory is not None and (config.tune.max_memory_bytes or 0) < _LEAST_MEMORY:
        raise BadKey("tune.max_memory", "must be a size of 1M or more, such as 500M or 64G.")
    if not config.outputs or "\0" in config.outputs:
        raise BadKey("outputs", "is not a folder's name. Give one.")


def check_together(configs: list[Config]) -> None:
    """Raise BadInput if trials differ in a sweep-wide key, or none reads a key that is set."""
    for name in _SWEEP_WIDE:
        if any(getattr(config, name) != getattr(configs[0], name) for config in configs):
            raise BadKey(name, "must be the same in every trial. Run one sweep for each.")
    if any(config.tracking.uri != configs[0].tracking.uri for config in configs):
        raise BadKey("tracking.uri", "must be the same in every trial. Run one sweep for each.")
    has_cpu_lists = any(config.placement.cpus for config in configs)
    if has_cpu_lists and all(config.placement.name != "explicit" for config in configs):
        raise BadKey("placement.cpus", "is read only by placement=explicit. Add that.")


def with_latency_limit(config: Config) -> Config:
    """`config` with enough steps to tell whether it meets `tune.max_latency_ms`, if that is set."""
    if not config.tune.max_latency_ms:
        return config
    if not config.workload.TIMES_STEPS:
        raise BadKey(
            "tune.max_latency_ms",
            "a command's steps cannot be timed. Use workload=python or model.",
        )
    steps = max(config.measure.min_steps, _STEPS_FOR_P99)
    return dataclasses.replace(config, measure=dataclasses.replace(config.measure, min_steps=steps))


def _check_variables(section: str, variables: dict[str, str]) -> None:
    for name, value in variables.items():
        key = f"{section}.{name}"
        if not re.fullmatch(r"[^=\0\s]+", name) or "\0" in value:
            raise BadKey(key, "cannot be an environment variable. Rename it.")
        if name.endswith("_VISIBLE_DEVICES") and name.startswith(("CUDA", "HIP", "ROCR")):
            raise BadKey(key, "use launcher.gpus=[0,1] and placement.gpus_per_rank.")


def _check_placement(config: Config) -> None:
    placement = config.placement
    for entry in placement.cpus:
        try:
            if not cpulist.parse(entry):
                raise ValueError("an entry is empty")
        except ValueError as error:
            raise BadKey("placement.cpus", f"{error}. Write ['0-3','4-7'].") from None
    if placement.name != "explicit":
        return
    if not placement.cpus:
        raise BadKey("placement.cpus", "needs a CPU list for each rank, as in ['0-3','4-7'].")
    if isinstance(placement.ranks, int) and placement.ranks != len(placement.cpus):
        raise BadKey(
            "placement.ranks",
            f"is {placement.ranks}, but placement.cpus has "
            f"{len(placement.cpus)} entries. Give one entry for each rank.",
        )


def _check_gpu_ids(launcher: Launcher) -> None:
    if launcher.gpus and len(set(launcher.gpus)) < len(launcher.gpus):
        raise BadKey("launcher.gpus", "lists a GPU twice. A GPU is lent to one launch at a time.")
    if any(not re.fullmatch(r"\w[\w/-]*", name) for name in launcher.gpus or ()):
        raise BadKey("launcher.gpus", "needs one id in each entry, as in launcher.gpus=[0,1].")
