"""Notes on keys that are accepted and do nothing."""

import dataclasses
from collections.abc import Collection, Sequence
from operator import attrgetter

from expt.config.schema import Config, defaults_for
from expt.notes import Note


def key_notes(
    configs: Sequence[Config], *, searching: bool, in_allocation: bool, has_gpus: bool = False
) -> list[Note]:
    """A note for each key that is set away from its default, and that no trial makes use of."""
    reasons = [_idle_keys(config, searching, in_allocation, has_gpus) for config in configs]
    notes = []
    for name, reason in reasons[0].items():
        value_of = attrgetter(name)
        is_set = any(value_of(one) != value_of(defaults_for(one.workload)) for one in configs)
        if is_set and all(name in idle for idle in reasons):
            notes.append(Note("unused_key", f"{name} does nothing {reason}."))
    return notes + [
        Note.doubt(
            "idle_var",
            f"vars.{name} is swept, but some trials run the same whatever it is. "
            f"{_how_to_use(name)}",
        )
        for name in idle_vars(configs)
    ]


def _idle_keys(
    config: Config, searching: bool, in_allocation: bool, has_gpus: bool
) -> dict[str, str]:
    """The keys that would do nothing in this trial, each with the reason."""
    workload = config.workload
    idle = dict.fromkeys(workload.unused_keys(), f"for workload={workload.name}")
    if not searching:
        idle |= dict.fromkeys(("tune.budget", "tune.screen", "tune.allow"), "outside `expt tune`")
    if not config.measure.tolerance:
        keys = ("measure.max_repeats", "measure.stop_on")
        idle |= dict.fromkeys(keys, "without measure.tolerance")
    if not (config.bandwidth.read or config.bandwidth.write):
        idle["bandwidth.channels"] = "without bandwidth.read or bandwidth.write"
    if not has_gpus:
        idle["placement.gpu_visibility"] = "without a GPU, and no rank has one"
    idle |= {x.KEY: why for x in config.knobs(gpus=int(has_gpus)) if (why := x.why_idle())}
    if not in_allocation:
        for name in ("launcher.srun", "launcher.mpi"):
            idle[name] = "outside Slurm"
    if not workload.needs_mpi(2):
        for name in ("launcher.mpi", "launcher.mpiexec"):
            idle[name] = "where the ranks use no MPI"
    return idle


def idle_vars(configs: Sequence[Config]) -> list[str]:
    """Return the swept `vars` that change nothing else in some trials.

    Workloads that can read `vars` with no reference to them are left out.
    """
    plain = [config for config in configs if config.vars and not config.workload.READS_VARS]
    runs = [(repr(dataclasses.replace(config, vars={})), config.vars) for config in plain]

    def is_idle(name: str) -> bool:
        seen: dict[tuple[str, str], object] = {}
        for run, values in runs:
            others = repr(sorted((key, v) for key, v in values.items() if key != name))
            if seen.setdefault((run, others), values.get(name)) != values.get(name):
                return True
        return False

    names = sorted({name for _, values in runs for name in values})
    swept = [name for name in names if any(v.get(name) != runs[0][1].get(name) for _, v in runs)]
    return list(filter(is_idle, swept))


def var_notes(configs: Sequence[Config], referred_to: Collection[str]) -> list[Note]:
    """A note for each of the `vars` that nothing refers to, unless `key_notes` has one."""
    if "vars" in referred_to or any(config.workload.READS_VARS for config in configs):
        return []
    paths = (key.replace("[", ".").replace("]", "").split(".") for key in referred_to)
    used = {path[1] for path in paths if len(path) > 1 and path[0] in ("vars", "")}
    unused = {name for config in configs for name in config.vars} - used
    if unused:
        unused -= set(idle_vars(configs))
    return [
        Note("unused_var", f"vars.{name} does nothing, as no key refers to it. {_how_to_use(name)}")
        for name in sorted(unused)
    ]


def _how_to_use(name: str) -> str:
    return f"Pass '${{vars.{name}}}' as an argument, in env or in another key."
