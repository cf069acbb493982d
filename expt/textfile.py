"""Reading a text file that a user gave us, whichever editor saved it."""

import codecs
from pathlib import Path

from expt import limits
from expt.errors import BadInput

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read(path: Path, limit: int = limits.FILE_BYTES, *, lenient: bool = False) -> str:
    """The file's text, with no byte-order mark and with `\\n` ending its lines.

    `lenient` replaces bytes that are not text, for files in which only ASCII matters.
    """
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if len(data) > limit:
        raise BadInput(f"{path}: is larger than the limit of {limit >> 20} MiB. Shorten it.")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding, "replace" if lenient else "strict")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}, line {line}: is not UTF-8 text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
