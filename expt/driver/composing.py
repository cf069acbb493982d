"""From what a user asked for to frozen trials."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from expt import schedulers
from expt.config import freeze, request
from expt.config.groups import Groups
from expt.config.request import Request
from expt.config.schema import Config, Trial, to_tree
from expt.config.study import Point
from expt.config.vault import Vault
from expt.driver import hydra_scripts, planning
from expt.errors import BadInput, BadKey
from expt.hardware import allocators
from expt.notes import Note
from expt.placement import environment
from expt.placement.plan import confine
from expt.report.console import print_status
from expt.search import space
from expt.workloads.base import Workload

_MANY_SETTINGS = 500


@runtime_checkable
class SizedForGpu(Protocol):
    """A workload whose default sizes are different on a GPU."""

    def sized_for_gpu(self) -> Workload:
        """A copy in which the keys that were left open have their values for a GPU."""


@dataclass(frozen=True)
class Arguments:
    """What a user asked for, on the command line or from Python."""

    overrides: Sequence[str] = ()
    command: Sequence[str] = ()
    config_dirs: Sequence[str | Path] = ()
    expects_sweep: bool = True
    """False if a comma may have been meant as text, as when `-m` is left out."""
    typed: Sequence[str] | None = None
    """The command line's own words. None for a caller in Python."""
    prints_json: bool = False
    vault: Vault = field(default_factory=lambda: Vault(os.environ))

    def groups(self) -> Groups:
        return Groups([Path(folder).expanduser() for folder in self.config_dirs])

    def request(self) -> Request:
        groups = self.groups()
        asked = request.read(self.overrides, self.command, groups, planning.facts_of)
        if self.expects_sweep:
            return asked
        return replace(asked, notes=[*asked.notes, *request.comma_notes(self.overrides, groups)])

    def command_line(self) -> list[str]:
        """The arguments of `expt` that ask for the same, without their secrets."""
        flags = [f"--config-dir={folder}" for folder in self.config_dirs]
        spelled = [*flags, *self.overrides, "-m", *(["--", *self.command] if self.command else [])]
        return self.vault.hide_command_line(spelled if self.typed is None else self.typed)


@dataclass(frozen=True)
class Composed:
    trials: tuple[Trial, ...]
    notes: list[Note]
    is_search: bool = False
    """Whether `tune` chooses among the trials. The first then has the default settings."""


def sweep(arguments: Arguments) -> Composed:
    """One trial for each combination of the swept values."""
    asked = arguments.request()
    trials = frozen(asked, asked.points(), arguments.vault)
    hydra_scripts.check_sweep(trials)
    return Composed(trials, asked.notes)


def search(arguments: Arguments) -> Composed:
    """The default settings, then every other setting that `tune` may try."""
    asked = arguments.request()
    config = frozen(asked, [space.stock(asked)], arguments.vault)[0].config
    _require_tunable(config)
    target = planning.target_of(config, config.placement.nodes)
    installed = [name for name in allocators.PACKAGES if allocators.find(name)]
    wide = space.widened(asked, config, confine(target.topologies[0], config.placement), installed)
    points = wide.points()
    if len(points) >= _MANY_SETTINGS and arguments.typed is not None:
        print_status(f"Checking the {len(points):,} settings of the search.")
    stock, *others = frozen(wide, [space.stock(asked), *points], arguments.vault)
    trials = _distinct(space.named_stock(stock, others), others, asked.swept())
    hydra_scripts.check_sweep(trials)
    return Composed(trials, asked.notes, is_search=True)


def frozen(asked: Request, points: list[Point], vault: Vault) -> tuple[Trial, ...]:
    trials = freeze.freeze(asked, points, vault)
    launcher = trials[0].config.launcher
    with freeze.pointing_at(asked.where):
        schedulers.find(launcher).validate(launcher)
    quotas: dict[str | None, float | None] = {}
    settled, shell = [], environment.settings_in(os.environ)
    for trial in trials:
        if (path := trial.config.placement.topology) not in quotas:
            quotas[path] = planning.cpu_quota_of(trial.config)
        config = _with_shell_fixed(_with_sizes_fixed(trial.config, quotas[path]), shell)
        settled.append(replace(trial, config=config))
    return tuple(settled)


def _with_sizes_fixed(config: Config, cpu_quota: float | None) -> Config:
    """The config with the machine's quota, and a GPU's sizes, written into its open keys.

    They are stored with the trial, so a resumed sweep is sized as it was when it began.
    """
    placement, workload = config.placement, config.workload
    if placement.cpu_quota is None:
        placement = replace(placement, cpu_quota=cpu_quota)
    if placement.asked_gpus and isinstance(workload, SizedForGpu):
        workload = workload.sized_for_gpu()
    return replace(config, placement=placement, workload=workload)


def _with_shell_fixed(config: Config, shell: dict[str, str]) -> Config:
    """Store the variables that ranks keep, so that a later shell cannot change the trial.

    Set-up lines may set others, so with those the job reads its own.
    """
    if config.shell != "auto" or (config.workload.OWN_CODE and config.launcher.setup):
        return config
    return replace(config, shell=shell if config.workload.OWN_CODE else {})


def _require_tunable(config: Config) -> None:
    if not (config.launcher.pack and config.launcher.exclusive):
        raise BadKey(
            "launcher", "a search runs in one exclusive allocation. Leave pack and exclusive true."
        )
    if config.measure.tolerance:
        raise BadKey("measure.tolerance", "a search sets its own repeats. Use tune.budget.")


def _distinct(stock: Trial, others: list[Trial], by_user: list[str]) -> tuple[Trial, ...]:
    """The trials, less derived layouts that do not fit and those that repeat another's launch."""
    if len({(t.config.workload.name, t.config.placement.nodes) for t in (stock, *others)}) > 1:
        raise BadInput("A search compares one workload on one number of nodes. Tune each apart.")
    planner, kept = planning.Planner([stock, *others]), dict[str, Trial]()
    for trial in (stock, *others):
        config = trial.config
        try:
            plan = planner.plan(replace(trial, index=0))
        except BadInput as error:
            key = error.key or ""
            if trial is stock or not key.startswith("placement.") or key in by_user:
                raise
            continue
        rest = {
            name: value
            for name, value in to_tree(config).items()
            if name not in ("placement", "threading")
        }
        kept.setdefault(repr((plan.spec.ranks, plan.resolved, plan.spec.variables, rest)), trial)
    return tuple(replace(trial, index=index) for index, trial in enumerate(kept.values()))
