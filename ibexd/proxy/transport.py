"""An httpx transport for HTTP/1.1 upstreams, called directly: no cookies, redirects or retries.

httpcore's pool slows down with hundreds of connections, and its parser costs more for each event
than all our scanning. Here the pool is a stack for each upstream, and the parser is httptools.
"""

import base64
import socket
import ssl
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import httptools
import httpx
import trio

from ibexd.errors import Incomplete, UpstreamFailed, first_error
from ibexd.proxy.wire import Wire

# A request that meets a closing connection cannot be retried, and some servers close after 5 s.
_IDLE_SECONDS = 4.0
_MAX_HEAD_BYTES = 1 << 18
_ONE_WRITE_BYTES = 1 << 16


class Route(NamedTuple):
    """How to reach one upstream. It goes in a request's extensions, under `route`."""

    host: str
    port: int
    is_tls: bool
    trusted_ca: str | None
    proxy: str | None
    connect_seconds: float


class _Parser:
    """Gathers what httptools finds in one response."""

    def __init__(self) -> None:
        self.status = 0
        self.headers: list[tuple[bytes, bytes]] = []
        self.body: list[bytes] = []
        self.is_complete = False
        self.is_reusable = False
        self.is_broken = False
        self.on_body = self.body.append
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)

    def feed(self, data: bytes) -> None:
        assert self._parser is not None
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.is_broken, self.is_reusable = True, False

    def discard(self) -> None:
        self._parser = None  # it refers back to us

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise ValueError("a second response")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers.append((name.lower(), value.strip()))

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status
        else:
            self.headers.clear()

    def on_message_complete(self) -> None:
        assert self._parser is not None
        self.is_complete = bool(self.status)
        self.is_reusable = self.is_complete and self._parser.should_keep_alive()


class Transport(httpx.AsyncBaseTransport):
    """Sets no deadline but that for connecting. A connection is kept only after a whole reply."""

    def __init__(self) -> None:
        self._idle: defaultdict[Route, list[tuple[float, Wire]]] = defaultdict(list)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        route: Route = request.extensions["route"]
        wire = self._take_idle(route) or await _connect(route)
        try:
            target = request.extensions["target"]
            headers = request.headers.raw
            if route.proxy and not route.is_tls:
                target = b"http://" + request.url.netloc + target
                headers += _proxy_credentials(route.proxy)
            parser = await _exchange(wire, request.method, target, headers, request.content)
        except BaseException:
            wire.close()
            raise
        if request.method == "HEAD":
            parser.is_complete, parser.is_reusable = True, False
        body = _Body(wire, parser, self._idle[route])
        return httpx.Response(parser.status, headers=parser.headers, stream=body)

    def _take_idle(self, route: Route) -> Wire | None:
        idle = self._idle[route]
        while idle:
            expires, wire = idle.pop()
            if expires > trio.current_time() and wire.is_quiet():
                return wire
            wire.close()
        return None

    async def close_idle_connections(self) -> None:
        """Runs for as long as the transport is in use."""
        try:
            while True:
                await trio.sleep(_IDLE_SECONDS / 2)
                self._close_idle(trio.current_time())
        finally:
            self._close_idle(float("inf"))

    def _close_idle(self, now: float) -> None:
        for idle in self._idle.values():
            while idle and idle[0][0] <= now:
                idle.pop(0)[1].close()


