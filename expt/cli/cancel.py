"""`expt cancel`: stop a sweep. Its finished launches stay."""

import shlex
from collections.abc import Sequence

from expt.cli.arguments import Parser
from expt.cli.main import OK
from expt.driver import cancelling
from expt.report.console import print_line, print_status
from expt.report.words import count
from expt.store.folder import SweepStore


def main(argv: Sequence[str]) -> int:
    options = Parser("cancel").with_sweep().read(argv)
    store = SweepStore.find(options.sweep, options.outputs)
    jobs, originals = cancelling.cancel(store)
    for path in originals:
        print_status(
            f"This folder is a copy of {path}, whose jobs are left alone. "
            f"To stop them: expt cancel {shlex.quote(str(path))}",
            "yellow",
        )
    if jobs:
        print_line(f"Cancelled {count(jobs, 'job')}.")
    else:
        print_line(f"Nothing of {'this copy' if originals else store.path.name} is running.")
    return OK
