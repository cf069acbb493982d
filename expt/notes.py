"""What a reader must know beside the numbers."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Note:
    """A remark on a plan, a launch or a sweep. Two with the same words count as one."""

    code: str = field(compare=False)
    """Its kind, which stays the same when the wording changes."""
    text: str
    severity: Literal["info", "doubt", "warning"] = "info"

    @staticmethod
    def doubt(code: str, text: str) -> "Note":
        """Return a note that a figure may be wrong, which reports put beside their conclusion."""
        return Note(code, text, "doubt")

    @staticmethod
    def warning(code: str, text: str) -> "Note":
        """Return a doubt that is also labelled as a warning in lists of notes."""
        return Note(code, text, "warning")

    @property
    def casts_doubt(self) -> bool:
        return self.severity != "info"

    def __str__(self) -> str:
        return f"warning: {self.text}" if self.severity == "warning" else self.text
