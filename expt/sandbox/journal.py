"""What a rank's processes note about their writes, in a file that they all append to.

A record is its kind, a space, the Unix time, a space, a text and a NUL.
"""

import enum
import os
import time
from pathlib import Path
from typing import NamedTuple

VARIABLE = "EXPT_SANDBOX_JOURNAL"


class Kind(enum.StrEnum):
    MADE = "M"
    """This path was made. The time is when the program first looked for it in vain."""
    READ = "R"
    """This path, which the rehearsal had written, was read. Only a process's first are noted."""
    STILL_OPEN = "O"
    """This path was open for writing when the program was ended."""
    FIRST_STEP = "B"
    FIRST_FIGURE = "F"
    """A command first printed its pace, some time after its first step."""
    NOT_SENT = "U"
    """The text names what was kept from a server."""
    NOT_REDIRECTED = "N"
    """The launch must stop. The text says what was about to be written."""
    NOT_HELD_BACK = "X"
    """The launch must stop. The text says what was about to be sent, and the way round."""


class Record(NamedTuple):
    kind: Kind
    time: float
    text: str


def append(file: Path, kind: Kind, text: str = "", at: float | None = None) -> None:
    with file.open("ab", buffering=0) as stream:
        stream.write(os.fsencode(f"{kind} {at or time.time()} {text}\0"))


def note_first_step() -> None:
    """In a rank that runs the steps itself: say that they begin, if this is a rehearsal."""
    if VARIABLE in os.environ:
        append(Path(os.environ[VARIABLE]), Kind.FIRST_STEP)


class Reader:
    def __init__(self, file: Path) -> None:
        self._file, self._position = file, 0

    def read(self) -> list[Record]:
        """Return the whole records that were added since the last call."""
        with self._file.open("rb") as stream:
            stream.seek(self._position)
            *whole, rest = stream.read().split(b"\0")
            self._position = stream.tell() - len(rest)
        parts = (os.fsdecode(line).split(" ", 2) for line in whole if line)
        return [Record(Kind(kind), float(at), text) for kind, at, text in parts]
