"""What a launch's coordinator and its ranks tell each other, as lines of JSON on a socket.

A rank's supervisor sends Join and gets a RankSpec. The rank's pacer then meets the others at
barriers: Ready and Go open the window, Timed and Stop close it, and Paused and Finish end the work.
Where expt runs the steps itself, the pacer is in the rank, which goes on to send Measured or Failed
on the same socket. A program's pacer is in its supervisor. Exited is the
supervisor's last message. The coordinator hangs up to make it kill the rank.

A warm rank that may take turns sends an Offer, and Waiting after each Turn, until it gets Stop.

In `expt exec` a supervisor sends Join, gets a RealRankSpec and any Signals, and sends Exited.
"""

import contextlib
import select
import socket
from typing import Any

import msgspec

from expt.errors import FailureKind
from expt.hardware.machine import Machine
from expt.placement.plan import RankPlan
from expt.sandbox.scratch import Scratch
from expt.store.records import Observation
from expt.workloads.programs import Leftovers, Program
from expt.workloads.readings import Reading

ENDPOINT_VARIABLE = "EXPT_ENDPOINT"
"""The variable through which mpiexec and srun pass the Endpoint on."""
SPEC_VARIABLE = "EXPT_RANK_SPEC"
"""The variable through which a supervisor gives a cold rank its RankSpec."""


class Endpoint(msgspec.Struct, frozen=True):
    """Where a supervisor finds its coordinator."""

    host: str
    """An address; with no port, the name of an abstract Unix socket."""
    port: int | None
    token: str
    rank_variables: tuple[str, ...] = ()
    """The variables, any of which tells a supervisor its rank."""

    def as_variable(self, rank_variables: tuple[str, ...]) -> dict[str, str]:
        """Return what to add to the environment of mpiexec or srun."""
        endpoint = msgspec.structs.replace(self, rank_variables=rank_variables)
        return {ENDPOINT_VARIABLE: msgspec.json.encode(endpoint).decode()}


class _Message(msgspec.Struct, frozen=True, tag=True):
    pass


class Join(_Message, frozen=True):
    token: str
    rank: int
    cpus: tuple[int, ...]
    free_address: str
    """A host and port at which the other ranks could reach this one."""


class RankSpec(_Message, frozen=True):
    """One rank's part of the LaunchSpec, and what its supervisor needs besides."""

    config: dict[str, Any]
    plan: RankPlan
    world_size: int
    variables: dict[str, str]
    program: Program | None
    launch: dict[str, str]
    """The values of `${launch.*}`."""
    directory: str
    log: str
    spare_cpus: tuple[int, ...]
    """One CPU of each core that the job holds on this machine, but for a master rank's."""
    has_node_to_itself: bool
    tags: dict[str, str] = {}
    """What names the launch in MLflow runs that the rank starts itself."""
    trace: str | None = None
    """The folder for the rank's trace, if the launch is profiled."""
    may_take_turns: bool = False
    scratch: Scratch | None = None
    """Where its writes go, if the launch is a rehearsal."""


class RealRankSpec(_Message, frozen=True):
    """One rank of `expt exec`. Secrets are still references, so they never cross the network."""

    plan: RankPlan
    variables: dict[str, str]
    argv: tuple[str, ...]
    launch: dict[str, str]
    directory: str


class Signal(_Message, frozen=True):
    number: int


class Ready(_Message, frozen=True):
    step_seconds: float = 0.0
    steps_taken: int | None = None
    """Given by a rank that is ready to be hurried."""
    is_timed: bool = False
    """After a script's turn: whether its window is complete."""


class Go(_Message, frozen=True):
    slowest_step_seconds: float = 0.0
    most_steps_taken: int | None = None
    """None unless every rank has given its own."""
    are_all_timed: bool = False


class Timed(_Message, frozen=True):
    pass


class Stop(_Message, frozen=True):
    pass


