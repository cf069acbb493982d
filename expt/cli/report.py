"""`expt report`: a sweep's results so far."""

from collections.abc import Sequence

from expt.cli.arguments import Parser
from expt.driver import publishing
from expt.report import markdown, outline, scaling, spreadsheet
from expt.store import explanations
from expt.store.folder import SweepStore


def main(argv: Sequence[str]) -> int:
    parser = Parser("report").with_sweep()
    formats = parser.add_mutually_exclusive_group()
    for name in ("json", "csv", "markdown"):
        formats.add_argument(f"--{name}", action="store_true")
    options = parser.read(argv)
    store = SweepStore.find(options.sweep, options.outputs)
    result = publishing.read(store)
    if options.json:
        publishing.print_json(store, result)
    elif options.csv:
        print(scaling.csv(result.scaling) if result.scaling else spreadsheet.render(result), end="")
    elif options.markdown:
        print(markdown.render(outline.build(result, explanations.load(store))), end="")
    else:
        publishing.present(store, result, publishing.Output.TEXT)
    return 0
