"""From a frame to an event: the fields that the guard must act on, in the order that they stand."""

from collections.abc import Callable, Iterator
from typing import Any

from ibexd.core.dialects.roles import SOURCE, Text, Tokens
from ibexd.core.dialects.shape import KEY_MARK, Field, Reading, Shape
from ibexd.core.reply.spelling import spell
from ibexd.core.text.arguments import key_context
from ibexd.core.wire.frame import Frame
from ibexd.core.wire.jsontext import KEY, Path, locate

VALUE = Text("value", "whole", is_turn=False, is_logged=False)
"""A string in a field that has no lane."""
PLAIN = Text("body")
"""A body that is plain text."""

_REMEMBERED_KEYS = 1024
_REMEMBERED_RUNES = 256


class Event:
    __slots__ = ("fields", "frame", "runes")

    def __init__(self, frame: Frame, fields: list[Field]) -> None:
        self.frame = frame
        self.fields = fields
        self.runes = 0
        """The length of its lane text: what it costs of `max_buffer_runes` until settled."""
        for field in fields:
            if type(field.role) is Text:
                self.runes += len(field.value)


def context_of(where: Path | int) -> str:
    """What a rule sees before a whole value: the key that it stands under."""
    if isinstance(where, int) or (where and where[-1] is KEY):
        return ""
    return key_context(next((step for step in reversed(where) if isinstance(step, str)), ""))


class EventReader:
    """Reads the frames of one body. Only whole values that `suspects` picks out become fields."""

    def __init__(self, shape: Shape, suspects: Callable[..., bool]) -> None:
        self._shape = shape
        self._suspects = suspects
        self._clean: dict[str, str] = {}

    def read(self, frame: Frame) -> Event:
        reading = Reading(frame, {} if frame.seams else self._clean)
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
            fields += [aside for aside in asides if self._suspects(aside.value)]
        return Event(frame, fields)

    def _suspect_values(self, reading: Reading) -> Iterator[Field]:
        seams, clean = reading.frame.seams, reading.clean
        texts = [context_of(path) + value for path, value in reading.values]
        any_suspect = self._suspects(*texts)
        for (path, value), text in zip(reading.values, texts, strict=True):
            is_cut = seams is not None and (seams.resumes(path) or seams.suspends(path))
            if is_cut or (any_suspect and self._suspects(text)):
                yield Field(VALUE, path, (), value)
            elif path and len(value) < _REMEMBERED_RUNES and len(clean) < _REMEMBERED_KEYS:
                if path[-1] is KEY:
                    clean[KEY_MARK + value] = value
                elif isinstance(path[-1], str):
                    clean[path[-1]] = value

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
                yield field._replace(value=Source(own[start - lead : end - lead], start))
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
            yield field._replace(role=lane, value=chosen)
        if others and self._suspects(*others):
            alone = Text("alternative", "whole", is_turn=False, spells=tokens)
            for text in filter(self._suspects, dict.fromkeys(others)):
                yield field._replace(role=alone, value=text)


class Source(str):
    """The source text of a JSON value, and where it starts in its frame."""

    start: int

    def __new__(cls, text: str, start: int) -> "Source":
        source = super().__new__(cls, text)
        source.start = start
        return source
