"""The config groups: their options, and Hydra's composition of one option from each."""

import contextlib
import copy
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from expt import plugins, workloads
from expt.config import references
from expt.config.options import SCHEME
from expt.config.overrides import spell
from expt.config.schema import GROUPS
from expt.errors import BadInput, BadKey, suggest

PACKAGE = "expt.conf"

_HYDRA_LOCK = threading.Lock()


class Groups:
    """The options in expt's own `conf/` and in the user's `--config-dir` folders."""

    def __init__(self, config_dirs: Sequence[Path] = ()) -> None:
        for folder in config_dirs:
            if not folder.is_dir():
                raise BadInput(f"--config-dir: {folder} is not a folder. Check the path.")
        self.config_dirs = [folder.absolute() for folder in config_dirs]
        self._folders = [Path(str(resources.files(PACKAGE))), *self.config_dirs]
        self._found: dict[str, dict[str, Path]] = {}
        self._composed: dict[tuple[str, ...], tuple[dict[str, Any], dict[str, str]]] = {}

    def options(self, group: str) -> list[str]:
        """Return the names of a group's options. A workload is one even if it has no file."""
        without_file = workloads.names() if group == "workload" else ()
        return list(dict.fromkeys([*self._files(group), *without_file]))

    def _files(self, group: str) -> dict[str, Path]:
        """Return each option's file. A user's replaces a shipped one of the same name."""
        if group not in self._found:
            files = [path for top in self._folders for path in sorted((top / group).glob("*.yaml"))]
            # Numbered options in the order of their numbers: omp2 before omp16.
            files.sort(key=lambda path: (path.stem.rstrip("0123456789"), len(path.stem)))
            self._found[group] = {path.stem: path for path in files}
        return self._found[group]

    def require(self, group: str, option: object) -> Path:
        """Return an option's file. Raises BadInput, with the nearest name, if there is none."""
        options = self._files(group)
        if not isinstance(option, str) or option not in options:
            hint = suggest(option, self.options(group))
            if group == "precision" and str(option).lower() in ("float16", "fp16", "half"):
                hint = "For float16, write precision=mixed."
            elif group == "study" and os.path.isfile(f"{option}.yaml"):
                hint = f"For the file here, write study={option}.yaml."
            raise BadKey(group, f"there is no option {spell(option)}. {hint}")
        return options[option]

    def compose(self, chosen: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
        """Return what these options' files set, and the option in force in every group.

        Composing takes 0.1 s, so it is done once for each combination.
        """
        for group, option in chosen.items():
            if str(option) not in self._files(group) and _is_implemented(group, str(option)):
                tree, choices = self.compose({g: x for g, x in chosen.items() if g != group})
                return tree | {group: {"name": option}}, choices | {group: str(option)}
        overrides = tuple(f"{group}={spell(chosen[group])}" for group in GROUPS if group in chosen)
        if overrides not in self._composed:
            files = [self.require(group, option) for group, option in chosen.items()]
            try:
                tree, choices = self.through_hydra(overrides)
            except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
                own = [str(path) for path in files if self._folders[0] not in path.parents]
                cause = " ".join(str(error).split("Config search path")[0].split())
                raise BadInput(f"{', '.join(own or overrides)}: {cause[:400]}") from None
            self._require_scheduler(tree.get("launcher"), choices["launcher"])
            self._composed[overrides] = tree, choices
        return copy.deepcopy(self._composed[overrides])

    def _require_scheduler(self, launcher: object, option: str) -> None:
        """Refuse a launcher with no name, which would run a cluster's sweep on its login node."""
        if not (isinstance(launcher, dict) and launcher.get("name")):
            raise BadInput(
                f"{self._files('launcher').get(option, option)}: names no scheduler. Add the line "
                "`name: slurm`, or `name: local` for this machine."
            )

    def through_hydra(self, overrides: Sequence[str]) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the tree and the choices that Hydra composes from these overrides, uncached."""
        search = spell([f"{SCHEME}://{folder}" for folder in self.config_dirs])
        limited = references.watched(references.Trace())  # merging may follow a reference
        with _exclusive_hydra(), initialize_config_module(PACKAGE, version_base="1.3"), limited:
            config = compose("config", [f"hydra.searchpath={search}", *overrides], True)
        tree: Any = OmegaConf.to_container(config)
        choices = tree.pop("hydra")["runtime"]["choices"]
        return tree, {group: choices[group] for group in GROUPS}


def _is_implemented(group: str, option: str) -> bool:
    """Return whether an option is a workload or a scheduler, which needs no file of its own."""
    if group == "workload":
        return option in workloads.names()
    return group == "launcher" and option in plugins.names("expt.schedulers")


@contextlib.contextmanager
def _exclusive_hydra() -> Iterator[None]:
    """Give the block an uninitialised Hydra, and restore the caller's afterwards.

    Hydra's state is global, and our caller may be another thread or a Hydra application.
    """
    with _HYDRA_LOCK:
        state = GlobalHydra.instance()
        callers, state.hydra = state.hydra, None
        try:
            yield
        finally:
            GlobalHydra.instance().hydra = state.hydra = callers
