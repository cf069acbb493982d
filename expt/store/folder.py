"""A sweep's folder, from which its reports, its MLflow runs and `resume` all derive.

sweep.json                  the frozen trials, and what `expt extend` or a search has added
summary.json                its line in `expt list`
launches/t0003-r01.json     one for each finished launch
search.json                 what a tuning search has decided
specs/t0003.json            the LaunchSpec that a trial ran with
retried/LAUNCH_ID.json      failed launches that `resume --retry` ran again
logs/LAUNCH_ID/rank0.log    each rank's output
logs/LAUNCH_ID/stage.txt    what a script's launch is doing
work/LAUNCH_ID/             ${launch.dir}
scratch/JOB/                what running rehearsals write: see `sandbox/scratch.py`
machines/JOB@HOST.json      each machine as a job found it
running/                    a marker for each launch under way
jobs/                       each job's trials and end, and submitit's files
jobs/finished.txt           the launches in the order that they finished, for progress
explanations/               what `expt explain` ran and found: see `explanations`
"""

import contextlib
import functools
import itertools
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from expt.config import schema
from expt.errors import BadInput, BadKey, suggest
from expt.hardware.machine import Machine
from expt.placement.spec import LaunchSpec
from expt.store import files, journal, migrations, moves
from expt.store.files import MANIFEST, write_atomically
from expt.store.records import (
    JobRecord,
    JobState,
    LaunchKey,
    LaunchRecord,
    SearchState,
    Sweep,
)

T = TypeVar("T")

STAGE = "stage.txt"

_MOST_NAMED = 5
_JOURNAL = "jobs/finished.txt"
_LAUNCH_NAME = re.compile(r"t\d+-r\d+\.json")
_PARTS = ("launches", "specs", "logs", "work", "machines", "running", "jobs")


def new_id() -> str:
    """Return an id for a new sweep: the local time and four random digits."""
    return f"{time.strftime('%Y-%m-%d_%H-%M-%S')}-{secrets.token_hex(2)}"


