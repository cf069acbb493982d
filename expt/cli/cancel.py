"""`expt cancel`: stop a sweep. Its finished launches stay."""

import time
from collections.abc import Sequence

from expt.cli.arguments import Parser
from expt.errors import BadInput
from expt.launch import state
from expt.launch.slurm import queue
from expt.launch.slurm.commands import SlurmError
from expt.report.console import say
from expt.report.words import count
from expt.store.folder import Folder

_PATIENCE = 15


def main(argv: Sequence[str]) -> int:
    options = Parser("cancel").with_sweep().read(argv)
    folder = Folder.find(options.sweep, options.outputs)
    states = state.of_jobs(folder)
    live = [job for job in folder.jobs() if job.id in states and state.is_live(states[job.id])]
    try:
        if on_slurm := [job.id for job in live if job.on_slurm]:
            queue.cancel(on_slurm)
        # Where the file system has no locks, a local job that runs looks interrupted.
        for job in (j for j in folder.jobs() if not j.on_slurm and not folder.end_of(j.id)):
            folder.cancel_request(job.id).touch()
    except (SlurmError, OSError) as error:
        raise BadInput(f"The sweep could not be cancelled: {error}") from None
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline and any(map(state.is_live, state.of_jobs(folder).values())):
        time.sleep(0.3)
    say(
        f"Cancelled {count(len(live), 'job')}."
        if live
        else f"Nothing of {folder.path.name} is running."
    )
    return 0
