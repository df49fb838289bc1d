"""The start of a body, held until it shows what kind of body it is."""

import codecs
import re
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple

from ibexd.core.dialects.dialect import Dialect
from ibexd.core.wire.document import DocumentFramer
from ibexd.core.wire.jsontext import InvalidJson, parse

Kind = Literal["sse", "lines", "array", "json", "text", "media"]

_GAP = b" \t\r\n" + codecs.BOM_UTF8
_LEAD_BYTES = 24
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


class Sample:
    """Goes by the bytes first, and by the headers only where those leave a doubt."""

    def __init__(self, dialect: Dialect, head: Head, held_bytes: int, max_depth: int) -> None:
        self._dialect = dialect
        self._head = head
        self._held_bytes = held_bytes
        self._max_depth = max_depth
        self._type, self.charset = _media_type(head.content_type)
        self._data = bytearray()
        self._lead = b""

    def __len__(self) -> int:
        return len(self._data)

    @property
    def promises_a_stream(self) -> bool:
        """Whether the headers announce a stream, so that the client need not wait for ours."""
        is_lines = self._type == "application/x-ndjson" and self._head.method == "POST"
        return self._head.status < 300 and (self._type == "text/event-stream" or is_lines)

    def add(self, data: bytes, *, is_last: bool) -> Kind | None:
        """The body's kind, as soon as that is known."""
        self._data += data
        if len(self._lead) < _LEAD_BYTES:
            self._lead = (self._lead + data[:4096]).lstrip(_GAP)[:_LEAD_BYTES]
        kind = self._kind_by_start()
        if kind is None and (is_last or len(self._data) > self._held_bytes):
            return self._kind_by_content(is_last)
        return kind

    def take(self) -> bytes:
        held, self._data = bytes(self._data), bytearray()
        return held

    def _kind_by_start(self) -> Kind | None:
        """The kinds that must flow at once."""
        lead, head = self._lead, self._head
        if self._type.startswith(("audio/", "image/", "video/")) and "xml" not in self._type:
            if len(self._data) < _LEAD_BYTES:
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
        sample, is_error = self._data, self._head.status >= 300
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
            framer = DocumentFramer(len(sample), self._max_depth, len(sample) + 1)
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
            return bool(text[parse(text, 0, self._max_depth)[1] :].strip())
        return False
