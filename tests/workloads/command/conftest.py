import os

import pytest

from expt.errors import LaunchError
from expt.execution.rank.logs import Log
from expt.rehearsal.settings import WindowSettings
from expt.workloads.command import Command


@pytest.fixture(scope="session")
def reading():
    """What a command's reader makes of this output, which arrives in pieces as from a pipe."""

    def read(data, metric=r"rate: (\S+)", **keys):
        reader = Command(metric=metric, **keys).follow(0, WindowSettings(2, 1, 0))
        log, data = (
            Log(os.devnull, [], [reader.read_line]),
            data if type(data) is bytes else data.encode(),
        )
        for start in range(0, len(data), 1 << 18):
            log.take(1, data[start : start + (1 << 18)])
        log.take(1, b"")
        log.drain([])
        found = reader.finish()
        if found.error:
            raise LaunchError(found.error)
        return found

    return read


@pytest.fixture(scope="session")
def read(reading):
    return lambda *arguments, **keys: reading(*arguments, **keys).throughput
