"""`expt sync`: write a sweep to MLflow."""

import contextlib
from collections.abc import Sequence

from expt.cli import finishing
from expt.cli.arguments import Parser, warn_of_damage
from expt.cli.main import FAILED, OK
from expt.launch import state
from expt.store.folder import Folder


def main(argv: Sequence[str]) -> int:
    parser = Parser("sync").with_sweep()
    parser.add_argument("--uri", help="the store, in place of the sweep's own")
    options = parser.read(argv)
    folder = Folder.find(options.sweep, options.outputs)
    result = state.result_of(folder)
    warn_of_damage(folder)
    draw = finishing.drawer(result)
    with contextlib.suppress(OSError):
        finishing.write_page(folder, result, draw)
    return OK if finishing.track(folder, result, draw, options.uri) else FAILED
