"""Running a real job with the settings of one of a sweep's trials."""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from expt import commandline, schedulers
from expt.analysis.decision import choosing
from expt.analysis.summary.results import SweepResult, ranking_only
from expt.analysis.summary.trial import TrialResult, missed_limits
from expt.config import deferred, launchers, substitution
from expt.config.schema import Launcher, Trial
from expt.driver import changes, hydra_scripts, programs, refitting, state, watching
from expt.errors import BadInput, LaunchError
from expt.execution.allocation import Allocation
from expt.execution.launch import foreground
from expt.execution.rank import watcher
from expt.hardware.machine import Machine
from expt.placement import real_job
from expt.placement.spec import LaunchSpec
from expt.report import answer, winner
from expt.store import runs, scaling
from expt.store.folder import SweepStore, new_id
from expt.store.records import Status
from expt.workloads.programs import Program

Tell = Callable[[str], None]


@dataclass(frozen=True)
class Request:
    trial: str = choosing.BEST
    command: Sequence[str] = ()
    """Empty for the trial's own."""
    timeout_min: int | None = None
    partition: str | None = None


def sweep_for(name: str | None, outputs: Path, command: Sequence[str], tell: Tell) -> SweepStore:
    """Return the sweep that is named, else the latest one of the command's program.

    With no command it is the latest of all. A folder of sweeps stands for `outputs`.
    """
    store = SweepStore.find(name, outputs)
    if name and Path(name).expanduser().absolute() == store.path.parent:
        outputs, name = Path(name).expanduser(), None
    if name or not command:
        return store
    return programs.latest_sweep(command, outputs, lambda text: tell(f"warning: {text}"))


