"""Numbers and users' text, made fit to show."""

import math
import unicodedata

MISSING = "–"


def number(value: float | None) -> str:
    """Return a number with three significant digits or more, and an exponent only if tiny."""
    if value is None:
        return MISSING
    if value == int(value) or abs(value) >= 100:
        return f"{value:,.0f}"
    if abs(value) < 1e-3:
        return f"{value:.2e}"
    decimals = 2 - math.floor(math.log10(abs(value)))
    return f"{value:.{decimals}f}"


def span(bounds: tuple[float, float] | None) -> str:
    return f"{number(bounds[0])}–{number(bounds[1])}" if bounds else MISSING


def ratio_span(bounds: tuple[float, float]) -> str:
    """Return a ratio's interval, which two noisy launches can stretch over many powers of ten."""
    low, high = (f"{end:.2f}" if end < 100 else f"{end:.3g}" for end in bounds)
    return f"{low}–{high}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def clock_time(seconds: float) -> str:
    """Return a duration in its two largest units, such as `9 h 40 min`."""
    if seconds < 10:
        return f"{seconds:.2g} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"
    hours, rest = divmod(round(seconds / 60), 60)
    return f"{hours} h {rest:02} min" if hours < 48 else f"{hours // 24:,} d {hours % 24} h"


def count(amount: int, noun: str) -> str:
    """Return an amount with its noun, such as `1 trial` or `2 launches`."""
    if amount != 1:
        noun += "es" if noun.endswith("ch") else "s"
    return f"{amount:,} {noun}"


def printable(text: str) -> str:
    """Return text with control characters, which could steer a terminal, escaped. Newlines stay."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1]
        if char != "\n" and unicodedata.category(char) in ("Cc", "Cf", "Cs")
        else char
        for char in text
    )


def shortened(text: str, most: int) -> str:
    """Return text cut in the middle to `most` characters, as names differ at both ends."""
    half = (most - 1) // 2
    return text if len(text) <= most else f"{text[:half]}…{text[-half:]}"
