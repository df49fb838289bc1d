"""Streams of bare JSON values: one a line (Ollama), or the items of one array (Gemini)."""

import codecs
import re
from collections.abc import Iterator

from ibexd.core.text.patterns import end_of
from ibexd.core.wire.frame import Frame
from ibexd.core.wire.jsontext import InvalidJson, RefusedJson, parse
from ibexd.core.wire.sse import event_too_large
from ibexd.errors import Incomplete

_BETWEEN_LINES = re.compile(r"[\s\ufeff]*")
_BETWEEN_ITEMS = re.compile(r"[\s\ufeff,\[\]]*")
_LINE_END = re.compile(r"[ \t\r]*\n?")
_TO_BRACKET_OR_QUOTE = re.compile(r'[^"{}\[\]]*+(.)?', re.DOTALL)
_TO_CLOSING_QUOTE = re.compile(r'(?:[^"\\]++|\\.)*+(.)?', re.DOTALL)


class SequenceFramer:
    """Gives each object as soon as it closes. Each character is read a fixed number of times."""

    def __init__(self, max_event_bytes: int, max_depth: int, *, in_array: bool) -> None:
        self._max_event_bytes = max_event_bytes
        self._max_depth = max_depth
        self._between = _BETWEEN_ITEMS if in_array else _BETWEEN_LINES
        self._decode = codecs.getincrementaldecoder("utf-8")().decode
        self._array_is_open = False
        # The unfinished object, and how far it has been read.
        self._parts: list[str] = []
        self._size = 0
        self._depth = 0
        self._in_string = False
        self._after_backslash = False

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        text, position = self._decode(chunk), 0
        while position < len(text):
            if self._parts:
                end = self._find_end(text, position)
                self._size += (end or len(text)) - position
                if self._size > self._max_event_bytes:
                    raise event_too_large(self._max_event_bytes)
                if end is None:
                    self._parts.append(text[position:])
                    return
                end = end_of(_LINE_END, text, end)
                source, self._parts = "".join((*self._parts, text[position:end])), []
                yield self._frame(source, parse(source, 0, self._max_depth)[0])
            elif text[position] == "{":
                try:
                    value, end = parse(text, position, self._max_depth)
                except RefusedJson:
                    raise
                except InvalidJson:  # the usual reason is that the rest has not arrived
                    self._parts, self._size, self._depth = ["{"], 1, 1
                    end = position + 1
                else:
                    end = end_of(_LINE_END, text, end)
                    yield self._frame(text[position:end], value)
            else:
                end = end_of(self._between, text, position)
                if end == position:
                    raise InvalidJson("invalid JSON")
                gap = text[position:end]
                if marks := gap.strip(" \t\r\n,\ufeff"):
                    self._array_is_open = marks[-1] != "]"
                yield Frame(gap.encode())
            position = end

    def flush(self) -> Iterator[Frame]:
        self._decode(b"", True)
        if self._parts or self._array_is_open:
            raise Incomplete("the upstream's reply ended inside its JSON")
        return iter(())

    def _frame(self, source: str, value: object) -> Frame:
        raw = source.encode()
        if len(raw) > self._max_event_bytes:
            raise event_too_large(self._max_event_bytes)
        return Frame(raw, source, 0, value)

    def _find_end(self, text: str, position: int) -> int | None:
        """Where the unfinished object closes in this text, if it does."""
        position += self._after_backslash
        self._after_backslash = False
        while True:
            pattern = _TO_CLOSING_QUOTE if self._in_string else _TO_BRACKET_OR_QUOTE
            found = pattern.match(text, position)
            assert found is not None
            mark, position = found[1], found.end()
            if mark is None or mark == "\\":
                self._after_backslash = mark is not None
                return None
            if mark == '"':
                self._in_string = not self._in_string
            else:
                self._depth += 1 if mark in "{[" else -1
                if not self._depth:
                    return position
