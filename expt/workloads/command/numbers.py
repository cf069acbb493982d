"""Reading the number that a regular expression's group points at, whole."""

import math
import re
from dataclasses import dataclass

from expt.errors import LaunchError
from expt.notes import Note

_SEPARATORS = ",_'\u2009\u202f\xa0"
_WELL_FORMED = re.compile(
    rf"(?P<whole>[1-9]\d{{0,2}}(?:[{_SEPARATORS} ]\d{{3}})+|\d*)(?:\.(?P<fraction>\d*))?"
    r"(?:[eE](?P<exponent>[-+]?\d{1,3}))?(?P<suffix>[kKMG]?)",
    re.ASCII,
)
# All that could belong to one number, well formed or not.
_TOKEN = (
    r"(?:(?<![^\s=:(\[,])[-+])?(?:(?<![.\w])\.)?\d+(?:[.{separators}]\d+)*"
    r"(?:[eE][-+]?\d+)?(?:[kKMG](?![A-Za-z]))?"
)
_TOKEN_IN_TEXT = re.compile(_TOKEN.format(separators=_SEPARATORS), re.ASCII)
_TOKEN_IN_FIELD = re.compile(_TOKEN.format(separators=_SEPARATORS[1:]), re.ASCII)
_MULTIPLES = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}
_LONGEST = 64


@dataclass(frozen=True)
class Printed:
    """A number as a program printed it."""

    value: float
    error: float = 0.0
    """The most that rounding may have changed it: half a unit of its last digit."""
    note: Note | None = None
    """Set if it could also be read another way."""


def read_capture(line: str, start: int, end: int, expression: str) -> Printed:
    """The number of which `line[start:end]` is all or a part. Raises LaunchError if it is none."""
    # An expression that spells out commas, around a group that follows one, picks a CSV field.
    names_commas = "," in re.sub(r"\{\d*,\d*\}", "", expression)
    is_field = names_commas and line[start - 1 : start] in ("", ",")
    tokens = _TOKEN_IN_FIELD if is_field else _TOKEN_IN_TEXT
    first, last = start, end
    for token in tokens.finditer(line, max(0, start - _LONGEST), end + _LONGEST):
        if token.start() < end and start < token.end():
            first, last = min(first, token.start()), max(last, token.end())
    text = re.sub(r"^\.{2,}", "", line[first:last].strip()).rstrip(".,;")
    if last > end and text[-1] in "kKMG" and re.search(rf"\){text[-1]}(?![?*])", expression):
        text = text[:-1]  # the expression demands it, so it is part of the user's unit
    number = parse(text)
    if re.fullmatch(r"\d{1,3},\d{3}", text):
        note = Note(
            "thousands_comma", "A comma before three digits was read as a thousands separator."
        )
    elif re.match(r"\d{3}(?!\d)", text) and re.search(
        r"(?:^|[:=]\s*)\d{1,3} $", line[max(0, first - 8) : first]
    ):
        note = Note.doubt(
            "spaced_digits",
            "A number followed other digits and a space, which were not read as its thousands.",
        )
    else:
        return number
    return Printed(number.value, number.error, note)


def parse(text: str) -> Printed:
    """Read `12.5`, `1.2e+01`, `1,234.5` or `1.2k`. Raises LaunchError for anything else."""
    digits = text.lstrip("+-")
    if digits.lower() in ("nan", "inf", "infinity"):
        return Printed(math.nan)
    parts = _WELL_FORMED.fullmatch(digits)
    if not parts or not (parts["whole"] or parts["fraction"]):
        problem = f"the expression points at {text[:40]!r}, which is not a number"
        if re.fullmatch(r"[\d.]+,\d+", digits):
            problem += (
                ": its comma may be a decimal comma or part two numbers. Have the program print "
                "a point, as +env.LC_ALL=C often does, or spell the comma out in the expression"
            )
        raise LaunchError(problem)
    whole, fraction = re.sub(r"\D", "", parts["whole"]), parts["fraction"] or ""
    exponent, multiple = int(parts["exponent"] or 0), _MULTIPLES[parts["suffix"]]
    value = float(f"{whole}.{fraction}e{exponent}") * multiple
    error = float(f"0.5e{exponent - len(fraction)}") * multiple
    return Printed(-value if text.startswith("-") else value, error)
