"""The process beside each rank: it gets the rank's spec, reports its end, and leaves nothing of it.

What it does in between is a `RunRank`: `measured` has a sweep's and `real_job` that of `expt exec`.
Both start and watch the rank through a `RankProcess`.
"""

import contextlib
import functools
import os
import sys
import traceback
from collections.abc import Callable

import msgspec

from expt.errors import BadInput, FailureKind
from expt.execution import network
from expt.execution.messages import ENDPOINT_VARIABLE, Channel, Endpoint, Failed, Join, Message
from expt.hardware import proc, syscalls
from expt.placement import environment

RunRank = Callable[[Channel, Message, contextlib.ExitStack], None]
"""Runs the rank that a spec describes, and sends Exited. The stack closes when the launch ends."""


def main(run_rank: RunRank) -> None:
    """Be one of the supervisors that mpiexec or srun has started."""
    endpoint = msgspec.json.decode(os.environ.pop(ENDPOINT_VARIABLE), type=Endpoint)
    rank = environment.own_rank(os.environ, endpoint.rank_variables)
    sys.exit(_supervise(endpoint, rank, run_rank))


def fork(
    endpoint: Endpoint,
    rank: int,
    run_rank: RunRank,
    detach: Callable[[], None],
    on_joined: Callable[[], None] = lambda: None,
) -> int:
    """Fork a supervisor, and return its pid. In it, `detach` gives up what is the parent's."""
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        detach()
        _supervise(endpoint, rank, run_rank, on_joined)
        on_joined()  # or found that its launch is over
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def fork_until_joined(
    endpoint: Endpoint, rank: int, run_rank: RunRank, detach: Callable[[], None]
) -> bool:
    """Fork a supervisor, and return False if it dies before anyone else would notice that."""
    reading, writing = os.pipe()

    @functools.cache
    def on_joined() -> None:
        os.write(writing, b".")
        os.close(writing)
        os.close(reading)

    fork(endpoint, rank, run_rank, detach, on_joined)
    os.close(writing)
    with open(reading, "rb") as pipe:
        return bool(pipe.read(1))


def _supervise(
    endpoint: Endpoint, rank: int, run_rank: RunRank, on_joined: Callable[[], None] = lambda: None
) -> int:
    """Run a rank, wait until the other end hangs up, and return this process's exit status."""
    syscalls.adopt_orphans()
    try:
        channel = Channel.connect(endpoint)
    except OSError as error:
        place = f"port {endpoint.port} of {endpoint.host}" if endpoint.port else "its socket"
        causes = "It has ended" + (", or a firewall blocks that port" if endpoint.port else "")
        print(f"expt: a rank cannot reach expt at {place} ({error}). {causes}.", file=sys.stderr)
        return 1
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as stack:
        host = channel.socket.getsockname()[0] if endpoint.port else network.LOOPBACK
        held, address = network.free_port(host)
        with held:  # until every rank has one, so that no two are offered the same port
            cpus = tuple(sorted(os.sched_getaffinity(0)))
            channel.send(Join(endpoint.token, rank, cpus, address))
            on_joined()
            spec = channel.receive()
        try:
            run_rank(channel, spec, stack)
        except (OSError, BadInput) as error:
            channel.send(Failed(FailureKind.NOT_STARTED, f"could not be started: {error}"))
        finally:
            proc.kill_children()
        # Leaving now would make mpiexec kill the other supervisors before they have reported.
        while True:
            channel.read()
    return 0
