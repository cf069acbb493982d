"""Ways to reach a server on loopback: as another user, and through a tunnel."""

import contextlib
import json
import os
import select
import socket
import socketserver
import subprocess
import threading

import pytest

from tests.support import need_programs

STRANGER = "nobody"


def ask(url, *headers, method=None, body=None, user=None):
    """Return the status and the text of the answer. A body is sent as JSON."""
    need_programs("curl")
    if user and os.geteuid():
        pytest.skip("needs root, to act as another user")
    argv = ["curl", "-q", "-sS", "--noproxy", "*", "-w", "%{http_code}", url]
    argv += [f"-H{header}" for header in headers] + [f"-X{method}"] * bool(method)
    argv += ["-HContent-Type: application/json", "-d", json.dumps(body)] if body else []
    said = subprocess.run(argv, user=user, cwd="/", capture_output=True, text=True, check=True)
    return int(said.stdout[-3:]), said.stdout[:-3]


@contextlib.contextmanager
def tunnel(port):
    """Yield a port whose connections this process passes on to `port`, as `ssh -L` would."""

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
                other = {far: self.request, self.request: far}
                while data := (end := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[end].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()
