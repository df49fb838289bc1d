"""From a frame to an event: the fields that the guard must act on, in the order that they stand."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ibexd.core.dialects.roles import SOURCE, Text, Tokens
from ibexd.core.dialects.shape import Field, Known, Reading, Shape
from ibexd.core.reply.spelling import spell
from ibexd.core.text.arguments import key_context
from ibexd.core.wire.frame import Frame
from ibexd.core.wire.jsontext import KEY, Path, locate

VALUE = Text("value", "whole", is_turn=False, is_logged=False)
"""A string in a field that has no lane."""
PLAIN = Text("body")
"""A body that is plain text."""

Sift = Callable[[Sequence[tuple[str, str]]], Iterable[int]]
"""Given (text, context) pairs: the positions of those in which something may match."""

_REMEMBERED_KEYS = 1024
_REMEMBERED_RUNES = 256


class Event(Struct):
    frame: Frame
    fields: list[Field]
    runes: int = 0
    """The length of its text: what it costs of `max_buffer_runes` until that is settled."""


def context_of(where: Path | int) -> str:
    """What a rule sees before a whole value: the key that it stands under."""
    if isinstance(where, int) or (where and where[-1] is KEY):
        return ""
    for step in reversed(where):
        if type(step) is str:
            return key_context(step)
    return ""


class EventReader:
    """Reads the frames of one body. Only whole values that `sift` picks out become fields."""

    def __init__(self, shape: Shape, sift: Sift) -> None:
        self._shape = shape
        self._sift = sift
        self._known = Known()

    def read(self, frame: Frame) -> Event:
        # The rest of a string that was cut must be read even if it looks like a known value.
        reading = Reading(frame, Known(self._known.keys) if frame.seams else self._known)
        if frame.value is not None:
            self._shape.read(frame.value, (), (), reading)
        fields = reading.fields
        for field in fields:
            if field.value is SOURCE or type(field.role) is Tokens:
                fields = list(self._expanded(frame, fields))
                break
        if reading.values:
            fields += self._suspect_values(reading)
        if frame.asides:
            text = frame.raw.decode()
            asides = [Field(VALUE, start, (), text[start:end]) for start, end in frame.asides]
            fields += [asides[n] for n in self._sift([(aside.value, "") for aside in asides])]
        return Event(frame, fields, sum([len(f.value) for f in fields if type(f.role) is Text]))

    def _suspect_values(self, reading: Reading) -> Iterator[Field]:
        seams, known = reading.frame.seams, reading.known
        cut = (seams.resumed, seams.suspended) if seams else ()
        pairs = [(value, context_of(path)) for path, value in reading.values]
        distinct = list(dict.fromkeys(pairs))
        suspects = {distinct[position] for position in self._sift(distinct)}
        for (path, value), pair in zip(reading.values, pairs, strict=True):
            if pair in suspects or path in cut:
                yield Field(VALUE, path, (), value)
            elif path and len(value) < _REMEMBERED_RUNES:
                if path[-1] is KEY and len(known.keys) < _REMEMBERED_KEYS:
                    known.keys.add(value)
                elif type(path[-1]) is str and len(known.values) < _REMEMBERED_KEYS:
                    known.values[path[-1]] = value

    def _expanded(self, frame: Frame, fields: list[Field]) -> Iterator[Field]:
        """Look up the source of objects that are read as text, and spell out token copies."""
        paths: list[Any] = [field.where for field in fields if field.value is SOURCE]
        spans = locate(frame.text, frame.start, paths) if paths else {}
        own, lead = frame.text, 0
        if paths and frame.seams:
            own, lead = frame.raw.decode(), frame.seams.lead
        for field in fields:
            path: Any = field.where
            if field.value is SOURCE:
                start, end = spans[path][0]
                start = max(start, lead)
                end = lead + len(own) if frame.seams and frame.seams.suspends(path) else end
                yield replace(field, value=Source(own[start - lead : end - lead], start))
            else:
                yield field
            if type(field.role) is Tokens:
                yield from self._spelled(field)

    def _spelled(self, field: Field) -> Iterator[Field]:
        """A token copy as a lane of its own, and its other strings as whole values."""
        tokens: Tokens = field.role
        chosen, others = spell(field.value)
        if chosen:
            lane = Text("tokens", tokens.form, is_turn=False, spells=tokens)
            yield replace(field, role=lane, value=chosen)
        for position in self._sift([(text, "") for text in others]):
            alone = Text("alternative", "whole", is_turn=False, spells=tokens)
            yield replace(field, role=alone, value=others[position])


class Source(str):
    """The source text of a JSON value, and where it starts in its frame."""

    start: int

    def __new__(cls, text: str, start: int) -> "Source":
        source = super().__new__(cls, text)
        source.start = start
        return source
