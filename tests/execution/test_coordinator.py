"""The coordinator against ranks that the test plays, over its real socket."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from expt.errors import FailureKind
from expt.execution import network
from expt.execution.launch import attribution
from expt.execution.launch.coordinator import Coordinator
from expt.execution.messages import (
    Channel,
    Exited,
    Failed,
    Finish,
    GiveUp,
    Go,
    Join,
    Paused,
    Ready,
    Stop,
    Timed,
)
from expt.store.records import Observation

ENDED_WELL = Exited(0, observation=Observation(1.0, "0"))


class Launch:
    def __init__(
        self,
        pool,
        size,
        pacing=None,
        timeout=60,
        starter_failure=lambda: None,
        address=None,
        **more,
    ):
        self.coordinator = Coordinator(address, size, pacing, **more)
        self.size, self.ranks = size, []
        self.stop = threading.Event()
        specs = lambda joins: [Stop()] * len(joins)  # noqa: E731
        self.done = pool.submit(self.coordinator.run, specs, starter_failure, timeout, self.stop)

    def connect(self, rank, token=None):
        endpoint = self.coordinator.endpoint
        channel = Channel.connect(endpoint)
        channel.socket.settimeout(30)
        channel.send(Join(token or endpoint.token, rank, (), ""))
        self.ranks.append(channel)
        return channel

    def start(self):
        ranks = [self.connect(rank) for rank in range(self.size)]
        for rank in ranks:
            rank.receive()
        return ranks

    def failure(self):
        self.done.result(30)
        return attribution.first_failure(self.coordinator.log, self.size)


@pytest.fixture
def launch():
    made = []
    with ThreadPoolExecutor(1) as pool:
        yield lambda *size, **options: made.append(Launch(pool, *size, **options)) or made[-1]
        for one in made:
            one.stop.set()
            for channel in one.ranks:
                channel.socket.close()
    for one in made:
        one.coordinator.close()


def test_a_barrier_opens_when_the_last_rank_arrives_and_gives_the_slowest_pace(launch):
    run = launch(100)
    *early, last = ranks = run.start()
    for message, answer in ((Ready(0.1), Go(0.1)), (Timed(), Stop()), (Paused(), Finish())):
        for rank in early:
            rank.send(message)
        assert not early[0].is_readable(milliseconds=50)
        last.send(Ready(0.01) if isinstance(message, Ready) else message)
        assert [rank.receive() for rank in ranks] == [answer] * 100
    for rank in ranks:
        rank.send(ENDED_WELL)
    assert run.failure() is None


def test_one_rank_may_set_the_pace_but_none_is_killed_until_all_are_parked(launch):
    first, second = launch(2, pacing=1).start()
    second.send(Timed())
    assert (first.receive(), second.receive()) == (Stop(), Stop())
    second.send(Paused())
    assert not second.is_readable(milliseconds=50)
    first.send(Paused())
    assert second.receive() == Finish()


def test_a_program_that_has_ended_well_is_not_waited_for(launch):
    first, second = launch(2).start()
    first.send(Ready())
    second.send(ENDED_WELL)
    assert first.receive() == Go()


def test_a_stranger_is_turned_away_and_the_launch_goes_on(launch):
    run = launch(1)
    with pytest.raises(EOFError):
        run.connect(0, token="guess").receive()
    run.start()[0].send(ENDED_WELL)
    assert run.failure() is None


def test_ranks_that_do_not_start_or_are_misnumbered_are_no_ranks_fault(launch):
    failure = launch(2, starter_failure=lambda: "srun failed").failure()
    assert (failure.kind, failure.rank, failure.cause) == ("not_started", None, "srun failed")
    twice = launch(2)
    twice.connect(0), twice.connect(0)
    assert twice.failure().kind == FailureKind.NOT_STARTED


def test_a_rank_that_gives_up_is_heard_by_all_whatever_barrier_they_are_at(launch):
    first, second = launch(2).start()
    first.send(Ready())
    second.send(GiveUp())
    assert first.receive() == second.receive() == GiveUp()


def test_the_wait_for_turns_does_not_count_towards_the_timeout(launch):
    waiting = SimpleNamespace(is_dismissed=False, waited_seconds=1000)
    run = launch(1, timeout=1e-9, participant=waiting)
    (rank,) = run.start()
    rank.send(Ready())
    assert rank.receive() == Go()
    rank.send(ENDED_WELL)
    assert run.failure() is None


def test_a_timeout_hangs_up_and_is_not_blamed_on_the_rank_that_it_kills(launch):
    run = launch(1, timeout=0.05)
    (rank,) = run.start()
    with pytest.raises(EOFError):
        rank.receive()
    rank.send(Exited(-9, killed_by_supervisor=True))
    assert (run.failure().kind, run.failure().rank) == (FailureKind.TIMEOUT, None)


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_ranks_connect_over_either_version_of_ip(launch, address):
    run = launch(1, address=address)
    run.start()[0].send(ENDED_WELL)
    assert run.failure() is None


def test_it_listens_on_a_free_port_of_those_allowed_and_says_when_there_is_none():
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as kept:
        kept.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        kept.bind(("127.0.0.1", 0))  # free to listen on, yet given to nobody else
        busy, free = taken.getsockname()[1], kept.getsockname()[1]
        coordinator = Coordinator("127.0.0.1", 1, ports=[busy] * 20 + [free])
        coordinator.close()
        assert coordinator.endpoint.port == free
        with pytest.raises(OSError, match=r"widen launcher\.ports"):
            Coordinator("127.0.0.1", 1, ports=[busy])


@given(st.integers(0, 70_000), st.integers(0, 70_000))
def test_a_range_of_ports_includes_both_ends_or_is_refused(first, last):
    if 0 < first <= last < 1 << 16:
        assert network.parse_ports(f"{first}-{last}") == range(first, last + 1)
    else:
        with pytest.raises(ValueError, match="such as"):
            network.parse_ports(f"{first}-{last}")


def test_the_address_is_of_the_family_in_which_the_nodes_can_be_reached():
    families = [socket.AF_INET, socket.AF_INET6]
    assert network.address_towards(["::1"], families) == "::1"
    assert network.address_towards(["127.0.0.1", "::1"], families) == "127.0.0.1"


RAISED = [Failed(FailureKind.EXCEPTION, "ValueError: no good"), Exited(1)]
KILLED = [Exited(-9, killed_by_supervisor=True)]


@pytest.mark.parametrize(
    ("first", "second", "rank", "kind", "said"),
    [
        (RAISED, KILLED, 0, FailureKind.EXCEPTION, "rank 0: ValueError: no good"),
        (KILLED, [Exited(3)], 1, FailureKind.EXIT_STATUS, "rank 1 exited with status 3"),
        (RAISED, [Exited(-7)], 1, FailureKind.SIGNAL, "rank 1 was killed by SIGBUS"),
        ([Exited(1)], [Exited(-9, out_of_memory=True)], 1, FailureKind.OUT_OF_MEMORY, "memory"),
        ([Exited(1)], [], 1, FailureKind.LOST, "rank 1 was lost"),
        ([ENDED_WELL], [Exited(0, interrupted=True)], 1, FailureKind.INTERRUPTED, "told to end"),
        ([ENDED_WELL], [Exited(0)], 1, FailureKind.EXIT_STATUS, "status 0"),
    ],
)
def test_the_failure_is_put_down_to_its_cause_and_not_to_what_followed(
    launch, first, second, rank, kind, said
):
    run = launch(2)
    for channel, messages in zip(run.start(), (first, second), strict=True):
        for message in messages:
            channel.send(message)
        channel.socket.close()
    failure = run.failure()
    assert (failure.rank, failure.kind) == (rank, kind)
    assert said in failure.cause
