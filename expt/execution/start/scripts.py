"""Finding out, for each script of a job, whether its launches can start warm.

A script's first launch starts cold. If it gets to its import of TensorFlow in a way that a fork
server can copy, it is ended there and started again warm, so that no launch of it counts cold.
Otherwise it simply runs on. A warm launch checks the same, and on any doubt is repeated cold.
"""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from expt.config import deferred
from expt.config.schema import Config
from expt.execution import estimate
from expt.execution.allocation import Allocation
from expt.execution.start import warm_script
from expt.execution.start.processes import ForkServer, ForkServers
from expt.hook._expt_hook import first_import
from expt.placement import spec as specs
from expt.placement.spec import LaunchSpec
from expt.store.folder import SweepStore

_Script = tuple[tuple[str, ...], str]
"""A command, and the `LaunchSpec.fork_server` of its trial's variables."""


@dataclass(frozen=True)
class _Attempt:
    script: _Script
    server: ForkServer | None
    """None while the script is being probed."""


class ScriptStarts:
    """A launch calls `server`, gives its ranks `variables`, and ends with `must_repeat`."""

    def __init__(self, store: SweepStore, allocation: Allocation, servers: ForkServers) -> None:
        self._store, self._allocation, self._servers = store, allocation, servers
        self._recipes: dict[_Script, str | None] = {}
        """None for a script that starts cold."""
        self._attempts: dict[str, _Attempt] = {}

    def server(self, launch_id: str, config: Config, spec: LaunchSpec) -> ForkServer | None:
        """The server to fork this launch from. None if it is no script, or starts cold."""
        if not (script := self._script(config, spec)):
            return None
        if script not in self._recipes:
            self._attempts[launch_id] = _Attempt(script, None)
            return None
        recipe, cpus = self._recipes[script], {cpu for rank in spec.ranks for cpu in rank.cpus}
        server = self._servers.for_script(script[1], recipe, cpus) if recipe else None
        if server:
            self._attempts[launch_id] = _Attempt(script, server)
        return server

    def variables(self, launch_id: str) -> dict[str, str]:
        if launch_id not in self._attempts:
            return {}
        return {first_import.VARIABLE: deferred.escaped(str(self._request(launch_id)))}

    def must_repeat(self, launch_id: str) -> bool:
        """Whether the attempt that has just ended does not count. If so, its files are removed."""
        if not (attempt := self._attempts.pop(launch_id, None)):
            return False
        request = self._request(launch_id)
        could_not_import = attempt.server is not None and not attempt.server.has_imported
        if not (request.exists() or could_not_import):
            return False
        if attempt.server:
            self._recipes[attempt.script] = None
        else:
            self._recipes.setdefault(attempt.script, request.read_text())
        for folder in (self._store.logs(launch_id), self._store.work(launch_id)):
            shutil.rmtree(folder, ignore_errors=True)
        return True

    def _request(self, launch_id: str) -> Path:
        return self._store.logs(launch_id) / "start_again"

    def _script(self, config: Config, spec: LaunchSpec) -> _Script | None:
        """What tells the launch's script from others. None if it is sure to start cold."""
        if not spec.program or "measure.start" in config.workload.unused_keys():
            return None
        is_only_launch = len(self._store.sweep.trials) == 1 and estimate.launches(config) == 1
        # A scheduler's own variables tell each rank its number, and a script may read those.
        is_numbered = self._allocation.binds_ranks and len(spec.ranks) > 1
        can_fork = specs.can_fork(config, spec.rendezvous, self._allocation.binds_ranks)
        search_path = spec.variables.get("PATH", os.environ.get("PATH"))
        if is_only_launch or is_numbered or not can_fork or spec.ranks[-1].gpus:
            return None
        if not warm_script.is_plain_python(spec.program.argv, search_path):
            return None
        key = specs.fork_server_key(config, spec.variables, spec.shell)
        return (spec.program.argv, key) if key else None
