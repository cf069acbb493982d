"""What follows a sweep's launches: the report, the pictures and MLflow."""

import contextlib
import functools
import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from expt.analysis import schedule
from expt.analysis.results import SweepResult
from expt.cli.arguments import warn_of_damage
from expt.cli.main import FAILED, OK
from expt.errors import BadInput
from expt.launch import state
from expt.report import document, pictures, terminal, webpage, winner
from expt.report.console import say, tell
from expt.report.pictures.canvas import Picture
from expt.store.folder import Folder, write_atomically
from expt.tracking import address, client, sync
from expt.tracking.client import TrackingError

Drawer = Callable[[], Sequence[Picture]]


def shown(path: Path) -> str:
    return str(path.relative_to(os.getcwd()) if path.is_relative_to(os.getcwd()) else path)


def print_json(result: SweepResult) -> None:
    print(document.dumps(document.of(result)))


def preload() -> None:
    """Import what `finish` needs. It reports any failure itself, when it meets it again."""
    with contextlib.suppress(Exception):
        pictures.preload()
        client.preload()


def finish(folder: Folder, *, as_json: bool) -> int:
    result = state.result_of(folder)
    warn_of_damage(folder)
    draw = present(folder, result, as_json=as_json)
    track(folder, result, draw)
    if schedule.next_launches(folder.sweep, schedule.by_trial(folder.launches())):
        tell(
            f"Launches are missing. Run them with `expt resume {shlex.quote(shown(folder.path))}`."
        )
    return OK if all(one.status == "ok" for one in result.trials) else FAILED


def present(folder: Folder, result: SweepResult, *, as_json: bool) -> Drawer:
    """Print the report and write its files. Returns the pictures, to save drawing again."""
    (print_json if as_json else terminal.report)(result)
    draw = drawer(result)
    try:
        _write_winner(folder, result, tell if as_json else say)
        tell(f"\nReport: {shown(write_page(folder, result, draw))}")
    except OSError as error:
        tell(f"warning: the report's files cannot be written: {error.strerror}", "yellow")
    return draw


def drawer(result: SweepResult) -> Drawer:
    return functools.cache(lambda: pictures.draw(result))


def write_page(folder: Folder, result: SweepResult, draw: Drawer) -> Path:
    write_atomically(folder.path / webpage.NAME, webpage.render(result, draw()).encode())
    return folder.path / webpage.NAME


def track(folder: Folder, result: SweepResult, draw: Drawer, uri: str | None = None) -> bool:
    """A store that fails costs a warning, never a result."""
    try:
        store = address.of(folder, folder.path.parent, uri)
        sync.sync(folder, result, store, draw)
    except (TrackingError, BadInput) as error:
        later = f"expt sync {shlex.quote(shown(folder.path))}"
        tell(
            f"warning: {error}\nThe results are safe in the sweep's folder; `{later}` fills it in.",
            "yellow",
        )
        return False
    outputs = shown(folder.path.parent)
    where = "" if outputs == "outputs" else f" {shlex.quote(f'outputs={outputs}')}"
    is_default = store.file and not store.source
    tell(
        f"MLflow: {shown(store.file) if store.file and is_default else store}"
        + f"; open it with `expt ui{where}`" * (not store.is_server and not uri)
    )
    return True


def _write_winner(folder: Folder, result: SweepResult, show: Callable[[str], None]) -> None:
    if not result.tuning or not (best := result.tuning.chosen):
        return
    study, line = folder.path / "study/tuned.yaml", winner.shell_line(result, best)
    if best is result.tuning.stock:
        show("\nThe study and the line below hold the stock settings.")
    show(f"\nAs a study:   expt {shlex.quote(f'study={shown(study)}')}\nWithout expt: {line}")
    study.parent.mkdir(exist_ok=True)
    write_atomically(study, winner.study(best.trial).encode())
    write_atomically(folder.path / "tuned.sh", f"{line}\n".encode())
