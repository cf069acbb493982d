"""The machine-learning frameworks. Each module or package here defines one, as `FRAMEWORK`."""

from expt import plugins
from expt.config.schema import Config
from expt.frameworks.base import Framework

AUTO = "auto"
"""Stands for the framework of a program, which is known only once that has run."""

_SHARED = (AUTO, "base", "native_pools", "ranks", "xplane")


def for_trial(config: Config) -> Framework:
    return find(config.workload.framework_name(config.env))


def candidates(config: Config) -> list[Framework]:
    """Return the frameworks that the trial may turn out to use, the likeliest first."""
    if (framework := for_trial(config)).name != AUTO:
        return [framework]
    return sorted(every(), key=lambda one: one.name != config.workload.FRAMEWORK)


def fills_cpus(config: Config) -> bool:
    """Whether `threading.intra_op=0` means a thread for each CPU, as far as the config tells."""
    shell = () if config.shell == "auto" else config.shell
    is_sized = any(name.endswith(("_THREADS", "_NPROC")) for name in shell)
    return for_trial(config).fills_cpus and not is_sized


def find(name: str) -> Framework:
    if name == AUTO:
        return plugins.load(__name__, AUTO, "AnyFramework")(every())  # type: ignore[no-any-return]
    found: Framework = plugins.load(__name__, name, "FRAMEWORK")
    return found


def every() -> list[Framework]:
    return [find(name) for name in plugins.names(__name__, _SHARED)]
