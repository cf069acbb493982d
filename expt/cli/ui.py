"""`expt ui`: sync the latest sweep, start the MLflow UI on its store, then sync the others."""

import itertools
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from expt.cli.arguments import Parser
from expt.cli.main import FAILED, OK
from expt.driver import publishing, state
from expt.errors import BadInput
from expt.report.console import print_line, print_status
from expt.report.words import count, shortened
from expt.store.folder import SweepStore
from expt.store.records import Sweep
from expt.tracking import address, pages, sync, ui
from expt.tracking.address import Store
from expt.tracking.client import TrackingError

Entry = tuple[sync.Synced, Sweep]

_LONGEST_COMMAND = 160


def main(argv: Sequence[str]) -> int:
    parser = Parser("ui")
    parser.add_argument("--port", type=int, default=5000)
    parser.add_argument("--uri", help="the store, in place of the latest sweep's")
    options = parser.read(argv)
    tracking = address.resolve(SweepStore.find(None, options.outputs), options.outputs, options.uri)
    server = None if tracking.is_server else ui.Server(options.port)
    synced = _sync_each(options.outputs, options.uri, tracking)
    latest = next(synced, None)
    root = server.root if server else tracking.ui
    if not server:
        print_line(f"The sweeps are on a server, which has its own UI: {tracking}")
        _print_links(root, latest, synced)
        return OK if latest else FAILED

    def on_ready() -> None:
        page = latest[0].trials[0].link if latest else ""
        print_line(f"MLflow runs until Ctrl-C, at {root}{page}")
        _print_links(root, latest, synced)

    print_status("Starting MLflow.")
    server.serve(tracking, on_ready)
    print_status(f"MLflow's server ended. Its log is {tracking.home / 'mlflow-ui.log'}.", "red")
    return FAILED


def _print_links(root: str, latest: Entry | None, earlier: Iterator[Entry]) -> None:
    """Print the links of each sweep as it is synced, and then that of the table of sweeps."""
    if not latest:
        return
    table, total = None, 0
    for synced, sweep in itertools.chain([latest], earlier):
        total += 1
        print_line(f"{sweep.id}  {shortened(shlex.join(sweep.command), _LONGEST_COMMAND)}", "bold")
        for view in synced.trials:
            print_line(f"  {view.title}: {root}{view.link}")
        table = synced.sweeps
    if total > 1:
        print_status(f"Synced {count(total - 1, 'earlier sweep')}.")
    if table:
        print_line(f"All sweeps: {root}{table.link}")
        print_line(pages.HINT)


def _sync_each(outputs: Path, uri: str | None, tracking: Store) -> Iterator[Entry]:
    """Sync the sweeps that belong in `tracking`, latest first."""
    paths = [store.path for store in reversed(SweepStore.all_in(outputs))]
    for position, path in enumerate(paths, 1):
        store = SweepStore(path)  # one at a time, as each keeps in memory all that it reads
        try:
            if address.resolve(store, outputs, uri).uri == tracking.uri:
                print_status(f"[{position}/{len(paths)}] Syncing {path.name}")
                result = state.result_of(store)
                yield sync.sync(store, result, tracking, publishing.drawer(result)), store.sweep
        except (TrackingError, BadInput) as error:
            print_status(f"warning: {path.name}: {error}", "yellow")
