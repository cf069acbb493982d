"""Who may use `expt ui`: a request needs the token, and must come from a process of the owner's.

Neither is enough alone. A token can leak: a browser sends a cookie to every port of a host, and
`firefox LINK` shows in `ps`. And the owner's own tunnel may listen on a shared login node.
"""

import hmac
import os
import socket
import sys
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

Address = tuple[str, int]

_REFUSAL = b"This is one user's `expt ui`. If it is yours, open a link that it printed.\n"


class OwnerOnly:
    """A WSGI application that passes on the owner's requests, and refuses all others."""

    def __init__(self, application: WSGIApplication, token: str) -> None:
        self._application, self._token = application, token

    def __call__(self, request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # One name for each server, as two tunnels' cookies share the host.
        cookie = f"expt-ui-{self._token[:4]}={self._token}"
        if not (self._has_token(request) and _is_own_page(request) and _is_from_owner(request)):
            start_response("403 Forbidden", [("Content-Type", "text/plain")])
            return [_REFUSAL]
        added = [
            ("Set-Cookie", f"{cookie}; Path=/; HttpOnly; SameSite=Strict"),
            ("Referrer-Policy", "same-origin"),
        ]
        return self._application(
            request, lambda status, headers, *error: start_response(status, headers + added, *error)
        )

    def _has_token(self, request: WSGIEnvironment) -> bool:
        offered = parse_qs(request.get("QUERY_STRING", "")).get("token", [])
        offered += [x.partition("=")[2] for x in request.get("HTTP_COOKIE", "").split(";")]
        offered += [request.get("HTTP_AUTHORIZATION", "").removeprefix("Bearer ")]
        return any(hmac.compare_digest(x.encode(), self._token.encode()) for x in offered)


def _is_own_page(request: WSGIEnvironment) -> bool:
    """False if a page from another port sent it. The browser adds our cookie to those too."""
    origin = request.get("HTTP_ORIGIN")
    is_other_origin = origin is not None and urlsplit(origin).netloc != request.get("HTTP_HOST")
    return not is_other_origin and request.get("HTTP_SEC_FETCH_SITE") != "same-site"


def _is_from_owner(request: WSGIEnvironment) -> bool:
    """OpenSSH opens a tunnel's connection as the user, and some other servers as root."""
    client = request["REMOTE_ADDR"], int(request["REMOTE_PORT"])
    server = request["SERVER_NAME"], int(request["SERVER_PORT"])
    return user_of(client, server) in (os.geteuid(), 0)


def user_of(client: Address, server: Address) -> int | None:
    """The user whose process holds the client's end of a connection within this machine."""
    tables = (("tcp", b""), ("tcp6", socket.inet_pton(socket.AF_INET6, "::ffff:0:0")[:12]))
    for table, prefix in tables * 3:  # the kernel can skip a line while other sockets close
        path, ends = Path("/proc/net", table), [_spelled(end, prefix) for end in (client, server)]
        for fields in map(str.split, path.read_text().splitlines() if path.exists() else ()):
            # A socket that was closed has no inode, and is listed as root's.
            if fields[1:3] == ends and fields[9] != "0":
                return int(fields[7])
    return None


def _spelled(address: Address, prefix: bytes) -> str:
    packed = prefix + socket.inet_aton(address[0])
    words = (int.from_bytes(packed[at : at + 4], sys.byteorder) for at in range(0, len(packed), 4))
    return "".join(f"{word:08X}" for word in words) + f":{address[1]:04X}"
