"""Serves an ASGI application with hypercorn's HTTP/1.1 protocol, on connections that we own.

Hypercorn's own connection handler speaks HTTP/2 on request, shields writes from cancellation, has
one timeout for everything idle, and lets one connection's error end the server.
"""

import errno
import json
import logging
import socket
import ssl
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, cast

import h11
import hypercorn.config
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.events import Closed, Event, RawData, Updated
from hypercorn.protocol.h11 import H11Protocol
from hypercorn.trio.task_group import TaskGroup
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState, H11SendableEvent
from hypercorn.utils import parse_socket_addr

from ibexd.config.server import ServerSettings
from ibexd.core.dialects.chat import openai_error
from ibexd.errors import Refused, summary
from ibexd.log.ids import new_request_id
from ibexd.proxy.wire import Wire

logger = logging.getLogger("ibexd")

App = Callable[[Any, Any, Any], Awaitable[None]]

_ACCEPTS_AT_ONCE = 16  # enough to keep up under load, few enough to leave some for other workers
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_MAX_HEADER_BYTES = 1 << 16
_READ_AHEAD_BYTES = 1 << 20
# A client may be sending on an idle connection at the very moment that draining begins.
_DRAIN_GRACE_SECONDS = 0.5


class _Parser(h11.Connection):
    def next_event(self) -> Any:
        """Some clients end a body with a line break, which RFC 9112 asks a server to pass over."""
        if self.their_state is h11.IDLE and self._receive_buffer._data.startswith(b"\r\n"):
            self._receive_buffer.maybe_extract_at_most(2)
        return super().next_event()


class _ReadAhead:
    """The event that hypercorn waits on when a client sends more before its reply has ended.

    Hypercorn's own stops reading, and so would not see that client leave.
    """

    def __init__(self, wire: Wire, parser: _Parser) -> None:
        self._wire = wire
        self._parser = parser
        self._waiting: trio.CancelScope | None = None

    async def clear(self) -> None:
        pass

    async def set(self) -> None:
        if self._waiting:
            self._waiting.cancel()

    async def wait(self) -> None:
        with trio.CancelScope() as self._waiting:
            while len(self._parser._receive_buffer) < _READ_AHEAD_BYTES:
                if not (data := await self._wire.receive()):
                    raise trio.ClosedResourceError
                self._parser.receive_data(data)
            await trio.sleep_forever()


class _Http11(H11Protocol):
    """Takes no upgrade: a request for HTTP/2 or a WebSocket is served as any other."""

    _head = b""

    async def _send_h11_event(self, event: H11SendableEvent) -> None:
        """A body of known length follows at once, so its head goes in the same write."""
        try:
            data = self._head + self.connection.send(event)
        except h11.LocalProtocolError:
            if self.connection.their_state is h11.ERROR:
                return  # a malformed request has had its answer
            raise
        if type(event) is h11.Response and b"content-length" in dict(event.headers):
            self._head = data
        else:
            self._head = b""
            await self.send(RawData(data))

    async def _check_protocol(self, event: h11.Request) -> None:
        # While h11 awaits our answer to an upgrade it reads nothing, not even a disconnect.
        cast(h11.Connection, self.connection)._cstate.pending_switch_proposals.clear()

    async def _create_stream(self, request: h11.Request) -> None:
        if (b"upgrade", b"websocket") in [(name, value.lower()) for name, value in request.headers]:
            headers = [header for header in request.headers if header[0] != b"connection"]
            request = h11.Request(
                method=request.method,
                target=request.target,
                headers=headers,
                http_version=request.http_version,
            )
        await super()._create_stream(request)

    async def _send_error_response(self, status_code: int) -> None:
        failure = Refused("the request is not valid HTTP/1.1", status=status_code)
        body = json.dumps(openai_error(failure)).encode()
        headers = [
            ("content-type", "application/json"),
            ("content-length", str(len(body))),
            ("connection", "close"),
            ("x-ibex-request-id", new_request_id()),
        ]
        with suppress(h11.LocalProtocolError):
            await self._send_h11_event(h11.Response(status_code=status_code, headers=headers))
            await self._send_h11_event(h11.Data(data=body))


