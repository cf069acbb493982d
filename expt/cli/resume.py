"""`expt resume`: run what is missing, from the frozen configs."""

from collections.abc import Sequence

from expt.cli import run
from expt.cli.arguments import Parser
from expt.driver import scaling
from expt.driver.publishing import Output
from expt.store.folder import SweepStore


def main(argv: Sequence[str]) -> int:
    parser = Parser("resume").with_sweep()
    parser.add_argument(
        "--retry", "--retry-failed", action="store_true", help="run failed launches again"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    options = parser.read(argv)
    store = SweepStore.find(options.sweep, options.outputs)
    output = Output.JSON if options.json else Output.TEXT
    return run.exit_status(scaling.resume(store, output, retry=options.retry))
