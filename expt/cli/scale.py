"""`expt scale`: the job at several sizes."""

from collections.abc import Sequence

from expt.cli import inspection, invocation, run
from expt.cli.main import OK


def main(argv: Sequence[str]) -> int:
    call = invocation.read(argv)
    if inspection.answered(call):
        return OK
    from expt.driver import scaling

    return run.exit_status(scaling.scale(call.arguments))