class RealJob:
    """A trial's LaunchSpec with the command to run. `tell` gets each line for the user."""

    def __init__(self, store: SweepStore, request: Request, tell: Tell) -> None:
        self._tell, self._store, result = tell, store, _ranked(store)
        chosen = self._chosen = _choose(result, request)
        choosing.require_measured(chosen)
        trial, stored = chosen.trial, winner.spec_of(store, result, chosen)
        self._scheduler = schedulers.find(trial.config.launcher)
        launcher = self._launcher_for(trial.config.launcher, request)
        self._config = replace(trial.config, launcher=launcher)
        self._directory, self._is_limited = os.getcwd(), bool(request.timeout_min)
        used: Collection[str] = ()
        if request.command:
            filled = substitution.fill(request.command, trial.config)
            hydra_scripts.check(request.command, store.sweep.trials)
            argv, used = filled.argv, filled.keys
            if launch := self._launch_in(argv, stored):
                self._take_options(launch, request)
                changed_env = dict(launch.env.items() - trial.config.env.items())
                argv, stored = (
                    launch.argv,
                    replace(stored, variables=stored.variables | changed_env),
                )
        elif stored.program:
            argv = stored.program.argv
        else:
            raise BadInput(
                f"workload={trial.config.workload.name} has no command of its own. "
                "Give yours: expt exec -- python train.py"
            )
        self._spec = replace(stored, program=Program(argv))
        assert chosen.example
        first = chosen.example.job, chosen.example.ranks[0].host
        self._measured_on: Machine | None = result.machines.get(first)

        tell(f"Running as {store.sweep.short_name(trial.index)}, of sweep {store.sweep.id}.")
        if not request.command:
            self._return_to(store.sweep.directory)
        if request.trial == choosing.BEST:
            for doubt in _doubts_of_best(result, chosen, shlex.quote(os.path.relpath(store.path))):
                self._warn(doubt)
        own = trial.config.workload.program()
        is_measured = not request.command or programs.runs(store.sweep, trial, request.command)
        # Only a program that has been rehearsed is known to run well with the hook inside it.
        self._is_watched = bool(own and is_measured and trial.config.workload.TIMES_STEPS)
        if own and not is_measured:
            self._warn(f"the sweep measured another program: {programs.shown(own.argv)}")
        elif changed := changes.of_files(store):
            self._warn(f"since the sweep, {'; '.join(changed)}. Other settings may be faster now.")
        if store.damaged:
            self._warn(f"{len(store.damaged)} of the sweep's files are damaged. See `expt report`.")
        if missed := missed_limits([chosen]):
            self._warn(f"this trial did not meet {missed}.")
        self._tell_what_is_carried(trial, used, is_new=bool(request.command))

    def _launch_in(self, argv: Sequence[str], spec: LaunchSpec) -> launchers.Launch | None:
        """Return what a new command's launcher starts, if expt is to start that in its place."""
        try:
            launch = launchers.read(argv) if spec.rendezvous != "none" else None
        except launchers.NotUnderstood as reason:
            raise BadInput(f"This trial's ranks are started by expt, and {reason}.") from None
        if not launch:
            return None
        if launch.rendezvous == "torch" and spec.rendezvous != "torch":
            raise BadInput(
                f"This trial's ranks were not started as {launch.launcher} starts them. Give the "
                "command that was measured, or measure this one first."
            )
        nodes, ranks = len(spec.hosts), len(spec.ranks) // len(spec.hosts)
        sizes = [(launch.nodes, nodes), (launch.ranks, ranks)]
        if any(typed.isdecimal() and int(typed) != own for typed, own in sizes):
            shapes = f"{nodes} × {ranks} ranks, not the command's {launch.nodes} × {launch.ranks}"
            if not programs.has_size_of(launch, self._chosen.trial):
                raise BadInput(
                    f"This trial was measured with {shapes}. Give the launcher that size, or "
                    "measure the new one first."
                )
            self._tell(f"As in the sweep, it has {shapes}.")
        return launch

    def _take_options(self, launch: launchers.Launch, request: Request) -> None:
        """Have a new allocation follow the command's `srun`, unless `request` says otherwise."""
        dropped, launcher = launch.dropped, self._config.launcher
        if self._scheduler.is_remote:
            for key, value in launch.keys.items():
                section, _, name = key.rpartition(".")
                if section == "launcher.sbatch":
                    launcher = replace(launcher, sbatch=launcher.sbatch | {name: value})
                elif name in (*launchers.RESOURCES, "mpi"):
                    launcher = replace(launcher, **{name: value})
            launcher = self._launcher_for(launcher, request)
            if launch.time_limit and not request.timeout_min:
                launcher = replace(launcher, sbatch=launcher.sbatch | {"time": launch.time_limit})
                dropped = tuple(x for x in dropped if x not in ("-t", "--time"))
                self._is_limited = True
            self._config = replace(self._config, launcher=launcher)
        if dropped:
            self._warn(f"expt starts the ranks, so these have no effect: {' '.join(dropped)}.")

    def _tell_what_is_carried(self, trial: Trial, used: Collection[str], is_new: bool) -> None:
        """Say which settings the job may lack. `used` are the keys that a new command refers to."""
        if note := winner.hook_note(trial.config):
            self._tell(note)
        if needs := _not_carried(trial, used):
            self._warn(f"your program must see to these itself: {'; '.join(needs)}.")
        if is_new and (unused := _dropped_references(trial, used)):
            listed = ", ".join(f"${{{key}}} ({value})" for key, value in unused.items())
            self._warn(f"the trial's own command used {listed}, and this one does not.")

    def shell_line(self) -> str:
        """A line that starts the same ranks without expt. Secrets stay variables in it."""
        spec, launcher = self._spec, self._config.launcher
        if not self._scheduler.is_remote and len(spec.hosts) == 1:
            with self._held() as allocation:
                spec = self._fitted(allocation)
        if launcher.setup:
            self._warn("run the lines of launcher.setup before this one.")
        self._tell_time_limit()
        line = self._scheduler.shell_line(spec, self._config)
        if self._directory == os.getcwd():
            return line
        return f"( cd {shlex.quote(self._directory)} && {line} )"

    def run(self) -> int:
        """Return the job's exit status, unless the job replaces this process."""
        assert self._spec.program
        parts = self._spec.program.argv, self._spec.variables
        name = f"exec-{new_id()}"
        launch = {"id": name, "dir": os.path.abspath(name)}
        # A missing secret is found here, before any wait in a queue.
        needs_folder = name in repr(deferred.filled(parts, {"dir": name}, os.environ))
        if "SLURM_JOB_ID" not in os.environ:
            self._tell_time_limit()
        python = sys.executable  # holding nodes changes it to theirs
        with self._held() as allocation:
            spec = self._fitted(allocation)
            starter = allocation.rank_starter(self._config, spec)
            if needs_folder:
                self._make_folder(launch["dir"])
            launch |= self._watch(spec, allocation, python)
            status = foreground.run(spec, launch, self._directory, starter, allocation)
            if watcher.FOLDER in launch:
                runs.set_exit_status(Path(launch[watcher.FOLDER]), status)
            return status

    def _watch(self, spec: LaunchSpec, allocation: Allocation, python: str) -> dict[str, str]:
        """Put the job on record, and return the entries of its launch that have it watched."""
        if not self._is_watched or os.environ.get(watching.SWITCH) == "0":
            return {}
        try:
            left = allocation.seconds_left()
            folder = watching.begin(self._store, self._chosen, spec, left, python)
        except OSError as error:
            self._warn(f"the job is not watched, as its sweep cannot be written: {error.strerror}.")
            return {}
        self._tell(
            f"To see how it goes: expt status {shlex.quote(os.path.relpath(folder.parents[1]))}"
        )
        entries = {
            watcher.FOLDER: str(folder),
            watcher.LOOP: getattr(self._config.workload, "loop", None),
            watcher.COUNTED: watching.call_to_count(self._chosen),
        }
        return {name: value for name, value in entries.items() if value is not None}

    @contextlib.contextmanager
    def _held(self) -> Iterator[Allocation]:
        try:
            with self._scheduler.hold(self._spec, self._config.launcher) as allocation:
                yield allocation
        except LaunchError as error:
            raise BadInput(f"The job cannot be started: {error}.") from None

    def _launcher_for(self, launcher: Launcher, request: Request) -> Launcher:
        if not self._scheduler.is_remote:
            if request.timeout_min or request.partition:
                raise BadInput(
                    "This sweep was not submitted, so it has no time limit or partition."
                )
            return launcher
        return real_job.launcher_of(launcher, request.timeout_min, request.partition)

    def _tell_time_limit(self) -> None:
        if self._scheduler.is_remote and not self._is_limited:
            self._tell(
                "A new allocation gets its partition's default time limit, not the sweep's. "
                "Set it with `expt exec launcher.timeout_min=MINUTES`."
            )

    def _fitted(self, allocation: Allocation) -> LaunchSpec:
        if self._measured_on:
            present, by_name = allocation.machines[0], not allocation.binds_ranks
            if found := refitting.differences(self._measured_on, present, by_name=by_name):
                self._warn(
                    f"this is not the machine that was measured: {'; '.join(found)}. "
                    "Other settings may be faster here."
                )
        return refitting.refit(self._spec, self._config, allocation, self._warn)

    def _return_to(self, directory: str) -> None:
        """Run the job where its sweep ran, as the trial's own command may have relative paths."""
        if not os.path.isdir(directory):
            self._warn(f"the sweep ran in {directory}, which is gone, so its command runs here.")
        elif not os.path.samefile(directory, self._directory):
            self._directory = directory
            self._tell(f"Its command runs in {directory}, as in the sweep.")

    def _make_folder(self, path: str) -> None:
        try:
            os.mkdir(path)
        except OSError as error:
            raise BadInput(
                f"${{launch.dir}}: cannot make {path} ({error.strerror}). Run from another folder."
            ) from None
        self._tell(f"${{launch.dir}} is {path}")

    def _warn(self, text: str) -> None:
        self._tell(f"warning: {text}")


