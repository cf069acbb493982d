"""Numbers and users' text, made fit to show."""

import math
import unicodedata

MISSING = "–"


def number(value: float | None) -> str:
    """Three significant digits at least, and never an exponent above a thousandth."""
    if value is None:
        return MISSING
    if value == int(value) or abs(value) >= 100:
        return f"{value:,.0f}"
    return (
        f"{value:.{2 - math.floor(math.log10(abs(value)))}f}"
        if abs(value) >= 1e-3
        else f"{value:.2e}"
    )


def span(bounds: tuple[float, float] | None) -> str:
    return f"{number(bounds[0])}–{number(bounds[1])}" if bounds else MISSING


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}" + ("" if amount == 1 else "es" if noun.endswith("ch") else "s")


def printable(text: str) -> str:
    """Control characters, which could steer a terminal, spelled out. Newlines stay."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1]
        if char != "\n" and unicodedata.category(char) in ("Cc", "Cf", "Cs")
        else char
        for char in text
    )


def shortened(text: str, most: int) -> str:
    """The middle goes, since names of trials differ at both ends."""
    half = (most - 1) // 2
    return text if len(text) <= most else f"{text[:half]}…{text[-half:]}"
