"""Asking each node what Slurm granted there: `python -m expt.schedulers.slurm.probe` answers.

Answers come over TCP. srun's output will not do: it is cut at 1,024 bytes, and the pieces of
different nodes are mixed.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

import msgspec

from expt.execution.allocation import Starter
from expt.execution.launch.coordinator import START_SECONDS
from expt.execution.launch.server import RankServer
from expt.execution.messages import ENDPOINT_VARIABLE, Channel, Endpoint, Join, Message, Probed
from expt.hardware import allocators
from expt.hardware.machine import this_machine

_TRANSFER_SECONDS = 30


class ProbeFailed(Exception):
    """Not every node answered. The message is the end of what srun and the nodes printed."""


def collect(srun: Starter, address: str | None, ports: Sequence[int], nodes: int) -> list[Probed]:
    """Run a probe on each node, and return the answers in node order."""
    found: dict[int, Probed] = {}

    def keep(node: int, message: Message | None) -> None:
        if isinstance(message, Probed):
            found[node] = message

    server, deadline = RankServer(address, ports, nodes, keep), time.monotonic() + START_SECONDS
    with contextlib.closing(server), tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            srun.command(__name__),
            env=srun.environment | server.endpoint.as_variable(()),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        try:
            while len(found) < nodes and time.monotonic() < deadline:
                has_ended = process.poll() is not None
                if not server.poll() and has_ended:
                    break
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(3)
        finally:
            process.kill()
            process.wait()
        if len(found) < nodes:
            log.seek(0)
            said = " ".join(log.read().decode(errors="replace").split())[-400:]
            raise ProbeFailed(said or f"only {len(found)} answered")
    return [found[node] for node in range(nodes)]


def _answer() -> None:
    job = msgspec.json.decode(os.environ[ENDPOINT_VARIABLE], type=Endpoint)
    answer = Probed(this_machine(), {name: allocators.find(name) for name in allocators.PACKAGES})
    try:
        with socket.create_connection((job.host, job.port), _TRANSFER_SECONDS) as connection:
            channel = Channel(connection)
            channel.send(Join(job.token, int(os.environ["SLURM_PROCID"]), (), ""))
            channel.send(answer)
    except OSError as error:
        sys.exit(
            f"{answer.machine.host} cannot reach port {job.port} of {job.host} ({error}). "
            "Set launcher.ports to a range that the firewall lets through."
        )


if __name__ == "__main__":
    _answer()
