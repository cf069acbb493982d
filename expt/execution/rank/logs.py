"""Merging a rank's two streams into its log, in whole lines and without secrets."""

import errno
import os
import select
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from expt import lines, redaction


def path_of(folder: Path, rank: int) -> Path:
    """Return the path of a rank's log in a launch's folder of logs."""
    return folder / f"rank{rank}.log"


class Log:
    """A rank's log file, and the listeners that read its output line by line."""

    def __init__(
        self, path: str, secrets: list[str], listeners: Sequence[Callable[[str], None]] = ()
    ) -> None:
        """`secrets` are masked in the file. `listeners` get unmasked lines, with numbers intact."""
        self.errno: int | None = None
        """The error number, if some output could not be written."""
        self.is_cut_off = False
        """Whether the program was killed, perhaps in the middle of a line."""
        self._secrets, self._listeners = secrets, listeners
        self._buffers = defaultdict[int, lines.LineBuffer](lines.LineBuffer)
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)

    def pump(self, stream: int) -> bool:
        """Copy what the stream holds. False once it has ended."""
        try:
            data = os.read(stream, 1 << 18)
        except OSError as error:
            if error.errno != errno.EIO:  # how a pseudo-terminal ends
                raise
            data = b""
        self.take(stream, data)
        return bool(data)

    def pump_any(self, streams: Sequence[int], seconds: float) -> None:
        """Copy what any of the streams holds, waiting up to `seconds` for something to come."""
        readable, _, _ = select.select(streams, [], [], seconds)
        are_open = [self.pump(stream) for stream in readable]
        if not any(are_open):
            time.sleep(seconds)

    def drain(self, streams: Sequence[int]) -> None:
        """Copy the streams to their ends, and close the log."""
        for stream in streams:
            while select.select([stream], [], [], 1)[0] and self.pump(stream):
                pass
        os.close(self._file)

    def take(self, stream: int, data: bytes) -> None:
        """Log a stream's next bytes and pass its whole lines on. Empty `data` ends the stream."""
        text = self._buffers[stream].whole_lines(data).decode(errors="surrogateescape")
        self._write(redaction.redact(text, self._secrets).encode(errors="surrogateescape"))
        if not data and self.is_cut_off:
            return  # the unfinished last line may hold half of a number
        for line in lines.plain_lines(text):
            for listener in self._listeners:
                listener(line)

    def _write(self, data: bytes) -> None:
        try:
            while data and not self.errno:
                data = data[os.write(self._file, data) :]
        except OSError as error:
            self.errno = error.errno
