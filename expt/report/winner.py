"""What a tuning sweep leaves behind: a study file and a shell line."""

from dataclasses import replace

import yaml

from expt import commandline, schedulers
from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult
from expt.config import overrides
from expt.config.schema import GROUPS, Config, Trial
from expt.hardware.topology import Topology
from expt.placement import environment, lanes, real_job
from expt.placement import spec as specs
from expt.placement.spec import LaunchSpec
from expt.schedulers import shell
from expt.store.folder import SweepStore


def study(trial: Trial) -> str:
    """Return the YAML of a study that runs this trial alone."""
    own, command = commandline.split(trial.overrides)
    flags = [text for text in own if text.startswith("--")]
    pairs = (overrides.parse(text, lambda group: ()) for text in own if text not in flags)
    settings = {
        name: values[0] for name, values in pairs if not name.startswith(("tune.", "outputs"))
    }
    if command[1:]:
        settings["workload.argv"] = list(command[1:])
    groups = [{f"override /{name}": settings.pop(name)} for name in GROUPS if name in settings]
    needs = f" It needs {' '.join(flags)!r}." if flags else ""
    body = yaml.safe_dump({"defaults": groups, **settings}, sort_keys=False, allow_unicode=True)
    return f"# The settings that `expt tune` chose.{needs}\n{body}"


def spec_of(store: SweepStore, result: SweepResult, trial: TrialResult) -> LaunchSpec:
    """Return the spec of a real job with the trial's settings, on the machines that it ran on."""
    assert trial.example
    launch = trial.example
    hosts = list(dict.fromkeys(rank.host for rank in launch.ranks))
    machines = (result.machines.get((launch.job, host)) for host in hosts)
    # Without its record a machine has no known GPUs, and the job keeps whichever it finds.
    topologies = [machine.topology if machine else Topology((), ()) for machine in machines]
    config = trial.trial.config
    stored = store.spec(trial.trial.index) or specs.build(
        config, lanes.plan_alone(config, topologies), hosts, scheduler_binds=False
    )
    return real_job.spec_of(stored, trial.trial, topologies)


def shell_line(spec: LaunchSpec, trial: Trial, *, for_file: bool = False) -> str:
    """Return the shell line that starts the trial without expt, and a comment on what it lacks."""
    config = replace(trial.config, launcher=real_job.launcher_of(trial.config.launcher))
    line = schedulers.find(config.launcher).shell_line(spec, config)
    line = shell.as_script(line) if for_file else line
    if needs := beyond_the_line(trial):
        on_one_line = " ".join("; ".join(needs).split())
        line += f"\n# Your program also needs: {on_one_line}."
    if note := hook_note(trial.config):
        line += f"\n# {note}"
    if spec.shares_gpus and not trial.config.takes_gpus and spec.ranks[0].gpus:
        line += "\n# The sweep measured without GPUs. This line keeps them."
    return line


def hook_note(config: Config) -> str | None:
    """Return what the hook does in a real job, and what to do where it cannot be loaded."""
    chosen = [x for x in config.knobs() if x.is_set and x.is_script and x.statements()]
    if not chosen:
        return None
    settings = " ".join(f"{x.KEY.removesuffix('.name')}={overrides.spell(x.value)}" for x in chosen)
    advice = "; ".join(", or ".join(way.advice() for way in x.by_hand()) for x in chosen)
    return (
        f"{settings} is set through PYTHONPATH, by expt's hook in {environment.HOOK_PATH}. If the "
        "job cannot load that (python -I or -E, a container), `expt exec --patch` prints the edit "
        f"to your script: {advice}."
    )


def beyond_the_line(trial: Trial) -> list[str]:
    """Return the trial's settings that no variable or binding can give to another program."""
    config, needs = trial.config, []
    if config.launcher.setup:
        needs.append("the lines of launcher.setup, run first")
    if config.workload.program():
        return needs
    chosen = (knob for knob in reversed(config.knobs()) if knob.is_set)
    needs += filter(None, (knob.left_to_program() for knob in chosen))
    own = ("workload.", "vars.")
    return needs + [f"{key}={value}" for key, value in trial.varied.items() if key.startswith(own)]
