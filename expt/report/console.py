"""Printing, with users' text kept as text."""

import os
import sys

from rich.console import Console
from rich.text import Text

from expt import redaction
from expt.report.words import printable

_WIDTH_OF_A_FILE = 200


def console(*, stderr: bool = False) -> Console:
    """Return a Rich console that reads no markup in what it prints."""
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else _WIDTH_OF_A_FILE
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def print_line(content: str = "", style: str = "") -> None:
    console().print(text(content, style), soft_wrap=True)


def print_wrapped(sentence: str, style: str = "") -> None:
    """Print a sentence that a terminal may break between words, unlike `print_line`."""
    console().print(text(sentence, style), soft_wrap=not sys.stdout.isatty())


def print_status(content: str, style: str = "") -> None:
    """Print without secrets on standard error, so that standard output holds only the result."""
    safe = redaction.redact(content, redaction.known(os.environ))
    console(stderr=True).print(text(safe, style), soft_wrap=True)
