"""`expt report`: a sweep's results so far."""

from collections.abc import Sequence

from expt.cli import finishing
from expt.cli.arguments import Parser, warn_of_damage
from expt.launch import state
from expt.report import markdown, spreadsheet
from expt.store.folder import Folder


def main(argv: Sequence[str]) -> int:
    parser = Parser("report").with_sweep()
    formats = parser.add_mutually_exclusive_group()
    for name in ("json", "csv", "markdown"):
        formats.add_argument(f"--{name}", action="store_true")
    options = parser.read(argv)
    folder = Folder.find(options.sweep, options.outputs)
    result = state.result_of(folder)
    warn_of_damage(folder)
    if options.json:
        finishing.print_json(result)
    elif options.csv or options.markdown:
        print((spreadsheet if options.csv else markdown).render(result), end="")
    else:
        finishing.present(folder, result, as_json=False)
    return 0