class Server:
    """One application on any number of listening sockets."""

    def __init__(
        self, app: App, settings: ServerSettings, tls: ssl.SSLContext | None = None
    ) -> None:
        self.app = ASGIWrapper(app)
        self.settings = settings
        self.tls = tls
        self.context = WorkerContext(None)
        self.connections: set[_Connection] = set()
        self.config = config = hypercorn.config.Config()
        config.errorlog = None
        config.include_date_header = config.include_server_header = False
        config.keep_alive_max_requests = sys.maxsize
        # A full queue would hang a handler that answers without reading. Ours read or end at once.
        config.max_app_queue_size = sys.maxsize
        self._accepting = trio.CancelScope()
        self._serving = trio.CancelScope()

    async def serve(self, listeners: list[socket.socket]) -> None:
        """Returns after `drain`, when the last connection has ended or time is up."""
        with self._serving:
            async with trio.open_nursery() as connections:
                with self._accepting:
                    async with trio.open_nursery() as accepting:
                        for listener in listeners:
                            accepting.start_soon(self._accept, listener, connections)

    @property
    def is_draining(self) -> bool:
        return self._accepting.cancel_called

    def drain(self, seconds: float) -> None:
        """Stop accepting, and give the requests under way this long."""
        self._accepting.cancel()
        self._serving.deadline = trio.current_time() + seconds
        self.config.keep_alive_max_requests = 0  # replies now say `connection: close`
        for connection in self.connections:
            connection.hurry()

    async def _accept(self, listener: socket.socket, connections: trio.Nursery) -> None:
        listener.setblocking(False)
        with listener:
            try:
                while True:
                    await trio.lowlevel.wait_readable(listener)
                    if not self._take(listener, connections, _ACCEPTS_AT_ONCE):
                        await trio.sleep(1)
            finally:
                # Closing the listener would reset those that the kernel has accepted already.
                self._take(listener, connections, socket.SOMAXCONN)

    def _take(self, listener: socket.socket, connections: trio.Nursery, most: int) -> bool:
        """False if the process has run out of descriptors or memory."""
        try:
            for _ in range(most):
                connections.start_soon(_Connection(self, *listener.accept()).run)
        except OSError as error:
            if error.errno in _OUT_OF_RESOURCES:
                logger.error("cannot accept a connection: %s", error.strerror)
                return False
        return True


class _Connection:
    def __init__(self, server: Server, sock: socket.socket, peer: Any) -> None:
        self._server = server
        self._peer = parse_socket_addr(sock.family, peer)
        self._local = parse_socket_addr(sock.family, sock.getsockname())
        self._wire = Wire(sock)
        self._writing = trio.Lock()
        self._reading = trio.CancelScope()
        self._is_idle = False  # between requests, with no byte of the next one here
        self._protocol: _Http11
        with suppress(OSError, AttributeError):  # frees what a client that has stalled never takes
            milliseconds = int(server.settings.stalled_client_seconds * 1000)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)

    async def run(self) -> None:
        server = self._server
        server.connections.add(self)
        try:
            async with TaskGroup() as tasks:
                self._protocol = _Http11(
                    server.app,
                    server.config,
                    cast(Any, server.context),
                    tasks,
                    ConnectionState({}),
                    server.tls is not None,
                    self._peer,
                    self._local,
                    self._send,
                )
                self._protocol.connection = parser = _Parser(h11.SERVER, _MAX_HEADER_BYTES)
                self._protocol.can_read = cast(Any, _ReadAhead(self._wire, parser))
                with self._reading, suppress(OSError, trio.ClosedResourceError):
                    await self._read()
                self._close()
                await self._protocol.handle(Closed())
        except Exception as error:
            logger.error("dropped a connection after %s", summary(error))
        finally:
            self._close()
            server.connections.discard(self)

    def hurry(self) -> None:
        if self._is_idle:
            self._wait(_DRAIN_GRACE_SECONDS)

    def _wait(self, seconds: float) -> None:
        self._reading.deadline = trio.current_time() + seconds

    async def _read(self) -> None:
        self._wait(self._server.settings.request_headers_seconds)
        self._is_idle = True
        if self._server.is_draining:
            self.hurry()
        if self._server.tls:
            await self._wire.start_tls(self._server.tls)
        while data := await self._wire.receive():
            if self._is_idle:
                self._is_idle = False
                self._wait(self._server.settings.request_headers_seconds)
            await self._protocol.handle(RawData(data))

    async def _send(self, event: Event) -> None:
        if isinstance(event, RawData):
            try:
                can_write = event.data and not self._writing.locked()
                sent = self._wire.send_now(event.data) if can_write else 0
                if sent < len(event.data):
                    await self._send_slowly(memoryview(event.data)[sent:])
            except (OSError, trio.ClosedResourceError):
                self._close(reset=True)
        elif isinstance(event, Updated):
            self._is_idle = event.idle
            self._wait(self._server.settings.keep_alive_seconds if event.idle else float("inf"))
            if self._server.is_draining:
                self.hurry()
        else:
            self._close()

    async def _send_slowly(self, data: memoryview) -> None:
        try:
            async with self._writing:
                await self._wire.send(data, self._server.settings.stalled_client_seconds)
        except trio.Cancelled:
            self._close(reset=True)  # nothing can follow half a write
            raise

    def _close(self, *, reset: bool = False) -> None:
        http = getattr(getattr(self, "_protocol", None), "connection", None)
        # HTTP/1.0 has no last chunk to leave out, so only a reset shows that a reply was cut.
        is_cut = http and http.our_state is h11.SEND_BODY and http.their_http_version == b"1.0"
        self._wire.close(reset=reset or bool(is_cut))
        self._reading.cancel()
