"""What a tuning sweep leaves behind: a study file and a shell line."""

import os

import yaml

from expt.analysis.results import SweepResult, TrialResult
from expt.config import overrides
from expt.config.schema import GROUPS, Trial
from expt.hardware import allocators
from expt.placement import environment, lanes
from expt.report import shell


def study(trial: Trial) -> str:
    arguments = list(trial.overrides)
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    flags = [text for text in arguments[:cut] if text.startswith("--")]
    pairs = (
        overrides.parse(text, lambda group: ()) for text in arguments[:cut] if text not in flags
    )
    settings = {
        name: values[0] for name, values in pairs if not name.startswith(("tune.", "outputs"))
    }
    if arguments[cut + 1 :]:
        settings["workload.argv"] = arguments[cut + 1 :]
    groups = [{f"override /{name}": settings.pop(name)} for name in GROUPS if name in settings]
    needs = f" It needs {' '.join(flags)!r}." if flags else ""
    body = yaml.safe_dump({"defaults": groups, **settings}, sort_keys=False, allow_unicode=True)
    return f"# The settings that `expt tune` chose.{needs}\n{body}"


def shell_line(result: SweepResult, winner: TrialResult) -> str:
    assert winner.example
    config, launch = winner.trial.config, winner.example
    hosts = dict.fromkeys(rank.host for rank in launch.ranks)
    topologies = [result.machines[launch.job, host].topology for host in hosts]
    held = lanes.split([config], topologies[0])[: lanes.needed(config, topologies[0])]
    name = config.runtime.allocator
    path = None if name == "system" else allocators.find(name) or f"lib{name}.so"
    ranks, variables = lanes.plan_on(config, topologies, held), environment.of_trial(config, path)
    line = shell.line(config, ranks, variables, environment.ignored(os.environ))
    if needs := beyond_the_line(winner.trial):
        line += f"\n# Your program also needs: {' '.join('; '.join(needs).split())}."
    return line


def beyond_the_line(trial: Trial) -> list[str]:
    """What the winner had, and no variable or binding can give another program."""
    config, needs = trial.config, []
    if config.launcher.setup:
        needs.append("the lines of launcher.setup, run first")
    if config.workload.name == "command":
        return needs
    if config.precision.xla:
        needs.append("its step compiled with jit_compile=True")
    if config.precision.name != "float32":
        needs.append(f"precision={config.precision.name}")
    own = ("workload.", "vars.")
    return needs + [f"{key}={value}" for key, value in trial.varied.items() if key.startswith(own)]
