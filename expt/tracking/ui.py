"""MLflow's web interface on a store, on loopback, for its owner alone."""

import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Callable

from expt.errors import BadInput
from expt.hardware import proc, syscalls
from expt.tracking import client, ui_server
from expt.tracking.address import Store

_HOST = "127.0.0.1"


class Server:
    """Holds its port from the start, so that nobody else can be at the links that it gives."""

    def __init__(self, port: int) -> None:
        try:
            self._listener = socket.create_server((_HOST, port))
        except (OSError, OverflowError):
            raise BadInput(f"--port: {port} is taken or not allowed. Choose another.") from None
        self._token = secrets.token_urlsafe(16)

    @property
    def root(self) -> str:
        """The first page's link. Another page's is this and its fragment."""
        return f"http://{_HOST}:{self._listener.getsockname()[1]}/?token={self._token}"

    def serve(self, store: Store, on_ready: Callable[[], None]) -> int:
        """Run until the server ends or is interrupted, and return its exit status.

        Its output goes to a log beside the store.
        """
        variables = {  # arguments would show the token and a password in `ps`
            ui_server.STORE_VARIABLE: store.uri,
            ui_server.TOKEN_VARIABLE: self._token,
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            **client.NO_TELEMETRY,
        }
        inherited = {k: v for k, v in os.environ.items() if k != "MLFLOW_TRACKING_URI"}
        listener = self._listener.fileno()
        syscalls.adopt_orphans()
        with self._listener, (store.home / "mlflow-ui.log").open("wb") as log:
            server = subprocess.Popen(
                [sys.executable, "-P", "-m", ui_server.__name__, str(listener), store.artifacts],
                env=inherited | variables,
                cwd=store.home,
                stdout=subprocess.PIPE,
                stderr=log,
                pass_fds=[listener],
                preexec_fn=syscalls.die_with_parent,
            )
        try:
            assert server.stdout
            if ui_server.READY in server.stdout:
                on_ready()
            return server.wait()
        finally:
            proc.kill_children()
