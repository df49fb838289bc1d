"""A shortcut for the usual event, which differs from the one before only in its text.

A stencil is a pattern made from an event that was read in full and held nothing but deltas. It has
a hole for each delta, and for each value that the dialect's shape is seen to ignore, such as an id
or a counter. All else is literal. So an event that fits would be read just as that one was, and
needs no framing, parsing or walking. One that does not fit takes the long way.
"""

import json
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from ibexd.core.dialects.roles import Count, Mark, Note, Text
from ibexd.core.dialects.shape import Field, Known, Reading, Shape
from ibexd.core.reply.events import Event
from ibexd.core.wire.frame import Frame
from ibexd.core.wire.jsontext import Path, locate

_LARGEST_EVENT = 2048
_MISSES_TO_LEARN = 3  # in a row, so that lanes which alternate do not make one after another
_MOST_MADE = 8  # for one reply

_DELTA = rb'"((?:[^"\\\x00-\x1f]++|\\.)*+)"'
_ANY_STRING = rb'"[ !#-\[\]-~]*+"'
_ANY_COUNT = rb"(?:0|[1-9][0-9]{0,17}+)"

# A pattern holds no ids, so it serves every reply in the same format.
_recent: deque[tuple[Shape, re.Pattern[bytes]]] = deque(maxlen=32)


class Stencils:
    """The stencil of one reply, renewed when its events change form."""

    def __init__(self, shape: Shape, max_event_bytes: int) -> None:
        self.opening = b""
        """What an event that may fit starts with."""
        self._shape = shape
        self._max_event_bytes = max_event_bytes
        self._pattern: re.Pattern[bytes] | None = None
        self._deltas: list[Field] = []
        self._notes: list[Field] = []
        self._start = 0
        self._misses = _MISSES_TO_LEARN
        self._made = 0

    def read(self, data: bytes, position: int, events: list[Event]) -> int:
        """Add the events that fit, one after another from here. Returns where they end."""
        pattern = self._pattern
        while pattern and (found := pattern.match(data, position)):
            raw, fields, runes = found[0], self._notes.copy(), 0
            if len(raw) > self._max_event_bytes:
                break
            for group, delta in enumerate(self._deltas, 1):
                try:
                    text = found[group].decode()
                    text = json.loads(f'"{text}"') if "\\" in text else text
                except ValueError:
                    return position  # the long way reports it
                fields.append(Field(delta.role, delta.where, delta.scope, text))
                runes += len(text)
            events.append(Event(Frame(raw, "", self._start), fields, runes))
            position, self._misses = found.end(), 0
        return position

    def learn(self, event: Event) -> None:
        """Call this with each event that took the long way."""
        frame = event.frame
        if not event.runes or len(frame.raw) > _LARGEST_EVENT or not _is_usual(event):
            return
        self._misses += 1
        if self._misses < _MISSES_TO_LEARN:
            return
        known = (each for shape, each in tuple(_recent) if shape is self._shape)
        pattern = next((each for each in known if each.fullmatch(frame.raw)), None)
        if pattern is None and self._made < _MOST_MADE:
            self._made += 1
            if pattern := _pattern(self._shape, event):
                _recent.appendleft((self._shape, pattern))
        if pattern:
            self._pattern, self._start, self._misses = pattern, frame.start, 0
            self.opening = frame.raw[:6]
            self._deltas = [field for field in event.fields if type(field.role) is Text]
            self._notes = [field for field in event.fields if type(field.role) is Note]


def _is_usual(event: Event) -> bool:
    frame = event.frame
    for field in event.fields:
        match field.role:
            case Text(form="delta", spells=None) | Note("model") | Mark("begins") | Count():
                pass
            case _:
                return False
    is_whole = frame.raw.endswith((b"\n", b"}")) and frame.text.encode() == frame.raw
    return is_whole and not frame.asides and not frame.is_last


def _pattern(shape: Shape, event: Event) -> re.Pattern[bytes] | None:
    frame = event.frame
    deltas = [field.where for field in event.fields if type(field.role) is Text]
    holes: dict[Any, bytes] = dict(_ignored(shape, frame)) | dict.fromkeys(deltas, _DELTA)
    located = locate(frame.text, frame.start, holes)
    if any(len(spans) > 1 for spans in located.values()):
        return None
    parts: list[bytes] = []
    position = 0
    for path, [(start, end)] in sorted(located.items(), key=lambda item: item[1]):
        parts += (re.escape(frame.text[position:start].encode()), holes[path])
        position = end
    # Anthropic pads each event with spaces before its last brace.
    before, _, after = frame.text[position:].encode().rpartition(b"}")
    parts += (re.escape(before.rstrip(b" ")), rb" *+\}", re.escape(after))
    return re.compile(b"".join(parts))


def _ignored(shape: Shape, frame: Frame) -> Iterator[tuple[Path, bytes]]:
    """Change each string and count in turn, and see whether the shape notices."""

    def reading() -> object:
        found = Reading(frame, Known())
        shape.read(frame.value, (), (), found)
        return [field for field in found.fields if type(field.role) is not Count], found.values

    expected = reading()
    for container, step, path in list(_leaves(frame.value, ())):
        original, is_noticed = container[step], False
        for other in ("No word!",) if isinstance(original, str) else (0, original + 1):
            container[step] = other
            is_noticed |= reading() != expected
        container[step] = original
        if not is_noticed:
            yield path, _ANY_STRING if isinstance(original, str) else _ANY_COUNT


def _leaves(value: Any, path: Path) -> Iterator[tuple[Any, Any, Path]]:
    for step, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            yield from _leaves(item, (*path, step))
        elif type(item) in (str, int):
            yield value, step, (*path, step)