def _ranked(store: SweepStore) -> SweepResult:
    """Return the ranked trials. A grid that has ended is not analysed in full."""
    is_grid = not (store.sweep.is_search or scaling.is_of_sizes(store.sweep))
    if not (is_grid and all(store.end_of(job.id) for job in store.jobs())):
        return state.result_of(store, with_runs=False)
    return ranking_only(store.sweep, store.launches(), store.machines())


def _choose(result: SweepResult, request: Request) -> TrialResult:
    """Return the trial to run. Of a sweep over several programs, `best` is the command's own."""
    if request.trial == choosing.BEST and result.scaling and result.scaling.recommended:
        return choosing.choose(result, result.scaling.recommended.trial)
    chosen = choosing.choose(result, request.trial)
    if request.trial != choosing.BEST or not request.command:
        return chosen
    usable = (one for one in (chosen, *choosing.rows(result)) if one.is_usable)
    return next(
        (x for x in usable if programs.runs(result.sweep, x.trial, request.command)), chosen
    )


def _doubts_of_best(result: SweepResult, best: TrialResult, sweep: str) -> Iterator[str]:
    """Yield the reasons why another trial may be the better one. `sweep` names it in commands."""
    if result.tuning and result.tuning.is_undecided:
        yield answer.undecided_search(result, sweep)
    retry = f"`expt resume --retry {sweep}` runs the failed launches again."
    rivals = next(ranking for ranking in result.rankings() if any(x is best for x in ranking))
    failed = (one for one in rivals if one.status == Status.FAILED)
    fastest = max(failed, key=lambda one: one.throughput or 0, default=None)
    if fastest and (fastest.throughput or 0) > (best.throughput or 0):
        yield f"{fastest.trial.name} was faster, but failed: {fastest.cause}. {retry}"
    if best.failed_later:
        yield f"later launches of this trial failed: {best.failed_later[0].cause}. {retry}"


def _not_carried(trial: Trial, used: Collection[str]) -> list[str]:
    """Return the trial's settings that neither its spec nor the command's references apply."""
    config = replace(trial.config, launcher=replace(trial.config.launcher, setup=()))
    given = {key.removesuffix(".name") for key in used}
    needs = winner.beyond_the_line(replace(trial, config=config))
    return [need for need in needs if need.partition("=")[0] not in given]


def _dropped_references(trial: Trial, used: Collection[str]) -> dict[str, str]:
    """The swept keys, with their values, that the trial's own command used and a new one lacks."""
    _, words = commandline.split(trial.overrides)
    referred_to = re.findall(r"(?<!\\)\$\{\s*([\w.]+)\s*\}", " ".join(words))
    return {
        key: value
        for key in referred_to
        if key not in used and (value := trial.varied.get(key.removesuffix(".name")))
    }
