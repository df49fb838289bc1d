"""The mock upstream: it writes prebuilt bytes, at a pace, as fast as the gateway takes them."""

import asyncio
import contextlib
import ssl
import time
from collections.abc import AsyncIterator, Mapping

import httptools

from bench.exchange import CALL_NUMBER, Call

NOT_FOUND = b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n"


@contextlib.asynccontextmanager
async def serve(calls: Mapping[int, Call], tls: ssl.SSLContext | None) -> AsyncIterator[int]:
    """Answer `calls` on a free loopback port, and yield the port."""
    server = await asyncio.get_running_loop().create_server(
        lambda: _Connection(calls), "127.0.0.1", 0, backlog=4096, ssl=tls
    )
    with contextlib.closing(server):
        yield server.sockets[0].getsockname()[1]


class _Connection(asyncio.Protocol):
    def __init__(self, calls: Mapping[int, Call]) -> None:
        self._calls = calls
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpRequestParser(self)
        self._body: list[bytes] = []
        self._next_write: bytes | None = None
        self._paused = False

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def connection_lost(self, error: Exception | None) -> None:
        if call := getattr(self, "_call", None):
            call.upstream_closed.set()

    def on_body(self, data: bytes) -> None:
        self._body.append(data)

    def on_message_complete(self) -> None:
        request, self._body = b"".join(self._body), []
        number = CALL_NUMBER.search(request)
        call = number and self._calls.get(int(number[1]))
        if not call:
            self._transport.write(NOT_FOUND)
            return
        call.upstream_request, call.upstream_asked_at = request, time.monotonic()
        self._call, self._writes = call, iter(call.exchange.writes)
        self._next_write = next(self._writes)
        self._write()

    def _write(self) -> None:
        if self._transport.is_closing():
            return
        call = self._call
        call.written_at.append(time.monotonic())
        self._transport.write(self._next_write)
        self._next_write = next(self._writes, None)
        if self._next_write is None and call.exchange.upstream_dies:
            self._loop.call_later(call.exchange.interval_s, self._transport.close)
        elif not self._paused:
            self._schedule()

    def _schedule(self) -> None:
        if self._next_write is not None:
            call = self._call
            due = call.upstream_asked_at + len(call.written_at) * call.exchange.interval_s
            self._loop.call_at(due, self._write)

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self._schedule()