class Offer(_Message, frozen=True):
    """What the scheduler of turns must know of a warm rank, or of all of a launch's."""

    window_seconds: float
    shortest_turn: float
    holds: dict[str, int]
    free: dict[str, int]
    """`holds` and `free` are by machine and resource: a NUMA node's memory, memory, threads."""
    reason_to_exclude: str | None = None
    """Why turns may bias its figure."""
    is_open_ended: bool = False
    """Whether it takes turns until it says that it is done, as a script does."""


class Turn(_Message, frozen=True):
    share: float
    """How much of the window is to be done when the turn ends."""
    is_one_of_several: bool = False
    """If not, the window is timed in one piece and the rank ends without waiting."""


class Waiting(_Message, frozen=True):
    """A turn is over. The figures are of all of the rank's waits so far."""

    waits: int = 0
    restless_waits: int = 0
    """Those in which a thread woke up, or any process of the rank used a CPU."""
    cpu_seconds: float = 0.0
    is_done: bool = False


class Paused(_Message, frozen=True):
    pass


class Finish(_Message, frozen=True):
    pass


class GiveUp(_Message, frozen=True):
    """A rank's loop has failed. The coordinator passes this on, and all ranks pause at once."""


class Measured(_Message, frozen=True):
    reading: Reading
    observation: Observation


class Failed(_Message, frozen=True):
    kind: FailureKind
    cause: str


class Exited(_Message, frozen=True):
    code: int
    """Negative for a signal. 0 too for a program that was ended once it had been measured."""
    seconds: float = 0.0
    killed_by_supervisor: bool = False
    """It was killed because the launch was given up."""
    interrupted: bool = False
    """A signal from outside asked it to end, so even a clean exit may have been cut short."""
    out_of_memory: bool = False
    memory_binding_error: str | None = None
    log_errno: int | None = None
    announced: dict[str, Any] = {}
    """What the framework's own messages said of fields of the observation."""
    observation: Observation | None = None
    reading: Reading | None = None
    left_running: Leftovers | None = None
    """Only a program has `observation`, `reading` and `left_running`."""


class Probed(_Message, frozen=True):
    """What a scheduler's probe found on its node. It follows Join, and no rank is started."""

    machine: Machine
    allocators: dict[str, str | None]


_Pacing = Ready | Go | Timed | Stop | Offer | Turn | Waiting | Paused | Finish | GiveUp
Message = Join | RankSpec | RealRankSpec | Signal | _Pacing | Measured | Failed | Exited | Probed
_DECODER: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message)


class Channel:
    """One end of the connection between the coordinator and a rank."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.pending = bytearray()
        self._messages: list[Message] = []
        if connection.family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @classmethod
    def connect(cls, endpoint: Endpoint) -> "Channel":
        if endpoint.port:
            return cls(socket.create_connection((endpoint.host, endpoint.port)))
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(f"\0{endpoint.host}")
        return cls(connection)

    def send(self, message: Message) -> None:
        # The first newline ends whatever a dying rank left half written.
        self.socket.sendall(b"\n" + msgspec.json.encode(message) + b"\n")

    def read(self) -> list[Message]:
        """The messages that one read completes. Raises EOFError once the peer has hung up."""
        try:
            data = self.socket.recv(1 << 20)
        except OSError:
            data = b""
        if not data:
            raise EOFError
        self.pending += data
        if b"\n" not in data:
            return []
        *lines, self.pending = self.pending.split(b"\n")
        messages = []
        for line in filter(None, lines):
            with contextlib.suppress(ValueError, msgspec.MsgspecError):
                messages.append(_DECODER.decode(line))
        return messages

    def receive(self) -> Message:
        """Wait for the next message."""
        while not self._messages:
            self._messages += self.read()
        return self._messages.pop(0)

    def is_readable(self, milliseconds: float | None = 0) -> bool:
        """Wait that long for something to read, or with None until there is."""
        waiting = select.poll()
        waiting.register(self.socket, select.POLLIN)
        return bool(self._messages or waiting.poll(milliseconds))
