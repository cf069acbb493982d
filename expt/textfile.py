"""Reading a text file that a user gave us."""

from pathlib import Path

from expt import limits
from expt.errors import BadInput


def read(path: Path, limit: int = limits.FILE_BYTES) -> str:
    """Return a UTF-8 file's text, with no byte-order mark and with `\\n` ending its lines."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > limit:
        raise BadInput(f"{path}: is larger than the limit of {limit >> 20} MiB. Shorten it.")
    return text
