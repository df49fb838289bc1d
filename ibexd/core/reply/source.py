"""The upstream's body as events: decompressed, recognised by what it is, and framed."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple

from ibexd.core.dialects.dialect import Dialect
from ibexd.core.dialects.routes import api_of
from ibexd.core.dialects.shape import Field
from ibexd.core.limits import MIB, Limits
from ibexd.core.reply.events import PLAIN, Event, EventReader, Sift
from ibexd.core.reply.stencils import Stencils
from ibexd.core.wire.compression import STEP_BYTES, BadEncoding, Decompressor
from ibexd.core.wire.document import FRAGMENT_RUNES, DocumentFramer
from ibexd.core.wire.frame import Frame, Framer
from ibexd.core.wire.jsontext import InvalidJson, parse
from ibexd.core.wire.plain import MediaFramer, TextFramer
from ibexd.core.wire.sequence import SequenceFramer
from ibexd.core.wire.sse import SseFramer
from ibexd.errors import RequestFailed, Unreadable

HELD_BYTES = MIB
"""A body that is not a stream is read this far before any of it is sent."""

Kind = Literal["sse", "lines", "array", "json", "text", "media"]

_GAP = b" \t\r\n" + codecs.BOM_UTF8
_LEAD_BYTES = 24
_UNGUIDED_BYTES = 4096
_SSE_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b":")
_SSE_OF_JSON = re.compile(rb"(?:event:|data: ?[{\[])")
_JSON_START = re.compile(rb'\{\s*["}]|\[\s*[{\["\]]')
_MEDIA_MAGIC = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....(?:WAVE|WEBP|AVI )|ID3[\2-\4]|OggS\0|fLaC[\0\x80]"
    rb"|\0\0..ftyp|\x1a\x45\xdf\xa3|\xff[\xf1-\xfb]",
    re.DOTALL,
)
_SINGLE_BYTE_CHARSET = re.compile(r'charset\s*=\s*"?(?:iso-8859-1|latin1|windows-1252)\b')


class Head(NamedTuple):
    """What is known about a body before its first byte."""

    status: int
    content_type: str
    content_encoding: str
    method: str = "POST"
    stream_asked: bool = False


@lru_cache(maxsize=256)
def _media_type(content_type: str) -> tuple[str, str]:
    name, _, parameters = content_type.lower().partition(";")
    return name.strip(), "latin-1" if _SINGLE_BYTE_CHARSET.search(parameters) else "utf-8"


class Early(list[Event]):
    """A batch from the held start of a body, with more of that start to follow."""


class Source:
    """Bytes in, batches of events out. Each batch is a bounded amount of work."""

    def __init__(
        self,
        dialect: Dialect,
        head: Head,
        sift: Sift,
        limits: Limits,
        held_bytes: int = HELD_BYTES,
    ) -> None:
        self.kind: Kind | None = None
        self._dialect = dialect
        self._head = head
        self._sift = sift
        self._limits = limits
        self._held_bytes = held_bytes
        self._type, self._charset = _media_type(head.content_type)
        self._sample = bytearray()
        self._lead = b""
        self._framer: Framer | None = None
        self._stencils: Stencils | None = None
        self._is_early = False
        self._unframed = 0  # bytes that the framer holds
        self._read: Callable[[Frame], Event] = _unread
        try:
            self._decompressor = Decompressor(head.content_encoding, limits.max_inflated_bytes)
        except BadEncoding as error:
            raise _unreadable(error) from None
        if self.promises_a_stream and dialect.event is None:
            raise _no_dialect()

    @property
    def promises_a_stream(self) -> bool:
        """Whether the headers announce a stream, so that the client need not wait for ours."""
        is_lines = self._type == "application/x-ndjson" and self._head.method == "POST"
        return self._head.status < 300 and (self._type == "text/event-stream" or is_lines)

    @property
    def is_stream(self) -> bool:
        return self.kind in ("sse", "lines", "array")

    def feed(self, chunk: bytes) -> Iterator[list[Event]]:
        return self._batches(self._decompressor.feed(chunk), is_last=False)

    def flush(self) -> Iterator[list[Event]]:
        return self._batches((b"",), is_last=True)

    def _batches(self, steps: Iterable[bytes], *, is_last: bool) -> Iterator[list[Event]]:
        events: list[Event] = []
        try:
            if is_last:
                self._decompressor.flush()
            for data in steps if self._framer else self._once_recognised(steps, is_last):
                if framer := self._framer:
                    self._frame(framer, data, events)
                    for frame in framer.flush() if is_last else ():
                        events.append(self._read(frame))
                yield Early(events) if self._is_early else events
                events = []
        except (RequestFailed, BadEncoding, InvalidJson, UnicodeDecodeError) as error:
            yield events  # what came before the fault is as good as ever
            raise (error if isinstance(error, RequestFailed) else _unreadable(error)) from None

    def _once_recognised(self, steps: Iterable[bytes], is_last: bool) -> Iterator[bytes]:
        """Holds the steps back until it is known what they are."""
        for data in steps:
            if self._framer:
                yield data
                continue
            self._framer = self._recognise(data, is_last)
            if self._framer is None:
                yield b""
                continue
            held, self._sample = bytes(self._sample), bytearray()
            size = len(held) + 1 if is_last else STEP_BYTES
            for start in range(0, len(held) or 1, size):
                self._is_early = start + size < len(held)
                yield held[start : start + size]

    def _frame(self, framer: Framer, data: bytes, events: list[Event]) -> None:
        stencils = self._stencils
        if stencils is None:
            for frame in framer.feed(data):
                events.append(self._read(frame))
            return
        position = 0
        while position < len(data):
            if not self._unframed:
                position = stencils.read(data, position, events)
                if position == len(data):
                    return
            # The framer takes any cut, so give it only up to where the stencil might fit again.
            end = data.find(stencils.opening, position + 1) if stencils.opening else -1
            piece = data[position : end if end > 0 else position + _UNGUIDED_BYTES]
            position += len(piece)
            self._unframed += len(piece)
            for frame in framer.feed(piece):
                self._unframed -= len(frame.raw)
                event = self._read(frame)
                if not event.runes:
                    self._check_api(frame)
                events.append(event)
                stencils.learn(event)

    def _check_api(self, frame: Frame) -> None:
        """Another API's deltas would pass one by one, as whole values."""
        api = api_of(frame.value)
        if api not in (None, self._dialect.name):
            raise Unreadable(
                f"the upstream sent a {api} stream on a route of the {self._dialect.name} API, so"
                " it cannot be scanned; to let it through, add its path to guard.unscanned_paths",
                code="unknown_stream",
            )

    def _recognise(self, data: bytes, is_last: bool) -> Framer | None:
        self._sample += data
        if len(self._lead) < _LEAD_BYTES:
            self._lead = (self._lead + data[:4096]).lstrip(_GAP)[:_LEAD_BYTES]
        self.kind = self._kind_by_start()
        if self.kind is None and (is_last or len(self._sample) > self._held_bytes):
            self.kind = self._kind_by_content(is_last)
        if self.kind is None:
            return None

        limits = self._limits.max_event_bytes, self._limits.max_json_depth
        if self.kind == "media":
            return MediaFramer()
        if self.kind == "text":
            self._read = _plain
            return TextFramer(self._charset, self._head.status)
        if self.kind == "json":
            self._read = EventReader(self._dialect.document, self._sift).read
            # A body that has ended is one frame, so that any edit can reach any of it.
            size = len(self._sample) + 1 if is_last else min(FRAGMENT_RUNES, self._held_bytes)
            return DocumentFramer(*limits, size)
        if self._dialect.event is None:
            raise _no_dialect()
        self._read = EventReader(self._dialect.event, self._sift).read
        self._stencils = Stencils(self._dialect.event, self._limits.max_event_bytes)
        if self.kind == "sse":
            return SseFramer(*limits)
        return SequenceFramer(*limits, in_array=self.kind == "array")

    def _kind_by_start(self) -> Kind | None:
        """The kinds that must flow at once."""
        lead, head = self._lead, self._head
        if self._type.startswith(("audio/", "image/", "video/")) and "xml" not in self._type:
            if len(self._sample) < _LEAD_BYTES:
                return None
            if not (_JSON_START.match(lead) or _SSE_OF_JSON.match(lead)):
                return "media"
        if self._dialect.event is None:
            return "sse" if _SSE_OF_JSON.match(lead) and head.method == "POST" else None
        if _SSE_OF_JSON.match(lead) if head.status >= 300 else lead.startswith(_SSE_FIELDS):
            return "sse"
        if head.status >= 300 or not lead:
            return None
        if lead.startswith(b"["):
            return "array"
        if lead.startswith(b"{"):
            asked_for_lines = self._dialect.framing == "lines" and head.stream_asked
            return "lines" if asked_for_lines or self._type == "application/x-ndjson" else None
        return "sse" if self._type == "text/event-stream" else None

    def _kind_by_content(self, is_whole: bool) -> Kind:
        sample, is_error = self._sample, self._head.status >= 300
        says_json = "json" in self._type
        lead = bytes(sample).lstrip(_GAP)
        if not lead:
            owes_a_reply = self._dialect.event is not None and not is_error
            return "json" if owes_a_reply or not is_whole else "text"
        if _MEDIA_MAGIC.match(sample) and not says_json:
            return "media"
        if self._type.startswith(("audio/", "image/", "video/")) and len(sample) < _LEAD_BYTES:
            return "media"
        if says_json and not is_error and not self._holds_many_values(lead):
            return "json"
        if not _JSON_START.match(lead):
            return "text"
        if self._holds_many_values(lead):
            return "lines"
        if says_json or not is_whole or self._dialect.event is not None:
            return "json"
        # A file that merely starts like JSON is text.
        with suppress(InvalidJson, UnicodeDecodeError):
            framer = DocumentFramer(len(sample), self._limits.max_json_depth, len(sample) + 1)
            list(framer.feed(bytes(sample)))
            list(framer.flush())
            return "json"
        return "text"

    def _holds_many_values(self, lead: bytes) -> bool:
        """On a route with a dialect, one object after another is a stream in disguise."""
        if self._dialect.event is None or not re.search(rb"\}\s*\{", lead):
            return False
        text = lead.decode(errors="replace")
        with suppress(InvalidJson):
            return bool(text[parse(text, 0, self._limits.max_json_depth)[1] :].strip())
        return False


def _plain(frame: Frame) -> Event:
    return Event(frame, [Field(PLAIN, 0, (), frame.text)], len(frame.text))


def _unread(frame: Frame) -> Event:
    return Event(frame, [])


def _unreadable(error: Exception) -> Unreadable:
    cause = "invalid UTF-8" if isinstance(error, UnicodeDecodeError) else error
    return Unreadable(f"the upstream's reply cannot be scanned: it has {cause}")


def _no_dialect() -> Unreadable:
    return Unreadable(
        "the upstream sent a stream on a route whose format ibexd does not know, so it cannot be"
        " scanned; to let it through, add its path to guard.unscanned_paths",
        code="unknown_stream",
    )
