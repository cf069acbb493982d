"""`expt ui`: sync every sweep, then start the MLflow UI on the latest one's store."""

from collections.abc import Sequence

from expt.cli import finishing
from expt.cli.arguments import Parser
from expt.cli.main import FAILED, OK
from expt.errors import BadInput
from expt.launch import state
from expt.report.console import say, tell
from expt.store.folder import Folder
from expt.tracking import address, sync, ui
from expt.tracking.client import TrackingError


def main(argv: Sequence[str]) -> int:
    parser = Parser("ui")
    parser.add_argument("--port", type=int, default=5000)
    parser.add_argument("--uri", help="the store, in place of the latest sweep's")
    options = parser.read(argv)
    store = address.of(Folder.find(None, options.outputs), options.outputs, options.uri)
    if not store.is_server:
        ui.require_free(options.port)
    latest = None
    for folder in Folder.all_in(options.outputs):
        try:
            if address.of(folder, options.outputs, options.uri).uri == store.uri:
                result = state.result_of(folder)
                latest = sync.sync(folder, result, store, finishing.drawer(result)), result
        except (TrackingError, BadInput) as error:
            tell(f"warning: {folder.path.name}: {error}", "yellow")
    if store.is_server:
        say(f"The sweeps are on a server, which has its own UI: {store}")
        return OK if latest else FAILED
    page = ui.first_page(store, *latest) if latest else ""
    ui.serve(
        store,
        options.port,
        lambda: say(f"MLflow runs until Ctrl-C, at http://{ui.HOST}:{options.port}{page}"),
    )
    tell(f"MLflow's server ended. Its log is {store.home / 'mlflow-ui.log'}.", "red")
    return FAILED