class _Body(httpx.AsyncByteStream):
    """The body's bytes as they came, still compressed. All that one read brought is one chunk."""

    def __init__(self, wire: Wire, parser: _Parser, idle: list[tuple[float, Wire]]) -> None:
        self._wire: Wire | None = wire
        self._parser = parser
        self._idle = idle
        self._ends_by_closing = not any(
            name == b"content-length" or (name == b"transfer-encoding" and b"chunked" in v.lower())
            for name, v in parser.headers
        )

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        parser, wire = self._parser, self._wire
        assert wire is not None
        while not parser.body:
            if parser.is_complete:
                raise StopAsyncIteration
            if parser.is_broken:
                raise Incomplete("the upstream's reply is not valid HTTP/1.1")
            try:
                data = await wire.receive()
            except OSError:
                raise Incomplete("the upstream's connection broke during its reply") from None
            if data:
                parser.feed(data)
            elif self._ends_by_closing:
                parser.is_complete = True
            else:
                raise Incomplete("the upstream closed its connection during its reply")
        chunk = b"".join(parser.body)
        parser.body.clear()
        return chunk

    async def aclose(self) -> None:
        wire, self._wire = self._wire, None
        self._parser.discard()
        if wire and self._parser.is_reusable:
            self._idle.append((trio.current_time() + _IDLE_SECONDS, wire))
        elif wire:
            wire.close()


async def _exchange(
    wire: Wire, method: str, target: bytes, headers: list[tuple[bytes, bytes]], body: bytes = b""
) -> _Parser:
    """Send a request, and read until the head of its response is whole."""
    lines = [b"%s %s HTTP/1.1" % (method.encode(), target), *map(b": ".join, headers), b"", b""]
    head = b"\r\n".join(lines)
    try:
        for part in (head, body) if len(body) > _ONE_WRITE_BYTES else (head + body,):
            await wire.send(part)
    except OSError:
        pass  # it may have answered before it closed, say with 413
    parser, size = _Parser(), 0
    while not parser.status:
        if parser.is_broken or size > _MAX_HEAD_BYTES:
            raise UpstreamFailed("the upstream's answer is not valid HTTP/1.1")
        with _as_failure("the upstream's connection broke before it answered"):
            data = await wire.receive()
        if not data:
            raise UpstreamFailed("the upstream closed its connection without answering")
        size += len(data)
        parser.feed(data)
    return parser


async def _connect(route: Route) -> Wire:
    first_hop = httpx.URL(route.proxy) if route.proxy else None
    address = (first_hop.host, first_hop.port or 80) if first_hop else (route.host, route.port)
    whom = "the outbound proxy" if first_hop else "the upstream"
    with trio.move_on_after(route.connect_seconds):
        with _as_failure(f"cannot connect to {whom}"):
            stream = await trio.open_tcp_stream(*address)
        wire = Wire(socket.socket(fileno=stream.socket.detach()))
        try:
            if route.is_tls:
                await _secure(wire, route)
        except BaseException:
            wire.close()
            raise
        return wire
    raise UpstreamFailed(f"cannot connect to {whom} in {route.connect_seconds:g} s")


async def _secure(wire: Wire, route: Route) -> None:
    if route.proxy:
        host = f"[{route.host}]" if ":" in route.host else route.host
        authority = f"{host}:{route.port}".encode()
        headers = [(b"host", authority), *_proxy_credentials(route.proxy)]
        status = (await _exchange(wire, "CONNECT", authority, headers)).status
        if status // 100 != 2:
            raise UpstreamFailed(f"the outbound proxy refused the connection with status {status}")
    with _as_failure("TLS to the upstream failed"):
        await wire.start_tls(_tls_context(route.trusted_ca), route.host)


@cache
def _tls_context(trusted_ca: str | None) -> ssl.SSLContext:
    if trusted_ca:
        return ssl.create_default_context(cadata=trusted_ca)
    return httpx.create_ssl_context()


def _proxy_credentials(proxy: str) -> list[tuple[bytes, bytes]]:
    url = httpx.URL(proxy)
    encoded = base64.b64encode(f"{url.username}:{url.password}".encode())
    return [(b"proxy-authorization", b"Basic " + encoded)] if url.username else []


@contextmanager
def _as_failure(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = first_error(error.__cause__ or error)  # there is one for each address tried
        reason = getattr(cause, "verify_message", None) or getattr(cause, "strerror", None)
        raise UpstreamFailed(f"{what}: {reason or type(cause).__name__}") from None
