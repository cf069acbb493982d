"""`expt explain`: where a step's time goes, and what would help."""

from collections.abc import Sequence

from expt.cli.arguments import Parser
from expt.cli.main import OK
from expt.driver import explaining, publishing
from expt.report import document, explanation, terminal
from expt.store.folder import SweepStore


def main(argv: Sequence[str]) -> int:
    parser = Parser("explain").with_sweep()
    parser.add_argument(
        "--trial", default="best", help="a row's number, a name, best (the default) or baseline"
    )
    parser.add_argument("--against", help="the trial to compare it with; by default the baseline")
    parser.add_argument(
        "--try", dest="tries", action="store_true", help="measure what each piece of advice gains"
    )
    parser.add_argument("--json", action="store_true", help="print the explanation as JSON")
    options = parser.read(argv)
    store = SweepStore.find(options.sweep, options.outputs)
    found = explaining.explain(store, options.trial, options.against, options.tries)
    if options.json:
        fields = {"format": document.FORMAT} | document.explanation(found)
        print(document.dumps(fields), flush=True)
    else:
        terminal.show(explanation.alone(found, store.sweep, publishing.shown(store.path)))
    explaining.publish(store)
    return OK
