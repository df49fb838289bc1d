"""Replacements in a text, kept in order and apart, on the original offsets."""

from bisect import bisect_right
from collections.abc import Iterable
from operator import attrgetter
from typing import AnyStr, NamedTuple

_END = attrgetter("end")


class Edit(NamedTuple):
    start: int
    end: int
    text: str
    rule: str = ""


class Edits(list[Edit]):
    """Edits that were added by rising start. Overlapping ones are one, under the first's text."""

    __slots__ = ()

    def merge(self, edit: Edit, floor: int = 0) -> None:
        """Add an edit. Text before `floor` may have left already, so it stays as it is."""
        if edit.end <= floor:
            return
        if self and edit.start < self[-1].end >= floor:
            if edit.end > self[-1].end:
                self[-1] = self[-1]._replace(end=edit.end)
        else:
            self.append(edit if edit.start >= floor else edit._replace(start=floor))

    def within(self, start: int, end: int) -> list[Edit]:
        """The edits to one piece of the text, counted from the piece's start.

        The piece in which an edit starts gets its text. The others only lose their part.
        """
        found = []
        for index in range(bisect_right(self, start, key=_END), len(self)):
            edit = self[index]
            if edit.start >= end:
                break
            text = edit.text if edit.start >= start else ""
            found.append(
                Edit(max(edit.start, start) - start, min(edit.end, end) - start, text, edit.rule)
            )
        return found

    def forget(self, offset: int) -> None:
        """Drop the edits that end before this offset."""
        del self[: bisect_right(self, offset - 1, key=_END)]


def union(edits: Iterable[Edit]) -> Edits:
    merged = Edits()
    for edit in sorted(edits, key=attrgetter("start")):
        merged.merge(edit)
    return merged


def apply(text: str, edits: Iterable[Edit]) -> str:
    return splice(text, ((edit.start, edit.end, edit.text) for edit in edits))


def splice(original: AnyStr, changes: Iterable[tuple[int, int, AnyStr]]) -> AnyStr:
    """Replace spans, given in order and apart."""
    parts: list[AnyStr] = []
    position = 0
    for start, end, replacement in changes:
        parts += (original[position:start], replacement)
        position = end
    parts.append(original[position:])
    return original[:0].join(parts)
