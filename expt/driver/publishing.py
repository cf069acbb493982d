"""What follows a sweep's launches: the report, the pictures and MLflow."""

import contextlib
import enum
import functools
import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from expt import importing
from expt.analysis.summary.results import SweepResult
from expt.driver import following, state, summarizing
from expt.errors import BadInput
from expt.report import document, outline, pictures, terminal, webpage, winner
from expt.report.blocks import Picture
from expt.report.console import print_line, print_status
from expt.store import explanations, scaling, summaries
from expt.store.files import write_atomically
from expt.store.folder import SweepStore
from expt.tracking import address, client, pages, sync
from expt.tracking.client import TrackingError

Drawer = Callable[[], Sequence[Picture]]


class Output(enum.Enum):
    """What goes to standard output."""

    TEXT = enum.auto()
    JSON = enum.auto()
    NONE = enum.auto()


def read(store: SweepStore) -> SweepResult:
    """Return a sweep's results so far, and warn of the files that they leave out."""
    result = state.result_of(store)
    warn_of_damage(store)
    return result


def warn_of_damage(store: SweepStore) -> None:
    for path in sorted(store.damaged):
        warning = f"warning: {path} is damaged and left out; `expt resume` measures it again."
        print_status(warning, "yellow")


def shown(path: Path) -> str:
    """Return a path as a user would type it: relative if it is below the working directory."""
    return str(path.relative_to(os.getcwd()) if path.is_relative_to(os.getcwd()) else path)


def _name_of(store: SweepStore) -> str:
    """Return how a command names a sweep from here: by its id if that finds it, else its folder."""
    folder = shown(store.path)
    return store.sweep.id if folder == f"outputs/{store.sweep.id}" else folder


def print_json(store: SweepStore, result: SweepResult) -> None:
    print(document.dumps(document.report(result, explanations.load(store))))


def preload() -> None:
    """Import what `publish` needs, ahead of time. `publish` reports any import that fails."""
    with contextlib.suppress(Exception), importing.uncollected():
        pictures.preload()
        client.preload()


def publish(store: SweepStore, output: Output) -> SweepResult:
    """Print a sweep's report, write its files and its MLflow runs, and return its result."""
    stamp = summaries.stamp(store.path)
    result = read(store)
    summarizing.keep(store, stamp, result)
    draw = present(store, result, output)
    track(store, result, draw)
    if not result.is_complete:
        resume = f"expt resume {shlex.quote(shown(store.path))}"
        print_status(f"Launches are missing. Run them with `{resume}`.")
    return result


def present(store: SweepStore, result: SweepResult, output: Output) -> Drawer:
    """Print the report and write its files. Return its `drawer`, so that nothing is drawn twice."""
    if output is Output.JSON:
        print_json(store, result)
    elif output is Output.TEXT:
        terminal.show(outline.build(result, explanations.load(store), _name_of(store), brief=True))
    draw = drawer(result)
    try:
        _write_winner(store, result, print_line if output is Output.TEXT else print_status)
        page = write_page(store, result, draw)
        print_status(f"\nReport: {shown(page)}")
        if result.scaling and result.scaling.sbatch:
            write_atomically(script := store.path / scaling.SCRIPT, result.scaling.sbatch.encode())
            print_status(f"Submit it: sbatch {shlex.quote(shown(script))}")
    except OSError as error:
        print_status(f"warning: the report's files cannot be written: {error.strerror}", "yellow")
    return draw


def drawer(result: SweepResult) -> Drawer:
    """Return a function that gives the sweep's pictures, and draws them on its first call."""
    return functools.cache(lambda: pictures.draw(result))


def write_page(store: SweepStore, result: SweepResult, draw: Drawer) -> Path:
    """Write `report.html` and return its path."""
    page = store.path / webpage.NAME
    report = outline.page(result, draw(), explanations.load(store))
    write_atomically(page, webpage.render(report).encode())
    return page


def track(store: SweepStore, result: SweepResult, draw: Drawer, uri: str | None = None) -> bool:
    """Write the sweep to MLflow. If that fails, print a warning and return False."""
    try:
        tracking = address.resolve(store, store.path.parent, uri)
        synced = sync.sync(store, result, tracking, draw)
        following.sync(store, tracking)
    except (TrackingError, BadInput) as error:
        later = f"expt sync {shlex.quote(shown(store.path))}"
        print_status(
            f"warning: {error}\nThe results are safe in the sweep's folder; `{later}` fills it in.",
            "yellow",
        )
        return False
    outputs = shown(store.path.parent)
    where = "" if outputs == "outputs" else f" {shlex.quote(f'outputs={outputs}')}"
    default_file = None if tracking.source else tracking.file
    place = shown(default_file) if default_file else tracking
    hint = "" if tracking.is_server or uri else f"; open it with `expt ui{where}`"
    print_status(f"MLflow: {place}{hint}")
    if tracking.is_server and synced.trials:
        for view in synced.trials:
            print_status(f"  {view.title}: {tracking.ui}{view.link}")
        print_status(pages.HINT)
    return True


def _write_winner(store: SweepStore, result: SweepResult, show: Callable[[str], None]) -> None:
    """Show and store a search's chosen settings, as a study and as a shell line."""
    if not result.tuning or not (best := result.tuning.chosen):
        return
    study = store.path / "study/tuned.yaml"
    spec = winner.spec_of(store, result, best)
    script = winner.shell_line(spec, best.trial, for_file=True)
    if winner.hook_note(best.trial.config):  # its variables hold whole statements
        line = f"sh {shlex.quote(shown(store.path / 'tuned.sh'))}"
        line += "\n# It loads expt's hook. `expt exec --patch` prints the edit that needs none."
    else:
        line = winner.shell_line(spec, best.trial)
    if best is result.tuning.stock:
        show("\nThe study and the line below hold the default settings.")
    show(f"\nAs a study:   expt {shlex.quote(f'study={shown(study)}')}\nWithout expt: {line}")
    study.parent.mkdir(exist_ok=True)
    write_atomically(study, winner.study(best.trial).encode())
    write_atomically(store.path / "tuned.sh", f"{script}\n".encode())
