"""The load client: it notes when each read arrived, and leaves the parsing of events for later."""

import asyncio
import time
import zlib
from collections.abc import Iterable, Mapping

import httptools

from bench.exchange import Call

GZIP_WINDOW = 16 + zlib.MAX_WBITS


async def send(port: int, headers: Mapping[str, str], calls: Iterable[Call]) -> None:
    """Make the calls one after another, on one connection for as long as the gateway keeps it."""
    fields = {"host": f"127.0.0.1:{port}", "content-type": "application/json", **headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    loop = asyncio.get_running_loop()
    transport = None
    try:
        for call in calls:
            if transport is None or transport.is_closing():
                transport, connection = await loop.create_connection(_Connection, "127.0.0.1", port)
            body = call.request
            head = f"POST {call.exchange.path} HTTP/1.1\r\n{lines}content-length: {len(body)}"
            await connection.send(call, b"%b\r\n\r\n%b" % (head.encode(), body))
    finally:
        if transport:
            transport.abort()


class _Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._parts: list[bytes] = []
        self.on_body = self._parts.append
        self._parser = httptools.HttpResponseParser(self)

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    async def send(self, call: Call, request: bytes) -> None:
        self._call, self._gzip, self._ended = call, None, asyncio.Event()
        call.started_at = time.monotonic()
        self._transport.write(request)
        await self._ended.wait()

    def on_header(self, name: bytes, value: bytes) -> None:
        if (name.lower(), value) == (b"content-encoding", b"gzip"):
            self._gzip = zlib.decompressobj(GZIP_WINDOW)

    def on_headers_complete(self) -> None:
        self._call.status = self._parser.get_status_code()

    def on_message_complete(self) -> None:
        self._call.complete = True
        if not self._parser.should_keep_alive():
            self._transport.close()
        self._end()

    def data_received(self, data: bytes) -> None:
        now = time.monotonic()
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            self._transport.abort()
        if self._parts:
            self._note(now, b"".join(self._parts))
            self._parts.clear()

    def _note(self, now: float, data: bytes) -> None:
        call = self._call
        if self._gzip:
            data = self._gzip.decompress(data)
        call.first_byte_at = call.first_byte_at or now
        call.size += len(data)
        call.checksum = zlib.crc32(data, call.checksum)
        if call.exchange.keep_body or call.status != 200:
            call.reads.append((now, data))

    def connection_lost(self, error: Exception | None) -> None:
        self._end()

    def _end(self) -> None:
        self._call.ended_at = self._call.ended_at or time.monotonic()
        self._ended.set()
