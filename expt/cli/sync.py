"""`expt sync`: write a sweep to MLflow."""

import contextlib
from collections.abc import Sequence

from expt.cli.arguments import Parser
from expt.cli.main import FAILED, OK
from expt.driver import publishing
from expt.store.folder import SweepStore


def main(argv: Sequence[str]) -> int:
    parser = Parser("sync").with_sweep()
    parser.add_argument("--uri", help="the store, in place of the sweep's own")
    options = parser.read(argv)
    store = SweepStore.find(options.sweep, options.outputs)
    result = publishing.read(store)
    draw = publishing.drawer(result)
    with contextlib.suppress(OSError):
        publishing.write_page(store, result, draw)
    return OK if publishing.track(store, result, draw, options.uri) else FAILED