class SweepStore:
    """Reads and writes one sweep's folder."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.damaged: set[Path] = set()
        """Files that could not be read. Their launches count as missing."""
        self.moved_from: str | None = None
        """Once `sweep` is read: where the project was, if it has been moved or copied since."""
        self._launches: dict[str, LaunchRecord] = {}
        self._new_folders: list[Path] = []

    @classmethod
    def create(cls, outputs: Path, sweep: Sweep) -> "SweepStore":
        """Make a new sweep's folder in `outputs`."""
        store = cls(outputs / sweep.id)
        store._new_folders = files.missing_folders(store.path)
        try:
            store.path.mkdir(parents=True)
            store.make_parts()
            store._write(MANIFEST, sweep)
        except OSError as error:
            store.undo_creation()
            raise BadKey(
                "outputs",
                f"cannot write to {outputs} ({error.strerror}). "
                "Choose another folder with outputs=FOLDER.",
            ) from None
        return store

    def undo_creation(self) -> None:
        """Remove the folder, and those made to hold it, if `create` returned this very object."""
        if self._new_folders:
            shutil.rmtree(self.path, ignore_errors=True)
            files.remove_empty(self._new_folders)

    @classmethod
    def all_in(cls, outputs: Path) -> list["SweepStore"]:
        """Return the sweeps in a folder, oldest first."""
        return [cls(folder) for folder in files.sweep_folders(outputs)]

    @classmethod
    def find(cls, name: str | None, outputs: Path) -> "SweepStore":
        """Return the sweep with this id or folder; with none, or a folder of sweeps, the latest.

        The start or the end of an id will do, if only one has it.
        """
        candidates = [Path(name).expanduser(), outputs / name] if name else []
        for path in candidates:
            if (path / MANIFEST).is_file():
                return cls(path)
        if found := cls.all_in(Path(name).expanduser() if name else outputs):
            return found[-1]
        if name and (known := [store.path.name for store in cls.all_in(outputs)]):
            fitting = [one for one in known if one.startswith(name) or one.endswith(name)]
            if len(fitting) == 1:
                return cls(outputs / fitting[0])
            if fitting:
                latest = ", ".join(reversed(fitting[-_MOST_NAMED:]))
                raise BadInput(f"{name} fits {len(fitting)} sweeps. Give more of its id: {latest}")
            raise BadInput(f"There is no sweep {name}. {suggest(name, known[-20:])}")
        raise BadInput(
            f"There is no sweep in {name or outputs}. Give a sweep's folder, or run one."
        )

    def make_parts(self) -> None:
        """Create any subfolder that is missing, since copying tools drop empty ones."""
        for part in _PARTS:
            (self.path / part).mkdir(exist_ok=True)

    @functools.cached_property
    def sweep(self) -> Sweep:
        """The sweep's frozen trials and settings. Raises BadInput if they cannot be read.

        If its project has moved, its paths are those of the new place.
        """
        path = self.path / MANIFEST
        try:
            raw = migrations.manifest(msgspec.json.decode(path.read_bytes()), path)
            sweep = msgspec.convert(raw, Sweep, str_keys=True)
            if (directory := moves.directory_now(sweep, self.path)) != sweep.directory:
                self.moved_from = sweep.directory
                raw = moves.rebased(raw, sweep.directory, directory) | {"directory": directory}
                sweep = msgspec.convert(raw, Sweep, str_keys=True)
            configs = [schema.from_tree(trial["config"]) for trial in raw["trials"]]
        except (OSError, msgspec.MsgspecError, KeyError, TypeError, ImportError) as error:
            raise BadInput(f"{path}: cannot be read ({error}). Restore it from a copy.") from None
        trials = (replace(t, config=c) for t, c in zip(sweep.trials, configs, strict=True))
        return replace(sweep, trials=tuple(trials))

    @functools.cached_property
    def _head(self) -> migrations.Head:
        return self._read(self.path / MANIFEST, migrations.Head) or migrations.Head()

    def set_sweep(self, sweep: Sweep) -> None:
        """Replace the sweep with an extension of it."""
        self._write(MANIFEST, sweep)
        self.sweep, self._head = sweep, migrations.Head()

    def record_move(self) -> None:
        """Store the paths of a moved project, so that its jobs need not work them out again."""
        sweep = self.sweep
        if not self.moved_from:
            return
        for trial in sweep.trials:
            if spec := self.spec(trial.index):
                self.set_spec(trial.index, spec)
        stored = msgspec.json.decode((self.path / MANIFEST).read_bytes())
        moved = moves.rebased(stored, self.moved_from, sweep.directory)
        self._write(MANIFEST, moved | {"directory": sweep.directory})
        self.moved_from = None

    def launches(self) -> list[LaunchRecord]:
        """Every finished launch. This lists them all, so poll with `follow_launches` instead."""
        try:
            names = sorted(name for name in os.listdir(self.path / "launches") if name[0] == "t")
        except FileNotFoundError:
            names = []
        return [migrations.launch(record, self._head) for record in self._read_launches(names)]

    def follow_launches(self) -> Callable[[], list[LaunchRecord]]:
        """A function that returns the launches added since its last call, or since this one.

        Its cost does not depend on how many came before. It may miss one: see `journal`.
        """
        reader = journal.Reader(self.path / _JOURNAL)
        return lambda: self._read_launches(filter(_LAUNCH_NAME.fullmatch, reader.read()))

    def _read_launches(self, names: Iterable[str]) -> list[LaunchRecord]:
        """Return the records with these file names, leaving out damaged ones. Each is read once."""
        found = []
        for name in names:
            if name not in self._launches:
                record = self._read(self.path / "launches" / name, LaunchRecord)
                if not record or name != f"{record.key.stem}.json":
                    continue
                self._launches[name] = record
                self._look_for(record.key.trial)
            found.append(self._launches[name])
        return found

    def _look_for(self, trial: int) -> None:
        """Have `sweep` read again if it lacks a trial, which a running search has added since."""
        if "sweep" in vars(self) and trial >= len(self.sweep.trials):
            del self.sweep

    def add_launch(self, record: LaunchRecord) -> None:
        name = f"{record.key.stem}.json"
        self._write(f"launches/{name}", record)
        journal.append(self.path / _JOURNAL, name)

    def set_aside(self, record: LaunchRecord) -> None:
        """Keep a failed launch's record, but let the launch run again."""
        name = f"{record.key.stem}.json"
        (self.path / "retried").mkdir(exist_ok=True)
        (self.path / "launches" / name).replace(self.path / "retried" / f"{record.id}.json")
        del self._launches[name]

    def open_launch(self, key: LaunchKey, job: str) -> str:
        """Mark the launch as under way and return its id, which no earlier attempt had."""
        words = re.sub(r"[^\w=.]+", "_", self.sweep.trials[key.trial].name, flags=re.ASCII)
        # threading.intra_op=2 becomes intra_op-2.
        words = re.sub(r"(?:^|(?<=_))[a-z]+\.(?=[\w.]+=)", "", words).replace("=", "-")
        base = f"{key.stem}-{words[:80].strip('_')}-{self.sweep.id[-4:]}"
        for attempt in itertools.count(1):
            launch_id = base if attempt == 1 else f"{base}-try{attempt}"
            with contextlib.suppress(FileExistsError):
                self.logs(launch_id).mkdir()
                break
        self.work(launch_id).mkdir(exist_ok=True)
        (self.path / "running" / f"{job}@{key.stem}").write_text(launch_id)
        return launch_id

    def close_launch(self, key: LaunchKey, job: str, launch_id: str) -> None:
        """Remove the launch's marker, and its working folder if it left nothing there."""
        (self.path / "running" / f"{job}@{key.stem}").unlink(missing_ok=True)
        files.remove_empty([self.work(launch_id)])

    def under_way(self) -> set[tuple[str, int]]:
        """Return the job and trial of each launch that is marked as running.

        A job that was killed leaves its markers behind.
        """
        names = (re.fullmatch(r"(.+)@t(\d+)-r\d+", p.name) for p in self.path.glob("running/*"))
        return {(name[1], int(name[2])) for name in names if name}

    def clear_markers(self, ended_jobs: Collection[str]) -> None:
        """Remove the markers that these jobs left behind."""
        for marker in self.path.glob("running/*"):
            if marker.name.rpartition("@")[0] in ended_jobs:
                marker.unlink(missing_ok=True)

    def stages(self) -> dict[int, str]:
        """Return what the launches under way are doing, by trial. Of several, one is given."""
        found = {}
        for marker in self.path.glob("running/*"):
            with contextlib.suppress(OSError):
                if name := re.fullmatch(r".+@t(\d+)-r\d+", marker.name):
                    stage = self.logs(marker.read_text()) / STAGE
                    self._look_for(int(name[1]))
                    found[int(name[1])] = stage.read_text() if stage.exists() else "starting"
        return found

    def search_state(self) -> SearchState | None:
        """Return a search's stored decisions, or None if there are none that can be read."""
        stored = self._read_if_there("search.json", SearchState)
        self._look_for(max((key.trial for key in stored.launches), default=0) if stored else 0)
        if stored or self._head.has_rounds or not self.sweep.is_search:
            return stored
        ends = [self.end_of(job.id) for job in self.jobs()]
        logs = (path.name for path in self.path.glob("logs/*"))
        return migrations.search(self.sweep, self.launches(), logs, ends[-1] if ends else None)

    def set_search_state(self, state: SearchState) -> None:
        self._write("search.json", state)

    def spec(self, trial: int) -> LaunchSpec | None:
        """The spec of one of the trial's good launches, if one was stored."""
        spec = self._read_if_there(f"specs/t{trial:04}.json", LaunchSpec)
        directory = self.sweep.directory
        if not (spec and self.moved_from):
            return spec
        tree = moves.rebased(msgspec.to_builtins(spec), self.moved_from, directory)
        return msgspec.convert(tree, LaunchSpec)

    def set_spec(self, trial: int, spec: LaunchSpec) -> None:
        self._write(f"specs/t{trial:04}.json", spec)

    @property
    def lock(self) -> Path:
        """The file that the command which runs or resumes the sweep holds locked."""
        return self.path / "lock"

    def logs(self, launch_id: str) -> Path:
        """Return the folder of a launch's logs."""
        return self.path / "logs" / launch_id

    def work(self, launch_id: str) -> Path:
        """Return a launch's own folder, which users know as `${launch.dir}`."""
        return self.path / "work" / launch_id

    def add_machine(self, job: str, machine: Machine) -> None:
        self._write(f"machines/{job}@{machine.host}.json", machine)

    def machines(self) -> dict[tuple[str, str], Machine]:
        """Return the machines that jobs ran on, by job and host, oldest first."""
        submitted = {job.id: job.submitted for job in self.jobs()}
        paths = [
            (path.name.partition("@")[0], path) for path in self.path.glob("machines/*@*.json")
        ]
        paths.sort(key=lambda pair: (submitted.get(pair[0], 0), pair[1]))
        found = ((job, self._read(path, Machine)) for job, path in paths)
        return {(job, machine.host): machine for job, machine in found if machine}

    def add_job(self, job: JobRecord) -> None:
        self._write(f"jobs/{job.id}.job.json", replace(job, folder=str(self.path.resolve())))

    def jobs(self) -> list[JobRecord]:
        """Return the sweep's jobs, oldest first."""
        found = (self._read(path, JobRecord) for path in self.path.glob("jobs/[!.]*.job.json"))
        jobs = sorted(filter(None, found), key=lambda job: job.submitted)
        return [x if x.folder else migrations.job(x, self.sweep, self.moved_from) for x in jobs]

    def end_of(self, job: str) -> JobState | None:
        """Return how a job ended, or None if that has not been recorded."""
        return self._read_if_there(f"jobs/{job}.end.json", JobState)

    def set_end(self, job: str, state: JobState | None) -> None:
        """Record how a job ended. None removes the record."""
        if state:
            self._write(f"jobs/{job}.end.json", state)
        else:
            (self.path / f"jobs/{job}.end.json").unlink(missing_ok=True)

    def cancel_request(self, job: str) -> Path:
        """Return the path of the file whose creation stops a local job."""
        return self.path / f"jobs/{job}.cancel"

    def hold_request(self, job: str) -> Path:
        """Return the path of the file that, while it exists, keeps a local job from launching."""
        return self.path / f"jobs/{job}.hold"

    def _write(self, name: str, value: Any) -> None:
        write_atomically(self.path / name, msgspec.json.encode(value))

    def _read_if_there(self, name: str, kind: type[T]) -> T | None:
        return self._read(self.path / name, kind) if (self.path / name).exists() else None

    def _read(self, path: Path, kind: type[T]) -> T | None:
        """Return a file's value, or None after adding the file to `damaged`."""
        try:
            value = migrations.decode(path.read_bytes(), kind)
        except (OSError, ValueError, msgspec.MsgspecError):
            self.damaged.add(path)
            return None
        self.damaged.discard(path)
        return value
