"""`expt exec`: a real job with a trial's settings."""

import os
import sys
from collections.abc import Sequence

from expt import importing, redaction
from expt.cli.arguments import Parser, split_command
from expt.cli.main import OK
from expt.report.words import printable


def main(argv: Sequence[str]) -> int:
    own, command = split_command(argv)
    parser = Parser("exec").with_sweep()
    parser.epilog = (
        "A command after `--` replaces the trial's own, and may use its ${KEY} values. "
        "The sweep is then by default the latest one of that program."
    )
    parser.add_argument(
        "--trial", default="best", help="a row's number, a name, best (the default) or baseline"
    )
    parser.add_argument("--print", action="store_true", help="print a shell line, and run nothing")
    parser.add_argument(
        "--patch", action="store_true", help="print the edit that does what the script.* keys do"
    )
    parser.add_argument(
        "--timeout-min", type=int, help="Slurm's time limit; also launcher.timeout_min=MINUTES"
    )
    parser.add_argument("--partition", help="Slurm's partition; also launcher.partition=NAME")
    options = parser.read(own)
    if options.timeout_min is not None and options.timeout_min < 1:
        parser.error("the time limit must be 1 minute or more")
    with importing.uncollected():
        from expt.driver import executing

        request = executing.Request(options.trial, command, options.timeout_min, options.partition)
        store = executing.sweep_for(options.sweep, options.outputs, command, _tell)
        if options.patch:
            from expt.driver import patching

            text = patching.patch_of(store, options.trial, _tell)
            sys.stdout.write(text and f"{text}\n")
            return OK
        job = executing.RealJob(store, request, _tell)
    if not options.print:
        return job.run()
    print(job.shell_line())
    return OK


def _tell(text: str) -> None:
    """Print a line without secrets on standard error, as standard output is the job's."""
    print(printable(redaction.redact(text, redaction.known(os.environ))), file=sys.stderr)
