"""Merging a rank's two streams into its log, in whole lines and without secrets."""

import os

from expt import redaction

_LONGEST_LINE = 1 << 20


class Log:
    def __init__(self, path: str, secrets: list[str]) -> None:
        self.errno: int | None = None
        """Set if some output could not be written."""
        self._secrets = [os.fsencode(secret) for secret in secrets]
        self._held: dict[int, bytes] = {}
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)

    def pump(self, stream: int) -> bool:
        """Copy what the stream holds. False once it has ended."""
        data = os.read(stream, 1 << 18)
        text = self._held.pop(stream, b"") + data
        for secret in self._secrets:
            text = text.replace(secret, redaction.MASK.encode())
        if not data:
            self._write(text + b"\n" if text else b"")
            return False
        cut = max(text.rfind(b"\n"), text.rfind(b"\r"), len(text) - _LONGEST_LINE) + 1
        self._write(text[:cut])
        self._held[stream] = text[cut:]
        return True

    def _write(self, data: bytes) -> None:
        try:
            while data and not self.errno:
                data = data[os.write(self._file, data) :]
        except OSError as error:
            self.errno = error.errno
