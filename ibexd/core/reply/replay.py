"""A whole reply, written out as the stream that the client asked for."""

import json
from dataclasses import dataclass

from ibexd.core.dialects.dialect import Dialect, Json
from ibexd.core.text.escapes import escape_unsafe
from ibexd.errors import Unreadable


@dataclass(frozen=True)
class Replay:
    dialect: Dialect
    request: Json
    as_array: bool  # Gemini without `alt=sse`

    @property
    def content_type(self) -> bytes:
        if self.as_array:
            return b"application/json"
        is_lines = self.dialect.framing == "lines"
        return b"application/x-ndjson" if is_lines else b"text/event-stream; charset=utf-8"

    @property
    def filler(self) -> bytes:
        """Keeps the connection alive, in the one form that this API's clients all pass over."""
        if self.dialect.filler:
            return self._written(self.dialect.filler(self.request))
        return b"\r\n" if self.dialect.framing == "bare sse" else b": keep-alive\n\n"

    def events(self, body: bytes) -> bytes:
        assert self.dialect.replay is not None
        try:
            reply = json.loads(body)
            if reply.get("error") and not reply.get("output"):
                return self.error(body)
            return b"".join(map(self._written, self.dialect.replay(reply, self.request)))
        except (ValueError, TypeError, LookupError, AttributeError):
            raise Unreadable(
                f"the upstream's reply is not a whole {self.dialect.name} reply, so it cannot be"
                " replayed as a stream"
            ) from None

    def error(self, body: bytes) -> bytes:
        """The upstream's error, for a client that has been sent its 200 already."""
        try:
            reply = json.loads(body)
        except ValueError:
            return b""
        if not isinstance(reply, dict) or "error" not in reply:
            return b""
        is_named = self.dialect.framing == "named sse"
        return self._written({"type": "error"} | reply if is_named else reply)

    def _written(self, event: Json | str) -> bytes:
        if isinstance(event, str):
            return f"data: {event}\n\n".encode()
        source = escape_unsafe(json.dumps(event, ensure_ascii=False, separators=(",", ":")))
        if self.as_array:
            return f"[{source}]".encode()
        if self.dialect.framing == "lines":
            return f"{source}\n".encode()
        name = f"event: {event['type']}\n" if self.dialect.framing == "named sse" else ""
        return f"{name}data: {source}\n\n".encode()
