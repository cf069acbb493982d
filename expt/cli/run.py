"""`expt OVERRIDES`: the main job."""

from collections.abc import Sequence

from expt.analysis.summary.results import SweepResult
from expt.cli import inspection, invocation
from expt.cli.main import FAILED, OK
from expt.store.records import Status


def main(argv: Sequence[str]) -> int:
    call = invocation.read(argv)
    if inspection.answered(call):
        return OK
    from expt import api

    return exit_status(api.run(call.arguments).result)


def exit_status(result: SweepResult) -> int:
    """Return a sweep's exit status. Jobs that were submitted and not awaited count as OK."""
    was_awaited = result.sweep.settings.launcher.wait or result.is_complete
    return FAILED if was_awaited and result.status != Status.OK else OK
