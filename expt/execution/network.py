"""TCP between a job and its nodes: which address to listen on, and on which port."""

import contextlib
import errno
import ipaddress
import random
import re
import socket
from collections.abc import Iterable, Sequence

LOOPBACK = "127.0.0.1"

_HIGHEST_PORT = 65535


def parse_ports(text: str) -> range:
    """Read `FIRST-LAST`, or one port. Raises ValueError."""
    match = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", text, re.ASCII)
    if match:
        first, last = int(match[1]), int(match[2] or match[1])
        if 0 < first <= last <= _HIGHEST_PORT:
            return range(first, last + 1)
    raise ValueError(f"{text!r} is not a range of ports, such as 60001-63000")


def listen(address: str, ports: Sequence[int], backlog: int) -> socket.socket:
    """Listen at an IPv4 or IPv6 address, on a free one of `ports`, or on any if none is given."""
    family, _, _, _, (host, _, *scope) = socket.getaddrinfo(address, 0, type=socket.SOCK_STREAM)[0]
    # In random order, so that jobs which share a node seldom try the same ports.
    for port in random.sample(ports, len(ports)) or [0]:
        try:
            return socket.create_server((host, port, *scope), family=family, backlog=backlog)
        except OSError as error:
            if not ports or error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise
    raise OSError(f"no port from {ports[0]} to {ports[-1]} is free; widen launcher.ports")


def free_port(host: str) -> tuple[socket.socket, str]:
    """A socket that holds a free port until it is closed, and its `host:port`."""
    is_ipv6 = ":" in host
    held = socket.create_server((host, 0), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    return held, f"{f'[{host}]' if is_ipv6 else host}:{held.getsockname()[1]}"


def address_towards(hosts: Iterable[str], families: Sequence[socket.AddressFamily]) -> str:
    """Return this machine's address on the network of `hosts`, in the first family with a route.

    One of the hosts may be this machine, so loopback is the answer only if all of them are.
    """
    loopback = None
    for host in hosts:
        address = _source_address(host, families)
        if address and not ipaddress.ip_address(address).is_loopback:
            return address
        loopback = loopback or address
    if loopback is None:
        raise OSError("this machine has no route to its nodes")
    return loopback


def _source_address(host: str, families: Sequence[socket.AddressFamily]) -> str | None:
    for family in families:
        # Connecting a datagram socket chooses a route, and sends nothing.
        with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as route:
            route.connect((host, 1))
            return str(route.getsockname()[0])
    return None
