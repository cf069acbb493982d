"""Starting a launch's supervisors: as forks of a fork server, or under mpiexec or srun."""

import contextlib
import os
import select
import subprocess
import threading
import time
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

import msgspec

from expt import cpulist, frameworks
from expt.config import deferred
from expt.config.schema import Config
from expt.errors import LaunchError
from expt.execution.allocation import Allocation, Starter
from expt.execution.launch.coordinator import START_SECONDS
from expt.execution.messages import Endpoint
from expt.execution.start.fork_server import IMPORT_CPUS_VARIABLE, LEAN, READY, SCRIPT
from expt.execution.start.warm_script import RECIPE_VARIABLE
from expt.lines import last_lines
from expt.placement import environment
from expt.sandbox import library
from expt.workloads.base import BaseWorkload, Workload

_MOST_WARM_SERVERS = 12
"""Each holds about 0.5 GB. Trials that would need more start cold."""


class LoggedProcess:
    """A started program, with its messages kept in a log."""

    def __init__(
        self, starter: Starter, module: list[str], log: Path, *, piped: bool = False
    ) -> None:
        self.log = log
        with log.open("ab") as file:
            self.popen = subprocess.Popen(
                starter.command(*module),
                env=starter.environment,
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else file,
                stderr=file,
                bufsize=0,
                start_new_session=True,
            )

    def failure(self) -> str | None:
        """Return how the program ended, in words, or None while it runs."""
        if self.popen.poll() is None:
            return None
        said = " / ".join(last_lines(self.log, 3))
        return f"what starts the ranks ended with status {self.popen.returncode}: {said}"

    def close(self, patience: float) -> None:
        """Give it `patience` seconds to end, then as long after SIGTERM, then kill it."""
        for stream in filter(None, (self.popen.stdin, self.popen.stdout)):
            stream.close()
        for end in (self.popen.terminate, self.popen.kill):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.popen.wait(patience)
                return
            end()
        self.popen.wait()


def start_supervisors(starter: Starter, endpoint: Endpoint, log_folder: Path) -> LoggedProcess:
    """Start a supervisor for each rank, which will connect to `endpoint`."""
    variables = starter.environment | endpoint.as_variable(starter.rank_variables)
    starter = replace(starter, environment=variables)
    return LoggedProcess(starter, ["expt.execution.rank.measured"], log_folder / "starter.log")


class ForkServer(LoggedProcess):
    """The job's handle on an `expt.execution.start.fork_server` process."""

    def __init__(self, starter: Starter, options: list[str], log: Path) -> None:
        super().__init__(starter, ["expt.execution.start.fork_server", *options], log, piped=True)
        self._output, self._lock = b"", threading.Lock()

    @property
    def has_imported(self) -> bool:
        """Whether `wait_until_ready` has seen it get ready."""
        return READY in self._output

    def wait_until_ready(self, stop: threading.Event) -> None:
        """Wait until the server has done its imports. Raises LaunchError if it ends first."""
        assert self.popen.stdout
        deadline = time.monotonic() + 2 * START_SECONDS
        with self._lock:
            while not self.has_imported and not stop.is_set():
                if time.monotonic() > deadline:
                    self.popen.kill()
                if select.select([self.popen.stdout], [], [], 0.1)[0]:
                    if not (data := self.popen.stdout.read(4096)):
                        self.close(1)
                        raise LaunchError(str(self.failure()))
                    self._output += data

    def fork_supervisors(self, endpoint: Endpoint, count: int) -> None:
        assert self.popen.stdin
        # A dead server is found by `failure`.
        with self._lock, contextlib.suppress(BrokenPipeError, ValueError):
            for rank in range(count):
                self.popen.stdin.write(msgspec.json.encode((endpoint, rank)) + b"\n")


def _runs_only_our_code(workload: BaseWorkload) -> bool:
    is_built_in = type(workload).__module__.startswith("expt.workloads.")
    return is_built_in and isinstance(workload, Workload) and not workload.imports_users_code()


class ForkServers:
    """A plain server, and a warm one for each import-time environment. A dead one is replaced."""

    def __init__(
        self,
        allocation: Allocation,
        log: Path,
        cpus: Collection[int],
        trials: Iterable[Config],
        has_rehearsals: bool,
    ) -> None:
        """Imports stay on `cpus`, if any are given: other cores may be another sweep's."""
        self._has_rehearsals = has_rehearsals
        self._is_lean = all(_runs_only_our_code(config.workload) for config in trials)
        self._allocation, self._log, self._cpus = allocation, log, cpus
        self._servers: dict[str | None, ForkServer] = {}
        self._lock = threading.Lock()

    def plain(self) -> ForkServer:
        with self._lock:
            return self._running(None, [], {})

    def get(self, key: str) -> ForkServer | None:
        """The warm server for a `LaunchSpec.fork_server`. None if there is no room for another."""
        framework, fixed = deferred.filled(msgspec.json.decode(key), {}, os.environ)
        options = [framework, LEAN] if self._is_lean else [framework]
        return self._warm(key, options, {**frameworks.find(framework).rank_defaults, **fixed})

    def for_script(self, key: str, recipe: str, cpus: Collection[int]) -> ForkServer | None:
        """The warm server for a script that imports by this recipe, or None if there is no room.
        A new one imports on `cpus`, the launch's own, as other launches may be running."""
        _, fixed = deferred.filled(msgspec.json.decode(key), {}, os.environ)
        own = {RECIPE_VARIABLE: recipe, IMPORT_CPUS_VARIABLE: cpulist.render(cpus)}
        return self._warm(key + recipe, [SCRIPT], fixed | own | {"PYTHONUNBUFFERED": "1"})

    def pids(self) -> set[int]:
        return {server.popen.pid for server in self._servers.values()}

    def close(self) -> None:
        for server in self._servers.values():
            assert server.popen.stdin
            server.popen.stdin.close()
        for server in self._servers.values():
            server.close(1)

    def _warm(self, key: str, options: list[str], variables: dict[str, str]) -> ForkServer | None:
        with self._lock:
            has_room = len(self._servers.keys() - {None, key}) < _MOST_WARM_SERVERS
            return self._running(key, options, variables) if has_room else None

    def _running(self, key: str | None, options: list[str], fixed: dict[str, str]) -> ForkServer:
        """Return a key's server, started if need be. A warm one imports under `fixed` variables."""
        if key in self._servers and not self._servers[key].failure():
            return self._servers[key]
        starter = self._allocation.fork_server_starter()
        variables = environment.applied(starter.environment, fixed) if key else starter.environment
        if key and self._has_rehearsals:  # loaded later, it could not stand in for the C library
            variables = library.preloaded(variables)
        server = ForkServer(replace(starter, environment=variables), options, self._log)
        if key and self._cpus:
            with contextlib.suppress(OSError):
                os.sched_setaffinity(server.popen.pid, self._cpus)
        self._servers[key] = server
        return server
