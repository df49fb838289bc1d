"""Server-sent events, by the WHATWG rules, on bytes.

Each byte is searched once, however small the reads. An event is decoded only when it is whole, so
a cut inside a character needs no care.
"""

import codecs
import re
from collections.abc import Iterator

from ibexd.core.wire.frame import Frame
from ibexd.core.wire.jsontext import InvalidJson, parse, parse_whole
from ibexd.errors import Incomplete, Unreadable

# A line's end and then an empty line. If the last CR turns out to have an LF, that follows alone.
_EVENT_END = re.compile(rb"[\r\n](?:(?<=\r)\n)?+(?:\r\n?|\n)")
_ONLY_COMMENTS = re.compile(rb"(?:(?::[^\r\n]*)?[\r\n])+")
_USUAL_START = re.compile(r"(?:event: ?([a-z_.]{1,64})\r?\n)?data: ?")
_USUAL_ENDS = ("\n\n", "\r\n\r\n")
_LINE = re.compile(r"([^:\r\n]*)(?:: ?([^\r\n]*))?(?:\r\n?|\n|\Z)")
_WORD = re.compile(r"[a-z_.]{0,64}")
_LONGEST_EARLY_COMMENT = 1024


def event_too_large(limit: int) -> Unreadable:
    return Unreadable(
        f"an event from the upstream is over {limit} bytes (max_event_bytes)",
        code="event_too_large",
    )


class SseFramer:
    def __init__(self, max_event_bytes: int, max_depth: int) -> None:
        self._max_event_bytes = max_event_bytes
        self._max_depth = max_depth
        self._pending = bytearray()
        self._at_start = True

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        pending = self._pending
        if self._at_start:
            chunk = bytes(pending) + chunk
            pending.clear()
            if len(chunk) < 3 and codecs.BOM_UTF8.startswith(chunk):
                pending += chunk
                return
            self._at_start = False
            if chunk.startswith(codecs.BOM_UTF8):
                yield Frame(codecs.BOM_UTF8)
                chunk = chunk[3:]

        searched = 0
        buffer: bytes | bytearray = chunk
        if pending:
            searched = max(0, len(pending) - 2)
            pending += chunk
            buffer = pending
        start = 0
        while searched < len(buffer) and (end := _EVENT_END.search(buffer, searched)):
            searched = end.end()
            yield self._event(bytes(buffer[start:searched]))
            start = searched
        if buffer is pending:
            del pending[:start]
        elif start < len(chunk):
            pending += chunk[start:]
        if pending:
            yield from self._check_pending()

    def _check_pending(self) -> Iterator[Frame]:
        pending = self._pending
        if len(pending) > self._max_event_bytes:
            raise event_too_large(self._max_event_bytes)
        # A keep-alive comment need not be followed by an empty line.
        if len(pending) < _LONGEST_EARLY_COMMENT and _ONLY_COMMENTS.fullmatch(pending):
            yield self._event(bytes(pending))
            pending.clear()

    def flush(self) -> Iterator[Frame]:
        """Some clients take a last event that lacks its empty line, so it is read like any."""
        if self._pending:
            try:
                yield self._event(bytes(self._pending))
            except (InvalidJson, UnicodeDecodeError):
                raise Incomplete("the upstream's reply ended inside an event") from None

    def _event(self, raw: bytes) -> Frame:
        if len(raw) > self._max_event_bytes:
            raise event_too_large(self._max_event_bytes)
        text = raw.decode()
        usual = _USUAL_START.match(text)
        if usual and text.startswith("{", start := usual.end()):
            try:
                value, end = parse(text, start, self._max_depth)
            except InvalidJson:
                pass  # it may span several lines
            else:
                if text[end:] in _USUAL_ENDS and text.find("\n", start) >= end:
                    return Frame(raw, text, start, value, (), False, usual[1] == "error")
        return self._any_event(raw, text)

    def _any_event(self, raw: bytes, text: str) -> Frame:
        if text.lstrip().startswith("{"):  # Gemini reports an error as bare JSON
            value, start = parse_whole(text, self._max_depth)
            return Frame(raw, text, start, value)

        asides: list[tuple[int, int]] = []
        frame = Frame(raw, asides=asides)
        # The data, with all else blanked out, so that its offsets are those of the event.
        data: list[str] = []
        for line in _LINE.finditer(text):
            name, (start, end) = line[1], line.span(2)
            if name == "data" and start >= 0:
                data += (" " * (start - line.start()), line[2], "\n" * (line.end() - end))
                continue
            data.append(" " * len(line[0]))
            if name == "event" and _WORD.fullmatch(line[2] or ""):
                frame.is_last = line[2] == "error"
            elif name not in ("", "data", "event", "id", "retry"):
                asides.append((line.start(), line.start() + len(line[0].rstrip("\r\n"))))
            elif line[2]:
                asides.append((start, end))

        frame.text = "".join(data)
        payload = frame.text.strip()
        if payload == "[DONE]":
            frame.is_last = True
        elif payload:
            frame.value, frame.start = parse_whole(frame.text, self._max_depth)
        else:
            frame.is_keep_alive = text.lstrip("\r\n").startswith(":")
        return frame
