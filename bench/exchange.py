"""A scripted request and reply, and the record of what happened to them at both ends.

The client and the upstream share a process, and so a clock. A gateway may rewrite anything in a
request but the prompt's words, so the prompt names the call that it belongs to.
"""

import asyncio
import itertools
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
from msgspec.json import encode

from bench import wire
from bench.text import REDACTED

# llm-shield-proxy scans a stream only when the prompt holds personal data.
PROMPT_ADDRESS = "dana.whitlock@harbourpost.com"
UNNUMBERED = "call-number"
CALL_NUMBER = re.compile(rb"call-(\d+)")
PROMPT = f"{UNNUMBERED}: write to {PROMPT_ADDRESS} about this. "
LAST_CHUNK = b"0\r\n\r\n"


class Failure(Exception):
    """A gateway did not do the job, so its figures would mean nothing."""


@dataclass(frozen=True)
class Exchange:
    """The reply is right if it has the `checksum`, or is a finished Chat reply with the `text`."""

    path: str
    request: bytes
    writes: Iterable[bytes]
    interval_s: float = 0
    checksum: int | None = None
    text: str | None = None
    upstream_dies: bool = False
    keep_body: bool = True


@dataclass(eq=False)
class Call:
    exchange: Exchange
    number: int = field(default_factory=itertools.count().__next__)

    upstream_request: bytes = b""
    upstream_asked_at: float = 0
    written_at: list[float] = field(default_factory=list)
    upstream_closed: asyncio.Event = field(default_factory=asyncio.Event)

    started_at: float = 0
    first_byte_at: float = 0
    ended_at: float = 0
    status: int | None = None
    reads: list[tuple[float, bytes]] = field(default_factory=list)
    size: int = 0
    checksum: int = 0
    complete: bool = False

    @property
    def request(self) -> bytes:
        return self.exchange.request.replace(UNNUMBERED.encode(), b"call-%d" % self.number, 1)

    @property
    def body(self) -> bytes:
        return b"".join(data for _, data in self.reads)

    def verify(self) -> None:
        if self.status != 200:
            raise Failure(f"status {self.status}: {self.body[:200]!r}")
        if not self.complete:
            raise Failure(f"a reply was cut after {self.size} bytes")
        # Gateways may respell the request's JSON, but not lose the prompt.
        if len(self.upstream_request) < 0.9 * len(self.exchange.request) - 100:
            raise Failure("the upstream did not get the whole prompt")
        if self.checksum != self.exchange.checksum and not self._has_the_text():
            raise Failure(f"a reply is not the one expected; it ends {self.body[-200:]!r}")

    def _has_the_text(self) -> bool:
        try:
            text = re.sub(r"\[REDACTED:[^\]]+\]", REDACTED, wire.chat_text(self.body))
        except msgspec.DecodeError:
            return False
        return text == self.exchange.text and wire.chat_finished(self.body)


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


def head(content_type: str, *headers: str) -> bytes:
    lines = ("HTTP/1.1 200 OK", f"content-type: {content_type}", *headers, "", "")
    return "\r\n".join(lines).encode()


def chunked_head(content_type: str, *headers: str) -> bytes:
    return head(content_type, "transfer-encoding: chunked", *headers)


def checksum(parts: Iterable[bytes]) -> int:
    total = 0
    for part in parts:
        total = zlib.crc32(part, total)
    return total


def streamed(
    stream: wire.Stream,
    text: str | None = None,
    interval_s: float = 0,
    api: wire.Api = wire.CHAT,
    prompt: str = PROMPT,
) -> Exchange:
    """One HTTP chunk an event. When paced, write N holds delta N, counted from 1."""
    writes = [
        chunked_head(api.content_type) + chunk(stream.opening),
        *map(chunk, stream.events),
        chunk(stream.closing) + LAST_CHUNK,
    ]
    return Exchange(
        api.path,
        encode(api.request(prompt)),
        writes if interval_s else [b"".join(writes)],
        interval_s,
        checksum([stream.opening, *stream.events, stream.closing]),
        text,
    )


def whole(body: bytes, text: str | None = None, prompt: str = PROMPT) -> Exchange:
    """A Chat exchange that is not streamed."""
    return Exchange(
        wire.CHAT.path,
        encode(wire.chat_request(prompt, stream=False)),
        [head("application/json", f"content-length: {len(body)}") + body],
        checksum=checksum([body]),
        text=text,
    )
