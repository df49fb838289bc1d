"""Numbers, names and logged text as the pages show them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

UNKNOWN = "–"

_PLACEHOLDER = re.compile(r"\[(REDACTED|MASKED):[\w.:-]{1,200}\]")


class Piece(NamedTuple):
    """A stretch of text, marked if it has an action."""

    text: str
    action: str = ""


def count(number: int | None) -> str:
    return UNKNOWN if number is None else f"{number:,}"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{count(number)} {noun if number == 1 else plural or noun + 's'}"


def compact(number: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if (scaled := float(f"{number / size:.3g}")) >= 1:
            return f"{scaled:g}{suffix}"
    return f"{number:g}"


def duration(ms: float | None) -> str:
    if ms is None:
        return UNKNOWN
    if ms >= 1000:
        return f"{round(ms / 1000, 2):,g} s"
    return f"{round(ms, 2 if ms < 1 else 1 if ms < 100 else 0):g} ms"


def share(part: int, whole: int) -> str:
    """Never rounded to none or to all."""
    percent = 100 * part / whole
    if 0 < percent < 0.1:
        return "under 0.1%"
    return "over 99.9%" if 99.9 < percent < 100 else f"{round(percent, 1):g}%"


def words(name: str) -> str:
    return name.replace("_", " ")


def sentence(message: object) -> str:
    text = str(message)
    return f"{text[:1].upper()}{text[1:]}."


def placeholders(text: str) -> Iterator[Piece]:
    """Logged text, with its placeholders as pieces of their own."""
    position = 0
    for match in _PLACEHOLDER.finditer(text):
        yield Piece(text[position : match.start()])
        yield Piece(match[0], "redact" if match[1] == "REDACTED" else "mask")
        position = match.end()
    yield Piece(text[position:])
